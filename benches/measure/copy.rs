//! Replay's yardstick: a consumer that hands each record to an idempotent producer.

use std::time::Duration;

use anyhow::Context;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Options {
    kafka: String,
    from: String,
    to: String,
    records: usize,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &options.kafka)
        .set("group.id", "copy")
        .set("enable.auto.commit", "false")
        // The default rests for a second whenever the consumer's queue is full.
        .set("fetch.queue.backoff.ms", "5")
        .create()?;
    let producer: ThreadedProducer<DefaultProducerContext> = ClientConfig::new()
        .set("bootstrap.servers", &options.kafka)
        .set("enable.idempotence", "true")
        .create()?;
    let mut start = TopicPartitionList::new();
    start.add_partition_offset(&options.from, 0, Offset::Beginning)?;
    consumer.assign(&start)?;

    for _ in 0..options.records {
        let read = consumer.poll(PATIENCE).context("too few records")??;
        let mut record = BaseRecord::to(&options.to).partition(0);
        record.key = read.key();
        record.payload = read.payload();
        record.timestamp = read.timestamp().to_millis();
        record.headers = read.headers().map(|headers| headers.detach());
        while let Err((error, unsent)) = producer.send(record) {
            let KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) = error else {
                return Err(error.into());
            };
            record = unsent;
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(producer.flush(PATIENCE)?)
}
