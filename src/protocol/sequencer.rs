//! One producer's sequence numbers on one partition, on the client's side and on the broker's.
//!
//! Removing or splitting records changes how many numbers a batch takes, so the two sides count
//! apart. Brokers compare ranges and never content, which makes two rules vital:
//!
//! - An upstream range never carries two contents, unless every earlier attempt was definitely
//!   rejected. A piece in doubt is given up only by moving to a new epoch, or by an abort.
//! - A batch is admitted only when every earlier one is settled, because librdkafka takes an ack
//!   as proof of all before it.

mod transaction;

use std::collections::VecDeque;
use std::num::NonZeroU64;

use kafka_protocol::ResponseError;

use self::transaction::Transactional;
pub use self::transaction::{
    BrokerProducerState, ConnectionId, ProducerDescription, TransactionState,
};
use super::plan::Plan;
use super::result::{Ack, ProduceError};
use crate::wire::{Batch, ProducerSequence};

/// As many as a broker remembers, and as a client may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Clients retry from their oldest batch, so one that comes this often with none before it in
/// between has become the oldest.
const TRIES_ACROSS_A_GAP: u8 = 3;

/// A batch's range and content. franz-go reuses a failed batch's range for other records, while
/// kafkajs and sarama give the same records new timestamps in a retry.
#[derive(Clone, Copy, Debug)]
struct BatchId {
    first: i32,
    end: i32,
    /// This and `len` stay the same when all timestamps move together, and cost no reading.
    crc: u32,
    len: u32,
    /// Of the records, if they were read for it. It stays the same under any timestamps.
    digest: Option<NonZeroU64>,
}

impl BatchId {
    fn of(batch: &Batch, client: ProducerSequence, digest: Option<NonZeroU64>) -> Self {
        Self {
            first: client.sequence,
            end: client.after(batch.count() as i32).sequence,
            crc: batch.crc_without_timestamps(),
            len: batch.len() as u32,
            digest,
        }
    }

    /// `None` if only the digest of `other` could tell.
    fn is_repeated_by(&self, other: &Self) -> Option<bool> {
        if (self.first, self.end) != (other.first, other.end) {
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
    New,
    /// A retry of the batch that is not settled yet.
    Resume(Box<Plan>),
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

#[derive(Debug)]
pub struct PartitionSequencer {
    identity: UpstreamIdentity,
    client_epoch: i16,
    client_next: i32,
    upstream_next: i32,
    /// Whether an attempt at `upstream_next` may have been written.
    in_doubt: bool,
    in_doubt_before_this_attempt: bool,
    /// How many records the last attempt had.
    sent_count: i32,
    current: Option<BatchId>,
    unfinished: Option<Box<Plan>>,
    results: VecDeque<(BatchId, Ack)>,
    /// The lowest sequence seen ahead of the sequencer, and how often in a row.
    gap: Option<(i32, u8)>,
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
            upstream_next: 0,
            in_doubt: false,
            in_doubt_before_this_attempt: false,
            sent_count: 0,
            current: None,
            unfinished: None,
            results: VecDeque::new(),
            gap: None,
        }
    }

    pub fn admit(
        &mut self,
        batch: &Batch,
        client: ProducerSequence,
        digest: Option<NonZeroU64>,
    ) -> Result<SequenceCheck, ProduceError> {
        if client.epoch < self.client_epoch {
            return Err(ProduceError::new(
                ResponseError::InvalidProducerEpoch,
                "the producer has since used a newer epoch",
            ));
        }
        if client.epoch > self.client_epoch {
            (self.client_epoch, self.client_next, self.current, self.gap) =
                (client.epoch, 0, None, None);
            self.results.clear();
        }
        let id = BatchId::of(batch, client, digest);
        let ahead = ProducerSequence::distance(self.client_next, id.first);
        if ahead > 0 {
            self.cross_gap(id.first)?;
        }
        self.gap = None;
        for (known, ack) in &self.results {
            match known.is_repeated_by(&id) {
                Some(true) => return Ok(SequenceCheck::Duplicate(*ack)),
                Some(false) => {}
                None => return Ok(SequenceCheck::NeedsDigest),
            }
        }
        let unfinished = self.current.filter(|_| self.unfinished.is_some());
        let Some(is_retry) = unfinished.map_or(Some(false), |it| it.is_repeated_by(&id)) else {
            return Ok(SequenceCheck::NeedsDigest);
        };
        if ahead < 0 {
            self.go_back_to(id)?;
        }
        if is_retry && let Some(plan) = self.unfinished.take() {
            return Ok(SequenceCheck::Resume(plan));
        }
        // Half of a batch that its client has given up must not be committed.
        if let Some(transaction) = self.transaction().filter(|_| self.is_half_written()) {
            transaction.shared.force_abort();
            return Err(ProduceError::abort_transaction(
                "an earlier batch was given up when part of it may have been written",
            ));
        }
        (self.current, self.unfinished) = (Some(id), None);
        self.give_up_piece()?;
        Ok(SequenceCheck::New)
    }

    /// Whether the client has gone back to sequence numbers that it has used before.
    pub fn has_passed(&self, client: ProducerSequence) -> bool {
        ProducerSequence::distance(self.client_next, client.sequence) < 0
    }

    /// Lets a retry of the admitted batch be known whatever its timestamps.
    pub fn note_digest(&mut self, digest: NonZeroU64) {
        if let Some(current) = &mut self.current {
            current.digest = Some(digest);
        }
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
            (None, _) => {}
        }
        self.client_next = id.first;
        Ok(())
    }

    /// Refuses a batch that is ahead of its turn, unless those before it ended with an abort.
    fn cross_gap(&mut self, first: i32) -> Result<(), ProduceError> {
        let (lowest, tries) = match self.gap {
            Some((lowest, tries)) if lowest == first => (lowest, tries.saturating_add(1)),
            Some(gap) if ProducerSequence::distance(gap.0, first) > 0 => gap,
            _ => (first, 1),
        };
        self.gap = Some((lowest, tries));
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

    /// Frees the next upstream sequence for other content.
    pub fn give_up_piece(&mut self) -> Result<(), ProduceError> {
        if self.in_doubt {
            self.start_over()
        } else {
            Ok(())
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
        (self.upstream_next, self.in_doubt) = (0, false);
        Ok(())
    }

    pub fn is_transactional(&self) -> bool {
        self.transaction().is_some()
    }

    /// Whether it would take any sequence for its producer's oldest.
    pub fn is_guessing(&self) -> bool {
        self.transaction().is_none_or(|it| !it.is_upstream_known)
            && self.current.is_none()
            && self.results.is_empty()
    }

    /// What the next piece is sent under. It is `None` until `adopt` has given the sequencer an id,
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
            sequence: self.upstream_next,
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

    /// Called before a piece of `count` records is sent.
    pub fn sending(&mut self, count: i32) {
        self.in_doubt_before_this_attempt = std::mem::replace(&mut self.in_doubt, true);
        self.sent_count = count;
    }

    /// Takes in the broker's ack of the piece that was sent last.
    pub fn confirmed(&mut self, ack: Ack) -> Result<(), ProduceError> {
        self.upstream_next = ProducerSequence::advance(self.upstream_next, self.sent_count);
        self.in_doubt = false;
        self.check_own_write(ack)
    }

    /// Takes in the broker's refusal of a piece. If it disputes the sequence numbers, the sequencer
    /// starts over, and this returns what to tell the client instead.
    pub fn refused(&mut self, refusal: &ProduceError) -> Option<ProduceError> {
        if refusal.is_definite() {
            // A broker checks content before it looks for duplicates, so an earlier doubt stays.
            self.in_doubt = self.in_doubt_before_this_attempt;
        }
        let is_disputed = match refusal.error() {
            ResponseError::OutOfOrderSequenceNumber | ResponseError::UnknownProducerId => true,
            ResponseError::InvalidProducerEpoch => !self.is_transactional(),
            _ => false,
        };
        is_disputed.then(|| {
            self.start_over().err().unwrap_or_else(|| {
                ProduceError::in_doubt("the broker disputed the batch's sequence numbers")
            })
        })
    }

    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// Keeps the admitted batch's plan for its retry.
    pub fn suspend(&mut self, plan: Plan) {
        self.unfinished = Some(Box::new(plan));
    }

    /// Records that every record of the admitted batch is durable.
    pub fn settle(&mut self, ack: Ack) {
        let Some(id) = self.current.take() else {
            return;
        };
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
        self.results.insert(place, (id, ack));
        if self.results.len() > REMEMBERED_BATCHES {
            self.results.pop_front();
        }
    }

    pub fn unfinished_bytes(&self) -> usize {
        self.unfinished
            .as_ref()
            .map_or(0, |plan| plan.memory_bytes())
    }
}

#[cfg(test)]
mod tests;
