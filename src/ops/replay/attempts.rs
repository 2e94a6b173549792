//! A job's attempts at one topic, each of which is a turn.
//!
//! All jobs on one topic share a transactional id, so starting a turn ends any other's. The job
//! that loses its turn waits until the topic is quiet, and goes on with what is left.

use std::collections::HashSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::time::sleep;

use super::fate::Fate;
use super::waiting_letter::WaitingLetter;
use super::{Job, ReplayError, turn};
use crate::format::state::mark::Outcome;
use crate::kafka::routes::RequestError;
use crate::kafka::writers::TransactionalWriter;
use crate::ops::dead_letters::DeadLetterError;
use crate::ops::transactions::{TRANSACTION_TIMEOUT, transactional_id};

/// Turns in a row that may resolve nothing.
const MAX_ATTEMPTS: u32 = 5;

impl Job<'_> {
    pub(super) async fn finish_topic(
        &mut self,
        topic: &str,
        mut entries: Vec<WaitingLetter>,
    ) -> Result<(), ReplayError> {
        let mut attempts = 0;
        while !self.cancel.is_cancelled() {
            let marks_before = self.reader.marks.count(topic);
            match self.take_turn(topic, &mut entries, attempts).await {
                Err(error) if is_retriable(&error) && attempts + 1 < MAX_ATTEMPTS => {}
                ended => return ended,
            }
            let cancel = self.cancel;
            let quiet = cancel.run_until_cancelled(self.wait_for_quiet(topic, attempts));
            quiet.await.transpose()?;
            let has_resolved_some = self.reader.marks.count(topic) > marks_before;
            attempts = if has_resolved_some {
                attempts.min(1) + 1
            } else {
                attempts + 1
            };
        }
        Ok(())
    }

    /// Waits until no other job has resolved any of the topic's letters for a while.
    async fn wait_for_quiet(&mut self, topic: &str, attempts: u32) -> Result<(), ReplayError> {
        loop {
            let marks_before = self.reader.marks.count(topic);
            sleep(Duration::from_millis(fastrand::u64(1500..3000) << attempts)).await;
            self.reader.marks.catch_up().await?;
            if self.reader.marks.count(topic) == marks_before {
                return Ok(());
            }
        }
    }

    async fn take_turn(
        &mut self,
        topic: &str,
        entries: &mut Vec<WaitingLetter>,
        attempts: u32,
    ) -> Result<(), ReplayError> {
        let dead_letters = self.dead_letters;
        let id = transactional_id(&dead_letters.services.state_topic, topic);
        // In case the timeout was what ended the attempt before. The last stays within the 15
        // minutes that brokers allow by default.
        let timeout = TRANSACTION_TIMEOUT * (1 << attempts);
        let mut producer = match self.options.is_dry_run {
            true => None,
            false => Some(TransactionalWriter::start(&dead_letters.brokers, &id, timeout).await?),
        };

        // Only now can no other job resolve any of these.
        self.reader.marks.catch_up().await?;
        entries.retain(|entry| !entry.is_done);
        let (marks, before) = (&self.reader.marks, entries.len());
        entries.retain(|entry| {
            entry.is_open(marks.resolution(topic, entry.letter_partition, entry.place.offset))
        });
        let elsewhere = (before - entries.len()) as u64;
        self.progress
            .send_modify(|progress| progress.resolved_elsewhere += elsewhere);
        entries.sort_by_key(|entry| {
            (
                entry.letter_partition.dead_letter_partition,
                entry.place.offset,
            )
        });

        if !self.options.is_discard() {
            return turn::replay(self, topic, entries, producer).await;
        }
        let fates = discarded(entries);
        self.conclude(topic, entries, fates, producer.as_mut())
            .await
    }
}

/// The fates of a discard's entries, which are in stored order. Of several repeats the last counts.
fn discarded(entries: &[WaitingLetter]) -> Vec<Option<Fate>> {
    let mut later = HashSet::new();
    let fate = |entry: &WaitingLetter| match later.insert(entry.id) {
        true => Some(Fate::Resolved(Outcome::Discarded)),
        false => Some(Fate::Resolved(Outcome::Repeated)),
    };
    let mut fates: Vec<_> = entries.iter().rev().map(fate).collect();
    fates.reverse();
    fates
}

/// Whether another turn may fare better.
fn is_retriable(error: &ReplayError) -> bool {
    match error {
        ReplayError::Interrupted(..) => true,
        // An offset is out of range once retention or a trim has moved the partition's start.
        ReplayError::DeadLetters(DeadLetterError::Kafka(error)) => {
            error.is_fenced()
                || matches!(
                    error,
                    RequestError::Refused(_, ResponseError::OffsetOutOfRange)
                )
        }
        _ => false,
    }
}
