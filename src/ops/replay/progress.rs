//! How far a replay has come. Once it has ended, this is its summary.
//!
//! The serialised form is released: fields may be added, and nothing else may change.

use std::collections::BTreeSet;

use serde::Serialize;

use super::fate::Fate;
use crate::format::dead_letter::{Letter, LetterId};
use crate::format::state::mark::Outcome;

const MAX_LEFT_IDS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Progress {
    /// The waiting letters that the filter admits. An upper bound until all have been read.
    pub total: u64,
    pub replayed: u64,
    /// Newer records that were written again after the letters of their keys.
    pub rewritten: u64,
    pub discarded: u64,
    pub repeated: u64,
    pub aborted: u64,
    pub outranked: u64,
    /// Letters that another replay or a discard got to first.
    pub resolved_elsewhere: u64,
    /// Corrected records whose id no waiting letter has.
    pub not_waiting: u64,
    /// The letters that still wait.
    pub left: Vec<Left>,
    /// The topics that were opened once their backlog was drained, in whole or in part.
    pub released: Vec<String>,
    /// Whether it was cancelled before its end.
    pub stopped: bool,
    /// The topics and the pending changes of the letters that it took.
    #[serde(skip)]
    pub topics: BTreeSet<String>,
    #[serde(skip)]
    pub changes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Left {
    pub topic: String,
    /// A rule, or what else kept them.
    pub cause: &'static str,
    pub count: u64,
    /// The first one's.
    pub reason: String,
    /// Those of the first few.
    #[serde(skip)]
    pub ids: Vec<LetterId>,
}

impl Left {
    /// For a cause that lies with the topic, and with none of the letters that were read.
    pub(super) fn whole_topic(topic: &str, cause: &'static str, reason: &str) -> Self {
        Self {
            topic: topic.to_owned(),
            cause,
            count: 0,
            reason: reason.to_owned(),
            ids: Vec::new(),
        }
    }
}

impl Progress {
    /// How many of `total` have been dealt with.
    pub fn done(&self) -> u64 {
        let resolved = self.replayed + self.discarded + self.repeated + self.aborted;
        let left: u64 = self.left.iter().map(|left| left.count).sum();
        resolved + self.outranked + self.resolved_elsewhere + left
    }

    /// Whether all that was asked for is done.
    pub fn is_complete(&self) -> bool {
        self.left.is_empty() && !self.stopped
    }

    pub(super) fn release(&mut self, topic: &str) {
        if self.released.iter().all(|known| known != topic) {
            self.released.push(topic.to_owned());
        }
    }

    /// True if it is the first letter of its topic or of its change.
    pub(super) fn note_taken(&mut self, letter: &Letter) -> bool {
        let note = |all: &mut BTreeSet<_>, it: &String| !all.contains(it) && all.insert(it.clone());
        let is_new_change = (letter.change.as_ref()).is_some_and(|it| note(&mut self.changes, it));
        note(&mut self.topics, &letter.topic) || is_new_change
    }

    pub(super) fn count(&mut self, topic: &str, id: LetterId, fate: &Fate) {
        let outcome = match fate {
            Fate::Resolved(outcome) => outcome,
            Fate::Left(cause, reason) => return self.leave(topic, id, cause, reason),
        };
        *match outcome {
            Outcome::Replayed => &mut self.replayed,
            Outcome::Discarded => &mut self.discarded,
            Outcome::Repeated => &mut self.repeated,
            Outcome::Aborted => &mut self.aborted,
            Outcome::Outranked => &mut self.outranked,
        } += 1;
    }

    fn leave(&mut self, topic: &str, id: LetterId, cause: &'static str, reason: &str) {
        let mut groups = self.left.iter_mut();
        match groups.find(|left| left.topic == topic && left.cause == cause) {
            Some(left) => {
                left.count += 1;
                left.ids
                    .extend((left.ids.len() < MAX_LEFT_IDS).then_some(id));
            }
            None => self.left.push(Left {
                count: 1,
                ids: vec![id],
                ..Left::whole_topic(topic, cause, reason)
            }),
        }
    }
}
