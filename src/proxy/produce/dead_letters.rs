//! Writes a batch's dead letters, and asks what must be known for that.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;
use uuid::Uuid;

use super::{ProduceDriver, ProducedBatch};
use crate::budget::heavy::compute;
use crate::format::dead_letter::{self, Sender, TopicFacts};
use crate::protocol::ProduceError;
use crate::proxy::Proxy;
use crate::wire::produce::TopicPartition;

/// The first ListOffsets version in which a new leader withholds an end that is stale (KIP-207).
const LIST_OFFSETS_VERSION: i16 = 5;
const LATEST: i64 = -1;

impl ProduceDriver<'_> {
    pub(super) async fn check_dead_letter_topic(&mut self) -> Result<(), ProduceError> {
        let writer = &self.proxy.dead_letters;
        let check = || async { writer.target().map(drop) };
        self.retry("the dead-letter topic", check).await
    }

    pub(super) async fn list_end_offset(
        &mut self,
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
}

/// Returns once all of the batch's dead letters are durable.
pub async fn write(
    proxy: &Proxy,
    produced: &ProducedBatch,
    (last_position, topic_facts): (i64, TopicFacts),
    deadline: Instant,
) -> Result<(), ProduceError> {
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
    proxy
        .dead_letters
        .write((target, partition), letters, likely_bytes.sum(), deadline)
        .await
        .map_err(ProduceError::in_doubt)
}
