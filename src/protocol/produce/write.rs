//! Carries out a batch's plan: its pieces, one at a time, and then its dead letters.
//!
//! Only one piece is outstanding, since a restarted broker remembers only a producer's last batch.
//! Data goes first so that each dead letter knows its position.

use super::actions::{Action, BatchAction, Freshness, PlanBasis, Report};
use super::batch::{BatchMachine, BatchState};
use super::environment::Environment;
use crate::protocol::findings::Findings;
use crate::protocol::plan::Plan;
use crate::protocol::result::{BatchResult, ProduceError};
use crate::wire::Encoded;

impl<M> BatchMachine<M> {
    pub(super) fn await_next_piece(&mut self) {
        self.state = match self.next_built_bytes() {
            Some(_) => BatchState::ReadyToWrite,
            None => BatchState::DataDurable,
        };
    }

    /// The memory that building the next piece takes, or `None` when all are written.
    pub(super) fn next_built_bytes(&self) -> Option<usize> {
        self.plan.as_ref()?.next_built_bytes()
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.plan.as_ref().is_some_and(Plan::is_whole)
    }

    pub(super) fn build_piece(&self) -> Option<Encoded> {
        let mut piece = self
            .plan
            .as_ref()?
            .build_next(&self.batch, self.records_to_write())?;
        if let Some(sequencer) = &self.sequencer {
            piece.restamp(sequencer.upstream_sequence()?);
        }
        Some(piece)
    }

    /// From here on the piece may be in the log.
    pub(super) fn send_piece(&mut self, piece: &Encoded) {
        if let Some(sequencer) = &mut self.sequencer {
            sequencer.sending(piece.count());
        }
        self.state = BatchState::WritingPiece {
            count: piece.count(),
            bytes: piece.len(),
        };
    }

    /// Takes in the broker's result for the piece that was sent with `acks`.
    pub(super) fn piece_answered(
        &mut self,
        result: BatchResult,
        acks: i16,
        env: &mut impl Environment,
    ) {
        let (&BatchState::WritingPiece { count, bytes }, Some(plan)) =
            (&self.state, &mut self.plan)
        else {
            return;
        };
        match result {
            Ok(ack) => {
                plan.confirm(ack, &self.batch, count);
                if let Some(Err(error)) = self.sequencer.as_mut().map(|it| it.confirmed(ack)) {
                    return self.finish(Err(error), env);
                }
                if acks == 1 {
                    let end = ack.base_offset.saturating_add(count.into());
                    env.connection()
                        .unreplicated_ends
                        .insert(self.target.clone(), end);
                }
                self.await_next_piece();
            }
            Err(error) => self.piece_refused(error, bytes, env),
        }
    }

    fn piece_refused(
        &mut self,
        error: ProduceError,
        sent_bytes: usize,
        env: &mut impl Environment,
    ) {
        let can_revise = self
            .plan
            .as_ref()
            .is_some_and(|plan| plan.can_revise(&error));
        if let Some(instead) = self.sequencer.as_mut().and_then(|it| it.refused(&error)) {
            // A late write that has taken its place is no sign of lost records.
            if !self.sequencer.as_ref().is_some_and(|it| it.is_contested()) {
                self.report = Some(Report::SequenceDisputed(error.error()));
            }
            self.finish(Err(instead), env);
        } else if can_revise && !self.records.is_empty() {
            self.read_limits(PlanBasis::Refusal { error, sent_bytes }, Freshness::Fetched);
        } else {
            self.finish(Err(error), env);
        }
    }

    /// Once the data is durable: acknowledges a batch with no dead letters, and otherwise finds the
    /// position of those that no record of the batch follows.
    pub(super) fn place_letters(&mut self, env: &mut impl Environment) {
        if self.findings().is_none_or(|it| it.letters.is_empty()) {
            return self.acknowledge(env);
        }
        if let Err(error) = self.timing.may_proceed(env) {
            return self.finish(Err(error), env);
        }
        match self.plan.as_ref().and_then(Plan::end_offset) {
            Some(last_position) => self.state = BatchState::ReadyForDeadLetters { last_position },
            // Nothing was written, so the broker has not checked the client's right.
            None => self.start(
                BatchAction::ConfirmRight,
                BatchState::ConfirmingRightToWriteLetters,
            ),
        }
    }

    pub(super) fn place_letters_at(&mut self, high_watermark: i64, env: &mut impl Environment) {
        let unreplicated_end = env.connection().unreplicated_ends.get(&self.target);
        let last_position = high_watermark.max(unreplicated_end.copied().unwrap_or(0));
        self.state = BatchState::ReadyForDeadLetters { last_position };
    }

    /// `None` unless the data is durable and the letters have their positions.
    pub(super) fn write_dead_letters(&mut self) -> Option<Action<M>> {
        let BatchState::ReadyForDeadLetters { last_position } = self.state else {
            return None;
        };
        self.state = BatchState::WritingDeadLetters;
        Some(Action::WriteDeadLetters {
            batch: self.index,
            last_position,
        })
    }

    /// Has the letters that [`Action::WriteDeadLetters`] writes.
    pub fn findings(&self) -> Option<&Findings> {
        self.plan.as_ref().map(|plan| &plan.findings)
    }
}
