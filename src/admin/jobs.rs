//! Jobs, which outlast the request that began them: running, reading and cancelling them.
//!
//! A job runs in one sidecar and reports to the state topic, so any sidecar can tell of it. One that
//! a restart cut short is finished by starting it again, on any sidecar.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use utoipa::IntoParams;

use super::access::Caller;
use super::job_view::{Job, JobList, is_of_topic};
use super::problem::{Answer, Problem};
use super::{Backend, Ready};
use crate::format::state::acts::JobState;
use crate::format::state::jobs::JobRecord;
use crate::ops::dead_letters::DeadLetters;
use crate::ops::replay::{Progress, Replay, record};

const MAX_RUNNING: usize = 2;
const MAX_REMEMBERED: usize = 100;

/// A job of this sidecar, of which it knows more than the last report.
struct Handle {
    job: Mutex<JobRecord>,
    progress: watch::Sender<Progress>,
    cancel: CancellationToken,
}

impl Handle {
    fn now(&self) -> JobRecord {
        let job = self.job.lock();
        match job.state {
            JobState::Running => self.progress.borrow().report(&job),
            _ => job.clone(),
        }
    }
}

pub struct Jobs {
    /// Newest first.
    own: Mutex<VecDeque<Arc<Handle>>>,
    room: Arc<Semaphore>,
}

impl Default for Jobs {
    fn default() -> Self {
        Self {
            own: Mutex::default(),
            room: Arc::new(Semaphore::new(MAX_RUNNING)),
        }
    }
}

impl Jobs {
    /// The right to run one job.
    pub fn reserve(&self) -> Answer<OwnedSemaphorePermit> {
        self.room.clone().try_acquire_owned().map_err(|_| {
            let detail = format!("{MAX_RUNNING} jobs are running; wait for one, or cancel it");
            Problem::new(StatusCode::TOO_MANY_REQUESTS, detail)
        })
    }

    fn add(&self, handle: Arc<Handle>) {
        let mut own = self.own.lock();
        let has_ended = |it: &Arc<Handle>| it.job.lock().state != JobState::Running;
        if own.len() >= MAX_REMEMBERED
            && let Some(oldest) = own.iter().rposition(has_ended)
        {
            own.remove(oldest);
        }
        own.push_front(handle);
    }

    fn find(&self, id: &str) -> Option<Arc<Handle>> {
        let own = self.own.lock();
        own.iter().find(|it| it.job.lock().id == id).cloned()
    }
}

impl Backend {
    pub(super) async fn start_job(
        self: Arc<Self>,
        room: OwnedSemaphorePermit,
        job: JobRecord,
        order: Replay,
    ) -> Answer<Response> {
        record::begin(&self.services.state, &job).await?;
        let handle = Arc::new(Handle {
            job: Mutex::new(job.clone()),
            progress: watch::Sender::default(),
            cancel: self.sidecar.draining.child_token(),
        });
        self.jobs.add(handle.clone());
        self.sidecar.tasks.clone().spawn(async move {
            let ended = self.run_job(&handle, &order).await;
            drop(room);
            *handle.job.lock() = ended;
        });
        let location = [(header::LOCATION, format!("/v1/jobs/{}", job.id))];
        let job = Job::new(job, &[], &[]);
        Ok((StatusCode::ACCEPTED, location, Json(job)).into_response())
    }

    async fn run_job(&self, handle: &Handle, order: &Replay) -> JobRecord {
        let (job, progress, cancel) = (handle.now(), &handle.progress, &handle.cancel);
        let running = async {
            let dead_letters = DeadLetters::connect(&self.services).await?;
            order.carry_out(&job, &dead_letters, progress, cancel).await
        };
        let error = running.await.err().map(|error| error.to_string());
        let job = progress.borrow().ended(&job, error);
        record::end(&self.services.state, &job).await;
        // Whoever sees the job end then sees counts that agree with it.
        let draining = &self.sidecar.draining;
        draining.run_until_cancelled(self.recount()).await;
        tracing::info!(
            job = job.id,
            by = job.by,
            job.dry_run = job.is_dry_run,
            replayed = job.tally.replayed,
            discarded = job.tally.discarded,
            error = job.error,
            "a job ended"
        );
        job
    }

    /// Newest first.
    fn all_jobs(&self) -> Vec<JobRecord> {
        let mut all = Vec::from_iter(self.jobs.own.lock().iter().map(|it| it.now()));
        let mut reported = self.services.state.jobs();
        reported.retain(|job| all.iter().all(|own| own.id != job.id));
        all.extend(reported);
        all.sort_by_key(|job| Reverse(job.started_ms));
        all
    }

    async fn find_job(&self, id: &str) -> Answer<JobRecord> {
        if let Some(own) = self.jobs.find(id) {
            return Ok(own.now());
        }
        self.services.state.refresh().await?;
        self.services.state.job(id).ok_or_else(|| {
            Problem::not_found(format!(
                "there is no job `{id}` among the latest; the audit trail has older ones"
            ))
        })
    }

    async fn show_job(self: &Arc<Self>, job: JobRecord) -> Job {
        if job.state == JobState::Running {
            return Job::new(job, &[], &[]);
        }
        let waiting = self.backlog().await.0;
        Job::new(job, &self.all_jobs(), &waiting.groups)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Listed {
    /// Only jobs that were for this topic, or took letters of it.
    topic: Option<String>,
    /// Whether to add the jobs of the command line.
    commands: Option<bool>,
}

/// List the latest jobs of all sidecars, newest first
#[utoipa::path(get, path = "/jobs", params(Listed), responses((status = OK, body = JobList)))]
pub async fn list_jobs(Ready(backend): Ready, Query(query): Query<Listed>) -> Json<JobList> {
    let (waiting, all) = (backend.backlog().await.0, backend.all_jobs());
    let listed = all.iter().filter(|job| {
        (!job.is_command || query.commands == Some(true))
            && (query.topic.as_ref()).is_none_or(|topic| is_of_topic(job, topic))
    });
    let jobs = listed.map(|job| Job::new(job.clone(), &all, &waiting.groups));
    Json(JobList {
        jobs: jobs.collect(),
    })
}

/// Read a job's progress, or its outcome
#[utoipa::path(get, path = "/jobs/{id}", responses((status = OK, body = Job)))]
pub async fn get_job(Ready(backend): Ready, Path(id): Path<String>) -> Answer<Json<Job>> {
    let job = backend.find_job(&id).await?;
    Ok(Json(backend.show_job(job).await))
}

/// Ask a job to stop
///
/// What it has committed stays, and the rest goes on waiting.
#[utoipa::path(post, path = "/jobs/{id}/cancel", responses((status = OK, body = Job)))]
pub async fn cancel_job(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer<Json<Job>> {
    let job = backend.find_job(&id).await?;
    let noted = match job.state == JobState::Running && !job.is_dry_run {
        true => backend.services.state.cancel_job(&id, &caller.name).await,
        false => Ok(()),
    };
    match backend.jobs.find(&id) {
        // The record then only says who it was.
        Some(own) => own.cancel.cancel(),
        None => noted?,
    }
    Ok(Json(backend.show_job(job).await))
}
