//! Dead letters over HTTP. This is the only module that gives out row data, and only to operators.

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::access::{Caller, Role};
use super::problem::{Answer, Problem};
use super::selection::{Selection, no_such_letter, of_id, parse_id};
use super::{Ready, page_size};
use crate::clock::Time;
use crate::gate::Side;
use crate::ops::dead_letters::browse::{Event, Paging, withhold};
use crate::ops::dead_letters::export::{Editable, editable};
use crate::ops::dead_letters::{Data, DeadLetters, Letters, Status, View};
use crate::policy::Rule;

/// A record that is larger is shown by its key alone.
const MAX_LISTED_BYTES: usize = 256 << 10;
const MAX_SHOWN_BYTES: usize = 8 << 20;
/// A correction of that size still fits a request's body.
const MAX_EDITABLE_BYTES: usize = 1 << 20;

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

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Oldest,
    Newest,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Page {
    /// `waiting` by default.
    #[param(inline)]
    status: Option<LetterStatus>,
    /// Which come first; `oldest` by default.
    #[param(inline)]
    order: Option<Order>,
    /// 1 to 1000; 100 by default.
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

/// Splits a query into the page and the selection, which refuses names that neither knows.
fn split(query: Vec<(String, String)>) -> Answer<(Page, Selection)> {
    fn parse<T: serde::de::DeserializeOwned>(pairs: Vec<(String, String)>) -> Answer<T> {
        let query = serde_urlencoded::to_string(pairs).unwrap_or_default();
        serde_urlencoded::from_str(&query)
            .map_err(|error| Problem::invalid(format!("the query cannot be read: {error}")))
    }
    let is_of_page =
        |(name, _): &(String, String)| ["status", "order", "limit", "after"].contains(&&**name);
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
    /// The record for people to read, with the fault's place. Null for the read-only token.
    event: Option<Event>,
}

#[derive(Serialize, ToSchema)]
pub struct OneDeadLetter {
    #[serde(flatten)]
    letter: DeadLetter,
    /// Leaves out a repeat of it that comes later.
    bound: String,
    /// Null for the read-only token, and unless it waits, is whole and is at most 1 MiB.
    editable: Option<EditableRecord>,
}

#[derive(Serialize, ToSchema)]
pub struct EditableRecord {
    key: Option<Editable>,
    value: Option<Editable>,
}

impl DeadLetter {
    fn new(view: View, role: Role) -> Self {
        Self {
            event: (role == Role::Operator).then_some(view.event),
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
    /// How many letters all pages have.
    total: u64,
    /// How many of those come before this page.
    preceding: u64,
    /// How many of `total` only wait their turn. A discard takes those only by `rule` or `id`.
    queued: u64,
    /// Pass this with the same filters, to page through or act on just the letters of this list.
    bound: String,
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
    /// These three are as in a list of the same letters.
    total: u64,
    queued: u64,
    bound: String,
}

/// List dead letters, in the order of their times
#[utoipa::path(get, path = "/dead-letters", params(Selection, Page), responses((status = OK, body = DeadLetterList)))]
pub async fn list_dead_letters(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Query(query): Query<Vec<(String, String)>>,
) -> Answer<Json<DeadLetterList>> {
    let ((page, selection), role) = (split(query)?, caller.role);
    let (filter, status) = (selection.filter(role)?, page.status.unwrap_or_default());
    let paging = Paging {
        is_newest_first: page.order == Some(Order::Newest),
        after: page.after.as_deref().map(parse_id).transpose()?,
        limit: page_size(page.limit)?,
        max_shown_bytes: (role == Role::Operator).then_some(MAX_LISTED_BYTES),
    };
    let reading = async {
        let dead_letters = DeadLetters::connect(&backend.services).await?;
        Letters::page(&dead_letters, (&filter, status.into()), &paging).await
    };
    let page = backend.scan(reading).await?.ok_or_else(|| {
        let detail = "the dead letter that `after` names is no longer in this list; start again";
        Problem::new(StatusCode::CONFLICT, detail)
    })?;
    let letters = page.letters.into_iter();
    Ok(Json(DeadLetterList {
        dead_letters: letters.map(|view| DeadLetter::new(view, role)).collect(),
        next: page.next,
        total: page.total,
        preceding: page.preceding,
        queued: page.queued,
        bound: page.bound.to_string(),
    }))
}

/// Read a dead letter, whatever has become of it
#[utoipa::path(get, path = "/dead-letters/{id}", responses((status = OK, body = OneDeadLetter)))]
pub async fn get_dead_letter(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer<Json<OneDeadLetter>> {
    let (services, filter) = (&backend.services, of_id(&id)?);
    let max_bytes = (caller.role == Role::Operator).then_some(MAX_SHOWN_BYTES);
    let reading = async {
        let dead_letters = DeadLetters::connect(services).await?;
        let mut letters = Letters::open(&dead_letters, &filter, Status::All).await?;
        let mut letter = letters.latest().await?.ok_or_else(|| no_such_letter(&id))?;
        let is_whole = withhold(&mut letter, max_bytes);
        let is_sound = is_whole && letter.damage.is_none() && letter.resolution.is_none();
        let editable = match is_sound && letter.size_bytes <= MAX_EDITABLE_BYTES {
            true => Some(EditableRecord {
                key: editable(services, &letter, Side::Key).await?,
                value: editable(services, &letter, Side::Value).await?,
            }),
            false => None,
        };
        Answer::Ok(OneDeadLetter {
            letter: DeadLetter::new(letters.show(*letter, is_whole).await?, caller.role),
            bound: letters.bound().to_string(),
            editable,
        })
    };
    backend.scan(reading).await.map(Json)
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
    let total = listing.groups.iter().map(|it| it.count).sum();
    let queues = (listing.groups.iter()).filter(|it| it.rule == Rule::Queued.name());
    let queued = queues.map(|it| it.count).sum();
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
        total,
        queued,
        bound: listing.bound,
    }))
}
