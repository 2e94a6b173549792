//! Topics, producer ids, and the coordinator of classic transactions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::Notify;
use tokio::time::Instant;
use uuid::Uuid;

use super::partition::{Committed, Partition};
use crate::clock::now_ms;
use crate::protocol::topic::TopicSettings;
use crate::wire::Batch;

const DEFAULT_SETTINGS: [(&str, &str); 4] = [
    ("cleanup.policy", "delete"),
    ("delete.retention.ms", "86400000"),
    ("max.message.bytes", "1048588"),
    ("retention.ms", "86400000"),
];

pub struct Topic {
    pub id: Uuid,
    pub configs: BTreeMap<&'static str, String>,
    pub partitions: Vec<Partition>,
    pub(super) appended: Arc<Notify>,
}

impl Topic {
    pub fn settings(&self) -> TopicSettings {
        TopicSettings::read(|name| self.configs.get(name).map(String::as_str)).unwrap()
    }

    /// As [`Partition::committed`], for all partitions in the order of writing.
    pub fn committed(&self, has_read_along: bool) -> Vec<Committed> {
        let mut all = Vec::new();
        for (index, partition) in (0..).zip(&self.partitions) {
            all.extend(partition.committed(has_read_along).map(|mut it| {
                it.record.partition = index;
                it
            }));
        }
        all.sort_by_key(|it| it.turn);
        all
    }
}

/// What the coordinator keeps for a transactional id.
struct Transactional {
    producer: (i64, i16),
    timeout: Duration,
    partitions: BTreeSet<(String, i32)>,
    /// When the markers are written: at the timeout, or a moment after EndTxn.
    ends_at: Instant,
    /// Whether the last EndTxn was a commit. `None` while a transaction is open.
    outcome: Option<bool>,
}

#[derive(Default)]
pub struct Broker {
    pub topics: BTreeMap<String, Topic>,
    /// Set by a task that panics, which tokio would let pass.
    pub has_seen_a_panic: bool,
    transactionals: BTreeMap<String, Transactional>,
    /// By transactional id.
    commits: BTreeMap<String, usize>,
    /// The source of topic ids, producer ids and turns.
    counter: u64,
}

impl Broker {
    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Deletes any topic of that name first.
    pub fn create(&mut self, name: &str, partitions: usize, configs: &[(&'static str, &str)]) {
        let configs = DEFAULT_SETTINGS.iter().chain(configs);
        let topic = Topic {
            id: Uuid::from_u128(self.next_number().into()),
            configs: configs.map(|(name, it)| (*name, it.to_string())).collect(),
            partitions: (0..partitions).map(|_| Partition::default()).collect(),
            appended: Arc::default(),
        };
        self.topics.insert(name.to_owned(), topic);
    }

    pub(super) fn partition(
        &mut self,
        topic: &str,
        index: i32,
    ) -> Result<&mut Partition, ResponseError> {
        let topic = self.topics.get_mut(topic);
        let partition = topic.and_then(|it| it.partitions.get_mut(index as usize));
        partition.ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub(super) fn append(
        &mut self,
        (topic, index): (&str, i32),
        batch: &Batch,
        transactional_id: Option<&str>,
    ) -> Result<i64, ResponseError> {
        batch.verify().or(Err(ResponseError::CorruptMessage))?;
        if let Some(stamp) = batch.stamp().filter(|_| batch.is_transactional()) {
            let producer = (stamp.producer_id, stamp.epoch);
            let known = self.transactional(transactional_id.unwrap_or_default(), producer)?;
            if known.outcome.is_some() || !known.partitions.contains(&(topic.into(), index)) {
                return Err(ResponseError::InvalidTxnState);
            }
        }
        let turn = self.next_number();
        let first = self.partition(topic, index)?.append(batch, turn)?;
        self.topics[topic].appended.notify_waiters();
        Ok(first)
    }

    pub(super) fn new_producer_id(&mut self) -> i64 {
        self.next_number() as i64
    }

    /// Fences the id's earlier producer, and aborts the transaction that it left open.
    pub(super) fn init_transactional(
        &mut self,
        id: &str,
        timeout: Duration,
    ) -> Result<(i64, i16), ResponseError> {
        let producer = match self.transactionals.get_mut(id) {
            None => (self.new_producer_id(), 0),
            Some(known) if known.partitions.is_empty() => (known.producer.0, known.producer.1 + 1),
            Some(known) => {
                known.ends_at = Instant::now();
                return Err(ResponseError::ConcurrentTransactions);
            }
        };
        let transactional = Transactional {
            producer,
            timeout,
            partitions: BTreeSet::new(),
            ends_at: Instant::now(),
            outcome: None,
        };
        self.transactionals.insert(id.to_owned(), transactional);
        Ok(producer)
    }

    fn transactional(
        &mut self,
        id: &str,
        producer: (i64, i16),
    ) -> Result<&mut Transactional, ResponseError> {
        let known = self.transactionals.get_mut(id);
        let current = known.filter(|it| it.producer == producer);
        current.ok_or(ResponseError::InvalidProducerEpoch)
    }

    pub(super) fn join_transaction(
        &mut self,
        id: &str,
        producer: (i64, i16),
        (topic, index): (&str, i32),
    ) -> Result<(), ResponseError> {
        self.partition(topic, index)?;
        let known = self.transactional(id, producer)?;
        if known.partitions.is_empty() {
            (known.ends_at, known.outcome) = (Instant::now() + known.timeout, None);
        } else if known.outcome.is_some() {
            return Err(ResponseError::ConcurrentTransactions);
        }
        known.partitions.insert((topic.to_owned(), index));
        Ok(())
    }

    pub(super) fn end_transaction(
        &mut self,
        id: &str,
        producer: (i64, i16),
        is_commit: bool,
        markers_after: Duration,
    ) -> Result<(), ResponseError> {
        let known = self.transactional(id, producer)?;
        if known.outcome.is_none() && !known.partitions.is_empty() {
            (known.ends_at, known.outcome) = (Instant::now() + markers_after, Some(is_commit));
            *self.commits.entry(id.to_owned()).or_default() += usize::from(is_commit);
        } else if known.outcome != Some(is_commit) {
            return Err(ResponseError::InvalidTxnState);
        }
        Ok(())
    }

    pub fn commits(&self, transactional_id: &str) -> usize {
        self.commits.get(transactional_id).copied().unwrap_or(0)
    }

    /// Writes the markers that are due. The broker has no task, so each request begins with this.
    pub fn write_markers(&mut self) {
        for known in self.transactionals.values_mut() {
            if known.partitions.is_empty() || known.ends_at > Instant::now() {
                continue;
            }
            // An abort that the producer has not asked for fences it.
            known.producer.1 += i16::from(known.outcome.is_none());
            let is_commit = *known.outcome.get_or_insert(false);
            for (topic, index) in std::mem::take(&mut known.partitions) {
                let topic = self.topics.get_mut(&topic).unwrap();
                topic.partitions[index as usize].append_marker(known.producer, is_commit, now_ms());
                topic.appended.notify_waiters();
            }
        }
    }
}
