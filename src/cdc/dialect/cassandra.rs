//! Debezium's Cassandra connector. Its envelope has no `before`, and each column is a cell.

use super::interface::{Dialect, EventKind};
use super::outline::Outline;
use super::value::Value;
use crate::schema::{Leaf, json};

pub struct Cassandra;

impl Dialect for Cassandra {
    fn name(&self) -> &'static str {
        "an envelope of Debezium's Cassandra connector"
    }

    fn recognizes(&self, value: Outline<'_>) -> bool {
        let has_keyspace = || match value {
            Outline::Schema(model) => (model.field(model.root, "source"))
                .is_some_and(|source| model.field(source, "keyspace").is_some()),
            Outline::Json(parts) => (parts.get("source"))
                .is_some_and(|source| json::find(source, &["keyspace"]).is_some()),
        };
        value.has_op_and_source()
            && value.has_object("after")
            && (value.name().starts_with("io.debezium.connector.cassandra.") || has_keyspace())
    }

    /// Here `r` deletes a range of rows.
    fn kind(&self, _: &Value<'_>) -> EventKind {
        EventKind::Change
    }

    /// Each node reads its own commit log, late and with the schema that it has by then. So no
    /// position or time says which of two schemas came first.
    fn source(&self, value: &Value<'_>, name: &str) -> Option<Leaf> {
        match name {
            "db" => value.of_source("keyspace"),
            "connector" | "name" | "table" => value.of_source(name),
            _ => None,
        }
    }
}
