//! The schemas that each source table of a topic has had, in source order.

use std::cmp::Ordering::{self, Greater, Less};
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::cdc::{Origin, Source, SourceInfo};
use crate::schema::{Definition, Fingerprint};

/// An event from before a table's last few schemas is history, if the topic ever accepted its own.
const MAX_SCHEMAS: usize = 4;

/// An accepted schema. All who keep it share its text.
#[derive(Clone)]
pub struct Kept {
    pub fingerprint: Fingerprint,
    pub definition: Arc<Definition>,
}

impl From<Definition> for Kept {
    fn from(definition: Definition) -> Self {
        Self {
            fingerprint: definition.fingerprint(),
            definition: definition.into(),
        }
    }
}

impl Kept {
    pub fn as_ref(&self) -> (Fingerprint, &Definition) {
        (self.fingerprint, &self.definition)
    }
}

#[derive(Clone)]
pub struct TableSchema {
    pub schema: Kept,
    /// The baseline's revision at which it was accepted. Those of one table never go down.
    pub revision: u64,
    /// The first event that was seen under it. Another partition may yet bring an earlier one.
    pub first: Source,
    pub is_from_snapshot: bool,
    /// The JSON that `first` was made from, which takes less room than its parsed form.
    source: Box<str>,
}

impl TableSchema {
    pub fn new(schema: Kept, revision: u64, first: &SourceInfo, is_from_snapshot: bool) -> Self {
        Self {
            schema,
            revision,
            first: first.source(),
            is_from_snapshot,
            source: serde_json::to_string(first).unwrap_or_default().into(),
        }
    }

    pub fn source(&self) -> SourceInfo {
        serde_json::from_str(&self.source).unwrap_or_default()
    }
}

#[derive(Clone, Default)]
struct Table {
    /// How many schemas it has been given.
    revision: u64,
    /// Oldest first, and never empty.
    schemas: Box<[TableSchema]>,
}

/// Events that name no table count as one table's. Any table starts from that one's schemas, since
/// the records of earlier releases name none.
#[derive(Clone, Default)]
pub struct Tables {
    /// Most topics have one table, and a map has room for several. So its entries are kept small.
    by_origin: HashMap<Box<Origin>, Table>,
    /// The sum of their revisions.
    pub revisions: u64,
}

impl Tables {
    pub fn len(&self) -> usize {
        self.by_origin.len()
    }

    /// Zero for a table that is new to the topic.
    pub fn revision(&self, table: &Origin) -> u64 {
        self.by_origin.get(table).map_or(0, |it| it.revision)
    }

    pub fn schemas(&self, table: &Origin) -> &[TableSchema] {
        let found = (self.by_origin.get(table)).or_else(|| self.by_origin.get(&Origin::default()));
        found.map_or(&[], |it| &it.schemas)
    }

    pub fn is_at(&self, table: &Origin, fingerprint: Fingerprint) -> bool {
        let last = self.by_origin.get(table).and_then(|it| it.schemas.last());
        last.is_some_and(|it| it.schema.fingerprint == fingerprint)
    }

    pub fn named(&self) -> impl Iterator<Item = &Origin> {
        let all = self.by_origin.keys().map(Box::as_ref);
        all.filter(|it| **it != Origin::default())
    }

    /// Whether a router may bring several tables to the topic.
    pub fn are_routed(&self, topic: &str) -> bool {
        self.named().any(|it| !it.has_own_topic(topic))
    }

    /// Whether the topic has just one table, and this is its latest schema.
    pub fn is_only_one_at(&self, topic: &str, fingerprint: Fingerprint) -> bool {
        let mut named = self.named();
        match (named.next(), named.next()) {
            (None, _) => self.is_at(&Origin::default(), fingerprint),
            (Some(only), None) => only.has_own_topic(topic) && self.is_at(only, fingerprint),
            _ => false,
        }
    }

    /// Puts a schema in front of the table's last `later` ones.
    pub fn insert(&mut self, table: Origin, mut new: TableSchema, later: usize) {
        let mut schemas = self.schemas(&table).to_vec();
        let at = schemas.len().saturating_sub(later);
        let previous = schemas[..at].last();
        new.revision = new.revision.max(previous.map_or(0, |it| it.revision));
        if previous.is_none_or(|it| it.schema.fingerprint != new.schema.fingerprint) {
            for later in &mut schemas[at..] {
                later.revision = later.revision.max(new.revision);
            }
            schemas.insert(at, new);
            schemas.drain(..schemas.len().saturating_sub(MAX_SCHEMAS));
        }
        let revision = self.revision(&table) + 1;
        self.set(table, revision, schemas);
    }

    pub fn set(&mut self, table: Origin, revision: u64, schemas: Vec<TableSchema>) {
        self.remove(&table);
        self.revisions = self.revisions.saturating_add(revision);
        let schemas = schemas.into();
        (self.by_origin).insert(table.into(), Table { revision, schemas });
    }

    /// Each table with its revision and its schemas, in the order of their names.
    pub fn all(&self) -> Vec<(&Origin, u64, &[TableSchema])> {
        let all = self.by_origin.iter();
        let mut all = Vec::from_iter(all.map(|(name, it)| (&**name, it.revision, &*it.schemas)));
        all.sort_unstable_by_key(|(name, ..)| *name);
        all
    }

    pub fn remove(&mut self, table: &Origin) {
        let revision = self.by_origin.remove(table).map_or(0, |it| it.revision);
        self.revisions = self.revisions.saturating_sub(revision);
    }

    /// Gives each table a schema that has learned more in place of the one it was.
    pub fn replace(&mut self, old: Fingerprint, new: &Kept) {
        let all = self.by_origin.values_mut().flat_map(|it| &mut it.schemas);
        for kept in all.filter(|it| it.schema.fingerprint == old) {
            kept.schema = new.clone();
        }
    }

    /// How many of its table's schemas can have begun before an event. That is one number unless
    /// there is a tie, or a doubt.
    pub fn rank(&self, table: &Origin, event: &Source) -> RangeInclusive<usize> {
        let schemas = self.schemas(table);
        let order_to = |at: usize| {
            let first = &schemas[at].first;
            let is_lower = |it: &TableSchema| first.order_by_position(&it.first) == Some(Less);
            // The log was numbered anew before this schema, so a higher position may be older.
            match schemas[..at].iter().any(is_lower) && order(first, event).is_none() {
                true => None,
                false => order(event, first),
            }
        };
        let after_last = |holds: fn(Option<Ordering>) -> bool| {
            let found = (0..schemas.len()).rposition(|at| holds(order_to(at)));
            found.map_or(0, |at| at + 1)
        };
        after_last(|it| it == Some(Greater))..=after_last(|it| it != Some(Less))
    }
}

/// Positions decide, and clocks only where those are not of one log. An earlier position at a later
/// time stays in doubt: the clock may have been set back, or the log numbered anew.
pub fn order(event: &Source, other: &Source) -> Option<Ordering> {
    let by_clock = (event.time_ms().zip(other.time_ms())).map(|(ours, theirs)| ours.cmp(&theirs));
    match event.order_by_position(other) {
        Some(Less) if by_clock == Some(Greater) => None,
        by_position => by_position.or(by_clock),
    }
}
