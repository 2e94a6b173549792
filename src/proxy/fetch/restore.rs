//! Gets one record's content back: from its earlier chunks, or from the store. What is not done
//! when the response is due stays kept, and goes on with the consumer's next request.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::ResponseRewriter;
use super::error::RestoreError;
use super::kept::{Content, KeptRecord, RecordKey};
use super::memory::FetchMemory;
use crate::budget::heavy::compute;
use crate::budget::prefer_huge_pages;
use crate::format::chunk::{self, Label};
use crate::format::claim_check::{self, Pointer};
use crate::format::content::{Damage, Namespace};
use crate::protocol::fetch::{BatchId, Join, JoinStep, RecordRole, may_hold_chunk_or_pointer};
use crate::wire::fetch::{PartitionFetch, PartitionKey};
use crate::wire::{Headers, OwnedRecord, Record, StoredBatch};

const LIST_OFFSETS_VERSION: i16 = 2;
const EARLIEST_TIMESTAMP: i64 = -2;
/// A response's first body is waited for this long even if the response is due.
const LEAST_BODY_WAIT: Duration = Duration::from_millis(50);
const NO_STORE: &str = "its body is in object storage; set --store";

/// Where a record is.
#[derive(Clone, Copy)]
pub struct RecordLocation<'a> {
    pub topic: &'a str,
    pub key: &'a PartitionKey,
    /// What the consumer has asked of the partition.
    pub asked: PartitionFetch,
    pub batch: BatchId,
    pub offset: i64,
    /// Negative in version 4, which does not give it.
    pub log_start: i64,
}

impl RecordLocation<'_> {
    pub fn record_key(&self) -> RecordKey {
        RecordKey {
            partition: self.key.clone(),
            batch: self.batch,
            offset: self.offset,
        }
    }
}

/// The length of what a last chunk or a pointer stands for.
pub fn restored_len(headers: Headers<'_>, topic: &str) -> Option<usize> {
    match RecordRole::of(headers, topic).ok()? {
        RecordRole::LastChunk(_) => Some(chunk::HEADERS.seal(headers).ok()?.length),
        RecordRole::Pointer(pointer) => Some(pointer.length),
        RecordRole::Ordinary | RecordRole::EarlierChunk(_) => None,
    }
}

fn unreachable_chunks(error: ResponseError) -> RestoreError {
    RestoreError::Fault(format!("its earlier chunks cannot be fetched: {error}"))
}

impl ResponseRewriter<'_> {
    /// If chunks are left to be read, `joining` is set to the record.
    pub(super) async fn join_chunks(
        &mut self,
        last: Record<'_>,
        label: Label,
        mut location: RecordLocation<'_>,
        joining: &mut Weak<KeptRecord>,
    ) -> Result<OwnedRecord, RestoreError> {
        let length = chunk::HEADERS.seal(last.headers)?.length;
        if location.log_start < 0 {
            location.log_start = self.log_start(location).await?;
        }
        let group = label.group.clone();
        let record = self.start_record(location, length, || {
            let value = last.value.unwrap_or_default();
            let mut content = vec![0; length];
            prefer_huge_pages(&mut content);
            let join = Join::new(label, value, content, location.offset)?;
            Ok(Content::Chunks(Box::new(Mutex::new(join))))
        })?;
        let Content::Chunks(join) = &record.content else {
            return Err(Damage::Label.into());
        };
        compute(length, || {
            (self.passed).offer(location.key, (&group, location.offset), &mut join.lock())
        });
        let content = loop {
            let step = join.lock().step(location.log_start);
            let (offset, max_bytes) = match step {
                Ok(JoinStep::Read { offset, max_bytes }) => (offset, max_bytes),
                Ok(JoinStep::Whole(content)) => break Ok(content),
                Err(damage) => break Err(damage.into()),
            };
            let read = PartitionFetch {
                offset,
                max_bytes: max_bytes.min(self.most_bytes(location.asked)),
                ..location.asked
            };
            if let Err(error) = self.fetch_chunks(&record, location.key, read).await {
                *joining = Arc::downgrade(&record);
                return Err(error);
            }
        };
        self.finish_record(chunk::HEADERS, last, record, content, location)
    }

    pub(super) async fn load_body(
        &mut self,
        stand_in: Record<'_>,
        pointer: Pointer,
        location: RecordLocation<'_>,
    ) -> Result<OwnedRecord, RestoreError> {
        let services = self.proxy.services.clone();
        if services.store.is_none() {
            return Err(RestoreError::Fault(NO_STORE.into()));
        }
        let record = self.start_record(location, pointer.length, || {
            let topic = location.topic.to_owned();
            let task = AbortOnDropHandle::new(tokio::spawn(async move {
                let store = services.store.as_ref().ok_or(NO_STORE)?;
                let body = store.get(&topic, pointer).await;
                body.map_err(|error| error.to_string())
            }));
            let download = task.map(|ended| ended.unwrap_or_else(|error| Err(error.to_string())));
            Ok(Content::Body(download.boxed().shared()))
        })?;
        let Content::Body(download) = &record.content else {
            return Err(Damage::Label.into());
        };
        let until = match self.restored_bytes {
            0 => self.work_ends.max(Instant::now() + LEAST_BODY_WAIT),
            _ => self.work_ends,
        };
        let body = timeout_at(until, download.clone()).await;
        // The store has a limit of its own for a body that stalls.
        record.note_progress();
        let body = match body.map_err(|_| RestoreError::Later)? {
            Ok(found) => found.map_err(RestoreError::from),
            Err(cause) => Err(RestoreError::Fault(cause)),
        };
        self.finish_record(claim_check::HEADERS, stand_in, record, body, location)
    }

    /// Finds a record among those kept, or starts it. Never waits, since its batch is in hand.
    fn start_record(
        &mut self,
        location: RecordLocation<'_>,
        length: usize,
        start: impl FnOnce() -> Result<Content, Damage>,
    ) -> Result<Arc<KeptRecord>, RestoreError> {
        let (progress, pool) = (
            &self.proxy.fetch_progress,
            &self.proxy.services.budget.requests,
        );
        if length > pool.capacity_bytes() {
            return Err(RestoreError::Fault(format!(
                "its {length} bytes can never fit in memory; raise --memory-budget"
            )));
        }
        let reserved = self.first_record_memory.take().filter(|it| it.0 >= length);
        let has_room = self.restored_bytes + length <= self.room_bytes && self.may_fetch();
        if self.restored_bytes > 0 && !has_room {
            return Err(RestoreError::Later);
        }
        let key = location.record_key();
        if let Some(record) = progress.record(&key) {
            return Ok(record);
        }
        let memory = match reserved {
            Some((_, memory)) => memory,
            None if progress.has_room(length, pool.capacity_bytes()) => {
                self.memory.try_reserve(length)?
            }
            None => return Err(RestoreError::Later),
        };
        Ok(progress.keep(key, start()?, (length, memory), pool))
    }

    fn finish_record(
        &mut self,
        format: Namespace,
        last: Record<'_>,
        record: Arc<KeptRecord>,
        content: Result<Bytes, RestoreError>,
        location: RecordLocation<'_>,
    ) -> Result<OwnedRecord, RestoreError> {
        let (progress, key) = (&self.proxy.fetch_progress, location.record_key());
        let length = content.as_ref().map_or(0, Bytes::len);
        let restored = content.and_then(|content| {
            let restore = || format.restore(last.timestamp, last.key, last.headers, content);
            Ok(compute(length, restore)?)
        });
        let restored = restored.inspect_err(|_| progress.discard(&key))?;
        self.restored_bytes += length;
        self.memory.keep(record.memory.clone());
        self.proxy.metrics.count_restored(location.topic);
        match record.is_slow() {
            true => self.slow_records.push((key, record)),
            false => progress.release(&key, record),
        }
        Ok(restored)
    }

    async fn log_start(&mut self, location: RecordLocation<'_>) -> Result<i64, RestoreError> {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(location.key.1)
            .with_timestamp(EARLIEST_TIMESTAMP);
        let topic = ListOffsetsTopic::default()
            .with_name(StrBytes::from(location.topic.to_owned()).into())
            .with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic]);
        let (broker, pool) = (
            &self.connection.broker,
            &self.proxy.services.budget.inflated,
        );
        let asking = broker.call_within(pool, self.header, LIST_OFFSETS_VERSION, |_| request);
        let (response, _held) = asking.await.map_err(RestoreError::Link)?;
        let found = response.topics.first().and_then(|it| it.partitions.first());
        // Without it, only a group whose first chunks have expired is held up.
        Ok(found
            .filter(|it| it.error_code == 0)
            .map_or(-1, |it| it.offset))
    }

    /// Makes one read for a record's chunks, if there is time.
    async fn fetch_chunks(
        &mut self,
        record: &KeptRecord,
        key: &PartitionKey,
        read: PartitionFetch,
    ) -> Result<(), RestoreError> {
        if !self.may_fetch() {
            return Err(RestoreError::Later);
        }
        // The response, and the record with its batch, hold memory of two other pools.
        let (pool, until) = (&self.proxy.services.budget.inflated, self.work_ends);
        let fetched = self.fetch(pool, vec![(key.clone(), read)], until).await;
        let (response, _held) = fetched.map_err(RestoreError::Link)?;
        let Some(data) = response
            .responses
            .first()
            .and_then(|it| it.partitions.first())
        else {
            return match ResponseError::try_from_code(response.error_code) {
                Some(error) => Err(unreachable_chunks(error)),
                // A broker that throttles answers with nothing.
                None if response.throttle_time_ms > 0 => Ok(()),
                None => Err(RestoreError::Later),
            };
        };
        if let Some(error) = ResponseError::try_from_code(data.error_code) {
            return Err(unreachable_chunks(error));
        }
        match self.offer_chunks(record, read.offset, data).await {
            true => Ok(()),
            false => Err(RestoreError::Later),
        }
    }

    /// Offers a record the chunks that were read for it `from` an offset. Returns whether that got
    /// it any further.
    pub(super) async fn offer_chunks(
        &mut self,
        record: &KeptRecord,
        from: i64,
        data: &PartitionData,
    ) -> bool {
        let Content::Chunks(join) = &record.content else {
            return false;
        };
        let memory = FetchMemory::new(&self.proxy.services.budget.outgoing, 0);
        let (bytes, mut end) = (data.records.clone().unwrap_or_default(), from);
        for (_, batch) in StoredBatch::all(&bytes) {
            end = end.max(batch.base_offset());
            if !join.lock().wants(batch.base_offset()) {
                break;
            }
            if may_hold_chunk_or_pointer(batch, true) {
                match memory.read_batch(&bytes, batch, 0).await {
                    Ok((records, _held)) => {
                        let mut join = join.lock();
                        for chunk in records.iter() {
                            if let Ok(Some(label)) = Label::read(chunk.headers) {
                                let offset = batch.base_offset().saturating_add(chunk.offset_delta);
                                join.offer(offset, &label, chunk.value.unwrap_or_default());
                            }
                        }
                    }
                    Err(RestoreError::Damaged(_)) => {}
                    Err(RestoreError::Fault(_)) => join.lock().pass_over_batch(),
                    Err(RestoreError::Later | RestoreError::Link(_)) => break,
                }
            }
            end = end.max(batch.last_offset().saturating_add(1));
        }
        let mut join = join.lock();
        join.searched(from..end);
        if end == from && StoredBatch::is_older_format(&bytes) {
            join.fail(Damage::Missing);
        }
        // Another consumer of the record may have made this read first.
        let step = join.step(data.log_start_offset);
        let has_progressed = !matches!(step, Ok(JoinStep::Read { offset, .. }) if offset == from);
        if has_progressed || end > from {
            record.note_progress();
        }
        has_progressed || end > from
    }
}
