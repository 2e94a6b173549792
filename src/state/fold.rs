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
use super::messages::Messages;
use super::not_understood::{NotUnderstood, Stops};
use super::overrides::CompatibilityOverrides;
use super::ports::PortOrder;
use super::quarantines::Quarantines;
use super::sequencers::SavedSequencers;
use super::sidecars::Sidecars;
use super::subjects::Subjects;
use super::verifications::Verifications;
use crate::format::state::mark::Mark;
use crate::format::state::registry::{
    CompatibilityOverride, QuarantineOpened, QuarantineReleased, RegistryEdit, SubjectUsed,
};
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
        if (self.sidecars).send_if_modified(|it| it.apply(offset, at_ms, key, value))
            || self.verifications.write().apply(offset, key, value)
            || self.adapted.write().apply(key, value)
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

#[cfg(any(test, feature = "internals"))]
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

/// The baselines after these keys and values, or `None` if any of them cannot be read.
#[cfg(any(test, feature = "internals"))]
pub fn fold_all<'a>(records: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Option<Baselines> {
    let fold = Fold::default();
    let skipped = records.filter(|(key, value)| fold.apply(0, &record(key, Some(value))).is_err());
    let skipped = skipped.count();
    let no_files = crate::policy::Policies::parse(&[], &[]).ok()?;
    no_files.with_stored(&fold.policies.borrow(), false);
    (skipped == 0).then(|| fold.baselines.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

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
                     after-backlog hold pause paused resume";
        for key in kinds.split(' ').map(|kind| format!("{kind}/1")) {
            assert!(stops_the_fold(&key, r#"{"version":2}"#), "{key}");
        }
        assert!(stops_the_fold("baseline/1", r#"{"version":1}"#));
        assert!(stops_the_fold("unknown/1", r#"{"version":1}"#));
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
