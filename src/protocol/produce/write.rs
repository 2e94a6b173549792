//! Writes a batch's pieces, and takes in the broker's answers. Its queue says how many may be in
//! flight at once.

use std::time::Instant;

use kafka_protocol::ResponseError;

use super::actions::{Freshness, PlanBasis, Report};
use super::batch::{BatchMachine, BatchState};
use super::environment::Environment;
use super::queue::SentPiece;
use crate::protocol::plan::{NextWrite, Plan};
use crate::protocol::result::{Ack, BatchResult, ProduceError};
use crate::wire::Encoded;

impl<M> BatchMachine<M> {
    /// Goes on with the plan in force.
    pub(super) fn go_on_writing(&mut self) {
        self.state = match self.plan.as_ref().is_none_or(Plan::is_written) {
            true => BatchState::DataDurable,
            false => BatchState::Writing,
        };
        self.let_follow();
    }

    /// Lets the next batch join the queue, once this one needs nothing that it could spoil.
    pub(super) fn let_follow(&self) {
        let Some((plan, place)) = self.plan.as_ref().zip(self.place.as_ref()) else {
            return;
        };
        let findings = &plan.findings;
        // Its letters must have their positions, and under strict order hold the partition.
        let has_positions = self.in_flight > 0 || plan.end_offset().is_some();
        if plan.next_write(self.in_flight).is_none()
            && (findings.letters.is_empty() || has_positions && !findings.is_strict)
        {
            let count = self.batch.count() as i32;
            place.let_follow(self.batch.stamp().map(|it| it.after(count)));
        }
    }

    /// What it can send now.
    pub(super) fn next_write(&self, now: Instant) -> Option<NextWrite> {
        let (plan, place) = self.plan.as_ref().zip(self.place.as_ref())?;
        let next = plan.next_write(self.in_flight)?;
        let may_send = matches!(self.state, BatchState::Writing)
            && !next.needs_acks
            && !place.is_lost()
            && place.queue().has_room(next.is_earlier_chunk, now);
        may_send.then_some(next)
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.plan.as_ref().is_some_and(Plan::is_whole)
    }

    pub(super) fn build_piece(&self) -> Option<Encoded> {
        (self.plan.as_ref()?).build(self.in_flight, &self.batch, self.records_to_write())
    }

    /// Gives the piece its sequence numbers. From here on it may be in the log. `None` if it is not
    /// to be sent after all.
    pub(super) fn send_piece(
        &mut self,
        piece: &mut Encoded,
        env: &mut impl Environment,
    ) -> Option<SentPiece> {
        let next = self.next_write(env.now())?;
        let mut queue = self.place.as_ref()?.queue();
        if self.may_be_numbered() && queue.plain.is_none() && !queue.has_pieces_in_flight() {
            queue.plain = env.connection().plain_id.next_sequence();
        }
        let Some(sequence) = queue.next_sequence() else {
            drop(queue);
            let error = ProduceError::try_again("its transaction has ended");
            self.finish(Err(error), env);
            return None;
        };
        if let Some(sequence) = sequence {
            piece.restamp(sequence);
        }
        let sent = SentPiece {
            count: piece.count(),
            bytes: piece.len(),
            end: sequence.map(|it| it.after(piece.count()).sequence),
            is_earlier_chunk: next.is_earlier_chunk,
        };
        queue.sending(sent);
        drop(queue);
        (self.in_flight, self.has_sent) = (self.in_flight + 1, true);
        self.let_follow();
        Some(sent)
    }

    /// With `acks=0` a refusal would go unseen, and every later piece would be refused too.
    pub(super) fn may_be_numbered(&self) -> bool {
        self.batch.stamp().is_none() && self.timing.client_awaits_response && !self.is_unnumbered
    }

    /// Takes in the broker's result for its oldest piece in flight, which was sent with `acks`.
    pub(super) fn piece_answered(
        &mut self,
        (piece, acks): (SentPiece, i16),
        result: BatchResult,
        env: &mut impl Environment,
    ) {
        self.in_flight -= 1;
        let Some(mut queue) = self.place.as_ref().map(|it| it.queue()) else {
            return;
        };
        let is_behind_failure = queue.is_behind_failure();
        let count = queue.count().zip(piece.end);
        let error = result.as_ref().err();
        let is_out_of_order =
            error.is_some_and(|it| it.error() == ResponseError::OutOfOrderSequenceNumber);
        let may_be_forgotten =
            is_out_of_order && (count.as_ref()).is_some_and(|(it, end)| it.may_be_forgotten(*end));
        let is_resent = (count.as_ref()).is_some_and(|(it, end)| it.is_resent(*end));
        let is_passed = may_be_forgotten && piece.is_earlier_chunk && !is_behind_failure;
        match count {
            Some((count, end)) if is_passed => count.pass(end),
            Some((count, end)) if is_behind_failure || error.is_some() => {
                let is_rejected = error.is_some_and(ProduceError::is_definite);
                count.failed(end, is_rejected || is_behind_failure && is_out_of_order)
            }
            Some((count, end)) => count.confirmed(end, env.now()),
            None => {}
        }
        queue.answered(piece, error.is_some() && !is_passed);
        drop(queue);

        match (result, &mut self.plan) {
            _ if is_behind_failure => {}
            (Ok(ack), _) => self.piece_confirmed((piece, acks), ack, is_resent, env),
            (Err(_), Some(plan)) if is_passed => plan.pass_chunk(),
            (Err(error), _) => self.piece_refused(piece, error, may_be_forgotten, env),
        }
        self.catch_up(env);
    }

    fn piece_confirmed(
        &mut self,
        (piece, acks): (SentPiece, i16),
        ack: Ack,
        is_resent: bool,
        env: &mut impl Environment,
    ) {
        if let Some(plan) = &mut self.plan {
            plan.confirm(ack, &self.batch, piece.count);
        }
        if let Some(Err(error)) = self.with_sequencer(|it| it.check_own_write(ack, is_resent)) {
            return self.finish(Err(error), env);
        }
        if acks == 1 {
            let end = ack.base_offset.saturating_add(piece.count.into());
            (env.connection().unreplicated_ends).insert(self.target.clone(), end);
        }
        if matches!(self.state, BatchState::Writing) {
            self.go_on_writing();
        }
    }

    fn piece_refused(
        &mut self,
        piece: SentPiece,
        error: ProduceError,
        may_be_forgotten: bool,
        env: &mut impl Environment,
    ) {
        if self.has_lost_place() {
            return;
        }
        self.close_behind(env);
        let can_revise = self.plan.as_ref().is_some_and(|it| it.can_revise(&error));
        let is_numbered_here = piece.end.is_some() && self.batch.stamp().is_none();
        if let Some(instead) = self.with_sequencer(|it| it.refused(&error)).flatten() {
            // Neither that nor a late write which has taken its place is a sign of lost records.
            if !may_be_forgotten && self.with_sequencer(|it| it.is_contested()) != Some(true) {
                self.report = Some(Report::SequenceDisputed(error.error()));
            }
            self.finish(Err(instead), env);
        } else if !matches!(self.state, BatchState::Writing) {
            // It has failed already, and only waits for its answers.
        } else if can_revise && !self.records.is_empty() {
            self.state = BatchState::Refused(Some((error, piece.bytes)));
        } else if is_numbered_here && !error.error().is_retriable() && !error.is_definite() {
            env.connection().plain_id.note_refusal(&error);
            self.state = BatchState::Refused(None);
        } else {
            self.finish(Err(error), env);
        }
    }

    /// Once the queue has no piece in flight: plans again after the broker has `refused` a piece
    /// for its size or content, or else sends it without the numbers that its client never gave it.
    pub(super) fn write_otherwise(&mut self, refused: Option<(ProduceError, usize)>) {
        match refused {
            Some((error, sent_bytes)) => {
                self.read_limits(PlanBasis::Refusal { error, sent_bytes }, Freshness::Fetched)
            }
            None => {
                self.drop_plain_numbers();
                self.is_unnumbered = true;
                self.go_on_writing();
            }
        }
    }

    pub(super) fn drop_plain_numbers(&self) {
        if let Some(place) = &self.place {
            place.queue().plain = None;
        }
    }
}
