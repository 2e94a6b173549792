//! Chooses a column's form from its type, the topic's schema and the connector's modes.

use super::family::TypeFamily as Family;
use super::form::{Decimals, Encoding, Form};
use super::sql::SqlColumn;
use super::temporal::{Temporal, ZeroDate};
use crate::cdc::modes::{BinaryMode, DecimalMode, IntervalMode, Modes, TimeMode};
use crate::cdc::table::Engine;
use crate::schema::time::{MICRO, MILLI};
use crate::schema::{Format, Kind, Logical, Model, Node, Slot};

const AS_DOUBLE: &str = "compared as a double, as the connector writes it";
const TO_MILLIS: &str = "compared to the millisecond, as the connector writes it";
const ROUNDED: &str = "compared to `money.fraction.digits`, as the connector writes it";
const AS_BOOLEAN: &str = "compared as a boolean, as the connector's converter writes it";
const SIX_DIGITS: &str = "compared to six digits, which is all that MySQL gives a snapshot";
const AS_NUMBER: &str = "compared without its leading zeros, as the connector writes it";
const IN_UTC: &str = "compared in UTC, as the connector writes it";
const AS_DURATION: &str = "compared as a length of time, as the connector writes it";
/// A double keeps every decimal of this many digits apart.
const DOUBLE_DIGITS: u32 = 15;

pub struct Choice {
    pub form: Form,
    pub loss: Option<&'static str>,
    pub is_assumed: bool,
}

/// What a schema says that a column's values, or its items, are written as.
#[derive(Clone, Copy, PartialEq)]
enum Written {
    /// There is no schema, or it takes anything.
    Unspecified,
    Boolean,
    Integer,
    Float,
    Decimal,
    Text,
    Bytes,
    /// A date, a time or a timestamp that decoding gives as one.
    Temporal {
        is_connect_type: bool,
    },
    Array,
    Struct,
}

impl Written {
    fn of(model: &Model, node: &Node) -> Self {
        let name = node.traits().logical.as_deref().unwrap_or_default();
        match (Logical::of(node), &node.kind) {
            (Some(Logical::Wrapper), Kind::Record(fields)) => {
                fields.first().map_or(Self::Unspecified, |only| {
                    Self::of(model, model.node(only.slot))
                })
            }
            (Some(logical), _) if logical.is_decimal() => Self::Decimal,
            (Some(Logical::Date { .. } | Logical::Time { .. } | Logical::Timestamp { .. }), _) => {
                // Avro and Protobuf have types of their own for Connect's, and for no others.
                let is_connect_type = ["org.apache.kafka.", "google."]
                    .iter()
                    .any(|it| name.starts_with(it))
                    || matches!(name, "time-millis" | "timestamp-millis");
                Self::Temporal { is_connect_type }
            }
            (Some(Logical::AnyValue), _) | (_, Kind::Any | Kind::Union(_) | Kind::Number) => {
                Self::Unspecified
            }
            (_, Kind::Boolean) => Self::Boolean,
            (_, Kind::Integer { .. }) => Self::Integer,
            (_, Kind::Float { .. }) => Self::Float,
            (_, Kind::String | Kind::Enum { .. }) => Self::Text,
            (_, Kind::Bytes | Kind::Fixed { .. }) => Self::Bytes,
            (_, Kind::Array(_)) => Self::Array,
            (_, Kind::Map { .. } | Kind::Record(_)) => Self::Struct,
        }
    }
}

pub fn choose(
    column: &SqlColumn,
    modes: &Modes,
    field: Option<(&Model, Slot)>,
) -> Result<Choice, String> {
    // What is learned from plain JSON says nothing that each value does not.
    let field = field.filter(|(model, _)| model.format != Format::PlainJson);
    let mut chooser = Chooser {
        column,
        modes,
        written: Written::Unspecified,
        could_be_named: false,
        scale: None,
    };
    let Some((model, slot)) = field else {
        return chooser.choose().ok_or_else(|| {
            format!(
                "Debezium leaves out columns of type `{}`",
                column.type_name()
            )
        });
    };
    let refusal = || {
        let (written, type_name) = (model.node(slot).describe(), column.type_name());
        format!("the topic has it as {written}, which Debezium does not write for `{type_name}`")
    };
    let node = match (&model.node(slot).kind, column.sql_type.is_array) {
        (Kind::Array(item), true) => model.node(*item),
        (Kind::Any | Kind::Union(_), _) | (_, false) => model.node(slot),
        (_, true) => return Err(refusal()),
    };
    chooser.written = Written::of(model, node);
    chooser.scale = node.traits().scale;
    let is_named = node
        .traits()
        .logical
        .as_ref()
        .is_some_and(|it| it.starts_with("io.debezium."));
    chooser.could_be_named =
        !is_named && (model.format == Format::ConnectJson || has_custom_converter(modes));
    chooser.choose().ok_or_else(refusal)
}

/// Debezium's own converters write forms that are known here.
fn has_custom_converter(modes: &Modes) -> bool {
    let is_debeziums = |class: &String| class.starts_with("io.debezium.connector.");
    !modes.converters.iter().all(is_debeziums)
}

struct Chooser<'a> {
    column: &'a SqlColumn,
    modes: &'a Modes,
    written: Written,
    /// The field has no name of Debezium's, and not because its format drops names.
    could_be_named: bool,
    scale: Option<i64>,
}

impl Chooser<'_> {
    fn choose(&self) -> Option<Choice> {
        use Written::{Array, Boolean, Bytes, Decimal, Float, Integer, Struct, Text, Unspecified};
        let (column, modes) = (self.column, self.modes);
        let exact = column.exact_form();
        let is_mysql = column.engine == Engine::Mysql;
        let is_left_out = Family::is_left_out_as_array(&column.sql_type)
            || column.sql_type.is_array && matches!(column.family, Family::Bits { .. });
        let mut choice = match (exact, self.written) {
            (_, Unspecified) if is_left_out => return None,
            (Form::Unknown(_), Unspecified) if !modes.includes_unknown_types => return None,
            (Form::Unknown(_), Unspecified | Bytes | Text) => self.binary(Form::Unknown),
            (Form::Binary(_), Unspecified | Bytes | Text) => self.binary(Form::Binary),
            (Form::Bits, Unspecified | Bytes | Boolean | Integer) => {
                let is_varying = column.family == Family::Bits { is_varying: true };
                lossy(exact, is_varying.then_some(AS_NUMBER))
            }
            // The connector does not know the type: it is an older version.
            (_, Bytes) if !is_mysql && !self.is_decimal() => self.binary(Form::Unknown),
            (Form::Decimal(_), Unspecified | Decimal | Float | Integer | Text) => self.decimal(),
            (Form::Integer, Unspecified | Boolean) if self.has_boolean_converter() => {
                lossy(Form::NonZero, Some(AS_BOOLEAN))
            }
            (Form::Integer, Unspecified)
                if column.sql_type.is_unsigned && column.sql_type.name == "bigint" =>
            {
                lossless(Form::Decimal(Decimals {
                    prefers_base64: true,
                    ..Decimals::EXACT
                }))
            }
            (Form::Float, Unspecified | Float | Decimal | Integer | Text)
                if is_mysql && column.sql_type.scale.is_none() =>
            {
                lossy(Form::SixDigitFloat, Some(SIX_DIGITS))
            }
            (Form::Json, Unspecified | Text) if is_mysql => lossless(Form::MysqlJson),
            (
                Form::Date(_)
                | Form::Time(_)
                | Form::Timestamp(_)
                | Form::ZonedTime { .. }
                | Form::Interval,
                _,
            ) => self.temporal(exact)?,
            (_, Unspecified)
            | (Form::Boolean | Form::Integer | Form::Year, Boolean | Integer | Decimal | Text)
            | (Form::Integer | Form::Float | Form::Double, Integer | Float | Decimal | Text)
            | (Form::Text | Form::Char, Boolean | Integer | Float | Decimal | Text | Bytes)
            | (Form::Uuid | Form::Json | Form::ZonedRange | Form::Hstore, Text)
            | (Form::Hstore | Form::Vector, Array)
            | (Form::Hstore | Form::SparseVector, Struct)
            | (Form::Point | Form::Geometry | Form::Shape(_) | Form::Circle | Form::Line, Struct) => {
                lossless(exact)
            }
            _ => return None,
        };
        choice.is_assumed |= self.written == Unspecified && has_custom_converter(modes);
        Some(choice)
    }

    fn is_decimal(&self) -> bool {
        matches!(self.column.family, Family::Decimal | Family::Money)
    }

    fn has_boolean_converter(&self) -> bool {
        let mut converters = self.modes.converters.iter();
        (self.written == Written::Boolean
            || self.column.sql_type.declared.starts_with("tinyint(1)"))
            && converters.any(|it| it.ends_with(".TinyIntOneToBooleanConverter"))
    }

    fn binary(&self, form: fn(Encoding) -> Form) -> Choice {
        let encoding = match (self.written, self.modes.binary) {
            // Text can only be from before the column held bytes.
            (Written::Bytes, _) => Encoding::Utf8,
            (Written::Text, _) if self.modes.is_assumed => Encoding::HexOrBase64,
            (Written::Text, BinaryMode::Bytes) => Encoding::Utf8,
            (_, BinaryMode::Hex) => Encoding::Hex,
            _ => Encoding::Base64,
        };
        Choice {
            is_assumed: self.modes.is_assumed && self.written != Written::Bytes,
            ..lossless(form(encoding))
        }
    }

    fn decimal(&self) -> Choice {
        let (sql_type, modes) = (&self.column.sql_type, self.modes);
        let mode = match self.written {
            Written::Unspecified => modes.decimal,
            // With a connector that writes none, the column itself was a double before.
            Written::Float if modes.is_assumed || modes.decimal == DecimalMode::Double => {
                DecimalMode::Double
            }
            Written::Text => DecimalMode::String,
            _ => DecimalMode::Precise,
        };
        let is_money = self.column.family == Family::Money;
        let scale = match is_money {
            true => self.scale.unwrap_or(modes.money_scale.into()),
            false => sql_type.scale.unwrap_or(0).into(),
        };
        let rounds_to_scale = is_money && mode == DecimalMode::Precise && scale < 2;
        let is_short = !is_money && sql_type.length.is_some_and(|it| it <= DOUBLE_DIGITS);
        let choice = match mode {
            DecimalMode::Double => lossy(Form::Double, (!is_short).then_some(AS_DOUBLE)),
            _ => {
                let decimals = Decimals {
                    scale,
                    prefers_base64: self.written == Written::Unspecified
                        && mode == DecimalMode::Precise,
                    rounds_to_scale,
                };
                lossy(Form::Decimal(decimals), rounds_to_scale.then_some(ROUNDED))
            }
        };
        Choice {
            is_assumed: modes.is_assumed && self.written == Written::Unspecified,
            ..choice
        }
    }

    fn temporal(&self, exact: Form) -> Option<Choice> {
        let (column, modes) = (self.column, self.modes);
        let is_zoned = matches!(column.family, Family::ZonedTime | Family::ZonedTimestamp);
        let (mode, rests_on_mode) = match self.written {
            Written::Temporal {
                is_connect_type: true,
            } => (TimeMode::Connect, false),
            Written::Temporal { .. } => (TimeMode::Adaptive, false),
            Written::Struct => (TimeMode::Structured, false),
            // Its unit or its zone would be a guess.
            Written::Integer | Written::Text if self.could_be_named => return None,
            Written::Text => (TimeMode::IsoString, false),
            Written::Integer | Written::Unspecified => (modes.time, true),
            _ => return None,
        };
        let is_mysql = column.engine == Engine::Mysql;
        let digits = column
            .sql_type
            .scale
            .unwrap_or(if is_mysql { 0 } else { 6 });
        let unit = match (mode, column.family) {
            (TimeMode::Connect, _) => MILLI,
            (TimeMode::Nanoseconds, _) => 1,
            (TimeMode::Microseconds, _) | (TimeMode::AdaptiveTimeMicroseconds, Family::Time) => {
                MICRO
            }
            _ if digits <= 3 => MILLI,
            _ => MICRO,
        };
        let temporal = Temporal {
            unit,
            // The mode leaves a zoned timestamp alone, but a transform may not.
            is_cut_to_millis: mode == TimeMode::Connect
                && digits > 3
                && !(is_zoned && rests_on_mode),
            is_zoned,
            zero_date: match mode {
                _ if !is_mysql || column.family == Family::Time => ZeroDate::Impossible,
                TimeMode::Structured => ZeroDate::Kept,
                _ if column.is_nullable => ZeroDate::Null,
                _ => ZeroDate::Epoch,
            },
            epoch_is_zero: is_mysql && is_zoned,
        };
        let cut = temporal.is_cut_to_millis.then_some(TO_MILLIS);
        let is_structured = mode == TimeMode::Structured;
        let is_in_parts = match self.written {
            Written::Unspecified => is_structured || modes.interval == IntervalMode::String,
            written => matches!(written, Written::Text | Written::Struct),
        };
        let choice = match exact {
            Form::Date(_) => return Some(lossless(Form::Date(temporal))),
            Form::Timestamp(_) if is_zoned => return Some(lossy(Form::Timestamp(temporal), cut)),
            Form::Timestamp(_) => lossy(Form::Timestamp(temporal), cut),
            Form::Time(_) => lossy(Form::Time(temporal), cut),
            Form::ZonedTime { .. } if is_structured => lossless(exact),
            Form::ZonedTime { .. } => {
                return Some(lossy(
                    Form::ZonedTime {
                        keeps_offset: false,
                    },
                    Some(IN_UTC),
                ));
            }
            _ if is_in_parts => lossless(Form::Interval),
            _ => lossy(Form::Duration, Some(AS_DURATION)),
        };
        Some(Choice {
            is_assumed: modes.is_assumed && rests_on_mode,
            ..choice
        })
    }
}

fn lossless(form: Form) -> Choice {
    lossy(form, None)
}

fn lossy(form: Form, loss: Option<&'static str>) -> Choice {
    Choice {
        form,
        loss,
        is_assumed: false,
    }
}

/// Whether a faithful copy of `source`'s values can be told in a column of a replica.
pub fn can_hold(replica: &SqlColumn, source: &SqlColumn) -> bool {
    let is_number = |form| {
        matches!(
            form,
            Form::Boolean
                | Form::Integer
                | Form::Year
                | Form::Bits
                | Form::Float
                | Form::Double
                | Form::Decimal(_)
        )
    };
    let (own, sources) = (replica.exact_form(), source.exact_form());
    match (replica.sql_type.is_array, source.sql_type.is_array) {
        (false, true) => return matches!(own, Form::Text | Form::Json),
        (true, false) => return false,
        _ => {}
    }
    match (own, sources) {
        _ if is_number(own) && is_number(sources) => true,
        (Form::Text | Form::Char, Form::Bits | Form::Geometry) => false,
        (Form::Text | Form::Char, _)
        | (Form::Json, Form::Text | Form::Hstore | Form::Vector)
        | (Form::Uuid | Form::Binary(_) | Form::Unknown(_), Form::Text | Form::Char)
        | (Form::Binary(_), Form::Uuid | Form::Unknown(_))
        | (Form::Timestamp(_), Form::Date(_) | Form::Time(_) | Form::ZonedTime { .. })
        | (Form::Time(_), Form::ZonedTime { .. } | Form::Interval)
        | (Form::Interval, Form::Time(_))
        | (Form::Integer, Form::Date(_) | Form::Time(_) | Form::Timestamp(_) | Form::Interval)
        | (Form::Geometry, Form::Point | Form::Shape(_)) => true,
        _ => std::mem::discriminant(&own) == std::mem::discriminant(&sources),
    }
}
