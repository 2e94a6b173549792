//! What is new about a topic.
//!
//! News is the difference between the state and what has been told, and never a reaction to a
//! record. So it does not matter who acted, or which sidecars ran at the time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::format::state::messages::ChangeStage::{Holding, Passing, Rejected, Releasing};
use crate::format::state::messages::{ChangeStage, News, TopicMessages};
use crate::format::state::verification::{Verification, VerifyOutcome};
use crate::gate::{Pending, Rule};
use crate::ops::changes::Changes;
use crate::ops::dead_letters::Group;
use crate::policy::Policy;
use crate::services::Services;
use crate::text::printable;

const MAX_DIFFERENCES: usize = 5;
const MAX_DIFFERENCE_BYTES: usize = 300;

/// What the state says of a topic whose policy has a `notify`.
#[derive(Clone, Default, PartialEq)]
pub struct Facts {
    pub policy: Arc<Policy>,
    changes: BTreeMap<String, ChangeStage>,
    /// Those that are held under strict order.
    partitions: Vec<i32>,
    failed_verify: Option<Verification>,
}

/// Of each topic that has anything to tell, or has had. `None` if its policy notifies nobody.
pub fn facts(services: &Services) -> BTreeMap<String, Option<Facts>> {
    let (state, mut topics) = (&services.state, BTreeMap::<String, Facts>::new());
    let waiting = Changes::of(services).waiting().into_iter();
    let holding = BTreeSet::from_iter(waiting.filter(|it| !it.is_adapting).map(|it| it.id));
    let stage = |change: &Pending| match change {
        _ if change.is_rejected => Rejected,
        _ if change.released_by.is_some() => Releasing,
        // A permit approves it in a moment.
        _ if change.permit.is_none() && holding.contains(&change.id) => Holding,
        _ => Passing,
    };
    for change in state.baselines().pending_changes() {
        let facts = topics.entry(change.topic.clone()).or_default();
        facts.changes.insert(change.id.clone(), stage(change));
    }
    for (topic, _) in services.strict_holds() {
        let partitions = state
            .holds()
            .of(&topic)
            .partitions
            .keys()
            .copied()
            .collect();
        topics.entry(topic).or_default().partitions = partitions;
    }
    for (topic, results) in state.verifications().topics() {
        if let Some(failed) = results
            .current()
            .filter(|it| it.outcome != VerifyOutcome::Equal)
        {
            topics.entry(topic.to_owned()).or_default().failed_verify = Some(failed.clone());
        }
    }
    for (topic, _) in state.messages().topics() {
        topics.entry(topic.to_owned()).or_default();
    }
    let with_policy = |(topic, mut facts): (String, Facts)| {
        let policy = services
            .governing(&topic)
            .filter(|it| !it.notify.is_empty());
        if policy.as_ref().is_some_and(|it| !it.keeps_records_back()) {
            facts
                .changes
                .values_mut()
                .for_each(|stage| *stage = Passing);
        }
        (topic, policy.map(|policy| Facts { policy, ..facts }))
    };
    topics.into_iter().map(with_policy).collect()
}

impl Facts {
    /// Notes these facts as told, and returns what was new among them. `describe` gives a change's
    /// differences.
    pub fn tell(
        &self,
        told: &mut TopicMessages,
        now_ms: i64,
        describe: impl Fn(&str) -> Vec<String>,
    ) -> Vec<News> {
        self.note_decisions(told, now_ms);
        let news = [
            self.release(told),
            self.hold(told, describe),
            self.failed_verify(told),
        ];
        news.into_iter().flatten().collect()
    }

    fn stage(&self, id: &str) -> Option<ChangeStage> {
        self.changes.get(id).copied()
    }

    fn ids_at(&self, stage: ChangeStage) -> impl Iterator<Item = &String> {
        self.changes
            .keys()
            .filter(move |id| self.stage(id) == Some(stage))
    }

    /// Whether a hold that has been told waits for a decision, or for its backlog.
    fn is_still_held(&self, told: &TopicMessages) -> bool {
        (told.held_by.iter()).any(|id| matches!(self.stage(id), Some(Holding | Releasing)))
    }

    fn note_decisions(&self, told: &mut TopicMessages, now_ms: i64) {
        for id in told.changes.keys().chain(self.changes.keys()) {
            match (told.changes.get(id).copied(), self.stage(id)) {
                (before, now) if before == now => None,
                (_, Some(Holding)) => told.decided_ms.remove(id),
                (None, Some(Passing)) => None,
                _ => told.decided_ms.insert(id.clone(), now_ms),
            };
        }
        told.changes = self.changes.clone();
    }

    fn hold(
        &self,
        told: &mut TopicMessages,
        describe: impl Fn(&str) -> Vec<String>,
    ) -> Option<News> {
        let untold = self
            .ids_at(Holding)
            .filter(|id| !told.held_by.contains(*id));
        let changes = Vec::from_iter(untold.cloned());
        let is_strict = !self.partitions.is_empty();
        // A change that holds its partitions too is one hold.
        let is_new =
            !changes.is_empty() || is_strict && !told.held_by_order && !self.is_still_held(told);
        told.held_by.extend(changes.iter().cloned());
        told.held_by_order |= is_strict;
        let differences = changes
            .iter()
            .flat_map(|id| describe(id))
            .take(MAX_DIFFERENCES);
        is_new.then_some(News::Held {
            differences: Vec::from_iter(differences.map(|it| printable(&it, MAX_DIFFERENCE_BYTES))),
            partitions: self.partitions.clone(),
            changes,
        })
    }

    /// Only once nothing holds the topic. A rejection releases nothing.
    fn release(&self, told: &mut TopicMessages) -> Option<News> {
        let is_any_holding = self.ids_at(Holding).next().is_some();
        if is_any_holding || self.is_still_held(told) || !self.partitions.is_empty() {
            return None;
        }
        let ended = (told.held_by).extract_if(.., |id| self.stage(id) != Some(Rejected));
        let changes = Vec::from_iter(ended);
        (std::mem::take(&mut told.held_by_order) || !changes.is_empty()).then(|| News::Released {
            changes,
            rejected_changes: told.held_by.iter().cloned().collect(),
        })
    }

    fn failed_verify(&self, told: &mut TopicMessages) -> Option<News> {
        let failed = self.failed_verify.as_ref();
        let before = std::mem::replace(&mut told.failed_verify_ms, failed.map(|it| it.finished_ms));
        let failed = failed.filter(|it| Some(it.finished_ms) != before)?;
        Some(News::VerifyFailed {
            outcome: failed.outcome,
            differences: failed.differences(),
            not_compared: failed.not_compared,
        })
    }
}

/// Takes the decisions up to `until_ms` out of `told`, and tells of their dead letters among the
/// topic's waiting `groups`.
pub fn reminder<'a>(
    told: &mut TopicMessages,
    until_ms: i64,
    groups: impl Iterator<Item = &'a Group>,
) -> Option<News> {
    let due = told
        .decided_ms
        .extract_if(.., |_, at_ms| *at_ms <= until_ms);
    let changes = Vec::from_iter(due.map(|(id, _)| id));
    // Queued records may be waiting for another change's decision.
    let is_undecided = told.changes.values().any(|stage| *stage == Holding);
    let is_theirs = |group: &&Group| match group.rule == Rule::Queued.name() {
        true => !is_undecided,
        false => group.change.as_ref().is_some_and(|id| changes.contains(id)),
    };
    let count = groups.filter(is_theirs).map(|it| it.count).sum();
    (count > 0 && !changes.is_empty()).then_some(News::LettersWait { changes, count })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step has its changes, and whether a partition is held. Gives each step's news.
    fn told(steps: &[(&[(&str, ChangeStage)], bool)]) -> (Vec<String>, TopicMessages) {
        let mut told = TopicMessages::default();
        let news = (0..).zip(steps).map(|(now_ms, (changes, is_strict))| {
            let facts = Facts {
                changes: changes
                    .iter()
                    .map(|(id, it)| (id.to_string(), *it))
                    .collect(),
                partitions: Vec::from_iter(is_strict.then_some(0)),
                ..Facts::default()
            };
            let news = facts.tell(&mut told, now_ms, |_| Vec::new());
            assert_eq!(
                facts.tell(&mut told, 99, |_| Vec::new()),
                [],
                "news is told once"
            );
            String::from_iter(news.into_iter().map(|it| match it {
                News::Held { changes, .. } => format!("held {}", changes.concat()),
                News::Released { changes, .. } => format!("released {}", changes.concat()),
                other => panic!("{other:?}"),
            }))
        });
        (news.collect(), told)
    }

    #[test]
    fn a_change_that_holds_partitions_too_is_one_hold_and_one_release() {
        let a = [("a", Holding)];
        let steps: [(&[_], _); 5] = [
            (&a, false),
            (&a, true),
            (&[("a", Releasing)], true),
            (&[], true),
            (&[], false),
        ];
        assert_eq!(told(&steps).0, ["held a", "", "", "", "released a"]);
        assert_eq!(told(&[(&[], true), (&[], false)]).0, ["held ", "released "]);
    }

    #[test]
    fn a_topic_is_released_only_when_no_change_holds_it_and_never_by_a_rejection() {
        let (a, b) = (("a", Holding), ("b", Holding));
        let steps: [(&[_], _); 4] = [(&[a], false), (&[a, b], false), (&[b], false), (&[], false)];
        assert_eq!(told(&steps).0, ["held a", "held b", "", "released ab"]);
        let steps: [(&[_], _); 3] = [(&[a], false), (&[("a", Rejected)], false), (&[], false)];
        assert_eq!(told(&steps).0, ["held a", "", "released a"]);
    }

    #[test]
    fn a_decision_is_followed_by_one_reminder_of_its_own_letters_and_then_forgotten() {
        let (news, mut told) = told(&[(&[("a", Passing)], false), (&[], false)]);
        assert_eq!(news, ["", ""]);
        let groups = [("a", 2), ("b", 5)].map(|(change, count)| Group {
            topic: "t".into(),
            rule: "column-removed".into(),
            change: Some(change.into()),
            count,
            first_ms: 0,
            last_ms: 0,
            reason: String::new(),
        });
        assert_eq!(reminder(&mut told, 0, groups.iter()), None);
        let (changes, count) = (vec!["a".to_owned()], 2);
        assert_eq!(
            reminder(&mut told, 1, groups.iter()),
            Some(News::LettersWait { changes, count })
        );
        assert_eq!(told, TopicMessages::default());
    }
}
