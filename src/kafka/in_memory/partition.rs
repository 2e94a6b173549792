//! One partition's log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use crate::wire::{
    Batch, Codec, Draft, HeaderList, OwnedRecord, ProducerSequence, StoredBatch, StoredRecord,
};

/// How many of a producer's batches a broker remembers, to know a retry by.
const REMEMBERED_BATCHES: usize = 5;
/// The low byte of a batch's attributes, and the bit there that makes it a marker.
const CONTROL_BIT: (usize, u8) = (22, 0x20);
const MAX_TIMESTAMP: usize = 35;
const CRC: Range<usize> = 17..21;

#[derive(Clone, Copy, PartialEq)]
enum Status {
    /// In a transaction of this producer.
    Open(i64),
    Committed,
    Aborted,
    Marker,
}

#[derive(Clone)]
struct LogEntry {
    batch: Bytes,
    offsets: Range<i64>,
    /// Its place among all the broker's writes.
    turn: u64,
    status: Status,
}

impl LogEntry {
    fn stored(&self) -> StoredBatch<'_> {
        StoredBatch::all(&self.batch).next().unwrap().1
    }

    fn records(&self) -> Vec<StoredRecord> {
        if self.status == Status::Marker {
            return Vec::new();
        }
        let batch = self.stored();
        let payload = match batch.codec().unwrap() {
            Codec::None => self.batch.slice_ref(batch.payload()),
            codec => codec.inflate(batch.payload(), 1 << 20).unwrap().into(),
        };
        let records = batch.records(payload).unwrap();
        let stored = records.iter().map(|record| {
            let mut headers = HeaderList::default();
            headers.extend(record.headers);
            let content = OwnedRecord {
                timestamp: record.timestamp,
                key: record.key.map(|key| records.share(key)),
                value: record.value.map(|value| records.share(value)),
                headers,
            };
            StoredRecord::at(0, self.offsets.start + record.offset_delta, content)
        });
        stored.collect()
    }

    /// What is left of it for one of its records.
    fn only(&self, record: StoredRecord) -> Self {
        let (offset, it) = (record.place.offset, record.content);
        let parts = (self.stored()).single(offset, it.timestamp, it.key, it.value, it.headers);
        Self {
            batch: parts.concat().into(),
            offsets: offset..offset + 1,
            ..*self
        }
    }
}

/// A record that a `read_committed` consumer gets.
pub struct Committed {
    /// The place of its batch among all the broker's writes.
    pub turn: u64,
    pub record: StoredRecord,
}

#[derive(Default)]
struct ProducerState {
    epoch: i16,
    /// The first sequence, the count and the offset of each batch of this epoch.
    batches: Vec<(i32, i32, i64)>,
}

#[derive(Default)]
pub struct Partition {
    pub offsets: Range<i64>,
    entries: Vec<LogEntry>,
    /// As `entries`, with nothing ever removed.
    written: Vec<LogEntry>,
    producers: BTreeMap<i64, ProducerState>,
    /// By offset, when each tombstone that the cleaner has met may go (KIP-534).
    delete_horizons: HashMap<i64, i64>,
}

impl Partition {
    /// Returns the batch's first offset.
    pub fn append(&mut self, batch: &Batch, turn: u64) -> Result<i64, ResponseError> {
        let count = batch.count() as i32;
        let mut status = Status::Committed;
        if let Some(stamp) = batch.stamp() {
            let known = self.producers.contains_key(&stamp.producer_id);
            let producer = self.producers.entry(stamp.producer_id).or_default();
            if stamp.epoch < producer.epoch {
                return Err(ResponseError::InvalidProducerEpoch);
            }
            let batches = match stamp.epoch == producer.epoch {
                true => &producer.batches[..],
                false => &[],
            };
            let mut remembered = batches.iter().rev().take(REMEMBERED_BATCHES);
            if let Some(same) = remembered.find(|it| (it.0, it.1) == (stamp.sequence, count)) {
                return Ok(same.2);
            }
            if known && stamp.sequence != batches.last().map_or(0, |last| last.0 + last.1) {
                return Err(ResponseError::OutOfOrderSequenceNumber);
            }
            if std::mem::replace(&mut producer.epoch, stamp.epoch) != stamp.epoch {
                producer.batches.clear();
            }
            (producer.batches).push((stamp.sequence, count, self.offsets.end));
            if batch.is_transactional() {
                status = Status::Open(stamp.producer_id);
            }
        }
        Ok(self.push(batch.whole().to_bytes().into(), count, turn, status))
    }

    pub fn append_marker(&mut self, (producer_id, epoch): (i64, i16), is_commit: bool, now: i64) {
        for entry in self.entries.iter_mut().chain(&mut self.written) {
            if entry.status == Status::Open(producer_id) {
                entry.status = [Status::Aborted, Status::Committed][usize::from(is_commit)];
            }
        }
        let marker = Draft {
            timestamp: now,
            key: Some(&[0, 0, 0, is_commit.into()]),
            value: Some(&[0; 6]),
            headers: HeaderList::default(),
        };
        let batch = Batch::blank(true).rebuild(Codec::None, [marker].into_iter(), usize::MAX);
        let mut batch = batch.unwrap();
        batch.restamp(ProducerSequence {
            producer_id,
            epoch,
            sequence: -1,
        });
        let mut bytes: Vec<u8> = batch.to_bytes().into();
        bytes[CONTROL_BIT.0] |= CONTROL_BIT.1;
        let checksum = crc_fast::crc32_iscsi(&bytes[CRC.end..]);
        bytes[CRC].copy_from_slice(&checksum.to_be_bytes());
        self.push(bytes, 1, 0, Status::Marker);
    }

    fn push(&mut self, mut batch: Vec<u8>, count: i32, turn: u64, status: Status) -> i64 {
        let first = self.offsets.end;
        batch[..8].copy_from_slice(&first.to_be_bytes());
        self.offsets.end += i64::from(count);
        let entry = LogEntry {
            batch: batch.into(),
            offsets: first..self.offsets.end,
            turn,
            status,
        };
        self.written.push(entry.clone());
        self.entries.push(entry);
        first
    }

    fn entries_from(&self, offset: i64) -> &[LogEntry] {
        &self.entries[self.entries.partition_point(|it| it.offsets.end <= offset)..]
    }

    pub fn fetch(&self, from: i64, max_batches: usize) -> Result<Bytes, ResponseError> {
        if !(self.offsets.start..=self.offsets.end).contains(&from) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        let entries = self.entries_from(from).iter().take(max_batches);
        let batches: Vec<_> = entries.map(|entry| &entry.batch[..]).collect();
        Ok(batches.concat().into())
    }

    /// What a `read_uncommitted` consumer gets.
    pub fn records_from(&self, offset: i64) -> impl Iterator<Item = StoredRecord> {
        let records = self.entries_from(offset).iter().flat_map(LogEntry::records);
        records.filter(move |record| record.place.offset >= offset)
    }

    /// What a consumer got that has read along from the start, or else what a new one gets.
    pub fn committed(&self, has_read_along: bool) -> impl Iterator<Item = Committed> {
        let entries = [&self.entries, &self.written][usize::from(has_read_along)].iter();
        let committed = entries.filter(|entry| entry.status == Status::Committed);
        committed.flat_map(|entry| {
            let (records, turn) = (entry.records().into_iter(), entry.turn);
            records.map(move |record| Committed { turn, record })
        })
    }

    /// How many entries lie before the first open transaction and the active segment, which is the
    /// last batch here.
    fn settled(&self) -> usize {
        let is_open = |entry: &LogEntry| matches!(entry.status, Status::Open(_));
        let first_open = self.entries.iter().position(is_open);
        first_open.unwrap_or(self.entries.len().saturating_sub(1))
    }

    /// One run of the cleaner. Returns how many tombstones it has removed for their age.
    pub fn compact(&mut self, now: i64, delete_retention_ms: i64) -> usize {
        let settled: Vec<_> = self.entries.drain(..self.settled()).collect();
        let (mut kept, mut keys, mut expired) = (Vec::new(), HashSet::new(), 0);
        for entry in settled.iter().rev() {
            match entry.status {
                Status::Marker => kept.push(entry.clone()),
                Status::Committed => {
                    let latest = entry.records().into_iter().rev();
                    for record in latest.filter(|it| keys.insert(it.content.key.clone())) {
                        let horizon = self.delete_horizons.entry(record.place.offset);
                        if record.content.value.is_none()
                            && *horizon.or_insert(now + delete_retention_ms) < now
                        {
                            expired += 1;
                        } else {
                            kept.push(entry.only(record));
                        }
                    }
                }
                Status::Aborted | Status::Open(_) => {}
            }
        }
        self.entries.splice(..0, kept.into_iter().rev());
        expired
    }

    /// As DeleteRecords, which can leave the start inside a batch.
    pub fn delete_before(&mut self, offset: i64) {
        self.offsets.start = offset.clamp(self.offsets.start, self.offsets.end);
        self.entries.retain(|entry| entry.offsets.end > offset);
    }

    /// Retention deletes the batches at the start that are older than `before_ms`.
    pub fn expire(&mut self, before_ms: i64) {
        let is_old = |entry: &&LogEntry| {
            let max_timestamp = entry.batch[MAX_TIMESTAMP..].first_chunk().unwrap();
            !matches!(entry.status, Status::Open(_))
                && i64::from_be_bytes(*max_timestamp) < before_ms
        };
        self.entries
            .drain(..self.entries.iter().take_while(is_old).count());
        let first = self.entries.first();
        self.offsets.start = first.map_or(self.offsets.end, |it| it.offsets.start);
    }
}
