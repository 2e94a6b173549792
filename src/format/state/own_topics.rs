//! The records by which headgate knows its own topics again.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Kind;

/// Kafka's id of the state topic, or of a dead-letter topic. One that is made anew has another.
#[derive(Serialize, Deserialize)]
pub struct OwnTopicId {
    /// Null for the state topic itself.
    pub dead_letter_topic: Option<String>,
    pub id: Uuid,
}

impl OwnTopicId {
    pub fn key(&self) -> Vec<u8> {
        match &self.dead_letter_topic {
            Some(name) => format!("{}/dead-letters/{name}", Self::KIND).into(),
            None => format!("{}/state", Self::KIND).into(),
        }
    }
}

impl Kind for OwnTopicId {
    const KIND: &'static str = "own-topic";
    const IS_OPTIONAL: bool = true;
}

/// The only record of the in-use topic: where schema ids began after the last restore.
#[derive(Serialize, Deserialize)]
pub struct FirstId {
    pub id: i32,
}

impl Kind for FirstId {
    const KIND: &'static str = "first-id";
}

/// Where this topic exists, a pipeline has had the state topic.
pub fn in_use_topic(state_topic: &str) -> String {
    format!("{state_topic}.in-use")
}
