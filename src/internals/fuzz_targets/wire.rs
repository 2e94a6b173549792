//! Frames and record batches.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{ApiKey, ConsumerProtocolAssignment, FetchResponse};
use kafka_protocol::protocol::Decodable;

use crate::format::reserved;
use crate::kafka::assigned_topics;
use crate::protocol::addresses::hide_in_settings;
use crate::protocol::fetch::{RecordRole, may_hold_chunk_or_pointer};
use crate::protocol::members::SeenMembers;
use crate::protocol::versions;
use crate::wire::produce::{self, ProduceRequest};
use crate::wire::{
    BATCH_HEADER_BYTES, Batch, Codec, Encoded, HeaderList, InflateError, Record, Records, Request,
    RequestHeader, StoredBatch, encode_response, fetch,
};

const MAX_INFLATED_BYTES: usize = 1 << 18;

/// A client's frame. A Produce request survives being encoded again, and a Fetch keeps all but its
/// limit.
pub fn request(frame: &[u8]) -> bool {
    let Ok(mut request) = Request::decode(BytesMut::from(frame)) else {
        return false;
    };
    if versions::check(request.header.api, request.header.version).is_err() {
        return false;
    }
    match request.header.api {
        ApiKey::Produce => produce_of(request).is_some_and(encodes_again),
        ApiKey::Fetch => {
            let Ok(asked) = fetch::Fetch::decode(&request) else {
                return false;
            };
            let message = asked.to_message(request.header.version);
            let _ = request.header.encode_request(&message);
            let max_bytes = 1000;
            request.limit_fetch(max_bytes);
            let limited = fetch::Fetch { max_bytes, ..asked };
            assert_eq!(fetch::Fetch::decode(&request), Ok(limited));
            true
        }
        ApiKey::ApiVersions => versions::step_down(&request.header).is_ok(),
        _ => {
            let mut members = SeenMembers::new(0);
            members.note(&request, 0);
            !members.list(0).digests.is_empty()
        }
    }
}

fn produce_of(request: Request) -> Option<ProduceRequest> {
    let body = request.frame.freeze().slice(request.body_offset..);
    ProduceRequest::decode(request.header, &body).ok()
}

fn encodes_again(mut request: ProduceRequest) -> bool {
    request
        .entries
        .retain(|it| it.1.len() >= BATCH_HEADER_BYTES);
    let batches = request.entries.iter().map(|(target, bytes)| {
        let header = *bytes.first_chunk().unwrap();
        let payload = bytes.slice(BATCH_HEADER_BYTES..);
        (target.clone(), Encoded { header, payload })
    });
    let frame = produce::encode(
        &request.header,
        &request.terms,
        &batches.collect::<Vec<_>>(),
    );
    let again = produce_of(Request::decode(frame.concat()[..].into()).unwrap()).unwrap();
    assert_eq!(again.header.client_id, request.header.client_id);
    assert_eq!(
        (again.terms, again.entries),
        (request.terms, request.entries)
    );
    true
}

fn content<'a>(record: Record<'a>) -> impl PartialEq + std::fmt::Debug + use<'a> {
    let headers: Vec<_> = record.headers.iter().collect();
    assert_eq!(headers.len(), record.headers.count());
    (record.timestamp, record.key, record.value, headers)
}

fn inflate(codec: Codec, payload: &[u8]) -> Option<Bytes> {
    Some(codec.inflate(payload, MAX_INFLATED_BYTES).ok()?.into())
}

pub fn bytes_of(encoded: &Encoded) -> Bytes {
    [&encoded.header[..], &encoded.payload].concat().into()
}

/// A client's batch, whatever its checksum. Rebuilt, it holds the same records.
pub fn batch(bytes: &[u8]) -> bool {
    let read = |bytes: &Bytes| {
        let batch = Batch::parse(bytes).ok()?;
        let records = batch
            .records(inflate(batch.codec(), batch.payload())?)
            .ok()?;
        Some((batch.verify().is_ok(), batch, records))
    };
    let Some((_, batch, records)) = read(&Bytes::copy_from_slice(bytes)) else {
        return false;
    };
    let drafts: Vec<_> = records.iter().map(|it| reserved::escape(&it)).collect();
    let bound = |record: Record<'_>| record.max_len() + reserved::growth(record.headers);
    let max_bytes = BATCH_HEADER_BYTES + records.iter().map(bound).sum::<usize>();
    let rebuilt = batch.rebuild(Codec::None, drafts.iter().cloned(), max_bytes);
    let Some((is_intact, again, records)) = read(&bytes_of(&rebuilt.unwrap())) else {
        assert!(max_bytes > MAX_INFLATED_BYTES);
        return false;
    };
    assert!(is_intact);
    assert_eq!(
        (again.stamp(), records.len()),
        (batch.stamp(), drafts.len())
    );
    for (record, draft) in records.iter().zip(&drafts) {
        let headers = draft.headers.view();
        let (timestamp, key, value) = (draft.timestamp, draft.key, draft.value);
        let sent = Record {
            timestamp,
            key,
            value,
            headers,
            ..record
        };
        assert_eq!(content(record), content(sent));
    }
    true
}

/// A codec's number and its bytes. The bound is exact, and what is compressed comes back.
pub fn codec(input: &[u8]) -> bool {
    let Some((number, bytes)) = input.split_first() else {
        return false;
    };
    let codec = Codec::ALL[usize::from(*number) % Codec::ALL.len()];
    let Some(plain) = inflate(codec, bytes) else {
        return false;
    };
    if let Some(less) = plain.len().checked_sub(1) {
        assert_eq!(codec.inflate(bytes, less), Err(InflateError::TooLarge));
    }
    let deflated = codec.deflate(usize::MAX, |out| out.write_all(&plain));
    assert_eq!(
        codec.inflate(&deflated.unwrap(), plain.len()).unwrap(),
        plain
    );
    true
}

fn stored_records(batch: StoredBatch<'_>) -> Option<Records> {
    batch
        .records(inflate(batch.codec()?, batch.payload())?)
        .ok()
}

/// The same bytes as each part of a broker's response that headgate reads by hand.
pub fn response(bytes: &[u8]) -> bool {
    fetched_records(bytes) | broker_settings(bytes) | assignment(bytes)
}

/// Version 0 of DescribeConfigs. Hiding its addresses a second time changes nothing.
fn broker_settings(frame: &[u8]) -> bool {
    let header = RequestHeader {
        api: ApiKey::DescribeConfigs,
        version: 0,
        correlation_id: 1,
        client_id: None,
    };
    let Ok(hidden) = hide_in_settings(&header, &Bytes::copy_from_slice(frame)) else {
        return false;
    };
    assert_eq!(hide_in_settings(&header, &hidden).unwrap(), hidden);
    hidden.len() < frame.len()
}

/// What a group's leader has given a member, against `kafka-protocol`.
fn assignment(bytes: &[u8]) -> bool {
    let Ok(ours) = assigned_topics(bytes) else {
        return false;
    };
    let Ok(theirs) =
        ConsumerProtocolAssignment::decode(&mut Bytes::copy_from_slice(&bytes[2..]), 0)
    else {
        return false;
    };
    let assigned = theirs.assigned_partitions.iter();
    let assigned = assigned.filter(|it| !it.partitions.is_empty());
    assert_eq!(
        ours,
        Vec::from_iter(assigned.map(|it| it.topic.to_string()))
    );
    !ours.is_empty()
}

/// A partition's records in a Fetch response. Each is the same in a batch of its own, and the
/// response is encoded as `kafka-protocol` would.
fn fetched_records(bytes: &[u8]) -> bool {
    let mut parts = Vec::new();
    for (_, batch) in StoredBatch::all(bytes) {
        let _ = (may_hold_chunk_or_pointer(batch, true), batch.is_intact());
        let records = stored_records(batch).unwrap_or_default();
        for record in records.iter().take(16) {
            let _ = RecordRole::of(record.headers, "orders");
            let mut headers = HeaderList::default();
            headers.extend(record.headers);
            let [key, value] = [record.key, record.value].map(|it| Some(records.share(it?)));
            let single = batch.single(7, record.timestamp, key, value, headers);
            let joined = single.concat();
            let (_, alone) = StoredBatch::all(&joined).next().unwrap();
            assert!(alone.is_intact() && alone.len() == joined.len());
            let again = stored_records(alone).unwrap();
            assert_eq!(content(again.get(0)), content(record));
            parts.extend(single);
        }
    }
    let header = RequestHeader {
        api: ApiKey::Fetch,
        version: 4 + (bytes.len() % 14) as i16,
        correlation_id: 1,
        client_id: None,
    };
    let partition = PartitionData::default().with_records(Some(parts.concat().into()));
    let topic = FetchableTopicResponse::default().with_partitions(vec![partition; 2]);
    let response = FetchResponse::default().with_responses(vec![topic]);
    let theirs = encode_response(&header, &response).unwrap();
    let ours = fetch::encode(&header, response, vec![parts.clone(); 2]).unwrap();
    assert_eq!(ours.concat(), theirs);
    !parts.is_empty()
}
