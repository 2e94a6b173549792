//! One producer's sequence numbers on one partition, on the client's side and on the broker's.
//!
//! Removing or splitting records changes how many numbers a batch takes, so the two sides count
//! apart. Brokers compare ranges and never content, which makes two rules vital:
//!
//! - An upstream range never carries two contents, unless every earlier attempt was definitely
//!   rejected. A piece in doubt is given up only by moving to a new epoch, or by an abort.
//! - A batch is settled only after every earlier one, because librdkafka takes an ack as proof of
//!   all before it. It is admitted only after them too, unless it follows them on their connection.

mod transaction;
mod upstream;

use std::collections::VecDeque;
use std::num::NonZeroU64;

use kafka_protocol::ResponseError;

use self::transaction::Transactional;
pub use self::transaction::{
    BrokerProducerState, ConnectionId, ProducerDescription, TransactionState,
};
pub use self::upstream::UpstreamCount;
use super::plan::Plan;
use super::result::{Ack, ProduceError};
use crate::wire::{Batch, ProducerSequence};

/// As many as a broker remembers, and as a client may have in flight.
pub const REMEMBERED_BATCHES: usize = 5;
/// Clients retry from their oldest batch, so one that comes this often with none before it in
/// between has become the oldest. Only one connection shows the order in which they were sent.
const TRIES_ACROSS_A_GAP: u8 = 3;

/// A batch's range and content. franz-go reuses a failed batch's range for other records, while
/// kafkajs and sarama give the same records new timestamps in a retry.
#[derive(Clone, Copy, Debug)]
pub struct BatchId {
    first: i32,
    end: i32,
    /// This and `len` stay the same when all timestamps move together, and cost no reading.
    crc: u32,
    len: u32,
    /// Of the records, if they were read for it. It stays the same under any timestamps.
    digest: Option<NonZeroU64>,
    /// Whether an earlier batch was written after it. Its retry must then be written on top again.
    is_overtaken: bool,
}

impl BatchId {
    fn of(batch: &Batch, client: ProducerSequence, digest: Option<NonZeroU64>) -> Self {
        Self {
            first: client.sequence,
            end: client.after(batch.count() as i32).sequence,
            crc: batch.crc_without_timestamps(),
            len: batch.len() as u32,
            digest,
            is_overtaken: false,
        }
    }

    /// Lets a retry of the batch be known whatever its timestamps.
    pub fn note_digest(&mut self, digest: NonZeroU64) {
        self.digest = Some(digest);
    }

    /// `None` if only the digest of `other` could tell.
    fn is_repeated_by(&self, other: &Self) -> Option<bool> {
        if self.is_overtaken || (self.first, self.end) != (other.first, other.end) {
            return Some(false);
        }
        match (self.digest, other.digest) {
            _ if (self.crc, self.len) == (other.crc, other.len) => Some(true),
            (None, _) => Some(false),
            (Some(own), other) => other.map(|other| own == other),
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        ProducerSequence::distance(self.first, other.end) > 0
            && ProducerSequence::distance(other.first, self.end) > 0
    }
}

/// What a batch is to its sequencer.
#[derive(Debug)]
pub enum SequenceCheck {
    New(BatchId),
    /// A retry of the oldest batch that is not settled yet.
    Resume(BatchId, Box<Plan>),
    /// The batch is settled already.
    Duplicate(Ack),
    /// It may be a retry with new timestamps, and must be admitted again with its digest.
    NeedsDigest,
}

#[derive(Debug)]
enum UpstreamIdentity {
    /// An id of our own, shared by the producer's sequencers, whose epoch we may raise at will.
    Own {
        producer_id: Option<i64>,
        epoch: i16,
    },
    /// The client's id and epoch.
    Client(Transactional),
}

/// The lowest sequence seen ahead of a sequencer, and how often in a row on one connection.
#[derive(Clone, Copy, Debug)]
struct Gap {
    lowest: i32,
    tries: u8,
    on: ConnectionId,
}

#[derive(Debug)]
pub struct PartitionSequencer {
    identity: UpstreamIdentity,
    client_epoch: i16,
    client_next: i32,
    pub upstream: UpstreamCount,
    /// Whether a batch has been admitted, so that `client_next` is no mere guess.
    has_admitted: bool,
    /// The plans that await a retry, oldest first. They pin the content of the pieces in doubt.
    unfinished: VecDeque<(BatchId, Box<Plan>)>,
    results: VecDeque<(BatchId, Ack)>,
    gap: Option<Gap>,
}

impl PartitionSequencer {
    /// Starts at the first sequence seen, since the client may be older than this process.
    pub fn idempotent(first: ProducerSequence) -> Self {
        Self::new(
            UpstreamIdentity::Own {
                producer_id: None,
                epoch: 0,
            },
            first.epoch,
            first.sequence,
        )
    }

    fn new(identity: UpstreamIdentity, client_epoch: i16, client_next: i32) -> Self {
        Self {
            identity,
            client_epoch,
            client_next,
            upstream: UpstreamCount::default(),
            has_admitted: false,
            unfinished: VecDeque::new(),
            results: VecDeque::new(),
            gap: None,
        }
    }

    pub fn admit(
        &mut self,
        batch: &Batch,
        client: ProducerSequence,
        digest: Option<NonZeroU64>,
        on: ConnectionId,
    ) -> Result<SequenceCheck, ProduceError> {
        if client.epoch < self.client_epoch {
            return Err(ProduceError::new(
                ResponseError::InvalidProducerEpoch,
                "the producer has since used a newer epoch",
            ));
        }
        if client.epoch > self.client_epoch {
            (self.client_epoch, self.client_next, self.gap) = (client.epoch, 0, None);
            self.has_admitted = false;
            self.unfinished.clear();
            self.results.clear();
        }
        let id = BatchId::of(batch, client, digest);
        let ahead = ProducerSequence::distance(self.client_next, id.first);
        if ahead > 0 {
            self.cross_gap(id.first, on)?;
        }
        self.gap = None;
        for (known, ack) in &self.results {
            match known.is_repeated_by(&id) {
                Some(true) => return Ok(SequenceCheck::Duplicate(*ack)),
                Some(false) => {}
                None => return Ok(SequenceCheck::NeedsDigest),
            }
        }
        let unfinished = self.unfinished.front().map(|it| it.0);
        let Some(is_retry) = unfinished.map_or(Some(false), |it| it.is_repeated_by(&id)) else {
            return Ok(SequenceCheck::NeedsDigest);
        };
        if ahead < 0 {
            self.go_back_to(id)?;
        }
        if is_retry && let Some((id, plan)) = self.unfinished.pop_front() {
            return Ok(SequenceCheck::Resume(id, plan));
        }
        // Half of a batch that its client has given up must not be committed.
        if let Some(transaction) = self.transaction().filter(|_| self.is_half_written()) {
            transaction.shared.force_abort();
            return Err(ProduceError::abort_transaction(
                "an earlier batch was given up when part of it may have been written",
            ));
        }
        self.has_admitted = true;
        self.give_up_pieces()?;
        Ok(SequenceCheck::New(id))
    }

    /// Admits the client's next batch behind those that are being written, unless it could be a
    /// retry. That one must wait until they have ended, and go through `admit`.
    pub fn admit_behind(&self, batch: &Batch, client: ProducerSequence) -> Option<BatchId> {
        let id = BatchId::of(batch, client, None);
        let is_new = self.unfinished.is_empty()
            && !self.results.iter().any(|(known, _)| known.overlaps(&id));
        (is_new && self.upstream_sequence().is_some()).then_some(id)
    }

    /// Whether the client has gone back to sequence numbers that it has used before.
    pub fn has_passed(&self, client: ProducerSequence) -> bool {
        ProducerSequence::distance(self.client_next, client.sequence) < 0
    }

    /// For new content under sequence numbers that the client has used before.
    fn go_back_to(&mut self, id: BatchId) -> Result<(), ProduceError> {
        let mut known = self.results.iter().map(|(known, _)| known);
        match (known.position(|it| it.overlaps(&id)), self.transaction()) {
            // sarama can cut a retry into other batches, whose records would be committed twice.
            (Some(_), Some(transaction)) => {
                transaction.shared.force_abort();
                return Err(ProduceError::abort_transaction(
                    "the batch has the sequence numbers of another that is written already",
                ));
            }
            (Some(reused), None) => self.results.truncate(reused),
            (None, _) if self.results.len() == REMEMBERED_BATCHES => {
                return Err(ProduceError::new(
                    ResponseError::OutOfOrderSequenceNumber,
                    "the batch is older than any that its producer can be waiting for",
                ));
            }
            // It would land on top of them, and a transaction cannot write them again.
            (None, Some(_)) if !self.results.is_empty() => {
                return Err(ProduceError::abort_transaction(
                    "later batches of the partition are written already",
                ));
            }
            (None, _) => {}
        }
        self.client_next = id.first;
        Ok(())
    }

    /// Refuses a batch that is ahead of its turn, unless those before it ended with an abort.
    fn cross_gap(&mut self, first: i32, on: ConnectionId) -> Result<(), ProduceError> {
        let (lowest, tries) = match self.gap.filter(|it| it.on == on) {
            Some(gap) if gap.lowest == first => (first, gap.tries.saturating_add(1)),
            Some(gap) if ProducerSequence::distance(gap.lowest, first) > 0 => {
                (gap.lowest, gap.tries)
            }
            _ => (first, 1),
        };
        self.gap = Some(Gap { lowest, tries, on });
        if lowest != first || tries < TRIES_ACROSS_A_GAP {
            let reason = "an earlier batch of this partition is not settled yet";
            return Err(ProduceError::try_again(reason));
        }
        if !self.transaction().is_some_and(|it| it.may_skip) {
            let reason = format!(
                "sequence {first} keeps coming, but {} never did",
                self.client_next
            );
            return Err(ProduceError::new(
                ResponseError::OutOfOrderSequenceNumber,
                reason,
            ));
        }
        self.client_next = first;
        Ok(())
    }

    /// Frees the upstream sequence numbers that are not confirmed for other content. The batches
    /// that await a retry will be planned afresh.
    pub fn give_up_pieces(&mut self) -> Result<(), ProduceError> {
        self.unfinished.clear();
        match self.upstream.is_in_doubt() {
            true => self.start_over(),
            false => Ok(()),
        }
    }

    /// Leaves the upstream epoch. A transaction cannot, and must abort.
    fn start_over(&mut self) -> Result<(), ProduceError> {
        match &mut self.identity {
            UpstreamIdentity::Client(transaction) => {
                transaction.is_upstream_known = false;
                transaction.shared.force_abort();
                return Err(ProduceError::abort_transaction(
                    "it is not known what the broker has made of an earlier write",
                ));
            }
            // With no epoch left, `upstream_sequence` asks for another id.
            UpstreamIdentity::Own { epoch, .. } => *epoch = epoch.saturating_add(1),
        }
        self.upstream = UpstreamCount::default();
        Ok(())
    }

    pub fn is_transactional(&self) -> bool {
        self.transaction().is_some()
    }

    /// Whether it would take any sequence for its producer's oldest.
    pub fn is_guessing(&self) -> bool {
        self.transaction().is_none_or(|it| !it.is_upstream_known)
            && !self.has_admitted
            && self.results.is_empty()
    }

    /// The first upstream number that is not confirmed. It is `None` until `adopt` has given the sequencer an id,
    /// or the broker has described its transactional producer, and for a batch that outlives its
    /// transaction.
    pub fn upstream_sequence(&self) -> Option<ProducerSequence> {
        let (producer_id, epoch) = match &self.identity {
            UpstreamIdentity::Own { producer_id, epoch } => {
                (producer_id.filter(|_| *epoch < i16::MAX)?, *epoch)
            }
            UpstreamIdentity::Client(it) if !it.is_upstream_known || it.is_behind() => return None,
            UpstreamIdentity::Client(it) => (it.producer_id, self.client_epoch),
        };
        Some(ProducerSequence {
            producer_id,
            epoch,
            sequence: self.upstream.next(),
        })
    }

    /// Takes an upstream id, unless it is the one whose epochs this sequencer has used up.
    pub fn adopt(&mut self, id: i64) {
        if matches!(self.identity, UpstreamIdentity::Own { producer_id, .. } if producer_id != Some(id))
        {
            self.identity = UpstreamIdentity::Own {
                producer_id: Some(id),
                epoch: 0,
            };
        }
    }

    /// Takes in the broker's refusal of a piece. If it disputes the sequence numbers, the sequencer
    /// starts over, and this returns what to tell the client instead.
    pub fn refused(&mut self, refusal: &ProduceError) -> Option<ProduceError> {
        // A transactional producer's epoch is its own, so it has been fenced.
        let is_fenced =
            self.is_transactional() && refusal.error() == ResponseError::InvalidProducerEpoch;
        (refusal.disputes_sequence() && !is_fenced).then(|| {
            self.start_over().err().unwrap_or_else(|| {
                ProduceError::in_doubt("the broker disputed the batch's sequence numbers")
            })
        })
    }

    /// Keeps an admitted batch's plan for its retry.
    pub fn suspend(&mut self, id: BatchId, plan: Plan) {
        let is_earlier = |it: &(BatchId, _)| ProducerSequence::distance(it.0.first, id.first) > 0;
        let place = self.unfinished.partition_point(is_earlier);
        self.unfinished.insert(place, (id, Box::new(plan)));
    }

    /// Records that every record of the oldest admitted batch is durable.
    pub fn settle(&mut self, id: BatchId, ack: Ack) {
        self.client_next = id.end;
        if let UpstreamIdentity::Client(transaction) = &mut self.identity {
            transaction.may_skip = false;
        }
        // A batch that reached a new sequencer late is followed by some that are settled already.
        while let Some((later, _)) = self
            .results
            .iter()
            .find(|(known, _)| known.first == self.client_next)
        {
            self.client_next = later.end;
        }
        let place = self
            .results
            .partition_point(|(known, _)| ProducerSequence::distance(known.first, id.first) > 0);
        // A transaction would commit both copies.
        let may_repeat = !self.is_transactional();
        for (later, _) in self.results.range_mut(place..) {
            later.is_overtaken = may_repeat;
        }
        self.results.insert(place, (id, ack));
        if self.results.len() > REMEMBERED_BATCHES {
            self.results.pop_front();
        }
    }

    pub fn unfinished_bytes(&self) -> usize {
        self.unfinished.iter().map(|it| it.1.memory_bytes()).sum()
    }
}

#[cfg(test)]
mod tests;
