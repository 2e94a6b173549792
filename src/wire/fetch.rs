//! Fetch, from version 4: what a request asks for, and a response that shares its records' bytes.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::PartitionData;

use super::reader::put_unsigned;
use super::{Request, RequestHeader, WireError, decode_response, encode_response};

/// The first version that names topics by id.
pub const TOPIC_ID_VERSION: i16 = 13;
const FLEXIBLE_VERSION: i16 = 12;

impl Request {
    /// Lowers a Fetch request's `max_bytes`, which bounds its response but for the first batch, and
    /// returns the client's own. `visit` gets each topic's name or id, partition and offset.
    pub fn limit_fetch(
        &mut self,
        max_bytes: usize,
        mut visit: impl FnMut(&[u8], i32, i64),
    ) -> Result<usize, WireError> {
        let since = |version, bytes: usize| {
            if self.header.version >= version {
                bytes
            } else {
                0
            }
        };
        let mut body = self.body();
        // The replica id until version 15, the wait and the minimum.
        let at = body.take(12 - since(15, 4))?.len();
        let asked = body.i32()?;
        // The isolation level, and the session.
        body.take(1 + since(7, 8))?;
        for _ in 0..body.len()? {
            let topic = if self.header.version >= TOPIC_ID_VERSION {
                body.take(16)?
            } else {
                body.string()?.unwrap_or_default()
            };
            for _ in 0..body.len()? {
                let partition = body.i32()?;
                body.take(since(9, 4))?;
                visit(topic, partition, body.i64()?);
                // The last epoch fetched, the log's start and the partition's own limit.
                body.take(since(12, 4) + since(5, 8) + 4)?;
                body.skip_tagged_fields()?;
            }
            body.skip_tagged_fields()?;
        }
        (&mut self.frame[self.body_offset + at..])
            .put_i32(asked.min(i32::try_from(max_bytes).unwrap_or(i32::MAX)));
        Ok(usize::try_from(asked).unwrap_or(0))
    }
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
    use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
    use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
    use kafka_protocol::messages::{ApiKey, FetchRequest, TopicName};
    use kafka_protocol::protocol::Decodable;

    use super::*;

    fn header(version: i16) -> RequestHeader {
        RequestHeader {
            api: ApiKey::Fetch,
            version,
            correlation_id: 1,
            client_id: None,
        }
    }

    #[test]
    fn every_version_gives_its_offsets_and_takes_a_lower_limit() {
        for version in 4..=18 {
            let partitions = [(0, 70), (5, 9)].map(|(index, offset)| {
                FetchPartition::default()
                    .with_partition(index)
                    .with_fetch_offset(offset)
            });
            let topic = FetchTopic::default().with_partitions(partitions.into());
            let topic = match version {
                ..TOPIC_ID_VERSION => topic.with_topic(TopicName("sixteen-letters.".into())),
                _ => topic.with_topic_id(uuid::Uuid::from_bytes(*b"sixteen-letters.")),
            };
            let asked = FetchRequest::default()
                .with_max_bytes(5000)
                .with_topics(vec![topic; 2]);
            let mut request =
                Request::decode(header(version).encode_request(&asked).unwrap().into()).unwrap();
            let mut seen = Vec::new();
            let own = request.limit_fetch(100, |topic, partition, offset| {
                seen.push((topic == b"sixteen-letters.", partition, offset))
            });
            assert_eq!(
                (own, seen),
                (Ok(5000), [(true, 0, 70), (true, 5, 9)].repeat(2))
            );
            let sent = FetchRequest::decode(
                &mut request.frame.freeze().slice(request.body_offset..),
                version,
            )
            .unwrap();
            assert_eq!(sent, asked.with_max_bytes(100));
        }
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
