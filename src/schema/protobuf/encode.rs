//! Writes the typed row in Protobuf's wire format, with fields in the order of their numbers.

use std::collections::HashSet;

use protox::prost::encoding::{WireType, encode_key, encode_varint};

use super::walk::{self, Op, Program, Wire};
use crate::schema::Fault;
use crate::schema::binary::to_zigzag;
use crate::schema::fault::ITEMS;
use crate::schema::model::{Kind, Model, Node, Slot};
use crate::schema::row::{Datum, Fitted, Writing, columns};

pub fn encode(program: &Program, model: &Model, datum: &Datum) -> Fitted<Vec<u8>> {
    if program.messages.is_empty() {
        return Err(Fault::mismatch("names a file with no message"));
    }
    let mut writing = Writing::new(model);
    let written = writing.fit(model.root, datum, 0)?;
    Encoder { program, writing }.message(0, model.node(model.root), &written, false, 0)
}

/// Writes one field with its tags, or nothing where it is not set.
pub fn encode_field(
    program: &Program,
    model: &Model,
    (step, slot): (&walk::Field, Slot),
    datum: &Datum,
) -> Fitted<Vec<u8>> {
    let (writing, mut out) = (Writing::new(model), Vec::new());
    let keeps_zero = step.is_required || slot.nullable;
    Encoder { program, writing }.field(step, slot, datum, keeps_zero, &mut out, 0)?;
    Ok(out)
}

struct Encoder<'a> {
    program: &'a Program,
    writing: Writing<'a>,
}

impl Encoder<'_> {
    /// The entry of a map has both its fields, even where they are zero.
    fn message(
        &mut self,
        index: usize,
        node: &Node,
        written: &Datum,
        is_entry: bool,
        depth: usize,
    ) -> Fitted<Vec<u8>> {
        let (mut out, mut oneofs) = (Vec::new(), HashSet::new());
        let steps = self.program.messages[index].fields().iter();
        for ((step, field), value) in steps.zip(node.fields()).zip(columns(node, written)?) {
            let start = out.len();
            let keeps_zero = is_entry || step.is_required || field.slot.nullable;
            (self.field(step, field.slot, value, keeps_zero, &mut out, depth + 1))
                .map_err(|fault| fault.under(&field.name))?;
            if out.len() > start && step.oneof.is_some_and(|oneof| !oneofs.insert(oneof)) {
                return Err(Fault::mismatch("is the second value of a oneof").under(&field.name));
            }
        }
        Ok(out)
    }

    fn field(
        &mut self,
        step: &walk::Field,
        slot: Slot,
        datum: &Datum,
        keeps_zero: bool,
        out: &mut Vec<u8>,
        depth: usize,
    ) -> Fitted<()> {
        let node = self.writing.model.node(slot);
        let written = self.writing.fit(slot, datum, depth)?;
        let (Kind::Array(item), Datum::Array(items)) = (&node.kind, &*written) else {
            if !matches!(*written, Datum::Null) {
                let body = self.body(step, node, &written, depth)?;
                let is_zero = match step.op {
                    Op::Scalar(_) => body.iter().all(|byte| *byte == 0),
                    _ => body.is_empty(),
                };
                if keeps_zero || !is_zero {
                    tagged(step.number, step.op, &body, out);
                }
            }
            return Ok(());
        };
        let mut packed = Vec::new();
        for value in items {
            let node = self.writing.model.node(*item);
            let body = (self.writing.fit(*item, value, depth))
                .and_then(|written| self.body(step, node, &written, depth))
                .map_err(|fault| fault.under(ITEMS))?;
            match step.is_packed {
                true => packed.extend(body),
                false => tagged(step.number, step.op, &body, out),
            }
        }
        if !packed.is_empty() {
            tagged(step.number, Op::Bytes, &packed, out);
        }
        Ok(())
    }

    /// One value, without its tag and its length.
    fn body(
        &mut self,
        step: &walk::Field,
        node: &Node,
        written: &Datum,
        depth: usize,
    ) -> Fitted<Vec<u8>> {
        let number = match (step.op, written) {
            (Op::Message(index) | Op::Group(index), _) => {
                return self.message(index, node, written, step.is_map, depth);
            }
            _ if matches!(node.kind, Kind::Enum { .. }) => symbol_number(node, written)
                .ok_or_else(|| Fault::mismatch("is no symbol of its enum"))?
                .into(),
            (_, Datum::Text(text)) => return Ok(text.as_bytes().into()),
            (_, Datum::Bytes(bytes)) => return Ok(bytes.clone()),
            (_, Datum::Float(number)) => return Ok(number.to_le_bytes().into()),
            (_, Datum::Double(number)) => return Ok(number.to_le_bytes().into()),
            (_, Datum::Boolean(value)) => (*value).into(),
            (_, Datum::Integer(number)) => *number as i64,
            _ => return Err(Fault::mismatch("is of a type that Protobuf lacks")),
        };
        let mut out = Vec::new();
        match step.op {
            Op::Scalar(Wire::Fixed32) => out.extend((number as i32).to_le_bytes()),
            Op::Scalar(Wire::Fixed64) => out.extend(number.to_le_bytes()),
            _ if node.traits().encoding == Some("zigzag") => {
                encode_varint(to_zigzag(number), &mut out)
            }
            _ => encode_varint(number.cast_unsigned(), &mut out),
        }
        Ok(out)
    }
}

fn symbol_number(node: &Node, written: &Datum) -> Option<i32> {
    match written {
        Datum::Integer(number) => (*number).try_into().ok(),
        Datum::Text(name) => (node.traits().values.iter().flatten())
            .find_map(|value| value.strip_prefix(name)?.strip_prefix(" = ")?.parse().ok()),
        _ => None,
    }
}

fn tagged(number: u32, op: Op, body: &[u8], out: &mut Vec<u8>) {
    let wire = match op {
        Op::Scalar(Wire::Fixed32) => WireType::ThirtyTwoBit,
        Op::Scalar(Wire::Fixed64) => WireType::SixtyFourBit,
        Op::Scalar(_) => WireType::Varint,
        Op::Group(_) => WireType::StartGroup,
        Op::Text | Op::Bytes | Op::Message(_) => WireType::LengthDelimited,
    };
    encode_key(number, wire, out);
    if wire == WireType::LengthDelimited {
        encode_varint(body.len() as u64, out);
    }
    out.extend_from_slice(body);
    if wire == WireType::StartGroup {
        encode_key(number, WireType::EndGroup, out);
    }
}
