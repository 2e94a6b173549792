//! Whether a topic still shows all that came after a letter.

use std::collections::HashMap;
use std::ops::Range;

use uuid::Uuid;

use super::Objection;
use crate::format::dead_letter::{Compaction, TopicFacts};

/// Where and when a letter was refused.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub partition: i32,
    pub position: i64,
    /// By the sidecar's clock.
    pub at_ms: i64,
    /// The record's, by its producer's clock.
    pub timestamp: i64,
    pub topic: TopicFacts,
}

/// A topic as a turn finds it.
#[derive(Default)]
pub struct TopicNow {
    pub now_ms: i64,
    /// Nil on a broker that tells none.
    pub id: Uuid,
    /// Each partition's offsets.
    pub offsets: Vec<Range<i64>>,
    /// `delete.retention.ms`, if it is compacted.
    pub tombstones_last_ms: Option<i64>,
    /// `retention.ms`, if that deletes records.
    pub records_last_ms: Option<i64>,
    /// For each partition that has lost its start, the timestamp of the first record that is left.
    /// Needed only by letters that [`Self::may_have_lost_other_partitions`].
    pub first_timestamps: Vec<(i32, i64)>,
    /// By partition and position, the timestamp of the record just before. Needed only by letters
    /// that name no topic id.
    pub timestamps_before: HashMap<(i32, i64), i64>,
}

impl TopicNow {
    pub fn objection(&self, letter: &Refusal) -> Option<Objection> {
        if self.is_recreated(letter) {
            return Some(Objection::Recreated);
        }
        let lost_newer = |(partition, first): &(i32, i64)| {
            *partition != letter.partition && *first >= letter.timestamp
        };
        let has_expired = !self.holds_position(letter)
            || letter.at_ms < self.tombstones_kept_since(letter).unwrap_or(i64::MIN)
            || self.may_have_lost_other_partitions(letter)
                && self.first_timestamps.iter().any(lost_newer);
        has_expired.then_some(Objection::Expired)
    }

    pub fn holds_position(&self, letter: &Refusal) -> bool {
        let offsets = self.offsets.get(letter.partition as usize);
        offsets.is_some_and(|offsets| (offsets.start..=offsets.end).contains(&letter.position))
    }

    pub fn can_compare_ids(&self, letter: &Refusal) -> bool {
        letter.topic.id.is_some() && !self.id.is_nil()
    }

    pub fn is_recreated(&self, letter: &Refusal) -> bool {
        if self.can_compare_ids(letter) {
            return letter.topic.id != Some(self.id);
        }
        // In the letter's own topic, the record before it cannot be later by both clocks.
        let before = (self.timestamps_before).get(&(letter.partition, letter.position));
        before.is_some_and(|timestamp| *timestamp > letter.at_ms.max(letter.timestamp))
    }

    /// Whether retention may have deleted, from another partition, a newer record of the letter's
    /// row or a truncate of its table.
    pub fn may_have_lost_other_partitions(&self, letter: &Refusal) -> bool {
        let age_ms = self.now_ms.saturating_sub(letter.at_ms);
        (letter.topic.partitions).is_some_and(|then| then as usize != self.offsets.len())
            || self.records_last_ms.is_some_and(|ms| age_ms > ms)
    }

    /// By the shorter of the settings then and now. `None` if neither has compaction.
    fn tombstones_kept_since(&self, letter: &Refusal) -> Option<i64> {
        let then = match letter.topic.compaction {
            Some(Compaction::KeepsTombstonesMs(ms)) => Some(ms),
            Some(Compaction::Off) | None => None,
        };
        let shorter = then.into_iter().chain(self.tombstones_last_ms).min();
        shorter.map(|ms| self.now_ms.saturating_sub(ms))
    }

    /// Whether the settings show that what compaction has removed after a letter was no tombstone.
    pub fn explains_missing_offsets(&self, letter: &Refusal) -> bool {
        // A copy of the dead-letter topic can have new timestamps, so the record's counts too.
        let is_young = |since| letter.at_ms.min(letter.timestamp) >= since;
        letter.topic.compaction.is_some()
            && self.tombstones_kept_since(letter).is_some_and(is_young)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: Uuid = Uuid::from_u128(7);

    fn topic() -> TopicNow {
        TopicNow {
            now_ms: 5000,
            id: ID,
            offsets: vec![10..20, 0..0],
            ..TopicNow::default()
        }
    }

    fn letter(topic: TopicFacts) -> Refusal {
        Refusal {
            partition: 0,
            position: 15,
            at_ms: 2000,
            timestamp: 1900,
            topic,
        }
    }

    fn labelled(partitions: i32, compaction: Compaction) -> Refusal {
        letter(TopicFacts {
            id: Some(ID),
            partitions: Some(partitions),
            compaction: Some(compaction),
        })
    }

    #[test]
    fn a_topic_that_was_made_again_is_known_by_its_id_or_else_by_its_timestamps() {
        let (new, old) = (labelled(2, Compaction::Off), letter(TopicFacts::default()));
        let mut topic = topic();
        topic.timestamps_before.insert((0, 15), 1950);
        assert_eq!((topic.objection(&new), topic.objection(&old)), (None, None));
        topic.timestamps_before.insert((0, 15), 2001);
        assert_eq!(topic.objection(&new), None);
        assert_eq!(topic.objection(&old), Some(Objection::Recreated));
        topic.id = Uuid::from_u128(8);
        assert_eq!(topic.objection(&new), Some(Objection::Recreated));
    }

    #[test]
    fn compaction_is_judged_by_the_shorter_of_the_settings_then_and_now() {
        use Compaction::{KeepsTombstonesMs as Keeps, Off};
        for (then, now, has_expired, explains_gaps) in [
            (Some(Keeps(9000)), Some(9000), false, true),
            (Some(Keeps(100)), Some(9000), true, false),
            (Some(Keeps(100)), None, true, false),
            (Some(Keeps(9000)), Some(100), true, false),
            (Some(Off), Some(9000), false, true),
            (Some(Off), None, false, false),
            (None, Some(9000), false, false),
            (None, Some(100), true, false),
        ] {
            let (mut letter, mut topic) = (labelled(2, Off), topic());
            (letter.topic.compaction, topic.tombstones_last_ms) = (then, now);
            let expected = has_expired.then_some(Objection::Expired);
            assert_eq!(topic.objection(&letter), expected, "{then:?} {now:?}");
            assert_eq!(topic.explains_missing_offsets(&letter), explains_gaps);
        }
    }

    #[test]
    fn retention_on_another_partition_counts_once_it_could_have_taken_a_newer_record() {
        for (partitions, records_last_ms, first, has_expired) in [
            (2, None, 1950, false),
            (1, None, 1950, true),
            (1, None, 1800, false),
            (2, Some(9000), 1950, false),
            (2, Some(100), 1950, true),
        ] {
            let topic = TopicNow {
                records_last_ms,
                first_timestamps: vec![(0, 4000), (1, first)],
                ..topic()
            };
            let objection = topic.objection(&labelled(partitions, Compaction::Off));
            assert_eq!(objection, has_expired.then_some(Objection::Expired));
        }
    }
}
