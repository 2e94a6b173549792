//! What a batch needs before its first piece: its records, its topic's limits and a producer id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest};

use super::{ProduceDriver, ProducedBatch};
use crate::budget::Reserved;
use crate::budget::heavy::{Inflation, compute};
use crate::policy::Oversize;
use crate::protocol::ProduceError;
use crate::protocol::fit::TopicLimits;
use crate::protocol::produce::{BatchEvent, BatchIndex, Freshness};
use crate::wire::{BatchError, Codec, InflateError, WireError};

/// What is noted about a record at the most: where it starts, and its dead letter or its rewrite.
pub const RECORD_NOTE_BYTES: usize = 64;
/// No record is shorter, so a batch that claims more of them is broken.
const MIN_RECORD_BYTES: usize = 7;

impl ProduceDriver<'_> {
    pub(super) async fn inflate(
        &self,
        index: BatchIndex,
        produced: &ProducedBatch,
        may_wait: bool,
    ) -> Result<BatchEvent<Reserved>, ProduceError> {
        let (batch, pool) = (&produced.batch, &self.proxy.services.budget.inflated);
        let (codec, payload, limit) = (batch.codec(), batch.payload(), pool.capacity_bytes());
        if codec == Codec::None && batch.count() > payload.len() / MIN_RECORD_BYTES {
            return Err(BatchError::from(WireError::Truncated).into());
        }
        let refusal = |error| match error {
            InflateError::Corrupt => {
                BatchError::from(WireError::Invalid("it cannot be decompressed")).into()
            }
            InflateError::TooLarge => {
                let reason =
                    "the batch can never fit in memory once inflated; raise --memory-budget";
                tracing::warn!(topic = &*produced.target.topic, limit, "{reason}");
                ProduceError::new(ResponseError::MessageTooLarge, reason)
            }
        };
        let notes_bytes = batch.count().saturating_mul(RECORD_NOTE_BYTES);
        let paused = (self.notes.lock().paused_inflation).take_if(|it| it.0 == index);
        let mut inflation = match paused {
            Some((_, paused)) => paused,
            None => Inflation::new(codec, payload.clone(), notes_bytes, limit).map_err(refusal)?,
        };
        loop {
            let held = match pool.try_reserve(inflation.next_bytes()) {
                Some(held) => held,
                None if may_wait => self.reserve(pool, inflation.next_bytes()).await?,
                None => {
                    self.notes.lock().paused_inflation = Some((index, inflation));
                    return Ok(BatchEvent::OutOfMemory);
                }
            };
            if let Some((bytes, held)) = inflation.attempt(held).map_err(refusal)? {
                let records = compute(bytes.len(), || batch.records(bytes))?;
                return Ok(BatchEvent::Inflated(records, held));
            }
        }
    }

    pub(super) async fn read_limits(
        &self,
        batch: &ProducedBatch,
        freshness: Freshness,
    ) -> Result<TopicLimits, ProduceError> {
        let (services, topic) = (&self.proxy.services, &batch.target.topic);
        let cluster = &services.cluster;
        let settings = match (freshness, cluster.known_settings(topic)) {
            (Freshness::Cached | Freshness::CachedOrFetched, Some(settings)) => settings,
            (Freshness::Cached, None) => cluster.cached_settings(topic),
            (Freshness::CachedOrFetched, None) => {
                Box::pin(cluster.settings_or_fetch(topic, self.outage_wait())).await;
                cluster.cached_settings(topic)
            }
            (Freshness::Fetched, _) => {
                let what = "the question of the topic's size limit";
                Box::pin(self.retry(what, || cluster.fetch_settings(topic))).await?
            }
        };
        let oversize = batch
            .policy
            .as_ref()
            .map_or(Oversize::Chunk, |it| it.oversize);
        Ok(TopicLimits::new(
            settings,
            oversize,
            services.means(self.max_built_bytes()),
        ))
    }

    pub(super) async fn init_producer_id(&self) -> Result<i64, ProduceError> {
        // A broker hangs up on a request that it does not know, and a plain producer can do without.
        if (self.connection.broker.versions.lock()).lacks(ApiKey::InitProducerId) {
            return Err(ProduceError::try_again("the broker issues no producer ids"));
        }
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let issued = self.call(1, |_| request).await?;
        match ResponseError::try_from_code(issued.error_code) {
            None => Ok(issued.producer_id.0),
            Some(error) => Err(ProduceError::try_again(format!(
                "the broker gave no producer id: {error}"
            ))),
        }
    }
}
