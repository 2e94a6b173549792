//! What headgate asks the cluster under its own identity: brokers, topics and their settings.

mod one_broker;
mod own_topics;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::{ApiKey, MetadataRequest};
use lru::LruCache;
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tokio::time::timeout;

pub use self::one_broker::{Configs, OneBroker};
pub use self::own_topics::OwnTopicInfo;
#[cfg(test)]
use super::in_memory::Process;
use super::own_client::SharedClient;
use super::rdkafka_client::RdkafkaClient;
use super::routes::{Brokers, RequestError};
use super::{Access, LinkError, Node, own_header};
use crate::budget::Pool;
use crate::format::state::own_topics::in_use_topic;
use crate::protocol::topic::{Loss, TopicSettings};
use crate::protocol::versions::BrokerVersions;
use crate::wire::Codec;

const TIMEOUT: Duration = Duration::from_secs(5);
const OFFSETS_TIMEOUT: Duration = Duration::from_secs(15);
const DELETE_TIMEOUT: Duration = Duration::from_secs(60);
const REMEMBERED_TOPICS: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();
/// How the cluster id of librdkafka's mock broker begins.
const EMBEDDED_ID: &str = "mockCluster";

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("no broker answers at {0}: {1}")]
    Unreachable(String, LinkError),
    #[error("topic `{0}` cannot be read: {1}")]
    Unreadable(String, KafkaError),
    #[error("topic `{0}` cannot be read to its end: its brokers have gone quiet")]
    Stalled(String),
    #[error("Kafka does not answer: {0}")]
    Kafka(#[from] KafkaError),
    #[error(
        "the settings of topic `{0}` cannot be read; it is missing, or headgate may not DescribeConfigs on it"
    )]
    NoSettings(String),
    #[error(
        "the brokers have no DescribeConfigs, so headgate cannot prove that topic `{0}` keeps its records; it does not run on this cluster"
    )]
    NoDescribeConfigs(String),
    #[error("topic `{0}` is missing and the brokers have no CreateTopics; create it with {1}")]
    NoCreateTopics(String, String),
    #[error("partition {1} of `{0}` cannot be trimmed: {2}")]
    NotTrimmed(String, i32, KafkaError),
    #[error("topic `{0}` is missing and cannot be created: {1}")]
    NotCreated(String, RDKafkaErrorCode),
    #[error("topic `{topic}` has settings that would expire its records; set {remedy}")]
    Expires { topic: String, remedy: &'static str },
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(
        "the state topic `{0}` {1}, so baselines, pending changes, stored policies and the built-in registry's schemas are lost; restore them with `headgate state import FILE`, or go on without them with `headgate state accept-loss`"
    )]
    StateLost(String, Loss),
    #[error(
        "the dead-letter topic `{0}` {1}, so the dead letters that waited in it are lost; put a copy of it back if you have one, and then run `headgate state accept-loss`"
    )]
    DeadLettersLost(String, Loss),
}

struct Metadata {
    nodes: Vec<Node>,
    /// The leader of each of the topic's partitions, which is negative if there is none.
    leaders: Result<Vec<i32>, RDKafkaErrorCode>,
}

/// A clone shares the client and what is known of topics.
#[derive(Clone)]
pub struct Cluster {
    access: Arc<Access>,
    responses: Pool,
    config: ClientConfig,
    admin: RdkafkaClient<Arc<SharedClient<AdminClient<DefaultClientContext>>>>,
    /// Those of the first broker that answered.
    versions: Arc<BrokerVersions>,
    is_embedded: bool,
    max_message_bytes: Option<usize>,
    settings: Arc<Mutex<LruCache<String, TopicSettings>>>,
    /// The connections that last told a topic's id.
    asked_for_ids: Arc<tokio::sync::Mutex<Option<Brokers>>>,
}

impl Cluster {
    pub async fn connect(
        access: Arc<Access>,
        max_message_bytes: Option<usize>,
        responses: &Pool,
    ) -> Result<Self, ClusterError> {
        let cluster = |config, admin, versions, is_embedded| Self {
            access: access.clone(),
            responses: responses.clone(),
            config,
            admin,
            versions: Arc::new(versions),
            is_embedded,
            max_message_bytes,
            settings: Arc::new(Mutex::new(LruCache::sparse(REMEMBERED_TOPICS))),
            asked_for_ids: Arc::default(),
        };
        #[cfg(test)]
        if let Some(process) = &access.in_memory {
            let admin = RdkafkaClient::InMemory(process.clone());
            return Ok(cluster(
                ClientConfig::new(),
                admin,
                BrokerVersions::default(),
                false,
            ));
        }
        let seeds = &access.seeds;
        let probes = seeds
            .iter()
            .map(|seed| Box::pin(introduce(&access, seed, responses)));
        let ((versions, is_embedded), _) = futures_util::future::select_ok(probes)
            .await
            .map_err(|error| ClusterError::Unreachable(seeds.join(","), error))?;
        if is_embedded {
            tracing::info!(
                "this is librdkafka's mock broker: topics create themselves, Kafka's default settings are assumed, \
                 and rights are taken as granted"
            );
        }
        let mut config = access.client_config();
        config
            .set("client.id", "headgate")
            // A topic that created itself would get the broker's default retention.
            .set("allow.auto.create.topics", is_embedded.to_string())
            .set("enable.metrics.push", "false")
            .set("socket.nagle.disable", "true")
            .set("reconnect.backoff.max.ms", "1000");
        // For `offsets`, which must see past an open transaction.
        let mut for_admin = config.clone();
        for_admin.set("isolation.level", "read_uncommitted");
        let admin = RdkafkaClient::Real(Arc::new(SharedClient::new(&access, for_admin)?));
        Ok(cluster(config, admin, versions, is_embedded))
    }

    /// The settings that all of headgate's own clients share.
    pub fn client_config(&self) -> ClientConfig {
        self.config.clone()
    }

    pub fn access(&self) -> &Arc<Access> {
        &self.access
    }

    pub fn versions(&self) -> &BrokerVersions {
        &self.versions
    }

    /// Whether it is librdkafka's mock broker, which the demo embeds. That one has neither settings
    /// nor rights. Of any other broker, nothing is assumed because an API is missing.
    pub fn is_embedded(&self) -> bool {
        self.is_embedded
    }

    pub fn grants_every_right(&self) -> bool {
        #[cfg(test)]
        if self.access.in_memory.is_some() {
            return true;
        }
        self.is_embedded
    }

    /// What was last heard of a topic, or else Kafka's defaults. The broker's refusal of a batch
    /// shows when that is wrong, so ordinary traffic never waits for `fetch_settings`.
    pub fn cached_settings(&self, topic: &str) -> TopicSettings {
        (self.known_settings(topic)).unwrap_or_else(|| self.capped(TopicSettings::ASSUMED))
    }

    pub fn known_settings(&self, topic: &str) -> Option<TopicSettings> {
        self.settings.lock().get(topic).copied()
    }

    /// Asks about a topic that has never been asked about, and settles for the defaults if that
    /// fails.
    pub async fn settings_or_fetch(&self, topic: &str, within: Duration) {
        if !self.settings.lock().contains(topic)
            && !matches!(timeout(within, self.fetch_settings(topic)).await, Ok(Ok(_)))
        {
            self.settings
                .lock()
                .get_or_insert(topic.to_owned(), || self.capped(TopicSettings::ASSUMED));
        }
    }

    pub async fn fetch_settings(&self, topic: &str) -> Result<TopicSettings, ClusterError> {
        let settings = self.capped(self.describe(topic).await?);
        self.settings.lock().put(topic.to_owned(), settings);
        Ok(settings)
    }

    fn capped(&self, mut settings: TopicSettings) -> TopicSettings {
        settings.stores_uncompressed |= self.access.codec == Some(Codec::None);
        let cap = self.max_message_bytes.unwrap_or(usize::MAX);
        settings.with_max_batch_bytes(settings.max_batch_bytes.min(cap))
    }

    async fn describe(&self, topic: &str) -> Result<TopicSettings, ClusterError> {
        if self.is_embedded {
            let max_batch_bytes = self
                .max_message_bytes
                .unwrap_or(TopicSettings::ASSUMED.max_batch_bytes);
            return Ok(TopicSettings::ASSUMED.with_max_batch_bytes(max_batch_bytes));
        }
        #[cfg(test)]
        if let RdkafkaClient::InMemory(process) = &self.admin {
            let settings = process.settings(topic).await;
            return settings.ok_or_else(|| ClusterError::NoSettings(topic.to_owned()));
        }
        if !self.versions.offers(ApiKey::DescribeConfigs) {
            return Err(ClusterError::NoDescribeConfigs(topic.to_owned()));
        }
        let described = self
            .admin
            .current()
            .describe_configs([&ResourceSpecifier::Topic(topic)], &options())
            .await?;
        // rdkafka reports a topic's own error only as an empty list of settings.
        let resource = described.into_iter().flatten().next();
        resource
            .and_then(|resource| TopicSettings::read(|name| resource.get(name)?.value.as_deref()))
            .ok_or_else(|| ClusterError::NoSettings(topic.to_owned()))
    }

    async fn metadata(&self, topic: &str) -> Result<Metadata, KafkaError> {
        #[cfg(test)]
        if let RdkafkaClient::InMemory(process) = &self.admin {
            let leaders = process.partitions(topic).await.map(|count| vec![0; count]);
            return Ok(Metadata {
                nodes: vec![Process::node()],
                leaders: leaders.ok_or(RDKafkaErrorCode::UnknownTopicOrPartition),
            });
        }
        let topic = topic.to_owned();
        let answer = self.blocking(move |client| client.fetch_metadata(Some(&topic), TIMEOUT));
        let answer = answer.await?;
        let found = answer.topics().first().ok_or(RDKafkaErrorCode::BadMessage);
        Ok(Metadata {
            nodes: (answer.brokers().iter())
                .map(|broker| Node::new(broker.id(), broker.host(), broker.port()))
                .collect(),
            leaders: found.and_then(|topic| match topic.error() {
                None => Ok(topic.partitions().iter().map(|it| it.leader()).collect()),
                Some(error) => Err(error.into()),
            }),
        })
    }

    async fn blocking<T: Send + 'static>(
        &self,
        fetch_settings: impl FnOnce(&Client) -> Result<T, KafkaError> + Send + 'static,
    ) -> Result<T, KafkaError> {
        let admin = self.admin.current();
        tokio::task::spawn_blocking(move || fetch_settings(admin.inner()))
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
        match self.metadata(topic).await?.leaders {
            Ok(leaders) => Ok(Some(leaders.len() as i32)),
            Err(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
            Err(code) => Err(KafkaError::MetadataFetch(code).into()),
        }
    }

    /// The offsets that a partition holds now, open transactions included.
    pub async fn offsets(&self, topic: &str, partition: i32) -> Result<Range<i64>, KafkaError> {
        #[cfg(test)]
        if let RdkafkaClient::InMemory(process) = &self.admin {
            return Ok(process.offsets(topic, partition).await);
        }
        let topic = topic.to_owned();
        let held = self
            .blocking(move |client| client.fetch_watermarks(&topic, partition, OFFSETS_TIMEOUT));
        held.await.map(|(start, end)| start..end)
    }

    pub async fn delete_before(
        &self,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> Result<(), ClusterError> {
        #[cfg(test)]
        if let RdkafkaClient::InMemory(process) = &self.admin {
            process.delete_before(topic, partition, offset).await;
            return Ok(());
        }
        let delete = async {
            let mut cut = TopicPartitionList::new();
            cut.add_partition_offset(topic, partition, Offset::Offset(offset))?;
            let within = Some(DELETE_TIMEOUT);
            let options = AdminOptions::new()
                .request_timeout(within)
                .operation_timeout(within);
            let starts = self.admin.current().delete_records(&cut, &options).await?;
            starts.elements().iter().try_for_each(|start| start.error())
        };
        delete
            .await
            .map_err(|error| ClusterError::NotTrimmed(topic.to_owned(), partition, error))
    }

    /// Why a topic that a broker does not know may exist all the same, or `None` if it is proved
    /// not to. A broker answers from a copy of the metadata, which can lag. Only the controller can
    /// tell, and it does so when it is asked whether the topic could be created.
    pub async fn doubt_that_missing(
        &self,
        topic: &str,
    ) -> Result<Option<RDKafkaErrorCode>, ClusterError> {
        use RDKafkaErrorCode::{InvalidReplicationFactor, PolicyViolation};
        let request = NewTopic::new(topic, 1, TopicReplication::Fixed(1));
        let answers = self
            .admin
            .current()
            .create_topics([&request], &options().validate_only(true))
            .await;
        Ok(match answers?.pop() {
            // The controller looks for the name before it looks at anything else.
            Some(Ok(_) | Err((_, InvalidReplicationFactor | PolicyViolation))) => None,
            Some(Err((_, code))) => Some(code),
            None => Some(RDKafkaErrorCode::BadMessage),
        })
    }

    /// The most partitions that any live broker knows a topic to have.
    pub async fn most_partitions(&self, topic: &str) -> Result<usize, ClusterError> {
        let (names, mut most) = ([topic.to_owned()].into(), 0);
        for Node { address, .. } in self.nodes(topic).await? {
            let asked = async {
                OneBroker::at(self, &address)
                    .await?
                    .metadata(Some(&names))
                    .await
            };
            let answer = asked
                .await
                .map_err(|error| ClusterError::Unreachable(address.clone(), error))?;
            most = answer
                .topics
                .iter()
                .map(|it| it.partitions.len())
                .fold(most, usize::max);
        }
        Ok(most)
    }

    /// Every topic that this login may see, apart from Kafka's own and the in-use topic.
    pub async fn topic_names(&self, state_topic: &str) -> Result<Vec<String>, ClusterError> {
        let mut names = Err(ClusterError::Stalled(state_topic.to_owned()));
        for Node { address, .. } in self.nodes(state_topic).await? {
            let asked = async { OneBroker::at(self, &address).await?.metadata(None).await };
            match asked.await {
                Ok(answer) => {
                    let topics = answer.topics.into_iter().filter(|it| !it.is_internal);
                    let names = topics.filter_map(|it| Some(it.name?.to_string()));
                    let in_use = in_use_topic(state_topic);
                    return Ok(names.filter(|it| *it != in_use).collect());
                }
                Err(error) => names = Err(ClusterError::Unreachable(address, error)),
            }
        }
        names
    }

    /// The live brokers. Metadata is always about some topic, or else about all.
    pub async fn nodes(&self, any_topic: &str) -> Result<Vec<Node>, ClusterError> {
        Ok(self.metadata(any_topic).await?.nodes)
    }
}

fn options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(TIMEOUT))
        .operation_timeout(Some(TIMEOUT))
}

/// What a broker speaks, and whether it is the embedded one.
async fn introduce(
    access: &Access,
    seed: &str,
    responses: &Pool,
) -> Result<(BrokerVersions, bool), LinkError> {
    let asked = async {
        let mut link = access.probe(seed, responses).await?;
        if link.versions.offers(ApiKey::DescribeConfigs) {
            return Ok((link.versions, false));
        }
        let no_topics = |_| MetadataRequest::default().with_topics(Some(Vec::new()));
        let id = link.call(&own_header(), 4, no_topics).await?.cluster_id;
        let is_embedded = id.is_some_and(|id| id.starts_with(EMBEDDED_ID));
        Ok((link.versions, is_embedded))
    };
    (timeout(2 * TIMEOUT, asked).await).map_err(std::io::Error::from)?
}
