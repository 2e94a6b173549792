//! Releases, replays and discards as jobs, which outlast the request that began them.
//!
//! A job lives in its sidecar's memory. What it has done is in Kafka, so one that a restart cut
//! short is finished by starting it again, on any sidecar.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::access::Caller;
use super::dead_letters::Selection;
use super::problem::{Answer, Problem};
use super::sidecars::check_agreement;
use super::{Backend, Ready};
use crate::clock::Time;
use crate::ops::changes::{Changes, Opens};
use crate::ops::dead_letters::DeadLetters;
use crate::ops::replay::{self, Left, Replay};

const MAX_RUNNING: usize = 2;
const MAX_REMEMBERED: usize = 100;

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

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobKind {
    Replay,
    Discard,
    Release,
}

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Running,
    Done,
    Cancelled,
    Failed,
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Progress {
    /// The waiting letters that are selected. An upper bound until all have been read.
    total: u64,
    /// How many of those have been dealt with, in any way.
    done: u64,
    replayed: u64,
    /// Newer records that were written again after the letters of their keys.
    rewritten: u64,
    discarded: u64,
    /// Repeats from a retry, letters of aborted transactions, and those that a truncate came after
    /// or that someone else resolved first.
    skipped: u64,
    /// The letters that still wait.
    left: Vec<Left>,
    /// The topics that were opened once their backlog was drained, in whole or in part.
    released: Vec<String>,
}

impl Progress {
    fn of(kind: JobKind, done: &replay::Progress) -> Self {
        let skipped = done.repeated + done.aborted + done.outranked + done.resolved_elsewhere;
        let all = Self {
            total: done.total,
            done: done.done(),
            replayed: done.replayed,
            rewritten: done.rewritten,
            discarded: done.discarded,
            skipped,
            left: done.left.clone(),
            released: done.released.clone(),
        };
        match kind {
            // A discard's counts leave out the repeats that it resolves along the way.
            JobKind::Discard => Self {
                total: all.done - skipped,
                done: all.done - skipped,
                skipped: 0,
                ..all
            },
            JobKind::Replay | JobKind::Release => all,
        }
    }
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Job {
    id: String,
    kind: JobKind,
    state: JobState,
    /// As given, but without the key.
    select: Selection,
    dry_run: bool,
    by: String,
    started_at: Time,
    ended_at: Option<Time>,
    error: Option<String>,
    /// What a release's approvals have to say.
    warnings: Vec<String>,
    progress: Progress,
}

#[derive(Serialize, ToSchema)]
pub struct JobList {
    jobs: Vec<Job>,
}

struct Handle {
    job: Mutex<Job>,
    cancel: CancellationToken,
}

/// Newest first.
#[derive(Default)]
pub struct Jobs(Mutex<VecDeque<Arc<Handle>>>);

impl Jobs {
    fn check_room(jobs: &VecDeque<Arc<Handle>>) -> Answer<()> {
        if jobs.iter().filter(|it| it.is_running()).count() >= MAX_RUNNING {
            let detail = format!("{MAX_RUNNING} jobs are running; wait for one, or cancel it");
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, detail));
        }
        Ok(())
    }

    fn add(&self, handle: Arc<Handle>) -> Answer<()> {
        let mut jobs = self.0.lock();
        Self::check_room(&jobs)?;
        if jobs.len() >= MAX_REMEMBERED
            && let Some(oldest) = jobs.iter().rposition(|it| !it.is_running())
        {
            jobs.remove(oldest);
        }
        jobs.push_front(handle);
        Ok(())
    }

    fn find(&self, id: &str) -> Answer<Arc<Handle>> {
        let found = self
            .0
            .lock()
            .iter()
            .find(|it| it.job.lock().id == id)
            .cloned();
        found.ok_or_else(|| Problem::not_found(format!("this sidecar knows no job `{id}`")))
    }
}

impl Job {
    fn new(kind: JobKind, mut select: Selection, order: &Replay) -> Self {
        // A key is row data, and the read-only token sees jobs.
        select.key = None;
        Self {
            id: uuid::Uuid::new_v4().simple().to_string(),
            kind,
            state: JobState::Running,
            select,
            dry_run: order.is_dry_run,
            by: order.by.clone(),
            started_at: Time::now(),
            ended_at: None,
            error: None,
            warnings: Vec::new(),
            progress: Progress::default(),
        }
    }
}

fn start(backend: Arc<Backend>, job: Job, order: Replay) -> Answer<Response> {
    let handle = Arc::new(Handle {
        job: Mutex::new(job.clone()),
        cancel: backend.sidecar.draining.child_token(),
    });
    backend.jobs.add(handle.clone())?;
    backend.sidecar.tasks.clone().spawn(async move {
        let outcome = handle.run(&backend, &order).await;
        // Whoever sees the job end then sees counts that agree with it.
        backend
            .sidecar
            .draining
            .run_until_cancelled(backend.recount())
            .await;
        let mut job = handle.job.lock();
        job.state = *outcome.as_ref().unwrap_or(&JobState::Failed);
        job.error = outcome.err().map(|problem| problem.detail);
        job.ended_at = Some(Time::now());
        let Progress {
            replayed,
            discarded,
            ..
        } = job.progress;
        tracing::info!(
            job = job.id,
            by = job.by,
            job.dry_run,
            replayed,
            discarded,
            error = job.error,
            "a job ended"
        );
    });
    let location = [(header::LOCATION, format!("/v1/jobs/{}", job.id))];
    Ok((StatusCode::ACCEPTED, location, Json(job)).into_response())
}

impl Handle {
    fn is_running(&self) -> bool {
        self.job.lock().state == JobState::Running
    }

    async fn run(&self, backend: &Backend, order: &Replay) -> Answer<JobState> {
        let dead_letters = DeadLetters::connect(&backend.services).await?;
        let (sender, mut progress) = watch::channel(replay::Progress::default());
        let running = async {
            let outcome = order.run(&dead_letters, &sender, &self.cancel).await;
            drop(sender);
            outcome
        };
        let reporting = async {
            while progress.changed().await.is_ok() {
                let mut job = self.job.lock();
                job.progress = Progress::of(job.kind, &progress.borrow());
            }
        };
        tokio::join!(running, reporting).0?;
        Ok(match progress.borrow().stopped {
            true => JobState::Cancelled,
            false => JobState::Done,
        })
    }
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
    start(
        backend,
        Job::new(JobKind::Replay, order.select, &replay),
        replay,
    )
}

/// Approve changes, and start to release their topic in order
///
/// Its dead letters are replayed first, and only then do new events pass. A release that was cut
/// short is finished by starting it again.
#[utoipa::path(post, path = "/releases", responses((status = ACCEPTED, body = Job, headers(("Location" = String)))))]
pub async fn start_release(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Json(order): Json<ReleaseOrder>,
) -> Answer<Response> {
    backend.services.state.refresh().await?;
    let changes = Changes::of(&backend.services);
    let topic = changes.topic_of(&order.changes)?;
    let topic = topic.ok_or_else(|| Problem::invalid("`changes` must name at least one change"))?;
    check_agreement(&backend.services).await?;
    Jobs::check_room(&backend.jobs.0.lock())?;
    let approving = changes.approve_all(&order.changes, &caller.name, Opens::AfterBacklog);
    let (approvals, outcome) = approving.await;
    outcome?;
    tracing::info!(topic, by = caller.name, "a release began");
    let release = Replay::release(&topic, &caller.name);
    let mut select = Selection::default();
    select.topic = Some(topic);
    let job = Job {
        warnings: approvals.into_iter().flat_map(|it| it.warnings).collect(),
        ..Job::new(JobKind::Release, select, &release)
    };
    start(backend, job, release)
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
    start(
        backend,
        Job::new(JobKind::Discard, order.select, &discard),
        discard,
    )
}

/// List this sidecar's last hundred jobs, newest first
#[utoipa::path(get, path = "/jobs", responses((status = OK, body = JobList)))]
pub async fn list_jobs(Ready(backend): Ready) -> Json<JobList> {
    let jobs = backend
        .jobs
        .0
        .lock()
        .iter()
        .map(|it| it.job.lock().clone())
        .collect();
    Json(JobList { jobs })
}

/// Read a job's progress
#[utoipa::path(get, path = "/jobs/{id}", responses((status = OK, body = Job)))]
pub async fn get_job(Ready(backend): Ready, Path(id): Path<String>) -> Answer<Json<Job>> {
    Ok(Json(backend.jobs.find(&id)?.job.lock().clone()))
}

/// Ask a job to stop
///
/// What it has committed stays, and the rest goes on waiting.
#[utoipa::path(post, path = "/jobs/{id}/cancel", responses((status = OK, body = Job)))]
pub async fn cancel_job(Ready(backend): Ready, Path(id): Path<String>) -> Answer<Json<Job>> {
    let handle = backend.jobs.find(&id)?;
    handle.cancel.cancel();
    Ok(Json(handle.job.lock().clone()))
}
