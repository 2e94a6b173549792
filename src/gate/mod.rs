//! The gate: a record, its topic's policy and its baselines go in, and a verdict comes out.
//!
//! Nothing here waits. Where a verdict needs the registry or a write to the state topic, the gate says
//! so, and the caller judges the record again once that is done. A state record that has been
//! applied, won or lost, is never asked for again.

mod adaptations;
mod adapting;
mod admission;
mod assessment;
mod baselines;
mod batch;
mod cache;
mod changes;
mod comparison;
mod decision;
mod fast_path;
mod framing;
mod history;
mod key_form;
mod known;
mod learning;
mod permits;
mod reader;
mod reason;
mod rewrite;
mod show;
mod status;
mod tables;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::adaptations::{AdaptationKey, Attempt};
pub use self::admission::Admission;
pub use self::assessment::{Assessed, Assessment, Effect};
pub use self::baselines::{Baselines, Pending, TopicBaselines};
pub use self::batch::BatchJudge;
use self::cache::Cache;
pub use self::decision::is_of_new_columns;
pub use self::key_form::KeyForm;
pub use self::permits::covers;
pub use self::rewrite::{ADAPTED_HEADER, Adapted};
pub use self::show::{Payload, Shown};
pub use self::status::MAX_BASELINES;
use self::status::TopicRules;
use self::tables::Kept;
pub use self::tables::order as source_order;
use crate::cdc;
use crate::format::state::StateRecord;
use crate::policy::Policy;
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

/// A schema that adapted records are written under, which consumers must be able to look up.
#[derive(Clone, PartialEq, Debug)]
pub struct WrittenSchema {
    pub schema: Arc<Schema>,
    /// The schema that it stands in for, whose subject it belongs under.
    pub source: Fingerprint,
    pub source_id: SchemaId,
}

/// What the caller knows of a [`WrittenSchema`].
#[derive(Clone)]
pub enum Registration {
    /// Its id, and the schema as the registry serves it.
    Done(u32, Arc<Registered>),
    Refused(Arc<str>),
    NotAsked,
}

impl Registration {
    /// For a caller that only asks for verdicts, and writes no record under the id.
    pub fn assumed(written: &WrittenSchema) -> Self {
        Self::Done(0, written.schema.clone())
    }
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
    /// It passes once it is rewritten.
    Adapted(Adapted),
    Violation(Arc<Violation>),
    /// The caller fetches this and asks again; a registry outage is not the record's fault.
    NeedsSchema(SchemaId, Side),
    /// The caller writes this to the state topic, waits for the fold to have it, and asks again.
    NeedsStateRecord(StateRecord),
    /// The caller registers this, and asks again.
    NeedsRegistration(WrittenSchema),
    /// A permit has been used on the change of this id. The caller approves it, or withdraws the
    /// permit, and asks again.
    NeedsApproval(String),
}

/// Holds what is worth keeping between batches. No verdict depends on what is cached.
pub struct Gate {
    embedded: Cache<Box<[u8]>, Arc<Schema>>,
    learned: Cache<String, Arc<Schema>>,
    messages: Cache<(Fingerprint, bool, String), Arc<Schema>>,
    diffs: Cache<(Fingerprint, Fingerprint), Arc<[Change]>>,
    adaptations: Cache<AdaptationKey, Attempt>,
}

impl Default for Gate {
    fn default() -> Self {
        Self::new(DEFAULT_CACHE_BYTES)
    }
}

impl Gate {
    /// Baselines take none of the caches' room: see `fast_path`.
    pub fn new(cache_bytes: usize) -> Self {
        Self {
            embedded: Cache::new(cache_bytes / 8 * 3),
            learned: Cache::new(cache_bytes / 4),
            messages: Cache::new(cache_bytes / 4),
            diffs: Cache::new(cache_bytes / 8),
            // On top of the rest, so that topics that do not adapt give up no room.
            adaptations: Cache::new(cache_bytes / 4),
        }
    }

    /// Starts on records of one topic. Any mode of the policy but `adapt` is the caller's to act on.
    pub fn batch<'a>(
        &'a self,
        topic: &'a str,
        policy: &'a Policy,
        baselines: &'a TopicBaselines,
        schemas: &'a dyn Fn(SchemaId, Side) -> Lookup,
    ) -> BatchJudge<'a> {
        BatchJudge::new(self.topic(topic, policy, baselines), schemas)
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

    /// The changes from a schema that was accepted to `schema`.
    fn changes(&self, old: &Kept, schema: &Schema) -> Arc<[Change]> {
        self.diff(old.as_ref(), (schema.fingerprint(), schema.definition()))
    }

    fn diff(
        &self,
        old: (Fingerprint, &Definition),
        new: (Fingerprint, &Definition),
    ) -> Arc<[Change]> {
        let pair = (old.0, new.0);
        self.diffs.get(&pair).unwrap_or_else(|| {
            let [old, new] = [old.1, new.1].map(|it| Schema::new(it.clone()));
            let changes: Arc<[Change]> = cdc::changes(&old, &new).into();
            let weight = changes
                .iter()
                .map(|c| size_of::<Change>() + c.path.len() + c.what.len());
            self.diffs.insert(pair, Arc::clone(&changes), weight.sum());
            changes
        })
    }
}
