//! An idempotent producer for one partition, which writes whatever has queued as one batch.
//!
//! A batch is first sent on a connection of its own, without waiting for those before it. If
//! anything goes wrong there, the unanswered ones are retried one at a time.
//!
//! librdkafka can do this, at several times the cost: it allocates for each header, and with no
//! linger its thread spins while a batch is in flight.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::OptionFuture;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::budget::Reserved;
use crate::kafka::routes::{
    Brokers, PRODUCE_VERSION, RequestError, Route, check, first_offset, produce_request,
};
use crate::kafka::{Link, own_header};
use crate::protocol::{REMEMBERED_BATCHES, UpstreamCount};
use crate::wire::{
    BATCH_HEADER_BYTES, Batch, Codec, Draft, Encoded, OwnedRecord, ProducerSequence, RequestHeader,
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
    /// Set when a write with this flag fails. No later one with it is then made.
    pub has_failed: Arc<AtomicBool>,
    pub _held: Reserved,
}

struct Queued {
    write: PendingWrite,
    done: oneshot::Sender<Result<(), String>>,
}

impl Queued {
    fn end(self, outcome: Result<(), String>) {
        self.write.has_failed.fetch_or(outcome.is_err(), Relaxed);
        let _ = self.done.send(outcome);
    }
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
            confirmed: UpstreamCount::default(),
            link: None,
            sent: VecDeque::new(),
            queued,
            left_over: None,
        };
        tokio::spawn(writing.serve());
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

/// A batch that the broker has not confirmed.
struct Sent {
    group: Vec<Queued>,
    batch: Encoded,
    /// The sequence number after it.
    end: i32,
    deadline: Instant,
    /// `None` if it could not be sent on the writer's own connection.
    header: Option<RequestHeader>,
}

struct Writing {
    topic: String,
    partition: i32,
    latest: watch::Receiver<Arc<Brokers>>,
    brokers: Brokers,
    /// What the next batch is stamped with. `None` until a broker has issued a producer id.
    next: Option<ProducerSequence>,
    confirmed: UpstreamCount,
    link: Option<Link>,
    /// Oldest first.
    sent: VecDeque<Sent>,
    queued: mpsc::UnboundedReceiver<Queued>,
    /// Taken from the queue, and too large for the last batch.
    left_over: Option<Queued>,
}

impl Writing {
    async fn serve(mut self) {
        loop {
            let has_room = self.sent.is_empty()
                || self.sent.len() < REMEMBERED_BATCHES
                    && self.confirmed.is_enforced(Instant::now().into_std())
                    && self.link.as_ref().is_some_and(|it| !it.is_due());
            let (link, deadline) = (self.link.as_mut(), self.sent.front().map(|it| it.deadline));
            let answer_begun =
                deadline.map(|it| timeout_at(it, OptionFuture::from(link.map(Link::readable))));
            let next_write = async {
                match self.left_over.take() {
                    None => self.queued.recv().await,
                    first => first,
                }
            };
            let outcome = tokio::select! {
                biased;
                Some(_) = OptionFuture::from(answer_begun) => self.confirm_oldest().await,
                Some(first) = next_write, if has_room => self.send(first).await,
                else => return,
            };
            if let Err(cause) = outcome {
                self.fail_all(cause);
            }
        }
    }

    /// Gathers what has queued, up to the size of a batch.
    fn gather(&mut self, first: Queued) -> (Vec<Queued>, usize) {
        let (mut group, mut bytes, mut next) = (Vec::new(), BATCH_HEADER_BYTES, Some(first));
        while let Some(queued) = next {
            if queued.write.has_failed.load(Relaxed) {
                queued.end(Err("earlier ones of their partition have failed".into()));
            } else if !group.is_empty() && bytes + queued.write.bytes > queued.write.batch_bytes {
                self.left_over = Some(queued);
                break;
            } else {
                bytes += queued.write.bytes;
                group.push(queued);
            }
            next = self.queued.try_recv().ok();
        }
        (group, bytes)
    }

    async fn send(&mut self, first: Queued) -> Result<(), String> {
        let (mut group, bytes) = self.gather(first);
        if group.is_empty() {
            return Ok(());
        }
        let deadline = Instant::now() + WRITE_TIMEOUT;
        let stamped = match encode(&mut group, bytes, self.brokers.codec()) {
            Some(batch) => within(deadline, self.stamp(batch)).await,
            None => Err("a batch of them cannot be built".to_owned()),
        };
        let (batch, end) = match stamped {
            Ok(stamped) => stamped,
            Err(cause) => {
                group.into_iter().for_each(|it| it.end(Err(cause.clone())));
                return Err(cause);
            }
        };
        let header = timeout_at(deadline, self.send_once(&batch)).await;
        self.sent.push_back(Sent {
            group,
            batch,
            end,
            deadline,
            header: header.ok().flatten(),
        });
        Ok(())
    }

    async fn stamp(&mut self, mut batch: Encoded) -> Result<(Encoded, i32), RequestError> {
        let stamp = match self.next {
            Some(stamp) => stamp,
            None => self.brokers.producer_id(&self.topic).await?,
        };
        batch.restamp(stamp);
        let end = self.next.insert(stamp.after(batch.count())).sequence;
        Ok((batch, end))
    }

    /// The connection is taken out while in use, so that a request given up halfway closes it.
    async fn send_once(&mut self, batch: &Encoded) -> Option<RequestHeader> {
        let mut link = match self.link.take() {
            Some(link) if !link.is_due() || !self.sent.is_empty() => link,
            _ => {
                let route = Route::Leader(self.topic.clone(), self.partition);
                self.brokers.take_link(&route).await?
            }
        };
        let request = |_| produce_request(&self.topic, self.partition, batch, None);
        let header = link
            .begin_call(&own_header(), PRODUCE_VERSION, request)
            .await;
        self.link = header.is_ok().then_some(link);
        header.ok()
    }

    async fn confirm_oldest(&mut self) -> Result<(), String> {
        let Some(oldest) = self.sent.front() else {
            return Ok(());
        };
        let confirming = async {
            if let Some((mut link, header)) = self.link.take().zip(oldest.header.as_ref())
                && let Ok(answer) = link.end_call::<ProduceRequest>(header).await
                && first_offset(answer).is_ok()
            {
                self.link = Some(link);
                return Ok(());
            }
            let retry = (self.brokers).produce(&self.topic, self.partition, &oldest.batch, None);
            retry.await.map(drop)
        };
        within(oldest.deadline, confirming).await?;
        (self.confirmed).confirmed(oldest.end, Instant::now().into_std());
        let group = self.sent.pop_front().into_iter().flat_map(|it| it.group);
        group.for_each(|it| it.end(Ok(())));
        Ok(())
    }

    /// Those that are only queued fail too, since each would wait out the same fault in turn.
    fn fail_all(&mut self, cause: String) {
        let sent = self.sent.drain(..).flat_map(|it| it.group);
        let queued = std::iter::from_fn(|| self.queued.try_recv().ok());
        (sent.chain(self.left_over.take()).chain(queued)).for_each(|it| it.end(Err(cause.clone())));
        // A new epoch keeps a failed batch from landing after later ones, or passing for one.
        self.next = self.next.and_then(|stamp| {
            Some(ProducerSequence {
                epoch: stamp.epoch.checked_add(1)?,
                sequence: 0,
                ..stamp
            })
        });
        (self.confirmed, self.link) = Default::default();
        self.brokers = self.latest.borrow().afresh();
    }
}

async fn within<T>(
    deadline: Instant,
    request: impl Future<Output = Result<T, RequestError>>,
) -> Result<T, String> {
    let answer = timeout_at(deadline, request).await;
    (answer.or(Err("no broker took them in time"))?).map_err(|error| error.to_string())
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
