//! The dead-letter topic, read once from its start to where it ended when the reading began.
//!
//! Letters come in the order in which they were first written, and every offset and timestamp here
//! is of that writing, wherever an erase has moved them since.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::ops::Range;

use uuid::Uuid;

use super::copied_marks::{Doubt, Doubts, MAYBE_RESOLVED};
use super::letter_log::{Entry, LetterLog};
use super::marks::Marks;
use super::{DeadLetterError, DeadLetters};
use crate::format::content::Damage;
use crate::format::dead_letter::{Letter, serial};
use crate::format::state::mark::{LetterPartition, Span};
use crate::kafka::{Item, Joiner, ReadBound};
use crate::wire::{OwnedRecord, Place, StoredRecord};

pub enum LetterItem {
    /// With what a mark names it by.
    Letter(Box<Letter>, Span),
    /// A chunk that is not its letter's last.
    Part(StoredRecord),
    /// Something else wrote it, or a newer headgate.
    Unreadable { partition: i32, first_offset: i64 },
}

pub struct DeadLetterReader<'a> {
    dead_letters: &'a DeadLetters<'a>,
    pub topic_id: Uuid,
    pub marks: Marks<'a>,
    /// Each partition's offsets when the reading began. A moved letter's is below their start.
    pub offsets: Vec<Range<i64>>,
    /// Each partition, with where its reading ends.
    logs: Vec<(LetterLog<'a>, i64)>,
    /// The first of those that has not been read to its end.
    current: usize,
    bound: ReadBound,
    joiner: Joiner,
    /// By partition, for `load`.
    loading: HashMap<i32, LetterLog<'a>>,
    /// The offset of each letter partition's latest letter.
    latest: HashMap<String, HashMap<LetterPartition, i64>>,
    doubts: Doubts,
}

impl<'a> DeadLetterReader<'a> {
    pub async fn open(
        dead_letters: &'a DeadLetters<'a>,
        bound: &ReadBound,
    ) -> Result<Self, DeadLetterError> {
        let topic = dead_letters.topic().await?;
        let (mut offsets, mut logs) = (Vec::new(), Vec::new());
        for partition in 0..topic.partitions {
            let log = LetterLog::open(dead_letters, topic.id, partition, bound).await?;
            let end = log.stored.end;
            offsets.push(log.stored.clone());
            logs.push((log, end));
        }
        Ok(Self {
            dead_letters,
            topic_id: topic.id,
            marks: Marks::read(dead_letters, topic.id, bound).await?,
            offsets,
            logs,
            current: 0,
            bound: bound.clone(),
            joiner: Joiner::new(bound),
            loading: HashMap::new(),
            latest: HashMap::new(),
            doubts: Doubts::default(),
        })
    }

    /// Reads each partition only up to its offset in `ends`.
    pub fn stop_at(&mut self, ends: &[i64]) {
        for ((_, end), earlier) in self.logs.iter_mut().zip(ends) {
            *end = (*end).min(*earlier);
        }
    }

    /// Goes on, after the end, to where the topic ends now.
    pub async fn extend(&mut self) -> Result<(), DeadLetterError> {
        for (log, end) in &mut self.logs {
            *end = log.end().await?;
        }
        self.current = 0;
        self.marks.catch_up().await
    }

    /// Why a copy of the topic leaves it open whether this letter may be replayed, as far as the
    /// topic has been read.
    pub fn doubt(&self, span: &Span) -> Option<&'static str> {
        self.doubts.of(span.serial).map(Doubt::reason)
    }

    pub(super) fn is_overtaken(&self, serial: i64) -> bool {
        self.doubts.of(serial) == Some(Doubt::Overtaken)
    }

    pub(super) fn logs(&mut self) -> impl Iterator<Item = &mut LetterLog<'a>> {
        self.logs.iter_mut().map(|(log, _)| log)
    }

    /// The most letters that can still come.
    pub fn unread(&self) -> u64 {
        self.logs.iter().map(|(log, end)| log.unread(*end)).sum()
    }

    pub async fn next(&mut self) -> Result<Option<LetterItem>, DeadLetterError> {
        Ok(self.next_entry().await?.map(|entry| self.classify(entry)))
    }

    /// The next stored record, which must then be given to `classify`.
    pub(super) async fn next_entry(&mut self) -> Result<Option<Entry>, DeadLetterError> {
        while let Some((log, end)) = self.logs.get_mut(self.current) {
            if let Some(entry) = log.next(*end).await? {
                return Ok(Some(entry));
            }
            log.rest();
            self.current += 1;
        }
        Ok(None)
    }

    /// The stored record of a letter that has been read, unless it has been removed since.
    pub async fn load(
        &mut self,
        partition: i32,
        place: Place,
    ) -> Result<Option<OwnedRecord>, DeadLetterError> {
        let log = match self.loading.entry(partition) {
            Occupied(known) => known.into_mut(),
            Vacant(unknown) => {
                let log = LetterLog::open(self.dead_letters, self.topic_id, partition, &self.bound);
                unknown.insert(log.await?)
            }
        };
        let mut joiner = Joiner::new(&self.bound);
        log.skip_to(place.first_offset);
        while let Some(entry) = log.next(place.offset + 1).await? {
            match joiner.push(entry.record) {
                Item::Whole(record) if record.place.offset == place.offset => {
                    return Ok(Some(record.detached()));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Joins a record to its earlier chunks, and looks its letter up in the marks.
    pub(super) fn classify(&mut self, entry: Entry) -> LetterItem {
        let (record, damage) = match self.joiner.push(entry.record) {
            Item::Part(chunk) => return LetterItem::Part(chunk),
            Item::Whole(record) => (record, None),
            Item::Damaged(last_chunk, damage) => (last_chunk, Some(damage)),
        };
        let (partition, first_offset, offset) = (
            record.partition,
            record.place.first_offset,
            record.place.offset,
        );
        let stated = serial::stated(record.content.headers.view());
        let letter = Letter::read(record, damage).filter(|_| damage != Some(Damage::Newer));
        let Some(mut letter) = letter else {
            // It could belong to any partition, so no span may reach across it.
            self.latest.clear();
            return LetterItem::Unreadable {
                partition,
                first_offset,
            };
        };
        let resolution = self
            .marks
            .resolution(&letter.topic, letter.letter_partition, offset);
        letter.resolution = resolution.cloned();
        let letter_partitions = self.latest.entry(letter.topic.clone()).or_default();
        let previous = letter_partitions.insert(letter.letter_partition, offset);
        let copied = self.marks.copied.of(&letter);
        let span = Span {
            offsets: (previous.map_or(offset, |previous| previous + 1), offset),
            serial: stated.unwrap_or_else(|| serial::derived(&letter)),
            derived_at_ms: stated.is_none().then_some(letter.refused_at_ms),
            rank_offset: offset.saturating_add(copied.map_or(0, |it| it.offsets_used())),
        };
        if let Some(copied) = copied.filter(|_| letter.resolution.is_none()) {
            match copied.resolution(&letter, &span) {
                Ok(resolution) => letter.resolution = resolution,
                Err(doubt) => {
                    letter.reason = format!("({MAYBE_RESOLVED}) {}", letter.reason);
                    self.doubts.add(span.serial, doubt);
                }
            }
            self.doubts.note_order(&letter, span.serial);
        }
        if entry.is_overtaken {
            self.doubts.add(span.serial, Doubt::Overtaken);
        }
        LetterItem::Letter(Box::new(letter), span)
    }
}
