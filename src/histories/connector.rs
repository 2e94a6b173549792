//! An idempotent producer with one request in flight, which retries until it is acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

use super::TOPIC;
use super::database::{Event, Op};
use crate::kafka::routes::name;
use crate::kafka::{Link, LinkError, own_header};
use crate::wire::{Batch, Codec, ProducerSequence};

#[derive(Default)]
pub struct Connector {
    producer_id: i64,
    sequences: BTreeMap<i32, i32>,
    pub link: Option<Link>,
    /// By partition, the events that are not acknowledged yet.
    pub in_flight: BTreeMap<i32, Vec<usize>>,
    /// The partition of each event that has been sent.
    pub partitions: Vec<i32>,
    /// The events that were in flight when a connection broke, which consumers may get twice.
    pub in_doubt: BTreeSet<usize>,
}

impl Connector {
    pub fn restart(&mut self, producer_id: i64) {
        (self.producer_id, self.link) = (producer_id, None);
        self.sequences.clear();
    }

    /// Fills the next request. False if all events have been sent.
    ///
    /// Its batches may land in any order, so it takes no two events whose order matters to
    /// different partitions. Without headgate, the order of writing is then the source's.
    pub fn fill(&mut self, events: &[Event], partitions: usize) -> bool {
        let first = self.partitions.len();
        for (number, event) in events.iter().enumerate().skip(first) {
            let mut hasher = DefaultHasher::new();
            match &event.record.key {
                Some(key) => key.hash(&mut hasher),
                None => number.hash(&mut hasher),
            }
            let partition = (hasher.finish() % partitions as u64) as i32;
            let commutes = |earlier: usize| {
                self.partitions[earlier] == partition
                    || events[earlier].shape == event.shape
                        && ![events[earlier].op, event.op].iter().any(is_truncate)
            };
            if !(first..number).all(commutes) {
                break;
            }
            self.partitions.push(partition);
            self.in_flight.entry(partition).or_default().push(number);
        }
        !self.in_flight.is_empty()
    }

    /// One attempt at what is in flight. Returns the refusals' messages.
    pub async fn send(&mut self, events: &[Event]) -> Result<Vec<String>, LinkError> {
        let batches = self.in_flight.iter().map(|(partition, numbers)| {
            let records = numbers.iter().map(|number| events[*number].record.draft());
            let batch = Batch::of(Codec::None, records).stamped(ProducerSequence {
                producer_id: self.producer_id,
                epoch: 0,
                sequence: self.sequences.get(partition).copied().unwrap_or_default(),
            });
            PartitionProduceData::default()
                .with_index(*partition)
                .with_records(Some(batch.whole().to_bytes()))
        });
        let topic = TopicProduceData::default()
            .with_name(name(TOPIC))
            .with_partition_data(batches.collect());
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(30_000)
            .with_topic_data(vec![topic]);
        let mut link = self.link.take().unwrap();
        let response = link.call(&own_header(), 8, |_| request).await;
        let response = response.inspect_err(|_| {
            self.in_doubt.extend(self.in_flight.values().flatten());
        })?;
        self.link = Some(link);
        let mut refusals = Vec::new();
        for answer in &response.responses[0].partition_responses {
            match ResponseError::try_from_code(answer.error_code) {
                None => {
                    let acknowledged = self.in_flight.remove(&answer.index).unwrap();
                    *self.sequences.entry(answer.index).or_default() += acknowledged.len() as i32;
                }
                Some(error) => {
                    let message = answer.error_message.as_deref().unwrap_or_default();
                    assert!(
                        error.is_retriable(),
                        "the connector fails: {error}: {message}"
                    );
                    refusals.push(message.to_owned());
                }
            }
        }
        Ok(refusals)
    }
}

fn is_truncate(op: &Op) -> bool {
    matches!(op, Op::Truncate(_))
}
