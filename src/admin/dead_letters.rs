//! Dead letters over HTTP. This is the only module that gives out row data, and only to operators.

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use wildmatch::WildMatch;

use super::access::{Caller, Role};
use super::problem::{Answer, Problem};
use super::{Backend, Ready, page_size};
use crate::clock::Time;
use crate::format::dead_letter::LetterId;
use crate::ops::dead_letters::{Data, DeadLetters, Filter, Letters, Status, View};
use crate::policy::Rule;

/// A record that is larger is shown without its content.
const MAX_LISTED_BYTES: usize = 256 << 10;
const MAX_SHOWN_BYTES: usize = 8 << 20;

/// Which dead letters are meant. Every condition that is given must hold.
#[derive(Clone, Default, Serialize, Deserialize, IntoParams, ToSchema)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// A name, or a pattern with `*` and `?`.
    pub topic: Option<String>,
    rule: Option<String>,
    /// The id of a pending change.
    change: Option<String>,
    /// The key's bytes, the key as JSON, or the value of its only column.
    pub key: Option<String>,
    /// Dead-lettered at or after this.
    since: Option<Time>,
    /// Dead-lettered before this.
    until: Option<Time>,
    id: Option<String>,
}

impl Selection {
    pub fn filter(&self, role: Role) -> Answer<Filter> {
        if self.key.is_some() && role != Role::Operator {
            let detail = "a key is row data, so the read-only token cannot search by one";
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        if self
            .topic
            .as_ref()
            .is_some_and(|it| !(1..=249).contains(&it.len()))
        {
            return Err(Problem::invalid("`topic` must be 1 to 249 characters"));
        }
        if let Some(rule) = &self.rule {
            Rule::check_name(rule)
                .map_err(|rules| Problem::invalid(format!("`rule` must be one of {rules}")))?;
        }
        Ok(Filter {
            topics: self.topic.iter().map(|it| WildMatch::new(it)).collect(),
            rule: self.rule.clone(),
            change: self.change.clone(),
            key: self.key.clone(),
            since_ms: self.since.map(|it| it.0),
            until_ms: self.until.map(|it| it.0),
            ids: parse_id(self.id.as_deref())?.into_iter().collect(),
        })
    }
}

fn parse_id(id: Option<&str>) -> Answer<Option<LetterId>> {
    id.map(str::parse).transpose().map_err(Problem::invalid)
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LetterStatus {
    #[default]
    Waiting,
    Replayed,
    Discarded,
    All,
}

impl From<LetterStatus> for Status {
    fn from(status: LetterStatus) -> Self {
        match status {
            LetterStatus::Waiting => Self::Waiting,
            LetterStatus::Replayed => Self::Replayed,
            LetterStatus::Discarded => Self::Discarded,
            LetterStatus::All => Self::All,
        }
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Page {
    /// `waiting` by default.
    #[param(inline)]
    status: Option<LetterStatus>,
    /// 1 to 1000; 100 by default.
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

/// Parts a query into the page and the selection, which refuses names that neither knows.
fn split(query: Vec<(String, String)>) -> Answer<(Page, Selection)> {
    fn parse<T: serde::de::DeserializeOwned>(pairs: Vec<(String, String)>) -> Answer<T> {
        let query = serde_urlencoded::to_string(pairs).unwrap_or_default();
        serde_urlencoded::from_str(&query)
            .map_err(|error| Problem::invalid(format!("the query cannot be read: {error}")))
    }
    let is_of_page = |(name, _): &(String, String)| ["status", "limit", "after"].contains(&&**name);
    let (page, selection) = query.into_iter().partition(is_of_page);
    Ok((parse(page)?, parse(selection)?))
}

/// The refused record. Its key, its value and a header's value are each null, or an object with one
/// of `json`, `text` and `base64`.
#[derive(Serialize, ToSchema)]
pub struct Record {
    timestamp: i64,
    #[schema(value_type = Option<Object>)]
    key: Option<Data>,
    #[schema(value_type = Option<Object>)]
    value: Option<Data>,
    /// The key with decimals, dates and times as people write them. Null if it has no schema.
    readable_key: Option<serde_json::Value>,
    /// The same for the value.
    readable_value: Option<serde_json::Value>,
    /// Pairs of a name and a value.
    #[schema(value_type = Vec<Vec<serde_json::Value>>)]
    headers: Vec<(String, Option<Data>)>,
}

#[derive(Serialize, ToSchema)]
pub struct DeadLetter {
    id: String,
    topic: String,
    partition: i32,
    /// The offset of the first record that came after it.
    position: i64,
    at: Time,
    policy: String,
    rule: String,
    path: String,
    reason: String,
    change: Option<String>,
    /// `waiting`, or what became of it.
    status: &'static str,
    resolved_at: Option<Time>,
    resolved_by: Option<String>,
    resolved_why: Option<String>,
    /// Why its chunks cannot be joined, if so.
    damage: Option<String>,
    size_bytes: usize,
    /// Null for the read-only token, and past 256 KiB in a list or 8 MiB alone.
    record: Option<Record>,
}

impl From<View> for DeadLetter {
    fn from(view: View) -> Self {
        Self {
            id: view.id,
            topic: view.topic,
            partition: view.partition,
            position: view.position,
            at: Time(view.dead_lettered_ms),
            policy: view.policy,
            rule: view.rule,
            path: view.path,
            reason: view.reason,
            change: view.change,
            status: view.status,
            resolved_at: view.resolved_ms.map(Time),
            resolved_by: view.resolved_by,
            resolved_why: view.resolved_why,
            damage: view.damage,
            size_bytes: view.size_bytes,
            record: view.is_shown.then_some(Record {
                timestamp: view.timestamp,
                key: view.key,
                value: view.value,
                readable_key: view.readable_key,
                readable_value: view.readable_value,
                headers: view.headers,
            }),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct DeadLetterList {
    dead_letters: Vec<DeadLetter>,
    /// Pass this as `after` for the next page; null on the last.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Group {
    topic: String,
    rule: String,
    change: Option<String>,
    count: u64,
    first_at: Time,
    last_at: Time,
    /// The first letter's.
    reason: String,
}

#[derive(Serialize, ToSchema)]
pub struct GroupList {
    groups: Vec<Group>,
    /// Records of the dead-letter topic that are no dead letters of a known version.
    unreadable: u64,
}

async fn read(
    backend: &Backend,
    role: Role,
    (page, selection): (Page, Selection),
    max_bytes: usize,
) -> Answer<DeadLetterList> {
    let (filter, limit) = (selection.filter(role)?, page_size(page.limit)?);
    let (after, status) = (
        parse_id(page.after.as_deref())?,
        page.status.unwrap_or_default(),
    );
    let max_shown_bytes = (role == Role::Operator).then_some(max_bytes);
    let reading = async {
        let dead_letters = DeadLetters::connect(&backend.services).await?;
        let mut letters = Letters::open(&dead_letters, &filter, status.into()).await?;
        letters.page(after, limit, max_shown_bytes).await
    };
    let page = backend.scan(reading).await?.ok_or_else(|| {
        let detail = "the dead letter that `after` names is no longer in this list; start again";
        Problem::new(StatusCode::CONFLICT, detail)
    })?;
    Ok(DeadLetterList {
        dead_letters: page.letters.into_iter().map(DeadLetter::from).collect(),
        next: page.next,
    })
}

/// List dead letters, oldest first
#[utoipa::path(get, path = "/dead-letters", params(Selection, Page), responses((status = OK, body = DeadLetterList)))]
pub async fn list_dead_letters(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Query(query): Query<Vec<(String, String)>>,
) -> Answer<Json<DeadLetterList>> {
    read(&backend, caller.role, split(query)?, MAX_LISTED_BYTES)
        .await
        .map(Json)
}

/// Read a dead letter, whatever has become of it
#[utoipa::path(get, path = "/dead-letters/{id}", responses((status = OK, body = DeadLetter)))]
pub async fn get_dead_letter(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer<Json<DeadLetter>> {
    let page = Page {
        status: Some(LetterStatus::All),
        ..Page::default()
    };
    let selection = Selection {
        id: Some(id.clone()),
        ..Selection::default()
    };
    let mut found = read(&backend, caller.role, (page, selection), MAX_SHOWN_BYTES).await?;
    let found = found.dead_letters.pop().map(Json);
    found.ok_or_else(|| Problem::not_found(format!("there is no dead letter {id}")))
}

/// Count the waiting dead letters by topic, rule and pending change
#[utoipa::path(get, path = "/dead-letters/groups", params(Selection), responses((status = OK, body = GroupList)))]
pub async fn group_dead_letters(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Query(selection): Query<Selection>,
) -> Answer<Json<GroupList>> {
    let filter = selection.filter(caller.role)?;
    let counting = async {
        let dead_letters = DeadLetters::connect(&backend.services).await?;
        Letters::count(&dead_letters, &filter, Status::Waiting).await
    };
    let listing = backend.scan(counting).await?;
    let groups = listing.groups.into_iter().map(|it| Group {
        topic: it.topic,
        rule: it.rule,
        change: it.change,
        count: it.count,
        first_at: Time(it.first_ms),
        last_at: Time(it.last_ms),
        reason: it.reason,
    });
    Ok(Json(GroupList {
        groups: groups.collect(),
        unreadable: listing.unreadable,
    }))
}
