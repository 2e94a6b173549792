//! A key or a value out of its framing and as JSON, and an event's time. None of it is on the
//! path of an ordinary valid record.

use std::sync::Arc;

use serde_json::Value;

use super::framing::{self, Frame};
use super::{Event, Gate, Lookup, Side};
use crate::cdc::{JsonParts, SourceTime, dialect};
use crate::policy::Framing;
use crate::schema::{Format, Schema, SchemaId, json, parse_json};
use crate::wire::Headers;

#[derive(PartialEq, Debug)]
pub enum Shown {
    /// For Connect JSON, its payload. A null key or value is JSON's null.
    Json(Value),
    NeedsSchema(SchemaId),
    /// In no known format, not fitting its binary schema, or too large as a tree.
    Bytes,
}

/// A key or a value without its framing.
pub struct Payload<'e> {
    pub bytes: &'e [u8],
    /// That of plain JSON, if the record names none.
    pub schema: Arc<Schema>,
}

impl Payload<'_> {
    /// What stands before and after it in `whole`, the key or the value that it is of.
    pub fn framing<'w>(&self, whole: &'w [u8]) -> (&'w [u8], &'w [u8]) {
        let start = self.bytes.as_ptr().addr() - whole.as_ptr().addr();
        (&whole[..start], &whole[start + self.bytes.len()..])
    }
}

enum Unframed<'e> {
    Registered(Payload<'e>),
    Connect {
        schema: &'e [u8],
        payload: &'e [u8],
        whole: &'e [u8],
    },
    Plain(&'e [u8]),
}

impl Gate {
    pub fn show(
        &self,
        event: &Event<'_>,
        side: Side,
        framing: Framing,
        schemas: &dyn Fn(SchemaId, Side) -> Lookup,
    ) -> Shown {
        let shown = match self.unframe(event, side, framing, schemas) {
            Ok(Unframed::Registered(payload)) => payload.schema.show(payload.bytes),
            Ok(Unframed::Connect { payload, .. } | Unframed::Plain(payload)) => parse_json(payload),
            Err(instead) => return instead,
        };
        shown.map_or(Shown::Bytes, Shown::Json)
    }

    /// `None` if it is null or its schema is unknown. The error is an id to fetch first.
    pub fn payload<'e>(
        &self,
        event: &Event<'e>,
        side: Side,
        framing: Framing,
        schemas: &dyn Fn(SchemaId, Side) -> Lookup,
    ) -> Result<Option<Payload<'e>>, SchemaId> {
        let (bytes, schema) = match self.unframe(event, side, framing, schemas) {
            Ok(Unframed::Registered(payload)) => return Ok(Some(payload)),
            Ok(Unframed::Connect {
                schema,
                payload,
                whole,
            }) => match self.embedded(schema) {
                schema if schema.model().is_ok() => (payload, schema),
                // A plain row may have just the two columns `schema` and `payload`.
                _ => (whole, Schema::any_json()),
            },
            Ok(Unframed::Plain(bytes)) => (bytes, Schema::any_json()),
            Err(Shown::NeedsSchema(id)) => return Err(id),
            Err(_) => return Ok(None),
        };
        Ok(Some(Payload { bytes, schema }))
    }

    /// The Connect payload that plain JSON has inside it, as a CloudEvent does.
    pub fn payload_inside<'e>(
        &self,
        outer: &Payload<'e>,
        headers: Headers<'e>,
    ) -> Option<Payload<'e>> {
        let json = (outer.schema.format() == Format::PlainJson).then_some(outer.bytes)?;
        let (schema, bytes) = dialect::plain(JsonParts::of(json).ok()?, headers).embedded()?;
        let schema = self.embedded(schema);
        Some(Payload { bytes, schema })
    }

    /// Reads only as much of a value as that takes.
    pub(super) fn source_time(
        &self,
        event: &Event<'_>,
        framing: Framing,
        schemas: &dyn Fn(SchemaId, Side) -> Lookup,
    ) -> SourceTime {
        match self.unframe(event, Side::Value, framing, schemas) {
            Ok(Unframed::Connect { payload, .. } | Unframed::Plain(payload)) => {
                SourceTime::read(|path| json::leaf(payload, path))
            }
            Ok(Unframed::Registered(Payload { bytes, schema }))
                if schema.validate(bytes).is_ok() =>
            {
                SourceTime::read(|path| schema.leaf(bytes, path))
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
            return Ok(match connect {
                Some((schema @ [b'{', ..], payload)) => Unframed::Connect {
                    schema,
                    payload,
                    whole: bytes,
                },
                _ => Unframed::Plain(bytes),
            });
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
        let (bytes, schema) = found.ok_or(Shown::Bytes)?;
        Ok(Unframed::Registered(Payload { bytes, schema }))
    }
}
