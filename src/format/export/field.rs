//! A key, a value or a header's value in the export file.
//!
//! One that has a schema id also has its `row`, which is easier to edit than its bytes. Either may
//! be edited, and the `checksum` tells which one was.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::schema::Schema;
use crate::text::is_unprintable;

/// Bytes in the form that suits them.
#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Data<Json> {
    Json(Json),
    Text(String),
    Base64(String),
}

impl<Json> Data<Json> {
    /// Never JSON, since an editor that spaced a key out would move its row.
    pub fn exact(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Self::Text(text.to_owned()),
            _ => Self::Base64(BASE64_STANDARD.encode(bytes)),
        }
    }
}

/// A misspelt `row` must not read as one that nobody edited.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[serde(expecting = "null, or an object with `json`, `text` or `base64`")]
pub struct Field {
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "even_null"
    )]
    row: Option<Box<RawValue>>,
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "even_null"
    )]
    json: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    checksum: Option<String>,
}

fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

impl Field {
    pub fn exact(bytes: &[u8]) -> Self {
        let (text, base64) = match Data::<()>::exact(bytes) {
            Data::Text(text) => (Some(text), None),
            Data::Base64(text) => (None, Some(text)),
            Data::Json(()) => (None, None),
        };
        Self {
            text,
            base64,
            ..Self::default()
        }
    }

    pub fn editable(bytes: &[u8]) -> Self {
        // Such a value could not be escaped, for the line or for a terminal, and stay the same.
        let is_plain = |text: &&str| text.trim() == *text && !text.contains(is_unprintable);
        let text = str::from_utf8(bytes).ok().filter(is_plain);
        match text.and_then(|text| serde_json::from_str(text).ok()) {
            None => Self::exact(bytes),
            json => Self {
                json,
                ..Self::default()
            },
        }
    }

    /// Adds the row that `bytes` hold, unless they are JSON as they stand.
    pub fn with_row(self, bytes: &[u8], row: Option<&[u8]>) -> Self {
        let with_checksum = |row| {
            let checksum = format!("{}-{}", checksum_of_bytes(bytes), checksum_of_row(row)?);
            Some((serde_json::from_slice(&compact(row)).ok()?, checksum))
        };
        let row = row.filter(|_| self.json.is_none());
        let (row, checksum) = row.and_then(with_checksum).unzip();
        Self {
            row,
            checksum,
            ..self
        }
    }

    /// The bytes, and the row if that is to take the place of their payload.
    pub fn read(self, name: &str) -> Result<(Bytes, Option<Vec<u8>>), String> {
        let bytes: Bytes = match (self.json, self.text, self.base64) {
            (Some(json), None, None) if json.get().contains(['\n', '\r']) => {
                compact(json.get().as_bytes()).into()
            }
            (Some(json), None, None) => json.get().to_owned().into(),
            (None, Some(text), None) => text.into(),
            (None, None, Some(text)) => (BASE64_STANDARD.decode(text))
                .map_err(|_| format!("its {name} is not valid base64"))?
                .into(),
            (None, None, None) if self.row.is_some() => {
                return Err(format!(
                    "its {name} has lost the `base64` beside its `row`, which names the schema"
                ));
            }
            _ => {
                return Err(format!(
                    "its {name} must have one of `json`, `text` and `base64`"
                ));
            }
        };
        let Some(row) = self.row.map(|row| compact(row.get().as_bytes())) else {
            return Ok((bytes, None));
        };
        match self.checksum.as_ref().and_then(|it| it.split_once('-')) {
            Some((_, of_row)) if checksum_of_row(&row).is_some_and(|it| it == of_row) => {
                Ok((bytes, None))
            }
            Some((of_bytes, _)) if checksum_of_bytes(&bytes) != of_bytes => Err(format!(
                "both the `row` and the bytes of its {name} were changed; delete `row` to replay the bytes, or `checksum` to replay the row"
            )),
            _ => Ok((bytes, Some(row))),
        }
    }
}

fn checksum_of_bytes(bytes: &[u8]) -> String {
    hex::encode(&blake3::hash(bytes).as_bytes()[..8])
}

/// By meaning, since tools respell numbers, strings and the order of members.
fn checksum_of_row(row: &[u8]) -> Option<String> {
    let content = Schema::any_json().decode(row).ok()?;
    Some(hex::encode(&content.digest()[..8]))
}

/// Undoes pretty-printing. Numbers and strings keep their spelling, which parsing would not.
fn compact(json: &[u8]) -> Vec<u8> {
    let (mut in_string, mut is_escaped) = (false, false);
    let kept = json.iter().copied().filter(|byte| {
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        in_string || !byte.is_ascii_whitespace()
    });
    kept.collect()
}
