//! One batch's state, which event moves it on, and how it ends. The steps between are in `admit`,
//! `prepare` and `write`.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::actions::{Action, BatchAction, BatchEvent, BatchIndex, Freshness, PlanBasis, Report};
use super::environment::{CloseReason, Environment, Timing};
use crate::policy::Policy;
use crate::protocol::findings::Findings;
use crate::protocol::plan::Plan;
use crate::protocol::producers::SequencerGuard;
use crate::protocol::result::{BatchResult, ProduceError};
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
/// event. In the others, it waits for its request to give it a turn.
pub(super) enum BatchState {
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
    ReadyToWrite,
    WritingPiece {
        count: i32,
        bytes: usize,
    },
    DataDurable,
    ConfirmingRightToWriteLetters,
    ListingEndOffset,
    ReadyForDeadLetters {
        last_position: i64,
    },
    WritingDeadLetters,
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
    /// `None` for a producer that is not idempotent.
    pub(super) sequencer: Option<SequencerGuard>,
    pub(super) missing: Option<Missing>,
    /// Whether its client may send it again with other distances between its timestamps.
    pub(super) may_be_restamped: bool,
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
        index: BatchIndex,
        target: TopicPartition,
        batch: Batch,
        policy: Option<Arc<Policy>>,
        timing: Timing,
    ) -> Self {
        Self {
            target,
            batch,
            policy,
            records: Records::default(),
            memory: None,
            adapted: None,
            index,
            timing,
            state: BatchState::Admitted,
            sequencer: None,
            missing: None,
            may_be_restamped: false,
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

    /// Continues if the batch is finished or waits for its turn.
    pub(super) fn poll(&mut self, env: &mut impl Environment) -> Poll<M> {
        use BatchAction::{ConfirmRight, DescribeProducer, InitProducerId, ListEndOffset};
        use BatchState::*;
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
        match self.state {
            Admitted
            | OutOfMemory
            | ReadyToWrite
            | DataDurable
            | ReadyForDeadLetters { .. }
            | Finished(_) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(None),
        }
    }

    pub(super) fn handle(
        &mut self,
        event: Result<BatchEvent<M>, ProduceError>,
        env: &mut impl Environment,
    ) {
        if self.is_finished() {
            return;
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
            (State::WritingDeadLetters, Event::DeadLettersDurable) => self.acknowledge(env),
            _ => {
                return Err(ProduceError::in_doubt(
                    "a step of the batch ended that was never begun",
                ));
            }
        }
        Ok(())
    }

    /// Every record of the batch is durable, in its topic or as a dead letter.
    pub(super) fn acknowledge(&mut self, env: &mut impl Environment) {
        let Some(plan) = self.plan.take() else {
            return self.finish(Err(ProduceError::in_doubt("the batch has no plan")), env);
        };
        let ack = plan.ack();
        if let Some(sequencer) = &mut self.sequencer {
            sequencer.settle(ack);
        }
        self.report = Some(Report::Durable(plan));
        self.finish(Ok(ack), env);
    }

    /// Gives back the batch's memory and its sequencer, with any plan that a retry should resume.
    pub(super) fn finish(&mut self, mut result: BatchResult, env: &mut impl Environment) {
        let is_in_doubt = self.sequencer.as_ref().is_some_and(|it| it.is_in_doubt());
        let plan = self.plan.take();
        if plan
            .as_ref()
            .is_some_and(|plan| plan.has_written() || is_in_doubt)
        {
            result = result.map_err(ProduceError::after_a_write);
        }
        if let Some((mut sequencer, client)) = self.sequencer.take().zip(self.batch.stamp()) {
            if let Some(plan) = plan {
                sequencer.suspend(plan);
            }
            // The sequencer has not gone back with it, so it would admit the client's next batch.
            if self.missing.is_some()
                && sequencer.has_passed(client)
                && result.as_ref().is_err_and(|it| it.error().is_retriable())
            {
                env.connection().close(CloseReason::BatchNotAdmitted);
            }
            let mut producers = env.producers().lock();
            producers.release(client, &self.target, sequencer);
        } else if let Some(plan) = plan {
            self.keep_plain_plan(plan, env);
        }
        (self.records, self.memory, self.adapted) = (Records::default(), None, None);
        (self.proposed_plan, self.action) = (None, None);
        self.state = BatchState::Finished(result);
    }

    pub(super) fn is_finished(&self) -> bool {
        matches!(self.state, BatchState::Finished(_))
    }

    pub(super) fn into_result(self) -> (TopicPartition, BatchResult) {
        let result = match self.state {
            BatchState::Finished(result) => result,
            _ => Err(ProduceError::in_doubt("the batch was not finished")),
        };
        (self.target, result)
    }
}
