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

/// The first and last of a run of numbers.
pub type Run = (i64, i64);

/// One letter, as a mark names it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    /// Offsets in the dead-letter topic, of which the letter's is the last. Other partitions'
    /// letters lie in between, so that letters in a row make one run however they are interleaved.
    pub offsets: Run,
    pub serial: i64,
    /// When it was refused, if its serial is derived.
    pub derived_at_ms: Option<i64>,
    /// Its offset, moved past those of every earlier dead-letter topic, which ranks may hold.
    pub rank_offset: i64,
}

impl Span {
    #[cfg(test)]
    pub fn at(offset: i64) -> Self {
        Self {
            offsets: (offset, offset),
            rank_offset: offset,
            ..Self::default()
        }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub dead_letter_topic: String,
    /// Offsets start again in a topic that was made anew, which has another id.
    pub dead_letter_topic_id: String,
    pub topic: String,
    #[serde(flatten)]
    pub letter_partition: LetterPartition,
    pub outcome: Outcome,
    pub offsets: Vec<Run>,
    /// The same letters in any copy of the topic: the first serial of each run, and its length.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub serials: Vec<(i64, u32)>,
    /// When the last of the letters with a derived serial was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub derived_until_ms: Option<i64>,
    pub by: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// The id of the job that wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
}

impl Kind for Mark {
    const KIND: &'static str = "resolved";
}

impl Mark {
    /// How many letters it resolves. Offsets alone do not say.
    pub fn count(&self) -> Option<u64> {
        let lengths = self.serials.iter().map(|(_, length)| u64::from(*length));
        (!self.serials.is_empty()).then(|| lengths.sum())
    }

    pub fn resolution(&self, at_ms: i64) -> Resolution {
        Resolution {
            outcome: self.outcome,
            at_ms,
            by: self.by.clone(),
            why: self.why.clone(),
        }
    }
}

/// Says that the transactions of these marks have committed. A copy of the state topic has no
/// transaction markers, and may hold aborted marks.
#[derive(Serialize, Deserialize)]
pub struct MarksCommitted {
    pub keys: Vec<String>,
}

impl Kind for MarksCommitted {
    const KIND: &'static str = "committed";
    const IS_OPTIONAL: bool = true;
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

        let named = STORED.replace(r#""by""#, r#""serials":[[70,5]],"derived_until_ms":8,"by""#);
        let mark = Mark::decode(named.as_bytes()).unwrap();
        assert_eq!((mark.serials[0], mark.derived_until_ms), ((70, 5), Some(8)));
        assert_eq!(mark.encode().value, named.as_bytes());
    }

    #[test]
    fn a_newer_mark_is_never_passed_over() {
        let cause = Mark::decode(br#"{"version":2}"#).unwrap_err();
        assert!(matches!(cause, Unreadable::NewerVersion { version: 2, .. }));
    }
}
