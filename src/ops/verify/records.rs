//! Reads a topic's committed records, whole and decoded, and can go on later where it stopped.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::error::VerifyError;
use super::row::At;
use crate::cdc::Content;
use crate::format::chunk::Label;
use crate::gate::{Payload, Side};
use crate::kafka::log::Log;
use crate::kafka::routes::Brokers;
use crate::kafka::{Item, Start};
use crate::ops::dead_letters::DeadLetters;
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
    services: &'a Services,
    topic: &'a str,
    framing: Framing,
    judge: LiveJudge<'a>,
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

    pub async fn payload<'r>(
        &mut self,
        record: &'r OwnedRecord,
        side: Side,
    ) -> Result<Option<Payload<'r>>, VerifyError> {
        Ok(self
            .judge
            .payload(self.topic, self.framing, record, side)
            .await?)
    }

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
            at: at(&record),
            key: self.key(&record.content).await?,
            content: Content::Unknown,
            schema: None,
        };
        let Some(record) = self.whole(record.content).await?.filter(|_| !is_damaged) else {
            return Ok(event);
        };
        match self.payload(&record, Side::Value).await? {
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

pub fn at(record: &StoredRecord) -> At {
    At {
        partition: record.partition,
        place: record.place,
        timestamp: record.content.timestamp,
    }
}

/// Reads one partition after another, to where each ended when this was opened.
pub struct Events<'a> {
    pub decoder: Decoder<'a>,
    brokers: Arc<Brokers>,
    uncommitted: bool,
    /// Where each partition that is still to be read starts.
    starts: Vec<(i32, i64)>,
    /// With the offsets that are wanted of it.
    log: Option<(Log<Arc<Brokers>>, Range<i64>)>,
    items: std::vec::IntoIter<Item>,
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
        let brokers = Arc::new(DeadLetters::connect(services).await?.brokers);
        let found = brokers.topic(topic).await?;
        let count = found
            .ok_or_else(|| VerifyError::NoTopic(topic.into()))?
            .partitions;
        let (mut starts, mut reached) = (Vec::new(), Cursor::default());
        for partition in (0..count).rev() {
            let end = match uncommitted {
                true => brokers.end(topic, partition).await?,
                false => brokers.stable_end(topic, partition).await?,
            };
            let start = match &start {
                Start::Beginning => 0,
                Start::End => end,
                Start::Last(count) => end.saturating_sub(*count).max(0),
                Start::At(starts) => starts.get(&partition).copied().unwrap_or(0),
            };
            reached.ends.insert(partition, end);
            starts.extend((start < end).then_some((partition, start)));
        }
        Ok(Self {
            decoder: Decoder::new(services, topic),
            brokers,
            uncommitted,
            starts,
            log: None,
            items: Vec::new().into_iter(),
            from: Cursor::default(),
            reached,
        })
    }

    pub async fn after(
        services: &'a Services,
        topic: &'a str,
        from: &Cursor,
        uncommitted: bool,
    ) -> Result<Self, VerifyError> {
        let mut events = Self::open(services, topic, from.start(), uncommitted).await?;
        // A new leader's end lags for a moment, and no event may be given twice.
        for (partition, end) in &mut events.reached.ends {
            *end = from.ends.get(partition).map_or(*end, |read| *read.max(end));
        }
        events.from = from.clone();
        Ok(events)
    }

    /// Ends where an earlier reading did.
    pub fn stop_at(&mut self, cursor: &Cursor) {
        self.reached.ends.clone_from(&cursor.ends);
    }

    /// The most records that it can give.
    pub async fn max_count(&self) -> Result<u64, VerifyError> {
        let mut most = 0;
        for (partition, start) in &self.starts {
            most += self.offsets(*partition, *start).await?.count() as u64;
        }
        Ok(most)
    }

    /// Once it has given its last event.
    pub fn cursor(self) -> Cursor {
        self.reached
    }

    /// Retention moves a partition's start while others are read.
    async fn offsets(&self, partition: i32, start: i64) -> Result<Range<i64>, VerifyError> {
        let held = self.brokers.offsets(self.decoder.topic, partition).await?;
        Ok(start.max(held.start)..self.reached.ends.get(&partition).copied().unwrap_or(0))
    }

    /// False at the end.
    async fn read_batch(&mut self) -> Result<bool, VerifyError> {
        loop {
            if let Some((log, wanted)) = &mut self.log
                && let Some(batch) = log.next(wanted.end).await?
            {
                self.items = log.open(&batch)?.into_iter();
                return Ok(true);
            }
            let Some((partition, start)) = self.starts.pop() else {
                return Ok(false);
            };
            let offsets = self.offsets(partition, start).await?;
            let log = Log::new(
                self.brokers.clone(),
                self.decoder.topic,
                partition,
                offsets.start,
            );
            let log = log.within(self.decoder.services.read_bound.clone());
            let first = self.from.ends.get(&partition).copied().unwrap_or(0);
            self.log = Some((log.committed(!self.uncommitted), first..offsets.end));
        }
    }

    /// With whether it is damaged.
    pub async fn next_record(&mut self) -> Result<Option<(StoredRecord, bool)>, VerifyError> {
        loop {
            let (Some(item), Some((_, wanted))) = (self.items.next(), &self.log) else {
                match self.read_batch().await? {
                    true => continue,
                    false => return Ok(None),
                }
            };
            let (Item::Whole(record) | Item::Part(record) | Item::Damaged(record, _)) = &item;
            let first_chunk = (record.partition, record.place.first_offset);
            if record.place.offset >= wanted.end {
                continue;
            }
            if let Item::Part(chunk) = &item {
                let label = Label::read(chunk.content.headers.view()).ok().flatten();
                if label.is_some_and(|label| label.index == 0) {
                    self.reached.unfinished.insert(first_chunk);
                }
                continue;
            }
            self.reached.unfinished.remove(&first_chunk);
            if record.place.offset >= wanted.start {
                let is_damaged = matches!(item, Item::Damaged(..));
                return Ok(Some((item.into_record(), is_damaged)));
            }
        }
    }

    pub async fn next(&mut self) -> Result<Option<Event>, VerifyError> {
        match self.next_record().await? {
            Some((record, is_damaged)) => self.decoder.event(record, is_damaged).await.map(Some),
            None => Ok(None),
        }
    }
}
