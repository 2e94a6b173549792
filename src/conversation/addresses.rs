//! Finds every broker address in a response, so that no client learns a way around the proxy.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, BrokerId, DescribeClusterResponse, DescribeConfigsResponse, FetchResponse,
    FindCoordinatorResponse, MetadataResponse, ProduceResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::wire::{RequestHeader, WireError, decode_response, encode_response};

/// Broker settings that spell out addresses. Clients see them as they do a password.
const ADDRESS_SETTINGS: [&str; 4] = [
    "listeners",
    "advertised.listeners",
    "controller.quorum.voters",
    "controller.quorum.bootstrap.servers",
];

/// A response that may name brokers.
pub enum Addressed {
    Metadata(MetadataResponse),
    FindCoordinator(FindCoordinatorResponse),
    DescribeCluster(DescribeClusterResponse),
    Produce(ProduceResponse),
    Fetch(FetchResponse),
}

impl Addressed {
    /// `None` if the response names no broker, and can pass as it is.
    pub fn decode(request: &RequestHeader, frame: &Bytes) -> Result<Option<Self>, WireError> {
        let version = request.version;
        Ok(match request.api {
            ApiKey::Metadata => Some(Self::Metadata(decode_response(frame, version)?)),
            ApiKey::FindCoordinator => {
                Some(Self::FindCoordinator(decode_response(frame, version)?))
            }
            ApiKey::DescribeCluster => {
                Some(Self::DescribeCluster(decode_response(frame, version)?))
            }
            // Leader hints (KIP-951), which appear only when a leader has moved.
            ApiKey::Fetch if version >= 16 => {
                let response: FetchResponse = decode_response(frame, version)?;
                (!response.node_endpoints.is_empty()).then_some(Self::Fetch(response))
            }
            _ => None,
        })
    }

    /// Calls `visit` on each broker's id, host and port. A broker for which it returns false is
    /// left out, as if it were down.
    pub fn retain(&mut self, mut visit: impl FnMut(i32, &mut StrBytes, &mut i32) -> bool) {
        let mut coordinator =
            |id: &mut BrokerId, host: &mut StrBytes, port: &mut i32, error_code: &mut i16| {
                if !host.is_empty() && !visit(id.0, host, port) {
                    (*id, *host, *port) = (BrokerId(-1), StrBytes::default(), -1);
                    *error_code = ResponseError::CoordinatorNotAvailable.code();
                }
            };
        match self {
            Self::FindCoordinator(r) => {
                coordinator(&mut r.node_id, &mut r.host, &mut r.port, &mut r.error_code);
                for c in &mut r.coordinators {
                    coordinator(&mut c.node_id, &mut c.host, &mut c.port, &mut c.error_code);
                }
            }
            Self::Metadata(r) => r
                .brokers
                .retain_mut(|b| visit(b.node_id.0, &mut b.host, &mut b.port)),
            Self::DescribeCluster(r) => r
                .brokers
                .retain_mut(|b| visit(b.broker_id.0, &mut b.host, &mut b.port)),
            Self::Produce(r) => r
                .node_endpoints
                .retain_mut(|b| visit(b.node_id.0, &mut b.host, &mut b.port)),
            Self::Fetch(r) => r
                .node_endpoints
                .retain_mut(|b| visit(b.node_id.0, &mut b.host, &mut b.port)),
        }
    }

    pub fn encode(&self, request: &RequestHeader) -> Result<Bytes, WireError> {
        match self {
            Self::Metadata(response) => encode_response(request, response),
            Self::FindCoordinator(response) => encode_response(request, response),
            Self::DescribeCluster(response) => encode_response(request, response),
            Self::Produce(response) => encode_response(request, response),
            Self::Fetch(response) => encode_response(request, response),
        }
    }
}

/// Blanks the addresses in a DescribeConfigs response.
pub fn hide_in_settings(request: &RequestHeader, frame: &Bytes) -> Result<Bytes, WireError> {
    let mut response: DescribeConfigsResponse = decode_response(frame, request.version)?;
    for setting in response
        .results
        .iter_mut()
        .flat_map(|resource| &mut resource.configs)
    {
        if ADDRESS_SETTINGS.contains(&setting.name.as_str()) {
            (setting.value, setting.is_sensitive) = (None, true);
            setting.synonyms.clear();
        }
    }
    encode_response(request, &response)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{fetch_response, find_coordinator_response};

    use super::*;

    fn header(api: ApiKey, version: i16) -> RequestHeader {
        RequestHeader {
            api,
            version,
            correlation_id: 1,
            client_id: None,
        }
    }

    /// Gives broker 1 a port on the proxy, and no other broker one.
    fn rewritten(request: &RequestHeader, frame: Result<Bytes, WireError>) -> Bytes {
        let mut response = Addressed::decode(request, &frame.unwrap())
            .unwrap()
            .unwrap();
        response.retain(|node, host, port| {
            (*host, *port) = ("proxy".into(), 9193);
            node == 1
        });
        response.encode(request).unwrap()
    }

    #[test]
    fn leader_hints_in_a_fetch_are_rewritten_and_other_fetches_are_left_alone() {
        let request = header(ApiKey::Fetch, 16);
        let plain = encode_response(&request, &FetchResponse::default()).unwrap();
        assert!(Addressed::decode(&request, &plain).unwrap().is_none());

        let hint = |node, host: &'static str, port| {
            fetch_response::NodeEndpoint::default()
                .with_node_id(BrokerId(node))
                .with_host(host.into())
                .with_port(port)
        };
        let response = FetchResponse::default()
            .with_node_endpoints(vec![hint(1, "real", 9092), hint(2, "real", 9092)]);
        let seen: FetchResponse = decode_response(
            &rewritten(&request, encode_response(&request, &response)),
            16,
        )
        .unwrap();
        assert_eq!(seen.node_endpoints, [hint(1, "proxy", 9193)]);
    }

    #[test]
    fn a_coordinator_with_no_port_is_not_available() {
        let request = header(ApiKey::FindCoordinator, 4);
        let at = |node| {
            find_coordinator_response::Coordinator::default()
                .with_node_id(BrokerId(node))
                .with_host("real".into())
        };
        let response = FindCoordinatorResponse::default().with_coordinators(vec![at(1), at(2)]);
        let seen: FindCoordinatorResponse = decode_response(
            &rewritten(&request, encode_response(&request, &response)),
            4,
        )
        .unwrap();
        let seen: Vec<_> = seen
            .coordinators
            .iter()
            .map(|c| (c.host.as_str(), c.error_code))
            .collect();
        assert_eq!(seen, [("proxy", 0), ("", 15)]);
    }
}
