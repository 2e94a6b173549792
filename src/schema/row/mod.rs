//! The typed row: values with their meaning, whatever format carried them.
//!
//! Every format decodes into a [`Datum`] and encodes from one. Encoding never rounds, cuts or
//! nulls a value, but refuses it and names its column. No ordinary valid record needs any of this.

pub mod decimal;
mod equality;
mod fit;
mod logical;
mod read_json;
mod reading;
pub mod time;
mod write_json;

use base64::prelude::*;
use bigdecimal::BigDecimal;
use chrono::NaiveDate;
use serde_json::{Map, Value};

pub use self::equality::KeyIdentity;
pub(super) use self::fit::{Writing, columns, inexact};
pub use self::logical::Logical;
pub(super) use self::logical::entry_slots;
pub(super) use self::read_json::{Notation, read_json, read_slot};
pub(super) use self::reading::{Allowance, Reading};
pub use self::time::Moment;
pub(super) use self::write_json::{write_json, write_slot};
use super::Fault;

/// What Debezium writes for a TOASTed column that an update did not change.
const UNAVAILABLE: &str = "__debezium_unavailable_value";
/// JavaScript and jq round integers beyond this.
const MAX_SAFE_INTEGER: u128 = (1 << 53) - 1;

pub(super) type Fitted<T = Datum> = Result<T, Box<Fault>>;

/// A row, a key or any value in one.
///
/// Two are equal if their meanings are. Numbers compare by value whatever their type, and a float
/// means the shortest decimal that reads back as it. Times compare in UTC, JSON by its content,
/// and structs and maps in any order.
#[derive(Clone, Debug)]
pub enum Datum {
    Null,
    /// The source left the value out. It equals only itself.
    Unavailable,
    Boolean(bool),
    Integer(i128),
    Decimal(BigDecimal),
    Float(f32),
    Double(f64),
    /// Also an enum's symbol, a UUID, and a timestamp of `infinity` or `-infinity`.
    Text(String),
    Bytes(Vec<u8>),
    Date(NaiveDate),
    /// A time of day or a length of time, which MySQL's `TIME` does not tell apart.
    Time(Moment),
    Timestamp(Moment),
    /// A document as it was written.
    Json(String),
    Array(Vec<Datum>),
    Map(Vec<(Datum, Datum)>),
    Struct(Vec<(String, Datum)>),
}

impl Datum {
    /// The member of that name, if this is a struct that has one.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Struct(fields) = self else {
            return None;
        };
        let found = fields.iter().rfind(|(field, _)| field == name);
        found.map(|(_, value)| value)
    }

    /// What sort of value this is. Types that hold the same values exactly share a word.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Unavailable => "unavailable",
            Self::Boolean(_) => "boolean",
            Self::Integer(_) | Self::Decimal(_) | Self::Double(_) => "number",
            Self::Float(_) => "float",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Date(_) => "date",
            Self::Time(_) => "time",
            Self::Timestamp(at) if at.offset_seconds.is_some() => "instant",
            Self::Timestamp(_) => "timestamp",
            Self::Json(_) => "JSON",
            Self::Array(_) => "array",
            Self::Map(_) | Self::Struct(_) => "object",
        }
    }

    /// As people write it. What a JSON tool could round is a string: a decimal, and an integer
    /// beyond 2^53. Bytes are base64, and a map whose keys are not text is a list of pairs.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Unavailable => UNAVAILABLE.into(),
            Self::Boolean(value) => (*value).into(),
            Self::Integer(n) if n.unsigned_abs() <= MAX_SAFE_INTEGER => (*n as i64).into(),
            Self::Integer(n) => n.to_string().into(),
            Self::Decimal(number) => decimal::text(number).into(),
            Self::Float(number) => float_as_json(&format!("{number:?}")),
            Self::Double(number) => float_as_json(&format!("{number:?}")),
            Self::Text(text) | Self::Json(text) => text.as_str().into(),
            Self::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
            Self::Date(date) => date.to_string().into(),
            Self::Time(time) => time.time_text().into(),
            Self::Timestamp(at) => at.timestamp_text().into(),
            Self::Array(items) => items.iter().map(Self::to_json).collect(),
            Self::Struct(fields) => {
                let members = fields.iter().map(|(name, it)| (name.clone(), it.to_json()));
                members.collect::<Map<_, _>>().into()
            }
            Self::Map(entries) => map_as_json(entries),
        }
    }

    /// The members of a struct, or of a map whose keys are text.
    pub(super) fn members(&self) -> Option<Vec<(&str, &Self)>> {
        match self {
            Self::Struct(fields) => Some(fields.iter().map(|(name, it)| (&**name, it)).collect()),
            Self::Map(entries) => (entries.iter())
                .map(|(key, value)| Some((key.as_text()?, value)))
                .collect(),
            _ => None,
        }
    }

    fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Unavailable => Some(UNAVAILABLE),
            _ => None,
        }
    }

    fn structure<const N: usize>(fields: [(&str, Self); N]) -> Self {
        Self::Struct(fields.map(|(name, value)| (name.to_owned(), value)).into())
    }
}

/// From a float's `Debug` form, which is its shortest.
fn float_as_json(text: &str) -> Value {
    (text.parse()).map_or_else(|_| text.replace("inf", "Infinity").into(), Value::Number)
}

fn map_as_json(entries: &[(Datum, Datum)]) -> Value {
    let names = entries.iter().filter_map(|(key, _)| key.as_text());
    if names
        .clone()
        .collect::<std::collections::HashSet<_>>()
        .len()
        == entries.len()
    {
        let values = entries.iter().map(|(_, value)| value.to_json());
        return Value::Object(names.map(str::to_owned).zip(values).collect());
    }
    let pair = |(key, value): &(Datum, Datum)| Value::from([key.to_json(), value.to_json()]);
    entries.iter().map(pair).collect()
}
