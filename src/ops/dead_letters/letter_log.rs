//! One partition of the dead-letter topic, with each record where it was first written.
//!
//! `erase` copies the records that must stay to the partition's end, and then cuts its start at the
//! first copy. That cut is the only step that counts. Copies are *in force* if the partition begins
//! with their move, and all others are *stale*, since their originals are still there.
//!
//! Sidecars write meanwhile, so newer letters lie among the copies. This gives the copies first,
//! under the offsets and timestamps of their originals, so marks and ranks never see a move.
//!
//! In a copy of the whole topic those offsets mean nothing. There, the copies and the records among
//! them share out the offsets that they lie on, in the same order.

use std::collections::VecDeque;
use std::ops::Range;

use kafka_protocol::ResponseError::OffsetOutOfRange;
use uuid::Uuid;

use super::{DeadLetterError, DeadLetters};
use crate::format::dead_letter::moved::Moved;
use crate::kafka::ReadBound;
use crate::kafka::log::PartitionLog;
use crate::kafka::routes::RequestError;
use crate::wire::StoredRecord;

/// A record with the offset, timestamp and headers that it was first written with.
pub struct Entry {
    pub record: StoredRecord,
    /// The timestamp that it is stored with now.
    pub stored_ms: i64,
    /// As in [`Moved`].
    pub is_overtaken: bool,
}

/// Offsets in a row that hold copies in force, or none.
struct Extent {
    stored: Range<i64>,
    /// The offsets that its records are given.
    offsets: Range<i64>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// In one batch, and each states its offset.
    Copies,
    /// They were made in another topic.
    ForeignCopies,
    Originals,
}

/// The stale copies that have been passed over.
#[derive(Clone, Copy, Default)]
pub struct Stale {
    pub count: u64,
    pub newest_ms: i64,
}

pub struct LetterLog<'a> {
    dead_letters: &'a DeadLetters<'a>,
    log: PartitionLog<'a>,
    topic_id: Uuid,
    partition: i32,
    /// What the partition held when its copies were last looked for.
    pub stored: Range<i64>,
    /// In the order of their `offsets`. The last has no end.
    extents: Vec<Extent>,
    /// Every record before this offset has been given, or is in `entries`.
    read_to: i64,
    entries: VecDeque<Entry>,
    pub stale: Stale,
    /// Where the last copy lies that has been seen, stale or not.
    pub last_copy: Option<i64>,
    /// Whether the next stale copy must be the first of its move.
    expects_first: bool,
}

impl<'a> LetterLog<'a> {
    pub async fn open(
        dead_letters: &'a DeadLetters<'a>,
        topic_id: Uuid,
        partition: i32,
        bound: &ReadBound,
    ) -> Result<Self, DeadLetterError> {
        let (brokers, topic) = (
            &dead_letters.brokers,
            &dead_letters.services.dead_letter_topic,
        );
        let mut log = Self {
            dead_letters,
            log: PartitionLog::new(brokers, topic, partition, 0).within(bound.clone()),
            topic_id,
            partition,
            stored: brokers.offsets(topic, partition).await?,
            extents: Vec::new(),
            read_to: 0,
            entries: VecDeque::new(),
            stale: Stale::default(),
            last_copy: None,
            expects_first: true,
        };
        log.find_copies(false).await?;
        Ok(log)
    }

    /// Looks at the partition's first record, or at all of it if it `may_be_cut` among its copies.
    pub async fn find_copies(&mut self, may_be_cut: bool) -> Result<(), DeadLetterError> {
        let copies = loop {
            match self.copies_in_force(may_be_cut).await {
                Ok(copies) => break copies,
                Err(error) => self.follow_cut(error).await?,
            }
        };
        self.log.rest();
        self.last_copy = copies.last().map(|last| last.stored.end - 1);
        self.expects_first &= copies.is_empty();
        self.extents = lay_out(self.stored.start, copies);
        Ok(())
    }

    async fn copies_in_force(&mut self, may_be_cut: bool) -> Result<Vec<Extent>, RequestError> {
        let (mut copies, start) = (Vec::<Extent>::new(), self.stored.start);
        let (mut in_force, mut producer, mut has_originals) = (None, None, false);
        self.log.skip_to(start);
        while let Some(batch) = self.log.next(self.stored.end).await? {
            // A move is one transaction.
            if (self.log.marker(&batch)?).is_some_and(|it| Some(it.producer_id) == producer) {
                break;
            }
            let (earlier, mut records) = (copies.len(), self.log.records(&batch)?);
            // A batch of that transaction has nothing but copies, so its ends say it all.
            let is_all_copies = producer.is_some() && batch.transaction == producer;
            if is_all_copies && records.len() > 2 {
                records.drain(1..records.len() - 1);
            }
            for record in records {
                let at = record.place.offset;
                let Some(moved) = Moved::read(record.content.headers.view()) else {
                    if in_force.is_none() && !may_be_cut {
                        return Ok(copies);
                    }
                    has_originals = true;
                    continue;
                };
                if in_force.is_none() && has_originals && moved.index == 0 {
                    return Ok(copies);
                }
                let name = (moved.topic_id, moved.move_id);
                // Before Kafka 2.8, all topics have the same id.
                let kind = match moved.topic_id == self.topic_id && moved.offset < start {
                    true => Kind::Copies,
                    false => Kind::ForeignCopies,
                };
                let (name_in_force, kind) = *in_force.get_or_insert((name, kind));
                if name != name_in_force {
                    return Ok(copies);
                }
                producer = batch.transaction.filter(|_| kind == Kind::Copies);
                match copies[earlier..].last_mut() {
                    Some(last) if last.stored.end == at || is_all_copies => {
                        (last.stored.end, last.offsets.end) = (at + 1, moved.offset + 1);
                    }
                    _ => copies.push(Extent {
                        stored: at..at + 1,
                        offsets: moved.offset..moved.offset + 1,
                        kind,
                    }),
                }
            }
        }
        Ok(copies)
    }

    /// Gives the error back unless its cause is that an erase or a trim has cut the start.
    async fn follow_cut(&mut self, error: RequestError) -> Result<(), RequestError> {
        let DeadLetters { services, brokers } = self.dead_letters;
        if matches!(error, RequestError::Refused(_, OffsetOutOfRange)) {
            let stored = brokers.offsets(&services.dead_letter_topic, self.partition);
            let stored = stored.await?;
            if stored.start > self.stored.start {
                (self.stored, self.expects_first) = (stored, false);
                return Ok(());
            }
        }
        Err(error)
    }

    pub async fn end(&self) -> Result<i64, RequestError> {
        self.log.end().await
    }

    /// The most records that can still come before `end`.
    pub fn unread(&self, end: i64) -> u64 {
        let ahead = self.extents[self.extent_ahead()..].iter().map(|extent| {
            let offsets = extent.offsets.end.min(end) - extent.offsets.start.max(self.read_to);
            offsets.clamp(0, extent.stored.end - extent.stored.start)
        });
        ahead.sum::<i64>() as u64 + self.entries.len() as u64
    }

    fn extent_ahead(&self) -> usize {
        (self.extents).partition_point(|it| it.offsets.end <= self.read_to)
    }

    /// Goes on from this offset. A record that is near costs no further request.
    pub fn skip_to(&mut self, offset: i64) {
        let first = self.entries.front().map(|it| it.record.place.offset);
        if first.is_some_and(|first| (first..self.read_to).contains(&offset)) {
            let passed = (self.entries).partition_point(|it| it.record.place.offset < offset);
            self.entries.drain(..passed);
        } else {
            self.entries.clear();
            self.read_to = offset;
        }
        self.expects_first = false;
    }

    /// Lets go of the last response.
    pub fn rest(&mut self) {
        self.log.rest();
    }

    /// The next record, or `None` once `end` is reached. The partition must have come that far.
    pub async fn next(&mut self, end: i64) -> Result<Option<Entry>, DeadLetterError> {
        while self.entries.is_empty() && self.read_to < end {
            match self.read_batch(end).await {
                Err(DeadLetterError::Kafka(error)) => {
                    self.follow_cut(error).await?;
                    self.find_copies(false).await?;
                }
                read => read?,
            }
        }
        Ok((self.entries).pop_front_if(|it| it.record.place.offset < end))
    }

    async fn read_batch(&mut self, end: i64) -> Result<(), DeadLetterError> {
        let extent = &self.extents[self.extent_ahead()];
        let (from, shift) = (
            self.read_to.max(extent.offsets.start),
            extent.offsets.start - extent.stored.start,
        );
        if from >= end {
            self.read_to = end;
            return Ok(());
        }
        let stored_from = match extent.kind {
            Kind::Copies => extent.stored.start,
            _ => from - shift,
        };
        self.log.skip_to(stored_from);
        let batch = self.log.next(stored_from + 1).await?;
        let records = batch.map(|it| self.log.records(&it)).transpose()?;
        for record in records.into_iter().flatten() {
            let (at, stored_ms) = (record.place.offset, record.content.timestamp);
            if at >= extent.stored.end {
                break;
            }
            let moved = Moved::read(record.content.headers.view());
            let (offset, content) = match (moved, extent.kind) {
                (None, _) => (at + shift, record.content),
                (Some(moved), Kind::Copies) => (moved.offset, moved.original(record.content)),
                (Some(moved), Kind::ForeignCopies) => (at + shift, moved.original(record.content)),
                (Some(moved), Kind::Originals) => {
                    if std::mem::take(&mut self.expects_first) && moved.index > 0 {
                        return Err(DeadLetterError::CutAmongCopies(self.partition));
                    }
                    self.stale.count += 1;
                    self.stale.newest_ms = self.stale.newest_ms.max(stored_ms);
                    self.last_copy = self.last_copy.max(Some(at));
                    continue;
                }
            };
            if offset >= from {
                self.entries.push_back(Entry {
                    record: StoredRecord::at(self.partition, offset, content),
                    stored_ms,
                    is_overtaken: moved.is_some_and(|it| it.is_overtaken),
                });
            }
        }
        self.read_to = match extent.kind {
            Kind::Copies => extent.offsets.end,
            _ => self.log.position().min(extent.stored.end) + shift,
        };
        Ok(())
    }
}

/// Adds what lies around the copies, and gives out the offsets that no header states.
fn lay_out(start: i64, mut copies: Vec<Extent>) -> Vec<Extent> {
    let len = |extent: &Extent| extent.stored.end - extent.stored.start;
    let is_foreign = |extent: &&Extent| extent.kind == Kind::ForeignCopies;
    let all_foreign: i64 = copies.iter().filter(is_foreign).map(len).sum();
    let (mut originals, mut next, mut passed) = (Vec::new(), start, 0);
    let mut add_originals = |stored: Range<i64>, shift| {
        originals.extend((!stored.is_empty()).then_some(Extent {
            offsets: stored.start + shift..stored.end + shift,
            stored,
            kind: Kind::Originals,
        }));
    };
    for extent in &mut copies {
        add_originals(next..extent.stored.start, all_foreign - passed);
        next = extent.stored.end;
        if extent.kind == Kind::ForeignCopies {
            extent.offsets = start + passed..start + passed + len(extent);
            passed += len(extent);
        }
    }
    add_originals(next..i64::MAX, 0);
    copies.append(&mut originals);
    copies
}

/// By partition, the offsets under which the topic has records or can get them. A mark that names
/// none of these resolves nothing any more.
pub async fn stored_offsets(
    dead_letters: &DeadLetters<'_>,
) -> Result<Vec<Vec<Range<i64>>>, DeadLetterError> {
    let (topic, bound) = (
        dead_letters.topic().await?,
        &dead_letters.services.read_bound,
    );
    let mut partitions = Vec::new();
    for partition in 0..topic.partitions {
        let mut log = LetterLog::open(dead_letters, topic.id, partition, bound).await?;
        let (mut runs, start) = (Vec::<Range<i64>>::new(), log.stored.start);
        while let Some(entry) = log.next(start).await? {
            let offset = entry.record.place.offset;
            match runs.last_mut() {
                Some(run) if run.end == offset => run.end += 1,
                _ => runs.push(offset..offset + 1),
            }
        }
        runs.push(start..i64::MAX);
        partitions.push(runs);
    }
    Ok(partitions)
}
