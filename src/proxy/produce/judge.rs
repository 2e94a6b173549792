//! Judges a batch for a client's request, and notes what is to become of each record that does
//! not pass as it is.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::{ProduceDriver, ProducedBatch};
use crate::format::state::StateRecord;
use crate::gate::{Lookup, Pending, Registration, Side, TopicBaselines, WrittenSchema};
use crate::policy::{Mode, Policy, Violation};
use crate::protocol::{Findings, PlannedLetter, ProduceError};
use crate::schema::{Schema, SchemaId};
use crate::services::{Finding, GateSource, Judge, LiveSource};

/// Past this many different reasons in one batch, a record gets the short one for its rule.
const MAX_REASONS: usize = 256;
/// A larger event is not worth reading for its time.
const MAX_SAMPLE_BYTES: usize = 256 << 10;

/// Meets the gate's needs within a request's time, and only for a client that may write the topic.
struct RequestSource<'a> {
    live: LiveSource<'a>,
    driver: &'a ProduceDriver<'a>,
    topic: &'a Arc<str>,
    /// Whether the batch will wait for its topic's settings, if they are not known.
    needs_settings: bool,
}

impl GateSource for RequestSource<'_> {
    type Error = ProduceError;

    fn baselines(&mut self, topic: &str) -> Result<TopicBaselines, ProduceError> {
        self.live.baselines(topic).map_err(ProduceError::try_again)
    }

    fn cached(&self, topic: &str, id: SchemaId, side: Side) -> Lookup {
        self.live.cached(topic, id, side)
    }

    fn check_quarantine(&self, topic: &str, side: Side, lookup: Lookup) -> Lookup {
        self.live.check_quarantine(topic, side, lookup)
    }

    async fn fetch(
        &mut self,
        topic: &str,
        wanted: &[(SchemaId, Side)],
    ) -> Result<Vec<Lookup>, ProduceError> {
        self.driver.may_proceed()?;
        let fetch = || self.live.fetch_all(topic, wanted);
        self.driver.retry("the schema registry", fetch).await
    }

    async fn append(&mut self, record: &StateRecord) -> Result<(), ProduceError> {
        self.driver.may_proceed()?;
        self.driver.confirm_right(self.topic).await?;
        let append = || self.live.services.state.append(record);
        let appending = self.driver.retry("the state topic", append);
        if !self.needs_settings {
            return appending.await;
        }
        // This is most likely the topic's first baseline, so its settings will be asked for next.
        let cluster = &self.live.services.cluster;
        let settings = cluster.settings_or_fetch(self.topic, self.driver.outage_wait());
        tokio::join!(appending, settings).0
    }

    fn registration(&self, topic: &str, policy: &Policy, schema: &Schema) -> Registration {
        self.live.registration(topic, policy, schema)
    }

    async fn register(
        &mut self,
        topic: &str,
        policy: &Policy,
        written: &WrittenSchema,
    ) -> Result<Registration, ProduceError> {
        self.driver.may_proceed()?;
        self.driver.confirm_right(self.topic).await?;
        let register = || self.live.register_written(topic, policy, written);
        self.driver.retry("the schema registry", register).await
    }

    async fn approve(&mut self, change: &Pending) -> Result<(), ProduceError> {
        self.driver.may_proceed()?;
        self.driver.confirm_right(self.topic).await?;
        let settle = || self.live.settle_permit(change);
        let record = self.driver.retry("the schema registry", settle).await?;
        self.append(&record).await
    }

    async fn latest_in_subject(
        &mut self,
        change: &Pending,
    ) -> Result<Option<Schema>, ProduceError> {
        self.driver.may_proceed()?;
        let latest = || self.live.services.registry.latest_beside(change);
        self.driver.retry("the schema registry", latest).await
    }
}

impl ProduceDriver<'_> {
    pub(super) async fn judge(
        &self,
        batch: &ProducedBatch,
        policy: &Policy,
    ) -> Result<Findings, ProduceError> {
        let (services, topic) = (&self.proxy.services, &batch.target.topic);
        let mut findings = Findings {
            topic: topic.clone(),
            policy: policy.name.as_str().into(),
            is_strict: policy.is_strict(),
            ..Findings::default()
        };
        let mut reasons = HashSet::new();
        let found = |index, finding| match (finding, policy.mode) {
            (Finding::Adapted(adapted), _) => findings.adapted.push((index, adapted)),
            (Finding::Refused(violation), Mode::Observe) => findings.observed.push(violation.rule),
            (Finding::Refused(violation), Mode::DeadLetter | Mode::Adapt | Mode::Block) => {
                let violation = match findings.letters.last() {
                    Some(last) if Arc::ptr_eq(&last.violation, &violation) => violation,
                    _ => intern(&mut reasons, violation),
                };
                findings.letters.push(PlannedLetter::new(index, violation));
            }
        };
        let source = RequestSource {
            live: LiveSource::new(services, Instant::from_std(self.timing.arrived)),
            driver: self,
            topic,
            needs_settings: batch.needs_settings(),
        };
        Judge::new(&services.gate, source)
            .judge(topic, policy, &batch.records, found)
            .await?;
        self.refuse_unless_adaptable(batch, &mut findings);
        self.sample_lag(batch, policy);
        Ok(findings)
    }

    /// Once a second for each topic, notes when the database committed a batch's last event.
    fn sample_lag(&self, batch: &ProducedBatch, policy: &Policy) {
        let (services, topic, records) =
            (&self.proxy.services, &batch.target.topic, &batch.records);
        self.proxy.metrics.sample_source_time(topic, || {
            let mut latest_first = (0..records.len()).rev().map(|index| records.get(index));
            let record =
                latest_first.find(|it| it.value.is_some_and(|it| it.len() <= MAX_SAMPLE_BYTES))?;
            let schemas = |id, side| {
                services
                    .registry
                    .cached(topic, id, side, Instant::from_std(self.timing.arrived))
            };
            let baselines = services.state.baselines_of(topic).ok()?;
            let judge = services.gate.batch(topic, policy, &baselines, &schemas);
            judge.source_time(&record.into()).committed_ms()
        });
    }
}

/// Shares equal violations, so that a batch of many tiny bad records stays inside its budget.
fn intern(reasons: &mut HashSet<Arc<Violation>>, mut violation: Arc<Violation>) -> Arc<Violation> {
    if reasons.len() >= MAX_REASONS && violation.change.is_none() && !reasons.contains(&violation) {
        let reason = format!(
            "one of very many records of its batch that break the rule {}",
            violation.rule.name()
        );
        violation = Arc::new(Violation {
            rule: violation.rule,
            path: String::new(),
            reason,
            change: None,
        });
    }
    reasons.get(&violation).cloned().unwrap_or_else(|| {
        reasons.insert(violation.clone());
        violation
    })
}
