//! The reader of a topic. It joins no group, gives records whole, and stays inside a bound on
//! memory.
//!
//! A partition's end is where it ended when the reader was opened, so a busy topic has one too. A
//! reader that has not got there gives up after `STALL_TIMEOUT` with no record.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use bytes::Bytes;
use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use tokio::time::{Instant, sleep, timeout};

#[cfg(test)]
use super::in_memory::Follower;
use super::joiner::{Item, Joiner, ReadBound};
use super::own_client::OwnClient;
use super::rdkafka_client::RdkafkaClient;
use super::{Cluster, ClusterError};
use crate::wire::{HeaderList, OwnedRecord, StoredRecord};

const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// For finding where the partitions end.
const OPEN_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub enum Start {
    #[default]
    Beginning,
    End,
    /// This many offsets before each partition's end.
    Last(i64),
    /// By partition.
    At(HashMap<i32, i64>),
}

/// What to read.
#[derive(Default)]
pub struct Reading<'a> {
    pub topic: &'a str,
    pub partitions: Vec<i32>,
    pub start: Start,
    /// Whether to read the records of open and aborted transactions too.
    pub uncommitted: bool,
    /// Whether to go on past the end, for as long as the caller asks.
    pub follows: bool,
    pub bound: ReadBound,
}

/// Leaves errors to the caller of `recv`, who gets them too. The default context logs each one,
/// even the end of a partition.
#[derive(Default)]
struct Quiet;

impl ClientContext for Quiet {
    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for Quiet {}

pub struct TopicReader {
    topic: String,
    consumer: RdkafkaClient<OwnClient<StreamConsumer<Quiet>>>,
    /// Where this consumer began each partition.
    starts: HashMap<i32, i64>,
    #[cfg(test)]
    in_memory: Option<Follower>,
    joiner: Joiner,
    follows: bool,
    ends: HashMap<i32, i64>,
    /// The partitions that have not been read to their end.
    unread: HashSet<i32>,
    has_reported_end: bool,
}

impl TopicReader {
    pub async fn open(cluster: &Cluster, reading: Reading<'_>) -> Result<Self, ClusterError> {
        #[cfg(test)]
        if let Some(process) = &cluster.access().in_memory {
            assert!(reading.follows && reading.uncommitted && reading.partitions == [0]);
            let consumer = RdkafkaClient::InMemory(process.clone());
            return Ok(Self {
                in_memory: Some(Follower::new(process, reading.topic)),
                ..Self::new(consumer, &reading, HashMap::new(), HashSet::new())
            });
        }
        let opened = Self::assign(cluster, &reading).await;
        opened.map_err(|error| ClusterError::Unreadable(reading.topic.to_owned(), error))
    }

    async fn assign(cluster: &Cluster, reading: &Reading<'_>) -> KafkaResult<Self> {
        let mut config = cluster.client_config();
        config
            // librdkafka wants a group even to assign a partition.
            .set("group.id", "headgate")
            .set("enable.auto.commit", "false")
            .set("auto.offset.reset", "earliest")
            .set("enable.partition.eof", "true")
            // This bounds a fetch too.
            .set("queued.max.messages.kbytes", "2048")
            .set("fetch.queue.backoff.ms", "10");
        if reading.uncommitted {
            config.set("isolation.level", "read_uncommitted");
        }
        // The embedded broker sits out the whole wait, even once a record has come.
        if !reading.follows || cluster.is_embedded() {
            config.set("fetch.wait.max.ms", "20");
        }
        let own = OwnClient::<StreamConsumer<Quiet>>::new(cluster.access(), config)?;
        let consumer = own.client.clone();
        let ends = offsets(&consumer, reading, Offset::End).await?;
        let starts = match &reading.start {
            Start::Beginning => offsets(&consumer, reading, Offset::Beginning).await?,
            Start::End => ends.clone(),
            Start::At(starts) => starts.clone(),
            Start::Last(count) => {
                let firsts = offsets(&consumer, reading, Offset::Beginning).await?;
                let last = |(partition, first): (i32, i64)| {
                    (
                        partition,
                        first.max(ends.get(&partition).map_or(0, |end| end - count)),
                    )
                };
                firsts.into_iter().map(last).collect()
            }
        };
        let start = |partition| starts.get(partition).copied().unwrap_or_default();
        let unread = ends.iter().filter(|(it, end)| start(it) < **end);
        let unread = unread.map(|(partition, _)| *partition).collect();
        let starts = ends.keys().map(|it| (*it, start(it))).collect();
        consumer.assign(&assignment(reading.topic, &starts)?)?;
        Ok(Self {
            starts,
            ..Self::new(RdkafkaClient::Real(own), reading, ends, unread)
        })
    }

    /// Goes on from the same offsets with a new consumer, if the certificates have changed.
    fn follow_certificates(&mut self) -> KafkaResult<()> {
        let Some(successor) = self.consumer.successor() else {
            return Ok(());
        };
        for consumed in self.consumer.client.position()?.elements() {
            if let Offset::Offset(next) = consumed.offset() {
                self.starts.insert(consumed.partition(), next);
            }
        }
        (successor.client).assign(&assignment(&self.topic, &self.starts)?)?;
        *self.consumer = successor;
        Ok(())
    }

    fn new(
        consumer: RdkafkaClient<OwnClient<StreamConsumer<Quiet>>>,
        reading: &Reading<'_>,
        ends: HashMap<i32, i64>,
        unread: HashSet<i32>,
    ) -> Self {
        Self {
            topic: reading.topic.to_owned(),
            consumer,
            starts: HashMap::new(),
            #[cfg(test)]
            in_memory: None,
            joiner: Joiner::new(&reading.bound),
            follows: reading.follows,
            ends,
            unread,
            has_reported_end: false,
        }
    }

    /// Where each partition ended when the reader was opened.
    pub fn ends(&self) -> &HashMap<i32, i64> {
        &self.ends
    }

    /// An offset before which a partition has nothing more to give. It moves past transactions'
    /// markers too, which take an offset but are never delivered.
    pub fn position(&self, partition: i32) -> i64 {
        #[cfg(test)]
        if let Some(follower) = &self.in_memory {
            return follower.position();
        }
        let positions = self.consumer.client.position().unwrap_or_default();
        let found = positions.find_partition(&self.topic, partition);
        let consumed = found.and_then(|it| it.offset().to_raw());
        let consumed = consumed.max(self.starts.get(&partition).copied());
        let end = self
            .ends
            .get(&partition)
            .filter(|_| !self.unread.contains(&partition));
        consumed.max(end.copied()).unwrap_or_default()
    }

    /// `None` at the end. A reader that follows can be asked again, after an error too, and gives
    /// `None` whenever it has caught up on a partition.
    pub async fn next(&mut self) -> Result<Option<Item>, ClusterError> {
        #[cfg(test)]
        if let Some(follower) = &mut self.in_memory {
            return Ok(follower.next().await.map(Item::Whole));
        }
        loop {
            let followed = self.follow_certificates();
            followed.map_err(|error| ClusterError::Unreadable(self.topic.clone(), error))?;
            let receiving = receive(&self.consumer);
            let received = if !self.unread.is_empty() {
                let received = timeout(STALL_TIMEOUT, receiving).await;
                received.map_err(|_| ClusterError::Stalled(self.topic.clone()))?
            } else if std::mem::replace(&mut self.has_reported_end, true) && self.follows {
                receiving.await
            } else {
                return Ok(None);
            };
            let Some(received) = received else { continue };
            let record = match received {
                Ok(record) => record,
                Err(KafkaError::PartitionEOF(_)) if self.has_reported_end => return Ok(None),
                Err(KafkaError::PartitionEOF(partition)) => {
                    self.unread.remove(&partition);
                    continue;
                }
                Err(error) => return Err(ClusterError::Unreadable(self.topic.clone(), error)),
            };
            let (partition, offset) = (record.partition(), record.offset());
            let end = self.ends.get(&partition).copied().unwrap_or_default();
            if offset + 1 >= end {
                self.unread.remove(&partition);
            }
            if offset < end || self.follows {
                let content = OwnedRecord {
                    timestamp: record.timestamp().to_millis().unwrap_or(-1),
                    key: record.key().map(Bytes::copy_from_slice),
                    value: record.payload().map(Bytes::copy_from_slice),
                    headers: headers_of(&record),
                };
                return Ok(Some(
                    self.joiner
                        .push(StoredRecord::at(partition, offset, content)),
                ));
            }
        }
    }
}

/// `None` when the consumer has to be replaced.
async fn receive(
    own: &OwnClient<StreamConsumer<Quiet>>,
) -> Option<KafkaResult<BorrowedMessage<'_>>> {
    tokio::select! {
        biased;
        received = own.client.recv() => Some(received),
        () = own.outdated() => None,
    }
}

fn assignment(topic: &str, starts: &HashMap<i32, i64>) -> KafkaResult<TopicPartitionList> {
    let mut assignment = TopicPartitionList::new();
    for (&partition, &start) in starts {
        assignment.add_partition_offset(topic, partition, Offset::Offset(start))?;
    }
    Ok(assignment)
}

/// Where each partition begins or ends, at the consumer's own isolation level.
async fn offsets(
    consumer: &Arc<StreamConsumer<Quiet>>,
    reading: &Reading<'_>,
    which: Offset,
) -> KafkaResult<HashMap<i32, i64>> {
    use RDKafkaErrorCode::*;
    let deadline = Instant::now() + OPEN_TIMEOUT;
    loop {
        let (consumer, mut wanted) = (consumer.clone(), TopicPartitionList::new());
        for partition in &reading.partitions {
            wanted.add_partition_offset(reading.topic, *partition, which)?;
        }
        let ask = move || {
            let offset = |found: &TopicPartitionListElem<'_>| match (found.error(), found.offset())
            {
                (Ok(()), Offset::Offset(offset)) => Ok((found.partition(), offset)),
                (outcome, _) => outcome.and(Err(KafkaError::OffsetFetch(OffsetNotAvailable))),
            };
            consumer
                .offsets_for_times(wanted, OPEN_TIMEOUT)?
                .elements()
                .iter()
                .map(offset)
                .collect()
        };
        let found: KafkaResult<_> = tokio::task::spawn_blocking(ask)
            .await
            .unwrap_or(Err(KafkaError::Canceled));
        // A partition that was just made, or has just moved, has no leader for a moment.
        let may_pass = matches!(
            found
                .as_ref()
                .err()
                .and_then(KafkaError::rdkafka_error_code),
            Some(
                NotLeaderForPartition
                    | LeaderNotAvailable
                    | OffsetNotAvailable
                    | UnknownTopicOrPartition
                    | UnknownPartition
                    | UnknownTopic
                    | BrokerTransportFailure
            )
        );
        if !may_pass || Instant::now() >= deadline {
            return found;
        }
        sleep(Duration::from_millis(20)).await;
    }
}

/// `Message::headers` panics on a name that is not UTF-8.
#[expect(unsafe_code)]
fn headers_of(record: &BorrowedMessage<'_>) -> HeaderList {
    let mut headers = HeaderList::default();
    let (mut list, mut name, mut value, mut len) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
    // SAFETY: the message owns the list and all that it points to, and outlives this function. When
    // a call succeeds, librdkafka has set `name` to a C string, and `value` to null or `len` bytes.
    unsafe {
        let mut status = rd_kafka_message_headers(record.ptr(), &mut list);
        while status == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            status = rd_kafka_header_get_all(
                list,
                headers.view().count(),
                &mut name,
                &mut value,
                &mut len,
            );
            if status == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                let value =
                    (!value.is_null()).then(|| slice::from_raw_parts(value.cast::<u8>(), len));
                headers.push(CStr::from_ptr(name).to_bytes(), value);
            }
        }
    }
    headers
}
