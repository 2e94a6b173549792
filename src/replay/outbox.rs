//! Makes records fit their topic, and writes them in batches.
//!
//! A record too large for a batch is compressed, or else chunked or claim-checked, as a sidecar
//! would have done. A chunk or a pointer is alone in its batch, where consumers' sidecars look for it.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use uuid::Uuid;

use super::kafka::{Limits, Producer};
use super::letter::Content;
use super::rank::{self, Rank};
use super::{ReplayError, now_ms};
use crate::broker::TopicSettings;
use crate::chunk::Cut;
use crate::claim::{self, Check};
use crate::content::Layout;
use crate::policy::{Oversize, Rule};
use crate::store::Store;
use crate::wire::{BATCH_HEADER_BYTES, Batch, Codec, Draft, Encoded, HeaderList, Records};

const BATCH_BYTES: usize = 1 << 20;
/// For the unwritten records of all partitions together.
const QUEUED_BYTES: usize = 16 << 20;

/// What a topic takes.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    pub topic: &'a str,
    pub settings: TopicSettings,
    pub limits: Limits,
    pub oversize: Oversize,
    pub store: Option<&'a Store>,
}

/// A record in the form in which it is written.
pub enum Packed {
    Plain(Content),
    /// A compressed record, or a copy of a claim check's pointer.
    Alone(Encoded),
    Chunks(Records, Cut, HeaderList),
    Claim(Records, Check, HeaderList),
}

/// A rule, and a reason.
pub type Unfit = (Rule, String);

impl Room<'_> {
    /// The margin is for a broker that compresses, which makes random bytes a little longer.
    fn batch_bytes(&self) -> usize {
        self.settings.max_batch_bytes - self.settings.max_batch_bytes / 64
    }

    pub fn pack_letter(&self, content: Content, rank: Rank) -> Result<Packed, Unfit> {
        let refused = |reason: &str| Err((Rule::BrokerRefused, reason.to_owned()));
        if self.settings.compacted && content.key.is_none() {
            return refused("it has no key, and its topic is compacted");
        }
        if !self.takes_timestamp(&content) {
            return refused("its timestamp is outside the topic's message.timestamp.*.max.ms");
        }
        self.pack(content, rank, self.oversize)
    }

    /// A record that the topic has taken once is written again whatever the policy says now.
    pub fn pack_newer(&self, mut content: Content, rank: Rank) -> Result<Packed, Unfit> {
        let mut headers = HeaderList::default();
        for (name, value) in content.headers.view().iter() {
            if !name.starts_with(rank::HEADERS.0.as_bytes()) {
                headers.push(name, value);
            }
        }
        content.headers = headers;
        if !self.takes_timestamp(&content) {
            content.timestamp = now_ms();
        }
        let oversize = match self.oversize {
            Oversize::DeadLetter => Oversize::Chunk,
            other => other,
        };
        self.pack(content, rank, oversize)
    }

    fn takes_timestamp(&self, content: &Content) -> bool {
        const NONE: i64 = -1;
        content.timestamp == NONE || (self.limits.timestamps(now_ms())).contains(&content.timestamp)
    }

    fn pack(&self, mut content: Content, rank: Rank, oversize: Oversize) -> Result<Packed, Unfit> {
        let (labels, max_bytes) = (rank.labels(), self.settings.max_batch_bytes);
        let bare = content.headers.clone();
        content.headers.extend(labels.view());
        let is_pointer = claim::HEADERS.is_used_in(bare.view());
        if BATCH_HEADER_BYTES + len_bytes(&content) <= max_bytes && !is_pointer {
            return Ok(Packed::Plain(content));
        }
        let unfit = |cause| {
            let len = content.len_bytes();
            let reason = format!("it takes {len} bytes, its topic takes {max_bytes}, and {cause}");
            (Rule::Oversize, reason)
        };
        let no_room = || unfit("its key leaves no room; raise the topic's max.message.bytes");
        if is_pointer {
            let batch = batch_of(Codec::None, [draft(&content)], max_bytes);
            return batch.map(Packed::Alone).ok_or_else(no_room);
        }
        if !self.settings.stores_uncompressed
            && let Some(batch) = batch_of(Codec::Gzip, [draft(&content)], self.batch_bytes())
        {
            return Ok(Packed::Alone(batch));
        }
        if oversize == Oversize::DeadLetter {
            return Err(unfit("its policy says `oversize = \"dead-letter\"`"));
        }

        let records = as_sent(&content, &bare).ok_or_else(no_room)?;
        let (record, labels_len) = (records.get(0), labels.view().encoded_len());
        let (room, id) = (self.batch_bytes(), Uuid::new_v4());
        if oversize == Oversize::Chunk && !self.settings.compacted {
            let mut layouts = Layout::KEYED.into_iter();
            let cut = layouts.find_map(|layout| Cut::new(&record, layout, labels_len, room, id));
            return Ok(Packed::Chunks(records, cut.ok_or_else(no_room)?, labels));
        }
        if self.store.is_none() {
            return Err(unfit("it needs a claim check; give --store"));
        }
        let check = Check::new(&record, self.topic, labels_len, room, id);
        Ok(Packed::Claim(records, check.ok_or_else(no_room)?, labels))
    }
}

/// The most that a record takes in a batch, with its lengths, timestamp and offset.
fn len_bytes(content: &Content) -> usize {
    content.len_bytes() + 36
}

fn draft(content: &Content) -> Draft<'_> {
    Draft {
        timestamp: content.timestamp,
        key: content.key.as_deref(),
        value: content.value.as_deref(),
        headers: content.headers.clone(),
    }
}

fn batch_of<'a>(
    codec: Codec,
    drafts: impl IntoIterator<Item = Draft<'a>>,
    max_bytes: usize,
) -> Option<Encoded> {
    Batch::blank(true).rebuild(codec, drafts.into_iter(), max_bytes)
}

/// The record as its producer sent it, which is what chunks and claim checks are made from.
fn as_sent(content: &Content, stored_headers: &HeaderList) -> Option<Records> {
    let mut headers = HeaderList::default();
    for (name, value) in stored_headers.view().iter() {
        match name.strip_prefix(b"headgate.client.") {
            Some(rest) => headers.push(&[b"headgate.", rest].concat(), value),
            None => headers.push(name, value),
        }
    }
    let sent = Draft {
        headers,
        ..draft(content)
    };
    let payload = batch_of(Codec::None, [sent], usize::MAX)?.payload;
    Records::index(payload, content.timestamp, 1).ok()
}

/// Writes to one topic. In a dry run it has no producer, and writes nothing.
pub struct Outbox<'a> {
    pub room: Room<'a>,
    pub producer: Option<Producer<'a>>,
    /// By partition, the next batch's records and their size.
    queued: HashMap<i32, (Vec<Content>, usize)>,
    /// Batches that have been written since this was last emptied.
    pub written: Vec<(i32, Range<i64>)>,
}

impl<'a> Outbox<'a> {
    pub fn new(room: Room<'a>, producer: Option<Producer<'a>>) -> Self {
        Self {
            room,
            producer,
            queued: HashMap::new(),
            written: Vec::new(),
        }
    }

    pub async fn put(&mut self, partition: i32, packed: Packed) -> Result<(), ReplayError> {
        if self.producer.is_none() {
            return Ok(());
        }
        let share = QUEUED_BYTES / self.queued.len().max(1);
        let full_bytes = self.room.batch_bytes().min(BATCH_BYTES).min(share);
        let queued_bytes = self.queued.get(&partition).map_or(0, |(_, bytes)| *bytes);
        let joins = matches!(&packed, Packed::Plain(content)
            if BATCH_HEADER_BYTES + queued_bytes + len_bytes(content) <= full_bytes);
        if !joins {
            self.flush_partition(partition).await?;
        }
        match packed {
            Packed::Plain(content) => {
                let (records, bytes) = self.queued.entry(partition).or_default();
                *bytes += len_bytes(&content);
                records.push(content);
            }
            Packed::Alone(batch) => drop(self.write(partition, Some(batch)).await?),
            Packed::Chunks(records, cut, labels) => {
                let mut previous = None;
                for index in 0..cut.count() {
                    let chunk = cut.chunk(&records.get(0), index, previous, Some(labels.view()));
                    let batch = batch_of(Codec::None, [chunk], usize::MAX);
                    previous = self.write(partition, batch).await?;
                }
            }
            Packed::Claim(records, check, labels) => {
                let record = records.get(0);
                if let Some(store) = self.room.store {
                    let body = Bytes::copy_from_slice(check.body(&record));
                    store.prepare().await?;
                    store.put(self.room.topic, check.id, body).await?;
                }
                let pointer = check.pointer(&record, Some(labels.view()));
                let batch = batch_of(Codec::None, [pointer], usize::MAX);
                self.write(partition, batch).await?;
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
        if let Some((records, _)) = self.queued.remove(&partition) {
            let batch = batch_of(Codec::None, records.iter().map(draft), usize::MAX);
            self.write(partition, batch).await?;
        }
        Ok(())
    }

    /// Returns the batch's first offset.
    async fn write(
        &mut self,
        partition: i32,
        batch: Option<Encoded>,
    ) -> Result<Option<i64>, ReplayError> {
        let batch = batch.expect("a batch with a record and no limit can be built");
        let Some(producer) = &mut self.producer else {
            return Ok(None);
        };
        let offsets = producer.write(self.room.topic, partition, batch).await?;
        self.written.push((partition, offsets.clone()));
        Ok(Some(offsets.start))
    }
}
