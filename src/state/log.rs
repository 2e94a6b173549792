//! The state topic as its broker stores it: reading a stretch of it, folding it from its newest
//! snapshot, and writing many records at once.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use uuid::Uuid;

use super::StateError;
use super::fold::Fold;
use super::kinds::Keeping;
use crate::clock::now_ms;
use crate::format::state::snapshot::{
    BadSnapshot, RecordCopy, Snapshot, SnapshotBegin, SnapshotEnd, SnapshotPart,
};
use crate::format::state::{Kind, kind_of};
use crate::kafka::log::PartitionLog;
use crate::kafka::routes::Brokers;
use crate::kafka::{Cluster, Item, ReadBound};
use crate::wire::{Batch, Codec, OwnedRecord, StoredRecord};

/// How far back the search for a snapshot looks first. Each further step is twice as long.
const FIRST_STEP: i64 = 1024;
const MAX_BATCH_BYTES: usize = 512 << 10;

pub struct StateLog<'a> {
    brokers: Brokers,
    topic: &'a str,
    batch_bytes: usize,
}

pub struct Stretch<'a> {
    log: PartitionLog<'a>,
    end: i64,
    /// How many of the offsets so far still hold a record or a marker.
    held: i64,
}

impl Stretch<'_> {
    /// The records of the next batch, aborted ones too.
    pub async fn next(&mut self) -> Result<Option<Vec<StoredRecord>>, StateError> {
        let Some(batch) = self.log.next(self.end).await? else {
            return Ok(None);
        };
        let items = self.log.open(&batch)?.into_iter();
        let mut records = Vec::from_iter(items.map(Item::into_record));
        records.retain(|it| it.place.offset < self.end);
        let marker = self.log.marker(&batch)?.filter(|it| it.offset < self.end);
        self.held += records.len() as i64 + i64::from(marker.is_some());
        Ok(Some(records))
    }
}

pub fn key_of(record: &StoredRecord) -> &[u8] {
    record.content.key.as_deref().unwrap_or_default()
}

fn decoded<K: Kind>(record: &StoredRecord) -> Option<K> {
    let value = (record.content.value.as_deref()).filter(|_| kind_of(key_of(record)) == K::KIND);
    K::decode(value?).ok()
}

/// `None` for a tombstone, and for what no headgate wrote.
pub fn copy_of(record: &StoredRecord) -> Option<RecordCopy> {
    Some(RecordCopy {
        offset: record.place.offset,
        at_ms: record.content.timestamp,
        key: str::from_utf8(key_of(record)).ok()?.to_owned(),
        value: serde_json::from_slice(record.content.value.as_deref()?).ok()?,
    })
}

pub fn record_of(copy: &RecordCopy) -> OwnedRecord {
    OwnedRecord {
        timestamp: copy.at_ms,
        key: Some(copy.key.clone().into()),
        value: Some(copy.value.to_string().into()),
        ..OwnedRecord::default()
    }
}

/// A complete snapshot in the topic.
struct Found {
    begin: i64,
    end: i64,
    record: SnapshotEnd,
    /// Whether compaction has removed nothing since it began.
    is_uncompacted: bool,
}

/// The topic, folded up to an offset.
pub struct Folded {
    pub fold: Fold,
    replaceable: HashMap<Vec<u8>, RecordCopy>,
}

impl Folded {
    fn apply(&mut self, record: &StoredRecord) {
        // The fold keeps what it cannot read, and says so.
        let _ = self.fold.apply(record.place.offset, &record.content);
        let value = record.content.value.as_deref();
        let is_replaceable = Keeping::of(key_of(record), value) == Keeping::Replaceable;
        match is_replaceable.then(|| copy_of(record)).flatten() {
            Some(copy) => self.replaceable.insert(key_of(record).to_vec(), copy),
            None => self.replaceable.remove(key_of(record)),
        };
    }

    /// `offset` is where the fold stopped.
    pub fn snapshot(self, offset: i64) -> Result<Snapshot, StateError> {
        self.fold.check_understood()?;
        let mut replaceable = Vec::from_iter(self.replaceable.into_values());
        replaceable.sort_unstable_by_key(|it| it.offset);
        Ok(Snapshot {
            offset: Some(offset),
            replaceable,
            ..self.fold.snapshot()
        })
    }
}

impl<'a> StateLog<'a> {
    pub async fn open(cluster: &Cluster, topic: &'a str) -> Result<Self, StateError> {
        let limit = cluster.cached_settings(topic).max_batch_bytes;
        Ok(Self {
            brokers: cluster.brokers(topic).await?,
            topic,
            batch_bytes: MAX_BATCH_BYTES.min(limit / 2),
        })
    }

    pub async fn offsets(&self) -> Result<Range<i64>, StateError> {
        Ok(self.brokers.offsets(self.topic, 0).await?)
    }

    pub fn stretch(&self, offsets: Range<i64>) -> Stretch<'_> {
        let log = PartitionLog::new(&self.brokers, self.topic, 0, offsets.start);
        Stretch {
            log: log.within(ReadBound::default().without_content()),
            end: offsets.end,
            held: 0,
        }
    }

    /// Visits each record. Returns how many offsets still hold a record or a marker.
    pub async fn scan(
        &self,
        offsets: Range<i64>,
        mut visit: impl FnMut(&StoredRecord),
    ) -> Result<i64, StateError> {
        let mut stretch = self.stretch(offsets);
        while let Some(records) = stretch.next().await? {
            records.iter().for_each(&mut visit);
        }
        Ok(stretch.held)
    }

    /// Folds the topic up to `until`, from the newest snapshot that is complete by then.
    pub async fn fold(&self, until: i64) -> Result<Folded, StateError> {
        let start = self.offsets().await?.start;
        let mut folded = Folded {
            fold: Fold::default(),
            replaceable: HashMap::new(),
        };
        let mut from = start;
        if let Some(found) = self.newest_snapshot(start..until).await? {
            from = found.begin;
            let (fold, copies) = self.restore(&found).await?;
            folded.fold = fold;
            // A tombstone for one of these may have come and gone since, which only the topic shows.
            match copies.filter(|_| found.is_uncompacted) {
                Some(copies) => {
                    for copy in &copies {
                        folded.apply(&StoredRecord::at(0, copy.offset, record_of(copy)));
                    }
                }
                None => {
                    let visit = |record: &StoredRecord| {
                        let keeping = Keeping::of(key_of(record), record.content.value.as_deref());
                        if matches!(keeping, Keeping::Replaceable | Keeping::Unknown) {
                            folded.apply(record);
                        }
                    };
                    self.scan(start..from, visit).await?;
                }
            }
        }
        self.scan(from..until, |it| folded.apply(it)).await?;
        Ok(folded)
    }

    /// The one that began last, since whoever wrote it removes those that began before.
    async fn newest_snapshot(&self, within: Range<i64>) -> Result<Option<Found>, StateError> {
        let (mut ends, mut until, mut step) = (HashMap::new(), within.end, FIRST_STEP);
        let mut has_gap = false;
        while until > within.start {
            let (from, mut begins) = (within.start.max(until - step), Vec::new());
            let visit = |record: &StoredRecord| {
                let offset = record.place.offset;
                if let Some(SnapshotBegin { id }) = decoded(record) {
                    begins.push((id, offset));
                } else if let Some(end) = decoded::<SnapshotEnd>(record) {
                    ends.insert(end.id, (offset, end));
                }
            };
            let held = self.scan(from..until, visit).await?;
            has_gap |= held < until - from;
            for (id, begin) in begins.into_iter().rev() {
                if let Some((end, record)) = ends.remove(&id) {
                    return Ok(Some(Found {
                        begin,
                        end,
                        record,
                        is_uncompacted: !has_gap,
                    }));
                }
            }
            (until, step) = (from, step.saturating_mul(2));
        }
        Ok(None)
    }

    /// The snapshot's fold, and its replaceable records unless the topic is a copy.
    async fn restore(&self, found: &Found) -> Result<(Fold, Option<Vec<RecordCopy>>), StateError> {
        let mut parts = BTreeMap::new();
        let visit = |record: &StoredRecord| {
            if let Some(part) =
                decoded::<SnapshotPart>(record).filter(|it| it.id == found.record.id)
            {
                parts.insert(part.index, part.text);
            }
        };
        self.scan(found.begin..found.end, visit).await?;
        let restore = || -> Result<_, BadSnapshot> {
            let mut snapshot = Snapshot::join(parts, &found.record)?;
            let copies = std::mem::take(&mut snapshot.replaceable);
            let is_in_place = snapshot.offset == Some(found.begin);
            Ok((Fold::restore(snapshot)?, is_in_place.then_some(copies)))
        };
        restore().map_err(|cause| StateError::Snapshot(found.begin, cause))
    }

    /// Writes what follows a `snapshot-begin`.
    pub async fn write_snapshot(&self, id: Uuid, snapshot: Snapshot) -> Result<(), StateError> {
        let part_bytes = self.batch_bytes / 2;
        let records = tokio::task::spawn_blocking(move || snapshot.records(id, part_bytes));
        let records = records.await.map_err(|_| StateError::Slow)?;
        let records = records
            .into_iter()
            .map(|(key, value)| new_record(key, value));
        self.write(&Vec::from_iter(records)).await
    }

    pub async fn put(&self, key: Vec<u8>, record: &impl Kind) -> Result<(), StateError> {
        self.write(&[new_record(key, record.encode().value)]).await
    }

    /// Appends these in order. A retry can write a batch twice, so they must bear repeating.
    pub async fn write(&self, mut records: &[OwnedRecord]) -> Result<(), StateError> {
        let codec = self.brokers.codec().unwrap_or(Codec::Zstd);
        while !records.is_empty() {
            let mut bytes = 0;
            let fitting = records.iter().take_while(|it| {
                bytes += it.draft().max_len();
                bytes <= self.batch_bytes
            });
            let (now, later) = records.split_at(fitting.count().max(1));
            let batch =
                Batch::blank(false).rebuild(codec, now.iter().map(OwnedRecord::draft), usize::MAX);
            let batch = batch.expect("a batch with no limit takes any records");
            self.brokers.produce(self.topic, 0, &batch, None).await?;
            records = later;
        }
        Ok(())
    }
}

fn new_record(key: Vec<u8>, value: Vec<u8>) -> OwnedRecord {
    OwnedRecord {
        timestamp: now_ms(),
        key: Some(key.into()),
        value: Some(value.into()),
        ..OwnedRecord::default()
    }
}
