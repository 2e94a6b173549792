//! Pending changes as an operator sees and decides them.
//!
//! An approval first registers the schema under its real subject and only then moves the baseline,
//! so no consumer meets a record whose version it cannot look up. Each step can be repeated, and an
//! approval that was cut short is finished by approving again.
//!
//! An approval after the backlog leaves that last step to [`Replay::release`].
//!
//! [`Replay::release`]: super::replay::Replay::release

use serde::Serialize;
use utoipa::ToSchema;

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

#[derive(Debug, Serialize)]
pub struct Approval {
    #[serde(flatten)]
    pub change: Change,
    pub registered: Vec<Registration>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Registration {
    pub subject: String,
    pub id: u32,
}

/// When an approval lets live events pass.
#[derive(Clone, Copy, PartialEq)]
pub enum Opens {
    /// Ahead of those that are held.
    AtOnce,
    AfterBacklog,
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
        let is_wanted = |pending: &Pending| topic.is_none_or(|topic| pending.topic == topic);
        self.each(is_wanted, |of_topic, it| self.describe(of_topic, it))
    }

    /// The changes that wait for a decision, oldest first, without the work of describing them.
    pub fn waiting(&self) -> Vec<Waiting> {
        let outline = |of_topic: &TopicBaselines, pending: &Pending| Waiting {
            id: pending.id.clone(),
            topic: pending.topic.clone(),
            since_ms: pending.first_seen_ms,
            is_adapting: (self.obstacles(of_topic, pending)).is_some_and(|it| it.is_empty()),
        };
        self.each(|it| !it.is_rejected, outline)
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

    /// `None` unless the policy asks for the change to be adapted.
    fn obstacles(&self, baselines: &TopicBaselines, pending: &Pending) -> Option<Vec<Obstacle>> {
        let policy = self.policies.in_force.read().governing(&pending.topic)?;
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
        let (obstacles, counts) = (
            self.obstacles(baselines, pending),
            self.state.event_counts(&pending.id),
        );
        let quarantines = self.state.quarantines();
        let quarantines = quarantines.of(&pending.topic, pending.side, pending.fingerprint);
        Change {
            id: pending.id.clone(),
            status: match pending.is_rejected {
                true => Status::Rejected,
                false => Status::Waiting,
            },
            releasing: pending.released_by.is_some(),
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
            quarantines: quarantines.cloned().collect(),
        }
    }

    /// Takes a change off the waiting list. Its events are refused from then on, and it can still be approved.
    pub async fn reject(&self, id: &str, by: &str) -> Result<Change, ChangeError> {
        let (_, pending) = self.find(id)?;
        if pending.released_by.is_some() {
            return Err(ChangeError::Releasing(printable(id, 64)));
        }
        self.state.append_with_timeout(&pending.reject(by)).await?;
        self.get(id)
    }

    /// The one topic of these changes, of which any may be approved already. `None` for no change.
    pub fn topic_of(&self, ids: &[String]) -> Result<Option<String>, ChangeError> {
        let mut common = None;
        for id in ids {
            let topic = match self.find(id) {
                Ok((_, pending)) => pending.topic,
                Err(ChangeError::AlreadyApproved { topic, .. }) => topic,
                Err(error) => return Err(error),
            };
            let first = common.get_or_insert_with(|| topic.clone());
            if *first != topic {
                let (id, topic) = (printable(id, 64), printable(first, 249));
                return Err(ChangeError::OtherTopic { id, topic });
            }
        }
        Ok(common)
    }

    pub async fn approve(&self, id: &str, by: &str) -> Result<Approval, ChangeError> {
        self.approve_one(id, by, Opens::AtOnce).await
    }

    /// Approves these changes, oldest first, but for those that are approved already. Returns the
    /// approvals that were made, also if an error ended them.
    pub async fn approve_all(
        &self,
        ids: &[String],
        by: &str,
        opens: Opens,
    ) -> (Vec<Approval>, Result<(), ChangeError>) {
        let in_order: Vec<_> = {
            let baselines = self.state.baselines();
            let pending = baselines.pending_changes().into_iter();
            let chosen = pending.filter(|it| ids.contains(&it.id));
            chosen.map(|it| it.id.clone()).collect()
        };
        let mut approvals = Vec::new();
        for id in in_order {
            match self.approve_one(&id, by, opens).await {
                Ok(approval) => approvals.push(approval),
                Err(ChangeError::AlreadyApproved { .. }) => {}
                Err(error) => return (approvals, Err(error)),
            }
        }
        (approvals, Ok(()))
    }

    /// Refuses to overtake a waiting change of the same baseline, whose approval would then move
    /// the baseline back.
    async fn approve_one(&self, id: &str, by: &str, opens: Opens) -> Result<Approval, ChangeError> {
        self.state.check_understood()?;
        let (baselines, pending) = self.find(id)?;
        check_order(&baselines, &pending, opens)?;
        let mut change = self.describe(&baselines, &pending);
        let (mut registered, mut warnings) = (Vec::new(), Vec::new());
        for quarantine in &change.quarantines {
            let subject = printable(&quarantine.subject, 300);
            let unregistered = |source| ChangeError::Unregistered {
                id: change.id.clone(),
                subject: subject.clone(),
                source,
            };
            let registration = Registration {
                id: (self.registry.release(quarantine).await).map_err(unregistered)?,
                subject: quarantine.subject.clone(),
            };
            if registration.id != quarantine.id {
                warnings.push(format!(
                    "The schema has id {} under `{subject}`, but producers write its quarantined id \
                     {} until they restart. Those records pass; keep the quarantine subject for them.",
                    registration.id, quarantine.id
                ));
            }
            registered.push(registration);
        }
        let (record, status) = match opens {
            Opens::AtOnce => (pending.approve(by), Status::Approved),
            Opens::AfterBacklog => (pending.approve_after_backlog(by), Status::Waiting),
        };
        self.state.append_with_timeout(&record).await?;
        if pending.changes_key() {
            let warning = "Rows get new keys from here on. Their old keys stay on the topic, and \
                           compaction will not remove them.";
            warnings.push(warning.to_owned());
        }
        change.adapting &= opens == Opens::AfterBacklog;
        (change.status, change.releasing) = (status, opens == Opens::AfterBacklog);
        Ok(Approval {
            change,
            registered,
            warnings,
        })
    }
}

fn check_order(
    baselines: &TopicBaselines,
    change: &Pending,
    opens: Opens,
) -> Result<(), ChangeError> {
    let mut before = baselines
        .pending()
        .iter()
        .take_while(|it| it.id != change.id);
    let is_of_same_baseline =
        |it: &Pending| it.side == change.side && it.record_type == change.record_type;
    // A release opens its changes in their order.
    let is_decided =
        |it: &Pending| it.is_rejected || it.released_by.is_some() && opens == Opens::AfterBacklog;
    match before.find(|it| !is_decided(it) && is_of_same_baseline(it)) {
        Some(earlier) => Err(ChangeError::OutOfOrder {
            id: printable(&change.id, 64),
            earlier: printable(&earlier.id, 64),
        }),
        None => Ok(()),
    }
}
