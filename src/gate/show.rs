//! A key or a value as JSON, and an event's time, for people. No verdict depends on them.

use std::sync::Arc;

use serde_json::Value;

use super::framing::{self, Frame};
use super::{Event, Gate, Lookup, Side};
use crate::cdc::{JsonParts, SourceTime};
use crate::policy::Framing;
use crate::schema::{Schema, SchemaId, json, parse_json};

#[derive(PartialEq, Debug)]
pub enum Shown {
    /// For Connect JSON, its payload. A null key or value is JSON's null.
    Json(Value),
    NeedsSchema(SchemaId),
    /// In no known format, not fitting its binary schema, or too large as a tree.
    Bytes,
}

/// A payload without its framing, and its schema if it is from a registry.
type Unframed<'e> = (&'e [u8], Option<Arc<Schema>>);

impl Gate {
    pub fn show(
        &self,
        event: &Event<'_>,
        side: Side,
        framing: Framing,
        schemas: &dyn Fn(SchemaId, Side) -> Lookup,
    ) -> Shown {
        let shown = match self.unframe(event, side, framing, schemas) {
            Ok((payload, Some(schema))) => schema.show(payload),
            Ok((payload, None)) => parse_json(payload),
            Err(instead) => return instead,
        };
        shown.map_or(Shown::Bytes, Shown::Json)
    }

    /// Reads only as much of a value as that takes.
    pub(super) fn source_time(
        &self,
        event: &Event<'_>,
        framing: Framing,
        schemas: &dyn Fn(SchemaId, Side) -> Lookup,
    ) -> SourceTime {
        match self.unframe(event, Side::Value, framing, schemas) {
            Ok((payload, None)) => SourceTime::read(|path| json::leaf(payload, path)),
            Ok((payload, Some(schema))) if schema.validate(payload).is_ok() => {
                SourceTime::read(|path| schema.leaf(payload, path))
            }
            _ => SourceTime::default(),
        }
    }

    fn unframe<'e>(
        &self,
        event: &Event<'e>,
        side: Side,
        framing: Framing,
        schemas: &dyn Fn(SchemaId, Side) -> Lookup,
    ) -> Result<Unframed<'e>, Shown> {
        let bytes = match side {
            Side::Key => event.key,
            Side::Value => event.value,
        };
        let bytes = bytes.ok_or(Shown::Json(Value::Null))?;
        let Some(frame) = Frame::of(framing, side, event, bytes) else {
            let connect = JsonParts::of(bytes).ok().and_then(|parts| parts.connect());
            let embedded = connect.filter(|(schema, _)| schema.starts_with(b"{"));
            return Ok((embedded.map_or(bytes, |(_, payload)| payload), None));
        };
        let found = match schemas(frame.id, side) {
            Lookup::NotAsked => return Err(Shown::NeedsSchema(frame.id)),
            Lookup::Unknown | Lookup::NoRegistry => None,
            Lookup::Found(schema) | Lookup::Quarantined(schema, _)
                if schema.outline().is_none() =>
            {
                Some((frame.payload, schema))
            }
            Lookup::Found(file) | Lookup::Quarantined(file, _) => {
                frame.split_message(framing).and_then(|(naming, payload)| {
                    Some((
                        payload,
                        self.message(&file, &framing::selector(framing, naming)?)?,
                    ))
                })
            }
        };
        let (payload, schema) = found.ok_or(Shown::Bytes)?;
        Ok((payload, Some(schema)))
    }
}
