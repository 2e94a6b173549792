//! Pending changes over HTTP, each with its columns beside the baseline's.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::access::Caller;
use super::columns::{self, ColumnChange, Difference};
use super::problem::Answer;
use super::{Backend, Ready};
use crate::changes::{self, Changes, Status};
use crate::policy::Side;
use crate::schema::{Format, Schema};

#[derive(Serialize, ToSchema)]
pub struct Change {
    pub id: String,
    /// `waiting`, `rejected` or `approved`.
    #[schema(value_type = String)]
    status: Status,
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
    /// Every column of the baseline and of the new schema.
    columns: Vec<ColumnChange>,
    /// The differences that belong to no one column.
    other_differences: Vec<Difference>,
    /// The registry's words, if it refused the schema.
    registry_refused: Option<String>,
    /// The new schema.
    schema: String,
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

impl Backend {
    fn changes(&self) -> Changes<'_> {
        Changes {
            state: self.state(),
            registry: &self.proxy.registry,
            gate: &self.proxy.gate,
        }
    }
}

/// List the waiting and the rejected changes, oldest first
#[utoipa::path(get, path = "/changes", params(OfTopic), responses((status = OK, body = ChangeList)))]
pub async fn list_changes(Ready(backend): Ready, Query(of): Query<OfTopic>) -> Json<ChangeList> {
    let changes = backend.changes().list(of.topic.as_deref());
    let changes = changes.into_iter().map(Change::from).collect();
    Json(ChangeList { changes })
}

/// Read a change, column by column
#[utoipa::path(get, path = "/changes/{id}", responses((status = OK, body = ChangeDetail)))]
pub async fn get_change(
    Ready(backend): Ready,
    Path(id): Path<String>,
) -> Answer<Json<ChangeDetail>> {
    let change = backend.changes().get(&id)?;
    let (old, new, registry_refused) = {
        let ledger = backend.state().ledger();
        let pending = ledger.pending_changes().into_iter().find(|it| it.id == id);
        let pending = pending.ok_or(changes::ChangeError::NotFound(id))?;
        let mut baselines = ledger.baselines(&pending.topic).iter();
        let old =
            baselines.find(|it| it.side == pending.side && it.record_type == pending.record_type);
        let old = old.map(|it| it.definition.clone());
        (
            old,
            pending.definition.clone(),
            pending.registry_refused.clone(),
        )
    };
    let (old, new) = (old.map(Schema::new), Schema::new(new));
    let policy = backend.governing(&change.topic).unwrap_or_default();
    let (columns, other_differences) = columns::compare(old.as_ref(), &new, change.side, &policy);
    Ok(Json(ChangeDetail {
        change: change.into(),
        columns,
        other_differences,
        registry_refused,
        schema: new.definition().text.clone(),
    }))
}

/// Approve a change
///
/// Its schema becomes the baseline and new events pass. Its dead letters wait for a replay.
#[utoipa::path(post, path = "/changes/{id}/approve", responses((status = OK, body = Approval)))]
pub async fn approve_change(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer<Json<Approval>> {
    backend.state().refresh().await?;
    let approval = backend.changes().approve(&id, &caller.name).await?;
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
/// Its events stay refused, and it can still be approved.
#[utoipa::path(post, path = "/changes/{id}/reject", responses((status = OK, body = Change)))]
pub async fn reject_change(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer<Json<Change>> {
    backend.state().refresh().await?;
    let change = backend.changes().reject(&id, &caller.name).await?;
    tracing::info!(change = id, by = caller.name, "a change was rejected");
    Ok(Json(change.into()))
}
