//! Debezium's envelope: which part of a schema is the table's, and when an event happened.
//!
//! Only the row is the user's contract. The rest of the envelope changes with Debezium's version
//! and settings, and is never held against an event.

use crate::schema::{Change, ChangeKind, Kind, Leaf, Model, Schema, Slot, diff};

/// Where an event stands in its table's history.
#[derive(Copy, Clone, Default, PartialEq, Debug)]
pub struct Stamp {
    /// `source.ts_ms`: when the database made the change.
    pub source_ts_ms: Option<i64>,
    pub is_snapshot: bool,
}

impl Stamp {
    /// Reads a valid payload. Anything but an envelope has the default stamp.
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
}

pub fn is_envelope(schema: &Schema) -> bool {
    schema.model().is_ok_and(|model| row(model).is_some())
}

/// The row of an envelope. `before` has the same type, so one comparison covers both.
fn row(model: &Model) -> Option<Slot> {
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
        (Some(was), Some(is)) => diff((old, was), (new, is)),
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
