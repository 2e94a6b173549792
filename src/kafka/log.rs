//! One partition, read forwards as its broker stores it: open and aborted transactions, markers
//! and all. It holds one response at a time.
//!
//! Dead letters and replay read this way, and not through `TopicReader`. librdkafka hides markers
//! and producer ids, and reads committed records only up to the first open transaction, which
//! during a replay is the replay's own. Verify reads this way since it copies no record, and can go
//! on reading with no new client.

use std::collections::HashSet;
use std::ops::Deref;

use bytes::Bytes;
use bytesize::ByteSize;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::AbortedTransaction;

use super::joiner::{Item, Joiner, ReadBound};
pub use super::offsets::TopicIdentity;
use super::routes::{Brokers, RequestError, Route, check, name, only};
use crate::budget::Reserved;
use crate::wire::{
    Codec, HeaderList, InflateError, OwnedRecord, Place, Record, Records, StoredBatch, StoredRecord,
};

const FETCH_BYTES: i32 = 1 << 20;
/// A batch that inflates to no more than this is part of a reader's fixed cost.
const ORDINARY_BYTES: usize = 4 << 20;
/// For a reader outside the budget.
const MAX_INFLATED_BYTES: usize = 1 << 30;

/// The end of a transaction.
#[derive(Clone, Copy, Debug)]
pub struct Marker {
    pub producer_id: i64,
    pub epoch: i16,
    pub offset: i64,
    pub is_commit: bool,
}

/// A batch, not yet inflated.
pub struct Fetched {
    bytes: Bytes,
    /// The reader's position, which can be inside the batch.
    from: i64,
    last_offset: i64,
    /// The producer whose transaction it belongs to.
    pub transaction: Option<i64>,
    /// Known only to a reader of committed records.
    is_aborted: bool,
}

/// The aborted transactions that one response names.
struct Aborted {
    /// The latest first.
    ahead: Vec<AbortedTransaction>,
    open: HashSet<i64>,
}

impl Aborted {
    fn new(mut ahead: Vec<AbortedTransaction>) -> Self {
        ahead.sort_by_key(|it| std::cmp::Reverse(it.first_offset));
        let open = HashSet::new();
        Self { ahead, open }
    }

    /// Takes each batch of the response in turn.
    fn has(&mut self, batch: StoredBatch<'_>) -> bool {
        while let Some(begun) = self
            .ahead
            .pop_if(|it| it.first_offset <= batch.last_offset())
        {
            self.open.insert(begun.producer_id.0);
        }
        batch
            .transaction()
            .is_some_and(|producer| match batch.is_control() {
                true => self.open.remove(&producer),
                false => self.open.contains(&producer),
            })
    }
}

pub type PartitionLog<'a> = Log<&'a Brokers>;

/// `B` holds the connections.
pub struct Log<B> {
    brokers: B,
    is_committed: bool,
    topic: String,
    partition: i32,
    next: i64,
    /// The last response's batches, and the offset that it was asked from.
    response: (i64, Vec<Fetched>),
    bound: ReadBound,
    /// Covers the batch that was last opened.
    inflated: Reserved,
    joiner: Joiner,
    /// The records of the batch that `get` last opened.
    opened: Vec<StoredRecord>,
}

impl<B: Deref<Target = Brokers>> Log<B> {
    pub fn new(brokers: B, topic: &str, partition: i32, from: i64) -> Self {
        Self {
            brokers,
            is_committed: false,
            topic: topic.to_owned(),
            partition,
            next: from,
            response: (from, Vec::new()),
            bound: ReadBound::default(),
            inflated: Reserved::default(),
            joiner: Joiner::new(&ReadBound::default()),
            opened: Vec::new(),
        }
    }

    pub fn within(self, bound: ReadBound) -> Self {
        Self {
            joiner: Joiner::new(&bound),
            bound,
            ..self
        }
    }

    /// Then the batches of aborted transactions have no records, and it must not be asked to read
    /// past the last stable offset.
    pub fn committed(self, is_committed: bool) -> Self {
        Self {
            is_committed,
            ..self
        }
    }

    pub fn position(&self) -> i64 {
        self.next
    }

    pub fn skip_to(&mut self, offset: i64) {
        self.next = offset;
    }

    pub async fn end(&self) -> Result<i64, RequestError> {
        self.brokers.end(&self.topic, self.partition).await
    }

    /// Lets go of the last response.
    pub fn rest(&mut self) {
        self.response.1.clear();
        self.opened.clear();
    }

    /// The next batch, or `None` once `end` is reached. The partition must have come that far.
    pub async fn next(&mut self, end: i64) -> Result<Option<Fetched>, RequestError> {
        while self.next < end {
            let (asked_from, batches) = &self.response;
            let at = batches.partition_point(|batch| batch.last_offset < self.next);
            if let Some(batch) = batches.get(at).filter(|_| *asked_from <= self.next) {
                return Ok(Some(Fetched {
                    bytes: batch.bytes.clone(),
                    from: std::mem::replace(&mut self.next, batch.last_offset + 1),
                    ..*batch
                }));
            }
            self.response = (self.next, self.fetch().await?);
        }
        Ok(None)
    }

    async fn fetch(&self) -> Result<Vec<Fetched>, RequestError> {
        let from = self.next;
        let wanted = FetchPartition::default()
            .with_partition(self.partition)
            .with_fetch_offset(from)
            .with_partition_max_bytes(FETCH_BYTES);
        let wanted = FetchTopic::default()
            .with_topic(name(&self.topic))
            .with_partitions(vec![wanted]);
        let request = FetchRequest::default()
            .with_isolation_level(self.is_committed.into())
            .with_max_bytes(FETCH_BYTES)
            .with_topics(vec![wanted]);
        let route = Route::Leader(self.topic.clone(), self.partition);
        let batches = self.brokers.ask(&route, 10, request, |answer| {
            check(answer.error_code)?;
            let found = only(only(answer.responses)?.partitions)?;
            check(found.error_code)?;
            let records = found.records.unwrap_or_default();
            let mut aborted = Aborted::new(found.aborted_transactions.unwrap_or_default());
            let batches: Vec<_> = StoredBatch::all(&records)
                .map(|(start, batch)| Fetched {
                    bytes: records.slice(start..start + batch.len()),
                    from,
                    last_offset: batch.last_offset(),
                    transaction: batch.transaction(),
                    is_aborted: aborted.has(batch),
                })
                .filter(|batch| batch.last_offset >= from)
                .collect();
            match batches.is_empty() {
                // A new leader's high watermark lags for a moment.
                true => Err(ResponseError::OffsetNotAvailable),
                false => Ok(batches),
            }
        });
        batches.await
    }

    /// What a batch ends, if it is a marker.
    pub fn marker(&self, fetched: &Fetched) -> Result<Option<Marker>, RequestError> {
        let batch = self.stored(fetched)?;
        let Some(producer_id) = batch.transaction().filter(|_| batch.is_control()) else {
            return Ok(None);
        };
        let (_, records, _) = self.inflate(fetched)?;
        // The key is a version and a type. Compaction can leave the batch with no record.
        let kind = records.iter().find_map(|record| record.key?.get(2..4));
        Ok(kind.map(|kind| Marker {
            producer_id,
            epoch: batch.epoch(),
            offset: fetched.last_offset,
            is_commit: kind == [0, 1],
        }))
    }

    /// A batch's records. Chunks are joined if every batch of their group has been opened.
    pub fn open(&mut self, fetched: &Fetched) -> Result<Vec<Item>, RequestError> {
        self.map_records(fetched, Joiner::push)
    }

    /// A batch's records as they are stored, with no chunks joined.
    pub fn records(&mut self, fetched: &Fetched) -> Result<Vec<StoredRecord>, RequestError> {
        self.map_records(fetched, |_, record| record)
    }

    fn map_records<T>(
        &mut self,
        fetched: &Fetched,
        map: impl Fn(&mut Joiner, StoredRecord) -> T,
    ) -> Result<Vec<T>, RequestError> {
        let batch = self.stored(fetched)?;
        if batch.is_control() || fetched.is_aborted {
            return Ok(Vec::new());
        }
        self.inflated = Reserved::default();
        let (bytes, records, reserved) = self.inflate(fetched)?;
        self.inflated = reserved;
        let placed = records
            .iter()
            .map(|record| {
                (
                    batch.base_offset().saturating_add(record.offset_delta),
                    record,
                )
            })
            .filter(|(offset, _)| *offset >= fetched.from);
        let stored = placed.map(|(offset, record)| {
            StoredRecord::at(self.partition, offset, content_of(&record, &bytes))
        });
        Ok(stored.map(|it| map(&mut self.joiner, it)).collect())
    }

    /// The record at a place, unless it has been removed. Nearby places cost no further request.
    pub async fn get(&mut self, place: Place) -> Result<Option<StoredRecord>, RequestError> {
        let find = |opened: &[StoredRecord]| {
            let at = opened.binary_search_by_key(&place.offset, |record| record.place.offset);
            at.ok().map(|at| StoredRecord {
                content: opened[at].detached(),
                ..opened[at]
            })
        };
        if let Some(record) = find(&self.opened) {
            return Ok(Some(record));
        }
        (self.next, self.joiner) = (place.first_offset, Joiner::new(&self.bound));
        while let Some(batch) = self.next(place.offset + 1).await? {
            let wholes = self
                .open(&batch)?
                .into_iter()
                .filter_map(|item| match item {
                    Item::Whole(record) => Some(record),
                    Item::Part(_) | Item::Damaged(..) => None,
                });
            self.opened = wholes.collect();
        }
        Ok(find(&self.opened))
    }

    fn stored<'b>(&self, fetched: &'b Fetched) -> Result<StoredBatch<'b>, RequestError> {
        let batch = StoredBatch::all(&fetched.bytes).next();
        let batch = batch.map(|(_, batch)| batch);
        batch.ok_or_else(|| self.unreadable(fetched, "the batch is cut short"))
    }

    fn inflate(&self, fetched: &Fetched) -> Result<(Bytes, Records, Reserved), RequestError> {
        let batch = self.stored(fetched)?;
        let corrupt = || self.unreadable(fetched, "the batch is corrupt");
        // The embedded broker gives its markers no checksum.
        let is_unsealed = batch.is_control() && !self.brokers.has_admin_api;
        let codec = batch.codec().filter(|_| is_unsealed || batch.is_intact());
        let (codec, mut room) = (codec.ok_or_else(corrupt)?, ORDINARY_BYTES);
        let (pool, mut reserved) = (self.bound.budget.as_ref(), Reserved::default());
        let max_bytes = pool.map_or(MAX_INFLATED_BYTES, |pool| pool.capacity_bytes());
        let bytes = loop {
            if codec == Codec::None || batch.count() == 0 {
                break fetched.bytes.slice_ref(batch.payload());
            }
            match codec.inflate(batch.payload(), room) {
                Ok(bytes) => break bytes.into(),
                Err(InflateError::TooLarge) if room < max_bytes => {
                    room = (room * 4).min(max_bytes);
                    if let Some(pool) = pool {
                        drop(reserved);
                        let no_room = || {
                            self.unreadable(
                                fetched,
                                "the memory budget has no room for the batch now",
                            )
                        };
                        reserved = pool.try_reserve(room).ok_or_else(no_room)?;
                    }
                }
                Err(InflateError::TooLarge) => {
                    return Err(self.unreadable(
                        fetched,
                        format!("the batch inflates past {}", ByteSize(max_bytes as u64)),
                    ));
                }
                Err(InflateError::Corrupt) => return Err(corrupt()),
            }
        };
        let records = batch.records(bytes.clone());
        Ok((
            bytes,
            records.map_err(|e| self.unreadable(fetched, e))?,
            reserved,
        ))
    }

    fn unreadable(&self, fetched: &Fetched, cause: impl ToString) -> RequestError {
        RequestError::Unreadable {
            topic: self.topic.clone(),
            partition: self.partition,
            offset: fetched.from,
            cause: cause.to_string(),
        }
    }
}

/// Its key and value share the batch's bytes.
fn content_of(record: &Record<'_>, batch: &Bytes) -> OwnedRecord {
    let mut headers = HeaderList::default();
    headers.extend(record.headers);
    OwnedRecord {
        timestamp: record.timestamp,
        key: record.key.map(|key| batch.slice_ref(key)),
        value: record.value.map(|value| batch.slice_ref(value)),
        headers,
    }
}
