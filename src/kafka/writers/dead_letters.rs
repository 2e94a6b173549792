//! Writes dead letters, and knows when they cannot be written.
//!
//! A batch's good records go out before its dead letters. If batches were accepted while the topic
//! is down, each retry would write those good records again. So after a failure, one record of the
//! failed write is retried in the background, and `target` refuses until that has landed.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::idempotent::{IdempotentWriter, PendingWrite, Receipt};
use crate::budget::{Budget, Pool};
use crate::format::dead_letter::DeadLetter;
use crate::format::dead_letter::serial::Serials;
use crate::kafka::admin::OwnTopicInfo;
use crate::kafka::routes::Brokers;
use crate::kafka::{Cluster, ClusterError, OwnTopic};
use crate::wire::produce::TopicPartition;
use crate::wire::{BATCH_HEADER_BYTES, Draft, OwnedRecord};

/// Letters are gathered into batches of at most this size; a larger one goes alone.
const BATCH_BYTES: usize = 1_000_000;
const PROBE_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, thiserror::Error)]
#[error("dead letters cannot be written to `{topic}`: {cause}")]
pub struct Unwritable {
    topic: String,
    cause: String,
}

/// The topic as it was last seen.
#[derive(Clone, Copy)]
pub struct DeadLetterTopic {
    pub partitions: u32,
    /// The largest batch that one dead letter, or one chunk of it, may make.
    pub max_bytes: usize,
}

/// Keeps a batch's letters behind those of the batches that its connection sent before it.
pub trait LetterOrder: Sync {
    /// Shared by those batches, and set when a letter of any has failed.
    fn has_failed(&self) -> Arc<AtomicBool>;
    /// Called once all of the letters are queued.
    fn queued(&self);
    /// Whether the letters of all those batches are durable.
    fn is_first(&self) -> bool;
}

#[derive(Default)]
struct Health {
    target: Option<DeadLetterTopic>,
    /// What inspecting the topic found wrong.
    fault: Option<String>,
    /// Why a write failed, until its probe lands.
    stall: Option<String>,
}

pub struct DeadLetterWriter {
    topic: String,
    pool: Pool,
    responses: Pool,
    brokers: watch::Sender<Arc<Brokers>>,
    writers: Mutex<HashMap<i32, IdempotentWriter>>,
    health: Mutex<Health>,
    serials: Mutex<Serials>,
}

impl DeadLetterWriter {
    pub fn new(topic: &str, cluster: &Cluster, budget: &Budget) -> Self {
        let unseen = Brokers::new(Vec::new(), cluster, &budget.responses);
        Self {
            topic: topic.to_owned(),
            pool: budget.outgoing.clone(),
            responses: budget.responses.clone(),
            brokers: watch::Sender::new(unseen.into()),
            writers: Mutex::default(),
            health: Mutex::default(),
            serials: Mutex::default(),
        }
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Creates the topic if it is missing, and follows changes to it.
    pub async fn inspect(&self, cluster: &Cluster) -> Result<(), ClusterError> {
        match cluster.ensure(&self.topic, OwnTopic::DeadLetters).await {
            Ok(info) => self.follow(cluster, info).await,
            // An unanswered question says nothing about the topic.
            Err(error @ ClusterError::Kafka(_)) => Err(error),
            Err(error) => {
                self.health.lock().fault = Some(error.to_string());
                Err(error)
            }
        }
    }

    async fn follow(&self, cluster: &Cluster, info: OwnTopicInfo) -> Result<(), ClusterError> {
        let brokers = Brokers::new(cluster.nodes(&self.topic).await?, cluster, &self.responses);
        self.brokers.send_replace(brokers.into());
        // The margin is for compression, which makes random bytes a little longer.
        let limit = info.max_batch_bytes.min(self.pool.capacity_bytes() / 2);
        let mut health = self.health.lock();
        health.target = Some(DeadLetterTopic {
            partitions: info.partitions,
            max_bytes: limit - limit / 64,
        });
        health.fault = (!info.has_leaders).then(|| "a partition of it has no leader".to_owned());
        Ok(())
    }

    /// Until the next `inspect` that finds the topic fit.
    pub fn refuse(&self, cause: &ClusterError) {
        self.health.lock().fault = Some(cause.to_string());
    }

    pub fn target(&self) -> Result<DeadLetterTopic, Unwritable> {
        let health = self.health.lock();
        match (
            health.fault.as_ref().or(health.stall.as_ref()),
            &health.target,
        ) {
            (Some(cause), _) => Err(self.unwritable(cause)),
            (None, None) => Err(self.unwritable("it has not been reached yet")),
            (None, Some(target)) => Ok(*target),
        }
    }

    /// The first of the serials for a batch's letters.
    pub fn take_serials(&self, origin: &TopicPartition, count: usize) -> i64 {
        let random = uuid::Uuid::new_v4().as_u128();
        self.serials.lock().take(origin, count, random)
    }

    fn unwritable(&self, cause: impl ToString) -> Unwritable {
        Unwritable {
            topic: self.topic.clone(),
            cause: cause.to_string(),
        }
    }

    /// Writes one batch's letters in order, and returns once all are durable. `None` stands for a
    /// letter that the topic has no room for. Together they take about `likely_bytes`.
    pub async fn write<'a>(
        self: &Arc<Self>,
        (target, partition): (DeadLetterTopic, i32),
        letters: impl Iterator<Item = Option<DeadLetter<'a>>> + Send + 'a,
        likely_bytes: usize,
        order: &impl LetterOrder,
        deadline: Instant,
    ) -> Result<(), Unwritable> {
        let batch_bytes = target.max_bytes.min(BATCH_BYTES);
        let room = likely_bytes.min(batch_bytes.saturating_sub(BATCH_HEADER_BYTES));
        let (mut probe, mut unsettled) = (None, VecDeque::new());
        let mut drafts = drafts_of(letters).peekable();
        let written = timeout_at(deadline, async {
            while let Some(first) = drafts.next() {
                let first = first.ok_or("its max.message.bytes leaves no room for one of them")?;
                let mut bytes = first.max_len();
                probe.get_or_insert_with(|| (first.clone(), bytes));
                let mut held = self.pool.reserve(bytes.max(room)).await;
                let mut records = vec![OwnedRecord::from(first)];
                while let Some(Some(next)) = drafts.peek()
                    && bytes + next.max_len() <= room
                    && let Some(Some(next)) = drafts.next()
                {
                    bytes += next.max_len();
                    records.push(next.into());
                }
                held.shrink_to(bytes);
                let write = PendingWrite {
                    records,
                    bytes,
                    batch_bytes,
                    has_failed: order.has_failed(),
                    _held: held,
                };
                unsettled.push_back(self.append(partition, write));
            }
            order.queued();
            while let Some(receipt) = unsettled.front_mut() {
                let outcome = outcome(receipt).await;
                unsettled.pop_front();
                outcome?;
            }
            Ok(())
        });
        let cause = match written.await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(cause)) => cause,
            Err(_) => "it did not answer in time".to_owned(),
        };
        let mut health = self.health.lock();
        // Any other batch's probe would land before the letters of the first.
        if let Some((draft, bytes)) = probe.filter(|_| health.stall.is_none() && order.is_first()) {
            tracing::warn!(
                topic = self.topic,
                cause,
                "dead letters cannot be written; batches that have any are refused"
            );
            health.stall = Some(cause.clone());
            let probe = Probe {
                partition,
                record: draft.into(),
                bytes,
                max_bytes: target.max_bytes,
            };
            tokio::spawn(self.clone().recover(probe, unsettled.pop_front()));
        }
        Err(self.unwritable(cause))
    }

    fn append(&self, partition: i32, write: PendingWrite) -> Receipt {
        let start = || IdempotentWriter::start(&self.topic, partition, self.brokers.subscribe());
        let mut writers = self.writers.lock();
        let writer = writers.entry(partition).or_insert_with(start);
        writer.append(write)
    }

    async fn recover(self: Arc<Self>, probe: Probe, unsettled: Option<Receipt>) {
        let mut landed = match unsettled {
            Some(mut receipt) => outcome(&mut receipt).await.is_ok(),
            None => false,
        };
        while !landed {
            sleep(PROBE_PAUSE).await;
            let Some(target) = self.health.lock().target else {
                continue;
            };
            // A topic with another limit or fewer partitions is a new case, for the next batch to
            // try.
            landed = target.max_bytes != probe.max_bytes
                || probe.partition as u32 >= target.partitions
                || self.try_out(&probe).await.is_ok();
        }
        self.health.lock().stall = None;
        tracing::info!(topic = self.topic, "dead letters can be written again");
    }

    async fn try_out(&self, probe: &Probe) -> Result<(), String> {
        let write = PendingWrite {
            _held: self.pool.reserve(probe.bytes).await,
            records: vec![probe.record.clone()],
            bytes: probe.bytes,
            batch_bytes: 0,
            has_failed: Arc::default(),
        };
        outcome(&mut self.append(probe.partition, write)).await
    }
}

/// Boxed, since the compiler cannot see that a future which holds these closures is `Send`.
fn drafts_of<'a>(
    letters: impl Iterator<Item = Option<DeadLetter<'a>>> + Send + 'a,
) -> Box<dyn Iterator<Item = Option<Draft<'a>>> + Send + 'a> {
    Box::new(letters.flat_map(|letter| {
        let missing = letter.is_none().then_some(None);
        let drafts = letter.into_iter().flat_map(DeadLetter::into_drafts);
        drafts.map(Some).chain(missing)
    }))
}

async fn outcome(receipt: &mut Receipt) -> Result<(), String> {
    receipt.await.map_err(|_| "its writer has stopped")?
}

/// The first record of a failed write. The producer's retry writes it again, after this copy.
struct Probe {
    partition: i32,
    record: OwnedRecord,
    bytes: usize,
    max_bytes: usize,
}
