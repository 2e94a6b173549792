//! What a job leaves in the state topic: its reports, and its line in the audit trail.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Progress, Replay, ReplayError};
use crate::clock::now_ms;
use crate::format::state::acts::{Act, Action, JobState, JobStep};
use crate::format::state::jobs::{JobKind, JobRecord, LeftLetters, Selected, Tally};
use crate::ops::audit;
use crate::ops::dead_letters::DeadLetters;
use crate::services::JudgeError;
use crate::state::{State, StateError};
use crate::text::printable;

const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// These keep a report within a record.
const MAX_NAMES: usize = 500;
const MAX_LEFT: usize = 100;

impl Replay {
    /// A job that has not begun.
    pub fn job(&self) -> JobRecord {
        let filter = &self.filter;
        let mut ids = Vec::from_iter(filter.ids.iter().take(MAX_NAMES).map(|it| it.to_string()));
        ids.sort();
        JobRecord {
            id: Uuid::new_v4().simple().to_string(),
            kind: match (&self.discard_because, self.is_release) {
                (Some(_), _) => JobKind::Discard,
                (None, true) => JobKind::Release,
                (None, false) => JobKind::Replay,
            },
            state: JobState::Running,
            is_command: false,
            is_dry_run: self.is_dry_run,
            is_forced: self.force,
            is_correction: self.corrections.is_some(),
            by: printable(&self.by, 200),
            why: (self.discard_because.as_deref()).map(|why| printable(why, 2000)),
            select: Selected {
                topics: (filter.topics.iter().take(MAX_NAMES))
                    .map(|it| printable(&it.to_string(), 249))
                    .collect(),
                rule: filter.rule.clone(),
                change: filter.change.as_deref().map(|it| printable(it, 64)),
                has_key: filter.key.is_some(),
                since_ms: filter.since_ms,
                until_ms: filter.until_ms,
                ids,
                bound: filter.bound.as_ref().map(ToString::to_string),
            },
            started_ms: now_ms(),
            ended_ms: None,
            error: None,
            warnings: Vec::new(),
            topics: Vec::new(),
            changes: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// Begins a command's job, and carries it out.
    pub async fn run(
        &self,
        dead_letters: &DeadLetters<'_>,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
    ) -> Result<(), ReplayError> {
        let (state, mut job) = (&dead_letters.services.state, self.job());
        job.is_command = true;
        begin(state, &job).await.map_err(JudgeError::from)?;
        let outcome = self.carry_out(&job, dead_letters, progress, cancel).await;
        let error = outcome.as_ref().err().map(ToString::to_string);
        let ended = progress.borrow().ended(&job, error);
        end(state, &ended).await;
        outcome
    }

    /// Reports to `progress`, which should start at its default. Once cancelled, it commits the
    /// transaction that it is in and returns. To drop the future instead is to kill the job.
    pub async fn carry_out(
        &self,
        job: &JobRecord,
        dead_letters: &DeadLetters<'_>,
        progress: &watch::Sender<Progress>,
        cancel: &CancellationToken,
    ) -> Result<(), ReplayError> {
        let state = &dead_letters.services.state;
        let reporting = async {
            loop {
                sleep(REPORT_INTERVAL).await;
                let report = progress.borrow().report(job);
                // The next one makes up for it.
                let _ = state.report_job(&report).await;
                if state.job_cancelled_by(&job.id).is_some() {
                    cancel.cancel();
                }
            }
        };
        tokio::select! {
            biased;
            outcome = self.resolve(&job.id, dead_letters, progress, cancel) => outcome,
            never = reporting, if !self.is_dry_run => never,
        }
    }
}

/// Must succeed before a job resolves anything, so that even a killed one has its line.
pub async fn begin(state: &State, job: &JobRecord) -> Result<(), StateError> {
    match job.is_dry_run {
        true => Ok(()),
        false => write(state, job).await,
    }
}

/// What the job did stands whether or not this can be written.
pub async fn end(state: &State, job: &JobRecord) {
    if job.is_dry_run {
        return;
    }
    let ending = async {
        write(state, job).await?;
        state.forget_old_jobs().await
    };
    if let Err(error) = ending.await {
        tracing::warn!(%error, job = job.id, "cannot record the end of a job");
    }
}

async fn write(state: &State, job: &JobRecord) -> Result<(), StateError> {
    audit::record(state, act(job, state.job_cancelled_by(&job.id))).await?;
    state.report_job(job).await
}

fn act(job: &JobRecord, cancelled_by: Option<String>) -> Act {
    let (action, events) = match job.kind {
        JobKind::Discard => (Action::DeadLettersDiscarded, job.tally.discarded),
        JobKind::Replay | JobKind::Release => (Action::DeadLettersReplayed, job.tally.replayed),
    };
    let mut changes = job.changes.clone();
    changes.extend((job.select.change.clone()).filter(|it| !job.changes.contains(it)));
    Act {
        topic: match &job.select.topics[..] {
            [only] => Some(only.clone()),
            _ => None,
        },
        topics: job.topics.clone(),
        changes,
        what: Some(in_words(job, cancelled_by)).filter(|it| !it.is_empty()),
        events: Some(events),
        why: job.why.clone(),
        job: Some(JobStep {
            id: job.id.clone(),
            state: job.state,
        }),
        ..Act::new(action, &job.by)
    }
}

/// What a line's action and count leave unsaid.
fn in_words(job: &JobRecord, cancelled_by: Option<String>) -> String {
    let (tally, mut words) = (&job.tally, Vec::new());
    words.extend(job.is_correction.then(|| "corrected".to_owned()));
    words.extend(job.is_forced.then(|| "forced".to_owned()));
    words.extend((job.select.rule.as_ref()).map(|rule| format!("of the rule `{rule}`")));
    words.extend(job.select.has_key.then(|| "of one key".to_owned()));
    if let [id] = &job.select.ids[..] {
        words.push(format!("dead letter {id}"));
    }
    if job.kind == JobKind::Discard && tally.replayed > 0 {
        words.push(format!("{} replayed from the queue", tally.replayed));
    }
    words.extend((tally.skipped > 0).then(|| format!("{} skipped", tally.skipped)));
    if !tally.left.is_empty() {
        let mut causes = Vec::from_iter(tally.left.iter().map(|it| &*it.cause));
        causes.sort_unstable();
        causes.dedup();
        let (count, causes) = (tally.left_count, causes.join(", "));
        words.push(format!("{count} left waiting ({causes})"));
    }
    let cancelled_by = cancelled_by.filter(|_| job.state == JobState::Cancelled);
    words.extend(cancelled_by.map(|by| format!("cancelled by {by}")));
    words.extend(job.error.clone());
    words.join("; ")
}

impl Progress {
    /// The job as it stands.
    pub fn report(&self, job: &JobRecord) -> JobRecord {
        let skipped = self.repeated + self.aborted + self.outranked + self.resolved_elsewhere;
        let mut room_for_ids = MAX_NAMES;
        let left = self.left.iter().take(MAX_LEFT).map(|left| {
            let has_ids = left.ids.len() as u64 == left.count && left.ids.len() <= room_for_ids;
            let ids = Vec::from_iter(left.ids.iter().filter(|_| has_ids).map(|it| it.to_string()));
            room_for_ids -= ids.len();
            LeftLetters {
                topic: left.topic.clone(),
                cause: left.cause.to_owned(),
                count: left.count,
                reason: left.reason.clone(),
                ids,
            }
        });
        let mut tally = Tally {
            total: self.total,
            done: self.done(),
            replayed: self.replayed,
            rewritten: self.rewritten,
            discarded: self.discarded,
            skipped,
            outranked: self.outranked,
            left_count: self.left.iter().map(|it| it.count).sum(),
            left: left.collect(),
            released: self.released.iter().take(MAX_NAMES).cloned().collect(),
        };
        // A discard's counts leave out the repeats that it resolves along the way.
        if job.kind == JobKind::Discard {
            tally.done -= skipped;
            (tally.total, tally.skipped, tally.outranked) = (tally.done, 0, 0);
        }
        JobRecord {
            topics: self.topics.iter().take(MAX_NAMES).cloned().collect(),
            changes: self.changes.iter().take(MAX_NAMES).cloned().collect(),
            tally,
            ..job.clone()
        }
    }

    pub fn ended(&self, job: &JobRecord, error: Option<String>) -> JobRecord {
        JobRecord {
            state: match (&error, self.stopped) {
                (Some(_), _) => JobState::Failed,
                (None, true) => JobState::Cancelled,
                (None, false) => JobState::Done,
            },
            ended_ms: Some(now_ms()),
            error: error.map(|it| printable(&it, 1000)),
            ..self.report(job)
        }
    }
}
