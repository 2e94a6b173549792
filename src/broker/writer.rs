//! headgate's own producer: idempotent, `acks=all`, and with its queue inside the memory budget.

use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::mpsc;

use crate::budget::{Pool, Reserved};
use crate::wire::Draft;

/// What librdkafka allocates beside a message's own bytes.
const MESSAGE_OVERHEAD_BYTES: usize = 1024;

/// The outcome of a run of records.
pub struct Receipts {
    sender: mpsc::UnboundedSender<KafkaResult<()>>,
    receiver: mpsc::UnboundedReceiver<KafkaResult<()>>,
    outstanding: usize,
}

impl Default for Receipts {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self {
            sender,
            receiver,
            outstanding: 0,
        }
    }
}

impl Receipts {
    /// Resolves when every record is durable, or at the first that failed. Safe to cancel.
    pub async fn wait(&mut self) -> KafkaResult<()> {
        while self.outstanding > 0 {
            let receipt = self
                .receiver
                .recv()
                .await
                .unwrap_or(Err(KafkaError::Canceled));
            self.outstanding -= 1;
            receipt?;
        }
        Ok(())
    }

    fn take_arrived(&mut self) -> KafkaResult<()> {
        while let Ok(receipt) = self.receiver.try_recv() {
            self.outstanding -= 1;
            receipt?;
        }
        Ok(())
    }
}

struct Reports;

impl ClientContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<(mpsc::UnboundedSender<KafkaResult<()>>, Reserved)>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiting: Self::DeliveryOpaque) {
        // Nobody listens once a request has given up, and then nothing was acknowledged either.
        let _ = waiting.0.send(
            result
                .as_ref()
                .map(|_| ())
                .map_err(|(error, _)| error.clone()),
        );
    }
}

pub struct Writer {
    producer: ThreadedProducer<Reports>,
    topic: String,
    pool: Pool,
}

impl Writer {
    /// Records are gathered into batches of at most `batch_bytes`; a larger one goes alone.
    pub fn new(
        mut config: ClientConfig,
        topic: &str,
        codec: &str,
        batch_bytes: usize,
        pool: &Pool,
    ) -> KafkaResult<Self> {
        let producer = config
            .set("enable.idempotence", "true")
            .set("compression.type", codec)
            .set("linger.ms", "0")
            .set("batch.size", batch_bytes.min(1_000_000).to_string())
            .set("message.max.bytes", "1000000000")
            .set("message.timeout.ms", "10000")
            .set("request.timeout.ms", "10000")
            .set("queue.buffering.max.messages", "0")
            .set("queue.buffering.max.kbytes", i32::MAX.to_string())
            .create_with_context(Reports)?;
        Ok(Self {
            producer,
            topic: topic.to_owned(),
            pool: pool.clone(),
        })
    }

    /// Queues a record, stamped with the time now. Fails if an earlier one of `receipts` has.
    pub async fn send(
        &self,
        partition: i32,
        draft: &Draft<'_>,
        receipts: &mut Receipts,
    ) -> KafkaResult<()> {
        let held = self
            .pool
            .reserve(draft.max_len() + MESSAGE_OVERHEAD_BYTES)
            .await;
        receipts.take_arrived()?;
        let mut headers = OwnedHeaders::new_with_capacity(draft.headers.view().count());
        for (name, value) in draft.headers.view().iter() {
            headers = headers.insert(Header {
                key: &String::from_utf8_lossy(name),
                value,
            });
        }
        let mut record =
            BaseRecord::with_opaque_to(&self.topic, Box::new((receipts.sender.clone(), held)));
        (record.key, record.payload) = (draft.key, draft.value);
        self.producer
            .send(record.partition(partition).headers(headers))
            .map_err(|(error, _)| error)?;
        receipts.outstanding += 1;
        Ok(())
    }

    /// Whether librdkafka has given this producer up, so that another must replace it.
    pub fn has_failed(&self) -> bool {
        self.producer.client().fatal_error().is_some()
    }
}
