//! An idempotent producer for one partition, which writes whatever has queued as one batch.
//!
//! librdkafka can do this, at several times the cost: it allocates for each header, and with no
//! linger its thread spins while a batch is in flight.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::InitProducerIdRequest;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::routes::{Brokers, KafkaError, Route, check};
use crate::budget::Reserved;
use crate::wire::{BATCH_HEADER_BYTES, Batch, Codec, Draft, Encoded, HeaderList, Stamp};

/// How long a batch is tried before it counts as failed, though it may still land.
const PATIENCE: Duration = Duration::from_secs(10);
/// Compressing less costs both ends more than it saves.
const COMPRESS_FROM_BYTES: usize = 4 << 10;

/// The cause, if the records may not be durable.
pub type Receipt = oneshot::Receiver<Result<(), String>>;

/// A record that can outlive the request that it came in.
#[derive(Clone)]
pub struct Owned {
    key: Option<Box<[u8]>>,
    value: Option<Box<[u8]>>,
    headers: HeaderList,
}

impl From<Draft<'_>> for Owned {
    fn from(draft: Draft<'_>) -> Self {
        Self {
            key: draft.key.map(Into::into),
            value: draft.value.map(Into::into),
            headers: draft.headers,
        }
    }
}

/// Records that land together or not at all.
pub struct Parcel {
    pub records: Vec<Owned>,
    /// The most that they take in a batch.
    pub bytes: usize,
    /// The largest batch that they may be merged into.
    pub batch_bytes: usize,
    pub _held: Reserved,
}

struct Queued {
    parcel: Parcel,
    done: oneshot::Sender<Result<(), String>>,
}

/// Its task ends when this is dropped and the queue is empty.
pub struct Appender(mpsc::UnboundedSender<Queued>);

impl Appender {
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

    /// Parcels land in the order of these calls, whether or not anybody waits for them.
    pub fn append(&self, parcel: Parcel) -> Receipt {
        let (done, receipt) = oneshot::channel();
        // Were the task gone, the receipt would say so.
        let _ = self.0.send(Queued { parcel, done });
        receipt
    }
}

struct Writing {
    topic: String,
    partition: i32,
    latest: watch::Receiver<Arc<Brokers>>,
    brokers: Brokers,
    /// `None` until a broker has issued a producer id.
    next: Option<Stamp>,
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
            let mut bytes = BATCH_HEADER_BYTES + first.parcel.bytes;
            let mut group = vec![first];
            while let Ok(next) = queued.try_recv() {
                if bytes + next.parcel.bytes > next.parcel.batch_bytes {
                    left_over = Some(next);
                    break;
                }
                bytes += next.parcel.bytes;
                group.push(next);
            }
            let outcome = match encode(&mut group, bytes) {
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
        let cause = match timeout(PATIENCE, self.send(batch)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no broker took them in time".to_owned(),
        };
        // A new epoch keeps the failed batch from landing after later ones, or passing for one.
        self.next = self.next.and_then(|stamp| {
            Some(Stamp {
                epoch: stamp.epoch.checked_add(1)?,
                sequence: 0,
                ..stamp
            })
        });
        self.brokers = self.latest.borrow().afresh();
        Err(cause)
    }

    async fn send(&mut self, mut batch: Encoded) -> Result<(), KafkaError> {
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
        let sequence = stamp.sequence.wrapping_add(batch.count()) & i32::MAX;
        self.next = Some(Stamp { sequence, ..stamp });
        Ok(())
    }
}

impl Brokers {
    async fn producer_id(&self, topic: &str) -> Result<Stamp, KafkaError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let route = Route::Any(topic.to_owned());
        let issued = self.ask(&route, 1, request, |answer| {
            check(answer.error_code).map(|()| Stamp {
                producer_id: answer.producer_id.0,
                epoch: answer.producer_epoch,
                sequence: 0,
            })
        });
        issued.await
    }
}

/// Stamps the records with the time now, and leaves the parcels only their share of the budget.
fn encode(group: &mut [Queued], bytes: usize) -> Option<Encoded> {
    let timestamp = crate::metrics::now_ms();
    let codec = match bytes {
        ..COMPRESS_FROM_BYTES => Codec::None,
        _ => Codec::Lz4,
    };
    let parcels = group.iter_mut().map(|queued| &mut queued.parcel.records);
    let mut records: Vec<_> = parcels.flat_map(std::mem::take).collect();
    let drafts = records.iter_mut().map(|record| Draft {
        timestamp,
        key: record.key.as_deref(),
        value: record.value.as_deref(),
        headers: std::mem::take(&mut record.headers),
    });
    Batch::blank(false).rebuild(codec, drafts, usize::MAX)
}
