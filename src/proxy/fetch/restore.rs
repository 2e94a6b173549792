//! Gets one record's content back: from its earlier chunks, or from the store.

use std::ops::Range;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::protocol::StrBytes;

use super::Delivery;
use super::partition::{Obstacle, Place, read_batch, reserve};
use crate::budget::Reserved;
use crate::budget::heavy::compute;
use crate::format::chunk::{self, Assembly, Label};
use crate::format::claim_check::{self, Pointer};
use crate::format::content::{Damage, Namespace};
use crate::protocol::fetch::{Search, may_hold_stand_ins};
use crate::wire::{OwnedRecord, Record, StoredBatch};

/// The last version that names its topics.
const FETCH_VERSION: i16 = 12;
const RANGE_FETCH_BYTES: i32 = 4 << 20;
/// After this long, what is ready goes out and the rest waits for the next request.
const RESPONSE_TIME: Duration = Duration::from_secs(2);

impl Delivery<'_> {
    pub(super) async fn join(
        &mut self,
        last: Record<'_>,
        label: Label,
        mut place: Place<'_>,
    ) -> Result<OwnedRecord, Obstacle> {
        let length = chunk::HEADERS.seal(last.headers)?.length;
        let held = self.make_room(length).await?;
        let mut assembly = Assembly::new(label, last.value.unwrap_or_default(), length)?;
        let mut search = Search::below(place.offset);
        // A batch that could not be searched. If chunks are missing, they may be in it.
        let mut unsearched = None;
        while let Some(range) = search
            .next(&assembly, place.log_start)
            .map_err(|damage| unsearched.take().unwrap_or(damage.into()))?
        {
            self.gather(range, &mut assembly, &mut place, &mut unsearched)
                .await?;
        }
        self.restore(chunk::HEADERS, last, assembly.into_content(), held, place)
    }

    pub(super) async fn redeem(
        &mut self,
        record: Record<'_>,
        pointer: Pointer,
        place: Place<'_>,
    ) -> Result<OwnedRecord, Obstacle> {
        let proxy = self.proxy.clone();
        let store =
            proxy.services.store.as_ref().ok_or_else(|| {
                Obstacle::Fault("its body is in object storage; set --store".into())
            })?;
        let held = self.make_room(pointer.length).await?;
        let body = store
            .get(place.topic, pointer)
            .await
            .map_err(|error| Obstacle::Fault(error.to_string()))??;
        self.restore(claim_check::HEADERS, record, body, held, place)
    }

    async fn make_room(&mut self, length: usize) -> Result<Reserved, Obstacle> {
        let pool = &self.proxy.services.budget.requests;
        if length > pool.capacity_bytes() {
            return Err(Obstacle::Fault(format!(
                "its {length} bytes can never fit in memory; raise --memory-budget"
            )));
        }
        if self.restored_bytes == 0 {
            return reserve(pool, length).await;
        }
        let has_room = self.restored_bytes + length <= self.room_bytes
            && self.started.elapsed() < RESPONSE_TIME;
        has_room
            .then(|| pool.try_reserve(length))
            .flatten()
            .ok_or(Obstacle::Later)
    }

    fn restore(
        &mut self,
        format: Namespace,
        last: Record<'_>,
        content: bytes::Bytes,
        held: Reserved,
        place: Place<'_>,
    ) -> Result<OwnedRecord, Obstacle> {
        let length = content.len();
        let restored = compute(length, || {
            format.restore(last.timestamp, last.key, last.headers, content)
        })?;
        self.restored_bytes += length;
        self.held.push(held);
        self.proxy.metrics.count_restored(place.topic);
        Ok(restored)
    }

    /// Offers `assembly` every chunk in `range`. The consumer's own connection asks, outside its
    /// fetch session, and with no isolation, since a group commits or aborts with its last chunk.
    async fn gather(
        &mut self,
        mut range: Range<i64>,
        assembly: &mut Assembly,
        place: &mut Place<'_>,
        unsearched: &mut Option<Obstacle>,
    ) -> Result<(), Obstacle> {
        let budget = self.proxy.services.budget.clone();
        while !range.is_empty() && assembly.outstanding() > 0 {
            // A broker sends the first batch whatever the limit.
            let max_bytes = if range.end - range.start == 1 {
                1
            } else {
                RANGE_FETCH_BYTES
            };
            let partition = FetchPartition::default()
                .with_partition(place.partition)
                .with_fetch_offset(range.start)
                .with_partition_max_bytes(max_bytes);
            let topic = FetchTopic::default()
                .with_topic(StrBytes::from(place.topic.to_owned()).into())
                .with_partitions(vec![partition]);
            let request = FetchRequest::default()
                .with_max_wait_ms(500)
                .with_min_bytes(1)
                .with_max_bytes(max_bytes)
                .with_topics(vec![topic]);
            let fetched = self
                .connection
                .link
                .call_within(&budget.inflated, self.header, FETCH_VERSION, |_| request)
                .await;
            let (response, _held) = fetched.map_err(Obstacle::Link)?;
            let Some(data) = response
                .responses
                .first()
                .and_then(|topic| topic.partitions.first())
            else {
                // A broker that throttles answers with nothing, and then paces the connection.
                if response.throttle_time_ms > 0 {
                    continue;
                } else {
                    return Err(Obstacle::Later);
                }
            };
            match ResponseError::try_from_code(data.error_code) {
                None => place.log_start = data.log_start_offset,
                // The log's start has just moved, and the next response will say where to.
                Some(ResponseError::OffsetOutOfRange) => return Err(Obstacle::Later),
                Some(error) => {
                    return Err(Obstacle::Fault(format!(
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
                if !may_hold_stand_ins(batch, true) {
                    continue;
                }
                match read_batch(&bytes, batch, &budget.outgoing).await {
                    Ok((records, _held)) => {
                        for record in records.iter() {
                            if let Ok(Some(label)) = Label::read(record.headers) {
                                assembly.offer(&label, record.value.unwrap_or_default());
                            }
                        }
                    }
                    Err(Obstacle::Damaged(_)) => {}
                    Err(fault @ Obstacle::Fault(_)) => *unsearched = Some(fault),
                    Err(other) => return Err(other),
                }
            }
            if range.start == from && response.throttle_time_ms == 0 {
                // The last chunk lies ahead, so these are records from before Kafka had headers.
                return Err(if bytes.is_empty() {
                    Obstacle::Later
                } else {
                    Damage::Missing.into()
                });
            }
        }
        Ok(())
    }
}
