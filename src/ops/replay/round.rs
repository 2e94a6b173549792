//! The writes of one transaction: letters in order of rank, merged with the newer records of their
//! keys, and then whatever slipped in meanwhile.
//!
//! Each key that a round touches ends with all of its history from its first letter on, in order.
//! So a topic is right after every commit, whichever letters come later.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::evidence::{History, KeyHash, OwnBatch, key_hash};
use super::newer_records::NewerRecords;
use super::topic_writer::{Packed, TopicWriter};
use super::{ReplayError, interrupted};
use crate::format::replayed_copy::Rank;
use crate::services::LiveJudge;

/// How long a round keeps writing again what a producer writes at the same time.
const REWRITE_TIMEOUT: Duration = Duration::from_secs(20);

/// What a round has done to one partition.
#[derive(Default)]
struct PartitionProgress {
    /// The newer records that are *owed*: they have yet to be written again.
    owed: BTreeSet<(Rank, KeyHash)>,
    /// The keys written since the partition was last read.
    written: HashSet<KeyHash>,
    batches: Vec<OwnBatch>,
}

/// What a round has written, but not yet committed.
pub struct Finished {
    /// How many records it has written again.
    pub rewritten: u64,
    /// By partition.
    pub batches: Vec<Vec<OwnBatch>>,
}

pub struct Round<'r, 'a> {
    /// One for each partition of the topic.
    newer: &'r mut [NewerRecords<'a>],
    writer: &'r mut TopicWriter<'a>,
    progress_by_partition: Vec<PartitionProgress>,
    /// Whether a truncate has been written, which touches every key.
    has_truncated: bool,
    rewritten: u64,
}

impl<'r, 'a> Round<'r, 'a> {
    pub fn new(newer: &'r mut [NewerRecords<'a>], writer: &'r mut TopicWriter<'a>) -> Self {
        Self {
            progress_by_partition: newer.iter().map(|_| PartitionProgress::default()).collect(),
            newer,
            writer,
            has_truncated: false,
            rewritten: 0,
        }
    }

    pub fn newer(&self) -> &[NewerRecords<'a>] {
        self.newer
    }

    pub fn owed(&self) -> usize {
        self.progress_by_partition
            .iter()
            .map(|progress| progress.owed.len())
            .sum()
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
        self.write_owed(at, rank).await?;
        self.writer.put(partition, letter, Some(rank)).await?;
        if let Some(key) = key.filter(|key| self.progress_by_partition[at].written.insert(*key)) {
            let newer = self.newer[at].newer_than(key, rank);
            self.progress_by_partition[at].owed.extend(newer);
        }
        Ok(())
    }

    /// `newer` must hold all that came after the truncate.
    pub async fn write_truncate(
        &mut self,
        partition: i32,
        rank: Rank,
        letter: Packed,
    ) -> Result<(), ReplayError> {
        self.writer.put(partition, letter, Some(rank)).await?;
        self.writer.flush().await?;
        self.has_truncated = true;
        for (records, progress) in self.newer.iter().zip(&mut self.progress_by_partition) {
            progress.owed.extend(records.all());
        }
        Ok(())
    }

    /// Writes what is owed on one partition below a rank.
    async fn write_owed(&mut self, at: usize, below: Rank) -> Result<(), ReplayError> {
        let (records, owed) = (
            &mut self.newer[at],
            &mut self.progress_by_partition[at].owed,
        );
        while let Some(&(rank, key)) = owed.first().filter(|(rank, _)| *rank < below) {
            owed.pop_first();
            let (offset, content) = records.load(key, rank).await?;
            let packed = self.writer.destination.pack_newer(content, rank);
            let packed =
                packed.map_err(|violation| records.uncopyable(offset, violation.reason))?;
            // Compaction can leave the copy in place of its original.
            let rank = Some(rank).filter(|_| self.writer.destination.settings.compacted);
            self.writer.put(records.partition, packed, rank).await?;
            self.rewritten += 1;
        }
        Ok(())
    }

    /// Writes until no record of another producer lies under an older one of the same key.
    pub async fn finish(
        mut self,
        judge: &mut LiveJudge<'_>,
        history: &mut History,
    ) -> Result<Finished, ReplayError> {
        let (topic, mut deadline) = (self.writer.destination.topic, None);
        loop {
            for at in 0..self.newer.len() {
                self.write_owed(at, Rank::LAST).await?;
            }
            self.writer.flush().await?;
            for (partition, batch) in self.writer.written.drain(..) {
                self.newer[partition as usize]
                    .wrote(batch.offsets.clone())
                    .await?;
                self.progress_by_partition[partition as usize]
                    .batches
                    .push(batch);
            }

            let is_first_check = deadline.is_none();
            let touches_all = self.has_truncated && is_first_check;
            for (records, progress) in self.newer.iter_mut().zip(&mut self.progress_by_partition) {
                if !is_first_check && progress.written.is_empty() {
                    continue;
                }
                let (known_truncates, own_end) = (history.truncates(), records.own_end());
                // A key has slipped if another producer's record of it may lie under this round's.
                let (mut arrivals, mut slipped) = (Vec::new(), HashSet::new());
                let arrived = |key, rank, offset| {
                    if touches_all || progress.written.contains(&key) {
                        arrivals.push((rank, key));
                        slipped.extend((touches_all || offset < own_end).then_some(key));
                    }
                    true
                };
                records.catch_up(judge, history, arrived).await?;
                if history.truncates() != known_truncates {
                    return Err(interrupted(topic, "its table is truncated again and again"));
                }
                if slipped.contains(&key_hash(None)) {
                    let cause = "rows with no key keep arriving while its truncate is written, and \
                                 a copy could double them; pause its producer";
                    return Err(interrupted(topic, cause));
                }
                let owed = arrivals
                    .into_iter()
                    .filter(|(_, key)| slipped.contains(key));
                progress.owed.extend(owed);
                progress.written = slipped;
            }
            if self.owed() == 0 {
                let batches = self.progress_by_partition.into_iter().map(|it| it.batches);
                return Ok(Finished {
                    rewritten: self.rewritten,
                    batches: batches.collect(),
                });
            }
            if *deadline.get_or_insert(Instant::now() + REWRITE_TIMEOUT) < Instant::now() {
                let cause =
                    "a key is written so often that no copy stays on top; pause its producer";
                return Err(interrupted(topic, cause));
            }
        }
    }
}
