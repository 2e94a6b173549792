//! Reads a topic's committed records, whole and decoded, and can go on later where it stopped.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::order::VerifyError;
use super::row::At;
use crate::cdc::Content;
use crate::format::chunk::Label;
use crate::gate::Side;
use crate::kafka::{Item, Reading, Start, TopicReader};
use crate::policy::Framing;
use crate::schema::{Datum, Format, Schema};
use crate::services::{LiveJudge, Services};
use crate::wire::{OwnedRecord, StoredRecord};

/// How far each partition has been read.
#[derive(Clone, Default)]
pub struct Cursor {
    pub ends: HashMap<i32, i64>,
    /// The first chunks of the records that were not whole by then.
    unfinished: BTreeSet<(i32, i64)>,
}

impl Cursor {
    fn start(&self) -> Start {
        let mut starts = self.ends.clone();
        starts.extend(self.unfinished.iter().rev().copied());
        Start::At(starts)
    }

    fn has_passed(&self, record: &StoredRecord) -> bool {
        (self.ends.get(&record.partition)).is_some_and(|end| record.place.offset < *end)
    }
}

#[derive(Clone)]
pub enum RecordKey {
    Null,
    Typed(Datum),
    /// In no format that has fields, as `StringConverter` writes it.
    Bytes(bytes::Bytes),
}

pub struct Event {
    pub at: At,
    pub key: RecordKey,
    pub content: Content,
    /// Of the value.
    pub schema: Option<Arc<Schema>>,
}

pub struct Decoder<'a> {
    pub services: &'a Services,
    pub topic: &'a str,
    pub framing: Framing,
    pub judge: LiveJudge<'a>,
}

impl<'a> Decoder<'a> {
    pub fn new(services: &'a Services, topic: &'a str) -> Self {
        Self {
            services,
            topic,
            framing: services.governing(topic).unwrap_or_default().framing,
            judge: services.judge(),
        }
    }

    /// A repair asks for this alone, to see whether the key names the row that it deletes.
    pub async fn key(&mut self, record: &OwnedRecord) -> Result<RecordKey, VerifyError> {
        let Some(bytes) = &record.key else {
            return Ok(RecordKey::Null);
        };
        let key = (self.judge).typed(self.topic, self.framing, record, Side::Key);
        Ok(match key.await? {
            Some((Datum::Null, _)) => RecordKey::Null,
            Some((key @ Datum::Struct(_), _)) => RecordKey::Typed(key),
            Some((key, format)) if format != Format::PlainJson => RecordKey::Typed(key),
            _ => RecordKey::Bytes(bytes.clone()),
        })
    }

    /// With a claim check's body in its place. `None` if that is lost.
    pub async fn whole(&self, record: OwnedRecord) -> Result<Option<OwnedRecord>, VerifyError> {
        let restored = self.services.restore_claim_check(self.topic, &record);
        Ok(restored.await?.ok().map(|it| it.unwrap_or(record)))
    }

    pub async fn event(
        &mut self,
        record: StoredRecord,
        is_damaged: bool,
    ) -> Result<Event, VerifyError> {
        let mut event = Event {
            at: At {
                partition: record.partition,
                place: record.place,
                timestamp: record.content.timestamp,
            },
            key: self.key(&record.content).await?,
            content: Content::Unknown,
            schema: None,
        };
        let Some(record) = self.whole(record.content).await?.filter(|_| !is_damaged) else {
            return Ok(event);
        };
        let value = (self.judge).payload(self.topic, self.framing, &record, Side::Value);
        match value.await? {
            None if record.value.is_none() => event.content = Content::Tombstone,
            None => {}
            Some(payload) => {
                if let Ok(value) = payload.schema.decode(payload.bytes) {
                    event.content = Content::of(value, record.headers.view());
                }
                event.schema = Some(payload.schema);
            }
        }
        Ok(event)
    }
}

/// Reads to where the topic ended when it was opened.
pub struct Events<'a> {
    decoder: Decoder<'a>,
    reader: TopicReader,
    /// What came before has been read already.
    from: Cursor,
    reached: Cursor,
}

impl<'a> Events<'a> {
    pub async fn open(
        services: &'a Services,
        topic: &'a str,
        start: Start,
        uncommitted: bool,
    ) -> Result<Self, VerifyError> {
        let count = services.cluster.partitions(topic).await?;
        let reading = Reading {
            topic,
            partitions: (0..count.ok_or_else(|| VerifyError::NoTopic(topic.into()))?).collect(),
            start,
            uncommitted,
            follows: false,
            bound: services.read_bound.clone(),
        };
        let reader = TopicReader::open(&services.cluster, reading).await?;
        Ok(Self {
            decoder: Decoder::new(services, topic),
            from: Cursor::default(),
            reached: Cursor {
                ends: reader.ends().clone(),
                unfinished: BTreeSet::new(),
            },
            reader,
        })
    }

    pub async fn after(
        services: &'a Services,
        topic: &'a str,
        from: &Cursor,
        uncommitted: bool,
    ) -> Result<Self, VerifyError> {
        let mut events = Self::open(services, topic, from.start(), uncommitted).await?;
        events.from = from.clone();
        Ok(events)
    }

    /// Ends where an earlier reading did.
    pub fn stop_at(&mut self, cursor: &Cursor) {
        self.reached.ends.clone_from(&cursor.ends);
    }

    /// The most records that it can give.
    pub fn most(&self) -> u64 {
        self.reader.most()
    }

    /// Once it has given its last event.
    pub fn cursor(self) -> Cursor {
        self.reached
    }

    pub async fn next(&mut self) -> Result<Option<Event>, VerifyError> {
        while let Some(item) = self.reader.next().await? {
            let (Item::Whole(record) | Item::Part(record) | Item::Damaged(record, _)) = &item;
            if !self.reached.has_passed(record) {
                continue;
            }
            let first_chunk = (record.partition, record.place.first_offset);
            if let Item::Part(chunk) = &item {
                let label = Label::read(chunk.content.headers.view()).ok().flatten();
                if label.is_some_and(|label| label.index == 0) {
                    self.reached.unfinished.insert(first_chunk);
                }
                continue;
            }
            self.reached.unfinished.remove(&first_chunk);
            if !self.from.has_passed(record) {
                let is_damaged = matches!(item, Item::Damaged(..));
                let event = self.decoder.event(item.into_record(), is_damaged);
                return event.await.map(Some);
            }
        }
        Ok(None)
    }
}
