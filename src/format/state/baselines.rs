//! The records that baselines and pending changes are folded from.

use serde::{Deserialize, Serialize};

use super::Kind;
use crate::cdc::SourceInfo;
use crate::policy::Side;
use crate::schema::Definition;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The event that showed a schema. A registration has none.
#[derive(Default, Serialize, Deserialize)]
pub struct FirstEvent {
    #[serde(default, skip_serializing_if = "is_default")]
    pub source_ts_ms: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: bool,
    /// Only for an event with a position or a time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<SourceInfo>,
}

impl FirstEvent {
    /// Earlier releases wrote only the time.
    pub fn source(&self) -> Option<SourceInfo> {
        (self.source.clone()).or_else(|| self.source_ts_ms.map(SourceInfo::at))
    }
}

/// Accepts the schemas of one event: all of them, or none if another record got to one first.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    pub topic: String,
    #[serde(flatten)]
    pub event: FirstEvent,
    /// These become the baselines.
    pub moves: Vec<Move>,
    /// These are accepted for the event's table, and leave the baselines as they are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub table_moves: Vec<Move>,
}

impl Baseline {
    pub fn of(topic: &str, event: FirstEvent) -> Self {
        Self {
            topic: topic.to_owned(),
            event,
            moves: Vec::new(),
            table_moves: Vec::new(),
        }
    }
}

/// Where a schema goes among those of the event's table.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TablePlace {
    /// How many schemas the table had been given when the record was made.
    pub revision: u64,
    /// How many of them come after this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub later: usize,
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub table: Option<TablePlace>,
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
    /// The baseline's, where the schema was compared with a table's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<u64>,
    #[serde(flatten)]
    pub event: FirstEvent,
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
    /// The id of the permit that approved it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub permit: Option<String>,
    #[serde(flatten)]
    pub facts: DecisionFacts,
}

/// What was decided on, for the audit trail. The fold reads none of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DecisionFacts {
    /// Gravest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub differences: Vec<String>,
    /// The change's dead letters that waited, if they could be counted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_events: Option<u64>,
}

/// An approval that a replay acts on at once, and sidecars only once its `decision` follows.
#[derive(Serialize, Deserialize)]
pub struct AfterBacklog {
    pub id: String,
    pub topic: String,
    pub by: String,
    #[serde(flatten)]
    pub facts: DecisionFacts,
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
