//! What becomes of a letter, and which letters have that fate before any newer record is read.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::Replay;
use super::evidence::{Objection, Refusal, TopicNow};
use super::waiting_letter::WaitingLetter;
use crate::format::content::Damage;
use crate::format::state::mark::{Outcome, Span};
use crate::kafka::log::Marker;

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Resolved(Outcome),
    /// It goes on waiting, for a cause and with a reason.
    Left(&'static str, Cow<'static, str>),
}

const fn left(cause: &'static str, reason: &'static str) -> Option<Fate> {
    Some(Fate::Left(cause, Cow::Borrowed(reason)))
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
const OUTRANKED: Option<Fate> = Some(Fate::Resolved(Outcome::Outranked));

impl Replay {
    /// Whether an outranked letter is written whatever came after it. It must be named, since
    /// forcing a topic's other letters must not bring back all rows that were ever truncated.
    pub(super) fn brings_back(&self, entry: &WaitingLetter) -> bool {
        let filter = &self.filter;
        entry.was_outranked
            && (!filter.ids.is_empty() || filter.key.is_some() || self.corrections.is_some())
    }

    /// `None` if the letter is written in spite of the objection.
    pub(super) fn fate(&self, entry: &WaitingLetter, objection: Objection) -> Option<Fate> {
        use Objection::{Expired, Outranked, Recreated, Unordered};
        match objection {
            _ if self.brings_back(entry) => None,
            Outranked => OUTRANKED,
            // Nothing shows that the mark is wrong.
            Expired | Recreated | Unordered if entry.was_outranked => OUTRANKED,
            _ if self.force => None,
            _ => {
                let (cause, reason) = objection.explain();
                left(cause, reason)
            }
        }
    }
}

/// The marker that ended a transaction, by partition, producer and a letter's position.
pub type Endings = BTreeMap<(i32, i64, i64), Marker>;

/// Tells whether a marker may end a transaction that is still open on another partition, with a
/// letter that came before this one. Kafka writes the markers of one transaction one by one.
fn may_follow_open_letter(
    entries: &[WaitingLetter],
    topic: &TopicNow,
    endings: &Endings,
) -> impl Fn(&Refusal, &Marker) -> bool + use<> {
    let (mut first_open, mut last_marker) = (HashMap::new(), HashMap::new());
    for entry in entries.iter().filter(|_| topic.offsets.len() > 1) {
        let refusal = &entry.refusal;
        let Some((producer, epoch)) = entry.sought_transaction(topic) else {
            continue;
        };
        if let Some(marker) = endings.get(&(refusal.partition, producer, refusal.position)) {
            let last = last_marker
                .entry((refusal.partition, producer))
                .or_default();
            *last = marker.offset.max(*last);
        } else {
            let first = first_open.entry((producer, epoch)).or_insert(i64::MAX);
            *first = refusal.timestamp.min(*first);
        }
    }
    move |refusal, marker| {
        let first = first_open.get(&(marker.producer_id, marker.epoch));
        first.is_some_and(|first| refusal.timestamp >= *first)
            && last_marker.get(&(refusal.partition, marker.producer_id)) == Some(&marker.offset)
    }
}

/// Each entry's fate, or `None` for one that goes on to be judged. Entries are in stored order.
/// `copy_doubt` is what a copy of the dead-letter topic has left open about a letter.
pub fn fates(
    entries: &mut [WaitingLetter],
    topic: &TopicNow,
    endings: &Endings,
    options: &Replay,
    copy_doubt: impl Fn(&Span) -> Option<&'static str>,
) -> Vec<Option<Fate>> {
    // Entries are gone through backwards, since of several repeats the last one counts.
    let mut later = HashSet::new();
    let may_follow_open_letter = may_follow_open_letter(entries, topic, endings);
    let mut fate = |entry: &mut WaitingLetter| {
        if let Some(reason) = copy_doubt(&entry.span).filter(|_| !options.force) {
            return left("copied", reason);
        }
        let Refusal {
            partition,
            position,
            ..
        } = entry.refusal;
        let Some(offsets) = topic.offsets.get(partition as usize) else {
            return NO_PARTITION;
        };
        let objection = topic.objection(&entry.refusal);
        if let Some((producer, epoch)) = entry.transaction.filter(|_| objection.is_none()) {
            match endings.get(&(partition, producer, position)) {
                None => return OPEN,
                // A commit in a later epoch is a successor's, which had fenced this producer.
                Some(marker) if !marker.is_commit || marker.epoch != epoch => {
                    return Some(Fate::Resolved(Outcome::Aborted));
                }
                Some(marker) if may_follow_open_letter(&entry.refusal, marker) => return OPEN,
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
        let fate = objection.and_then(|objection| options.fate(entry, objection));
        // It belongs to an earlier topic of the same name, so all of this one is newer.
        if fate.is_none() && (position > offsets.end || objection == Some(Objection::Recreated)) {
            entry.refusal.position = 0;
        }
        fate
    };
    let fates = entries.iter_mut().rev().map(|entry| {
        let fate = fate(entry)?;
        // One that is put off would keep it beyond its pass.
        entry.content = None;
        match fate {
            Fate::Left(..) if entry.was_outranked && !options.brings_back(entry) => OUTRANKED,
            fate => Some(fate),
        }
    });
    let mut fates: Vec<_> = fates.collect();
    fates.reverse();
    fates
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::replay::waiting_letter::tests::entry;

    fn topic(tombstones_last_ms: Option<i64>) -> TopicNow {
        TopicNow {
            now_ms: 3000,
            offsets: std::iter::once(10..20).collect(),
            tombstones_last_ms,
            ..TopicNow::default()
        }
    }

    fn options(force: bool) -> Replay {
        Replay {
            force,
            ..Replay::default()
        }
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
                offset: entry.refusal.position,
                is_commit,
            });
            endings.extend(marker.map(|marker| ((0, 7, entry.refusal.position), marker)));
        }
        let resolved = |outcome| Some(Fate::Resolved(outcome));
        let (topic, options) = (topic(None), options(false));
        assert_eq!(
            fates(&mut entries, &topic, &endings, &options, |_| None),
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
    fn a_commit_that_has_reached_only_some_partitions_lets_no_letter_pass_an_earlier_one() {
        let mut endings = Endings::new();
        // The partition, position, producer, timestamp and marker of each letter.
        let mut entries = [
            (1, 10, 7, 9, Some(10)),
            (1, 11, 7, 4, Some(11)),
            (0, 10, 7, 5, None),
            (1, 11, 7, 5, Some(11)),
            (1, 12, 8, 6, Some(12)),
        ]
        .map(|(partition, position, producer_id, timestamp, offset)| {
            let mut entry = entry((position * 10 + timestamp) as u8, partition, position, 0);
            (entry.transaction, entry.refusal.timestamp) = (Some((producer_id, 1)), timestamp);
            let marker = offset.map(|offset| Marker {
                producer_id,
                epoch: 1,
                offset,
                is_commit: true,
            });
            endings.extend(marker.map(|it| ((partition, producer_id, position), it)));
            entry
        });
        let mut topic = topic(None);
        topic.offsets.push(10..20);
        assert_eq!(
            fates(&mut entries, &topic, &endings, &options(false), |_| None),
            [None, None, OPEN, OPEN, None]
        );
    }

    #[test]
    fn only_force_replays_a_letter_whose_evidence_is_gone() {
        let entries = || [(1, 9), (2, 10), (3, 20), (4, 21)].map(|(id, at)| entry(id, 0, at, 0));
        let expired = |tombstones_last_ms, force| {
            let (topic, options) = (topic(tombstones_last_ms), options(force));
            let fates = fates(&mut entries(), &topic, &Endings::new(), &options, |_| None);
            let causes = fates
                .iter()
                .map(|it| matches!(it, Some(Fate::Left("expired", _))));
            causes.collect::<Vec<_>>()
        };
        assert_eq!(expired(None, false), [true, false, false, true]);
        assert_eq!(expired(Some(999), false), [true; 4]);
        assert_eq!(expired(Some(999), true), [false; 4]);
    }

    #[test]
    fn force_brings_a_truncated_row_back_only_if_its_letter_is_named() {
        let (waiting, mut marked) = (entry(1, 0, 10, 0), entry(1, 0, 10, 0));
        marked.was_outranked = true;
        let (forced, mut named) = (options(true), options(true));
        named.filter.ids.insert(marked.id);
        assert_eq!(named.fate(&waiting, Objection::Outranked), OUTRANKED);
        for objection in [
            Objection::Outranked,
            Objection::Unordered,
            Objection::Expired,
        ] {
            assert_eq!(forced.fate(&marked, objection), OUTRANKED);
            assert_eq!(named.fate(&marked, objection), None);
        }
        assert_eq!(forced.fate(&waiting, Objection::Unordered), None);
    }
}
