//! The gate: a record, its topic's policy and its baselines go in, and a verdict comes out.
//!
//! Nothing here waits. Where a verdict needs a schema or a write to the state topic, the gate says
//! so, and the caller judges the record again once that is done. A state record that has been
//! applied, won or lost, is never asked for again.

mod baselines;
mod cache;
mod changes;
mod fast_path;
mod framing;
mod key_form;
mod learning;
mod reader;
mod reason;
mod show;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::baselines::BaselineHistory;
pub use self::baselines::{Baselines, Pending, TopicBaselines};
use self::cache::Cache;
pub use self::changes::Admission;
use self::fast_path::FastPath;
pub use self::key_form::KeyForm;
use self::reader::{Known, PayloadReader, Stop};
pub use self::show::{Payload, Shown};
use self::status::{Action, SchemaStatus, TopicRules};
use crate::cdc::{self, SourceTime};
use crate::format::state::StateRecord;
use crate::policy::{Expected, Policy};
pub use crate::policy::{Rule, Side, Violation};
use crate::schema::{
    Change, Definition, Fingerprint, Format, MAX_SCHEMA_BYTES, Registered, Schema, SchemaId,
    Selector,
};
use crate::wire::{Headers, OwnedRecord, Record};

/// For a gate that is no sidecar's, and so has no share of a budget.
const DEFAULT_CACHE_BYTES: usize = 16 << 20;

/// What the caller knows of a schema id.
#[derive(Clone, Debug)]
pub enum Lookup {
    Found(Arc<Registered>),
    /// Found, but the registry refused it for this reason under a subject that names no topic. Its
    /// first record shows the topic and the side, and so opens the pending change that holds it.
    Quarantined(Arc<Registered>, String),
    /// The registry said so twice, a moment apart.
    Unknown,
    NoRegistry,
    NotAsked,
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

impl<'a> From<Record<'a>> for Event<'a> {
    #[inline]
    fn from(
        Record {
            key,
            value,
            headers,
            ..
        }: Record<'a>,
    ) -> Self {
        Self {
            key,
            value,
            headers,
        }
    }
}

impl<'a> From<&'a OwnedRecord> for Event<'a> {
    fn from(record: &'a OwnedRecord) -> Self {
        Self {
            key: record.key.as_deref(),
            value: record.value.as_deref(),
            headers: record.headers.view(),
        }
    }
}

#[derive(Clone, PartialEq, Debug)]
pub enum Verdict {
    Pass,
    Violation(Arc<Violation>),
    /// The caller fetches this and asks again; a registry outage is not the record's fault.
    NeedsSchema(SchemaId, Side),
    /// The caller writes this to the state topic, waits for the fold to have it, and asks again.
    NeedsStateRecord(StateRecord),
}

/// Holds what is worth keeping between batches. No verdict depends on what is cached.
pub struct Gate {
    embedded: Cache<Box<[u8]>, Arc<Schema>>,
    learned: Cache<String, Arc<Schema>>,
    messages: Cache<(Fingerprint, bool, String), Arc<Schema>>,
    diffs: Cache<(Fingerprint, Fingerprint), Arc<[Change]>>,
}

impl Default for Gate {
    fn default() -> Self {
        Self::new(DEFAULT_CACHE_BYTES)
    }
}

impl Gate {
    /// Baselines take none of the caches' room: see [`FastPath`].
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
        baselines: &'a TopicBaselines,
        schemas: &'a dyn Fn(SchemaId, Side) -> Lookup,
    ) -> BatchJudge<'a> {
        let topic = self.topic(topic, policy, baselines);
        let [key, value] =
            [Side::Key, Side::Value].map(|side| PayloadReader::new(side, topic, schemas));
        let fast_path = FastPath::of(topic);
        BatchJudge {
            topic,
            fast_path,
            key,
            value,
        }
    }

    fn topic<'a>(
        &'a self,
        name: &'a str,
        policy: &'a Policy,
        baselines: &'a TopicBaselines,
    ) -> TopicRules<'a> {
        TopicRules {
            gate: self,
            name,
            policy,
            schemas: &baselines.schemas,
            waiting_bytes_in_all: baselines.waiting_bytes_in_all,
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
        let key = (
            file.fingerprint(),
            file.definition().is_opaque,
            name.to_owned(),
        );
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
    fn changes(&self, history: &BaselineHistory, schema: &Schema) -> Arc<[Change]> {
        self.diff((history.baseline.fingerprint, schema.fingerprint()), || {
            cdc::changes(&Schema::new(history.definition.clone()), schema)
        })
    }

    /// The changes from `schema` to a baseline.
    fn changes_back(&self, history: &BaselineHistory, schema: &Schema) -> Arc<[Change]> {
        self.diff((schema.fingerprint(), history.baseline.fingerprint), || {
            cdc::changes(schema, &Schema::new(history.definition.clone()))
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

/// Judges the records of one topic against its baselines as they stand.
pub struct BatchJudge<'a> {
    topic: TopicRules<'a>,
    fast_path: Option<FastPath<'a>>,
    key: PayloadReader<'a>,
    value: PayloadReader<'a>,
}

impl BatchJudge<'_> {
    /// When an event happened, as far as can be told with the schemas at hand.
    pub fn source_time(&self, event: &Event<'_>) -> SourceTime {
        let TopicRules { gate, policy, .. } = self.topic;
        let fast_path = self.fast_path.as_ref().and_then(|it| it.source_time(event));
        fast_path.unwrap_or_else(|| gate.source_time(event, policy.framing, self.value.schemas))
    }

    pub fn judge(&mut self, event: &Event<'_>) -> Verdict {
        let policy = self.topic.policy;
        if policy.format == Expected::Bytes
            || self.fast_path.as_ref().is_some_and(|it| it.passes(event))
        {
            return Verdict::Pass;
        }
        let unless_allowed = |side, stop| match stop {
            Stop::Invalid(violation) if policy.allows(violation.rule) => Ok(None),
            Stop::Invalid(violation) => Err(Verdict::Violation(
                framing::with_advice(*violation, policy.framing, side, event).into(),
            )),
            Stop::NeedsSchema(id) => Err(Verdict::NeedsSchema(id, side)),
            Stop::NeedsStateRecord(record) => Err(Verdict::NeedsStateRecord(*record)),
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
        let all = |holds: fn(&SchemaStatus) -> bool| {
            let mut known = sides.iter().filter_map(|(_, known)| *known);
            known.all(|known| holds(&known.status))
        };
        if all(|status| matches!(status.action, Action::Pass)) {
            return Verdict::Pass;
        }
        let source_time = match value {
            Some((payload, known)) if !all(SchemaStatus::is_settled) => {
                SourceTime::read(|path| known.schema.leaf(payload, path))
            }
            _ => SourceTime::default(),
        };
        decide(&self.topic, sides, source_time)
    }
}

/// Settles a record whose key and value are both valid. If either is refused, neither moves.
fn decide(
    topic: &TopicRules<'_>,
    sides: [(Side, Option<&Known>); 2],
    source_time: SourceTime,
) -> Verdict {
    let actions = || {
        let known = sides
            .iter()
            .filter_map(|(side, known)| Some((*side, (*known)?)));
        known.map(|(side, known)| (side, &known.schema, known.status.for_event(source_time)))
    };
    let mut refused = None;
    for (side, schema, action) in actions() {
        match action {
            Action::OpenChange(_) => {
                return Verdict::NeedsStateRecord(topic.open_change(
                    side,
                    schema,
                    source_time,
                    None,
                ));
            }
            Action::Refuse(violation) => refused = refused.or(Some(violation)),
            Action::Pass | Action::AdvanceBaseline | Action::RecordFirstEvent => {}
        }
    }
    if let Some(violation) = refused {
        return Verdict::Violation(Arc::clone(violation));
    }
    let moving = actions().filter(|(_, _, action)| {
        matches!(action, Action::AdvanceBaseline | Action::RecordFirstEvent)
    });
    let moves: Vec<_> = moving
        .map(|(side, schema, _)| topic.move_to(side, schema))
        .collect();
    match moves.is_empty() {
        true => Verdict::Pass,
        false => Verdict::NeedsStateRecord(topic.move_baselines(moves, source_time)),
    }
}
