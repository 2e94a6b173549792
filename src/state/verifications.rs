//! What `verify` has found of each topic.
//!
//! Results count in the order of their offsets, so no two machines' clocks are compared. The fold
//! keeps what compaction keeps, so a sidecar that starts later reaches the same answers.

use std::collections::BTreeMap;

use parking_lot::RwLockReadGuard;

use super::{State, StateError};
use crate::format::state::verification::{Verification, VerifyOutcome};
use crate::format::state::{Kind, kind_of};

#[derive(Default)]
pub struct Verifications(BTreeMap<String, TopicVerifications>);

/// The last result of each scope and outcome, oldest first.
#[derive(Default)]
pub struct TopicVerifications(Vec<Verification>);

impl Verifications {
    /// False for a record of another kind. No verdict rests on these, so one that cannot be read
    /// stops nothing. It takes its key's record away, as compaction will.
    pub(super) fn apply(&mut self, offset: i64, key: &[u8], value: Option<&[u8]>) -> bool {
        if kind_of(key) != Verification::KIND {
            return false;
        }
        let topic = Verification::topic_in_key(key).unwrap_or_default();
        let mut results = self.0.remove(topic).unwrap_or_default();
        results.0.retain(|it| it.key() != key);
        match value.map(Verification::decode) {
            Some(Ok(result)) if result.topic == topic && result.key() == key => {
                results.0.push(result);
            }
            Some(Ok(_)) => tracing::warn!(offset, "skipped a result of verify under a wrong key"),
            Some(Err(cause)) => tracing::warn!(offset, %cause, "skipped a result of verify"),
            None => {}
        }
        if !results.0.is_empty() {
            self.0.insert(topic.to_owned(), results);
        }
        true
    }

    pub fn topics(&self) -> impl Iterator<Item = (&str, &TopicVerifications)> {
        self.0.iter().map(|(topic, it)| (topic.as_str(), it))
    }
}

impl TopicVerifications {
    /// The result that says whether the topic is right: that of the last whole run, unless that
    /// found no difference and a later key range did. A key range can show that a topic is wrong,
    /// but never that it is right.
    pub fn current(&self) -> Option<&Verification> {
        let differs = |it: &&Verification| it.outcome == VerifyOutcome::Different;
        let whole = self.0.iter().rfind(|it| !it.is_key_range);
        let later_difference = || self.later_key_ranges().find(differs);
        whole.filter(differs).or_else(later_difference).or(whole)
    }

    /// The last key range, if no whole run has followed it.
    pub fn last_key_range(&self) -> Option<&Verification> {
        self.later_key_ranges().next()
    }

    /// When the last whole run that found the topic equal ended.
    pub fn proved_equal_ms(&self) -> Option<i64> {
        let mut whole = self.0.iter().filter(|it| !it.is_key_range);
        let equal = whole.find(|it| it.outcome == VerifyOutcome::Equal);
        equal.map(|it| it.finished_ms)
    }

    /// Those since the last whole run, newest first.
    fn later_key_ranges(&self) -> impl Iterator<Item = &Verification> {
        self.0.iter().rev().take_while(|it| it.is_key_range)
    }
}

impl State {
    /// The fold waits while this is held.
    pub fn verifications(&self) -> RwLockReadGuard<'_, Verifications> {
        self.fold.verifications.read()
    }

    pub async fn record_verification(&self, verification: Verification) -> Result<(), StateError> {
        self.put(&verification.key(), Some(&verification.encode().value))
            .await
    }

    /// Removes all results of a topic. False if it has none.
    pub async fn forget_verifications(&self, topic: &str) -> Result<bool, StateError> {
        self.refresh().await?;
        let keys = (self.verifications().0.get(topic))
            .map(|results| Vec::from_iter(results.0.iter().map(Verification::key)));
        // Oldest first, so that an interruption never leaves an earlier result as the last.
        for key in keys.iter().flatten() {
            self.put(key, None).await?;
        }
        Ok(keys.is_some())
    }
}

#[cfg(test)]
mod tests {
    use VerifyOutcome::{Different, Equal, Incomplete};

    use super::*;
    use crate::format::state::verification::tests::run;

    const WHOLE: bool = false;
    const RANGE: bool = true;

    /// The runs end at the times 0, 1, 2 and so on.
    fn results(runs: &[(bool, VerifyOutcome)]) -> Vec<Verification> {
        let result = |(at, &(is_key_range, outcome))| Verification {
            is_key_range,
            ..run(outcome, at)
        };
        (0..).zip(runs).map(result).collect()
    }

    fn fold(results: &[Verification]) -> Verifications {
        let mut folded = Verifications::default();
        for result in results {
            assert!(folded.apply(0, &result.key(), Some(&result.encode().value)));
        }
        folded
    }

    /// The times of the current result, of the last proof, and of the last key range.
    fn answers(results: &[Verification]) -> [Option<i64>; 3] {
        let topic = &fold(results).0["t"];
        [
            topic.current().map(|it| it.finished_ms),
            topic.proved_equal_ms(),
            topic.last_key_range().map(|it| it.finished_ms),
        ]
    }

    #[test]
    fn the_last_proof_outlives_failed_runs() {
        let runs = [Equal, Equal, Different, Incomplete].map(|it| (WHOLE, it));
        assert_eq!(answers(&results(&runs)), [Some(3), Some(1), None]);
    }

    #[test]
    fn a_key_range_proves_nothing_and_clears_nothing() {
        let after = |runs: &[_]| answers(&results(runs));
        assert_eq!(after(&[(RANGE, Equal)]), [None, None, Some(0)]);
        for first in [Different, Incomplete] {
            let runs = [(WHOLE, first), (RANGE, Equal)];
            assert_eq!(after(&runs), [Some(0), None, Some(1)]);
        }
        let runs = [(WHOLE, Different), (RANGE, Different)];
        assert_eq!(after(&runs), [Some(0), None, Some(1)]);
    }

    #[test]
    fn a_difference_in_a_key_range_counts_until_the_next_whole_run() {
        let mut runs = vec![(WHOLE, Equal), (RANGE, Different), (RANGE, Equal)];
        assert_eq!(answers(&results(&runs)), [Some(1), Some(0), Some(2)]);
        runs.push((WHOLE, Equal));
        assert_eq!(answers(&results(&runs)), [Some(3), Some(3), None]);
    }

    #[test]
    fn compaction_changes_no_answer_after_any_four_runs() {
        let sort = |n: usize| (n % 6 < 3, [Equal, Different, Incomplete][n % 3]);
        for n in 0..6 * 6 * 6 * 6 {
            let all = results(&[n, n / 6, n / 36, n / 216].map(sort));
            let mut kept = all.clone();
            kept.retain(|it| all.iter().rfind(|last| last.key() == it.key()) == Some(it));
            assert_eq!(answers(&kept), answers(&all), "{all:?}");
        }
    }

    #[test]
    fn a_tombstone_or_junk_takes_a_result_away() {
        let (equal, different) = (run(Equal, 0), run(Different, 0).encode().value);
        let newer = br#"{"version":2,"optional":true}"#;
        for value in [None, Some(&b"junk"[..]), Some(newer), Some(&different)] {
            let mut folded = fold(std::slice::from_ref(&equal));
            assert!(folded.apply(1, &equal.key(), value));
            assert_eq!(folded.topics().count(), 0);
        }
    }
}
