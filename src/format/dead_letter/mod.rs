//! The dead-letter format: a refused record, with headers that say where it belongs and why.
//!
//! `docs/reference/formats.md` specifies it.

pub mod moved;
pub mod read;
pub mod serial;
mod topic_facts;
mod write;

pub use self::read::{Letter, LetterId};
pub use self::topic_facts::{Compaction, TopicFacts};
pub use self::write::{DeadLetter, Sender, likely_label_bytes};

const VERSION: &str = "1";

/// The headers that explain a letter. `read` and `write` list their values in this order.
const LABELS: [&str; 13] = [
    "headgate.version",
    "headgate.id",
    "headgate.topic",
    "headgate.partition",
    "headgate.position",
    "headgate.timestamp",
    "headgate.policy",
    "headgate.rule",
    "headgate.path",
    "headgate.reason",
    "headgate.change",
    "headgate.producer-id",
    "headgate.producer-epoch",
];
