//! A topic as Kafka keeps it: sizes and content are checked first, then sequence ranges, and a
//! range that matches a remembered one is acknowledged without a look at what it holds.

use std::collections::BTreeMap;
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
    pub upstream: ProducerSequence,
    pub piece: Encoded,
    records: Rc<Records>,
}

impl Write {
    pub fn new(partition: usize, piece: Encoded) -> Self {
        let batch = Batch::parse(&piece.to_bytes()).unwrap();
        Self {
            partition,
            upstream: batch.stamp().unwrap(),
            piece,
            records: batch.inflated().into(),
        }
    }

    pub fn claim_check_ids(&self) -> impl Iterator<Item = &[u8]> {
        let records = self.records.iter();
        records.filter_map(|record| record.headers.last("headgate.claim.id"))
    }

    /// Whatever their timestamps, which a client may change in a retry.
    pub fn has_the_records_of(&self, other: &Self) -> bool {
        let bodies = self.records.iter().map(|it| it.body);
        self.upstream == other.upstream && bodies.eq(other.records.iter().map(|it| it.body))
    }

    pub fn shares_a_sequence_with(&self, other: &Self) -> bool {
        let owner = |it: &Self| (it.partition, it.upstream.producer_id, it.upstream.epoch);
        let ends_after =
            |a: &Self, b: &Self| a.upstream.sequence + a.piece.count() > b.upstream.sequence;
        owner(self) == owner(other) && ends_after(self, other) && ends_after(other, self)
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

#[derive(Default)]
pub struct Partition {
    pub end_offset: i64,
    /// The last transaction that it was added to. A broker verifies that before a write.
    pub added_to: Option<usize>,
    producers: BTreeMap<i64, ProducerState>,
    /// Each group's parts, by index.
    groups: BTreeMap<Vec<u8>, BTreeMap<usize, Vec<u8>>>,
    /// The events that a consumer would get whole, each with the transaction open at the time.
    pub events: Vec<(usize, usize)>,
}

#[derive(Default)]
pub struct Broker {
    pub partitions: [Partition; PARTITIONS],
    pub max_bytes: usize,
    pub refuses_content: bool,
    /// The number of the open transaction, and the epoch that has fenced all before it.
    pub transaction: usize,
    pub fence: i16,
}

pub fn error(error: ResponseError) -> BatchResult {
    Ack::from_broker(PartitionProduceResponse::default().with_error_code(error.code()))
}

impl Broker {
    pub fn restart(&mut self) {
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

        let (upstream, count) = (write.upstream, write.piece.count());
        let log = &mut self.partitions[write.partition];
        let producer = log.producers.entry(upstream.producer_id).or_default();
        if upstream.epoch < producer.epoch.max(self.fence) {
            return error(ResponseError::InvalidProducerEpoch);
        }
        if upstream.producer_id == CLIENT_ID && log.added_to != Some(self.transaction) {
            return error(ResponseError::InvalidTxnState);
        }
        let remembered = match upstream.epoch == producer.epoch {
            true => &producer.batches[producer.batches.len().saturating_sub(5)..],
            false => &[],
        };
        let ack = |base_offset, log_append_time_ms| {
            Ok(Ack {
                base_offset,
                log_append_time_ms,
                ..Ack::NOTHING_WRITTEN
            })
        };
        if let Some(same) =
            (remembered.iter()).find(|it| (it.0, it.1) == (upstream.sequence, count))
        {
            return ack(same.2, 1000);
        }
        if upstream.sequence != remembered.last().map_or(0, |last| last.0 + last.1) {
            return error(ResponseError::OutOfOrderSequenceNumber);
        }
        if std::mem::replace(&mut producer.epoch, upstream.epoch) != upstream.epoch {
            producer.batches.clear();
        }
        let base_offset = log.end_offset;
        producer
            .batches
            .push((upstream.sequence, count, base_offset));
        producer.transaction = Some(self.transaction);
        log.end_offset += i64::from(count);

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
            log.events.push((number, self.transaction));
        }
        ack(base_offset, -1)
    }
}
