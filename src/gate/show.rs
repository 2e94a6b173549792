//! A key or a value as JSON, for people. No verdict depends on it.

use serde_json::Value;

use super::framing::{self, Frame};
use super::{Event, Gate, Lookup, Side};
use crate::cdc::JsonParts;
use crate::policy::Framing;
use crate::schema::{SchemaId, parse_json};

#[derive(PartialEq, Debug)]
pub enum Shown {
    /// For Connect JSON, its payload. A null key or value is JSON's null.
    Json(Value),
    NeedsSchema(SchemaId),
    /// In no known format, not fitting its binary schema, or too large as a tree.
    Bytes,
}

impl Gate {
    pub fn show(
        &self,
        event: &Event<'_>,
        side: Side,
        framing: Framing,
        schemas: &dyn Fn(SchemaId, Side) -> Lookup,
    ) -> Shown {
        let Some(bytes) = (if side == Side::Key {
            event.key
        } else {
            event.value
        }) else {
            return Shown::Json(Value::Null);
        };
        let Some(frame) = Frame::of(framing, side, event, bytes) else {
            let connect = JsonParts::of(bytes).ok().and_then(|parts| parts.connect());
            let embedded = connect.filter(|(schema, _)| schema.starts_with(b"{"));
            return parse_json(embedded.map_or(bytes, |(_, payload)| payload))
                .map_or(Shown::Bytes, Shown::Json);
        };
        let shown = match schemas(frame.id, side) {
            Lookup::NotAsked => return Shown::NeedsSchema(frame.id),
            Lookup::Unknown | Lookup::NoRegistry => None,
            Lookup::Found(schema) if schema.outline().is_none() => schema.show(frame.payload),
            Lookup::Found(file) => frame.split_message(framing).and_then(|(naming, payload)| {
                self.message(&file, &framing::selector(framing, naming)?)?
                    .show(payload)
            }),
        };
        shown.map_or(Shown::Bytes, Shown::Json)
    }
}
