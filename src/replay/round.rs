//! The writes of one transaction: letters in order of rank, merged with the newer records of their
//! keys, and then whatever slipped in meanwhile.
//!
//! Each key that a round touches ends with all of its history from its first letter on, in order.
//! So a topic is right after every commit, whichever letters come later.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::ReplayError;
use super::hearing::Hearing;
use super::outbox::{Outbox, Packed};
use super::rank::Rank;
use super::survey::KeyHash;
use super::tail::{Tail, interrupted};

/// How long a round keeps writing again what a producer writes at the same time.
const PATIENCE: Duration = Duration::from_secs(20);

/// What a round has done to one partition.
#[derive(Default)]
struct Debt {
    /// Newer records that have yet to be written again.
    owed: BTreeSet<(Rank, KeyHash)>,
    /// The keys written since the partition was last read.
    written: HashSet<KeyHash>,
}

pub struct Round<'r, 'a> {
    /// One for each partition of the topic.
    tails: &'r mut [Tail<'a>],
    outbox: &'r mut Outbox<'a>,
    debts: Vec<Debt>,
    /// Whether a truncate has been written, which touches every key.
    has_truncated: bool,
    rewritten: u64,
}

impl<'r, 'a> Round<'r, 'a> {
    pub fn new(tails: &'r mut [Tail<'a>], outbox: &'r mut Outbox<'a>) -> Self {
        Self {
            debts: tails.iter().map(|_| Debt::default()).collect(),
            tails,
            outbox,
            has_truncated: false,
            rewritten: 0,
        }
    }

    pub fn owed(&self) -> usize {
        self.debts.iter().map(|debt| debt.owed.len()).sum()
    }

    /// A partition's letters must come in order of rank.
    pub async fn write_letter(
        &mut self,
        partition: i32,
        key: Option<KeyHash>,
        rank: Rank,
        letter: Packed,
    ) -> Result<(), ReplayError> {
        let at = partition as usize;
        self.pay(at, rank).await?;
        self.outbox.put(partition, letter).await?;
        // Records with no key are events of their own, and none replaces another.
        if let Some(key) = key.filter(|key| self.debts[at].written.insert(*key)) {
            let newer = self.tails[at].newer_than(key, rank);
            self.debts[at].owed.extend(newer);
        }
        Ok(())
    }

    /// The tails must hold all that came after the truncate.
    pub async fn write_truncate(
        &mut self,
        partition: i32,
        letter: Packed,
    ) -> Result<(), ReplayError> {
        self.outbox.put(partition, letter).await?;
        self.outbox.flush().await?;
        self.has_truncated = true;
        for (tail, debt) in self.tails.iter().zip(&mut self.debts) {
            debt.owed.extend(tail.all());
        }
        Ok(())
    }

    /// Writes what is owed on one partition below a rank.
    async fn pay(&mut self, at: usize, below: Rank) -> Result<(), ReplayError> {
        let (tail, owed) = (&mut self.tails[at], &mut self.debts[at].owed);
        while let Some(&(rank, key)) = owed.first().filter(|(rank, _)| *rank < below) {
            owed.pop_first();
            let (offset, content) = tail.load(key, rank).await?;
            let packed = self.outbox.room.pack_newer(content, rank);
            let packed = packed.map_err(|(_, cause)| tail.uncopyable(offset, cause))?;
            self.outbox.put(tail.partition, packed).await?;
            self.rewritten += 1;
        }
        Ok(())
    }

    /// Writes until no record of another producer lies under an older one of the same key. Returns
    /// how many records the round has written again.
    pub async fn settle(mut self, hearing: &mut Hearing<'_>) -> Result<u64, ReplayError> {
        let (topic, mut deadline) = (self.outbox.room.topic, None);
        loop {
            for at in 0..self.tails.len() {
                self.pay(at, Rank::LAST).await?;
            }
            self.outbox.flush().await?;
            for (partition, offsets) in self.outbox.written.drain(..) {
                self.tails[partition as usize].wrote(offsets).await?;
            }

            let is_first_check = deadline.is_none();
            let touches_all = self.has_truncated && is_first_check;
            for (tail, debt) in self.tails.iter_mut().zip(&mut self.debts) {
                if !is_first_check && debt.written.is_empty() {
                    continue;
                }
                let (known_truncate, own_end) = (tail.truncate.clone(), tail.own_end());
                let (mut arrivals, mut slipped) = (Vec::new(), HashSet::new());
                let arrived = |key, rank, offset| {
                    if touches_all || debt.written.contains(&key) {
                        arrivals.push((rank, key));
                        slipped.extend((touches_all || offset < own_end).then_some(key));
                    }
                    true
                };
                tail.catch_up(hearing, arrived).await?;
                if tail.truncate != known_truncate {
                    return Err(interrupted(topic, "its table is truncated again and again"));
                }
                let owed = arrivals
                    .into_iter()
                    .filter(|(_, key)| slipped.contains(key));
                debt.owed.extend(owed);
                debt.written = slipped;
            }
            if self.owed() == 0 {
                return Ok(self.rewritten);
            }
            if *deadline.get_or_insert(Instant::now() + PATIENCE) < Instant::now() {
                let cause =
                    "a key is written so often that no copy stays on top; pause its producer";
                return Err(interrupted(topic, cause));
            }
        }
    }
}
