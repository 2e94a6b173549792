//! Makes the brokers begin a new segment, so that the records before it can leave their disks.
//!
//! DeleteRecords only moves a partition's start. A broker deletes a segment's file once the next
//! segment begins at or before that start, and so never the file that it is writing to. It begins a
//! new one at the first write that is stamped `segment.ms` later than the file's first record.
//!
//! So this lowers `segment.ms` for a moment if it must, and has a transaction marker written, which
//! no consumer sees. rdkafka can only replace all of a topic's settings at once.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use tokio::time::{Instant, sleep};

use super::TransactionalWriter;
use crate::clock::now_ms;
use crate::kafka::routes::{Brokers, RequestError, Route, check, only, text};

const SEGMENT_MS: &str = "segment.ms";
const TOPIC_RESOURCE: i8 = 2;
/// The source of a setting that the topic has of its own.
const TOPIC_SOURCE: i8 = 1;
const SET: i8 = 0;
const DELETE: i8 = 1;
/// Twice the lowest `segment.ms` that is ever set.
const MIN_AGE_MS: i64 = 2000;
/// For a record that a clock which is ahead has stamped.
const MAX_AGE_WAIT_MS: i64 = 15_000;
/// A follower hears of a setting when its leader does, from the same log.
const FOLLOWER_WAIT: Duration = Duration::from_millis(250);
const MARKER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ATTEMPTS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
struct SegmentMs {
    value: i64,
    is_own: bool,
}

impl SegmentMs {
    /// Whole seconds and a millisecond, by which a process knows what a killed one has left.
    fn lowered_to(most_ms: i64) -> i64 {
        (most_ms / 1000).max(1) * 1000 + 1
    }

    fn is_lowered(self) -> bool {
        self.is_own && self.value == Self::lowered_to(self.value)
    }
}

/// Some partitions of one topic.
pub struct Segments<'a> {
    pub brokers: &'a Brokers,
    pub topic: &'a str,
    pub partitions: &'a [i32],
}

impl Segments<'_> {
    /// Once this returns, no record stamped up to `newest_ms` is in a file that later ones go to.
    pub async fn roll(
        &self,
        producer: &mut TransactionalWriter<'_>,
        newest_ms: i64,
    ) -> Result<(), RequestError> {
        let young_ms = newest_ms.saturating_add(MIN_AGE_MS) - now_ms();
        if young_ms > 0 {
            sleep(Duration::from_millis(young_ms.min(MAX_AGE_WAIT_MS) as u64)).await;
        }
        // Half of the age is left for clocks that differ.
        let enough = SegmentMs::lowered_to(now_ms().saturating_sub(newest_ms) / 2);
        let found = self.describe(0, None).await?;
        if found.value <= enough && !found.is_lowered() {
            return self.write_markers(producer).await;
        }
        let rolled = self.roll_at(enough, producer).await;
        let own = (found.is_own && !found.is_lowered()).then_some(found.value);
        let restored = self.set(own).await;
        rolled.and(restored)
    }

    async fn roll_at(
        &self,
        segment_ms: i64,
        producer: &mut TransactionalWriter<'_>,
    ) -> Result<(), RequestError> {
        for _ in 0..MAX_ATTEMPTS {
            self.set(Some(segment_ms)).await?;
            for partition in self.partitions {
                self.describe(*partition, Some(segment_ms)).await?;
            }
            sleep(FOLLOWER_WAIT).await;
            self.write_markers(producer).await?;
            // A process that this one has fenced may have put the setting back meanwhile.
            if self.describe(0, None).await?.value <= segment_ms {
                return Ok(());
            }
        }
        Err(self.timed_out())
    }

    /// Takes back the `segment.ms` that a killed process has left, if there is one.
    pub async fn restore(&self) -> Result<(), RequestError> {
        match self.describe(0, None).await?.is_lowered() {
            true => self.set(None).await,
            false => Ok(()),
        }
    }

    /// Returns once every replica that is in sync has them.
    async fn write_markers(
        &self,
        producer: &mut TransactionalWriter<'_>,
    ) -> Result<(), RequestError> {
        let mut ends = Vec::new();
        for &partition in self.partitions {
            producer.join(self.topic, partition).await?;
            ends.push((partition, self.brokers.end(self.topic, partition).await?));
        }
        producer.end(true).await?;
        let deadline = Instant::now() + MARKER_TIMEOUT;
        for (partition, end) in ends {
            while self.brokers.end(self.topic, partition).await? <= end {
                if Instant::now() >= deadline {
                    return Err(self.timed_out());
                }
                sleep(Duration::from_millis(5)).await;
            }
        }
        Ok(())
    }

    fn timed_out(&self) -> RequestError {
        let about = format!("a new segment of topic `{}`", self.topic);
        RequestError::Refused(about, ResponseError::RequestTimedOut)
    }

    /// As the partition's leader has it. Asks again while that is above `at_most`.
    async fn describe(
        &self,
        partition: i32,
        at_most: Option<i64>,
    ) -> Result<SegmentMs, RequestError> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(self.topic))
            .with_configuration_keys(Some(vec![text(SEGMENT_MS)]));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let route = Route::Leader(self.topic.to_owned(), partition);
        let described = self.brokers.ask(&route, 1, request, |answer| {
            let result = only(answer.results)?;
            check(result.error_code)?;
            let mut entries = result.configs.into_iter();
            let found = entries.find(|it| *it.name == *SEGMENT_MS).and_then(|it| {
                Some(SegmentMs {
                    value: it.value?.parse().ok()?,
                    is_own: it.config_source == TOPIC_SOURCE,
                })
            });
            let found = found.ok_or(ResponseError::InvalidConfig)?;
            match at_most.is_none_or(|most| found.value <= most) {
                true => Ok(found),
                false => Err(ResponseError::RequestTimedOut),
            }
        });
        described.await
    }

    /// `None` leaves it to the brokers' default.
    async fn set(&self, segment_ms: Option<i64>) -> Result<(), RequestError> {
        let config = AlterableConfig::default()
            .with_name(text(SEGMENT_MS))
            .with_config_operation(if segment_ms.is_some() { SET } else { DELETE })
            .with_value(segment_ms.map(|ms| text(&ms.to_string())));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(self.topic))
            .with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let route = Route::Any(self.topic.to_owned());
        let altered = self.brokers.ask(&route, 1, request, |answer| {
            check(only(answer.responses)?.error_code)
        });
        altered.await
    }
}
