//! What replay asks about a topic: its partitions, their offsets, and what it keeps and takes.

use std::ops::{Range, RangeInclusive};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{DeleteRecordsRequest, DescribeConfigsRequest, ListOffsetsRequest};
use uuid::Uuid;

use crate::broker::routes::{
    Brokers, KafkaError, METADATA_VERSION, Route, check, metadata_of, name, only, text,
};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

#[derive(Clone, Copy)]
pub struct Topic {
    /// Nil on a broker from before Kafka 2.8.
    pub id: Uuid,
    pub partitions: i32,
}

/// The settings of a topic that involve time.
#[derive(Clone, Copy)]
pub struct Limits {
    /// How long compaction keeps a tombstone.
    pub delete_retention_ms: i64,
    before_max_ms: i64,
    after_max_ms: i64,
}

impl Limits {
    const NONE: Self = Self {
        delete_retention_ms: i64::MAX,
        before_max_ms: i64::MAX,
        after_max_ms: i64::MAX,
    };

    /// The timestamps that the topic takes.
    pub fn timestamps(&self, now_ms: i64) -> RangeInclusive<i64> {
        now_ms.saturating_sub(self.before_max_ms)..=now_ms.saturating_add(self.after_max_ms)
    }
}

impl Brokers {
    /// `None` if there is no such topic.
    pub async fn topic(&self, topic: &str) -> Result<Option<Topic>, KafkaError> {
        let route = Route::Any(topic.to_owned());
        self.ask(&route, METADATA_VERSION, metadata_of(topic), |answer| {
            let found = only(answer.topics)?;
            match check(found.error_code) {
                Err(ResponseError::UnknownTopicOrPartition) => Ok(None),
                checked => checked.map(|()| {
                    Some(Topic {
                        id: found.topic_id,
                        partitions: found.partitions.len() as i32,
                    })
                }),
            }
        })
        .await
    }

    pub async fn limits(&self, topic: &str) -> Result<Limits, KafkaError> {
        const TOPIC: i8 = 2;
        if !self.has_admin_api {
            return Ok(Limits::NONE);
        }
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(text(topic))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        self.ask(&Route::Any(topic.to_owned()), 2, request, |answer| {
            let found = only(answer.results)?;
            check(found.error_code)?;
            let setting = |name: &str| {
                let entry = found.configs.iter().find(|entry| &*entry.name == name)?;
                entry.value.as_deref()
            };
            let number = |name| setting(name).and_then(|text| text.parse().ok());
            let is_restamped = setting("message.timestamp.type") == Some("LogAppendTime");
            let skew = |name| {
                let limit = number(name).or(number("message.timestamp.difference.max.ms"));
                limit.filter(|_| !is_restamped).unwrap_or(i64::MAX)
            };
            Ok(Limits {
                delete_retention_ms: number("delete.retention.ms").unwrap_or(i64::MAX),
                before_max_ms: skew("message.timestamp.before.max.ms"),
                after_max_ms: skew("message.timestamp.after.max.ms"),
            })
        })
        .await
    }

    /// The offsets that a partition holds now, open transactions included.
    pub async fn offsets(&self, topic: &str, partition: i32) -> Result<Range<i64>, KafkaError> {
        Ok(self.offset_at(topic, partition, EARLIEST).await?..self.end(topic, partition).await?)
    }

    pub async fn end(&self, topic: &str, partition: i32) -> Result<i64, KafkaError> {
        self.offset_at(topic, partition, LATEST).await
    }

    /// An offset before which every record is older than `timestamp_ms`.
    pub async fn offset_since(
        &self,
        topic: &str,
        partition: i32,
        timestamp_ms: i64,
    ) -> Result<i64, KafkaError> {
        let held = self.offsets(topic, partition).await?;
        if !self.has_admin_api || timestamp_ms <= 0 {
            return Ok(held.start);
        }
        let found = self.offset_at(topic, partition, timestamp_ms).await?;
        Ok(if found < 0 { held.end } else { found })
    }

    async fn offset_at(&self, topic: &str, partition: i32, time: i64) -> Result<i64, KafkaError> {
        let wanted = ListOffsetsPartition::default()
            .with_partition_index(partition)
            .with_timestamp(time);
        let wanted = ListOffsetsTopic::default()
            .with_name(name(topic))
            .with_partitions(vec![wanted]);
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![wanted]);
        let route = Route::Leader(topic.to_owned(), partition);
        self.ask(&route, 3, request, |answer| {
            let found = only(only(answer.topics)?.partitions)?;
            check(found.error_code).map(|()| found.offset)
        })
        .await
    }

    pub async fn delete_before(
        &self,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> Result<(), KafkaError> {
        let wanted = DeleteRecordsPartition::default()
            .with_partition_index(partition)
            .with_offset(offset);
        let wanted = DeleteRecordsTopic::default()
            .with_name(name(topic))
            .with_partitions(vec![wanted]);
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![wanted])
            .with_timeout_ms(20_000);
        let route = Route::Leader(topic.to_owned(), partition);
        self.ask(&route, 1, request, |answer| {
            check(only(only(answer.topics)?.partitions)?.error_code)
        })
        .await
    }
}
