//! Permits as an operator gives, lists and withdraws them. The gate is what uses one.

use std::time::Duration;

use serde::Serialize;
use uuid::Uuid;

use crate::cdc;
use crate::clock::{Time, now_ms};
use crate::format::state::Kind;
use crate::format::state::permits::{self, PermitWithdrawn};
use crate::policy::{Rule, Side};
use crate::schema::Schema;
use crate::state::{State, StateError};
use crate::text::printable;

const MAX_DURATION: Duration = Duration::from_secs(30 * 86_400);
const MAX_PER_TOPIC: usize = 100;
const MAX_COLUMNS: usize = 2000;
/// As long as a path in a change can be.
const MAX_COLUMN_BYTES: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum PermitError {
    #[error("a permit lasts between a second and 30 days")]
    Duration,
    #[error("`{0}` is about a column, so name the column with --column")]
    NoColumn(Rule),
    #[error("a permit names at most {MAX_COLUMNS} columns, each in 1 to {MAX_COLUMN_BYTES} bytes")]
    Columns,
    #[error("the topic has {MAX_PER_TOPIC} permits already; withdraw some first")]
    TooMany,
    #[error(
        "there is no permit `{0}`. It may have been used; `headgate changes permits` lists those \
         there are"
    )]
    NotFound(String),
    #[error(transparent)]
    State(#[from] StateError),
}

/// What a migration will do.
pub struct Expected {
    pub topic: String,
    pub rules: Vec<Rule>,
    pub columns: Vec<String>,
    pub duration: Duration,
}

/// A permit for showing. Its serialised form is the output of `--json`.
#[derive(Serialize)]
pub struct Permit {
    pub id: String,
    pub topic: String,
    pub rules: Vec<String>,
    pub columns: Vec<String>,
    /// Those two in words.
    #[serde(skip)]
    pub covers: String,
    /// RFC 3339, in UTC.
    pub expires: String,
    pub by: String,
}

impl From<permits::Permit> for Permit {
    fn from(permit: permits::Permit) -> Self {
        Self {
            covers: permit.describe(),
            id: permit.id,
            topic: permit.topic,
            rules: permit.rules,
            columns: permit.columns,
            expires: Time(permit.expires_ms).in_whole_seconds(),
            by: permit.by,
        }
    }
}

#[derive(Serialize)]
pub struct Given {
    #[serde(flatten)]
    pub permit: Permit,
    /// Why it may never be used.
    pub warnings: Vec<String>,
}

impl Expected {
    fn check(&self) -> Result<(), PermitError> {
        if !(Duration::from_secs(1)..=MAX_DURATION).contains(&self.duration) {
            return Err(PermitError::Duration);
        }
        let is_a_name = |it: &String| (1..=MAX_COLUMN_BYTES).contains(&it.len());
        if self.columns.len() > MAX_COLUMNS || !self.columns.iter().all(is_a_name) {
            return Err(PermitError::Columns);
        }
        match self.rules.iter().find(|it| it.needs_a_column()) {
            Some(rule) if self.columns.is_empty() => Err(PermitError::NoColumn(*rule)),
            _ => Ok(()),
        }
    }

    fn warnings(&self, state: &State) -> Vec<String> {
        let baselines = state.baselines().of(&self.topic);
        if baselines.histories().is_empty() {
            return vec![
                "The topic has no baseline, so nothing would hold it. Check its name.".into(),
            ];
        }
        let schemas = Vec::from_iter(baselines.histories().iter().map(|it| it.schema()));
        let columns = Vec::from_iter(schemas.iter().flat_map(column_names));
        let mut warnings = Vec::new();
        for named in self
            .columns
            .iter()
            .filter(|it| !columns.contains(&it.as_str()))
        {
            let alike = columns
                .iter()
                .find(|it| it.eq_ignore_ascii_case(named.trim()));
            warnings.extend(alike.map(|it| {
                format!("The topic has `{it}`, and no `{named}`. A name must be the very same.")
            }));
        }
        let waiting = baselines.waiting();
        let of_key = self.rules.contains(&Rule::KeyChanged);
        warnings.extend(waiting.filter(|it| it.side == Side::Value || of_key).map(|it| {
            let id = &it.id;
            format!("Change {id} waits. The permit covers neither it, nor one that comes while it does.")
        }));
        warnings
    }
}

fn column_names(schema: &Schema) -> Vec<&str> {
    let row = |model| (model, cdc::row(model).unwrap_or(model.root));
    let rows = schema.model().ok().map(row).into_iter();
    let fields = rows.flat_map(|(model, row)| model.node(row).fields());
    fields.map(|it| &*it.name).collect()
}

pub async fn give(state: &State, expected: Expected, by: &str) -> Result<Given, PermitError> {
    expected.check()?;
    if list(state, |it| it == expected.topic).len() >= MAX_PER_TOPIC {
        return Err(PermitError::TooMany);
    }
    let warnings = expected.warnings(state);
    let permit = permits::Permit {
        id: hex::encode(&Uuid::new_v4().as_bytes()[..6]),
        topic: expected.topic,
        rules: expected.rules.iter().map(Rule::to_string).collect(),
        columns: expected.columns,
        expires_ms: now_ms() + expected.duration.as_millis() as i64,
        by: printable(by, 200),
    };
    state.append_with_timeout(&permit.encode()).await?;
    Ok(Given {
        permit: permit.into(),
        warnings,
    })
}

fn unused(state: &State) -> Vec<permits::Permit> {
    let baselines = state.baselines();
    let of_topic = |topic| baselines.of(topic).permits().to_vec();
    baselines.topics().flat_map(of_topic).collect()
}

/// The permits that the next change of their topic could use.
pub fn usable(state: &State) -> Vec<permits::Permit> {
    let mut all = unused(state);
    let baselines = state.baselines();
    let has_none_waiting = |topic: &str| baselines.of(topic).waiting().next().is_none();
    all.retain(|it| now_ms() <= it.expires_ms && has_none_waiting(&it.topic));
    all
}

/// The permits that are in force, those that end first at the top.
pub fn list(state: &State, is_wanted_topic: impl Fn(&str) -> bool) -> Vec<Permit> {
    let mut all = unused(state);
    all.retain(|it| now_ms() <= it.expires_ms && is_wanted_topic(&it.topic));
    all.sort_by_key(|it| it.expires_ms);
    all.into_iter().map(Permit::from).collect()
}

pub async fn withdraw(state: &State, id: &str, by: &str) -> Result<Permit, PermitError> {
    let permit = unused(state).into_iter().find(|it| it.id == id);
    let permit = permit.ok_or_else(|| PermitError::NotFound(printable(id, 64)))?;
    let withdrawn = PermitWithdrawn {
        id: permit.id.clone(),
        topic: permit.topic.clone(),
        by: printable(by, 200),
        why: None,
    };
    state.append_with_timeout(&withdrawn.encode()).await?;
    Ok(permit.into())
}
