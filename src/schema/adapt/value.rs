//! One value on its way to another type. The encoders refuse whatever they would round or cut. This
//! adds what they leave alone: the few exact conversions between kinds, and each type's own meaning.

use chrono::NaiveDate;

use super::edits::is_record;
use crate::schema::fault::ITEMS;
use crate::schema::model::{Kind, Model, Node, Slot};
use crate::schema::row::{Datum, Fitted, entry_slots, inexact};
use crate::schema::time::DAY;
use crate::schema::{Format, Logical, Moment, decimal, json};

const ENUM: &str = "io.debezium.data.Enum";
const ENUM_SET: &str = "io.debezium.data.EnumSet";

#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub from: &'a Model,
    pub to: &'a Model,
    pub has_blanks: bool,
}

impl Values<'_> {
    /// A column's value, as `encode` writes it under the type in `to`.
    pub fn column<T>(
        self,
        datum: Datum,
        (from, to): (Slot, Slot),
        encode: impl Fn(&Datum) -> Fitted<T>,
    ) -> Fitted<T> {
        let stand_in = (self.has_blanks && is_blank(&datum)).then(|| blank(self.to, to));
        let encoded = self.convert(datum, from, to).and_then(|it| encode(&it));
        encoded.or_else(|fault| encode(&stand_in.flatten().ok_or(fault)?))
    }

    fn convert(self, datum: Datum, from: Slot, to: Slot) -> Fitted {
        let (source, target) = (self.from.node(from), self.to.node(to));
        let entries = entry_slots(self.from, source).zip(entry_slots(self.to, target));
        let each = |item, (from, to)| self.convert(item, from, to).map_err(|it| it.under(ITEMS));
        Ok(match (datum, &source.kind, &target.kind, entries) {
            (datum @ (Datum::Null | Datum::Unavailable), ..) => datum,
            (Datum::Map(all), .., Some((from, to))) => {
                let entry = |(key, it)| Ok((each(key, (from.0, to.0))?, each(it, (from.1, to.1))?));
                Datum::Map(all.into_iter().map(entry).collect::<Fitted<_>>()?)
            }
            (Datum::Struct(all), .., Some((from, to))) => {
                let entry = |(name, it)| Ok((name, each(it, (from.1, to.1))?));
                Datum::Struct(all.into_iter().map(entry).collect::<Fitted<_>>()?)
            }
            (Datum::Array(items), Kind::Array(from), Kind::Array(to), _) => {
                let items = items.into_iter().map(|it| each(it, (*from, *to)));
                Datum::Array(items.collect::<Fitted<_>>()?)
            }
            (Datum::Struct(fields), ..) if is_record(source) && is_record(target) => {
                self.record(fields, from, to)?
            }
            (datum, ..) => {
                let has_types = self.to.format != Format::PlainJson;
                let datum = is_of_type(source, &datum).then_some(datum);
                let datum = datum.map(|it| recast(it, source, target, has_types));
                let [was, is] = [source, target].map(|it| &it.traits().logical);
                // Nothing is known of this meaning, so no other value can be said to have it.
                let is_foreign = was != is && is.is_some() && !has_known_meaning(target);
                let datum = datum.filter(|it| !is_foreign && is_of_type(target, it));
                datum
                    .filter(|it| is_within(target, it))
                    .ok_or_else(|| inexact(target))?
            }
        })
    }

    fn record(self, fields: Vec<(String, Datum)>, from: Slot, to: Slot) -> Fitted {
        let mut converted = Vec::with_capacity(fields.len());
        for (name, value) in fields {
            let value = match self.from.field(from, &name).zip(self.to.field(to, &name)) {
                Some((from, to)) => self
                    .convert(value, from, to)
                    .map_err(|it| it.under(&name))?,
                None => value,
            };
            converted.push((name, value));
        }
        let all = self.to.node(to).fields().iter();
        let dropped =
            all.filter(|it| it.slot.nullable && self.from.field(from, &it.name).is_none());
        converted.extend(dropped.map(|it| (it.name.clone(), Datum::Null)));
        Ok(Datum::Struct(converted))
    }
}

fn has_known_meaning(node: &Node) -> bool {
    let name = node.traits().logical.as_deref();
    // Those of Protobuf's numbers tell only their encoding.
    Logical::of(node).is_some()
        || matches!(name, Some(ENUM | ENUM_SET))
        || node.traits().encoding.is_some()
}

/// The value as one of the target's kind, if each of the two is the only way to write the other.
/// With no types, text can be base64 or a date, and so is never taken for a number.
fn recast(datum: Datum, source: &Node, target: &Node, has_types: bool) -> Datum {
    let logical = Logical::of(target);
    let wants_number = logical.is_some_and(Logical::is_decimal)
        || logical.is_none() && matches!(target.kind, Kind::Integer { .. } | Kind::Number);
    let wants_text = logical.is_none() && matches!(target.kind, Kind::String) && has_types;
    let midnight = |date: NaiveDate| Moment::new(i128::from(date.to_epoch_days()) * DAY, false);
    let recast = match (&datum, &target.kind) {
        (Datum::Text(text), _) if wants_number && has_types && is_text(source) => {
            let number = decimal::parse(text).ok();
            (number.filter(|it| decimal::text(it) == *text)).map(Datum::Decimal)
        }
        (Datum::Integer(_) | Datum::Decimal(_), _) if wants_text => {
            decimal::of(&datum).map(|it| Datum::Text(decimal::text(&it)))
        }
        (Datum::Boolean(value), _) if wants_number => Some(Datum::Integer((*value).into())),
        (Datum::Integer(number @ (0 | 1)), Kind::Boolean) => Some(Datum::Boolean(*number == 1)),
        // A database widens a float by its bits, and not by its shortest digits.
        (Datum::Double(number), Kind::Float { bits: 32 }) => {
            (f64::from(*number as f32) == *number).then_some(Datum::Float(*number as f32))
        }
        (Datum::Date(date), _) if matches!(logical, Some(Logical::Timestamp { .. })) => {
            Some(Datum::Timestamp(midnight(*date)))
        }
        (Datum::Timestamp(at), _) if matches!(logical, Some(Logical::Date { .. })) => {
            let date = at.date().filter(|it| midnight(*it).nanos == at.utc_nanos());
            date.map(Datum::Date)
        }
        _ => None,
    };
    recast.unwrap_or(datum)
}

fn is_text(node: &Node) -> bool {
    matches!(node.kind, Kind::String) && Logical::of(node).is_none()
}

/// A value that makes no sense as its type is read as it is written, and written as it is read.
fn is_of_type(node: &Node, datum: &Datum) -> bool {
    match (Logical::of(node), datum) {
        (None | Some(Logical::Wrapper | Logical::AnyValue), _)
        | (Some(Logical::Date { .. }), Datum::Date(_))
        | (Some(Logical::Time { .. }), Datum::Time(_))
        | (Some(Logical::Timestamp { .. }), Datum::Timestamp(_))
        | (Some(Logical::Json), Datum::Json(_)) => true,
        (Some(Logical::Timestamp { .. }), Datum::Text(text)) => text.ends_with("infinity"),
        (Some(Logical::Json), Datum::Text(text)) => json::well_formed(text.as_bytes()).is_ok(),
        (Some(Logical::Uuid), Datum::Text(text)) => text.parse::<uuid::fmt::Hyphenated>().is_ok(),
        (Some(logical), _) => logical.is_decimal() && decimal::of(datum).is_some(),
    }
}

/// Whether a value has a length, and is of an enum, that its type only notes and does not enforce.
fn is_within(node: &Node, datum: &Datum) -> bool {
    let traits = node.traits();
    let (Datum::Text(text) | Datum::Json(text), Kind::String) = (datum, &node.kind) else {
        return true;
    };
    let allows = |value: &str| traits.values.iter().flatten().any(|it| it == value);
    match (traits.logical.as_deref(), traits.capacity) {
        (Some(ENUM), _) => allows(text),
        (Some(ENUM_SET), _) => text.is_empty() || text.split(',').all(allows),
        (None, Some(length @ 1..)) => text.chars().count() as u64 <= length.unsigned_abs(),
        _ => true,
    }
}

/// Whether Debezium writes this for a column that the log has no value of.
pub fn is_blank(datum: &Datum) -> bool {
    match datum {
        Datum::Null | Datum::Unavailable | Datum::Boolean(false) => true,
        Datum::Text(text) | Datum::Json(text) => text.is_empty() || text == "{}",
        Datum::Bytes(bytes) => bytes.is_empty(),
        Datum::Date(date) => date.to_epoch_days() == 0,
        Datum::Time(at) | Datum::Timestamp(at) => at.nanos == 0,
        Datum::Array(items) => items.is_empty(),
        Datum::Map(entries) => entries.is_empty(),
        Datum::Struct(fields) => fields.is_empty(),
        number => decimal::as_integer(number) == Some(0),
    }
}

/// What Debezium writes for a column of this type that the log has no value of.
pub fn blank(model: &Model, slot: Slot) -> Option<Datum> {
    let node = model.node(slot);
    Some(match (Logical::of(node), &node.kind) {
        _ if slot.nullable => Datum::Null,
        (Some(logical), _) if logical.is_decimal() => Datum::Integer(0),
        (Some(Logical::Date { .. }), _) => Datum::Date(NaiveDate::from_epoch_days(0)?),
        (Some(Logical::Time { is_zoned, .. }), _) => Datum::Time(Moment::new(0, is_zoned)),
        (Some(Logical::Timestamp { is_zoned, .. }), _) => {
            Datum::Timestamp(Moment::new(0, is_zoned))
        }
        _ if entry_slots(model, node).is_some() => Datum::Map(Vec::new()),
        (_, Kind::Boolean) => Datum::Boolean(false),
        (_, Kind::Integer { .. } | Kind::Float { .. }) => Datum::Integer(0),
        (_, Kind::String) => Datum::Text(String::new()),
        (_, Kind::Bytes) => Datum::Bytes(Vec::new()),
        (_, Kind::Array(_)) => Datum::Array(Vec::new()),
        _ => return None,
    })
}

/// A value that a person gave for a field of this type.
pub fn given(model: &Model, slot: Slot, datum: Datum) -> Fitted {
    let node = model.node(slot);
    let fits = is_of_type(node, &datum) && is_within(node, &datum);
    fits.then_some(datum).ok_or_else(|| inexact(node))
}
