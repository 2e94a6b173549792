//! The state topic's producer: idempotent, `acks=all`, and with its queue inside the memory budget.

use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer};
use tokio::sync::oneshot;

use crate::budget::{Pool, Reserved};
use crate::kafka::Cluster;
use crate::kafka::own_client::SharedClient;
use crate::kafka::rdkafka_client::RdkafkaClient;
use crate::wire::Codec;

/// What librdkafka allocates beside a message's own bytes.
const MESSAGE_OVERHEAD_BYTES: usize = 1024;

#[derive(Default)]
struct Reports;

impl ClientContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<(oneshot::Sender<KafkaResult<()>>, Reserved)>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiting: Self::DeliveryOpaque) {
        let outcome = result.as_ref().map_err(|(error, _)| error.clone());
        // Nobody listens once a request has given up, and then nothing was acknowledged either.
        let _ = waiting.0.send(outcome.map(drop));
    }
}

pub struct StateWriter {
    producer: RdkafkaClient<SharedClient<ThreadedProducer<Reports>>>,
    topic: String,
    pool: Pool,
}

impl StateWriter {
    pub fn new(cluster: &Cluster, topic: &str, pool: &Pool) -> KafkaResult<Self> {
        let writer = |producer| Self {
            producer,
            topic: topic.to_owned(),
            pool: pool.clone(),
        };
        #[cfg(test)]
        if let Some(process) = &cluster.access().in_memory {
            return Ok(writer(RdkafkaClient::InMemory(process.clone())));
        }
        let codec = match cluster.access().codec.unwrap_or(Codec::Zstd) {
            Codec::None => "none",
            Codec::Gzip => "gzip",
            Codec::Snappy => "snappy",
            Codec::Lz4 => "lz4",
            Codec::Zstd => "zstd",
        };
        let mut config = cluster.client_config();
        config
            .set("enable.idempotence", "true")
            .set("compression.type", codec)
            .set("linger.ms", "0")
            .set("batch.size", "65536")
            .set("message.max.bytes", "1000000000")
            .set("message.timeout.ms", "10000")
            .set("request.timeout.ms", "10000")
            .set("queue.buffering.max.messages", "0")
            .set("queue.buffering.max.kbytes", i32::MAX.to_string());
        let producer = SharedClient::new(cluster.access(), config)?;
        Ok(writer(RdkafkaClient::Real(producer)))
    }

    /// Returns once the record is durable. With no value it is a tombstone.
    pub async fn write(&self, key: &[u8], value: Option<&[u8]>) -> KafkaResult<()> {
        #[cfg(test)]
        if let RdkafkaClient::InMemory(process) = &self.producer {
            process.write(&self.topic, key, value).await;
            return Ok(());
        }
        let bytes = key.len() + value.map_or(0, <[u8]>::len) + MESSAGE_OVERHEAD_BYTES;
        let (done, receipt) = oneshot::channel();
        let waiting = Box::new((done, self.pool.reserve(bytes).await));
        let record = BaseRecord::with_opaque_to(&self.topic, waiting);
        let mut record = record.partition(0).key(key);
        record.payload = value;
        // Held until the receipt, since a producer that is dropped discards its queue.
        let producer = self.producer.current();
        producer.send(record).map_err(|(error, _)| error)?;
        receipt.await.unwrap_or(Err(KafkaError::Canceled))
    }

    /// Whether librdkafka has given this producer up, so that another must replace it.
    pub fn has_failed(&self) -> bool {
        #[cfg(test)]
        if let RdkafkaClient::InMemory(_) = self.producer {
            return false;
        }
        self.producer.current().client().fatal_error().is_some()
    }
}
