//! What an approval, or other policies, would do to the pending changes. Nothing is written: the
//! gate judges them against a copy of the baselines.

use std::sync::Arc;

use super::decisions::NEW_KEYS;
use super::{Change, Changes, Status, waiting_before};
use crate::gate::{Pending, TopicBaselines};
use crate::policy::{Policies, Policy};

pub struct ApprovalEffects {
    /// Those that were named and the earlier ones that they need, oldest first.
    pub changes: Vec<Change>,
    /// The others, rejected ones too, whose events would then pass as well.
    pub lets_through: Vec<Change>,
    pub warnings: Vec<String>,
}

impl ApprovalEffects {
    /// What must still be so when the approval is made. Counts are left out, since a change's events
    /// keep coming while someone decides on it.
    pub fn outline(&self) -> [Vec<(&str, Status, &[String])>; 2] {
        [&self.changes, &self.lets_through].map(|changes| {
            Vec::from_iter(
                changes
                    .iter()
                    .map(|it| (&*it.id, it.status, &*it.differences)),
            )
        })
    }
}

impl Changes<'_> {
    /// Of these changes, it leaves out those that are approved already or on another topic.
    pub fn effects_of_approving(&self, topic: &str, ids: &[String]) -> ApprovalEffects {
        let (baselines, mut fork) = {
            let all = self.state.baselines();
            (all.of(topic), all.fork(topic))
        };
        let named = Vec::from_iter(baselines.pending().iter().filter(|it| ids.contains(&it.id)));
        let is_approved = |it: &&Pending| {
            let needs =
                |later: &&Pending| waiting_before(&baselines, later).any(|of| of.id == it.id);
            ids.contains(&it.id) || it.released_by.is_none() && named.iter().any(needs)
        };
        let (approved, others): (Vec<_>, Vec<_>) =
            baselines.pending().iter().partition(is_approved);

        let before = fork.of(topic);
        for record in approved.iter().map(|it| it.approve("")) {
            (fork.apply(record.kind, 0, &record.value)).expect("it has just been encoded");
        }
        let after = fork.of(topic);
        let let_through = (others.into_iter())
            .filter(|it| self.is_allowed(&after, it) && !self.is_allowed(&before, it));
        let changes_key = approved.iter().any(|it| it.changes_key());
        ApprovalEffects {
            changes: Vec::from_iter(approved.iter().map(|it| self.describe(&baselines, it))),
            lets_through: let_through
                .map(|it| self.describe(&baselines, it))
                .collect(),
            warnings: Vec::from_iter(changes_key.then(|| NEW_KEYS.to_owned())),
        }
    }

    /// The changes whose events are refused now, and would pass under `policies`.
    pub fn let_through_by(&self, policies: &Policies) -> Vec<Change> {
        let if_let_through = |baselines: &TopicBaselines, it: &Pending| {
            let passes = |policy: Option<Arc<Policy>>| {
                self.is_allowed_by(policy.clone(), baselines, it)
                    || policy.is_some_and(|it| !it.keeps_records_back())
            };
            (passes(policies.governing(&it.topic)) && !passes(self.policy(&it.topic)))
                .then(|| self.describe(baselines, it))
        };
        let found = self.each(|_| true, if_let_through);
        found.into_iter().flatten().collect()
    }
}
