//! What chunks and claim checks have in common. Both carry a record's content apart from it, and
//! leave in its place a stand-in with its key, its timestamp and a seal over that content.

use std::str::FromStr;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::reserved;
use crate::wire::{Draft, HeaderList, Headers, OwnedRecord, Record};

/// No Kafka record is longer.
const MAX_BYTES: usize = i32::MAX as usize;

/// Why a record cannot be put together again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("its headers are incomplete or contradict each other")]
    Label,
    #[error("its content does not match its checksum")]
    Checksum,
    #[error("its first chunks have expired")]
    Expired,
    #[error("part of its content is missing")]
    Missing,
    #[error("it points to a body that was stored for another topic")]
    Foreign,
    /// Not lost, so never skipped.
    #[error("it was written by a newer headgate")]
    Newer,
    /// Not lost either. Its reader had no room to put it together, or no need to.
    #[error("it is larger than the memory that may be used to read it")]
    TooLarge,
}

impl Damage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Label => "label",
            Self::Checksum => "checksum",
            Self::Expired => "expired",
            Self::Missing => "missing",
            Self::Foreign => "foreign",
            Self::Newer => "newer",
            Self::TooLarge => "too-large",
        }
    }
}

/// What the content is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The value. Each stand-in repeats the key and the headers.
    Value,
    /// Key, value and headers as Kafka encodes them, when the headers cannot be repeated.
    Record { keyed: bool },
}

impl Layout {
    /// The layouts for a data topic, where a stand-in must keep its key, in order of preference.
    pub const KEYED: [Self; 2] = [Self::Value, Self::Record { keyed: true }];

    pub fn content<'a>(self, record: &Record<'a>) -> &'a [u8] {
        match self {
            Self::Value => record.value.unwrap_or_default(),
            Self::Record { .. } => record.body,
        }
    }

    /// The bytes of the record that each stand-in repeats, or `None` if the layout cannot hold it.
    pub fn repeated_bytes(self, record: &Record<'_>) -> Option<usize> {
        let key_len = record.key.map_or(0, <[u8]>::len);
        match self {
            Self::Value => record
                .value
                .map(|_| key_len + record.headers.encoded_len() + reserved::growth(record.headers)),
            Self::Record { keyed } => Some(key_len * usize::from(keyed)),
        }
    }

    /// A stand-in with `value`, and `labels` after the record's own headers.
    pub fn stand_in<'a>(
        self,
        record: &Record<'a>,
        value: &'a [u8],
        labels: Option<Headers<'_>>,
    ) -> Draft<'a> {
        let (key, mut headers) = match self {
            Self::Value => (record.key, reserved::escape(record).headers),
            Self::Record { keyed } => (record.key.filter(|_| keyed), HeaderList::default()),
        };
        if let Some(labels) = labels {
            headers.extend(labels);
        }
        Draft {
            timestamp: record.timestamp,
            key,
            value: Some(value),
            headers,
        }
    }
}

/// The headers of one format, which share a prefix.
#[derive(Clone, Copy)]
pub struct Namespace(pub &'static str);

impl Namespace {
    pub fn put(self, headers: &mut HeaderList, name: &str, value: impl ToString) {
        headers.push_text(&[self.0, name].concat(), value);
    }

    pub fn put_layout(self, headers: &mut HeaderList, layout: Layout) {
        if layout != Layout::Value {
            self.put(headers, "layout", "record");
        }
    }

    pub fn put_seal(self, headers: &mut HeaderList, seal: &Seal) {
        self.put(headers, "length", seal.length);
        self.put(headers, "checksum", hex::encode(seal.checksum));
    }

    pub fn is_used_in(self, headers: Headers<'_>) -> bool {
        headers
            .iter()
            .any(|(name, _)| name.starts_with(self.0.as_bytes()))
    }

    pub fn get<T: FromStr>(self, headers: Headers<'_>, name: &str) -> Result<T, Damage> {
        let text = headers
            .last(&[self.0, name].concat())
            .and_then(|bytes| str::from_utf8(bytes).ok());
        text.and_then(|text| text.parse().ok()).ok_or(Damage::Label)
    }

    pub fn check_version(self, headers: Headers<'_>, known: u32) -> Result<(), Damage> {
        if self.get::<u32>(headers, "version")? > known {
            Err(Damage::Newer)
        } else {
            Ok(())
        }
    }

    pub fn seal(self, headers: Headers<'_>) -> Result<Seal, Damage> {
        let mut seal = Seal {
            length: self.get(headers, "length")?,
            checksum: [0; 32],
        };
        let checksum =
            hex::decode_to_slice(self.get::<String>(headers, "checksum")?, &mut seal.checksum);
        if checksum.is_ok() && seal.length <= MAX_BYTES {
            Ok(seal)
        } else {
            Err(Damage::Label)
        }
    }

    /// Makes the original record from its last stand-in's timestamp, key and headers, and its
    /// content.
    pub fn restore(
        self,
        timestamp: i64,
        key: Option<&[u8]>,
        headers: Headers<'_>,
        content: Bytes,
    ) -> Result<OwnedRecord, Damage> {
        if Seal::of(&content) != self.seal(headers)? {
            return Err(Damage::Checksum);
        }
        let mut restored = match headers.last(&[self.0, "layout"].concat()) {
            None => OwnedRecord {
                timestamp,
                key: key.map(Bytes::copy_from_slice),
                value: Some(content),
                headers: HeaderList::default(),
            },
            Some(b"record") => {
                let record = Record::from_body(0, &content).map_err(|_| Damage::Label)?;
                let share = |field: Option<&[u8]>| field.map(|bytes| content.slice_ref(bytes));
                OwnedRecord {
                    timestamp,
                    key: share(record.key),
                    value: share(record.value),
                    headers: reserved::escape(&record).headers,
                }
            }
            Some(_) => return Err(Damage::Label),
        };
        for (name, value) in headers
            .iter()
            .filter(|(name, _)| !name.starts_with(self.0.as_bytes()))
        {
            restored.headers.push(name, value);
        }
        Ok(restored)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seal {
    pub length: usize,
    checksum: [u8; 32],
}

impl Seal {
    pub fn of(content: &[u8]) -> Self {
        Self {
            length: content.len(),
            checksum: Sha256::digest(content).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::format::chunk::{self, Cut};
    use crate::format::claim_check::Check;
    use crate::wire::{Batch, Codec};

    fn describe(draft: &Draft<'_>, offset: i64, as_hex: bool) -> Value {
        let text = |bytes| str::from_utf8(bytes).unwrap();
        let headers: Vec<_> = draft
            .headers
            .view()
            .iter()
            .map(|(name, value)| [text(name), text(value.unwrap())])
            .collect();
        let mut stored =
            json!({"offset": offset, "key": text(draft.key.unwrap()), "headers": headers});
        match as_hex {
            true => stored["value_hex"] = hex::encode(draft.value.unwrap()).into(),
            false => stored["value"] = text(draft.value.unwrap()).into(),
        }
        stored
    }

    #[test]
    fn the_documented_vectors_are_what_is_written() {
        let page = include_str!("../../docs/reference/formats.md");
        let vectors: Vec<Value> =
            serde_json::from_str(page.split("```").nth(1).unwrap().trim_start_matches("json"))
                .unwrap();
        let id = "00000000-0000-4000-8000-000000000001".parse().unwrap();
        let layouts = [
            Some(Layout::Value),
            Some(Layout::Record { keyed: true }),
            None,
        ];
        assert_eq!(vectors.len(), layouts.len());
        for (vector, layout) in vectors.iter().zip(layouts) {
            let mut headers = HeaderList::default();
            headers.push_text("trace", "t-9");
            let value = vector["original"]["value"].as_str().map(str::as_bytes);
            let records = Batch::of(
                Codec::None,
                [Draft {
                    timestamp: 1,
                    key: Some(b"k1"),
                    value,
                    headers,
                }],
            )
            .inflated();
            let record = records.get(0);
            let stored: Vec<_> = match layout {
                Some(layout) => {
                    let max_bytes =
                        chunk::FRAMING_BYTES + layout.repeated_bytes(&record).unwrap() + 64;
                    let cut = Cut::new(&record, layout, 0, max_bytes, id).unwrap();
                    let chunk = |(index, offset)| {
                        describe(
                            &cut.chunk(&record, index, (index > 0).then_some(offset - 1), None),
                            offset,
                            layout != Layout::Value,
                        )
                    };
                    (0..cut.count()).zip(10..).map(chunk).collect()
                }
                None => vec![describe(
                    &Check::new(&record, "orders", 0, 2000, id)
                        .unwrap()
                        .pointer(&record, None),
                    10,
                    false,
                )],
            };
            assert_eq!(Value::from(stored), vector["stored"], "{}", vector["name"]);
        }
    }
}
