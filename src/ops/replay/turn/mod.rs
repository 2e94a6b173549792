//! One turn of a replay at one topic: its letters are cut into stretches, each stretch gets an index
//! of what came after it, and is written in rounds of one transaction each.
//!
//! | Module | Job |
//! |---|---|
//! | `topic` | Finds the topic as it is now, and the ends of the letters' transactions |
//! | `index` | Cuts the stretches, and reads what came after each |
//! | `write` | Decides on each letter of a round, writes it and commits |

mod index;
mod topic;
mod write;

use tokio::time::sleep_until;

use super::decoder::Decoder;
use super::evidence::{History, TopicNow};
use super::fate::{self, Endings};
use super::topic_writer::{Destination, TopicWriter};
use super::waiting_letter::{WaitingLetter, arrange};
use super::{Job, ReplayError, interrupted};
use crate::format::dead_letter::Letter;
use crate::kafka::writers::TransactionalWriter;
use crate::wire::OwnedRecord;

/// A round takes this many letters, and more while it has more newer records than letters to write,
/// since the next round could have to write those once more.
const ROUND_LETTERS: usize = 5000;
/// How many letters are loaded and judged together.
const GROUP_LETTERS: usize = 250;
const GROUP_BYTES: usize = 4 << 20;

struct Turn<'j, 'a, 't> {
    job: &'j mut Job<'a>,
    topic: &'t str,
    decoder: Decoder<'t>,
    now: TopicNow,
    history: History,
    /// Lowered while live records keep overtaking a round before it is committed.
    most_in_round: usize,
}

pub async fn replay<'a: 't, 't>(
    job: &mut Job<'a>,
    topic: &'t str,
    entries: &mut Vec<WaitingLetter>,
    mut producer: Option<TransactionalWriter<'t>>,
) -> Result<(), ReplayError> {
    let (services, brokers) = (job.dead_letters.services, &job.dead_letters.brokers);
    let fates = |job: &Job<'_>, entries: &mut [_], now: &_, endings: &_| {
        fate::fates(entries, now, endings, job.options, |it| {
            job.reader.doubt(it)
        })
    };
    job.content_bytes = 0;
    let Some(found) = brokers.topic(topic).await? else {
        let fates = fates(job, entries, &TopicNow::default(), &Endings::new());
        return job.conclude(topic, entries, fates, None).await;
    };
    let destination = Destination {
        services,
        topic,
        settings: services.cluster.fetch_settings(topic).await?,
        oversize: services.governing(topic).unwrap_or_default().oversize,
    };
    let history = (job.histories).take(topic, found.id, found.partitions as usize);
    let now = topic::find(brokers, destination, found, entries).await?;
    let endings = topic::find_endings(brokers, topic, entries, &now, &history).await?;
    let fates = fates(job, entries, &now, &endings);
    job.conclude(topic, entries, fates, producer.as_mut())
        .await?;

    let mut writer = TopicWriter::new(destination, producer);
    let mut turn = Turn {
        job,
        topic,
        decoder: Decoder::new(services, topic),
        now,
        history,
        most_in_round: usize::MAX,
    };
    // This repeats only if a record shows that keys must be decoded after all.
    let outcome = loop {
        entries.retain(|entry| !entry.is_done);
        let cancel = turn.job.cancel;
        let assigned = cancel.run_until_cancelled(turn.assign_stretches(entries));
        match assigned.await {
            Some(Ok(())) => {}
            stopped => break stopped.unwrap_or(Ok(())),
        }
        let was_decoding = turn.history.events.is_some();
        let Err(error) = turn.write_all(entries, &mut writer).await else {
            break Ok(());
        };
        // If this fails too, the next turn or the timeout aborts the transaction.
        let is_undone = writer.abort().await.is_ok();
        let has_begun_decoding = !was_decoding && turn.history.events.is_some();
        if !is_undone || !has_begun_decoding {
            break Err(error);
        }
    };
    if outcome.is_err() {
        turn.history.start_again(false);
    }
    if let Some(events) = &mut turn.history.events {
        events.end_turn();
    }
    turn.job.histories.keep(topic, turn.history);
    outcome
}

impl<'a: 't, 't> Turn<'_, 'a, 't> {
    async fn write_all(
        &mut self,
        entries: &mut [WaitingLetter],
        writer: &mut TopicWriter<'t>,
    ) -> Result<(), ReplayError> {
        let cancel = self.job.cancel;
        let earliest_ms = entries.iter().map(|it| it.refusal.timestamp).min();
        let stretches = entries.chunk_by_mut(|a, b| a.stretch == b.stretch);
        let mut stretches: Vec<_> = stretches.rev().collect();
        while let Some(mut stretch) = stretches.pop() {
            arrange(stretch);
            let indexing = self.index_newer_records(stretch, earliest_ms.unwrap_or_default());
            let Some(newer) = cancel.run_until_cancelled(indexing).await else {
                return Ok(());
            };
            let Some(mut newer) = newer? else {
                let (early, late) = stretch.split_at_mut(stretch.len() / 2);
                stretches.extend([late, early]);
                continue;
            };
            while !stretch.is_empty() {
                let paced = cancel.run_until_cancelled(sleep_until(self.job.next_round));
                if paced.await.is_none() {
                    return Ok(());
                }
                let taken = self.write_round(stretch, &mut newer, writer).await?;
                stretch = &mut stretch[taken..];
            }
        }
        Ok(())
    }

    async fn load_group(
        &mut self,
        entries: &[WaitingLetter],
    ) -> Result<Vec<OwnedRecord>, ReplayError> {
        let (mut contents, mut bytes) = (Vec::new(), 0);
        for entry in entries.iter().take(GROUP_LETTERS) {
            let content = self.load(entry).await?;
            bytes += content.len_bytes();
            contents.push(content);
            if bytes >= GROUP_BYTES {
                break;
            }
        }
        Ok(contents)
    }

    async fn load(&mut self, entry: &WaitingLetter) -> Result<OwnedRecord, ReplayError> {
        if let Some(content) = &entry.content {
            return Ok(OwnedRecord::clone(content));
        }
        if let Some(content) = self.job.options.correction_of(entry.id) {
            return Ok(content.clone());
        }
        let partition = entry.letter_partition.dead_letter_partition;
        let letter = self.job.reader.load(partition, entry.place).await?;
        let gone = || interrupted(self.topic, "its dead letters are being deleted");
        let stored = letter.ok_or_else(gone)?;
        Ok(Letter::content_of(stored, entry.refusal.timestamp))
    }
}
