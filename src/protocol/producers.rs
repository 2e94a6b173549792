//! Every idempotent and transactional producer that this process knows, with its lanes.
//!
//! Forgetting a producer is safe, and is what a restart does: an idempotent one gets a fresh
//! upstream id, and a transactional one must abort. A restart also ends every connection, which
//! makes clients go back to their oldest batch; `must_hang_up` says when an eviction needs that.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kafka_protocol::ResponseError;
use lru::LruCache;
use parking_lot::{ArcMutexGuard, Mutex, RawMutex};

use super::{PartitionSequencer, ProduceError};
use crate::wire::ProducerSequence;
use crate::wire::produce::TopicPartition;

/// What a producer or a lane costs, with its table entry and five results.
const ENTRY_BYTES: usize = 640;

/// Sole use of a lane, for as long as one of its batches is worked on.
pub type SequencerGuard = ArcMutexGuard<RawMutex, PartitionSequencer>;

enum Kind {
    Idempotent {
        upstream_id: Option<i64>,
    },
    Transactional {
        epoch: i16,
        trusted: Arc<AtomicBool>,
    },
}

struct Producer {
    kind: Kind,
    /// Each lane, with the size of the unfinished plan it held when last released.
    sequencers: HashMap<TopicPartition, (Arc<Mutex<PartitionSequencer>>, usize)>,
    weight_bytes: usize,
}

pub struct Producers {
    /// By the client's producer id, and whether it is used in transactions.
    table: LruCache<(i64, bool), Producer>,
    weight_bytes: usize,
    max_bytes: usize,
    has_evicted: bool,
}

impl Producers {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            table: LruCache::unbounded(),
            weight_bytes: 0,
            max_bytes,
            has_evicted: false,
        }
    }

    /// Takes the lane of a batch, or says why the batch must wait or fail.
    pub fn sequencer(
        &mut self,
        stamp: ProducerSequence,
        transactional: bool,
        target: &TopicPartition,
    ) -> Result<SequencerGuard, ProduceError> {
        self.evict();
        let key = (stamp.producer_id, transactional);
        if !transactional && !self.table.contains(&key) {
            self.insert(key, Kind::Idempotent { upstream_id: None });
        }
        let producer = self
            .table
            .get_mut(&key)
            .ok_or_else(ProduceError::abort_transaction)?;
        if let Kind::Transactional { epoch, trusted } = &producer.kind {
            if stamp.epoch < *epoch {
                return Err(ProduceError::new(
                    ResponseError::InvalidProducerEpoch,
                    "a newer epoch has fenced this producer",
                ));
            }
            if stamp.epoch > *epoch || !trusted.load(Ordering::Relaxed) {
                return Err(ProduceError::abort_transaction());
            }
        }
        let (sequencer, _) = producer
            .sequencers
            .entry(target.clone())
            .or_insert_with(|| {
                producer.weight_bytes += ENTRY_BYTES;
                self.weight_bytes += ENTRY_BYTES;
                let sequencer = match &producer.kind {
                    Kind::Idempotent { .. } => PartitionSequencer::idempotent(stamp),
                    Kind::Transactional { epoch, trusted } => PartitionSequencer::transactional(
                        stamp.producer_id,
                        *epoch,
                        trusted.clone(),
                    ),
                };
                (Arc::new(Mutex::new(sequencer)), 0)
            });
        sequencer.try_lock_arc().ok_or_else(|| {
            ProduceError::in_doubt("an earlier attempt on this partition is still being written")
        })
    }

    /// Whether a batch for this lane could overtake one that was refused on the same connection,
    /// and then forgotten with its lane. Its ack would pass for that one's too.
    pub fn must_hang_up(
        &self,
        sequencer: &PartitionSequencer,
        connection_was_refused: bool,
    ) -> bool {
        connection_was_refused && self.has_evicted && sequencer.is_guessing()
    }

    /// Hands a lane back, and accounts for any plan that it keeps.
    pub fn release(&mut self, client_id: i64, target: &TopicPartition, sequencer: SequencerGuard) {
        if let Some(producer) = self
            .table
            .peek_mut(&(client_id, sequencer.is_transactional()))
            && let Some((_, plan_bytes)) = producer.sequencers.get_mut(target)
        {
            let before = std::mem::replace(plan_bytes, sequencer.unfinished_bytes());
            producer.weight_bytes = producer.weight_bytes + *plan_bytes - before;
            self.weight_bytes = self.weight_bytes + *plan_bytes - before;
        }
    }

    /// Gives a lane its producer's upstream id; `fresh` is a new one from a broker, if it is at hand.
    /// A lane that outlived its producer gets only a fresh id, so that no id counts from 0 twice.
    pub fn equip(
        &mut self,
        client_id: i64,
        target: &TopicPartition,
        sequencer: &mut SequencerGuard,
        fresh: Option<i64>,
    ) {
        let id = match self.table.peek_mut(&(client_id, false)) {
            Some(Producer {
                kind: Kind::Idempotent { upstream_id },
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
        if !matches!(self.table.get(&key), Some(Producer { kind: Kind::Transactional { epoch, .. }, .. }) if *epoch >= issued)
        {
            self.insert(
                key,
                Kind::Transactional {
                    epoch: issued,
                    trusted: Arc::new(AtomicBool::new(true)),
                },
            );
        }
    }

    /// Notes the end of a transaction, and returns whether it may be a commit.
    pub fn end_transaction(&mut self, producer_id: i64, ended: i16) -> bool {
        let Some(Producer {
            kind: Kind::Transactional { epoch, trusted },
            sequencers,
            ..
        }) = self.table.get(&(producer_id, true))
        else {
            return false;
        };
        if ended != *epoch {
            // The coordinator fences an older epoch, in words that its client knows.
            return ended < *epoch;
        }
        // Half a batch must not be committed, nor be resumed in the next transaction.
        if sequencers.values().any(|(sequencer, _)| {
            sequencer
                .try_lock()
                .is_none_or(|sequencer| sequencer.is_half_written())
        }) {
            trusted.store(false, Ordering::Relaxed);
        }
        trusted.load(Ordering::Relaxed)
    }

    fn insert(&mut self, key: (i64, bool), kind: Kind) {
        let replaced = self.table.put(
            key,
            Producer {
                kind,
                sequencers: HashMap::new(),
                weight_bytes: ENTRY_BYTES,
            },
        );
        self.weight_bytes =
            self.weight_bytes + ENTRY_BYTES - replaced.map_or(0, |producer| producer.weight_bytes);
    }

    fn evict(&mut self) {
        while self.weight_bytes > self.max_bytes
            && let Some((_, producer)) = self.table.pop_lru()
        {
            self.weight_bytes -= producer.weight_bytes;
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
        assert!(!producers.end_transaction(1, 3));
        producers.epoch_issued(1, 4);
        assert_eq!(
            sequencer(&mut producers, 1, 4, true).unwrap().stamp(),
            Some(ProducerSequence {
                producer_id: 1,
                epoch: 4,
                sequence: 0
            })
        );
        assert!(producers.end_transaction(1, 4));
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
        assert!(!producers.end_transaction(1, 0));
    }

    #[test]
    fn a_lane_serves_one_connection_at_a_time() {
        let mut producers = Producers::new(1 << 20);
        let _held = sequencer(&mut producers, 1, 0, false).unwrap();
        assert_eq!(
            sequencer(&mut producers, 1, 0, false).err(),
            Some(ResponseError::RequestTimedOut)
        );
    }

    #[test]
    fn lanes_share_an_upstream_id_until_their_producer_is_evicted() {
        let mut producers = Producers::new(4 * ENTRY_BYTES);
        let mut first = sequencer(&mut producers, 1, 0, false).unwrap();
        producers.equip(1, &target(0), &mut first, Some(900));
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
        producers.equip(1, &target(1), &mut second, None);
        assert_eq!(second.stamp().unwrap().producer_id, 900);

        drop(sequencer(&mut producers, 2, 0, false).unwrap());
        let mut again = sequencer(&mut producers, 1, 0, false).unwrap();
        producers.equip(1, &target(0), &mut again, None);
        assert_eq!(again.stamp(), None);
    }
}
