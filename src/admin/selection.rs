//! How a request chooses dead letters, to read them or to act on them.

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::access::Role;
use super::problem::{Answer, Problem};
use super::topic_pattern;
use crate::clock::Time;
use crate::format::dead_letter::LetterId;
use crate::format::state::jobs::Selected;
use crate::ops::dead_letters::Filter;
use crate::policy::Rule;

/// Which dead letters are meant. Every condition that is given must hold.
#[derive(Clone, Default, Serialize, Deserialize, IntoParams, ToSchema)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// A name, or a pattern with `*` and `?`.
    topic: Option<String>,
    rule: Option<String>,
    /// The id of a pending change.
    change: Option<String>,
    /// The key's bytes, the key as JSON, or the value of its only column.
    key: Option<String>,
    /// Dead-lettered at or after this.
    since: Option<Time>,
    /// Dead-lettered before this.
    until: Option<Time>,
    /// One id, or several with commas between them.
    id: Option<String>,
    /// The `bound` of a list or a count, which leaves out the letters that came after it.
    bound: Option<String>,
}

impl From<Selected> for Selection {
    fn from(it: Selected) -> Self {
        let joined = |names: Vec<String>| (!names.is_empty()).then(|| names.join(","));
        Self {
            topic: joined(it.topics),
            rule: it.rule,
            change: it.change,
            key: None,
            since: it.since_ms.map(Time),
            until: it.until_ms.map(Time),
            id: joined(it.ids),
            bound: it.bound,
        }
    }
}

impl Selection {
    pub fn filter(&self, role: Role) -> Answer<Filter> {
        if self.key.is_some() && role != Role::Operator {
            let detail = "a key is row data, so the read-only token cannot search by one";
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        if let Some(rule) = &self.rule {
            Rule::check_name(rule)
                .map_err(|rules| Problem::invalid(format!("`rule` must be one of {rules}")))?;
        }
        let ids = self.id.iter().flat_map(|ids| ids.split(','));
        let bound = self.bound.as_deref().map(str::parse).transpose();
        Ok(Filter {
            topics: Vec::from_iter(self.topic.as_deref().map(topic_pattern).transpose()?),
            rule: self.rule.clone(),
            change: self.change.clone(),
            key: self.key.clone(),
            since_ms: self.since.map(|it| it.0),
            until_ms: self.until.map(|it| it.0),
            ids: ids.map(parse_id).collect::<Answer<_>>()?,
            bound: bound.map_err(Problem::invalid)?,
        })
    }
}

pub fn parse_id(id: &str) -> Answer<LetterId> {
    id.parse().map_err(Problem::invalid)
}

pub fn of_id(id: &str) -> Answer<Filter> {
    Ok(Filter {
        ids: [parse_id(id)?].into(),
        ..Filter::default()
    })
}

pub fn no_such_letter(id: &str) -> Problem {
    Problem::not_found(format!(
        "there is no dead letter {id}; if there was, it has been erased"
    ))
}
