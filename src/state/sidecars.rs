//! The sidecars that have left a record, and which of them run.
//!
//! No clock decides that. Whoever wants to know writes a request, which every running sidecar
//! answers, and notes those that stay silent as stopped. So nothing is written while nobody asks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{State, StateError};
use crate::format::state::sidecar::{Heartbeat, HeartbeatRequest, SidecarId, SidecarRecord};
use crate::format::state::{Kind, Unreadable, kind_of};

/// How long a sidecar has to answer a request.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct KnownSidecar {
    pub id: SidecarId,
    /// `None` if it needs a newer headgate.
    pub record: Option<Arc<SidecarRecord>>,
    /// False once it has said that it stops, or has left a request unanswered.
    pub is_running: bool,
    pub heard_at_ms: i64,
    heard_offset: i64,
    record_offset: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Sidecars {
    by_id: BTreeMap<SidecarId, KnownSidecar>,
    /// Those of which the topic holds a heartbeat.
    heartbeats: BTreeSet<SidecarId>,
    /// Where the last request for heartbeats is.
    pub request_offset: Option<i64>,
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
                let sidecar = KnownSidecar {
                    id,
                    record,
                    is_running: true,
                    heard_at_ms: at_ms,
                    heard_offset: offset,
                    record_offset: offset,
                };
                self.by_id.insert(id, sidecar);
            }
            (Heartbeat::KIND, Some(id)) => {
                match value {
                    Some(_) => self.heartbeats.insert(id),
                    None => self.heartbeats.remove(&id),
                };
                let heartbeat = value.and_then(|value| Heartbeat::decode(value).ok());
                if let Some((sidecar, heartbeat)) = self.by_id.get_mut(&id).zip(heartbeat) {
                    sidecar.is_running = heartbeat.running;
                    (sidecar.heard_at_ms, sidecar.heard_offset) = (at_ms, offset);
                }
            }
            (HeartbeatRequest::KIND, _) => self.request_offset = Some(offset),
            _ => return false,
        }
        true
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
        let request = HeartbeatRequest {}.encode();
        self.put(HeartbeatRequest::KEY, Some(&request.value))
            .await?;
        let mut sidecars = self.watch_sidecars();
        let asked = sidecars.borrow().request_offset;
        let answered = sidecars.wait_for(|it| it.silent_since(asked).next().is_none());
        if timeout(HEARTBEAT_TIMEOUT, answered).await.is_ok() {
            return Ok(());
        }
        // The silence must be theirs, and not that of our own reader.
        self.refresh().await?;
        let silent = Vec::from_iter(sidecars.borrow().silent_since(asked));
        let noted = silent.into_iter().map(|id| self.write_heartbeat(id, false));
        try_join_all(noted).await.map(drop)
    }

    pub async fn write_heartbeat(&self, id: SidecarId, running: bool) -> Result<(), StateError> {
        let heartbeat = Heartbeat { running }.encode();
        self.put(&id.key::<Heartbeat>(), Some(&heartbeat.value))
            .await
    }

    pub async fn remove_sidecar(&self, id: SidecarId) -> Result<(), StateError> {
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
        let beat = |running| Heartbeat { running }.encode().value;
        write(3, i64::MAX, &ids[0].key::<Heartbeat>(), beat(true));
        write(4, 0, &ids[1].key::<Heartbeat>(), beat(false));
        let request = HeartbeatRequest {}.encode().value;
        write(5, 1000, HeartbeatRequest::KEY, request);
        write(6, 0, &ids[2].key::<Heartbeat>(), beat(true));
        let silent = sidecars.silent_since(sidecars.request_offset);
        assert_eq!(Vec::from_iter(silent), [ids[0]]);
        let running = sidecars.running().into_iter().map(|it| it.id);
        assert_eq!(Vec::from_iter(running), [ids[2], ids[0]]);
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
