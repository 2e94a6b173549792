//! Whether the topic has provably caught up with the rows that were read.
//!
//! A heartbeat holds only the connector's clock, so it proves nothing itself. It moves PostgreSQL's
//! slot, though, and Connect confirms a position only once Kafka has every event before it.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::error::VerifyError;
use super::records::Cursor;
use super::suspect::Suspect;
use crate::cdc::{LogEnd, Op, Source};
use crate::database::Session;

/// Where the source's log ended just after rows were read.
#[derive(Clone)]
pub struct Checkpoint {
    /// `None` if it has no positions, or is a standby, whose rows may be older than the topic's.
    log_end: Option<LogEnd>,
    deadline: Instant,
    /// The partitions that have an event from after it.
    passed: HashSet<i32>,
    /// Where the topic ended, open transactions included, once the slots had confirmed it.
    confirmed_by: Option<Cursor>,
    /// Whether the latest reading of the topic met events from before it.
    pub is_approached: bool,
}

impl Checkpoint {
    pub async fn note(session: &mut Session, settle: Duration) -> Result<Self, VerifyError> {
        let position = session.position().await?;
        Ok(Self {
            log_end: position.log_end.filter(|_| !position.is_standby),
            deadline: Instant::now() + settle,
            passed: HashSet::new(),
            confirmed_by: None,
            is_approached: false,
        })
    }

    pub fn on_event(&mut self, partition: i32, op: Op, source: &Source) {
        let is_within = (self.log_end.as_ref()).and_then(|end| source.is_within(end));
        // A snapshot's rows come in no order of the log.
        if op == Op::Read || is_within == Some(true) {
            self.is_approached = true;
        } else if is_within == Some(false) {
            self.passed.insert(partition);
        }
    }

    pub fn on_slots(&mut self, confirmed: &[Option<i64>], written: &Cursor) {
        if let Some(LogEnd::Lsn(end)) = self.log_end
            && confirmed.iter().min().is_some_and(|it| *it >= Some(end))
        {
            self.confirmed_by.get_or_insert_with(|| written.clone());
        }
    }

    /// A row that the topic lacks could come in any partition.
    fn is_passed_for(&self, suspect: &Suspect, cursor: &Cursor) -> bool {
        let own = suspect
            .topic
            .latest()
            .at
            .filter(|_| !suspect.key.packed.is_empty());
        (self.confirmed_by.as_ref()).is_some_and(|it| has_reached(cursor, it))
            || own.is_some_and(|at| self.passed.contains(&at.partition))
            || self.passed.len() == cursor.ends.len()
    }
}

pub fn has_reached(cursor: &Cursor, other: &Cursor) -> bool {
    (other.ends.iter()).all(|(partition, end)| cursor.ends.get(partition) >= Some(end))
}

/// What is known of the topic, for a suspect that it has not cleared.
#[derive(Clone, Copy, PartialEq)]
pub enum CatchUp {
    /// It has every event from before the row was read.
    Passed,
    /// Events from before then were still arriving.
    Behind,
    /// A transaction that stays open hides the records after its first.
    Blocked,
    Unknown,
}

/// How far the topic was followed, and the checkpoints after the first and the second reading.
pub struct Settled {
    pub cursor: Cursor,
    pub checkpoints: Vec<Checkpoint>,
    /// Whether the last round fell short of what had been written by the round before it.
    pub is_blocked: bool,
}

impl Settled {
    /// A row that has not changed was read long ago, and needs no new wait.
    fn checkpoint(&self, suspect: &Suspect) -> &Checkpoint {
        let later = self
            .checkpoints
            .get(1)
            .filter(|_| suspect.table.has_changed());
        later.unwrap_or(&self.checkpoints[0])
    }

    pub fn catch_up(&self, suspect: &Suspect) -> CatchUp {
        match self.checkpoint(suspect) {
            checkpoint if checkpoint.is_passed_for(suspect, &self.cursor) => CatchUp::Passed,
            _ if self.is_blocked => CatchUp::Blocked,
            checkpoint if checkpoint.is_approached && checkpoint.passed.is_empty() => {
                CatchUp::Behind
            }
            _ => CatchUp::Unknown,
        }
    }

    pub fn is_awaited(&self, suspect: &Suspect) -> bool {
        let is_on_its_way = suspect.agreed.is_none() && self.catch_up(suspect) != CatchUp::Passed;
        (is_on_its_way || !suspect.is_replica_cleared)
            && Instant::now() < self.checkpoint(suspect).deadline
    }
}
