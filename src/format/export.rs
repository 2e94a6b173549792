//! The export file: one dead letter a line, to be corrected and replayed.
//!
//! `docs/reference/dead-letters.md` specifies it. A line that nobody has changed gives back the
//! record byte for byte. Exported files must stay readable, so a change here needs a new `VERSION`.

use std::collections::HashMap;
use std::io::{BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::dead_letter::{Letter, LetterId};
use super::reserved;
use crate::text::{is_unprintable, json_line, printable};
use crate::wire::{HeaderList, OwnedRecord};

const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 512 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(
        "{0}; the file must hold one object after another, as `dead-letters export` writes them"
    )]
    Syntax(String),
    #[error("record {0}: {1}")]
    Record(usize, String),
    #[error("it holds no records")]
    Empty,
    #[error("it is larger than 512 MiB; split it, and replay each part")]
    TooLarge,
}

/// A key, a value or a header's value, in the form that suits its bytes.
#[derive(Debug, Serialize, Deserialize)]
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

type Field = Data<Box<RawValue>>;

impl Field {
    fn editable(bytes: &[u8]) -> Self {
        // Such a value could not be escaped, for the line or for a terminal, and stay the same.
        let is_plain = |text: &&str| text.trim() == *text && !text.contains(is_unprintable);
        let text = str::from_utf8(bytes).ok().filter(is_plain);
        let json = text.map(|text| serde_json::from_str(text).ok());
        json.flatten()
            .map_or_else(|| Self::exact(bytes), Self::Json)
    }

    fn into_bytes(self, name: &str) -> Result<Bytes, String> {
        Ok(match self {
            Self::Json(json) if json.get().contains(['\n', '\r']) => compact(json.get()).into(),
            Self::Json(json) => json.get().to_owned().into(),
            Self::Text(text) => text.into(),
            Self::Base64(text) => (BASE64_STANDARD.decode(text))
                .map_err(|_| format!("its {name} is not valid base64"))?
                .into(),
        })
    }
}

/// Undoes pretty-printing. Numbers and strings keep their spelling, which parsing would not.
fn compact(json: &str) -> Vec<u8> {
    let (mut in_string, mut is_escaped) = (false, false);
    let kept = json.bytes().filter(|byte| {
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        in_string || !byte.is_ascii_whitespace()
    });
    kept.collect()
}

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    id: String,
    #[serde(default)]
    topic: String,
    #[serde(default)]
    partition: i32,
    #[serde(default)]
    rule: String,
    #[serde(default)]
    path: String,
    #[serde(default)]
    reason: String,
    timestamp: i64,
    #[serde(deserialize_with = "required")]
    key: Option<Field>,
    #[serde(deserialize_with = "required")]
    value: Option<Field>,
    headers: Vec<(String, Option<Field>)>,
}

/// A misspelt `value` must not read as a tombstone.
fn required<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Field>, D::Error> {
    Option::deserialize(from)
}

/// A letter as a line of the file, without its line break.
pub fn export_line(letter: &Letter) -> String {
    let content = &letter.content;
    let headers = content.headers.view().iter().map(|(name, value)| {
        let name = String::from_utf8_lossy(name).into_owned();
        (name, value.map(Field::exact))
    });
    let line = Line {
        version: VERSION,
        id: letter.id.to_string(),
        topic: letter.topic.clone(),
        partition: letter.letter_partition.partition,
        rule: letter.rule.clone(),
        path: letter.path.clone(),
        reason: letter.reason.clone(),
        timestamp: content.timestamp,
        key: content.key.as_deref().map(Field::exact),
        value: content.value.as_deref().map(Field::editable),
        headers: headers.collect(),
    };
    json_line(&line).expect("a line is strings and numbers")
}

impl Line {
    fn into_correction(self) -> Result<(LetterId, OwnedRecord), String> {
        if self.version != VERSION {
            return Err(format!(
                "this headgate does not read version {}",
                self.version
            ));
        }
        let bytes = |field: Option<Field>, name| field.map(|f| f.into_bytes(name)).transpose();
        let mut headers = HeaderList::default();
        for (name, value) in self.headers {
            if reserved::is_own(name.as_bytes()) {
                return Err(format!(
                    "the header `{}` is headgate's own",
                    printable(&name, 80)
                ));
            }
            headers.push(name.as_bytes(), bytes(value, "header")?.as_deref());
        }
        let content = OwnedRecord {
            timestamp: self.timestamp,
            key: bytes(self.key, "key")?,
            value: bytes(self.value, "value")?,
            headers,
        };
        Ok((self.id.parse()?, content))
    }
}

/// Records that take the place of the dead letters whose ids they have.
#[derive(Debug)]
pub struct Corrections(HashMap<LetterId, OwnedRecord>);

impl Corrections {
    pub fn read(file: impl Read) -> Result<Self, FileError> {
        let mut limited = file.take(MAX_FILE_BYTES);
        let read = Self::parse(&mut limited);
        match limited.limit() {
            0 => Err(FileError::TooLarge),
            _ => read,
        }
    }

    fn parse(file: impl Read) -> Result<Self, FileError> {
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file);
        let lines = serde_json::Deserializer::from_reader(BufReader::new(text)).into_iter::<Line>();
        let mut records = HashMap::new();
        for (number, line) in (1..).zip(lines) {
            let line =
                line.map_err(|error| FileError::Syntax(printable(&error.to_string(), 300)))?;
            let (id, content) =
                (line.into_correction()).map_err(|cause| FileError::Record(number, cause))?;
            if records.insert(id, content).is_some() {
                let cause = format!("an earlier record has the same id, {id}");
                return Err(FileError::Record(number, cause));
            }
        }
        match records.is_empty() {
            true => Err(FileError::Empty),
            false => Ok(Self(records)),
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, id: LetterId) -> Option<&OwnedRecord> {
        self.0.get(&id)
    }
}

#[cfg(any(test, feature = "internals"))]
impl Corrections {
    /// Exports a stored dead letter and reads that back. `None` if it is no dead letter.
    pub fn of_stored_letter(record: crate::wire::StoredRecord) -> Option<Result<Self, FileError>> {
        Letter::read(record, None).map(|letter| Self::read(export_line(&letter).as_bytes()))
    }

    pub fn records(&self) -> impl Iterator<Item = &OwnedRecord> {
        self.0.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::dead_letter::read::tests::sample;

    const STORED: &str = r#"{"version":1,"id":"632f714a830b95a0f1f62b66128af800","topic":"orders","partition":2,"rule":"malformed","path":"$","reason":"why","timestamp":1000,"key":{"text":"k"},"value":{"text":"{"},"headers":[["trace",{"text":"a"}],["headgate.client.id",{"text":"mine"}]]}"#;

    fn read(file: &[u8]) -> Result<OwnedRecord, String> {
        let corrections = Corrections::read(file).map_err(|error| error.to_string())?;
        Ok(corrections.get(sample().id).unwrap().clone())
    }

    #[test]
    fn the_stored_format_does_not_change() {
        assert_eq!(export_line(&sample()), STORED);
        let (read, original) = (read(STORED.as_bytes()).unwrap(), sample().content);
        assert!(
            read.headers
                .view()
                .iter()
                .eq(original.headers.view().iter())
        );
        assert_eq!((read.timestamp, read.key), (1000, original.key));
    }

    #[test]
    fn a_value_that_nobody_changed_comes_back_byte_for_byte() {
        let values: [Option<&[u8]>; 9] = [
            None,
            Some(b""),
            Some(b"null"),
            Some(br#"{"a": 1.0E10, "b":"\uD83D\uDE42"}"#),
            Some(b"{\n}"),
            Some(b" {} "),
            Some("\"\u{9b}\u{202e}\"".as_bytes()),
            Some(b"\0\0\0\0\x01"),
            Some(b"\"\xff\""),
        ];
        for value in values {
            let mut letter = sample();
            letter.content.value = value.map(Bytes::from_static);
            let line = export_line(&letter);
            assert!(!line.contains(is_unprintable));
            assert_eq!(
                read(line.as_bytes()).unwrap().value.as_deref(),
                value,
                "{line}"
            );
        }
    }

    #[test]
    fn a_file_from_another_editor_reads_the_same() {
        let pretty = "{\"json\": {\r\n  \"a b\": \"\\\" c\\\\\",\r\n  \"n\": 1.0E10\r\n}}";
        let text = format!(
            "\u{feff}\r\n{}\r\n\r\n",
            STORED.replace(r#"{"text":"{"}"#, pretty)
        );
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [text.as_bytes(), &utf16] {
            assert_eq!(
                read(file).unwrap().value.unwrap(),
                r#"{"a b":"\" c\\","n":1.0E10}"#
            );
        }
    }

    #[test]
    fn a_mistake_is_named_and_never_becomes_a_tombstone() {
        for (file, cause) in [
            (
                STORED.replace("\"value\"", "\"valeu\""),
                "missing field `value` at line 1",
            ),
            (
                STORED.replace("\"version\":1", "\"version\":2"),
                "does not read version 2",
            ),
            (
                STORED.replace("{\"text\":\"k\"}", "{\"base64\":\"k\"}"),
                "its key is not valid",
            ),
            (
                STORED.replace("trace", "headgate.chunk.index"),
                "is headgate's own",
            ),
            (STORED.replace("632f", ""), "32 hexadecimal digits"),
            (
                STORED.repeat(2),
                "record 2: an earlier record has the same id",
            ),
            (format!("[{STORED}]"), "one object after another"),
            ("\n".to_owned(), "no records"),
        ] {
            let error = read(file.as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
