//! SQL literals for the values of keys.
//!
//! Between its quotes a literal has only letters, digits and harmless punctuation. Every other
//! character is written as its number, so no server, driver or setting sees it end elsewhere.

use std::fmt::Write;

use super::family::TypeFamily as Family;
use super::sql::SqlColumn;
use super::{interval, temporal};
use crate::cdc::sql::is_plain;
use crate::cdc::table::Engine;
use crate::schema::time::{DAY, MICRO, SECOND};
use crate::schema::{Datum, Moment, decimal, json};

/// Takes a value in the column's exact form.
pub fn literal(column: &SqlColumn, value: &Datum) -> Option<String> {
    match (column.engine, column.family) {
        (Engine::Mysql, _) => mysql(column, value),
        (_, Family::Integer { .. } | Family::Boolean) => postgres_text(column, value),
        (_, Family::Money) => Some(format!(
            "({}::numeric::money)",
            postgres_string(&postgres_text(column, value)?)?
        )),
        // With no cast, PostgreSQL gives it the column's type and collation.
        _ => postgres_string(&postgres_text(column, value)?),
    }
}

/// An `E` string reads the same under either `standard_conforming_strings`. `convert_from` would
/// too, but it brings the collation "C", which keeps the column's order and index from being used.
fn postgres_string(text: &str) -> Option<String> {
    if text.chars().all(is_plain) {
        return Some(format!("'{text}'"));
    }
    let mut literal = String::from("E'");
    for c in text.chars() {
        match u32::from(c) {
            0 => return None,
            _ if is_plain(c) => literal.write_char(c),
            code @ ..=0xffff => write!(literal, "\\u{code:04x}"),
            code => write!(literal, "\\U{code:08x}"),
        }
        .ok()?;
    }
    Some(literal + "'")
}

/// The value as PostgreSQL's input function for the column takes it.
fn postgres_text(column: &SqlColumn, value: &Datum) -> Option<String> {
    let sql_type = &column.sql_type;
    match (column.family, value) {
        (Family::Boolean, Datum::Boolean(value)) => Some(value.to_string()),
        (Family::Integer { .. } | Family::Oid, _) => integer(column.family, value),
        (Family::Float, Datum::Float(number)) => Some(format!("{number:e}")),
        (Family::Double, Datum::Double(number)) => Some(format!("{number:e}")),
        (Family::Decimal, Datum::Double(number)) if !number.is_finite() => Some(number.to_string()),
        (Family::Decimal | Family::Money, _) => Some(decimal::text(&decimal::of(value)?)),
        (Family::Binary, Datum::Bytes(bytes)) => Some(format!("\\x{}", hex::encode(bytes))),
        (Family::Bits { is_varying: false }, _) => bits(value, sql_type.length.unwrap_or(1)),
        (Family::Date, Datum::Date(_) | Datum::Text(_)) | (Family::Timestamp, _) => {
            temporal::postgres_text(value, "")
        }
        (Family::ZonedTimestamp, _) => temporal::postgres_text(value, "+00"),
        (Family::Time, Datum::Time(time)) => clock(*time, 0, DAY),
        (Family::ZonedTime, Datum::Text(text)) => Moment::parse_time(text).map(|_| text.clone()),
        (Family::Interval, Datum::Text(text)) => interval::is_interval(text).then(|| text.clone()),
        (Family::Json, Datum::Json(text)) if sql_type.name == "jsonb" => {
            json::well_formed(text.as_bytes())
                .ok()
                .map(|()| text.clone())
        }
        (_, Datum::Text(text)) => is_text_of(column, text).then(|| text.clone()),
        _ => None,
    }
}

fn mysql(column: &SqlColumn, value: &Datum) -> Option<String> {
    let quoted = |text: String| format!("'{text}'");
    match (column.family, value) {
        (Family::Integer { .. } | Family::Bits { .. }, _) => integer(column.family, value),
        (Family::Year, Datum::Integer(year @ (0 | 1901..=2155))) => Some(year.to_string()),
        (Family::Double, Datum::Double(number)) if number.is_finite() => {
            Some(format!("{number:e}"))
        }
        (Family::Float, Datum::Float(number)) if number.is_finite() => {
            Some(format!("{:e}", f64::from(*number)))
        }
        (Family::Decimal, _) => {
            let scale = column.sql_type.scale.unwrap_or(0).into();
            let number = decimal::with_scale(&decimal::of(value)?, scale)?;
            (number.digits() <= 65).then(|| decimal::text(&number))
        }
        (Family::Binary, Datum::Bytes(bytes)) => Some(format!("X'{}'", hex::encode(bytes))),
        (Family::Date, Datum::Date(_)) | (Family::Timestamp, _) => {
            temporal::mysql_text(value).map(quoted)
        }
        (Family::ZonedTimestamp, Datum::Timestamp(at)) => mysql_instant(at.utc_nanos()),
        (Family::Time, Datum::Time(time)) => {
            const LIMIT: i128 = (839 * 3600 - 1) * SECOND;
            // A bare string would be compared as one.
            clock(*time, -LIMIT, LIMIT).map(|text| format!("TIME'{text}'"))
        }
        // Like any literal, it yields to the column's character set and collation.
        (_, Datum::Text(text)) if is_text_of(column, text) => {
            Some(Engine::Mysql.text_literal(text))
        }
        _ => None,
    }
}

/// A string would be read in the session's time zone.
fn mysql_instant(nanos: i128) -> Option<String> {
    let (seconds, micros) = (nanos / SECOND, nanos % SECOND / MICRO);
    match u32::try_from(seconds)
        .ok()
        .filter(|_| nanos >= 0 && nanos % MICRO == 0)?
    {
        0 if micros == 0 => Some("0".into()),
        _ => Some(format!("FROM_UNIXTIME({seconds}.{micros:06})")),
    }
}

fn is_text_of(column: &SqlColumn, text: &str) -> bool {
    match column.family {
        Family::Char | Family::Text | Family::Set => true,
        Family::Notation | Family::Range { .. } | Family::Ltree | Family::TsVector => true,
        Family::Uuid => text.parse::<uuid::fmt::Hyphenated>().is_ok(),
        // MySQL keeps an empty string for a value that was no label.
        Family::Enum if column.engine == Engine::Mysql => true,
        // No operator takes a domain over an enum.
        Family::Enum if column.sql_type.is_domain => false,
        Family::Enum => column.sql_type.labels.iter().any(|label| label == text),
        _ => false,
    }
}

fn integer(family: Family, value: &Datum) -> Option<String> {
    let range = match family {
        Family::Integer {
            bits,
            is_unsigned: false,
        } => -(1 << (bits - 1))..1 << (bits - 1),
        Family::Integer { bits, .. } => 0..1 << bits,
        Family::Oid => 0..1 << 32,
        _ => 0..1 << 64,
    };
    let number = decimal::as_integer(value).filter(|it| range.contains(it))?;
    Some(number.to_string())
}

fn bits(value: &Datum, length: u32) -> Option<String> {
    let digits = match value {
        Datum::Integer(number @ 0..) => format!("{number:b}"),
        Datum::Bytes(bytes) => bytes.iter().rev().map(|it| format!("{it:08b}")).collect(),
        _ => return None,
    };
    let digits = digits.trim_start_matches('0');
    let zeros = (length as usize).checked_sub(digits.len())?;
    Some("0".repeat(zeros) + digits)
}

fn clock(time: Moment, least: i128, most: i128) -> Option<String> {
    let fits = (least..=most).contains(&time.nanos) && time.nanos % MICRO == 0;
    fits.then(|| time.time_text())
}
