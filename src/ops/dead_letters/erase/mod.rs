//! Removes every resolved letter from the dead-letter topic, whatever else waits.
//!
//! Kafka can only cut a partition's start off. So the records that must stay are first copied to its
//! end, and `letter_log` reads them as if they had never moved. Until the cut, the copies count for
//! nothing, so an erase can be killed at any point.
//!
//! All erases share a transactional id. Starting one fences any other, so the copies of two never
//! mix. Sidecars, replays and discards go on, since marks name a letter by its first offset.
//!
//! | Module | Job |
//! |---|---|
//! | `survey` | Which records go |
//! | `copy` | Copying the others |

mod copy;
mod survey;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use self::copy::Copier;
use self::survey::{Plan, Survey, survey};
use super::reader::DeadLetterReader;
use super::{DeadLetterError, DeadLetters};
use crate::clock::now_ms;
use crate::format::state::acts::{Act, Action};
use crate::kafka::routes::RequestError;
use crate::kafka::writers::{Segments, TransactionalWriter};
use crate::kafka::{OwnTopic, ReadBound};
use crate::ops::audit;
use crate::ops::sweep::{Sweep, SweepError, Swept};
use crate::ops::transactions::{TRANSACTION_TIMEOUT, transactional_id};
use crate::services::JudgeError;
use crate::text::counted;

/// The longest that brokers allow by default.
const MAX_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(900);
/// How much longer copying may take than reading did.
const COPY_FACTOR: u32 = 20;

#[derive(Debug, thiserror::Error)]
pub enum EraseError {
    #[error(transparent)]
    DeadLetters(DeadLetterError),
    #[error(transparent)]
    Sweep(#[from] SweepError),
    #[error(
        "nothing was erased, because the brokers cannot be made to begin a new segment: {0}. Allow \
         DescribeConfigs and AlterConfigs on the dead-letter topic, or pass --leave-segments"
    )]
    Segments(RequestError),
    #[error(
        "nothing was erased, because a waiting dead letter cannot be copied; raise the dead-letter \
         topic's max.message.bytes to {0}"
    )]
    NoRoom(usize),
    #[error(
        "this erase has erased nothing, because another one has taken over, or its transaction has \
         timed out"
    )]
    Fenced,
    #[error("nothing was erased, because the dead-letter topic was replaced meanwhile")]
    Replaced,
}

impl<E: Into<DeadLetterError>> From<E> for EraseError {
    fn from(error: E) -> Self {
        match error.into() {
            DeadLetterError::Kafka(error) if error.is_fenced() => Self::Fenced,
            error => Self::DeadLetters(error),
        }
    }
}

#[derive(Default)]
pub struct Erase {
    /// Counts, and writes nothing.
    pub is_dry_run: bool,
    /// Rewrites every partition, though it may have nothing to erase.
    pub force: bool,
    /// Does not make the brokers begin a new segment.
    pub leaves_segments: bool,
    /// As for a sweep.
    pub grace: Duration,
    pub by: String,
}

/// The serialised form is released: fields may be added, and nothing else may change.
#[derive(Debug, Default, Serialize)]
pub struct Erased {
    /// Resolved letters.
    pub erased: u64,
    /// Records that a failed write or a killed erase had left.
    pub leftovers: u64,
    /// Those that were cut.
    pub partitions: Vec<i32>,
    pub waiting: u64,
    /// Records that stay because they are no dead letters of a known version.
    pub unreadable: u64,
    /// Groups of chunks that stay because their last may still come.
    pub unfinished: u64,
    /// For each topic that has erased letters and stored bodies. `None` without a store.
    pub bodies: Option<Vec<Swept>>,
}

impl Erase {
    pub async fn run<'a>(&self, dead_letters: &'a DeadLetters<'a>) -> Result<Erased, EraseError> {
        let DeadLetters { services, brokers } = dead_letters;
        let (began, bound) = (Instant::now(), ReadBound::default().without_content());
        let mut reader = DeadLetterReader::open(dead_letters, &bound).await?;
        for log in reader.logs().filter(|_| self.force) {
            log.find_copies(true).await?;
        }
        let Survey {
            mut plans,
            counts: mut erased,
            topics,
        } = survey(&mut reader).await?;
        let timeout = TRANSACTION_TIMEOUT + began.elapsed() * COPY_FACTOR;
        for (partition, plan) in (0..).zip(&mut plans) {
            if self.force {
                plan.note(now_ms());
            }
            (erased.partitions).extend(plan.newest_ms.map(|_| partition));
        }
        // Before the cut, after which nothing says which topics these were.
        erased.bodies = self.sweep(dead_letters, &topics).await?;
        if self.is_dry_run {
            return Ok(erased);
        }

        let topic = &services.dead_letter_topic;
        let segments = Segments {
            brokers,
            topic,
            partitions: &erased.partitions,
        };
        let Some(newest_ms) = plans.iter().filter_map(|plan| plan.newest_ms).max() else {
            if !self.leaves_segments && brokers.has_admin_api {
                segments.restore().await?;
            }
            return Ok(erased);
        };
        // This deletes nothing, and fails now if the cut would be refused after all the copying.
        let start = reader.offsets[0].start;
        services.cluster.delete_before(topic, 0, start).await?;

        let id = transactional_id(&services.state_topic, topic);
        let timeout = timeout.min(MAX_TRANSACTION_TIMEOUT);
        let mut producer = TransactionalWriter::start(brokers, &id, timeout).await?;
        if !self.leaves_segments {
            let rolled = segments.roll(&mut producer, newest_ms).await;
            rolled.map_err(|error| match error.is_fenced() {
                true => EraseError::Fenced,
                false => EraseError::Segments(error),
            })?;
        }
        let cuts = copy_all(dead_letters, &mut reader, &plans, &mut producer).await;
        if cuts.is_err() {
            // If this fails too, the next erase or the timeout aborts the transaction.
            let _ = producer.end(false).await;
        }
        let cuts = cuts?;

        // Before the cut, so that nothing is erased without its line.
        let act = Act {
            topics: topics.into_iter().collect(),
            events: Some(erased.erased),
            what: Some(erased.in_words()),
            ..Act::new(Action::DeadLettersErased, &self.by)
        };
        let recorded = audit::record(&services.state, act).await;
        recorded.map_err(JudgeError::from)?;
        if dead_letters.topic().await?.id != reader.topic_id {
            return Err(EraseError::Replaced);
        }
        for (partition, cut) in cuts {
            (services.cluster.delete_before(topic, partition, cut)).await?;
        }
        Ok(erased)
    }

    /// A letter holds its own content. But a sidecar or a replay that failed between storing a body
    /// and writing its pointer has left the same bytes in the store.
    async fn sweep(
        &self,
        DeadLetters { services, .. }: &DeadLetters<'_>,
        topics: &BTreeSet<String>,
    ) -> Result<Option<Vec<Swept>>, SweepError> {
        let Some(store) = &services.store else {
            return Ok(None);
        };
        let sweep = Sweep {
            store,
            cluster: &services.cluster,
            grace: self.grace,
            dry_run: self.is_dry_run,
        };
        let mut swept = Vec::new();
        if !topics.is_empty() {
            for topic in sweep.topics().await?.intersection(topics) {
                swept.push(sweep.sweep(topic).await?);
            }
        }
        Ok(Some(swept))
    }
}

/// Returns where to cut each partition that has something to erase.
async fn copy_all<'a>(
    dead_letters: &'a DeadLetters<'a>,
    reader: &mut DeadLetterReader<'a>,
    plans: &[Plan],
    producer: &mut TransactionalWriter<'a>,
) -> Result<Vec<(i32, i64)>, EraseError> {
    let services = dead_letters.services;
    let topic = (services.cluster).inspect(&services.dead_letter_topic, OwnTopic::DeadLetters);
    let mut copier = Copier {
        dead_letters,
        producer,
        topic_id: reader.topic_id,
        max_batch_bytes: topic.await?.max_batch_bytes,
    };
    let mut cuts = Vec::new();
    for ((partition, plan), log) in (0..).zip(plans).zip(reader.logs()) {
        if plan.newest_ms.is_some() {
            cuts.push((partition, copier.copy(partition, log, plan).await?));
        }
    }
    Ok(cuts)
}

impl Erased {
    /// What goes.
    pub fn in_words(&self) -> String {
        let bodies = self.bodies.iter().flatten();
        let bodies: usize = bodies.map(|it| it.unreferenced.len()).sum();
        let mut parts = vec![counted(self.erased, "resolved dead letter")];
        if self.leftovers > 0 {
            parts.push(counted(self.leftovers, "leftover record"));
        }
        if bodies > 0 {
            parts.push(counted(bodies as u64, "stored object"));
        }
        parts.join(" and ")
    }
}
