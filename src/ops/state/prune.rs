//! Keeps the state topic in step with the live state. A snapshot is written when one is due, and
//! then a tombstone for each record before it that nothing needs. Compaction does the rest.
//!
//! Any sidecar may do this, also two at once, and may be killed at any point. The next round finds
//! what is left, since it looks at the whole topic.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::now_ms;
use crate::format::state::Kind;
use crate::format::state::mark::{Mark, MarksCommitted};
use crate::ops::dead_letters::{DeadLetters, stored_offsets};
use crate::services::Services;
use crate::state::Keeping;
use crate::state::log::{StateLog, key_of};
use crate::wire::{OwnedRecord, StoredRecord};

/// How many of the newest records stay for the audit trail.
const AUDIT_RECORDS: usize = 50_000;
const TOMBSTONES_AT_ONCE: usize = 5000;
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// After a round, pruning rests this many times as long as the round took.
const REST_PER_WORK: u32 = 4;
const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// Never ends.
pub async fn keep_pruned(services: &Arc<Services>) {
    loop {
        // The spread lets one sidecar begin first, which spares the others the work.
        sleep(CHECK_EVERY.mul_f32(1.0 + fastrand::f32())).await;
        if !services.state.is_snapshot_due() {
            continue;
        }
        let began = Instant::now();
        // In a task of its own, so that it never holds up the accepting of clients.
        let round = AbortOnDropHandle::new(tokio::spawn(prune(services.clone())));
        match round.await.unwrap_or_else(|error| Err(error.into())) {
            Ok(removed) => {
                tracing::info!(removed, "wrote a snapshot of the state");
                sleep(began.elapsed() * REST_PER_WORK).await;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot prune the state topic");
                sleep(REST_AFTER_FAILURE).await;
            }
        }
    }
}

/// Returns how many tombstones it wrote.
async fn prune(services: Arc<Services>) -> anyhow::Result<usize> {
    let snapshot_at = services.state.write_snapshot().await?;
    let (cluster, topic) = (&services.cluster, &services.state_topic);
    if !cluster.cached_settings(topic).compacted {
        return Ok(0);
    }
    let log = StateLog::open(cluster, topic).await?;
    let offsets = log.offsets().await?;
    let mut sorter = Sorter {
        letters: StoredLetters::read(&services).await,
        ..Sorter::default()
    };
    let note_tombstone = |record: &StoredRecord| {
        if record.content.value.is_none() {
            sorter.removed.insert(xxh3_64(key_of(record)));
        }
    };
    log.scan(offsets.clone(), note_tombstone).await?;
    let (mut stretch, mut written) = (log.stretch(offsets.start..snapshot_at), 0);
    loop {
        let batch = stretch.next().await?;
        let records = batch.iter().flatten();
        records.for_each(|it| sorter.take(&it.content));
        if batch.is_none() || sorter.unneeded.len() >= TOMBSTONES_AT_ONCE {
            let timestamp = now_ms();
            let tombstones = sorter.unneeded.drain(..).map(|key| OwnedRecord {
                timestamp,
                key: Some(key),
                ..OwnedRecord::default()
            });
            let tombstones = Vec::from_iter(tombstones);
            log.write(&tombstones).await?;
            written += tombstones.len();
        }
        if batch.is_none() {
            return Ok(written);
        }
    }
}

/// The dead letters that still exist, by the offsets under which marks name them.
struct StoredLetters {
    topic_id: String,
    offsets: Vec<Vec<Range<i64>>>,
}

impl StoredLetters {
    /// `None` if they cannot be read, as with too few rights. Then every mark stays.
    async fn read(services: &Services) -> Option<Self> {
        let id = || services.cluster.topic_id(&services.dead_letter_topic);
        let topic_id = id().await.ok()??;
        let dead_letters = DeadLetters::connect(services).await.ok()?;
        let offsets = stored_offsets(&dead_letters).await.ok()?;
        (id().await.ok()? == Some(topic_id)).then(|| Self {
            topic_id: topic_id.to_string(),
            offsets,
        })
    }

    /// The marks of other topics stay, since ranks and doubts about a copy rest on them.
    fn has_none_of(&self, mark: &Mark) -> bool {
        let stored = usize::try_from(mark.letter_partition.dead_letter_partition).ok();
        let stored = stored.and_then(|it| self.offsets.get(it));
        let is_gone = |stored: &Vec<Range<i64>>, (first, last): (i64, i64)| {
            let next = stored.get(stored.partition_point(|it| it.end <= first));
            next.is_none_or(|it| it.start > last)
        };
        mark.dead_letter_topic_id == self.topic_id
            && stored.is_some_and(|stored| mark.offsets.iter().all(|run| is_gone(stored, *run)))
    }
}

/// Takes the records before a snapshot in order, and finds those that can go. It knows keys by
/// their hashes, and a collision only leaves a record in place.
#[derive(Default)]
struct Sorter {
    letters: Option<StoredLetters>,
    /// The keys that have a tombstone.
    removed: HashSet<u64>,
    needed_marks: HashSet<u64>,
    /// The newest keys that only the audit trail needs.
    audited: VecDeque<Bytes>,
    unneeded: Vec<Bytes>,
}

impl Sorter {
    fn take(&mut self, record: &OwnedRecord) {
        let (Some(key), Some(value)) = (record.key.as_deref(), record.value.as_deref()) else {
            return;
        };
        if self.removed.contains(&xxh3_64(key)) {
            return;
        }
        // A slice of its batch would keep all of that in memory.
        let owned = || Bytes::copy_from_slice(key);
        match Keeping::of(key, Some(value)) {
            Keeping::Folded | Keeping::Snapshot => self.unneeded.push(owned()),
            Keeping::FoldedAct | Keeping::Act => self.audit(owned()),
            Keeping::Mark => {
                let letters = self.letters.as_ref().zip(Mark::decode(value).ok());
                match letters.is_some_and(|(letters, mark)| letters.has_none_of(&mark)) {
                    true => self.audit(owned()),
                    false => drop(self.needed_marks.insert(xxh3_64(key))),
                }
            }
            Keeping::Committed => {
                let is_needed = |key: &String| self.needed_marks.contains(&xxh3_64(key.as_bytes()));
                if MarksCommitted::decode(value).is_ok_and(|it| !it.keys.iter().any(is_needed)) {
                    self.audit(owned());
                }
            }
            Keeping::Replaceable | Keeping::Unknown => {}
        }
    }

    fn audit(&mut self, key: Bytes) {
        self.audited.push_back(key);
        if self.audited.len() > AUDIT_RECORDS {
            self.unneeded.extend(self.audited.pop_front());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(key: &str, fields: &str) -> OwnedRecord {
        OwnedRecord {
            key: Some(key.to_owned().into()),
            value: Some(format!(r#"{{"version":1,"optional":true{fields}}}"#).into()),
            ..OwnedRecord::default()
        }
    }

    fn mark(key: &str, topic_id: &str, offsets: &str) -> OwnedRecord {
        let fields = format!(
            r#","dead_letter_topic":"d","dead_letter_topic_id":"{topic_id}","topic":"t","partition":0,"dead_letter_partition":0,"outcome":"discarded","offsets":{offsets},"by":"ada""#
        );
        record(key, &fields)
    }

    #[test]
    fn only_what_neither_the_fold_the_trail_nor_a_dead_letter_needs_is_removed() {
        let mut sorter = Sorter {
            letters: Some(StoredLetters {
                topic_id: "ours".into(),
                offsets: vec![vec![4..6, 20..i64::MAX]],
            }),
            removed: [xxh3_64(b"baseline/has-a-tombstone")].into(),
            ..Sorter::default()
        };
        let old = [
            record("baseline/has-a-tombstone", ""),
            record("baseline/1", ""),
            record("decision/1", ""),
            record("snapshot-part/1/0", ""),
            record("sidecar/1", ""),
            record("of-a-later-release/1", ""),
            mark("resolved/erased", "ours", "[[0,3],[6,19]]"),
            mark("resolved/moved", "ours", "[[0,3],[5,5]]"),
            mark("resolved/stored", "ours", "[[19,20]]"),
            mark("resolved/copied", "another", "[[0,3]]"),
            record("resolved/unreadable", ""),
            record("committed/erased", r#","keys":["resolved/erased"]"#),
            record(
                "committed/both",
                r#","keys":["resolved/erased","resolved/moved"]"#,
            ),
        ];
        old.iter().for_each(|it| sorter.take(it));
        assert_eq!(sorter.unneeded, ["baseline/1", "snapshot-part/1/0"]);

        sorter.unneeded.clear();
        (0..AUDIT_RECORDS).for_each(|it| sorter.take(&record(&format!("act/{it}"), "")));
        assert_eq!(
            sorter.unneeded,
            ["decision/1", "resolved/erased", "committed/erased"]
        );
    }
}
