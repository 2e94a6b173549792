//! Takes a record's members apart without decoding them, for a reader that wants only some.
//!
//! It refuses nothing. Where it gives `None`, as it always does for Protobuf, `Schema::decode` decides.

use super::json::{self, Cursor};
use super::model::{Model, Slot};
use super::row::{Datum, Notation, Reading, read_slot};
use super::{Format, Schema, Validator, avro};

/// A value as it is written.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    model: &'a Model,
    slot: Option<Slot>,
    avro: Option<(&'a avro::Program, avro::Op)>,
    pub bytes: &'a [u8],
}

impl Schema {
    /// The whole payload, which is valid if its members can be had.
    pub fn root<'a>(&'a self, payload: &'a [u8]) -> Option<Member<'a>> {
        let (model, slot, avro) = match self.codec().ok()? {
            (model, Validator::Avro(program)) => (model, true, Some((&**program, program.root))),
            (_, Validator::Protobuf(..)) => return None,
            (model, validator) => {
                json::utf8(payload).ok()?;
                (model, !matches!(validator, Validator::PlainJson(_)), None)
            }
        };
        Some(Member {
            model,
            slot: slot.then_some(model.root),
            avro,
            bytes: payload,
        })
    }
}

impl<'a> Member<'a> {
    /// Shows `each` the name and the value of every member of a record, in their order.
    #[inline]
    pub fn members(self, mut each: impl FnMut(&'a [u8], Self) -> Option<()>) -> Option<()> {
        if let Some((program, op)) = self.avro {
            return program.members(
                self.model,
                (op, self.slot?),
                self.bytes,
                |field, op, bytes| {
                    let (slot, avro) = (Some(field.slot), Some((program, op)));
                    each(
                        field.name.as_bytes(),
                        Self {
                            slot,
                            avro,
                            bytes,
                            ..self
                        },
                    )
                },
            );
        }
        let mut fields = self.slot.map(|slot| self.model.node(slot).fields().iter());
        let mut cursor = Cursor::new(self.bytes);
        cursor.members(|name, cursor| {
            let (name, bytes) = (name.plainly_quoted().map(|_| name.raw())?, cursor.value()?);
            let slot = match &mut fields {
                Some(fields) => Some(fields.next().filter(|it| it.name.as_bytes() == name)?.slot),
                None => None,
            };
            // Connect reads null in a required member as its default.
            let is_default = self.model.format == Format::ConnectJson
                && bytes == b"null"
                && slot.is_some_and(|it| !it.nullable);
            (!is_default).then(|| {
                each(
                    name,
                    Self {
                        slot,
                        bytes,
                        ..self
                    },
                )
            })?
        })?;
        (cursor.peek().is_none() && fields.is_none_or(|rest| rest.len() == 0)).then_some(())
    }

    /// Takes one that `members` gave. The outer `None` is for a value that is neither text nor null.
    #[inline]
    pub fn text(self) -> Option<Option<&'a str>> {
        let bytes = match (self.avro, self.bytes) {
            (Some((program, op)), bytes) => program.text(op, bytes)?,
            (None, b"null") => None,
            (None, [b'"', text @ .., b'"']) if !text.contains(&b'\\') => Some(text),
            _ => return None,
        };
        bytes.map_or(Some(None), |it| str::from_utf8(it).ok().map(Some))
    }

    /// Takes one that `members` gave.
    #[inline]
    pub fn decode(self) -> Option<Datum> {
        match self.avro {
            Some((program, op)) => {
                let reading = Reading::new(self.model, true);
                avro::decode_value(program, reading, (op, self.slot?), self.bytes).ok()
            }
            None => read_slot(self.model, self.slot, self.bytes, Notation::Converter).ok(),
        }
    }
}
