//! Carries out a plan on a valid payload in JSON. An envelope is copied as it is, around its rows.

use super::output::Output;
use super::plan::{FieldValue, Plan, RecordPlan, Way};
use super::rules::Rows;
use super::value::Values;
use crate::schema::fault::grammar;
use crate::schema::json::{Cursor, Text};
use crate::schema::model::{Field, Kind};
use crate::schema::row::{Fitted, Notation, inexact, read_slot, write_slot};
use crate::schema::{Columns, Format, Logical, decimal};

pub struct Writer<'a> {
    values: Values<'a>,
    /// Those that are written, in plain JSON.
    columns: Option<&'a Columns>,
}

impl<'a> Writer<'a> {
    pub fn new(values: Values<'a>, columns: Option<&'a Columns>) -> Self {
        Self { values, columns }
    }

    pub fn write(
        &self,
        plan: &Plan,
        rows: Rows,
        payload: &[u8],
        out: &mut impl Output,
    ) -> Fitted<()> {
        let mut cursor = Cursor::new(payload);
        if cursor.peek() != Some(b'{') {
            out.put(payload);
            return Ok(());
        }
        if rows == Rows::AtTheTop {
            return self.record(&plan.root, &mut cursor, out);
        }
        let (mut copied, mut rows_left) = (0, 2);
        cursor.eat(b'{');
        while rows_left > 0 && !cursor.eat(b'}') {
            cursor.eat(b',');
            let name = grammar(cursor.name())?;
            let row = ["before", "after"].into_iter().find(|it| name.is(it));
            rows_left -= usize::from(row.is_some());
            match row.filter(|_| cursor.peek() == Some(b'{')) {
                Some(row) => {
                    out.put(&payload[copied..cursor.position()]);
                    (self.record(&plan.root, &mut cursor, out)).map_err(|it| it.under(row))?;
                    copied = cursor.position();
                }
                None => drop(grammar(cursor.value())?),
            }
        }
        out.put(&payload[copied..]);
        Ok(())
    }

    fn record(
        &self,
        plan: &RecordPlan,
        cursor: &mut Cursor<'_>,
        out: &mut impl Output,
    ) -> Fitted<()> {
        let sources = self.values.from.node(plan.from).fields();
        let targets = self.values.to.node(plan.to).fields();
        let (mut found, mut unlisted, mut next) = (vec![None; sources.len()], Vec::new(), 0);
        grammar(cursor.members(|name: Text<'_>, cursor| {
            let is_next = sources.get(next).is_some_and(|it| name.is(&it.name));
            let at = Some(next).filter(|_| is_next);
            match at.or_else(|| plan.by_name.get(&*name.bytes()).copied()) {
                Some(at) => (found[at], next) = (Some(cursor.value()?), at + 1),
                None => unlisted.push((name, cursor.value()?)),
            }
            Some(())
        }))?;

        let mut separator: &[u8] = b"{";
        for (place, (field, target)) in plan.fields.iter().zip(targets).enumerate() {
            let (value, from) = match &field.value {
                // A schema with open objects can stop listing a member that is still there.
                FieldValue::Constant(_) if unlisted.iter().any(|it| it.0.is(&target.name)) => {
                    continue;
                }
                FieldValue::Constant(bytes) => (Some(&**bytes).filter(|it| !it.is_empty()), None),
                FieldValue::From(at, way) => {
                    let source = &sources[*at];
                    (self.or_default(source, found[*at]), Some((source, way)))
                }
            };
            let Some(value) = value else { continue };
            out.put(std::mem::replace(&mut separator, b","));
            out.put(&field.lead_in);
            match from {
                None => out.put(value),
                Some((source, way)) => (self.value(way, (source, target, place), value, out))
                    .map_err(|fault| fault.under(&target.name))?,
            }
        }
        for (name, value) in unlisted {
            for part in [
                std::mem::replace(&mut separator, b","),
                b"\"",
                name.raw(),
                b"\":",
                value,
            ] {
                out.put(part);
            }
        }
        out.put(if separator == b"{" { b"{}" } else { b"}" });
        Ok(())
    }

    /// Connect reads a missing member, and null in a required one, as the field's default.
    fn or_default<'v>(&self, field: &'v Field, value: Option<&'v [u8]>) -> Option<&'v [u8]> {
        let is_default = self.values.from.format == Format::ConnectJson
            && value.is_none_or(|it| !field.slot.nullable && it == b"null");
        match is_default {
            true => Some(field.default.as_deref().unwrap_or("null").as_bytes()),
            false => value,
        }
    }

    #[inline]
    fn value(
        &self,
        way: &Way,
        (source, target, place): (&Field, &Field, usize),
        value: &[u8],
        out: &mut impl Output,
    ) -> Fitted<()> {
        let keeps_its_bytes = match (way, value) {
            (_, b"null") => target.slot.nullable,
            (Way::Record(plan), [b'{', ..]) => {
                return self.record(plan, &mut Cursor::new(value), out);
            }
            (Way::Copy, _) => true,
            (Way::Integer(bits), _) => {
                let number = Cursor::new(value).integer();
                number.is_some_and(|it| matches!(it >> ((*bits).clamp(1, 64) - 1), 0 | -1))
            }
            _ => self.columns.is_some_and(|it| it.takes(place, value)),
        };
        match keeps_its_bytes {
            true => out.put(value),
            false => out.put(&self.typed(source, target, place, value)?),
        }
        Ok(())
    }

    #[inline(never)]
    fn typed(&self, source: &Field, target: &Field, place: usize, value: &[u8]) -> Fitted<Vec<u8>> {
        let Values { from, to, .. } = self.values;
        let [read_as, written_as] =
            [source, target].map(|it| Some(it.slot).filter(|_| self.columns.is_none()));
        let datum = read_slot(from, read_as, value, Notation::Converter)?;
        let node = to.node(target.slot);
        let is_decimal = |it| Logical::of(it) == Some(Logical::Decimal);
        // Under `decimal.format=NUMERIC`, consumers expect a number.
        let is_numeric = matches!(node.kind, Kind::Bytes)
            && is_decimal(node)
            && is_decimal(from.node(source.slot))
            && value.first() != Some(&b'"');
        self.values
            .column(datum, (source.slot, target.slot), |datum| {
                let written = write_slot(to, written_as, datum)?;
                if self.columns.is_some_and(|it| !it.takes(place, &written)) {
                    return Err(inexact(node));
                }
                let scaled = decimal::of(datum)
                    .zip(node.traits().scale)
                    .filter(|_| is_numeric);
                let scaled = scaled.and_then(|(number, scale)| decimal::with_scale(&number, scale));
                Ok(scaled.map_or(written, |it| decimal::text(&it).into()))
            })
    }
}
