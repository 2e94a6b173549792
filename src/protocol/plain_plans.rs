//! The unfinished plans of producers that have no sequence numbers.
//!
//! A large batch can take longer than its request's timeout, under a quota or on a slow link. A
//! retry that began again at the first chunk would then never end. Such a retry has nothing to be
//! known by but its partition and its records.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use super::plan::Plan;
use crate::wire::produce::TopicPartition;

/// Longer than a client waits before a retry, even when it is throttled. The same records after
/// that are a new batch, which must not count on chunks that retention may have removed.
const KEPT_FOR: Duration = Duration::from_secs(300);
const MAX_PLANS: usize = 1000;
const ENTRY_BYTES: usize = 512;

/// A batch of a plain producer, whatever its timestamps.
#[derive(Clone, PartialEq)]
pub struct PlainBatch {
    pub target: TopicPartition,
    /// A hash of its client's id.
    pub client: u64,
    pub count: usize,
    pub digest: NonZeroU64,
}

pub struct PlainPlans {
    /// Oldest first, each with the time at which it was left.
    plans: VecDeque<(PlainBatch, Instant, Plan)>,
    memory_bytes: usize,
    max_bytes: usize,
}

impl PlainPlans {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            plans: VecDeque::new(),
            memory_bytes: 0,
            max_bytes,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Whether a batch is worth the cost of its digest.
    pub fn may_have(&mut self, target: &TopicPartition, count: usize, now: Instant) -> bool {
        while (self.plans.front()).is_some_and(|(_, left, _)| now >= *left + KEPT_FOR) {
            self.remove(0);
        }
        (self.plans.iter()).any(|(batch, ..)| batch.count == count && batch.target == *target)
    }

    /// A plan serves one attempt at a time, so each ack has a whole copy of the records behind it.
    pub fn take(&mut self, batch: &PlainBatch) -> Option<Plan> {
        let place = self.plans.iter().rposition(|it| it.0 == *batch)?;
        self.remove(place)
    }

    /// Notes that a client writes another batch to a partition. That is most likely an earlier one
    /// whose ack was lost, so all that a kept plan has stored must come again on top of it.
    pub fn note_other_batch(&mut self, target: &TopicPartition, client: u64) {
        let mut place = 0;
        while let Some((batch, _, plan)) = self.plans.get_mut(place) {
            if batch.client != client || batch.target != *target {
                place += 1;
            } else if plan.may_have_stored_a_record() {
                self.remove(place);
            } else {
                plan.forget_positions();
                place += 1;
            }
        }
    }

    pub fn keep(&mut self, batch: PlainBatch, plan: Plan, now: Instant) {
        self.memory_bytes += ENTRY_BYTES + plan.memory_bytes();
        self.plans.push_back((batch, now, plan));
        while self.memory_bytes > self.max_bytes || self.plans.len() > MAX_PLANS {
            self.remove(0);
        }
    }

    fn remove(&mut self, place: usize) -> Option<Plan> {
        let (.., plan) = self.plans.remove(place)?;
        self.memory_bytes -= ENTRY_BYTES + plan.memory_bytes();
        Some(plan)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(digest: u64) -> PlainBatch {
        PlainBatch {
            target: TopicPartition {
                topic: "t".into(),
                partition: 0,
            },
            client: 0,
            count: 1,
            digest: NonZeroU64::new(digest).unwrap(),
        }
    }

    #[test]
    fn a_plan_is_taken_once_and_only_by_its_own_records() {
        let mut plans = PlainPlans::new(1 << 20);
        plans.keep(batch(1), Plan::untouched(), Instant::now());
        assert!(plans.take(&batch(2)).is_none());
        assert!(plans.take(&batch(1)).is_some());
        assert!(plans.take(&batch(1)).is_none());
        assert_eq!(plans.memory_bytes(), 0);
    }

    #[test]
    fn plans_give_way_to_newer_ones_and_expire() {
        let (mut plans, now) = (PlainPlans::new(2000), Instant::now());
        (1..=10).for_each(|digest| plans.keep(batch(digest), Plan::untouched(), now));
        assert!(plans.memory_bytes() <= 2000 && plans.take(&batch(1)).is_none());
        assert!(plans.may_have(&batch(1).target, 1, now + KEPT_FOR / 2));
        assert!(!plans.may_have(&batch(1).target, 1, now + KEPT_FOR));
    }
}
