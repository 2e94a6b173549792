//! What a job has learned of one topic, so that a later turn reads only what is new.
//!
//! While all keys have one form and each stays on one partition, their bytes tell all, and nothing
//! is decoded. The first record or letter that breaks this starts the history again, with
//! [`Events`].

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use uuid::Uuid;

use super::SKEW_MS;
use super::event::{KeyBytes, KeyHash};
use super::events::Events;
use crate::format::replayed_copy::Rank;
use crate::gate::KeyForm;

/// Some 70 MB.
const MAX_KEYS: usize = 1_800_000;

/// A batch that the job has written.
#[derive(Clone)]
pub struct OwnBatch {
    pub offsets: Range<i64>,
    /// The highest rank in it that no other record of the topic may have.
    pub highest: Option<Rank>,
}

#[derive(Clone, Default)]
pub struct PartitionHistory {
    /// All from the history's start to this offset has been noted.
    pub read_to: i64,
    /// The highest offset that was found to have been removed by compaction.
    pub last_missing: Option<i64>,
    own: Vec<OwnBatch>,
    /// Stands for the marker of the last own transaction, whose offset is not known yet.
    highest_of_last: Option<Rank>,
}

impl PartitionHistory {
    /// Notes which offsets of a range hold a record or a marker. They come in order.
    pub fn note_offsets(&mut self, range: Range<i64>, found: impl Iterator<Item = i64>) {
        let mut expected = range.start;
        for offset in found.chain([range.end]) {
            if offset > expected {
                self.last_missing = self.last_missing.max(Some(offset - 1));
            }
            expected = offset + 1;
        }
    }

    /// Notes the batches of a transaction that has been committed.
    pub fn wrote(&mut self, batches: Vec<OwnBatch>) {
        let Some(first) = batches.first().map(|it| it.offsets.start) else {
            return;
        };
        // A marker lies between two transactions, so a single offset there is nothing else.
        if self
            .own
            .last()
            .is_some_and(|it| it.offsets.end + 1 == first)
        {
            self.own.push(OwnBatch {
                offsets: first - 1..first,
                highest: self.highest_of_last,
            });
        }
        self.highest_of_last = batches.iter().filter_map(|it| it.highest).max();
        self.own.extend(batches);
    }

    /// The job's own writes that cannot be newer than a letter of this rank, and need no reading.
    pub fn own_below(&self, rank: Rank) -> impl Iterator<Item = Range<i64>> {
        let older = self.own.iter().filter(move |it| it.highest < Some(rank));
        older.map(|it| it.offsets.clone())
    }
}

pub struct History {
    topic_id: Uuid,
    /// Every partition has been read from this time on.
    since_ms: Option<i64>,
    pub partitions: Vec<PartitionHistory>,
    form: Option<KeyForm>,
    partition_of: HashMap<KeyHash, i32>,
    /// Set once records have to be decoded.
    pub events: Option<Events>,
}

impl History {
    pub fn new(topic_id: Uuid, partitions: usize) -> Self {
        Self {
            topic_id,
            since_ms: None,
            partitions: vec![PartitionHistory::default(); partitions],
            form: None,
            partition_of: HashMap::new(),
            events: None,
        }
    }

    pub fn is_of(&self, topic_id: Uuid, partitions: usize) -> bool {
        (self.topic_id, self.partitions.len()) == (topic_id, partitions)
    }

    /// Forgets all but whether records have to be decoded.
    pub fn start_again(&mut self, decodes: bool) {
        let partitions = self.partitions.len();
        let decodes = decodes || self.events.is_some();
        *self = Self::new(self.topic_id, partitions);
        self.events = decodes.then(|| Events::new(partitions));
    }

    pub fn truncates(&self) -> usize {
        self.events.as_ref().map_or(0, Events::truncates)
    }

    /// The share of its limit that is used. From 1 on it serves only the letters that it expects.
    pub fn fullness(&self) -> f64 {
        let of_bytes = || self.partition_of.len() as f64 / MAX_KEYS as f64;
        self.events.as_ref().map_or_else(of_bytes, Events::fullness)
    }

    /// Notes the key of a letter, or of a record that has a key or a value. False if bytes can no
    /// longer tell how the topic's records stand to each other.
    pub fn note_bytes(&mut self, partition: i32, key: Option<KeyBytes>, is_letter: bool) -> bool {
        let Some(key) = key.filter(|key| *self.form.get_or_insert(key.form) == key.form) else {
            return false;
        };
        if self.partitions.len() == 1 {
            return true;
        }
        let has_room = is_letter || self.partition_of.len() < MAX_KEYS;
        match self.partition_of.entry(key.hash) {
            Entry::Occupied(known) => return *known.get() == partition,
            Entry::Vacant(unknown) if has_room => drop(unknown.insert(partition)),
            Entry::Vacant(_) => {}
        }
        true
    }

    /// The time from which every partition must be read for letters stamped from `earliest_ms` on,
    /// unless it has been. On a topic's only partition, a letter's position says where to begin.
    pub fn unread_since(&self, earliest_ms: i64) -> Option<i64> {
        let needed = earliest_ms.saturating_sub(SKEW_MS);
        let is_read = self.partitions.len() == 1 || self.since_ms.is_some_and(|ms| ms <= needed);
        // The letters of the next pass can be a little older.
        (!is_read).then_some(needed.saturating_sub(SKEW_MS / 10))
    }

    pub fn has_read_since(&mut self, since_ms: i64) {
        self.since_ms = Some(since_ms);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_writes_are_read_again_only_for_a_letter_that_they_outrank() {
        let letter = |offset| Rank::of_letter(0, offset);
        let batch = |offsets, highest| OwnBatch { offsets, highest };
        let mut partition = PartitionHistory::default();
        partition.wrote(vec![
            batch(0..4, Some(letter(3))),
            batch(5..9, Some(letter(7))),
        ]);
        partition.wrote(Vec::new());
        partition.wrote(vec![batch(10..12, None)]);
        partition.wrote(vec![batch(14..15, Some(letter(8)))]);
        let skipped = |rank| partition.own_below(rank).collect::<Vec<_>>();
        // Offset 4 is another producer's, and so is one of 12 and 13.
        assert_eq!(skipped(letter(9)), [0..4, 5..9, 9..10, 10..12, 14..15]);
        // A batch that is read needs its marker too.
        assert_eq!(skipped(letter(5)), [0..4, 10..12]);
    }

    #[test]
    fn an_offset_that_compaction_has_removed_is_noticed_anywhere_in_a_batch() {
        for (found, missing) in [
            (&[4, 5, 6][..], None),
            (&[5, 6], Some(4)),
            (&[4, 6], Some(5)),
            (&[4], Some(6)),
        ] {
            let mut partition = PartitionHistory::default();
            partition.note_offsets(4..7, found.iter().copied());
            assert_eq!(partition.last_missing, missing);
        }
    }

    #[test]
    fn a_later_pass_does_not_go_back_in_time_unless_its_letters_do() {
        let mut history = History::new(Uuid::nil(), 2);
        history.has_read_since(history.unread_since(1_000_000).unwrap());
        assert_eq!(history.unread_since(999_000), None);
        assert!(history.unread_since(900_000) <= Some(900_000 - SKEW_MS));
        assert!(history.unread_since(900_000).is_some());
    }
}
