//! The dead-letter topic, read once from its start to where it ended when the reading began.

use std::collections::HashMap;
use std::ops::Range;

use super::copied_marks::{Doubt, Doubts, MAYBE_RESOLVED};
use super::marks::Marks;
use super::{DeadLetterError, DeadLetters};
use crate::format::content::Damage;
use crate::format::dead_letter::{Letter, serial};
use crate::format::state::mark::{LetterPartition, Span};
use crate::kafka::log::PartitionLog;
use crate::kafka::{Item, ReadBound};
use crate::wire::StoredRecord;

pub enum LetterItem {
    /// With what a mark names it by.
    Letter(Box<Letter>, Span),
    /// A chunk that is not its letter's last.
    Part(StoredRecord),
    /// Something else wrote it, or a newer headgate.
    Unreadable { partition: i32, first_offset: i64 },
}

pub struct DeadLetterReader<'a> {
    pub marks: Marks<'a>,
    /// Each partition's offsets when the reading began.
    pub held: Vec<Range<i64>>,
    /// Each partition, with where its reading ends.
    logs: Vec<(PartitionLog<'a>, i64)>,
    /// The first of those that has not been read to its end.
    current: usize,
    items: std::vec::IntoIter<Item>,
    /// The offset of each letter partition's latest letter.
    latest: HashMap<String, HashMap<LetterPartition, i64>>,
    doubts: Doubts,
}

impl<'a> DeadLetterReader<'a> {
    pub async fn open(
        dead_letters: &'a DeadLetters<'a>,
        bound: &ReadBound,
    ) -> Result<Self, DeadLetterError> {
        let (brokers, name) = (
            &dead_letters.brokers,
            &dead_letters.services.dead_letter_topic,
        );
        let topic = brokers.topic(name).await?;
        let topic = topic.ok_or_else(|| DeadLetterError::NoDeadLetterTopic(name.to_owned()))?;
        let (mut held, mut logs) = (Vec::new(), Vec::new());
        for partition in 0..topic.partitions {
            let offsets = brokers.offsets(name, partition).await?;
            logs.push((
                PartitionLog::new(brokers, name, partition, offsets.start).within(bound.clone()),
                offsets.end,
            ));
            held.push(offsets);
        }
        Ok(Self {
            marks: Marks::read(dead_letters, topic.id, bound).await?,
            held,
            logs,
            current: 0,
            items: Vec::new().into_iter(),
            latest: HashMap::new(),
            doubts: Doubts::default(),
        })
    }

    /// Reads each partition no further than the batch that holds its offset in `ends`.
    pub fn stop_at(&mut self, ends: &[i64]) {
        for ((_, end), earlier) in self.logs.iter_mut().zip(ends) {
            *end = *earlier;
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

    /// The most letters that can still come.
    pub fn unread(&self) -> u64 {
        let unfetched = self
            .logs
            .iter()
            .map(|(log, end)| (end - log.position()).max(0));
        unfetched.sum::<i64>() as u64 + self.items.len() as u64
    }

    pub async fn next(&mut self) -> Result<Option<LetterItem>, DeadLetterError> {
        loop {
            if let Some(item) = self.items.next() {
                return Ok(Some(self.sort(item)));
            }
            let Some((log, end)) = self.logs.get_mut(self.current) else {
                return Ok(None);
            };
            match log.next(*end).await? {
                Some(batch) => self.items = log.open(&batch)?.into_iter(),
                None => {
                    log.rest();
                    self.current += 1;
                }
            }
        }
    }

    fn sort(&mut self, item: Item) -> LetterItem {
        let (record, damage) = match item {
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
        LetterItem::Letter(Box::new(letter), span)
    }
}
