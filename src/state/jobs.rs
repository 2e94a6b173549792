//! The latest jobs of all sidecars and commands.
//!
//! A job reports while it runs. One that has fallen silent counts as interrupted.

use std::collections::HashMap;
use std::time::Duration;

use super::{State, StateError};
use crate::clock::now_ms;
use crate::format::state::acts::JobState;
use crate::format::state::jobs::{JobCancelled, JobRecord};
use crate::format::state::{Kind, kind_of};

const INTERRUPTED_AFTER: Duration = Duration::from_secs(15);
/// Of the admin's and of commands each, so that a command on a schedule pushes out only its like.
const MAX_REMEMBERED: usize = 100;

#[derive(Default)]
pub struct Jobs {
    /// By id, with when each was reported.
    reports: HashMap<String, (i64, JobRecord)>,
    /// By a job's id, who asked for it to stop.
    cancelled: HashMap<String, String>,
}

impl Jobs {
    /// False for a record of another kind. One that cannot be read counts as a tombstone.
    pub(super) fn apply(&mut self, at_ms: i64, key: &[u8], value: Option<&[u8]>) -> bool {
        let kind = kind_of(key);
        let id = || String::from_utf8_lossy(key.get(kind.len() + 1..).unwrap_or_default());
        match kind {
            JobRecord::KIND => {
                self.reports.remove(&*id());
                let job = value.and_then(|it| JobRecord::decode(it).ok());
                let job = job.filter(|it| it.id == id());
                (self.reports).extend(job.map(|it| (it.id.clone(), (at_ms, it))));
            }
            JobCancelled::KIND => {
                self.cancelled.remove(&*id());
                let asked = value.and_then(|it| JobCancelled::decode(it).ok());
                (self.cancelled).extend(asked.map(|it| (id().into_owned(), it.by)));
            }
            _ => return false,
        }
        true
    }

    fn get(&self, id: &str, now_ms: i64) -> Option<JobRecord> {
        let (at_ms, mut job) = self.reports.get(id)?.clone();
        let is_silent = now_ms.saturating_sub(at_ms) > INTERRUPTED_AFTER.as_millis() as i64;
        if job.state == JobState::Running && is_silent {
            (job.state, job.ended_ms) = (JobState::Interrupted, Some(at_ms));
        }
        Some(job)
    }

    /// Newest first.
    fn all(&self, now_ms: i64) -> Vec<JobRecord> {
        let mut all = Vec::from_iter(self.reports.keys().filter_map(|id| self.get(id, now_ms)));
        all.sort_by(|a, b| (b.started_ms, &b.id).cmp(&(a.started_ms, &a.id)));
        all
    }

    /// The keys of the records that are done with.
    fn outdated_keys(&self, now_ms: i64) -> Vec<Vec<u8>> {
        let (running, ended): (Vec<_>, Vec<_>) =
            (self.all(now_ms).into_iter()).partition(|it| it.state == JobState::Running);
        let oldest = [false, true].into_iter().flat_map(|is_command| {
            let like = ended.iter().filter(move |it| it.is_command == is_command);
            like.skip(MAX_REMEMBERED).map(|it| JobRecord::key(&it.id))
        });
        let answered = (self.cancelled.keys()).filter(|id| running.iter().all(|it| it.id != **id));
        oldest
            .chain(answered.map(|id| JobCancelled::key(id)))
            .collect()
    }
}

impl State {
    pub fn job(&self, id: &str) -> Option<JobRecord> {
        self.fold.jobs.read().get(id, now_ms())
    }

    /// Newest first.
    pub fn jobs(&self) -> Vec<JobRecord> {
        self.fold.jobs.read().all(now_ms())
    }

    pub async fn report_job(&self, job: &JobRecord) -> Result<(), StateError> {
        self.put(&JobRecord::key(&job.id), Some(&job.encode().value))
            .await
    }

    pub async fn forget_old_jobs(&self) -> Result<(), StateError> {
        let keys = self.fold.jobs.read().outdated_keys(now_ms());
        for key in keys {
            self.put(&key, None).await?;
        }
        Ok(())
    }

    pub async fn cancel_job(&self, id: &str, by: &str) -> Result<(), StateError> {
        let asked = JobCancelled { by: by.to_owned() }.encode();
        self.put(&JobCancelled::key(id), Some(&asked.value)).await
    }

    pub fn job_cancelled_by(&self, id: &str) -> Option<String> {
        self.fold.jobs.read().cancelled.get(id).cloned()
    }
}
