//! Takes a batch from its bytes to a plan that can be carried out, with nothing written yet.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::InitProducerIdRequest;
use tokio::time::timeout_at;
use uuid::Uuid;

use super::{Attempt, Job, out_of_time};
use crate::budget::Reserved;
use crate::budget::heavy::{Inflation, compute};
use crate::metrics::Outcome;
use crate::policy::{Mode, Oversize, Policy};
use crate::protocol::{Plan, ProduceError, TopicLimits};
use crate::wire::{BatchError, Codec, InflateError, WireError};

/// What is noted about a record at the most: where it starts, and its dead letter.
const RECORD_NOTE_BYTES: usize = 64;
/// No record is shorter, so a batch that claims more of them is broken.
const MIN_RECORD_BYTES: usize = 7;

impl Attempt<'_> {
    /// `group` holds the batches prepared so far. They are delivered first if their memory is needed.
    pub(super) async fn prepare(
        &mut self,
        job: &mut Job,
        group: &mut Vec<Job>,
    ) -> Result<(), ProduceError> {
        self.may_proceed()?;
        if job.policy.is_some() || job.plan.as_ref().is_some_and(|plan| !plan.is_whole()) {
            self.inflate(job, group).await?;
        }
        let plan = match (&job.plan, job.policy.clone()) {
            (Some(resumed), _) => {
                self.check_letters_can_be_written(resumed).await?;
                self.store_bodies(job, resumed).await?;
                None
            }
            (None, Some(policy)) => Some(self.plan(job, &policy).await?),
            (None, None) => Some(Plan::untouched()),
        };
        self.assign_producer_id(job).await?;
        job.plan = job.plan.take().or(plan);
        Ok(())
    }

    async fn inflate(&mut self, job: &mut Job, group: &mut Vec<Job>) -> Result<(), ProduceError> {
        let (codec, payload) = (job.batch.codec(), job.batch.payload().clone());
        let limit = self.proxy.services.budget.inflated.capacity_bytes();
        if codec == Codec::None && job.batch.count() > payload.len() / MIN_RECORD_BYTES {
            return Err(BatchError::from(WireError::Truncated).into());
        }
        let notes = job.batch.count().saturating_mul(RECORD_NOTE_BYTES);
        let refusal = |error| match error {
            InflateError::Corrupt => {
                BatchError::from(WireError::Invalid("it cannot be decompressed")).into()
            }
            InflateError::TooLarge => {
                let reason =
                    "the batch can never fit in memory once inflated; raise --memory-budget";
                tracing::warn!(topic = &*job.target.topic, limit, "{reason}");
                ProduceError::new(ResponseError::MessageTooLarge, reason)
            }
        };
        let mut inflation = Inflation::new(codec, payload, notes, limit).map_err(refusal)?;
        let (bytes, held) = loop {
            let held = self.reserve_inflated(inflation.next_bytes(), group).await?;
            if let Some(inflated) = inflation.attempt(held).map_err(refusal)? {
                break inflated;
            }
        };
        job.records = compute(bytes.len(), || job.batch.records(bytes))?;
        job.inflated = held;
        Ok(())
    }

    /// Never waits while this request holds any of the pool, which could deadlock two requests.
    async fn reserve_inflated(
        &mut self,
        bytes: usize,
        group: &mut Vec<Job>,
    ) -> Result<Reserved, ProduceError> {
        if let Some(held) = self.proxy.services.budget.inflated.try_reserve(bytes) {
            return Ok(held);
        }
        self.deliver(std::mem::take(group)).await;
        timeout_at(
            self.deadline,
            self.proxy.services.budget.inflated.reserve(bytes),
        )
        .await
        .map_err(|_| out_of_time())
    }

    async fn plan(&mut self, job: &Job, policy: &Policy) -> Result<Plan, ProduceError> {
        let findings = self.judge(job, policy).await?;
        // Learning a limit by refusal is costly for a lane: after a lost ack it takes a new epoch.
        if job.sequencer.is_some() {
            self.proxy
                .services
                .cluster
                .settings_or_fetch(&job.target.topic, self.patience)
                .await;
        }
        let mut limits = self.limits(job, false).await?;
        let is_clean = |limits| Plan::is_clean(&job.batch, &job.records, &findings, limits);
        let mut clean = is_clean(limits);
        // Asked each time: the limit may have risen, and chunks would not survive compaction.
        if !clean
            && (job.batch.len() > limits.max_bytes
                || !job.records.iter().all(|record| limits.takes(&record)))
        {
            limits = self.limits(job, true).await?;
            clean = is_clean(limits);
        }
        if clean {
            return Ok(Plan::clean(findings, limits));
        }
        let plan = self
            .cutting(job, limits, || {
                Plan::cut(
                    &job.batch,
                    &job.records,
                    findings,
                    limits,
                    &mut Uuid::new_v4,
                )
            })
            .await?;
        self.check_letters(job, &plan).await?;
        self.store_bodies(job, &plan).await?;
        Ok(plan)
    }

    /// Plans again what the broker has refused for its size or content.
    pub(super) async fn revise(
        &mut self,
        job: &mut Job,
        refusal: &ProduceError,
        sent_bytes: usize,
    ) -> Result<(), ProduceError> {
        let limits = self.limits(job, true).await?;
        let Some(plan) = &job.plan else {
            return Err(refusal.clone());
        };
        let revise = || {
            plan.revise(
                &job.batch,
                &job.records,
                (refusal, sent_bytes),
                limits,
                &mut Uuid::new_v4,
            )
        };
        let revised = self.cutting(job, limits, revise).await?;
        self.check_letters(job, &revised).await?;
        self.store_bodies(job, &revised).await?;
        if let Some(sequencer) = &mut job.sequencer {
            sequencer.give_up_piece()?;
        }
        job.plan = Some(revised);
        self.assign_producer_id(job).await
    }

    /// Cutting tries compression, which needs room for its output.
    async fn cutting(
        &self,
        job: &Job,
        limits: TopicLimits,
        cut: impl FnOnce() -> Plan,
    ) -> Result<Plan, ProduceError> {
        let bytes = job.records.len_bytes();
        let _held = self
            .reserve_outgoing(bytes.min(limits.piece_bytes()))
            .await?;
        Ok(compute(bytes, cut))
    }

    async fn limits(&mut self, job: &Job, ask: bool) -> Result<TopicLimits, ProduceError> {
        let (proxy, topic) = (self.proxy.clone(), &job.target.topic);
        let settings = match ask {
            true => {
                self.persist("the question of the topic's size limit", || {
                    proxy.services.cluster.fetch_settings(topic)
                })
                .await?
            }
            false => proxy.services.cluster.cached_settings(topic),
        };
        let oversize = job
            .policy
            .as_ref()
            .map_or(Oversize::Chunk, |policy| policy.oversize);
        let means = proxy
            .services
            .means(proxy.services.budget.outgoing.capacity_bytes() / 2);
        Ok(TopicLimits::new(settings, oversize, means))
    }

    /// Refuses a new plan whose records may not, or cannot now, go to the dead letters.
    async fn check_letters(&mut self, job: &Job, plan: &Plan) -> Result<(), ProduceError> {
        if let Some(policy) = job
            .policy
            .as_ref()
            .filter(|policy| policy.mode == Mode::Block)
            && let Some(first) = plan.findings.letters.first()
        {
            for run in plan
                .findings
                .letters
                .chunk_by(|a, b| a.violation.rule == b.violation.rule)
            {
                self.proxy.metrics.count(
                    &job.target.topic,
                    Outcome::Blocked(run[0].violation.rule),
                    run.len(),
                );
            }
            let (name, rule, reason) = (
                &policy.name,
                first.violation.rule.name(),
                &first.violation.reason,
            );
            return Err(ProduceError::try_again(format!(
                "policy `{name}` blocks this batch for {rule}: {reason}"
            )));
        }
        self.check_letters_can_be_written(plan).await
    }

    async fn check_letters_can_be_written(&mut self, plan: &Plan) -> Result<(), ProduceError> {
        if !plan.findings.letters.is_empty() {
            let dead_letters = self.proxy.dead_letters.clone();
            self.persist("the dead-letter topic", || async { dead_letters.target() })
                .await?;
        }
        Ok(())
    }

    /// Makes each claim check's body durable. A retry stores them again, so that none is old enough
    /// to be swept by the time its pointer lands.
    async fn store_bodies(&mut self, job: &Job, plan: &Plan) -> Result<(), ProduceError> {
        let (proxy, bodies, topic) = (
            self.proxy.clone(),
            plan.bodies(&job.records),
            &job.target.topic,
        );
        let Some(store) = proxy.services.store.as_ref().filter(|_| !bodies.is_empty()) else {
            return Ok(());
        };
        self.confirm_right(topic).await?;
        self.persist("the store", || store.prepare()).await?;
        for (id, body) in bodies {
            let stored = timeout_at(self.deadline, store.put(topic, id, body)).await;
            stored
                .unwrap_or_else(|elapsed| Err(elapsed.into()))
                .map_err(ProduceError::try_again)?;
        }
        Ok(())
    }

    /// Gives an idempotent producer's lane an upstream id, asking for one under the client's identity.
    async fn assign_producer_id(&mut self, job: &mut Job) -> Result<(), ProduceError> {
        let Some((sequencer, client)) = job.sequencer.as_mut().zip(job.batch.stamp()) else {
            return Ok(());
        };
        if sequencer.stamp().is_none() {
            self.proxy
                .producers
                .lock()
                .equip(client.producer_id, &job.target, sequencer, None);
        }
        if sequencer.stamp().is_none() {
            let issued = self
                .call(1, |_| {
                    InitProducerIdRequest::default().with_transactional_id(None)
                })
                .await?;
            if let Some(error) = ResponseError::try_from_code(issued.error_code) {
                return Err(ProduceError::try_again(format!(
                    "the broker gave no producer id: {error}"
                )));
            }
            self.proxy.producers.lock().equip(
                client.producer_id,
                &job.target,
                sequencer,
                Some(issued.producer_id.0),
            );
        }
        Ok(())
    }
}
