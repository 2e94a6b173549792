//! What rolling a policy back would affect, said beforehand and checked again when it is done.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Snapshot, check_policy, text_of};
use crate::admin::changes::Change;
use crate::admin::etag::{etag_of, names_etag};
use crate::admin::problem::Answer;
use crate::admin::{Backend, Ready};
use crate::ops::changes::{self, Changes};
use crate::ops::dry_run::with_stored_text;
use crate::policy::Policies;

#[derive(Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    pub(super) revision: u64,
}

#[derive(Serialize, ToSchema)]
pub struct GovernedTopic {
    topic: String,
    /// Null if its records pass untouched.
    policy_before: Option<String>,
    policy_after: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct RollbackPreview {
    /// For the rollback's `If-Match`.
    etag: String,
    revision: u64,
    text: String,
    /// Null if the policy has been deleted.
    current_text: Option<String>,
    /// Those that it governs now, or would then.
    topics: Vec<GovernedTopic>,
    /// The changes whose events are refused now, and would then pass.
    lets_through: Vec<Change>,
}

struct Effects {
    etag: String,
    topics: Vec<GovernedTopic>,
    lets_through: Vec<changes::Change>,
}

async fn effects(
    backend: &Backend,
    snapshot: &Snapshot,
    (name, revision): (&str, u64),
) -> Answer<Effects> {
    let (services, text) = (&backend.services, text_of(snapshot, name, revision)?);
    let mut all = BTreeSet::from_iter(services.cluster.topic_names(&services.state_topic).await?);
    all.extend(services.state.baselines().topics().map(str::to_owned));

    let then = with_stored_text(services, name, text);
    let governed = all.into_iter().filter_map(|topic| {
        let governor = |policies: &Policies| Some(policies.governing(&topic)?.name.clone());
        let (policy_before, policy_after) = (governor(&snapshot.policies), governor(&then));
        let is_affected = policy_before != policy_after || policy_after.as_deref() == Some(name);
        is_affected.then_some(GovernedTopic {
            topic,
            policy_before,
            policy_after,
        })
    });
    let (topics, lets_through) = (
        governed.collect(),
        Changes::of(services).let_through_by(&then),
    );
    let ids = Vec::from_iter(lets_through.iter().map(|it| &it.id));
    let current = snapshot.find(name).map(|it| it.etag);
    Ok(Effects {
        etag: etag_of(&(name, revision, current, &topics, ids)),
        topics,
        lets_through,
    })
}

/// Whether `If-Match` names the preview that this rollback would get now.
pub(super) async fn is_as_shown(
    backend: &Backend,
    snapshot: &Snapshot,
    rollback: (&str, u64),
    headers: &HeaderMap,
) -> Answer<bool> {
    let current = snapshot.find(rollback.0).map(|it| it.etag);
    if names_etag(headers, header::IF_MATCH, current.as_deref()) != Some(false) {
        return Ok(false);
    }
    let etag = effects(backend, snapshot, rollback).await?.etag;
    Ok(names_etag(headers, header::IF_MATCH, Some(&etag)) == Some(true))
}

/// Say what a rollback would affect
#[utoipa::path(
    get, path = "/policies/{name}/rollback", params(Rollback),
    responses((status = OK, body = RollbackPreview, headers(("ETag" = String)))),
)]
pub async fn preview_rollback(
    Ready(backend): Ready,
    Path(name): Path<String>,
    Query(Rollback { revision }): Query<Rollback>,
) -> Answer<impl IntoResponse> {
    backend.catch_up().await?;
    let snapshot = Snapshot::of(&backend);
    let text = text_of(&snapshot, &name, revision)?;
    check_policy(&backend, &snapshot, &name, text)?;
    let effects = effects(&backend, &snapshot, (&name, revision)).await?;
    let preview = RollbackPreview {
        etag: effects.etag.clone(),
        revision,
        text: text.to_owned(),
        current_text: snapshot.find(&name).map(|it| it.text),
        topics: effects.topics,
        lets_through: Change::all(effects.lets_through, &backend.backlog().await.0),
    };
    Ok(([(header::ETAG, effects.etag)], Json(preview)))
}
