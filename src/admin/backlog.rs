//! How many dead letters wait, for a console that asks every few seconds.
//!
//! Counting reads the whole dead-letter topic. So it is done only when someone asks, only if a
//! topic has moved since, and for at most a fifth of the time; in between, the last count is
//! served.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Backend;
use super::problem::Answer;
use crate::clock::Time;
use crate::ops::dead_letters::{DeadLetters, Filter, Group, Letters, Status};
use crate::services::Services;

const REST_PER_WORK: u32 = 4;
/// How long a request waits for a new count before it makes do with the last.
const NEW_COUNT_WAIT: Duration = Duration::from_millis(700);

#[derive(Default)]
pub struct Count {
    pub groups: Vec<Group>,
    /// `None` until the first count has ended.
    pub at: Option<Time>,
    /// The offsets that the state topic and each dead-letter partition had.
    offsets: Vec<Range<i64>>,
}

#[derive(Default)]
pub struct Backlog {
    /// The last count, and why the one after it failed.
    latest: Mutex<(Arc<Count>, Option<String>)>,
    rest_until: Mutex<Option<Instant>>,
    /// Held by whoever counts.
    counting: Arc<tokio::sync::Mutex<()>>,
}

impl Backend {
    pub(super) async fn backlog(self: &Arc<Self>) -> (Arc<Count>, Option<String>) {
        let is_rested = (self.backlog.rest_until.lock()).is_none_or(|it| it <= Instant::now());
        if is_rested && let Ok(turn) = self.backlog.counting.clone().try_lock_owned() {
            let backend = self.clone();
            let counting = tokio::spawn(async move {
                backend.recount_in_turn().await;
                drop(turn);
            });
            // The count goes on either way.
            let _ = timeout(NEW_COUNT_WAIT, counting).await;
        }
        self.backlog.latest.lock().clone()
    }

    /// Counts now, since the last count is known to be wrong.
    pub(super) async fn recount(&self) {
        let _turn = self.backlog.counting.lock().await;
        self.recount_in_turn().await;
    }

    async fn recount_in_turn(&self) {
        let began = Instant::now();
        match self.count().await {
            Ok(count) => *self.backlog.latest.lock() = (count, None),
            Err(problem) => self.backlog.latest.lock().1 = Some(problem.detail),
        }
        *self.backlog.rest_until.lock() = Some(Instant::now() + began.elapsed() * REST_PER_WORK);
    }

    async fn count(&self) -> Answer<Arc<Count>> {
        let (at, offsets) = (Some(Time::now()), self.offsets().await?);
        let last = self.backlog.latest.lock().0.clone();
        if last.offsets == offsets {
            return Ok(last);
        }
        let (dead_letters, all) = (
            DeadLetters::connect(&self.services).await?,
            Filter::default(),
        );
        let groups = Letters::count(&dead_letters, &all, Status::Waiting)
            .await?
            .groups;
        Ok(Arc::new(Count {
            groups,
            at,
            offsets,
        }))
    }

    async fn offsets(&self) -> Answer<Vec<Range<i64>>> {
        let Services {
            cluster,
            state_topic,
            dead_letter_topic,
            ..
        } = &*self.services;
        let mut offsets = vec![cluster.offsets(state_topic, 0).await?];
        for partition in 0..cluster.partitions(dead_letter_topic).await?.unwrap_or(0) {
            offsets.push(cluster.offsets(dead_letter_topic, partition).await?);
        }
        Ok(offsets)
    }
}
