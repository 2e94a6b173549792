//! Asks the broker whether a client may write a topic, before headgate does anything on its behalf.
//!
//! A batch with no good record never meets the broker's own check. Without this one, anybody could
//! write dead letters and set baselines.
//!
//! A broker that reports no rights is sent a batch with no records, for a partition that no topic
//! has. Kafka and Redpanda check the right to the topic before they look for the partition.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{MetadataRequest, ProduceRequest};
use tokio::time::Instant;

use super::ProduceDriver;
use crate::kafka::routes::name;
use crate::protocol::ProduceError;
use crate::protocol::produce::RightsError;
use crate::wire::Batch;

/// The first Metadata version that reports authorized operations (KIP-430).
const METADATA_VERSION: i16 = 8;
const WRITE_BIT: i32 = 1 << 4;
/// What a broker sends when it does not report them.
const NOT_REPORTED: i32 = i32::MIN;
const NO_PARTITION: i32 = i32::MAX;
/// How long a right counts as current when headgate itself is about to write.
const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_OTHER_TOPICS: usize = 512;

enum Right {
    Granted,
    Refused(ResponseError),
    /// The broker's answer to an empty write, which it may have given before it looked at rights.
    Unproved(Option<ResponseError>),
}

/// What a connection has last asked about topics that were new to it.
#[derive(Default)]
pub struct LastQuestion {
    asked: Option<Instant>,
    topics: BTreeSet<Arc<str>>,
    errors: HashMap<Arc<str>, RightsError>,
}

impl LastQuestion {
    /// Whether a request would learn nothing newer by asking for itself.
    fn answers(&self, topics: &BTreeSet<Arc<str>>, arrived: Instant) -> bool {
        let is_answered = |topic| {
            self.topics.contains(topic)
                && !matches!(self.errors.get(topic), Some(RightsError::Unanswered(_)))
        };
        self.asked > Some(arrived) && topics.iter().all(is_answered)
    }
}

impl ProduceDriver<'_> {
    pub(super) async fn confirm_right(&self, topic: &Arc<str>) -> Result<(), ProduceError> {
        let unconfirmed = self.unconfirmed([topic].into_iter(), Some(FRESH_FOR));
        let mut errors = self.check_rights(unconfirmed, Some(FRESH_FOR)).await;
        errors.remove(topic).map_or(Ok(()), |it| Err(it.into()))
    }

    /// The topics that the broker must be asked about. With no `max_age`, a right is asked for once
    /// on a connection, since the broker checks each write again.
    pub(super) fn unconfirmed<'t>(
        &self,
        topics: impl Iterator<Item = &'t Arc<str>>,
        max_age: Option<Duration>,
    ) -> BTreeSet<Arc<str>> {
        let known = &self.state.lock().may_write;
        let is_known = |topic: &Arc<str>| {
            known
                .get(topic)
                .is_some_and(|asked| max_age.is_none_or(|age| asked.elapsed() < age))
        };
        topics.filter(|topic| !is_known(topic)).cloned().collect()
    }

    /// For topics that are new to the connection. One question is under way at a time, and it is
    /// also about the topics of the requests that wait for their turn to ask.
    pub(super) async fn check_first_rights(
        &self,
        topics: BTreeSet<Arc<str>>,
    ) -> HashMap<Arc<str>, RightsError> {
        let asking = self.state.lock().asking_rights.clone();
        let mut last = asking.lock().await;
        let own = self.unconfirmed(topics.iter(), None);
        let arrived = Instant::from_std(self.timing.arrived);
        if !own.is_empty() && !last.answers(&own, arrived) {
            let under_way = Vec::from_iter(self.connection.state.lock().order.topics().cloned());
            let others = self.unconfirmed(under_way.iter(), None).into_iter();
            let topics: BTreeSet<_> = others.take(MAX_OTHER_TOPICS).chain(own.clone()).collect();
            *last = LastQuestion {
                asked: Some(Instant::now()),
                errors: self.check_rights(topics.clone(), None).await,
                topics,
            };
        }
        let error_of = |topic: Arc<str>| last.errors.get(&topic).cloned().map(|it| (topic, it));
        own.into_iter().filter_map(error_of).collect()
    }

    /// Returns what stands in the way of each of these topics that cannot be written.
    async fn check_rights(
        &self,
        topics: BTreeSet<Arc<str>>,
        max_age: Option<Duration>,
    ) -> HashMap<Arc<str>, RightsError> {
        if topics.is_empty() {
            return HashMap::new();
        }
        let rights = match self.ask_rights(&topics).await {
            Ok(rights) => rights,
            Err(refusal) => {
                return topics
                    .into_iter()
                    .map(|topic| (topic, RightsError::Unanswered(refusal.clone())))
                    .collect();
            }
        };
        let mut errors = HashMap::new();
        for (topic, right) in rights {
            let may_write = &mut self.state.lock().may_write;
            may_write.remove(&topic);
            let error = match right {
                Right::Granted => {
                    may_write.insert(topic, Instant::now());
                    continue;
                }
                Right::Refused(error) => {
                    ProduceError::new(error, format!("the broker says {error} of this topic"))
                }
                // Good records meet the broker's own check.
                Right::Unproved(_) if max_age.is_none() => continue,
                Right::Unproved(answer) => ProduceError::try_again(format!(
                    "the broker does not tell whether this client may write the topic; it says {}",
                    answer.map_or("nothing".into(), |error| error.to_string())
                )),
            };
            errors.insert(topic, RightsError::Refused(error));
        }
        errors
    }

    async fn ask_rights(
        &self,
        topics: &BTreeSet<Arc<str>>,
    ) -> Result<Vec<(Arc<str>, Right)>, ProduceError> {
        let named = |topic: &Arc<str>| MetadataRequestTopic::default().with_name(Some(name(topic)));
        let request = |version| {
            MetadataRequest::default()
                .with_topics(Some(topics.iter().map(named).collect()))
                // Versions before 4 cannot say no to creation.
                .with_allow_auto_topic_creation(version < 4)
                .with_include_topic_authorized_operations(version >= METADATA_VERSION)
        };
        let response = self.call(METADATA_VERSION, request).await?;
        let found: HashMap<_, _> = response
            .topics
            .iter()
            .filter_map(|topic| Some((topic.name.as_ref()?.as_str(), topic)))
            .collect();

        let (mut rights, mut unreported) = (Vec::new(), Vec::new());
        for topic in topics {
            let told = found.get(&**topic).map(|found| {
                let error = ResponseError::try_from_code(found.error_code);
                (error, found.topic_authorized_operations)
            });
            let right = match told {
                None => Right::Refused(ResponseError::UnknownTopicOrPartition),
                Some((Some(error), _)) => Right::Refused(error),
                Some(_) if self.proxy.services.cluster.grants_every_right() => Right::Granted,
                Some((None, NOT_REPORTED)) => {
                    unreported.push(topic.clone());
                    continue;
                }
                Some((None, operations)) if operations & WRITE_BIT != 0 => Right::Granted,
                Some(_) => Right::Refused(ResponseError::TopicAuthorizationFailed),
            };
            rights.push((topic.clone(), right));
        }
        if !unreported.is_empty() {
            rights.extend(self.write_nothing(unreported).await?);
        }
        Ok(rights)
    }

    async fn write_nothing(
        &self,
        topics: Vec<Arc<str>>,
    ) -> Result<Vec<(Arc<str>, Right)>, ProduceError> {
        let nothing = |topic: &Arc<str>| {
            let partition = PartitionProduceData::default()
                .with_index(NO_PARTITION)
                .with_records(Some(Batch::empty()));
            (TopicProduceData::default().with_name(name(topic)))
                .with_partition_data(vec![partition])
        };
        let request = ProduceRequest::default()
            .with_acks(1)
            .with_timeout_ms(self.terms.timeout_ms)
            .with_topic_data(topics.iter().map(nothing).collect());
        let response = self.call(self.header.version, |_| request).await?;
        let answers: HashMap<_, _> = (response.responses.iter())
            .filter_map(|it| Some((it.name.as_str(), it.partition_responses.first()?.error_code)))
            .collect();
        let right = |topic: Arc<str>| {
            use ResponseError::*;
            let code = answers.get(&*topic).copied();
            let right = match code.and_then(ResponseError::try_from_code) {
                Some(UnknownTopicOrPartition | NotLeaderOrFollower) => Right::Granted,
                Some(error @ TopicAuthorizationFailed) => Right::Refused(error),
                other => Right::Unproved(other),
            };
            (topic, right)
        };
        Ok(topics.into_iter().map(right).collect())
    }
}
