//! The audit trail: one line for each act. It is read from the very records of the state topic that
//! make each act count, so it misses none, whether done here, on another sidecar or from the
//! command line. An act that has no such record writes an `act`.

pub mod lines;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;
use wildmatch::WildMatch;

use self::lines::Lines;
use super::dead_letters::{DeadLetterError, DeadLetters};
use super::page::Lowest;
use crate::clock::Time;
use crate::format::identity::Verified;
use crate::format::state::Kind;
use crate::format::state::acts::{Act, Action, JobState};
use crate::policy::describe_edit;
use crate::services::{JudgeError, Services};
use crate::state::{CommittedRecords, LASTING_KINDS, State, StateError};
use crate::text::printable;

const MAX_TEXT_BYTES: usize = 128 << 10;
const MAX_NAMES: usize = 1000;

/// Writes the line of an act that has no record of its own. What is too long for a record is cut.
pub async fn record(state: &State, act: Act) -> Result<(), StateError> {
    record_once(state, Uuid::new_v4(), act).await
}

/// The same for an act that may be reported again, which has one line for each `id`.
pub async fn record_once(state: &State, id: Uuid, mut act: Act) -> Result<(), StateError> {
    act.by = printable(&act.by, 200);
    for words in [&mut act.what, &mut act.why].into_iter().flatten() {
        *words = printable(words, 2000);
    }
    for text in [&mut act.before, &mut act.after].into_iter().flatten() {
        if text.len() > MAX_TEXT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text.push('…');
        }
    }
    act.topics.truncate(MAX_NAMES);
    act.changes.truncate(MAX_NAMES);
    let record = act.encode();
    state.put(&record.key(id), Some(&record.value)).await
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Entry {
    /// In the state topic, of the act's first record.
    offset: i64,
    at: Time,
    action: Action,
    by: String,
    /// Null for a name that is only what its bearer said.
    verified: Option<Verified>,
    /// The only topic that it touched, or else the name or pattern that was given.
    topic: Option<String>,
    topics: Vec<String>,
    policy: Option<String>,
    revision: Option<u64>,
    /// The only one of `changes`.
    change: Option<String>,
    changes: Vec<String>,
    permit: Option<String>,
    /// What changed, in words.
    what: Option<String>,
    /// A policy's text until then.
    before: Option<String>,
    after: Option<String>,
    /// How many events it touched. Null if it touches none, or they were not counted.
    events: Option<u64>,
    why: Option<String>,
    job: Option<String>,
    /// The job's.
    state: Option<JobState>,
}

impl Entry {
    /// Left until a line is on the page, since it parses both texts.
    fn with_edit_in_words(mut self) -> Self {
        if let (Some(_), Some(before), Some(after)) = (self.revision, &self.before, &self.after) {
            let edit = describe_edit(before, after).filter(|it| !it.is_empty());
            let words = Vec::from_iter(self.what.take().into_iter().chain(edit));
            self.what = (!words.is_empty()).then(|| printable(&words.join(": "), 2000));
        }
        self
    }

    fn size_bytes(&self) -> usize {
        let texts = [&self.what, &self.before, &self.after, &self.why];
        let texts = texts.into_iter().flatten().chain(&self.topics);
        texts.map(String::len).sum()
    }
}

#[derive(Serialize, ToSchema)]
pub struct Trail {
    entries: Vec<Entry>,
    /// Pass this as `before` for the next page; null on the last.
    next: Option<i64>,
}

/// Which lines are meant. Every condition that is set must hold.
#[derive(Default)]
pub struct Filter {
    pub actions: Vec<Action>,
    /// Any part of the name, in any case.
    pub by: Option<String>,
    pub topic: Option<WildMatch>,
    pub policy: Option<String>,
    pub change: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// Below this offset.
    pub before: Option<i64>,
}

impl Filter {
    fn admits(&self, entry: &Entry) -> bool {
        let is_by = |part: &String| entry.by.to_lowercase().contains(&part.to_lowercase());
        let mut topics = entry.topic.iter().chain(&entry.topics);
        (self.actions.is_empty() || self.actions.contains(&entry.action))
            && self.by.as_ref().is_none_or(is_by)
            && (self.topic.as_ref()).is_none_or(|pattern| topics.any(|it| pattern.matches(it)))
            && (self.policy.is_none() || self.policy == entry.policy)
            && (self.change.as_ref()).is_none_or(|id| entry.changes.contains(id))
            && self.since.is_none_or(|since| entry.at >= since)
            && self.until.is_none_or(|until| entry.at < until)
            && self.before.is_none_or(|end| entry.offset < end)
    }
}

/// The newest `limit` lines that the filter admits, newest first.
pub async fn trail(
    services: &Services,
    filter: &Filter,
    limit: usize,
) -> Result<Trail, DeadLetterError> {
    let (dead_letters, state) = (DeadLetters::connect(services).await?, &services.state);
    let mut log = CommittedRecords::open(
        &dead_letters.brokers,
        &services.state_topic,
        &services.read_bound,
        &LASTING_KINDS,
    )
    .await?;
    let end = log.end().await?;
    // After the end was asked for, so that the fold has all that will be read.
    state.refresh().await.map_err(JudgeError::from)?;
    let mut page = Lowest::new(limit);
    let mut keep = |entry: Entry| {
        if filter.admits(&entry) {
            let bytes = entry.size_bytes();
            page.offer(Reverse(entry.offset), || (entry, bytes));
        }
    };
    let mut lines = Lines::new(state.policies(), &mut keep);
    while let Some(records) = log.next(end).await? {
        for (record, _) in records {
            let content = record.content;
            if let (Some(key), Some(value)) = (content.key, content.value) {
                lines.read((record.place.offset, Time(content.timestamp)), &key, &value);
            }
        }
    }
    lines.finish(|id| state.job(id).map(|job| job.state));
    let has_more = page.has_more();
    let entries = Vec::from_iter(page.into_items().map(Entry::with_edit_in_words));
    let next = entries.last().filter(|_| has_more).map(|last| last.offset);
    Ok(Trail { entries, next })
}
