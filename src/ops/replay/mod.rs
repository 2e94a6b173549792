//! A replay or a discard, from start to end.
//!
//! A replay leaves a topic, folded by key, as it would have been without headgate. Letters, the
//! newer records of their keys and the mark that resolves them are one Kafka transaction, so a
//! replay can be killed at any point.
//!
//! Each of these consists of those in the next row.
//!
//! | Word | Meaning |
//! |---|---|
//! | Job | One replay, release or discard |
//! | Pass | One reading of the dead letters that the job has not seen yet |
//! | Turn | The work on one topic's letters of a pass, under one producer epoch |
//! | Stretch | Letters whose partitions may be written in any order |
//! | Round | One transaction |
//!
//! A *rank* is a record's or a letter's place in its partition as it would have been without
//! headgate. A letter's *fate* is to be resolved, or to be left waiting for a cause.
//!
//! | Module | Job |
//! |---|---|
//! | `passes` | Which letters a pass takes, and when there is another |
//! | `backlog`, `release` | Which letters keep later ones back; opening a topic once none is left |
//! | `waiting_letter`, `fate` | A letter that a pass has taken; which of them are not to be written |
//! | `attempts` | Starting a turn, and trying again when it is interrupted |
//! | `turn`, `round` | The work on one topic; one transaction of it |
//! | `newer_records` | What a partition holds after the letters |
//! | `decoder`, `evidence` | What a record says of its row; whether a letter may be written |
//! | `topic_writer` | Fits records to their topic, and writes them |
//! | `progress`, `record` | How far a job has come; what it leaves in the state topic |
//! | `remedies` | What to do about the letters that a job has left |

mod attempts;
mod backlog;
mod decoder;
mod evidence;
mod fate;
mod newer_records;
mod passes;
mod progress;
pub mod record;
mod release;
mod remedies;
mod round;
#[cfg(test)]
mod tests;
mod topic_writer;
mod turn;
mod waiting_letter;

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU32;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::backlog::Backlog;
use self::evidence::Histories;
use self::fate::Fate;
pub use self::progress::{Left, Progress};
pub use self::remedies::{Remedy, way_on};
use self::waiting_letter::WaitingLetter;
use super::dead_letters::marks::{Resolved, Signature};
use super::dead_letters::reader::DeadLetterReader;
use super::dead_letters::{DeadLetterError, DeadLetters, Filter};
use crate::format::dead_letter::LetterId;
use crate::format::export::Corrections;
use crate::kafka::ReadBound;
use crate::kafka::writers::TransactionalWriter;
use crate::services::{JudgeError, LiveJudge};
use crate::store::StoreError;
use crate::text::printable;
use crate::wire::OwnedRecord;

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    DeadLetters(DeadLetterError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "the record at offset {offset} of partition {partition} of `{topic}` is newer than a dead letter of its key, and cannot be written again: {cause}"
    )]
    Uncopyable {
        topic: String,
        partition: i32,
        offset: i64,
        cause: String,
    },
    #[error(
        "--kafka leads to a headgate sidecar, which renames replay's headers; give it the brokers' own address"
    )]
    ThroughSidecar,
    /// Undoes the open transaction. The job tries again, and reports this only if it keeps coming.
    #[error("`{0}` cannot be replayed now: {1}")]
    Interrupted(String, &'static str),
}

impl<E: Into<DeadLetterError>> From<E> for ReplayError {
    fn from(error: E) -> Self {
        Self::DeadLetters(error.into())
    }
}

fn interrupted(topic: &str, cause: &'static str) -> ReplayError {
    ReplayError::Interrupted(topic.to_owned(), cause)
}

/// What to replay, and how.
#[derive(Debug, Default)]
pub struct Replay {
    /// A replay also takes the queued letters of its topics, once nothing waits in front of them.
    /// A discard takes queued letters only by their ids or their rule.
    pub filter: Filter,
    /// Takes nothing but those queued letters.
    pub is_only_queues: bool,
    /// Changes nothing but the kind that the job is recorded under.
    pub is_release: bool,
    /// If given, only these letters are replayed, and as corrected.
    pub corrections: Option<Corrections>,
    /// Counts, and writes nothing.
    pub is_dry_run: bool,
    /// Also replays letters that cannot be proved safe, and looks again at outranked ones.
    pub force: bool,
    /// Records a second.
    pub rate: Option<NonZeroU32>,
    pub by: String,
    /// If given, the letters are not replayed but resolved for good, for this reason.
    pub discard_because: Option<String>,
}

impl Replay {
    /// A replay of a whole topic, which opens it if its changes are approved after their backlog.
    pub fn release(topic: &str, by: &str) -> Self {
        Self {
            filter: Filter::of_topic(topic),
            is_release: true,
            by: by.to_owned(),
            ..Self::default()
        }
    }

    fn is_discard(&self) -> bool {
        self.discard_because.is_some()
    }

    fn correction_of(&self, id: LetterId) -> Option<&OwnedRecord> {
        self.corrections.as_ref()?.get(id)
    }

    async fn resolve(
        &self,
        job_id: &str,
        dead_letters: &DeadLetters<'_>,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
    ) -> Result<(), ReplayError> {
        let state = &dead_letters.services.state;
        let is_current = state
            .refresh()
            .await
            .and_then(|()| state.check_understood());
        is_current.map_err(JudgeError::from)?;
        let job = Job::open(job_id, dead_letters, self, progress, cancel).await?;
        job.run().await?;

        // Under strict order, the letters that were queued behind the discarded ones can now follow.
        let has_discarded = self.is_discard() && !self.is_dry_run;
        if !has_discarded || !self.filter.admits_a_held_topic(state) {
            return Ok(());
        }
        let queues = Self {
            filter: self.filter.clone(),
            is_only_queues: true,
            by: self.by.clone(),
            ..Self::default()
        };
        let job = Job::open(job_id, dead_letters, &queues, progress, cancel).await?;
        job.run().await
    }
}

struct Job<'a> {
    id: &'a str,
    dead_letters: &'a DeadLetters<'a>,
    options: &'a Replay,
    progress: &'a watch::Sender<Progress>,
    cancel: &'a CancellationToken,
    reader: DeadLetterReader<'a>,
    judge: LiveJudge<'a>,
    /// The corrected records that a waiting letter has been found for.
    corrected: HashSet<LetterId>,
    /// How many letters have been taken, also by the discard that this job may follow.
    taken: u64,
    /// How often the job has read the dead letters to their end, other than for a release.
    looks: usize,
    backlogs: BTreeMap<String, Backlog>,
    /// When the rate allows the next transaction.
    next_round: Instant,
    histories: Histories,
    /// The size of the letters' contents that have been kept in memory since the last turn began.
    content_bytes: usize,
}

impl<'a> Job<'a> {
    async fn open(
        id: &'a str,
        dead_letters: &'a DeadLetters<'a>,
        options: &'a Replay,
        progress: &'a watch::Sender<Progress>,
        cancel: &'a CancellationToken,
    ) -> Result<Self, ReplayError> {
        let taken = progress.borrow().total;
        let reader = DeadLetterReader::open(dead_letters, &ReadBound::default()).await?;
        options.filter.check_bound(&reader)?;
        Ok(Self {
            id,
            dead_letters,
            options,
            progress,
            cancel,
            reader,
            judge: match options.is_dry_run {
                true => dead_letters.services.dry_run_judge(),
                false => dead_letters.services.judge(),
            },
            corrected: HashSet::new(),
            taken,
            looks: 1,
            backlogs: BTreeMap::new(),
            next_round: Instant::now(),
            histories: Histories::default(),
            content_bytes: 0,
        })
    }

    /// Commits the open transaction with marks for the entries that have a fate, and counts them.
    async fn conclude(
        &mut self,
        topic: &str,
        entries: &mut [WaitingLetter],
        fates: Vec<Option<Fate>>,
        producer: Option<&mut TransactionalWriter<'_>>,
    ) -> Result<(), ReplayError> {
        let mut resolved = Resolved::default();
        for (entry, fate) in entries.iter().zip(&fates) {
            if let Some(Fate::Resolved(outcome)) = fate
                && !entry.is_marked(*outcome)
            {
                resolved.add(*outcome, entry.letter_partition, entry.span);
            }
        }
        if let Some(producer) = producer.filter(|_| !resolved.is_empty()) {
            let by = printable(&self.options.by, 200);
            let why = (self.options.discard_because.as_deref()).map(|why| printable(why, 2000));
            let signature = Signature {
                by: &by,
                why: why.as_deref(),
                job: self.id,
            };
            let marks = &mut self.reader.marks;
            marks.commit(producer, topic, resolved, signature).await?;
        }
        let (progress, backlog) = (self.progress, self.backlog(topic));
        progress.send_modify(|progress| {
            for (entry, fate) in entries.iter_mut().zip(fates) {
                let Some(fate) = fate else { continue };
                if let Some(fate) = backlog.settle(entry, fate) {
                    progress.count(topic, entry.id, &fate);
                }
                entry.is_done = true;
            }
        });
        Ok(())
    }
}
