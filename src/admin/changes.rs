//! Pending changes over HTTP, each with its columns beside the baseline's.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Ready;
use super::access::Caller;
use super::problem::Answer;
use crate::ops::changes::{self, Changes, Status};
use crate::policy::Side;
use crate::schema::Format;

#[derive(Serialize, ToSchema)]
pub struct Change {
    pub id: String,
    /// `waiting`, `rejected` or `approved`.
    #[schema(value_type = String)]
    status: Status,
    /// Whether it is approved after its backlog, and waits only until that is drained.
    releasing: bool,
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
    #[schema(value_type = String)]
    format: Format,
    #[schema(format = DateTime)]
    since: String,
    /// From today's baseline, in words, gravest first.
    differences: Vec<String>,
}

impl From<changes::Change> for Change {
    fn from(change: changes::Change) -> Self {
        Self {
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

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct OfTopic {
    topic: Option<String>,
}

/// List the waiting and the rejected changes, oldest first
#[utoipa::path(get, path = "/changes", params(OfTopic), responses((status = OK, body = ChangeList)))]
pub async fn list_changes(Ready(backend): Ready, Query(of): Query<OfTopic>) -> Json<ChangeList> {
    let changes = Changes::of(&backend.services).list(of.topic.as_deref());
    let changes = changes.into_iter().map(Change::from).collect();
    Json(ChangeList { changes })
}

/// Read a change, column by column
#[utoipa::path(get, path = "/changes/{id}", responses((status = OK, body = ChangeDetail)))]
pub async fn get_change(
    Ready(backend): Ready,
    Path(id): Path<String>,
) -> Answer<Json<ChangeDetail>> {
    let changes = Changes::of(&backend.services);
    let change = changes.get(&id)?;
    let policy = backend
        .services
        .governing(&change.topic)
        .unwrap_or_default();
    Ok(Json(ChangeDetail {
        change: change.into(),
        detail: changes.detail(&id, &policy)?,
    }))
}

/// Approve a change
///
/// Its schema becomes the baseline and new events pass, ahead of its dead letters, which wait for a
/// replay. A release lets nothing overtake them.
#[utoipa::path(post, path = "/changes/{id}/approve", responses((status = OK, body = Approval)))]
pub async fn approve_change(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer<Json<Approval>> {
    backend.services.state.refresh().await?;
    let approval = Changes::of(&backend.services)
        .approve(&id, &caller.name)
        .await?;
    tracing::info!(change = id, by = caller.name, "a change was approved");
    Ok(Json(Approval {
        change: approval.change.into(),
        subjects: approval
            .registered
            .into_iter()
            .map(|it| it.subject)
            .collect(),
        warnings: approval.warnings,
    }))
}

/// Reject a change
///
/// Its events are refused and no longer adapted, and it can still be approved.
#[utoipa::path(post, path = "/changes/{id}/reject", responses((status = OK, body = Change)))]
pub async fn reject_change(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer<Json<Change>> {
    backend.services.state.refresh().await?;
    let change = Changes::of(&backend.services)
        .reject(&id, &caller.name)
        .await?;
    tracing::info!(change = id, by = caller.name, "a change was rejected");
    Ok(Json(change.into()))
}
