//! Which dead letters are meant. Every condition that is set must hold.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

use serde_json::Value;
use wildmatch::WildMatch;

use super::DeadLetterError;
use super::reader::DeadLetterReader;
use crate::format::dead_letter::{Letter, LetterId};
use crate::format::state::mark::Outcome;
use crate::gate::Side;
use crate::ops::is_chosen;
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
    pub bound: Option<Bound>,
}

/// Where the dead-letter topic ended when a list was made, which leaves out all that came later.
/// A letter keeps its first offset when an erase moves it, so it stays on its side of the bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Bound {
    /// The start of the topic's id. Offsets start again in a topic that was made anew.
    topic_id: String,
    /// By partition.
    ends: Vec<i64>,
}

impl Bound {
    const ID_DIGITS: usize = 8;

    pub(super) fn of(reader: &DeadLetterReader<'_>) -> Self {
        let id = reader.marks.dead_letter_topic_id();
        Self {
            topic_id: id.chars().take(Self::ID_DIGITS).collect(),
            ends: reader.offsets.iter().map(|offsets| offsets.end).collect(),
        }
    }

    fn admits(&self, letter: &Letter) -> bool {
        let partition = letter.letter_partition.dead_letter_partition as usize;
        (self.ends.get(partition)).is_some_and(|end| letter.place.offset < *end)
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.topic_id)?;
        self.ends.iter().try_for_each(|end| write!(f, "-{end}"))
    }
}

impl FromStr for Bound {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (id, ends) = text.trim().split_once('-')?;
            let is_id = id.len() == Self::ID_DIGITS && hex::decode(id).is_ok();
            let ends = ends.split('-').map(|end| end.parse().ok());
            Some(Self {
                topic_id: is_id.then(|| id.to_ascii_lowercase())?,
                ends: ends.collect::<Option<_>>()?,
            })
        };
        read().ok_or("a bound is as a list of dead letters gives it, such as 00c4962a-1500")
    }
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
    pub fn of_topic(topic: &str) -> Self {
        Self {
            topics: vec![WildMatch::new(topic)],
            ..Self::default()
        }
    }

    /// Fails if its bound says nothing of the topic that `reader` reads.
    pub(in crate::ops) fn check_bound(
        &self,
        reader: &DeadLetterReader<'_>,
    ) -> Result<(), DeadLetterError> {
        match &self.bound {
            Some(bound) if bound.topic_id != Bound::of(reader).topic_id => {
                Err(DeadLetterError::StaleBound)
            }
            _ => Ok(()),
        }
    }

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
        is_chosen(&self.topics, topic)
    }

    /// Whether any of its topics has a partition that is held under strict order.
    pub fn admits_a_held_topic(&self, state: &State) -> bool {
        (state.holds().topics())
            .any(|(topic, holds)| !holds.partitions.is_empty() && self.admits_topic(topic))
    }

    /// Checks every condition but `key`, so it needs no content.
    pub(super) fn admits_labels(&self, letter: &Letter) -> bool {
        self.admits_topic(&letter.topic)
            && (self.rule.as_ref()).is_none_or(|rule| *rule == letter.rule)
            && (self.change.is_none() || self.change == letter.change)
            && self.since_ms.is_none_or(|ms| letter.refused_at_ms >= ms)
            && self.until_ms.is_none_or(|ms| letter.refused_at_ms < ms)
            && (self.ids.is_empty() || self.ids.contains(&letter.id))
            && self.bound.as_ref().is_none_or(|bound| bound.admits(letter))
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
    fn a_bound_reads_back_as_it_is_written_and_nothing_else_is_one() {
        let bound: Bound = "00c4962a-15-0".parse().unwrap();
        assert_eq!(
            (bound.to_string(), bound.ends),
            ("00c4962a-15-0".into(), vec![15, 0])
        );
        for wrong in [
            "",
            "15",
            "00c4962a",
            "00c4962a-",
            "00c4962a--1",
            "zzzzzzzz-1",
        ] {
            assert!(wrong.parse::<Bound>().is_err(), "{wrong}");
        }
    }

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
