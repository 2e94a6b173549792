//! The logical types of Connect, Debezium, Avro, JSON Schema and Protobuf, and what a value that
//! is written as one of them means. A value that makes no sense as its type stays as it is written.

use chrono::NaiveDate;

use super::time::{self, MICRO, MILLI, Moment, SECOND};
use super::{Datum, Fitted, UNAVAILABLE, decimal};
use crate::schema::model::{Kind, Model, Node, Slot};
use crate::schema::{Format, binary, json};

/// What Debezium writes for PostgreSQL's infinite timestamps, whatever the column's unit.
pub const INFINITIES: [(&str, i128); 2] = [
    ("infinity", 9_223_372_036_825_200_000),
    ("-infinity", -9_223_372_036_832_400_000),
];
/// The placeholder in an array of UUIDs, which is Java's name-based UUID of the usual one.
pub const UNAVAILABLE_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

#[derive(Copy, Clone, PartialEq)]
pub enum Logical {
    /// Bytes under the schema's scale, or a number in JSON.
    Decimal,
    /// A struct, or Avro's `big-decimal`, that carries its own scale.
    VariableDecimal,
    /// `google.type.Decimal`, which holds text.
    TextDecimal,
    Date {
        is_zoned: bool,
    },
    /// `unit` is in nanoseconds, and `None` for a type that is text or a message.
    Time {
        unit: Option<i128>,
        is_zoned: bool,
    },
    Timestamp {
        unit: Option<i128>,
        is_zoned: bool,
    },
    Json,
    Uuid,
    /// A Protobuf message that stands for its only field.
    Wrapper,
    /// `google.protobuf.Value`, which stands for whichever field is set.
    AnyValue,
}

impl Logical {
    pub fn of(node: &Node) -> Option<Self> {
        let traits = node.traits.as_deref()?;
        let Some(name) = traits.logical.as_deref() else {
            // Confluent's Protobuf converter keeps only the last part of a struct's name.
            let is_decimal = node.short_name() == Some("VariableScaleDecimal");
            return is_decimal.then_some(Self::VariableDecimal);
        };
        let time = |unit, is_zoned| Self::Time { unit, is_zoned };
        let timestamp = |unit, is_zoned| Self::Timestamp { unit, is_zoned };
        Some(match name {
            "decimal" | "org.apache.kafka.connect.data.Decimal" => Self::Decimal,
            "io.debezium.data.VariableScaleDecimal" | "confluent.type.Decimal" | "big-decimal" => {
                Self::VariableDecimal
            }
            "google.type.Decimal" => Self::TextDecimal,
            "date"
            | "io.debezium.time.Date"
            | "org.apache.kafka.connect.data.Date"
            | "google.type.Date" => Self::Date { is_zoned: false },
            "io.debezium.time.IsoDate" => Self::Date { is_zoned: true },
            "time-millis" | "io.debezium.time.Time" | "org.apache.kafka.connect.data.Time" => {
                time(Some(MILLI), false)
            }
            "time-micros" | "io.debezium.time.MicroTime" | "io.debezium.time.MicroDuration" => {
                time(Some(MICRO), false)
            }
            "io.debezium.time.NanoTime" | "io.debezium.time.NanoDuration" => time(Some(1), false),
            "google.type.TimeOfDay" | "google.protobuf.Duration" => time(None, false),
            "time" | "io.debezium.time.ZonedTime" | "io.debezium.time.IsoTime" => time(None, true),
            "local-timestamp-millis" | "io.debezium.time.Timestamp" => {
                timestamp(Some(MILLI), false)
            }
            "local-timestamp-micros" | "io.debezium.time.MicroTimestamp" => {
                timestamp(Some(MICRO), false)
            }
            "local-timestamp-nanos" | "io.debezium.time.NanoTimestamp" => timestamp(Some(1), false),
            "timestamp-millis" | "org.apache.kafka.connect.data.Timestamp" => {
                timestamp(Some(MILLI), true)
            }
            "timestamp-micros" => timestamp(Some(MICRO), true),
            "timestamp-nanos" => timestamp(Some(1), true),
            "date-time"
            | "io.debezium.time.ZonedTimestamp"
            | "io.debezium.time.IsoTimestamp"
            | "google.protobuf.Timestamp" => timestamp(None, true),
            "io.debezium.data.Json" => Self::Json,
            "uuid" | "io.debezium.data.Uuid" => Self::Uuid,
            "google.protobuf.Value" => Self::AnyValue,
            _ => {
                let name = name.strip_prefix("google.protobuf.")?;
                let wraps = name.ends_with("Value") || name == "Struct";
                (wraps && node.fields().len() == 1).then_some(Self::Wrapper)?
            }
        })
    }

    pub fn is_decimal(self) -> bool {
        matches!(
            self,
            Self::Decimal | Self::VariableDecimal | Self::TextDecimal
        )
    }

    /// How a person writes one, for an error.
    pub fn example(self) -> Option<&'static str> {
        Some(match self {
            Self::Decimal | Self::VariableDecimal | Self::TextDecimal => "a number such as 12.30",
            Self::Date { .. } => "a date such as 2024-12-31",
            Self::Time {
                is_zoned: false, ..
            } => "a time such as 23:59:59.5",
            Self::Time { .. } => "a time with a zone, such as 23:59:59.5Z",
            Self::Timestamp {
                is_zoned: false, ..
            } => "a timestamp such as 2024-12-31T23:59:59.5",
            Self::Timestamp { .. } => "a timestamp with a zone, such as 2024-12-31T23:59:59.5Z",
            Self::Json => "a string that holds JSON",
            Self::Uuid => "a UUID",
            Self::Wrapper | Self::AnyValue => return None,
        })
    }

    /// `None` where `written` is not how this type is written.
    fn read(self, node: &Node, written: &Datum) -> Fitted<Option<Datum>> {
        let exact = |bytes, scale| decimal::from_bytes(bytes, scale).map(Datum::Decimal);
        match (self, written) {
            (Self::Decimal, Datum::Bytes(bytes)) if !bytes.is_empty() => {
                (node.traits().scale).map(|scale| exact(bytes, scale))
            }
            (Self::VariableDecimal, _) => {
                variable_decimal(written).map(|(bytes, scale)| exact(bytes, scale.into()))
            }
            (Self::TextDecimal, Datum::Struct(fields)) => match &fields[..] {
                [(_, Datum::Text(text))] => decimal::parse(text).ok().map(Datum::Decimal).map(Ok),
                _ => None,
            },
            _ => self.read_other(written).map(Ok),
        }
        .transpose()
    }

    fn read_other(self, written: &Datum) -> Option<Datum> {
        Some(match (self, written) {
            (Self::Date { .. }, Datum::Integer(days)) => {
                Datum::Date(NaiveDate::from_epoch_days((*days).try_into().ok()?)?)
            }
            (Self::Date { .. }, Datum::Text(text)) => {
                Datum::Date(time::parse_date(text.strip_suffix('Z').unwrap_or(text))?)
            }
            (Self::Date { .. }, _) => {
                let [year, month, day] = integers(written, ["year", "month", "day"])?;
                let (month, day) = (month.try_into().ok()?, day.try_into().ok()?);
                Datum::Date(NaiveDate::from_ymd_opt(year.try_into().ok()?, month, day)?)
            }
            (Self::Time { .. }, Datum::Text(text)) => Datum::Time(Moment::parse_time(text)?),
            (Self::Time { unit, .. }, _) => Datum::Time(Moment::new(nanos(written, unit)?, false)),
            (Self::Timestamp { .. }, Datum::Text(text)) => {
                Datum::Timestamp(Moment::parse_timestamp(text)?)
            }
            (Self::Timestamp { unit, is_zoned }, _) => {
                if let Datum::Integer(count) = written
                    && let Some((name, _)) = INFINITIES.iter().find(|(_, it)| it == count)
                {
                    return Some(Datum::Text((*name).into()));
                }
                let at = Moment::new(nanos(written, unit)?, is_zoned);
                at.date().map(|_| Datum::Timestamp(at))?
            }
            (Self::Json, Datum::Text(text)) => {
                json::well_formed(text.as_bytes()).ok()?;
                Datum::Json(text.clone())
            }
            (Self::Uuid, Datum::Bytes(bytes)) => {
                Datum::Text(uuid::Uuid::from_slice(bytes).ok()?.to_string())
            }
            _ => return None,
        })
    }
}

/// What a value of `node` means, given that its items and fields have their meanings.
pub fn meaning(model: &Model, node: &Node, written: Datum) -> Fitted {
    if is_placeholder(&written) {
        return Ok(Datum::Unavailable);
    }
    Ok(match (Logical::of(node), written) {
        (Some(Logical::Wrapper), Datum::Struct(mut fields)) if fields.len() == 1 => {
            fields.remove(0).1
        }
        (Some(Logical::AnyValue), Datum::Struct(fields)) if fields.len() == node.fields().len() => {
            let mut fields = fields.into_iter();
            let set = fields.find(|(name, it)| name != "null_value" && !matches!(it, Datum::Null));
            set.map_or(Datum::Null, |(_, value)| value)
        }
        (Some(logical), written) => logical.read(node, &written)?.unwrap_or(written),
        (None, Datum::Array(items)) if entry_slots(model, node).is_some() => as_map(items),
        (None, written) => written,
    })
}

/// Debezium has a form of the placeholder for each type that can be TOASTed.
pub fn is_placeholder(written: &Datum) -> bool {
    match written {
        Datum::Text(text) => text == UNAVAILABLE,
        Datum::Bytes(bytes) => bytes == UNAVAILABLE.as_bytes(),
        Datum::Array(items) => match &items[..] {
            [Datum::Unavailable] => true,
            [Datum::Text(text)] => text == UNAVAILABLE_UUID,
            _ => {
                let is_byte = |(item, byte): (&Datum, u8)| matches!(item, Datum::Integer(it) if *it == i128::from(byte));
                items.len() == UNAVAILABLE.len()
                    && items.iter().zip(UNAVAILABLE.bytes()).all(is_byte)
            }
        },
        Datum::Map(entries) => matches!(entries[..], [(Datum::Unavailable, Datum::Unavailable)]),
        Datum::Struct(fields) => {
            matches!(&fields[..], [(name, Datum::Unavailable)] if name == UNAVAILABLE)
        }
        _ => false,
    }
}

/// The keys and the values of a map. Protobuf writes one as a list of entries, and so does
/// Connect's Avro converter where the keys are not text.
pub fn entry_slots(model: &Model, node: &Node) -> Option<(Slot, Slot)> {
    let entry = match node.kind {
        Kind::Map { keys, values } => return Some((keys, values)),
        Kind::Array(item) if !item.nullable => model.node(item),
        _ => return None,
    };
    let is_entry = match model.format {
        Format::Avro => entry.short_name()? == "MapEntry",
        Format::Protobuf => entry.short_name()?.ends_with("Entry"),
        _ => false,
    };
    match entry.fields() {
        [key, value] if is_entry && key.name == "key" && value.name == "value" => {
            Some((key.slot, value.slot))
        }
        _ => None,
    }
}

fn as_map(entries: Vec<Datum>) -> Datum {
    let is_pair = |entry: &Datum| matches!(entry, Datum::Struct(fields) if fields.len() == 2);
    if !entries.iter().all(is_pair) {
        return Datum::Array(entries);
    }
    let pairs = entries.into_iter().filter_map(|entry| match entry {
        Datum::Struct(mut fields) => Some((fields.remove(0).1, fields.pop()?.1)),
        _ => None,
    });
    Some(Datum::Map(pairs.collect()))
        .filter(|map| !is_placeholder(map))
        .unwrap_or(Datum::Unavailable)
}

/// The unscaled bytes and the scale.
fn variable_decimal(written: &Datum) -> Option<(&[u8], i32)> {
    let (bytes, scale) = match written {
        Datum::Bytes(bytes) => {
            let rest = &mut &bytes[..];
            let length = binary::zigzag(rest).ok()?.try_into().ok()?;
            let (bytes, scale) = (binary::take(rest, length).ok()?, binary::zigzag(rest).ok()?);
            rest.is_empty().then_some((bytes, scale.into()))?
        }
        Datum::Struct(fields) => {
            let known = 2 + usize::from(written.field("precision").is_some());
            match (written.field("value")?, written.field("scale")?) {
                (Datum::Bytes(bytes), Datum::Integer(scale)) if fields.len() == known => {
                    (&bytes[..], *scale)
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    Some((bytes, scale.try_into().ok()?))
}

/// The fields of a struct that has just these.
fn integers<const N: usize>(written: &Datum, names: [&str; N]) -> Option<[i128; N]> {
    let Datum::Struct(fields) = written else {
        return None;
    };
    let values = names.iter().map(|name| match written.field(name)? {
        Datum::Integer(value) if fields.len() == N => i64::try_from(*value).ok().map(Into::into),
        _ => None,
    });
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// From a count of `unit`, or from one of Protobuf's messages.
fn nanos(written: &Datum, unit: Option<i128>) -> Option<i128> {
    if let Datum::Integer(count) = written {
        return Some(i128::from(i64::try_from(*count).ok()?) * unit?);
    }
    if let Some([seconds, nanos]) = integers(written, ["seconds", "nanos"]) {
        return Some(seconds * SECOND + nanos);
    }
    let [hours, minutes, seconds, nanos] =
        integers(written, ["hours", "minutes", "seconds", "nanos"])?;
    Some((hours * 3600 + minutes * 60 + seconds) * SECOND + nanos)
}
