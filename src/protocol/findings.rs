//! What judging a batch found: the records that go to the dead letters, and why.

use std::sync::{Arc, LazyLock};

use crate::policy::{Rule, Violation};

static QUEUED: LazyLock<Arc<Violation>> = LazyLock::new(|| {
    let reason = "an earlier dead letter of its partition waits, and the order is strict; it is \
                  delivered once that one is replayed or discarded";
    Arc::new(Violation {
        rule: Rule::Queued,
        path: String::new(),
        reason: reason.to_owned(),
        change: None,
    })
});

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
    /// Whether no record may pass a letter.
    pub is_strict: bool,
}

impl Findings {
    /// Under strict order, makes a letter of each of the batch's `count` records that follows one.
    /// On a partition that `is_held`, all do. Returns whether it made any.
    pub fn queue(&mut self, count: usize, is_held: bool) -> bool {
        let first = match self.letters.first() {
            _ if !self.is_strict => return false,
            _ if is_held => 0,
            Some(letter) => letter.index,
            None => return false,
        };
        let before = self.letters.len();
        let mut refused = std::mem::take(&mut self.letters).into_iter().peekable();
        self.letters.extend((first..count).map(|index| {
            (refused.next_if(|letter| letter.index == index))
                .unwrap_or_else(|| PlannedLetter::new(index, QUEUED.clone()))
        }));
        self.letters.len() > before
    }
}
