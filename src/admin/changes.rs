//! Pending changes over HTTP, each with its columns beside the baseline's.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use super::access::Caller;
use super::etag::{etag_of, names_etag};
use super::problem::{Answer, Problem};
use super::{Backend, Ready};
use crate::ops::changes::{self, ApprovalEffects, Changes, Decider, Opens, Status};
use crate::policy::Side;
use crate::schema::Format;
use crate::sidecar::Count;

#[derive(Serialize, ToSchema)]
pub struct Change {
    pub id: String,
    /// `waiting`, `rejected` or `approved`.
    #[schema(value_type = String)]
    status: Status,
    /// Whether it is approved after its backlog, and waits only until that is drained.
    releasing: bool,
    /// Whether its events would pass now. It then cannot be rejected, and needs only a replay.
    allowed: bool,
    /// Whether the policy only observes, and so delivers its events whatever is decided.
    observed: bool,
    /// Whether it waits for a decision, or dead letters of it wait.
    outstanding: bool,
    /// The ids of the earlier changes that must be decided first, or approved with it.
    after: Vec<String>,
    /// Its dead letters that wait; null until they have been counted.
    waiting_events: Option<u64>,
    /// Whether those of its events that fit are rewritten to the baseline, and flow.
    adapting: bool,
    /// Why none is, though the policy asks for it.
    not_adapted: Vec<String>,
    /// By all sidecars, under a policy that adapts. Each reports at least every 30 seconds.
    adapted_events: u64,
    refused_events: u64,
    topic: String,
    /// `key` or `value`.
    #[schema(value_type = String)]
    side: Side,
    /// Only on a topic with several record types.
    record_type: Option<String>,
    /// That of the first event that was refused, if it named one.
    source_table: Option<String>,
    #[schema(value_type = String)]
    format: Format,
    #[schema(format = DateTime)]
    since: String,
    /// From today's baseline, in words, gravest first.
    differences: Vec<String>,
    /// The same in a database's words.
    summary: Vec<String>,
}

impl Change {
    pub(super) fn all(changes: Vec<changes::Change>, count: &Count) -> Vec<Self> {
        changes.into_iter().map(|it| Self::new(it, count)).collect()
    }

    fn new(change: changes::Change, count: &Count) -> Self {
        let waiting_events = count.at.map(|_| change.events_among(&count.groups));
        Self {
            allowed: change.allowed,
            observed: change.observed,
            outstanding: change.status == Status::Waiting && !change.allowed
                || waiting_events != Some(0),
            after: change.after,
            waiting_events,
            source_table: change.source_table,
            summary: change.summary,
            id: change.id,
            status: change.status,
            releasing: change.releasing,
            adapting: change.adapting,
            not_adapted: change.not_adapted,
            adapted_events: change.adapted_events,
            refused_events: change.refused_events,
            topic: change.topic,
            side: change.side,
            record_type: change.record_type,
            format: change.format,
            since: change.since,
            differences: change.differences,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ChangeList {
    changes: Vec<Change>,
}

#[derive(Serialize, ToSchema)]
pub struct ChangeDetail {
    #[serde(flatten)]
    change: Change,
    #[serde(flatten)]
    #[schema(inline)]
    detail: changes::ChangeColumns,
}

#[derive(Serialize, ToSchema)]
pub struct Approval {
    #[serde(flatten)]
    change: Change,
    /// The registry's subjects that the schema was registered under.
    subjects: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ApprovalPreview {
    /// For the `If-Match` of the approval or the release.
    etag: String,
    topic: String,
    /// Those that were named and the earlier ones that they need, oldest first.
    changes: Vec<Change>,
    /// The others, rejected ones too, whose events would then pass as well.
    lets_through: Vec<Change>,
    warnings: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct OfChanges {
    /// The ids of changes of one topic, with commas between.
    changes: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct OfTopic {
    topic: Option<String>,
}

/// List the waiting and the rejected changes, oldest first
#[utoipa::path(get, path = "/changes", params(OfTopic), responses((status = OK, body = ChangeList)))]
pub async fn list_changes(Ready(backend): Ready, Query(of): Query<OfTopic>) -> Json<ChangeList> {
    let changes = Changes::of(&backend.services).list(of.topic.as_deref());
    let changes = Change::all(changes, &backend.backlog().await.0);
    Json(ChangeList { changes })
}

/// Read a change, column by column
#[utoipa::path(get, path = "/changes/{id}", responses((status = OK, body = ChangeDetail)))]
pub async fn get_change(
    Ready(backend): Ready,
    Path(id): Path<String>,
) -> Answer<Json<ChangeDetail>> {
    let (count, changes) = (backend.backlog().await.0, Changes::of(&backend.services));
    let change = changes.get(&id)?;
    let policy = backend
        .services
        .governing(&change.topic)
        .unwrap_or_default();
    Ok(Json(ChangeDetail {
        change: Change::new(change, &count),
        detail: changes.detail(&id, &policy)?,
    }))
}

/// Say what approving changes would affect
#[utoipa::path(get, path = "/approval", params(OfChanges), responses((status = OK, body = ApprovalPreview, headers(("ETag" = String)))))]
pub async fn preview_approval(
    Ready(backend): Ready,
    Query(of): Query<OfChanges>,
) -> Answer<impl IntoResponse> {
    backend.catch_up().await?;
    let count = backend.backlog().await.0;
    let ids = Vec::from_iter(of.changes.split(',').map(|id| id.trim().to_owned()));
    let (topic, effects) = effects(&backend, &ids)?;
    let (etag, mut warnings) = (etag_of(&effects.outline()), effects.warnings);
    let changes = Change::all(effects.changes, &count);
    for change in &changes {
        if change.status == Status::Rejected && !change.outstanding {
            warnings.push(format!(
                "Change {} was rejected, and none of its events waits. If its table has gone back \
                 to the baseline, approving it can hold that table.",
                change.id
            ));
        }
    }
    let preview = ApprovalPreview {
        etag: etag.clone(),
        topic,
        changes,
        lets_through: Change::all(effects.lets_through, &count),
        warnings,
    };
    Ok(([(header::ETAG, etag)], Json(preview)))
}

/// The one topic of the changes that a request names.
pub(super) fn topic_of(backend: &Backend, ids: &[String]) -> Answer<String> {
    let topic = Changes::of(&backend.services).topic_of(ids)?;
    topic.ok_or_else(|| Problem::invalid("`changes` must name at least one change"))
}

fn effects(backend: &Backend, ids: &[String]) -> Answer<(String, ApprovalEffects)> {
    let changes = Changes::of(&backend.services);
    let topic = topic_of(backend, ids)?;
    let effects = changes.effects_of_approving(&topic, ids);
    Ok((topic, effects))
}

/// The ids to approve. With `If-Match`, they are those of the preview, if that still holds.
fn as_shown(backend: &Backend, ids: &[String], headers: &HeaderMap) -> Answer<Vec<String>> {
    let (_, effects) = effects(backend, ids)?;
    match names_etag(
        headers,
        header::IF_MATCH,
        Some(&etag_of(&effects.outline())),
    ) {
        None => Ok(ids.to_vec()),
        Some(true) => Ok(effects.changes.into_iter().map(|it| it.id).collect()),
        Some(false) => Err(Problem::new(
            StatusCode::PRECONDITION_FAILED,
            "what this approval affects has changed since it was shown, so nothing was approved; \
             look at it again",
        )),
    }
}

impl Backend {
    /// For the record of a decision. A long count gives way to the last one.
    async fn count_for_a_decision(self: &Arc<Self>) -> Arc<Count> {
        const WITHIN: Duration = Duration::from_secs(5);
        let _ = timeout(WITHIN, self.recount()).await;
        self.backlog().await.0
    }

    /// Approves changes of one topic, and holds that to the request's `If-Match`.
    pub(super) async fn approve(
        self: &Arc<Self>,
        ids: &[String],
        by: &str,
        headers: &HeaderMap,
        opens: Opens,
    ) -> Answer<Vec<changes::Approval>> {
        let count = self.count_for_a_decision().await;
        self.catch_up().await?;
        let ids = as_shown(self, ids, headers)?;
        let changes = Changes::of(&self.services);
        let (approvals, outcome) = changes.approve_all(&ids, decider(by, &count), opens).await;
        outcome?;
        Ok(approvals)
    }
}

fn decider<'a>(by: &'a str, count: &'a Count) -> Decider<'a> {
    let waiting = count.at.map(|_| &count.groups[..]);
    Decider { by, waiting }
}

/// Approve a change
///
/// Its schema becomes the baseline and new events pass, ahead of its dead letters, which wait for a
/// replay. A release lets nothing overtake them. With the `etag` of its preview in `If-Match`, the
/// earlier changes that the preview lists are approved too.
#[utoipa::path(
    post, path = "/changes/{id}/approve", params(("If-Match" = Option<String>, Header)),
    responses((status = OK, body = Approval)),
)]
pub async fn approve_change(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Answer<Json<Approval>> {
    let ids = std::slice::from_ref(&id);
    let approving = backend.approve(ids, &caller.name, &headers, Opens::AtOnce);
    let mut approvals = approving.await?;
    let subjects = approvals.iter().flat_map(|it| &it.registered);
    let subjects = subjects.map(|it| it.subject.clone()).collect();
    let warnings = approvals
        .iter()
        .flat_map(|it| it.warnings.clone())
        .collect();
    let Some(approval) = approvals.pop().filter(|it| it.change.id == id) else {
        let detail = format!("change {id} is already approved");
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    };
    tracing::info!(change = id, by = caller.name, "a change was approved");
    Ok(Json(Approval {
        change: Change::new(approval.change, &backend.backlog().await.0),
        subjects,
        warnings,
    }))
}

/// Reject a change
///
/// Its events are refused and no longer adapted, and it can still be approved. A change that the
/// policy now allows cannot be rejected.
#[utoipa::path(post, path = "/changes/{id}/reject", responses((status = OK, body = Change)))]
pub async fn reject_change(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer<Json<Change>> {
    let count = backend.count_for_a_decision().await;
    backend.catch_up().await?;
    let changes = Changes::of(&backend.services);
    let change = changes.reject(&id, decider(&caller.name, &count)).await?;
    tracing::info!(change = id, by = caller.name, "a change was rejected");
    Ok(Json(Change::new(change, &count)))
}
