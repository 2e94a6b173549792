//! Reads JSON into the typed row, with every digit of its numbers.
//!
//! The schema only adds meaning. A value that does not fit its type is read as plain JSON, so one
//! bad column leaves the others readable, and encoding is what refuses it.

use std::collections::{HashMap, HashSet};

use base64::prelude::*;
use uuid::fmt::Hyphenated;

use super::logical::{self, INFINITIES, Logical, entry_slots};
use super::reading::Allowance;
use super::time::{Moment, parse_date};
use super::{Datum, Fitted, UNAVAILABLE, decimal};
use crate::schema::fault::{ITEMS, grammar};
use crate::schema::json::{self, Cursor};
use crate::schema::model::{ANY, Field, Kind, Model, Node, Slot};
use crate::schema::{Fault, Format};

/// [`UNAVAILABLE`] in a column of bytes, where no schema says that it is one.
const UNAVAILABLE_BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";

/// How JSON writes the values that it has no type for, such as dates and decimals.
#[derive(Copy, Clone, PartialEq)]
pub enum Notation {
    /// As a record has it.
    Converter,
    /// As [`Datum::to_json`] gives it.
    People,
}

pub fn read_json(model: Option<&Model>, text: &[u8], notation: Notation) -> Fitted {
    json::well_formed(text)?;
    let plain = Model::anything(Format::PlainJson);
    let model = model.unwrap_or(&plain);
    read_slot(model, Some(model.root), text, notation)
}

/// Reads well-formed JSON as the type in `slot`, or else as any.
pub fn read_slot(model: &Model, slot: Option<Slot>, text: &[u8], notation: Notation) -> Fitted {
    let mut reader = Reader {
        model,
        notation,
        allowance: Allowance::default(),
        fields: HashMap::new(),
    };
    reader.value(slot, &mut Cursor::new(text), 0)
}

struct Reader<'m> {
    model: &'m Model,
    notation: Notation,
    allowance: Allowance,
    /// By name, for each record whose members have come in another order than its fields.
    fields: HashMap<*const Node, HashMap<&'m str, &'m Field>>,
}

impl<'m> Reader<'m> {
    fn value(&mut self, slot: Option<Slot>, cursor: &mut Cursor<'_>, depth: usize) -> Fitted {
        self.allowance.value(depth)?;
        let node = self.node(slot, cursor)?;
        let written = match grammar(cursor.peek())? {
            b'{' => self.object(node, cursor, depth + 1)?,
            b'[' => self.array(node, cursor, depth + 1)?,
            _ => return self.scalar(node, grammar(cursor.value())?),
        };
        logical::meaning(self.model, node, written)
    }

    /// The type of the next value. Where several branches of a union could hold it, none is chosen.
    fn node(&mut self, slot: Option<Slot>, cursor: &mut Cursor<'_>) -> Fitted<&'m Node> {
        let model = self.model;
        let node = slot.map_or(&ANY, |slot| model.node(slot));
        let branches = match (&node.kind, Logical::of(node)) {
            (Kind::Record(fields), Some(Logical::Wrapper)) => {
                let inner = model.node(fields[0].slot);
                return Ok(if inner.kind.is_scalar() { inner } else { &ANY });
            }
            (_, Some(Logical::AnyValue)) => return Ok(&ANY),
            (Kind::Union(branches), _) => branches,
            _ => return Ok(node),
        };
        self.allowance.spend(branches.len())?;
        let first = grammar(cursor.peek())?;
        let mut fitting: Vec<_> = (branches.iter().map(|branch| &model.nodes[*branch]))
            .filter(|branch| self.could_start_with(branch, first))
            .collect();
        if first == b'{' && fitting.len() > 1 {
            let mut names = HashSet::new();
            cursor.clone().members(|name, cursor| {
                names.insert(name.decode());
                cursor.value().map(drop)
            });
            let compared = fitting.iter().map(|branch| branch.fields().len());
            self.allowance
                .spend(names.len() + compared.sum::<usize>())?;
            fitting.retain(|branch| {
                let fields = branch.fields().iter();
                fields.filter(|it| names.contains(&*it.name)).count() == names.len()
            });
        }
        Ok(if let [only] = fitting[..] { only } else { &ANY })
    }

    fn could_start_with(&self, node: &Node, first: u8) -> bool {
        if self.notation == Notation::People && Logical::of(node).is_some() {
            return first == b'"';
        }
        match node.kind {
            Kind::Any | Kind::Union(_) => true,
            Kind::Boolean => matches!(first, b't' | b'f'),
            Kind::Integer { .. } | Kind::Float { .. } | Kind::Number => {
                matches!(first, b'-' | b'0'..=b'9')
            }
            Kind::String | Kind::Bytes | Kind::Fixed { .. } | Kind::Enum { .. } => first == b'"',
            Kind::Array(_) => first == b'[',
            Kind::Map { .. } | Kind::Record(_) => first == b'{',
        }
    }

    fn object(&mut self, node: &'m Node, cursor: &mut Cursor<'_>, depth: usize) -> Fitted {
        let values = entry_slots(self.model, node).map(|(_, values)| values);
        let unlisted = values.or_else(|| node.unlisted_members());
        let mut members = Vec::new();
        cursor.eat(b'{');
        while !cursor.eat(b'}') {
            cursor.eat(b',');
            let name = grammar(cursor.name())?.decode().into_owned();
            self.allowance.spend(0)?;
            let field = self.field(node, members.len(), &name);
            let value = self.value(field.map(|it| it.slot).or(unlisted), cursor, depth);
            let value = match (value.map_err(|fault| fault.under(&name))?, field) {
                (Datum::Null, Some(field)) if !field.slot.nullable => self.default(field, depth)?,
                (value, _) => value,
            };
            members.push((name, value));
        }
        if self.model.format == Format::ConnectJson && members.len() < node.fields().len() {
            self.add_missing(node, &mut members, depth)?;
        }
        Ok(Datum::Struct(members))
    }

    fn field(&mut self, node: &'m Node, at: usize, name: &str) -> Option<&'m Field> {
        let fields = node.fields();
        let in_order = fields.get(at).filter(|field| field.name == name);
        if in_order.is_some() || fields.is_empty() {
            return in_order;
        }
        let by_name = || fields.iter().map(|it| (&*it.name, it)).collect();
        let known = self.fields.entry(std::ptr::from_ref(node));
        known.or_insert_with(by_name).get(name).copied()
    }

    /// Connect reads a missing member, and null in a required one, as the field's default.
    fn default(&mut self, field: &Field, depth: usize) -> Fitted {
        match &field.default {
            Some(text) if self.model.format == Format::ConnectJson => {
                self.allowance.spend(text.len())?;
                self.value(Some(field.slot), &mut Cursor::new(text.as_bytes()), depth)
            }
            _ => Ok(Datum::Null),
        }
    }

    fn add_missing(
        &mut self,
        node: &Node,
        members: &mut Vec<(String, Datum)>,
        depth: usize,
    ) -> Fitted<()> {
        let present: HashSet<_> = members.iter().map(|(name, _)| name.clone()).collect();
        for field in node.fields() {
            if field.may_be_absent && !present.contains(&field.name) {
                let name = self.allowance.name(&field.name)?;
                members.push((name, self.default(field, depth)?));
            }
        }
        Ok(())
    }

    fn array(&mut self, node: &'m Node, cursor: &mut Cursor<'_>, depth: usize) -> Fitted {
        let Some((keys, values)) = entry_slots(self.model, node) else {
            let item = match node.kind {
                Kind::Array(item) => Some(item),
                _ => None,
            };
            let items = list(cursor, |_, cursor| self.value(item, cursor, depth))?;
            return Ok(Datum::Array(items));
        };
        let pairs = list(cursor, |_, cursor| {
            self.allowance.value(depth)?;
            let pair = match cursor.peek() {
                Some(b'[') => list(cursor, |at, cursor| {
                    self.value(Some(if at == 0 { keys } else { values }), cursor, depth + 1)
                })?,
                _ => Vec::new(),
            };
            let pair = <[Datum; 2]>::try_from(pair).map(Into::into);
            pair.map_err(|_| Fault::mismatch("is not a pair of a key and a value"))
        })?;
        Ok(Datum::Map(pairs))
    }

    fn scalar(&self, node: &Node, token: &[u8]) -> Fitted {
        let written = match token {
            b"null" => return Ok(Datum::Null),
            b"true" | b"false" => return Ok(Datum::Boolean(token == b"true")),
            [b'"', ..] => {
                let text = serde_json::from_slice(token);
                let text = text.map_err(|_| Fault::mismatch("has half a surrogate pair"))?;
                match self.notation {
                    Notation::Converter => converter_text(node, text),
                    Notation::People => return typed_text(node, text),
                }
            }
            _ => self.number(node, &String::from_utf8_lossy(token))?,
        };
        match self.notation {
            Notation::Converter => logical::meaning(self.model, node, written),
            // A bare number is not taken for a date, whose unit the writer would have to guess.
            Notation::People => Ok(written),
        }
    }

    fn number(&self, node: &Node, text: &str) -> Fitted {
        if Logical::of(node).is_some_and(Logical::is_decimal) {
            return decimal::parse(text).map(Datum::Decimal);
        }
        // A consumer rounds to the type, and Java does not always write the shortest digits.
        let is_rounded = self.notation == Notation::Converter;
        match node.kind {
            Kind::Float { bits: 32 } if is_rounded => grammar(text.parse().ok()).map(Datum::Float),
            Kind::Float { .. } if self.model.format == Format::ConnectJson && is_rounded => {
                grammar(text.parse().ok()).map(Datum::Double)
            }
            _ => exact_number(text),
        }
    }
}

fn list<T>(
    cursor: &mut Cursor<'_>,
    mut item: impl FnMut(usize, &mut Cursor<'_>) -> Fitted<T>,
) -> Fitted<Vec<T>> {
    let mut items = Vec::new();
    cursor.eat(b'[');
    while !cursor.eat(b']') {
        cursor.eat(b',');
        items.push(item(items.len(), cursor).map_err(|fault| fault.under(ITEMS))?);
    }
    Ok(items)
}

/// In the plainest type that holds all of it.
fn exact_number(text: &str) -> Fitted {
    if let Ok(whole) = text.parse() {
        return Ok(Datum::Integer(whole));
    }
    let exact = Datum::Decimal(decimal::parse(text)?);
    let double = text.parse().ok().map(Datum::Double);
    Ok(double.filter(|double| *double == exact).unwrap_or(exact))
}

fn not_finite(text: &str) -> Option<Datum> {
    let is_named = matches!(text, "NaN" | "Infinity" | "-Infinity");
    is_named.then(|| text.parse().ok().map(Datum::Double))?
}

fn base64(text: &str) -> Option<Datum> {
    BASE64_STANDARD.decode(text).ok().map(Datum::Bytes)
}

fn converter_text(node: &Node, text: String) -> Datum {
    match node.kind {
        Kind::Any if text == UNAVAILABLE_BASE64 => Some(Datum::Unavailable),
        Kind::Bytes => base64(&text),
        Kind::Float { .. } => not_finite(&text),
        _ => None,
    }
    .unwrap_or(Datum::Text(text))
}

/// Text that a person wrote for a value of `node`.
fn typed_text(node: &Node, text: String) -> Fitted {
    let logical = Logical::of(node);
    // Which zone a person had in mind is not guessed.
    let has_its_zone = |at: &Moment, is_zoned: bool| !is_zoned || at.offset_seconds.is_some();
    let read = match (logical, &node.kind) {
        _ if text == UNAVAILABLE => Some(Datum::Unavailable),
        // What Debezium writes for a required column in the `before` of a delete.
        (Some(Logical::Json | Logical::Uuid), _) if text.is_empty() => Some(Datum::Text(text)),
        (Some(logical), _) if logical.is_decimal() => Some(Datum::Decimal(decimal::parse(&text)?)),
        (Some(Logical::Date { .. }), _) => parse_date(&text).map(Datum::Date),
        (Some(Logical::Time { is_zoned, .. }), _) => {
            let time = Moment::parse_time(&text);
            time.filter(|it| has_its_zone(it, is_zoned))
                .map(Datum::Time)
        }
        (Some(Logical::Timestamp { is_zoned, .. }), _)
            if INFINITIES.iter().all(|it| it.0 != text) =>
        {
            let at = Moment::parse_timestamp(&text);
            at.filter(|it| has_its_zone(it, is_zoned))
                .map(Datum::Timestamp)
        }
        (Some(Logical::Json), _) => {
            (json::well_formed(text.as_bytes()).is_ok()).then_some(Datum::Json(text))
        }
        (Some(Logical::Uuid), Kind::String) => {
            text.parse::<Hyphenated>().ok().map(|_| Datum::Text(text))
        }
        (Some(Logical::Uuid), _) => text
            .parse::<Hyphenated>()
            .ok()
            .map(|it| Datum::Text(it.to_string())),
        (None, Kind::Bytes | Kind::Fixed { .. }) => base64(&text),
        (None, Kind::Integer { .. } | Kind::Float { .. }) => {
            Some(not_finite(&text).map_or_else(|| exact_number(&text), Ok)?)
        }
        _ => Some(Datum::Text(text)),
    };
    let wanted = logical.and_then(Logical::example).unwrap_or("base64");
    read.ok_or_else(|| Fault::mismatch(format!("is not {wanted}")))
}
