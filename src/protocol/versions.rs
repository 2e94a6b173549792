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

const MAX_API_VERSIONS_VERSION: i16 = 4;
/// The first versions with record batches, in place of message sets.
const MIN_PRODUCE_VERSION: i16 = 3;
const MIN_FETCH_VERSION: i16 = 4;
/// StreamsGroupHeartbeat and StreamsGroupDescribe (KIP-1071), which `kafka-protocol` lacks. Version
/// 0 carries no records, and its only addresses are those of the application's own instances.
const STREAMS_GROUP_KEYS: [i16; 2] = [88, 89];

/// The highest version that is passed on, or `None` for an API that is hidden.
///
/// Before adding an API or raising a version, check that it carries neither records nor a broker's
/// address. Left out on purpose are the APIs between brokers and controllers, and those by which a
/// share group consumes, since it hands out single records, which chunks cannot be.
pub fn max_version(api: ApiKey) -> Option<i16> {
    use ApiKey::*;
    Some(match api {
        // Higher versions of Produce, EndTxn and TxnOffsetCommit belong to KIP-890.
        Produce => 11,
        Fetch => 18,
        ListOffsets => 10,
        Metadata => 13,
        OffsetCommit => 10,
        OffsetFetch => 10,
        FindCoordinator => 6,
        JoinGroup => 9,
        Heartbeat => 4,
        LeaveGroup => 5,
        SyncGroup => 5,
        DescribeGroups => 6,
        ListGroups => 5,
        SaslHandshake => 1,
        ApiVersions => MAX_API_VERSIONS_VERSION,
        CreateTopics => 7,
        DeleteTopics => 6,
        DeleteRecords => 2,
        InitProducerId => 6,
        OffsetForLeaderEpoch => 4,
        AddPartitionsToTxn => 5,
        AddOffsetsToTxn => 4,
        EndTxn => 4,
        WriteTxnMarkers => 1,
        TxnOffsetCommit => 4,
        DescribeAcls => 3,
        CreateAcls => 3,
        DeleteAcls => 3,
        DescribeConfigs => 4,
        AlterConfigs => 2,
        AlterReplicaLogDirs => 2,
        DescribeLogDirs => 4,
        SaslAuthenticate => 2,
        CreatePartitions => 3,
        CreateDelegationToken => 3,
        RenewDelegationToken => 2,
        ExpireDelegationToken => 2,
        DescribeDelegationToken => 3,
        DeleteGroups => 2,
        ElectLeaders => 2,
        IncrementalAlterConfigs => 1,
        AlterPartitionReassignments => 1,
        ListPartitionReassignments => 0,
        OffsetDelete => 0,
        DescribeClientQuotas => 1,
        AlterClientQuotas => 1,
        DescribeUserScramCredentials => 0,
        AlterUserScramCredentials => 0,
        // Version 2 lists controllers' addresses.
        DescribeQuorum => 1,
        UpdateFeatures => 2,
        DescribeCluster => 2,
        DescribeProducers => 0,
        UnregisterBroker => 0,
        DescribeTransactions => 0,
        ListTransactions => 2,
        ConsumerGroupHeartbeat => 1,
        ConsumerGroupDescribe => 1,
        GetTelemetrySubscriptions => 0,
        PushTelemetry => 0,
        ListConfigResources => 1,
        DescribeTopicPartitions => 0,
        ShareGroupDescribe => 1,
        AddRaftVoter => 0,
        RemoveRaftVoter => 0,
        InitializeShareGroupState => 0,
        ReadShareGroupState => 0,
        WriteShareGroupState => 0,
        DeleteShareGroupState => 0,
        ReadShareGroupStateSummary => 0,
        DescribeShareGroupOffsets => 0,
        AlterShareGroupOffsets => 0,
        DeleteShareGroupOffsets => 0,
        _ => return None,
    })
}

/// Says why a request cannot be served, if so. ApiVersions always can: see `step_down`.
pub fn check(api: ApiKey, version: i16) -> Result<(), &'static str> {
    match (api, version) {
        (_, ..0) => Err("its version is negative"),
        (ApiKey::ApiVersions, _) => Ok(()),
        (ApiKey::Produce, ..MIN_PRODUCE_VERSION) | (ApiKey::Fetch, ..MIN_FETCH_VERSION) => {
            Err("message sets from before Kafka 0.11 are not supported")
        }
        (ApiKey::SaslHandshake, 0) => Err("SASL from before Kafka 1.0 is not supported"),
        _ if max_version(api).is_some_and(|max| version <= max) => Ok(()),
        _ => Err("that version was not advertised"),
    }
}

/// Tells a client to ask again in a lower version, in version 0 as KIP-511 requires.
pub fn step_down(request: &RequestHeader) -> Result<Bytes, WireError> {
    let lower = (request.version - 1).clamp(0, MAX_API_VERSIONS_VERSION);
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

/// The part of a broker's range that is passed on, if any.
fn understood(mut range: ApiVersion) -> Option<ApiVersion> {
    let max = match ApiKey::try_from(range.api_key) {
        Ok(api) => max_version(api)?,
        Err(()) if STREAMS_GROUP_KEYS.contains(&range.api_key) => 0,
        Err(()) => return None,
    };
    range.max_version = range.max_version.min(max);
    // Version 0 of Produce and of SaslHandshake is refused too. It stays listed, as Kafka 4 lists
    // the former, because librdkafka would otherwise turn compression and SASL off.
    if range.api_key == ApiKey::Fetch as i16 {
        range.min_version = range.min_version.max(MIN_FETCH_VERSION);
    }
    (range.max_version >= range.min_version).then_some(range)
}

/// What a broker speaks, as far as it is understood here.
#[derive(Clone, Debug, Default)]
pub struct BrokerVersions {
    ranges: Vec<ApiVersion>,
    has_share_groups: bool,
}

impl BrokerVersions {
    /// Reads a broker's ApiVersions response, and returns the one that the client gets.
    pub fn learn(&mut self, request: &RequestHeader, frame: &Bytes) -> Result<Bytes, WireError> {
        // Not passed on: librdkafka's mock broker encodes this error so that Java clients hang.
        if frame.get(8..10) == Some(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
            return step_down(request);
        }
        let mut response: ApiVersionsResponse = decode_response(frame, request.version)?;
        let offered = std::mem::take(&mut response.api_keys);
        self.has_share_groups = (offered.iter()).any(|it| it.api_key == ApiKey::ShareFetch as i16);
        response.api_keys = offered.into_iter().filter_map(understood).collect();
        response
            .supported_features
            .retain(|feature| feature.name.as_str() != TRANSACTION_FEATURE);
        response
            .finalized_features
            .retain(|feature| feature.name.as_str() != TRANSACTION_FEATURE);
        self.ranges = response.api_keys.clone();
        encode_response(request, &response)
    }

    fn range(&self, api: ApiKey) -> Option<&ApiVersion> {
        self.ranges.iter().find(|range| range.api_key == api as i16)
    }

    pub fn offers(&self, api: ApiKey) -> bool {
        self.range(api).is_some()
    }

    /// Whether it has said which APIs it has, and this is not among them.
    pub fn lacks(&self, api: ApiKey) -> bool {
        !self.ranges.is_empty() && !self.offers(api)
    }

    /// Whether it speaks this version or a later one.
    pub fn reaches(&self, api: ApiKey, version: i16) -> bool {
        self.range(api).is_some_and(|it| it.max_version >= version)
    }

    /// Clients are not told of them.
    pub fn has_share_groups(&self) -> bool {
        self.has_share_groups
    }

    /// The version nearest to `wanted` that the broker speaks.
    pub fn nearest(&self, api: ApiKey, wanted: i16) -> i16 {
        self.range(api).map_or(wanted, |range| {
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
    fn a_broker_that_offers_everything_opens_only_the_reviewed_apis_and_versions() {
        let reviewed = "\
            0:11 1:18 2:10 3:13 8:10 9:10 10:6 11:9 12:4 13:5 14:5 15:6 16:5 17:1 18:4 19:7 20:6 \
            21:2 22:6 23:4 24:5 25:4 26:4 27:1 28:4 29:3 30:3 31:3 32:4 33:2 34:2 35:4 36:2 37:3 \
            38:3 39:2 40:2 41:3 42:2 43:2 44:1 45:1 46:0 47:0 48:1 49:1 50:0 51:0 55:1 57:2 60:2 \
            61:0 64:0 65:0 66:2 68:1 69:1 71:0 72:0 74:1 75:0 77:1 80:0 81:0 83:0 84:0 85:0 86:0 \
            87:0 88:0 89:0 90:0 91:0 92:0";
        let range = |key| ApiVersion::default().with_api_key(key).with_max_version(99);
        let offered = ApiVersionsResponse::default().with_api_keys((0..500).map(range).collect());
        let offered = encode_response(&header(3), &offered).unwrap();
        let frame = BrokerVersions::default()
            .learn(&header(3), &offered)
            .unwrap();
        let seen = ranges(&decode_response(&frame, 3).unwrap());
        let seen: Vec<_> = seen
            .iter()
            .map(|(key, _, max)| format!("{key}:{max}"))
            .collect();
        assert_eq!(seen.join(" "), reviewed);
    }

    #[test]
    fn every_advertised_version_is_served_but_those_that_librdkafka_must_see() {
        use kafka_protocol::messages::*;
        use kafka_protocol::protocol::Message;

        let range = |key| ApiVersion::default().with_api_key(key).with_max_version(99);
        let mut refused = Vec::new();
        for range in (0..500).map(range).filter_map(understood) {
            for version in range.min_version..=range.max_version {
                let api = crate::wire::api_of(range.api_key, version).unwrap();
                assert!(version <= api.valid_versions().max, "{api:?}");
                // The responses that the proxy decodes with `kafka-protocol`.
                let decoded = match (api, version) {
                    _ if check(api, version).is_err() => {
                        refused.push(format!("{api:?} {version}"));
                        continue;
                    }
                    (ApiKey::Produce, _) => ProduceResponse::VERSIONS,
                    (ApiKey::Fetch, _) => FetchResponse::VERSIONS,
                    (ApiKey::Metadata, _) => MetadataResponse::VERSIONS,
                    (ApiKey::FindCoordinator, _) => FindCoordinatorResponse::VERSIONS,
                    (ApiKey::DescribeCluster, _) => DescribeClusterResponse::VERSIONS,
                    (ApiKey::DescribeConfigs, 1..) => DescribeConfigsResponse::VERSIONS,
                    (ApiKey::InitProducerId, _) => InitProducerIdResponse::VERSIONS,
                    (ApiKey::AddPartitionsToTxn, _) => AddPartitionsToTxnResponse::VERSIONS,
                    (ApiKey::EndTxn, _) => EndTxnResponse::VERSIONS,
                    (ApiKey::ApiVersions, _) => ApiVersionsResponse::VERSIONS,
                    _ => continue,
                };
                let is_decoded = (decoded.min..=decoded.max).contains(&version);
                assert!(is_decoded, "{api:?} {version}");
            }
        }
        let expected = ["Produce 0", "Produce 1", "Produce 2", "SaslHandshake 0"];
        assert_eq!(refused, expected);
    }

    #[test]
    fn a_client_from_the_future_is_told_the_range() {
        let seen: ApiVersionsResponse =
            decode_response(&step_down(&header(9)).unwrap(), 0).unwrap();
        assert_eq!((seen.error_code, ranges(&seen)), (35, vec![(18, 0, 4)]));
    }
}
