//! Reads a valid Avro payload into the typed row.
//!
//! apache-avro is not used here: it keeps a map in a `HashMap`, so one payload would show and
//! encode differently each time, and it refuses schemas that the registries take.

use super::op::Op;
use super::walk::Program;
use crate::schema::Fault;
use crate::schema::binary::{array, take, zigzag};
use crate::schema::fault::ITEMS;
use crate::schema::model::{Kind, Node, Slot};
use crate::schema::row::{Datum, Fitted, Reading};

pub fn decode(program: &Program, reading: Reading<'_>, payload: &[u8]) -> Fitted {
    let root = reading.model.root;
    if program.root == Op::Bytes {
        return reading.finish(reading.model.node(root), Datum::Bytes(payload.into()));
    }
    decode_value(program, reading, (program.root, root), payload)
}

/// Reads one valid value of any type.
#[inline]
pub fn decode_value(
    program: &Program,
    reading: Reading<'_>,
    (op, slot): (Op, Slot),
    bytes: &[u8],
) -> Fitted {
    let mut decoder = Decoder {
        program,
        reading,
        rest: bytes,
    };
    decoder.value(op, slot, 0)
}

struct Decoder<'a> {
    program: &'a Program,
    reading: Reading<'a>,
    rest: &'a [u8],
}

impl<'a> Decoder<'a> {
    fn long(&mut self) -> Fitted<i64> {
        zigzag(&mut self.rest)
    }

    fn bytes(&mut self) -> Fitted<&'a [u8]> {
        let length = usize::try_from(self.long()?).unwrap_or(usize::MAX);
        take(&mut self.rest, length)
    }

    fn text(&mut self) -> Fitted<String> {
        let text = simdutf8::basic::from_utf8(self.bytes()?);
        Ok(text.map_err(|_| Fault::mismatch("is not UTF-8"))?.into())
    }

    /// Reads an index into a union's branches or an enum's symbols.
    fn choice<'l, T>(&mut self, list: &'l [T]) -> Fitted<(usize, &'l T)> {
        let at = usize::try_from(self.long()?).unwrap_or(usize::MAX);
        let chosen = list.get(at).map(|chosen| (at, chosen));
        chosen.ok_or_else(|| Fault::mismatch("names a choice that its type lacks"))
    }

    fn value(&mut self, mut op: Op, mut slot: Slot, depth: usize) -> Fitted {
        self.reading.allowance.value(depth)?;
        let program = self.program;
        if let Op::Union(index) = op {
            let (at, branch) = self.choice(&program.unions[index as usize])?;
            (op, slot) = (*branch, program.union_slots[index as usize][at]);
        }
        let node = self.reading.model.node(slot);
        let written = match (op, &node.kind) {
            (Op::Empty, Kind::Record(_)) if !self.reading.by_meaning => Datum::Struct(Vec::new()),
            (_, Kind::Record(_)) => self.record(op, node, depth + 1)?,
            (Op::Array(index) | Op::Map(index), _) => {
                self.collection(program.items[index as usize], node, depth + 1)?
            }
            _ => self.scalar(op, node)?,
        };
        self.reading.finish(node, written)
    }

    fn scalar(&mut self, op: Op, node: &Node) -> Fitted {
        Ok(match (op, &node.kind) {
            (Op::Boolean, _) => Datum::Boolean(self.long()? != 0),
            (Op::Int | Op::Long, _) => Datum::Integer(self.long()?.into()),
            (Op::String, _) => Datum::Text(self.text()?),
            (Op::Bytes, _) => Datum::Bytes(self.bytes()?.into()),
            (_, Kind::Float { bits: 32 }) => {
                Datum::Float(f32::from_le_bytes(array(&mut self.rest)?))
            }
            (_, Kind::Float { .. }) => Datum::Double(f64::from_le_bytes(array(&mut self.rest)?)),
            (Op::Empty, Kind::Fixed { .. }) if !self.reading.by_meaning => Datum::Null,
            (_, Kind::Fixed { size }) => Datum::Bytes(take(&mut self.rest, *size)?.into()),
            (Op::Enum(_), _) => {
                let (_, symbol) = self.choice(node.traits().values.as_deref().unwrap_or(&[]))?;
                Datum::Text(self.reading.allowance.name(symbol)?)
            }
            _ => Datum::Null,
        })
    }

    fn record(&mut self, op: Op, node: &Node, depth: usize) -> Fitted {
        let mut fields = Vec::with_capacity(node.fields().len());
        for (field, op) in self.program.field_ops(op, node) {
            let name = self.reading.allowance.name(&field.name)?;
            let value = self.value(op, field.slot, depth);
            fields.push((name, value.map_err(|fault| fault.under(&field.name))?));
        }
        Ok(Datum::Struct(fields))
    }

    fn collection(&mut self, item: Op, node: &Node, depth: usize) -> Fitted {
        let (mut items, mut entries) = (Vec::new(), Vec::new());
        while let count @ (..=-1 | 1..) = self.long()? {
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                let (key, slot) = match node.kind {
                    Kind::Map { values, .. } => (Some(self.text()?), values),
                    Kind::Array(slot) => (None, slot),
                    _ => return Err(Fault::mismatch("is no array or map")),
                };
                let value = (self.value(item, slot, depth)).map_err(|fault| fault.under(ITEMS))?;
                match key {
                    Some(key) => entries.push((key, value)),
                    None => items.push(value),
                }
            }
        }
        Ok(match node.kind {
            Kind::Array(_) => Datum::Array(items),
            _ => Datum::Struct(entries),
        })
    }
}
