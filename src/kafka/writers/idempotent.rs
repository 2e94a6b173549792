//! An idempotent producer for one partition, which writes whatever has queued as one batch.
//!
//! librdkafka can do this, at several times the cost: it allocates for each header, and with no
//! linger its thread spins while a batch is in flight.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::InitProducerIdRequest;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::budget::Reserved;
use crate::kafka::routes::{Brokers, RequestError, Route, check};
use crate::wire::{
    BATCH_HEADER_BYTES, Batch, Codec, Draft, Encoded, OwnedRecord, ProducerSequence,
};

/// How long a batch is tried before it counts as failed, though it may still land.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Compressing less costs both ends more than it saves.
const COMPRESS_FROM_BYTES: usize = 4 << 10;

/// The cause, if the records may not be durable.
pub type Receipt = oneshot::Receiver<Result<(), String>>;

/// Records that land together or not at all.
pub struct PendingWrite {
    pub records: Vec<OwnedRecord>,
    /// The most that they take in a batch.
    pub bytes: usize,
    /// The largest batch that they may be merged into.
    pub batch_bytes: usize,
    pub _held: Reserved,
}

struct Queued {
    write: PendingWrite,
    done: oneshot::Sender<Result<(), String>>,
}

/// Its task ends when this is dropped and the queue is empty.
pub struct IdempotentWriter(mpsc::UnboundedSender<Queued>);

impl IdempotentWriter {
    /// `brokers` is read at the start and after each failure, for fresh routes and connections.
    pub fn start(topic: &str, partition: i32, brokers: watch::Receiver<Arc<Brokers>>) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        let connections = brokers.borrow().afresh();
        let writing = Writing {
            topic: topic.to_owned(),
            partition,
            latest: brokers,
            brokers: connections,
            next: None,
        };
        tokio::spawn(writing.serve(queued));
        Self(queue)
    }

    /// Writes land in the order of these calls, whether or not anybody waits for them.
    pub fn append(&self, write: PendingWrite) -> Receipt {
        let (done, receipt) = oneshot::channel();
        // Were the task gone, the receipt would say so.
        let _ = self.0.send(Queued { write, done });
        receipt
    }
}

struct Writing {
    topic: String,
    partition: i32,
    latest: watch::Receiver<Arc<Brokers>>,
    brokers: Brokers,
    /// `None` until a broker has issued a producer id.
    next: Option<ProducerSequence>,
}

impl Writing {
    async fn serve(mut self, mut queued: mpsc::UnboundedReceiver<Queued>) {
        let mut left_over = None;
        loop {
            let first = match left_over.take() {
                None => queued.recv().await,
                first => first,
            };
            let Some(first) = first else { return };
            let mut bytes = BATCH_HEADER_BYTES + first.write.bytes;
            let mut group = vec![first];
            while let Ok(next) = queued.try_recv() {
                if bytes + next.write.bytes > next.write.batch_bytes {
                    left_over = Some(next);
                    break;
                }
                bytes += next.write.bytes;
                group.push(next);
            }
            let outcome = match encode(&mut group, bytes, self.brokers.codec()) {
                Some(batch) => self.write(batch).await,
                None => Err("a batch of them cannot be built".to_owned()),
            };
            if outcome.is_err() {
                // Each would wait out the same fault in turn.
                group.extend(left_over.take());
                group.extend(std::iter::from_fn(|| queued.try_recv().ok()));
            }
            for Queued { done, .. } in group {
                let _ = done.send(outcome.clone());
            }
        }
    }

    async fn write(&mut self, batch: Encoded) -> Result<(), String> {
        let cause = match timeout(WRITE_TIMEOUT, self.send(batch)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no broker took them in time".to_owned(),
        };
        // A new epoch keeps the failed batch from landing after later ones, or passing for one.
        self.next = self.next.and_then(|stamp| {
            Some(ProducerSequence {
                epoch: stamp.epoch.checked_add(1)?,
                sequence: 0,
                ..stamp
            })
        });
        self.brokers = self.latest.borrow().afresh();
        Err(cause)
    }

    async fn send(&mut self, mut batch: Encoded) -> Result<(), RequestError> {
        let stamp = match self.next {
            Some(stamp) => stamp,
            None => *self
                .next
                .insert(self.brokers.producer_id(&self.topic).await?),
        };
        batch.restamp(stamp);
        let sent = self
            .brokers
            .produce(&self.topic, self.partition, &batch, None);
        sent.await?;
        self.next = Some(stamp.after(batch.count()));
        Ok(())
    }
}

impl Brokers {
    async fn producer_id(&self, topic: &str) -> Result<ProducerSequence, RequestError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let route = Route::Any(topic.to_owned());
        let issued = self.ask(&route, 1, request, |answer| {
            check(answer.error_code).map(|()| ProducerSequence {
                producer_id: answer.producer_id.0,
                epoch: answer.producer_epoch,
                sequence: 0,
            })
        });
        issued.await
    }
}

/// Stamps the records with the time now, and leaves the writes only their share of the budget.
fn encode(group: &mut [Queued], bytes: usize, codec: Option<Codec>) -> Option<Encoded> {
    let timestamp = crate::clock::now_ms();
    let codec = match bytes {
        ..COMPRESS_FROM_BYTES => Codec::None,
        _ => codec.unwrap_or(Codec::Lz4),
    };
    let writes = group.iter_mut().map(|queued| &mut queued.write.records);
    let mut records: Vec<OwnedRecord> = writes.flat_map(std::mem::take).collect();
    let drafts = records.iter_mut().map(|record| Draft {
        timestamp,
        key: record.key.as_deref(),
        value: record.value.as_deref(),
        headers: std::mem::take(&mut record.headers),
    });
    Batch::blank(false).rebuild(codec, drafts, usize::MAX)
}
