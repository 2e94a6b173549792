//! The one form in which a column's values are compared, and the way into it from each other one.

use std::str::FromStr;

use base64::prelude::*;
use bigdecimal::RoundingMode;
use uuid::Uuid;

use super::family::Shape;
use super::temporal::{self, Temporal};
use super::{interval, mysql_json, notation, spatial};
use crate::schema::{Datum, decimal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Boolean,
    /// A number of which a converter keeps only whether it is zero.
    NonZero,
    Integer,
    Year,
    Bits,
    Float,
    /// All that MySQL's text of a `FLOAT` has, and so all that a snapshot has.
    SixDigitFloat,
    Double,
    Decimal(Decimals),
    Text,
    /// Without the spaces at its end.
    Char,
    Uuid,
    ZonedRange,
    Json,
    MysqlJson,
    Binary(Encoding),
    /// A value's own text, which the connector writes as bytes.
    Unknown(Encoding),
    Date(Temporal),
    Time(Temporal),
    ZonedTime {
        keeps_offset: bool,
    },
    Timestamp(Temporal),
    /// Months, days and a time, apart.
    Interval,
    /// An interval as one count of microseconds.
    Duration,
    Hstore,
    Point,
    Geometry,
    Shape(Shape),
    Circle,
    Line,
    Vector,
    SparseVector,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decimals {
    /// Of the unscaled bytes in JSON with no schema.
    pub scale: i64,
    /// `1234` is both digits and base64.
    pub prefers_base64: bool,
    pub rounds_to_scale: bool,
}

impl Decimals {
    pub const EXACT: Self = Self {
        scale: 0,
        prefers_base64: false,
        rounds_to_scale: false,
    };

    fn convert(self, value: Datum) -> Datum {
        let number = match &value {
            Datum::Text(text) => {
                let unscaled = || unscaled(text, self.scale);
                match self.prefers_base64 {
                    true => unscaled().or_else(|| number(text)),
                    false => number(text).or_else(unscaled),
                }
            }
            Datum::Struct(_) => variable_scale(&value),
            _ => None,
        };
        match number.unwrap_or(value) {
            Datum::Decimal(number) if self.rounds_to_scale => {
                Datum::Decimal(number.with_scale_round(self.scale, RoundingMode::HalfUp))
            }
            other => other,
        }
    }
}

/// What text in a column of bytes is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    /// The bytes themselves.
    Utf8,
    /// Of either alphabet.
    Base64,
    Hex,
    /// A string mode, and no connector to say which.
    HexOrBase64,
}

impl Encoding {
    fn decode(self, text: &str) -> Option<Vec<u8>> {
        let hex = || {
            let is_lower_case = !text.bytes().any(|it| it.is_ascii_uppercase());
            is_lower_case.then(|| hex::decode(text).ok())?
        };
        let base64 =
            || (BASE64_STANDARD.decode(text).ok()).or_else(|| BASE64_URL_SAFE.decode(text).ok());
        match self {
            Self::Utf8 => Some(text.into()),
            Self::Base64 => base64().or_else(hex),
            Self::Hex | Self::HexOrBase64 => hex().or_else(base64),
        }
    }
}

impl Form {
    /// Whether `convert` plainly has nothing to do, as for most values.
    #[inline]
    pub fn has(self, value: &Datum) -> bool {
        match (self, value) {
            (Self::Decimal(decimals), Datum::Decimal(_)) => !decimals.rounds_to_scale,
            (Self::Integer, Datum::Integer(_)) | (Self::Text, Datum::Text(_)) => true,
            _ => false,
        }
    }

    /// Leaves a value as it is if it means nothing in this form.
    pub fn convert(self, value: Datum) -> Datum {
        match (self, value) {
            (Self::Decimal(decimals), value) => decimals.convert(value),
            (Self::Text | Self::ZonedRange | Self::Char, Datum::Text(text) | Datum::Json(text)) => {
                Datum::Text(self.tidy(text))
            }
            (Self::Json, Datum::Text(text)) => Datum::Json(text),
            (Self::MysqlJson, Datum::Text(text) | Datum::Json(text)) => {
                Datum::Json(mysql_json::normalise(text))
            }
            (Self::Uuid, Datum::Text(mut text)) if text.len() == 36 => {
                text.make_ascii_lowercase();
                Datum::Text(text)
            }
            (_, value) => self.converted(&value).unwrap_or(value),
        }
    }

    /// Takes the source's own value, and so does the connector's arithmetic on it as well.
    pub fn convert_source(self, value: Datum) -> Datum {
        match (self, &value) {
            (Self::Duration, Datum::Text(text)) => {
                interval::as_debezium_counts(text).unwrap_or(value)
            }
            _ => self.convert(value),
        }
    }

    fn tidy(self, mut text: String) -> String {
        match self {
            Self::Char => text.truncate(text.trim_end_matches(' ').len()),
            Self::ZonedRange => return temporal::range_in_utc(&text).unwrap_or(text),
            _ => {}
        }
        text
    }

    /// `None` for a value that is in this form already, or cannot be.
    fn converted(self, value: &Datum) -> Option<Datum> {
        Some(match (self, value) {
            (Self::Boolean, Datum::Integer(bit @ (0 | 1))) => Datum::Boolean(*bit == 1),
            (Self::Boolean, Datum::Text(text)) => Datum::Boolean(boolean(text)?),
            (Self::NonZero, Datum::Integer(number)) => Datum::Boolean(*number != 0),
            (Self::Integer | Self::Bits, Datum::Boolean(bit)) => Datum::Integer((*bit).into()),
            (Self::Integer | Self::Year, Datum::Text(text)) => Datum::Integer(text.parse().ok()?),
            // The binlog counts years from 1900, which no column can hold, and has 0 for 0000.
            (Self::Year, Datum::Integer(1900)) => Datum::Integer(0),
            (Self::Bits, Datum::Bytes(bytes)) => notation::bits(bytes),
            (Self::Bits, Datum::Text(text)) => notation::bits(&BASE64_STANDARD.decode(text).ok()?),
            (Self::Float, _) => Datum::Float(as_f32(value)?),
            (Self::SixDigitFloat, _) => {
                Datum::Float(format!("{:.5e}", as_f32(value)?).parse().ok()?)
            }
            (Self::Double, _) => Datum::Double(as_f64(value)?),
            (Self::Text | Self::Char, _) => Datum::Text(self.tidy(as_text(value)?)),
            (Self::Uuid, Datum::Text(text)) => Datum::Text(Uuid::try_parse(text).ok()?.to_string()),
            (Self::Uuid, Datum::Bytes(bytes)) => {
                Datum::Text(Uuid::from_slice(bytes).ok()?.to_string())
            }
            (Self::Binary(encoding), Datum::Text(text)) => Datum::Bytes(encoding.decode(text)?),
            (Self::Unknown(_), Datum::Bytes(_)) => Datum::Text(as_text(value)?),
            (Self::Unknown(encoding), Datum::Text(text)) => {
                Datum::Text(String::from_utf8(encoding.decode(text)?).ok()?)
            }
            (Self::Date(temporal), _) => temporal.date(value)?,
            (Self::Time(temporal), _) => temporal.time(value)?,
            (Self::ZonedTime { keeps_offset }, _) => temporal::zoned_time(value, keeps_offset)?,
            (Self::Timestamp(temporal), _) => temporal.timestamp(value)?,
            (Self::Interval, _) => interval::in_parts(value)?,
            (Self::Duration, _) => interval::duration(value)?,
            (Self::Hstore, Datum::Text(text) | Datum::Json(text)) => notation::hstore(text)?,
            (Self::Point, _) => spatial::point(value)?,
            (Self::Geometry, _) => spatial::geometry(value)?,
            (Self::Shape(shape), _) => spatial::shape(shape, value)?,
            (Self::Circle, _) => spatial::circle(value)?,
            (Self::Line, _) => spatial::line(value)?,
            (Self::Vector, _) => vector(value)?,
            (Self::SparseVector, _) => sparse_vector(value)?,
            _ => return None,
        })
    }

    /// A sink has decoded what JSON had in base64.
    pub fn in_replica(self) -> Self {
        match self {
            Self::Decimal(decimals) => Self::Decimal(Decimals {
                prefers_base64: false,
                ..decimals
            }),
            other => other,
        }
    }

    /// What a column whose values have the form `own` holds for `value`, if it can hold it exactly.
    pub fn stored_as(self, own: Self, value: &Datum) -> Option<Datum> {
        let stored = match (self, own, value) {
            (Self::Uuid, Self::Binary(_), Datum::Text(text)) => {
                Datum::Bytes(Uuid::try_parse(text).ok()?.as_bytes().into())
            }
            (Self::Binary(Encoding::Hex), Self::Text | Self::Char, Datum::Bytes(bytes)) => {
                Datum::Text(hex::encode(bytes))
            }
            (Self::Text | Self::Char | Self::Uuid, ..)
            | (.., Datum::Integer(_) | Datum::Date(_)) => own.convert(value.clone()),
            // Other values have several texts, and `=` would find only one of them.
            (_, Self::Text | Self::Char, _) => return None,
            _ => own.convert(value.clone()),
        };
        (self.convert(stored.clone()) == *value).then_some(stored)
    }

    /// Whether `value` is also what one of MySQL's many zero dates becomes.
    pub fn may_be_zero_date(self, value: &Datum) -> bool {
        matches!(self, Self::Date(it) | Self::Timestamp(it) if it.may_be_zero_date(value))
    }

    /// Whether values that differ in the form `own` still differ in this one.
    pub fn keeps_apart(self, own: Self) -> bool {
        use Form::{Binary, Char, Date, Decimal, Integer, Text, Time, Timestamp};
        match (self, own) {
            (Date(this), Date(own))
            | (Timestamp(this), Timestamp(own))
            | (Time(this), Time(own)) => this.keeps_apart(own),
            (Integer | Decimal(_), Integer | Decimal(_)) | (Text, Char) => true,
            (Binary(_), Binary(_)) | (Self::Boolean, Integer) => true,
            _ => self == own,
        }
    }

    pub fn parse(self, typed: &str) -> Datum {
        let hex = || hex::decode(typed.strip_prefix("0x").or(typed.strip_prefix("\\x"))?).ok();
        let uuid = || {
            Some(
                typed
                    .parse::<uuid::fmt::Hyphenated>()
                    .ok()?
                    .as_uuid()
                    .as_bytes()
                    .into(),
            )
        };
        let value = match self {
            Self::Binary(_) => {
                let bytes = hex().or_else(uuid);
                bytes
                    .or_else(|| BASE64_STANDARD.decode(typed).ok())
                    .map(Datum::Bytes)
            }
            Self::Decimal(_) | Self::Bits | Self::NonZero => number(typed),
            Self::Unknown(_) => return Datum::Text(typed.into()),
            _ => Some(Datum::Text(typed.into())),
        };
        value.map_or(Datum::Null, |value| self.convert(value))
    }

    /// How a person writes one, for an error.
    pub fn example(self) -> Option<&'static str> {
        Some(match self {
            Self::Boolean => "true",
            Self::Integer | Self::Bits => "42",
            Self::Decimal(_) => "12.30",
            Self::Binary(_) => "0x00ff",
            Self::Date(_) => "2024-12-31",
            Self::Time(_) => "23:59:59",
            Self::Timestamp(_) => "2024-12-31T23:59:59",
            _ => return None,
        })
    }
}

fn boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// Reads digits, and PostgreSQL's and Debezium's words for what is not finite.
pub fn number(text: &str) -> Option<Datum> {
    Some(match text {
        "NaN" | "NAN" => Datum::Double(f64::NAN),
        "Infinity" | "POSITIVE_INFINITY" => Datum::Double(f64::INFINITY),
        "-Infinity" | "NEGATIVE_INFINITY" => Datum::Double(f64::NEG_INFINITY),
        _ => match text.parse() {
            Ok(whole) => Datum::Integer(whole),
            Err(_) => Datum::Decimal(decimal::parse(text).ok()?),
        },
    })
}

fn unscaled(base64: &str, scale: i64) -> Option<Datum> {
    let bytes = BASE64_STANDARD
        .decode(base64)
        .ok()
        .filter(|it| !it.is_empty())?;
    // The driver reads a negative scale as 11 unsigned bits, and so adds some 2,000 zeros.
    let scale = match scale < 0 && bytes.len() > 420 {
        true => scale + 2048,
        false => scale,
    };
    decimal::from_bytes(&bytes, scale).ok().map(Datum::Decimal)
}

/// A `VariableScaleDecimal` that no schema named.
fn variable_scale(value: &Datum) -> Option<Datum> {
    let Datum::Integer(scale) = value.field("scale")? else {
        return None;
    };
    let scale = (*scale).try_into().ok()?;
    match value.field("value")? {
        Datum::Text(base64) => unscaled(base64, scale),
        Datum::Bytes(bytes) => decimal::from_bytes(bytes, scale).ok().map(Datum::Decimal),
        _ => None,
    }
}

fn as_f64(value: &Datum) -> Option<f64> {
    match value {
        Datum::Double(number) => Some(*number),
        Datum::Float(number) => Some((*number).into()),
        _ => nearest(value),
    }
}

fn as_f32(value: &Datum) -> Option<f32> {
    match value {
        Datum::Float(number) => Some(*number),
        _ => nearest(value),
    }
}

/// By way of its digits, so that the number is rounded only once.
fn nearest<F: FromStr>(value: &Datum) -> Option<F> {
    match value {
        Datum::Integer(number) => number.to_string().parse().ok(),
        Datum::Decimal(number) => decimal::text(number).parse().ok(),
        Datum::Double(number) => format!("{number:e}").parse().ok(),
        Datum::Text(text) => nearest(&number(text)?),
        _ => None,
    }
}

/// As a cast to text gives it, for the types whose text is the same in both databases.
fn as_text(value: &Datum) -> Option<String> {
    match value {
        Datum::Boolean(value) => Some(value.to_string()),
        Datum::Integer(number) => Some(number.to_string()),
        Datum::Decimal(number) => Some(decimal::text(number)),
        Datum::Float(number) => Some(number.to_string()),
        Datum::Double(number) => Some(number.to_string()),
        Datum::Date(date) => Some(date.to_string()),
        Datum::Bytes(bytes) => String::from_utf8(bytes.clone()).ok(),
        _ => None,
    }
}

/// Every kind of vector holds floats, though Debezium writes pgvector's as doubles.
fn vector(value: &Datum) -> Option<Datum> {
    let items: Option<_> = match value {
        Datum::Array(items) => items
            .iter()
            .map(|it| as_f32(it).map(Datum::Float))
            .collect(),
        Datum::Text(text) | Datum::Json(text) => notation::numbers(text)
            .map(|it| it.parse().ok().map(Datum::Float))
            .collect(),
        _ => None,
    };
    items.map(Datum::Array)
}

fn sparse_vector(value: &Datum) -> Option<Datum> {
    let entry = |index: &Datum, item: &Datum| {
        Some((
            Form::Integer.convert(index.clone()),
            Datum::Float(as_f32(item)?),
        ))
    };
    let (dimensions, entries): (_, Option<_>) = match (value, value.field("vector")) {
        (Datum::Text(text), _) => {
            let numbers: Vec<_> = notation::numbers(text).map(number).collect::<Option<_>>()?;
            let (pairs, [dimensions]) = numbers.as_chunks() else {
                return None;
            };
            let entries = pairs.iter().map(|[index, item]| entry(index, item));
            (dimensions.clone(), entries.collect())
        }
        (_, Some(Datum::Map(pairs))) => {
            let entries = pairs.iter().map(|(index, item)| entry(index, item));
            (value.field("dimensions")?.clone(), entries.collect())
        }
        (_, Some(Datum::Array(pairs))) => {
            let entries = pairs.iter().map(|pair| match pair {
                Datum::Array(pair) => entry(pair.first()?, pair.get(1)?),
                _ => entry(pair.field("key")?, pair.field("value")?),
            });
            (value.field("dimensions")?.clone(), entries.collect())
        }
        _ => return None,
    };
    Some(Datum::Struct(vec![
        ("dimensions".into(), dimensions),
        ("vector".into(), Datum::Map(entries?)),
    ]))
}
