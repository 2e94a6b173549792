//! Asks the broker whether a client may write a topic, before headgate does anything on its behalf.
//!
//! A batch with no good record never meets the broker's own check. Without this one, anybody could
//! write dead letters and set baselines.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::ProduceDriver;
use crate::protocol::ProduceError;
use crate::protocol::produce::RightsError;

/// The first Metadata version that reports authorized operations (KIP-430).
const METADATA_VERSION: i16 = 8;
const WRITE_BIT: i32 = 1 << 4;
/// What a broker sends when it does not report them.
const NOT_REPORTED: i32 = i32::MIN;
/// How long a right counts as current when headgate itself is about to write.
const FRESH_FOR: Duration = Duration::from_secs(1);

impl ProduceDriver<'_> {
    pub(super) async fn confirm_right(&mut self, topic: &Arc<str>) -> Result<(), ProduceError> {
        self.check_rights([topic].into_iter(), Some(FRESH_FOR))
            .await
            .remove(topic)
            .map_or(Ok(()), |error| Err(error.into()))
    }

    /// Returns what stands in the way of each topic that cannot be written. With no `max_age`, a
    /// right is asked for once on a connection, since the broker checks each write again.
    pub(super) async fn check_rights(
        &mut self,
        topics: impl Iterator<Item = &Arc<str>>,
        max_age: Option<Duration>,
    ) -> HashMap<Arc<str>, RightsError> {
        let known = &self.state.may_write;
        let is_known = |topic: &Arc<str>| {
            known
                .get(topic)
                .is_some_and(|asked| max_age.is_none_or(|age| asked.elapsed() < age))
        };
        let topics: BTreeSet<_> = topics.filter(|topic| !is_known(topic)).cloned().collect();
        if topics.is_empty() {
            return HashMap::new();
        }
        let named = |topic: &Arc<str>| {
            MetadataRequestTopic::default()
                .with_name(Some(StrBytes::from(topic.to_string()).into()))
        };
        let request = |version| {
            MetadataRequest::default()
                .with_topics(Some(topics.iter().map(named).collect()))
                // Versions before 4 cannot say no to creation.
                .with_allow_auto_topic_creation(version < 4)
                .with_include_topic_authorized_operations(version >= METADATA_VERSION)
        };
        let response = match self.call(METADATA_VERSION, request).await {
            Ok(response) => response,
            Err(refusal) => {
                return topics
                    .into_iter()
                    .map(|topic| (topic, RightsError::Unanswered(refusal.clone())))
                    .collect();
            }
        };
        let found: HashMap<_, _> = response
            .topics
            .iter()
            .filter_map(|topic| Some((topic.name.as_ref()?.as_str(), topic)))
            .collect();

        let mut errors = HashMap::new();
        for topic in topics {
            let error =
                found
                    .get(&*topic)
                    .map_or(Some(ResponseError::UnknownTopicOrPartition), |found| {
                        let operations = found.topic_authorized_operations;
                        let denied = operations != NOT_REPORTED && operations & WRITE_BIT == 0;
                        ResponseError::try_from_code(found.error_code)
                            .or(denied.then_some(ResponseError::TopicAuthorizationFailed))
                    });
            let may_write = &mut self.state.may_write;
            match error {
                None => drop(may_write.insert(topic, Instant::now())),
                Some(error) => {
                    may_write.remove(&topic);
                    errors.insert(
                        topic,
                        RightsError::Refused(ProduceError::new(
                            error,
                            format!("the broker says {error} of this topic"),
                        )),
                    );
                }
            }
        }
        errors
    }
}
