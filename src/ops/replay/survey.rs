//! One pass's letters, held as small entries, and what becomes of those that are never judged.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::evidence::truncate::SourcePosition;
use super::{Job, Replay, ReplayError};
use crate::clock::now_ms;
use crate::format::content::Damage;
use crate::format::dead_letter::{Letter, LetterId};
use crate::format::replayed_copy::Rank;
use crate::format::state::mark::{LetterPartition, Outcome, Resolution, Span};
use crate::gate::Side;
use crate::kafka::log::{Marker, PartitionLog};
use crate::kafka::routes::Brokers;
use crate::wire::Place;

/// Stands for a key. Two keys with one hash are replayed as one, which only writes more again.
pub type KeyHash = u64;

pub fn key_hash(key: Option<&[u8]>) -> KeyHash {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

/// A waiting letter, without its content.
#[derive(Clone)]
pub struct WaitingLetter {
    pub id: LetterId,
    pub letter_partition: LetterPartition,
    pub span: Span,
    pub place: Place,
    pub position: i64,
    pub key: Option<KeyHash>,
    pub timestamp: i64,
    refused_at_ms: i64,
    transaction: Option<(i64, i16)>,
    damage: Option<Damage>,
    pub is_truncate: bool,
    /// Whether it had been resolved as outranked, and `--force` has taken it up again.
    was_outranked: bool,
    /// Set once the job has counted it.
    pub is_done: bool,
}

impl WaitingLetter {
    pub fn new(letter: &Letter, span: Span, is_truncate: bool) -> Self {
        Self {
            id: letter.id,
            letter_partition: letter.letter_partition,
            span,
            place: letter.place,
            position: letter.position,
            key: (letter.content.key.as_deref()).map(|key| key_hash(Some(key))),
            timestamp: letter.content.timestamp,
            refused_at_ms: letter.refused_at_ms,
            transaction: letter.transaction,
            damage: letter.damage,
            is_truncate,
            was_outranked: letter.resolution.is_some(),
            is_done: false,
        }
    }

    pub fn rank(&self) -> Rank {
        Rank::of_letter(self.position, self.place.offset)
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

impl Replay {
    /// Whether a letter that is resolved in this way, or not at all, is looked at.
    pub(super) fn takes(&self, resolution: Option<&Resolution>) -> bool {
        let reconsiders = self.force && self.discard_because.is_none();
        resolution.is_none_or(|resolution| reconsiders && resolution.outcome == Outcome::Outranked)
    }
}

impl Job<'_> {
    pub(super) async fn waiting_letter(
        &mut self,
        letter: &Letter,
        span: Span,
    ) -> Result<WaitingLetter, ReplayError> {
        let event = match letter.content.key.is_none() && self.why.is_none() {
            true => {
                (self
                    .judge
                    .decode(&letter.topic, &letter.content, Side::Value))
                .await?
            }
            false => None,
        };
        let truncate = event.as_ref().and_then(SourcePosition::of_truncate);
        Ok(WaitingLetter::new(letter, span, truncate.is_some()))
    }
}

/// What becomes of a letter that is not written.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Resolved(Outcome),
    /// It goes on waiting, for a cause and with a reason.
    Left(&'static str, std::borrow::Cow<'static, str>),
}

const fn left(cause: &'static str, reason: &'static str) -> Option<Fate> {
    Some(Fate::Left(cause, std::borrow::Cow::Borrowed(reason)))
}

const NO_PARTITION: Option<Fate> = left("no-partition", "the topic or its partition is gone");
const DAMAGED: Option<Fate> = left(
    "damaged",
    "some of the dead letter's chunks are missing or changed; it can only be discarded",
);
const TOO_LARGE: Option<Fate> = left(
    "too-large",
    "the dead letter is larger than the 288 MiB that a replay can put together",
);
pub const LATE: Option<Fate> = left(
    "late",
    "dead letters that could be replayed keep arriving; check that every sidecar has the same policies, and replay again",
);
pub const NEW_CHANGE: Option<Fate> = left(
    "new-change",
    "its schema is refused, and a replay would open a pending change for it",
);
pub const OPEN_TRANSACTION: &str = "open-transaction";
const OPEN: Option<Fate> = left(
    OPEN_TRANSACTION,
    "its producer has not ended its transaction yet; replay again",
);
const EXPIRED: Option<Fate> = left(
    "expired",
    "the topic may no longer hold what came after it, so replaying could bring back a deleted row; \
     take a snapshot of the table and discard it, or use --force",
);

/// What a topic still shows of its history.
pub struct Evidence {
    /// Each partition's offsets.
    pub held: Vec<Range<i64>>,
    /// Compaction may have removed the tombstones that came before this time.
    pub since_ms: i64,
}

impl Evidence {
    pub fn new(held: Vec<Range<i64>>, tombstones_last_ms: Option<i64>) -> Self {
        let since_ms = tombstones_last_ms.map_or(i64::MIN, |ms| now_ms().saturating_sub(ms));
        Self { held, since_ms }
    }

    /// A position past the end belongs to an earlier topic of the same name.
    fn covers(&self, entry: &WaitingLetter) -> bool {
        let held = self.held.get(entry.letter_partition.partition as usize);
        held.is_some_and(|held| (held.start..=held.end).contains(&entry.position))
            && entry.refused_at_ms >= self.since_ms
    }
}

/// The marker that ended a transaction, by partition, producer and a letter's position.
pub type Endings = BTreeMap<(i32, i64, i64), Marker>;

/// A letter's transaction is ended by its producer's first marker from its position on.
pub async fn find_endings(
    brokers: &Brokers,
    topic: &str,
    entries: &[WaitingLetter],
    evidence: &Evidence,
) -> Result<Endings, ReplayError> {
    let mut sought = HashMap::<i32, BTreeSet<(i64, i64)>>::new();
    for entry in entries.iter().filter(|entry| evidence.covers(entry)) {
        if let Some((producer, _)) = entry.transaction {
            let partition = sought.entry(entry.letter_partition.partition).or_default();
            partition.insert((producer, entry.position));
        }
    }
    let mut endings = Endings::new();
    for (partition, mut open) in sought {
        let from = open.iter().map(|(_, position)| *position).min();
        let mut log = PartitionLog::new(brokers, topic, partition, from.unwrap_or_default());
        let end = evidence.held[partition as usize].end;
        while !open.is_empty()
            && let Some(batch) = log.next(end).await?
        {
            if let Some(marker) = log.marker(&batch)? {
                let ended = (marker.producer_id, 0)..=(marker.producer_id, marker.offset);
                for (producer, position) in open.extract_if(ended, |_| true) {
                    endings.insert((partition, producer, position), marker);
                }
            }
        }
    }
    Ok(endings)
}

/// Each entry's fate, or `None` for one that goes on to be judged. Entries are in stored order.
pub fn fates(
    entries: &mut [WaitingLetter],
    evidence: &Evidence,
    endings: &Endings,
    force: bool,
) -> Vec<Option<Fate>> {
    let mut later = HashSet::new();
    let fate = |entry: &mut WaitingLetter| {
        let Some(held) = evidence.held.get(entry.letter_partition.partition as usize) else {
            return NO_PARTITION;
        };
        let is_covered = evidence.covers(entry);
        if let Some((producer, epoch)) = entry.transaction.filter(|_| is_covered) {
            match endings.get(&(entry.letter_partition.partition, producer, entry.position)) {
                None => return OPEN,
                // A commit in a later epoch is a successor's, which had fenced this producer.
                Some(marker) if !marker.is_commit || marker.epoch != epoch => {
                    return Some(Fate::Resolved(Outcome::Aborted));
                }
                Some(_) => {}
            }
        }
        if later.contains(&entry.id) {
            return Some(Fate::Resolved(Outcome::Repeated));
        }
        match entry.damage {
            Some(Damage::TooLarge) => return TOO_LARGE,
            Some(_) => return DAMAGED,
            None => {}
        }
        later.insert(entry.id);
        if !is_covered && !force {
            return EXPIRED;
        }
        if entry.position > held.end {
            entry.position = 0;
        }
        None
    };
    let mut fates: Vec<_> = entries.iter_mut().rev().map(fate).collect();
    fates.reverse();
    fates
}

/// Puts each partition's entries in order of rank, and all of them as near to stored order as that
/// allows, so that the dead-letter topic is read once.
pub fn arrange(entries: &mut [WaitingLetter]) {
    entries.sort_by_key(|entry| (entry.letter_partition.partition, entry.rank()));
    let mut turns = HashMap::with_capacity(entries.len());
    for run in entries.chunk_by(|a, b| a.letter_partition.partition == b.letter_partition.partition)
    {
        let mut turn = 0;
        for entry in run {
            turn = entry.place.offset.max(turn);
            if turn != entry.place.offset {
                turns.insert((entry.letter_partition, entry.place.offset), turn);
            }
        }
    }
    entries.sort_by_cached_key(|entry| {
        let offset = entry.place.offset;
        turns
            .get(&(entry.letter_partition, offset))
            .copied()
            .unwrap_or(offset)
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::dead_letter::read::tests::sample;

    fn entry(id: u8, partition: i32, position: i64, offset: i64) -> WaitingLetter {
        let mut letter = sample();
        letter.id = format!("{id:032x}").parse().unwrap();
        (letter.letter_partition.partition, letter.position) = (partition, position);
        (letter.place.offset, letter.transaction) = (offset, None);
        WaitingLetter::new(&letter, Span::at(offset), false)
    }

    fn evidence(since_ms: i64) -> Evidence {
        let held = std::iter::once(10..20).collect();
        Evidence { held, since_ms }
    }

    #[test]
    fn the_last_committed_repeat_counts() {
        let mut entries = [10, 11, 12, 13, 14].map(|position| entry(1, 0, position, position));
        let mut endings = Endings::new();
        for (entry, ending) in entries.iter_mut().zip([
            Some((true, 1)),
            Some((true, 1)),
            Some((false, 1)),
            Some((true, 2)),
            None,
        ]) {
            entry.transaction = Some((7, 1));
            let marker = ending.map(|(is_commit, epoch)| Marker {
                producer_id: 7,
                epoch,
                offset: entry.position,
                is_commit,
            });
            endings.extend(marker.map(|marker| ((0, 7, entry.position), marker)));
        }
        let resolved = |outcome| Some(Fate::Resolved(outcome));
        assert_eq!(
            fates(&mut entries, &evidence(0), &endings, false),
            [
                resolved(Outcome::Repeated),
                None,
                resolved(Outcome::Aborted),
                resolved(Outcome::Aborted),
                OPEN
            ]
        );
    }

    #[test]
    fn only_force_replays_a_letter_whose_evidence_is_gone() {
        let entries = || [(1, 9), (2, 10), (3, 20), (4, 21)].map(|(id, at)| entry(id, 0, at, 0));
        let fates =
            |since_ms, force| fates(&mut entries(), &evidence(since_ms), &Endings::new(), force);
        assert_eq!(fates(0, false), [EXPIRED, None, None, EXPIRED]);
        assert_eq!(fates(2001, false), [EXPIRED; 4]);
        assert_eq!(fates(2001, true), [None, None, None, None]);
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
