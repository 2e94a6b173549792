//! The record of a replay, a release or a discard: what was asked for, and how far it has come.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Kind;
use super::acts::JobState;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobKind {
    Replay,
    Discard,
    Release,
}

/// It holds no row data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: String,
    pub kind: JobKind,
    pub state: JobState,
    /// Otherwise the admin API began it.
    pub is_command: bool,
    pub is_dry_run: bool,
    pub is_forced: bool,
    pub is_correction: bool,
    pub by: String,
    pub why: Option<String>,
    pub select: Selected,
    pub started_ms: i64,
    pub ended_ms: Option<i64>,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    /// The topics and the pending changes of the letters that it took.
    pub topics: Vec<String>,
    pub changes: Vec<String>,
    pub tally: Tally,
}

/// The filters that were given. A key is row data, so it is only said that there was one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selected {
    pub topics: Vec<String>,
    pub rule: Option<String>,
    pub change: Option<String>,
    pub has_key: bool,
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
    pub ids: Vec<String>,
    pub bound: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub total: u64,
    pub done: u64,
    pub replayed: u64,
    pub rewritten: u64,
    pub discarded: u64,
    pub skipped: u64,
    /// Of `skipped`, those that a truncate came after.
    pub outranked: u64,
    /// How many letters were left waiting, of which `left` may describe only some.
    pub left_count: u64,
    pub left: Vec<LeftLetters>,
    pub released: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeftLetters {
    pub topic: String,
    pub cause: String,
    pub count: u64,
    pub reason: String,
    /// All of theirs, or none.
    pub ids: Vec<String>,
}

impl JobRecord {
    /// Each report takes the place of the one before.
    pub fn key(id: &str) -> Vec<u8> {
        format!("{}/{id}", Self::KIND).into_bytes()
    }
}

impl Kind for JobRecord {
    const KIND: &'static str = "job";
    const IS_OPTIONAL: bool = true;
}

/// Asks whoever runs a job to stop it.
#[derive(Serialize, Deserialize)]
pub struct JobCancelled {
    pub by: String,
}

impl JobCancelled {
    pub fn key(id: &str) -> Vec<u8> {
        format!("{}/{id}", Self::KIND).into_bytes()
    }
}

impl Kind for JobCancelled {
    const KIND: &'static str = "job-cancel";
    const IS_OPTIONAL: bool = true;
}
