//! Writes the typed row in Avro's binary encoding, as Java's encoder does.

use protox::prost::encoding::encode_varint;

use super::op::Op;
use super::walk::Program;
use crate::schema::Fault;
use crate::schema::binary::to_zigzag;
use crate::schema::fault::ITEMS;
use crate::schema::model::{Kind, Model, Node, Slot};
use crate::schema::row::{Datum, Fitted, Writing, columns};

pub fn encode(program: &Program, model: &Model, datum: &Datum) -> Fitted<Vec<u8>> {
    // Confluent's serializers write a schema of just `bytes` raw, with no length.
    if program.root == Op::Bytes
        && let Datum::Bytes(raw) = Writing::new(model).fit(model.root, datum, 0)?.into_owned()
    {
        return Ok(raw);
    }
    encode_value(program, model, (program.root, model.root), datum)
}

/// Writes one value of any type.
pub fn encode_value(
    program: &Program,
    model: &Model,
    (op, slot): (Op, Slot),
    datum: &Datum,
) -> Fitted<Vec<u8>> {
    let mut encoder = Encoder {
        program,
        writing: Writing::new(model),
        out: Vec::new(),
    };
    encoder.value(op, slot, datum, 0)?;
    Ok(encoder.out)
}

struct Encoder<'a> {
    program: &'a Program,
    writing: Writing<'a>,
    out: Vec<u8>,
}

impl Encoder<'_> {
    fn long(&mut self, number: i64) {
        encode_varint(to_zigzag(number), &mut self.out);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.out.extend_from_slice(bytes);
    }

    fn value(&mut self, op: Op, slot: Slot, datum: &Datum, depth: usize) -> Fitted<()> {
        if let Op::Union(index) = op {
            return self.union(index as usize, datum, depth);
        }
        let (program, node) = (self.program, self.writing.model.node(slot));
        let written = self.writing.fit(slot, datum, depth)?;
        match (op, &node.kind) {
            (_, Kind::Record(_)) => {
                for ((field, op), value) in
                    program.field_ops(op, node).zip(columns(node, &written)?)
                {
                    (self.value(op, field.slot, value, depth + 1))
                        .map_err(|fault| fault.under(&field.name))?;
                }
                Ok(())
            }
            (Op::Array(index), Kind::Array(item))
            | (Op::Map(index), Kind::Map { values: item, .. }) => {
                self.collection(program.items[index as usize], *item, &written, depth + 1)
            }
            _ => self.scalar(op, node, &written),
        }
    }

    fn scalar(&mut self, op: Op, node: &Node, written: &Datum) -> Fitted<()> {
        match (op, written) {
            (Op::Empty, Datum::Null) => {}
            (Op::Boolean, Datum::Boolean(value)) => self.out.push((*value).into()),
            (Op::Int | Op::Long, Datum::Integer(number)) => self.long(*number as i64),
            (Op::Fixed(_), Datum::Float(number)) => self.out.extend(number.to_le_bytes()),
            (Op::Fixed(_), Datum::Double(number)) => self.out.extend(number.to_le_bytes()),
            (Op::String, Datum::Text(text)) => self.bytes(text.as_bytes()),
            (Op::Bytes, Datum::Bytes(bytes)) => self.bytes(bytes),
            (_, Datum::Bytes(bytes)) if matches!(node.kind, Kind::Fixed { .. }) => {
                self.out.extend_from_slice(bytes);
            }
            (Op::Enum(_), _) => {
                let mut symbols = node.traits().values.iter().flatten();
                let at = symbols.position(|it| matches!(written, Datum::Text(text) if text == it));
                self.long(at.ok_or_else(|| Fault::mismatch("is no symbol of its enum"))? as i64);
            }
            _ => return Err(Fault::mismatch("has a value where the schema wants null")),
        }
        Ok(())
    }

    fn union(&mut self, index: usize, datum: &Datum, depth: usize) -> Fitted<()> {
        let (ops, slots) = (
            &self.program.unions[index],
            &self.program.union_slots[index],
        );
        let is_null = matches!(datum, Datum::Null);
        let mut choices: Vec<_> = (0..ops.len()).collect();
        choices.retain(|at| slots[*at].nullable == is_null);
        choices.sort_by_key(|at| self.writing.is_second_choice(slots[*at], datum));
        let start = self.out.len();
        for &at in &choices {
            self.long(at as i64);
            match self.value(ops[at], slots[at], datum, depth) {
                Err(_) if choices.len() > 1 => {
                    self.writing.check_work()?;
                    self.out.truncate(start);
                }
                settled => return settled,
            }
        }
        Err(Fault::mismatch(match is_null {
            true => "is null, and the schema requires a value",
            false => "fits no branch of its union",
        }))
    }

    fn collection(&mut self, op: Op, item: Slot, written: &Datum, depth: usize) -> Fitted<()> {
        let entries: Vec<_> = match (written, written.members()) {
            (Datum::Array(items), _) => items.iter().map(|item| (None, item)).collect(),
            (_, Some(members)) => members.into_iter().map(|it| (Some(it.0), it.1)).collect(),
            _ => return Err(Fault::mismatch("has keys that are not text")),
        };
        if !entries.is_empty() {
            self.long(entries.len() as i64);
        }
        for (key, value) in entries {
            if let Some(key) = key {
                self.bytes(key.as_bytes());
            }
            (self.value(op, item, value, depth)).map_err(|fault| fault.under(ITEMS))?;
        }
        self.long(0);
        Ok(())
    }
}
