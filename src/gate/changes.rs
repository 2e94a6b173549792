//! Pending changes as an operator reads them, and the state records that decide on them.

use std::sync::Arc;

use super::baselines::{Pending, TopicSchemas};
use super::comparison::{Comparison, Outcome, Place};
use super::{Gate, Side, TopicBaselines};
use crate::cdc::SourceInfo;
use crate::format::state::baselines::{AfterBacklog, Decision, DecisionFacts};
use crate::format::state::{Kind, StateRecord};
use crate::policy::Policy;
use crate::schema::Change;
use crate::text::printable;

impl Gate {
    /// A pending change against the schema before it, as one line for each difference, gravest first.
    pub fn describe(&self, baselines: &TopicBaselines, change: &Pending) -> Vec<String> {
        let changes = self.changes_of(baselines, change);
        changes.iter().map(ToString::to_string).collect()
    }

    /// Whether the first event of a pending change would pass now, since the policy has changed or
    /// another change was approved. The change stays pending until such an event does pass.
    pub fn allows(&self, policy: &Policy, baselines: &TopicBaselines, change: &Pending) -> bool {
        // Only an operator can lift the registry's refusal.
        if change.registry_refused.is_some() {
            return false;
        }
        let history = baselines.history(change.side, &change.record_type);
        let topic = self.topic(&change.topic, policy, baselines);
        let Some(history) = history.filter(|_| topic.compares_schemas()) else {
            return true;
        };
        let source = change.source.as_ref();
        let table = source.map(SourceInfo::origin).unwrap_or_default();
        let place = Place {
            rank: source.map(|it| history.tables.rank(&table, &it.source())),
            table,
            connector: None,
            is_snapshot: change.is_from_snapshot,
        };
        let comparison = Comparison {
            gate: self,
            policy,
            history,
            fingerprint: change.fingerprint,
            definition: &change.definition,
            is_pending: true,
        };
        !matches!(comparison.outcome(&place), Outcome::Refused(_))
    }

    /// What [`Self::describe`] puts in words.
    pub fn changes_of(&self, baselines: &TopicBaselines, change: &Pending) -> Arc<[Change]> {
        (self.differences(&baselines.schemas, change)).unwrap_or_default()
    }

    /// `None` if no schema comes before it.
    pub(super) fn differences(
        &self,
        schemas: &TopicSchemas,
        change: &Pending,
    ) -> Option<Arc<[Change]>> {
        let old = schemas.before(change)?;
        Some(self.diff(old.as_ref(), (change.fingerprint, &change.definition)))
    }
}

impl Pending {
    /// Rows get other keys once this is approved, and their old keys stay on the topic.
    pub fn changes_key(&self) -> bool {
        self.side == Side::Key
    }

    /// The state record that makes this schema the baseline. Applying it twice does no harm.
    pub fn approve(&self, by: &str) -> StateRecord {
        self.decide(true, by, DecisionFacts::default())
    }

    /// The same, in the name of whoever gave the permit that has been used on it.
    pub fn approve_by_permit(&self) -> StateRecord {
        self.approve(self.permit.as_ref().map_or("", |it| &it.by))
    }

    /// The state record after which a replay accepts this schema, while sidecars still refuse it.
    pub fn approve_after_backlog(&self, by: &str, facts: DecisionFacts) -> StateRecord {
        AfterBacklog {
            id: self.id.clone(),
            topic: self.topic.clone(),
            by: printable(by, 200),
            facts,
        }
        .encode()
    }

    #[cfg(any(test, feature = "internals"))]
    pub fn reject(&self, by: &str) -> StateRecord {
        self.decide(false, by, DecisionFacts::default())
    }

    /// A rejection takes this change off the waiting list. Its records stay refused.
    pub fn decide(&self, approved: bool, by: &str, facts: DecisionFacts) -> StateRecord {
        Decision {
            id: self.id.clone(),
            topic: self.topic.clone(),
            approved,
            by: printable(by, 200),
            permit: self.permit.as_ref().map(|it| it.id.clone()),
            facts,
        }
        .encode()
    }
}
