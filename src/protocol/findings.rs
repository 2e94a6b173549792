//! What judging a batch found: the records that are adapted, and those that go to the dead letters.

use std::sync::{Arc, LazyLock};

use crate::gate::Adapted;
use crate::policy::{Rule, Violation};
use crate::wire::{Headers, Records, RecordsBuilder};

/// The most that a record grows by beside its value: a longer length, twice, and its start.
const ADAPTED_RECORD_BYTES: usize = 4 + 4 + 4;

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
    /// By index. One that has become a letter since goes there as it came.
    pub adapted: Vec<(usize, Adapted)>,
    /// One rule for each violation that `observe` mode lets pass.
    pub observed: Vec<Rule>,
    /// Whether no record may pass a letter.
    pub is_strict: bool,
}

impl Findings {
    /// headgate's own headers for a record.
    pub fn labels(&self, index: usize) -> Option<Headers<'_>> {
        // Usually all of a batch is adapted, or none of it.
        let at = match self.adapted.get(index) {
            Some((found, _)) if *found == index => index,
            _ => self.adapted.binary_search_by_key(&index, |it| it.0).ok()?,
        };
        Some(self.adapted[at].1.labels())
    }

    /// The adapted records that are no letters.
    pub fn delivered_adapted(&self) -> impl Iterator<Item = &Adapted> {
        let is_letter = |index| (self.letters.binary_search_by_key(index, |it| it.index)).is_ok();
        self.adapted
            .iter()
            .filter(move |it| !is_letter(&it.0))
            .map(|it| &it.1)
    }

    /// The memory that [`Self::adapt`] takes.
    pub fn adapted_bytes(&self, records: &Records) -> usize {
        let (old, new) = (self.adapted.iter()).fold((0, 0), |(old, new), (index, adapted)| {
            let value = records.get(*index).value.unwrap_or_default();
            (old + value.len(), new + adapted.value_len())
        });
        records.len_bytes() - old + new + records.len() * ADAPTED_RECORD_BYTES
    }

    /// All of the batch's records, with each adapted one rewritten. Their labels are not among their
    /// headers yet, where they would be taken for a client's.
    pub fn adapt(&self, records: &Records) -> Option<Records> {
        let mut built = RecordsBuilder::new(records, self.adapted_bytes(records));
        let mut adapted = self.adapted.iter().peekable();
        for (index, record) in records.iter().enumerate() {
            let Some((_, adapted)) = adapted.next_if(|it| it.0 == index) else {
                built.push(&record)?;
                continue;
            };
            let headers = adapted.headers(&record.into());
            let headers = headers.as_ref().map_or(record.headers, |it| it.view());
            let write = |out: &mut Vec<u8>| adapted.write_value(record.value?, out).ok();
            built.push_changed(&record, headers, adapted.value_len(), write)?;
        }
        Some(built.finish())
    }

    /// Makes a letter of each adapted record.
    pub fn refuse_adapted(&mut self, violation: Arc<Violation>) {
        let adapted = self.adapted.drain(..);
        (self.letters)
            .extend(adapted.map(|(index, _)| PlannedLetter::new(index, violation.clone())));
        self.letters.sort_by_key(|letter| letter.index);
    }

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
