//! Deletes resolved letters from the start of the dead-letter topic.
//!
//! Kafka can only cut a partition's start off, so the cut stops at the first record that may still
//! be needed: a waiting letter, a record that cannot be read, or a letter still being written.
//! It also passes all the copies that an erase has made, or none of them.

use std::collections::HashMap;

use serde::Serialize;

use super::reader::{DeadLetterReader, LetterItem};
use super::{DeadLetterError, DeadLetters};
use crate::clock::now_ms;
use crate::format::chunk::Label;
use crate::format::state::acts::{Act, Action};
use crate::ops::audit;
use crate::state::{State, StateError};
use crate::text::counted;

/// A writer gives up within a minute, so chunks this old with no last one were never acknowledged.
pub(super) const UNFINISHED_FOR_MS: i64 = 3_600_000;

#[derive(Debug, Default, Serialize)]
pub struct Trimmed {
    pub trimmed: u64,
    /// Resolved letters that lie behind one that must stay.
    pub held_back: u64,
}

impl Trimmed {
    /// Writes its line of the audit trail, unless nothing was trimmed.
    pub async fn record(&self, state: &State, by: &str) -> Result<(), StateError> {
        if self.trimmed == 0 {
            return Ok(());
        }
        let act = Act {
            events: Some(self.trimmed),
            what: Some(counted(self.trimmed, "resolved dead letter")),
            ..Act::new(Action::DeadLettersTrimmed, by)
        };
        audit::record(state, act).await
    }
}

pub async fn trim(
    dead_letters: &DeadLetters<'_>,
    is_dry_run: bool,
) -> Result<Trimmed, DeadLetterError> {
    let DeadLetters { services, brokers } = dead_letters;
    let topic = &services.dead_letter_topic;
    // An erase whose copies lie past these may still be writing more.
    let mut stable_ends = Vec::new();
    for partition in 0..dead_letters.topic().await?.partitions {
        stable_ends.push(brokers.stable_end(topic, partition).await?);
    }
    let mut reader = DeadLetterReader::open(dead_letters, &services.read_bound).await?;
    let mut cuts: Vec<i64> = reader.offsets.iter().map(|offsets| offsets.end).collect();
    // The first offset of each group of chunks whose last has not been seen.
    let mut unfinished = HashMap::new();
    let (mut resolved, mut recently) = (0, now_ms() - UNFINISHED_FOR_MS);
    while let Some(item) = reader.next().await? {
        let (partition, needed_from) = match item {
            LetterItem::Part(chunk) => {
                let label = Label::read(chunk.content.headers.view());
                if label.is_ok_and(|label| label.is_some_and(|label| label.index == 0)) {
                    unfinished.insert(
                        (chunk.partition, chunk.place.offset),
                        chunk.content.timestamp,
                    );
                }
                continue;
            }
            LetterItem::Letter(letter, _) => {
                let start = (
                    letter.letter_partition.dead_letter_partition,
                    letter.place.first_offset,
                );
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
            LetterItem::Unreadable {
                partition,
                first_offset,
            } => (partition, first_offset),
        };
        cuts[partition as usize] = cuts[partition as usize].min(needed_from);
    }
    for ((partition, offset), _) in unfinished.into_iter().filter(|(_, ms)| *ms > recently) {
        cuts[partition as usize] = cuts[partition as usize].min(offset);
    }
    for (at, log) in reader.logs().enumerate() {
        let settled = cuts[at].min(stable_ends.get(at).copied().unwrap_or(0));
        if log.last_copy.is_some_and(|last| last >= settled) {
            cuts[at] = 0;
        }
    }

    // A cut can move back after letters have gone by, so they are counted once it is known.
    let mut reader = DeadLetterReader::open(dead_letters, &services.read_bound).await?;
    let mut trimmed = 0;
    reader.stop_at(&cuts);
    while let Some(item) = reader.next().await? {
        if let LetterItem::Letter(letter, _) = item {
            let cut = cuts.get(letter.letter_partition.dead_letter_partition as usize);
            trimmed += u64::from(cut.is_some_and(|cut| letter.place.offset < *cut));
        }
    }
    for ((partition, cut), offsets) in (0..).zip(cuts).zip(&reader.offsets) {
        if cut > offsets.start && !is_dry_run {
            (services.cluster.delete_before(topic, partition, cut)).await?;
        }
    }
    Ok(Trimmed {
        trimmed,
        held_back: resolved - trimmed.min(resolved),
    })
}
