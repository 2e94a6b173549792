//! The sidecars that have left a record, and which of them run.
//!
//! No clock decides that. Whoever wants to know writes a request, which every running sidecar
//! answers, and notes those that stay silent as stopped. So nothing is written while nobody asks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::{State, StateError};
use crate::format::group_members::GroupMembers;
use crate::format::state::sidecar::{
    AuditedFiles, Heartbeat, HeartbeatRequest, Sender, SidecarId, SidecarRecord, Traffic,
};
use crate::format::state::{Kind, Unreadable, kind_of};

/// How long a sidecar has to answer a request.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// After this long, someone who looks is told that it does not answer.
const SILENT_AFTER: Duration = Duration::from_secs(3);
/// However many people look, the sidecars are asked no more often.
const ASK_EVERY: Duration = Duration::from_secs(2);
/// How long, and how many, sidecars that went silent are still shown after they count as stopped.
const SHOW_LOST_FOR: Duration = Duration::from_secs(3600);
const MAX_LOST: usize = 20;

#[derive(Clone, Debug)]
pub struct KnownSidecar {
    pub id: SidecarId,
    /// `None` if it needs a newer headgate.
    pub record: Option<Arc<SidecarRecord>>,
    /// False once it has said that it stops, or has left a request unanswered.
    pub is_running: bool,
    pub heard_at_ms: i64,
    /// These two are as its last heartbeat had them.
    pub not_ready: Option<String>,
    pub members: Option<Arc<GroupMembers>>,
    /// When the first request that it has left unanswered was read.
    asked_at: Option<Instant>,
    heard_offset: i64,
    record_offset: i64,
}

impl KnownSidecar {
    pub fn is_silent(&self) -> bool {
        self.asked_at.is_some_and(|at| at.elapsed() >= SILENT_AFTER)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sidecars {
    by_id: BTreeMap<SidecarId, KnownSidecar>,
    /// Those of which the topic holds a heartbeat.
    heartbeats: BTreeSet<SidecarId>,
    /// Those that this process saw noted as stopped for their silence, oldest first.
    lost: Vec<KnownSidecar>,
    /// Where the last request for heartbeats is.
    pub request_offset: Option<i64>,
    /// The same among those after which the silent are noted as stopped.
    pub check_offset: Option<i64>,
    /// When the last request was read, if it asks for traffic.
    pub traffic_asked_at: Option<Instant>,
    traffic: BTreeMap<SidecarId, Arc<Traffic>>,
    /// Where each offer to send messages is. It lapses when its sidecar is noted as stopped.
    senders: BTreeMap<SidecarId, Option<i64>>,
    pub audited_files: Option<Arc<AuditedFiles>>,
    /// How many records of all these kinds have been read.
    pub records_read: i64,
}

fn decoded<K: Kind>(value: Option<&[u8]>) -> Option<K> {
    K::decode(value?).ok()
}

impl Sidecars {
    /// False for a record of another kind. What cannot be read takes its key's record away, as
    /// compaction will.
    pub(super) fn apply(
        &mut self,
        offset: i64,
        at_ms: i64,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> bool {
        match (kind_of(key), SidecarId::in_key(key)) {
            (SidecarRecord::KIND, Some(id)) => {
                let record = match value.map(SidecarRecord::decode) {
                    Some(Ok(record)) => Some(Arc::new(record)),
                    Some(Err(Unreadable::NewerVersion { .. })) => None,
                    _ => {
                        self.by_id.remove(&id);
                        return true;
                    }
                };
                let before = self.by_id.remove(&id);
                let (not_ready, members) = before
                    .map(|it| (it.not_ready, it.members))
                    .unwrap_or_default();
                let sidecar = KnownSidecar {
                    not_ready,
                    members,
                    asked_at: None,
                    id,
                    record,
                    is_running: true,
                    heard_at_ms: at_ms,
                    heard_offset: offset,
                    record_offset: offset,
                };
                self.lost.retain(|it| it.name() != sidecar.name());
                self.by_id.insert(id, sidecar);
            }
            (Heartbeat::KIND, Some(id)) => {
                match value {
                    Some(_) => self.heartbeats.insert(id),
                    None => self.heartbeats.remove(&id),
                };
                if let Some(heartbeat) = decoded(value) {
                    self.hear(id, offset, at_ms, heartbeat);
                }
            }
            (HeartbeatRequest::KIND, _) => self.ask(offset, decoded(value).unwrap_or_default()),
            (Traffic::KIND, Some(id)) => drop(match value {
                Some(_) => (self.traffic).insert(id, Arc::new(decoded(value).unwrap_or_default())),
                None => self.traffic.remove(&id),
            }),
            (Sender::KIND, Some(id)) => {
                match value {
                    Some(_) => self.senders.insert(id, Some(offset)),
                    None => self.senders.remove(&id),
                };
            }
            _ if key == AuditedFiles::KEY => self.audited_files = decoded(value).map(Arc::new),
            _ => return false,
        }
        self.records_read += 1;
        true
    }

    fn hear(&mut self, id: SidecarId, offset: i64, at_ms: i64, heartbeat: Heartbeat) {
        if !heartbeat.running {
            self.senders.entry(id).and_modify(|offer| *offer = None);
            self.note_if_lost(id);
        } else {
            self.lost.retain(|it| it.id != id);
        }
        if let Some(sidecar) = self.by_id.get_mut(&id) {
            (sidecar.is_running, sidecar.not_ready) = (heartbeat.running, heartbeat.not_ready);
            sidecar.members = heartbeat.members.map(Arc::new);
            (sidecar.heard_at_ms, sidecar.heard_offset, sidecar.asked_at) = (at_ms, offset, None);
        }
    }

    /// One that another has replaced at its address is not missed.
    fn note_if_lost(&mut self, id: SidecarId) {
        let Some(sidecar) = self.get(id).filter(|it| it.is_silent()).cloned() else {
            return;
        };
        if !(self.running().iter()).any(|it| it.id != id && it.name() == sidecar.name()) {
            self.lost
                .drain(..self.lost.len().saturating_sub(MAX_LOST - 1));
            self.lost.push(sidecar);
        }
    }

    /// Those that lately stopped answering and have not come back. They do not count as running.
    pub fn lost(&self) -> impl Iterator<Item = &KnownSidecar> {
        (self.lost.iter()).filter(|it| it.asked_at.is_some_and(|at| at.elapsed() < SHOW_LOST_FOR))
    }

    fn ask(&mut self, offset: i64, request: HeartbeatRequest) {
        let now = Instant::now();
        self.request_offset = Some(offset);
        self.traffic_asked_at = request.traffic.then_some(now);
        if !request.traffic {
            self.check_offset = Some(offset);
        }
        for sidecar in self.by_id.values_mut() {
            sidecar.asked_at.get_or_insert(now);
        }
    }

    /// As the sidecar last reported it.
    pub fn traffic(&self, id: SidecarId) -> Option<&Traffic> {
        self.traffic.get(&id).map(Arc::as_ref)
    }

    /// The running sidecars that have offered to send messages. The first of them does.
    pub fn senders(&self) -> Vec<SidecarId> {
        let running = self.by_id.values().filter(|it| it.is_running);
        let offers = running.filter_map(|it| Some(((*self.senders.get(&it.id)?)?, it.id)));
        BTreeMap::from_iter(offers).into_values().collect()
    }

    pub fn get(&self, id: SidecarId) -> Option<&KnownSidecar> {
        self.by_id.get(&id)
    }

    /// The one that wrote its record last comes first.
    pub fn all(&self) -> Vec<&KnownSidecar> {
        let mut all = Vec::from_iter(self.by_id.values());
        all.sort_by_key(|it| std::cmp::Reverse(it.record_offset));
        all
    }

    /// In the order of `all`.
    pub fn running(&self) -> Vec<&KnownSidecar> {
        let mut running = self.all();
        running.retain(|it| it.is_running);
        running
    }

    /// Those that have stopped, and of which something is left in the topic.
    pub fn stopped(&self) -> impl Iterator<Item = SidecarId> {
        let ids = self.heartbeats.iter().copied();
        ids.filter(|id| self.get(*id).is_none_or(|it| !it.is_running))
    }

    /// The running ones that have written nothing since the request at this offset.
    pub fn silent_since(&self, request_offset: Option<i64>) -> impl Iterator<Item = SidecarId> {
        let running = self.by_id.values().filter(|it| it.is_running);
        let silent = running.filter(move |it| Some(it.heard_offset) < request_offset);
        silent.map(|it| it.id)
    }
}

impl State {
    pub fn sidecars(&self) -> Sidecars {
        self.fold.sidecars.borrow().clone()
    }

    pub fn watch_sidecars(&self) -> watch::Receiver<Sidecars> {
        self.fold.sidecars.subscribe()
    }

    /// One that was killed is among them until it leaves a request for heartbeats unanswered.
    pub fn running_sidecars(&self) -> Vec<SidecarId> {
        let sidecars = self.fold.sidecars.borrow();
        sidecars.running().iter().map(|it| it.id).collect()
    }

    /// Asks for heartbeats, and notes the sidecars that give none as stopped. It returns as soon as
    /// all have answered.
    pub async fn check_sidecars(&self) -> Result<(), StateError> {
        self.ask_sidecars(HeartbeatRequest::default()).await?;
        let mut sidecars = self.watch_sidecars();
        let asked = sidecars.borrow().request_offset;
        let answered = sidecars.wait_for(|it| it.silent_since(asked).next().is_none());
        if timeout(HEARTBEAT_TIMEOUT, answered).await.is_ok() {
            return Ok(());
        }
        // The silence must be theirs, and not that of our own reader.
        self.refresh().await?;
        let silent = Vec::from_iter(sidecars.borrow().silent_since(asked));
        let noted = silent.into_iter().map(|id| self.note_stopped(id));
        try_join_all(noted).await.map(drop)
    }

    /// For someone who looks through the sidecar `own`. It returns once each of the others has
    /// told of its health and traffic, or is silent, and notes none as stopped.
    pub async fn hear_sidecars(&self, own: SidecarId) -> Result<(), StateError> {
        let mut sidecars = self.watch_sidecars();
        let asked_at = sidecars.borrow().traffic_asked_at;
        if self.running_sidecars().iter().any(|id| *id != own)
            && asked_at.is_none_or(|at| at.elapsed() >= ASK_EVERY)
        {
            let asked = self.ask_sidecars(HeartbeatRequest { traffic: true });
            timeout(SILENT_AFTER, asked)
                .await
                .or(Err(StateError::Slow))??;
        }
        let is_awaited = |it: &KnownSidecar| {
            it.id != own && it.is_running && it.asked_at.is_some() && !it.is_silent()
        };
        let heard = sidecars.wait_for(|it| !it.by_id.values().any(is_awaited));
        // Whoever is still awaited by then is silent.
        let _ = timeout(SILENT_AFTER, heard).await;
        Ok(())
    }

    async fn ask_sidecars(&self, request: HeartbeatRequest) -> Result<(), StateError> {
        (self.put(HeartbeatRequest::KEY, Some(&request.encode().value))).await
    }

    /// Replaces a sidecar's record of one kind.
    pub async fn put_of<K: Kind>(&self, id: SidecarId, record: &K) -> Result<(), StateError> {
        self.put(&id.key::<K>(), Some(&record.encode().value)).await
    }

    pub async fn note_stopped(&self, id: SidecarId) -> Result<(), StateError> {
        self.put_of(id, &Heartbeat::default()).await
    }

    pub async fn remove_sidecar(&self, id: SidecarId) -> Result<(), StateError> {
        let sidecars = self.sidecars();
        if sidecars.traffic.contains_key(&id) {
            self.put(&id.key::<Traffic>(), None).await?;
        }
        if sidecars.senders.contains_key(&id) {
            self.put(&id.key::<Sender>(), None).await?;
        }
        // In this order, since a stopped sidecar's record would count as running by itself.
        self.put(&id.key::<SidecarRecord>(), None).await?;
        self.put(&id.key::<Heartbeat>(), None).await
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Sidecars that wrote these records, in this order.
    pub fn having_written(records: &[SidecarRecord]) -> (Sidecars, Vec<SidecarId>) {
        let mut sidecars = Sidecars::default();
        let ids = Vec::from_iter(records.iter().map(|_| SidecarId::random()));
        for (offset, (record, id)) in (0..).zip(records.iter().zip(&ids)) {
            let key = id.key::<SidecarRecord>();
            sidecars.apply(offset, 0, &key, Some(&record.encode().value));
        }
        (sidecars, ids)
    }

    #[test]
    fn only_a_sidecar_that_wrote_nothing_after_a_request_is_silent_whatever_the_clocks_say() {
        let (mut sidecars, ids) = having_written(&[(); 3].map(|()| SidecarRecord::default()));
        let mut write = |offset, at_ms, key: &[u8], value: Vec<u8>| {
            sidecars.apply(offset, at_ms, key, Some(&value));
        };
        let beat = |running| {
            Heartbeat {
                running,
                ..Heartbeat::default()
            }
            .encode()
            .value
        };
        write(3, i64::MAX, &ids[0].key::<Heartbeat>(), beat(true));
        write(4, 0, &ids[1].key::<Heartbeat>(), beat(false));
        let request = HeartbeatRequest::default().encode().value;
        write(5, 1000, HeartbeatRequest::KEY, request);
        write(6, 0, &ids[2].key::<Heartbeat>(), beat(true));
        let silent = sidecars.silent_since(sidecars.request_offset);
        assert_eq!(Vec::from_iter(silent), [ids[0]]);
        let running = sidecars.running().into_iter().map(|it| it.id);
        assert_eq!(Vec::from_iter(running), [ids[2], ids[0]]);
    }

    #[test]
    fn a_sidecar_that_was_noted_as_stopped_does_not_get_its_turn_to_send_back() {
        let (mut sidecars, ids) = having_written(&[(); 2].map(|()| SidecarRecord::default()));
        let offer = Sender {}.encode().value;
        sidecars.apply(2, 0, &ids[1].key::<Sender>(), Some(&offer));
        sidecars.apply(3, 0, &ids[0].key::<Sender>(), Some(&offer));
        assert_eq!(sidecars.senders(), [ids[1], ids[0]]);
        let (stopped, back) = (
            Heartbeat::default().encode(),
            SidecarRecord::default().encode(),
        );
        sidecars.apply(4, 0, &ids[1].key::<Heartbeat>(), Some(&stopped.value));
        sidecars.apply(5, 0, &ids[1].key::<SidecarRecord>(), Some(&back.value));
        assert_eq!(sidecars.senders(), [ids[0]]);
    }

    #[test]
    fn junk_takes_a_record_away_and_a_newer_one_is_known_to_be_there() {
        let (mut sidecars, ids) = having_written(&[SidecarRecord::default()]);
        let key = ids[0].key::<SidecarRecord>();
        sidecars.apply(1, 0, &key, Some(br#"{"version":2,"optional":true}"#));
        assert!(sidecars.get(ids[0]).unwrap().record.is_none());
        sidecars.apply(2, 0, &key, Some(b"junk"));
        assert!(sidecars.all().is_empty());
    }
}
