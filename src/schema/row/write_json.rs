//! Writes the typed row as JSON, as Connect's converters do.

use std::collections::HashMap;

use super::fit::{Writing, columns};
use super::read_json::{Notation, read_slot};
use super::{Datum, Fitted, decimal};
use crate::schema::fault::ITEMS;
use crate::schema::model::{Kind, Model, Node, Slot};
use crate::schema::{Fault, Format};

/// With no model, only what plain JSON has a type for can be written.
pub fn write_json(model: Option<&Model>, datum: &Datum) -> Fitted<Vec<u8>> {
    let plain = Model::anything(Format::PlainJson);
    let model = model.unwrap_or(&plain);
    write_slot(model, Some(model.root), datum)
}

/// Writes a value as the type in `slot`, or else as plain JSON.
pub fn write_slot(model: &Model, slot: Option<Slot>, datum: &Datum) -> Fitted<Vec<u8>> {
    let mut writer = Writer {
        writing: Writing::new(model),
        out: Vec::new(),
    };
    writer.value(slot, datum, 0)?;
    Ok(writer.out)
}

struct Writer<'m> {
    writing: Writing<'m>,
    out: Vec<u8>,
}

impl Writer<'_> {
    fn value(&mut self, slot: Option<Slot>, datum: &Datum, depth: usize) -> Fitted<()> {
        let Some(slot) = slot else {
            return self.untyped(datum, depth);
        };
        let node = self.writing.model.node(slot);
        let written = self.writing.fit(slot, datum, depth)?;
        match (&node.kind, &*written) {
            (Kind::Any, _) | (_, Datum::Null) => self.untyped(datum, depth),
            (Kind::Union(branches), _) => self.union(slot, branches, datum, depth),
            (Kind::Array(item), Datum::Array(items)) => self.list(items, |writer, value| {
                writer.value(Some(*item), value, depth + 1)
            }),
            (Kind::Record(_), record) => self.record(node, record, depth + 1),
            (Kind::Map { keys, values }, map) => self.map([*keys, *values], map, depth + 1),
            (_, scalar) => {
                self.scalar(scalar);
                Ok(())
            }
        }
    }

    fn untyped(&mut self, datum: &Datum, depth: usize) -> Fitted<()> {
        if let Datum::Array(items) = datum {
            return self.list(items, |writer, item| writer.untyped(item, depth + 1));
        }
        if let Some(members) = datum.members() {
            return self.object(members.into_iter().map(|it| (None, it)), depth + 1);
        }
        let has_type = match datum.kind() {
            "number" | "float" => decimal::of(datum).is_some(),
            kind => matches!(kind, "null" | "unavailable" | "boolean" | "text" | "JSON"),
        };
        if !has_type {
            let kind = datum.kind();
            let what = format!("is of type {kind}, and JSON needs a schema to hold that value");
            return Err(Fault::mismatch(what));
        }
        self.scalar(datum);
        Ok(())
    }

    fn scalar(&mut self, datum: &Datum) {
        let text = match datum {
            Datum::Integer(number) => number.to_string(),
            Datum::Decimal(number) => decimal::text(number),
            _ => datum.to_json().to_string(),
        };
        self.out.extend_from_slice(text.as_bytes());
    }

    /// JSON does not say which branch it is of, so a date must not be written where it would be
    /// read as another branch's text.
    fn union(&mut self, slot: Slot, branches: &[usize], datum: &Datum, depth: usize) -> Fitted<()> {
        let (model, start) = (self.writing.model, self.out.len());
        for &node in branches {
            let written = self.value(Some(Slot { node, ..slot }), datum, depth + 1);
            let read = written.and_then(|()| {
                read_slot(model, Some(slot), &self.out[start..], Notation::Converter)
            });
            if read.is_ok_and(|read| read == *datum) {
                return Ok(());
            }
            self.writing.check_work()?;
            self.out.truncate(start);
        }
        Err(Fault::mismatch("fits no branch of its union"))
    }

    fn record(&mut self, node: &Node, datum: &Datum, depth: usize) -> Fitted<()> {
        let fields = node.fields().iter();
        if self.writing.model.format == Format::ConnectJson {
            let values = fields.zip(columns(node, datum)?);
            let members = values.map(|(field, value)| (Some(field.slot), (&*field.name, value)));
            return self.object(members, depth);
        }
        // Which members a JSON Schema requires or forbids is its validator's to say.
        let slots: HashMap<_, _> = fields.map(|field| (&*field.name, field.slot)).collect();
        let members = datum.members().ok_or_else(keys_are_not_text)?.into_iter();
        let unlisted = node.unlisted_members();
        self.object(
            members.map(|it| (slots.get(it.0).copied().or(unlisted), it)),
            depth,
        )
    }

    fn map(&mut self, [keys, values]: [Slot; 2], map: &Datum, depth: usize) -> Fitted<()> {
        let has_names = matches!(self.writing.model.node(keys).kind, Kind::String);
        match (map.members().filter(|_| has_names), map) {
            (Some(members), _) => {
                self.object(members.into_iter().map(|it| (Some(values), it)), depth)
            }
            (None, Datum::Map(entries)) => self.list(entries, |writer, (key, value)| {
                writer.list(&[(keys, key), (values, value)], |writer, (slot, datum)| {
                    writer.value(Some(*slot), datum, depth + 1)
                })
            }),
            (None, Datum::Struct(fields)) if fields.is_empty() => {
                self.untyped(&Datum::Array(vec![]), depth)
            }
            _ => Err(Fault::mismatch("has keys of text, which its type does not")),
        }
    }

    fn object<'d>(
        &mut self,
        members: impl Iterator<Item = (Option<Slot>, (&'d str, &'d Datum))>,
        depth: usize,
    ) -> Fitted<()> {
        self.out.push(b'{');
        for (at, (slot, (name, value))) in members.enumerate() {
            self.out.extend((at > 0).then_some(b','));
            self.scalar(&Datum::Text(name.into()));
            self.out.push(b':');
            (self.value(slot, value, depth)).map_err(|fault| fault.under(name))?;
        }
        self.out.push(b'}');
        Ok(())
    }

    fn list<T>(
        &mut self,
        items: &[T],
        mut write: impl FnMut(&mut Self, &T) -> Fitted<()>,
    ) -> Fitted<()> {
        self.out.push(b'[');
        for (at, item) in items.iter().enumerate() {
            self.out.extend((at > 0).then_some(b','));
            write(self, item).map_err(|fault| fault.under(ITEMS))?;
        }
        self.out.push(b']');
        Ok(())
    }
}

fn keys_are_not_text() -> Box<Fault> {
    Fault::mismatch("has keys that are not text")
}
