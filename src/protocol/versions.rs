//! Which APIs and versions clients may use: those that are understood here, and no others, since
//! an unknown one could carry records or a broker's address past the proxy.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

use crate::wire::{RequestHeader, WireError, decode_response, encode_response};

/// Clients choose the newer transaction protocol (KIP-890) from this feature. It changes epochs at
/// every commit, so it is hidden together with the API versions that it needs.
const TRANSACTION_FEATURE: &str = "transaction.version";

/// The highest version that is passed on, or `None` for an API that is hidden.
pub fn max_version(api: ApiKey) -> Option<i16> {
    use ApiKey::*;
    match api {
        Produce => Some(11),
        EndTxn | TxnOffsetCommit => Some(4),
        // Version 2 lists controllers' addresses.
        DescribeQuorum => Some(1),
        // Share groups hand out single records, which chunks cannot be.
        ShareGroupHeartbeat | ShareFetch | ShareAcknowledge => None,
        // Between brokers and controllers.
        Vote
        | BeginQuorumEpoch
        | EndQuorumEpoch
        | FetchSnapshot
        | UpdateRaftVoter
        | AlterPartition
        | Envelope
        | BrokerRegistration
        | BrokerHeartbeat
        | ControllerRegistration
        | AllocateProducerIds
        | AssignReplicasToDirs => None,
        _ => Some(api.valid_versions().max),
    }
}

/// Says why a request cannot be served, if so. ApiVersions always can: see `step_down`.
pub fn check(api: ApiKey, version: i16) -> Result<(), &'static str> {
    match (api, version) {
        (_, ..0) => Err("its version is negative"),
        (ApiKey::ApiVersions, _) => Ok(()),
        (ApiKey::Produce, ..3) | (ApiKey::Fetch, ..4) => {
            Err("message sets from before Kafka 0.11 are not supported")
        }
        (ApiKey::SaslHandshake, 0) => Err("SASL from before Kafka 1.0 is not supported"),
        _ if max_version(api).is_some_and(|max| version <= max) => Ok(()),
        _ => Err("that version was not advertised"),
    }
}

/// Tells a client to ask again in a lower version, in version 0 as KIP-511 requires.
pub fn step_down(request: &RequestHeader) -> Result<Bytes, WireError> {
    let lower = ApiKey::ApiVersions
        .valid_versions()
        .max
        .min(request.version - 1)
        .max(0);
    let range = ApiVersion::default()
        .with_api_key(ApiKey::ApiVersions as i16)
        .with_max_version(lower);
    let response =
        ApiVersionsResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
    encode_response(
        &request.for_api(ApiKey::ApiVersions, 0),
        &response.with_api_keys(vec![range]),
    )
}

/// What the broker behind one connection speaks.
#[derive(Debug, Default)]
pub struct BrokerVersions(Vec<ApiVersion>);

impl BrokerVersions {
    /// Reads a broker's ApiVersions response, and returns the one that the client gets.
    pub fn learn(&mut self, request: &RequestHeader, frame: &Bytes) -> Result<Bytes, WireError> {
        // Not passed on: librdkafka's mock broker encodes this error so that Java clients hang.
        if frame.get(8..10) == Some(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
            return step_down(request);
        }
        let mut response: ApiVersionsResponse = decode_response(frame, request.version)?;
        response.api_keys.retain_mut(|range| {
            let max = ApiKey::try_from(range.api_key)
                .ok()
                .and_then(max_version)
                .unwrap_or(-1);
            range.max_version = range.max_version.min(max);
            range.max_version >= range.min_version
        });
        response
            .supported_features
            .retain(|feature| feature.name.as_str() != TRANSACTION_FEATURE);
        response
            .finalized_features
            .retain(|feature| feature.name.as_str() != TRANSACTION_FEATURE);
        self.0 = response.api_keys.clone();
        encode_response(request, &response)
    }

    pub fn offers(&self, api: ApiKey) -> bool {
        self.0.iter().any(|range| range.api_key == api as i16)
    }

    /// The version nearest to `wanted` that the broker speaks.
    pub fn nearest(&self, api: ApiKey, wanted: i16) -> i16 {
        let range = self.0.iter().find(|range| range.api_key == api as i16);
        range.map_or(wanted, |range| {
            wanted.clamp(range.min_version, range.max_version)
        })
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::api_versions_response::FinalizedFeatureKey;

    use super::*;

    fn header(version: i16) -> RequestHeader {
        RequestHeader {
            api: ApiKey::ApiVersions,
            version,
            correlation_id: 1,
            client_id: None,
        }
    }

    fn ranges(response: &ApiVersionsResponse) -> Vec<(i16, i16, i16)> {
        response
            .api_keys
            .iter()
            .map(|range| (range.api_key, range.min_version, range.max_version))
            .collect()
    }

    #[test]
    fn clients_see_only_understood_versions_and_classic_transactions() {
        let range = |key| ApiVersion::default().with_api_key(key).with_max_version(99);
        let feature = |name: &'static str| FinalizedFeatureKey::default().with_name(name.into());
        let offered = ApiVersionsResponse::default()
            .with_api_keys([0, 26, 28, 78, 3000].map(range).into())
            .with_finalized_features(vec![
                feature("transaction.version"),
                feature("group.version"),
            ]);
        let frame = BrokerVersions::default()
            .learn(&header(3), &encode_response(&header(3), &offered).unwrap())
            .unwrap();
        let seen: ApiVersionsResponse = decode_response(&frame, 3).unwrap();
        assert_eq!(ranges(&seen), [(0, 0, 11), (26, 0, 4), (28, 0, 4)]);
        assert_eq!(seen.finalized_features, [feature("group.version")]);
    }

    #[test]
    fn a_client_from_the_future_is_told_the_range() {
        let seen: ApiVersionsResponse =
            decode_response(&step_down(&header(9)).unwrap(), 0).unwrap();
        assert_eq!((seen.error_code, ranges(&seen)), (35, vec![(18, 0, 4)]));
    }
}
