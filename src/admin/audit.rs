//! The audit trail. It is read from the very records of the state topic that make each act count,
//! so it misses none, whether done here, on another sidecar or from the command line.

use std::collections::VecDeque;

use axum::Json;
use axum::extract::Query;
use rdkafka::Message;
use rdkafka::error::KafkaError;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::problem::Answer;
use super::{Ready, Time, page_size};
use crate::broker::read_from_start;
use crate::policy::Revision;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    PolicyStored,
    PolicyRolledBack,
    PolicyDeleted,
    ChangeApproved,
    ChangeRejected,
    DeadLettersReplayed,
    DeadLettersDiscarded,
}

#[derive(Debug, PartialEq, Serialize, ToSchema)]
pub struct Act {
    action: Action,
    by: String,
    topic: Option<String>,
    policy: Option<String>,
    revision: Option<u64>,
    change: Option<String>,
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

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Page {
    /// 1 to 1000; 100 by default.
    limit: Option<usize>,
    /// Only entries below this offset, which gives the next page.
    before: Option<i64>,
}

/// The fields that say who did what, in the three kinds of record that do.
#[derive(Deserialize)]
struct Fields {
    by: String,
    topic: Option<String>,
    name: Option<String>,
    revision: Option<u64>,
    text: Option<String>,
    restores: Option<u64>,
    id: Option<String>,
    approved: Option<bool>,
    outcome: Option<String>,
    why: Option<String>,
}

#[derive(Default)]
struct Reader {
    revision: u64,
}

impl Reader {
    fn read(&mut self, key: &[u8], value: &[u8]) -> Option<Act> {
        let (kind, _) = str::from_utf8(key).ok()?.split_once('/')?;
        let is_act = [Revision::KIND, "decision", "resolved"].contains(&kind);
        let fields: Fields = serde_json::from_slice(is_act.then_some(value)?).ok()?;
        let action = match (kind, fields.approved, fields.outcome.as_deref()) {
            // An edit that lost its revision to another changed nothing.
            (Revision::KIND, ..) if fields.revision == Some(self.revision + 1) => {
                self.revision += 1;
                match (&fields.text, fields.restores) {
                    (None, _) => Action::PolicyDeleted,
                    (_, None) => Action::PolicyStored,
                    (_, Some(_)) => Action::PolicyRolledBack,
                }
            }
            (_, Some(true), _) => Action::ChangeApproved,
            (_, Some(false), _) => Action::ChangeRejected,
            (.., Some("replayed")) => Action::DeadLettersReplayed,
            (.., Some("discarded")) => Action::DeadLettersDiscarded,
            _ => return None,
        };
        Some(Act {
            action,
            by: fields.by,
            topic: fields.topic,
            policy: fields.name,
            revision: fields.revision,
            change: fields.id,
            why: fields.why,
        })
    }
}

/// List what operators did, newest first
#[utoipa::path(get, path = "/audit", params(Page), responses((status = OK, body = Trail)))]
pub async fn audit_trail(Ready(backend): Ready, Query(page): Query<Page>) -> Answer<Json<Trail>> {
    let limit = page_size(page.limit)?;
    let read = async {
        let mut config = backend.proxy.cluster.client_config();
        config.set("fetch.wait.max.ms", "20");
        let records = read_from_start(config, [(&*backend.state_topic, 0)])?;
        let (mut reader, mut entries) = (Reader::default(), VecDeque::<Entry>::new());
        loop {
            let record = match records.recv().await {
                Err(KafkaError::PartitionEOF(_)) => return Ok(entries),
                Ok(record) if page.before.is_some_and(|end| record.offset() >= end) => {
                    return Ok(entries);
                }
                record => record?,
            };
            let (key, value) = (record.key(), record.payload());
            let at = Time(record.timestamp().to_millis().unwrap_or_default());
            let Some(act) = reader.read(key.unwrap_or_default(), value.unwrap_or_default()) else {
                continue;
            };
            match entries.front_mut() {
                // One replay leaves a record for each of its transactions.
                Some(last) if last.act == act && at.0 - last.at.0 < 60_000 => last.at = at,
                _ => {
                    let offset = record.offset();
                    entries.push_front(Entry { offset, at, act });
                    entries.truncate(limit);
                }
            }
        }
    };
    let entries = backend.scan(read).await?.into();
    Ok(Json(Trail { entries }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_acts_that_took_effect_are_listed() {
        let records = [
            (
                "policy/1",
                r#"{"revision":1,"name":"p","text":"","by":"ada"}"#,
            ),
            (
                "policy/2",
                r#"{"revision":1,"name":"lost","text":"","by":"bo"}"#,
            ),
            ("baseline/3", r#"{"topic":"t"}"#),
            (
                "decision/4",
                r#"{"id":"c","topic":"t","approved":true,"by":"ada"}"#,
            ),
            (
                "resolved/5",
                r#"{"topic":"t","outcome":"repeated","by":"ada"}"#,
            ),
            (
                "resolved/6",
                r#"{"topic":"t","outcome":"replayed","by":"ada"}"#,
            ),
            (
                "policy/7",
                r#"{"revision":2,"name":"p","text":null,"by":"ada"}"#,
            ),
        ];
        let mut reader = Reader::default();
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
