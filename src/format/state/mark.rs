//! The record that says which dead letters are resolved, and how.

use serde::{Deserialize, Serialize};

use super::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Replayed,
    Discarded,
    /// A later dead letter holds the same record.
    Repeated,
    /// Its producer aborted the transaction that it was in.
    Aborted,
    /// A truncate came after it.
    Outranked,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Replayed => "replayed",
            Self::Discarded => "discarded",
            Self::Repeated => "repeated",
            Self::Aborted => "aborted",
            Self::Outranked => "outranked",
        }
    }
}

#[derive(Debug)]
pub struct Resolution {
    pub outcome: Outcome,
    pub at_ms: i64,
    pub by: String,
    pub why: Option<String>,
}

/// The letters of one partition of a topic, within one partition of the dead-letter topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LetterPartition {
    pub partition: i32,
    pub dead_letter_partition: i32,
}

/// The first and last of a run of offsets in the dead-letter topic. Other partitions' letters lie
/// in between, so that letters in a row make one span however they are interleaved.
pub type Span = (i64, i64);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub dead_letter_topic: String,
    /// Offsets start again in a topic that was made anew, which has another id.
    pub dead_letter_topic_id: String,
    pub topic: String,
    #[serde(flatten)]
    pub letter_partition: LetterPartition,
    pub outcome: Outcome,
    pub offsets: Vec<Span>,
    pub by: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

impl Kind for Mark {
    const KIND: &'static str = "resolved";
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::state::Unreadable;

    const STORED: &str = r#"{"version":1,"dead_letter_topic":"d","dead_letter_topic_id":"i","topic":"t","partition":2,"dead_letter_partition":0,"outcome":"discarded","offsets":[[3,9],[12,12]],"by":"ada","why":"test data"}"#;

    #[test]
    fn the_stored_format_does_not_change() {
        let mark = Mark::decode(STORED.as_bytes()).unwrap();
        assert_eq!(
            (mark.outcome, mark.letter_partition.partition),
            (Outcome::Discarded, 2)
        );
        assert_eq!(mark.offsets, [(3, 9), (12, 12)]);
        assert_eq!(mark.encode().value, STORED.as_bytes());
    }

    #[test]
    fn a_newer_mark_is_never_passed_over() {
        let cause = Mark::decode(br#"{"version":2}"#).unwrap_err();
        assert!(matches!(cause, Unreadable::NewerVersion { version: 2, .. }));
    }
}
