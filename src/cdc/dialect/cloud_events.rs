//! Debezium's CloudEventsConverter. `before` and `after` are in `data`, and the rest of the envelope
//! is in attributes such as `iodebeziumop`.

use super::interface::{Columns, Dialect, EventKind};
use super::outline::Outline;
use super::value::Value;
use crate::cdc::JsonParts;
use crate::schema::{Leaf, json};

pub struct CloudEvents;

impl Dialect for CloudEvents {
    fn name(&self) -> &'static str {
        "a CloudEvent"
    }

    /// A schema is that of `data`, or in Avro that of the whole event.
    fn recognizes(&self, value: Outline<'_>) -> bool {
        match value {
            Outline::Schema(_) if value.has("specversion") => value.has("iodebeziumop"),
            Outline::Schema(_) => {
                let name = value.name();
                name.starts_with("io.debezium.connector.") && name.ends_with(".Data")
            }
            // The outbox router's events have the attributes too, but a type and data of their own.
            Outline::Json(parts) => {
                value.has("specversion")
                    && (parts.get("type")).is_some_and(|it| it.starts_with(b"\"io.debezium."))
                    && json::find(data(parts).1, &["after"]).is_some()
            }
        }
    }

    fn columns(&self, schema: Outline<'_>) -> Columns {
        match schema.has_object("after") {
            true => Columns::InAfter,
            false => Columns::Hidden,
        }
    }

    fn kind(&self, value: &Value<'_>) -> EventKind {
        EventKind::of_op(value.member("iodebeziumop"))
    }

    /// An attribute's name has only letters and digits.
    fn source(&self, value: &Value<'_>, name: &str) -> Option<Leaf> {
        value.member(&format!("iodebezium{}", name.replace('_', "")))
    }

    fn plain_row<'a>(&self, value: &Value<'a>) -> Option<&'a [u8]> {
        json::find(data(value.parts()).1, &["after"]).filter(|after| after.starts_with(b"{"))
    }

    fn embedded<'a>(&self, parts: &JsonParts<'a>) -> Option<(&'a [u8], &'a [u8])> {
        let (schema, payload) = data(parts);
        Some((schema?, payload))
    }
}

/// The schema of `data`, if it has one, and its payload.
fn data<'a>(parts: &JsonParts<'a>) -> (Option<&'a [u8]>, &'a [u8]) {
    let data = parts.get("data").unwrap_or_default();
    match JsonParts::of(data).ok().and_then(|it| it.connect()) {
        Some((schema, payload)) => (schema.starts_with(b"{").then_some(schema), payload),
        None => (None, data),
    }
}
