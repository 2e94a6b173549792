//! Where a `PartitionLog` starts and ends. These go to the leader that the log reads from, and are
//! retried as its fetches are. rdkafka does not tell a topic's id.

use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use uuid::Uuid;

use super::routes::{
    Brokers, METADATA_VERSION, RequestError, Route, check, metadata_of, name, only,
};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

#[derive(Clone, Copy)]
pub struct TopicIdentity {
    /// Nil on a broker from before Kafka 2.8.
    pub id: Uuid,
    pub partitions: i32,
}

impl Brokers {
    /// `None` if there is no such topic.
    pub async fn topic(&self, topic: &str) -> Result<Option<TopicIdentity>, RequestError> {
        let route = Route::Any(topic.to_owned());
        self.ask(&route, METADATA_VERSION, metadata_of(topic), |answer| {
            let found = only(answer.topics)?;
            match check(found.error_code) {
                Err(ResponseError::UnknownTopicOrPartition) => Ok(None),
                checked => checked.map(|()| {
                    Some(TopicIdentity {
                        id: found.topic_id,
                        partitions: found.partitions.len() as i32,
                    })
                }),
            }
        })
        .await
    }

    /// The offsets that a partition holds now, open transactions included.
    pub async fn offsets(&self, topic: &str, partition: i32) -> Result<Range<i64>, RequestError> {
        Ok(self.offset_at(topic, partition, EARLIEST).await?..self.end(topic, partition).await?)
    }

    pub async fn end(&self, topic: &str, partition: i32) -> Result<i64, RequestError> {
        self.offset_at(topic, partition, LATEST).await
    }

    /// The last stable offset, before which every transaction has ended.
    pub async fn stable_end(&self, topic: &str, partition: i32) -> Result<i64, RequestError> {
        self.list_offset(topic, partition, (LATEST, true)).await
    }

    /// An offset before which every record is older than `timestamp_ms`.
    pub async fn offset_since(
        &self,
        topic: &str,
        partition: i32,
        timestamp_ms: i64,
    ) -> Result<i64, RequestError> {
        let held = self.offsets(topic, partition).await?;
        if !self.has_admin_api || timestamp_ms <= 0 {
            return Ok(held.start);
        }
        let found = self.offset_at(topic, partition, timestamp_ms).await?;
        Ok(if found < 0 { held.end } else { found })
    }

    async fn offset_at(&self, topic: &str, partition: i32, time: i64) -> Result<i64, RequestError> {
        self.list_offset(topic, partition, (time, false)).await
    }

    async fn list_offset(
        &self,
        topic: &str,
        partition: i32,
        (time, is_committed): (i64, bool),
    ) -> Result<i64, RequestError> {
        let wanted = ListOffsetsPartition::default()
            .with_partition_index(partition)
            .with_timestamp(time);
        let wanted = ListOffsetsTopic::default()
            .with_name(name(topic))
            .with_partitions(vec![wanted]);
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(is_committed.into())
            .with_topics(vec![wanted]);
        let route = Route::Leader(topic.to_owned(), partition);
        self.ask(&route, 3, request, |answer| {
            let found = only(only(answer.topics)?.partitions)?;
            check(found.error_code).map(|()| found.offset)
        })
        .await
    }
}
