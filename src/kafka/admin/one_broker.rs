//! Questions to one chosen broker, at an address of the caller's choice.
//!
//! rdkafka picks the broker itself and reaches it by its advertised address, which may be the very
//! thing that is wrong. It also hides authorized operations, and why a topic has no settings.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, DescribeConfigsRequest, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::time::timeout;

use super::Cluster;
use crate::kafka::{Link, LinkError, own_header};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The first that reports authorized operations (KIP-430). Past 10 the cluster's are gone again.
const METADATA_VERSION: i16 = 8;
const CONFIGS_VERSION: i16 = 1;
const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;

pub type Configs = HashMap<String, String>;

pub struct OneBroker {
    link: Link,
    cluster: Cluster,
    address: String,
}

impl OneBroker {
    pub async fn at(cluster: &Cluster, address: &str) -> Result<Self, LinkError> {
        let link = timeout(TIMEOUT, cluster.access.link(address, &cluster.responses)).await;
        Ok(Self {
            link: link.map_err(std::io::Error::from)??,
            cluster: cluster.clone(),
            address: address.to_owned(),
        })
    }

    /// Of the named topics, with headgate's rights to them, or else of all that it may see.
    pub async fn metadata(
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
    pub async fn topic_configs(
        &mut self,
        names: &[String],
    ) -> Result<HashMap<String, Configs>, LinkError> {
        self.configs(TOPIC_RESOURCE, names).await
    }

    /// Only a broker itself describes its settings.
    pub async fn own_configs(&mut self, id: i32) -> Result<Configs, LinkError> {
        let described = self.configs(BROKER_RESOURCE, &[id.to_string()]).await?;
        Ok(described.into_values().next().unwrap_or_default())
    }

    async fn configs(
        &mut self,
        kind: i8,
        names: &[String],
    ) -> Result<HashMap<String, Configs>, LinkError> {
        if !(self.link.versions).reaches(ApiKey::DescribeConfigs, CONFIGS_VERSION) {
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
            .filter(|it| it.error_code != ResponseError::TopicAuthorizationFailed.code());
        let described = allowed.map(|result| {
            let entries = result.configs.into_iter();
            let entries =
                entries.filter_map(|it| Some((it.name.to_string(), it.value?.to_string())));
            (result.resource_name.to_string(), entries.collect())
        });
        Ok(described.collect())
    }

    pub(in crate::kafka) async fn call<R: Request>(
        &mut self,
        version: i16,
        body: impl FnOnce(i16) -> R,
    ) -> Result<R::Response, LinkError> {
        if self.link.is_due() {
            *self = Self::at(&self.cluster, &self.address).await?;
        }
        let answer = timeout(TIMEOUT, self.link.call(&own_header(), version, body)).await;
        answer.map_err(std::io::Error::from)?
    }
}
