//! The records that baselines and pending changes are folded from.

use serde::{Deserialize, Serialize};

use super::Kind;
use crate::policy::Side;
use crate::schema::Definition;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Moves a topic's baselines: all of them, or none if another record got to one first.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    pub topic: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source_ts_ms: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: bool,
    pub moves: Vec<Move>,
}

#[derive(Serialize, Deserialize)]
pub struct Move {
    pub side: Side,
    #[serde(default, skip_serializing_if = "is_default")]
    pub record_type: String,
    /// How often this baseline had changed when the record was made.
    pub revision: u64,
    /// Adds what was learned to the current baseline, instead of succeeding it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refines: bool,
    pub schema: Definition,
}

/// Opens a pending change for a refused schema.
#[derive(Serialize, Deserialize)]
pub struct ChangeOpened {
    pub id: String,
    pub topic: String,
    pub side: Side,
    #[serde(default, skip_serializing_if = "is_default")]
    pub record_type: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source_ts_ms: Option<i64>,
    /// What the registry said, if the refusal is the registry's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registry_refused: Option<String>,
    pub schema: Definition,
}

/// An operator's answer to a pending change.
#[derive(Serialize, Deserialize)]
pub struct Decision {
    pub id: String,
    pub topic: String,
    pub approved: bool,
    pub by: String,
}

/// An approval that a replay acts on at once, and sidecars only once its `decision` follows.
#[derive(Serialize, Deserialize)]
pub struct AfterBacklog {
    pub id: String,
    pub topic: String,
    pub by: String,
}

impl Kind for AfterBacklog {
    const KIND: &'static str = "after-backlog";
    const IS_OPTIONAL: bool = true;
}

impl Kind for Baseline {
    const KIND: &'static str = "baseline";
}

impl Kind for ChangeOpened {
    const KIND: &'static str = "change";
}

impl Kind for Decision {
    const KIND: &'static str = "decision";
}
