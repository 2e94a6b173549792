//! The audit trail over HTTP.

use axum::Json;
use axum::extract::Query;
use serde::Deserialize;
use utoipa::IntoParams;

use super::problem::{Answer, Problem};
use super::{Ready, page_size, topic_pattern};
use crate::clock::Time;
use crate::format::state::acts::Action;
use crate::ops::audit::{Filter, Trail, trail};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Page {
    /// 1 to 1000; 100 by default.
    limit: Option<usize>,
    /// Only entries below this offset, which gives the next page.
    before: Option<i64>,
    /// One action, or several with commas between them.
    action: Option<String>,
    /// Any part of the name, in any case.
    by: Option<String>,
    /// A name, or a pattern with `*` and `?`.
    topic: Option<String>,
    policy: Option<String>,
    /// The id of a change.
    change: Option<String>,
    /// Done at or after this.
    since: Option<Time>,
    /// Done before this.
    until: Option<Time>,
}

fn action(name: &str) -> Answer<Action> {
    let action = serde_json::from_value(name.trim().into()).ok();
    let action = action.filter(|it| *it != Action::Other || name.trim() == "other");
    action.ok_or_else(|| {
        Problem::invalid(format!(
            "there is no action `{name}`; `Action` in /v1/openapi.json lists them"
        ))
    })
}

/// List what operators did, newest first
#[utoipa::path(get, path = "/audit", params(Page), responses((status = OK, body = Trail)))]
pub async fn audit_trail(Ready(backend): Ready, Query(page): Query<Page>) -> Answer<Json<Trail>> {
    let actions = page.action.iter().flat_map(|it| it.split(','));
    let filter = Filter {
        actions: actions.map(action).collect::<Answer<_>>()?,
        by: page.by,
        topic: page.topic.as_deref().map(topic_pattern).transpose()?,
        policy: page.policy,
        change: page.change,
        since: page.since,
        until: page.until,
        before: page.before,
    };
    let reading = trail(&backend.services, &filter, page_size(page.limit)?);
    backend.scan(reading).await.map(Json)
}
