//! The gate: a record, its topic's policy and the ledger go in, and a verdict comes out.
//!
//! Nothing here waits. Where a verdict needs a schema or a write to the state topic, the gate says
//! so, and the caller judges the record again once that is done. A claim that has been applied,
//! won or lost, is never asked for again.

mod cache;
mod changes;
mod claim;
pub mod dump;
mod framing;
mod learning;
mod ledger;
mod reader;
mod reason;
mod show;
mod standing;
#[cfg(test)]
mod tests;
mod usual;

use std::sync::Arc;

pub use changes::Admission;
pub use claim::Claim;
pub use ledger::{Ledger, Pending};
pub use show::Shown;

pub use crate::policy::{Rule, Side};

use crate::cdc::{self, Stamp};
use crate::policy::{Expected, Policy};
use crate::schema::{
    Change, Definition, Fingerprint, Format, MAX_SCHEMA_BYTES, Registered, Schema, SchemaId,
    Selector,
};
use cache::Cache;
use ledger::Lineage;
use reader::{Known, Reader, Stop};
use standing::{Outcome, Standing, Topic};
use usual::Usual;

/// For a gate that is no sidecar's, and so has no share of a budget.
const DEFAULT_CACHE_BYTES: usize = 16 << 20;

#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Violation {
    pub rule: Rule,
    /// The column or the place in the payload; empty when it is the record as a whole.
    pub path: String,
    pub reason: String,
    /// The id of the pending change whose approval lets the record pass.
    pub change: Option<String>,
}

/// What the caller knows of a schema id.
#[derive(Clone, Debug)]
pub enum Lookup {
    Found(Arc<Registered>),
    /// The registry said so twice, a moment apart.
    Unknown,
    NoRegistry,
    NotAsked,
}

pub struct Event<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The last header of a name.
    pub header: &'a dyn Fn(&str) -> Option<&'a [u8]>,
}

#[derive(Clone, PartialEq, Debug)]
pub enum Verdict {
    Pass,
    Violation(Arc<Violation>),
    /// The caller fetches this and asks again; a registry outage is not the record's fault.
    NeedsSchema(SchemaId, Side),
    /// The caller writes this to the state topic, waits for the ledger to have it, and asks again.
    NeedsClaim(Claim),
}

/// Holds what is worth keeping between batches. No verdict depends on what is cached.
pub struct Gate {
    embedded: Cache<Box<[u8]>, Arc<Schema>>,
    learned: Cache<String, Arc<Schema>>,
    messages: Cache<(Fingerprint, String), Arc<Schema>>,
    diffs: Cache<(Fingerprint, Fingerprint), Arc<[Change]>>,
}

impl Default for Gate {
    fn default() -> Self {
        Self::new(DEFAULT_CACHE_BYTES)
    }
}

impl Gate {
    /// Baselines take none of the caches' room: see [`Usual`].
    pub fn new(cache_bytes: usize) -> Self {
        Self {
            embedded: Cache::new(cache_bytes / 8 * 3),
            learned: Cache::new(cache_bytes / 4),
            messages: Cache::new(cache_bytes / 4),
            diffs: Cache::new(cache_bytes / 8),
        }
    }

    /// Starts on records of one topic. The policy's mode is the caller's to act on.
    pub fn batch<'a>(
        &'a self,
        topic: &'a str,
        policy: &'a Policy,
        ledger: &'a Ledger,
        schemas: &'a dyn Fn(SchemaId, Side) -> Lookup,
    ) -> Judge<'a> {
        let topic = self.topic(topic, policy, ledger);
        let [key, value] = [Side::Key, Side::Value].map(|side| Reader::new(side, topic, schemas));
        let usual = Usual::of(topic);
        Judge {
            topic,
            usual,
            key,
            value,
        }
    }

    fn topic<'a>(&'a self, name: &'a str, policy: &'a Policy, ledger: &'a Ledger) -> Topic<'a> {
        Topic {
            gate: self,
            name,
            policy,
            history: ledger.history(name),
            waiting_bytes_in_all: ledger.waiting_bytes,
        }
    }

    fn cached_embedded(&self, text: &[u8]) -> Option<Arc<Schema>> {
        self.embedded.get(text)
    }

    /// Compiles the schema of a Connect JSON record, which must be well-formed JSON.
    fn embedded(&self, text: &[u8]) -> Arc<Schema> {
        self.cached_embedded(text).unwrap_or_else(|| {
            // One byte past the limit is enough for the schema to be refused.
            let kept = String::from_utf8_lossy(&text[..text.len().min(MAX_SCHEMA_BYTES + 1)]);
            let schema = Arc::new(Schema::new(Definition::new(
                Format::ConnectJson,
                kept.into(),
            )));
            if text.len() <= MAX_SCHEMA_BYTES {
                self.embedded.insert(
                    text.into(),
                    Arc::clone(&schema),
                    text.len() + schema.weight_bytes(),
                );
            }
            schema
        })
    }

    /// Compiles columns learned from plain JSON.
    fn learned(&self, definition: &Definition) -> Arc<Schema> {
        self.learned.get(&definition.text).unwrap_or_else(|| {
            let schema = Arc::new(Schema::new(definition.clone()));
            let weight = definition.text.len() + schema.weight_bytes();
            self.learned
                .insert(definition.text.clone(), Arc::clone(&schema), weight);
            schema
        })
    }

    /// Compiles the message that a record selects from a Protobuf file.
    fn message(&self, file: &Arc<Schema>, selector: &Selector) -> Option<Arc<Schema>> {
        let outline = file.outline()?;
        match outline.select(selector)? {
            name if Some(name) == outline.first() => Some(Arc::clone(file)),
            name => Some(self.later_message(file, name)),
        }
    }

    fn later_message(&self, file: &Schema, name: &str) -> Arc<Schema> {
        let key = (file.fingerprint(), name.to_owned());
        self.messages.get(&key).unwrap_or_else(|| {
            let message = Some(name.to_owned());
            let schema = Arc::new(Schema::new(Definition {
                message,
                ..file.definition().clone()
            }));
            self.messages
                .insert(key, Arc::clone(&schema), name.len() + schema.weight_bytes());
            schema
        })
    }

    /// The changes from a baseline to `schema`.
    fn changes(&self, lineage: &Lineage, schema: &Schema) -> Arc<[Change]> {
        self.diff((lineage.baseline.fingerprint, schema.fingerprint()), || {
            cdc::changes(&Schema::new(lineage.definition.clone()), schema)
        })
    }

    /// The changes from `schema` to a baseline.
    fn changes_back(&self, lineage: &Lineage, schema: &Schema) -> Arc<[Change]> {
        self.diff((schema.fingerprint(), lineage.baseline.fingerprint), || {
            cdc::changes(schema, &Schema::new(lineage.definition.clone()))
        })
    }

    fn diff(
        &self,
        pair: (Fingerprint, Fingerprint),
        compare: impl FnOnce() -> Vec<Change>,
    ) -> Arc<[Change]> {
        self.diffs.get(&pair).unwrap_or_else(|| {
            let changes: Arc<[Change]> = compare().into();
            let weight = changes
                .iter()
                .map(|c| size_of::<Change>() + c.path.len() + c.what.len());
            self.diffs.insert(pair, Arc::clone(&changes), weight.sum());
            changes
        })
    }
}

/// Judges the records of one topic against the ledger as it stands.
pub struct Judge<'a> {
    topic: Topic<'a>,
    usual: Option<Usual<'a>>,
    key: Reader<'a>,
    value: Reader<'a>,
}

impl Judge<'_> {
    /// When an event happened, as far as can be told with the schemas at hand.
    pub fn stamp(&self, event: &Event<'_>) -> Stamp {
        let Topic { gate, policy, .. } = self.topic;
        let usual = self.usual.as_ref().and_then(|it| it.stamp(event));
        usual.unwrap_or_else(|| gate.stamp(event, policy.framing, self.value.schemas))
    }

    pub fn judge(&mut self, event: &Event<'_>) -> Verdict {
        let policy = self.topic.policy;
        if policy.format == Expected::Bytes
            || self.usual.as_ref().is_some_and(|it| it.passes(event))
        {
            return Verdict::Pass;
        }
        let unless_allowed = |side, stop| match stop {
            Stop::Invalid(violation) if policy.allows(violation.rule) => Ok(None),
            Stop::Invalid(violation) => Err(Verdict::Violation(violation.into())),
            Stop::NeedsSchema(id) => Err(Verdict::NeedsSchema(id, side)),
        };

        let read = self.value.value(event);
        let value = match read.or_else(|stop| unless_allowed(Side::Value, stop)) {
            Ok(payload) => payload.zip(self.value.last.as_ref()),
            Err(verdict) => return verdict,
        };
        let value_schema = value.map(|(_, known)| &*known.schema);
        let read = self.key.key(event, &self.value, value_schema);
        let key = match read.or_else(|stop| unless_allowed(Side::Key, stop)) {
            Ok(payload) => payload.and(self.key.last.as_ref()),
            Err(verdict) => return verdict,
        };

        let sides = [
            (Side::Key, key),
            (Side::Value, value.map(|(_, known)| known)),
        ];
        let all = |holds: fn(&Standing) -> bool| {
            let mut known = sides.iter().filter_map(|(_, known)| *known);
            known.all(|known| holds(&known.standing))
        };
        if all(|standing| matches!(standing.outcome, Outcome::Pass)) {
            return Verdict::Pass;
        }
        let stamp = match value {
            Some((payload, known)) if !all(Standing::is_settled) => {
                Stamp::read(|path| known.schema.leaf(payload, path))
            }
            _ => Stamp::default(),
        };
        decide(&self.topic, sides, stamp)
    }
}

/// Settles a record whose key and value are both valid. If either is refused, neither moves.
fn decide(topic: &Topic<'_>, sides: [(Side, Option<&Known>); 2], stamp: Stamp) -> Verdict {
    let outcomes = || {
        let known = sides
            .iter()
            .filter_map(|(side, known)| Some((*side, (*known)?)));
        known.map(|(side, known)| (side, &known.schema, known.standing.for_event(stamp)))
    };
    let mut refused = None;
    for (side, schema, outcome) in outcomes() {
        match outcome {
            Outcome::Open(_) => {
                return Verdict::NeedsClaim(topic.open_change(side, schema, stamp, None));
            }
            Outcome::Refuse(violation) => refused = refused.or(Some(violation)),
            Outcome::Pass | Outcome::Move | Outcome::Date => {}
        }
    }
    if let Some(violation) = refused {
        return Verdict::Violation(Arc::clone(violation));
    }
    let moving =
        outcomes().filter(|(_, _, outcome)| matches!(outcome, Outcome::Move | Outcome::Date));
    let moves: Vec<_> = moving
        .map(|(side, schema, _)| topic.move_to(side, schema))
        .collect();
    match moves.is_empty() {
        true => Verdict::Pass,
        false => Verdict::NeedsClaim(topic.move_baselines(moves, stamp)),
    }
}
