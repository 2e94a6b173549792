//! Takes a batch from its bytes to a plan that can be carried out, with no piece written yet. Each
//! function leads to the next, unless it has to start an action first.

use bytes::Bytes;
use uuid::Uuid;

use super::actions::{BatchAction, Freshness, PlanBasis, Report};
use super::batch::{BatchMachine, BatchState, Missing};
use super::environment::Environment;
use crate::policy::Mode;
use crate::protocol::findings::Findings;
use crate::protocol::fit::TopicLimits;
use crate::protocol::plan::Plan;
use crate::protocol::result::ProduceError;
use crate::wire::Records;

/// Half of the Java client's default batch. Hardly any topic takes less.
const SMALL_BATCH_BYTES: usize = 8 << 10;

impl<M> BatchMachine<M> {
    pub(super) fn prepare(&mut self, may_wait_for_memory: bool, env: &mut impl Environment) {
        if self.missing == Some(Missing::Description) {
            return self.start(
                BatchAction::DescribeProducer,
                BatchState::DescribingProducer,
            );
        }
        let begun = self.timing.may_proceed(env).and_then(|()| {
            if !self.plan_needs_records() && !self.needs_digest() {
                return self.judge_or_resume(env);
            }
            self.inflate(may_wait_for_memory);
            Ok(())
        });
        if let Err(error) = begun {
            self.finish(Err(error), env);
        }
    }

    fn plan_needs_records(&self) -> bool {
        self.policy.is_some() || self.plan.as_ref().is_some_and(|plan| !plan.is_whole())
    }

    /// Returns the error unless the batch can do without the step.
    pub(super) fn step_failed(
        &mut self,
        error: ProduceError,
        env: &mut impl Environment,
    ) -> Result<(), ProduceError> {
        match self.state {
            // On a topic with no policy, it is for the broker to refuse a batch.
            BatchState::Inflating
                if !self.plan_needs_records()
                    && self.missing.is_none()
                    && !error.error().is_retriable() =>
            {
                return self.judge_or_resume(env);
            }
            // A plan that has written nothing must not tie its retry to a store that is down.
            BatchState::StoringBodies if !self.is_in_doubt() => {
                self.plan.take_if(|plan| !plan.has_written());
            }
            // A plain producer's pieces then go one at a time.
            BatchState::GettingProducerId if self.batch.stamp().is_none() => {
                let now = env.now();
                env.connection().plain_id.note_unavailable(now);
                self.begin_writing();
                return Ok(());
            }
            _ => {}
        }
        Err(error)
    }

    pub(super) fn inflate(&mut self, may_wait: bool) {
        self.start(BatchAction::Inflate { may_wait }, BatchState::Inflating);
    }

    /// A retry keeps its plan whatever the policy now says, so each sequence keeps its content.
    pub(super) fn judge_or_resume(
        &mut self,
        env: &mut impl Environment,
    ) -> Result<(), ProduceError> {
        match (&self.plan, &self.policy) {
            (Some(plan), _) if !plan.findings.adapted.is_empty() => {
                self.start(BatchAction::Adapt, BatchState::Adapting(None));
            }
            (Some(_), _) => self.check_dead_letter_topic(env)?,
            (None, Some(policy)) => {
                self.start(BatchAction::Judge(policy.clone()), BatchState::Judging)
            }
            (None, None) => {
                self.proposed_plan = Some(Plan::untouched());
                self.get_producer_id(env);
            }
        }
        Ok(())
    }

    fn findings_to_adapt(&self) -> Option<&Findings> {
        match &self.state {
            BatchState::Adapting(found) => found.as_ref().or(self.findings()),
            _ => None,
        }
    }

    /// The memory that [`BatchAction::Adapt`] takes.
    pub fn adapted_bytes(&self) -> usize {
        (self.findings_to_adapt()).map_or(0, |it| it.adapted_bytes(&self.records))
    }

    /// The work of [`BatchAction::Adapt`].
    pub fn adapt(&self) -> Result<Records, ProduceError> {
        let adapted = self
            .findings_to_adapt()
            .and_then(|it| it.adapt(&self.records));
        adapted.ok_or_else(|| ProduceError::try_again("its records are not those of its plan"))
    }

    /// Whether it waits for its topic's settings, if those have never been asked for. Learning a
    /// limit by refusal is costly for a sequencer: after a lost ack it takes a new epoch.
    pub fn needs_settings(&self) -> bool {
        self.batch.stamp().is_some() && self.records_to_write().len_bytes() > SMALL_BATCH_BYTES
    }

    pub(super) fn read_limits_for(&mut self, findings: Findings) {
        let freshness = match self.needs_settings() {
            true => Freshness::CachedOrFetched,
            false => Freshness::Cached,
        };
        self.read_limits(PlanBasis::Findings(findings), freshness);
    }

    pub(super) fn read_limits(&mut self, basis: PlanBasis, freshness: Freshness) {
        self.start(
            BatchAction::ReadLimits(freshness),
            BatchState::ReadingLimits(basis, freshness),
        );
    }

    pub(super) fn plan_within(
        &mut self,
        limits: TopicLimits,
        freshness: Freshness,
        basis: PlanBasis,
        env: &mut impl Environment,
    ) {
        match basis {
            PlanBasis::Findings(findings)
                if Plan::is_clean(&self.batch, &self.records, &findings, limits) =>
            {
                self.proposed_plan = Some(Plan::clean(findings, limits));
                self.get_producer_id(env);
            }
            // Asked each time: the limit may have risen, and chunks would not survive compaction.
            basis if freshness != Freshness::Fetched && self.exceeds(&basis, limits) => {
                self.read_limits(basis, Freshness::Fetched);
            }
            basis => {
                // Planning tries compression, which needs room for its output.
                let memory_bytes = self
                    .records_to_write()
                    .len_bytes()
                    .min(limits.piece_bytes());
                self.start(
                    BatchAction::Plan {
                        basis,
                        limits,
                        memory_bytes,
                    },
                    BatchState::Planning,
                );
            }
        }
    }

    fn exceeds(&self, basis: &PlanBasis, limits: TopicLimits) -> bool {
        let findings = match basis {
            PlanBasis::Findings(findings) => Some(findings),
            PlanBasis::Refusal { .. } => self.findings(),
        };
        let is_taken =
            |(index, record)| limits.takes(&record, findings.and_then(|it| it.labels(index)));
        let records = self.records_to_write();
        self.batch.len() > limits.max_bytes || !records.iter().enumerate().all(is_taken)
    }

    /// The work of [`BatchAction::Plan`], which takes long for large records.
    pub fn make_plan(
        &self,
        basis: PlanBasis,
        limits: TopicLimits,
        new_id: &mut dyn FnMut() -> Uuid,
    ) -> Result<Plan, ProduceError> {
        let (batch, records) = (&self.batch, self.records_to_write());
        match basis {
            PlanBasis::Findings(findings) => {
                Ok(Plan::cut(batch, records, findings, limits, new_id))
            }
            PlanBasis::Refusal { error, sent_bytes } => match &self.plan {
                Some(plan) => Ok(plan.revise(batch, records, (&error, sent_bytes), limits, new_id)),
                None => Err(error),
            },
        }
    }

    /// Refuses a new or revised plan whose records may not go to the dead letters.
    pub(super) fn propose(
        &mut self,
        plan: Plan,
        env: &mut impl Environment,
    ) -> Result<(), ProduceError> {
        if let Some(policy) = self.policy.as_ref().filter(|it| it.mode == Mode::Block)
            && let Some(first) = plan.findings.letters.first()
        {
            let (name, rule, reason) = (
                &policy.name,
                first.violation.rule.name(),
                &first.violation.reason,
            );
            let reason = format!("policy `{name}` blocks this batch for {rule}: {reason}");
            self.report = Some(Report::Blocked(plan.findings));
            return Err(ProduceError::try_again(reason));
        }
        self.proposed_plan = Some(plan);
        self.check_dead_letter_topic(env)
    }

    fn newest_plan(&self) -> Option<&Plan> {
        self.proposed_plan.as_ref().or(self.plan.as_ref())
    }

    /// Data is not written while its dead letters could not follow.
    pub(super) fn check_dead_letter_topic(
        &mut self,
        env: &mut impl Environment,
    ) -> Result<(), ProduceError> {
        if self
            .newest_plan()
            .is_none_or(|plan| plan.findings.letters.is_empty())
        {
            return self.store_bodies(env);
        }
        self.start(
            BatchAction::CheckDeadLetterTopic,
            BatchState::CheckingDeadLetterTopic,
        );
        Ok(())
    }

    /// A retry stores them again, so that none is old enough to be swept when its pointer lands.
    pub(super) fn store_bodies(&mut self, env: &mut impl Environment) -> Result<(), ProduceError> {
        if !self.newest_plan().is_some_and(Plan::has_pointers) {
            return self.accept_plan(env);
        }
        self.start(
            BatchAction::ConfirmRight,
            BatchState::ConfirmingRightToStore,
        );
        Ok(())
    }

    /// What [`BatchAction::StoreBodies`] stores, with the id of each claim check.
    pub fn bodies(&self) -> Vec<(Uuid, Bytes)> {
        let plan = self.newest_plan();
        plan.map_or_else(Vec::new, |plan| plan.bodies(self.records_to_write()))
    }

    /// A revised plan puts other content under the refused piece's sequence numbers.
    pub(super) fn accept_plan(&mut self, env: &mut impl Environment) -> Result<(), ProduceError> {
        if self.plan.is_some()
            && let Some(revised) = self.proposed_plan.take()
        {
            self.with_sequencer(|it| it.give_up_pieces()).transpose()?;
            self.drop_plain_numbers();
            self.plan = Some(revised);
        }
        self.get_producer_id(env);
        Ok(())
    }

    fn get_producer_id(&mut self, env: &mut impl Environment) {
        let is_lacking = if self.may_be_numbered() {
            let (now, connection) = (env.now(), env.connection());
            if !connection.is_serial && self.newest_plan().is_some_and(|it| it.writes() > 2) {
                connection.plain_id.want();
            }
            connection.plain_id.is_lacking(now)
        } else {
            if self.lacks_upstream_id() {
                self.assign_upstream_id(None, env);
            }
            self.lacks_upstream_id()
        };
        match is_lacking {
            true => self.start(BatchAction::InitProducerId, BatchState::GettingProducerId),
            false => self.begin_writing(),
        }
    }

    fn lacks_upstream_id(&self) -> bool {
        self.with_sequencer(|it| !it.is_transactional() && it.upstream_sequence().is_none())
            == Some(true)
    }

    pub(super) fn assign_upstream_id(&mut self, issued: Option<i64>, env: &mut impl Environment) {
        match (self.batch.stamp(), issued) {
            (Some(client), _) => {
                let (id, target) = (client.producer_id, &self.target);
                self.with_sequencer(|sequencer| {
                    (env.producers().lock()).assign_upstream_id(id, target, sequencer, issued)
                });
            }
            (None, Some(id)) => env.connection().plain_id.note_issued(id),
            (None, None) => {}
        }
    }

    pub(super) fn begin_writing(&mut self) {
        if self.plan.is_none() {
            self.plan = self.proposed_plan.take();
        }
        if let Some((plan, place)) = self.plan.as_ref().zip(self.place.as_ref()) {
            place.owe_letters(!plan.findings.letters.is_empty());
        }
        self.go_on_writing();
    }
}
