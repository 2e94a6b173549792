//! Takes the broker's Produce responses apart, and puts the client's together.

use std::collections::HashMap;

use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::NodeEndpoint;

use crate::protocol::result::{Ack, BatchResult, ProduceError, produce_response};
use crate::wire::produce::TopicPartition;

/// What the client is told.
#[derive(Default)]
pub struct Response {
    /// In the order of the request.
    pub results: Vec<(TopicPartition, BatchResult)>,
    /// False for `acks=0`.
    pub is_awaited: bool,
    throttle_time_ms: i32,
    leader_hints: Vec<NodeEndpoint>,
}

impl Response {
    /// Keeps what concerns the whole of a broker's response, and returns each partition's result.
    pub(super) fn absorb(
        &mut self,
        response: ProduceResponse,
    ) -> HashMap<TopicPartition, BatchResult> {
        self.throttle_time_ms = self.throttle_time_ms.max(response.throttle_time_ms);
        for hint in response.node_endpoints {
            self.leader_hints
                .retain(|known| known.node_id != hint.node_id);
            self.leader_hints.push(hint);
        }
        let mut results = HashMap::new();
        for topic in response.responses {
            for partition in topic.partition_responses {
                let target = TopicPartition {
                    topic: topic.name.as_str().into(),
                    partition: partition.index,
                };
                results.insert(target, Ack::from_broker(partition));
            }
        }
        results
    }

    pub fn errors(&self) -> impl Iterator<Item = (&TopicPartition, &ProduceError)> {
        let results = self.results.iter();
        results.filter_map(|(target, result)| Some((target, result.as_ref().err()?)))
    }

    pub fn into_message(self) -> ProduceResponse {
        produce_response(self.results.into_iter())
            .with_throttle_time_ms(self.throttle_time_ms)
            .with_node_endpoints(self.leader_hints)
    }
}
