//! What the encoders share: from a value's meaning to how a type writes it, or why it cannot.
//!
//! A conversion is kept only if reading it back gives the same meaning, so nothing is rounded.

use std::borrow::Cow;
use std::collections::HashMap;

use bigdecimal::{BigDecimal, Signed};
use chrono::Datelike;
use protox::prost::encoding::encode_varint;

use super::logical::{INFINITIES, Logical, UNAVAILABLE_UUID, entry_slots, meaning};
use super::reading::Allowance;
use super::time::{Moment, SECOND};
use super::{Datum, Fitted, UNAVAILABLE, decimal};
use crate::schema::model::{Kind, Model, Node, Slot};
use crate::schema::{Fault, Format, binary};

/// One encoding of a value.
pub struct Writing<'m> {
    pub model: &'m Model,
    /// Bounds the work, since each branch of nested unions may be tried.
    allowance: Allowance,
}

impl<'m> Writing<'m> {
    pub fn new(model: &'m Model) -> Self {
        Self {
            model,
            allowance: Allowance::default(),
        }
    }

    /// `datum` as the type in `slot` writes it. Its items and fields are left for the encoder to
    /// fit in turn, and so are the branches of a union and the symbols of an enum.
    pub fn fit<'d>(
        &mut self,
        slot: Slot,
        datum: &'d Datum,
        depth: usize,
    ) -> Fitted<Cow<'d, Datum>> {
        self.allowance.value(depth)?;
        let (model, node) = (self.model, self.model.node(slot));
        let written = match (Logical::of(node), datum, &node.kind) {
            (Some(Logical::AnyValue), ..) => any_value(node, datum),
            (_, Datum::Null, _) if !slot.nullable => {
                return Err(Fault::mismatch("is null, and the schema requires a value"));
            }
            (_, Datum::Null, _) | (_, _, Kind::Any | Kind::Union(_)) => {
                return Ok(Cow::Borrowed(datum));
            }
            (Some(Logical::Wrapper), ..) => {
                Datum::structure([(&node.fields()[0].name, datum.clone())])
            }
            (_, Datum::Unavailable, _) => placeholder(model, node)?,
            (None | Some(Logical::Json), ..) => return plain(model, node, datum),
            (Some(logical), ..) => {
                let written = match write(logical, node, datum)? {
                    Some(written) => plain(model, node, &written)?.into_owned(),
                    None => plain(model, node, datum)?.into_owned(),
                };
                if meaning(model, node, written.clone())? != *datum {
                    return Err(match datum {
                        Datum::Time(_) | Datum::Timestamp(_) => inexact(node),
                        _ => misfit(node, datum),
                    });
                }
                written
            }
        };
        Ok(Cow::Owned(written))
    }

    /// An error once the work has reached its bound, so that no further branch is tried.
    pub fn check_work(&mut self) -> Fitted<()> {
        self.allowance.spend(0)
    }

    /// Of a union's branches, those of the number's own type come first.
    pub fn is_second_choice(&self, slot: Slot, datum: &Datum) -> bool {
        match (datum, &self.model.node(slot).kind) {
            (Datum::Integer(_), Kind::Integer { .. })
            | (Datum::Float(_), Kind::Float { bits: 32 })
            | (Datum::Double(_), Kind::Float { bits: 64 }) => false,
            (Datum::Integer(_) | Datum::Float(_) | Datum::Double(_), _) => true,
            (_, kind) => matches!(kind, Kind::Integer { .. } | Kind::Float { .. }),
        }
    }
}

/// The value of each field of a record, in the schema's order.
pub fn columns<'d>(node: &Node, datum: &'d Datum) -> Fitted<Vec<&'d Datum>> {
    let members = datum.members().ok_or_else(|| misfit(node, datum))?;
    let mut by_name = HashMap::with_capacity(members.len());
    for (name, value) in &members {
        if by_name.insert(*name, *value).is_some() {
            return Err(Fault::mismatch("appears twice").under(name));
        }
    }
    let fields = node.fields().iter();
    let values: Vec<_> = fields.map(|it| (it, by_name.remove(&*it.name))).collect();
    if let Some((name, _)) = members.iter().find(|(name, _)| by_name.contains_key(name)) {
        return Err(Fault::mismatch("is not in the schema").under(name));
    }
    (values.into_iter())
        .map(|(field, value)| value.ok_or_else(|| Fault::mismatch("is missing").under(&field.name)))
        .collect()
}

fn misfit(node: &Node, datum: &Datum) -> Box<Fault> {
    let example = Logical::of(node).and_then(Logical::example);
    let (found, wanted) = (
        datum.kind(),
        example.map_or_else(|| node.describe(), Into::into),
    );
    Fault::mismatch(format!(
        "is of type {found} where the schema wants {wanted}"
    ))
}

pub fn inexact(node: &Node) -> Box<Fault> {
    Fault::mismatch(format!("does not fit {} exactly", node.describe()))
}

/// For a type that means no more than its kind.
fn plain<'d>(model: &Model, node: &Node, datum: &'d Datum) -> Fitted<Cow<'d, Datum>> {
    let is_number = matches!(datum.kind(), "number" | "float");
    let converted = match (&node.kind, datum) {
        (Kind::Integer { bits }, _) if is_number => {
            let range = match node.is_unsigned() {
                true => 0..1 << (*bits).clamp(1, 64),
                false => -1 << ((*bits).clamp(1, 64) - 1)..1 << ((*bits).clamp(1, 64) - 1),
            };
            let whole = decimal::as_integer(datum).filter(|it| range.contains(it));
            Datum::Integer(whole.ok_or_else(|| inexact(node))?)
        }
        // JSON Schema's `number` has any number of digits.
        (Kind::Float { bits: 64 }, _) if is_number && model.format == Format::JsonSchema => {
            return Ok(Cow::Borrowed(datum));
        }
        (Kind::Float { bits }, _) if is_number => {
            let float = nearest_float(*bits, datum).filter(|float| float == datum);
            float.ok_or_else(|| inexact(node))?
        }
        (Kind::String, Datum::Json(text)) => Datum::Text(text.clone()),
        (Kind::Fixed { size }, Datum::Bytes(bytes)) if bytes.len() != *size => {
            return Err(inexact(node));
        }
        (Kind::Array(_), _) if entry_slots(model, node).is_some() => {
            let entry = |(key, value)| Datum::structure([("key", key), ("value", value)]);
            let entries = entries(datum).ok_or_else(|| misfit(node, datum))?;
            Datum::Array(entries.into_iter().map(entry).collect())
        }
        (Kind::Boolean, Datum::Boolean(_))
        | (Kind::String, Datum::Text(_))
        | (Kind::Enum { .. }, Datum::Text(_) | Datum::Integer(_))
        | (Kind::Bytes | Kind::Fixed { .. }, Datum::Bytes(_))
        | (Kind::Array(_), Datum::Array(_))
        | (Kind::Map { .. } | Kind::Record(_), Datum::Map(_) | Datum::Struct(_)) => {
            return Ok(Cow::Borrowed(datum));
        }
        _ => return Err(misfit(node, datum)),
    };
    Ok(Cow::Owned(converted))
}

fn nearest_float(bits: u8, number: &Datum) -> Option<Datum> {
    let text = match number {
        Datum::Float(float) => format!("{float:?}"),
        Datum::Double(double) => format!("{double:?}"),
        _ => decimal::text(&decimal::of(number)?),
    };
    match bits {
        32 => text.parse().ok().map(Datum::Float),
        _ => text.parse().ok().map(Datum::Double),
    }
}

fn entries(map: &Datum) -> Option<Vec<(Datum, Datum)>> {
    let entry = |(name, value): &(String, Datum)| (Datum::Text(name.clone()), value.clone());
    match map {
        Datum::Map(entries) => Some(entries.clone()),
        Datum::Struct(fields) => Some(fields.iter().map(entry).collect()),
        _ => None,
    }
}

fn placeholder(model: &Model, node: &Node) -> Fitted {
    let text = |text: &str| Datum::Text(text.into());
    if entry_slots(model, node).is_some() || node.unlisted_members().is_some() {
        let map = Datum::Map(vec![(text(UNAVAILABLE), Datum::Unavailable)]);
        return plain(model, node, &map).map(Cow::into_owned);
    }
    Ok(match node.kind {
        Kind::String => text(UNAVAILABLE),
        Kind::Bytes => Datum::Bytes(UNAVAILABLE.into()),
        Kind::Array(item) => Datum::Array(match model.node(item) {
            item if Logical::of(item) == Some(Logical::Uuid) => vec![text(UNAVAILABLE_UUID)],
            item if matches!(item.kind, Kind::Integer { .. }) => (UNAVAILABLE.bytes())
                .map(|byte| Datum::Integer(byte.into()))
                .collect(),
            _ => vec![Datum::Unavailable],
        }),
        _ => return Err(misfit(node, &Datum::Unavailable)),
    })
}

fn any_value(node: &Node, datum: &Datum) -> Datum {
    let (set, value) = match datum.kind() {
        "null" => ("null_value", &Datum::Integer(0)),
        "boolean" => ("bool_value", datum),
        "number" | "float" => ("number_value", datum),
        "object" => ("struct_value", datum),
        "array" => ("list_value", datum),
        _ => ("string_value", datum),
    };
    let unset = node.fields().iter().filter(|field| field.name != set);
    let unset = unset.map(|field| (field.name.clone(), Datum::Null));
    Datum::Struct(unset.chain([(set.into(), value.clone())]).collect())
}

/// `None` where `datum` is not what this type means. It may still be one that stayed as written.
fn write(logical: Logical, node: &Node, datum: &Datum) -> Fitted<Option<Datum>> {
    let integer = |number: u32| Datum::Integer(number.into());
    Ok(Some(match (logical, datum, &node.kind) {
        _ if logical.is_decimal() => {
            let number = decimal::of(datum);
            return number
                .map(|it| write_decimal(logical, node, &it))
                .transpose();
        }
        (Logical::Date { is_zoned }, Datum::Date(date), Kind::String) => {
            Datum::Text(format!("{date}{}", if is_zoned { "Z" } else { "" }))
        }
        (Logical::Date { .. }, Datum::Date(date), Kind::Record(_)) => Datum::structure([
            ("year", Datum::Integer(date.year().into())),
            ("month", integer(date.month())),
            ("day", integer(date.day())),
        ]),
        (Logical::Date { .. }, Datum::Date(date), _) => Datum::Integer(date.to_epoch_days().into()),
        (Logical::Time { unit, is_zoned }, Datum::Time(at), _)
        | (Logical::Timestamp { unit, is_zoned }, Datum::Timestamp(at), _) => {
            if !is_zoned && at.offset_seconds.is_some_and(|offset| offset != 0) {
                return Err(Fault::mismatch(
                    "has a UTC offset, which its type cannot hold",
                ));
            }
            write_moment(node, *at, unit, matches!(datum, Datum::Time(_)))?
        }
        (Logical::Timestamp { .. }, Datum::Text(text), Kind::Integer { .. }) => {
            let infinity = INFINITIES.iter().find(|(name, _)| name == text);
            return Ok(infinity.map(|(_, count)| Datum::Integer(*count)));
        }
        (Logical::Uuid, Datum::Text(text), Kind::Bytes | Kind::Fixed { .. }) => {
            let uuid = uuid::Uuid::try_parse(text).ok();
            return Ok(uuid.map(|uuid| Datum::Bytes(uuid.into_bytes().into())));
        }
        _ => return Ok(None),
    }))
}

fn write_decimal(logical: Logical, node: &Node, number: &BigDecimal) -> Fitted {
    if logical == Logical::TextDecimal {
        let text = Datum::Text(decimal::text(number));
        return Ok(Datum::structure([("value", text)]));
    }
    if logical == Logical::VariableDecimal {
        return Ok(write_variable_decimal(node, number));
    }
    let scale = node.traits().scale;
    let scale = scale.unwrap_or(number.fractional_digit_count());
    let scaled = decimal::with_scale(number, scale).ok_or_else(|| {
        Fault::mismatch(format!("does not fit a decimal of scale {scale} exactly"))
    })?;
    if let Some(precision @ 1..) = node.traits().capacity
        && scaled.digits() > precision.unsigned_abs()
    {
        let what = format!("has more digits than a decimal of precision {precision} holds");
        return Err(Fault::mismatch(what));
    }
    let bytes = decimal::to_bytes(&scaled);
    Ok(match node.kind {
        Kind::Bytes => Datum::Bytes(bytes),
        Kind::Fixed {
            size: size @ ..=1024,
        } => {
            let sign = if scaled.is_negative() { 0xff } else { 0 };
            Datum::Bytes([vec![sign; size.saturating_sub(bytes.len())], bytes].concat())
        }
        _ => Datum::Decimal(scaled),
    })
}

fn write_variable_decimal(node: &Node, number: &BigDecimal) -> Datum {
    let (bytes, scale) = (decimal::to_bytes(number), number.fractional_digit_count());
    if let Kind::Bytes = node.kind {
        let mut both = Vec::new();
        encode_varint(binary::to_zigzag(bytes.len() as i64), &mut both);
        both.extend(bytes);
        encode_varint(binary::to_zigzag(scale), &mut both);
        return Datum::Bytes(both);
    }
    let mut fields = vec![
        ("scale".into(), Datum::Integer(scale.into())),
        ("value".into(), Datum::Bytes(bytes)),
    ];
    if node.fields().iter().any(|field| field.name == "precision") {
        fields.push(("precision".into(), Datum::Integer(number.digits().into())));
    }
    Datum::Struct(fields)
}

fn write_moment(node: &Node, at: Moment, unit: Option<i128>, is_time: bool) -> Fitted {
    let zoned = Moment {
        offset_seconds: at.offset_seconds.or(Some(0)),
        ..at
    };
    let nanos = at.utc_nanos();
    let (seconds, fraction) = match is_time {
        true => (nanos / SECOND, nanos % SECOND),
        false => (nanos.div_euclid(SECOND), nanos.rem_euclid(SECOND)),
    };
    let integer = Datum::Integer;
    Ok(match &node.kind {
        Kind::String if is_time => Datum::Text(zoned.time_text()),
        Kind::String => Datum::Text(zoned.timestamp_text()),
        Kind::Record(fields) if fields.len() == 2 => {
            Datum::structure([("seconds", integer(seconds)), ("nanos", integer(fraction))])
        }
        Kind::Record(_) if (0..=86_400 * SECOND).contains(&nanos) => Datum::structure([
            ("hours", integer(seconds / 3600)),
            ("minutes", integer(seconds / 60 % 60)),
            ("seconds", integer(seconds % 60)),
            ("nanos", integer(fraction)),
        ]),
        _ => integer(nanos / unit.ok_or_else(|| inexact(node))?),
    })
}
