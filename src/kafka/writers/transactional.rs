//! A producer of classic Kafka transactions, with one batch outstanding at a time.
//!
//! Starting one fences every earlier producer of the same transactional id, and aborts the
//! transaction that it left open.
//!
//! rdkafka hides the producer id and the bounds of batches. Replay needs the first to find its own
//! marker, and must keep a chunk or a pointer alone in its batch.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, TransactionalId,
};

use crate::kafka::routes::{Brokers, RequestError, Route, check, name, only, text};
use crate::wire::{Encoded, ProducerSequence};

pub struct TransactionalWriter<'a> {
    brokers: &'a Brokers,
    coordinator: Route,
    transactional_id: TransactionalId,
    pub id: i64,
    epoch: i16,
    sequences: HashMap<Route, i32>,
    /// The partitions of the open transaction.
    joined: HashSet<Route>,
}

impl<'a> TransactionalWriter<'a> {
    pub async fn start(
        brokers: &'a Brokers,
        transactional_id: &str,
        timeout: Duration,
    ) -> Result<Self, RequestError> {
        let coordinator = Route::Coordinator(transactional_id.to_owned());
        let transactional_id = TransactionalId(text(transactional_id));
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(transactional_id.clone()))
            .with_transaction_timeout_ms(timeout.as_millis() as i32);
        let issued = brokers.ask(&coordinator, 1, request, |answer| {
            check(answer.error_code).map(|()| (answer.producer_id.0, answer.producer_epoch))
        });
        let (id, epoch) = issued.await?;
        Ok(Self {
            brokers,
            coordinator,
            transactional_id,
            id,
            epoch,
            sequences: HashMap::new(),
            joined: HashSet::new(),
        })
    }

    /// Appends a batch, in a transaction that begins if none is open. Returns its offsets.
    pub async fn write(
        &mut self,
        topic: &str,
        partition: i32,
        mut batch: Encoded,
    ) -> Result<Range<i64>, RequestError> {
        self.join(topic, partition).await?;
        let route = Route::Leader(topic.to_owned(), partition);
        let sequence = self.sequences.entry(route).or_default();
        batch.restamp(ProducerSequence {
            producer_id: self.id,
            epoch: self.epoch,
            sequence: *sequence,
        });
        *sequence = ProducerSequence::advance(*sequence, batch.count());
        let transactional_id = Some(self.transactional_id.clone());
        let first = (self.brokers).produce(topic, partition, &batch, transactional_id);
        let first = first.await?;
        Ok(first..first + i64::from(batch.count()))
    }

    /// Adds a partition to the transaction, whose end then writes a marker there.
    pub async fn join(&mut self, topic: &str, partition: i32) -> Result<(), RequestError> {
        let route = Route::Leader(topic.to_owned(), partition);
        if self.joined.contains(&route) {
            return Ok(());
        }
        let joining = AddPartitionsToTxnTopic::default()
            .with_name(name(topic))
            .with_partitions(vec![partition]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.transactional_id.clone())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![joining]);
        let joined = self.brokers.ask(&self.coordinator, 1, request, |answer| {
            let found = only(only(answer.results_by_topic_v3_and_below)?.results_by_partition)?;
            check(found.partition_error_code)
        });
        joined.await?;
        self.joined.insert(route);
        Ok(())
    }

    /// Ends the open transaction, if there is one. Its markers are written a moment later.
    pub async fn end(&mut self, commit: bool) -> Result<(), RequestError> {
        if self.joined.is_empty() {
            return Ok(());
        }
        self.joined.clear();
        let request = EndTxnRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit);
        let ended = self.brokers.ask(&self.coordinator, 1, request, |answer| {
            check(answer.error_code)
        });
        ended.await
    }
}
