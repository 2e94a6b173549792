//! Produce requests, versions 3 to 11. Batches are sliced out of a frame and into the next one,
//! never copied.

use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};

use super::reader::put_unsigned;
use super::{Encoded, Reader, RequestHeader, WireError};

/// Far above what fits a client's largest request, and low enough to bound the bookkeeping.
const MAX_ENTRIES: usize = 32_768;
/// Kafka's own limit on a topic's name.
const MAX_TOPIC_BYTES: usize = 249;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: i32,
}

/// The fields that precede a request's batches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub transactional_id: Option<Bytes>,
    pub acks: i16,
    pub timeout_ms: i32,
}

pub struct ProduceRequest {
    pub header: RequestHeader,
    pub terms: Terms,
    pub entries: Vec<(TopicPartition, Bytes)>,
}

impl ProduceRequest {
    pub fn decode(header: RequestHeader, body: &Bytes) -> Result<Self, WireError> {
        let mut reader = Reader::new(body, header.is_flexible());
        let (terms, mut cursor) = Cursor::start(&mut reader)?;
        let mut entries = Vec::new();
        while let Some((target, len)) = cursor.next(&mut reader)? {
            entries.push((target, body.slice_ref(reader.take(len)?)));
        }
        Ok(Self {
            header,
            terms,
            entries,
        })
    }
}

/// Walks a request from batch to batch, so that a frame too large to hold can be read in parts.
#[derive(Clone)]
pub struct Cursor {
    topic: Option<Arc<str>>,
    topics_left: usize,
    partitions_left: usize,
    after_batch: bool,
    entries: usize,
}

impl Cursor {
    pub fn start(reader: &mut Reader<'_>) -> Result<(Terms, Self), WireError> {
        let terms = Terms {
            transactional_id: reader.string()?.map(Bytes::copy_from_slice),
            acks: reader.i16()?,
            timeout_ms: reader.i32()?,
        };
        let cursor = Self {
            topic: None,
            topics_left: reader.len()?,
            partitions_left: 0,
            after_batch: false,
            entries: 0,
        };
        Ok((terms, cursor))
    }

    /// Reads up to the next batch and returns its length. The caller moves past its bytes.
    pub fn next(
        &mut self,
        reader: &mut Reader<'_>,
    ) -> Result<Option<(TopicPartition, usize)>, WireError> {
        if std::mem::replace(&mut self.after_batch, true) {
            reader.skip_tagged_fields()?;
        }
        loop {
            if let Some(topic) = &self.topic {
                if self.partitions_left > 0 {
                    self.partitions_left -= 1;
                    self.entries += 1;
                    if self.entries > MAX_ENTRIES {
                        return Err(WireError::Invalid("it holds more than 32,768 batches"));
                    }
                    let target = TopicPartition {
                        topic: topic.clone(),
                        partition: reader.i32()?,
                    };
                    return Ok(Some((target, reader.len()?)));
                }
                reader.skip_tagged_fields()?;
            }
            if self.topics_left == 0 {
                return Ok(None);
            }
            self.topics_left -= 1;
            let name = reader
                .string()?
                .filter(|name| name.len() <= MAX_TOPIC_BYTES);
            let name = name.and_then(|name| str::from_utf8(name).ok());
            self.topic = Some(
                name.ok_or(WireError::Invalid(
                    "a topic's name is null, too long or not UTF-8",
                ))?
                .into(),
            );
            self.partitions_left = reader.len()?;
        }
    }
}

/// Encodes a request as parts to write one after another.
pub fn encode(
    header: &RequestHeader,
    terms: &Terms,
    batches: &[(TopicPartition, Encoded)],
) -> Vec<Bytes> {
    let flexible = header.is_flexible();
    let put_len = |out: &mut BytesMut, len: usize| match flexible {
        true => put_unsigned(out, len as u64 + 1),
        false => out.put_i32(len as i32),
    };
    let put_string = |out: &mut BytesMut, text: Option<&[u8]>| {
        match flexible {
            true => put_unsigned(out, text.map_or(0, |text| text.len() as u64 + 1)),
            false => out.put_i16(text.map_or(-1, |text| text.len() as i16)),
        }
        out.put_slice(text.unwrap_or_default());
    };
    let put_no_tags = |out: &mut BytesMut| out.put_bytes(0, flexible.into());

    let mut out = header.start_frame();
    let mut length = out.split_to(4);
    let mut parts = vec![Bytes::new()];
    put_string(&mut out, terms.transactional_id.as_deref());
    out.put_i16(terms.acks);
    out.put_i32(terms.timeout_ms);
    let topics = || batches.chunk_by(|a, b| a.0.topic == b.0.topic);
    put_len(&mut out, topics().count());
    for topic in topics() {
        put_string(&mut out, Some(topic[0].0.topic.as_bytes()));
        put_len(&mut out, topic.len());
        for (target, batch) in topic {
            out.put_i32(target.partition);
            put_len(&mut out, batch.len());
            out.put_slice(&batch.header);
            parts.extend([out.split().freeze(), batch.payload.clone()]);
            put_no_tags(&mut out);
        }
        put_no_tags(&mut out);
    }
    put_no_tags(&mut out);
    parts.push(out.freeze());
    length.copy_from_slice(&(parts.iter().map(Bytes::len).sum::<usize>() as i32).to_be_bytes());
    parts[0] = length.freeze();
    parts
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{self, ApiKey};
    use kafka_protocol::protocol::Decodable;

    use super::*;
    use crate::wire::{Batch, Codec, Request};

    fn sample(version: i16) -> (Vec<(TopicPartition, Encoded)>, Bytes) {
        let header = RequestHeader {
            api: ApiKey::Produce,
            version,
            correlation_id: 7,
            client_id: Some("c".into()),
        };
        let terms = Terms {
            transactional_id: Some("tx".into()),
            acks: -1,
            timeout_ms: 900,
        };
        let batches: Vec<_> = [("a", 0), ("a", 3), ("b", 1)]
            .map(|(topic, partition)| {
                let batch = Batch::of_values(Codec::None, [topic.repeat(200).as_bytes()]);
                (
                    TopicPartition {
                        topic: topic.into(),
                        partition,
                    },
                    batch.whole(),
                )
            })
            .into();
        let frame = encode(&header, &terms, &batches).concat().into();
        (batches, frame)
    }

    fn decode(frame: &[u8]) -> Result<ProduceRequest, WireError> {
        let request = Request::decode(frame.into())?;
        ProduceRequest::decode(
            request.header,
            &request.frame.freeze().slice(request.body_offset..),
        )
    }

    #[test]
    fn every_version_reads_back_here_and_in_kafka_protocol() {
        for version in 3..=11 {
            let (batches, frame) = sample(version);
            let expected: Vec<_> = batches
                .iter()
                .map(|(target, batch)| (target.clone(), batch.to_bytes()))
                .collect();
            assert_eq!(decode(&frame).unwrap().entries, expected);

            let mut body = frame.slice(RequestHeader::decode(&frame).unwrap().1..);
            let theirs = messages::ProduceRequest::decode(&mut body, version).unwrap();
            assert!(body.is_empty());
            assert_eq!(theirs.timeout_ms, 900);
            assert_eq!(
                theirs.topic_data[1].partition_data[0].records.as_ref(),
                Some(&expected[2].1)
            );
        }
    }

    #[test]
    fn a_request_holds_batches_up_to_the_limit() {
        for (count, is_read) in [(MAX_ENTRIES, true), (MAX_ENTRIES + 1, false)] {
            let mut body = b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t".to_vec();
            body.put_u32(count as u32);
            body.put_bytes(0, 8 * count);
            let header = RequestHeader::decode(b"\0\0\0\0\0\0\0\x03\0\0\0\0\0\0");
            let read = ProduceRequest::decode(header.unwrap().0, &body.into());
            assert_eq!(read.is_ok(), is_read);
        }
    }

    #[test]
    fn a_count_larger_than_the_frame_is_an_error_not_an_allocation() {
        let (_, frame) = sample(3);
        let topics_at = RequestHeader::decode(&frame).unwrap().1 + 10;
        let frame = [&frame[..topics_at], &i32::MAX.to_be_bytes()].concat();
        assert_eq!(decode(&frame).err(), Some(WireError::Truncated));
    }

    #[test]
    fn damaged_frames_never_yield_more_than_they_hold() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut frame = sample(random.i16(3..=11)).1.to_vec();
            for _ in 0..3 {
                frame[random.usize(8..120)] = random.u8(..);
            }
            if let Ok(request) = decode(&frame) {
                assert!(
                    request
                        .entries
                        .iter()
                        .map(|(_, batch)| batch.len())
                        .sum::<usize>()
                        < frame.len()
                );
            }
        }
    }
}
