//! Rewrites one partition's records: ordinary batches stay as they are, earlier chunks are left
//! out, and a last chunk or a pointer becomes the record that it stands for.
//!
//! Nothing stands in for what is left out. Some clients hand a transaction marker to their
//! application, and some fail or stall at an empty batch.

use std::sync::Weak;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;

use super::error::RestoreError;
use super::kept::{Gap, KeptRecord};
use super::positions::FetchedPartition;
use super::restore::{RecordLocation, restored_len};
use super::{OnDamage, Reassemble, ResponseRewriter};
use crate::budget::Reserved;
use crate::protocol::fetch::{BatchId, RecordRole, may_hold_chunk_or_pointer};
use crate::proxy::connection::ConnectionError;
use crate::wire::fetch::PartitionKey;
use crate::wire::{
    BATCH_HEADER_BYTES, Codec, HeaderList, OwnedRecord, Record, Records, StoredBatch,
};

/// One partition's new records so far.
pub struct PartitionOutput<'a> {
    location: RecordLocation<'a>,
    state: &'a mut FetchedPartition,
    pub parts: Vec<Bytes>,
    /// Records below this offset have been dealt with.
    next_offset: i64,
    has_skipped: bool,
    /// Whether it stops at a record that cannot be delivered now.
    pub is_cut: bool,
    /// That record, if more of its chunks are to be read.
    pub joining: Weak<KeptRecord>,
}

impl PartitionOutput<'_> {
    /// What has been passed, with the gap `before` it. It is a gap only if there are no `parts`.
    pub fn gap(&self, before: Option<Gap>) -> Option<Gap> {
        (self.next_offset > self.state.asked.offset).then_some(Gap {
            end: self.next_offset,
            proof: self.location.batch,
            skips_damage: self.has_skipped || before.is_some_and(|gap| gap.skips_damage),
        })
    }
}

impl ResponseRewriter<'_> {
    /// Leaves out the records below `from`. `None` if nothing changes.
    pub(super) async fn rewrite_partition<'a>(
        &mut self,
        (topic, key): (&'a str, &'a PartitionKey),
        data: &mut PartitionData,
        state: &'a mut FetchedPartition,
        from: i64,
    ) -> Result<Option<PartitionOutput<'a>>, ConnectionError> {
        let bytes = data.records.clone().unwrap_or_default();
        // The dead-letter writer merges what has queued, so a letter's chunks may share a batch.
        let thorough = self.proxy.reassemble == Reassemble::Thorough
            || topic == self.proxy.dead_letters.topic();
        let mut aborted = data.aborted_transactions.clone().unwrap_or_default();
        let location = RecordLocation {
            topic,
            key,
            asked: state.asked,
            batch: BatchId::default(),
            offset: 0,
            log_start: data.log_start_offset,
        };
        let mut output = PartitionOutput {
            location,
            state,
            parts: Vec::new(),
            next_offset: from,
            has_skipped: false,
            is_cut: false,
            joining: Weak::new(),
        };
        // Bytes up to `done` have been dealt with, and whole batches end at `whole`.
        let (mut done, mut whole, mut changed) = (0, 0, false);
        for (start, batch) in StoredBatch::all(&bytes) {
            whole = start + batch.len();
            let began = |producer_id: i64, first_offset| {
                batch.transaction() == Some(producer_id) && first_offset <= batch.last_offset()
            };
            if batch.is_control() {
                aborted.retain(|transaction| {
                    !began(transaction.producer_id.0, transaction.first_offset)
                });
            }
            // Such a batch is read again only to prove a gap.
            let is_passed = from > location.asked.offset && batch.last_offset() < from;
            let may_change = || {
                // A batch with a wrong CRC is left for the consumer to report.
                may_hold_chunk_or_pointer(batch, thorough || output.state.in_group)
                    && batch.is_intact()
            };
            if !is_passed && !may_change() {
                continue;
            }
            output
                .parts
                .extend((done < start).then(|| bytes.slice(done..start)));
            done = start;
            output.location.batch = BatchId::of(batch);
            let is_aborted = aborted
                .iter()
                .any(|transaction| began(transaction.producer_id.0, transaction.first_offset));
            let replaced = match is_passed {
                true => Ok(true),
                false => {
                    self.rewrite_batch(&bytes, batch, is_aborted, &mut output)
                        .await
                }
            };
            match replaced {
                Ok(false) => {}
                Ok(true) => {
                    (done, changed) = (whole, true);
                    output.next_offset = from.max(batch.last_offset().saturating_add(1));
                }
                Err(RestoreError::Link(error)) => return Err(error.into()),
                Err(error) => {
                    if matches!(error, RestoreError::Damaged(_)) && output.parts.is_empty() {
                        data.error_code = ResponseError::CorruptMessage.code();
                    }
                    output.is_cut = true;
                    return Ok(Some(output));
                }
            }
        }
        // Alone, the start of a batch would tell the consumer that its limit is too low.
        output
            .parts
            .extend((done < whole).then(|| bytes.slice(done..whole)));
        Ok(changed.then_some(output))
    }

    /// Returns whether the batch was replaced.
    async fn rewrite_batch(
        &mut self,
        bytes: &Bytes,
        batch: StoredBatch<'_>,
        is_aborted: bool,
        output: &mut PartitionOutput<'_>,
    ) -> Result<bool, RestoreError> {
        // Left over if the record that it was for was not delivered.
        self.first_record_memory = None;
        let (records, held) = match self.memory.read_batch(bytes, batch, 0).await {
            Ok(read) => read,
            Err(RestoreError::Later) => return Err(RestoreError::Later),
            // What cannot be read here is nothing that headgate wrote.
            Err(_) => return Ok(false),
        };
        let topic = output.location.topic;
        if records
            .iter()
            .all(|record| RecordRole::of(record.headers, topic) == Ok(RecordRole::Ordinary))
        {
            return Ok(false);
        }
        let mut read = (records, held);
        if !is_aborted {
            read = self
                .reserve_first_record(bytes, batch, read, output)
                .await?;
        }
        let (records, held) = read;
        if records.len() > 1 {
            self.memory.keep(held);
        }
        // The consumer would drop an aborted record, so it is not worth putting together.
        for record in records.iter().filter(|_| !is_aborted) {
            let offset = batch.base_offset().saturating_add(record.offset_delta);
            if offset < output.next_offset {
                continue;
            }
            output.location.offset = offset;
            let restored = self
                .rewrite_record(
                    (&records, batch.codec() != Some(Codec::None)),
                    record,
                    output,
                )
                .await
                .or_else(|error| self.report(error, output).map(|()| None))?;
            if let Some(OwnedRecord {
                key,
                value,
                headers,
                ..
            }) = restored
            {
                let single = batch.single(offset, record.timestamp, key, value, headers);
                output.parts.extend(single);
            }
            output.next_offset = offset.saturating_add(1);
        }
        Ok(true)
    }

    /// A response's first large record is worth waiting for, but not with its batch in hand. So if
    /// its memory is not free, the batch is let go, and read again once there is room for both.
    async fn reserve_first_record(
        &mut self,
        bytes: &Bytes,
        batch: StoredBatch<'_>,
        read: (Records, Reserved),
        output: &mut PartitionOutput<'_>,
    ) -> Result<(Records, Reserved), RestoreError> {
        if self.restored_bytes > 0 {
            return Ok(read);
        }
        let first = read.0.iter().find_map(|record| {
            let offset = batch.base_offset().saturating_add(record.offset_delta);
            let length = restored_len(record.headers, output.location.topic)?;
            (offset >= output.next_offset).then_some((offset, length))
        });
        let Some((offset, length)) = first.filter(|it| it.1 <= self.memory.capacity_bytes()) else {
            return Ok(read);
        };
        output.location.offset = offset;
        let progress = &self.proxy.fetch_progress;
        if progress.record(&output.location.record_key()).is_some()
            || !progress.has_room(length, self.memory.capacity_bytes())
        {
            return Ok(read);
        }
        if let Ok(held) = self.memory.try_reserve(length) {
            self.first_record_memory = Some((length, held));
            return Ok(read);
        }
        drop(read);
        match self.memory.read_batch(bytes, batch, length).await {
            Ok((records, mut held)) => {
                self.first_record_memory = Some((length, held.split_off(length)));
                Ok((records, held))
            }
            Err(error) => self.report(error, output).and(Err(RestoreError::Later)),
        }
    }

    /// What the consumer gets for one stored record.
    async fn rewrite_record(
        &mut self,
        (records, is_compressed): (&Records, bool),
        record: Record<'_>,
        output: &mut PartitionOutput<'_>,
    ) -> Result<Option<OwnedRecord>, RestoreError> {
        match RecordRole::of(record.headers, output.location.topic)? {
            RecordRole::Ordinary => {
                let mut headers = HeaderList::default();
                headers.extend(record.headers);
                let share = |field: Option<&[u8]>| field.map(|bytes| records.share(bytes));
                Ok(Some(OwnedRecord {
                    timestamp: record.timestamp,
                    key: share(record.key),
                    value: share(record.value),
                    headers,
                }))
            }
            RecordRole::EarlierChunk(label) => {
                let (location, chunks_left) = (output.location, label.count - label.index - 1);
                output.state.in_group = true;
                output.state.group_bytes =
                    chunks_left.saturating_mul(BATCH_HEADER_BYTES + record.max_len());
                // An inflated one would keep memory that has been given back.
                if let Some(value) = record.value.filter(|_| !is_compressed) {
                    (self.passed).note(location.key, location.offset, label, records.share(value));
                }
                Ok(None)
            }
            RecordRole::LastChunk(label) => {
                (output.state.in_group, output.state.group_bytes) = (true, 0);
                let restored = self
                    .join_chunks(record, label, output.location, &mut output.joining)
                    .await?;
                output.state.in_group = false;
                Ok(Some(restored))
            }
            RecordRole::Pointer(pointer) => self
                .load_body(record, pointer, output.location)
                .await
                .map(Some),
        }
    }

    /// Counts and logs a record's trouble once. Returns `Ok` if the record is to be skipped.
    fn report(
        &self,
        error: RestoreError,
        output: &mut PartitionOutput<'_>,
    ) -> Result<(), RestoreError> {
        let RecordLocation {
            topic,
            key: &(_, partition),
            offset,
            ..
        } = output.location;
        let skips = self.proxy.on_damage == OnDamage::Skip;
        match &error {
            RestoreError::Later | RestoreError::Link(_) => {}
            RestoreError::Fault(cause) => {
                self.report_wait((topic, partition, offset), cause, output.state)
            }
            RestoreError::Damaged(damage) => {
                if output.state.damaged_at.replace(offset) != Some(offset) {
                    self.proxy.metrics.count_damage(topic, *damage);
                    let action = if skips { "skipped" } else { "stopped at" };
                    tracing::error!(topic, partition, offset, cause = %damage, "a consumer {action} a damaged record");
                }
                if skips {
                    output.has_skipped = true;
                    return Ok(());
                }
            }
        }
        Err(error)
    }

    pub(super) fn report_wait(
        &self,
        (topic, partition, offset): (&str, i32, i64),
        cause: &str,
        state: &mut FetchedPartition,
    ) {
        self.proxy.metrics.count_held_fetch(topic);
        if state.waited_at.replace(offset) != Some(offset) {
            tracing::warn!(
                topic,
                partition,
                offset,
                cause,
                "a consumer waits for a large record"
            );
        }
    }
}
