//! Debezium's relational connectors, and whoever copies their envelope, as TiCDC and Flink CDC do.

use super::outline::Outline;
use super::questions::{Columns, Dialect, EventKind};
use super::value::Value;
use crate::schema::Rows;

pub const RELATIONAL: &dyn Dialect = &Relational;

struct Relational;

impl Dialect for Relational {
    fn name(&self) -> &'static str {
        "a Debezium envelope"
    }

    fn recognizes(&self, value: Outline<'_>) -> bool {
        value.has_op_and_source() && value.has("before") && value.has("after")
    }

    fn plain_rows(&self) -> Option<Rows> {
        Some(Rows::InBeforeAndAfter)
    }
}

/// Heartbeats, transactions' markers, schema changes and logical messages, and their keys.
pub struct Control;

impl Dialect for Control {
    fn name(&self) -> &'static str {
        "a message of Debezium's own"
    }

    fn recognizes(&self, value: Outline<'_>) -> bool {
        // Cassandra's connector names its tables' keys so.
        let rest = value.name().strip_prefix("io.debezium.connector.");
        rest.is_some_and(|rest| !rest.starts_with("cassandra."))
    }

    fn columns(&self, _: Outline<'_>) -> Columns {
        Columns::Control
    }

    fn kind(&self, _: &Value<'_>) -> EventKind {
        EventKind::Control
    }
}
