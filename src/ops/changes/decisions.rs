//! Approving and rejecting pending changes.
//!
//! An approval first registers the schema under its real subject and only then moves the baseline,
//! so no consumer meets a record whose version it cannot look up. Each step can be repeated, and an
//! approval that was cut short is finished by approving again.
//!
//! An approval after the backlog leaves that last step to [`Replay::release`].
//!
//! [`Replay::release`]: crate::ops::replay::Replay::release

use serde::Serialize;

use super::{Change, ChangeError, Changes, Status, waiting_before};
use crate::format::state::baselines::DecisionFacts;
use crate::gate::{Pending, TopicBaselines};
use crate::ops::dead_letters::Group;
use crate::text::printable;

/// Of a change's differences, in the record of its decision.
const MAX_RECORDED: usize = 20;

pub(super) const NEW_KEYS: &str = "Rows get new keys from here on. Their old keys stay on the \
                                   topic, and compaction will not remove them.";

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

/// Who decides, and the dead letters that waited then, if they were counted.
#[derive(Clone, Copy)]
pub struct Decider<'a> {
    pub by: &'a str,
    pub waiting: Option<&'a [Group]>,
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Decider<'a> {
    fn from(by: &'a T) -> Self {
        let by = by.as_ref();
        Self { by, waiting: None }
    }
}

impl Decider<'_> {
    fn facts(&self, change: &Change) -> DecisionFacts {
        let recorded = change.summary.iter().take(MAX_RECORDED);
        let mut differences = Vec::from_iter(recorded.map(|it| printable(it, 300)));
        if let more @ 1.. = change.summary.len() - differences.len() {
            differences.push(format!("and {more} more"));
        }
        DecisionFacts {
            differences,
            waiting_events: self.waiting.map(|groups| change.events_among(groups)),
        }
    }
}

impl Change {
    /// How many of these dead letters were refused for it.
    pub fn events_among(&self, groups: &[Group]) -> u64 {
        let own = (groups.iter()).filter(|it| it.change.as_ref() == Some(&self.id));
        own.map(|it| it.count).sum()
    }
}

impl Changes<'_> {
    /// Takes a change off the waiting list. Its events are refused from then on, and it can still be approved.
    pub async fn reject(
        &self,
        id: &str,
        who: impl Into<Decider<'_>>,
    ) -> Result<Change, ChangeError> {
        let (who, (baselines, pending)) = (who.into(), self.find(id)?);
        let change = self.describe(&baselines, &pending);
        if change.releasing {
            return Err(ChangeError::Releasing(change.id));
        }
        if change.allowed {
            return Err(ChangeError::Allowed(change.id));
        }
        let record = pending.decide(false, who.by, who.facts(&change));
        self.state.append_with_timeout(&record).await?;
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

    #[cfg(test)]
    pub async fn approve(
        &self,
        id: &str,
        who: impl Into<Decider<'_>>,
    ) -> Result<Approval, ChangeError> {
        self.approve_one(id, who.into(), Opens::AtOnce).await
    }

    /// Approves these changes, oldest first, but for those that are approved already. Returns the
    /// approvals that were made, also if an error ended them.
    pub async fn approve_all(
        &self,
        ids: &[String],
        who: impl Into<Decider<'_>>,
        opens: Opens,
    ) -> (Vec<Approval>, Result<(), ChangeError>) {
        let in_order: Vec<_> = {
            let baselines = self.state.baselines();
            let pending = baselines.pending_changes().into_iter();
            let chosen = pending.filter(|it| ids.contains(&it.id));
            chosen.map(|it| it.id.clone()).collect()
        };
        let (who, mut approvals) = (who.into(), Vec::new());
        for id in in_order {
            match self.approve_one(&id, who, opens).await {
                Ok(approval) => approvals.push(approval),
                Err(ChangeError::AlreadyApproved { .. }) => {}
                Err(error) => return (approvals, Err(error)),
            }
        }
        (approvals, Ok(()))
    }

    /// Refuses to overtake a waiting change of the same baseline, whose approval would then move
    /// the baseline back.
    async fn approve_one(
        &self,
        id: &str,
        who: Decider<'_>,
        opens: Opens,
    ) -> Result<Approval, ChangeError> {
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
        let facts = who.facts(&change);
        let (record, status) = match opens {
            Opens::AtOnce => (pending.decide(true, who.by, facts), Status::Approved),
            Opens::AfterBacklog => (
                pending.approve_after_backlog(who.by, facts),
                Status::Waiting,
            ),
        };
        self.state.append_with_timeout(&record).await?;
        warnings.extend(pending.changes_key().then(|| NEW_KEYS.to_owned()));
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
    // A release opens its changes in their order.
    let is_decided = |it: &Pending| it.released_by.is_some() && opens == Opens::AfterBacklog;
    match waiting_before(baselines, change).find(|it| !is_decided(it)) {
        Some(earlier) => Err(ChangeError::OutOfOrder {
            id: printable(&change.id, 64),
            earlier: printable(&earlier.id, 64),
        }),
        None => Ok(()),
    }
}
