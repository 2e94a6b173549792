//! Asks the brokers, under headgate's own identity, for what `kafka` judges. It creates nothing.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures_util::future::{join_all, select_ok};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{DescribeConfigsRequest, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::time::timeout;

use super::kafka::{Broker, Configs, Facts, Operation, Partition, Rights, Topic};
use crate::broker::{Cluster, Link, LinkError, Node, OwnTopic, own_header};
use crate::budget::Budget;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Gives room for the metadata of a million partitions.
const BUDGET_BYTES: usize = 512 << 20;
/// The first that reports authorized operations (KIP-430). Past 10 the cluster's are gone again.
const METADATA_VERSION: i16 = 8;
const CONFIGS_VERSION: i16 = 1;
const TOPICS_AT_ONCE: usize = 500;
const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const TOPIC_DENIED: i16 = 29;

pub struct Survey<'a> {
    cluster: &'a Cluster,
    link: Link,
}

impl<'a> Survey<'a> {
    pub async fn open(cluster: &'a Cluster, seeds: &[String]) -> Result<Self, LinkError> {
        let attempts = seeds.iter().map(|seed| Box::pin(Self::at(cluster, seed)));
        Ok(select_ok(attempts).await?.0)
    }

    async fn at(cluster: &'a Cluster, address: &str) -> Result<Self, LinkError> {
        let link = timeout(TIMEOUT, cluster.link(address)).await;
        let link = link.map_err(std::io::Error::from)??;
        Ok(Self { cluster, link })
    }

    /// The topics that headgate's identity may see.
    pub async fn topic_names(&mut self) -> Result<BTreeSet<String>, LinkError> {
        let topics = self.metadata(None).await?.topics;
        Ok(topics.iter().map(name).collect())
    }

    pub async fn rights_to(&mut self, topic: &str) -> Result<Rights, LinkError> {
        let topics = self
            .metadata(Some(&[topic.to_owned()].into()))
            .await?
            .topics;
        Ok(rights(
            topics
                .first()
                .map_or(0, |it| it.topic_authorized_operations),
        ))
    }

    pub async fn facts(
        &mut self,
        names: &BTreeSet<String>,
        own: impl Fn(&str) -> Option<OwnTopic>,
    ) -> Result<Facts, LinkError> {
        let metadata = self.metadata(Some(names)).await?;
        let mut configs = HashMap::new();
        for some in Vec::from_iter(names.iter().cloned()).chunks(TOPICS_AT_ONCE) {
            configs.extend(self.configs(TOPIC_RESOURCE, some).await?);
        }
        let mut topics = Vec::from_iter(metadata.topics.iter().map(|found| {
            let name = name(found);
            let configs = configs.remove(&name);
            // Without Describe a topic's rights are not reported, though DescribeConfigs may be one.
            let operations = match found.error_code == TOPIC_DENIED {
                true => i32::from(configs.is_some()) << Operation::DescribeConfigs as i32,
                false => found.topic_authorized_operations,
            };
            let partitions = found.partitions.iter().map(|it| Partition {
                has_leader: it.leader_id.0 >= 0,
                replicas: it.replica_nodes.len(),
                in_sync: it.isr_nodes.len(),
            });
            Topic {
                own: own(&name),
                rights: rights(operations),
                partitions: partitions.collect(),
                configs: configs.unwrap_or_default(),
                name,
            }
        }));
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        let nodes = metadata
            .brokers
            .iter()
            .map(|it| Node::new(it.node_id.0, &it.host, it.port));
        let mut brokers = join_all(nodes.map(|node| broker(self.cluster, node))).await;
        brokers.sort_by_key(|it| it.id);
        Ok(Facts {
            brokers,
            topics,
            cluster_rights: rights(metadata.cluster_authorized_operations),
        })
    }

    async fn metadata(
        &mut self,
        names: Option<&BTreeSet<String>>,
    ) -> Result<MetadataResponse, LinkError> {
        let named = |name: &String| {
            MetadataRequestTopic::default().with_name(Some(StrBytes::from(name.clone()).into()))
        };
        self.call(METADATA_VERSION, |version| {
            let with_rights = names.is_some() && version >= METADATA_VERSION;
            MetadataRequest::default()
                .with_topics(names.map(|names| names.iter().map(named).collect()))
                .with_allow_auto_topic_creation(false)
                .with_include_topic_authorized_operations(with_rights)
                .with_include_cluster_authorized_operations(with_rights)
        })
        .await
    }

    /// Leaves out the topics whose settings headgate may not read.
    async fn configs(
        &mut self,
        kind: i8,
        names: &[String],
    ) -> Result<HashMap<String, Configs>, LinkError> {
        if !self.cluster.has_admin_api() {
            return Ok(HashMap::new());
        }
        let resources = names.iter().map(|name| {
            DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(name.clone().into())
                .with_configuration_keys(None)
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        let results = self.call(CONFIGS_VERSION, |_| request).await?.results;
        let allowed = results
            .into_iter()
            .filter(|it| it.error_code != TOPIC_DENIED);
        let described = allowed.map(|result| {
            let entries = result.configs.into_iter();
            let entries =
                entries.filter_map(|it| Some((it.name.to_string(), it.value?.to_string())));
            (result.resource_name.to_string(), entries.collect())
        });
        Ok(described.collect())
    }

    async fn call<R: Request>(
        &mut self,
        version: i16,
        body: impl FnOnce(i16) -> R,
    ) -> Result<R::Response, LinkError> {
        let header = own_header();
        let pool = Budget::new(BUDGET_BYTES).responses;
        let answer = timeout(
            TIMEOUT,
            self.link.call_within(&pool, &header, version, body),
        )
        .await;
        Ok(answer.map_err(std::io::Error::from)??.0)
    }
}

/// Only a broker itself describes its settings.
async fn broker(cluster: &Cluster, Node { id, address }: Node) -> Broker {
    let asking = async {
        let mut survey = Survey::at(cluster, &address).await?;
        survey.configs(BROKER_RESOURCE, &[id.to_string()]).await
    };
    let answer = asking.await;
    Broker {
        id,
        address,
        failure: answer.as_ref().err().map(LinkError::to_string),
        configs: answer
            .into_iter()
            .flat_map(HashMap::into_values)
            .next()
            .unwrap_or_default(),
    }
}

fn name(topic: &MetadataResponseTopic) -> String {
    topic.name.as_ref().map_or("", |it| it.as_str()).to_owned()
}

fn rights(operations: i32) -> Rights {
    Rights(Some(operations).filter(|it| *it != i32::MIN))
}
