//! What is particular to the sequencer of a transactional producer.
//!
//! It writes under the client's own id and epoch, so it cannot start afresh. It must know where the
//! broker's count stands, and learns that in one of three ways: this process saw the epoch issued,
//! a sidecar that stopped has saved it, or the broker describes the producer. The broker's word is
//! enough only while the open transaction has nothing on the partition. Otherwise the batch in hand
//! may be in the log already, whole or in part, and the transaction must abort.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use kafka_protocol::ResponseError;

use super::{BatchId, PartitionSequencer, REMEMBERED_BATCHES, UpstreamCount, UpstreamIdentity};
use crate::format::state::sequencers::{ProducerEpoch, SavedBatch, SavedSequencer};
use crate::protocol::result::{Ack, ProduceError};
use crate::wire::ProducerSequence;

/// After this many in a row, it is more likely that the topic has `LogAppendTime` unbeknown to us.
const MAX_LATE_WRITES: u8 = 2;

/// Tells a client's connections apart. Each default is a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId(u64);

impl Default for ConnectionId {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What a partition's leader says of a producer.
#[derive(Clone, Copy, Debug)]
pub struct ProducerDescription {
    /// `None` if it has never written there, or the broker has forgotten it.
    pub state: Option<BrokerProducerState>,
    /// Whether an ack shows that its batch was taken for a duplicate. Kafka gives such an ack an
    /// append time, which others have only on a topic with `LogAppendTime`.
    pub marks_duplicates: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct BrokerProducerState {
    pub epoch: i32,
    /// -1 if the epoch has written no record.
    pub last_sequence: i32,
    pub has_open_transaction: bool,
}

/// What the sequencers of one producer share. They may be in use when a transaction ends.
#[derive(Debug, Default)]
pub struct TransactionState {
    must_abort: AtomicBool,
    aborts: AtomicU32,
}

impl TransactionState {
    pub fn must_abort(&self) -> bool {
        self.must_abort.load(Relaxed)
    }

    pub fn force_abort(&self) {
        self.must_abort.store(true, Relaxed);
    }

    pub fn aborted(&self) {
        self.aborts.fetch_add(1, Relaxed);
        self.must_abort.store(false, Relaxed);
    }
}

#[derive(Debug)]
pub(super) struct Transactional {
    pub producer_id: i64,
    pub shared: Arc<TransactionState>,
    aborts_seen: u32,
    /// Whether the upstream count means anything.
    pub is_upstream_known: bool,
    /// Where the broker was last asked. A client that comes on another connection may have written
    /// through another sidecar in between.
    described_on: Option<ConnectionId>,
    /// Whether a batch may have failed since the last one that was settled. aiokafka and older
    /// sarama keep their epoch after the abort, and never send its sequence numbers again.
    pub may_skip: bool,
    /// Whether a write that nobody here knows of may still be on its way to the next number.
    is_contested: bool,
    /// Whether such writes may take later numbers too, as several may have been in flight.
    expects_late_writes: bool,
    /// How many acks in a row have looked like those of late writes.
    late_writes: u8,
}

impl Transactional {
    /// Whether the transaction that the sequencer last worked for has been aborted.
    pub fn is_behind(&self) -> bool {
        self.aborts_seen != self.shared.aborts.load(Relaxed)
    }
}

impl PartitionSequencer {
    /// `upstream_next` is `None` if the broker must be asked.
    pub fn transactional(
        client_next: ProducerSequence,
        upstream_next: Option<i32>,
        shared: Arc<TransactionState>,
    ) -> Self {
        let identity = UpstreamIdentity::Client(Transactional {
            producer_id: client_next.producer_id,
            aborts_seen: shared.aborts.load(Relaxed),
            shared,
            is_upstream_known: upstream_next.is_some(),
            described_on: None,
            may_skip: true,
            is_contested: false,
            expects_late_writes: false,
            late_writes: 0,
        });
        Self {
            upstream: UpstreamCount::at(upstream_next.unwrap_or(0)),
            ..Self::new(identity, client_next.epoch, client_next.sequence)
        }
    }

    pub(super) fn transaction(&self) -> Option<&Transactional> {
        match &self.identity {
            UpstreamIdentity::Client(transaction) => Some(transaction),
            UpstreamIdentity::Own { .. } => None,
        }
    }

    /// Forgets the batches of an aborted transaction. Half of one must not be resumed in the next,
    /// and kafkajs may send the same records under the same sequence numbers there.
    pub fn catch_up(&mut self) {
        if let UpstreamIdentity::Client(transaction) = &mut self.identity
            && transaction.is_behind()
        {
            transaction.aborts_seen = transaction.shared.aborts.load(Relaxed);
            transaction.is_upstream_known &= !self.upstream.is_in_doubt();
            transaction.may_skip = true;
            self.gap = None;
            self.forget_batches(self.upstream.next());
        }
    }

    fn forget_batches(&mut self, upstream_next: i32) {
        (self.upstream, self.has_admitted) = (UpstreamCount::at(upstream_next), false);
        self.unfinished.clear();
        self.results.clear();
    }

    /// Whether the broker must describe the producer before this batch is admitted.
    pub fn needs_description(&mut self, client: ProducerSequence, on: ConnectionId) -> bool {
        let UpstreamIdentity::Client(transaction) = &self.identity else {
            return false;
        };
        let is_ahead = ProducerSequence::distance(self.client_next, client.sequence) > 0;
        if !is_ahead {
            self.gap = None;
        }
        !transaction.is_upstream_known
            || transaction.described_on != Some(on)
            || (is_ahead && transaction.may_skip)
    }

    /// Holds the count against the broker's, and takes that one if it is safe. `description` is
    /// `None` if the broker gives none. No other sidecar can then have taken the count either.
    pub fn described(
        &mut self,
        description: Option<ProducerDescription>,
        on: ConnectionId,
    ) -> Result<(), ProduceError> {
        let UpstreamIdentity::Client(transaction) = &mut self.identity else {
            return Ok(());
        };
        let (state, epoch) = (
            description.and_then(|it| it.state),
            i32::from(self.client_epoch),
        );
        if state.is_some_and(|it| it.epoch > epoch) {
            return Err(ProduceError::new(
                ResponseError::InvalidProducerEpoch,
                "a newer epoch has fenced this producer",
            ));
        }
        let broker_next = state.map(|it| match it.epoch == epoch {
            true => ProducerSequence::advance(it.last_sequence, 1),
            false => 0,
        });
        // A broker that does not know the producer takes any sequence.
        let agrees = broker_next.is_none_or(|next| self.upstream.may_be(next));
        let is_open = state.is_some_and(|it| it.has_open_transaction);
        transaction.may_skip |= description.is_some() && !is_open;
        if transaction.is_upstream_known && agrees {
            transaction.described_on = Some(on);
            return Ok(());
        }
        let Some(description) = description else {
            transaction.shared.force_abort();
            return Err(ProduceError::abort_transaction(
                "this producer's sequence numbers are not known here, and the broker does not \
                 answer DescribeProducers, which needs Kafka 2.8 and Read on the topic; if this \
                 comes again, open a new producer",
            ));
        };
        if is_open {
            transaction.is_upstream_known = false;
            transaction.shared.force_abort();
            return Err(ProduceError::abort_transaction(
                "the transaction has writes that are not known here, as after headgate was killed",
            ));
        }
        transaction.described_on = Some(on);
        transaction.is_upstream_known = true;
        transaction.is_contested =
            description.marks_duplicates && transaction.late_writes < MAX_LATE_WRITES;
        transaction.expects_late_writes = transaction.is_contested;
        self.forget_batches(broker_next.unwrap_or(0));
        Ok(())
    }

    pub fn is_contested(&self) -> bool {
        self.transaction().is_some_and(|it| it.is_contested)
    }

    /// Fails if the broker may have acknowledged a late write in place of ours. A piece that
    /// `is_resent` is taken for a duplicate of itself, unless its number was contested.
    pub fn check_own_write(&mut self, ack: Ack, is_resent: bool) -> Result<(), ProduceError> {
        let UpstreamIdentity::Client(transaction) = &mut self.identity else {
            return Ok(());
        };
        let is_suspect =
            take(&mut transaction.is_contested) || transaction.expects_late_writes && !is_resent;
        if ack.log_append_time_ms == -1 {
            transaction.late_writes = 0;
        } else if is_suspect {
            transaction.late_writes = transaction.late_writes.saturating_add(1);
            transaction.is_upstream_known = false;
            transaction.shared.force_abort();
            return Err(ProduceError::abort_transaction(
                "an earlier write reached the broker late, and took this batch's sequence numbers",
            ));
        }
        Ok(())
    }

    /// Whether the open transaction may hold part of a batch that was never acknowledged.
    pub fn is_half_written(&self) -> bool {
        !self.can_do_without_plans() || self.unfinished.iter().any(|it| it.1.has_written())
    }

    /// Whether a sidecar without the plans may write the unfinished batches from their start. No
    /// reader sees the chunks of a group that never ends.
    pub fn can_do_without_plans(&self) -> bool {
        let mut plans = self.unfinished.iter().map(|it| &it.1);
        !self.upstream.is_in_doubt() && !plans.any(|it| it.may_have_stored_a_record())
    }

    /// All but the topic and the partition.
    pub fn save(&self) -> SavedSequencer {
        let transaction = self.transaction();
        let is_sure = transaction.is_some_and(|it| it.is_upstream_known);
        let batch = |(id, ack): &(BatchId, Ack)| {
            SavedBatch(id.first, id.end, id.crc, id.len, id.digest, ack.base_offset)
        };
        SavedSequencer {
            client_next: self.client_next,
            upstream_next: (is_sure && !self.upstream.is_in_doubt()).then(|| self.upstream.next()),
            may_skip: transaction.is_some_and(|it| it.may_skip),
            is_contested: transaction.is_some_and(|it| it.expects_late_writes),
            batches: self.results.iter().map(batch).collect(),
            ..SavedSequencer::default()
        }
    }

    pub fn restore(
        producer: ProducerEpoch,
        saved: &SavedSequencer,
        shared: Arc<TransactionState>,
    ) -> Self {
        let client_next = ProducerSequence {
            producer_id: producer.producer_id,
            epoch: producer.epoch,
            sequence: saved.client_next,
        };
        let upstream_next = saved.upstream_next.filter(|next| *next >= 0);
        let mut sequencer = Self::transactional(client_next, upstream_next, shared);
        if let UpstreamIdentity::Client(transaction) = &mut sequencer.identity {
            (transaction.may_skip, transaction.is_contested) = (saved.may_skip, saved.is_contested);
            transaction.expects_late_writes = saved.is_contested;
        }
        let result = |&SavedBatch(first, end, crc, len, digest, base_offset): &_| {
            let id = BatchId {
                first,
                end,
                crc,
                len,
                digest,
                is_overtaken: false,
            };
            let ack = Ack {
                base_offset,
                ..Ack::NOTHING_WRITTEN
            };
            (id, ack)
        };
        let batches = saved.batches.iter().take(REMEMBERED_BATCHES);
        sequencer.results = batches.map(result).collect();
        sequencer
    }
}
