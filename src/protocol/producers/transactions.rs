//! A transactional producer's life: its epoch is issued, its transactions end, and it passes from a
//! sidecar that stops to the next.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Producer, ProducerKey, Producers};
use crate::format::state::sequencers::{ProducerEpoch, SavedProducer, SavedSequencer};
use crate::protocol::sequencer::{PartitionSequencer, TransactionState};
use crate::wire::ProducerSequence;
use crate::wire::produce::TopicPartition;

/// The most that one stop saves. Those that have been idle longest do without.
const MAX_SAVED_PRODUCERS: usize = 1000;

/// What becomes of an EndTxn request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCheck {
    Forward,
    /// It cannot be told yet, so the client must ask again.
    Wait,
    /// The commit would take in part of a batch that was never acknowledged.
    Refuse,
}

fn key(producer: ProducerEpoch) -> ProducerKey {
    (producer.producer_id, Some(producer.epoch))
}

impl Producer {
    fn check_commit(&self) -> EndCheck {
        if self.transaction.as_ref().is_some_and(|it| it.must_abort()) {
            return EndCheck::Refuse;
        }
        let mut check = EndCheck::Forward;
        for (sequencer, _) in self.sequencers.values() {
            // It may be busy with a stale retry of a batch that is settled.
            let Some(mut sequencer) = sequencer.try_lock() else {
                check = EndCheck::Wait;
                continue;
            };
            sequencer.catch_up();
            if sequencer.is_half_written() {
                return EndCheck::Refuse;
            }
        }
        check
    }

    /// `None` if it knows nothing that the next sidecar could use.
    fn save(&self) -> Option<SavedProducer> {
        let mut saved = SavedProducer {
            has_all_partitions: self.has_all_partitions,
            must_abort: self.transaction.as_ref()?.must_abort(),
            partitions: Vec::new(),
        };
        for (target, (sequencer, _)) in &self.sequencers {
            let numbers = match sequencer.try_lock() {
                Some(mut sequencer) => {
                    sequencer.catch_up();
                    saved.must_abort |= !sequencer.can_do_without_plans();
                    sequencer.save()
                }
                None => {
                    saved.must_abort = true;
                    SavedSequencer::default()
                }
            };
            saved.partitions.push(SavedSequencer {
                topic: target.topic.to_string(),
                partition: target.partition,
                ..numbers
            });
        }
        let has_numbers = saved.partitions.iter().any(|it| it.upstream_next.is_some());
        (has_numbers || saved.has_all_partitions || saved.must_abort).then_some(saved)
    }
}

impl Producers {
    /// Notes an epoch that a transaction coordinator issued through this process.
    pub fn epoch_issued(&mut self, issued: ProducerEpoch) {
        self.evict();
        if self.knows(issued) {
            return;
        }
        let earlier = self.issued.insert(issued.producer_id, issued.epoch);
        if let Some(epoch) = earlier
            && let Some(fenced) = self.table.pop(&(issued.producer_id, Some(epoch)))
        {
            self.memory_bytes -= fenced.memory_bytes;
        }
        let producer = Producer {
            transaction: Some(Arc::default()),
            has_all_partitions: true,
            ..Producer::default()
        };
        self.insert(key(issued), producer);
    }

    /// Whether this process has no use for what another has saved of the producer.
    pub fn knows(&self, producer: ProducerEpoch) -> bool {
        self.table.contains(&key(producer)) || self.is_fenced(producer.producer_id, producer.epoch)
    }

    /// Asking changes nothing.
    ///
    /// The commit of a producer that is not known here goes through. A client commits only when all
    /// its batches were acknowledged, and Flink does so from any host, with no way to abort.
    pub fn check_end(&self, producer: ProducerEpoch, is_commit: bool) -> EndCheck {
        match self.table.peek(&key(producer)) {
            _ if self.is_saved => EndCheck::Wait,
            // The coordinator fences an older epoch, in words that its client knows.
            Some(known) if is_commit && !self.is_fenced(producer.producer_id, producer.epoch) => {
                known.check_commit()
            }
            _ => EndCheck::Forward,
        }
    }

    /// Notes a commit or an abort that the coordinator has accepted.
    pub fn transaction_ended(&mut self, producer: ProducerEpoch, is_commit: bool) {
        let Some(known) = self.table.get_mut(&key(producer)) else {
            return;
        };
        known.letter_topics.clear();
        match &known.transaction {
            Some(transaction) if !is_commit => transaction.aborted(),
            // A batch that came while the commit was on its way may lie on both sides of it.
            Some(transaction) if known.check_commit() == EndCheck::Refuse => {
                transaction.force_abort();
            }
            _ => {}
        }
    }

    /// Notes that a producer's open transaction gets dead letters on a topic.
    pub fn letters_begun(&mut self, client: ProducerSequence, topic: &Arc<str>) {
        if let Some(producer) = self.table.peek_mut(&super::key_of(client, true)) {
            producer.letter_topics.insert(topic.clone());
        }
    }

    pub fn has_begun_letters(&self, client: ProducerSequence, topic: &str) -> bool {
        let producer = self.table.peek(&super::key_of(client, true));
        producer.is_some_and(|producer| producer.letter_topics.contains(topic))
    }

    /// What the next sidecar needs in order to go on. This one then serves no transaction again.
    pub fn save(&mut self) -> Vec<(ProducerEpoch, SavedProducer)> {
        self.is_saved = true;
        let latest_first = self.table.iter().filter_map(|(&(producer_id, epoch), it)| {
            let epoch = epoch.filter(|epoch| !self.is_fenced(producer_id, *epoch))?;
            Some((ProducerEpoch { producer_id, epoch }, it.save()?))
        });
        latest_first.take(MAX_SAVED_PRODUCERS).collect()
    }

    /// Takes up a producer that this process does not know, with anything that was saved of it.
    pub fn restore(&mut self, producer: ProducerEpoch, saved: Option<SavedProducer>) {
        self.evict();
        if self.knows(producer) {
            return;
        }
        let (saved, shared) = (
            saved.unwrap_or_default(),
            Arc::<TransactionState>::default(),
        );
        if saved.must_abort {
            shared.force_abort();
        }
        let sequencers = saved.partitions.iter().map(|it| {
            let target = TopicPartition {
                topic: it.topic.as_str().into(),
                partition: it.partition,
            };
            let sequencer = PartitionSequencer::restore(producer, it, shared.clone());
            (target, (Arc::new(Mutex::new(sequencer)), 0))
        });
        let restored = Producer {
            sequencers: sequencers.collect(),
            transaction: Some(shared),
            has_all_partitions: saved.has_all_partitions,
            ..Producer::default()
        };
        self.insert(key(producer), restored);
    }
}
