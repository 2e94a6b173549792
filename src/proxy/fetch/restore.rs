//! Gets one record's content back: from its earlier chunks, or from the store.

use std::ops::Range;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::protocol::StrBytes;

use super::ResponseRewriter;
use super::error::RestoreError;
use super::memory::FetchMemory;
use crate::budget::Reserved;
use crate::budget::heavy::compute;
use crate::format::chunk::{self, Assembly, Label};
use crate::format::claim_check::{self, Pointer};
use crate::format::content::{Damage, Namespace};
use crate::protocol::fetch::{ChunkSearch, RecordRole, may_hold_chunk_or_pointer};
use crate::wire::{Headers, OwnedRecord, Record, StoredBatch};

/// The last version that names its topics.
const FETCH_VERSION: i16 = 12;
const RANGE_FETCH_BYTES: i32 = 4 << 20;
/// After this long, what is ready goes out and the rest waits for the next request.
const RESPONSE_TIME: Duration = Duration::from_secs(2);

/// Where a record is.
#[derive(Clone, Copy)]
pub struct RecordLocation<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub log_start: i64,
}

/// The length of what a last chunk or a pointer stands for.
pub fn restored_len(headers: Headers<'_>, topic: &str) -> Option<usize> {
    match RecordRole::of(headers, topic).ok()? {
        RecordRole::LastChunk(_) => Some(chunk::HEADERS.seal(headers).ok()?.length),
        RecordRole::Pointer(pointer) => Some(pointer.length),
        RecordRole::Ordinary | RecordRole::EarlierChunk => None,
    }
}

impl ResponseRewriter<'_> {
    pub(super) async fn join_chunks(
        &mut self,
        last: Record<'_>,
        label: Label,
        mut location: RecordLocation<'_>,
    ) -> Result<OwnedRecord, RestoreError> {
        let length = chunk::HEADERS.seal(last.headers)?.length;
        let held = self.reserve_record(length)?;
        let mut assembly = Assembly::new(label, last.value.unwrap_or_default(), length)?;
        let mut search = ChunkSearch::below(location.offset);
        // A batch that could not be searched. If chunks are missing, they may be in it.
        let mut unsearched = None;
        while let Some(range) = search
            .next(&assembly, location.log_start)
            .map_err(|damage| unsearched.take().unwrap_or(damage.into()))?
        {
            self.fetch_chunks(range, &mut assembly, &mut location, &mut unsearched)
                .await?;
        }
        self.restore(
            chunk::HEADERS,
            last,
            assembly.into_content(),
            held,
            location,
        )
    }

    pub(super) async fn load_body(
        &mut self,
        record: Record<'_>,
        pointer: Pointer,
        location: RecordLocation<'_>,
    ) -> Result<OwnedRecord, RestoreError> {
        let proxy = self.proxy;
        let store = proxy.services.store.as_ref().ok_or_else(|| {
            RestoreError::Fault("its body is in object storage; set --store".into())
        })?;
        let held = self.reserve_record(pointer.length)?;
        let body = store
            .get(location.topic, pointer)
            .await
            .map_err(|error| RestoreError::Fault(error.to_string()))??;
        self.restore(claim_check::HEADERS, record, body, held, location)
    }

    /// Never waits, since the record's batch is in hand.
    fn reserve_record(&mut self, length: usize) -> Result<Reserved, RestoreError> {
        if length > self.memory.capacity_bytes() {
            return Err(RestoreError::Fault(format!(
                "its {length} bytes can never fit in memory; raise --memory-budget"
            )));
        }
        if let Some((_, held)) = self.first_record_memory.take().filter(|it| it.0 >= length) {
            return Ok(held);
        }
        let has_room = self.restored_bytes + length <= self.room_bytes
            && self.started.elapsed() < RESPONSE_TIME;
        match self.restored_bytes == 0 || has_room {
            true => self.memory.try_reserve(length),
            false => Err(RestoreError::Later),
        }
    }

    fn restore(
        &mut self,
        format: Namespace,
        last: Record<'_>,
        content: bytes::Bytes,
        held: Reserved,
        location: RecordLocation<'_>,
    ) -> Result<OwnedRecord, RestoreError> {
        let length = content.len();
        let restored = compute(length, || {
            format.restore(last.timestamp, last.key, last.headers, content)
        })?;
        self.restored_bytes += length;
        self.memory.keep(held);
        self.proxy.metrics.count_restored(location.topic);
        Ok(restored)
    }

    /// Offers `assembly` every chunk in `range`. The consumer's own connection asks, outside its
    /// fetch session, and with no isolation, since a group commits or aborts with its last chunk.
    async fn fetch_chunks(
        &mut self,
        mut range: Range<i64>,
        assembly: &mut Assembly,
        location: &mut RecordLocation<'_>,
        unsearched: &mut Option<RestoreError>,
    ) -> Result<(), RestoreError> {
        // The response, and the record with its batch, hold memory of the other two pools.
        let budget = &self.proxy.services.budget;
        let memory = FetchMemory::new(&budget.outgoing);
        while !range.is_empty() && assembly.outstanding() > 0 {
            // A broker sends the first batch whatever the limit.
            let max_bytes = if range.end - range.start == 1 {
                1
            } else {
                RANGE_FETCH_BYTES
            };
            let partition = FetchPartition::default()
                .with_partition(location.partition)
                .with_fetch_offset(range.start)
                .with_partition_max_bytes(max_bytes);
            let topic = FetchTopic::default()
                .with_topic(StrBytes::from(location.topic.to_owned()).into())
                .with_partitions(vec![partition]);
            let request = FetchRequest::default()
                .with_max_wait_ms(500)
                .with_min_bytes(1)
                .with_max_bytes(max_bytes)
                .with_topics(vec![topic]);
            let fetched = self
                .connection
                .broker
                .call_within(&budget.inflated, self.header, FETCH_VERSION, |_| request)
                .await;
            let (response, _held) = fetched.map_err(RestoreError::Link)?;
            let Some(data) = response
                .responses
                .first()
                .and_then(|topic| topic.partitions.first())
            else {
                // A broker that throttles answers with nothing, and then paces the connection.
                if response.throttle_time_ms > 0 {
                    continue;
                } else {
                    return Err(RestoreError::Later);
                }
            };
            match ResponseError::try_from_code(data.error_code) {
                None => location.log_start = data.log_start_offset,
                // The log's start has just moved, and the next response will say where to.
                Some(ResponseError::OffsetOutOfRange) => return Err(RestoreError::Later),
                Some(error) => {
                    return Err(RestoreError::Fault(format!(
                        "its earlier chunks cannot be fetched: {error}"
                    )));
                }
            }

            let (bytes, from) = (data.records.clone().unwrap_or_default(), range.start);
            for (_, batch) in StoredBatch::all(&bytes) {
                range.start = range.start.max(batch.last_offset().saturating_add(1));
                if batch.base_offset() >= range.end {
                    break;
                }
                if !may_hold_chunk_or_pointer(batch, true) {
                    continue;
                }
                match memory.read_batch(&bytes, batch, 0).await {
                    Ok((records, _held)) => {
                        for record in records.iter() {
                            if let Ok(Some(label)) = Label::read(record.headers) {
                                assembly.offer(&label, record.value.unwrap_or_default());
                            }
                        }
                    }
                    Err(RestoreError::Damaged(_)) => {}
                    Err(fault @ RestoreError::Fault(_)) => *unsearched = Some(fault),
                    Err(other) => return Err(other),
                }
            }
            if range.start == from && response.throttle_time_ms == 0 {
                // The last chunk lies ahead, so these are records from before Kafka had headers.
                return Err(if bytes.is_empty() {
                    RestoreError::Later
                } else {
                    Damage::Missing.into()
                });
            }
        }
        Ok(())
    }
}
