//! The default that Debezium puts in a column's schema. A required column that has one is additive.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::BigDecimal;
use serde_json::Value;

use super::connect_type::{Base, ConnectType};
use super::converters::Converter;
use crate::cdc::table::{Column, Engine};
use crate::cdc::types::TypeFamily;

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnDefault {
    Value(Value),
    Decimal(Vec<u8>),
    /// What stands for `now()` and its like: the start of 1970, however the type writes that.
    Epoch,
    /// There is one, such as a literal date, but its value is not worked out.
    Unknown,
}

impl ColumnDefault {
    /// `None` if the schema has none, as for most expressions.
    pub fn of(engine: Engine, column: &Column, connect_type: &ConnectType) -> Option<Self> {
        let expression = column.default.as_deref()?;
        let family = TypeFamily::of(engine, &column.sql_type);
        let literal = match engine {
            _ if matches!(connect_type.base, Base::Struct(_) | Base::Array(_)) => return None,
            Engine::Postgres => postgres_literal(family, column, expression)?,
            Engine::Mysql => mysql_literal(family, column, expression)?,
        };
        let Literal::Text(text) = literal else {
            return Some(Self::Epoch);
        };
        Some(match (&connect_type.base, family) {
            _ if is_temporal(family) => Self::Unknown,
            (_, TypeFamily::Binary | TypeFamily::Year) => Self::Unknown,
            (Base::Boolean, _) => Self::Value(["true", "1"].contains(&&*text).into()),
            (Base::Integer { .. }, _) => {
                let wrapped = || Some(text.parse::<u64>().ok()?.cast_signed());
                Self::Value(text.parse().ok().or_else(wrapped)?.into())
            }
            (Base::Float | Base::Double, _) => {
                let number = serde_json::Number::from_f64(text.parse().ok()?);
                number.map_or(Self::Unknown, |it| Self::Value(it.into()))
            }
            (_, TypeFamily::Decimal | TypeFamily::Integer { .. }) => {
                let number: BigDecimal = text.parse().ok()?;
                let number = match connect_type
                    .number("scale")
                    .or(column.sql_type.scale.map(i64::from))
                {
                    // An exponent could make the number of any size.
                    _ if text.contains(['e', 'E']) => return Some(Self::Unknown),
                    Some(scale) => number.with_scale(scale),
                    None => number,
                };
                match connect_type.base {
                    Base::String => Self::Value(number.to_plain_string().into()),
                    _ => Self::Decimal(number.into_bigint_and_exponent().0.to_signed_bytes_be()),
                }
            }
            (Base::String, _) => Self::Value(text.into()),
            _ => Self::Unknown,
        })
    }

    /// The default as a converter writes it, and whether that is certain. It is `earlier`, the
    /// baseline's, wherever that may mean the same.
    pub fn written(&self, converter: Converter, earlier: Option<Value>) -> (Value, bool) {
        match (self, earlier) {
            (Self::Value(ours), Some(theirs)) if is_same_float(ours, &theirs) => (theirs, true),
            (Self::Value(value), _) => (value.clone(), true),
            (Self::Decimal(_), Some(number @ Value::Number(_))) => (number, false),
            (Self::Decimal(bytes), _) => match converter {
                Converter::Avro => (
                    String::from_iter(bytes.iter().map(|it| char::from(*it))).into(),
                    true,
                ),
                _ => (BASE64_STANDARD.encode(bytes).into(), true),
            },
            (Self::Epoch, Some(theirs)) if is_epoch(&theirs) => (theirs, true),
            (Self::Unknown, Some(theirs)) => (theirs, false),
            // It differs from the baseline's in any case, and the gate asks no more of it.
            (Self::Epoch | Self::Unknown, _) => (0.into(), true),
        }
    }
}

enum Literal {
    Text(String),
    Epoch,
}

fn is_temporal(family: TypeFamily) -> bool {
    use TypeFamily::{Date, Interval, Time, Timestamp, ZonedTimestamp};
    matches!(family, Date | Time | Timestamp | ZonedTimestamp | Interval)
}

/// Debezium reads the first literal in the expression, and has a stand-in for a function's value.
fn postgres_literal(family: TypeFamily, column: &Column, expression: &str) -> Option<Literal> {
    let stand_in = match family {
        _ if column.sql_type.is_domain || column.sql_type.is_array => return None,
        _ if expression.starts_with("NULL::") => return None,
        TypeFamily::Enum if expression.starts_with('\'') => "",
        TypeFamily::Text if !["text", "varchar"].contains(&&*column.sql_type.name) => return None,
        TypeFamily::Text | TypeFamily::Char | TypeFamily::Xml => "",
        TypeFamily::Json => "{}",
        TypeFamily::Uuid => "00000000-0000-0000-0000-000000000000",
        TypeFamily::Boolean => "false",
        TypeFamily::Integer { .. } | TypeFamily::Bits { .. } => "0",
        TypeFamily::Decimal | TypeFamily::Float | TypeFamily::Double => "0.0",
        _ if is_temporal(family) => "",
        _ => return None,
    };
    let (function, _) = expression.split_once('(').unwrap_or_default();
    let inner = || expression.strip_prefix('(')?.split_once('(').map(|it| it.0);
    let is_name = |text: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.".contains(c);
        !text.is_empty() && text.chars().all(is_allowed)
    };
    let is_computed = is_name(function)
        || inner().is_some_and(is_name)
        || ["CURRENT_DATE", "CURRENT_TIME", "LOCALTIME"]
            .iter()
            .any(|it| expression.starts_with(it));
    Some(match first_literal(expression) {
        _ if is_computed && is_temporal(family) => Literal::Epoch,
        _ if is_computed => Literal::Text(stand_in.into()),
        // `(CURRENT_DATE + 1)` and `(CURRENT_TIMESTAMP + '1 day'::interval)` are no times.
        _ if is_temporal(family) && expression.starts_with('(') => return None,
        literal => Literal::Text(literal.unwrap_or_else(|| expression.into())),
    })
}

/// Debezium reads a literal and `CURRENT_TIMESTAMP`, and no other expression.
fn mysql_literal(family: TypeFamily, column: &Column, expression: &str) -> Option<Literal> {
    let is_now = (expression.to_ascii_lowercase()).starts_with("current_timestamp");
    let text = match first_literal(expression) {
        // Debezium takes its own stand-in for a TIMESTAMP's zero, which it writes as null.
        _ if is_now && family == TypeFamily::ZonedTimestamp && column.is_nullable => return None,
        _ if is_now && is_temporal(family) => return Some(Literal::Epoch),
        Some(text) if expression.starts_with('\'') || expression.starts_with("b'") => text,
        _ if expression.starts_with("0x") || expression.parse::<f64>().is_ok() => expression.into(),
        _ => return None,
    };
    let is_zero_date = is_temporal(family) && text.starts_with("0000-00-00");
    match (is_zero_date, column.is_nullable) {
        (false, _) => Some(Literal::Text(text)),
        (true, false) => Some(Literal::Epoch),
        (true, true) => None,
    }
}

fn first_literal(expression: &str) -> Option<String> {
    let (mut text, (_, mut rest)) = (String::new(), expression.split_once('\'')?);
    loop {
        let (part, after) = rest.split_once('\'')?;
        text.push_str(part);
        let Some(more) = after.strip_prefix('\'') else {
            return Some(text);
        };
        text.push('\'');
        rest = more;
    }
}

/// Java prints a `float` with its own digits, or with those of the `double` that it equals.
fn is_same_float(ours: &Value, theirs: &Value) -> bool {
    let both = ours.as_f64().zip(theirs.as_f64()).filter(|_| ours.is_f64());
    both.is_some_and(|(ours, theirs)| ours == theirs || f64::from(ours as f32) == theirs)
}

fn is_epoch(value: &Value) -> bool {
    let is_zero = |text: &str| {
        let time = text.trim_start_matches("1970-01-01");
        !time.contains(|c: char| c.is_ascii_digit() && c != '0')
    };
    value == 0 || value.as_str().is_some_and(is_zero)
}
