//! Orders for releases, replays and discards, each of which starts a job.

use std::num::NonZeroU32;

use axum::http::HeaderMap;
use axum::response::Response;
use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::ToSchema;

use super::Ready;
use super::access::Caller;
use super::changes::topic_of;
use super::job_view::Job;
use super::problem::{Answer, Problem};
use super::selection::Selection;
use super::sidecars::check_agreement;
use crate::ops::changes::Opens;
use crate::ops::replay::Replay;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayOrder {
    /// `{}` selects every waiting dead letter.
    select: Selection,
    /// Count, and write nothing.
    #[serde(default)]
    dry_run: bool,
    /// Also replay letters that could put an old row on top, and outranked ones that are named.
    #[serde(default)]
    force: bool,
    /// The most records a second.
    #[schema(value_type = Option<u32>, minimum = 1)]
    rate: Option<NonZeroU32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReleaseOrder {
    /// The ids of changes of one topic.
    changes: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DiscardOrder {
    /// `{}` selects every waiting dead letter.
    select: Selection,
    why: String,
    #[serde(default)]
    dry_run: bool,
}

/// Start to replay dead letters
///
/// Each is judged again, and those that still violate are left.
#[utoipa::path(post, path = "/replays", responses((status = ACCEPTED, body = Job, headers(("Location" = String)))))]
pub async fn start_replay(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Json(order): Json<ReplayOrder>,
) -> Answer<Response> {
    let replay = Replay {
        filter: order.select.filter(caller.role)?,
        is_dry_run: order.dry_run,
        force: order.force,
        rate: order.rate,
        by: caller.name,
        ..Replay::default()
    };
    if !replay.is_dry_run {
        check_agreement(&backend.services).await?;
    }
    let room = backend.jobs.reserve()?;
    backend.start_job(room, replay.job(), replay).await
}

/// Approve changes, and start to release their topic in order
///
/// Its dead letters are replayed first, and only then do new events pass. A release that was cut
/// short is finished by starting it again.
#[utoipa::path(post, path = "/releases", params(("If-Match" = Option<String>, Header)), responses((status = ACCEPTED, body = Job, headers(("Location" = String)))))]
pub async fn start_release(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    Json(order): Json<ReleaseOrder>,
) -> Answer<Response> {
    backend.services.state.refresh().await?;
    let topic = topic_of(&backend, &order.changes)?;
    check_agreement(&backend.services).await?;
    let room = backend.jobs.reserve()?;
    let approving = backend.approve(&order.changes, &caller.name, &headers, Opens::AfterBacklog);
    let approvals = approving.await?;
    tracing::info!(topic, by = caller.name, "a release began");
    let release = Replay::release(&topic, &caller.name);
    let mut job = release.job();
    job.warnings = approvals.into_iter().flat_map(|it| it.warnings).collect();
    backend.start_job(room, job, release).await
}

/// Start to discard dead letters, which are then never replayed
///
/// Letters that are queued behind them are released, unless `select` names those by id or by rule.
#[utoipa::path(post, path = "/discards", responses((status = ACCEPTED, body = Job, headers(("Location" = String)))))]
pub async fn start_discard(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Json(order): Json<DiscardOrder>,
) -> Answer<Response> {
    if order.why.trim().is_empty() {
        return Err(Problem::invalid(
            "`why` must give a reason, for the audit trail",
        ));
    }
    let discard = Replay {
        filter: order.select.filter(caller.role)?,
        is_dry_run: order.dry_run,
        by: caller.name,
        discard_because: Some(order.why),
        ..Replay::default()
    };
    if !discard.is_dry_run && (discard.filter).admits_a_held_topic(&backend.services.state) {
        check_agreement(&backend.services).await?;
    }
    let room = backend.jobs.reserve()?;
    backend.start_job(room, discard.job(), discard).await
}
