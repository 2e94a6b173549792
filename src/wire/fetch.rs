//! Fetch, from version 4: what a request asks for, and a response that shares its records' bytes.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::reader::put_unsigned;
use super::{Reader, Request, RequestHeader, WireError, decode_response, encode_response};

/// The first version that names topics by id.
pub const TOPIC_ID_VERSION: i16 = 13;
const FLEXIBLE_VERSION: i16 = 12;
/// The most that one request may name, as `weight` counts them.
pub const MAX_PARTITIONS: usize = 100_000;
const NO_SESSION_EPOCH: i32 = -1;
const READ_COMMITTED: u8 = 1;

/// A topic's name or id, as the request's version has it, and a partition's number.
pub type PartitionKey = (Bytes, i32);

/// How many partitions a topic's name counts as, by the memory that it takes.
pub fn weight(topic: &[u8]) -> usize {
    topic.len() / 64
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PartitionFetch {
    pub offset: i64,
    pub leader_epoch: i32,
    pub max_bytes: i32,
}

/// All that a consumer says in a Fetch request. The fields for replicas are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fetch {
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub reads_committed: bool,
    pub session_id: i32,
    pub session_epoch: i32,
    pub partitions: Vec<(PartitionKey, PartitionFetch)>,
    pub forgotten: Vec<PartitionKey>,
    pub rack: Bytes,
}

impl Fetch {
    pub fn decode(request: &Request) -> Result<Self, WireError> {
        let version = request.header.version;
        let since = |first, bytes: usize| if version >= first { bytes } else { 0 };
        let int_since = |first, body: &mut Reader<'_>, otherwise| match version >= first {
            true => body.i32(),
            false => Ok(otherwise),
        };
        let mut body = request.body();
        // The replica's id.
        body.take(4 - since(15, 4))?;
        let mut fetch = Self {
            max_wait_ms: body.i32()?,
            min_bytes: body.i32()?,
            max_bytes: body.i32()?,
            reads_committed: body.u8()? == READ_COMMITTED,
            session_id: int_since(7, &mut body, 0)?,
            session_epoch: int_since(7, &mut body, NO_SESSION_EPOCH)?,
            ..Self::default()
        };
        read_topics(&mut body, version, |key, body| {
            let leader_epoch = int_since(9, body, -1)?;
            let offset = body.i64()?;
            // The last epoch fetched, and the start of a replica's log.
            body.take(since(12, 4) + since(5, 8))?;
            let partition = PartitionFetch {
                offset,
                leader_epoch,
                max_bytes: body.i32()?,
            };
            fetch.partitions.push((key, partition));
            body.skip_tagged_fields()
        })?;
        if version >= 7 {
            read_topics(&mut body, version, |key, _| {
                fetch.forgotten.push(key);
                Ok(())
            })?;
        }
        if version >= 11 {
            fetch.rack = Bytes::copy_from_slice(body.string()?.unwrap_or_default());
        }
        Ok(fetch)
    }

    /// Whether it names only the partitions that have changed since its session's last request.
    pub fn is_incremental(&self) -> bool {
        self.session_epoch > 0
    }

    /// The same consumer's request for other partitions, outside its session.
    pub fn for_partitions(
        &self,
        partitions: Vec<(PartitionKey, PartitionFetch)>,
        max_wait_ms: i32,
    ) -> Self {
        Self {
            max_wait_ms,
            min_bytes: 1,
            session_id: 0,
            session_epoch: NO_SESSION_EPOCH,
            partitions,
            forgotten: Vec::new(),
            rack: self.rack.clone(),
            ..*self
        }
    }

    pub fn to_message(&self, version: i16) -> FetchRequest {
        let text = |bytes: &[u8]| StrBytes::from(String::from_utf8_lossy(bytes).into_owned());
        let name_and_id = |topic: &[u8]| match version {
            ..TOPIC_ID_VERSION => (TopicName(text(topic)), Uuid::nil()),
            _ => (
                TopicName::default(),
                Uuid::from_slice(topic).unwrap_or_default(),
            ),
        };
        let topics = self.partitions.chunk_by(|a, b| a.0.0 == b.0.0).map(|all| {
            let (name, id) = name_and_id(&all[0].0.0);
            let partitions = all.iter().map(|((_, index), partition)| {
                FetchPartition::default()
                    .with_partition(*index)
                    .with_current_leader_epoch(partition.leader_epoch)
                    .with_fetch_offset(partition.offset)
                    .with_partition_max_bytes(partition.max_bytes)
            });
            FetchTopic::default()
                .with_topic(name)
                .with_topic_id(id)
                .with_partitions(partitions.collect())
        });
        let forgotten = self.forgotten.chunk_by(|a, b| a.0 == b.0).map(|all| {
            let (name, id) = name_and_id(&all[0].0);
            ForgottenTopic::default()
                .with_topic(name)
                .with_topic_id(id)
                .with_partitions(all.iter().map(|key| key.1).collect())
        });
        FetchRequest::default()
            .with_max_wait_ms(self.max_wait_ms)
            .with_min_bytes(self.min_bytes)
            .with_max_bytes(self.max_bytes)
            .with_isolation_level(self.reads_committed.into())
            .with_session_id(self.session_id)
            .with_session_epoch(self.session_epoch)
            .with_topics(topics.collect())
            .with_forgotten_topics_data(forgotten.collect())
            .with_rack_id(text(&self.rack))
    }
}

/// Reads a list of topics. `read_rest` reads what follows each partition's number.
fn read_topics<'a>(
    body: &mut Reader<'a>,
    version: i16,
    mut read_rest: impl FnMut(PartitionKey, &mut Reader<'a>) -> Result<(), WireError>,
) -> Result<(), WireError> {
    let mut named: usize = 0;
    for _ in 0..body.len()? {
        let topic = match version {
            ..TOPIC_ID_VERSION => body.string()?.unwrap_or_default(),
            _ => body.take(16)?,
        };
        let count = body.len()?;
        named = named.saturating_add(count).saturating_add(weight(topic));
        if named > MAX_PARTITIONS {
            return Err(WireError::Invalid(
                "a Fetch request names more than 100,000 partitions",
            ));
        }
        let topic = Bytes::copy_from_slice(topic);
        for _ in 0..count {
            let index = body.i32()?;
            read_rest((topic.clone(), index), body)?;
        }
        body.skip_tagged_fields()?;
    }
    Ok(())
}

impl Request {
    /// Sets `max_bytes` in a Fetch request that has been decoded. It bounds the response but for
    /// its first batch.
    pub fn limit_fetch(&mut self, max_bytes: i32) {
        // After the replica's id until version 15, the wait and the minimum.
        let at = if self.header.version < 15 { 12 } else { 8 };
        (&mut self.frame[self.body_offset + at..]).put_i32(max_bytes);
    }
}

/// Each partition of a response, in order. The keys share none of the response's bytes.
pub fn keyed_partitions(
    response: &mut FetchResponse,
    version: i16,
) -> impl Iterator<Item = (PartitionKey, &mut PartitionData)> {
    response.responses.iter_mut().flat_map(move |topic| {
        let key = topic_key(topic, version);
        let all = topic.partitions.iter_mut();
        all.map(move |partition| ((key.clone(), partition.partition_index), partition))
    })
}

pub fn topic_key(topic: &FetchableTopicResponse, version: i16) -> Bytes {
    Bytes::copy_from_slice(match version {
        ..TOPIC_ID_VERSION => topic.topic.as_bytes(),
        _ => topic.topic_id.as_bytes(),
    })
}

/// A copy of a response that has no records, and so keeps no frame in memory.
pub fn without_records(
    request: &RequestHeader,
    mut response: FetchResponse,
) -> Result<FetchResponse, WireError> {
    partitions(&mut response).for_each(|partition| partition.records = Some(Bytes::new()));
    decode_response(&encode_response(request, &response)?, request.version)
}

fn partitions(response: &mut FetchResponse) -> impl Iterator<Item = &mut PartitionData> {
    response
        .responses
        .iter_mut()
        .flat_map(|topic| &mut topic.partitions)
}

/// Encodes a response as parts to write, with `records` for its partitions in order.
///
/// `kafka-protocol` would copy the records. So it encodes one byte in place of each partition's,
/// and decoding that shows where the real ones go.
pub fn encode(
    request: &RequestHeader,
    mut response: FetchResponse,
    records: Vec<Vec<Bytes>>,
) -> Result<Vec<Bytes>, WireError> {
    partitions(&mut response)
        .for_each(|partition| partition.records = Some(Bytes::from_static(&[0])));
    let outline = encode_response(request, &response)?;
    let mut marked: FetchResponse = decode_response(&outline, request.version)?;

    let flexible = request.version >= FLEXIBLE_VERSION;
    let (mut parts, mut copied) = (vec![Bytes::new()], 4);
    for (mark, records) in partitions(&mut marked)
        .filter_map(|partition| partition.records.as_ref())
        .zip(records)
    {
        let at = mark.as_ptr().addr() - outline.as_ptr().addr();
        let len: usize = records.iter().map(Bytes::len).sum();
        let mut before = outline[copied..at - if flexible { 1 } else { 4 }].to_vec();
        if flexible {
            put_unsigned(&mut before, len as u64 + 1)
        } else {
            before.put_i32(len as i32)
        }
        parts.push(before.into());
        parts.extend(records);
        copied = at + 1;
    }
    parts.push(outline.slice(copied..));
    let len = i32::try_from(parts.iter().map(Bytes::len).sum::<usize>())
        .map_err(|_| WireError::Invalid("it would pass 2 GiB"))?;
    parts[0] = Bytes::copy_from_slice(&len.to_be_bytes());
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ApiKey;

    use super::*;

    fn header(version: i16) -> RequestHeader {
        RequestHeader {
            api: ApiKey::Fetch,
            version,
            correlation_id: 1,
            client_id: None,
        }
    }

    fn request(version: i16, message: &FetchRequest) -> Request {
        Request::decode(header(version).encode_request(message).unwrap().into()).unwrap()
    }

    #[test]
    fn every_version_is_read_as_another_encoder_writes_it_and_takes_a_lower_limit() {
        for version in 4..=18 {
            let topics = ["sixteen-letters.", "sixteen-letters!"].map(Bytes::from);
            let partition = |topic: usize, index, offset| {
                let partition = PartitionFetch {
                    offset,
                    leader_epoch: if version >= 9 { 3 } else { -1 },
                    max_bytes: 700,
                };
                ((topics[topic].clone(), index), partition)
            };
            let has_session = version >= 7;
            let fetch = Fetch {
                max_wait_ms: 500,
                min_bytes: 2,
                max_bytes: 5000,
                reads_committed: true,
                session_id: if has_session { 77 } else { 0 },
                session_epoch: if has_session { 4 } else { -1 },
                partitions: vec![partition(0, 0, 70), partition(0, 5, 9), partition(1, 0, 1)],
                forgotten: Vec::from_iter(has_session.then(|| (topics[1].clone(), 8))),
                rack: if version >= 11 { "east" } else { "" }.into(),
            };
            let mut request = request(version, &fetch.to_message(version));
            assert_eq!(Fetch::decode(&request).as_ref(), Ok(&fetch), "{version}");
            request.limit_fetch(100);
            let max_bytes = 100;
            assert_eq!(Fetch::decode(&request), Ok(Fetch { max_bytes, ..fetch }));
        }
    }

    #[test]
    fn a_request_for_too_many_partitions_is_refused() {
        let read = |count| {
            let topic = FetchTopic::default().with_partitions(vec![Default::default(); count]);
            let message = FetchRequest::default().with_topics(vec![topic; 2]);
            Fetch::decode(&request(4, &message)).map(|fetch| fetch.partitions.len())
        };
        assert_eq!(read(MAX_PARTITIONS / 2), Ok(MAX_PARTITIONS));
        assert!(read(MAX_PARTITIONS / 2 + 1).is_err());
    }

    #[test]
    fn a_spliced_response_equals_one_encoded_in_full() {
        for version in 4..=18 {
            let records = vec![vec![], vec!["a".repeat(300).into(), "b".into()]];
            let partition = |parts: &Vec<Bytes>| {
                PartitionData::default()
                    .with_high_watermark(3)
                    .with_records(Some(parts.concat().into()))
            };
            let topic = FetchableTopicResponse::default()
                .with_partitions(records.iter().map(partition).collect());
            let response = FetchResponse::default().with_responses(vec![topic]);
            let expected = encode_response(&header(version), &response).unwrap();
            assert_eq!(
                encode(&header(version), response, records)
                    .unwrap()
                    .concat(),
                expected
            );
        }
    }
}
