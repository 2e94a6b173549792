//! What a job knows of the letters that still wait on one topic: which later letters they keep
//! back, and whether the topic can be opened.

use std::collections::{BTreeMap, HashMap};

use super::fate::{Fate, OPEN_TRANSACTION};
use super::waiting_letter::WaitingLetter;
use crate::format::dead_letter::Letter;
use crate::format::replayed_copy::Rank;
use crate::format::state::mark::Span;
use crate::gate::TopicBaselines;
use crate::policy::{Policy, Rule};

const QUEUED: &str = "an earlier dead letter of its partition still waits, and the order is strict; \
                      replay, correct or discard that one";
const BEHIND_OPEN: &str = "an earlier dead letter of its partition is in a transaction that its \
                           producer has not ended yet; replay again";

/// By partition, the lowest rank among some of its letters.
#[derive(Default)]
struct Firsts(HashMap<i32, Rank>);

impl Firsts {
    fn note(&mut self, partition: i32, rank: Rank) {
        let first = self.0.entry(partition).or_insert(rank);
        *first = rank.min(*first);
    }

    fn has_one_before(&self, partition: i32, rank: Rank) -> bool {
        self.0.get(&partition).is_some_and(|first| *first < rank)
    }
}

#[derive(Default)]
pub struct Backlog {
    pub is_strict: bool,
    /// The changes that were approved after their backlog when the job met the topic. Later ones
    /// may have letters that the job has passed over.
    releasing: Vec<String>,
    /// The letters that this job will not write.
    left: Firsts,
    /// Those that this pass cannot write, for a transaction that is open.
    open: Firsts,
    /// The same letters, for the next pass.
    deferred: Vec<(WaitingLetter, Fate)>,
    /// Whether the job was told to pass over a letter of a change, which opening would overtake.
    has_skipped: bool,
    /// Whether this pass has a letter of a transaction, which may have written more since.
    pub has_transactions: bool,
    pub is_given_up: bool,
}

fn place_of(letter: &Letter, span: Span) -> (i32, Rank) {
    let rank = Rank::of_letter(letter.position, span.rank_offset);
    (letter.letter_partition.partition, rank)
}

pub fn is_queued(letter: &Letter) -> bool {
    letter.rule == Rule::Queued.name()
}

impl Backlog {
    pub fn new(policy: Option<&Policy>, baselines: &TopicBaselines) -> Self {
        Self {
            is_strict: policy.is_some_and(Policy::is_strict),
            releasing: baselines.releasing().map(|it| it.id.clone()).collect(),
            ..Self::default()
        }
    }

    /// Notes a waiting letter that the job was not asked to take.
    pub fn skip(&mut self, letter: &Letter, span: Span) {
        let (partition, rank) = place_of(letter, span);
        self.left.note(partition, rank);
        self.has_skipped |= letter.change.is_some();
    }

    /// Notes a letter that the job was asked to take. It has its fate at once if it cannot be.
    pub fn take(&mut self, letter: &Letter, span: Span) -> Option<Fate> {
        let (partition, rank) = place_of(letter, span);
        let fate = self.behind_left(partition, rank);
        self.has_transactions |= fate.is_none() && letter.transaction.is_some();
        fate
    }

    fn behind_left(&self, partition: i32, rank: Rank) -> Option<Fate> {
        (self.is_strict && self.left.has_one_before(partition, rank))
            .then(|| Fate::Left(Rule::Queued.name(), QUEUED.into()))
    }

    /// The fate of a letter that must not be written before one that is left.
    pub fn behind(&self, entry: &WaitingLetter) -> Option<Fate> {
        let (partition, rank) = (entry.letter_partition.partition, entry.rank());
        self.behind_left(partition, rank).or_else(|| {
            (self.open.has_one_before(partition, rank))
                .then(|| Fate::Left(OPEN_TRANSACTION, BEHIND_OPEN.into()))
        })
    }

    /// Notes a letter's fate as soon as it is known. Doing so twice does no harm.
    pub fn note(&mut self, entry: &WaitingLetter, fate: &Fate) {
        let firsts = match fate {
            Fate::Resolved(_) => return,
            _ if self.defers(fate) => &mut self.open,
            Fate::Left(..) => &mut self.left,
        };
        firsts.note(entry.letter_partition.partition, entry.rank());
    }

    fn defers(&self, fate: &Fate) -> bool {
        matches!(fate, Fate::Left(OPEN_TRANSACTION, _))
            && (self.is_strict || !self.releasing.is_empty())
    }

    /// Takes a letter's fate once its round is committed. `None` if the next pass tries it again.
    pub fn settle(&mut self, entry: &WaitingLetter, fate: Fate) -> Option<Fate> {
        self.note(entry, &fate);
        if !self.defers(&fate) {
            return Some(fate);
        }
        self.deferred.push((entry.clone(), fate));
        None
    }

    /// Begins a pass, or ends the job, and gives back the letters that the last pass put off.
    pub fn take_deferred(&mut self) -> Vec<(WaitingLetter, Fate)> {
        (self.open, self.has_transactions) = (Firsts::default(), !self.deferred.is_empty());
        std::mem::take(&mut self.deferred)
    }

    /// The changes whose decisions may follow, once the letters under way are drained.
    pub fn changes_to_open(&self, baselines: &TopicBaselines) -> Vec<String> {
        let releasing = baselines.releasing().map(|it| it.id.clone());
        releasing
            .filter(|id| !self.has_skipped && self.releasing.contains(id))
            .collect()
    }

    /// Those of the `held` partitions on which no letter is left.
    pub fn partitions_to_open(&self, held: &BTreeMap<i32, i64>) -> Vec<i32> {
        let held = held.keys().copied();
        held.filter(|it| !self.left.0.contains_key(it)).collect()
    }
}
