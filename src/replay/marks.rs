//! Which dead letters are resolved, as `resolved` records in the state topic.
//!
//! A mark is written in the transaction that it speaks of, and counts once that has committed.
//! `docs/replay.md` specifies it. Stored marks must stay readable, so a change here needs a new
//! `VERSION`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::kafka::{Item, Log, Producer};
use super::{Pipeline, ReplayError, now_ms};
use crate::broker::whole::Whole;
use crate::state::RESOLVED_KIND;
use crate::wire::{Batch, Codec, Draft, HeaderList};

const VERSION: u32 = 1;
/// Keeps a mark to some 100 KB before compression.
const MAX_SPANS: usize = 5000;
const MARKER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Replayed,
    Discarded,
    /// A later dead letter holds the same record.
    Repeated,
    /// Its producer aborted the transaction that it was in.
    Aborted,
    /// A truncate came after it.
    Outranked,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Replayed => "replayed",
            Self::Discarded => "discarded",
            Self::Repeated => "repeated",
            Self::Aborted => "aborted",
            Self::Outranked => "outranked",
        }
    }
}

#[derive(Debug)]
pub struct Resolution {
    pub outcome: Outcome,
    pub at_ms: i64,
    pub by: String,
    pub why: Option<String>,
}

/// The letters of one partition of a topic, within one partition of the dead-letter topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lane {
    pub partition: i32,
    pub dead_letter_partition: i32,
}

/// The first and last of a run of offsets in the dead-letter topic. Other lanes' letters lie in
/// between, so that letters in a row make one span however they are interleaved.
pub type Span = (i64, i64);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Mark {
    version: u32,
    dead_letter_topic: String,
    /// Offsets start again in a topic that was made anew, which has another id.
    dead_letter_topic_id: String,
    topic: String,
    #[serde(flatten)]
    lane: Lane,
    outcome: Outcome,
    offsets: Vec<Span>,
    by: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    why: Option<String>,
}

impl Mark {
    fn decode(value: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let read = serde_json::from_slice(value).and_then(|Versioned { version }| {
            let mark = (version == VERSION).then(|| serde_json::from_slice(value));
            mark.transpose()
        });
        read.map_err(|error| error.to_string())?
            .ok_or_else(|| "a newer headgate wrote it".to_owned())
    }
}

/// What one transaction resolves in one topic.
#[derive(Default)]
pub struct Resolved(BTreeMap<(Outcome, Lane), Vec<Span>>);

impl Resolved {
    pub fn add(&mut self, outcome: Outcome, lane: Lane, span: Span) {
        self.0.entry((outcome, lane)).or_default().push(span);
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
    pipeline: &'a Pipeline<'a>,
    dead_letter_topic_id: String,
    log: Log<'a>,
    /// Marks whose transaction is still open, by producer. They hold nothing else up.
    undecided: HashMap<i64, Vec<Whole>>,
    resolved: HashMap<String, HashMap<Lane, Spans>>,
}

impl<'a> Marks<'a> {
    pub async fn read(pipeline: &'a Pipeline<'a>, topic_id: Uuid) -> Result<Self, ReplayError> {
        let (brokers, topic) = (&pipeline.brokers, pipeline.parts.state_topic);
        let mut marks = Self {
            pipeline,
            dead_letter_topic_id: topic_id.to_string(),
            log: Log::new(brokers, topic, 0, brokers.offsets(topic, 0).await?.start),
            undecided: HashMap::new(),
            resolved: HashMap::new(),
        };
        marks.catch_up().await?;
        Ok(marks)
    }

    pub fn resolution(&self, topic: &str, lane: Lane, offset: i64) -> Option<&Arc<Resolution>> {
        let spans = self.resolved.get(topic)?.get(&lane)?;
        let (_, (first, resolution)) = spans.range(offset..).next()?;
        (*first <= offset).then_some(resolution)
    }

    /// Grows whenever letters of the topic are resolved.
    pub fn spans(&self, topic: &str) -> usize {
        let lanes = self.resolved.get(topic).into_iter().flatten();
        lanes.map(|(_, spans)| spans.len()).sum()
    }

    pub async fn catch_up(&mut self) -> Result<(), ReplayError> {
        let (end, prefix) = (self.log.end().await?, format!("{RESOLVED_KIND}/"));
        while let Some(batch) = self.log.next(end).await? {
            if let Some(marker) = self.log.marker(&batch)? {
                let decided = self.undecided.remove(&marker.producer_id);
                for record in decided.into_iter().flatten().filter(|_| marker.is_commit) {
                    self.apply(&record)?;
                }
            }
            for item in self.log.open(&batch)? {
                let Item::Whole(record) = item else { continue };
                if !(record.key.as_ref()).is_some_and(|key| key.starts_with(prefix.as_bytes())) {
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

    fn apply(&mut self, record: &Whole) -> Result<(), ReplayError> {
        let Some(value) = &record.value else {
            return Ok(());
        };
        let mark = Mark::decode(value).map_err(|cause| ReplayError::Mark(record.offset, cause))?;
        if mark.dead_letter_topic != self.pipeline.parts.dead_letter_topic
            || mark.dead_letter_topic_id != self.dead_letter_topic_id
        {
            return Ok(());
        }
        let resolution = Arc::new(Resolution {
            outcome: mark.outcome,
            at_ms: record.timestamp,
            by: mark.by,
            why: mark.why,
        });
        let lanes = self.resolved.entry(mark.topic).or_default();
        let spans = mark.offsets.into_iter();
        (lanes.entry(mark.lane).or_default())
            .extend(spans.map(|(first, last)| (last, (first, resolution.clone()))));
        Ok(())
    }

    /// Adds the marks to the producer's transaction, and commits it.
    pub async fn commit(
        &mut self,
        producer: &mut Producer<'_>,
        topic: &str,
        resolved: Resolved,
        signature: Signature<'_>,
    ) -> Result<(), ReplayError> {
        let parts = &self.pipeline.parts;
        for ((outcome, lane), spans) in resolved.0 {
            for offsets in joined(spans).chunks(MAX_SPANS) {
                let mark = Mark {
                    version: VERSION,
                    dead_letter_topic: parts.dead_letter_topic.to_owned(),
                    dead_letter_topic_id: self.dead_letter_topic_id.clone(),
                    topic: topic.to_owned(),
                    lane,
                    outcome,
                    offsets: offsets.to_vec(),
                    by: signature.by.to_owned(),
                    why: signature.why.map(str::to_owned),
                };
                let key = format!("{RESOLVED_KIND}/{}", Uuid::new_v4());
                let value = serde_json::to_vec(&mark).expect("a mark is strings and numbers");
                let draft = Draft {
                    timestamp: now_ms(),
                    key: Some(key.as_bytes()),
                    value: Some(&value),
                    headers: HeaderList::default(),
                };
                let batch = Batch::blank(true)
                    .rebuild(Codec::Zstd, [draft].into_iter(), usize::MAX)
                    .expect("one record makes a batch");
                producer.write(parts.state_topic, 0, batch).await?;
            }
        }
        producer.end(true).await?;

        // The marker follows the acknowledgement, and whoever looks next should find it.
        let deadline = Instant::now() + MARKER_PATIENCE;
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

    const STORED: &str = r#"{"version":1,"dead_letter_topic":"d","dead_letter_topic_id":"i","topic":"t","partition":2,"dead_letter_partition":0,"outcome":"discarded","offsets":[[3,9],[12,12]],"by":"ada","why":"test data"}"#;

    #[test]
    fn the_stored_format_does_not_change() {
        let mark = Mark::decode(STORED.as_bytes()).unwrap();
        assert_eq!((mark.outcome, mark.lane.partition), (Outcome::Discarded, 2));
        assert_eq!(mark.offsets, [(3, 9), (12, 12)]);
        assert_eq!(serde_json::to_string(&mark).unwrap(), STORED);
    }

    #[test]
    fn a_newer_mark_is_never_passed_over() {
        let cause = Mark::decode(br#"{"version":2}"#).unwrap_err();
        assert_eq!(cause, "a newer headgate wrote it");
    }

    #[test]
    fn letters_in_a_row_make_one_span_and_a_waiting_one_parts_it() {
        assert_eq!(
            joined(vec![(5, 9), (3, 4), (12, 12), (13, 20)]),
            [(3, 9), (12, 20)]
        );
    }
}
