//! Dead letters for people: counted in groups, or one at a time with their content decoded.
//!
//! The serialised forms are released: fields may be added, and nothing else may change.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use base64::prelude::{BASE64_STANDARD, Engine};
use lru::LruCache;
use serde::Serialize;
use serde_json::Value;

use super::filter::{Filter, Status};
use super::hearing::Hearing;
use super::inbox::{Inbox, Mail};
use super::letter::{Letter, LetterId};
use super::{Pipeline, ReplayError};
use crate::gate::Side;

/// A retry follows its first attempt closely.
const REMEMBERED_IDS: NonZeroUsize = NonZeroUsize::new(250_000).unwrap();

/// The letters that a filter admits, oldest first, with the repeats of a record left out.
pub struct Letters<'a> {
    inbox: Inbox<'a>,
    hearing: Hearing<'a>,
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

/// A key, a value or a header's value.
#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Data {
    Json(Value),
    Text(String),
    Base64(String),
}

impl Data {
    fn undecoded(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Self::Text(text.to_owned()),
            _ => Self::Base64(BASE64_STANDARD.encode(bytes)),
        }
    }
}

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
    pub headers: Vec<(String, Option<Data>)>,
}

impl<'a> Letters<'a> {
    pub async fn open(
        pipeline: &'a Pipeline<'a>,
        filter: &'a Filter,
        status: Status,
    ) -> Result<Self, ReplayError> {
        Ok(Self {
            inbox: Inbox::open(pipeline).await?,
            hearing: Hearing::new(pipeline.parts),
            filter,
            status,
            seen: LruCache::sparse(REMEMBERED_IDS),
            unreadable: 0,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Box<Letter>>, ReplayError> {
        while let Some(mail) = self.inbox.next().await? {
            match mail {
                Mail::Letter(letter, _) => {
                    if self.status.admits(&letter)
                        && self.filter.admits(&letter, &mut self.hearing).await?
                        && self.seen.put(letter.id, ()).is_none()
                    {
                        return Ok(Some(letter));
                    }
                }
                Mail::Part(_) => {}
                Mail::Unreadable { .. } => self.unreadable += 1,
            }
        }
        Ok(None)
    }

    /// Counts the rest by topic, rule and pending change.
    pub async fn group(mut self) -> Result<Listing, ReplayError> {
        let mut groups = BTreeMap::new();
        while let Some(letter) = self.next().await?.map(|letter| *letter) {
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
            unreadable: self.unreadable,
        })
    }

    pub async fn view(&mut self, letter: Letter) -> Result<View, ReplayError> {
        let (key, value) = (
            self.data(&letter, Side::Key).await?,
            self.data(&letter, Side::Value).await?,
        );
        let headers = letter.content.headers.view().iter().map(|(name, value)| {
            let name = String::from_utf8_lossy(name).into_owned();
            (name, value.map(Data::undecoded))
        });
        let resolution = letter.resolution.as_deref();
        Ok(View {
            id: letter.id.to_string(),
            topic: letter.topic,
            partition: letter.lane.partition,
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
            headers: headers.collect(),
        })
    }

    async fn data(&mut self, letter: &Letter, side: Side) -> Result<Option<Data>, ReplayError> {
        let Some(bytes) = (match side {
            Side::Key => &letter.content.key,
            Side::Value => &letter.content.value,
        }) else {
            return Ok(None);
        };
        let decoded = self.hearing.decode(&letter.topic, &letter.content, side);
        let decoded = decoded.await?.map(Data::Json);
        Ok(Some(decoded.unwrap_or_else(|| Data::undecoded(bytes))))
    }
}
