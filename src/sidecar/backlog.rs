//! How many dead letters wait, for the API, the metrics and the messages.
//!
//! Counting reads the whole dead-letter topic. So it is done only when someone asks, only if a
//! topic has moved since, and for a small part of the time; in between, the last count is served.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use crate::clock::Time;
use crate::metrics::WaitingLetters;
use crate::ops::dead_letters::{DeadLetters, Filter, Group, Letters, Status};
use crate::services::Services;
use crate::text::printable;

/// The pause after a count, as a multiple of the time that it took.
const REST_PER_WORK: u32 = 4;
/// Scrapes never end, so their pause is longer by this multiple of the time past the first second.
const SCRAPES_REST_PER_WORK: u32 = 50;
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
    /// When the last count was last found to be true.
    confirmed: Mutex<Option<Time>>,
    /// When the last count ended, and how long it took.
    last_work: Mutex<Option<(Instant, Duration)>>,
    /// Held by whoever counts.
    counting: Arc<tokio::sync::Mutex<()>>,
}

impl Backlog {
    /// For a console that asks every few seconds. Gives the last count, and why the one after it
    /// failed.
    pub async fn for_api(
        self: &Arc<Self>,
        services: &Arc<Services>,
    ) -> (Arc<Count>, Option<String>) {
        if let Some(counting) = self.begin_after(|work| work * REST_PER_WORK, services) {
            // The count goes on either way.
            let _ = timeout(NEW_COUNT_WAIT, counting).await;
        }
        self.latest.lock().clone()
    }

    /// Gives the last count at once, if there is one, and begins the one that a later scrape gets.
    pub fn for_scrape(self: &Arc<Self>, services: &Arc<Services>) -> Option<WaitingLetters> {
        let rest = |work: Duration| {
            work * REST_PER_WORK
                + work.saturating_sub(Duration::from_secs(1)) * SCRAPES_REST_PER_WORK
        };
        self.begin_after(rest, services);
        let (confirmed, count) = ((*self.confirmed.lock())?, self.latest.lock().0.clone());
        let groups = count
            .groups
            .iter()
            .map(|it| (it.topic.clone(), it.count, it.first_ms));
        Some(WaitingLetters {
            counted_ms: confirmed.0,
            groups: groups.collect(),
        })
    }

    /// A count that begins after this is called.
    pub async fn recount(&self, services: &Services) -> Result<Arc<Count>, String> {
        let _turn = self.counting.lock().await;
        self.recount_in_turn(services).await
    }

    /// `None` if a count runs, or the last one's rest is not over.
    fn begin_after(
        self: &Arc<Self>,
        rest: impl Fn(Duration) -> Duration,
        services: &Arc<Services>,
    ) -> Option<JoinHandle<()>> {
        if (self.last_work.lock()).is_some_and(|(ended, work)| ended.elapsed() < rest(work)) {
            return None;
        }
        let turn = self.counting.clone().try_lock_owned().ok()?;
        let (backlog, services) = (self.clone(), services.clone());
        Some(tokio::spawn(async move {
            // A failure is kept with the last count.
            let _ = backlog.recount_in_turn(&services).await;
            drop(turn);
        }))
    }

    async fn recount_in_turn(&self, services: &Services) -> Result<Arc<Count>, String> {
        let (began, at) = (Instant::now(), Time::now());
        let counted = self.count(services).await;
        let counted = counted.map_err(|error| printable(&format!("{error:#}"), 1000));
        match &counted {
            Ok(count) => {
                *self.latest.lock() = (count.clone(), None);
                *self.confirmed.lock() = Some(at);
            }
            Err(error) => {
                tracing::warn!(error, "cannot count the waiting dead letters");
                self.latest.lock().1 = Some(error.clone());
            }
        }
        // An outage is no work, and must not put off the count that follows it.
        let work = counted.as_ref().map_or(Duration::ZERO, |_| began.elapsed());
        *self.last_work.lock() = Some((Instant::now(), work));
        counted
    }

    async fn count(&self, services: &Services) -> anyhow::Result<Arc<Count>> {
        let (at, offsets) = (Some(Time::now()), offsets(services).await?);
        let last = self.latest.lock().0.clone();
        if last.offsets == offsets {
            return Ok(last);
        }
        let (dead_letters, all) = (DeadLetters::connect(services).await?, Filter::default());
        let groups = Letters::count(&dead_letters, &all, Status::Waiting)
            .await?
            .groups;
        Ok(Arc::new(Count {
            groups,
            at,
            offsets,
        }))
    }
}

async fn offsets(services: &Services) -> anyhow::Result<Vec<Range<i64>>> {
    let (cluster, letters) = (&services.cluster, &services.dead_letter_topic);
    let mut marks = cluster.offsets(&services.state_topic, 0).await?;
    // Looking at the console makes the sidecars write, and their records resolve no letter. In this
    // order, one that comes meanwhile can only lower the end, which causes a count too many.
    services.state.refresh().await?;
    marks.end -= services.state.sidecars().records_read;
    let mut offsets = vec![marks];
    for partition in 0..cluster.partitions(letters).await?.unwrap_or(0) {
        offsets.push(cluster.offsets(letters, partition).await?);
    }
    Ok(offsets)
}
