//! The end of an ordered release: drain until little is left, pause the topic, drain the rest, and
//! open it. Opening is the decision of each change that was approved after its backlog, and the end
//! of the hold on each partition where no letter is left.
//!
//! A step that is cut short leaves the topic as it was: sidecars end a pause by themselves.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::{Job, Left, ReplayError};
use crate::format::state::Kind;
use crate::format::state::holds::{Drained, Pause, Resume};
use crate::services::JudgeError;
use crate::state::State;
use crate::state::holds::{Holds, MAX_PAUSE};

/// What arrives during a pass this short can be drained within a pause.
const SHORT_PASS: Duration = Duration::from_secs(1);
/// How long a pause waits for a sidecar that may be dead.
const REPORT_WAIT: Duration = Duration::from_millis(1500);
/// The topic is opened only with this much of the pause to spare, for writing the decisions.
const OPENING_TIME: Duration = Duration::from_millis(500);
/// How long producers run freely between two pauses.
const BETWEEN_PAUSES: Duration = Duration::from_secs(2);
/// Between passes that have nothing to do but wait.
const PASS_INTERVAL: Duration = Duration::from_millis(50);
/// For pauses that fail. It outlasts the transactions of Kafka Connect at their usual longest.
const GIVE_UP_AFTER: Duration = Duration::from_secs(180);

const NOT_RELEASED: &str = "its dead letters kept arriving faster than they were replayed, or a \
                            producer's transaction stayed open, so it is still held; run this \
                            again when fewer events arrive";

/// What a release would open on one topic.
struct Opening {
    changes: Vec<String>,
    partitions: Vec<i32>,
}

impl<'a> Job<'a> {
    fn state(&self) -> &'a State {
        &self.dead_letters.services.state
    }

    /// Opens each topic that can be. Returns whether there was any.
    pub(super) async fn release_all(&mut self) -> Result<bool, ReplayError> {
        let state = self.state();
        state.refresh().await.map_err(JudgeError::from)?;
        let mut topics = BTreeSet::new();
        topics.extend(state.holds().topics().map(|(topic, _)| topic.to_owned()));
        topics.extend(state.baselines().releasing_topics().map(str::to_owned));

        let mut has_released = false;
        for topic in topics {
            if self.options.filter.admits_topic(&topic) && self.opening(&topic).is_some() {
                has_released |= self.release(&topic).await?;
            }
        }
        Ok(has_released)
    }

    fn opening(&mut self, topic: &str) -> Option<Opening> {
        let state = self.state();
        let baselines = state.baselines().of(topic);
        let backlog = self.backlog(topic);
        let changes = backlog.changes_to_open(&baselines);
        let partitions = backlog.partitions_to_open(&state.holds().of(topic).partitions);
        let is_any = !backlog.is_given_up && changes.len() + partitions.len() > 0;
        is_any.then_some(Opening {
            changes,
            partitions,
        })
    }

    async fn release(&mut self, topic: &str) -> Result<bool, ReplayError> {
        let (mut first_pause, mut next_pause) = (None, Instant::now());
        loop {
            self.drain_until_little_is_left(next_pause).await?;
            if self.cancel.is_cancelled() || self.opening(topic).is_none() {
                return Ok(false);
            }
            if first_pause.get_or_insert_with(Instant::now).elapsed() > GIVE_UP_AFTER {
                self.backlog(topic).is_given_up = true;
                let left = Left::whole_topic(topic, "not-released", NOT_RELEASED);
                self.progress.send_modify(|it| it.left.push(left));
                return Ok(false);
            }
            if self.pause_and_open(topic).await? {
                self.progress.send_modify(|it| it.release(topic));
                return Ok(true);
            }
            next_pause = Instant::now() + BETWEEN_PAUSES;
        }
    }

    /// Also ends when the passes stop getting shorter, since only a pause can help then.
    async fn drain_until_little_is_left(&mut self, not_before: Instant) -> Result<(), ReplayError> {
        let mut previous = usize::MAX;
        while !self.cancel.is_cancelled() {
            let began = Instant::now();
            let count = self.pass().await?;
            if began.elapsed() < SHORT_PASS || count >= previous - previous / 8 {
                if began >= not_before {
                    break;
                }
                sleep(PASS_INTERVAL).await;
            }
            previous = count;
        }
        Ok(())
    }

    /// False if the pause ran out first, or a sidecar wrote a letter behind its back.
    async fn pause_and_open(&mut self, topic: &str) -> Result<bool, ReplayError> {
        let (state, id) = (self.state(), Uuid::new_v4().to_string());
        // No sidecar can have read the record before this, so none has an earlier deadline.
        let deadline = Instant::now() + MAX_PAUSE - OPENING_TIME;
        let pause = Pause {
            id: id.clone(),
            topic: topic.to_owned(),
        };
        append(state, pause).await?;
        let sidecars = state.running_sidecars();
        let have_reported = |holds: &Holds| {
            holds.of(topic).pause(&id).is_none_or(|pause| {
                (sidecars.iter()).all(|sidecar| pause.reported.contains(sidecar))
            })
        };
        // What a sidecar that does not report leaves behind is replayed by rank.
        let _ = timeout(REPORT_WAIT, state.holds_until(have_reported)).await;

        let opened = self.drain_and_decide(topic, &id, deadline).await;
        let drained = opened.as_ref().ok().cloned().flatten();
        let resume = Resume {
            pause: id.clone(),
            topic: topic.to_owned(),
            drained: drained.clone().filter(|it| !it.partitions.is_empty()),
        };
        let resumed = append(state, resume).await;
        opened.and(resumed)?;

        let is_open = drained.is_some_and(|drained| {
            let holds = state.holds();
            (drained.partitions.iter()).all(|it| !holds.of(topic).partitions.contains_key(it))
        });
        if is_open {
            let slow = timeout(MAX_PAUSE, state.holds_until(have_reported));
            self.cancel.run_until_cancelled(slow).await;
        }
        Ok(is_open)
    }

    /// `None` if the backlog is not drained in time. Otherwise its changes are approved.
    async fn drain_and_decide(
        &mut self,
        topic: &str,
        pause: &str,
        deadline: Instant,
    ) -> Result<Option<Drained>, ReplayError> {
        let state = self.state();
        let revision = loop {
            let revision = state.holds().of(topic).revision;
            self.next_round = Instant::now();
            self.pass().await?;
            state.refresh().await.map_err(JudgeError::from)?;
            let has_transactions = self.backlog(topic).has_transactions;
            {
                let all = state.holds();
                let holds = all.of(topic);
                let is_paused = holds.pause(pause).is_some_and(|it| it.is_open);
                if !is_paused || Instant::now() >= deadline || self.cancel.is_cancelled() {
                    return Ok(None);
                }
                if !has_transactions && holds.revision == revision {
                    break revision;
                }
            }
            sleep(PASS_INTERVAL).await;
        };
        let Some(opening) = self.opening(topic) else {
            return Ok(None);
        };
        if !opening.changes.is_empty() {
            self.judge.source.decide(topic, &opening.changes).await?;
        }
        Ok(Some(Drained {
            partitions: opening.partitions,
            revision,
        }))
    }
}

async fn append(state: &State, record: impl Kind) -> Result<(), ReplayError> {
    let record = record.encode();
    let appended = state.append_with_timeout(&record).await;
    Ok(appended.map(drop).map_err(JudgeError::from)?)
}
