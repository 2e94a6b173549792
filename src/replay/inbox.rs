//! The dead-letter topic, read once from its start to where it ended when the reading began.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use super::kafka::{Item, Log};
use super::letter::Letter;
use super::marks::{Lane, Marks, Span};
use super::{Pipeline, ReplayError};
use crate::broker::whole::Whole;
use crate::content::Damage;

pub enum Mail {
    /// With the offsets that a mark for this letter covers.
    Letter(Box<Letter>, Span),
    /// A chunk that is not its letter's last.
    Part(Whole),
    /// Something else wrote it, or a newer headgate.
    Unreadable { partition: i32, first_offset: i64 },
}

pub struct Inbox<'a> {
    pub marks: Marks<'a>,
    /// Each partition's offsets when the reading began.
    pub held: Vec<Range<i64>>,
    /// The partitions still to read, with their ends.
    logs: VecDeque<(Log<'a>, i64)>,
    items: std::vec::IntoIter<Item>,
    /// The offset of each lane's latest letter.
    latest: HashMap<String, HashMap<Lane, i64>>,
}

impl<'a> Inbox<'a> {
    pub async fn open(pipeline: &'a Pipeline<'a>) -> Result<Self, ReplayError> {
        let (brokers, name) = (&pipeline.brokers, pipeline.parts.dead_letter_topic);
        let topic = brokers.topic(name).await?;
        let topic = topic.ok_or_else(|| ReplayError::NoDeadLetterTopic(name.to_owned()))?;
        let (mut held, mut logs) = (Vec::new(), VecDeque::new());
        for partition in 0..topic.partitions {
            let offsets = brokers.offsets(name, partition).await?;
            logs.push_back((
                Log::new(brokers, name, partition, offsets.start),
                offsets.end,
            ));
            held.push(offsets);
        }
        Ok(Self {
            marks: Marks::read(pipeline, topic.id).await?,
            held,
            logs,
            items: Vec::new().into_iter(),
            latest: HashMap::new(),
        })
    }

    /// Reads each partition no further than the batch that holds its offset in `ends`.
    pub fn stop_at(&mut self, ends: &[i64]) {
        for ((_, end), earlier) in self.logs.iter_mut().zip(ends) {
            *end = *earlier;
        }
    }

    /// The most letters that can still come.
    pub fn unread(&self) -> u64 {
        let unfetched = self.logs.iter().map(|(log, end)| end - log.position());
        unfetched.sum::<i64>().max(0) as u64 + self.items.len() as u64
    }

    pub async fn next(&mut self) -> Result<Option<Mail>, ReplayError> {
        loop {
            if let Some(item) = self.items.next() {
                return Ok(Some(self.sort(item)));
            }
            let Some((log, end)) = self.logs.front_mut() else {
                return Ok(None);
            };
            match log.next(*end).await? {
                Some(batch) => self.items = log.open(&batch)?.into_iter(),
                None => drop(self.logs.pop_front()),
            }
        }
    }

    fn sort(&mut self, item: Item) -> Mail {
        let (record, damage) = match item {
            Item::Part(chunk) => return Mail::Part(chunk),
            Item::Whole(record) => (record, None),
            Item::Damaged(last_chunk, damage) => (last_chunk, Some(damage)),
        };
        let (partition, first_offset, offset) =
            (record.partition, record.first_offset, record.offset);
        let letter = Letter::read(record, damage).filter(|_| damage != Some(Damage::Newer));
        let Some(mut letter) = letter else {
            // It could belong to any lane, so no span may reach across it.
            self.latest.clear();
            return Mail::Unreadable {
                partition,
                first_offset,
            };
        };
        let resolution = self.marks.resolution(&letter.topic, letter.lane, offset);
        letter.resolution = resolution.cloned();
        let lanes = self.latest.entry(letter.topic.clone()).or_default();
        let previous = lanes.insert(letter.lane, offset);
        let span = (previous.map_or(offset, |previous| previous + 1), offset);
        Mail::Letter(Box::new(letter), span)
    }
}
