//! What the marks of another dead-letter topic say about the letters of this one.
//!
//! This topic is either a copy of that one or was made anew, and offsets mean nothing in both
//! cases. A letter is resolved if a committed mark names its serial. Where a mark may be about a
//! letter, and that cannot be proved, the letter waits and is in doubt.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::runs::Runs;
use crate::format::dead_letter::Letter;
use crate::format::state::mark::{Mark, Outcome, Resolution, Span};

/// How far behind the clock of whoever wrote a mark may have been.
const SKEW_MS: i64 = 86_400_000;

/// Goes in front of the reason of a letter that waits only because nothing is proved.
pub const MAYBE_RESOLVED: &str = "may have been resolved before the dead-letter topic was copied";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// A mark names letters only by their offsets in the other topic.
    Unnamed,
    /// A mark names a letter with this derived serial, which may have been another.
    Twin,
    /// A mark names it, but may have been aborted.
    Unconfirmed,
    /// A later letter of its key and position was replayed, under a rank of the other topic.
    Overtaken,
}

impl Doubt {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Unnamed | Self::Twin => {
                "it may have been replayed or discarded before the dead-letter topic was copied, \
                 which what an earlier headgate wrote does not show; look it up in the original \
                 topics, and discard it or use --force"
            }
            Self::Unconfirmed => {
                "a job that was resolving it had not ended when the state topic was copied; look \
                 whether its topic has it, and discard it or use --force"
            }
            Self::Overtaken => {
                "a later dead letter of its key was replayed before the dead-letter topic was \
                 copied; discard it, or use --force to write it on top of that one"
            }
        }
    }
}

struct CopiedMark {
    resolution: Arc<Resolution>,
    derived_until_ms: Option<i64>,
    is_committed: AtomicBool,
}

/// The marks about one partition of one topic.
#[derive(Default)]
pub struct PartitionMarks {
    serials: Runs<Arc<CopiedMark>>,
    /// When the last mark with no serials was written.
    unnamed_at_ms: Option<i64>,
    /// Whether such a mark lies in a copy of the state topic, where a copy of the letters is likely.
    is_unnamed_copied: bool,
    /// By dead-letter topic, the offset after the last that is marked.
    ends: HashMap<String, i64>,
}

#[derive(Default)]
pub struct CopiedMarks {
    by_topic: HashMap<String, HashMap<i32, PartitionMarks>>,
    /// By key.
    unconfirmed: HashMap<String, Arc<CopiedMark>>,
}

impl CopiedMarks {
    pub fn add(&mut self, key: &str, mark: Mark, at_ms: i64, is_committed: bool) {
        let copied = Arc::new(CopiedMark {
            resolution: Arc::new(mark.resolution(at_ms)),
            derived_until_ms: mark.derived_until_ms,
            is_committed: is_committed.into(),
        });
        let partitions = self.by_topic.entry(mark.topic).or_default();
        let marks = (partitions.entry(mark.letter_partition.partition)).or_default();
        let end = marks.ends.entry(mark.dead_letter_topic_id).or_default();
        *end = (mark.offsets.iter()).fold(*end, |end, run| end.max(run.1.saturating_add(1)));
        if mark.serials.is_empty() {
            marks.unnamed_at_ms = marks.unnamed_at_ms.max(Some(at_ms));
            marks.is_unnamed_copied |= !is_committed;
        } else if !is_committed {
            self.unconfirmed.insert(key.to_owned(), copied.clone());
        }
        for (first, count) in mark.serials.into_iter().filter(|(_, count)| *count > 0) {
            let last = first.saturating_add(i64::from(count) - 1);
            // The letter that a repeat gave way to can have its derived serial, and outranks it.
            let is_repeat = mark.outcome == Outcome::Repeated && first == last;
            if !is_repeat || marks.serials.get(first).is_none() {
                marks.serials.insert((first, last), copied.clone());
            }
        }
    }

    pub fn confirm(&mut self, key: &str) {
        if let Some(mark) = self.unconfirmed.remove(key) {
            mark.is_committed.store(true, Relaxed);
        }
    }

    pub fn of(&self, letter: &Letter) -> Option<&PartitionMarks> {
        (self.by_topic.get(&letter.topic)?).get(&letter.letter_partition.partition)
    }
}

impl PartitionMarks {
    /// More than any offset in the rank of a letter that was replayed from another topic.
    pub fn offsets_used(&self) -> i64 {
        (self.ends.values()).fold(0, |sum, end| sum.saturating_add(*end))
    }

    pub fn resolution(
        &self,
        letter: &Letter,
        span: &Span,
    ) -> Result<Option<Arc<Resolution>>, Doubt> {
        let Some(mark) = self.serials.get(span.serial) else {
            return match self.unnamed_at_ms {
                Some(at_ms) if self.may_precede(letter, span, at_ms) => Err(Doubt::Unnamed),
                _ => Ok(None),
            };
        };
        // This may be the letter that the repeat gave way to.
        let is_repeat = mark.resolution.outcome == Outcome::Repeated;
        if span.derived_at_ms.is_some() && (is_repeat || span.derived_at_ms > mark.derived_until_ms)
        {
            return Err(Doubt::Twin);
        }
        match mark.is_committed.load(Relaxed) {
            true => Ok(Some(mark.resolution.clone())),
            false => Err(Doubt::Unconfirmed),
        }
    }

    /// Whether the letter may have been there when a mark with no serials was written.
    fn may_precede(&self, letter: &Letter, span: &Span, at_ms: i64) -> bool {
        match self.is_unnamed_copied && span.derived_at_ms.is_some() {
            // A copy may have stamped the letter anew, but not the record inside it.
            true => {
                letter.refused_at_ms.min(letter.content.timestamp) <= at_ms.saturating_add(SKEW_MS)
            }
            false => letter.refused_at_ms <= at_ms,
        }
    }
}

/// The letters in doubt, among those that have been read.
#[derive(Default)]
pub struct Doubts {
    by_serial: HashMap<i64, Doubt>,
    /// The serials of waiting letters, by a hash of their partition, position and key.
    waiting: HashMap<u64, Vec<i64>>,
}

impl Doubts {
    pub fn of(&self, serial: i64) -> Option<Doubt> {
        self.by_serial.get(&serial).copied()
    }

    pub fn add(&mut self, serial: i64, doubt: Doubt) {
        self.by_serial.entry(serial).or_insert(doubt);
    }

    /// Takes each letter that no mark of this topic resolves, in stored order.
    pub fn note_order(&mut self, letter: &Letter, serial: i64) {
        let (partition, key) = (letter.letter_partition.partition, &letter.content.key);
        let place = (&letter.topic, partition, letter.position, key);
        let place = BuildHasherDefault::<DefaultHasher>::new().hash_one(place);
        match letter.resolution.as_ref().map(|it| it.outcome) {
            None => self.waiting.entry(place).or_default().push(serial),
            Some(Outcome::Replayed) => {
                for serial in self.waiting.remove(&place).unwrap_or_default() {
                    self.add(serial, Doubt::Overtaken);
                }
            }
            Some(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::dead_letter::read::tests::sample;

    /// The sample was refused at 2000, and its record is stamped 1000.
    fn mark(outcome: Outcome, serials: &[(i64, u32)], derived_until_ms: Option<i64>) -> Mark {
        let letter = sample();
        let mark = serde_json::json!({
            "dead_letter_topic": "old",
            "dead_letter_topic_id": "old",
            "topic": letter.topic,
            "partition": letter.letter_partition.partition,
            "dead_letter_partition": 0,
            "outcome": outcome,
            "offsets": [[0, 99]],
            "serials": serials,
            "derived_until_ms": derived_until_ms,
            "by": "ada",
        });
        serde_json::from_value(mark).unwrap()
    }

    fn outcome(
        marks: &CopiedMarks,
        serial: i64,
        is_derived: bool,
    ) -> Result<Option<Outcome>, Doubt> {
        let letter = sample();
        let span = Span {
            serial,
            derived_at_ms: is_derived.then_some(letter.refused_at_ms),
            ..Span::default()
        };
        let found = marks.of(&letter).unwrap().resolution(&letter, &span);
        found.map(|found| found.map(|it| it.outcome))
    }

    fn only(mark: Mark, at_ms: i64, is_committed: bool) -> CopiedMarks {
        let mut marks = CopiedMarks::default();
        marks.add("resolved/1", mark, at_ms, is_committed);
        marks
    }

    #[test]
    fn a_copied_mark_resolves_its_serials_once_it_is_known_to_have_committed() {
        let mut marks = only(mark(Outcome::Replayed, &[(70, 2)], None), 0, false);
        assert_eq!(outcome(&marks, 71, false), Err(Doubt::Unconfirmed));
        marks.confirm("resolved/1");
        assert_eq!(outcome(&marks, 71, false), Ok(Some(Outcome::Replayed)));
        assert_eq!(outcome(&marks, 72, false), Ok(None));
    }

    #[test]
    fn a_derived_serial_never_resolves_a_letter_that_may_have_come_again() {
        let found = |resolved, until_ms| {
            let marks = only(mark(resolved, &[(70, 1)], Some(until_ms)), 0, true);
            outcome(&marks, 70, true)
        };
        assert_eq!(
            found(Outcome::Discarded, 2000),
            Ok(Some(Outcome::Discarded))
        );
        assert_eq!(found(Outcome::Discarded, 1999), Err(Doubt::Twin));
        assert_eq!(found(Outcome::Repeated, 2000), Err(Doubt::Twin));

        let named = |resolved| mark(resolved, &[(70, 1)], Some(2000));
        let mut marks = only(named(Outcome::Discarded), 0, true);
        marks.add("resolved/2", named(Outcome::Repeated), 0, true);
        assert_eq!(outcome(&marks, 70, true), Ok(Some(Outcome::Discarded)));
    }

    #[test]
    fn a_mark_with_no_serials_puts_only_letters_that_may_be_older_in_doubt() {
        let is_in_doubt = |at_ms, is_copied: bool, is_derived| {
            let marks = only(mark(Outcome::Replayed, &[], None), at_ms, !is_copied);
            outcome(&marks, 70, is_derived).is_err()
        };
        assert!(is_in_doubt(2000, false, false));
        assert!(!is_in_doubt(1999, false, true), "the topic was made anew");
        assert!(!is_in_doubt(1999, true, false), "it came after the copy");
        assert!(is_in_doubt(1000 - SKEW_MS, true, true));
        assert!(!is_in_doubt(999 - SKEW_MS, true, true));
    }

    #[test]
    fn ranks_in_a_copy_of_a_copy_lie_past_those_of_both_originals() {
        let mut marks = only(mark(Outcome::Replayed, &[], None), 0, true);
        let mut second = mark(Outcome::Replayed, &[], None);
        (second.dead_letter_topic_id, second.offsets) = ("first copy".into(), vec![(3, 4)]);
        marks.add("resolved/2", second, 0, true);
        assert_eq!(marks.of(&sample()).unwrap().offsets_used(), 105);
    }
}
