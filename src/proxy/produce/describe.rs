//! Asks a partition's leader where a transactional producer's sequence numbers stand (KIP-664).
//!
//! That needs Read on the topic, which a producer often lacks. headgate then asks in its own name,
//! and tells the client nothing of the answer.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::ProducerState;
use kafka_protocol::messages::{ApiKey, DescribeProducersRequest, DescribeProducersResponse};
use tokio::time::timeout_at;

use super::{ProduceDriver, ProducedBatch};
use crate::kafka::routes::{Brokers, RequestError, Route, check, name, only};
use crate::protocol::ProduceError;
use crate::protocol::produce::{BrokerProducerState, ProducerDescription};
use crate::wire::produce::TopicPartition;

fn request(target: &TopicPartition) -> DescribeProducersRequest {
    let topic = TopicRequest::default()
        .with_name(name(&target.topic))
        .with_partition_indexes(vec![target.partition]);
    DescribeProducersRequest::default().with_topics(vec![topic])
}

fn producers_in(response: DescribeProducersResponse) -> Result<Vec<ProducerState>, ResponseError> {
    let found = only(only(response.topics)?.partitions)?;
    check(found.error_code).map(|()| found.active_producers)
}

impl ProduceDriver<'_> {
    /// `None` if the broker does not describe producers, or describes them to nobody here.
    pub(super) async fn describe_producer(
        &self,
        produced: &ProducedBatch,
    ) -> Result<Option<ProducerDescription>, ProduceError> {
        let target = &produced.target;
        if !(self.connection.broker.versions.lock()).offers(ApiKey::DescribeProducers) {
            return Ok(None);
        }
        // A follower would answer too, with an old count. Only the leader lists offsets.
        self.list_end_offset(target).await?;
        let Some(producers) = self.list_producers(target).await? else {
            return Ok(None);
        };
        let producer_id = produced.batch.stamp().map(|it| it.producer_id);
        let found = (producers.iter()).find(|it| Some(it.producer_id.0) == producer_id);
        let cluster = &self.proxy.services.cluster;
        (cluster.settings_or_fetch(&target.topic, self.outage_wait())).await;
        Ok(Some(ProducerDescription {
            state: found.map(|it| BrokerProducerState {
                epoch: it.producer_epoch,
                last_sequence: it.last_sequence,
                has_open_transaction: it.current_txn_start_offset >= 0,
            }),
            marks_duplicates: !cluster.cached_settings(&target.topic).is_restamped,
        }))
    }

    async fn list_producers(
        &self,
        target: &TopicPartition,
    ) -> Result<Option<Vec<ProducerState>>, ProduceError> {
        if !self.state.lock().may_not_describe.contains(&target.topic) {
            match producers_in(self.call(0, |_| request(target)).await?) {
                Ok(producers) => return Ok(Some(producers)),
                Err(ResponseError::TopicAuthorizationFailed) => {
                    self.state
                        .lock()
                        .may_not_describe
                        .insert(target.topic.clone());
                }
                Err(error) if error.is_retriable() => return Err(unanswered(error)),
                Err(_) => return Ok(None),
            }
        }
        let listed = timeout_at(
            self.outage_deadline(),
            self.list_producers_as_headgate(target),
        );
        let listed = listed.await.unwrap_or_else(|error| Err(unanswered(error)));
        if listed.is_err() {
            // The brokers that it starts from may have left the cluster.
            *self.proxy.own_brokers.lock() = None;
        }
        listed
    }

    async fn list_producers_as_headgate(
        &self,
        target: &TopicPartition,
    ) -> Result<Option<Vec<ProducerState>>, ProduceError> {
        let (services, topic) = (&self.proxy.services, &*target.topic);
        let known = self.proxy.own_brokers.lock().clone();
        let brokers = match known {
            Some(brokers) => brokers,
            None => {
                let nodes = services.cluster.nodes(&services.state_topic).await;
                let (cluster, responses) = (&services.cluster, &services.budget.responses);
                let brokers = Brokers::new(nodes.map_err(unanswered)?, cluster, responses);
                (self.proxy.own_brokers.lock().insert(brokers.into())).clone()
            }
        };
        let route = Route::Leader(topic.to_owned(), target.partition);
        let listed = async {
            brokers.end(topic, target.partition).await?;
            brokers.ask(&route, 0, request(target), producers_in).await
        };
        match listed.await {
            Ok(producers) => Ok(Some(producers)),
            Err(RequestError::Refused(_, error)) if !error.is_retriable() => Ok(None),
            Err(error) => Err(unanswered(error)),
        }
    }
}

fn unanswered(cause: impl std::fmt::Display) -> ProduceError {
    ProduceError::try_again(format!("the broker did not describe the producer: {cause}"))
}
