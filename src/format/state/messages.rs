//! What has been told of a topic, and the messages about it that are still to be delivered.
//!
//! Both are in one record, so a message is queued in the same write that notes it as told. Nothing
//! here holds row data, or a destination's address.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Kind;
use super::verification::VerifyOutcome;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicMessages {
    /// The topic's pending changes, by id.
    pub changes: BTreeMap<String, ChangeStage>,
    /// The changes whose holds were told, and whose release has not been.
    pub held_by: BTreeSet<String>,
    /// The same for a strict hold.
    pub held_by_order: bool,
    /// When each change was found decided, until its dead letters have been counted.
    pub decided_ms: BTreeMap<String, i64>,
    /// When the last verify that was told of ended.
    pub failed_verify_ms: Option<i64>,
    /// Oldest first.
    pub queue: Vec<Queued>,
}

impl Kind for TopicMessages {
    const KIND: &'static str = "messages";
    const IS_OPTIONAL: bool = true;
}

impl TopicMessages {
    pub fn key(topic: &str) -> Vec<u8> {
        format!("{}/{topic}", Self::KIND).into_bytes()
    }

    pub fn topic_in_key(key: &[u8]) -> Option<&str> {
        let (kind, topic) = str::from_utf8(key).ok()?.split_once('/')?;
        (kind == Self::KIND).then_some(topic)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeStage {
    /// Its events are adapted, observed or allowed.
    Passing,
    Holding,
    /// It is approved after its backlog, and holds until that is drained.
    Releasing,
    Rejected,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queued {
    pub id: String,
    pub at_ms: i64,
    pub policy: String,
    pub owner: Option<String>,
    pub news: News,
    /// The names of those that have yet to get it.
    pub destinations: BTreeSet<String>,
}

/// The serialised form is also the `type` and part of the `data` of a webhook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "data")]
pub enum News {
    #[serde(rename = "topic.held")]
    Held {
        /// Empty if only strict order holds the topic.
        changes: Vec<String>,
        differences: Vec<String>,
        /// Those that are held under strict order.
        partitions: Vec<i32>,
    },
    #[serde(rename = "topic.released")]
    Released {
        changes: Vec<String>,
        /// The changes whose events are still refused.
        rejected_changes: Vec<String>,
    },
    #[serde(rename = "verify.failed")]
    VerifyFailed {
        outcome: VerifyOutcome,
        differences: u64,
        not_compared: u64,
    },
    #[serde(rename = "dead_letters.waiting")]
    LettersWait { changes: Vec<String>, count: u64 },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_does_not_change() {
        let stored = r#"{"version":1,"optional":true,"changes":{"0123456789ab":"holding"},"held_by":["0123456789ab"],"held_by_order":false,"decided_ms":{"ba9876543210":5},"failed_verify_ms":null,"queue":[{"id":"msg_1","at_ms":7,"policy":"shop","owner":null,"news":{"type":"topic.held","data":{"changes":["0123456789ab"],"differences":[],"partitions":[]}},"destinations":["ops"]}]}"#;
        let record = TopicMessages::decode(stored.as_bytes()).unwrap();
        assert_eq!(record.encode().value, stored.as_bytes());
        assert_eq!(TopicMessages::key("t"), b"messages/t");
    }
}
