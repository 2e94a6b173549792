//! Dead letters for people: counted in groups, or one at a time with their content decoded.
//!
//! The serialised forms are released: fields may be added, and nothing else may change.

mod event;
mod fault;
mod page;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use lru::LruCache;
use serde::Serialize;
use serde_json::Value;

pub use self::event::{Event, Shown};
pub use self::fault::{FaultPlace, Step};
pub use self::page::{Paging, withhold};
use super::export::rows;
use super::filter::{Bound, Status};
use super::reader::{DeadLetterReader, LetterItem};
use super::{DeadLetterError, DeadLetters, Filter};
use crate::format::dead_letter::{Letter, LetterId};
use crate::format::export;
use crate::gate::Side;
use crate::kafka::ReadBound;
use crate::services::{JudgeError, LiveJudge};

/// A retry follows its first attempt closely.
const REMEMBERED_IDS: NonZeroUsize = NonZeroUsize::new(250_000).unwrap();

/// The letters that a filter admits, oldest first, with the repeats of a record left out.
pub struct Letters<'a> {
    reader: DeadLetterReader<'a>,
    judge: LiveJudge<'a>,
    filter: &'a Filter,
    status: Status,
    seen: LruCache<LetterId, ()>,
    unreadable: u64,
}

#[derive(Debug, Serialize)]
pub struct Listing {
    pub groups: Vec<Group>,
    /// Records of the dead-letter topic that are no dead letters of a known version.
    pub unreadable: u64,
    /// Leaves out the letters that come after this listing.
    pub bound: String,
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub topic: String,
    pub rule: String,
    pub change: Option<String>,
    pub count: u64,
    pub first_ms: i64,
    pub last_ms: i64,
    /// The first letter's.
    pub reason: String,
}

pub type Data = export::Data<Value>;

#[derive(Debug, Serialize)]
pub struct View {
    pub id: String,
    pub topic: String,
    pub partition: i32,
    pub position: i64,
    pub dead_lettered_ms: i64,
    pub policy: String,
    pub rule: String,
    pub path: String,
    pub reason: String,
    pub change: Option<String>,
    /// `waiting`, or what became of it.
    pub status: &'static str,
    pub resolved_ms: Option<i64>,
    pub resolved_by: Option<String>,
    pub resolved_why: Option<String>,
    /// Why its chunks cannot be joined, if so.
    pub damage: Option<String>,
    pub timestamp: i64,
    pub key: Option<Data>,
    pub value: Option<Data>,
    /// With decimals, dates and times as people write them, where a schema says which those are.
    pub readable_key: Option<Value>,
    pub readable_value: Option<Value>,
    pub headers: Vec<(String, Option<Data>)>,
    #[serde(skip)]
    pub event: Event,
    #[serde(skip)]
    pub size_bytes: usize,
    /// False if the timestamp, value and headers are withheld.
    #[serde(skip)]
    pub is_shown: bool,
}

impl<'a> Letters<'a> {
    pub async fn open(
        dead_letters: &'a DeadLetters<'a>,
        filter: &'a Filter,
        status: Status,
    ) -> Result<Self, DeadLetterError> {
        Self::within(
            &dead_letters.services.read_bound,
            dead_letters,
            filter,
            status,
        )
        .await
    }

    async fn within(
        bound: &ReadBound,
        dead_letters: &'a DeadLetters<'a>,
        filter: &'a Filter,
        status: Status,
    ) -> Result<Self, DeadLetterError> {
        let reader = DeadLetterReader::open(dead_letters, bound).await?;
        filter.check_bound(&reader)?;
        Ok(Self {
            reader,
            judge: dead_letters.services.judge(),
            filter,
            status,
            seen: LruCache::sparse(REMEMBERED_IDS),
            unreadable: 0,
        })
    }

    /// Admits the letters that this reading gives, and none that come later.
    pub fn bound(&self) -> Bound {
        (self.filter.bound.clone()).unwrap_or_else(|| Bound::of(&self.reader))
    }

    pub async fn next(&mut self) -> Result<Option<Box<Letter>>, DeadLetterError> {
        while let Some(item) = self.reader.next().await? {
            match item {
                LetterItem::Letter(letter, _) => {
                    if self.status.admits(&letter)
                        && self.filter.admits(&letter, &mut self.judge).await?
                        && self.seen.put(letter.id, ()).is_none()
                    {
                        return Ok(Some(letter));
                    }
                }
                LetterItem::Part(_) => {}
                LetterItem::Unreadable { .. } => self.unreadable += 1,
            }
        }
        Ok(None)
    }

    /// Counts by topic, rule and pending change. Only a filter by key needs any letter's content.
    pub async fn count(
        dead_letters: &'a DeadLetters<'a>,
        filter: &'a Filter,
        status: Status,
    ) -> Result<Listing, DeadLetterError> {
        let bound = &dead_letters.services.read_bound;
        let bound = match filter.key {
            Some(_) => bound,
            None => &bound.without_content(),
        };
        let mut letters = Self::within(bound, dead_letters, filter, status).await?;
        let (mut groups, bound) = (BTreeMap::new(), letters.bound().to_string());
        while let Some(letter) = letters.next().await?.map(|letter| *letter) {
            let at_ms = letter.refused_at_ms;
            let group = groups
                .entry((letter.topic, letter.rule, letter.change))
                .or_insert_with_key(|(topic, rule, change)| Group {
                    topic: topic.clone(),
                    rule: rule.clone(),
                    change: change.clone(),
                    count: 0,
                    first_ms: at_ms,
                    last_ms: at_ms,
                    reason: letter.reason,
                });
            group.count += 1;
            group.first_ms = group.first_ms.min(at_ms);
            group.last_ms = group.last_ms.max(at_ms);
        }
        Ok(Listing {
            groups: groups.into_values().collect(),
            unreadable: letters.unreadable,
            bound,
        })
    }

    pub async fn view(&mut self, letter: Letter) -> Result<View, DeadLetterError> {
        self.show(letter, true).await
    }

    /// `is_shown` is what [`withhold`] has said of it.
    pub async fn show(&mut self, letter: Letter, is_shown: bool) -> Result<View, DeadLetterError> {
        let event = Event::of(&mut self.judge, &letter, is_shown).await?;
        let (key, value) = (
            self.data(&letter, Side::Key).await?,
            self.data(&letter, Side::Value).await?,
        );
        let (topic, content) = (&letter.topic, &letter.content);
        let readable_key = self.judge.readable(topic, content, Side::Key).await?;
        let readable_value = self.judge.readable(topic, content, Side::Value).await?;
        let headers = letter.content.headers.view().iter().map(|(name, value)| {
            let name = String::from_utf8_lossy(name).into_owned();
            (name, value.map(Data::exact))
        });
        let resolution = letter.resolution.as_deref();
        Ok(View {
            id: letter.id.to_string(),
            topic: letter.topic,
            partition: letter.letter_partition.partition,
            position: letter.position,
            dead_lettered_ms: letter.refused_at_ms,
            policy: letter.policy,
            rule: letter.rule,
            path: letter.path,
            reason: letter.reason,
            change: letter.change,
            status: resolution.map_or("waiting", |found| found.outcome.name()),
            resolved_ms: resolution.map(|found| found.at_ms),
            resolved_by: resolution.map(|found| found.by.clone()),
            resolved_why: resolution.and_then(|found| found.why.clone()),
            damage: letter.damage.map(|damage| damage.to_string()),
            timestamp: letter.content.timestamp,
            key,
            value,
            readable_key,
            readable_value,
            headers: headers.collect(),
            size_bytes: letter.size_bytes,
            event,
            is_shown,
        })
    }

    /// What an export has beside the letter's bytes.
    pub async fn rows(&mut self, letter: &Letter) -> Result<export::Rows, JudgeError> {
        rows(&mut self.judge, letter).await
    }

    async fn data(&mut self, letter: &Letter, side: Side) -> Result<Option<Data>, DeadLetterError> {
        let Some(bytes) = (match side {
            Side::Key => &letter.content.key,
            Side::Value => &letter.content.value,
        }) else {
            return Ok(None);
        };
        let decoded = self.judge.decode(&letter.topic, &letter.content, side);
        let decoded = decoded.await?.map(Data::Json);
        Ok(Some(decoded.unwrap_or_else(|| Data::exact(bytes))))
    }
}
