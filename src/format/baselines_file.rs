//! The file of `baselines export`, which `docs/reference/check-database.md` specifies.
//!
//! It has no time or id in it, and its lists have a fixed order, so the same baselines and policies
//! always give the same bytes.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::policy::Side;
use crate::schema::Definition;
use crate::text::printable;

const KIND: &str = "headgate-baselines";
const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it is not valid JSON: {0}")]
    Json(serde_json::Error),
    #[error("it is no file of baselines; `headgate baselines export` writes one")]
    OtherKind,
    #[error("it has version {0}, which needs a newer headgate")]
    NewerVersion(u32),
    #[error("{0}")]
    Fields(String),
    #[error("it has two baselines for the {1} of topic {0}")]
    Duplicate(String, Side),
}

#[derive(Default, Serialize, Deserialize)]
pub struct BaselinesFile {
    /// The text of each policy file, by its name.
    #[serde(default)]
    pub policy_files: BTreeMap<String, String>,
    /// Those that were stored through the admin, the one that was edited last at the end.
    #[serde(default)]
    pub stored_policies: Vec<StoredPolicy>,
    /// The text of each schema file that a policy needs, by its name.
    #[serde(default)]
    pub schema_files: BTreeMap<String, String>,
    pub baselines: Vec<ExportedBaseline>,
    /// The schemas of waiting changes under policies that adapt, oldest first. They show which columns
    /// were dropped before others came, and so were not renamed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting_changes: Vec<ExportedBaseline>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredPolicy {
    pub name: String,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub struct ExportedBaseline {
    pub topic: String,
    pub side: Side,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub record_type: String,
    pub schema: Definition,
}

#[derive(Serialize, Deserialize)]
struct Header {
    kind: String,
    version: u32,
}

impl BaselinesFile {
    pub fn encode(&self) -> String {
        #[derive(Serialize)]
        struct Versioned<'a> {
            #[serde(flatten)]
            header: Header,
            #[serde(flatten)]
            file: &'a BaselinesFile,
        }
        let header = Header {
            kind: KIND.into(),
            version: VERSION,
        };
        let text = serde_json::to_string_pretty(&Versioned { header, file: self });
        text.expect("the file is an object with text for keys") + "\n"
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FileError> {
        match serde_json::from_slice::<Header>(bytes) {
            Err(error) if !error.is_data() => return Err(FileError::Json(error)),
            Ok(Header { kind, version }) if kind == KIND && version == VERSION => {}
            Ok(Header { kind, version }) if kind == KIND && version > VERSION => {
                return Err(FileError::NewerVersion(version));
            }
            _ => return Err(FileError::OtherKind),
        }
        let file: Self = serde_json::from_slice(bytes)
            .map_err(|error| FileError::Fields(printable(&error.to_string(), 300)))?;
        let mut seen = HashSet::new();
        let mut baselines = file.baselines.iter();
        match baselines.find(|it| !seen.insert((&it.topic, it.side, &it.record_type))) {
            Some(twin) => Err(FileError::Duplicate(printable(&twin.topic, 250), twin.side)),
            None => Ok(file),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"kind":"headgate-baselines","version":1,"policy_files":{"a.toml":"topics = ['a']"},"stored_policies":[{"name":"b","text":"topics = ['b']"}],"schema_files":{},"baselines":[{"topic":"a","side":"key","record_type":"Key","schema":{"format":"avro","text":"\"int\""}}]}"#;

    #[test]
    fn the_format_does_not_change() {
        let written = BaselinesFile::decode(STORED.as_bytes()).unwrap().encode();
        let written: serde_json::Value = serde_json::from_str(&written).unwrap();
        assert_eq!(written.to_string(), STORED);
    }

    #[test]
    fn another_file_is_refused_with_the_cause() {
        let (start, baseline) = STORED.trim_end_matches("]}").rsplit_once('[').unwrap();
        for (text, cause) in [
            (STORED[..40].to_owned(), "not valid JSON"),
            (r#"{"name":"shop"}"#.into(), "no file of baselines"),
            (STORED.replace(":1,", ":2,"), "needs a newer headgate"),
            (STORED.replace("avro", "csv"), "unknown variant `csv`"),
            (format!("{start}[{baseline},{baseline}]}}"), "two baselines"),
        ] {
            let error = BaselinesFile::decode(text.as_bytes()).err().unwrap();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
