//! What judging a batch found: the records that go to the dead letters, and why.

use std::sync::Arc;

use crate::policy::{Rule, Violation};

/// A record that leaves its batch for the dead-letter topic.
#[derive(Clone, Debug)]
pub struct PlannedLetter {
    pub index: usize,
    pub violation: Arc<Violation>,
    /// The offset of the first record that came after it, once that is written.
    pub position: Option<i64>,
}

impl PlannedLetter {
    pub fn new(index: usize, violation: Arc<Violation>) -> Self {
        Self {
            index,
            violation,
            position: None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub topic: Arc<str>,
    /// The policy that judged the batch.
    pub policy: Arc<str>,
    /// Sorted by index.
    pub letters: Vec<PlannedLetter>,
    /// One rule for each violation that `observe` mode lets pass.
    pub observed: Vec<Rule>,
}
