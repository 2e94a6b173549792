//! Turns a valid Avro payload into JSON for people.

use serde_json::{Map, Value};

use super::op::Op;
use super::walk::Program;
use crate::schema::binary::{take, zigzag};
use crate::schema::model::{Kind, Model, Node, Slot};
use crate::schema::show::{Allowance, bytes_as_json};

pub fn show(program: &Program, model: &Model, mut rest: &[u8]) -> Option<Value> {
    if program.root == Op::Bytes {
        return Some(bytes_as_json(model.node(model.root), rest));
    }
    Decoder {
        program,
        model,
        rest: &mut rest,
        allowance: Allowance::default(),
    }
    .value(program.root, model.root)
}

struct Decoder<'a, 'b> {
    program: &'a Program,
    model: &'a Model,
    rest: &'a mut &'b [u8],
    allowance: Allowance,
}

impl<'b> Decoder<'_, 'b> {
    fn long(&mut self) -> Option<i64> {
        zigzag(self.rest).ok()
    }

    fn bytes(&mut self) -> Option<&'b [u8]> {
        let length = usize::try_from(self.long()?).ok()?;
        take(self.rest, length).ok()
    }

    fn value(&mut self, op: Op, slot: Slot) -> Option<Value> {
        self.allowance.spend("")?;
        let node = self.model.node(slot);
        match op {
            Op::Union(index) => {
                let at = usize::try_from(self.long()?).ok()?;
                let index = index as usize;
                self.value(
                    *self.program.unions[index].get(at)?,
                    self.program.union_slots[index][at],
                )
            }
            Op::Record(index) => self.record(index as usize, node),
            Op::Array(index) | Op::Map(index) => {
                self.collection(self.program.items[index as usize], node)
            }
            _ => self.scalar(op, node),
        }
    }

    fn scalar(&mut self, op: Op, node: &Node) -> Option<Value> {
        Some(match (op, &node.kind) {
            (Op::Boolean, _) => (self.long()? != 0).into(),
            (Op::Int | Op::Long, _) => self.long()?.into(),
            (Op::String, _) => String::from_utf8_lossy(self.bytes()?).into(),
            (Op::Bytes, _) => bytes_as_json(node, self.bytes()?),
            (Op::Fixed(size), _) => bytes_as_json(node, take(self.rest, size as usize).ok()?),
            (Op::Enum(_), _) => {
                let symbol = node
                    .traits()
                    .values
                    .as_ref()?
                    .get(usize::try_from(self.long()?).ok()?)?;
                self.allowance.spend(symbol)?.into()
            }
            (_, Kind::Record(_)) => Map::new().into(),
            _ => Value::Null,
        })
    }

    fn record(&mut self, index: usize, node: &Node) -> Option<Value> {
        let record = &self.program.records[index];
        let mut written = record.names.iter().zip(&record.ops).peekable();
        let mut object = Map::new();
        for field in node.fields() {
            let op = written
                .next_if(|(name, _)| ***name == *field.name)
                .map_or(Op::Empty, |(_, op)| *op);
            object.insert(
                self.allowance.spend(&field.name)?,
                self.value(op, field.slot)?,
            );
        }
        Some(object.into())
    }

    fn collection(&mut self, item: Op, node: &Node) -> Option<Value> {
        let (mut items, mut entries) = (Vec::new(), Map::new());
        while let count @ (..=-1 | 1..) = self.long()? {
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                match node.kind {
                    Kind::Array(slot) => items.push(self.value(item, slot)?),
                    Kind::Map { values, .. } => {
                        let key = String::from_utf8_lossy(self.bytes()?).into();
                        entries.insert(key, self.value(item, values)?);
                    }
                    _ => return None,
                }
            }
        }
        Some(if let Kind::Array(_) = node.kind {
            items.into()
        } else {
            entries.into()
        })
    }
}
