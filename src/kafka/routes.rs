//! headgate's own requests, each sent to the broker that it is for.
//!
//! Every request here can be repeated, and is, until a broker answers it for good.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    FindCoordinatorRequest, MetadataRequest, ProduceRequest, ProduceResponse, TopicName,
    TransactionalId,
};
use kafka_protocol::protocol::{Request, StrBytes};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{Access, Cluster, Link, LinkError, Node, own_header};
use crate::budget::Pool;
use crate::wire::{Codec, Encoded};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request is retried.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
pub const METADATA_VERSION: i16 = 12;
pub const PRODUCE_VERSION: i16 = 7;

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("Kafka does not answer about {0}: {1}")]
    Unreachable(String, LinkError),
    #[error("Kafka refused a request about {0}: {1:?}")]
    Refused(String, ResponseError),
    #[error("partition {partition} of `{topic}` cannot be read at offset {offset}: {cause}")]
    Unreadable {
        topic: String,
        partition: i32,
        offset: i64,
        cause: String,
    },
}

impl RequestError {
    /// Whether a successor or the transaction's timeout has ended this producer.
    pub fn is_fenced(&self) -> bool {
        use ResponseError::*;
        matches!(
            self,
            Self::Refused(
                _,
                ProducerFenced | InvalidProducerEpoch | InvalidProducerIdMapping | InvalidTxnState
            )
        )
    }
}

/// The broker that a request is for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Route {
    /// Any will do. Names the topic that is asked about.
    Any(String),
    Leader(String, i32),
    Coordinator(String),
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Any(topic) => write!(f, "topic `{topic}`"),
            Self::Leader(topic, partition) => write!(f, "partition {partition} of `{topic}`"),
            Self::Coordinator(id) => write!(f, "transactional id `{id}`"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum AttemptError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Code(#[from] ResponseError),
}

pub struct Brokers {
    access: Arc<Access>,
    seeds: Vec<Node>,
    /// False for a broker that can neither describe a topic's settings nor search it by time.
    pub has_admin_api: bool,
    responses: Pool,
    routes: Mutex<HashMap<Route, String>>,
    /// A link is taken out while in use, so that a request given up halfway closes it.
    idle: Mutex<HashMap<String, Link>>,
}

impl Brokers {
    pub fn new(seeds: Vec<Node>, cluster: &Cluster, responses: &Pool) -> Self {
        Self {
            seeds,
            access: cluster.access().clone(),
            has_admin_api: !cluster.is_embedded(),
            responses: responses.clone(),
            routes: Mutex::default(),
            idle: Mutex::default(),
        }
    }

    /// The same cluster, with no route known and no connection open.
    pub fn afresh(&self) -> Self {
        Self {
            seeds: self.seeds.clone(),
            access: self.access.clone(),
            has_admin_api: self.has_admin_api,
            responses: self.responses.clone(),
            routes: Mutex::default(),
            idle: Mutex::default(),
        }
    }

    /// The codec for headgate's own topics, if one is set.
    pub fn codec(&self) -> Option<Codec> {
        self.access.codec
    }

    /// Appends a batch with `acks=all`, and returns its first offset. Its stamp makes repeats safe.
    pub async fn produce(
        &self,
        topic: &str,
        partition: i32,
        batch: &Encoded,
        transactional_id: Option<TransactionalId>,
    ) -> Result<i64, RequestError> {
        let request = produce_request(topic, partition, batch, transactional_id);
        let route = Route::Leader(topic.to_owned(), partition);
        (self.ask(&route, PRODUCE_VERSION, request, first_offset)).await
    }

    /// A connection for the caller to keep, which makes one attempt only. `None` if that fails.
    pub async fn take_link(&self, route: &Route) -> Option<Link> {
        let address = self.find(route).await.ok()?;
        self.link(&address).await.ok()
    }

    async fn link(&self, address: &str) -> Result<Link, LinkError> {
        let idle = self.idle.lock().remove(address);
        match idle.filter(|link| !link.is_due()) {
            Some(link) => Ok(link),
            None => self.access.link(address, &self.responses).await,
        }
    }

    pub async fn ask<R: Request + Clone, T>(
        &self,
        route: &Route,
        version: i16,
        request: R,
        read: impl Fn(R::Response) -> Result<T, ResponseError>,
    ) -> Result<T, RequestError> {
        let (deadline, mut pause) = (Instant::now() + RETRY_TIMEOUT, Duration::from_millis(2));
        loop {
            let attempt = async {
                let address = self.find(route).await?;
                Ok(read(self.call(&address, version, request.clone()).await?)?)
            };
            let failure = match attempt.await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let may_pass = match &failure {
                AttemptError::Link(error) => matches!(error, LinkError::Io(_)),
                AttemptError::Code(code) => {
                    code.is_retriable() || *code == ResponseError::ConcurrentTransactions
                }
            };
            if !may_pass || Instant::now() >= deadline {
                return Err(match failure {
                    AttemptError::Link(error) => {
                        RequestError::Unreachable(route.to_string(), error)
                    }
                    AttemptError::Code(code) => RequestError::Refused(route.to_string(), code),
                });
            }
            self.routes.lock().remove(route);
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }

    async fn find(&self, route: &Route) -> Result<String, AttemptError> {
        if let Some(address) = self.routes.lock().get(route) {
            return Ok(address.clone());
        }
        let seed = fastrand::choice(&self.seeds).ok_or(ResponseError::BrokerNotAvailable)?;
        let node = match route {
            Route::Any(_) => seed.clone(),
            Route::Leader(topic, partition) => {
                let answer = self
                    .call(&seed.address, METADATA_VERSION, metadata_of(topic))
                    .await?;
                let topic = only(answer.topics)?;
                check(topic.error_code)?;
                let mut partitions = topic.partitions.iter();
                let leader = partitions
                    .find(|found| found.partition_index == *partition)
                    .and_then(|found| answer.brokers.iter().find(|b| b.node_id == found.leader_id))
                    .ok_or(ResponseError::LeaderNotAvailable)?;
                Node::new(leader.node_id.0, &leader.host, leader.port)
            }
            Route::Coordinator(id) => {
                const TRANSACTION: i8 = 1;
                let request = FindCoordinatorRequest::default()
                    .with_key(text(id))
                    .with_key_type(TRANSACTION);
                let answer = self.call(&seed.address, 2, request).await?;
                check(answer.error_code)?;
                Node::new(answer.node_id.0, &answer.host, answer.port)
            }
        };
        let address = node.address;
        self.routes.lock().insert(route.clone(), address.clone());
        Ok(address)
    }

    async fn call<R: Request>(
        &self,
        address: &str,
        version: i16,
        request: R,
    ) -> Result<R::Response, LinkError> {
        let exchange = async {
            let mut link = self.link(address).await?;
            let response = link.call(&own_header(), version, |_| request).await?;
            self.idle.lock().insert(address.to_owned(), link);
            Ok(response)
        };
        let answer = timeout(REQUEST_TIMEOUT, exchange).await;
        answer.map_err(std::io::Error::from)?
    }
}

pub fn produce_request(
    topic: &str,
    partition: i32,
    batch: &Encoded,
    transactional_id: Option<TransactionalId>,
) -> ProduceRequest {
    let data = PartitionProduceData::default()
        .with_index(partition)
        .with_records(Some(batch.to_bytes()));
    let data = TopicProduceData::default()
        .with_name(name(topic))
        .with_partition_data(vec![data]);
    ProduceRequest::default()
        .with_transactional_id(transactional_id)
        .with_acks(-1)
        .with_timeout_ms(20_000)
        .with_topic_data(vec![data])
}

/// Where the batch of a [`produce_request`] has landed.
pub fn first_offset(answer: ProduceResponse) -> Result<i64, ResponseError> {
    let found = only(only(answer.responses)?.partition_responses)?;
    check(found.error_code).map(|()| found.base_offset)
}

pub fn check(error_code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}

/// The answer to a request about one thing. A throttled request is answered with none.
pub fn only<T>(answers: Vec<T>) -> Result<T, ResponseError> {
    let answer = answers.into_iter().next();
    answer.ok_or(ResponseError::RequestTimedOut)
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn name(topic: &str) -> TopicName {
    TopicName(text(topic))
}

pub fn metadata_of(topic: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(name(topic)));
    MetadataRequest::default()
        .with_topics(Some(vec![topic]))
        .with_allow_auto_topic_creation(false)
}
