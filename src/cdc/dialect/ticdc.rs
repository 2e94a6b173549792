//! What TiCDC has of its own. Its row events in Debezium's and Canal's protocols are in those
//! dialects, with the transaction's `commit_ts` for a position.

use super::interface::{Columns, Dialect, EventKind};
use super::outline::Outline;
use super::value::Value;
use crate::schema::Leaf;

/// In Debezium's protocol, these go to the tables' own topics.
pub struct Watermark;

impl Dialect for Watermark {
    fn name(&self) -> &'static str {
        "a watermark of TiCDC"
    }

    fn recognizes(&self, value: Outline<'_>) -> bool {
        value.name().ends_with(".watermark.Envelope") && !value.has("after")
    }

    fn columns(&self, _: Outline<'_>) -> Columns {
        Columns::Control
    }

    fn kind(&self, _: &Value<'_>) -> EventKind {
        EventKind::Control
    }
}

/// A row in the Avro protocol, under `enable-tidb-extension`.
pub struct AvroRow;

impl Dialect for AvroRow {
    fn name(&self) -> &'static str {
        // Turning the extension on only adds columns.
        super::flattened::NAME
    }

    fn recognizes(&self, value: Outline<'_>) -> bool {
        matches!(value, Outline::Schema(_)) && value.has("_tidb_commit_ts")
    }

    fn columns(&self, _: Outline<'_>) -> Columns {
        Columns::AtTheTop
    }

    fn kind(&self, _: &Value<'_>) -> EventKind {
        EventKind::Change
    }

    fn source(&self, value: &Value<'_>, name: &str) -> Option<Leaf> {
        (name == "commit_ts").then(|| value.member("_tidb_commit_ts"))?
    }
}
