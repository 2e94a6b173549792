//! Which dead letters are meant. Every condition that is set must hold.

use std::collections::HashSet;

use serde_json::Value;
use wildmatch::WildMatch;

use super::DeadLetterError;
use crate::format::dead_letter::{Letter, LetterId};
use crate::format::state::mark::Outcome;
use crate::gate::Side;
use crate::services::LiveJudge;
use crate::state::State;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Names, or patterns with `*` and `?`.
    pub topics: Vec<WildMatch>,
    pub rule: Option<String>,
    pub change: Option<String>,
    /// The key's bytes, the key as JSON, or the value of its only column.
    pub key: Option<String>,
    /// When the record was dead-lettered, from `since_ms` and before `until_ms`.
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
    pub ids: HashSet<LetterId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Waiting,
    Replayed,
    Discarded,
    All,
}

impl Status {
    pub(super) fn admits(self, letter: &Letter) -> bool {
        let outcome = letter.resolution.as_ref().map(|found| found.outcome);
        match self {
            Self::Waiting => outcome.is_none(),
            Self::Replayed => outcome == Some(Outcome::Replayed),
            Self::Discarded => outcome == Some(Outcome::Discarded),
            Self::All => outcome != Some(Outcome::Repeated),
        }
    }
}

impl Filter {
    pub(in crate::ops) async fn admits(
        &self,
        letter: &Letter,
        judge: &mut LiveJudge<'_>,
    ) -> Result<bool, DeadLetterError> {
        if !self.admits_labels(letter) {
            return Ok(false);
        }
        let Some(wanted) = &self.key else {
            return Ok(true);
        };
        if letter.content.key.as_deref() == Some(wanted.as_bytes()) {
            return Ok(true);
        }
        let key = judge.decode(&letter.topic, &letter.content, Side::Key);
        if key.await?.is_some_and(|key| names_key(wanted, &key)) {
            return Ok(true);
        }
        let key = judge.readable(&letter.topic, &letter.content, Side::Key);
        Ok(key.await?.is_some_and(|key| names_key(wanted, &key)))
    }

    pub(in crate::ops) fn admits_topic(&self, topic: &str) -> bool {
        self.topics.is_empty() || self.topics.iter().any(|pattern| pattern.matches(topic))
    }

    /// Whether any of its topics has a partition that is held under strict order.
    pub fn admits_a_held_topic(&self, state: &State) -> bool {
        (state.holds().topics())
            .any(|(topic, holds)| !holds.partitions.is_empty() && self.admits_topic(topic))
    }

    fn admits_labels(&self, letter: &Letter) -> bool {
        self.admits_topic(&letter.topic)
            && (self.rule.as_ref()).is_none_or(|rule| *rule == letter.rule)
            && (self.change.is_none() || self.change == letter.change)
            && self.since_ms.is_none_or(|ms| letter.refused_at_ms >= ms)
            && self.until_ms.is_none_or(|ms| letter.refused_at_ms < ms)
            && (self.ids.is_empty() || self.ids.contains(&letter.id))
    }
}

fn names_key(wanted: &str, key: &Value) -> bool {
    let parsed = serde_json::from_str::<Value>(wanted).ok();
    let is_named = |value: &Value| parsed.as_ref() == Some(value) || value.as_str() == Some(wanted);
    let columns = key.as_object().filter(|columns| columns.len() == 1);
    is_named(key) || columns.is_some_and(|columns| columns.values().all(is_named))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_named_whole_or_by_its_only_column() {
        let composite = json!({"id": 7, "region": "eu"});
        assert!(names_key(r#"{ "region": "eu", "id": 7 }"#, &composite));
        assert!(!names_key("7", &composite));
        assert!(names_key("7", &json!({"id": 7})));
        assert!(names_key("7", &json!({"id": "7"})));
        assert!(names_key("ada", &json!({"name": "ada"})));
        assert!(!names_key("7", &json!({"id": 77})));
    }
}
