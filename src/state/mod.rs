//! The state topic: all that must outlive a sidecar, and how several sidecars agree.
//!
//! Every sidecar folds partition 0 in order, so the lowest offset wins any race. Each claim has a
//! key of its own, which compaction keeps, and its writer acts only on what it has read back.

pub mod catalog;
mod lifts;
mod policies;
mod ports;
mod quarantines;
mod stored;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientConfig, Message};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use self::catalog::Catalog;
pub use self::lifts::{Lift, Lifts, SubjectConfig};
pub use self::policies::Rulebook;
use self::ports::PortOrder;
pub use self::quarantines::{Quarantine, Quarantines};
use self::writer::Writer;
use crate::broker::{Cluster, ClusterError, OwnTopic, Reader, read_from_start};
use crate::budget::Pool;
use crate::gate::{Claim, Ledger};
use crate::policy::{Revision, Stored};

/// The kind of replay's marks, which only replay reads.
pub const RESOLVED_KIND: &str = "resolved";
/// Says that the pipeline has a store for claim checks.
const STORE_KIND: &str = "store";
/// For callers that have no deadline of their own.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("the state topic cannot be written: {0}")]
    Write(#[from] KafkaError),
    #[error("the state topic is unfit: {0}")]
    Unfit(String),
    #[error("a record of the state topic cannot be read back: {0}")]
    Unreadable(String),
    #[error("the end of the state topic cannot be found: {0}")]
    NoEnd(KafkaError),
    #[error("Kafka did not answer about the state topic in time")]
    Slow,
}

/// Waits to hear what [`Fold::apply`] made of its claim.
type Claimant = oneshot::Sender<Result<bool, String>>;

/// The fold of the topic so far.
#[derive(Default)]
struct Fold {
    ledger: RwLock<Ledger>,
    ports: Mutex<PortOrder>,
    catalog: RwLock<Catalog>,
    quarantines: RwLock<Quarantines>,
    lifts: Mutex<Lifts>,
    has_store: Mutex<bool>,
    policies: watch::Sender<Stored>,
    /// Our own claims that have not come back yet, by key.
    awaited: Mutex<HashMap<Vec<u8>, Claimant>>,
    caught_up: watch::Sender<bool>,
    /// The offset of the next record.
    position: watch::Sender<i64>,
}

impl Fold {
    /// False for an edit of the catalog or a policy that came too late.
    fn apply(&self, key: &[u8], timestamp_ms: i64, value: &[u8]) -> anyhow::Result<bool> {
        let key = String::from_utf8_lossy(key);
        match key.split('/').next().unwrap_or_default() {
            catalog::KIND => return Ok(self.catalog.write().apply(value)?),
            Revision::KIND => return Ok(policies::apply(&self.policies, timestamp_ms, value)?),
            ports::KIND => self.ports.lock().apply(value)?,
            quarantines::KIND => self.quarantines.write().open(value)?,
            quarantines::RELEASE_KIND => self.quarantines.write().release(value)?,
            lifts::KIND => self.lifts.lock().apply(timestamp_ms, value)?,
            STORE_KIND => *self.has_store.lock() = true,
            RESOLVED_KIND => {}
            kind => self.ledger.write().apply(kind, timestamp_ms, value)?,
        }
        Ok(true)
    }

    async fn follow(self: Arc<Self>, consumer: Reader) {
        loop {
            match consumer.recv().await {
                Ok(record) => {
                    let (key, timestamp_ms) = (
                        record.key().unwrap_or_default(),
                        record.timestamp().to_millis(),
                    );
                    let applied = self
                        .apply(
                            key,
                            timestamp_ms.unwrap_or_default(),
                            record.payload().unwrap_or_default(),
                        )
                        .map_err(|error| error.to_string());
                    self.position.send_replace(record.offset() + 1);
                    if let Err(cause) = &applied {
                        tracing::error!(
                            offset = record.offset(),
                            cause,
                            "skipped a record of the state topic"
                        );
                    }
                    if let Some(claimant) = self.awaited.lock().remove(key) {
                        // The claimant may have given up; the claim stands all the same.
                        let _ = claimant.send(applied);
                    }
                }
                Err(KafkaError::PartitionEOF(_)) => {
                    // A transaction's marker takes an offset, but is never delivered.
                    let positions = consumer.position().unwrap_or_default();
                    for partition in positions.elements() {
                        let next = partition.offset().to_raw().unwrap_or_default();
                        self.position
                            .send_modify(|position| *position = next.max(*position));
                    }
                    self.caught_up.send_replace(true);
                }
                Err(error) => tracing::warn!(%error, "cannot read the state topic"),
            }
        }
    }
}

/// The ledger after these keys and values, or `None` if any of them cannot be read.
#[cfg(any(test, feature = "internals"))]
pub fn fold_all<'a>(records: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Option<Ledger> {
    let fold = Fold::default();
    let skipped = records.filter(|(key, value)| fold.apply(key, 0, value).is_err());
    let skipped = skipped.count();
    let no_files = crate::policy::Policies::parse(&[], &[]).ok()?;
    no_files.with_stored(&fold.policies.borrow(), false);
    (skipped == 0).then(|| fold.ledger.into_inner())
}

/// Asks for the topic's end, which on the follower's connection would queue behind a fetch.
struct Lookout {
    config: ClientConfig,
    client: Option<Arc<AdminClient<DefaultClientContext>>>,
    /// The fold has all that was written before this.
    fresh_as_of: Instant,
}

pub struct State {
    topic: String,
    pool: Pool,
    fold: Arc<Fold>,
    /// A producer, or why the topic must not be written.
    writer: Mutex<Result<Arc<Writer>, String>>,
    lookout: tokio::sync::Mutex<Lookout>,
    _follower: AbortOnDropHandle<()>,
}

impl State {
    /// Creates the topic if it is missing, and starts to read it.
    pub async fn open(cluster: &Cluster, topic: &str, pool: &Pool) -> Result<Self, ClusterError> {
        cluster.ensure(topic, OwnTopic::State).await?;
        let mut config = cluster.client_config();
        // Only marks are written in transactions, and a killed replay leaves one open.
        config.set("isolation.level", "read_uncommitted");
        if !cluster.has_admin_api() {
            // The embedded broker sits out the whole wait, even once a record has come.
            config.set("fetch.wait.max.ms", "20");
        }
        let consumer = read_from_start(config.clone(), [(topic, 0)])?;
        let fold = Arc::new(Fold::default());
        Ok(Self {
            topic: topic.to_owned(),
            pool: pool.clone(),
            writer: Mutex::new(Ok(new_writer(cluster, topic, pool)?)),
            lookout: Lookout {
                config,
                client: None,
                fresh_as_of: Instant::now(),
            }
            .into(),
            _follower: AbortOnDropHandle::new(tokio::spawn(fold.clone().follow(consumer))),
            fold,
        })
    }

    /// Resolves once the topic has been read to its end.
    pub async fn caught_up(&self) {
        // The sender is ours, so the channel cannot close.
        let _ = self
            .fold
            .caught_up
            .subscribe()
            .wait_for(|caught_up| *caught_up)
            .await;
    }

    /// Waits until the fold has all that anyone had written when this was called.
    pub async fn refresh(&self) -> Result<(), StateError> {
        let called = Instant::now();
        let refreshed = async {
            let mut lookout = self.lookout.lock().await;
            if lookout.fresh_as_of > called {
                return Ok(());
            }
            let client = match &lookout.client {
                Some(client) => client.clone(),
                None => Arc::new(lookout.config.create()?),
            };
            lookout.client = Some(client.clone());
            let (asked, topic) = (Instant::now(), self.topic.clone());
            let ask = move || client.inner().fetch_watermarks(&topic, 0, PATIENCE);
            let answer = tokio::task::spawn_blocking(ask).await;
            let (_, end) = answer.unwrap_or(Err(KafkaError::Canceled))?;
            // The sender is ours, so the channel cannot close.
            let _ = self
                .fold
                .position
                .subscribe()
                .wait_for(|next| *next >= end)
                .await;
            lookout.fresh_as_of = asked;
            Ok(())
        };
        let outcome = timeout(PATIENCE, refreshed).await;
        outcome
            .or(Err(StateError::Slow))?
            .map_err(StateError::NoEnd)
    }

    /// Checks that the topic still keeps its records. One that has gone is not made anew, since
    /// this sidecar would then know what the topic does not.
    pub async fn inspect(&self, cluster: &Cluster) -> Result<(), ClusterError> {
        match cluster.inspect(&self.topic, OwnTopic::State).await {
            Ok(_) => {
                let mut writer = self.writer.lock();
                if !writer.as_ref().is_ok_and(|writer| !writer.has_failed()) {
                    *writer = Ok(new_writer(cluster, &self.topic, &self.pool)?);
                }
                Ok(())
            }
            Err(error @ ClusterError::Kafka(_)) => Err(error),
            Err(error) => {
                *self.writer.lock() = Err(error.to_string());
                Err(error)
            }
        }
    }

    pub fn ledger(&self) -> RwLockReadGuard<'_, Ledger> {
        self.fold.ledger.read()
    }

    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.fold.catalog.read()
    }

    pub fn quarantines(&self) -> RwLockReadGuard<'_, Quarantines> {
        self.fold.quarantines.read()
    }

    pub fn lifts(&self) -> Lifts {
        self.fold.lifts.lock().clone()
    }

    /// Brokers' node ids, in the order of their ports.
    pub fn port_order(&self) -> Vec<i32> {
        self.fold.ports.lock().nodes().to_vec()
    }

    /// Gives each of these brokers a place in the order, unless it has one by then.
    pub async fn claim_ports(&self, nodes: Vec<i32>) -> Result<(), StateError> {
        self.claim(&ports::claim(nodes)).await
    }

    /// Whether any sidecar has ever set a store up.
    pub fn has_store(&self) -> bool {
        *self.fold.has_store.lock()
    }

    pub async fn claim_store(&self) -> Result<(), StateError> {
        self.settle(&stored::encode(STORE_KIND, &serde_json::Map::new()))
            .await
            .map(drop)
    }

    /// Writes a claim and waits until it is part of the fold, whether it won or lost.
    pub async fn claim(&self, claim: &Claim) -> Result<(), StateError> {
        self.write(claim).await.map(drop)
    }

    /// As `claim`, but gives up after a while. False for an edit of the catalog or a policy that lost.
    pub async fn settle(&self, claim: &Claim) -> Result<bool, StateError> {
        let outcome = timeout(PATIENCE, self.write(claim)).await;
        outcome.unwrap_or(Err(StateError::Slow))
    }

    async fn write(&self, claim: &Claim) -> Result<bool, StateError> {
        let writer = self.writer.lock().clone().map_err(StateError::Unfit)?;
        let key = format!("{}/{}", claim.kind, Uuid::new_v4()).into_bytes();
        let (sender, read_back) = oneshot::channel();
        {
            let mut awaited = self.fold.awaited.lock();
            awaited.retain(|_, claimant| !claimant.is_closed());
            awaited.insert(key.clone(), sender);
        }
        writer.write(&key, &claim.value).await?;
        read_back
            .await
            .map_err(|_| KafkaError::Canceled)?
            .map_err(StateError::Unreadable)
    }
}

fn new_writer(cluster: &Cluster, topic: &str, pool: &Pool) -> KafkaResult<Arc<Writer>> {
    Writer::new(cluster.client_config(), topic, pool).map(Arc::new)
}
