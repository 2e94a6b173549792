//! The Connect type of a column, under a connector's modes.

use super::connect_type::{Base, ConnectType, DECIMAL};
use crate::cdc::modes::{
    BigintUnsignedMode, BinaryMode, DecimalMode, HstoreMode, IntervalMode, Modes, TimeMode,
};
use crate::cdc::table::{Column, Engine, SqlType, Table};
use crate::cdc::types::TypeFamily;

const INT8: Base = Base::Integer { bits: 8 };
const INT16: Base = Base::Integer { bits: 16 };
const INT32: Base = Base::Integer { bits: 32 };
const INT64: Base = Base::Integer { bits: 64 };

/// The types that the column can have in an event, the likeliest first. There is none if Debezium
/// leaves the column out, and there are two where the catalog hides which word the DDL had.
pub fn types_of(table: &Table, column: &Column, modes: &Modes) -> Vec<ConnectType> {
    let sql_type = &column.sql_type;
    let family = TypeFamily::of(table.engine, sql_type);
    let by_catalog = match sql_type.is_array {
        true => array(family, sql_type, modes),
        false => scalar(table.engine, family, sql_type, modes),
    };
    let by_ddl = match family {
        TypeFamily::Integer { bits: 8, .. } if sql_type.length == Some(1) => {
            Some(Base::Boolean.unnamed())
        }
        _ if table.is_mariadb && sql_type.name == "longtext" => Some(data(Base::String, "Json")),
        _ => None,
    };
    let types = by_catalog.into_iter().chain(by_ddl);
    let complete = |mut it: ConnectType| {
        it.is_optional |= column.is_nullable;
        // The gate compares a length only if the baseline has one too.
        match propagated_length(table.engine, family, sql_type) {
            Some(length) => it.with("__debezium.source.column.length", length),
            None => it,
        }
    };
    types.map(complete).collect()
}

/// The type that Debezium gave the column before 3.7, if that was another.
pub fn older_type_of(table: &Table, column: &Column) -> Option<ConnectType> {
    let is_signed_tinyint = matches!(
        TypeFamily::of(table.engine, &column.sql_type),
        TypeFamily::Integer {
            bits: 8,
            is_unsigned: false
        }
    );
    is_signed_tinyint.then(|| ConnectType {
        is_optional: column.is_nullable,
        ..INT16.unnamed()
    })
}

/// What `column.propagate.source.type` would say of text, bytes and decimals.
fn propagated_length(engine: Engine, family: TypeFamily, sql_type: &SqlType) -> Option<u32> {
    match (family, engine) {
        _ if sql_type.is_array || sql_type.is_domain => None,
        (TypeFamily::Text, Engine::Postgres) if sql_type.name == "char" => None,
        (TypeFamily::Text, Engine::Postgres) => sql_type.length.or(Some(i32::MAX as u32)),
        (TypeFamily::Text | TypeFamily::Char | TypeFamily::Binary | TypeFamily::Decimal, _) => {
            sql_type.length
        }
        _ => None,
    }
}

fn array(family: TypeFamily, sql_type: &SqlType, modes: &Modes) -> Option<ConnectType> {
    let family = match sql_type.has_domain_items {
        true => TypeFamily::Unknown,
        false => family,
    };
    let items = scalar(Engine::Postgres, family, sql_type, modes);
    let items = match family {
        _ if TypeFamily::is_left_out_as_array(sql_type) => None,
        // Debezium takes it for a single value.
        TypeFamily::Bits { .. } => return items,
        TypeFamily::Enum | TypeFamily::Unknown => items,
        _ => items.map(ConnectType::optional),
    };
    Some(Base::Array(items?.into()).unnamed())
}

fn scalar(
    engine: Engine,
    family: TypeFamily,
    sql_type: &SqlType,
    modes: &Modes,
) -> Option<ConnectType> {
    let labels = || {
        let escaped = sql_type.labels.iter().map(|label| match engine {
            Engine::Postgres => label.clone(),
            // Debezium escapes a backslash that the DDL has escaped already.
            Engine::Mysql => label.replace('\\', r"\\\\").replace(',', r"\,"),
        });
        escaped.collect::<Vec<_>>().join(",")
    };
    let is_in_millis = sql_type.scale.is_some_and(|digits| digits <= 3);
    Some(match family {
        TypeFamily::Boolean => Base::Boolean.unnamed(),
        TypeFamily::Integer { bits, is_unsigned } => integer(bits, is_unsigned, modes),
        TypeFamily::Oid => INT64.unnamed(),
        TypeFamily::Float if sql_type.scale.is_none() => Base::Float.unnamed(),
        TypeFamily::Float | TypeFamily::Double => Base::Double.unnamed(),
        TypeFamily::Decimal | TypeFamily::Money => match (modes.decimal, sql_type.length) {
            (DecimalMode::Double, _) => Base::Double.unnamed(),
            (DecimalMode::String, _) => Base::String.unnamed(),
            _ if family == TypeFamily::Money => {
                Base::Bytes.named(DECIMAL).with("scale", modes.money_scale)
            }
            (_, Some(precision)) => decimal(precision, sql_type.scale.unwrap_or(0)),
            (_, None) => {
                let fields = vec![("scale", INT32.unnamed()), ("value", Base::Bytes.unnamed())];
                data(Base::Struct(fields), "VariableScaleDecimal")
            }
        },
        TypeFamily::Char | TypeFamily::Text | TypeFamily::Notation | TypeFamily::Range { .. } => {
            Base::String.unnamed()
        }
        TypeFamily::Uuid => data(Base::String, "Uuid"),
        TypeFamily::Json => data(Base::String, "Json"),
        TypeFamily::Xml => data(Base::String, "Xml"),
        TypeFamily::Ltree => data(Base::String, "Ltree"),
        TypeFamily::TsVector => data(Base::String, "Tsvector"),
        TypeFamily::Enum => data(Base::String, "Enum").with("allowed", labels()),
        TypeFamily::Set => data(Base::String, "EnumSet").with("allowed", labels()),
        TypeFamily::Unknown if !modes.includes_unknown_types => return None,
        TypeFamily::Binary | TypeFamily::Unknown => match modes.binary {
            BinaryMode::Bytes => Base::Bytes.unnamed(),
            _ => Base::String.unnamed(),
        },
        TypeFamily::Bits { .. } => match sql_type.length.unwrap_or(i32::MAX as u32) {
            1 => Base::Boolean.unnamed(),
            length => data(Base::Bytes, "Bits").with("length", length),
        },
        TypeFamily::Date => date(modes.time),
        TypeFamily::Time if engine == Engine::Mysql && modes.time == TimeMode::Structured => {
            structured_duration()
        }
        TypeFamily::Time => time_of_day(modes.time, is_in_millis),
        TypeFamily::Timestamp => timestamp(modes.time, is_in_millis),
        TypeFamily::ZonedTime => match modes.time {
            TimeMode::Structured => structured("ZonedTime", &[TIME, OFFSET, PRECISION]),
            _ => time(Base::String, "ZonedTime"),
        },
        TypeFamily::ZonedTimestamp => match modes.time {
            TimeMode::Structured => {
                let parts = [DATE, TIME, OFFSET, ZONE, SPECIAL, PRECISION];
                structured("ZonedTimestamp", &parts)
            }
            _ => time(Base::String, "ZonedTimestamp"),
        },
        TypeFamily::Interval => match (modes.time, modes.interval) {
            (TimeMode::Structured, _) => structured_duration(),
            (_, IntervalMode::String) => time(Base::String, "Interval"),
            (_, IntervalMode::Numeric) => time(INT64, "MicroDuration"),
        },
        TypeFamily::Year => time(INT32, "Year"),
        TypeFamily::Hstore => match modes.hstore {
            HstoreMode::Json => data(Base::String, "Json"),
            HstoreMode::Map => map(Base::String.unnamed(), Base::String.optional()),
        },
        TypeFamily::Point => point(),
        TypeFamily::Geometry | TypeFamily::Shape(_) => {
            let extensions = map(Base::String.unnamed(), Base::String.unnamed()).optional();
            let fields = [well_known_binary(), vec![("extensions", extensions)]].concat();
            geometry("Geometry", fields).optional()
        }
        TypeFamily::Geography => geometry("Geography", well_known_binary()),
        TypeFamily::Circle => {
            let fields = vec![("center", point()), ("radius", Base::Double.unnamed())];
            geometry("Circle", fields).optional()
        }
        TypeFamily::Line => {
            let fields = ["a", "b", "c"].map(|name| (name, Base::Double.unnamed()));
            geometry("Line", fields.into()).optional()
        }
        TypeFamily::DoubleVector => {
            data(Base::Array(Base::Double.unnamed().into()), "DoubleVector")
        }
        TypeFamily::FloatVector => data(Base::Array(Base::Float.unnamed().into()), "FloatVector"),
        TypeFamily::SparseVector => {
            let vector = map(INT16.unnamed(), Base::Double.unnamed());
            let fields = vec![("dimensions", INT16.unnamed()), ("vector", vector)];
            data(Base::Struct(fields), "SparseDoubleVector")
        }
    })
}

fn data(base: Base, name: &str) -> ConnectType {
    base.named(format!("io.debezium.data.{name}"))
}

fn time(base: Base, name: &str) -> ConnectType {
    base.named(format!("io.debezium.time.{name}"))
}

fn map(keys: ConnectType, values: ConnectType) -> ConnectType {
    Base::Map([keys, values].into()).unnamed()
}

fn integer(bits: u8, is_unsigned: bool, modes: &Modes) -> ConnectType {
    let bits = match (bits, is_unsigned) {
        (64, true) if modes.bigint_unsigned == BigintUnsignedMode::Precise => {
            return decimal(20, 0);
        }
        (24, _) => 32,
        (..64, true) => bits * 2,
        _ => bits,
    };
    Base::Integer { bits }.unnamed()
}

fn decimal(precision: u32, scale: i32) -> ConnectType {
    let decimal = Base::Bytes.named(DECIMAL).with("scale", scale);
    decimal.with("connect.decimal.precision", precision)
}

fn date(mode: TimeMode) -> ConnectType {
    match mode {
        TimeMode::Connect => INT32.named("org.apache.kafka.connect.data.Date"),
        TimeMode::IsoString => time(Base::String, "IsoDate"),
        TimeMode::Structured => structured("Date", &[DATE, SPECIAL]),
        _ => time(INT32, "Date"),
    }
}

fn time_of_day(mode: TimeMode, is_in_millis: bool) -> ConnectType {
    match mode {
        TimeMode::Adaptive if is_in_millis => time(INT32, "Time"),
        TimeMode::Connect => INT32.named("org.apache.kafka.connect.data.Time"),
        TimeMode::IsoString => time(Base::String, "IsoTime"),
        TimeMode::Nanoseconds => time(INT64, "NanoTime"),
        TimeMode::Structured => structured("Time", &[TIME, PRECISION]),
        _ => time(INT64, "MicroTime"),
    }
}

fn timestamp(mode: TimeMode, is_in_millis: bool) -> ConnectType {
    match mode {
        TimeMode::Adaptive | TimeMode::AdaptiveTimeMicroseconds if is_in_millis => {
            time(INT64, "Timestamp")
        }
        TimeMode::Connect => INT64.named("org.apache.kafka.connect.data.Timestamp"),
        TimeMode::IsoString => time(Base::String, "IsoTimestamp"),
        TimeMode::Nanoseconds => time(INT64, "NanoTimestamp"),
        TimeMode::Structured => structured("Timestamp", &[DATE, TIME, SPECIAL, PRECISION]),
        _ => time(INT64, "MicroTimestamp"),
    }
}

/// Some of the fields of a structured time.
type Part = &'static [(&'static str, Base)];

const DATE: Part = &[("year", INT32), ("month", INT8), ("day", INT8)];
const TIME: Part = &[
    ("hour", INT8),
    ("minute", INT8),
    ("second", INT8),
    ("nanos", INT32),
];
const OFFSET: Part = &[("offsetSeconds", INT32)];
const ZONE: Part = &[("zoneId", Base::String)];
const SPECIAL: Part = &[("specialValue", Base::String)];
const PRECISION: Part = &[("precision", INT32)];
const DURATION: Part = &[
    ("years", INT32),
    ("months", INT32),
    ("days", INT32),
    ("hours", INT32),
    ("minutes", INT32),
    ("seconds", INT64),
    ("nanos", INT32),
];

fn structured(name: &str, parts: &[Part]) -> ConnectType {
    let fields = parts.concat().into_iter();
    let fields = fields.map(|(name, base)| (name, base.optional())).collect();
    time(Base::Struct(fields), &format!("Structured{name}"))
}

fn structured_duration() -> ConnectType {
    structured("Duration", &[DURATION, PRECISION])
}

fn geometry(name: &str, fields: Vec<(&'static str, ConnectType)>) -> ConnectType {
    data(Base::Struct(fields), &format!("geometry.{name}"))
}

fn well_known_binary() -> Vec<(&'static str, ConnectType)> {
    vec![("wkb", Base::Bytes.unnamed()), ("srid", INT32.optional())]
}

fn point() -> ConnectType {
    let fields = vec![
        ("x", Base::Double.unnamed()),
        ("y", Base::Double.unnamed()),
        ("wkb", Base::Bytes.optional()),
        ("srid", INT32.optional()),
    ];
    geometry("Point", fields)
}
