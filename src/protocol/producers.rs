//! Every idempotent and transactional producer that this process knows, with its sequencers.
//!
//! Forgetting a producer is safe, and is what a restart does: an idempotent one gets a fresh
//! upstream id, and a transactional one must abort. A restart also ends every connection, which
//! makes clients go back to their oldest batch; `must_hang_up` says when an eviction needs that.
//!
//! Anyone can put another's producer id in a request. So an InitProducerId or an EndTxn is noted
//! here only once the coordinator has accepted it, and a batch takes its sequencer only once the
//! broker has answered its client about the topic.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kafka_protocol::ResponseError;
use lru::LruCache;
use parking_lot::{ArcMutexGuard, Mutex, RawMutex};

use super::result::ProduceError;
use super::sequencer::PartitionSequencer;
use crate::wire::ProducerSequence;
use crate::wire::produce::TopicPartition;

/// What a producer or a sequencer costs, with its table entry and five results.
const ENTRY_BYTES: usize = 640;

/// Sole use of a sequencer, for as long as one of its batches is worked on.
pub type SequencerGuard = ArcMutexGuard<RawMutex, PartitionSequencer>;

enum ProducerKind {
    Idempotent {
        upstream_id: Option<i64>,
    },
    Transactional {
        epoch: i16,
        trusted: Arc<AtomicBool>,
    },
}

struct Producer {
    kind: ProducerKind,
    /// Each sequencer, with the size of the unfinished plan it held when last released.
    sequencers: HashMap<TopicPartition, (Arc<Mutex<PartitionSequencer>>, usize)>,
    /// The topics on which its open transaction has dead letters.
    letter_topics: HashSet<Arc<str>>,
    memory_bytes: usize,
}

impl Producer {
    /// A batch that is being worked on counts as one.
    fn has_half_written_batch(&self) -> bool {
        let mut sequencers = self.sequencers.values().map(|(it, _)| it.try_lock());
        sequencers.any(|sequencer| sequencer.is_none_or(|it| it.is_half_written()))
    }
}

pub struct Producers {
    /// By the client's producer id, and whether it is used in transactions.
    table: LruCache<(i64, bool), Producer>,
    memory_bytes: usize,
    max_bytes: usize,
    has_evicted: bool,
}

impl Producers {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            table: LruCache::unbounded(),
            memory_bytes: 0,
            max_bytes,
            has_evicted: false,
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
        let key = (client.producer_id, transactional);
        if !transactional && !self.table.contains(&key) {
            self.insert(key, ProducerKind::Idempotent { upstream_id: None });
        }
        let producer = self
            .table
            .get_mut(&key)
            .ok_or_else(ProduceError::abort_transaction)?;
        if let ProducerKind::Transactional { epoch, trusted } = &producer.kind {
            if client.epoch < *epoch {
                return Err(ProduceError::new(
                    ResponseError::InvalidProducerEpoch,
                    "a newer epoch has fenced this producer",
                ));
            }
            if client.epoch > *epoch || !trusted.load(Ordering::Relaxed) {
                return Err(ProduceError::abort_transaction());
            }
        }
        let (sequencer, _) = producer
            .sequencers
            .entry(target.clone())
            .or_insert_with(|| {
                producer.memory_bytes += ENTRY_BYTES;
                self.memory_bytes += ENTRY_BYTES;
                let sequencer = match &producer.kind {
                    ProducerKind::Idempotent { .. } => PartitionSequencer::idempotent(client),
                    ProducerKind::Transactional { epoch, trusted } => {
                        PartitionSequencer::transactional(
                            client.producer_id,
                            *epoch,
                            trusted.clone(),
                        )
                    }
                };
                (Arc::new(Mutex::new(sequencer)), 0)
            });
        sequencer.try_lock_arc().ok_or_else(|| {
            ProduceError::in_doubt("an earlier attempt on this partition is still being written")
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
    pub fn release(&mut self, client_id: i64, target: &TopicPartition, sequencer: SequencerGuard) {
        if let Some(producer) = self
            .table
            .peek_mut(&(client_id, sequencer.is_transactional()))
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
        let id = match self.table.peek_mut(&(client_id, false)) {
            Some(Producer {
                kind: ProducerKind::Idempotent { upstream_id },
                sequencers,
                ..
            }) if sequencers
                .get(target)
                .is_some_and(|(known, _)| Arc::ptr_eq(known, ArcMutexGuard::mutex(sequencer))) =>
            {
                *upstream_id = fresh.or(*upstream_id);
                *upstream_id
            }
            _ => fresh,
        };
        if let Some(id) = id {
            sequencer.adopt(id);
        }
    }

    /// Notes an epoch that a transaction coordinator issued through this process.
    pub fn epoch_issued(&mut self, producer_id: i64, issued: i16) {
        self.evict();
        let key = (producer_id, true);
        if !matches!(self.table.get(&key), Some(Producer { kind: ProducerKind::Transactional { epoch, .. }, .. }) if *epoch >= issued)
        {
            self.insert(
                key,
                ProducerKind::Transactional {
                    epoch: issued,
                    trusted: Arc::new(AtomicBool::new(true)),
                },
            );
        }
    }

    /// Whether a commit may go on to the coordinator. Asking changes nothing.
    pub fn may_commit(&self, producer_id: i64, asked: i16) -> bool {
        let Some(producer) = self.table.peek(&(producer_id, true)) else {
            return false;
        };
        match &producer.kind {
            // The coordinator fences an older epoch, in words that its client knows.
            ProducerKind::Transactional { epoch, .. } if asked != *epoch => asked < *epoch,
            ProducerKind::Transactional { trusted, .. } => {
                trusted.load(Ordering::Relaxed) && !producer.has_half_written_batch()
            }
            ProducerKind::Idempotent { .. } => false,
        }
    }

    /// Notes a commit or an abort that the coordinator has accepted. Half a batch must not be
    /// resumed in the next transaction, so its producer then needs a new epoch.
    /// `could_commit` is what `may_commit` said before the request was passed on.
    pub fn transaction_ended(&mut self, producer_id: i64, ended: i16, could_commit: bool) {
        if let Some(producer) = self.table.get_mut(&(producer_id, true))
            && let ProducerKind::Transactional { epoch, trusted } = &producer.kind
            && ended == *epoch
        {
            producer.letter_topics.clear();
            if !could_commit || producer.has_half_written_batch() {
                trusted.store(false, Ordering::Relaxed);
            }
        }
    }

    /// Notes that a producer's open transaction gets dead letters on a topic.
    pub fn letters_begun(&mut self, producer_id: i64, topic: &Arc<str>) {
        if let Some(producer) = self.table.peek_mut(&(producer_id, true)) {
            producer.letter_topics.insert(topic.clone());
        }
    }

    pub fn has_begun_letters(&self, producer_id: i64, topic: &str) -> bool {
        let producer = self.table.peek(&(producer_id, true));
        producer.is_some_and(|producer| producer.letter_topics.contains(topic))
    }

    fn insert(&mut self, key: (i64, bool), kind: ProducerKind) {
        let replaced = self.table.put(
            key,
            Producer {
                kind,
                sequencers: HashMap::new(),
                letter_topics: HashSet::new(),
                memory_bytes: ENTRY_BYTES,
            },
        );
        self.memory_bytes =
            self.memory_bytes + ENTRY_BYTES - replaced.map_or(0, |producer| producer.memory_bytes);
    }

    fn evict(&mut self) {
        while self.memory_bytes > self.max_bytes
            && let Some((_, producer)) = self.table.pop_lru()
        {
            self.memory_bytes -= producer.memory_bytes;
            self.has_evicted = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(partition: i32) -> TopicPartition {
        TopicPartition {
            topic: "t".into(),
            partition,
        }
    }

    fn sequencer(
        producers: &mut Producers,
        producer_id: i64,
        epoch: i16,
        transactional: bool,
    ) -> Result<SequencerGuard, ResponseError> {
        producers
            .sequencer(
                ProducerSequence {
                    producer_id,
                    epoch,
                    sequence: 0,
                },
                transactional,
                &target(0),
            )
            .map_err(|refusal| refusal.error())
    }

    #[test]
    fn only_an_epoch_seen_issued_may_write_and_commit() {
        let mut producers = Producers::new(1 << 20);
        assert_eq!(
            sequencer(&mut producers, 1, 3, true).err(),
            Some(ResponseError::UnknownProducerId)
        );
        assert!(!producers.may_commit(1, 3));
        producers.epoch_issued(1, 4);
        assert_eq!(
            sequencer(&mut producers, 1, 4, true)
                .unwrap()
                .upstream_sequence(),
            Some(ProducerSequence {
                producer_id: 1,
                epoch: 4,
                sequence: 0
            })
        );
        assert!(producers.may_commit(1, 4));
        assert_eq!(
            sequencer(&mut producers, 1, 3, true).err(),
            Some(ResponseError::InvalidProducerEpoch)
        );
        assert_eq!(
            sequencer(&mut producers, 1, 5, true).err(),
            Some(ResponseError::UnknownProducerId)
        );
    }

    #[test]
    fn a_transaction_with_a_piece_in_doubt_cannot_commit() {
        let mut producers = Producers::new(1 << 20);
        producers.epoch_issued(1, 0);
        sequencer(&mut producers, 1, 0, true).unwrap().sending();
        assert!(!producers.may_commit(1, 0));
    }

    #[test]
    fn an_end_that_no_coordinator_has_accepted_leaves_a_transaction_open() {
        let mut producers = Producers::new(1 << 20);
        producers.epoch_issued(1, 0);
        let in_flight = sequencer(&mut producers, 1, 0, true).unwrap();
        assert!(!producers.may_commit(1, 0));
        drop(in_flight);
        assert_eq!(sequencer(&mut producers, 1, 0, true).err(), None);
        assert!(producers.may_commit(1, 0));
    }

    #[test]
    fn half_a_batch_is_not_resumed_after_an_accepted_abort() {
        let mut producers = Producers::new(1 << 20);
        producers.epoch_issued(1, 0);
        sequencer(&mut producers, 1, 0, true).unwrap().sending();
        producers.transaction_ended(1, 0, true);
        assert_eq!(
            sequencer(&mut producers, 1, 0, true).err(),
            Some(ResponseError::UnknownProducerId)
        );
    }

    #[test]
    fn a_sequencer_serves_one_connection_at_a_time() {
        let mut producers = Producers::new(1 << 20);
        let _held = sequencer(&mut producers, 1, 0, false).unwrap();
        assert_eq!(
            sequencer(&mut producers, 1, 0, false).err(),
            Some(ResponseError::RequestTimedOut)
        );
    }

    #[test]
    fn sequencers_share_an_upstream_id_until_their_producer_is_evicted() {
        let mut producers = Producers::new(4 * ENTRY_BYTES);
        let mut first = sequencer(&mut producers, 1, 0, false).unwrap();
        producers.assign_upstream_id(1, &target(0), &mut first, Some(900));
        let mut second = producers
            .sequencer(
                ProducerSequence {
                    producer_id: 1,
                    epoch: 0,
                    sequence: 0,
                },
                false,
                &target(1),
            )
            .unwrap();
        producers.assign_upstream_id(1, &target(1), &mut second, None);
        assert_eq!(second.upstream_sequence().unwrap().producer_id, 900);

        drop(sequencer(&mut producers, 2, 0, false).unwrap());
        let mut again = sequencer(&mut producers, 1, 0, false).unwrap();
        producers.assign_upstream_id(1, &target(0), &mut again, None);
        assert_eq!(again.upstream_sequence(), None);
    }
}
