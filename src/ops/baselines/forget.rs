//! Drops a topic's baselines, or one source table's share of them.
//!
//! The fold decides what goes. This tries the record on a copy, to say what that is.

use serde::Serialize;
use wildmatch::WildMatch;

use super::list::{self, Listed};
use crate::cdc::Origin;
use crate::clock::now_ms;
use crate::format::state::acts::{Act, Action};
use crate::format::state::forget::Forget;
use crate::format::state::{Kind, StateRecord, Unreadable};
use crate::gate::TopicBaselines;
use crate::ops::dead_letters::{DeadLetterError, DeadLetters, Filter, Letters, Listing, Status};
use crate::ops::{audit, is_chosen};
use crate::services::Services;
use crate::state::StateError;
use crate::text::counted;

#[derive(Debug, thiserror::Error)]
pub enum ForgetError {
    #[error(
        "no topic that matches --topic has a baseline; `headgate baselines list` shows those that do"
    )]
    NoBaseline,
    #[error(
        "no baseline there names the source table `{0}`; `headgate baselines list` shows those that they name"
    )]
    NoTable(String),
    #[error("`{0}` could be any of {tables}; give the whole name", tables = .1.join(", "))]
    SeveralTables(String, Vec<String>),
    #[error(
        "`{0}` is being released, so nothing was forgotten; finish that with `headgate replay --topic {0}`"
    )]
    Releasing(String),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Fold(#[from] Unreadable),
    #[error(transparent)]
    DeadLetters(#[from] DeadLetterError),
}

pub struct Forgetting {
    pub topics: Vec<WildMatch>,
    /// A source table's name, or the end of it.
    pub table: Option<String>,
    pub is_dry_run: bool,
    pub by: String,
}

/// What went from one topic. The serialised form is released, so fields may only be added.
#[derive(Serialize)]
pub struct Forgotten {
    pub topic: String,
    pub table: Option<String>,
    pub dropped: Vec<Listed>,
    /// Those that other tables still have.
    pub kept: Vec<Listed>,
    pub dropped_changes: Vec<String>,
    /// Those of other tables, and those that the registry refused.
    pub kept_changes: Vec<String>,
    pub dropped_permits: usize,
    /// The topic's. They go on waiting.
    pub waiting_dead_letters: u64,
}

impl Forgetting {
    pub async fn run(&self, services: &Services) -> Result<Vec<Forgotten>, ForgetError> {
        let letters = self.waiting_letters(services).await?;
        services.state.refresh().await?;
        let mut all = Vec::new();
        for (record, mut forgotten) in self.plan(services)? {
            let groups = letters.iter().flat_map(|it| &it.groups);
            let groups = groups.filter(|it| it.topic == forgotten.topic);
            forgotten.waiting_dead_letters = groups.map(|it| it.count).sum();
            if !self.is_dry_run {
                let act = Act {
                    topic: Some(forgotten.topic.clone()),
                    changes: forgotten.dropped_changes.clone(),
                    what: Some(forgotten.in_words()),
                    events: Some(forgotten.waiting_dead_letters),
                    ..Act::new(Action::BaselinesForgotten, &self.by)
                };
                // First, so that nothing is forgotten without its line.
                audit::record(&services.state, act).await?;
                services.state.append_with_timeout(&record).await?;
            }
            all.push(forgotten);
        }
        Ok(all)
    }

    /// `None` if no sidecar has made the dead-letter topic yet.
    async fn waiting_letters(&self, services: &Services) -> Result<Option<Listing>, ForgetError> {
        let filter = Filter {
            topics: self.topics.clone(),
            ..Filter::default()
        };
        let dead_letters = DeadLetters::connect(services).await?;
        match Letters::count(&dead_letters, &filter, Status::Waiting).await {
            Err(DeadLetterError::NoDeadLetterTopic(_)) => Ok(None),
            counted => Ok(Some(counted?)),
        }
    }

    fn plan(&self, services: &Services) -> Result<Vec<(StateRecord, Forgotten)>, ForgetError> {
        let baselines = services.state.baselines();
        let mut topics = Vec::from_iter(baselines.topics());
        topics.retain(|it| is_chosen(&self.topics, it) && !baselines.of(it).histories().is_empty());
        topics.sort_unstable();
        if topics.is_empty() {
            return Err(ForgetError::NoBaseline);
        }
        let mut planned = Vec::new();
        for topic in topics {
            let before = baselines.of(topic);
            let table = match &self.table {
                Some(name) => match find_table(&before, name)? {
                    None => continue,
                    found => found,
                },
                None => None,
            };
            if before.releasing().next().is_some() {
                return Err(ForgetError::Releasing(topic.to_owned()));
            }
            let record = Forget {
                topic: topic.to_owned(),
                table: table.cloned(),
                by: self.by.clone(),
            };
            let (record, mut fork) = (record.encode(), baselines.fork(topic));
            fork.apply(record.kind, now_ms(), &record.value)?;
            planned.push((record, compare(topic, table, &before, &fork.of(topic))));
        }
        match &self.table {
            Some(name) if planned.is_empty() => Err(ForgetError::NoTable(name.clone())),
            _ => Ok(planned),
        }
    }
}

/// The connector's name in front tells apart two servers' tables of one name.
fn find_table<'a>(
    baselines: &'a TopicBaselines,
    name: &str,
) -> Result<Option<&'a Origin>, ForgetError> {
    let whole = |table: &Origin| match &table.connector {
        Some(connector) => format!("{connector}.{table}"),
        None => table.to_string(),
    };
    let mut tables = baselines.tables();
    tables.retain(|it| format!(".{}", whole(it)).ends_with(&format!(".{name}")));
    if let Some(exact) = tables.iter().find(|it| whole(it) == name) {
        return Ok(Some(exact));
    }
    match tables[..] {
        [] | [_] => Ok(tables.pop()),
        _ => Err(ForgetError::SeveralTables(
            name.to_owned(),
            tables.into_iter().map(whole).collect(),
        )),
    }
}

fn compare(
    topic: &str,
    table: Option<&Origin>,
    before: &TopicBaselines,
    after: &TopicBaselines,
) -> Forgotten {
    let mut dropped = list::of(topic, before);
    dropped.retain(|it| after.history(it.side, &it.record_type).is_none());
    let changes = before.pending().iter().map(|it| it.id.clone());
    let (kept_changes, dropped_changes) =
        changes.partition(|id| after.pending().iter().any(|it| it.id == *id));
    Forgotten {
        topic: topic.to_owned(),
        table: table.map(ToString::to_string),
        dropped,
        kept: list::of(topic, after),
        dropped_changes,
        kept_changes,
        dropped_permits: before.permits().len() - after.permits().len(),
        waiting_dead_letters: 0,
    }
}

impl Forgotten {
    pub fn in_words(&self) -> String {
        let mut parts = Vec::from_iter(self.table.iter().map(|it| format!("the schemas of {it}")));
        for (count, noun) in [
            (self.dropped.len(), "baseline"),
            (self.dropped_changes.len(), "pending change"),
            (self.dropped_permits, "permit"),
        ] {
            parts.extend((count > 0).then(|| counted(count, noun)));
        }
        parts.join(", ")
    }
}
