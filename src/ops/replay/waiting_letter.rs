//! A letter that a pass has taken, kept as a small entry, and the order in which entries are written.

use std::collections::HashMap;
use std::sync::Arc;

use super::evidence::{Event, KeyBytes, KeyHash, Placed, Refusal, TopicNow};
use crate::format::content::Damage;
use crate::format::dead_letter::{Letter, LetterId};
use crate::format::replayed_copy::Rank;
use crate::format::state::mark::{LetterPartition, Outcome, Resolution, Span};
use crate::wire::{OwnedRecord, Place};

#[derive(Clone)]
pub struct WaitingLetter {
    pub id: LetterId,
    pub letter_partition: LetterPartition,
    pub span: Span,
    pub place: Place,
    pub refusal: Refusal,
    /// Kept while there is room.
    pub content: Option<Box<OwnedRecord>>,
    pub key_bytes: Option<KeyBytes>,
    /// Set only where there is something to compare it with, or it could be a truncate.
    pub event: Option<Arc<Event>>,
    /// The id and epoch of the producer whose transaction it was in.
    pub transaction: Option<(i64, i16)>,
    pub damage: Option<Damage>,
    /// Which of its turn's stretches it belongs to.
    pub stretch: usize,
    /// Whether it had been resolved as outranked, and `--force` has taken it up again.
    pub was_outranked: bool,
    /// Set once the job has counted it.
    pub is_done: bool,
}

impl WaitingLetter {
    pub fn new(letter: &Letter, span: Span) -> Self {
        Self {
            id: letter.id,
            letter_partition: letter.letter_partition,
            span,
            place: letter.place,
            refusal: Refusal {
                partition: letter.letter_partition.partition,
                position: letter.position,
                at_ms: letter.refused_at_ms,
                timestamp: letter.content.timestamp,
                topic: letter.topic_facts,
            },
            content: None,
            key_bytes: None,
            event: None,
            transaction: letter.transaction,
            damage: letter.damage,
            stretch: 0,
            was_outranked: letter.resolution.is_some(),
            is_done: false,
        }
    }

    pub fn rank(&self) -> Rank {
        Rank::of_letter(self.refusal.position, self.span.rank_offset)
    }

    /// By its typed values once it is decoded, as the topic's records then are.
    pub fn key(&self) -> Option<KeyHash> {
        match &self.event {
            Some(event) => event.key.as_ref().map(|key| key.values),
            None => self.key_bytes.map(|bytes| bytes.hash),
        }
    }

    pub fn is_truncate(&self) -> bool {
        self.event.as_ref().is_some_and(|event| event.is_truncate())
    }

    /// Its transaction, unless the topic may no longer hold the marker that ended it.
    pub fn sought_transaction(&self, topic: &TopicNow) -> Option<(i64, i16)> {
        (self.transaction).filter(|_| topic.objection(&self.refusal).is_none())
    }

    /// `None` unless it is decoded.
    pub fn placed(&self) -> Option<Placed> {
        Some(Placed {
            partition: self.letter_partition.partition,
            rank: self.rank(),
            event: self.event.clone()?,
        })
    }

    /// Whether it is still this job's to resolve, given what the marks say of it now.
    pub fn is_open(&self, resolution: Option<&Arc<Resolution>>) -> bool {
        resolution.is_none_or(|resolution| self.is_marked(resolution.outcome))
    }

    /// Whether a mark gives it this outcome already.
    pub fn is_marked(&self, outcome: Outcome) -> bool {
        self.was_outranked && outcome == Outcome::Outranked
    }
}

/// Puts each partition's entries in order of rank, and all of them as near to stored order as that
/// allows, so that the dead-letter topic is read once.
pub fn arrange(entries: &mut [WaitingLetter]) {
    entries.sort_by_key(|entry| (entry.letter_partition.partition, entry.rank()));
    let mut sort_offsets = HashMap::with_capacity(entries.len());
    for run in entries.chunk_by(|a, b| a.letter_partition.partition == b.letter_partition.partition)
    {
        let mut highest = 0;
        for entry in run {
            highest = entry.place.offset.max(highest);
            if highest != entry.place.offset {
                sort_offsets.insert((entry.letter_partition, entry.place.offset), highest);
            }
        }
    }
    entries.sort_by_cached_key(|entry| {
        let offset = entry.place.offset;
        sort_offsets
            .get(&(entry.letter_partition, offset))
            .copied()
            .unwrap_or(offset)
    });
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::format::dead_letter::read::tests::sample;

    pub fn entry(id: u8, partition: i32, position: i64, offset: i64) -> WaitingLetter {
        let mut letter = sample();
        letter.id = format!("{id:032x}").parse().unwrap();
        (letter.letter_partition.partition, letter.position) = (partition, position);
        (letter.place.offset, letter.transaction) = (offset, None);
        WaitingLetter::new(&letter, Span::at(offset))
    }

    #[test]
    fn a_partitions_letters_go_in_order_of_rank_and_partitions_take_turns() {
        let stored = [(0, 5), (1, 9), (0, 3), (1, 9), (0, 5)];
        let entries = (0..).zip(stored);
        let mut entries: Vec<_> = entries
            .map(|(at, (p, position))| entry(0, p, position, at))
            .collect();
        arrange(&mut entries);
        let offsets: Vec<_> = entries.iter().map(|entry| entry.place.offset).collect();
        assert_eq!(offsets, [1, 2, 0, 3, 4]);
    }
}
