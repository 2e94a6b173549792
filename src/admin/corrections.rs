//! Correcting one dead letter over HTTP, and replaying it in its place.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use serde::{Deserialize, Deserializer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;
use wildmatch::WildMatch;

use super::access::Caller;
use super::job_view::Job;
use super::problem::{Answer, Problem};
use super::selection::{no_such_letter, of_id};
use super::sidecars::check_agreement;
use super::{Backend, Ready};
use crate::gate::Side;
use crate::ops::dead_letters::export::{Replacement, corrected};
use crate::ops::dead_letters::{DeadLetters, Letters, Status};
use crate::ops::replay::Replay;
use crate::policy::Rule;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Correction {
    /// Left out, it stays as it is. Null makes it null.
    #[serde(default, deserialize_with = "even_null")]
    #[schema(value_type = Option<Replacement>)]
    key: Option<Option<Replacement>>,
    /// The same for the value.
    #[serde(default, deserialize_with = "even_null")]
    #[schema(value_type = Option<Replacement>)]
    value: Option<Option<Replacement>>,
    /// Check it, and write nothing.
    #[serde(default)]
    dry_run: bool,
    /// Replay it even if it could put an old row on top.
    #[serde(default)]
    force: bool,
}

fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<Replacement>>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

/// Correct a waiting dead letter, and start to replay it
///
/// A correction that cannot be encoded or would be refused again starts no job.
#[utoipa::path(post, path = "/dead-letters/{id}/correction", responses((status = ACCEPTED, body = Job, headers(("Location" = String)))))]
pub async fn correct_dead_letter(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Json(correction): Json<Correction>,
) -> Answer<Response> {
    let is_dry_run = correction.dry_run;
    if !is_dry_run {
        check_agreement(&backend.services).await?;
    }
    let room = backend.jobs.reserve()?;
    let trial = backend.scan(try_out(&backend, &id, correction)).await?;
    let replay = Replay {
        is_dry_run,
        by: caller.name,
        ..trial
    };
    backend.start_job(room, replay.job(), replay).await
}

/// The dry run of a correction, if that would write it.
async fn try_out(backend: &Backend, id: &str, correction: Correction) -> Answer<Replay> {
    let edits = [(Side::Key, correction.key), (Side::Value, correction.value)];
    let edits = Vec::from_iter(edits.into_iter().filter_map(|(side, it)| Some((side, it?))));
    if edits.is_empty() {
        return Err(Problem::invalid("a correction needs a `key` or a `value`"));
    }
    let (mut filter, dead_letters) = (of_id(id)?, DeadLetters::connect(&backend.services).await?);
    let mut letters = Letters::open(&dead_letters, &filter, Status::All).await?;
    let letter = letters.latest().await?.ok_or_else(|| no_such_letter(id))?;
    let bound = letters.bound();
    drop(letters);
    let conflict = |detail| Err(Problem::new(StatusCode::CONFLICT, detail));
    if let Some(resolution) = &letter.resolution {
        let (outcome, by) = (resolution.outcome.name(), &resolution.by);
        return conflict(format!("it no longer waits: it was {outcome} by {by}"));
    }
    if let Some(damage) = letter.damage {
        return conflict(format!("it cannot be corrected here, since {damage}"));
    }
    (filter.topics, filter.bound) = (vec![WildMatch::new(&letter.topic)], Some(bound));
    let trial = Replay {
        filter,
        corrections: Some(corrected(&backend.services, *letter, edits).await?),
        is_dry_run: true,
        force: correction.force,
        ..Replay::default()
    };
    let progress = watch::Sender::default();
    (trial.run(&dead_letters, &progress, &CancellationToken::new())).await?;
    let progress = progress.borrow();
    let own = |ids: &[_]| ids.iter().any(|id| trial.filter.ids.contains(id));
    let Some(left) = progress.left.iter().find(|left| own(&left.ids)) else {
        return Ok(trial);
    };
    let (cause, reason) = (left.cause, &left.reason);
    let is_refused = Rule::check_name(cause).is_ok() && cause != Rule::Queued.name();
    match is_refused || cause == "new-change" {
        true => Err(Problem::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            format!("the correction would be refused as `{cause}`: {reason}"),
        )),
        false => conflict(format!("it would be left waiting as `{cause}`: {reason}")),
    }
}
