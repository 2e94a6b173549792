//! Rewrites one partition's records: ordinary batches stay as they are, earlier chunks become
//! fillers, and a last chunk or a pointer becomes the record that it stands for.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use tokio::time::timeout;

use super::{Cursor, Delivery, OnDamage, Reassemble};
use crate::budget::heavy::{Inflation, compute};
use crate::budget::{Pool, Reserved};
use crate::format::content::Damage;
use crate::kafka::LinkError;
use crate::protocol::fetch::{Role, may_hold_stand_ins};
use crate::proxy::connection::Ending;
use crate::wire::{HeaderList, InflateError, OwnedRecord, Record, Records, StoredBatch};

/// Bounded, since the response in hand holds memory too.
const MEMORY_WAIT: Duration = Duration::from_secs(2);
/// For a record's index entry, and a batch of its own should it need one.
const RECORD_NOTE_BYTES: usize = 384;

/// Why a record is not delivered.
pub enum Obstacle {
    /// It will be, in a later response.
    Later,
    /// It will be, once something is up again or set right.
    Fault(String),
    Damaged(Damage),
    Link(LinkError),
}

impl From<Damage> for Obstacle {
    fn from(damage: Damage) -> Self {
        match damage {
            Damage::Newer => Self::Fault(damage.to_string()),
            _ => Self::Damaged(damage),
        }
    }
}

/// Where a record is.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub log_start: i64,
}

/// One partition's new records so far.
struct Output<'a> {
    place: Place<'a>,
    cursor: &'a mut Cursor,
    parts: Vec<Bytes>,
}

impl Delivery<'_> {
    /// `None` if nothing changes.
    pub(super) async fn rewrite_partition(
        &mut self,
        topic: &str,
        data: &mut PartitionData,
        cursor: &mut Cursor,
    ) -> Result<Option<Vec<Bytes>>, Ending> {
        let bytes = data.records.clone().unwrap_or_default();
        // Dead letters are written through librdkafka, which batches their chunks as it likes.
        let thorough = self.proxy.reassemble == Reassemble::Thorough
            || topic == self.proxy.dead_letters.topic();
        let mut aborted = data.aborted_transactions.clone().unwrap_or_default();
        let place = Place {
            topic,
            partition: data.partition_index,
            offset: 0,
            log_start: data.log_start_offset,
        };
        let mut output = Output {
            place,
            cursor,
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
            if !may_hold_stand_ins(batch, thorough || output.cursor.in_group) || !batch.is_intact()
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
                Err(Obstacle::Link(error)) => return Err(error.into()),
                Err(obstacle) => {
                    if matches!(obstacle, Obstacle::Damaged(_)) && output.parts.is_empty() {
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
        output: &mut Output<'_>,
    ) -> Result<bool, Obstacle> {
        let (records, held) =
            match read_batch(bytes, batch, &self.proxy.services.budget.requests).await {
                Ok(read) => read,
                Err(Obstacle::Later) => return Err(Obstacle::Later),
                // What cannot be read here is nothing that headgate wrote.
                Err(_) => return Ok(false),
            };
        let topic = output.place.topic;
        if records
            .iter()
            .all(|record| Role::of(record.headers, topic) == Ok(Role::Ordinary))
        {
            return Ok(false);
        }
        if records.len() > 1 {
            self.held.push(held);
        }
        let mut last_written = None;
        // The consumer would drop an aborted record, so it is not worth putting together.
        for record in records.iter().filter(|_| !is_aborted) {
            let offset = batch.base_offset().saturating_add(record.offset_delta);
            if offset < output.cursor.offset {
                continue;
            }
            output.place.offset = offset;
            let restored = self
                .deliver(&records, record, output)
                .await
                .or_else(|obstacle| self.report(obstacle, output).map(|()| None))?;
            output.parts.extend(match restored {
                Some(OwnedRecord {
                    key,
                    value,
                    headers,
                    timestamp,
                }) => batch.single(offset, timestamp, key, value, headers),
                None => batch.filler(offset),
            });
            last_written = Some(offset);
        }
        if last_written != Some(batch.last_offset()) {
            output.parts.extend(batch.filler(batch.last_offset()));
        }
        Ok(true)
    }

    /// What the consumer gets for one stored record.
    async fn deliver(
        &mut self,
        records: &Records,
        record: Record<'_>,
        output: &mut Output<'_>,
    ) -> Result<Option<OwnedRecord>, Obstacle> {
        match Role::of(record.headers, output.place.topic)? {
            Role::Ordinary => {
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
            Role::EarlierChunk => {
                output.cursor.in_group = true;
                Ok(None)
            }
            Role::LastChunk(label) => {
                output.cursor.in_group = true;
                let restored = self.join(record, label, output.place).await?;
                output.cursor.in_group = false;
                Ok(Some(restored))
            }
            Role::Pointer(pointer) => self.redeem(record, pointer, output.place).await.map(Some),
        }
    }

    /// Counts and logs a record's trouble once. Returns `Ok` if the record is to be skipped.
    fn report(&self, obstacle: Obstacle, output: &mut Output<'_>) -> Result<(), Obstacle> {
        let Place {
            topic,
            partition,
            offset,
            ..
        } = output.place;
        let skips = self.proxy.on_damage == OnDamage::Skip;
        match &obstacle {
            Obstacle::Later | Obstacle::Link(_) => {}
            Obstacle::Fault(cause) => {
                self.proxy.metrics.count_held_fetch(topic);
                if output.cursor.waited_at.replace(offset) != Some(offset) {
                    tracing::warn!(
                        topic,
                        partition,
                        offset,
                        cause,
                        "a consumer waits for a large record"
                    );
                }
            }
            Obstacle::Damaged(damage) => {
                if output.cursor.damaged_at.replace(offset) != Some(offset) {
                    self.proxy.metrics.count_damage(topic, *damage);
                    let action = if skips { "skipped" } else { "stopped at" };
                    tracing::error!(topic, partition, offset, cause = %damage, "a consumer {action} a damaged record");
                }
                if skips {
                    return Ok(());
                }
            }
        }
        Err(obstacle)
    }
}

pub async fn reserve(pool: &Pool, bytes: usize) -> Result<Reserved, Obstacle> {
    timeout(MEMORY_WAIT, pool.reserve(bytes))
        .await
        .map_err(|_| Obstacle::Later)
}

/// Inflates a batch that lies in `bytes`.
pub async fn read_batch(
    bytes: &Bytes,
    batch: StoredBatch<'_>,
    pool: &Pool,
) -> Result<(Records, Reserved), Obstacle> {
    let unreadable = |error| match error {
        InflateError::TooLarge => Obstacle::Fault(
            "a batch can never fit in memory once inflated; raise --memory-budget".into(),
        ),
        InflateError::Corrupt => Obstacle::Damaged(Damage::Label),
    };
    let (codec, notes) = (
        batch.codec().ok_or(Damage::Label)?,
        batch.count().saturating_mul(RECORD_NOTE_BYTES),
    );
    let mut inflation = Inflation::new(
        codec,
        bytes.slice_ref(batch.payload()),
        notes,
        pool.capacity_bytes(),
    )
    .map_err(unreadable)?;
    loop {
        if let Some((payload, held)) = inflation
            .attempt(reserve(pool, inflation.next_bytes()).await?)
            .map_err(unreadable)?
        {
            return Ok((
                compute(payload.len(), || batch.records(payload)).map_err(|_| Damage::Label)?,
                held,
            ));
        }
    }
}
