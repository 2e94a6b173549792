//! Asks the brokers, under headgate's own identity, for what `kafka` judges. It creates nothing.

use std::collections::{BTreeSet, HashMap};

use futures_util::future::{join_all, select_ok};
use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;

use super::kafka::{Broker, Facts, Operation, Partition, Rights, TopicFacts};
use super::schema_history::History;
use crate::kafka::{Cluster, LinkError, Node, OneBroker, OwnTopic};

const TOPICS_AT_ONCE: usize = 500;

pub struct Survey<'a> {
    cluster: &'a Cluster,
    seed: OneBroker,
}

impl<'a> Survey<'a> {
    pub async fn open(cluster: &'a Cluster, seeds: &[String]) -> Result<Self, LinkError> {
        let attempts = seeds
            .iter()
            .map(|seed| Box::pin(OneBroker::at(cluster, seed)));
        let (seed, _) = select_ok(attempts).await?;
        Ok(Self { cluster, seed })
    }

    /// The topics that headgate's identity may see.
    pub async fn topic_names(&mut self) -> Result<BTreeSet<String>, LinkError> {
        let topics = self.seed.metadata(None).await?.topics;
        Ok(topics.iter().map(name).collect())
    }

    pub async fn rights_to(&mut self, topic: &str) -> Result<Rights, LinkError> {
        let topics = self
            .seed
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
        let metadata = self.seed.metadata(Some(names)).await?;
        let topics = self.topics(&metadata.topics, own).await?;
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

    pub async fn histories(&mut self, names: &BTreeSet<String>) -> Result<Vec<History>, LinkError> {
        let metadata = self.seed.metadata(Some(names)).await?;
        let mut histories = Vec::new();
        for topic in self.topics(&metadata.topics, |_| None).await? {
            let held = match topic.partitions.is_empty() {
                true => None,
                false => self.cluster.offsets(&topic.name, 0).await.ok(),
            };
            let start = held.map(|it| it.start);
            histories.push(History { topic, start });
        }
        Ok(histories)
    }

    async fn topics(
        &mut self,
        found: &[MetadataResponseTopic],
        own: impl Fn(&str) -> Option<OwnTopic>,
    ) -> Result<Vec<TopicFacts>, LinkError> {
        let mut configs = HashMap::new();
        for some in Vec::from_iter(found.iter().map(name)).chunks(TOPICS_AT_ONCE) {
            configs.extend(self.seed.topic_configs(some).await?);
        }
        let mut topics = Vec::from_iter(found.iter().map(|found| {
            let name = name(found);
            let configs = configs.remove(&name);
            // Without Describe a topic's rights are not reported, though DescribeConfigs may be
            // one.
            let operations = match found.error_code == TopicAuthorizationFailed.code() {
                true => i32::from(configs.is_some()) << Operation::DescribeConfigs as i32,
                false => found.topic_authorized_operations,
            };
            let partitions = found.partitions.iter().map(|it| Partition {
                has_leader: it.leader_id.0 >= 0,
                replicas: it.replica_nodes.len(),
                in_sync: it.isr_nodes.len(),
            });
            TopicFacts {
                own: own(&name),
                rights: rights(operations),
                partitions: partitions.collect(),
                configs: configs.unwrap_or_default(),
                name,
            }
        }));
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }
}

async fn broker(cluster: &Cluster, Node { id, address }: Node) -> Broker {
    let answer = async {
        OneBroker::at(cluster, &address)
            .await?
            .own_configs(id)
            .await
    }
    .await;
    Broker {
        id,
        address,
        failure: answer.as_ref().err().map(LinkError::to_string),
        configs: answer.unwrap_or_default(),
    }
}

fn name(topic: &MetadataResponseTopic) -> String {
    topic.name.as_ref().map_or("", |it| it.as_str()).to_owned()
}

fn rights(operations: i32) -> Rights {
    Rights(Some(operations).filter(|it| *it != i32::MIN))
}
