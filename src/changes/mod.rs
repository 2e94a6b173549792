//! Pending changes as an operator sees and decides them.
//!
//! An approval first registers the schema under its real subject and only then moves the baseline,
//! so no consumer meets a record whose version it cannot look up. Each step can be repeated, and an
//! approval that was cut short is finished by approving again.

mod waiting;

use std::time::{Duration, UNIX_EPOCH};

use axum::http::Method;
use serde::{Deserialize, Serialize};

pub use self::waiting::waiting_events;
use crate::broker::ClusterError;
use crate::gate::{Admission, Claim, Gate, Ledger, Pending, Side};
use crate::policy::{Evolution, Policy};
use crate::registry::{Call, Registry, RegistryError};
use crate::schema::{Format, Schema, printable};
use crate::state::catalog::Document;
use crate::state::{Quarantine, State, StateError};

/// The end of the year 9999, past which RFC 3339 has no form.
const LAST_MS: i64 = 253_402_300_799_000;

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(
        "there is no pending change `{0}`; `headgate changes list --all` shows those there are"
    )]
    NotFound(String),
    #[error("change {0} is already approved")]
    AlreadyApproved(String),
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
    #[error("the dead letters cannot be read")]
    DeadLetters(#[from] ClusterError),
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
    pub topic: String,
    pub side: Side,
    /// Only on a topic with several record types.
    pub record_type: Option<String>,
    pub format: Format,
    /// RFC 3339, in UTC.
    pub since: String,
    /// From today's baseline, gravest first.
    pub differences: Vec<String>,
    pub quarantines: Vec<Quarantine>,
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

/// Sees the state as far as it has been read; `State::refresh` brings that up to date.
#[derive(Copy, Clone)]
pub struct Changes<'a> {
    pub state: &'a State,
    pub registry: &'a Registry,
    pub gate: &'a Gate,
}

impl Changes<'_> {
    /// The waiting and the rejected changes of one topic or of all, in order of arrival.
    pub fn list(&self, topic: Option<&str>) -> Vec<Change> {
        let ledger = self.state.ledger();
        let all = ledger.pending_changes().into_iter();
        all.filter(|pending| topic.is_none_or(|topic| pending.topic == topic))
            .map(|pending| self.describe(&ledger, pending))
            .collect()
    }

    pub fn get(&self, id: &str) -> Result<Change, ChangeError> {
        let ledger = self.state.ledger();
        Ok(self.describe(&ledger, find(&ledger, id)?))
    }

    fn describe(&self, ledger: &Ledger, pending: &Pending) -> Change {
        let since = Duration::from_millis(pending.first_seen_ms.clamp(0, LAST_MS) as u64);
        let differences = self.gate.describe(ledger, pending);
        let quarantines = self.state.quarantines();
        let quarantines = quarantines.of(&pending.topic, pending.side, pending.fingerprint);
        Change {
            id: pending.id.clone(),
            status: match pending.is_rejected {
                true => Status::Rejected,
                false => Status::Waiting,
            },
            topic: pending.topic.clone(),
            side: pending.side,
            record_type: Some(pending.record_type.clone()).filter(|name| !name.is_empty()),
            format: pending.definition.format,
            since: humantime::format_rfc3339_seconds(UNIX_EPOCH + since).to_string(),
            differences,
            quarantines: quarantines.cloned().collect(),
        }
    }

    /// Takes a change off the waiting list. Its events stay refused, and it can still be approved.
    pub async fn reject(&self, id: &str, by: &str) -> Result<Change, ChangeError> {
        let claim = find(&self.state.ledger(), id)?.reject(by);
        self.state.settle(&claim).await?;
        self.get(id)
    }

    /// Refuses to overtake a waiting change of the same baseline, whose approval would then move
    /// the baseline back.
    pub async fn approve(&self, id: &str, by: &str) -> Result<Approval, ChangeError> {
        let (mut change, claim, changes_key) = {
            let ledger = self.state.ledger();
            let pending = find(&ledger, id)?;
            check_order(&ledger, pending)?;
            (
                self.describe(&ledger, pending),
                pending.approve(by),
                pending.changes_key(),
            )
        };
        let (mut registered, mut warnings) = (Vec::new(), Vec::new());
        for quarantine in &change.quarantines {
            let subject = printable(&quarantine.subject, 300);
            let unregistered = |source| ChangeError::Unregistered {
                id: change.id.clone(),
                subject: subject.clone(),
                source,
            };
            let registration = self.register(quarantine).await.map_err(unregistered)?;
            self.state.settle(&quarantine.release()).await?;
            if registration.id != quarantine.id {
                warnings.push(format!(
                    "The schema has id {} under `{subject}`, but producers write its quarantined id \
                     {} until they restart. Those records pass; keep the quarantine subject for them.",
                    registration.id, quarantine.id
                ));
            }
            registered.push(registration);
        }
        self.state.settle(&claim).await?;
        if changes_key {
            let warning = "Rows get new keys from here on. Their old keys stay on the topic, and \
                           compaction will not remove them.";
            warnings.push(warning.to_owned());
        }
        change.status = Status::Approved;
        Ok(Approval {
            change,
            registered,
            warnings,
        })
    }

    async fn register(&self, quarantine: &Quarantine) -> Result<Registration, RegistryError> {
        #[derive(Deserialize)]
        struct Registered {
            id: u32,
        }
        let (registry, subject) = (self.registry, quarantine.subject.clone());
        let fetch = Call::get(&["subjects", &quarantine.quarantine_subject, "versions", "1"]);
        let fetch = fetch.with("deleted", "true");
        let document: Document = registry.call(&fetch).await?.read(&fetch)?;
        let call = Call::new(Method::POST, &["subjects", &subject, "versions"]).sending(&document);
        let Registered { id } = registry.force(&subject, &call).await?.read(&call)?;
        Ok(Registration { subject, id })
    }
}

fn find<'a>(ledger: &'a Ledger, id: &str) -> Result<&'a Pending, ChangeError> {
    let found = ledger.pending_changes().into_iter().find(|it| it.id == id);
    found.ok_or_else(|| match ledger.was_approved(id) {
        true => ChangeError::AlreadyApproved(printable(id, 64)),
        false => ChangeError::NotFound(printable(id, 64)),
    })
}

fn check_order(ledger: &Ledger, change: &Pending) -> Result<(), ChangeError> {
    fn baseline(it: &Pending) -> (&str, Side, &str) {
        (&it.topic, it.side, &it.record_type)
    }
    let all = ledger.pending_changes().into_iter();
    let mut before = all.take_while(|it| it.id != change.id);
    match before.find(|it| !it.is_rejected && baseline(it) == baseline(change)) {
        Some(earlier) => Err(ChangeError::OutOfOrder {
            id: printable(&change.id, 64),
            earlier: printable(&earlier.id, 64),
        }),
        None => Ok(()),
    }
}

/// The claim that opens a pending change for a schema that was quarantined under a record type's
/// name, now that a record shows its topic and side.
pub fn hold(
    (state, gate, ledger): (&State, &Gate, &Ledger),
    topic: &str,
    policy: &Policy,
    side: Side,
    schema: &Schema,
) -> Option<Claim> {
    let reason = {
        let quarantines = state.quarantines();
        let mut holding = quarantines.of(topic, side, schema.fingerprint());
        holding.find(|it| it.side.is_none())?.reason.clone()
    };
    // The topic may have had the schema all along, through a subject of its own.
    let admission = gate.judge_schema(topic, policy, ledger, side, schema);
    if policy.evolution != Evolution::None && admission == (Admission::Accepted { baseline: None })
    {
        return None;
    }
    gate.refused_by_registry(topic, policy, ledger, side, schema, &reason)
}
