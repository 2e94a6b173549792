//! What becomes of one batch: the pieces to write, in order, and then its dead letters.
//!
//! A plan is fixed before its first write and holds indexes and rewrites, never records. A retry brings the
//! same records again and resumes it, so each sequence number keeps its content.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::findings::{Findings, PlannedLetter};
use super::fit::TopicLimits;
use super::pieces::{self, Piece, good_in};
use super::result::{Ack, ProduceError};
use crate::format::reserved;
use crate::policy::{Rule, Violation};
use crate::wire::{Batch, Encoded, Records};

#[derive(Clone, Debug)]
pub struct Plan {
    pub findings: Findings,
    pieces: VecDeque<Piece>,
    /// `None` for a topic without a policy, whose batches are never changed.
    limits: Option<TopicLimits>,
    first_write: Option<Ack>,
    end_offset: Option<i64>,
    pub compressed: usize,
    pub chunked: usize,
    pub claim_checked: usize,
}

#[derive(Clone, Copy)]
pub struct NextWrite {
    /// The memory that building it takes.
    pub built_bytes: usize,
    /// Whether it is a chunk, and not its record's last.
    pub is_earlier_chunk: bool,
    /// Whether it cannot be built before the writes in flight are confirmed.
    pub needs_acks: bool,
}

impl Plan {
    pub fn untouched() -> Self {
        let (findings, pieces) = (Findings::default(), [Piece::Whole].into());
        Self {
            findings,
            pieces,
            limits: None,
            first_write: None,
            end_offset: None,
            compressed: 0,
            chunked: 0,
            claim_checked: 0,
        }
    }

    /// Whether the batch can go as it is. Otherwise planning may compress and hash.
    pub fn is_clean(
        batch: &Batch,
        records: &Records,
        findings: &Findings,
        limits: TopicLimits,
    ) -> bool {
        findings.letters.is_empty()
            && findings.adapted.is_empty()
            && batch.len() <= limits.max_bytes
            && !reserved::is_in(records)
    }

    pub fn clean(findings: Findings, limits: TopicLimits) -> Self {
        Self {
            findings,
            limits: Some(limits),
            ..Self::untouched()
        }
    }

    pub fn cut(
        batch: &Batch,
        records: &Records,
        mut findings: Findings,
        limits: TopicLimits,
        new_id: &mut dyn FnMut() -> Uuid,
    ) -> Self {
        let pieces = pieces::cut(batch, records, 0, &mut findings, limits, new_id);
        Self {
            pieces,
            ..Self::clean(findings, limits)
        }
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.pieces.front(), Some(Piece::Whole))
    }

    /// How many writes are not confirmed yet.
    pub fn writes(&self) -> usize {
        self.pieces.iter().map(Piece::writes).sum()
    }

    pub fn is_written(&self) -> bool {
        self.pieces.is_empty()
    }

    /// The place of the piece that comes after `in_flight` writes, and how many of those are its own.
    fn after(&self, mut in_flight: usize) -> Option<(usize, usize)> {
        for (place, piece) in self.pieces.iter().enumerate() {
            match in_flight.checked_sub(piece.writes()) {
                Some(later) => in_flight = later,
                None => return Some((place, in_flight)),
            }
        }
        None
    }

    /// What comes after `in_flight` writes, or `None` if they are all that is left.
    pub fn next_write(&self, in_flight: usize) -> Option<NextWrite> {
        let (place, own) = self.after(in_flight)?;
        let piece = &self.pieces[place];
        Some(NextWrite {
            built_bytes: piece.built_bytes(),
            is_earlier_chunk: own + 1 < piece.writes(),
            needs_acks: own > 0
                && matches!(piece, Piece::Chunks { cut, progress, .. }
                    if !progress.may_send_ahead(own, cut.count())),
        })
    }

    pub fn build(&self, in_flight: usize, batch: &Batch, records: &Records) -> Option<Encoded> {
        let (place, own) = self.after(in_flight)?;
        self.pieces[place].build(own, batch, records, &self.findings)
    }

    /// Called before the write that follows `in_flight` others is built.
    pub fn building(&mut self, in_flight: usize) {
        if let Some((place, 1..)) = self.after(in_flight)
            && let Piece::Chunks { progress, .. } = &mut self.pieces[place]
        {
            progress.note_sent_ahead();
        }
    }

    pub fn has_pointers(&self) -> bool {
        self.pieces
            .iter()
            .any(|piece| matches!(piece, Piece::Pointer { .. }))
    }

    /// The bodies that must be in the store before the remaining pieces are written.
    pub fn bodies(&self, records: &Records) -> Vec<(Uuid, Bytes)> {
        let body = |piece: &Piece| match piece {
            Piece::Pointer { record, check, .. } => {
                Some((check.id, records.share(check.body(&records.get(*record)))))
            }
            _ => None,
        };
        self.pieces.iter().filter_map(body).collect()
    }

    /// Records that the broker has stored the next piece.
    pub fn confirm(&mut self, ack: Ack, batch: &Batch, piece_count: i32) {
        let Some(mut piece) = self.pieces.pop_front() else {
            return;
        };
        self.first_write.get_or_insert(ack);
        self.end_offset =
            (ack.base_offset >= 0).then(|| ack.base_offset.saturating_add(piece_count.into()));

        if self.end_offset.is_some() {
            let range = piece.range(batch.count());
            let letters = &mut self.findings.letters;
            let inside = letters.partition_point(|letter| letter.index < range.start);
            for letter in letters[..inside]
                .iter_mut()
                .rev()
                .take_while(|letter| letter.position.is_none())
            {
                letter.position = Some(ack.base_offset);
            }
            for (earlier, letter) in letters[inside..]
                .iter_mut()
                .take_while(|letter| letter.index < range.end)
                .enumerate()
            {
                letter.position = Some(
                    ack.base_offset
                        .saturating_add((letter.index - range.start - earlier) as i64),
                );
            }
        }

        let is_last_write = piece.writes() == 1;
        match &mut piece {
            Piece::Chunks { cut, progress, .. } if !is_last_write => {
                progress.advance(self.end_offset.map(|end| end - 1), cut.count());
                self.pieces.push_front(piece);
            }
            Piece::Chunks { .. } => self.chunked += 1,
            Piece::Compressed { .. } => self.compressed += 1,
            Piece::Pointer { .. } => self.claim_checked += 1,
            Piece::Whole | Piece::Records { .. } => {}
        }
    }

    /// Moves past an earlier chunk whose fate the broker no longer tells. Nothing rests on it, since
    /// all of its record's chunks are then written again.
    pub fn pass_chunk(&mut self) {
        if let Some(Piece::Chunks { cut, progress, .. }) = self.pieces.front_mut() {
            progress.note_sent_ahead();
            progress.advance(None, cut.count());
        }
    }

    /// Whether the broker refused the next piece for its size or content, which `revise` can mend.
    pub fn can_revise(&self, refusal: &ProduceError) -> bool {
        self.limits.is_some()
            && match refusal.error() {
                ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge => true,
                ResponseError::InvalidRecord | ResponseError::InvalidTimestamp => {
                    refusal.refused_records().next().is_some()
                }
                _ => false,
            }
    }

    /// Plans the unwritten records again, after the broker refused a piece of `sent_bytes`.
    /// `topic` is what the topic now says that it takes.
    pub fn revise(
        &self,
        batch: &Batch,
        records: &Records,
        (refusal, sent_bytes): (&ProduceError, usize),
        topic: TopicLimits,
        new_id: &mut dyn FnMut() -> Uuid,
    ) -> Self {
        let mut plan = self.clone();
        let (Some(piece), Some(before)) = (self.pieces.front(), self.limits) else {
            return plan;
        };
        let mut limits = TopicLimits {
            max_bytes: topic.max_bytes.min(before.max_bytes),
            may_compress: topic.may_compress && before.may_compress,
            ..topic
        };
        let range = piece.range(batch.count());
        let letters = &mut plan.findings.letters;
        if matches!(
            refusal.error(),
            ResponseError::InvalidRecord | ResponseError::InvalidTimestamp
        ) {
            let sent: Vec<_> = good_in(range.clone(), letters).collect();
            let violation = Arc::new(broker_refused(refusal.error()));
            let refused = refusal
                .refused_records()
                .filter_map(|index| sent.get(index));
            letters.extend(refused.map(|index| PlannedLetter::new(*index, violation.clone())));
            letters.sort_by_key(|letter| letter.index);
            letters.dedup_by_key(|letter| letter.index);
        } else if sent_bytes <= limits.max_bytes {
            // Within the stated limit, so the broker recompressed it, or the limit is not the true
            // one.
            match piece {
                Piece::Whole => {}
                Piece::Compressed { .. } => limits.may_compress = false,
                Piece::Records { len, .. }
                | Piece::Chunks { len, .. }
                | Piece::Pointer { len, .. } => {
                    limits.max_bytes =
                        pieces::guess_limit(*len, records, range.start, &self.findings);
                }
            }
        }
        plan.pieces = pieces::cut(
            batch,
            records,
            range.start,
            &mut plan.findings,
            limits,
            new_id,
        );
        plan.limits = Some(limits);
        plan
    }

    pub fn has_written(&self) -> bool {
        self.first_write.is_some()
    }

    /// Whether a whole record may be in the topic or among the dead letters.
    pub fn may_have_stored_a_record(&self) -> bool {
        match self.pieces.front() {
            Some(Piece::Chunks { record, .. }) => {
                good_in(0..*record, &self.findings.letters).next().is_some()
            }
            Some(_) => self.has_written(),
            None => true,
        }
    }

    /// Whether these records, which it was made for, take several writes or an upload for their
    /// size.
    pub fn is_large(&self, records: &Records) -> bool {
        let exceeds = |limits: TopicLimits| records.len_bytes() > limits.fill_bytes();
        self.has_pointers() || (!self.is_whole() && self.limits.is_some_and(exceeds))
    }

    /// The offset after its last write, which is the position of any letter that has none.
    pub fn end_offset(&self) -> Option<i64> {
        self.end_offset
    }

    /// Fixes that position where no write has told it. Later batches may be written before a retry.
    pub fn end_at(&mut self, offset: i64) {
        self.end_offset = Some(offset);
    }

    /// Leaves the letters' positions to its next write.
    pub fn forget_positions(&mut self) {
        for letter in &mut self.findings.letters {
            letter.position = None;
        }
    }

    pub fn ack(&self) -> Ack {
        self.first_write.unwrap_or(Ack::NOTHING_WRITTEN)
    }

    /// Roughly the memory that it holds.
    pub fn memory_bytes(&self) -> usize {
        let violations = self
            .findings
            .letters
            .chunk_by(|a, b| Arc::ptr_eq(&a.violation, &b.violation));
        // The gate's cache usually shares these.
        let rewrites =
            (self.findings.adapted).chunk_by(|a, b| Arc::ptr_eq(&a.1.rewrite, &b.1.rewrite));
        violations
            .map(|run| size_of_val(run) + run[0].violation.reason.len())
            .sum::<usize>()
            + size_of_val(&*self.findings.adapted)
            + rewrites
                .map(|run| run[0].1.rewrite.weight_bytes())
                .max()
                .unwrap_or(0)
            + self.findings.observed.len()
            + self.pieces.len() * size_of::<Piece>()
    }
}

/// Worded here, since a broker's own message can quote the record.
fn broker_refused(error: ResponseError) -> Violation {
    let reason = match error {
        ResponseError::InvalidTimestamp => {
            "the broker refused the record's timestamp (INVALID_TIMESTAMP); check the producer's clock, and the \
             topic's message.timestamp.before.max.ms and message.timestamp.after.max.ms"
        }
        _ => {
            "the broker refused the record (INVALID_RECORD), as it does a null key on a compacted topic; give the \
             record a key, or the topic cleanup.policy=delete"
        }
    };
    Violation {
        rule: Rule::BrokerRefused,
        path: String::new(),
        reason: reason.into(),
        change: None,
    }
}

#[cfg(test)]
pub mod tests;
