//! Finds every broker address in a response, so that no client learns a way around the proxy.

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    BrokerId, DescribeClusterResponse, DescribeConfigsResponse, FetchResponse,
    FindCoordinatorResponse, MetadataResponse, ProduceResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::wire::{Reader, RequestHeader, WireError, decode_response, encode_response};

/// Broker settings that spell out addresses. Clients see them as they do a password.
const ADDRESS_SETTINGS: [&str; 4] = [
    "listeners",
    "advertised.listeners",
    "controller.quorum.voters",
    "controller.quorum.bootstrap.servers",
];

/// A response that may name brokers.
pub trait NamesBrokers {
    /// Calls `visit` on each broker's id, host and port. A broker for which it returns false is
    /// left out, as if it were down.
    fn retain(&mut self, visit: impl FnMut(i32, &mut StrBytes, &mut i32) -> bool);
}

macro_rules! names_brokers {
    ($response:ty, $list:ident, $id:ident) => {
        impl NamesBrokers for $response {
            fn retain(&mut self, mut visit: impl FnMut(i32, &mut StrBytes, &mut i32) -> bool) {
                self.$list
                    .retain_mut(|node| visit(node.$id.0, &mut node.host, &mut node.port));
            }
        }
    };
}

names_brokers!(MetadataResponse, brokers, node_id);
names_brokers!(DescribeClusterResponse, brokers, broker_id);
// Leader hints (KIP-951), which appear only when a leader has moved.
names_brokers!(ProduceResponse, node_endpoints, node_id);
names_brokers!(FetchResponse, node_endpoints, node_id);

impl NamesBrokers for FindCoordinatorResponse {
    fn retain(&mut self, mut visit: impl FnMut(i32, &mut StrBytes, &mut i32) -> bool) {
        let mut coordinator =
            |id: &mut BrokerId, host: &mut StrBytes, port: &mut i32, error_code: &mut i16| {
                if !host.is_empty() && !visit(id.0, host, port) {
                    (*id, *host, *port) = (BrokerId(-1), StrBytes::default(), -1);
                    *error_code = ResponseError::CoordinatorNotAvailable.code();
                }
            };
        coordinator(
            &mut self.node_id,
            &mut self.host,
            &mut self.port,
            &mut self.error_code,
        );
        for c in &mut self.coordinators {
            coordinator(&mut c.node_id, &mut c.host, &mut c.port, &mut c.error_code);
        }
    }
}

/// Blanks the addresses in a DescribeConfigs response.
pub fn hide_in_settings(request: &RequestHeader, frame: &Bytes) -> Result<Bytes, WireError> {
    if request.version == 0 {
        return hide_in_version_0(frame);
    }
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

/// `kafka-protocol` lacks this version, which brokers before Kafka 4 speak. Some clients send it
/// without asking what is advertised.
fn hide_in_version_0(frame: &[u8]) -> Result<Bytes, WireError> {
    let mut reader = Reader::new(frame, false);
    let (mut hidden, mut copied) = (Vec::with_capacity(frame.len()), 0);
    // The length, the correlation id and the throttle time.
    reader.take(12)?;
    for _resource in 0..reader.len()? {
        let (_error, _message) = (reader.i16()?, reader.string()?);
        let (_type, _name) = (reader.u8()?, reader.string()?);
        for _setting in 0..reader.len()? {
            let (name, value_at) = (reader.string()?, reader.position());
            reader.string()?;
            let (read_only, is_default, _is_sensitive) = (reader.u8()?, reader.u8()?, reader.u8()?);
            if (ADDRESS_SETTINGS.iter()).any(|it| name == Some(it.as_bytes())) {
                hidden.put_slice(&frame[copied..value_at]);
                hidden.put_i16(-1);
                hidden.put_slice(&[read_only, is_default, 1]);
                copied = reader.position();
            }
        }
    }
    hidden.put_slice(&frame[copied..]);
    let len = hidden.len() as i32 - 4;
    hidden[..4].copy_from_slice(&len.to_be_bytes());
    Ok(hidden.into())
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::find_coordinator_response::Coordinator;

    use super::*;

    #[test]
    fn the_first_version_of_describe_configs_shows_no_address() {
        let response = |listeners: &[u8]| {
            let body = [
                b"\0\0\0\x07\0\0\0\0\0\0\0\x02",
                &b"\0\x1d\0\x02no\x02\0\x01t\0\0\0\0"[..],
                b"\0\0\xff\xff\x04\0\x011\0\0\0\x02",
                b"\0\x09listeners",
                listeners,
                b"\0\x07node.id\0\x011\x01\0\0",
            ]
            .concat();
            Bytes::from([&(body.len() as i32).to_be_bytes()[..], &body].concat())
        };
        let request = RequestHeader {
            api: kafka_protocol::messages::ApiKey::DescribeConfigs,
            version: 0,
            correlation_id: 7,
            client_id: None,
        };
        let told = response(b"\0\x09SSL://a:1\x01\0\0");
        let seen = hide_in_settings(&request, &told).unwrap();
        assert_eq!(seen, response(b"\xff\xff\x01\0\x01"));
        for end in 0..told.len() {
            assert!(hide_in_settings(&request, &told.slice(..end)).is_err());
        }
    }

    #[test]
    fn a_coordinator_with_no_port_is_not_available() {
        let at = |node| {
            Coordinator::default()
                .with_node_id(BrokerId(node))
                .with_host("real".into())
        };
        let mut response = FindCoordinatorResponse::default().with_coordinators(vec![at(1), at(2)]);
        response.retain(|node, host, _| {
            *host = "proxy".into();
            node == 1
        });
        let seen: Vec<_> = response
            .coordinators
            .iter()
            .map(|c| (c.host.as_str(), c.error_code))
            .collect();
        assert_eq!(seen, [("proxy", 0), ("", 15)]);
    }
}
