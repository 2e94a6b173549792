//! Fits replayed records to their topic, as `protocol::fit` says, and writes them in batches.
//!
//! A chunk or a pointer is alone in its batch, where consumers' sidecars look for it.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use super::ReplayError;
use super::evidence::OwnBatch;
use crate::clock::now_ms;
use crate::format::claim_check::{self, Pointer};
use crate::format::replayed_copy::{self, Rank};
use crate::format::reserved;
use crate::kafka::TopicSettings;
use crate::kafka::writers::TransactionalWriter;
use crate::policy::{Oversize, Rule, Violation};
use crate::protocol::fit::{self, Fitted, LargeRecord, TopicLimits};
use crate::services::Services;
use crate::wire::{BATCH_HEADER_BYTES, Batch, Draft, Encoded, HeaderList, OwnedRecord, Records};

const BATCH_BYTES: usize = 1 << 20;
/// For the unwritten records of all partitions together.
const QUEUED_BYTES: usize = 16 << 20;

/// A record in the form in which it is written.
pub enum Packed {
    Plain(OwnedRecord),
    /// A copy of a claim check's pointer.
    Pointer(Encoded, Option<Pointer>),
    /// The record as its producer sent it, and headgate's own headers, which give its rank.
    Large(Records, Fitted, HeaderList),
}

/// The topic that is replayed into.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub services: &'a Services,
    pub topic: &'a str,
    pub settings: TopicSettings,
    pub oversize: Oversize,
}

impl Destination<'_> {
    fn limits(&self, oversize: Oversize) -> TopicLimits {
        TopicLimits::new(self.settings, oversize, self.services.means(usize::MAX))
    }

    pub fn pack_letter(&self, content: OwnedRecord, rank: Rank) -> Result<Packed, Violation> {
        let refused = |reason: &str| {
            Err(Violation {
                rule: Rule::BrokerRefused,
                path: String::new(),
                reason: reason.to_owned(),
                change: None,
            })
        };
        if self.settings.compacted && content.key.is_none() {
            return refused("it has no key, and its topic is compacted");
        }
        if !self.settings.takes_timestamp(content.timestamp, now_ms()) {
            return refused("its timestamp is outside the topic's message.timestamp.*.max.ms");
        }
        self.pack(content, rank, self.oversize)
    }

    /// A record that the topic has taken once is written again whatever the policy says now.
    pub fn pack_newer(&self, mut content: OwnedRecord, rank: Rank) -> Result<Packed, Violation> {
        let mut headers = HeaderList::default();
        for (name, value) in content.headers.view().iter() {
            if !name.starts_with(replayed_copy::HEADERS.0.as_bytes()) {
                headers.push(name, value);
            }
        }
        content.headers = headers;
        if !self.settings.takes_timestamp(content.timestamp, now_ms()) {
            content.timestamp = now_ms();
        }
        let oversize = match self.oversize {
            Oversize::DeadLetter => Oversize::Chunk,
            other => other,
        };
        self.pack(content, rank, oversize)
    }

    fn pack(
        &self,
        mut content: OwnedRecord,
        rank: Rank,
        oversize: Oversize,
    ) -> Result<Packed, Violation> {
        let (labels, limits) = (rank.labels(), self.limits(oversize));
        let no_room = |bytes| fit::oversize(bytes, limits, fit::NO_ROOM);
        if claim_check::HEADERS.is_used_in(content.headers.view()) {
            content.headers.extend(labels.view());
            let pointer = Pointer::read(content.headers.view(), self.topic)
                .ok()
                .flatten();
            let batch = Batch::transactional([content.draft()], limits.max_bytes);
            return Ok(Packed::Pointer(
                batch.ok_or_else(|| no_room(content.len_bytes()))?,
                pointer,
            ));
        }
        if BATCH_HEADER_BYTES + content.most_bytes_in_batch() + labels.view().encoded_len()
            <= limits.max_bytes
        {
            content.headers.extend(labels.view());
            return Ok(Packed::Plain(content));
        }
        let (records, mut own) = as_sent(&content).ok_or_else(|| no_room(content.len_bytes()))?;
        own.extend(labels.view());
        let large = LargeRecord {
            batch: &Batch::blank(true),
            record: records.get(0),
            topic: self.topic,
            labels: Some(own.view()),
        };
        let fitted = large.fit(limits, &mut Uuid::new_v4)?;
        Ok(Packed::Large(records, fitted, own))
    }
}

/// The record with its producer's headers, which is what chunks and claim checks are made from, and
/// apart from it those of headgate's own.
fn as_sent(content: &OwnedRecord) -> Option<(Records, HeaderList)> {
    let (headers, own) = reserved::unescape(content.headers.view());
    let sent = Draft {
        headers,
        ..content.draft()
    };
    let payload = Batch::transactional([sent], usize::MAX)?.payload;
    Some((Records::index(payload, content.timestamp, 1).ok()?, own))
}

/// A partition's next batch.
#[derive(Default)]
struct Queued {
    records: Vec<OwnedRecord>,
    bytes: usize,
    highest: Option<Rank>,
}

/// Writes to one topic. In a dry run it has no producer, and writes nothing.
pub struct TopicWriter<'a> {
    pub destination: Destination<'a>,
    pub producer: Option<TransactionalWriter<'a>>,
    queued: BTreeMap<i32, Queued>,
    /// Batches that have been written since this was last emptied.
    pub written: Vec<(i32, OwnBatch)>,
}

impl<'a> TopicWriter<'a> {
    pub fn new(destination: Destination<'a>, producer: Option<TransactionalWriter<'a>>) -> Self {
        Self {
            destination,
            producer,
            queued: BTreeMap::new(),
            written: Vec::new(),
        }
    }

    /// Undoes what has been put since the last commit.
    pub async fn abort(&mut self) -> Result<(), ReplayError> {
        self.queued.clear();
        self.written.clear();
        if let Some(producer) = &mut self.producer {
            producer.end(false).await?;
        }
        Ok(())
    }

    /// `rank` is the record's, unless the topic is sure to keep another record of that rank.
    pub async fn put(
        &mut self,
        partition: i32,
        packed: Packed,
        rank: Option<Rank>,
    ) -> Result<(), ReplayError> {
        if self.producer.is_none() {
            return Ok(());
        }
        let Destination {
            services,
            topic,
            oversize,
            ..
        } = self.destination;
        let share = QUEUED_BYTES / self.queued.len().max(1);
        let full_bytes = self
            .destination
            .limits(oversize)
            .fill_bytes()
            .min(BATCH_BYTES)
            .min(share);
        let queued_bytes = self.queued.get(&partition).map_or(0, |it| it.bytes);
        let joins = matches!(&packed, Packed::Plain(content)
            if BATCH_HEADER_BYTES + queued_bytes + content.most_bytes_in_batch() <= full_bytes);
        if !joins {
            self.flush_partition(partition).await?;
        }
        match packed {
            Packed::Plain(content) => {
                let queued = self.queued.entry(partition).or_default();
                queued.bytes += content.most_bytes_in_batch();
                queued.highest = queued.highest.max(rank);
                queued.records.push(content);
            }
            Packed::Pointer(batch, pointer) => {
                // Compaction may now remove the original, so a sweep must find the body young.
                if let Some((store, pointer)) = services.store.as_ref().zip(pointer)
                    && let Ok(body) = store.get(topic, pointer).await?
                {
                    store.prepare().await?;
                    store.put(topic, pointer.id, body).await?;
                }
                self.write(partition, Some(batch), rank).await?;
            }
            Packed::Large(_, Fitted::Compressed(_, batch), _) => {
                self.write(partition, Some(batch), rank).await?;
            }
            Packed::Large(records, Fitted::Chunks(cut, _), labels) => {
                let mut previous = None;
                for index in 0..cut.count() {
                    let chunk = cut.chunk(&records.get(0), index, previous, Some(labels.view()));
                    previous = self
                        .write(partition, Batch::transactional([chunk], usize::MAX), rank)
                        .await?;
                }
            }
            Packed::Large(records, Fitted::Pointer(check, _), labels) => {
                let record = records.get(0);
                if let Some(store) = &services.store {
                    let body = Bytes::copy_from_slice(check.body(&record));
                    store.prepare().await?;
                    store.put(topic, check.id, body).await?;
                }
                let pointer = check.pointer(&record, Some(labels.view()));
                self.write(partition, Batch::transactional([pointer], usize::MAX), rank)
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<(), ReplayError> {
        for partition in self.queued.keys().copied().collect::<Vec<_>>() {
            self.flush_partition(partition).await?;
        }
        Ok(())
    }

    async fn flush_partition(&mut self, partition: i32) -> Result<(), ReplayError> {
        if let Some(queued) = self.queued.remove(&partition) {
            let batch =
                Batch::transactional(queued.records.iter().map(OwnedRecord::draft), usize::MAX);
            self.write(partition, batch, queued.highest).await?;
        }
        Ok(())
    }

    /// Returns the batch's first offset.
    async fn write(
        &mut self,
        partition: i32,
        batch: Option<Encoded>,
        highest: Option<Rank>,
    ) -> Result<Option<i64>, ReplayError> {
        let batch = batch.expect("a batch with a record and no limit can be built");
        let Some(producer) = &mut self.producer else {
            return Ok(None);
        };
        let offsets = producer
            .write(self.destination.topic, partition, batch)
            .await?;
        let first = offsets.start;
        self.written
            .push((partition, OwnBatch { offsets, highest }));
        Ok(Some(first))
    }
}
