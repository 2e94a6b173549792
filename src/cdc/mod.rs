//! Debezium's envelope: which part of a schema is the table's, and where and when an event happened.
//!
//! Only the row is the user's contract. The rest of the envelope changes with Debezium's version
//! and settings, and is never held against an event.

mod connect_schema;
mod gtids;
mod modes;
mod properties;
mod row_event;
mod signal;
mod source;
mod sql;
mod table;
mod types;

pub use self::connect_schema::{
    ColumnDefault, ConnectField, ConnectType, Converter, older_type_of, types_of,
};
pub use self::gtids::GtidSet;
pub use self::modes::{
    BigintUnsignedMode, BinaryMode, DecimalMode, HstoreMode, IntervalMode, Modes, TimeMode,
};
pub use self::properties::Properties;
pub use self::row_event::{Content, Fields, Op, Origin, RowEvent, delete_of};
pub use self::signal::snapshot_signal;
pub use self::source::{LogEnd, Source, SourceTable};
pub use self::table::{Column, Engine, SqlType, Table, TableName, adjusted_name};
pub use self::types::Codec;
use crate::schema::{
    Change, ChangeKind, Fault, Format, Kind, Leaf, Model, Schema, Slot, around_rows, diff, json,
};

/// The default of `topic.heartbeat.prefix`.
pub const HEARTBEAT_PREFIX: &str = "__debezium-heartbeat";

/// Where an event stands in its table's history.
#[derive(Copy, Clone, Default, PartialEq, Debug)]
pub struct SourceTime {
    /// `source.ts_ms`: when the database made the change.
    pub source_ts_ms: Option<i64>,
    pub is_snapshot: bool,
}

impl SourceTime {
    /// Reads a valid payload. Anything but an envelope has the default time.
    pub fn read(leaf: impl Fn(&[&str]) -> Option<Leaf>) -> Self {
        let Some(Leaf::Text(op)) = leaf(&["op"]) else {
            return Self::default();
        };
        let source_ts_ms = match leaf(&["source", "ts_ms"]) {
            Some(Leaf::Integer(ms)) => Some(ms),
            _ => None,
        };
        Self {
            source_ts_ms,
            is_snapshot: op == "r",
        }
    }

    /// When the database committed the event. A snapshot's rows tell only when it was taken.
    pub fn committed_ms(self) -> Option<i64> {
        self.source_ts_ms.filter(|ms| !self.is_snapshot && *ms > 0)
    }
}

/// The members of a JSON object that tell which converter wrote it, and what it holds.
#[derive(Default)]
pub struct JsonParts<'a> {
    members: usize,
    schema: Option<&'a [u8]>,
    payload: Option<&'a [u8]>,
    after: Option<&'a [u8]>,
    has_before: bool,
    op: Option<&'a [u8]>,
    source: Option<&'a [u8]>,
}

impl<'a> JsonParts<'a> {
    /// Takes any well-formed JSON.
    pub fn of(bytes: &'a [u8]) -> Result<Self, Box<Fault>> {
        let mut parts = Self::default();
        json::scan(bytes, |name, value| {
            parts.members += 1;
            match &*name.bytes() {
                b"schema" => parts.schema = Some(value),
                b"payload" => parts.payload = Some(value),
                b"after" => parts.after = Some(value),
                b"before" => parts.has_before = true,
                b"op" => parts.op = value.starts_with(b"\"").then_some(value),
                b"source" => parts.source = value.starts_with(b"{").then_some(value),
                _ => {}
            }
        })?;
        Ok(parts)
    }

    /// The schema and the payload, if these are all that there is.
    pub fn connect(&self) -> Option<(&'a [u8], &'a [u8])> {
        self.schema.zip(self.payload).filter(|_| self.members == 2)
    }

    pub fn is_envelope(&self) -> bool {
        self.op.is_some() && self.source.is_some() && self.has_before && self.after.is_some()
    }

    /// The new row of an envelope. Deletes and truncates have none.
    pub fn row(&self) -> Option<&'a [u8]> {
        self.after
            .filter(|after| self.is_envelope() && after.starts_with(b"{"))
    }
}

pub fn is_envelope(schema: &Schema) -> bool {
    schema.model().is_ok_and(|model| row(model).is_some())
}

/// The row of an envelope. `before` has the same type, so one comparison covers both.
pub fn row(model: &Model) -> Option<Slot> {
    // What is learned from plain JSON is the row already, whatever its columns are called.
    if model.format == Format::PlainJson {
        return None;
    }
    let field = |name| model.field(model.root, name);
    field("op")?;
    field("before")?;
    matches!(model.node(field("source")?).kind, Kind::Record(_)).then_some(field("after")?)
}

/// Heartbeats, transaction markers and logical messages, which hold no table's columns.
fn is_debeziums_own(model: &Model) -> bool {
    let name = model.node(model.root).traits().name.as_deref();
    name.is_some_and(|name| name.starts_with("io.debezium.connector."))
}

/// Whether this looks like a payload expanded by the outbox router, which infers a schema anew for
/// each event.
pub fn is_inferred_by_outbox(schema: &Schema) -> bool {
    schema
        .model()
        .is_ok_and(|model| model.node(model.root).short_name() == Some("payload"))
}

/// What changed for the table's consumers between two schemas, gravest first.
pub fn changes(old: &Schema, new: &Schema) -> Vec<Change> {
    let whole = |kind, what| {
        vec![Change {
            kind,
            path: String::new(),
            what,
            breaks_reader: true,
        }]
    };
    if old.format() != new.format() {
        let what = format!("changed from {} to {}", old.format(), new.format());
        return whole(ChangeKind::FormatChanged, what);
    }
    let (old, new) = match (old.model(), new.model()) {
        (Ok(old), Ok(new)) => (old, new),
        (Err(why), _) | (_, Err(why)) => {
            return whole(
                ChangeKind::TypeChanged,
                format!("cannot be compared: {why}"),
            );
        }
    };
    match (row(old), row(new)) {
        (Some(was), Some(is)) => {
            let mut changes = diff((old, was), (new, is));
            changes.extend(around_rows((old, was), (new, is)));
            changes.sort_by_key(|change| change.kind);
            changes
        }
        (Some(_), None) => whole(
            ChangeKind::FormatChanged,
            "is no longer a Debezium envelope".into(),
        ),
        (None, Some(_)) => whole(
            ChangeKind::FormatChanged,
            "became a Debezium envelope".into(),
        ),
        (None, None) if is_debeziums_own(old) && is_debeziums_own(new) => Vec::new(),
        (None, None) => diff((old, old.root), (new, new.root)),
    }
}
