//! What operators do. Each operation has one result type, which the CLI and the admin both print,
//! each in its published form. None of them needs a running sidecar.

pub mod audit;
pub mod baselines;
pub mod changes;
pub mod check_database;
pub mod columns;
pub mod connectors;
pub mod consumers;
pub mod dead_letters;
pub mod doctor;
pub mod dry_run;
pub mod notify;
mod page;
pub mod permits;
pub mod pipeline;
pub mod replay;
pub mod state;
pub mod sweep;
pub mod tail;
mod transactions;
pub mod verify;

use wildmatch::WildMatch;

/// Whether the patterns of `--topic` choose a topic. With no pattern, every topic is chosen.
pub fn is_chosen(patterns: &[WildMatch], topic: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|it| it.matches(topic))
}
