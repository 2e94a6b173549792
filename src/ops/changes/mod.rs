//! Pending changes as an operator sees them. `decisions` approves and rejects them, and `effects`
//! says beforehand what an approval would do.

mod decisions;
mod effects;

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

pub use self::decisions::{Approval, Decider, Opens};
pub use self::effects::ApprovalEffects;
use super::columns::{self, ColumnChange, Difference};
use crate::clock::Time;
use crate::format::state::registry::Quarantine;
use crate::gate::{Gate, Pending, Side, TopicBaselines};
use crate::policy::Policy;
use crate::registry::{Registry, RegistryError};
use crate::schema::{Format, Obstacle, Schema};
use crate::services::Services;
use crate::state::{LivePolicies, State, StateError};
use crate::text::printable;

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(
        "there is no pending change `{0}`; `headgate changes list --all` shows those there are"
    )]
    NotFound(String),
    #[error("change {id} is already approved")]
    AlreadyApproved { id: String, topic: String },
    #[error(
        "change {0} is approved, and some of its events may be in its topic already; finish its \
         release with `headgate changes approve --replay {0}`"
    )]
    Releasing(String),
    #[error(
        "change {0} cannot be rejected, since its topic's policy now lets its events pass; to \
         refuse them, change the policy first"
    )]
    Allowed(String),
    #[error("a release is of one topic, and change {id} is not on `{topic}`")]
    OtherTopic { id: String, topic: String },
    #[error(
        "change {earlier} came before {id} and still waits; approve or reject it first, or approve \
         the whole topic"
    )]
    OutOfOrder { id: String, earlier: String },
    #[error("change {id} is not approved: its schema cannot be registered under `{subject}`")]
    Unregistered {
        id: String,
        subject: String,
        source: RegistryError,
    },
    #[error(transparent)]
    State(#[from] StateError),
}

#[derive(Copy, Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Waiting,
    Rejected,
    Approved,
}

/// A change for showing. Its serialised form is the output of `--json`.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub id: String,
    pub status: Status,
    /// Whether it is approved after its backlog, and waits only until that is drained.
    pub releasing: bool,
    /// Whether its events would pass now. It then needs no decision, and its dead letters a replay.
    pub allowed: bool,
    /// Whether the policy only observes, and so delivers its events whatever is decided.
    pub observed: bool,
    /// The ids of the earlier changes that must be decided first.
    pub after: Vec<String>,
    /// Whether those of its events that fit are rewritten to the baseline, and flow.
    pub adapting: bool,
    /// Why none is, though the policy asks for it.
    pub not_adapted: Vec<String>,
    /// By all sidecars, under a policy that adapts.
    pub adapted_events: u64,
    pub refused_events: u64,
    pub topic: String,
    pub side: Side,
    /// Only on a topic with several record types.
    pub record_type: Option<String>,
    /// That of the first event that was refused, if it named one.
    pub source_table: Option<String>,
    pub format: Format,
    /// RFC 3339, in UTC.
    pub since: String,
    /// From the schema that it comes after, gravest first.
    pub differences: Vec<String>,
    /// The same in a database's words.
    pub summary: Vec<String>,
    pub quarantines: Vec<Quarantine>,
}

pub struct Waiting {
    pub id: String,
    pub topic: String,
    pub since_ms: i64,
    pub is_adapting: bool,
}

#[derive(Serialize, ToSchema)]
pub struct ChangeColumns {
    /// Every column of the baseline and of the new schema.
    columns: Vec<ColumnChange>,
    /// The differences that belong to no one column.
    other_differences: Vec<Difference>,
    /// The registry's words, if it refused the schema.
    registry_refused: Option<String>,
    /// The new schema.
    schema: String,
}

/// Sees the state as far as it has been read; `State::refresh` brings that up to date.
#[derive(Copy, Clone)]
pub struct Changes<'a> {
    pub state: &'a State,
    pub registry: &'a Registry,
    pub gate: &'a Gate,
    pub policies: &'a LivePolicies,
}

impl<'a> Changes<'a> {
    pub fn of(services: &'a Services) -> Self {
        Self {
            state: &services.state,
            registry: &services.registry,
            gate: &services.gate,
            policies: &services.policies,
        }
    }

    /// The waiting and the rejected changes of one topic or of all, oldest first.
    pub fn list(&self, topic: Option<&str>) -> Vec<Change> {
        self.list_where(|it| topic.is_none_or(|topic| it == topic))
    }

    pub fn list_where(&self, is_wanted_topic: impl Fn(&str) -> bool) -> Vec<Change> {
        let is_wanted = |pending: &Pending| is_wanted_topic(&pending.topic);
        self.each(is_wanted, |of_topic, it| self.describe(of_topic, it))
    }

    /// The changes that wait for a decision, oldest first, without the work of describing them.
    pub fn waiting(&self) -> Vec<Waiting> {
        let outline = |of_topic: &TopicBaselines, pending: &Pending| {
            (!self.is_allowed(of_topic, pending)).then(|| Waiting {
                id: pending.id.clone(),
                topic: pending.topic.clone(),
                since_ms: pending.first_seen_ms,
                is_adapting: (self.obstacles(of_topic, pending)).is_some_and(|it| it.is_empty()),
            })
        };
        let waiting = self.each(|it| !it.is_rejected, outline);
        waiting.into_iter().flatten().collect()
    }

    /// Calls `show` for each wanted change, oldest first, once the state's lock is free again.
    fn each<T>(
        &self,
        is_wanted: impl Fn(&Pending) -> bool,
        show: impl Fn(&TopicBaselines, &Pending) -> T,
    ) -> Vec<T> {
        let found: Vec<_> = {
            let baselines = self.state.baselines();
            let all = baselines.pending_changes().into_iter();
            all.filter(|pending| is_wanted(pending))
                .map(|pending| (baselines.of(&pending.topic), pending.id.clone()))
                .collect()
        };
        let shown = |(of_topic, id): &(TopicBaselines, String)| {
            let pending = of_topic.pending().iter().find(|it| it.id == *id)?;
            Some(show(of_topic, pending))
        };
        found.iter().filter_map(shown).collect()
    }

    fn policy(&self, topic: &str) -> Option<Arc<Policy>> {
        self.policies.in_force.read().governing(topic)
    }

    fn is_allowed(&self, baselines: &TopicBaselines, pending: &Pending) -> bool {
        self.is_allowed_by(self.policy(&pending.topic), baselines, pending)
    }

    /// A change that is being released stays closed to live events until its release has ended.
    fn is_allowed_by(
        &self,
        policy: Option<Arc<Policy>>,
        baselines: &TopicBaselines,
        pending: &Pending,
    ) -> bool {
        pending.released_by.is_none()
            && policy.is_none_or(|policy| self.gate.allows(&policy, baselines, pending))
    }

    /// `None` unless the policy asks for the change to be adapted.
    fn obstacles(&self, baselines: &TopicBaselines, pending: &Pending) -> Option<Vec<Obstacle>> {
        let policy = self.policy(&pending.topic)?;
        self.gate.obstacles_of(&policy, baselines, pending)
    }

    pub fn get(&self, id: &str) -> Result<Change, ChangeError> {
        let (baselines, pending) = self.find(id)?;
        Ok(self.describe(&baselines, &pending))
    }

    /// A change column by column, as `policy` sees it.
    pub fn detail(&self, id: &str, policy: &Policy) -> Result<ChangeColumns, ChangeError> {
        let (baselines, pending) = self.find(id)?;
        let old = baselines.schema_before(&pending);
        let new = Schema::new(pending.definition.clone());
        let (columns, other_differences) =
            columns::compare(old.as_ref(), &new, pending.side, policy);
        Ok(ChangeColumns {
            columns,
            other_differences,
            registry_refused: pending.registry_refused,
            schema: pending.definition.text,
        })
    }

    fn find(&self, id: &str) -> Result<(TopicBaselines, Pending), ChangeError> {
        let baselines = self.state.baselines();
        match baselines
            .pending_changes()
            .into_iter()
            .find(|it| it.id == id)
        {
            Some(pending) => Ok((baselines.of(&pending.topic), pending.clone())),
            None => Err(match baselines.approved_on(id) {
                Some(topic) => ChangeError::AlreadyApproved {
                    id: printable(id, 64),
                    topic: topic.to_owned(),
                },
                None => ChangeError::NotFound(printable(id, 64)),
            }),
        }
    }

    fn describe(&self, baselines: &TopicBaselines, pending: &Pending) -> Change {
        let differences = self.gate.describe(baselines, pending);
        let policy = self.policy(&pending.topic).unwrap_or_default();
        let summary = baselines.schema_before(pending).map(|old| {
            let new = Schema::new(pending.definition.clone());
            columns::summary(
                &old,
                &new,
                &self.gate.changes_of(baselines, pending),
                &policy,
            )
        });
        let allowed = self.is_allowed(baselines, pending);
        let obstacles = self.obstacles(baselines, pending).filter(|_| !allowed);
        let counts = self.state.event_counts(&pending.id);
        let undecided = waiting_before(baselines, pending).filter(|it| it.released_by.is_none());
        let quarantines = self.state.quarantines();
        let quarantines = quarantines.of(&pending.topic, pending.side, pending.fingerprint);
        Change {
            id: pending.id.clone(),
            status: match pending.is_rejected {
                true => Status::Rejected,
                false => Status::Waiting,
            },
            releasing: pending.released_by.is_some(),
            allowed,
            observed: !policy.keeps_records_back(),
            after: undecided.map(|it| it.id.clone()).collect(),
            adapting: obstacles.as_ref().is_some_and(Vec::is_empty),
            not_adapted: obstacles.into_iter().flatten().map(|it| it.what).collect(),
            adapted_events: counts.adapted,
            refused_events: counts.refused,
            topic: pending.topic.clone(),
            side: pending.side,
            record_type: Some(pending.record_type.clone()).filter(|name| !name.is_empty()),
            source_table: pending.origin().map(|it| it.to_string()),
            format: pending.definition.format,
            since: Time(pending.first_seen_ms).in_whole_seconds(),
            differences,
            summary: summary.unwrap_or_default(),
            quarantines: quarantines.cloned().collect(),
        }
    }
}

/// The changes of the same baseline that come before this one, and that nobody has rejected.
fn waiting_before<'a>(
    baselines: &'a TopicBaselines,
    change: &'a Pending,
) -> impl Iterator<Item = &'a Pending> {
    let before = baselines.pending().iter();
    (before.take_while(|it| it.id != change.id)).filter(|it| {
        !it.is_rejected && it.side == change.side && it.record_type == change.record_type
    })
}
