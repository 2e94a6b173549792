//! Carries out a plan on a valid payload in Protobuf's wire format.

use super::output::{Length, Output};
use super::plan::{FieldValue, Plan, RecordPlan, Way};
use super::value::Values;
use crate::schema::Fault;
use crate::schema::binary::varint;
use crate::schema::model::{Kind, Node};
use crate::schema::protobuf::{Program, decode_field, delimited, encode_field, tag};
use crate::schema::row::{Fitted, Reading, inexact};

pub struct Writer<'a> {
    values: Values<'a>,
    from: &'a Program,
    to: &'a Program,
}

impl<'a> Writer<'a> {
    pub fn new(values: Values<'a>, from: &'a Program, to: &'a Program) -> Self {
        Self { values, from, to }
    }

    pub fn write(&self, plan: &Plan, payload: &[u8], out: &mut impl Output) -> Fitted<()> {
        self.message(&plan.root, (0, 0), payload, out)
    }

    /// Values that keep their bytes are written as they come, and the others after them.
    fn message(
        &self,
        plan: &RecordPlan,
        (from, to): (usize, usize),
        mut rest: &[u8],
        out: &mut dyn Output,
    ) -> Fitted<()> {
        let (source, steps) = (&self.from.messages[from], self.to.messages[to].fields());
        let sources = self.values.from.node(plan.from).fields();
        let targets = self.values.to.node(plan.to).fields();
        // Each with the place of its field. A field's value can be in several.
        let mut later = Vec::new();
        while !rest.is_empty() {
            let (tagged, (number, wire)) = (rest, tag(&mut rest)?);
            let body = rest;
            self.from.skip(number, wire, &mut rest, 0)?;
            let body = &body[..body.len() - rest.len()];
            let unknown = || Fault::mismatch(format!("has a field {number} that its schema lacks"));
            let at = source.position(number).ok_or_else(unknown)?;
            for &place in &plan.sources[at].targets {
                let keeps_its_bytes = match plan.fields[place].value {
                    FieldValue::From(_, Way::Copy) => true,
                    FieldValue::From(_, Way::Integer(bits)) => {
                        let number = varint(&mut { body })?.cast_signed();
                        // A reader takes the low 32 bits of a longer varint.
                        let fits = matches!(number >> 31, 0 | -1)
                            || bits == 64 && is_long(self.values.from.node(sources[at].slot));
                        let name = &targets[place].name;
                        let misfit =
                            || inexact(self.values.to.node(targets[place].slot)).under(name);
                        fits.then_some(true).ok_or_else(misfit)?
                    }
                    _ => false,
                };
                if keeps_its_bytes {
                    out.put_varint(u64::from(steps[place].number) << 3 | u64::from(tagged[0] & 7));
                    out.put(body);
                } else {
                    later.push((place, &tagged[..tagged.len() - rest.len()], body));
                }
            }
        }
        later.sort_by_key(|it| it.0);

        let mut later = &later[..];
        for (place, (field, target)) in plan.fields.iter().zip(targets).enumerate() {
            let parts;
            (parts, later) = later.split_at(later.partition_point(|it| it.0 == place));
            let written = match &field.value {
                FieldValue::Constant(bytes) => {
                    out.put(bytes);
                    continue;
                }
                FieldValue::From(_, Way::Copy | Way::Integer(_)) => continue,
                FieldValue::From(at, Way::Record(plan)) => {
                    let messages = source.fields()[*at].message().zip(steps[place].message());
                    let messages = messages.ok_or_else(|| Fault::mismatch("is no message"));
                    let number = steps[place].number;
                    messages.and_then(|it| self.nested(plan, it, number, parts, out))
                }
                FieldValue::From(at, Way::Typed | Way::Rescale(_)) => {
                    let (step, slot) = (&source.fields()[*at], sources[*at].slot);
                    let reading = Reading::new(self.values.from, true);
                    let parts = parts.iter().map(|it| it.1);
                    let to = (&steps[place], target.slot);
                    let encode = |datum: &_| encode_field(self.to, self.values.to, to, datum);
                    decode_field(self.from, reading, (step, slot), parts)
                        .and_then(|datum| self.values.column(datum, (slot, target.slot), encode))
                        .map(|bytes| out.put(&bytes))
                }
            };
            written.map_err(|fault| fault.under(&target.name))?;
        }
        Ok(())
    }

    /// A message that is written in several parts is the parts merged.
    fn nested(
        &self,
        plan: &RecordPlan,
        messages: (usize, usize),
        number: u32,
        parts: &[(usize, &[u8], &[u8])],
        out: &mut dyn Output,
    ) -> Fitted<()> {
        const DELIMITED: u64 = 2;
        let body = |part: &(_, _, &[u8])| delimited(&mut { part.2 }).map(<[u8]>::to_vec);
        let merged;
        let whole = match parts {
            [] => return Ok(()),
            [(.., only)] => delimited(&mut { *only })?,
            _ => {
                merged = parts.iter().map(body).collect::<Fitted<Vec<_>>>()?.concat();
                &merged
            }
        };
        let mut length = Length::default();
        self.message(plan, messages, whole, &mut length)?;
        out.put_varint(u64::from(number) << 3 | DELIMITED);
        out.put_varint(length.0 as u64);
        match out.only_counts(length.0) {
            true => Ok(()),
            false => self.message(plan, messages, whole, out),
        }
    }
}

fn is_long(node: &Node) -> bool {
    matches!(node.kind, Kind::Integer { bits: 64 })
}
