//! Which dead letters are resolved, as `resolved` records in the state topic.
//!
//! A mark is written in the transaction that it speaks of, and counts once that has committed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::copied_marks::CopiedMarks;
use super::runs::{Runs, joined};
use super::{DeadLetterError, DeadLetters};
use crate::clock::now_ms;
use crate::format::state::mark::{
    LetterPartition, Mark, MarksCommitted, Outcome, Resolution, Span,
};
use crate::format::state::{Kind, Unreadable, kind_of};
use crate::kafka::ReadBound;
use crate::kafka::writers::TransactionalWriter;
use crate::state::{CommittedRecords, NotUnderstood};
use crate::wire::{Batch, Codec, Draft, Encoded, HeaderList, StoredRecord};

/// Keeps a record under some 250 KB before compression, even if no two letters are in a row.
const MAX_NAMED: usize = 5000;
const MARKER_WAIT: Duration = Duration::from_secs(10);

/// What one transaction resolves in one topic.
#[derive(Default)]
pub struct Resolved(BTreeMap<(Outcome, LetterPartition), Vec<Span>>);

impl Resolved {
    pub fn add(&mut self, outcome: Outcome, letter_partition: LetterPartition, span: Span) {
        self.0
            .entry((outcome, letter_partition))
            .or_default()
            .push(span);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Who resolves letters, and why.
#[derive(Clone, Copy)]
pub struct Signature<'a> {
    pub by: &'a str,
    pub why: Option<&'a str>,
    pub job: &'a str,
}

#[derive(Default)]
struct TopicMarks {
    count: usize,
    offsets: HashMap<LetterPartition, Runs<Arc<Resolution>>>,
}

/// The committed marks for one dead-letter topic.
pub struct Marks<'a> {
    dead_letters: &'a DeadLetters<'a>,
    dead_letter_topic_id: String,
    log: CommittedRecords<'a>,
    resolved: HashMap<String, TopicMarks>,
    /// The marks that were written for another dead-letter topic, of which this may be a copy.
    pub(super) copied: CopiedMarks,
    /// The keys of committed marks that no `MarksCommitted` record names yet.
    unconfirmed: BTreeSet<String>,
    /// The keys that such a record has named before their marks were seen to commit.
    confirmed_early: BTreeSet<String>,
    /// By key, until a tombstone takes it back.
    not_understood: HashMap<Bytes, NotUnderstood>,
}

impl<'a> Marks<'a> {
    pub async fn read(
        dead_letters: &'a DeadLetters<'a>,
        topic_id: Uuid,
        bound: &ReadBound,
    ) -> Result<Self, DeadLetterError> {
        let kinds = &[Mark::KIND, MarksCommitted::KIND];
        let mut marks = Self {
            dead_letters,
            dead_letter_topic_id: topic_id.to_string(),
            log: CommittedRecords::open(
                &dead_letters.brokers,
                &dead_letters.services.state_topic,
                bound,
                kinds,
            )
            .await?,
            resolved: HashMap::new(),
            copied: CopiedMarks::default(),
            unconfirmed: BTreeSet::new(),
            confirmed_early: BTreeSet::new(),
            not_understood: HashMap::new(),
        };
        marks.catch_up().await?;
        Ok(marks)
    }

    pub(super) fn dead_letter_topic_id(&self) -> &str {
        &self.dead_letter_topic_id
    }

    /// What the marks that were written for this very topic say.
    pub fn resolution(
        &self,
        topic: &str,
        letter_partition: LetterPartition,
        offset: i64,
    ) -> Option<&Arc<Resolution>> {
        let marks = self.resolved.get(topic)?;
        marks.offsets.get(&letter_partition)?.get(offset)
    }

    /// How many marks a topic has. It grows whenever letters of the topic are resolved.
    pub fn count(&self, topic: &str) -> usize {
        self.resolved.get(topic).map_or(0, |marks| marks.count)
    }

    pub async fn catch_up(&mut self) -> Result<(), DeadLetterError> {
        let end = self.log.end().await?;
        while let Some(records) = self.log.next(end).await? {
            for (record, is_committed) in records {
                self.apply(&record, is_committed);
            }
        }
        let first = self.not_understood.values().min_by_key(|it| it.offset);
        first.cloned().map_or(Ok(()), |found| Err(found.into()))
    }

    /// A mark outside any transaction was copied from another state topic.
    fn apply(&mut self, record: &StoredRecord, is_committed: bool) {
        let key = record.content.key.as_deref().unwrap_or_default();
        self.not_understood.remove(key);
        let Some(value) = &record.content.value else {
            return;
        };
        if kind_of(key) == MarksCommitted::KIND {
            for key in MarksCommitted::decode(value).map_or(Vec::new(), |it| it.keys) {
                self.copied.confirm(&key);
                // It can overtake the marker of the mark's transaction.
                if !self.unconfirmed.remove(&key) && !self.log.undecided.is_empty() {
                    self.confirmed_early.insert(key);
                }
            }
            return;
        }
        let mark = match Mark::decode(value) {
            Ok(mark) => mark,
            Err(Unreadable::Foreign(_)) => return,
            Err(cause) => {
                let found = NotUnderstood::new(record.place.offset, key, &cause);
                self.not_understood.insert(key.to_vec().into(), found);
                return;
            }
        };
        let (key, at_ms) = (String::from_utf8_lossy(key), record.content.timestamp);
        if is_committed && !mark.serials.is_empty() && !self.confirmed_early.remove(&*key) {
            self.unconfirmed.insert(key.to_string());
        }
        if mark.dead_letter_topic != self.dead_letters.services.dead_letter_topic
            || mark.dead_letter_topic_id != self.dead_letter_topic_id
        {
            return self.copied.add(&key, mark, at_ms, is_committed);
        }
        let resolution = Arc::new(mark.resolution(at_ms));
        let marks = self.resolved.entry(mark.topic).or_default();
        marks.count += 1;
        let runs = marks.offsets.entry(mark.letter_partition).or_default();
        for offsets in mark.offsets {
            runs.insert(offsets, resolution.clone());
        }
    }

    /// Adds the marks to the producer's transaction, and commits it.
    pub async fn commit(
        &mut self,
        producer: &mut TransactionalWriter<'_>,
        topic: &str,
        resolved: Resolved,
        signature: Signature<'_>,
    ) -> Result<(), DeadLetterError> {
        let DeadLetters { services, brokers } = self.dead_letters;
        let mut keys = Vec::new();
        for ((outcome, letter_partition), spans) in resolved.0 {
            for spans in spans.chunks(MAX_NAMED) {
                let serials = joined(spans.iter().map(|it| (it.serial, it.serial)));
                let mark = Mark {
                    dead_letter_topic: services.dead_letter_topic.to_owned(),
                    dead_letter_topic_id: self.dead_letter_topic_id.clone(),
                    topic: topic.to_owned(),
                    letter_partition,
                    outcome,
                    offsets: joined(spans.iter().map(|it| it.offsets)),
                    serials: (serials.into_iter())
                        .map(|(first, last)| (first, (last - first + 1) as u32))
                        .collect(),
                    derived_until_ms: spans.iter().filter_map(|it| it.derived_at_ms).max(),
                    by: signature.by.to_owned(),
                    why: signature.why.map(str::to_owned),
                    job: Some(signature.job.to_owned()),
                };
                let (key, batch) = batch_of(&mark, true, brokers.codec());
                producer.write(&services.state_topic, 0, batch).await?;
                keys.push(key);
            }
        }
        producer.end(true).await?;

        // This also makes up for an earlier job that was killed at this point.
        keys.extend(self.unconfirmed.iter().cloned());
        for keys in keys.chunks(MAX_NAMED) {
            let keys = keys.to_vec();
            let (_, batch) = batch_of(&MarksCommitted { keys }, false, brokers.codec());
            let written = brokers.produce(&services.state_topic, 0, &batch, None);
            if let Err(error) = written.await {
                tracing::warn!(%error, "cannot note that marks have committed; the next job will");
            }
        }

        // The marker follows the acknowledgement, and whoever looks next should find it.
        let deadline = Instant::now() + MARKER_WAIT;
        loop {
            self.catch_up().await?;
            if !self.log.undecided.contains_key(&producer.id) || Instant::now() >= deadline {
                return Ok(());
            }
            sleep(Duration::from_millis(3)).await;
        }
    }
}

/// A batch of one state record, and its key.
fn batch_of(record: &impl Kind, is_transactional: bool, codec: Option<Codec>) -> (String, Encoded) {
    let record = record.encode();
    let key = record.key(Uuid::new_v4());
    let draft = Draft {
        timestamp: now_ms(),
        key: Some(&key),
        value: Some(&record.value),
        headers: HeaderList::default(),
    };
    let batch = Batch::blank(is_transactional)
        .rebuild(
            codec.unwrap_or(Codec::Zstd),
            [draft].into_iter(),
            usize::MAX,
        )
        .expect("one record makes a batch");
    (String::from_utf8_lossy(&key).into_owned(), batch)
}
