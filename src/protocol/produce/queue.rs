//! The batches that one connection has under way for one partition.
//!
//! A batch joins when the one before it has sent all of its pieces, and need not wait for their
//! acks. That is safe only under sequence numbers, which make the broker refuse whatever follows a
//! piece that it has refused. So a plain producer's pieces get numbers of headgate's own.
//!
//! When a batch fails or has a piece refused, those behind it lose their places. Each is admitted
//! again once the queue is empty, exactly as its client's retry would be.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use crate::protocol::producers::SequencerGuard;
use crate::protocol::sequencer::{REMEMBERED_BATCHES, UpstreamCount};
use crate::wire::ProducerSequence;

/// The sequence numbers that are given to a plain producer's pieces. Their epoch is used once, so
/// they may be dropped at any time.
pub(super) struct PlainSequence {
    pub producer_id: i64,
    pub epoch: i16,
    pub count: UpstreamCount,
}

/// A piece that the broker has not answered yet.
#[derive(Clone, Copy)]
pub(super) struct SentPiece {
    pub count: i32,
    pub bytes: usize,
    /// The upstream sequence number after it, if it has any.
    pub end: Option<i32>,
    pub is_earlier_chunk: bool,
}

#[derive(Default)]
struct InFlight {
    pieces: usize,
    records: i32,
    earlier_chunks: usize,
    /// Once a piece has failed, no ack of a later one counts.
    has_failure: bool,
}

#[derive(Default)]
pub(super) struct PartitionQueue {
    pub sequencer: Option<SequencerGuard>,
    pub plain: Option<PlainSequence>,
    /// For each batch that still has its place, whether it may have dead letters to queue.
    owes_letters: VecDeque<bool>,
    batches_ended: u64,
    /// Those with a place, and those that have lost theirs and not left yet.
    batches: usize,
    /// Whether the last batch lets another follow, and what the client must have stamped on that.
    next_batch: Option<Option<ProducerSequence>>,
    /// Set when a batch has failed or had a piece refused, until all have left.
    is_closed: bool,
    in_flight: InFlight,
    letters_failed: Option<Arc<AtomicBool>>,
}

impl PartitionQueue {
    pub fn is_empty(&self) -> bool {
        self.batches == 0
    }

    pub fn awaits(&self, client: Option<ProducerSequence>) -> bool {
        !self.is_closed && self.next_batch == Some(client)
    }

    pub fn count(&mut self) -> Option<&mut UpstreamCount> {
        match (&mut self.sequencer, &mut self.plain) {
            (Some(sequencer), _) => Some(&mut sequencer.upstream),
            (None, plain) => plain.as_mut().map(|it| &mut it.count),
        }
    }

    pub fn has_pieces_in_flight(&self) -> bool {
        self.in_flight.pieces > 0
    }

    /// Whether another piece may go before those in flight are answered.
    pub fn has_room(&mut self, is_earlier_chunk: bool, now: Instant) -> bool {
        let InFlight {
            pieces,
            earlier_chunks,
            ..
        } = self.in_flight;
        // A retry is known for one only while the broker remembers it. That is no loss for a plain
        // producer, whose retries are new, or for chunks that no reader gets without their last.
        let may_be_resent = pieces < REMEMBERED_BATCHES
            || self.sequencer.is_none()
            || (is_earlier_chunk && earlier_chunks == pieces);
        pieces == 0 || may_be_resent && self.count().is_some_and(|it| it.is_enforced(now))
    }

    /// What the next piece is sent under. The outer `None` means that it cannot be sent.
    pub fn next_sequence(&self) -> Option<Option<ProducerSequence>> {
        let first = match (&self.sequencer, &self.plain) {
            (Some(sequencer), _) => Some(sequencer.upstream_sequence()?),
            (None, plain) => plain.as_ref().map(|it| ProducerSequence {
                producer_id: it.producer_id,
                epoch: it.epoch,
                sequence: it.count.next(),
            }),
        };
        Some(first.map(|it| it.after(self.in_flight.records)))
    }

    pub fn sending(&mut self, piece: SentPiece) {
        self.in_flight.pieces += 1;
        self.in_flight.records += piece.count;
        self.in_flight.earlier_chunks += usize::from(piece.is_earlier_chunk);
        if let Some((count, end)) = self.count().zip(piece.end) {
            count.sending(end);
        }
    }

    /// Whether a piece before the one that is answered next has failed.
    pub fn is_behind_failure(&self) -> bool {
        self.in_flight.has_failure
    }

    pub fn answered(&mut self, piece: SentPiece, has_failed: bool) {
        let in_flight = &mut self.in_flight;
        in_flight.pieces -= 1;
        in_flight.records -= piece.count;
        in_flight.earlier_chunks -= usize::from(piece.is_earlier_chunk);
        in_flight.has_failure = (in_flight.has_failure || has_failed) && in_flight.pieces > 0;
    }

    /// Readies it for the next batch, once all have left. Returns its sequencer.
    pub fn reset(&mut self) -> Option<SequencerGuard> {
        let ended = std::mem::take(self);
        self.plain = ended.plain.filter(|it| !it.count.is_in_doubt());
        ended.sequencer
    }
}

/// A batch's place in its queue.
pub(super) struct Place {
    queue: Arc<Mutex<PartitionQueue>>,
    number: u64,
}

impl Place {
    pub fn at_end_of(queue: Arc<Mutex<PartitionQueue>>) -> Self {
        let mut joined = queue.lock();
        let number = joined.batches_ended + joined.owes_letters.len() as u64;
        joined.owes_letters.push_back(true);
        (joined.batches, joined.next_batch) = (joined.batches + 1, None);
        drop(joined);
        Self { queue, number }
    }

    pub fn queue(&self) -> MutexGuard<'_, PartitionQueue> {
        self.queue.lock()
    }

    /// How many batches are before it, or `None` if it has lost its place.
    fn behind(&self, queue: &PartitionQueue) -> Option<usize> {
        let behind = self.number.checked_sub(queue.batches_ended)? as usize;
        (behind < queue.owes_letters.len()).then_some(behind)
    }

    pub fn is_lost(&self) -> bool {
        self.behind(&self.queue()).is_none()
    }

    pub fn is_first(&self) -> bool {
        self.behind(&self.queue()) == Some(0)
    }

    /// Lets the batch with this stamp join behind it.
    pub fn let_follow(&self, next: Option<ProducerSequence>) {
        let mut queue = self.queue();
        if self.behind(&queue).map(|it| it + 1) == Some(queue.owes_letters.len()) {
            queue.next_batch = Some(next);
        }
    }

    /// Takes their places from all batches behind it.
    pub fn close_behind(&self) {
        let mut queue = self.queue();
        if let Some(behind) = self.behind(&queue) {
            queue.owes_letters.truncate(behind + 1);
        }
        queue.is_closed = true;
    }

    pub fn owe_letters(&self, owes: bool) {
        let mut queue = self.queue();
        if let Some(behind) = self.behind(&queue) {
            queue.owes_letters[behind] = owes;
        }
    }

    /// Whether all dead letters that must land before this batch's are queued at their writer.
    pub fn may_queue_letters(&self) -> bool {
        let queue = self.queue();
        (self.behind(&queue)).is_some_and(|it| !queue.owes_letters.range(..it).any(|owes| *owes))
    }

    /// The writer sets this when one of the queue's letters fails, and then writes no later one.
    pub fn letters_failed(&self) -> Arc<AtomicBool> {
        self.queue().letters_failed.get_or_insert_default().clone()
    }

    /// Unless it is the first and `is_acknowledged`, those behind it lose their places. Returns
    /// whether it was the last to leave.
    pub fn leave(&self, is_acknowledged: bool) -> bool {
        let mut queue = self.queue();
        match self.behind(&queue) {
            Some(0) if is_acknowledged => {
                queue.owes_letters.pop_front();
                queue.batches_ended += 1;
            }
            Some(behind) => {
                queue.owes_letters.truncate(behind);
                queue.is_closed = true;
            }
            None => {}
        }
        queue.batches -= 1;
        queue.is_empty()
    }
}
