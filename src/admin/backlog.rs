//! How many dead letters wait, for a console that asks every few seconds.
//!
//! Counting reads the whole dead-letter topic. So it is done only when someone asks, only if a topic
//! has moved since, and for at most a fifth of the time; in between, the last count is served.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::error::KafkaResult;
use tokio::time::{Instant, timeout};

use super::problem::{Answer, Problem};
use super::{Backend, Time};
use crate::replay::{Filter, Group, Letters, Status};

const REST_PER_WORK: u32 = 4;
/// How long a request waits for a new count before it makes do with the last.
const PATIENCE: Duration = Duration::from_millis(700);

type Client = AdminClient<DefaultClientContext>;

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
    client: Arc<tokio::sync::Mutex<Option<Arc<Client>>>>,
}

impl Backend {
    pub(super) async fn backlog(self: &Arc<Self>) -> (Arc<Count>, Option<String>) {
        let is_rested = (self.backlog.rest_until.lock()).is_none_or(|it| it <= Instant::now());
        if is_rested && let Ok(mut client) = self.backlog.client.clone().try_lock_owned() {
            let backend = self.clone();
            let counting = tokio::spawn(async move { backend.recount_with(&mut client).await });
            // The count goes on either way.
            let _ = timeout(PATIENCE, counting).await;
        }
        self.backlog.latest.lock().clone()
    }

    /// Counts now, since the last count is known to be wrong.
    pub(super) async fn recount(&self) {
        self.recount_with(&mut *self.backlog.client.lock().await)
            .await;
    }

    async fn recount_with(&self, client: &mut Option<Arc<Client>>) {
        let began = Instant::now();
        match self.count(client).await {
            Ok(count) => *self.backlog.latest.lock() = (count, None),
            Err(problem) => self.backlog.latest.lock().1 = Some(problem.detail),
        }
        *self.backlog.rest_until.lock() = Some(Instant::now() + began.elapsed() * REST_PER_WORK);
    }

    async fn count(&self, client: &mut Option<Arc<Client>>) -> Answer<Arc<Count>> {
        let client = match client {
            Some(client) => client.clone(),
            None => (client.insert(Arc::new(self.proxy.cluster.client_config().create()?))).clone(),
        };
        let (at, offsets) = (Some(Time::now()), self.offsets(client).await?);
        let last = self.backlog.latest.lock().0.clone();
        if last.offsets == offsets {
            return Ok(last);
        }
        let (pipeline, all) = (self.pipeline().await?, Filter::default());
        let letters = Letters::open(&pipeline, &all, Status::Waiting).await?;
        let groups = letters.group().await?.groups;
        Ok(Arc::new(Count {
            groups,
            at,
            offsets,
        }))
    }

    async fn offsets(&self, client: Arc<Client>) -> Answer<Vec<Range<i64>>> {
        let partitions = self
            .proxy
            .cluster
            .partitions(&self.dead_letter_topic)
            .await?;
        let mut wanted = vec![(self.state_topic.clone(), 0)];
        wanted.extend((0..partitions.unwrap_or(0)).map(|it| (self.dead_letter_topic.clone(), it)));
        let ask = move |(topic, partition): (String, i32)| -> KafkaResult<_> {
            let within = Duration::from_secs(15);
            let (start, end) = client.inner().fetch_watermarks(&topic, partition, within)?;
            Ok(start..end)
        };
        let asking = move || wanted.into_iter().map(ask).collect::<KafkaResult<_>>();
        let offsets = tokio::task::spawn_blocking(asking).await;
        Ok(offsets.map_err(Problem::unavailable)??)
    }
}
