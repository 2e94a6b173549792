//! The records by which a sidecar says what it judges by, that it still runs, and how it fares.
//!
//! Their keys are fixed, so compaction keeps only the last of each.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use uuid::Uuid;

use super::Kind;
use crate::format::group_members::GroupMembers;

/// One process. A sidecar that is started again has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SidecarId(Uuid);

impl SidecarId {
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// The key of this sidecar's record of one kind.
    pub fn key<K: Kind>(self) -> Vec<u8> {
        format!("{}/{self}", K::KIND).into_bytes()
    }

    pub fn in_key(key: &[u8]) -> Option<Self> {
        let (_, text) = str::from_utf8(key).ok()?.split_once('/')?;
        let id = Self(text.parse().ok()?);
        // Another spelling is another key, which no tombstone of ours would remove.
        (id.to_string() == text).then_some(id)
    }
}

impl std::fmt::Display for SidecarId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for SidecarId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for SidecarId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = String::deserialize(deserializer)?.parse();
        id.map(Self).map_err(serde::de::Error::custom)
    }
}

/// Who a sidecar is, and all that a command needs to judge and write as it does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SidecarRecord {
    pub host: String,
    pub listen: String,
    /// headgate's version.
    pub release: String,
    /// Shows that the record is a copy, if it is found in another topic.
    pub state_topic: String,
    pub dead_letter_topic: String,
    /// `None` for the built-in one.
    pub registry: Option<OutsideRegistry>,
    pub has_store: bool,
    pub max_message_bytes: Option<usize>,
    pub chunk_bytes: usize,
    pub policies: Files,
    /// Only those that a policy needs.
    pub schemas: Files,
    /// The names of those that it can send messages to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<String>,
    /// Why it refused its files as they are now. It judges by those above.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mistakes: Vec<FileMistake>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileMistake {
    /// Null if a file or a folder cannot be read at all, which the message then names.
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<usize>,
    /// Null for a line that may hold a secret.
    #[serde(default)]
    pub line_text: Option<String>,
    pub message: String,
}

impl Kind for SidecarRecord {
    const KIND: &'static str = "sidecar";
    const IS_OPTIONAL: bool = true;
}

impl SidecarRecord {
    /// For files that are too large for the state topic. The digests still tell sidecars apart.
    pub fn without_texts(&self) -> Self {
        let mut record = self.clone();
        let files = (record.policies.values_mut()).chain(record.schemas.values_mut());
        files.for_each(|file| file.text = None);
        record
    }

    /// `None` if the texts were left out.
    pub fn policy_texts(&self) -> Option<Texts> {
        texts(&self.policies)
    }

    pub fn schema_texts(&self) -> Option<Texts> {
        texts(&self.schemas)
    }
}

fn texts(files: &Files) -> Option<Texts> {
    let text = |(name, file): (&String, &File)| Some((name.clone(), file.text.clone()?));
    files.iter().map(text).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutsideRegistry {
    /// With no user, password, query or fragment.
    pub url: String,
    /// Whether the sidecar's URL has any of those.
    pub needs_login: bool,
}

/// Each file's name and text.
pub type Texts = Vec<(String, String)>;

/// By name.
pub type Files = BTreeMap<String, File>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    /// Equal for files that differ only in comments, white space or the order of keys.
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl File {
    pub fn toml(text: &str) -> Self {
        Self::new(text, |text| toml::from_str(text).ok())
    }

    pub fn json(text: &str) -> Self {
        Self::new(text, |text| serde_json::from_str(text).ok())
    }

    fn new(text: &str, parse: impl Fn(&str) -> Option<Value>) -> Self {
        let mut meaning = parse(text.trim_start_matches('\u{feff}')).unwrap_or_else(|| text.into());
        meaning.sort_all_objects();
        let digest = blake3::hash(meaning.to_string().as_bytes());
        Self {
            digest: hex::encode(&digest.as_bytes()[..8]),
            text: Some(text.to_owned()),
        }
    }
}

/// A sidecar's answer to a [`HeartbeatRequest`], or the news that it has stopped.
#[derive(Default, Serialize, Deserialize)]
pub struct Heartbeat {
    pub running: bool,
    /// Why it is not ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_ready: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<GroupMembers>,
}

impl Kind for Heartbeat {
    const KIND: &'static str = "heartbeat";
    const IS_OPTIONAL: bool = true;
}

/// Asks every running sidecar for a [`Heartbeat`].
#[derive(Default, Serialize, Deserialize)]
pub struct HeartbeatRequest {
    /// Whether someone looks at the pipeline, and so wants each sidecar's [`Traffic`] too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub traffic: bool,
}

impl HeartbeatRequest {
    pub const KEY: &[u8] = b"heartbeat-request/all";
}

impl Kind for HeartbeatRequest {
    const KIND: &'static str = "heartbeat-request";
    const IS_OPTIONAL: bool = true;
}

/// What a sidecar has counted since it started.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub topics: BTreeMap<String, TopicTraffic>,
    /// How many topics the record had no room for. They are those that have been idle longest.
    pub left_out: usize,
}

impl Kind for Traffic {
    const KIND: &'static str = "traffic";
    const IS_OPTIONAL: bool = true;
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicTraffic {
    /// Delivered, adapted, dead-lettered, observed and blocked.
    pub totals: [u64; 5],
    pub last_ms: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flowing_since_ms: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_since_ms: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_dead_letter_ms: Option<i64>,
    /// The records delivered and refused in each five seconds, up to those that hold `last_ms`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<[u32; 2]>,
}

/// A sidecar's offer to send the pipeline's messages. The running one that offered first does.
#[derive(Serialize, Deserialize)]
pub struct Sender {}

impl Kind for Sender {
    const KIND: &'static str = "sender";
    const IS_OPTIONAL: bool = true;
}

/// The policy files as the audit trail last told of them. It outlives the sidecars, so that an
/// edit made while all were stopped is found too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AuditedFiles {
    pub files: BTreeMap<String, AuditedFile>,
    /// The id of the act that last removed a file.
    pub last_removal: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditedFile {
    #[serde(flatten)]
    pub file: File,
    /// The id of the act that made it so.
    pub act: String,
    /// The digests that it had before, newest first.
    pub earlier: Vec<String>,
}

impl AuditedFiles {
    pub const KEY: &[u8] = b"policy-files/all";
}

impl Kind for AuditedFiles {
    const KIND: &'static str = "policy-files";
    const IS_OPTIONAL: bool = true;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::state::check_optional;

    const STORED: &str = r#"{"version":1,"optional":true,"host":"connect-0","listen":"127.0.0.1:9192","release":"0.1.0","state_topic":"s","dead_letter_topic":"d","registry":{"url":"http://registry:8081/","needs_login":false},"has_store":false,"max_message_bytes":null,"chunk_bytes":1048576,"policies":{"shop.toml":{"digest":"0123456789abcdef","text":"topics = [\"shop.*\"]"}},"schemas":{}}"#;

    #[test]
    fn the_stored_format_does_not_change() {
        let record = SidecarRecord::decode(STORED.as_bytes()).unwrap();
        assert_eq!(record.encode().value, STORED.as_bytes());
        let meaning = blake3::hash(br#"{"mode":"block","topics":["a"]}"#);
        let file = File::toml("topics = [\"a\"]\nmode = \"block\"");
        assert_eq!(file.digest, meaning.to_hex()[..16]);
    }

    #[test]
    fn a_release_that_does_not_know_these_records_passes_over_them() {
        for record in [
            SidecarRecord::default().encode(),
            Heartbeat::default().encode(),
            HeartbeatRequest::default().encode(),
            Traffic::default().encode(),
            Sender {}.encode(),
            AuditedFiles::default().encode(),
        ] {
            assert!(check_optional(record.kind, &record.value).is_ok());
        }
    }

    #[test]
    fn a_file_from_another_editor_has_the_same_digest() {
        let digest = |text| File::toml(text).digest;
        let plain = digest("topics = [\"a\"]\nmode = \"block\"\n");
        let saved = "\u{feff}# Ours\r\nmode='block'\r\n\r\ntopics = [ \"a\" ]\r\n";
        assert_eq!(digest(saved), plain);
        assert_ne!(digest("topics = [\"a\"]\nmode = \"observe\"\n"), plain);
    }
}
