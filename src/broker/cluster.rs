//! What headgate asks the cluster under its own identity: brokers, topics and their settings.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use lru::LruCache;
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use tokio::time::{sleep, timeout};

use super::topic::{OwnTopic, TopicSettings};
use super::{Access, Link, LinkError};
use crate::budget::Pool;

const TIMEOUT: Duration = Duration::from_secs(5);
const REMEMBERED_TOPICS: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("no broker answers at {0}: {1}")]
    Unreachable(String, LinkError),
    #[error("Kafka does not answer: {0}")]
    Kafka(#[from] KafkaError),
    #[error(
        "the settings of topic `{0}` cannot be read; it is missing, or headgate may not DescribeConfigs on it"
    )]
    NoSettings(String),
    #[error("topic `{0}` is missing and cannot be created: {1}")]
    NotCreated(String, RDKafkaErrorCode),
    #[error("topic `{topic}` has settings that would expire its records; set {remedy}")]
    Expires { topic: String, remedy: &'static str },
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: i32,
    /// `host:port`, with an IPv6 host in brackets.
    pub address: String,
}

impl Node {
    pub fn new(id: i32, host: &str, port: i32) -> Self {
        let bare_ipv6 = host.contains(':') && !host.starts_with('[');
        Self {
            id,
            address: if bare_ipv6 {
                format!("[{host}]:{port}")
            } else {
                format!("{host}:{port}")
            },
        }
    }
}

/// One of headgate's own topics, fit for use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub partitions: u32,
    pub max_batch_bytes: usize,
    pub has_leaders: bool,
}

pub struct Cluster {
    access: Arc<Access>,
    responses: Pool,
    config: ClientConfig,
    admin: Arc<AdminClient<DefaultClientContext>>,
    /// False for a broker with no CreateTopics or DescribeConfigs, such as the embedded one.
    has_admin_api: bool,
    max_message_bytes: Option<usize>,
    settings: Mutex<LruCache<String, TopicSettings>>,
}

impl Cluster {
    pub async fn connect(
        access: Arc<Access>,
        max_message_bytes: Option<usize>,
        responses: &Pool,
    ) -> Result<Self, ClusterError> {
        let seeds = &access.seeds;
        let probes = seeds
            .iter()
            .map(|seed| Box::pin(has_admin_api(&access, seed, responses)));
        let (has_admin_api, _) = futures_util::future::select_ok(probes)
            .await
            .map_err(|error| ClusterError::Unreachable(seeds.join(","), error))?;
        if !has_admin_api {
            tracing::info!(
                "this broker has no admin API: topics create themselves, Kafka's default settings are assumed, \
                 and rights are taken as granted"
            );
        }
        let mut config = access.client_config();
        config
            .set("client.id", "headgate")
            // A topic that created itself would get the broker's default retention.
            .set("allow.auto.create.topics", (!has_admin_api).to_string())
            .set("enable.metrics.push", "false")
            .set("socket.nagle.disable", "true")
            .set("reconnect.backoff.max.ms", "1000");
        let admin = Arc::new(config.create()?);
        Ok(Self {
            access,
            responses: responses.clone(),
            config,
            admin,
            has_admin_api,
            max_message_bytes,
            settings: Mutex::new(LruCache::sparse(REMEMBERED_TOPICS)),
        })
    }

    /// The settings that all of headgate's own clients share.
    pub fn client_config(&self) -> ClientConfig {
        self.config.clone()
    }

    pub fn access(&self) -> &Arc<Access> {
        &self.access
    }

    /// A raw connection under headgate's own identity.
    pub async fn link(&self, address: &str) -> Result<Link, LinkError> {
        self.access.link(address, &self.responses).await
    }

    pub fn has_admin_api(&self) -> bool {
        self.has_admin_api
    }

    /// What was last heard of a topic, or else Kafka's defaults. The broker's refusal of a batch
    /// shows when that is wrong, so ordinary traffic never waits for `ask`.
    pub fn known(&self, topic: &str) -> TopicSettings {
        let known = self.settings.lock().get(topic).copied();
        known.unwrap_or_else(|| self.capped(TopicSettings::ASSUMED))
    }

    /// Asks about a topic that has never been asked about, and settles for the defaults if that fails.
    pub async fn meet(&self, topic: &str, patience: Duration) {
        if !self.settings.lock().contains(topic)
            && !matches!(timeout(patience, self.ask(topic)).await, Ok(Ok(_)))
        {
            self.settings
                .lock()
                .get_or_insert(topic.to_owned(), || self.capped(TopicSettings::ASSUMED));
        }
    }

    pub async fn ask(&self, topic: &str) -> Result<TopicSettings, ClusterError> {
        let settings = self.capped(self.describe(topic).await?);
        self.settings.lock().put(topic.to_owned(), settings);
        Ok(settings)
    }

    fn capped(&self, settings: TopicSettings) -> TopicSettings {
        TopicSettings {
            max_batch_bytes: settings
                .max_batch_bytes
                .min(self.max_message_bytes.unwrap_or(usize::MAX)),
            ..settings
        }
    }

    async fn describe(&self, topic: &str) -> Result<TopicSettings, ClusterError> {
        if !self.has_admin_api {
            let max_batch_bytes = self
                .max_message_bytes
                .unwrap_or(TopicSettings::ASSUMED.max_batch_bytes);
            return Ok(TopicSettings {
                max_batch_bytes,
                ..TopicSettings::ASSUMED
            });
        }
        let described = self
            .admin
            .describe_configs([&ResourceSpecifier::Topic(topic)], &options())
            .await?;
        // rdkafka reports a topic's own error only as an empty list of settings.
        let resource = described.into_iter().flatten().next();
        resource
            .and_then(|resource| TopicSettings::read(|name| resource.get(name)?.value.as_deref()))
            .ok_or_else(|| ClusterError::NoSettings(topic.to_owned()))
    }

    async fn metadata(&self, topic: &str) -> Result<Metadata, KafkaError> {
        let topic = topic.to_owned();
        self.blocking(move |client| client.fetch_metadata(Some(&topic), TIMEOUT))
            .await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&Client) -> Result<T, KafkaError> + Send + 'static,
    ) -> Result<T, KafkaError> {
        let admin = self.admin.clone();
        tokio::task::spawn_blocking(move || ask(admin.inner()))
            .await
            .unwrap_or(Err(KafkaError::Canceled))
    }

    pub async fn id(&self) -> Result<String, ClusterError> {
        let timed_out = KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut);
        Ok(self
            .blocking(|client| client.fetch_cluster_id(TIMEOUT).ok_or(timed_out))
            .await?)
    }

    /// How many partitions a topic has, or `None` if the cluster says that there is no such topic.
    pub async fn partitions(&self, topic: &str) -> Result<Option<i32>, ClusterError> {
        let metadata = self.metadata(topic).await?;
        let found = metadata
            .topics()
            .first()
            .ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::BadMessage))?;
        match found.error().map(RDKafkaErrorCode::from) {
            None => Ok(Some(found.partitions().len() as i32)),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
            Some(code) => Err(KafkaError::MetadataFetch(code).into()),
        }
    }

    /// The live brokers. Metadata is always about some topic, or else about all.
    pub async fn nodes(&self, any_topic: &str) -> Result<Vec<Node>, ClusterError> {
        let metadata = self.metadata(any_topic).await?;
        Ok(metadata
            .brokers()
            .iter()
            .map(|broker| Node::new(broker.id(), broker.host(), broker.port()))
            .collect())
    }

    /// Checks that one of headgate's topics keeps what is written to it.
    pub async fn inspect(&self, topic: &str, kind: OwnTopic) -> Result<Layout, ClusterError> {
        let settings = self.ask(topic).await?;
        if let Some(remedy) = kind.remedy(settings) {
            return Err(ClusterError::Expires {
                topic: topic.to_owned(),
                remedy,
            });
        }
        let metadata = self.metadata(topic).await?;
        let partitions = metadata
            .topics()
            .first()
            .map(|topic| topic.partitions())
            .filter(|list| !list.is_empty());
        let partitions = partitions.ok_or_else(|| ClusterError::NoSettings(topic.to_owned()))?;
        Ok(Layout {
            partitions: partitions.len() as u32,
            max_batch_bytes: settings.max_batch_bytes,
            has_leaders: partitions.iter().all(|partition| partition.leader() >= 0),
        })
    }

    /// As `inspect`, but creates the topic if it is missing.
    pub async fn ensure(&self, topic: &str, kind: OwnTopic) -> Result<Layout, ClusterError> {
        let mut layout = self.inspect(topic, kind).await;
        if self.has_admin_api && matches!(layout, Err(ClusterError::NoSettings(_))) {
            self.create(topic, kind).await?;
        }
        // Brokers hear of a new topic a moment after the controller has made it.
        for _ in 0..40 {
            if !matches!(layout, Err(ClusterError::NoSettings(_))) {
                break;
            }
            sleep(Duration::from_millis(50)).await;
            layout = self.inspect(topic, kind).await;
        }
        layout
    }

    async fn create(&self, topic: &str, kind: OwnTopic) -> Result<(), ClusterError> {
        let replicas = self.nodes(topic).await?.len().min(3) as i32;
        let mut request = NewTopic::new(topic, 1, TopicReplication::Fixed(replicas));
        request.config = kind.created_with().to_vec();
        match self
            .admin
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
}

fn options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(TIMEOUT))
        .operation_timeout(Some(TIMEOUT))
}

async fn has_admin_api(access: &Access, seed: &str, responses: &Pool) -> Result<bool, LinkError> {
    let link = timeout(2 * TIMEOUT, access.probe(seed, responses)).await;
    let link = link.map_err(std::io::Error::from)??;
    let needed = [ApiKey::CreateTopics, ApiKey::DescribeConfigs];
    Ok(needed.into_iter().all(|api| link.versions.offers(api)))
}
