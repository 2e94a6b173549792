//! Carries out a plan on a valid payload in Avro's binary encoding.

use super::output::{Length, Output};
use super::plan::{FieldValue, Plan, RecordPlan, Way};
use super::rescale::Rescale;
use super::value::Values;
use crate::schema::Fault;
use crate::schema::avro::{Op, Program, decode_value, encode_value};
use crate::schema::binary::{to_zigzag, zigzag};
use crate::schema::model::Slot;
use crate::schema::row::{Fitted, Reading};

pub struct Writer<'a> {
    values: Values<'a>,
    from: &'a Program,
    to: &'a Program,
}

impl<'a> Writer<'a> {
    pub fn new(values: Values<'a>, from: &'a Program, to: &'a Program) -> Self {
        Self { values, from, to }
    }

    pub fn write(&self, plan: &Plan, mut payload: &[u8], out: &mut impl Output) -> Fitted<()> {
        let ops = (self.from.root, self.to.root);
        match self.tag(ops, &mut payload, out) {
            Some(true) => self.record(&plan.root, &mut payload, true, out),
            Some(false) => Ok(()),
            None => Err(Fault::mismatch("is null, and the schema requires a value")),
        }
    }

    /// Reads whether a value is there, and writes that. `None`, and nothing is written, for a null
    /// that has no place. Neither type may be a union of more than null and one other.
    #[inline]
    fn tag(&self, (from, to): (Op, Op), rest: &mut &[u8], out: &mut impl Output) -> Option<bool> {
        let is_there = match from {
            Op::Union(index) => {
                let at = usize::try_from(zigzag(rest).ok()?).ok()?;
                !self.from.union_slots[index as usize].get(at)?.nullable
            }
            _ => true,
        };
        match to {
            Op::Union(index) => {
                let mut slots = self.to.union_slots[index as usize].iter();
                out.put_varint(to_zigzag(
                    slots.position(|it| it.nullable != is_there)? as i64
                ));
            }
            _ => is_there.then_some(())?,
        }
        Some(is_there)
    }

    /// Moves `rest` past the record, unless it `is_last` in its payload.
    fn record(
        &self,
        plan: &RecordPlan,
        rest: &mut &[u8],
        is_last: bool,
        out: &mut impl Output,
    ) -> Fitted<()> {
        let mut starts = Vec::new();
        if !plan.is_in_order {
            for source in &plan.sources {
                starts.push(*rest);
                self.from.skip(source.op, rest)?;
            }
        }
        let sources = self.values.from.node(plan.from).fields();
        let targets = self.values.to.node(plan.to).fields();
        // What is left of an envelope after its rows is usually the same in both.
        let is_copied = |at: &usize| match &plan.fields[*at].value {
            FieldValue::From(source, Way::Copy) => {
                self.is_tagged_alike(plan.sources[*source].op, plan.fields[*at].op)
            }
            _ => false,
        };
        let copied = (0..plan.fields.len()).rev();
        let copied = copied.take_while(|at| is_last && plan.is_in_order && is_copied(at));
        let rewritten = plan.fields.len() - copied.count();
        for (field, target) in plan.fields[..rewritten].iter().zip(targets) {
            let (at, way) = match &field.value {
                FieldValue::Constant(bytes) => {
                    out.put(bytes);
                    continue;
                }
                FieldValue::From(at, way) => (*at, way),
            };
            let (from, to) = (
                (plan.sources[at].op, sources[at].slot),
                (field.op, target.slot),
            );
            let written = match starts.get(at) {
                Some(start) => self.value(way, from, to, &mut { *start }, out),
                None => self.value(way, from, to, rest, out),
            };
            written.map_err(|fault| fault.under(&target.name))?;
        }
        if rewritten < plan.fields.len() {
            out.put(rest);
        }
        Ok(())
    }

    fn is_tagged_alike(&self, from: Op, to: Op) -> bool {
        match (from, to) {
            (Op::Union(from), Op::Union(to)) => {
                let [from, to] = [(self.from, from), (self.to, to)]
                    .map(|(it, at)| it.union_slots[at as usize].iter().map(|it| it.nullable));
                from.eq(to)
            }
            (Op::Union(_), _) | (_, Op::Union(_)) => false,
            _ => true,
        }
    }

    #[inline]
    fn value(
        &self,
        way: &Way,
        from: (Op, Slot),
        to: (Op, Slot),
        rest: &mut &[u8],
        out: &mut impl Output,
    ) -> Fitted<()> {
        let whole = *rest;
        if let Way::Record(plan) = way {
            match self.tag((from.0, to.0), rest, out) {
                Some(true) => return self.record(plan, rest, false, out),
                Some(false) => return Ok(()),
                None => *rest = whole,
            }
        }
        self.from.skip(from.0, rest)?;
        let bytes = &whole[..whole.len() - rest.len()];
        let mut inner = bytes;
        let keeps_its_bytes = match way {
            Way::Copy if self.is_tagged_alike(from.0, to.0) => {
                out.put(bytes);
                return Ok(());
            }
            Way::Copy => true,
            Way::Integer(bits) => {
                let mut number = bytes;
                if let Op::Union(_) = from.0 {
                    zigzag(&mut number)?;
                }
                // A null has no bytes after its tag.
                number.is_empty() || matches!(zigzag(&mut number)? >> (bits - 1), 0 | -1)
            }
            Way::Rescale(rescale) => {
                if self.rescaled(rescale, (from.0, to.0), bytes, out).is_some() {
                    return Ok(());
                }
                false
            }
            Way::Record(_) | Way::Typed => false,
        };
        if keeps_its_bytes && self.tag((from.0, to.0), &mut inner, out).is_some() {
            out.put(inner);
            return Ok(());
        }
        self.typed(from, to, bytes).map(|bytes| out.put(&bytes))
    }

    /// Writes nothing unless it is `Some`.
    fn rescaled(
        &self,
        rescale: &Rescale,
        ops: (Op, Op),
        mut bytes: &[u8],
        out: &mut impl Output,
    ) -> Option<()> {
        let mut unscaled = bytes;
        if !self.tag(ops, &mut unscaled, &mut Length::default())? {
            return self.tag(ops, &mut bytes, out).map(drop);
        }
        zigzag(&mut unscaled).ok()?;
        let (number, start) = rescale.apply(unscaled)?;
        self.tag(ops, &mut bytes, out)?;
        out.put_varint(to_zigzag((number.len() - start) as i64));
        out.put(&number[start..]);
        Some(())
    }

    #[inline(never)]
    fn typed(&self, from: (Op, Slot), to: (Op, Slot), bytes: &[u8]) -> Fitted<Vec<u8>> {
        let datum = decode_value(self.from, Reading::new(self.values.from, true), from, bytes)?;
        let encode = |datum: &_| encode_value(self.to, self.values.to, to, datum);
        self.values.column(datum, (from.1, to.1), encode)
    }
}
