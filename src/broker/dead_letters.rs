//! Writes dead letters, and knows when they cannot be written.
//!
//! A batch's good records go out before its dead letters. If batches were accepted while the topic
//! is down, each retry would write those good records again. So after a failure, one record of the
//! failed write is retried in the background, and `target` refuses until that has landed.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use tokio::time::{Instant, sleep, timeout_at};

use super::cluster::Layout;
use super::{Cluster, ClusterError, OwnTopic, Receipts, Writer};
use crate::budget::Pool;
use crate::dead_letter::DeadLetter;
use crate::wire::{Draft, HeaderList};

const PROBE_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, thiserror::Error)]
#[error("dead letters cannot be written to `{topic}`: {cause}")]
pub struct Unwritable {
    topic: String,
    cause: String,
}

/// The topic as it was last seen, and a producer that suits it.
pub struct Target {
    writer: Writer,
    pub partitions: u32,
    /// The largest batch that one dead letter, or one chunk of it, may make.
    pub max_bytes: usize,
}

#[derive(Default)]
struct Health {
    target: Option<Arc<Target>>,
    /// What inspecting the topic found wrong.
    fault: Option<String>,
    /// Why a write failed, until its probe lands.
    stall: Option<String>,
}

pub struct DeadLetters {
    topic: String,
    pool: Pool,
    health: Mutex<Health>,
}

impl DeadLetters {
    pub fn new(topic: &str, pool: &Pool) -> Self {
        Self {
            topic: topic.to_owned(),
            pool: pool.clone(),
            health: Mutex::default(),
        }
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Creates the topic if it is missing, and follows changes to it.
    pub async fn inspect(&self, cluster: &Cluster) -> Result<(), ClusterError> {
        match cluster.ensure(&self.topic, OwnTopic::DeadLetters).await {
            Ok(layout) => Ok(self.follow(cluster, layout)?),
            // An unanswered question says nothing about the topic.
            Err(error @ ClusterError::Kafka(_)) => Err(error),
            Err(error) => {
                self.health.lock().fault = Some(error.to_string());
                Err(error)
            }
        }
    }

    fn follow(&self, cluster: &Cluster, layout: Layout) -> KafkaResult<()> {
        // The margin is for compression, which makes random bytes a little longer.
        let limit = layout.max_batch_bytes.min(self.pool.capacity_bytes() / 2);
        let (partitions, max_bytes) = (layout.partitions, limit - limit / 64);
        let mut target = self.health.lock().target.clone();
        target.take_if(|old| {
            (old.partitions, old.max_bytes) != (partitions, max_bytes) || old.writer.has_failed()
        });
        if target.is_none() {
            let writer = Writer::new(
                cluster.client_config(),
                &self.topic,
                "lz4",
                max_bytes,
                &self.pool,
            )?;
            target = Some(Arc::new(Target {
                writer,
                partitions,
                max_bytes,
            }));
        }
        let mut health = self.health.lock();
        health.target = target;
        health.fault = (!layout.has_leaders).then(|| "a partition of it has no leader".to_owned());
        Ok(())
    }

    pub fn target(&self) -> Result<Arc<Target>, Unwritable> {
        let health = self.health.lock();
        match (
            health.fault.as_ref().or(health.stall.as_ref()),
            &health.target,
        ) {
            (Some(cause), _) => Err(self.unwritable(cause)),
            (None, None) => Err(self.unwritable("it has not been reached yet")),
            (None, Some(target)) => Ok(target.clone()),
        }
    }

    fn unwritable(&self, cause: impl ToString) -> Unwritable {
        Unwritable {
            topic: self.topic.clone(),
            cause: cause.to_string(),
        }
    }

    /// Writes one batch's letters in order, and returns once all are durable. `None` stands for a
    /// letter that the topic has no room for.
    pub async fn write<'a>(
        self: &Arc<Self>,
        target: &Target,
        partition: i32,
        letters: impl Iterator<Item = Option<DeadLetter<'a>>>,
        deadline: Instant,
    ) -> Result<(), Unwritable> {
        let mut receipts = Receipts::default();
        let mut first = None;
        let written = timeout_at(deadline, async {
            for letter in letters {
                let letter = letter.ok_or(KafkaError::MessageProduction(
                    RDKafkaErrorCode::MessageSizeTooLarge,
                ))?;
                for draft in letter.drafts() {
                    first.get_or_insert_with(|| draft.clone());
                    target.writer.send(partition, &draft, &mut receipts).await?;
                }
            }
            receipts.wait().await
        });
        let (cause, unsettled) = match written.await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => (error.to_string(), None),
            Err(_) => ("it did not answer in time".to_owned(), Some(receipts)),
        };
        let mut health = self.health.lock();
        if let Some(draft) = first.filter(|_| health.stall.is_none()) {
            tracing::warn!(
                topic = self.topic,
                cause,
                "dead letters cannot be written; batches that have any are refused"
            );
            health.stall = Some(cause.clone());
            let probe = Probe {
                partition,
                key: draft.key.map(<[u8]>::to_vec),
                value: draft.value.map(<[u8]>::to_vec),
                headers: draft.headers,
                max_bytes: target.max_bytes,
            };
            tokio::spawn(self.clone().recover(probe, unsettled));
        }
        Err(self.unwritable(cause))
    }

    async fn recover(self: Arc<Self>, probe: Probe, unsettled: Option<Receipts>) {
        let mut landed = match unsettled {
            Some(mut receipts) => receipts.wait().await.is_ok(),
            None => false,
        };
        while !landed {
            sleep(PROBE_PAUSE).await;
            let Some(target) = self.health.lock().target.clone() else {
                continue;
            };
            // A topic with another limit or fewer partitions is a new case, for the next batch to try.
            landed = target.max_bytes != probe.max_bytes
                || probe.partition as u32 >= target.partitions
                || probe.write(&target.writer).await.is_ok();
        }
        self.health.lock().stall = None;
        tracing::info!(topic = self.topic, "dead letters can be written again");
    }
}

/// The first record of a failed write. The producer's retry writes it again, after this copy.
struct Probe {
    partition: i32,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: HeaderList,
    max_bytes: usize,
}

impl Probe {
    async fn write(&self, writer: &Writer) -> KafkaResult<()> {
        let draft = Draft {
            timestamp: -1,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: self.headers.clone(),
        };
        let mut receipts = Receipts::default();
        writer.send(self.partition, &draft, &mut receipts).await?;
        receipts.wait().await
    }
}
