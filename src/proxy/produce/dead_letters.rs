//! Writes a batch's dead letters, and asks what must be known for that.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::topic_facts::AskedFacts;
use super::{ProduceDriver, ProducedBatch};
use crate::budget::Reserved;
use crate::budget::heavy::compute;
use crate::format::dead_letter::{self, Sender};
use crate::kafka::writers::LetterOrder;
use crate::protocol::ProduceError;
use crate::protocol::produce::{BatchEvent, BatchIndex, Event, RequestMachine};
use crate::wire::produce::TopicPartition;

/// The first ListOffsets version in which a new leader withholds an end that is stale (KIP-207).
const LIST_OFFSETS_VERSION: i16 = 5;
const LATEST: i64 = -1;

impl ProduceDriver<'_> {
    pub(super) async fn check_dead_letter_topic(&self) -> Result<(), ProduceError> {
        let writer = &self.proxy.dead_letters;
        let check = || async { writer.target().map(drop) };
        self.retry("the dead-letter topic", check).await
    }

    pub(super) async fn list_end_offset(
        &self,
        target: &TopicPartition,
    ) -> Result<i64, ProduceError> {
        const NOT_SAID: &str = "the broker did not say where the partition ends";
        let partition = ListOffsetsPartition::default()
            .with_partition_index(target.partition)
            .with_timestamp(LATEST);
        let topic = ListOffsetsTopic::default()
            .with_name(StrBytes::from(target.topic.to_string()).into())
            .with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_topics(vec![topic]);
        let response = self.call(LIST_OFFSETS_VERSION, |_| request).await?;
        let end = response.topics.first().and_then(|it| it.partitions.first());
        let end = end.ok_or_else(|| ProduceError::try_again(NOT_SAID))?;
        let Some(error) = ResponseError::try_from_code(end.error_code) else {
            return Ok(end.offset);
        };
        let reason = format!("{NOT_SAID}: {error}");
        Err(match error {
            // These make the client look for the leader, or stop; it expects no others from
            // Produce.
            ResponseError::NotLeaderOrFollower
            | ResponseError::UnknownTopicOrPartition
            | ResponseError::TopicAuthorizationFailed => ProduceError::new(error, reason),
            _ => ProduceError::try_again(reason),
        })
    }

    /// Writes the letters of several batches at once. Each comes with its last position.
    pub(super) async fn write_dead_letters(
        &self,
        machine: &mut RequestMachine<Reserved>,
        writes: Vec<(BatchIndex, i64)>,
        asked: Option<AskedFacts>,
    ) {
        let topic_of = |&(index, _): &_| machine.batch(index).target.topic.clone();
        let topics = writes.iter().map(topic_of).collect();
        self.refresh_topic_facts(topics, asked).await;
        let write = |&(index, last_position): &_| {
            let batch = machine.batch(index);
            async move {
                self.write_letters_of(batch, last_position).await?;
                self.hold(batch).await
            }
        };
        let results = join_all(writes.iter().map(write)).await;
        for ((index, _), result) in writes.into_iter().zip(results) {
            let event = result.map(|()| BatchEvent::DeadLettersDurable);
            machine.handle(Event::Batch(index, event), &mut self.environment());
        }
    }

    /// Returns once all of the batch's dead letters are durable.
    async fn write_letters_of(
        &self,
        produced: &ProducedBatch,
        last_position: i64,
    ) -> Result<(), ProduceError> {
        let proxy = self.proxy;
        let topic_facts = self.state.lock().topic_facts.of(&produced.target.topic);
        let findings = produced.findings();
        let findings = findings.ok_or_else(|| ProduceError::in_doubt("the batch has no plan"))?;
        let (batch, records) = (&produced.batch, &produced.records);
        let target = proxy
            .dead_letters
            .target()
            .map_err(ProduceError::try_again)?;
        let transaction = batch.stamp().filter(|_| batch.is_transactional());
        let mut sender = Sender::new(&produced.target, &findings.policy, transaction);
        sender.batch = batch.stamp();
        sender.serial = (proxy.dead_letters).take_serials(&produced.target, findings.letters.len());
        sender.topic_labels = topic_facts.labels();
        let partition = sender.partition(target.partitions);
        let letters = findings.letters.iter().map(|letter| {
            let (record, position) = (
                records.get(letter.index),
                letter.position.unwrap_or(last_position),
            );
            compute(record.body.len(), || {
                sender.letter(
                    record,
                    &letter.violation,
                    position,
                    target.max_bytes,
                    Uuid::new_v4,
                )
            })
        });
        let likely_bytes = findings.letters.iter().map(|letter| {
            records.get(letter.index).max_len() + dead_letter::likely_label_bytes(&letter.violation)
        });
        let (order, bytes) = (QueuedLetters(self, produced), likely_bytes.sum());
        let writing = (proxy.dead_letters).write(
            (target, partition),
            letters,
            bytes,
            &order,
            self.deadline(),
        );
        writing.await.map_err(ProduceError::in_doubt)
    }
}

struct QueuedLetters<'a>(&'a ProduceDriver<'a>, &'a ProducedBatch);

impl LetterOrder for QueuedLetters<'_> {
    fn has_failed(&self) -> Arc<AtomicBool> {
        self.1.letters_failed()
    }

    fn queued(&self) {
        self.1.letters_queued(&mut self.0.environment());
    }

    fn is_first(&self) -> bool {
        self.1.is_first()
    }
}
