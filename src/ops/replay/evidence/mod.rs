//! Whether what a topic shows allows a letter to be written. Nothing here waits.
//!
//! | Module | Job |
//! |---|---|
//! | `expiry` | Whether the topic still shows what came after a letter |
//! | `history` | What has been read of the topic, and what need not be decoded |
//! | `event`, `events` | One decoded record; those that speak against letters |
//! | `truncate` | What came before a truncate, and what after |
//! | `stretches` | The order in which letters of different partitions must go |

mod event;
mod events;
mod expiry;
mod history;
mod stretches;
#[cfg(test)]
mod tests;
mod truncate;

use std::collections::HashMap;

use uuid::Uuid;

pub use self::event::{Event, Key, KeyBytes, KeyHash, Placed, key_hash};
pub use self::events::{Events, Writer};
pub use self::expiry::{Refusal, TopicNow};
pub use self::history::{History, OwnBatch};
pub use self::stretches::stretches;
pub use self::truncate::AfterTruncate;

/// How far the clocks that stamp a topic's records may disagree.
pub const SKEW_MS: i64 = 300_000;

/// What speaks against writing a letter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Objection {
    Outranked,
    Expired,
    Recreated,
    Unordered,
    Moved,
    KeyChanged,
    Overtaken,
}

impl Objection {
    /// The cause under which the letter is left waiting, and the reason.
    pub fn explain(self) -> (&'static str, &'static str) {
        match self {
            Self::Outranked => ("outranked", "a truncate of its table came after it"),
            Self::Expired => (
                "expired",
                "the topic may no longer hold what came after it, so replaying could bring back a \
                 deleted row; take a snapshot of the table and discard it, or use --force",
            ),
            Self::Recreated => (
                "recreated",
                "the topic has been deleted and made again since, so replaying could put an old \
                 row on top; discard it if the table has had a snapshot since, or use --force",
            ),
            Self::Unordered => (
                "unordered",
                "nothing proves which of a truncate and an event of its table came first, as after \
                 a failover; take a snapshot of the table and discard it, or use --force",
            ),
            Self::Moved => (
                "moved",
                "a row that it would write has a newer record on another partition, so replaying \
                 could put an old row on top; take a snapshot of the table and discard it, or use \
                 --force",
            ),
            Self::KeyChanged => (
                "key-changed",
                "newer records of its table have a key with other fields or types, and could be of \
                 its row; take a snapshot of the table and discard it, or use --force",
            ),
            Self::Overtaken => (
                "overtaken",
                "it has no key, and newer records of its table have been written, which could be \
                 of its row; reload the table from a snapshot and discard it, or use --force",
            ),
        }
    }
}

/// The history of each topic, which a job keeps between its turns.
#[derive(Default)]
pub struct Histories(HashMap<String, History>);

impl Histories {
    /// A topic's history, which is empty unless an earlier turn has left one that still holds.
    pub fn take(&mut self, topic: &str, id: Uuid, partitions: usize) -> History {
        let kept = self.0.remove(topic).filter(|it| it.is_of(id, partitions));
        kept.unwrap_or_else(|| History::new(id, partitions))
    }

    /// All topics together are held to the limit of one.
    pub fn keep(&mut self, topic: &str, mut history: History) {
        if history.fullness() >= 1.0 {
            history.start_again(false);
        }
        if self.0.values().map(History::fullness).sum::<f64>() + history.fullness() > 1.0 {
            self.0.clear();
        }
        self.0.insert(topic.to_owned(), history);
    }
}
