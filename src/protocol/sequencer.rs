//! One producer's sequence numbers on one partition, on the client's side and on the broker's.
//!
//! Removing or splitting records changes how many numbers a batch takes, so the two sides count
//! apart. Brokers compare ranges and never content, which makes two rules vital:
//!
//! - An upstream range never carries two contents, unless every earlier attempt was definitely
//!   rejected. A piece in doubt is given up only by moving to a new epoch.
//! - A batch is admitted only when every earlier one is settled, because librdkafka takes an ack
//!   as proof of all before it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kafka_protocol::ResponseError;

use super::plan::Plan;
use super::result::{Ack, ProduceError};
use crate::wire::{Batch, ProducerSequence};

/// As many as a broker remembers, and as a client may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Clients retry from their oldest batch, so one that comes this often with none before it in
/// between has become the oldest.
const TRIES_ACROSS_A_GAP: u8 = 3;

/// A batch's range and content. franz-go reuses a failed batch's range for other records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct BatchId {
    first: i32,
    end: i32,
    crc: u32,
    len: usize,
}

impl BatchId {
    fn of(batch: &Batch, client: ProducerSequence) -> Self {
        Self {
            first: client.sequence,
            end: client.after(batch.count() as i32).sequence,
            crc: batch.crc(),
            len: batch.len(),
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
}

#[derive(Debug)]
enum UpstreamIdentity {
    /// An id of our own, shared by the producer's sequencers, whose epoch we may raise at will.
    Own {
        producer_id: Option<i64>,
        epoch: i16,
    },
    /// The client's id and epoch. The flag is shared by its sequencers, and cleared to force an
    /// abort.
    Client {
        producer_id: i64,
        trusted: Arc<AtomicBool>,
    },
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

    /// For an epoch that this process saw issued, in which nothing can have been written yet.
    pub fn transactional(producer_id: i64, epoch: i16, trusted: Arc<AtomicBool>) -> Self {
        Self::new(
            UpstreamIdentity::Client {
                producer_id,
                trusted,
            },
            epoch,
            0,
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
        let id = BatchId::of(batch, client);
        let ahead = ProducerSequence::distance(self.client_next, id.first);
        if ahead > 0 {
            return Err(self.refuse_across_gap(id.first));
        }
        self.gap = None;
        if let Some((_, ack)) = self.results.iter().find(|(known, _)| *known == id) {
            return Ok(SequenceCheck::Duplicate(*ack));
        }
        if ahead < 0 {
            if let Some(reused) = self
                .results
                .iter()
                .position(|(known, _)| known.overlaps(&id))
            {
                self.results.truncate(reused);
            } else if self.results.len() == REMEMBERED_BATCHES {
                let reason = "the batch is older than any that its producer can be waiting for";
                return Err(ProduceError::new(
                    ResponseError::OutOfOrderSequenceNumber,
                    reason,
                ));
            }
            self.client_next = id.first;
        }
        let is_retry = self.current.replace(id) == Some(id);
        if let Some(plan) = self.unfinished.take().filter(|_| is_retry) {
            return Ok(SequenceCheck::Resume(plan));
        }
        self.give_up_piece()?;
        Ok(SequenceCheck::New)
    }

    fn refuse_across_gap(&mut self, first: i32) -> ProduceError {
        let (lowest, tries) = match self.gap {
            Some((lowest, tries)) if lowest == first => (lowest, tries.saturating_add(1)),
            Some(gap) if ProducerSequence::distance(gap.0, first) > 0 => gap,
            _ => (first, 1),
        };
        self.gap = Some((lowest, tries));
        if lowest == first && tries >= TRIES_ACROSS_A_GAP {
            let reason = format!(
                "sequence {first} keeps coming, but {} never did",
                self.client_next
            );
            return ProduceError::new(ResponseError::OutOfOrderSequenceNumber, reason);
        }
        ProduceError::try_again("an earlier batch of this partition is not settled yet")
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
            UpstreamIdentity::Client { trusted, .. } => {
                trusted.store(false, Ordering::Relaxed);
                return Err(ProduceError::abort_transaction());
            }
            // With no epoch left, `upstream_sequence` asks for another id.
            UpstreamIdentity::Own { epoch, .. } => *epoch = epoch.saturating_add(1),
        }
        (self.upstream_next, self.in_doubt) = (0, false);
        Ok(())
    }

    pub fn is_transactional(&self) -> bool {
        matches!(self.identity, UpstreamIdentity::Client { .. })
    }

    /// Whether it would take any sequence for its producer's oldest.
    pub fn is_guessing(&self) -> bool {
        !self.is_transactional() && self.current.is_none() && self.results.is_empty()
    }

    /// What the next piece is sent under, or `None` until `adopt` has given the sequencer an id.
    pub fn upstream_sequence(&self) -> Option<ProducerSequence> {
        let (producer_id, epoch) = match self.identity {
            UpstreamIdentity::Own { producer_id, epoch } => {
                (producer_id.filter(|_| epoch < i16::MAX)?, epoch)
            }
            UpstreamIdentity::Client { producer_id, .. } => (producer_id, self.client_epoch),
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

    /// Called before a piece is sent.
    pub fn sending(&mut self) {
        self.in_doubt_before_this_attempt = std::mem::replace(&mut self.in_doubt, true);
    }

    pub fn confirmed(&mut self, count: i32) {
        (self.upstream_next, self.in_doubt) =
            (ProducerSequence::advance(self.upstream_next, count), false);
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

    /// Whether the log may hold part of a batch that was never acknowledged.
    pub fn is_half_written(&self) -> bool {
        self.in_doubt
            || self
                .unfinished
                .as_ref()
                .is_some_and(|plan| plan.has_written())
    }

    pub fn unfinished_bytes(&self) -> usize {
        self.unfinished
            .as_ref()
            .map_or(0, |plan| plan.memory_bytes())
    }
}

#[cfg(test)]
mod tests;
