//! Deletes resolved letters from the start of the dead-letter topic.
//!
//! Kafka can only cut a partition's start off, so the cut stops at the first record that may still
//! be needed: a waiting letter, a record that cannot be read, or a letter still being written.

use std::collections::HashMap;

use serde::Serialize;

use super::inbox::{Inbox, Mail};
use super::{Pipeline, ReplayError, now_ms};
use crate::chunk::Label;

/// A writer gives up within a minute, so chunks this old with no last one were never acknowledged.
const UNFINISHED_FOR_MS: i64 = 3_600_000;

#[derive(Debug, Default, Serialize)]
pub struct Trimmed {
    pub trimmed: u64,
    /// Resolved letters that lie behind one that must stay.
    pub held_back: u64,
}

pub async fn trim(pipeline: &Pipeline<'_>, is_dry_run: bool) -> Result<Trimmed, ReplayError> {
    let mut inbox = Inbox::open(pipeline).await?;
    let mut cuts: Vec<i64> = inbox.held.iter().map(|held| held.end).collect();
    // The first offset of each group of chunks whose last has not been seen.
    let mut unfinished = HashMap::new();
    let (mut resolved, mut recently) = (0, now_ms() - UNFINISHED_FOR_MS);
    while let Some(mail) = inbox.next().await? {
        let (partition, needed_from) = match mail {
            Mail::Part(chunk) => {
                let label = Label::read(chunk.headers.view());
                if label.is_ok_and(|label| label.is_some_and(|label| label.index == 0)) {
                    unfinished.insert((chunk.partition, chunk.offset), chunk.timestamp);
                }
                continue;
            }
            Mail::Letter(letter, _) => {
                let start = (letter.lane.dead_letter_partition, letter.place.first_offset);
                unfinished.remove(&start);
                if letter.resolution.is_some() {
                    resolved += 1;
                    continue;
                }
                if letter.damage.is_some() {
                    // Any unfinished group could be the rest of it.
                    recently = i64::MIN;
                }
                start
            }
            Mail::Unreadable {
                partition,
                first_offset,
            } => (partition, first_offset),
        };
        cuts[partition as usize] = cuts[partition as usize].min(needed_from);
    }
    for ((partition, offset), _) in unfinished.into_iter().filter(|(_, ms)| *ms > recently) {
        cuts[partition as usize] = cuts[partition as usize].min(offset);
    }

    // A cut can move back after letters have gone by, so they are counted once it is known.
    let (mut inbox, mut trimmed) = (Inbox::open(pipeline).await?, 0);
    inbox.stop_at(&cuts);
    while let Some(mail) = inbox.next().await? {
        if let Mail::Letter(letter, _) = mail {
            let cut = cuts.get(letter.lane.dead_letter_partition as usize);
            trimmed += u64::from(cut.is_some_and(|cut| letter.place.offset < *cut));
        }
    }
    for ((partition, cut), held) in (0..).zip(cuts).zip(&inbox.held) {
        if cut > held.start && !is_dry_run {
            let (brokers, topic) = (&pipeline.brokers, pipeline.parts.dead_letter_topic);
            brokers.delete_before(topic, partition, cut).await?;
        }
    }
    Ok(Trimmed {
        trimmed,
        held_back: resolved - trimmed.min(resolved),
    })
}
