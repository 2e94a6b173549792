//! Whether a permit covers the pending changes of an event, and the steps that approve them by it.

use super::baselines::Pending;
use super::status::TopicRules;
use super::{Rule, Side, Verdict};
use crate::format::state::Kind;
use crate::format::state::permits::{Permit, PermitUsed};
use crate::policy::Policy;
use crate::schema::{Change, ChangeKind};

impl TopicRules<'_> {
    /// The next step towards approving all of these changes, if a permit covers them.
    pub fn by_permit<'p>(
        &self,
        changes: impl Iterator<Item = &'p Pending> + Clone,
    ) -> Option<Verdict> {
        if let Some(change) = changes.clone().find(|it| it.permit.is_some()) {
            return Some(Verdict::NeedsApproval(change.id.clone()));
        }
        if let Some(id) = changes.clone().find_map(|it| it.earlier.first()) {
            let earlier = self.schemas.waiting().find(|it| it.id == *id)?;
            return self.by_permit(std::iter::once(earlier));
        }
        let differences = |it: &Pending| self.gate.differences(self.schemas, it);
        let covers_all = |permit: &&Permit| {
            let covers = |it: &Pending| {
                differences(it).is_some_and(|all| covers(permit, self.policy, it.side, &all))
            };
            (changes.clone()).all(|it| it.open_permits.contains(&permit.id) && covers(it))
        };
        let permit = self.schemas.permits.iter().find(covers_all)?;
        let removal_is_to_come = |change: &Pending| {
            differences(change).is_some_and(|all| {
                (all.iter()).any(|it| precedes_removal(permit, change.side, it))
                    && all.iter().all(|it| it.kind != ChangeKind::FieldRemoved)
            })
        };
        let used = PermitUsed {
            id: permit.id.clone(),
            topic: self.name.to_owned(),
            stays: changes.clone().any(removal_is_to_come),
            changes: changes.map(|it| it.id.clone()).collect(),
        };
        Some(Verdict::NeedsStateRecord(used.encode()))
    }
}

/// Whether a permit names all that a policy has against these changes to one side's schema.
pub fn covers(permit: &Permit, policy: &Policy, side: Side, changes: &[Change]) -> bool {
    let is_covered = |it: &Change| it.path.is_empty() || names_column(permit, it);
    let refusal = |it| match precedes_removal(permit, side, it) {
        true => Some((Rule::FieldRemoved, it)),
        false => Some((policy.refuses(side, it)?, it)),
    };
    let mut refused = changes.iter().filter_map(refusal).peekable();
    match refused.peek() {
        Some(_) => refused.all(|(rule, it)| names_rule(permit, rule) && is_covered(it)),
        // Then it is the registry alone that refuses it.
        None => names_rule(permit, Rule::RegistryRefused) && changes.iter().all(is_covered),
    }
}

fn precedes_removal(permit: &Permit, side: Side, change: &Change) -> bool {
    (side == Side::Value && change.kind.can_precede(ChangeKind::FieldRemoved))
        && names_rule(permit, Rule::FieldRemoved)
        && names_column(permit, change)
}

fn names_rule(permit: &Permit, rule: Rule) -> bool {
    permit.rules.iter().any(|it| it == rule.name())
}

fn names_column(permit: &Permit, change: &Change) -> bool {
    permit.columns.iter().any(|column| change.is_in(column))
}
