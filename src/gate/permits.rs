//! Whether a permit covers the pending changes of an event, and the steps that approve them by it.

use super::baselines::Pending;
use super::status::TopicRules;
use super::{Rule, Side, Verdict};
use crate::format::state::Kind;
use crate::format::state::permits::{Permit, PermitUsed};
use crate::policy::Policy;
use crate::schema::Change;

impl TopicRules<'_> {
    /// The next step towards approving all of these changes, if a permit covers them.
    pub fn by_permit<'p>(
        &self,
        changes: impl Iterator<Item = &'p Pending> + Clone,
    ) -> Option<Verdict> {
        if let Some(change) = changes.clone().find(|it| it.permit.is_some()) {
            return Some(Verdict::NeedsApproval(change.id.clone()));
        }
        let covers_all = |permit: &&Permit| {
            let mut changes = changes.clone();
            changes.all(|it| it.open_permits.contains(&permit.id) && self.covers(permit, it))
        };
        let used = PermitUsed {
            id: self.schemas.permits.iter().find(covers_all)?.id.clone(),
            topic: self.name.to_owned(),
            changes: changes.map(|it| it.id.clone()).collect(),
        };
        Some(Verdict::NeedsStateRecord(used.encode()))
    }

    fn covers(&self, permit: &Permit, change: &Pending) -> bool {
        let Some(old) = self.schemas.before(change) else {
            return false;
        };
        let changes = (self.gate).diff(old.as_ref(), (change.fingerprint, &change.definition));
        covers(permit, self.policy, change.side, &changes)
    }
}

/// Whether a permit names all that a policy has against these changes to one side's schema.
pub fn covers(permit: &Permit, policy: &Policy, side: Side, changes: &[Change]) -> bool {
    let names = |rule: Rule| permit.rules.iter().any(|it| it == rule.name());
    let is_named = |it: &Change| permit.columns.iter().any(|column| it.is_in(column));
    let is_covered = |it: &Change| it.path.is_empty() || is_named(it);
    let refusal = |it| Some((policy.refuses(side, it)?, it));
    let mut refused = changes.iter().filter_map(refusal).peekable();
    match refused.peek() {
        Some(_) => refused.all(|(rule, it)| names(rule) && is_covered(it)),
        // Then it is the registry alone that refuses it.
        None => names(Rule::RegistryRefused) && changes.iter().all(is_covered),
    }
}
