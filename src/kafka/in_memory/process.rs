//! One process that talks to the broker. Each of its requests is two moments, one before the broker
//! acts and one after. Any moment may take time, and a fault can be set for any of them.

use std::collections::VecDeque;
use std::future::pending;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::broker::Broker;
use super::requests::{self, HOST, PORT};
use crate::clock::now_ms;
use crate::kafka::Node;
use crate::protocol::topic::TopicSettings;
use crate::tls::{Layered, Stream};
use crate::wire::{Batch, Codec, Draft, HeaderList, StoredRecord};

const PIPE_BYTES: usize = 1 << 20;
/// Far more than any process needs, so that one in an endless loop fails.
const MAX_MOMENTS: u32 = 100_000;

pub enum Fault {
    Kill,
    /// Holds one request or one response up, and may tell someone when that begins.
    Stall(Duration, Option<oneshot::Sender<()>>),
}

struct Schedule {
    random: fastrand::Rng,
    moments: u32,
    faults: Vec<(u32, Fault)>,
}

struct Shared {
    broker: Arc<Mutex<Broker>>,
    schedule: Mutex<Schedule>,
    killed: CancellationToken,
}

#[derive(Clone)]
pub struct Process(Arc<Shared>);

tokio::task_local! {
    static CURRENT: Process;
}

impl Layered for DuplexStream {
    fn socket(&self) -> Option<&tokio::net::TcpStream> {
        None
    }
}

impl Process {
    pub fn new(broker: &Arc<Mutex<Broker>>, seed: u64) -> Self {
        Self(Arc::new(Shared {
            broker: broker.clone(),
            schedule: Mutex::new(Schedule {
                random: fastrand::Rng::with_seed(seed),
                moments: 0,
                faults: Vec::new(),
            }),
            killed: CancellationToken::new(),
        }))
    }

    /// Sets a fault for when this many more moments have passed.
    pub fn after(&self, moments: u32, fault: Fault) {
        let mut schedule = self.0.schedule.lock();
        let at = schedule.moments + moments;
        (schedule.faults).extend((!self.is_killed()).then_some((at, fault)));
    }

    pub fn clear_faults(&self) {
        self.0.schedule.lock().faults.clear();
    }

    pub fn exit(&self) {
        self.0.killed.cancel();
        self.clear_faults();
    }

    pub fn is_killed(&self) -> bool {
        self.0.killed.is_cancelled()
    }

    /// Drops `work` if the process is killed. Tasks that it has spawned are never answered again.
    pub fn run<T>(self, work: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
        // Each layer around it would hold another copy.
        let work = Box::pin(work);
        async move {
            let work = CURRENT.scope(self.clone(), self.noting_a_panic(work));
            self.0.killed.run_until_cancelled(work).await
        }
    }

    /// The one whose `run` the caller is in.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    async fn noting_a_panic<T>(&self, work: impl Future<Output = T>) -> T {
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        outcome.unwrap_or_else(|panic| {
            self.0.broker.lock().has_seen_a_panic = true;
            self.exit();
            resume_unwind(panic)
        })
    }

    async fn moment(&self) {
        let (fault, delay_ms) = {
            let mut schedule = self.0.schedule.lock();
            let now = schedule.moments;
            assert!(now < MAX_MOMENTS, "a process makes requests without end");
            schedule.moments += 1;
            let due = schedule.faults.iter().position(|(at, _)| *at <= now);
            let delay_ms = (schedule.random.u8(..24) == 0).then(|| schedule.random.u64(1..6));
            (due.map(|at| schedule.faults.remove(at).1), delay_ms)
        };
        match (fault, delay_ms) {
            (Some(Fault::Kill), _) => self.exit(),
            (Some(Fault::Stall(time, signal)), _) => {
                signal.and_then(|signal| signal.send(()).ok());
                sleep(time).await;
            }
            (None, Some(ms)) => sleep(Duration::from_millis(ms)).await,
            (None, None) => {}
        }
        if self.is_killed() {
            pending().await
        }
    }

    async fn request<T>(&self, act: impl FnOnce(&mut Broker) -> T) -> T {
        self.moment().await;
        let answer = {
            let mut broker = self.0.broker.lock();
            broker.write_markers();
            act(&mut broker)
        };
        self.moment().await;
        answer
    }

    /// The two ends of a connection.
    pub fn pipe() -> (Stream, Stream) {
        let (near, far) = duplex(PIPE_BYTES);
        (Either::Right(Box::new(near)), Either::Right(Box::new(far)))
    }

    pub fn connect(&self) -> Stream {
        let (near, far) = duplex(PIPE_BYTES);
        let process = self.clone();
        tokio::spawn(async move { process.noting_a_panic(process.serve(far)).await });
        Either::Right(Box::new(near))
    }

    async fn serve(&self, mut stream: DuplexStream) -> std::io::Result<()> {
        let mut unread = Vec::new();
        loop {
            let len = unread.first_chunk().map(|it| u32::from_be_bytes(*it) + 4);
            let Some(len) = len.filter(|len| *len as usize <= unread.len()) else {
                unread.reserve(4096);
                if stream.read_buf(&mut unread).await? == 0 {
                    return Ok(());
                }
                continue;
            };
            let rest = unread.split_off(len as usize);
            let frame = Bytes::from(std::mem::replace(&mut unread, rest));
            let answer = |broker: &mut Broker| {
                requests::answer(broker, frame, &mut self.0.schedule.lock().random)
            };
            stream.write_all(&self.request(answer).await).await?;
        }
    }
}

/// What rdkafka does for a real process.
impl Process {
    pub fn node() -> Node {
        Node::new(0, HOST, PORT)
    }

    pub async fn settings(&self, topic: &str) -> Option<TopicSettings> {
        let settings = self.request(|broker| Some(broker.topics.get(topic)?.settings()));
        settings.await
    }

    pub async fn delete_before(&self, topic: &str, partition: i32, offset: i64) {
        let delete = |broker: &mut Broker| {
            let partition = broker.partition(topic, partition).unwrap();
            partition.delete_before(offset);
        };
        self.request(delete).await;
    }

    pub async fn partitions(&self, topic: &str) -> Option<usize> {
        let count = self.request(|broker| Some(broker.topics.get(topic)?.partitions.len()));
        count.await
    }

    pub async fn offsets(&self, topic: &str, index: i32) -> Range<i64> {
        let offsets = self.request(|it| it.partition(topic, index).unwrap().offsets.clone());
        offsets.await
    }

    /// Writes to partition 0.
    pub async fn write(&self, topic: &str, key: &[u8], value: Option<&[u8]>) {
        let record = Draft {
            timestamp: now_ms(),
            key: Some(key),
            value,
            headers: HeaderList::default(),
        };
        let batch = Batch::of(Codec::None, [record]);
        let written = self.request(|broker| broker.append((topic, 0), &batch, None));
        written.await.unwrap();
    }
}

/// Follows partition 0 of a topic from its start, as a `read_uncommitted` consumer.
pub struct Follower {
    process: Process,
    topic: String,
    fetched: VecDeque<StoredRecord>,
    fetched_to: i64,
    has_reported_end: bool,
}

impl Follower {
    pub fn new(process: &Process, topic: &str) -> Self {
        Self {
            process: process.clone(),
            topic: topic.to_owned(),
            fetched: VecDeque::new(),
            fetched_to: -1,
            has_reported_end: true,
        }
    }

    pub fn position(&self) -> i64 {
        (self.fetched.front()).map_or(self.fetched_to, |next| next.place.offset)
    }

    /// `None` whenever it has caught up.
    pub async fn next(&mut self) -> Option<StoredRecord> {
        if self.has_reported_end {
            let appended = {
                let topic = &self.process.0.broker.lock().topics[&self.topic];
                let is_at_end = topic.partitions[0].offsets.end == self.fetched_to;
                is_at_end.then(|| topic.appended.clone().notified_owned())
            };
            if let Some(appended) = appended {
                appended.await;
            }
            let fetched = self.process.request(|broker| {
                let partition = broker.partition(&self.topic, 0).unwrap();
                let records = partition.records_from(self.fetched_to);
                (records.collect(), partition.offsets.end)
            });
            (self.fetched, self.fetched_to) = fetched.await;
            self.has_reported_end = false;
        }
        let next = self.fetched.pop_front();
        self.has_reported_end = next.is_none();
        next
    }
}
