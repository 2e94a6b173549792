//! Which dead letters are resolved, as `resolved` records in the state topic.
//!
//! A mark is written in the transaction that it speaks of, and counts once that has committed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{DeadLetterError, DeadLetters};
use crate::clock::now_ms;
use crate::format::state::mark::{LetterPartition, Mark, Outcome, Resolution, Span};
use crate::format::state::{Kind, kind_of};
use crate::kafka::log::PartitionLog;
use crate::kafka::writers::TransactionalWriter;
use crate::kafka::{Item, ReadBound};
use crate::wire::{Batch, Codec, Draft, HeaderList, StoredRecord};

/// Keeps a mark to some 100 KB before compression.
const MAX_SPANS: usize = 5000;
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

fn joined(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_unstable();
    spans.dedup_by(|next, last| {
        let touches = next.0 == last.1 + 1;
        if touches {
            last.1 = next.1;
        }
        touches
    });
    spans
}

/// Who resolves letters, and why.
#[derive(Clone, Copy)]
pub struct Signature<'a> {
    pub by: &'a str,
    pub why: Option<&'a str>,
}

/// By each span's last offset, its first offset and what became of it.
type Spans = BTreeMap<i64, (i64, Arc<Resolution>)>;

/// The committed marks for one dead-letter topic.
pub struct Marks<'a> {
    dead_letters: &'a DeadLetters<'a>,
    dead_letter_topic_id: String,
    log: PartitionLog<'a>,
    /// Marks whose transaction is still open, by producer. They hold nothing else up.
    undecided: HashMap<i64, Vec<StoredRecord>>,
    resolved: HashMap<String, HashMap<LetterPartition, Spans>>,
}

impl<'a> Marks<'a> {
    pub async fn read(
        dead_letters: &'a DeadLetters<'a>,
        topic_id: Uuid,
        bound: &ReadBound,
    ) -> Result<Self, DeadLetterError> {
        let (brokers, topic) = (&dead_letters.brokers, &dead_letters.services.state_topic);
        let mut marks = Self {
            dead_letters,
            dead_letter_topic_id: topic_id.to_string(),
            log: PartitionLog::new(brokers, topic, 0, brokers.offsets(topic, 0).await?.start)
                .within(bound.without_content()),
            undecided: HashMap::new(),
            resolved: HashMap::new(),
        };
        marks.catch_up().await?;
        Ok(marks)
    }

    pub fn resolution(
        &self,
        topic: &str,
        letter_partition: LetterPartition,
        offset: i64,
    ) -> Option<&Arc<Resolution>> {
        let spans = self.resolved.get(topic)?.get(&letter_partition)?;
        let (_, (first, resolution)) = spans.range(offset..).next()?;
        (*first <= offset).then_some(resolution)
    }

    /// Grows whenever letters of the topic are resolved.
    pub fn spans(&self, topic: &str) -> usize {
        let letter_partitions = self.resolved.get(topic).into_iter().flatten();
        letter_partitions.map(|(_, spans)| spans.len()).sum()
    }

    pub async fn catch_up(&mut self) -> Result<(), DeadLetterError> {
        let end = self.log.end().await?;
        while let Some(batch) = self.log.next(end).await? {
            if let Some(marker) = self.log.marker(&batch)? {
                let decided = self.undecided.remove(&marker.producer_id);
                for record in decided.into_iter().flatten().filter(|_| marker.is_commit) {
                    self.apply(&record)?;
                }
            }
            for item in self.log.open(&batch)? {
                let Item::Whole(record) = item else { continue };
                if record.content.key.as_deref().map(kind_of) != Some(Mark::KIND) {
                    continue;
                }
                match batch.transaction {
                    Some(producer) => self.undecided.entry(producer).or_default().push(record),
                    None => self.apply(&record)?,
                }
            }
        }
        self.log.rest();
        Ok(())
    }

    fn apply(&mut self, record: &StoredRecord) -> Result<(), DeadLetterError> {
        let Some(value) = &record.content.value else {
            return Ok(());
        };
        let mark = Mark::decode(value)
            .map_err(|cause| DeadLetterError::Mark(record.place.offset, cause))?;
        if mark.dead_letter_topic != self.dead_letters.services.dead_letter_topic
            || mark.dead_letter_topic_id != self.dead_letter_topic_id
        {
            return Ok(());
        }
        let resolution = Arc::new(Resolution {
            outcome: mark.outcome,
            at_ms: record.content.timestamp,
            by: mark.by,
            why: mark.why,
        });
        let letter_partitions = self.resolved.entry(mark.topic).or_default();
        let spans = mark.offsets.into_iter();
        (letter_partitions.entry(mark.letter_partition).or_default())
            .extend(spans.map(|(first, last)| (last, (first, resolution.clone()))));
        Ok(())
    }

    /// Adds the marks to the producer's transaction, and commits it.
    pub async fn commit(
        &mut self,
        producer: &mut TransactionalWriter<'_>,
        topic: &str,
        resolved: Resolved,
        signature: Signature<'_>,
    ) -> Result<(), DeadLetterError> {
        let services = self.dead_letters.services;
        for ((outcome, letter_partition), spans) in resolved.0 {
            for offsets in joined(spans).chunks(MAX_SPANS) {
                let mark = Mark {
                    dead_letter_topic: services.dead_letter_topic.to_owned(),
                    dead_letter_topic_id: self.dead_letter_topic_id.clone(),
                    topic: topic.to_owned(),
                    letter_partition,
                    outcome,
                    offsets: offsets.to_vec(),
                    by: signature.by.to_owned(),
                    why: signature.why.map(str::to_owned),
                };
                let record = mark.encode();
                let key = record.key(Uuid::new_v4());
                let draft = Draft {
                    timestamp: now_ms(),
                    key: Some(&key),
                    value: Some(&record.value),
                    headers: HeaderList::default(),
                };
                let batch = Batch::blank(true)
                    .rebuild(Codec::Zstd, [draft].into_iter(), usize::MAX)
                    .expect("one record makes a batch");
                producer.write(&services.state_topic, 0, batch).await?;
            }
        }
        producer.end(true).await?;

        // The marker follows the acknowledgement, and whoever looks next should find it.
        let deadline = Instant::now() + MARKER_WAIT;
        loop {
            self.catch_up().await?;
            if !self.undecided.contains_key(&producer.id) || Instant::now() >= deadline {
                return Ok(());
            }
            sleep(Duration::from_millis(3)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_in_a_row_make_one_span_and_a_waiting_one_parts_it() {
        assert_eq!(
            joined(vec![(5, 9), (3, 4), (12, 12), (13, 20)]),
            [(3, 9), (12, 20)]
        );
    }
}
