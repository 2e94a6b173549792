//! headgate's own consumer, which reads given partitions and joins no group.

use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult};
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
    mut config: ClientConfig,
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
        assignment.add_partition_offset(topic, partition, Offset::Beginning)?;
    }
    reader.assign(&assignment)?;
    Ok(reader)
}
