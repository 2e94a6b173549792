//! What follows a batch's data: its dead letters, and then its ack. Data goes first so that each
//! letter knows its position. Both follow those of the batches before it in its queue.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::actions::{Action, BatchAction, Report};
use super::batch::{BatchMachine, BatchState};
use super::environment::Environment;
use crate::protocol::findings::Findings;
use crate::protocol::plan::Plan;
use crate::protocol::result::ProduceError;

impl<M> BatchMachine<M> {
    /// Once the data is durable, finds the position of the letters that no record of the batch
    /// follows. The batch stays as it is while those before it have pieces in flight.
    pub(super) fn place_letters(&mut self, env: &mut impl Environment) {
        if self.findings().is_none_or(|it| it.letters.is_empty()) {
            self.state = BatchState::Durable;
            return;
        }
        if let Err(error) = self.timing.may_proceed(env) {
            return self.finish(Err(error), env);
        }
        match self.plan.as_ref().and_then(Plan::end_offset) {
            Some(last_position) => self.state = BatchState::ReadyForDeadLetters { last_position },
            None if self.queue_has_pieces_in_flight() => {}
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
        if let Some(plan) = &mut self.plan {
            plan.end_at(last_position);
        }
        self.state = BatchState::ReadyForDeadLetters { last_position };
        self.let_follow();
    }

    /// Whether it has letters to write, which those of an earlier batch must precede.
    pub(super) fn awaits_earlier_letters(&self) -> bool {
        matches!(self.state, BatchState::ReadyForDeadLetters { .. })
            && (self.place.as_ref()).is_some_and(|it| !it.may_queue_letters())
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

    /// For the writer of the letters to set when one fails. It must then write no more that come
    /// with this flag, or those of a later batch would land before this one's retry.
    pub fn letters_failed(&self) -> Arc<AtomicBool> {
        (self.place.as_ref()).map_or_else(Arc::default, |it| it.letters_failed())
    }

    /// Whether every batch before it in its queue has been acknowledged.
    pub fn is_first(&self) -> bool {
        self.place.as_ref().is_some_and(|it| it.is_first())
    }

    /// The driver says that all of the letters are queued at their writer, so the next batch's may
    /// follow them.
    pub fn letters_queued(&self, env: &mut impl Environment) {
        if let Some(place) = &self.place {
            place.owe_letters(false);
        }
        env.connection().order.note_change();
    }

    /// Every record of the batch and of those before it is durable, in its topic or as a letter.
    pub(super) fn acknowledge(&mut self, env: &mut impl Environment) {
        let Some(plan) = self.plan.take() else {
            return self.finish(Err(ProduceError::in_doubt("the batch has no plan")), env);
        };
        let ack = plan.ack();
        if let Some(id) = self.id {
            self.with_sequencer(|it| it.settle(id, ack));
        }
        self.report = Some(Report::Durable(plan));
        self.finish(Ok(ack), env);
    }
}
