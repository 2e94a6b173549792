//! The trait that every dialect implements. Its defaults are those of Debezium's envelope.

use super::outline::Outline;
use super::value::Value;
use crate::cdc::JsonParts;
use crate::schema::{Leaf, Rows};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventKind {
    /// An insert, an update or a delete.
    Change,
    Snapshot,
    Truncate,
    /// A heartbeat, a watermark, a transaction's marker, DDL or a logical message.
    Control,
    /// A record that does not say.
    Unknown,
}

impl EventKind {
    /// Reads Debezium's `op`.
    pub(super) fn of_op(op: Option<Leaf>) -> Self {
        let Some(Leaf::Text(op)) = op else {
            return Self::Unknown;
        };
        match &*op {
            "c" | "u" | "d" => Self::Change,
            "r" => Self::Snapshot,
            "t" => Self::Truncate,
            _ => Self::Control,
        }
    }
}

/// Where a schema has the table's columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Columns {
    /// In `after`. If there is a `before`, it has the same type.
    InAfter,
    AtTheTop,
    /// Nowhere, because the row is a document or is in a schema of its own.
    Hidden,
    /// Nowhere, because its events are of no table's rows. Nor are their keys.
    Control,
}

pub trait Dialect: Sync {
    /// Completes "the value is".
    fn name(&self) -> &'static str;

    fn recognizes(&self, value: Outline<'_>) -> bool;

    fn columns(&self, _schema: Outline<'_>) -> Columns {
        Columns::InAfter
    }

    fn kind(&self, value: &Value<'_>) -> EventKind {
        EventKind::of_op(value.member("op"))
    }

    /// What Debezium's `source` would have under this name.
    fn source(&self, value: &Value<'_>, name: &str) -> Option<Leaf> {
        value.of_source(name)
    }

    /// In plain JSON, an object that has each of the table's columns.
    fn plain_row<'a>(&self, value: &Value<'a>) -> Option<&'a [u8]> {
        (value.parts().get("after")).filter(|after| after.starts_with(b"{"))
    }

    /// Where plain JSON has its rows, if they are laid out so that they can be adapted.
    fn plain_rows(&self) -> Option<Rows> {
        None
    }

    /// The Connect schema and payload that plain JSON has inside it.
    fn embedded<'a>(&self, _parts: &JsonParts<'a>) -> Option<(&'a [u8], &'a [u8])> {
        None
    }

    /// Whether an event's key is the row's primary key, and null only if the table has none.
    fn has_keys(&self) -> bool {
        true
    }

    /// Whether a column's JSON kind follows from its type.
    fn has_kinds(&self) -> bool {
        true
    }

    /// Whether unrelated tables share a topic unless someone sets it up otherwise.
    fn mixes_tables(&self) -> bool {
        false
    }
}
