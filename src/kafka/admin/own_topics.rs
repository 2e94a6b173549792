//! headgate's own topics: whether they are fit, making them, and telling one from its successor.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{Cluster, ClusterError, TIMEOUT, options};
use crate::kafka::routes::Brokers;
use crate::protocol::topic::OwnTopic;

/// Brokers hear of a new topic a moment after the controller has made it.
const NEW_TOPIC_TRIES: usize = 40;
const NEW_TOPIC_PAUSE: Duration = Duration::from_millis(50);

/// One of headgate's own topics, fit for use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnTopicInfo {
    pub partitions: u32,
    pub max_batch_bytes: usize,
    pub has_leaders: bool,
}

impl Cluster {
    /// Checks that one of headgate's topics keeps what is written to it.
    pub async fn inspect(&self, topic: &str, kind: OwnTopic) -> Result<OwnTopicInfo, ClusterError> {
        let settings = self.fetch_settings(topic).await?;
        if let Some(remedy) = kind.remedy(settings) {
            return Err(ClusterError::Expires {
                topic: topic.to_owned(),
                remedy,
            });
        }
        let leaders = self.metadata(topic).await?.leaders.unwrap_or_default();
        if leaders.is_empty() {
            return Err(ClusterError::NoSettings(topic.to_owned()));
        }
        Ok(OwnTopicInfo {
            partitions: leaders.len() as u32,
            max_batch_bytes: settings.max_batch_bytes,
            has_leaders: leaders.iter().all(|leader| *leader >= 0),
        })
    }

    /// As `inspect`, but creates the topic if it is missing.
    pub async fn ensure(&self, topic: &str, kind: OwnTopic) -> Result<OwnTopicInfo, ClusterError> {
        let mut info = self.inspect(topic, kind).await;
        if !self.is_embedded && matches!(info, Err(ClusterError::NoSettings(_))) {
            self.create(topic, kind).await?;
        }
        for _ in 0..NEW_TOPIC_TRIES {
            if !matches!(info, Err(ClusterError::NoSettings(_))) {
                break;
            }
            sleep(NEW_TOPIC_PAUSE).await;
            info = self.inspect(topic, kind).await;
        }
        info
    }

    /// Does nothing if it exists.
    pub async fn create(&self, topic: &str, kind: OwnTopic) -> Result<(), ClusterError> {
        if !self.versions.offers(ApiKey::CreateTopics) {
            let settings =
                (kind.created_with().iter()).map(|(name, value)| format!("{name}={value}"));
            let settings = Vec::from_iter(settings).join(", ");
            return match self.partitions(topic).await? {
                None => Err(ClusterError::NoCreateTopics(topic.to_owned(), settings)),
                Some(_) => Ok(()),
            };
        }
        let replicas = self.nodes(topic).await?.len().min(3) as i32;
        let mut request = NewTopic::new(topic, 1, TopicReplication::Fixed(replicas));
        request.config = kind.created_with().to_vec();
        match self
            .admin
            .current()
            .create_topics([&request], &options())
            .await?
            .pop()
        {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => {}
            Some(Err((_, code))) => return Err(ClusterError::NotCreated(topic.to_owned(), code)),
            _ => tracing::info!(topic, replicas, "created topic"),
        }
        Ok(())
    }

    /// As `ensure`, and returns the topic's id.
    pub async fn ensure_with_id(&self, topic: &str, kind: OwnTopic) -> Result<Uuid, ClusterError> {
        self.ensure(topic, kind).await?;
        for _ in 0..NEW_TOPIC_TRIES {
            if let Some(id) = self.topic_id(topic).await? {
                return Ok(id);
            }
            sleep(NEW_TOPIC_PAUSE).await;
        }
        Err(ClusterError::NoSettings(topic.to_owned()))
    }

    /// False for the embedded broker, whose topics create themselves and end with the process.
    pub fn has_topic_ids(&self) -> bool {
        !self.grants_every_right()
    }

    /// `None` if there is no such topic. Nil on a broker from before Kafka 2.8.
    pub async fn topic_id(&self, topic: &str) -> Result<Option<Uuid>, ClusterError> {
        if !self.has_topic_ids() {
            return Ok(Some(Uuid::nil()));
        }
        let asked = async {
            let mut known = self.asked_for_ids.lock().await;
            // They are put back only once they have answered, so that brokers may come and go.
            let brokers = match known.take() {
                Some(brokers) => brokers,
                None => self.brokers(topic).await?,
            };
            let found = brokers.topic(topic).await?;
            *known = Some(brokers);
            Ok(found.map(|it| it.id))
        };
        let timed_out = KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut);
        timeout(TIMEOUT, asked).await.or(Err(timed_out))?
    }

    /// For requests that rdkafka cannot make.
    pub async fn brokers(&self, any_topic: &str) -> Result<Brokers, ClusterError> {
        Ok(Brokers::new(
            self.nodes(any_topic).await?,
            self,
            &self.responses,
        ))
    }

    /// False too if this login may not ask, or no topic can have that name.
    pub async fn is_known_to_exist(&self, topic: &str) -> Result<bool, ClusterError> {
        use RDKafkaErrorCode::{InvalidTopic, TopicAuthorizationFailed};
        match self.partitions(topic).await {
            Err(ClusterError::Kafka(KafkaError::MetadataFetch(
                TopicAuthorizationFailed | InvalidTopic,
            ))) => Ok(false),
            found => Ok(found?.is_some()),
        }
    }

    /// Whether the topic is known to hold a record.
    pub async fn has_records(&self, topic: &str) -> Result<bool, ClusterError> {
        if self.is_known_to_exist(topic).await? {
            for partition in 0..self.partitions(topic).await?.unwrap_or(0) {
                if !self.offsets(topic, partition).await?.is_empty() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
