//! Sequence numbers that stopped sidecars have saved, and the rule that each is used once.
//!
//! They are out of date as soon as a batch is written with them. So a sidecar first writes over
//! them, and uses them only if its record is the first to do so. If it is then killed, the next one
//! finds nothing.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::{State, StateError};
use crate::format::state::sequencers::{ProducerEpoch, SavedProducer, SequencersRecord};
use crate::format::state::{Kind, kind_of};

/// Of the records' JSON. Whatever is saved beyond this counts as taken.
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct SavedSequencers {
    producers: BTreeMap<ProducerEpoch, Entry>,
    bytes: usize,
}

struct Entry {
    at_ms: i64,
    bytes: usize,
    state: EntryState,
}

enum EntryState {
    /// With the record's offset.
    Saved(i64, SavedProducer),
    /// By whom, if anyone has got it.
    Taken(Option<String>),
}

impl SavedSequencers {
    /// False for a record of another kind. One that cannot be read takes its key's record away, as
    /// compaction will.
    pub(super) fn apply(
        &mut self,
        (offset, at_ms): (i64, i64),
        key: &[u8],
        value: Option<&[u8]>,
    ) -> bool {
        if kind_of(key) != SequencersRecord::KIND {
            return false;
        }
        let Some(producer) = ProducerEpoch::in_key(key) else {
            return true;
        };
        let before = self.producers.remove(&producer);
        self.bytes -= before.as_ref().map_or(0, |it| it.bytes);
        let Some(value) = value else {
            return true;
        };
        let record = SequencersRecord::decode(value)
            .inspect_err(|cause| tracing::warn!(offset, %cause, "skipped saved sequence numbers"));
        let (state, bytes) = match (record, before.map(|it| it.state)) {
            (Ok(SequencersRecord::Saved(saved)), _) if self.bytes + value.len() <= MAX_BYTES => {
                (EntryState::Saved(offset, saved), value.len())
            }
            (Ok(SequencersRecord::Taken { offset, by }), Some(EntryState::Saved(saved_at, _)))
                if offset == saved_at =>
            {
                (EntryState::Taken(Some(by)), 0)
            }
            (Ok(SequencersRecord::Taken { .. }), Some(taken @ EntryState::Taken(_))) => (taken, 0),
            _ => (EntryState::Taken(None), 0),
        };
        self.bytes += bytes;
        let entry = Entry {
            at_ms,
            bytes,
            state,
        };
        self.producers.insert(producer, entry);
        true
    }

    fn saved(&self, producer: ProducerEpoch) -> Option<(i64, &SavedProducer)> {
        match &self.producers.get(&producer)?.state {
            EntryState::Saved(offset, saved) => Some((*offset, saved)),
            EntryState::Taken(_) => None,
        }
    }

    fn is_taken_by(&self, producer: ProducerEpoch, taker: &str) -> bool {
        let state = self.producers.get(&producer).map(|it| &it.state);
        matches!(state, Some(EntryState::Taken(Some(by))) if by == taker)
    }
}

impl State {
    pub async fn save_sequencers(
        &self,
        producer: ProducerEpoch,
        saved: SavedProducer,
    ) -> Result<(), StateError> {
        let record = SequencersRecord::Saved(saved).encode();
        self.put(&producer.key(), Some(&record.value)).await
    }

    pub fn has_saved_sequencers(&self, producer: ProducerEpoch) -> bool {
        self.fold.sequencers.read().saved(producer).is_some()
    }

    /// `None` if nothing is saved, or if another sidecar has come first.
    pub async fn take_sequencers(
        &self,
        producer: ProducerEpoch,
    ) -> Result<Option<SavedProducer>, StateError> {
        let found = (self.fold.sequencers.read().saved(producer))
            .map(|(offset, saved)| (offset, saved.clone()));
        let Some((offset, saved)) = found else {
            return Ok(None);
        };
        let taker = Uuid::new_v4().to_string();
        let by = taker.clone();
        let record = SequencersRecord::Taken { offset, by }.encode();
        self.put(&producer.key(), Some(&record.value)).await?;
        let has_won = self.fold.sequencers.read().is_taken_by(producer, &taker);
        Ok(has_won.then_some(saved))
    }

    /// Each producer that has a record, saved or taken, with the time at which it was written.
    pub fn sequencer_records(&self) -> Vec<(ProducerEpoch, i64)> {
        let sequencers = self.fold.sequencers.read();
        let entries = sequencers.producers.iter();
        entries.map(|(id, entry)| (*id, entry.at_ms)).collect()
    }

    pub async fn remove_sequencers(&self, producer: ProducerEpoch) -> Result<(), StateError> {
        self.put(&producer.key(), None).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRODUCER: ProducerEpoch = ProducerEpoch {
        producer_id: 7,
        epoch: 2,
    };

    fn saved() -> Option<Vec<u8>> {
        let record = SequencersRecord::Saved(SavedProducer::default());
        Some(record.encode().value)
    }

    fn taken(offset: i64, by: &str) -> Option<Vec<u8>> {
        let by = by.to_owned();
        Some(SequencersRecord::Taken { offset, by }.encode().value)
    }

    /// The values have the offsets 0, 1, 2 and so on.
    fn fold(values: &[Option<Vec<u8>>]) -> SavedSequencers {
        let mut folded = SavedSequencers::default();
        for (offset, value) in (0..).zip(values) {
            assert!(folded.apply((offset, 0), &PRODUCER.key(), value.as_deref()));
        }
        folded
    }

    #[test]
    fn of_two_sidecars_only_the_first_gets_what_was_saved() {
        assert!(fold(&[saved()]).saved(PRODUCER).is_some());
        let folded = fold(&[saved(), taken(0, "a"), taken(0, "b")]);
        assert!(folded.is_taken_by(PRODUCER, "a"));
        assert!(!folded.is_taken_by(PRODUCER, "b"));
        assert!(folded.saved(PRODUCER).is_none());
    }

    #[test]
    fn a_late_taker_gets_nothing_whatever_has_happened_since() {
        for since in [None, saved(), Some(b"junk".to_vec())] {
            let folded = fold(&[saved(), taken(0, "a"), since, taken(0, "b")]);
            assert!(!folded.is_taken_by(PRODUCER, "b"));
            assert!(folded.saved(PRODUCER).is_none());
        }
    }

    #[test]
    fn a_tombstone_leaves_nothing_in_memory() {
        let folded = fold(&[saved(), saved(), None]);
        assert_eq!((folded.producers.len(), folded.bytes), (0, 0));
    }
}
