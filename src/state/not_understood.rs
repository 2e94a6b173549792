//! A record of the state topic that cannot be read: whom it stops, and the way on.

use crate::format::state::mark::Mark;
use crate::format::state::{Kind, Unreadable, kind_of};
use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stops {
    /// No headgate wrote it.
    Nobody,
    /// It is a mark, so whoever reads dead letters could take resolved ones for waiting.
    DeadLetterReaders,
    /// Verdicts may rest on it, so it stops commands too.
    Sidecars,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}; {}", self.problem(), self.remedy())]
pub struct NotUnderstood {
    pub offset: i64,
    pub stops: Stops,
    key: String,
    cause: String,
}

impl NotUnderstood {
    pub fn new(offset: i64, key: &[u8], cause: &Unreadable) -> Self {
        Self {
            offset,
            stops: match cause {
                Unreadable::Foreign(_) => Stops::Nobody,
                _ if kind_of(key) == Mark::KIND => Stops::DeadLetterReaders,
                _ => Stops::Sidecars,
            },
            key: printable(&String::from_utf8_lossy(key), 200),
            cause: printable(&cause.to_string(), 400),
        }
    }

    /// Whether it is skipped where a mark was expected.
    pub fn is_junk_mark(&self) -> bool {
        self.stops == Stops::Nobody && kind_of(self.key.as_bytes()) == Mark::KIND
    }

    pub fn problem(&self) -> String {
        let Self { offset, cause, .. } = self;
        match self.stops {
            Stops::Nobody => {
                format!("headgate skipped a record of the state topic, at offset {offset}: {cause}")
            }
            _ => {
                format!("the record at offset {offset} of the state topic cannot be read: {cause}")
            }
        }
    }

    pub fn remedy(&self) -> String {
        let lead = match self.stops {
            Stops::Nobody => "to remove it",
            _ => "upgrade headgate, or if no headgate wrote it",
        };
        format!("{lead}, write a tombstone with its key `{}`", self.key)
    }
}
