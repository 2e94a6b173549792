//! One batch's state, which event moves it on, and how it ends. The steps between are in `admit`,
//! `prepare`, `write` and `letters`.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::actions::{Action, BatchAction, BatchEvent, BatchIndex, Freshness, PlanBasis, Report};
use super::environment::{CloseReason, Environment, Timing};
use super::order::RequestId;
use super::queue::Place;
use crate::policy::Policy;
use crate::protocol::findings::Findings;
use crate::protocol::plan::Plan;
use crate::protocol::producers::SequencerGuard;
use crate::protocol::result::{BatchResult, ProduceError};
use crate::protocol::sequencer::BatchId;
use crate::wire::produce::TopicPartition;
use crate::wire::{Batch, Records};

/// Stops the search for the next action: with one, or with none until an event comes.
pub(super) type Poll<M> = ControlFlow<Option<Action<M>>>;

/// What a batch's sequencer still needs before it can admit the batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Missing {
    Description,
    Digest,
}

/// In the order in which a batch passes them. In a state named for an activity, it waits for an
/// event. In the others, it waits for its request to give it a turn, or for other batches.
pub(super) enum BatchState {
    /// Also once it has lost its place in its queue.
    Unadmitted,
    Admitted,
    DescribingProducer,
    Inflating,
    OutOfMemory,
    Judging,
    /// With what was found, or with nothing if a retry resumes its plan.
    Adapting(Option<Findings>),
    ReadingLimits(PlanBasis, Freshness),
    Planning,
    CheckingDeadLetterTopic,
    ConfirmingRightToStore,
    StoringBodies,
    GettingProducerId,
    Writing,
    /// With the error and the size of a piece that needs another plan.
    Refused(Option<(ProduceError, usize)>),
    DataDurable,
    ConfirmingRightToWriteLetters,
    ListingEndOffset,
    ReadyForDeadLetters {
        last_position: i64,
    },
    WritingDeadLetters,
    Durable,
    /// It has its result, and pieces in flight.
    Ending(BatchResult),
    Finished(BatchResult),
}

/// One batch, from its admission to its result.
pub struct BatchMachine<M> {
    pub target: TopicPartition,
    pub batch: Batch,
    pub policy: Option<Arc<Policy>>,
    /// Empty unless the batch is inflated.
    pub records: Records,
    pub(super) memory: Option<M>,
    /// The same records with some rewritten, if any is adapted.
    pub(super) adapted: Option<(Records, M)>,
    pub(super) index: BatchIndex,
    pub(super) timing: Timing,
    pub(super) state: BatchState,
    request: RequestId,
    pub(super) place: Option<Place>,
    /// What its sequencer knows it by.
    pub(super) id: Option<BatchId>,
    /// How many of its pieces the broker has not answered.
    pub(super) in_flight: usize,
    /// Whether it has sent a piece since it was admitted.
    pub(super) has_sent: bool,
    /// Whether it had, when it lost an earlier place.
    may_be_written: bool,
    /// Set for a plain producer's batch that the broker has refused with sequence numbers.
    pub(super) is_unnumbered: bool,
    pub(super) missing: Option<Missing>,
    /// Whether its client may send it again with other distances between its timestamps.
    pub(super) may_be_restamped: bool,
    /// A hash of its client's id.
    pub(super) client: u64,
    /// The plan in force, which a retry resumes.
    pub(super) plan: Option<Plan>,
    /// A new or revised plan that is not in force yet. A failure discards it.
    pub(super) proposed_plan: Option<Plan>,
    /// What the driver has yet to be given.
    action: Option<BatchAction>,
    pub(super) report: Option<Report>,
}

impl<M> BatchMachine<M> {
    pub(super) fn new(
        (request, index): (RequestId, BatchIndex),
        target: TopicPartition,
        batch: Batch,
        timing: Timing,
    ) -> Self {
        Self {
            target,
            batch,
            policy: None,
            records: Records::default(),
            memory: None,
            adapted: None,
            index,
            timing,
            state: BatchState::Unadmitted,
            request,
            place: None,
            id: None,
            in_flight: 0,
            has_sent: false,
            may_be_written: false,
            is_unnumbered: false,
            missing: None,
            may_be_restamped: false,
            client: 0,
            plan: None,
            proposed_plan: None,
            action: None,
            report: None,
        }
    }

    /// What its pieces are made of. Its dead letters are made of `records`.
    pub(super) fn records_to_write(&self) -> &Records {
        self.adapted.as_ref().map_or(&self.records, |it| &it.0)
    }

    pub(super) fn start(&mut self, action: BatchAction, state: BatchState) {
        (self.action, self.state) = (Some(action), state);
    }

    /// `None` for a plain producer.
    pub(super) fn with_sequencer<T>(
        &self,
        work: impl FnOnce(&mut SequencerGuard) -> T,
    ) -> Option<T> {
        self.place.as_ref()?.queue().sequencer.as_mut().map(work)
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.with_sequencer(|it| it.upstream.is_in_doubt()) == Some(true)
    }

    pub(super) fn has_lost_place(&self) -> bool {
        self.place.as_ref().is_some_and(Place::is_lost)
    }

    pub(super) fn queue_has_pieces_in_flight(&self) -> bool {
        (self.place.as_ref()).is_some_and(|it| it.queue().has_pieces_in_flight())
    }

    /// Whether the driver is at work on one of its actions.
    fn awaits_event(&self) -> bool {
        use BatchState::*;
        self.action.is_none()
            && !matches!(
                self.state,
                Unadmitted
                    | Admitted
                    | OutOfMemory
                    | Writing
                    | Refused(_)
                    | DataDurable
                    | ReadyForDeadLetters { .. }
                    | Durable
                    | Ending(_)
                    | Finished(_)
            )
    }

    /// Takes in what has become of the other batches of its queue, and of its own pieces.
    pub(super) fn catch_up(&mut self, env: &mut impl Environment) {
        if self.in_flight > 0 || self.awaits_event() {
            return;
        }
        let Some(place) = &self.place else { return };
        let (is_lost, is_first) = (place.is_lost(), place.is_first());
        let is_quiet = !place.queue().has_pieces_in_flight();
        match &mut self.state {
            BatchState::Ending(result) => {
                let result = result.clone();
                self.finish(result, env)
            }
            _ if is_lost => self.start_again(env),
            BatchState::Refused(refused) if is_quiet => {
                let refused = refused.take();
                self.write_otherwise(refused)
            }
            BatchState::Durable if is_first => self.acknowledge(env),
            _ => {}
        }
    }

    /// Continues if the batch is finished or waits for its turn.
    pub(super) fn poll(&mut self, env: &mut impl Environment) -> Poll<M> {
        use BatchAction::{ConfirmRight, DescribeProducer, InitProducerId, ListEndOffset};
        self.catch_up(env);
        if matches!(
            self.action,
            Some(ConfirmRight | DescribeProducer | InitProducerId | ListEndOffset)
        ) && let Err(error) = self.timing.may_proceed(env)
        {
            self.finish(Err(error), env);
        }
        if let Some(action) = self.action.take() {
            return ControlFlow::Break(Some(Action::Batch(self.index, action)));
        }
        if let Some(report) = self.report.take() {
            return ControlFlow::Break(Some(Action::Report(self.index, report)));
        }
        match self.awaits_event() {
            true => ControlFlow::Break(None),
            false => ControlFlow::Continue(()),
        }
    }

    pub(super) fn handle(
        &mut self,
        event: Result<BatchEvent<M>, ProduceError>,
        env: &mut impl Environment,
    ) {
        if self.place.is_none() {
            return;
        }
        if self.has_lost_place() {
            return self.start_again(env);
        }
        let advanced = match event {
            Ok(event) => self.advance(event, env),
            Err(error) => self.step_failed(error, env),
        };
        if let Err(error) = advanced {
            self.finish(Err(error), env);
        }
    }

    fn advance(
        &mut self,
        event: BatchEvent<M>,
        env: &mut impl Environment,
    ) -> Result<(), ProduceError> {
        use {BatchEvent as Event, BatchState as State};
        match (std::mem::replace(&mut self.state, State::Admitted), event) {
            (State::DescribingProducer, Event::ProducerDescribed(description)) => {
                self.admit_as_described(description, env)?;
            }
            (State::Inflating, Event::OutOfMemory) => self.state = State::OutOfMemory,
            (State::Inflating, Event::Inflated(records, memory)) => {
                (self.records, self.memory) = (records, Some(memory));
                match self.recognise_records(env)? {
                    Some(ack) => self.finish(Ok(ack), env),
                    None => self.judge_or_resume(env)?,
                }
            }
            (State::Judging, Event::Judged(findings)) => match findings.adapted.is_empty() {
                true => self.read_limits_for(findings),
                false => self.start(BatchAction::Adapt, State::Adapting(Some(findings))),
            },
            (State::Adapting(findings), Event::Adapted(records, memory)) => {
                self.adapted = Some((records, memory));
                match findings {
                    Some(findings) => self.read_limits_for(findings),
                    None => self.check_dead_letter_topic(env)?,
                }
            }
            (State::ReadingLimits(basis, freshness), Event::LimitsRead(limits)) => {
                self.plan_within(limits, freshness, basis, env);
            }
            (State::Planning, Event::Planned(plan)) => self.propose(plan, env)?,
            (State::CheckingDeadLetterTopic, Event::DeadLetterTopicWritable) => {
                self.store_bodies(env)?
            }
            (State::ConfirmingRightToStore, Event::RightConfirmed) => {
                self.start(BatchAction::StoreBodies, State::StoringBodies);
            }
            (State::StoringBodies, Event::BodiesStored) => self.accept_plan(env)?,
            (State::StoringBodies, Event::BodiesUnderWay) => {
                // The retry must name the same bodies.
                self.plan = self.plan.take().or(self.proposed_plan.take());
                return Err(ProduceError::try_again(
                    "the store is still taking a record's body",
                ));
            }
            (State::GettingProducerId, Event::ProducerIdIssued(id)) => {
                self.assign_upstream_id(Some(id), env);
                self.begin_writing();
            }
            (State::ConfirmingRightToWriteLetters, Event::RightConfirmed) => {
                self.start(BatchAction::ListEndOffset, State::ListingEndOffset);
            }
            (State::ListingEndOffset, Event::EndOffsetListed(end)) => {
                self.place_letters_at(end, env)
            }
            (State::WritingDeadLetters, Event::DeadLettersDurable) => self.state = State::Durable,
            _ => {
                return Err(ProduceError::in_doubt(
                    "a step of the batch ended that was never begun",
                ));
            }
        }
        Ok(())
    }

    /// Keeps every later batch of its partition, and every later request of its topic, from going
    /// ahead of it.
    pub(super) fn close_behind(&self, env: &mut impl Environment) {
        if let Some(place) = &self.place {
            place.close_behind();
        }
        env.connection().order.let_follow(self.request, false);
    }

    fn start_again(&mut self, env: &mut impl Environment) {
        self.close_behind(env);
        self.may_be_written |= self.has_sent;
        self.leave(false, env);
        self.state = BatchState::Unadmitted;
    }

    pub(super) fn finish(&mut self, mut result: BatchResult, env: &mut impl Environment) {
        if result.is_err() {
            self.close_behind(env);
        }
        if self.in_flight > 0 {
            self.state = BatchState::Ending(result);
            return;
        }
        let is_in_doubt = self.is_in_doubt();
        if self.may_be_written
            || (self.plan.as_ref()).is_some_and(|plan| plan.has_written() || is_in_doubt)
        {
            result = result.map_err(ProduceError::after_a_write);
        }
        // The sequencer has not gone back with it, so it would admit the client's next batch.
        let has_passed = |client| self.with_sequencer(|it| it.has_passed(client));
        if self.missing.is_some()
            && self.batch.stamp().and_then(has_passed) == Some(true)
            && result.as_ref().is_err_and(|it| it.error().is_retriable())
        {
            env.connection().close(CloseReason::BatchNotAdmitted);
        }
        self.leave(result.is_ok(), env);
        self.state = BatchState::Finished(result);
    }

    /// Gives back the batch's memory and its place, with any plan that a retry should resume.
    fn leave(&mut self, is_acknowledged: bool, env: &mut impl Environment) {
        // One that has lost its place before it began may have been judged too early.
        let has_begun = |plan: &Plan| self.has_sent || plan.end_offset().is_some();
        let plan = self.plan.take();
        match (
            plan.filter(|it| has_begun(it) || !self.has_lost_place()),
            self.id,
        ) {
            (Some(plan), Some(id)) => drop(self.with_sequencer(|it| it.suspend(id, plan))),
            (Some(plan), None) if !self.has_lost_place() => self.keep_plain_plan(plan, env),
            _ => {}
        }
        if let Some(place) = self.place.take()
            && place.leave(is_acknowledged)
        {
            let mut queue = place.queue();
            if let Some((sequencer, client)) = queue.reset().zip(self.batch.stamp()) {
                (env.producers().lock()).release(client, &self.target, sequencer);
            }
            if queue.plain.is_none() {
                env.connection().queues.remove(&self.target);
            }
        }
        (self.records, self.memory, self.adapted) = (Records::default(), None, None);
        (self.proposed_plan, self.action, self.missing) = (None, None, None);
        (self.id, self.has_sent, self.is_unnumbered) = (None, false, false);
        env.connection().order.note_change();
    }

    pub(super) fn is_unadmitted(&self) -> bool {
        matches!(self.state, BatchState::Unadmitted)
    }

    /// Whether it has finished, or has lost its place and waits for another.
    pub(super) fn has_left(&self) -> bool {
        self.place.is_none()
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.state, BatchState::Finished(Err(_)))
    }

    pub(super) fn into_result(self) -> (TopicPartition, BatchResult) {
        let result = match self.state {
            BatchState::Finished(result) => result,
            _ => Err(ProduceError::in_doubt("the batch was not finished")),
        };
        (self.target, result)
    }
}
