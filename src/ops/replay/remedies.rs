//! What to do about dead letters that a job has left waiting, for each cause.

use serde::Serialize;
use utoipa::ToSchema;

use crate::policy::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Remedy {
    Replay,
    /// A replay with `force`.
    Force,
    Discard,
    Approve,
    Correct,
    /// `headgate verify --repair`.
    Repair,
}

/// In a sentence, and as remedies with the most advisable first.
pub fn way_on(cause: &str) -> (&'static str, &'static [Remedy]) {
    use Remedy::{Approve, Correct, Discard, Force, Repair, Replay};
    let is_any = |rules: &[Rule]| rules.iter().any(|rule| rule.name() == cause);
    match cause {
        "expired" | "moved" | "unordered" => (
            "Discard them, and run `headgate verify --repair` to get their rows right. Force the \
             replay only if an old or a deleted row may come back.",
            &[Discard, Repair, Force],
        ),
        "overtaken" | "key-changed" | "recreated" => (
            "Reload the table from a snapshot, and discard them. Force the replay only if the \
             order of the table's events does not matter.",
            &[Discard, Force],
        ),
        "copied" => (
            "Look whether they were replayed before the topic was copied. Discard those that \
             were, and force the replay of the others.",
            &[Discard, Force],
        ),
        "open-transaction" | "late" | "new-change" => ("Replay again.", &[Replay]),
        "not-released" => ("Replay again when fewer events arrive.", &[Replay]),
        "no-partition" => (
            "Discard them, or create the topic and force the replay.",
            &[Discard, Force],
        ),
        "damaged" | "too-large" => (
            "Discard them, and run `headgate verify --repair` to get their rows right.",
            &[Discard, Repair],
        ),
        _ if is_any(&[Rule::Queued]) => (
            "Replay, correct or discard the dead letter that waits in front of them. They then \
             follow by themselves.",
            &[],
        ),
        _ if is_any(&[Rule::Malformed, Rule::PayloadMismatch, Rule::UnknownFormat]) => {
            ("Correct them, or discard them.", &[Correct, Discard])
        }
        _ if is_any(&[Rule::UnknownSchema]) => (
            "Give headgate the registry that has their schema and replay again, or discard them.",
            &[Replay, Discard],
        ),
        _ if is_any(&[Rule::Oversize, Rule::BrokerRefused]) => (
            "Change the topic's settings or its policy and replay again, or else correct or \
             discard them.",
            &[Replay, Correct, Discard],
        ),
        _ => (
            "Approve their change, or allow it in the policy and replay again. Otherwise correct \
             or discard them.",
            &[Approve, Correct, Discard],
        ),
    }
}
