//! What the records of the state topic add up to.
//!
//! A record that some headgate wrote and this one cannot read would leave this sidecar with other
//! baselines than the rest. So the fold remembers it, and nothing is judged or written meanwhile.

use std::collections::BTreeMap;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::adapted::AllAdaptedCounts;
use super::catalog::Catalog;
use super::holds::Holds;
use super::jobs::Jobs;
use super::kinds::Keeping;
use super::messages::Messages;
use super::not_understood::{NotUnderstood, Stops};
use super::overrides::CompatibilityOverrides;
use super::ports::PortOrder;
use super::quarantines::Quarantines;
use super::sequencers::SavedSequencers;
use super::sidecars::Sidecars;
use super::snapshots::Snapshots;
use super::subjects::Subjects;
use super::topic_ids::TopicIds;
use super::verifications::Verifications;
use crate::format::state::mark::Mark;
use crate::format::state::registry::{
    CompatibilityOverride, QuarantineOpened, QuarantineReleased, RegistryEdit, SubjectUsed,
};
use crate::format::state::snapshot::{self, BadSnapshot, Snapshot, Timed};
use crate::format::state::{BrokersSeen, Kind, StoreInUse, Unreadable, kind_of};
use crate::gate::Baselines;
use crate::policy::{Revision, Stored};
use crate::wire::OwnedRecord;

/// How many records that stop no sidecar are kept, to be reported.
const MAX_PASSED_OVER: usize = 100;

#[derive(Default)]
pub struct Fold {
    pub baselines: RwLock<Baselines>,
    pub ports: Mutex<PortOrder>,
    pub catalog: RwLock<Catalog>,
    pub quarantines: RwLock<Quarantines>,
    pub subjects: RwLock<Subjects>,
    pub overrides: Mutex<CompatibilityOverrides>,
    pub has_store: Mutex<bool>,
    pub policies: watch::Sender<Stored>,
    pub holds: watch::Sender<Holds>,
    pub sidecars: watch::Sender<Sidecars>,
    pub verifications: RwLock<Verifications>,
    pub adapted: RwLock<AllAdaptedCounts>,
    pub sequencers: RwLock<SavedSequencers>,
    pub messages: RwLock<Messages>,
    pub jobs: RwLock<Jobs>,
    pub topic_ids: Mutex<TopicIds>,
    pub snapshots: Mutex<Snapshots>,
    /// By key.
    not_understood: RwLock<BTreeMap<Vec<u8>, NotUnderstood>>,
    /// The same for those that stop no sidecar.
    passed_over: Mutex<BTreeMap<Vec<u8>, NotUnderstood>>,
}

impl Fold {
    /// False for an edit of the catalog or a policy that came too late.
    pub fn apply(&self, offset: i64, record: &OwnedRecord) -> Result<bool, Unreadable> {
        let key = record.key.as_deref().unwrap_or_default();
        let (at_ms, value) = (record.timestamp.max(0), record.value.as_deref());
        self.snapshots.lock().count(key, value);
        if (self.sidecars).send_if_modified(|it| it.apply(offset, at_ms, key, value))
            || self.verifications.write().apply(offset, key, value)
            || self.adapted.write().apply(key, value)
            || self.topic_ids.lock().apply(key, value)
            || self.messages.write().apply(key, value)
            || self.jobs.write().apply(at_ms, key, value)
            || self.sequencers.write().apply((offset, at_ms), key, value)
        {
            return Ok(true);
        }
        // Compaction keeps only a key's last record.
        self.passed_over.lock().remove(key);
        let Some(value) = value else {
            self.not_understood.write().remove(key);
            return Ok(true);
        };
        let applied = self.apply_value(kind_of(key), at_ms, value);
        if applied.is_ok() && Keeping::of(key, None).is_folded() {
            self.snapshots.lock().digest.add(key);
        }
        if let Err(cause) = &applied {
            let found = NotUnderstood::new(offset, key, cause);
            tracing::error!("{found}");
            let mut passed_over = self.passed_over.lock();
            if found.stops == Stops::Sidecars {
                self.not_understood.write().insert(key.to_vec(), found);
            } else if passed_over.len() < MAX_PASSED_OVER {
                passed_over.insert(key.to_vec(), found);
            }
        }
        applied
    }

    fn apply_value(&self, kind: &str, at_ms: i64, value: &[u8]) -> Result<bool, Unreadable> {
        match kind {
            RegistryEdit::KIND => return self.catalog.write().apply(value),
            Revision::KIND => {
                let edit = Revision {
                    at_ms,
                    ..Revision::decode(value)?
                };
                return Ok(self.policies.send_if_modified(|it| it.apply(edit)));
            }
            BrokersSeen::KIND => self.ports.lock().apply(value)?,
            QuarantineOpened::KIND => self.quarantines.write().open(value)?,
            QuarantineReleased::KIND => self.quarantines.write().release(value)?,
            CompatibilityOverride::KIND => self.overrides.lock().apply(at_ms, value)?,
            SubjectUsed::KIND => self.subjects.write().apply(value),
            StoreInUse::KIND => {
                StoreInUse::decode(value)?;
                *self.has_store.lock() = true;
            }
            // A mark counts only once its transaction has committed, so dead letters read their
            // own. Here it is only looked at, so that one that cannot be read is reported.
            Mark::KIND => drop(Mark::decode(value)?),
            kind if snapshot::KINDS.contains(&kind) => self.snapshots.lock().apply(kind, value)?,
            kind if Holds::KINDS.contains(&kind) => {
                let mut applied = Ok(());
                self.holds
                    .send_modify(|it| applied = it.apply(kind, at_ms, value));
                applied?;
            }
            kind => self.baselines.write().apply(kind, at_ms, value)?,
        }
        Ok(true)
    }

    /// Of all but the replaceable records, which are kept as they were written.
    pub fn snapshot(&self) -> Snapshot {
        let (policies, (quarantines, released)) =
            (self.policies.borrow(), self.quarantines.read().snapshot());
        let timed = |it: &Revision| Timed {
            at_ms: it.at_ms,
            record: it.clone(),
        };
        Snapshot {
            digest: self.snapshots.lock().digest,
            baselines: self.baselines.read().snapshot(),
            policies: policies.revisions().into_iter().map(timed).collect(),
            policy_revision: policies.next_revision() - 1,
            registry: self.catalog.read().snapshot(),
            holds: self.holds.borrow().snapshot(),
            quarantines,
            released,
            lifts: self.overrides.lock().snapshot(),
            subjects: self.subjects.read().snapshot(),
            ports: self.ports.lock().nodes().to_vec(),
            has_store: *self.has_store.lock(),
            offset: None,
            replaceable: Vec::new(),
        }
    }

    pub fn restore(saved: Snapshot) -> Result<Self, BadSnapshot> {
        let revisions = saved.policies.into_iter();
        let revisions = revisions.map(|Timed { at_ms, record }| Revision { at_ms, ..record });
        let fold = Self {
            snapshots: Snapshots::at(saved.digest).into(),
            baselines: Baselines::restore(saved.baselines)?.into(),
            policies: watch::Sender::new(Stored::restore(revisions, saved.policy_revision)),
            catalog: Catalog::restore(saved.registry)?.into(),
            holds: watch::Sender::new(Holds::restore(saved.holds)),
            quarantines: Quarantines::restore(saved.quarantines, saved.released).into(),
            ports: PortOrder(saved.ports).into(),
            has_store: saved.has_store.into(),
            ..Self::default()
        };
        for Timed { at_ms, record } in saved.lifts {
            fold.overrides.lock().add(at_ms, record);
        }
        for used in saved.subjects {
            fold.subjects.write().add(used);
        }
        Ok(fold)
    }

    /// Whoever watches this fold goes on doing so, and sees each of its counters move.
    pub fn replace_with(&self, fresh: Self) {
        fn take<T: Default>(fresh: watch::Sender<T>) -> T {
            fresh.send_replace(T::default())
        }
        let Self {
            baselines,
            ports,
            catalog,
            quarantines,
            subjects,
            overrides,
            has_store,
            policies,
            holds,
            sidecars,
            verifications,
            adapted,
            sequencers,
            messages,
            jobs,
            topic_ids,
            snapshots,
            not_understood,
            passed_over,
        } = fresh;
        let (mut holds, mut overrides) = (take(holds), overrides.into_inner());
        holds.pause_changes = self.holds.borrow().pause_changes + 1;
        overrides.begun = self.overrides.lock().begun + 1;
        *self.not_understood.write() = not_understood.into_inner();
        *self.passed_over.lock() = passed_over.into_inner();
        *self.baselines.write() = baselines.into_inner();
        *self.ports.lock() = ports.into_inner();
        *self.catalog.write() = catalog.into_inner();
        *self.quarantines.write() = quarantines.into_inner();
        *self.subjects.write() = subjects.into_inner();
        *self.overrides.lock() = overrides;
        *self.has_store.lock() = has_store.into_inner();
        *self.verifications.write() = verifications.into_inner();
        *self.adapted.write() = adapted.into_inner();
        *self.sequencers.write() = sequencers.into_inner();
        *self.messages.write() = messages.into_inner();
        *self.jobs.write() = jobs.into_inner();
        *self.topic_ids.lock() = topic_ids.into_inner();
        *self.snapshots.lock() = snapshots.into_inner();
        self.policies.send_replace(take(policies));
        self.holds.send_replace(holds);
        self.sidecars.send_replace(take(sidecars));
    }

    /// Whether a sidecar of any release has run on this topic, or a backup was put in it.
    pub fn is_in_use(&self) -> bool {
        self.has_own_id() || !self.ports.lock().nodes().is_empty()
    }

    pub fn has_own_id(&self) -> bool {
        self.topic_ids.lock().state.is_some()
    }

    /// In the order of their offsets.
    pub fn unreadable(&self) -> Vec<NotUnderstood> {
        let mut all = Vec::from_iter(self.passed_over.lock().values().cloned());
        all.extend(self.not_understood.read().values().cloned());
        all.sort_by_key(|it| it.offset);
        all
    }

    pub fn check_understood(&self) -> Result<(), NotUnderstood> {
        let records = self.not_understood.read();
        records
            .values()
            .min_by_key(|it| it.offset)
            .cloned()
            .map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(key: &[u8], value: Option<&[u8]>) -> OwnedRecord {
        let (key, value) = (
            Some(key.to_vec().into()),
            value.map(|it| it.to_vec().into()),
        );
        OwnedRecord {
            key,
            value,
            ..OwnedRecord::default()
        }
    }

    fn stops_the_fold(key: &str, value: &str) -> bool {
        let fold = Fold::default();
        let _ = fold.apply(7, &record(key.as_bytes(), Some(value.as_bytes())));
        let Err(found) = fold.check_understood() else {
            return false;
        };
        assert!(found.to_string().contains("offset 7"), "{found}");
        fold.apply(8, &record(key.as_bytes(), None)).unwrap();
        assert!(fold.check_understood().is_ok(), "a tombstone takes it back");
        true
    }

    #[test]
    fn a_record_that_another_headgate_may_have_acted_on_is_never_passed_over() {
        let kinds = "baseline change decision policy registry broker quarantine release lift store \
                     after-backlog hold pause paused resume forget snapshot-end";
        for key in kinds.split(' ').map(|kind| format!("{kind}/1")) {
            assert!(stops_the_fold(&key, r#"{"version":2}"#), "{key}");
        }
        assert!(stops_the_fold("baseline/1", r#"{"version":1}"#));
        assert!(stops_the_fold("unknown/1", r#"{"version":1}"#));
    }

    /// One record of each kind that is folded, as `docs/reference/state.md` gives them. A line
    /// is a kind, and the fields after `version`.
    const ONE_OF_EACH: &str = include_str!("one_of_each.txt");

    fn json_after(fold: Fold, records: &[(usize, &str)]) -> String {
        for (offset, line) in records {
            let (kind, fields) = line.split_once(' ').unwrap();
            let (key, value) = (
                format!("{kind}/{offset}"),
                format!(r#"{{"version":1,{fields}}}"#),
            );
            assert!(Keeping::of(key.as_bytes(), None).is_folded(), "{kind}");
            assert!(
                fold.apply(0, &record(key.as_bytes(), Some(value.as_bytes())))
                    .unwrap()
            );
        }
        serde_json::to_string(&fold.snapshot()).unwrap()
    }

    #[test]
    fn a_snapshot_at_any_offset_leads_to_the_same_state_in_the_stored_format() {
        let records = Vec::from_iter(ONE_OF_EACH.lines().enumerate());
        let stored = include_str!("snapshot.json");
        let stored = serde_json::from_str::<serde_json::Value>(stored)
            .unwrap()
            .to_string();
        for at in 0..=records.len() {
            let (before, after) = records.split_at(at);
            let snapshot = serde_json::from_str(&json_after(Fold::default(), before)).unwrap();
            assert_eq!(
                json_after(Fold::restore(snapshot).unwrap(), after),
                stored,
                "at {at}"
            );
        }
    }

    #[test]
    fn a_record_that_no_verdict_can_rest_on_stops_nothing() {
        assert!(!stops_the_fold("baseline/1", "hello"));
        assert!(!stops_the_fold("", r#"{"a":1}"#));
        assert!(!stops_the_fold("resolved/1", r#"{"version":2}"#));
        assert!(!stops_the_fold("sequencers/1/0", r#"{"version":2}"#));
        assert!(!stops_the_fold("verification/t", r#"{"version":2}"#));
        assert!(!stops_the_fold(
            "note/1",
            r#"{"version":3,"optional":true}"#
        ));
    }
}
