//! Puts stored records to the gate, to be judged or decoded, and gets what the gate asks for.

use std::collections::HashMap;

use serde_json::Value;
use tokio::time::Instant;

use super::letter::Content;
use super::survey::Fate;
use super::{Parts, ReplayError};
use crate::gate::{Claim, Lookup, Shown, Side, Verdict};
use crate::policy::{Mode, Policy};
use crate::schema::SchemaId;

const REMEMBERED_SCHEMAS: usize = 1024;

/// What keeps a record waiting, or `None` if it passes.
pub type Finding = Option<Fate>;

enum Need {
    Schema(SchemaId, Side),
    Claim(Claim),
}

pub struct Hearing<'a> {
    parts: Parts<'a>,
    began: Instant,
    /// The topic that `schemas` were fetched for. An id can mean another schema on the next.
    topic: String,
    schemas: HashMap<(SchemaId, Side), Lookup>,
}

impl<'a> Hearing<'a> {
    pub fn new(parts: Parts<'a>) -> Self {
        Self {
            parts,
            began: Instant::now(),
            topic: String::new(),
            schemas: HashMap::new(),
        }
    }

    /// Judges records as a sidecar would now. A dry run moves no baseline and opens no change.
    pub async fn judge(
        &mut self,
        topic: &str,
        records: &[Content],
        is_dry_run: bool,
    ) -> Result<Vec<Finding>, ReplayError> {
        let policy = self.parts.policies.read().governing(topic);
        let Some(policy) = policy.filter(|policy| policy.mode != Mode::Observe) else {
            return Ok(vec![None; records.len()]);
        };
        let mut findings = Vec::with_capacity(records.len());
        while let Some(need) = self.proceed(topic, &policy, records, &mut findings) {
            match need {
                Need::Schema(id, side) => self.fetch(topic, id, side).await?,
                Need::Claim(claim) if is_dry_run => findings.push(foresee(&claim)),
                Need::Claim(claim) => self.parts.state.claim(&claim).await?,
            }
        }
        Ok(findings)
    }

    /// Judges on from the first record with no finding, until something is needed.
    fn proceed(
        &self,
        topic: &str,
        policy: &Policy,
        records: &[Content],
        findings: &mut Vec<Finding>,
    ) -> Option<Need> {
        let (ledger, schemas) = (self.parts.state.ledger(), |id, side| {
            self.lookup(topic, id, side)
        });
        let mut judge = self.parts.gate.batch(topic, policy, &ledger, &schemas);
        for record in &records[findings.len()..] {
            findings.push(match record.as_event(|event| judge.judge(event)) {
                Verdict::Pass => None,
                Verdict::Violation(found) => {
                    Some(Fate::Left(found.rule.name(), found.reason.clone().into()))
                }
                Verdict::NeedsSchema(id, side) => return Some(Need::Schema(id, side)),
                Verdict::NeedsClaim(claim) => return Some(Need::Claim(claim)),
            });
        }
        None
    }

    /// A key or value as JSON. `None` if it is in no format that can be read.
    pub async fn decode(
        &mut self,
        topic: &str,
        record: &Content,
        side: Side,
    ) -> Result<Option<Value>, ReplayError> {
        loop {
            match self.show(topic, record, side) {
                Shown::Json(value) => return Ok(Some(value)),
                Shown::NeedsSchema(id) => self.fetch(topic, id, side).await?,
                Shown::Bytes => return Ok(None),
            }
        }
    }

    fn show(&self, topic: &str, record: &Content, side: Side) -> Shown {
        let policy = self
            .parts
            .policies
            .read()
            .governing(topic)
            .unwrap_or_default();
        let schemas = |id, side| self.lookup(topic, id, side);
        record.as_event(|event| self.parts.gate.show(event, side, policy.framing, &schemas))
    }

    fn lookup(&self, topic: &str, id: SchemaId, side: Side) -> Lookup {
        let known = self
            .schemas
            .get(&(id, side))
            .filter(|_| self.topic == topic);
        known.cloned().unwrap_or(Lookup::NotAsked)
    }

    async fn fetch(&mut self, topic: &str, id: SchemaId, side: Side) -> Result<(), ReplayError> {
        let lookup = self
            .parts
            .registry
            .fetch(topic, id, side, self.began)
            .await?;
        if self.schemas.len() == REMEMBERED_SCHEMAS || self.topic != topic {
            self.topic = topic.to_owned();
            self.schemas.clear();
        }
        self.schemas.insert((id, side), lookup);
        Ok(())
    }
}

/// The finding that would follow a claim: it either moves a baseline or opens a change.
fn foresee(claim: &Claim) -> Finding {
    let reason = "its schema is refused, and a replay would open a pending change for it";
    (claim.kind == "change").then(|| Fate::Left("new-change", reason.into()))
}
