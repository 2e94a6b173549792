//! Puts each record of a batch to the gate, and fetches or claims what the gate asks for.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::{Attempt, Job, compute};
use crate::changes;
use crate::conversation::{Findings, Letter, Refusal};
use crate::gate::{Claim, Event, Lookup, Side, Verdict, Violation};
use crate::policy::{Mode, Policy};
use crate::proxy::Proxy;
use crate::schema::SchemaId;

/// Unknown ids are asked for together, since each takes two answers a moment apart.
const SCHEMAS_AT_ONCE: usize = 1024;
/// Past this many different reasons in one batch, a record gets the short one for its rule.
const MAX_REASONS: usize = 256;
/// A larger event is not worth reading for its time.
const MAX_SAMPLE_BYTES: usize = 256 << 10;

enum Need {
    Schemas(HashSet<(SchemaId, Side)>),
    Claim(Claim),
}

struct Hearing<'a> {
    job: &'a Job,
    policy: &'a Policy,
    arrived: Instant,
    /// The first record with no verdict yet.
    next: usize,
    /// Schemas fetched for this batch, which the cache could evict before they are used.
    fetched: HashMap<(SchemaId, Side), Lookup>,
    reasons: HashSet<Arc<Violation>>,
    findings: Findings,
}

impl Attempt<'_> {
    pub(super) async fn judge(&mut self, job: &Job, policy: &Policy) -> Result<Findings, Refusal> {
        let (proxy, arrived) = (self.proxy.clone(), self.arrived);
        let findings = Findings {
            topic: job.target.topic.clone(),
            policy: policy.name.as_str().into(),
            ..Findings::default()
        };
        let mut hearing = Hearing {
            job,
            policy,
            arrived,
            next: 0,
            fetched: HashMap::new(),
            reasons: HashSet::new(),
            findings,
        };
        while let Some(need) = compute(job.records.len_bytes(), || hearing.proceed(&proxy)) {
            self.may_proceed()?;
            match need {
                Need::Claim(claim) => {
                    self.confirm_right(&job.target.topic).await?;
                    self.persist("the state topic", || proxy.state.claim(&claim))
                        .await?;
                }
                Need::Schemas(wanted) => {
                    let fetch = async |&(id, side): &(SchemaId, Side)| {
                        proxy
                            .registry
                            .fetch(&job.target.topic, id, side, arrived)
                            .await
                    };
                    let found = self
                        .persist("the schema registry", || {
                            try_join_all(wanted.iter().map(&fetch))
                        })
                        .await?;
                    if hearing.fetched.len() > 2 * SCHEMAS_AT_ONCE {
                        hearing.fetched.clear();
                    }
                    hearing.fetched.extend(wanted.into_iter().zip(found));
                }
            }
        }
        hearing.sample_lag(&proxy);
        Ok(hearing.findings)
    }
}

impl Hearing<'_> {
    /// Once a second for each topic, notes when the database committed a batch's last event.
    fn sample_lag(&self, proxy: &Proxy) {
        let (topic, records) = (&self.job.target.topic, &self.job.records);
        proxy.metrics.sample_source_time(topic, || {
            let mut latest_first = (0..records.len()).rev().map(|index| records.get(index));
            let record =
                latest_first.find(|it| it.value.is_some_and(|it| it.len() <= MAX_SAMPLE_BYTES))?;
            let event = Event {
                key: record.key,
                value: record.value,
                header: &|name| record.headers.last(name),
            };
            let schemas = |id, side| proxy.registry.cached(topic, id, side, self.arrived);
            let ledger = proxy.state.ledger();
            let judge = proxy.gate.batch(topic, self.policy, &ledger, &schemas);
            judge.stamp(&event).committed_ms()
        });
    }

    /// Judges on from `next`, to the end of the batch or until something is needed.
    fn proceed(&mut self, proxy: &Proxy) -> Option<Need> {
        let (fetched, arrived) = (&self.fetched, self.arrived);
        let (topic, ledger) = (&self.job.target.topic, proxy.state.ledger());
        let hold = Cell::new(None);
        let schemas = |id, side| {
            let lookup = fetched.get(&(id, side)).cloned();
            let lookup = lookup.unwrap_or_else(|| proxy.registry.cached(topic, id, side, arrived));
            let shared = (&*proxy.state, &proxy.gate, &*ledger);
            if let Lookup::Found(schema) = &lookup
                && let Some(claim) = changes::hold(shared, topic, self.policy, side, schema)
            {
                hold.set(Some(claim));
                return Lookup::NotAsked;
            }
            lookup
        };
        let mut judge = proxy.gate.batch(topic, self.policy, &ledger, &schemas);
        let mut wanted = HashSet::new();
        for index in self.next..self.job.records.len() {
            let record = self.job.records.get(index);
            match judge.judge(&Event {
                key: record.key,
                value: record.value,
                header: &|name| record.headers.last(name),
            }) {
                Verdict::NeedsSchema(id, side) => {
                    if let Some(claim) = hold.take() {
                        return Some(Need::Claim(claim));
                    }
                    wanted.insert((id, side));
                    if wanted.len() == SCHEMAS_AT_ONCE {
                        break;
                    }
                }
                // An earlier record may yet move the baseline, so this one is judged again.
                _ if !wanted.is_empty() => {}
                Verdict::NeedsClaim(claim) => return Some(Need::Claim(claim)),
                Verdict::Pass => self.next += 1,
                Verdict::Violation(violation) => {
                    match self.policy.mode {
                        Mode::Observe => self.findings.observed.push(violation.rule),
                        Mode::DeadLetter | Mode::Block => {
                            let letters = &mut self.findings.letters;
                            let violation = match letters.last() {
                                Some(last) if Arc::ptr_eq(&last.violation, &violation) => violation,
                                _ => intern(&mut self.reasons, violation),
                            };
                            letters.push(Letter::new(index, violation));
                        }
                    }
                    self.next += 1;
                }
            }
        }
        (!wanted.is_empty()).then_some(Need::Schemas(wanted))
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
