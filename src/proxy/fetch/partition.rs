//! Rewrites one partition's records: ordinary batches stay as they are, earlier chunks become
//! fillers, and a last chunk or a pointer becomes the record that it stands for.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;

use super::error::RestoreError;
use super::restore::{RecordLocation, restored_len};
use super::{FetchedPartition, OnDamage, Reassemble, ResponseRewriter};
use crate::budget::Reserved;
use crate::protocol::fetch::{RecordRole, may_hold_chunk_or_pointer};
use crate::proxy::connection::ConnectionError;
use crate::wire::{HeaderList, OwnedRecord, Record, Records, StoredBatch};

/// One partition's new records so far.
struct PartitionOutput<'a> {
    location: RecordLocation<'a>,
    state: &'a mut FetchedPartition,
    parts: Vec<Bytes>,
}

impl ResponseRewriter<'_> {
    /// `None` if nothing changes.
    pub(super) async fn rewrite_partition(
        &mut self,
        topic: &str,
        data: &mut PartitionData,
        state: &mut FetchedPartition,
    ) -> Result<Option<Vec<Bytes>>, ConnectionError> {
        let bytes = data.records.clone().unwrap_or_default();
        // The dead-letter writer merges what has queued, so a letter's chunks may share a batch.
        let thorough = self.proxy.reassemble == Reassemble::Thorough
            || topic == self.proxy.dead_letters.topic();
        let mut aborted = data.aborted_transactions.clone().unwrap_or_default();
        let location = RecordLocation {
            topic,
            partition: data.partition_index,
            offset: 0,
            log_start: data.log_start_offset,
        };
        let mut output = PartitionOutput {
            location,
            state,
            parts: Vec::new(),
        };
        // Bytes up to here have been dealt with.
        let (mut done, mut changed) = (0, false);
        for (start, batch) in StoredBatch::all(&bytes) {
            let began = |producer_id: i64, first_offset| {
                batch.transaction() == Some(producer_id) && first_offset <= batch.last_offset()
            };
            if batch.is_control() {
                aborted.retain(|transaction| {
                    !began(transaction.producer_id.0, transaction.first_offset)
                });
            }
            // A batch with a wrong CRC is left for the consumer to report.
            if !may_hold_chunk_or_pointer(batch, thorough || output.state.in_group)
                || !batch.is_intact()
            {
                continue;
            }
            output
                .parts
                .extend((done < start).then(|| bytes.slice(done..start)));
            done = start;
            let is_aborted = aborted
                .iter()
                .any(|transaction| began(transaction.producer_id.0, transaction.first_offset));
            match self
                .rewrite_batch(&bytes, batch, is_aborted, &mut output)
                .await
            {
                Ok(false) => {}
                Ok(true) => (done, changed) = (done + batch.len(), true),
                Err(RestoreError::Link(error)) => return Err(error.into()),
                Err(error) => {
                    if matches!(error, RestoreError::Damaged(_)) && output.parts.is_empty() {
                        data.error_code = ResponseError::CorruptMessage.code();
                    }
                    return Ok(Some(output.parts));
                }
            }
        }
        output.parts.push(bytes.slice(done..));
        Ok(changed.then_some(output.parts))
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
        let mut last_written = None;
        // The consumer would drop an aborted record, so it is not worth putting together.
        for record in records.iter().filter(|_| !is_aborted) {
            let offset = batch.base_offset().saturating_add(record.offset_delta);
            if offset < output.state.offset {
                continue;
            }
            output.location.offset = offset;
            let restored = self
                .rewrite_record(&records, record, output)
                .await
                .or_else(|error| self.report(error, output).map(|()| None))?;
            output.parts.extend(match restored {
                Some(OwnedRecord {
                    key,
                    value,
                    headers,
                    ..
                }) => batch.single(offset, record.timestamp, key, value, headers),
                None => batch.filler(offset),
            });
            last_written = Some(offset);
        }
        if last_written != Some(batch.last_offset()) {
            output.parts.extend(batch.filler(batch.last_offset()));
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
            (offset >= output.state.offset).then_some((offset, length))
        });
        let Some((offset, length)) = first.filter(|it| it.1 <= self.memory.capacity_bytes()) else {
            return Ok(read);
        };
        if let Ok(held) = self.memory.try_reserve(length) {
            self.first_record_memory = Some((length, held));
            return Ok(read);
        }
        drop(read);
        match self.memory.read_batch(bytes, batch, length).await {
            Ok((records, held)) => {
                self.memory.keep(held);
                self.first_record_memory = Some((length, Reserved::default()));
                Ok((records, Reserved::default()))
            }
            Err(error) => {
                output.location.offset = offset;
                self.report(error, output).and(Err(RestoreError::Later))
            }
        }
    }

    /// What the consumer gets for one stored record.
    async fn rewrite_record(
        &mut self,
        records: &Records,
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
            RecordRole::EarlierChunk => {
                output.state.in_group = true;
                Ok(None)
            }
            RecordRole::LastChunk(label) => {
                output.state.in_group = true;
                let restored = self.join_chunks(record, label, output.location).await?;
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
            partition,
            offset,
            ..
        } = output.location;
        let skips = self.proxy.on_damage == OnDamage::Skip;
        match &error {
            RestoreError::Later | RestoreError::Link(_) => {}
            RestoreError::Fault(cause) => {
                self.proxy.metrics.count_held_fetch(topic);
                if output.state.waited_at.replace(offset) != Some(offset) {
                    tracing::warn!(
                        topic,
                        partition,
                        offset,
                        cause,
                        "a consumer waits for a large record"
                    );
                }
            }
            RestoreError::Damaged(damage) => {
                if output.state.damaged_at.replace(offset) != Some(offset) {
                    self.proxy.metrics.count_damage(topic, *damage);
                    let action = if skips { "skipped" } else { "stopped at" };
                    tracing::error!(topic, partition, offset, cause = %damage, "a consumer {action} a damaged record");
                }
                if skips {
                    return Ok(());
                }
            }
        }
        Err(error)
    }
}
