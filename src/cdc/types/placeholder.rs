//! What a connector writes in place of a value that it was not sent, such as an unchanged TOAST.

use base64::prelude::*;
use md5::{Digest, Md5};

use super::form::Form;
use crate::schema::Datum;

#[derive(Clone, Debug)]
pub struct Placeholder {
    bytes: Vec<u8>,
    text: String,
    /// The bytes in each `binary.handling.mode` that writes a string.
    encoded: [String; 3],
    /// Java's name-based UUID of the bytes.
    uuid: String,
}

impl Placeholder {
    pub fn new(bytes: &[u8]) -> Self {
        let uuid = uuid::Builder::from_md5_bytes(Md5::digest(bytes).into()).into_uuid();
        Self {
            bytes: bytes.into(),
            text: String::from_utf8_lossy(bytes).into(),
            encoded: [
                BASE64_STANDARD.encode(bytes),
                BASE64_URL_SAFE.encode(bytes),
                hex::encode(bytes),
            ],
            uuid: uuid.to_string(),
        }
    }

    /// `form` is that of the column, or of its items.
    pub fn is(&self, value: &Datum, form: Form) -> bool {
        match (value, form) {
            (Datum::Text(text) | Datum::Json(text), _) if *text == self.text => true,
            (Datum::Text(text), Form::Binary(_) | Form::Unknown(_)) => self.encoded.contains(text),
            (Datum::Bytes(bytes), _) => *bytes == self.bytes,
            (Datum::Array(items), _) => match &items[..] {
                [Datum::Unavailable] => true,
                [Datum::Text(text)] if form == Form::Uuid => *text == self.uuid,
                [only @ (Datum::Text(_) | Datum::Json(_) | Datum::Bytes(_))] => self.is(only, form),
                _ => self.is_one_item_a_byte(items),
            },
            (Datum::Text(text) | Datum::Json(text), Form::Hstore) => {
                // Only a short one is worth parsing twice.
                text.len() < 12 * self.bytes.len() + 8
                    && self.is_hstore(&form.convert(value.clone()))
            }
            (_, Form::Hstore) => self.is_hstore(value),
            _ => false,
        }
    }

    /// Arrays of integers have this form, and so do arrays of dates.
    fn is_one_item_a_byte(&self, items: &[Datum]) -> bool {
        let is_byte = |(item, byte): (&Datum, &u8)| match item {
            Datum::Integer(number) => *number == i128::from(byte.cast_signed()),
            Datum::Date(date) => date.to_epoch_days() == i32::from(byte.cast_signed()),
            _ => false,
        };
        items.len() == self.bytes.len() && items.iter().zip(&self.bytes).all(is_byte)
    }

    fn is_hstore(&self, value: &Datum) -> bool {
        let is_text = |it: &Datum| self.is(it, Form::Text);
        match value {
            Datum::Unavailable => true,
            Datum::Struct(pairs) => {
                matches!(&pairs[..], [(key, it)] if *key == self.text && is_text(it))
            }
            Datum::Map(pairs) => matches!(&pairs[..], [(key, it)] if is_text(key) && is_text(it)),
            _ => false,
        }
    }
}
