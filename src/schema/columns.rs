//! The schema that can be learned from a row in plain JSON: its columns, and the JSON kind of each
//! one that has been seen to hold something.
//!
//! Its text, which the state topic stores, is `[["id","number"],["note",null]]`. The text `null`
//! stands for JSON of which nothing is known, and `"none"` for the key of a table that has none.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::json::{self, Cursor};
use super::model::{Field, Kind, Model, Node, Slot, Traits};
use super::{Definition, Fault, Format, window};

const MAX_COLUMNS: usize = 8192;
const NO_KEY: &str = r#""none""#;

impl Definition {
    /// Stands for the null key of a table that has no primary key.
    pub fn no_key() -> Self {
        Self::new(Format::PlainJson, NO_KEY.into())
    }

    pub fn is_no_key(&self) -> bool {
        self.format == Format::PlainJson && self.text == NO_KEY
    }
}

#[derive(Copy, Clone, PartialEq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum JsonKind {
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl JsonKind {
    /// `None` for a value that Debezium may write in columns of several kinds.
    fn of(value: &[u8]) -> Option<Self> {
        Some(match value {
            b"null"
            | br#""NaN""#
            | br#""Infinity""#
            | br#""-Infinity""#
            | br#""__debezium_unavailable_value""# => {
                return None;
            }
            [b't' | b'f', ..] => Self::Boolean,
            [b'"', ..] => Self::String,
            [b'[', ..] => Self::Array,
            [b'{', ..] => Self::Object,
            _ => Self::Number,
        })
    }
}

#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Columns(Vec<(String, Option<JsonKind>)>);

pub fn compile(text: &str) -> Result<(Model, Option<Columns>), String> {
    let text = if text == NO_KEY { "null" } else { text };
    let columns: Option<Columns> = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let mut model = Model::anything(Format::PlainJson);
    let Some(columns) = columns else {
        return Ok((model, None));
    };

    let any = model.root;
    let mut add = |kind| {
        model.nodes.push(Node::new(kind, Traits::default()));
        Slot {
            node: model.nodes.len() - 1,
            nullable: true,
        }
    };
    let kinds = [
        Kind::Boolean,
        Kind::Number,
        Kind::String,
        Kind::Array(any),
        Kind::Record(Vec::new()),
    ];
    let slots = kinds.map(&mut add);
    let field = |(name, kind): &(String, Option<JsonKind>)| {
        Field::new(name, kind.map_or(any, |kind| slots[kind as usize]), true)
    };
    model.root = add(Kind::Record(columns.0.iter().map(field).collect()));
    Ok((model, Some(columns)))
}

impl Columns {
    /// Reads a well-formed JSON object.
    pub fn of(row: &[u8]) -> Result<Self, Box<Fault>> {
        let mut columns = Vec::new();
        let read = Cursor::new(row).members(|name, cursor| {
            (columns.len() < MAX_COLUMNS && name.raw().len() <= 4096).then_some(())?;
            columns.push((name.decode().into_owned(), JsonKind::of(cursor.value()?)));
            Some(())
        });
        let limit = || {
            format!("its row is past the limit of {MAX_COLUMNS} columns, or of 4 KiB for a name")
        };
        read.map(|()| Self(columns))
            .ok_or_else(|| Fault::malformed(limit()))
    }

    pub fn definition(&self) -> Definition {
        let text = serde_json::to_string(self).expect("a list of strings always serialises");
        Definition::new(Format::PlainJson, text)
    }

    /// Whether a row has just these columns, and nothing to teach about them.
    pub fn describe(&self, row: &[u8]) -> bool {
        self.are_those_of(row, |kind, found| kind == Some(found))
    }

    /// Whether a row has just these columns, and no kind that differs from a known one.
    pub fn allow(&self, row: &[u8]) -> bool {
        self.are_those_of(row, |kind, found| kind.is_none_or(|it| it == found))
    }

    fn are_those_of(&self, row: &[u8], fits: impl Fn(Option<JsonKind>, JsonKind) -> bool) -> bool {
        let mut columns = self.0.iter();
        let read = Cursor::new(row).members(|found, cursor| {
            let (name, kind) = columns.next()?;
            let fits = JsonKind::of(cursor.value()?).is_none_or(|found| fits(*kind, found));
            (fits && found.is(name)).then_some(())
        });
        read.is_some() && columns.next().is_none()
    }

    /// Whether a row has just these columns, whatever it holds in them.
    pub fn name(&self, row: &[u8]) -> bool {
        self.are_those_of(row, |_, _| true)
    }

    /// Whether the column at this place can hold a value without changing its kind.
    pub fn takes(&self, place: usize, value: &[u8]) -> bool {
        let kinds = self.0[place].1.zip(JsonKind::of(value));
        kinds.is_none_or(|(known, found)| known == found)
    }

    pub fn without_kinds(self) -> Self {
        Self(self.0.into_iter().map(|(name, _)| (name, None)).collect())
    }

    pub fn shares_a_name_with(&self, other: &Self) -> bool {
        let names: HashSet<_> = other.0.iter().map(|it| &it.0).collect();
        self.0.iter().any(|it| names.contains(&it.0))
    }

    /// Whether both could be of one table: the same columns, and no kind that differs.
    pub fn agree_with(&self, other: &Self) -> bool {
        let agree = |(a, b): (&(String, Option<_>), &(String, Option<_>))| {
            a.0 == b.0 && a.1.zip(b.1).is_none_or(|(a, b)| a == b)
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(agree)
    }

    /// These columns with the kinds of `known`, but for those that contradict it. Unless `learn`,
    /// a kind that `known` lacks is left out, so the result does not depend on a row's nulls.
    pub fn over(&self, known: &Self, learn: bool) -> Self {
        let known: HashMap<_, _> = known.0.iter().map(|(name, kind)| (name, *kind)).collect();
        let merge = |(name, seen): &(String, Option<JsonKind>)| {
            let known = known.get(name).copied().flatten();
            (
                name.clone(),
                seen.filter(|_| learn || known.is_some()).or(known),
            )
        };
        Self(self.0.iter().map(merge).collect())
    }
}

/// Does the work of [`Columns::describe`] in the same pass that checks a row's grammar. It knows only
/// rows that are written as converters write them, so one that fails may still be described.
pub struct RowCheck {
    /// What comes before each value, such as `,"id":`, and then a window's worth of padding.
    lead_ins: Box<[u8]>,
    /// The length of each lead-in, and its column's kind.
    columns: Box<[(u32, Option<JsonKind>)]>,
}

impl RowCheck {
    /// `None` unless it is the definition of some columns, none of which is `unwanted`.
    pub fn of(definition: &Definition, unwanted: Option<&str>) -> Option<Self> {
        let text = (definition.format == Format::PlainJson).then_some(&definition.text)?;
        let Columns(named) = serde_json::from_str(text).ok()?;
        let (mut lead_ins, mut columns) = (Vec::new(), Vec::new());
        for (name, kind) in named {
            let start = lead_ins.len();
            lead_ins.push(if start == 0 { b'{' } else { b',' });
            serde_json::to_writer(&mut lead_ins, &name).ok()?;
            lead_ins.push(b':');
            (Some(&*name) != unwanted).then_some(())?;
            columns.push((u32::try_from(lead_ins.len() - start).ok()?, kind));
        }
        lead_ins.extend([0; window::BYTES]);
        (!columns.is_empty()).then(|| Self {
            lead_ins: lead_ins.into(),
            columns: columns.into(),
        })
    }

    /// Whether `bytes` are one such row in UTF-8, and nothing else.
    pub fn proves(&self, bytes: &[u8]) -> bool {
        let mut cursor = Cursor::new(bytes);
        self.walk(&mut cursor).is_some() && cursor.peek().is_none() && json::utf8(bytes).is_ok()
    }

    /// Moves past one such row.
    pub fn walk(&self, at: &mut Cursor<'_>) -> Option<()> {
        // A copy, whose position stays in a register.
        let (mut cursor, mut lead_ins) = (at.clone(), &self.lead_ins[..]);
        for &(len, kind) in &self.columns {
            cursor.eat_start_of(lead_ins, len as usize).then_some(())?;
            lead_ins = &lead_ins[len as usize..];
            match (cursor.peek()?, kind) {
                (first @ b'n', _)
                | (first @ b'"', Some(JsonKind::String))
                | (first @ (b'-' | b'0'..=b'9'), Some(JsonKind::Number))
                | (first @ (b't' | b'f'), Some(JsonKind::Boolean)) => cursor.scalar(first)?,
                (b'[', Some(JsonKind::Array)) | (b'{', Some(JsonKind::Object)) => {
                    // Its row counts towards the limit too.
                    *at = cursor;
                    let value = at.value()?;
                    cursor = at.clone();
                    let is_short = value.len() < json::MAX_DEPTH;
                    (is_short || json::measure(value).1 < json::MAX_DEPTH).then_some(())?;
                }
                _ => return None,
            }
        }
        *at = cursor;
        at.expect(b'}')
    }
}
