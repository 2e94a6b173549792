//! The audit trail. It is read from the very records of the state topic that make each act count,
//! so it misses none, whether done here, on another sidecar or from the command line.

use std::collections::VecDeque;

use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::clock::Time;
use crate::format::state::acts::{self, Action};
use crate::format::state::baselines::{AfterBacklog, Decision};
use crate::format::state::mark::{Mark, Outcome};
use crate::format::state::permits::{Permit, PermitWithdrawn};
use crate::format::state::{Kind, kind_of};
use crate::kafka::{ClusterError, Reading, TopicReader};
use crate::policy::Revision;
use crate::services::Services;
use crate::state::{State, StateError};
use crate::text::printable;

const MAX_TEXT_BYTES: usize = 128 << 10;
const MAX_NAMES: usize = 1000;

/// Writes the line of an act that has no record of its own. What is too long for a record is cut.
pub async fn record(state: &State, act: acts::Act) -> Result<(), StateError> {
    record_once(state, Uuid::new_v4(), act).await
}

/// The same for an act that may be reported again, which has one line for each `id`.
pub async fn record_once(state: &State, id: Uuid, mut act: acts::Act) -> Result<(), StateError> {
    act.by = printable(&act.by, 200);
    for words in [&mut act.what, &mut act.why].into_iter().flatten() {
        *words = printable(words, 2000);
    }
    for text in [&mut act.before, &mut act.after].into_iter().flatten() {
        if text.len() > MAX_TEXT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text.push('…');
        }
    }
    act.topics.truncate(MAX_NAMES);
    act.changes.truncate(MAX_NAMES);
    let record = act.encode();
    state.put(&record.key(id), Some(&record.value)).await
}

#[derive(Debug, PartialEq, Serialize, ToSchema)]
pub struct Act {
    action: Action,
    by: String,
    topic: Option<String>,
    policy: Option<String>,
    revision: Option<u64>,
    change: Option<String>,
    permit: Option<String>,
    why: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Entry {
    /// In the state topic.
    offset: i64,
    at: Time,
    #[serde(flatten)]
    act: Act,
}

#[derive(Serialize, ToSchema)]
pub struct Trail {
    entries: Vec<Entry>,
}

impl Act {
    fn new(action: Action, by: String) -> Self {
        Self {
            action,
            by,
            topic: None,
            policy: None,
            revision: None,
            change: None,
            permit: None,
            why: None,
        }
    }
}

/// Finds the acts among the state topic's records, which must come in order.
#[derive(Default)]
struct Acts {
    policy_revision: u64,
}

impl Acts {
    fn read(&mut self, key: &[u8], value: &[u8]) -> Option<Act> {
        match kind_of(key) {
            Revision::KIND => {
                // An edit that lost its revision to another changed nothing.
                let edit = Revision::decode(value)
                    .ok()
                    .filter(|it| it.revision == self.policy_revision + 1)?;
                self.policy_revision = edit.revision;
                let action = match (&edit.text, edit.restores) {
                    (None, _) => Action::PolicyDeleted,
                    (_, None) => Action::PolicyStored,
                    (_, Some(_)) => Action::PolicyRolledBack,
                };
                Some(Act {
                    policy: Some(edit.name),
                    revision: Some(edit.revision),
                    ..Act::new(action, edit.by)
                })
            }
            Decision::KIND => {
                let decision = Decision::decode(value).ok()?;
                let action = match decision.approved {
                    true => Action::ChangeApproved,
                    false => Action::ChangeRejected,
                };
                Some(Act {
                    topic: Some(decision.topic),
                    change: Some(decision.id),
                    permit: decision.permit.filter(|_| decision.approved),
                    ..Act::new(action, decision.by)
                })
            }
            AfterBacklog::KIND => {
                let approval = AfterBacklog::decode(value).ok()?;
                Some(Act {
                    topic: Some(approval.topic),
                    change: Some(approval.id),
                    ..Act::new(Action::ReleaseBegun, approval.by)
                })
            }
            Permit::KIND => {
                let permit = Permit::decode(value).ok()?;
                let until = Time(permit.expires_ms).in_whole_seconds();
                Some(Act {
                    why: Some(format!("{}, until {until}", permit.describe())),
                    topic: Some(permit.topic),
                    permit: Some(permit.id),
                    ..Act::new(Action::PermitGiven, permit.by)
                })
            }
            PermitWithdrawn::KIND => {
                let withdrawn = PermitWithdrawn::decode(value).ok()?;
                Some(Act {
                    topic: Some(withdrawn.topic),
                    permit: Some(withdrawn.id),
                    why: withdrawn.why,
                    ..Act::new(Action::PermitWithdrawn, withdrawn.by)
                })
            }
            Mark::KIND => {
                let mark = Mark::decode(value).ok()?;
                let action = match mark.outcome {
                    Outcome::Replayed => Action::DeadLettersReplayed,
                    Outcome::Discarded => Action::DeadLettersDiscarded,
                    _ => return None,
                };
                Some(Act {
                    topic: Some(mark.topic),
                    why: mark.why,
                    ..Act::new(action, mark.by)
                })
            }
            acts::Act::KIND => {
                let act = acts::Act::decode(value).ok()?;
                Some(Act {
                    topic: act.topic,
                    policy: act.policy,
                    why: act.why,
                    ..Act::new(act.action, act.by)
                })
            }
            _ => None,
        }
    }
}

/// The newest `limit` entries, newest first, of those below the offset `before`.
pub async fn trail(
    services: &Services,
    limit: usize,
    before: Option<i64>,
) -> Result<Trail, ClusterError> {
    let reading = Reading {
        topic: &services.state_topic,
        partitions: vec![0],
        bound: services.read_bound.without_content(),
        ..Reading::default()
    };
    let mut reader = TopicReader::open(&services.cluster, reading).await?;
    let (mut acts, mut entries) = (Acts::default(), VecDeque::<Entry>::new());
    while let Some(item) = reader.next().await? {
        let record = item.into_record();
        let (offset, content) = (record.place.offset, record.content);
        if before.is_some_and(|end| offset >= end) {
            break;
        }
        let at = Time(content.timestamp);
        let Some(act) = acts.read(
            &content.key.unwrap_or_default(),
            &content.value.unwrap_or_default(),
        ) else {
            continue;
        };
        match entries.front_mut() {
            // One replay leaves a record for each of its transactions.
            Some(last) if last.act == act && at.0 - last.at.0 < 60_000 => last.at = at,
            _ => {
                entries.push_front(Entry { offset, at, act });
                entries.truncate(limit);
            }
        }
    }
    Ok(Trail {
        entries: entries.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_acts_that_took_effect_are_listed() {
        let mark = |outcome| {
            format!(
                r#"{{"version":1,"dead_letter_topic":"d","dead_letter_topic_id":"i","topic":"t","partition":0,"dead_letter_partition":0,"outcome":"{outcome}","offsets":[],"by":"ada"}}"#
            )
        };
        let records = [
            (
                "policy/1",
                r#"{"version":1,"revision":1,"name":"p","text":"","by":"ada"}"#,
            ),
            (
                "policy/2",
                r#"{"version":1,"revision":1,"name":"lost","text":"","by":"bo"}"#,
            ),
            ("baseline/3", r#"{"version":1,"topic":"t"}"#),
            (
                "decision/4",
                r#"{"version":1,"id":"c","topic":"t","approved":true,"by":"ada"}"#,
            ),
            ("resolved/5", &mark("repeated")),
            ("resolved/6", &mark("replayed")),
            (
                "policy/7",
                r#"{"version":1,"revision":2,"name":"p","text":null,"by":"ada"}"#,
            ),
        ];
        let mut reader = Acts::default();
        let acts = records
            .iter()
            .filter_map(|(key, value)| reader.read(key.as_bytes(), value.as_bytes()));
        let expected = [
            Action::PolicyStored,
            Action::ChangeApproved,
            Action::DeadLettersReplayed,
            Action::PolicyDeleted,
        ];
        assert_eq!(Vec::from_iter(acts.map(|it| it.action)), expected);
    }
}
