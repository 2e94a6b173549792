//! The one loop that drives the gate: judge, get what the gate asks for, and judge on from there.
//!
//! The proxy, replay, dry runs and `check` differ only in their [`GateSource`], so they agree on
//! every verdict.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::budget::heavy::compute;
use crate::format::state::StateRecord;
use crate::gate::{
    Adapted, Admission, Event, Gate, Lookup, Pending, Registration, Side, TopicBaselines, Verdict,
    Violation, WrittenSchema,
};
use crate::policy::Policy;
use crate::schema::{Fingerprint, Schema, SchemaId};
use crate::wire::{OwnedRecord, Records};

/// Unknown ids are asked for together, since each takes two answers a moment apart.
const SCHEMAS_AT_ONCE: usize = 1024;

/// Where baselines and schemas come from, and where state records go.
pub trait GateSource {
    type Error;

    fn baselines(&mut self, topic: &str) -> Result<TopicBaselines, Self::Error>;

    /// What is known of an id without waiting.
    fn cached(&self, topic: &str, id: SchemaId, side: Side) -> Lookup;

    /// Turns a schema that the registry holds in quarantine into [`Lookup::Quarantined`].
    fn check_quarantine(&self, _topic: &str, _side: Side, lookup: Lookup) -> Lookup {
        lookup
    }

    /// Answers in the order of `wanted`, and never with `NotAsked`.
    async fn fetch(
        &mut self,
        topic: &str,
        wanted: &[(SchemaId, Side)],
    ) -> Result<Vec<Lookup>, Self::Error>;

    /// Returns once `baselines` shows the record, whether it won or lost.
    async fn append(&mut self, record: &StateRecord) -> Result<(), Self::Error>;

    /// What is known of a written schema without waiting. A source that writes no records has no
    /// need of its id.
    fn registration(&self, _topic: &str, _policy: &Policy, _schema: &Schema) -> Registration {
        Registration::NotAsked
    }

    /// Never answers with `NotAsked`.
    async fn register(
        &mut self,
        _topic: &str,
        _policy: &Policy,
        written: &WrittenSchema,
    ) -> Result<Registration, Self::Error> {
        Ok(Registration::assumed(written))
    }

    /// Approves a change on which a permit has been used, or else withdraws that permit.
    async fn approve(&mut self, change: &Pending) -> Result<(), Self::Error> {
        self.append(&change.approve_by_permit()).await
    }

    /// The latest version of the subject that a change's schema is quarantined from.
    async fn latest_in_subject(&mut self, _: &Pending) -> Result<Option<Schema>, Self::Error> {
        Ok(None)
    }
}

/// What is found of a record that does not pass as it is.
pub enum Finding {
    Adapted(Adapted),
    Refused(Arc<Violation>),
}

/// Records of one topic, in the order in which they are judged.
pub trait Events {
    fn count(&self) -> usize;
    fn len_bytes(&self) -> usize;
    fn event(&self, index: usize) -> Event<'_>;
}

impl Events for Records {
    fn count(&self) -> usize {
        self.len()
    }

    fn len_bytes(&self) -> usize {
        self.len_bytes()
    }

    #[inline(always)]
    fn event(&self, index: usize) -> Event<'_> {
        self.get(index).into()
    }
}

impl Events for [OwnedRecord] {
    fn count(&self) -> usize {
        self.len()
    }

    fn len_bytes(&self) -> usize {
        self.iter().map(OwnedRecord::len_bytes).sum()
    }

    fn event(&self, index: usize) -> Event<'_> {
        (&self[index]).into()
    }
}

enum Need {
    Schemas(Vec<(SchemaId, Side)>),
    StateRecord(StateRecord),
    Registration(WrittenSchema),
    Approval(String),
}

pub struct Judge<'a, S> {
    pub(super) gate: &'a Gate,
    pub source: S,
    /// What has been fetched, which the source's cache could evict before it is used.
    fetched: HashMap<(SchemaId, Side), Lookup>,
    /// An id can mean another schema on another topic.
    fetched_for: String,
}

impl<'a, S: GateSource> Judge<'a, S> {
    pub fn new(gate: &'a Gate, source: S) -> Self {
        Self {
            gate,
            source,
            fetched: HashMap::new(),
            fetched_for: String::new(),
        }
    }

    /// Calls `found` once for each record that does not pass as it is, in order. What becomes of a
    /// refused one under the policy's mode is the caller's to say.
    pub async fn judge(
        &mut self,
        topic: &str,
        policy: &Policy,
        events: &(impl Events + ?Sized),
        mut found: impl FnMut(usize, Finding),
    ) -> Result<(), S::Error> {
        let (mut next, mut registrations) = (0, HashMap::<Fingerprint, Registration>::new());
        let mut has_asked_subject = false;
        loop {
            let baselines = self.source.baselines(topic)?;
            if !has_asked_subject && let Some(change) = self.gate.lacks_baseline(policy, &baselines)
            {
                drop(baselines);
                has_asked_subject = true;
                // Boxed, so that the many batches that never come here do not carry its state.
                Box::pin(self.take_baseline_from_subject(policy, &change)).await?;
                continue;
            }
            let need = compute(events.len_bytes(), || {
                let schemas = |id, side| {
                    self.source
                        .check_quarantine(topic, side, self.lookup(topic, id, side))
                };
                let registered = |schema: &Schema| match registrations.get(&schema.fingerprint()) {
                    Some(answer) => answer.clone(),
                    None => self.source.registration(topic, policy, schema),
                };
                let judge = self.gate.batch(topic, policy, &baselines, &schemas);
                let mut judge = judge.knowing(&registered);
                judge_from(
                    &mut next,
                    events.count(),
                    |index| judge.judge(&events.event(index)),
                    &mut found,
                )
            });
            // The fold would have to copy what is still held.
            drop(baselines);
            let Some(need) = need else { return Ok(()) };
            Box::pin(self.meet(need, topic, policy, &mut registrations)).await?;
        }
    }

    async fn meet(
        &mut self,
        need: Need,
        topic: &str,
        policy: &Policy,
        registrations: &mut HashMap<Fingerprint, Registration>,
    ) -> Result<(), S::Error> {
        match need {
            Need::Schemas(wanted) => self.fetch(topic, wanted).await,
            Need::StateRecord(record) => self.source.append(&record).await,
            Need::Registration(written) => {
                let answer = self.source.register(topic, policy, &written).await?;
                registrations.insert(written.schema.fingerprint(), answer);
                Ok(())
            }
            Need::Approval(id) => {
                let baselines = self.source.baselines(topic)?;
                let change = baselines.pending().iter().find(|it| it.id == id).cloned();
                drop(baselines);
                match change.filter(|it| it.permit.is_some()) {
                    Some(change) => self.source.approve(&change).await,
                    None => Ok(()),
                }
            }
        }
    }

    async fn take_baseline_from_subject(
        &mut self,
        policy: &Policy,
        change: &Pending,
    ) -> Result<(), S::Error> {
        let Some(latest) = self.source.latest_in_subject(change).await? else {
            return Ok(());
        };
        let (topic, side) = (&change.topic, change.side);
        let baselines = self.source.baselines(topic)?;
        let admission = (self.gate.lacks_baseline(policy, &baselines))
            .map(|_| (self.gate).judge_schema(topic, policy, &baselines, side, &latest));
        drop(baselines);
        match admission {
            Some(Admission::Accepted {
                baseline: Some(record),
            }) => self.source.append(&record).await,
            _ => Ok(()),
        }
    }

    pub async fn judge_one(
        &mut self,
        topic: &str,
        policy: &Policy,
        record: &OwnedRecord,
    ) -> Result<Option<Finding>, S::Error> {
        let mut found = None;
        let note = |_, finding| found = Some(finding);
        self.judge(topic, policy, std::slice::from_ref(record), note)
            .await?;
        Ok(found)
    }

    pub(super) fn lookup(&self, topic: &str, id: SchemaId, side: Side) -> Lookup {
        let fetched = self
            .fetched
            .get(&(id, side))
            .filter(|_| self.fetched_for == topic);
        fetched
            .cloned()
            .unwrap_or_else(|| self.source.cached(topic, id, side))
    }

    pub(super) async fn fetch(
        &mut self,
        topic: &str,
        wanted: Vec<(SchemaId, Side)>,
    ) -> Result<(), S::Error> {
        let found = self.source.fetch(topic, &wanted).await?;
        if self.fetched.len() > 2 * SCHEMAS_AT_ONCE || self.fetched_for != topic {
            self.fetched.clear();
            topic.clone_into(&mut self.fetched_for);
        }
        self.fetched.extend(wanted.into_iter().zip(found));
        Ok(())
    }
}

/// Moves `next` past each record that has its verdict, up to `count` or until something is needed.
#[inline(always)]
fn judge_from(
    next: &mut usize,
    count: usize,
    mut verdict_of: impl FnMut(usize) -> Verdict,
    found: &mut impl FnMut(usize, Finding),
) -> Option<Need> {
    let (first, mut wanted) = (*next, HashSet::new());
    for index in first..count {
        match verdict_of(index) {
            Verdict::NeedsSchema(id, side) => {
                wanted.insert((id, side));
                if wanted.len() == SCHEMAS_AT_ONCE {
                    break;
                }
            }
            // An earlier record may yet move the baseline, so this one is judged again.
            _ if !wanted.is_empty() => {}
            Verdict::NeedsStateRecord(record) => return Some(Need::StateRecord(record)),
            Verdict::NeedsRegistration(written) => return Some(Need::Registration(written)),
            Verdict::NeedsApproval(id) => return Some(Need::Approval(id)),
            Verdict::Pass => *next += 1,
            Verdict::Adapted(adapted) => {
                found(index, Finding::Adapted(adapted));
                *next += 1;
            }
            Verdict::Violation(violation) => {
                found(index, Finding::Refused(violation));
                *next += 1;
            }
        }
    }
    (!wanted.is_empty()).then(|| Need::Schemas(wanted.into_iter().collect()))
}
