//! Reads a valid Protobuf payload into the typed row.
//!
//! As it is written, a message has only the fields that are on the wire, and a map is a list of
//! entries. By meaning it has every field, and one that the schema lacks is kept as bytes under a
//! name such as `#15`, so that encoding refuses the row and never drops it.
//!
//! prost-reflect's `DynamicMessage` is not used here: it keeps a map in a `HashMap`, so one payload
//! would show and encode differently each time, and it hides a zero that is on the wire.

use std::collections::{BTreeMap, HashMap};

use super::walk::{self, Op, Program, Wire, delimited, tag};
use crate::schema::binary::{array, varint, zigzag};
use crate::schema::model::{Field, Kind, Node, Slot};
use crate::schema::row::{Datum, Fitted, Reading};

/// An enum's values are searched in order, for each value in a payload.
const MAX_NAMED_SYMBOLS: usize = 1000;

/// The encodings of one field's values, without their tags.
type Occurrences<'a> = Vec<(Wire, &'a [u8])>;

pub fn decode(program: &Program, reading: Reading<'_>, payload: &[u8]) -> Fitted {
    let root = reading.model.node(reading.model.root);
    Decoder { program, reading }.message(0, root, &[payload], 0)
}

/// Reads one field from each of the parts, with their tags, that it has in a valid message.
pub fn decode_field<'p>(
    program: &Program,
    reading: Reading<'_>,
    (step, slot): (&walk::Field, Slot),
    parts: impl Iterator<Item = &'p [u8]>,
) -> Fitted {
    let untagged = |mut part| tag(&mut part).map(|(_, wire)| (wire, part));
    let found: Occurrences<'_> = parts.map(untagged).collect::<Fitted<_>>()?;
    Decoder { program, reading }.field(step, slot, &found, 0)
}

struct Decoder<'a> {
    program: &'a Program,
    reading: Reading<'a>,
}

impl Decoder<'_> {
    /// A message that is written in several parts is the parts merged.
    fn message(&mut self, index: usize, node: &Node, parts: &[&[u8]], depth: usize) -> Fitted {
        self.reading.allowance.value(depth)?;
        let message = &self.program.messages[index];
        let mut by_number = self.occurrences(message, parts)?;
        let mut fields = Vec::new();
        if self.reading.by_meaning {
            for (step, field) in message.fields().iter().zip(node.fields()) {
                let found = by_number.remove(&step.number).unwrap_or_default();
                fields.push(self.named(step, field, &found, depth)?);
            }
            fields.extend(by_number.into_iter().map(|(number, found)| {
                let bytes = found.into_iter().flat_map(|(_, bytes)| bytes).copied();
                (format!("#{number}"), Datum::Bytes(bytes.collect()))
            }));
        } else {
            for (number, found) in by_number {
                if let Ok(at) = (message.fields()).binary_search_by_key(&number, |it| it.number) {
                    fields.push(self.named(
                        &message.fields()[at],
                        &node.fields()[at],
                        &found,
                        depth,
                    )?);
                }
            }
        }
        self.reading.finish(node, Datum::Struct(fields))
    }

    fn occurrences<'p>(
        &mut self,
        message: &walk::Message,
        parts: &[&'p [u8]],
    ) -> Fitted<BTreeMap<u32, Occurrences<'p>>> {
        let (mut by_number, mut set_in_oneof) = (BTreeMap::<_, Vec<_>>::new(), HashMap::new());
        for mut rest in parts.iter().copied() {
            while !rest.is_empty() {
                let (number, wire) = tag(&mut rest)?;
                if wire == Wire::EndGroup {
                    break;
                }
                let start = rest;
                self.program.skip(number, wire, &mut rest, 0)?;
                if let Some(oneof) = message.field(number).and_then(|field| field.oneof)
                    && let Some(earlier) = set_in_oneof.insert(oneof, number)
                    && earlier != number
                {
                    by_number.remove(&earlier);
                }
                self.reading.allowance.spend(0)?;
                let found = by_number.entry(number).or_default();
                found.push((wire, &start[..start.len() - rest.len()]));
            }
        }
        Ok(by_number)
    }

    fn named(
        &mut self,
        step: &walk::Field,
        field: &Field,
        found: &[(Wire, &[u8])],
        depth: usize,
    ) -> Fitted<(String, Datum)> {
        let value = self.field(step, field.slot, found, depth);
        let value = value.map_err(|fault| fault.under(&field.name))?;
        Ok((self.reading.allowance.name(&field.name)?, value))
    }

    fn field(
        &mut self,
        step: &walk::Field,
        slot: Slot,
        found: &[(Wire, &[u8])],
        depth: usize,
    ) -> Fitted {
        let node = self.reading.model.node(slot);
        match node.kind {
            Kind::Array(item) => {
                let items = self.items(step.op, self.reading.model.node(item), found, depth + 1);
                items.and_then(|items| self.reading.finish(node, Datum::Array(items)))
            }
            _ if found.is_empty() && slot.nullable => Ok(Datum::Null),
            _ => self.single(step.op, node, found, depth + 1),
        }
    }

    fn items(
        &mut self,
        op: Op,
        item: &Node,
        found: &[(Wire, &[u8])],
        depth: usize,
    ) -> Fitted<Vec<Datum>> {
        let mut items = Vec::new();
        for &(wire, mut bytes) in found {
            if let (Op::Scalar(_), Wire::Delimited) = (op, wire) {
                let mut packed = delimited(&mut bytes)?;
                while !packed.is_empty() {
                    self.reading.allowance.spend(0)?;
                    items.push(self.scalar(op, item, &mut packed)?);
                }
            } else {
                items.push(self.single(op, item, &[(wire, bytes)], depth)?);
            }
        }
        Ok(items)
    }

    /// The last of a scalar's values counts, and one that is not written is zero.
    fn single(&mut self, op: Op, node: &Node, found: &[(Wire, &[u8])], depth: usize) -> Fitted {
        let (Op::Message(index) | Op::Group(index)) = op else {
            let mut last = found.last().map_or(&[0; 8][..], |(_, bytes)| bytes);
            return self.scalar(op, node, &mut last);
        };
        let parts = found.iter().map(|&(wire, mut bytes)| match wire {
            Wire::Delimited => delimited(&mut bytes),
            _ => Ok(bytes),
        });
        self.message(index, node, &parts.collect::<Fitted<Vec<_>>>()?, depth)
    }

    fn scalar(&mut self, op: Op, node: &Node, rest: &mut &[u8]) -> Fitted {
        let written = match (op, &node.kind) {
            (_, Kind::String) => match str::from_utf8(delimited(&mut &**rest)?) {
                Ok(text) => Datum::Text(text.into()),
                // Only proto3 promises UTF-8.
                Err(_) if self.reading.by_meaning => Datum::Bytes(delimited(rest)?.into()),
                Err(_) => Datum::Text(String::from_utf8_lossy(delimited(rest)?).into()),
            },
            (_, Kind::Bytes) => Datum::Bytes(delimited(rest)?.into()),
            (_, Kind::Float { bits: 32 }) => Datum::Float(f32::from_le_bytes(array(rest)?)),
            (_, Kind::Float { .. }) => Datum::Double(f64::from_le_bytes(array(rest)?)),
            (_, Kind::Boolean) => Datum::Boolean(varint(rest)? != 0),
            (_, Kind::Enum { .. }) => {
                let number = varint(rest)? as i32;
                let ending = format!(" = {number}");
                let mut values = node
                    .traits()
                    .values
                    .iter()
                    .flatten()
                    .take(MAX_NAMED_SYMBOLS);
                match values.find_map(|value| value.strip_suffix(&ending)) {
                    Some(name) => Datum::Text(self.reading.allowance.name(name)?),
                    None => Datum::Integer(number.into()),
                }
            }
            (op, kind) => {
                let bits = match op {
                    Op::Scalar(Wire::Fixed32) => u32::from_le_bytes(array(rest)?).into(),
                    Op::Scalar(Wire::Fixed64) => u64::from_le_bytes(array(rest)?),
                    _ if node.traits().encoding == Some("zigzag") => zigzag(rest)?.cast_unsigned(),
                    _ => varint(rest)?,
                };
                // Every reader takes the low bits of a varint that is too long for its field.
                Datum::Integer(match (kind, node.is_unsigned()) {
                    (Kind::Integer { bits: 32 }, true) => (bits as u32).into(),
                    (Kind::Integer { bits: 32 }, false) => (bits as i32).into(),
                    (_, true) => bits.into(),
                    (_, false) => bits.cast_signed().into(),
                })
            }
        };
        self.reading.finish(node, written)
    }
}
