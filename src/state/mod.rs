//! The state topic: all that must outlive a sidecar, and how several sidecars agree.
//!
//! Every sidecar folds partition 0 in order, so the lowest offset wins any race. A record that must
//! last has a key of its own, which compaction keeps. A writer acts only on what it has read back.

mod adapted;
pub mod catalog;
mod committed;
mod differences;
mod fold;
mod follower;
pub mod holds;
mod jobs;
mod kinds;
pub mod log;
mod messages;
mod not_understood;
mod overrides;
pub mod own_topics;
mod policies;
mod ports;
mod quarantines;
mod sequencers;
mod sidecars;
mod snapshot_writer;
mod snapshots;
mod subjects;
mod topic_ids;
mod verifications;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLockReadGuard};
use rdkafka::error::{KafkaError, KafkaResult};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use self::catalog::Catalog;
pub use self::committed::CommittedRecords;
pub use self::differences::{Setting, differences};
pub use self::fold::Fold;
use self::follower::{Fault, Follower, ReadProgress};
pub use self::kinds::{Keeping, LASTING_KINDS};
pub use self::not_understood::{NotUnderstood, Stops};
use self::overrides::CompatibilityOverrides;
pub use self::policies::LivePolicies;
use self::quarantines::Quarantines;
pub use self::sidecars::{KnownSidecar, Sidecars};
use self::subjects::Subjects;
pub use self::verifications::TopicVerifications;
use crate::budget::Pool;
use crate::format::state::snapshot::{BadSnapshot, Snapshot};
use crate::format::state::{Kind, StateRecord, StoreInUse};
use crate::gate::{Baselines, TopicBaselines};
use crate::kafka::routes::RequestError;
use crate::kafka::writers::StateWriter;
use crate::kafka::{Cluster, ClusterError, OwnTopic, Start};

/// For callers that have no deadline of their own.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("the state topic cannot be written: {0}")]
    Write(#[from] KafkaError),
    #[error("the state topic is unfit: {0}")]
    Unfit(String),
    #[error(transparent)]
    NotUnderstood(#[from] NotUnderstood),
    #[error("a record of the state topic cannot be read back: {0}")]
    NotReadBack(String),
    #[error("the end of the state topic cannot be found: {0}")]
    NoEnd(KafkaError),
    #[error("Kafka did not answer about the state topic in time")]
    Slow,
    #[error("the snapshot at offset {0} of the state topic cannot be read: {1}")]
    Snapshot(i64, BadSnapshot),
    #[error("the state topic has not been read to its end: {0}")]
    Behind(String),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Request(#[from] RequestError),
}

pub struct State {
    cluster: Cluster,
    topic: String,
    pool: Pool,
    fold: Arc<Fold>,
    progress: Arc<ReadProgress>,
    /// A producer, or why the topic must not be written.
    writer: Mutex<Result<Arc<StateWriter>, String>>,
    /// The fold has all that was written before this. Held by whoever asks for the topic's end.
    fresh_as_of: tokio::sync::Mutex<Instant>,
    _follower: AbortOnDropHandle<()>,
}

impl State {
    /// Creates the topic if the pipeline has never had it, and starts to read it.
    pub async fn open(cluster: &Cluster, topic: &str, pool: &Pool) -> Result<Self, ClusterError> {
        own_topics::check_not_missing(cluster, topic).await?;
        let id = cluster.ensure_with_id(topic, OwnTopic::State).await?;
        let (fold, progress) = (Arc::new(Fold::default()), Arc::new(ReadProgress::default()));
        *progress.topic_id.lock() = id;
        let follower = Follower {
            cluster: cluster.clone(),
            topic: topic.to_owned(),
            fold: fold.clone(),
            progress: progress.clone(),
        };
        let reader = follower.reader(Start::Beginning).await?;
        Ok(Self {
            cluster: cluster.clone(),
            topic: topic.to_owned(),
            pool: pool.clone(),
            writer: Mutex::new(Ok(new_writer(cluster, topic, pool)?)),
            fresh_as_of: Instant::now().into(),
            _follower: AbortOnDropHandle::new(tokio::spawn(follower.run(reader))),
            fold,
            progress,
        })
    }

    /// That of a pipeline which has no state topic yet. It reads nothing, and cannot be written.
    pub fn empty(cluster: &Cluster, topic: &str, pool: &Pool) -> Self {
        Self {
            cluster: cluster.clone(),
            topic: topic.to_owned(),
            pool: pool.clone(),
            writer: Mutex::new(Err("it does not exist yet".to_owned())),
            fresh_as_of: Instant::now().into(),
            _follower: AbortOnDropHandle::new(tokio::spawn(async {})),
            fold: Arc::default(),
            progress: Arc::default(),
        }
    }

    /// Fails if the state cannot be restored from this snapshot.
    pub fn check_snapshot(snapshot: Snapshot) -> Result<(), BadSnapshot> {
        Fold::restore(snapshot).map(drop)
    }

    /// Resolves once the topic has been read to where it ended when it was opened.
    pub async fn caught_up(&self) {
        // The sender is ours, so the channel cannot close.
        let _ = self
            .progress
            .caught_up
            .subscribe()
            .wait_for(|caught_up| *caught_up)
            .await;
    }

    /// Waits until the fold has all that anyone had written when this was called.
    pub async fn refresh(&self) -> Result<(), StateError> {
        let called = Instant::now();
        let refreshed = async {
            let mut fresh_as_of = self.fresh_as_of.lock().await;
            if *fresh_as_of <= called {
                let asked = Instant::now();
                let end = self.cluster.offsets(&self.topic, 0).await?.end;
                // The sender is ours, so the channel cannot close.
                let _ = self
                    .progress
                    .position
                    .subscribe()
                    .wait_for(|next| *next >= end)
                    .await;
                *fresh_as_of = asked;
            }
            Ok(())
        };
        let outcome = timeout(ANSWER_TIMEOUT, refreshed).await;
        outcome
            .or(Err(StateError::Slow))?
            .map_err(StateError::NoEnd)
    }

    /// Checks that the topic is still the same, and keeps its records. One that has gone is not made
    /// anew, since this sidecar would then know what the topic does not.
    pub async fn inspect(&self) -> Result<(), ClusterError> {
        let fit = async {
            self.check_not_replaced().await?;
            self.cluster.inspect(&self.topic, OwnTopic::State).await
        };
        match fit.await {
            Ok(_) => Ok(self.renew_writer()?),
            // An unanswered question says nothing about the topic.
            Err(error @ (ClusterError::Kafka(_) | ClusterError::Request(_))) => Err(error),
            Err(error) => {
                *self.writer.lock() = Err(error.to_string());
                Err(error)
            }
        }
    }

    fn renew_writer(&self) -> KafkaResult<()> {
        let mut writer = self.writer.lock();
        if !writer.as_ref().is_ok_and(|writer| !writer.has_failed()) {
            *writer = Ok(new_writer(&self.cluster, &self.topic, &self.pool)?);
        }
        Ok(())
    }

    fn writer(&self) -> Result<Arc<StateWriter>, StateError> {
        if let Some(Fault::Lost(loss)) = *self.progress.fault.lock() {
            return Err(self.lost(loss).into());
        }
        self.writer.lock().clone().map_err(StateError::Unfit)
    }

    fn check_complete(&self) -> Result<(), StateError> {
        match &*self.progress.fault.lock() {
            Some(Fault::Behind(cause)) => Err(StateError::Behind(cause.clone())),
            _ => Ok(()),
        }
    }

    /// Fails while the fold lacks a record: one that was missed, or one that cannot be read and that
    /// a newer headgate may have acted on.
    pub fn check_understood(&self) -> Result<(), StateError> {
        self.check_complete()?;
        Ok(self.fold.check_understood()?)
    }

    /// The records that cannot be read, whomever they stop.
    pub fn unreadable(&self) -> Vec<NotUnderstood> {
        self.fold.unreadable()
    }

    /// For looking things up. The fold waits while this is held, so judge through `baselines_of`.
    pub fn baselines(&self) -> RwLockReadGuard<'_, Baselines> {
        self.fold.baselines.read()
    }

    pub fn baselines_of(&self, topic: &str) -> Result<TopicBaselines, StateError> {
        // In this order, so that what is returned never lies past a record that was not understood.
        let baselines = self.baselines().of(topic);
        self.check_understood().map(|()| baselines)
    }

    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.fold.catalog.read()
    }

    pub fn quarantines(&self) -> RwLockReadGuard<'_, Quarantines> {
        self.fold.quarantines.read()
    }

    pub fn subjects(&self) -> RwLockReadGuard<'_, Subjects> {
        self.fold.subjects.read()
    }

    pub fn overrides(&self) -> CompatibilityOverrides {
        self.fold.overrides.lock().clone()
    }

    /// Brokers' node ids, in the order of their ports.
    pub fn port_order(&self) -> Vec<i32> {
        self.fold.ports.lock().nodes().to_vec()
    }

    /// Whether any sidecar has ever set a store up.
    pub fn has_store(&self) -> bool {
        *self.fold.has_store.lock()
    }

    pub async fn record_store(&self) -> Result<(), StateError> {
        self.append_with_timeout(&StoreInUse {}.encode())
            .await
            .map(drop)
    }

    /// Writes a record and waits until it is part of the fold, whether it won or lost.
    pub async fn append(&self, record: &StateRecord) -> Result<(), StateError> {
        self.write(record).await.map(drop)
    }

    /// As `append`, but gives up after a while. False for an edit of the catalog or a policy that
    /// lost.
    pub async fn append_with_timeout(&self, record: &StateRecord) -> Result<bool, StateError> {
        let outcome = timeout(ANSWER_TIMEOUT, self.write(record)).await;
        outcome.unwrap_or(Err(StateError::Slow))
    }

    /// Replaces the record of a fixed key, or removes it, and waits until the fold has that. It is
    /// for optional kinds, so a record that is not understood does not hold it up.
    pub async fn put(&self, key: &[u8], value: Option<&[u8]>) -> Result<(), StateError> {
        let writer = self.writer()?;
        let written = timeout(ANSWER_TIMEOUT, writer.write(key, value)).await;
        written.or(Err(StateError::Slow))??;
        self.refresh().await
    }

    async fn write(&self, record: &StateRecord) -> Result<bool, StateError> {
        self.check_understood()?;
        let writer = self.writer()?;
        let (key, (sender, read_back)) = (record.key(Uuid::new_v4()), oneshot::channel());
        {
            let mut awaited = self.progress.awaited.lock();
            awaited.retain(|_, writer| !writer.is_closed());
            awaited.insert(key.clone(), sender);
        }
        writer.write(&key, Some(&record.value)).await?;
        read_back
            .await
            .map_err(|_| KafkaError::Canceled)?
            .map_err(StateError::NotReadBack)
    }
}

fn new_writer(cluster: &Cluster, topic: &str, pool: &Pool) -> KafkaResult<Arc<StateWriter>> {
    StateWriter::new(cluster, topic, pool).map(Arc::new)
}
