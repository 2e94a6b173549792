//! Every idempotent and transactional producer that this process knows, with its sequencers.
//!
//! Forgetting a producer is safe, and is what a kill does: an idempotent one gets a fresh upstream
//! id, and a transactional one goes by the broker's count. A kill also ends every connection, which
//! makes clients go back to their oldest batch; `must_hang_up` says when an eviction needs that.
//!
//! Anyone can put another's producer id in a request. So an InitProducerId or an EndTxn is noted
//! here only once the coordinator has accepted it, and a batch takes its sequencer only once the
//! broker has answered its client about the topic.

#[cfg(test)]
mod tests;
mod transactions;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use lru::LruCache;
use parking_lot::{ArcMutexGuard, Mutex, RawMutex};

pub use self::transactions::EndCheck;
use super::plain_plans::PlainPlans;
use super::result::ProduceError;
use super::sequencer::{PartitionSequencer, TransactionState};
use crate::wire::ProducerSequence;
use crate::wire::produce::TopicPartition;

/// What a producer or a sequencer costs, with its table entry and five results.
const ENTRY_BYTES: usize = 640;

/// Sole use of a sequencer, for as long as one connection works on its batches.
pub type SequencerGuard = ArcMutexGuard<RawMutex, PartitionSequencer>;

/// The client's producer id, with its epoch if it is used in transactions. A batch that names
/// another epoch therefore takes nothing from the producer that has this one.
type ProducerKey = (i64, Option<i16>);

fn key_of(client: ProducerSequence, is_transactional: bool) -> ProducerKey {
    (client.producer_id, is_transactional.then_some(client.epoch))
}

#[derive(Default)]
struct Producer {
    /// Of an idempotent producer.
    upstream_id: Option<i64>,
    /// Of a transactional producer.
    transaction: Option<Arc<TransactionState>>,
    /// Whether its epoch is known from its start, so that a new sequencer counts from 0.
    has_all_partitions: bool,
    /// Each sequencer, with the size of the unfinished plans it held when last released.
    sequencers: HashMap<TopicPartition, (Arc<Mutex<PartitionSequencer>>, usize)>,
    /// The topics on which its open transaction has dead letters.
    letter_topics: HashSet<Arc<str>>,
    memory_bytes: usize,
}

impl Producer {
    fn has(&self, target: &TopicPartition, sequencer: &SequencerGuard) -> bool {
        let known = self.sequencers.get(target);
        known.is_some_and(|(known, _)| Arc::ptr_eq(known, ArcMutexGuard::mutex(sequencer)))
    }
}

pub struct Producers {
    table: LruCache<ProducerKey, Producer>,
    /// The last epoch that was issued here for a producer id, while that is in the table.
    issued: HashMap<i64, i16>,
    pub(super) plain_plans: PlainPlans,
    memory_bytes: usize,
    max_bytes: usize,
    has_evicted: bool,
    /// Once the transactional producers are saved, nothing about them may change.
    is_saved: bool,
}

impl Producers {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            table: LruCache::unbounded(),
            issued: HashMap::new(),
            plain_plans: PlainPlans::new(max_bytes / 4),
            memory_bytes: 0,
            max_bytes,
            has_evicted: false,
            is_saved: false,
        }
    }

    /// Takes the sequencer of a batch, or says why the batch must wait or fail.
    pub fn sequencer(
        &mut self,
        client: ProducerSequence,
        transactional: bool,
        target: &TopicPartition,
    ) -> Result<SequencerGuard, ProduceError> {
        self.evict();
        if transactional && self.is_saved {
            return Err(ProduceError::try_again("this sidecar is stopping"));
        }
        if transactional && self.is_fenced(client.producer_id, client.epoch) {
            return Err(ProduceError::new(
                ResponseError::InvalidProducerEpoch,
                "a newer epoch has fenced this producer",
            ));
        }
        let key = key_of(client, transactional);
        let producer = self.table.get_or_insert_mut(key, || {
            self.memory_bytes += ENTRY_BYTES;
            Producer {
                transaction: transactional.then(Arc::default),
                memory_bytes: ENTRY_BYTES,
                ..Producer::default()
            }
        });
        let (sequencer, _) = producer
            .sequencers
            .entry(target.clone())
            .or_insert_with(|| {
                producer.memory_bytes += ENTRY_BYTES;
                self.memory_bytes += ENTRY_BYTES;
                let sequencer = match producer.transaction.clone() {
                    None => PartitionSequencer::idempotent(client),
                    Some(shared) if producer.has_all_partitions => {
                        let first = ProducerSequence {
                            sequence: 0,
                            ..client
                        };
                        PartitionSequencer::transactional(first, Some(0), shared)
                    }
                    Some(shared) => PartitionSequencer::transactional(client, None, shared),
                };
                (Arc::new(Mutex::new(sequencer)), 0)
            });
        if (producer.transaction.as_ref()).is_some_and(|it| it.must_abort()) {
            return Err(ProduceError::abort_transaction(
                "an earlier batch of the transaction has failed",
            ));
        }
        let mut sequencer = sequencer.try_lock_arc().ok_or_else(|| {
            ProduceError::in_doubt("an earlier attempt on this partition is still being written")
        })?;
        sequencer.catch_up();
        Ok(sequencer)
    }

    /// Whether [`sequencer`](Self::sequencer) would give this one again, if it were free.
    pub fn may_go_on(
        &mut self,
        client: ProducerSequence,
        target: &TopicPartition,
        sequencer: &SequencerGuard,
    ) -> bool {
        let transactional = sequencer.is_transactional();
        if transactional && (self.is_saved || self.is_fenced(client.producer_id, client.epoch)) {
            return false;
        }
        (self.table.get(&key_of(client, transactional))).is_some_and(|producer| {
            producer.has(target, sequencer)
                && !(producer.transaction.as_ref()).is_some_and(|it| it.must_abort())
        })
    }

    /// Whether a batch for this sequencer could overtake one that was refused on the same
    /// connection, and then forgotten with its sequencer. Its ack would pass for that one's too.
    pub fn must_hang_up(
        &self,
        sequencer: &PartitionSequencer,
        connection_was_refused: bool,
    ) -> bool {
        connection_was_refused && self.has_evicted && sequencer.is_guessing()
    }

    /// Hands a sequencer back, and accounts for any plan that it keeps.
    pub fn release(
        &mut self,
        client: ProducerSequence,
        target: &TopicPartition,
        sequencer: SequencerGuard,
    ) {
        if let Some(producer) = (self.table).peek_mut(&key_of(client, sequencer.is_transactional()))
            && let Some((_, plan_bytes)) = producer.sequencers.get_mut(target)
        {
            let before = std::mem::replace(plan_bytes, sequencer.unfinished_bytes());
            producer.memory_bytes = producer.memory_bytes + *plan_bytes - before;
            self.memory_bytes = self.memory_bytes + *plan_bytes - before;
        }
    }

    /// Gives a sequencer its producer's upstream id; `fresh` is a new one from a broker, if it is
    /// at hand. A sequencer that outlived its producer gets only a fresh id, so that no id counts
    /// from 0 twice.
    pub fn assign_upstream_id(
        &mut self,
        client_id: i64,
        target: &TopicPartition,
        sequencer: &mut SequencerGuard,
        fresh: Option<i64>,
    ) {
        let id = match self.table.peek_mut(&(client_id, None)) {
            Some(producer) if producer.has(target, sequencer) => {
                producer.upstream_id = fresh.or(producer.upstream_id);
                producer.upstream_id
            }
            _ => fresh,
        };
        if let Some(id) = id {
            sequencer.adopt(id);
        }
    }

    fn is_fenced(&self, producer_id: i64, epoch: i16) -> bool {
        self.issued.get(&producer_id).is_some_and(|it| epoch < *it)
    }

    fn insert(&mut self, key: ProducerKey, mut producer: Producer) {
        producer.memory_bytes = ENTRY_BYTES * (1 + producer.sequencers.len());
        self.memory_bytes += producer.memory_bytes;
        let replaced = self.table.put(key, producer);
        self.memory_bytes -= replaced.map_or(0, |it| it.memory_bytes);
    }

    fn evict(&mut self) {
        while self.memory_bytes + self.plain_plans.memory_bytes() > self.max_bytes
            && let Some(((producer_id, epoch), producer)) = self.table.pop_lru()
        {
            if epoch.is_some() && self.issued.get(&producer_id) == epoch.as_ref() {
                self.issued.remove(&producer_id);
            }
            self.memory_bytes -= producer.memory_bytes;
            self.has_evicted = true;
        }
    }
}
