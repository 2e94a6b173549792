//! headgate's own consumer, which reads given partitions and joins no group.

use std::collections::HashMap;
use std::time::Duration;

use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

/// Leaves errors to the caller of `recv`, who gets them too. The default context logs each one,
/// even the end of a partition.
pub struct Quiet;

impl ClientContext for Quiet {
    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for Quiet {}

pub type Reader = StreamConsumer<Quiet>;

/// Reads each `(topic, partition)` from its start, with a `PartitionEOF` whenever it reaches an end.
pub fn read_from_start<'a>(
    config: ClientConfig,
    partitions: impl IntoIterator<Item = (&'a str, i32)>,
) -> KafkaResult<Reader> {
    read_from(config, Offset::Beginning, partitions)
}

pub fn read_from<'a>(
    mut config: ClientConfig,
    start: Offset,
    partitions: impl IntoIterator<Item = (&'a str, i32)>,
) -> KafkaResult<Reader> {
    let reader: Reader = config
        // librdkafka wants a group even to assign a partition.
        .set("group.id", "headgate")
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        .set("enable.partition.eof", "true")
        .set("queued.max.messages.kbytes", "2048")
        .set("fetch.queue.backoff.ms", "10")
        .create_with_context(Quiet)?;
    let mut assignment = TopicPartitionList::new();
    for (topic, partition) in partitions {
        assignment.add_partition_offset(topic, partition, start)?;
    }
    reader.assign(&assignment)?;
    Ok(reader)
}

/// Where each assigned partition ends now, at the reader's own isolation level.
pub async fn ends_of(reader: &Reader) -> KafkaResult<HashMap<i32, i64>> {
    let mut latest = reader.assignment()?;
    latest.set_all_offsets(Offset::End)?;
    let ends =
        tokio::task::block_in_place(|| reader.offsets_for_times(latest, Duration::from_secs(30)))?;
    let end = |found: &TopicPartitionListElem<'_>| match found.offset() {
        Offset::Offset(end) => found.error().map(|()| (found.partition(), end)),
        _ => Err(KafkaError::OffsetFetch(
            RDKafkaErrorCode::OffsetNotAvailable,
        )),
    };
    ends.elements().iter().map(end).collect()
}
