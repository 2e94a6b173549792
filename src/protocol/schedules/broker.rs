//! A topic as Kafka keeps it: sizes and content are checked first, then sequence ranges, and a
//! range that matches a remembered one is acknowledged without a look at what it holds.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse,
};

use super::{CLIENT_ID, ClientEvent, EventKind, PARTITIONS};
use crate::format::chunk::HEADERS;
use crate::protocol::produce::BrokerProducerState;
use crate::protocol::result::{Ack, BatchResult};
use crate::wire::{Batch, Encoded, ProducerSequence, Records};

/// A piece on its way to a partition.
#[derive(Clone)]
pub struct Write {
    pub partition: usize,
    pub upstream: Option<ProducerSequence>,
    pub piece: Encoded,
    records: Rc<Records>,
}

impl Write {
    pub fn new(partition: usize, piece: Encoded) -> Self {
        let batch = Batch::parse(&piece.to_bytes()).unwrap();
        Self {
            partition,
            upstream: batch.stamp(),
            piece,
            records: batch.inflated().into(),
        }
    }

    pub fn claim_check_ids(&self) -> impl Iterator<Item = &[u8]> {
        let records = self.records.iter();
        records.filter_map(|record| record.headers.last("headgate.claim.id"))
    }

    pub fn is_earlier_chunk(&self) -> bool {
        let headers = self.records.get(0).headers;
        HEADERS.is_used_in(headers) && HEADERS.seal(headers).is_err()
    }

    /// Whatever their timestamps, which a client may change in a retry, and a chunk's hint.
    pub fn has_the_records_of(&self, other: &Self) -> bool {
        fn contents<'a>(write: &'a Write) -> impl Iterator<Item = impl PartialEq + use<'a>> {
            write.records.iter().map(|it| {
                let headers = it.headers.iter();
                let headers = headers.filter(|it| it.0 != b"headgate.chunk.previous");
                (it.key, it.value, Vec::from_iter(headers))
            })
        }
        self.upstream == other.upstream
            && Vec::from_iter(contents(self)) == Vec::from_iter(contents(other))
    }

    pub fn shares_a_sequence_with(&self, other: &Self) -> bool {
        let Some((own, others)) = self.upstream.zip(other.upstream) else {
            return false;
        };
        (self.partition, own.producer_id, own.epoch)
            == (other.partition, others.producer_id, others.epoch)
            && own.sequence + self.piece.count() > others.sequence
            && others.sequence + other.piece.count() > own.sequence
    }
}

impl fmt::Display for Write {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let events = Vec::from_iter(self.records.iter().map(|it| it.key.unwrap()[0]));
        let chunk = HEADERS.get::<usize>(self.records.get(0).headers, "index");
        let chunk = chunk.map_or(String::new(), |index| format!("chunk {index} of "));
        let under = (self.upstream).map(|it| (it.producer_id, it.epoch, it.sequence));
        write!(
            out,
            "{chunk}{events:?} for {} under {under:?}",
            self.partition
        )
    }
}

pub fn in_words(result: &BatchResult) -> String {
    match result {
        Ok(ack) if ack.log_append_time_ms != -1 => format!("a duplicate of {}", ack.base_offset),
        Ok(ack) => format!("at {}", ack.base_offset),
        Err(error) => format!("{:?} {}", error.error(), error.reason()),
    }
}

#[derive(Default)]
struct ProducerState {
    epoch: i16,
    /// The first sequence, count and offset of its last batches.
    batches: Vec<(i32, i32, i64)>,
    /// The transaction that was open at its last write.
    transaction: Option<usize>,
}

/// An event that a consumer would get whole.
pub struct StoredEvent {
    pub number: usize,
    /// The one that was open at the time.
    pub transaction: usize,
    pub offset: i64,
}

#[derive(Default)]
pub struct Partition {
    pub end_offset: i64,
    /// The last transaction that it was added to. A broker verifies that before a write.
    pub added_to: Option<usize>,
    producers: BTreeMap<i64, ProducerState>,
    /// Each group's parts, by index.
    groups: BTreeMap<Vec<u8>, BTreeMap<usize, Vec<u8>>>,
    pub events: Vec<StoredEvent>,
}

#[derive(Default)]
pub struct Broker {
    pub partitions: [Partition; PARTITIONS],
    pub max_bytes: usize,
    pub refuses_content: bool,
    /// The number of the open transaction, and the epoch that has fenced all before it.
    pub transaction: usize,
    pub fence: i16,
    pub has_restarted: bool,
}

pub fn error(error: ResponseError) -> BatchResult {
    Ack::from_broker(PartitionProduceResponse::default().with_error_code(error.code()))
}

fn ack(base_offset: i64, log_append_time_ms: i64) -> BatchResult {
    Ok(Ack {
        base_offset,
        log_append_time_ms,
        ..Ack::NOTHING_WRITTEN
    })
}

impl Broker {
    pub fn restart(&mut self) {
        self.has_restarted = true;
        for producer in (self.partitions.iter_mut()).flat_map(|it| it.producers.values_mut()) {
            producer.batches.drain(..producer.batches.len().max(1) - 1);
        }
    }

    /// What DescribeProducers says of the client.
    pub fn describe(&self, partition: usize) -> Option<BrokerProducerState> {
        let producer = self.partitions[partition].producers.get(&CLIENT_ID)?;
        let (first, count, _) = producer.batches.last()?;
        Some(BrokerProducerState {
            epoch: producer.epoch.into(),
            last_sequence: first + count - 1,
            has_open_transaction: producer.transaction == Some(self.transaction),
        })
    }

    pub fn append(&mut self, write: &Write, events: &[ClientEvent]) -> BatchResult {
        if write.piece.len() > self.max_bytes {
            return error(ResponseError::MessageTooLarge);
        }
        let records = &write.records;
        let number = |index| usize::from(records.get(index).key.unwrap()[0]);
        let refused: Vec<_> = (0..records.len())
            .filter(|index| {
                self.refuses_content && events[number(*index)].kind == EventKind::Unwelcome
            })
            .map(|index| BatchIndexAndErrorMessage::default().with_batch_index(index as i32))
            .collect();
        if !refused.is_empty() {
            let response = PartitionProduceResponse::default()
                .with_error_code(ResponseError::InvalidRecord.code());
            return Ack::from_broker(response.with_record_errors(refused));
        }

        let base_offset = self.partitions[write.partition].end_offset;
        if let Some(answer) = (write.upstream).and_then(|it| self.check_sequence(write, it)) {
            return answer;
        }
        let log = &mut self.partitions[write.partition];
        log.end_offset += i64::from(write.piece.count());
        for (index, record) in records.iter().enumerate() {
            let joined: Vec<u8>;
            let (number, mut value) = (number(index), record.value.unwrap());
            if let Some(group) = record.headers.last("headgate.chunk.group") {
                // A chunk that was given up in doubt comes twice, and readers keep the first.
                let place = record.headers.last("headgate.chunk.index").unwrap();
                let place: usize = str::from_utf8(place).unwrap().parse().unwrap();
                let parts = log.groups.entry(group.to_vec()).or_default();
                parts.entry(place).or_insert_with(|| value.to_vec());
                if HEADERS.seal(record.headers).is_err() {
                    continue;
                }
                joined = parts.values().flatten().copied().collect();
                value = &joined;
            }
            let is_pointer = record.headers.last("headgate.claim.id").is_some();
            assert!(
                is_pointer || value == events[number].value,
                "event {number} was changed"
            );
            log.events.push(StoredEvent {
                number,
                transaction: self.transaction,
                offset: base_offset + index as i64,
            });
        }
        ack(base_offset, -1)
    }

    /// Whether the write comes after a gap in its producer's sequence.
    pub fn is_ahead(&self, write: &Write) -> bool {
        write.upstream.is_some_and(|upstream| {
            let producer = self.partitions[write.partition]
                .producers
                .get(&upstream.producer_id);
            let last =
                (producer.filter(|it| it.epoch == upstream.epoch)).and_then(|it| it.batches.last());
            upstream.sequence > last.map_or(0, |last| last.0 + last.1)
        })
    }

    /// The answer, unless the write is to be appended.
    fn check_sequence(&mut self, write: &Write, upstream: ProducerSequence) -> Option<BatchResult> {
        let (log, count) = (&mut self.partitions[write.partition], write.piece.count());
        let producer = log.producers.entry(upstream.producer_id).or_default();
        if upstream.epoch < producer.epoch.max(self.fence) {
            return Some(error(ResponseError::InvalidProducerEpoch));
        }
        if upstream.producer_id == CLIENT_ID && log.added_to != Some(self.transaction) {
            return Some(error(ResponseError::InvalidTxnState));
        }
        let remembered = match upstream.epoch == producer.epoch {
            true => &producer.batches[producer.batches.len().saturating_sub(5)..],
            false => &[],
        };
        if let Some(same) =
            (remembered.iter()).find(|it| (it.0, it.1) == (upstream.sequence, count))
        {
            return Some(ack(same.2, 1000));
        }
        // A producer that it does not know may start anywhere.
        let next = remembered.last().map_or(0, |last| last.0 + last.1);
        if upstream.sequence != next && !producer.batches.is_empty() {
            return Some(error(ResponseError::OutOfOrderSequenceNumber));
        }
        if std::mem::replace(&mut producer.epoch, upstream.epoch) != upstream.epoch {
            producer.batches.clear();
        }
        (producer.batches).push((upstream.sequence, count, log.end_offset));
        producer.transaction = Some(self.transaction);
        None
    }
}
