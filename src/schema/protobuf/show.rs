//! Turns a valid Protobuf payload into JSON for people. Only fields that are set appear, and a map
//! appears as the list of entries that it is on the wire.

use serde_json::{Map, Value};

use super::walk::{Op, Program, Wire, delimited, tag};
use crate::schema::binary::{take, varint, zigzag};
use crate::schema::model::{Kind, Model, Node};
use crate::schema::show::{Allowance, bytes_as_json};

pub fn show(program: &Program, model: &Model, mut payload: &[u8]) -> Option<Value> {
    Decoder {
        program,
        model,
        allowance: Allowance::default(),
    }
    .message(0, model.node(model.root), &mut payload)
}

struct Decoder<'a> {
    program: &'a Program,
    model: &'a Model,
    allowance: Allowance,
}

impl Decoder<'_> {
    fn message(&mut self, index: usize, record: &Node, rest: &mut &[u8]) -> Option<Value> {
        let mut object = Map::new();
        while !rest.is_empty() {
            let (number, wire) = tag(rest).ok()?;
            if wire == Wire::EndGroup {
                break;
            }
            let Some(step) = self.program.messages[index].field(number) else {
                self.program.skip(number, wire, rest, 0).ok()?;
                continue;
            };
            let fields = record.fields();
            let field = &fields[fields
                .binary_search_by_key(&Some(number), |field| field.number)
                .ok()?];
            let (name, node) = (
                self.allowance.spend(&field.name)?,
                self.model.node(field.slot),
            );
            let Kind::Array(item) = node.kind else {
                object.insert(name, self.value(step.op, node, rest)?);
                continue;
            };
            let item = self.model.node(item);
            let items = object
                .entry(name)
                .or_insert(Value::Array(Vec::new()))
                .as_array_mut()?;
            if let (Op::Scalar(_), Wire::Delimited) = (step.op, wire) {
                let mut packed = delimited(rest).ok()?;
                while !packed.is_empty() {
                    items.push(self.value(step.op, item, &mut packed)?);
                }
            } else {
                items.push(self.value(step.op, item, rest)?);
            }
        }
        Some(object.into())
    }

    fn value(&mut self, op: Op, node: &Node, rest: &mut &[u8]) -> Option<Value> {
        self.allowance.spend("")?;
        let traits = node.traits();
        let is_unsigned = traits
            .logical
            .as_deref()
            .is_some_and(|logical| logical.ends_with("unsigned"));
        Some(match (op, &node.kind) {
            (Op::Message(index), _) => self.message(index, node, &mut delimited(rest).ok()?)?,
            (Op::Group(index), _) => self.message(index, node, rest)?,
            (_, Kind::String) => String::from_utf8_lossy(delimited(rest).ok()?).into(),
            (Op::Text | Op::Bytes, _) => bytes_as_json(node, delimited(rest).ok()?),
            (_, Kind::Float { bits }) => {
                bytes_as_json(node, take(rest, usize::from(bits / 8)).ok()?)
            }
            (Op::Scalar(Wire::Fixed32), _) => {
                match u32::from_le_bytes(take(rest, 4).ok()?.try_into().ok()?) {
                    bits if is_unsigned => bits.into(),
                    bits => bits.cast_signed().into(),
                }
            }
            (Op::Scalar(Wire::Fixed64), _) => {
                match u64::from_le_bytes(take(rest, 8).ok()?.try_into().ok()?) {
                    bits if is_unsigned => bits.into(),
                    bits => bits.cast_signed().into(),
                }
            }
            (_, Kind::Boolean) => (varint(rest).ok()? != 0).into(),
            _ if traits.encoding == Some("zigzag") => zigzag(rest).ok()?.into(),
            _ if is_unsigned => varint(rest).ok()?.into(),
            _ => {
                let number = varint(rest).ok()?.cast_signed();
                let ending = format!(" = {number}");
                match traits
                    .values
                    .iter()
                    .flatten()
                    .take(1000)
                    .find_map(|value| value.strip_suffix(&ending))
                {
                    Some(name) => self.allowance.spend(name)?.into(),
                    None => number.into(),
                }
            }
        })
    }
}
