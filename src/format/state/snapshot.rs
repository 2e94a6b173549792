//! A snapshot: what the records of the state topic add up to at one offset, and the records that
//! carry it there.
//!
//! A `snapshot-begin` record fixes the offset. The snapshot's JSON follows in parts, between other
//! writers' records, and counts once its `snapshot-end` is there.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::Kind;
use super::permits::Permit;
use super::registry::{CompatibilityOverride, Level, Mode, Quarantine, StoredSchema, SubjectUsed};
use super::sidecar::SidecarId;
use crate::cdc::{Origin, SourceInfo};
use crate::policy::{Revision, Side};
use crate::schema::{Definition, Fingerprint};

#[derive(Serialize, Deserialize)]
pub struct SnapshotBegin {
    pub id: Uuid,
}

#[derive(Serialize, Deserialize)]
pub struct SnapshotPart {
    pub id: Uuid,
    pub index: usize,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub struct SnapshotEnd {
    pub id: Uuid,
    /// Of the parts' texts together.
    pub bytes: usize,
    pub checksum: String,
    /// The snapshot's. A reader that had another at `snapshot-begin` has missed a record.
    pub digest: Digest,
}

impl Kind for SnapshotBegin {
    const KIND: &'static str = "snapshot-begin";
    const IS_OPTIONAL: bool = true;
}

impl Kind for SnapshotPart {
    const KIND: &'static str = "snapshot-part";
    const IS_OPTIONAL: bool = true;
}

/// It is not optional, since the records that it stands for are removed after it.
impl Kind for SnapshotEnd {
    const KIND: &'static str = "snapshot-end";
}

pub const KINDS: [&str; 3] = [SnapshotBegin::KIND, SnapshotPart::KIND, SnapshotEnd::KIND];

/// Stands for the keys of all the records that have been folded, in their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest(Uuid);

impl Digest {
    pub fn add(&mut self, key: &[u8]) {
        let hash = xxhash_rust::xxh3::xxh3_128(&[self.0.as_bytes(), key].concat());
        self.0 = Uuid::from_u128(hash);
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub digest: Digest,
    pub baselines: BaselinesSnapshot,
    /// Those in force and their history, oldest first.
    pub policies: Vec<Timed<Revision>>,
    pub policy_revision: u64,
    pub registry: CatalogSnapshot,
    pub holds: BTreeMap<String, HoldsSnapshot>,
    pub quarantines: Vec<Held>,
    pub released: Vec<Quarantine>,
    /// Open ones, and those that have just ended.
    pub lifts: Vec<Timed<CompatibilityOverride>>,
    pub subjects: Vec<SubjectUsed>,
    pub ports: Vec<i32>,
    pub has_store: bool,
    /// Where its `snapshot-begin` was written. Null if `replaceable` is to be read from the topic.
    pub offset: Option<i64>,
    /// The last record of each key that is written again and again. These stay in the topic too.
    pub replaceable: Vec<RecordCopy>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Timed<T> {
    pub at_ms: i64,
    pub record: T,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RecordCopy {
    pub offset: i64,
    pub at_ms: i64,
    pub key: String,
    pub value: Value,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BaselinesSnapshot {
    /// Everything below names a schema by its place here.
    pub schemas: Vec<Definition>,
    pub topics: BTreeMap<String, TopicSnapshot>,
    pub opened: u64,
    /// Ids of changes, each with its topic.
    pub approved: Vec<(String, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TopicSnapshot {
    pub baselines: Vec<HistorySnapshot>,
    pub changes: Vec<ChangeSnapshot>,
    pub permits: Vec<Permit>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HistorySnapshot {
    pub side: Side,
    pub record_type: String,
    pub revision: u64,
    pub baseline: AcceptedSnapshot,
    pub others: Vec<AcceptedSnapshot>,
    pub tables: Vec<TableSnapshot>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AcceptedSnapshot {
    pub schema: SchemaOrFingerprint,
    pub revision: u64,
    pub by_operator: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SchemaOrFingerprint {
    Schema(usize),
    Fingerprint(Fingerprint),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TableSnapshot {
    pub origin: Origin,
    pub revision: u64,
    pub schemas: Vec<TableSchemaSnapshot>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TableSchemaSnapshot {
    pub schema: usize,
    pub revision: u64,
    pub source: SourceInfo,
    pub is_from_snapshot: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ChangeSnapshot {
    pub id: String,
    pub side: Side,
    pub record_type: String,
    pub schema: Definition,
    pub first_seen_ms: i64,
    pub registry_refused: Option<String>,
    pub is_rejected: bool,
    pub released_by: Option<String>,
    pub permit: Option<Permit>,
    pub open_permits: Vec<String>,
    pub earlier: Vec<String>,
    pub opened_against: Option<usize>,
    pub opened_at: u64,
    pub source: Option<SourceInfo>,
    pub is_placed: bool,
    pub is_from_snapshot: bool,
    pub place_in_line: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CatalogSnapshot {
    pub revision: u64,
    pub is_outside: bool,
    pub last_id: i32,
    pub first_free_id: i32,
    pub schemas: BTreeMap<i32, StoredSchema>,
    pub subjects: BTreeMap<String, Vec<Version>>,
    /// A subject of null means the whole registry.
    pub levels: Vec<(Option<String>, Level)>,
    pub modes: Vec<(Option<String>, Mode)>,
}

/// One version of a subject in the built-in registry.
#[derive(Copy, Clone, Serialize, Deserialize)]
pub struct Version {
    pub number: i32,
    pub id: i32,
    pub is_deleted: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HoldsSnapshot {
    pub partitions: BTreeMap<i32, i64>,
    pub revision: u64,
    pub pause: Option<PauseSnapshot>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PauseSnapshot {
    pub id: String,
    pub is_open: bool,
    pub reported: BTreeSet<SidecarId>,
}

/// A schema in quarantine.
#[derive(Clone, Serialize, Deserialize)]
pub struct Held {
    pub quarantine: Quarantine,
    pub fingerprint: Fingerprint,
    pub weight_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum BadSnapshot {
    #[error("some of its parts are missing or changed")]
    Incomplete,
    #[error("its JSON cannot be read: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it names a schema that it does not hold")]
    NoSchema,
    #[error("it has a table with no schema, or a subject with no version")]
    Empty,
}

fn checksum(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_string()
}

impl Snapshot {
    /// The keys and values of its records after `snapshot-begin`. Escaping can double `part_bytes`.
    pub fn records(&self, id: Uuid, part_bytes: usize) -> Vec<(Vec<u8>, Vec<u8>)> {
        let text = serde_json::to_string(self).expect("its maps have text or numbers for keys");
        let (mut records, mut rest) = (Vec::new(), text.as_str());
        while !rest.is_empty() {
            let (index, part) = (records.len(), &rest[..rest.ceil_char_boundary(part_bytes)]);
            rest = &rest[part.len()..];
            let text = part.to_owned();
            let key = format!("{}/{id}/{index}", SnapshotPart::KIND);
            records.push((key.into(), SnapshotPart { id, index, text }.encode().value));
        }
        let end = SnapshotEnd {
            id,
            bytes: text.len(),
            checksum: checksum(&text),
            digest: self.digest,
        };
        let end = end.encode();
        records.push((end.key(id), end.value));
        records
    }

    /// `parts` are by their index.
    pub fn join(parts: BTreeMap<usize, String>, end: &SnapshotEnd) -> Result<Self, BadSnapshot> {
        let text = String::from_iter(parts.into_values());
        match checksum(&text) == end.checksum {
            true => Ok(serde_json::from_str(&text)?),
            false => Err(BadSnapshot::Incomplete),
        }
    }
}
