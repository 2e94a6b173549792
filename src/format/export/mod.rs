//! The export file: one dead letter a line, to be corrected and replayed.
//!
//! `docs/reference/dead-letters.md` specifies it. A line that nobody has changed gives back the
//! record byte for byte. Exported files must stay readable, so fields are only ever added.

mod field;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::io::{self, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::field::Data;
use self::field::Field;
use super::dead_letter::{Letter, LetterId};
use super::reserved;
use crate::policy::Side;
use crate::text::{json_line, printable};
use crate::wire::{HeaderList, OwnedRecord};

const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 512 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(
        "{0}; the file must hold one object after another, as `dead-letters export` writes them"
    )]
    Syntax(String),
    #[error("line {}, record {}: {cause}", .place.line, .place.record)]
    Record { place: Place, cause: String },
    #[error("it holds no records")]
    Empty,
    #[error("it is larger than 512 MiB; split it, and replay each part")]
    TooLarge,
}

/// Where a record starts in the file. Both count from 1.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    line: usize,
    record: usize,
}

impl Place {
    pub fn error(self, cause: String) -> FileError {
        FileError::Record { place: self, cause }
    }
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

/// A letter's key and value as JSON, where they have a schema id.
#[derive(Default)]
pub struct Rows {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// A letter as a line of the file, without its line break.
pub fn export_line(letter: &Letter, rows: &Rows) -> String {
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
        key: (content.key.as_deref()).map(|it| Field::exact(it).with_row(it, rows.key.as_deref())),
        value: (content.value.as_deref())
            .map(|it| Field::editable(it).with_row(it, rows.value.as_deref())),
        headers: headers.collect(),
    };
    json_line(&line).expect("a line is strings and numbers")
}

impl Line {
    fn into_record(self, place: Place) -> Result<FileRecord, String> {
        if self.version != VERSION {
            return Err(format!(
                "this headgate does not read version {}",
                self.version
            ));
        }
        let mut headers = HeaderList::default();
        for (name, value) in self.headers {
            if reserved::is_own(name.as_bytes()) {
                return Err(format!(
                    "the header `{}` is headgate's own",
                    printable(&name, 80)
                ));
            }
            let read = value.map(|it| it.read("header")).transpose()?;
            headers.push(name.as_bytes(), read.as_ref().map(|(bytes, _)| &bytes[..]));
        }
        let mut edits = Vec::new();
        let mut bytes = |field: Option<Field>, side: Side| {
            let read = field.map(|it| it.read(&side.to_string())).transpose()?;
            let (bytes, row) = read.unzip();
            edits.extend(row.flatten().map(|row| Edit { side, row }));
            Ok::<_, String>(bytes)
        };
        let content = OwnedRecord {
            timestamp: self.timestamp,
            key: bytes(self.key, Side::Key)?,
            value: bytes(self.value, Side::Value)?,
            headers,
        };
        Ok(FileRecord {
            id: self.id.parse()?,
            place,
            topic: self.topic,
            content,
            edits,
        })
    }
}

/// A file as it was read. Its edited rows have yet to be encoded.
#[derive(Debug)]
pub struct ExportFile {
    pub records: Vec<FileRecord>,
}

#[derive(Debug)]
pub struct FileRecord {
    pub id: LetterId,
    pub place: Place,
    pub topic: String,
    pub content: OwnedRecord,
    pub edits: Vec<Edit>,
}

/// JSON that is to take the place of a key's or a value's payload.
#[derive(Debug)]
pub struct Edit {
    pub side: Side,
    pub row: Vec<u8>,
}

impl ExportFile {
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
        let first_line = Cell::new(None);
        let counted = LineCounter {
            text: BufReader::new(text),
            line: 1,
            first_line: &first_line,
        };
        let lines = serde_json::Deserializer::from_reader(counted).into_iter::<Line>();
        let (mut records, mut ids) = (Vec::new(), HashSet::new());
        for (record, line) in (1..).zip(lines) {
            let line =
                line.map_err(|error| FileError::Syntax(printable(&error.to_string(), 300)))?;
            let place = Place {
                line: first_line.take().unwrap_or(1),
                record,
            };
            let read = line.into_record(place).map_err(|it| place.error(it))?;
            if !ids.insert(read.id) {
                return Err(place.error(format!("an earlier record has the same id, {}", read.id)));
            }
            records.push(read);
        }
        match records.is_empty() {
            true => Err(FileError::Empty),
            false => Ok(Self { records }),
        }
    }
}

/// Notes the line on which a record starts. serde_json reads one byte at a time, and stops at the
/// brace that ends a record.
struct LineCounter<'a, R> {
    text: R,
    line: usize,
    first_line: &'a Cell<Option<usize>>,
}

impl<R: Read> Read for LineCounter<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        for byte in &buffer[..count] {
            match byte {
                b'\n' => self.line += 1,
                b'{' if self.first_line.get().is_none() => self.first_line.set(Some(self.line)),
                _ => {}
            }
        }
        Ok(count)
    }
}

/// Records that take the place of the dead letters whose ids they have.
#[derive(Debug)]
pub struct Corrections(HashMap<LetterId, OwnedRecord>);

impl FromIterator<(LetterId, OwnedRecord)> for Corrections {
    fn from_iter<I: IntoIterator<Item = (LetterId, OwnedRecord)>>(records: I) -> Self {
        Self(records.into_iter().collect())
    }
}

impl Corrections {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, id: LetterId) -> Option<&OwnedRecord> {
        self.0.get(&id)
    }
}
