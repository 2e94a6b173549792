//! Records that exist for the audit trail alone.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Kind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    PolicyStored,
    PolicyRolledBack,
    PolicyDeleted,
    PolicyFileAdded,
    PolicyFileEdited,
    PolicyFileRemoved,
    /// Approved after its backlog. `change-approved` follows when the topic is opened.
    ReleaseBegun,
    ChangeApproved,
    ChangeRejected,
    /// `change-approved` follows, with the permit's id, when it is used.
    PermitGiven,
    PermitWithdrawn,
    DeadLettersReplayed,
    DeadLettersDiscarded,
    DeadLettersErased,
    DeadLettersTrimmed,
    BaselinesSeeded,
    BaselinesForgotten,
    StateImported,
    LossAccepted,
    /// The built-in registry's schemas, to an outside one.
    SchemasMoved,
    VerificationForgotten,
    /// An act that only a later release has a name for.
    #[default]
    #[serde(other)]
    Other,
}

/// An act that has no record of its own. It holds no row data. Records with the same key tell of
/// one act.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Act {
    pub action: Action,
    pub by: String,
    /// A name, or the pattern that was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The topics that it touched, where `topic` does not name them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// The pending changes that it touched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// What changed, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub what: Option<String>,
    /// A policy's text until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// How many events or dead letters it touched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// A job has one record from its start, and one from its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobStep>,
}

impl Act {
    pub fn new(action: Action, by: &str) -> Self {
        Self {
            action,
            by: by.to_owned(),
            ..Self::default()
        }
    }
}

impl Kind for Act {
    const KIND: &'static str = "act";
    const IS_OPTIONAL: bool = true;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStep {
    pub id: String,
    pub state: JobState,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Running,
    Done,
    Cancelled,
    Failed,
    /// Its process was killed, or has not reached Kafka for a while.
    Interrupted,
}
