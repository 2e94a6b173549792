//! A column as SQL sees it: what to select, and the exact value of the text that comes back.

use super::family::TypeFamily;
use super::form::{Decimals, Encoding, Form, number};
use super::temporal::{self, Temporal, ZeroDate};
use super::{notation, spatial};
use crate::cdc::table::{Column, Engine, SqlType};
use crate::schema::Datum;
use crate::text::printable;

#[derive(Clone, Debug)]
pub struct SqlColumn {
    pub engine: Engine,
    pub family: TypeFamily,
    pub sql_type: SqlType,
    pub is_nullable: bool,
}

impl SqlColumn {
    pub fn new(engine: Engine, column: &Column) -> Self {
        Self {
            engine,
            family: TypeFamily::of(engine, &column.sql_type),
            sql_type: column.sql_type.clone(),
            is_nullable: column.is_nullable,
        }
    }

    pub fn type_name(&self) -> String {
        printable(&self.sql_type.declared, 80)
    }

    pub fn array_delimiter(&self) -> u8 {
        match &*self.sql_type.name {
            "box" => b';',
            "geometry" | "geography" => b':',
            _ => b',',
        }
    }

    pub fn select(&self, quoted_name: &str) -> String {
        match (self.engine, self.family) {
            // Its own text follows the locale.
            (Engine::Postgres, TypeFamily::Money) if self.sql_type.is_array => {
                format!("{quoted_name}::numeric[]")
            }
            (Engine::Postgres, TypeFamily::Money) => format!("{quoted_name}::numeric"),
            // Its own text has six digits.
            (Engine::Mysql, TypeFamily::Float) => format!("({quoted_name} + 0e0)"),
            _ => quoted_name.to_owned(),
        }
    }

    /// Reads a value, or an item of an array. What only a [`Form`] can take apart stays text.
    pub fn read(&self, bytes: &[u8]) -> Option<Datum> {
        use TypeFamily as Family;
        let text = || simdutf8::basic::from_utf8(bytes).ok();
        Some(match (self.family, self.engine) {
            (Family::Boolean, _) => Datum::Boolean(bytes == b"t"),
            (Family::Integer { .. } | Family::Oid | Family::Year, _) => {
                Datum::Integer(text()?.parse().ok()?)
            }
            (Family::Float, _) => Datum::Float(text()?.parse().ok()?),
            (Family::Double, _) => Datum::Double(text()?.parse().ok()?),
            (Family::Decimal | Family::Money, _) => number(text()?)?,
            (Family::Char, _) => Datum::Text(text()?.trim_end_matches(' ').into()),
            (Family::Json, _) => Datum::Json(text()?.into()),
            (Family::Binary, Engine::Postgres) => {
                Datum::Bytes(hex::decode(bytes.strip_prefix(b"\\x")?).ok()?)
            }
            (Family::Binary, Engine::Mysql) | (Family::Unknown, _) => Datum::Bytes(bytes.into()),
            (Family::Bits { .. }, Engine::Postgres) => notation::bit_string(bytes),
            (Family::Bits { .. }, Engine::Mysql) => {
                let number = bytes
                    .iter()
                    .fold(0, |all: u64, it| all << 8 | u64::from(*it));
                Datum::Integer(number.into())
            }
            (Family::Date, _) => temporal::read_date(text()?)?,
            (Family::Time | Family::ZonedTime, _) => temporal::read_time(text()?)?,
            (Family::Timestamp | Family::ZonedTimestamp, _) => temporal::read_timestamp(text()?)?,
            (Family::Point | Family::Geometry, Engine::Mysql) => spatial::read_mysql(bytes)?,
            (Family::Geometry | Family::Geography, _) => spatial::read_postgis(bytes)?,
            (Family::FloatVector, Engine::Mysql) => {
                let (items, _) = bytes.as_chunks();
                Datum::Array(
                    items
                        .iter()
                        .map(|it| Datum::Float(f32::from_le_bytes(*it)))
                        .collect(),
                )
            }
            _ => Datum::Text(text()?.into()),
        })
    }

    /// The form that drops nothing of this column's values.
    pub fn exact_form(&self) -> Form {
        use TypeFamily as Family;
        let zero_date = match (self.engine, self.family) {
            (Engine::Mysql, Family::Date | Family::Timestamp) => ZeroDate::Kept,
            _ => ZeroDate::Impossible,
        };
        let temporal = Temporal::exact(self.family == Family::ZonedTimestamp, zero_date);
        match self.family {
            Family::Boolean => Form::Boolean,
            Family::Integer { .. } | Family::Oid => Form::Integer,
            Family::Float => Form::Float,
            Family::Double => Form::Double,
            Family::Decimal | Family::Money => Form::Decimal(Decimals::EXACT),
            Family::Char => Form::Char,
            Family::Range { is_zoned: true } => Form::ZonedRange,
            Family::Text
            | Family::Notation
            | Family::Range { .. }
            | Family::Xml
            | Family::Ltree
            | Family::TsVector
            | Family::Enum
            | Family::Set => Form::Text,
            Family::Uuid => Form::Uuid,
            Family::Json => Form::Json,
            Family::Binary => Form::Binary(Encoding::Utf8),
            Family::Bits { .. } => Form::Bits,
            Family::Date => Form::Date(temporal),
            Family::Time => Form::Time(temporal),
            Family::ZonedTime => Form::ZonedTime { keeps_offset: true },
            Family::Timestamp | Family::ZonedTimestamp => Form::Timestamp(temporal),
            Family::Interval => Form::Interval,
            Family::Year => Form::Year,
            Family::Hstore => Form::Hstore,
            Family::Point => Form::Point,
            Family::Geometry | Family::Geography => Form::Geometry,
            Family::Shape(shape) => Form::Shape(shape),
            Family::Circle => Form::Circle,
            Family::Line => Form::Line,
            Family::DoubleVector | Family::FloatVector => Form::Vector,
            Family::SparseVector => Form::SparseVector,
            Family::Unknown => Form::Unknown(Encoding::Utf8),
        }
    }

    /// Whether every value has a literal, and `>` on one agrees with `ORDER BY`.
    pub fn is_ordered(&self) -> bool {
        use TypeFamily as Family;
        let name = &self.sql_type.name;
        match (self.family, self.engine) {
            _ if self.sql_type.is_array => false,
            (Family::Enum, _) if self.sql_type.is_domain => false,
            // It sorts an enum by number, and only the start of a long value.
            (Family::Enum, Engine::Mysql) => false,
            (_, Engine::Mysql) if name.ends_with("text") || name.ends_with("blob") => false,
            (Family::Bits { is_varying }, _) => !is_varying,
            (family, _) => matches!(
                family,
                Family::Boolean
                    | Family::Integer { .. }
                    | Family::Oid
                    | Family::Decimal
                    | Family::Money
                    | Family::Char
                    | Family::Text
                    | Family::Notation
                    | Family::Uuid
                    | Family::Ltree
                    | Family::Enum
                    | Family::Binary
                    | Family::Date
                    | Family::Time
                    | Family::Timestamp
                    | Family::ZonedTimestamp
                    | Family::Year
            ),
        }
    }
}
