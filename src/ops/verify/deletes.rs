//! Deletes a topic's extra rows, each by a delete event made from its last event, and a tombstone.
//!
//! They are written in a transaction. Before it commits, the topic is read up to them, and it is
//! undone if anyone else has written one of their keys since it was compared. A later event lands
//! after them, and so wins.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use bytes::Bytes;

use super::error::VerifyError;
use super::records::{Cursor, Decoder, Events};
use super::report::Repaired;
use super::row::At;
use super::settle::Settle;
use super::tally::Found;
use crate::cdc::{Content, LogEnd, delete_of};
use crate::clock::now_ms;
use crate::format::repair;
use crate::gate::Side;
use crate::kafka::log::PartitionLog;
use crate::kafka::routes::Brokers;
use crate::kafka::writers::TransactionalWriter;
use crate::ops::connectors::Transforms;
use crate::schema::Datum;
use crate::wire::{BATCH_HEADER_BYTES, Batch, OwnedRecord};

/// How much one transaction writes.
const ROUND_BYTES: usize = 8 << 20;
const ATTEMPTS: usize = 5;
/// A delete that would not fit its topic has a placeholder for each longer value.
const LONG_VALUE_BYTES: usize = 256;

const NOT_ITS_KEY: &str =
    "the record's key is not the row's, or cannot be read, so a delete could hit another row";

struct Delete {
    key: u128,
    partition: i32,
    records: Vec<OwnedRecord>,
}

impl Delete {
    fn len_bytes(&self) -> usize {
        (self.records.iter().map(OwnedRecord::most_bytes_in_batch)).sum()
    }
}

pub struct Deletes<'a> {
    pub settle: &'a Settle<'a>,
    pub brokers: &'a Brokers,
    /// The end of the source's log. A row is deleted only if that log does not lack its last event.
    pub log_end: Option<LogEnd>,
    pub max_batch_bytes: usize,
}

impl Deletes<'_> {
    /// `cursor` is where the topic ended when the rows were last found extra. A dry run has no writer.
    pub async fn write(
        &self,
        mut extra: Vec<(At, &Found)>,
        cursor: &Cursor,
        mut writer: Option<&mut TransactionalWriter<'_>>,
        repaired: &mut Repaired,
    ) -> Result<(), VerifyError> {
        let Settle {
            services,
            topic,
            options,
            layout,
            ..
        } = *self.settle;
        extra.sort_by_key(|(at, _)| (at.partition, at.place.offset));
        let mut decoder = Decoder::new(services, topic);
        let (mut round, mut bytes) = (Vec::new(), 0);
        let transforms = Vec::from_iter(options.connectors.iter().map(Transforms::of));
        let has_tombstones = Vec::from_iter(layout.tables.iter().map(|table| {
            (table.connector).is_none_or(|at| transforms[at].writes_tombstones(&table.table.name))
        }));
        for of_partition in extra.chunk_by(|a, b| a.0.partition == b.0.partition) {
            let partition = of_partition[0].0.partition;
            let mut log = PartitionLog::new(self.brokers, topic, partition, 0);
            for (at, found) in of_partition {
                let records = match log.get(at.place).await? {
                    Some(last) => {
                        let has_tombstone = has_tombstones[usize::from(found.table)];
                        (self.records(&mut decoder, last.content, found, has_tombstone)).await?
                    }
                    None => Err("the last event has just been removed; run it again"),
                };
                let key = found.key.hash;
                match records.map(|records| Delete {
                    key,
                    partition,
                    records,
                }) {
                    Ok(delete) => {
                        bytes += delete.len_bytes();
                        round.push(delete);
                    }
                    Err(why) => repaired.leave(1, why),
                }
                if bytes >= ROUND_BYTES {
                    let full = std::mem::take(&mut round);
                    (self.commit(full, cursor, writer.as_deref_mut(), repaired)).await?;
                    bytes = 0;
                }
            }
        }
        self.commit(round, cursor, writer, repaired).await
    }

    async fn records(
        &self,
        decoder: &mut Decoder<'_>,
        last: OwnedRecord,
        found: &Found,
        has_tombstone: bool,
    ) -> Result<Result<Vec<OwnedRecord>, &'static str>, VerifyError> {
        const UNREADABLE: &str = "the last event cannot be read, so no delete can be made from it";
        let Some(last) = decoder.whole(last).await? else {
            return Ok(Err(UNREADABLE));
        };
        // Compaction and sinks go by the record's key, which other rows may share.
        let named = (self.settle.layout).key_of(found.table, decoder.key(&last).await?, None);
        let has_key = named.is_some_and(|it| it.hash == found.key.hash);
        if !has_key && last.key.is_some() {
            return Ok(Err(NOT_ITS_KEY));
        }
        let payload = decoder.payload(&last, Side::Value);
        let Some((payload, whole)) = payload.await?.zip(last.value.as_deref()) else {
            return Ok(Err(UNREADABLE));
        };
        let Ok(value) = payload.schema.decode(payload.bytes) else {
            return Ok(Err(UNREADABLE));
        };
        if let Content::Row(event) = Content::of(value.clone(), last.headers.view())
            && (self.log_end.as_ref()).and_then(|end| event.source().is_within(end)) == Some(false)
        {
            return Ok(Err(
                "this database's log does not hold the last event, so it may not be the source",
            ));
        }
        // What frames the payload stays: a schema's id, or the schema itself.
        let (head, tail) = payload.framing(whole);
        let record = |value: Option<Bytes>| OwnedRecord {
            timestamp: now_ms(),
            key: last.key.as_deref().map(Bytes::copy_from_slice),
            headers: repair::headers(last.headers.view(), value.is_some()),
            value,
        };
        let Some(mut event) = delete_of(value, now_ms()) else {
            return Ok(has_key.then(|| vec![record(None)]).ok_or(NOT_ITS_KEY));
        };
        for _ in 0..2 {
            let Ok(encoded) = payload.schema.encode(&event) else {
                break;
            };
            let mut records = vec![record(Some([head, &encoded, tail].concat().into()))];
            records.extend((has_tombstone && has_key).then(|| record(None)));
            let bytes: usize = records.iter().map(OwnedRecord::most_bytes_in_batch).sum();
            if BATCH_HEADER_BYTES + bytes <= self.max_batch_bytes {
                return Ok(Ok(records));
            }
            shorten(&mut event, &self.settle.layout.key);
        }
        Ok(Err(
            "a delete does not fit the last event's schema, or the topic",
        ))
    }

    async fn commit(
        &self,
        mut round: Vec<Delete>,
        cursor: &Cursor,
        writer: Option<&mut TransactionalWriter<'_>>,
        repaired: &mut Repaired,
    ) -> Result<(), VerifyError> {
        let Some(writer) = writer.filter(|_| !round.is_empty()) else {
            repaired.deleted += round.len() as u64;
            return Ok(());
        };
        // The offsets of our own writes. Aborted attempts stay in it, since the check reads them too.
        let mut own = HashMap::new();
        for _ in 0..ATTEMPTS {
            let written = async {
                self.append(&round, writer, &mut own).await?;
                self.written_by_others(&round, cursor, &own).await
            };
            let overtaken = written.await;
            (writer.end(overtaken.as_ref().is_ok_and(HashSet::is_empty))).await?;
            let overtaken = overtaken?;
            if overtaken.is_empty() {
                repaired.deleted += round.len() as u64;
                return Ok(());
            }
            repaired.overtaken += overtaken.len() as u64;
            repaired.leave(overtaken.len() as u64, "a newer event came meanwhile");
            round.retain(|it| !overtaken.contains(&it.key));
        }
        repaired.leave(
            round.len() as u64,
            "live writes kept overtaking; run it again",
        );
        Ok(())
    }

    async fn append(
        &self,
        round: &[Delete],
        writer: &mut TransactionalWriter<'_>,
        own: &mut HashMap<i32, Vec<Range<i64>>>,
    ) -> Result<(), VerifyError> {
        let mut batches: BTreeMap<i32, Vec<(usize, Vec<&OwnedRecord>)>> = BTreeMap::new();
        for delete in round {
            let (batches, bytes) = (
                batches.entry(delete.partition).or_default(),
                delete.len_bytes(),
            );
            match batches
                .last_mut()
                .filter(|it| it.0 + bytes <= self.max_batch_bytes)
            {
                Some(open) => {
                    open.0 += bytes;
                    open.1.extend(&delete.records);
                }
                None => batches.push((BATCH_HEADER_BYTES + bytes, delete.records.iter().collect())),
            }
        }
        for (partition, batches) in batches {
            for (_, records) in batches {
                let drafts = records.into_iter().map(OwnedRecord::draft);
                let batch = Batch::transactional(drafts, usize::MAX);
                let batch = batch.expect("a batch with a record and no limit can be built");
                let offsets = writer.write(self.settle.topic, partition, batch).await?;
                own.entry(partition).or_default().push(offsets);
            }
        }
        Ok(())
    }

    /// The keys that have a record of someone else's, committed or not.
    async fn written_by_others(
        &self,
        round: &[Delete],
        cursor: &Cursor,
        own: &HashMap<i32, Vec<Range<i64>>>,
    ) -> Result<HashSet<u128>, VerifyError> {
        let Settle {
            services,
            topic,
            layout,
            ..
        } = *self.settle;
        let keys: HashSet<_> = round.iter().map(|it| it.key).collect();
        let mut events = Events::after(services, topic, cursor, true).await?;
        let (mut entries, mut overtaken) = (Vec::new(), HashSet::new());
        while let Some(event) = events.next().await? {
            let mut ranges = own.get(&event.at.partition).into_iter().flatten();
            if !ranges.any(|it| it.contains(&event.at.place.offset)) {
                let _ = layout.entries(event, &mut entries);
                let hashes = entries.drain(..).map(|it| it.key.hash);
                overtaken.extend(hashes.filter(|it| keys.contains(it)));
            }
        }
        // A new leader's high watermark lags for a moment.
        let ends = events.cursor().ends;
        let is_read = |(partition, ranges): (&i32, &Vec<Range<i64>>)| {
            ranges.last().map(|it| &it.end) <= ends.get(partition)
        };
        match own.iter().all(is_read) {
            true => Ok(overtaken),
            false => Err(VerifyError::Other(format!(
                "`{topic}` could not be read up to the deletes, which were undone; run it again"
            ))),
        }
    }
}

/// Puts the TOAST placeholder in the place of long values, apart from the key's.
fn shorten(value: &mut Datum, key: &[String]) {
    match value {
        Datum::Struct(fields) => {
            let others = fields.iter_mut().filter(|it| !key.contains(&it.0));
            others.for_each(|it| shorten(&mut it.1, key));
        }
        Datum::Text(text) | Datum::Json(text) if text.len() > LONG_VALUE_BYTES => {
            *value = Datum::Unavailable;
        }
        Datum::Bytes(bytes) if bytes.len() > LONG_VALUE_BYTES => *value = Datum::Unavailable,
        Datum::Array(items) if items.len() > LONG_VALUE_BYTES => items.clear(),
        _ => {}
    }
}
