//! Keys that name no fields, as `ExtractField`, `StringConverter` and `LongConverter` leave them. A
//! tombstone has nothing else to tell its row by, so the form is learnt from an event that has both.

use super::key::KeyPart;
use super::records::RecordKey;
use crate::schema::{Datum, Schema};

#[derive(Clone, Copy)]
pub enum BareKey {
    /// One value, under a schema.
    Typed,
    /// Java's text of one value.
    Text,
    /// Java's text of a struct, such as `Struct{region=eu,id=7}`.
    StructText,
    Json,
    BigEndian,
}

impl BareKey {
    pub const ALL: [Self; 5] = [
        Self::Typed,
        Self::Text,
        Self::StructText,
        Self::Json,
        Self::BigEndian,
    ];

    /// The value of each of the key's fields, as an event would have it.
    pub fn read(self, key: &RecordKey, fields: &[String], parts: &[KeyPart]) -> Option<Vec<Datum>> {
        let value = match (self, key) {
            (Self::StructText, RecordKey::Bytes(bytes)) => {
                let texts = split(str::from_utf8(bytes).ok()?, fields)?.into_iter();
                return Some(texts.zip(parts).map(of_text).collect());
            }
            _ if parts.len() != 1 => return None,
            (Self::Typed, RecordKey::Typed(value)) => value.clone(),
            (Self::Text, RecordKey::Bytes(bytes)) => {
                of_text((str::from_utf8(bytes).ok()?, &parts[0]))
            }
            (Self::Json, RecordKey::Bytes(bytes)) => Schema::any_json().decode(bytes).ok()?,
            (Self::BigEndian, RecordKey::Bytes(bytes)) => Datum::Integer(match bytes.len() {
                2 => i16::from_be_bytes(bytes[..].try_into().ok()?).into(),
                4 => i32::from_be_bytes(bytes[..].try_into().ok()?).into(),
                _ => i64::from_be_bytes(bytes[..].try_into().ok()?).into(),
            }),
            _ => return None,
        };
        Some(vec![value])
    }
}

/// Digits are a number where the column takes no such text, as with a date's count of days.
fn of_text((text, part): (&str, &KeyPart)) -> Datum {
    let as_text = Datum::Text(text.into());
    match (part, text.parse()) {
        (KeyPart::Column(_, codec), Ok(number))
            if codec.literal(&codec.read_event(as_text.clone())).is_none() =>
        {
            Datum::Integer(number)
        }
        _ => as_text,
    }
}

/// Java quotes nothing, so text that can be split in two ways is not split at all.
pub fn split<'t>(text: &'t str, fields: &[String]) -> Option<Vec<&'t str>> {
    let (first, others) = fields.split_first()?;
    let mut rest = (text.strip_prefix(&format!("Struct{{{first}="))?).strip_suffix('}')?;
    let mut values = Vec::new();
    for field in others {
        let lead = format!(",{field}=");
        let (value, after) = rest.split_once(&lead).filter(|it| !it.1.contains(&lead))?;
        values.push(value);
        rest = after;
    }
    values.push(rest);
    Some(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_structs_text_is_split_only_where_that_is_certain() {
        let fields = ["a".to_owned(), "b".to_owned()];
        assert_eq!(
            split("Struct{a=x,y=},b=}", &fields),
            Some(vec!["x,y=}", ""])
        );
        for text in [
            "Struct{a=x,b=y,b=z}",
            "Struct{a=x}",
            "Struct{b=y}",
            "a=x,b=y",
        ] {
            assert_eq!(split(text, &fields), None, "{text}");
        }
    }
}
