//! A job as the API gives it: what it did, the way on, and whether its result still holds.

use serde::Serialize;
use utoipa::ToSchema;
use wildmatch::WildMatch;

use super::selection::Selection;
use crate::clock::Time;
use crate::format::state::acts::JobState;
use crate::format::state::jobs::{JobKind, JobRecord, LeftLetters, Tally};
use crate::ops::dead_letters::Group;
use crate::ops::replay::{Remedy, way_on};

const INTERRUPTED: &str = "the job has stopped reporting, so its process was killed or cannot \
                           reach Kafka. What it had committed stands; start it again to finish it";

#[derive(Serialize, ToSchema)]
pub struct Job {
    id: String,
    kind: JobKind,
    state: JobState,
    /// As given, but without the key. Several topics of a command have commas between them.
    select: Selection,
    /// Whether `select` had a key, which is row data.
    has_key: bool,
    dry_run: bool,
    forced: bool,
    corrected: bool,
    from_command: bool,
    by: String,
    why: Option<String>,
    /// Those of the letters that it took.
    topics: Vec<String>,
    started_at: Time,
    ended_at: Option<Time>,
    error: Option<String>,
    /// What a release's approvals have to say.
    warnings: Vec<String>,
    progress: Progress,
    /// Null while nothing has happened on its topics since it ended.
    outdated: Option<Outdated>,
}

#[derive(Serialize, ToSchema)]
pub struct JobList {
    pub jobs: Vec<Job>,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outdated {
    LaterJob,
    NewDeadLetters,
}

#[derive(Serialize, ToSchema)]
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
    /// Of `skipped`, those that a truncate came after.
    outranked: u64,
    /// How many letters still wait.
    left_count: u64,
    /// Those letters by topic and cause, in up to a hundred groups.
    left: Vec<Left>,
    /// The topics that were opened once their backlog was drained, in whole or in part.
    released: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Left {
    topic: String,
    /// A rule, or what else kept them.
    cause: String,
    count: u64,
    /// The first one's.
    reason: String,
    /// What to do about them.
    way_on: &'static str,
    /// The same, with the most advisable first.
    actions: Vec<Remedy>,
    /// All of theirs, or none if there are too many.
    ids: Vec<String>,
}

impl From<LeftLetters> for Left {
    fn from(left: LeftLetters) -> Self {
        let (way_on, actions) = way_on(&left.cause);
        Self {
            topic: left.topic,
            cause: left.cause,
            count: left.count,
            reason: left.reason,
            way_on,
            actions: actions.to_vec(),
            ids: left.ids,
        }
    }
}

impl From<Tally> for Progress {
    fn from(tally: Tally) -> Self {
        Self {
            total: tally.total,
            done: tally.done,
            replayed: tally.replayed,
            rewritten: tally.rewritten,
            discarded: tally.discarded,
            skipped: tally.skipped,
            outranked: tally.outranked,
            left_count: tally.left_count,
            left: tally.left.into_iter().map(Left::from).collect(),
            released: tally.released,
        }
    }
}

impl Job {
    /// `all` jobs and the `waiting` letters tell whether it is outdated.
    pub fn new(job: JobRecord, all: &[JobRecord], waiting: &[Group]) -> Self {
        let is_interrupted = job.state == JobState::Interrupted;
        Self {
            outdated: outdated(&job, all, waiting),
            id: job.id,
            kind: job.kind,
            state: job.state,
            has_key: job.select.has_key,
            select: job.select.into(),
            dry_run: job.is_dry_run,
            forced: job.is_forced,
            corrected: job.is_correction,
            from_command: job.is_command,
            by: job.by,
            why: job.why,
            topics: job.topics,
            started_at: Time(job.started_ms),
            ended_at: job.ended_ms.map(Time),
            error: job.error.or(is_interrupted.then(|| INTERRUPTED.into())),
            warnings: job.warnings,
            progress: job.tally.into(),
        }
    }
}

pub fn is_of_topic(job: &JobRecord, topic: &str) -> bool {
    let matches = |pattern: &String| WildMatch::new(pattern).matches(topic);
    job.topics.iter().any(|it| it == topic) || job.select.topics.iter().any(matches)
}

fn outdated(job: &JobRecord, all: &[JobRecord], waiting: &[Group]) -> Option<Outdated> {
    let ended_ms = job.ended_ms?;
    // One that named no topic and took no letter has spoken of all topics.
    let is_of_all = job.topics.is_empty() && job.select.topics.is_empty();
    let concerns = |topic: &String| is_of_all || is_of_topic(job, topic);
    let is_later = |it: &JobRecord| {
        let is_after = it.ended_ms.is_none_or(|ms| ms > ended_ms);
        is_after && !it.is_dry_run && it.topics.iter().any(concerns)
    };
    let is_new = |it: &Group| it.last_ms > ended_ms && concerns(&it.topic);
    let later_job = all.iter().any(is_later).then_some(Outdated::LaterJob);
    later_job.or(waiting
        .iter()
        .any(is_new)
        .then_some(Outdated::NewDeadLetters))
}
