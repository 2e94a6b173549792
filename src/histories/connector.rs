//! A producer with one request in flight, which goes on until all is acknowledged. It is idempotent,
//! or else transactional, and then begins again after its last commit whenever it restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, ProduceRequest,
    TransactionalId,
};
use kafka_protocol::protocol::Request;

use super::TOPIC;
use super::database::{Event, Op};
use crate::budget::Pool;
use crate::kafka::in_memory::Broker;
use crate::kafka::routes::{name, text};
use crate::kafka::{Link, own_header};
use crate::tls::Stream;
use crate::wire::{Batch, Codec, ProducerSequence};

const TRANSACTIONAL_ID: &str = "connector";

pub enum Failure {
    Retriable(String),
    Disconnected,
    Fatal(String),
}

fn check(error_code: i16, message: &str) -> Result<(), Failure> {
    match ResponseError::try_from_code(error_code) {
        None => Ok(()),
        Some(error) if error.is_retriable() || error == ResponseError::ConcurrentTransactions => {
            Err(Failure::Retriable(format!("{error:?} {message}")))
        }
        Some(error) => Err(Failure::Fatal(format!("{error:?} {message}"))),
    }
}

#[derive(Default)]
pub struct Connector {
    transactional_id: Option<TransactionalId>,
    link: Option<Link>,
    /// Its id and epoch, once it has asked for them.
    producer: Option<(i64, i16)>,
    sequences: BTreeMap<i32, i32>,
    /// The partitions of the open transaction.
    joined: BTreeSet<i32>,
    /// How many transactions it has committed, and how many events those held.
    committed: (usize, usize),
    /// By partition, the events that are not acknowledged yet.
    pub in_flight: BTreeMap<i32, Vec<usize>>,
    /// The partition of each event that has been sent.
    pub partitions: Vec<i32>,
    /// The events that were in flight when a connection broke, which consumers may get twice.
    pub in_doubt: BTreeSet<usize>,
}

impl Connector {
    pub fn new(is_transactional: bool) -> Self {
        Self {
            transactional_id: is_transactional.then(|| text(TRANSACTIONAL_ID).into()),
            ..Self::default()
        }
    }

    pub fn is_connected(&self) -> bool {
        self.link.is_some()
    }

    pub fn connect(&mut self, stream: Stream) {
        self.link = Some(Link::new(stream, &Pool::new(1 << 20)));
    }

    pub fn has_open_transaction(&self) -> bool {
        !self.joined.is_empty()
    }

    /// Its next request for a producer id aborts its open transaction.
    pub fn restart(&mut self, broker: &Broker) {
        if self.transactional_id.is_some() {
            // Connect's offsets are part of the transaction, so it learns of a commit in any case.
            if broker.commits(TRANSACTIONAL_ID) > self.committed.0 {
                self.note_commit();
            }
            self.partitions.truncate(self.committed.1);
            self.in_flight.clear();
        }
        (self.producer, self.link) = (None, None);
        self.sequences.clear();
        self.joined.clear();
    }

    /// After a broken connection.
    pub fn recover(&mut self, broker: &Broker) {
        match self.transactional_id {
            Some(_) => self.restart(broker),
            None => self.in_doubt.extend(self.in_flight.values().flatten()),
        }
    }

    /// Fills the next request, if any events are unsent.
    ///
    /// Its batches may land in any order, so it takes no two events whose order matters to
    /// different partitions. Without headgate, the order of writing is then the source's.
    pub fn fill(&mut self, events: &[Event], partitions: usize) {
        let first = self.partitions.len();
        for (number, event) in events.iter().enumerate().skip(first) {
            let mut hasher = DefaultHasher::new();
            match &event.record.key {
                Some(key) => key.hash(&mut hasher),
                None => number.hash(&mut hasher),
            }
            let partition = (hasher.finish() % partitions as u64) as i32;
            let is_truncate = |event: &Event| matches!(event.op, Op::Truncate(_));
            let commutes = |earlier: usize| {
                let other = &events[earlier];
                self.partitions[earlier] == partition
                    || other.shape == event.shape && !is_truncate(other) && !is_truncate(event)
            };
            if !(first..number).all(commutes) {
                break;
            }
            self.partitions.push(partition);
            self.in_flight.entry(partition).or_default().push(number);
        }
    }

    async fn call<R: Request>(&mut self, version: i16, request: R) -> Result<R::Response, Failure> {
        let mut link = self.link.take().unwrap();
        let response = link.call(&own_header(), version, |_| request).await;
        let response = response.or(Err(Failure::Disconnected))?;
        self.link = Some(link);
        Ok(response)
    }

    async fn producer(&mut self) -> Result<(i64, i16), Failure> {
        if self.producer.is_none() {
            let request = InitProducerIdRequest::default()
                .with_transactional_id(self.transactional_id.clone())
                .with_transaction_timeout_ms(900_000);
            let issued = self.call(1, request).await?;
            check(issued.error_code, "")?;
            self.producer = Some((issued.producer_id.0, issued.producer_epoch));
        }
        Ok(self.producer.unwrap())
    }

    async fn join(&mut self, (producer_id, epoch): (i64, i16)) -> Result<(), Failure> {
        let new = self.in_flight.keys().filter(|it| !self.joined.contains(it));
        let new = Vec::from_iter(new.copied());
        let Some(id) = self.transactional_id.clone().filter(|_| !new.is_empty()) else {
            return Ok(());
        };
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(name(TOPIC))
            .with_partitions(new.clone());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(id)
            .with_v3_and_below_producer_id(producer_id.into())
            .with_v3_and_below_producer_epoch(epoch)
            .with_v3_and_below_topics(vec![topic]);
        let answer = self.call(1, request).await?.results_by_topic_v3_and_below;
        check(answer[0].results_by_partition[0].partition_error_code, "")?;
        self.joined.extend(new);
        Ok(())
    }

    /// One attempt at what is in flight.
    pub async fn send(&mut self, events: &[Event]) -> Result<(), Failure> {
        let (producer_id, epoch) = self.producer().await?;
        self.join((producer_id, epoch)).await?;
        let batches = self.in_flight.iter().map(|(partition, numbers)| {
            let records = numbers.iter().map(|number| events[*number].record.draft());
            let blank = Batch::blank(self.transactional_id.is_some());
            let mut batch = blank.rebuild(Codec::None, records, usize::MAX).unwrap();
            batch.restamp(ProducerSequence {
                producer_id,
                epoch,
                sequence: self.sequences.get(partition).copied().unwrap_or_default(),
            });
            PartitionProduceData::default()
                .with_index(*partition)
                .with_records(Some(batch.to_bytes()))
        });
        let topic = TopicProduceData::default()
            .with_name(name(TOPIC))
            .with_partition_data(batches.collect());
        let request = ProduceRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_acks(-1)
            .with_timeout_ms(30_000)
            .with_topic_data(vec![topic]);
        let mut outcome = Ok(());
        for answer in &self.call(8, request).await?.responses[0].partition_responses {
            let message = answer.error_message.as_deref().unwrap_or_default();
            match check(answer.error_code, message) {
                Ok(()) => {
                    let acknowledged = self.in_flight.remove(&answer.index).unwrap();
                    *self.sequences.entry(answer.index).or_default() += acknowledged.len() as i32;
                }
                refused => outcome = refused,
            }
        }
        outcome
    }

    pub async fn commit(&mut self) -> Result<(), Failure> {
        let (producer_id, epoch) = self.producer().await?;
        let request = EndTxnRequest::default()
            .with_transactional_id(text(TRANSACTIONAL_ID).into())
            .with_producer_id(producer_id.into())
            .with_producer_epoch(epoch)
            .with_committed(true);
        check(self.call(1, request).await?.error_code, "")?;
        self.note_commit();
        Ok(())
    }

    fn note_commit(&mut self) {
        self.committed = (self.committed.0 + 1, self.partitions.len());
        self.joined.clear();
    }
}
