//! A replay or a discard, from start to end: passes over the dead-letter topic, and in each pass a
//! turn at every topic that has letters.
//!
//! All jobs on one topic share a transactional id, so starting a turn ends any other's. The job
//! that loses its turn waits until the topic is quiet, and goes on with what is left.

mod turn;

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU32;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::file::Corrections;
use super::filter::Filter;
use super::hearing::Hearing;
use super::inbox::{Inbox, Mail};
use super::kafka::{KafkaError, Producer};
use super::letter::LetterId;
use super::marks::{Outcome, Resolved, Signature};
use super::progress::Progress;
use super::survey::{Entry, Fate};
use super::truncate::Source;
use super::{Pipeline, ReplayError};
use crate::gate::Side;
use crate::schema::printable;

/// Some 60 MB of entries.
const PASS_LETTERS: usize = 500_000;
/// Turns in a row that may resolve nothing.
const MAX_ATTEMPTS: u32 = 5;
/// How long a killed job can hold up `read_committed` consumers. It doubles with each attempt, up to
/// what brokers allow by default, in case the timeout was what ended the one before.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(55);

/// What to replay, and how.
#[derive(Debug, Default)]
pub struct Replay {
    pub filter: Filter,
    /// If given, only these letters are replayed, and as corrected.
    pub corrections: Option<Corrections>,
    /// Counts, and writes nothing.
    pub is_dry_run: bool,
    /// Also replays letters whose evidence has expired.
    pub force: bool,
    /// Records a second.
    pub rate: Option<NonZeroU32>,
    pub by: String,
}

impl Replay {
    /// Reports to `progress`, which should start at its default. Once cancelled, it commits the
    /// transaction that it is in and returns. To drop the future instead is to kill the replay.
    pub async fn run(
        &self,
        pipeline: &Pipeline<'_>,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
    ) -> Result<(), ReplayError> {
        pipeline.parts.state.refresh().await?;
        let job = Job::open(pipeline, self, None, progress, cancel).await?;
        job.run().await
    }
}

/// Resolves the waiting letters that a filter admits, for good. Returns how many records that was.
pub async fn discard(
    pipeline: &Pipeline<'_>,
    filter: Filter,
    by: &str,
    why: &str,
    is_dry_run: bool,
) -> Result<u64, ReplayError> {
    let order = Replay {
        filter,
        is_dry_run,
        by: by.to_owned(),
        ..Replay::default()
    };
    let (progress, cancel) = (watch::Sender::default(), CancellationToken::new());
    let why = Some(printable(why, 2000));
    let job = Job::open(pipeline, &order, why, &progress, &cancel).await?;
    job.run().await?;
    Ok(progress.borrow().discarded)
}

struct Job<'a> {
    pipeline: &'a Pipeline<'a>,
    order: &'a Replay,
    /// Set for a discard.
    why: Option<String>,
    progress: &'a watch::Sender<Progress>,
    cancel: &'a CancellationToken,
    inbox: Inbox<'a>,
    hearing: Hearing<'a>,
    /// The corrected records that a waiting letter has been found for.
    corrected: HashSet<LetterId>,
    /// When the rate allows the next transaction.
    next_round: Instant,
}

impl<'a> Job<'a> {
    async fn open(
        pipeline: &'a Pipeline<'a>,
        order: &'a Replay,
        why: Option<String>,
        progress: &'a watch::Sender<Progress>,
        cancel: &'a CancellationToken,
    ) -> Result<Self, ReplayError> {
        Ok(Self {
            pipeline,
            order,
            why,
            progress,
            cancel,
            inbox: Inbox::open(pipeline).await?,
            hearing: Hearing::new(pipeline.parts),
            corrected: HashSet::new(),
            next_round: Instant::now(),
        })
    }

    async fn run(mut self) -> Result<(), ReplayError> {
        let (mut surveyed, cancel) = (0, self.cancel);
        while let Some(pass) = cancel.run_until_cancelled(self.survey()).await {
            let pass = pass?;
            surveyed += pass
                .values()
                .map(|entries| entries.len() as u64)
                .sum::<u64>();
            let total = surveyed + self.inbox.unread();
            self.progress.send_modify(|progress| progress.total = total);
            if pass.is_empty() {
                let given = self.order.corrections.as_ref().map_or(0, Corrections::len);
                let not_waiting = (given - self.corrected.len()) as u64;
                self.progress
                    .send_modify(|progress| progress.not_waiting = not_waiting);
                return Ok(());
            }
            for (topic, entries) in pass {
                self.finish_topic(&topic, entries).await?;
            }
        }
        self.progress
            .send_modify(|progress| progress.stopped = true);
        Ok(())
    }

    /// The next pass's entries, by topic and in stored order.
    async fn survey(&mut self) -> Result<BTreeMap<String, Vec<Entry>>, ReplayError> {
        let (mut pass, mut count) = (BTreeMap::<_, Vec<_>>::new(), 0);
        while count < PASS_LETTERS
            && let Some(mail) = self.inbox.next().await?
        {
            let Mail::Letter(mut letter, span) = mail else {
                continue;
            };
            if letter.resolution.is_some()
                || !self.order.filter.admits(&letter, &mut self.hearing).await?
            {
                continue;
            }
            if let Some(corrections) = &self.order.corrections {
                let Some(content) = corrections.get(letter.id) else {
                    continue;
                };
                letter.content = content.clone();
                self.corrected.insert(letter.id);
            }
            let event = match letter.content.key.is_none() && self.why.is_none() {
                true => {
                    (self
                        .hearing
                        .decode(&letter.topic, &letter.content, Side::Value))
                    .await?
                }
                false => None,
            };
            let is_truncate = event.as_ref().and_then(Source::of_truncate).is_some();
            let entry = Entry::new(&letter, span, is_truncate);
            pass.entry(letter.topic).or_default().push(entry);
            count += 1;
        }
        Ok(pass)
    }

    async fn finish_topic(
        &mut self,
        topic: &str,
        mut entries: Vec<Entry>,
    ) -> Result<(), ReplayError> {
        let mut attempts = 0;
        while !self.cancel.is_cancelled() {
            let spans = self.inbox.marks.spans(topic);
            match self.take_turn(topic, &mut entries, attempts).await {
                Err(error) if may_pass(&error) && attempts + 1 < MAX_ATTEMPTS => {}
                ended => return ended,
            }
            let cancel = self.cancel;
            let quiet = cancel.run_until_cancelled(self.wait_for_quiet(topic, attempts));
            quiet.await.transpose()?;
            let has_moved = self.inbox.marks.spans(topic) > spans;
            attempts = if has_moved {
                attempts.min(1) + 1
            } else {
                attempts + 1
            };
        }
        Ok(())
    }

    /// Waits until no other job has resolved any of the topic's letters for a while.
    async fn wait_for_quiet(&mut self, topic: &str, attempts: u32) -> Result<(), ReplayError> {
        loop {
            let spans = self.inbox.marks.spans(topic);
            sleep(Duration::from_millis(fastrand::u64(1500..3000) << attempts)).await;
            self.inbox.marks.catch_up().await?;
            if self.inbox.marks.spans(topic) == spans {
                return Ok(());
            }
        }
    }

    async fn take_turn(
        &mut self,
        topic: &str,
        entries: &mut Vec<Entry>,
        attempts: u32,
    ) -> Result<(), ReplayError> {
        let pipeline = self.pipeline;
        let id = format!("headgate.replay/{}/{topic}", pipeline.parts.state_topic);
        let timeout = TRANSACTION_TIMEOUT * (1 << attempts);
        let mut producer = match self.order.is_dry_run {
            true => None,
            false => Some(Producer::start(&pipeline.brokers, &id, timeout).await?),
        };

        // Only now can no other job resolve any of these.
        self.inbox.marks.catch_up().await?;
        entries.retain(|entry| !entry.is_done);
        let (marks, before) = (&self.inbox.marks, entries.len());
        entries.retain(|entry| (marks.resolution(topic, entry.lane, entry.place.offset)).is_none());
        let elsewhere = (before - entries.len()) as u64;
        self.progress
            .send_modify(|progress| progress.resolved_elsewhere += elsewhere);
        entries.sort_by_key(|entry| (entry.lane.dead_letter_partition, entry.place.offset));

        if self.why.is_none() {
            return turn::replay(self, topic, entries, producer).await;
        }
        let mut seen = HashSet::new();
        let outcomes = entries
            .iter()
            .rev()
            .map(|entry| match seen.insert(entry.id) {
                true => Outcome::Discarded,
                false => Outcome::Repeated,
            });
        let mut fates: Vec<_> = outcomes
            .map(|outcome| Some(Fate::Resolved(outcome)))
            .collect();
        fates.reverse();
        self.conclude(topic, entries, fates, producer.as_mut())
            .await
    }

    /// Commits the open transaction with marks for the entries that have a fate, and counts them.
    async fn conclude(
        &mut self,
        topic: &str,
        entries: &mut [Entry],
        fates: Vec<Option<Fate>>,
        producer: Option<&mut Producer<'_>>,
    ) -> Result<(), ReplayError> {
        let mut resolved = Resolved::default();
        for (entry, fate) in entries.iter().zip(&fates) {
            if let Some(Fate::Resolved(outcome)) = fate {
                resolved.add(*outcome, entry.lane, entry.span);
            }
        }
        if let Some(producer) = producer.filter(|_| !resolved.is_empty()) {
            let by = printable(&self.order.by, 200);
            let signature = Signature {
                by: &by,
                why: self.why.as_deref(),
            };
            (self
                .inbox
                .marks
                .commit(producer, topic, resolved, signature))
            .await?;
        }
        self.progress.send_modify(|progress| {
            for (entry, fate) in entries.iter_mut().zip(fates) {
                match fate {
                    Some(Fate::Resolved(outcome)) => progress.count(outcome),
                    Some(Fate::Left(cause, reason)) => progress.leave(topic, cause, &reason),
                    None => continue,
                }
                entry.is_done = true;
            }
        });
        Ok(())
    }
}

/// Whether another turn may fare better.
fn may_pass(error: &ReplayError) -> bool {
    match error {
        ReplayError::Interrupted(..) => true,
        // Retention or a trim has moved the partition's start.
        ReplayError::Kafka(KafkaError::Refused(_, ResponseError::OffsetOutOfRange)) => true,
        ReplayError::Kafka(error) => error.is_fenced(),
        _ => false,
    }
}
