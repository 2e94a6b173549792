//! A payload as JSON, in the forms that commands and the admin publish.

use serde_json::Value;

use super::json;
use super::row::{Allowance, Datum};

/// Parses JSON whose tree is within the bound. Half a surrogate pair becomes U+FFFD.
pub fn parse_json(text: &[u8]) -> Option<Value> {
    let parse = || serde_json::from_slice(&json::mended(text)).ok();
    (json::measure(text).0 <= Allowance::MAX_VALUES).then(parse)?
}

/// Unlike [`Datum::to_json`], it gives every integer as a number.
pub fn as_written(datum: Datum) -> Value {
    match datum {
        Datum::Integer(number) => serde_json::Number::from_i128(number).into(),
        Datum::Float(number) if !number.is_finite() => number.to_string().into(),
        Datum::Double(number) if !number.is_finite() => number.to_string().into(),
        Datum::Text(text) => text.into(),
        Datum::Array(items) => items.into_iter().map(as_written).collect(),
        Datum::Struct(fields) => {
            let members = fields.into_iter().map(|(name, it)| (name, as_written(it)));
            Value::Object(members.collect())
        }
        other => other.to_json(),
    }
}

impl Datum {
    /// As [`Datum::to_json`], but with bytes as a database's client prints them.
    pub fn to_shown_json(&self) -> Value {
        let mut shown = self.clone();
        shown.spell_bytes();
        shown.to_json()
    }

    fn spell_bytes(&mut self) {
        match self {
            Self::Bytes(bytes) => *self = Self::Text(format!("\\x{}", hex::encode(bytes))),
            Self::Array(items) => items.iter_mut().for_each(Self::spell_bytes),
            Self::Struct(fields) => fields.iter_mut().for_each(|(_, it)| it.spell_bytes()),
            Self::Map(entries) => (entries.iter_mut())
                .flat_map(|(key, value)| [key, value])
                .for_each(Self::spell_bytes),
            _ => {}
        }
    }
}
