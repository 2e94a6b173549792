//! The state topic: all that must outlive a sidecar, and how several sidecars agree.
//!
//! Every sidecar folds partition 0 in order, so the lowest offset wins any race. Each claim has a
//! key of its own, which compaction keeps, and its writer acts only on what it has read back.

mod ports;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rdkafka::Message;
use rdkafka::error::{KafkaError, KafkaResult};
use tokio::sync::{oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use self::ports::PortOrder;
use crate::broker::{Cluster, ClusterError, OwnTopic, Reader, Receipts, Writer, read_from_start};
use crate::budget::Pool;
use crate::gate::{Claim, Ledger};
use crate::wire::{Draft, HeaderList};

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("the state topic cannot be written: {0}")]
    Write(#[from] KafkaError),
    #[error("the state topic is unfit: {0}")]
    Unfit(String),
    #[error("a record of the state topic cannot be read back: {0}")]
    Unreadable(String),
}

/// Waits to hear that its claim was applied, or why it could not be.
type Claimant = oneshot::Sender<Result<(), String>>;

/// The fold of the topic so far.
#[derive(Default)]
struct Fold {
    ledger: RwLock<Ledger>,
    ports: Mutex<PortOrder>,
    /// Our own claims that have not come back yet, by key.
    awaited: Mutex<HashMap<Vec<u8>, Claimant>>,
    caught_up: watch::Sender<bool>,
}

impl Fold {
    fn apply(&self, key: &[u8], timestamp_ms: i64, value: &[u8]) -> Result<(), String> {
        match String::from_utf8_lossy(key)
            .split('/')
            .next()
            .unwrap_or_default()
        {
            ports::KIND => self
                .ports
                .lock()
                .apply(value)
                .map_err(|error| error.to_string()),
            kind => self
                .ledger
                .write()
                .apply(kind, timestamp_ms, value)
                .map_err(|error| error.to_string()),
        }
    }

    async fn follow(self: Arc<Self>, consumer: Reader) {
        loop {
            match consumer.recv().await {
                Ok(record) => {
                    let (key, timestamp_ms) = (
                        record.key().unwrap_or_default(),
                        record.timestamp().to_millis(),
                    );
                    let applied = self.apply(
                        key,
                        timestamp_ms.unwrap_or_default(),
                        record.payload().unwrap_or_default(),
                    );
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
                Err(KafkaError::PartitionEOF(_)) => drop(self.caught_up.send_replace(true)),
                Err(error) => tracing::warn!(%error, "cannot read the state topic"),
            }
        }
    }
}

pub struct State {
    topic: String,
    pool: Pool,
    fold: Arc<Fold>,
    /// A producer, or why the topic must not be written.
    writer: Mutex<Result<Arc<Writer>, String>>,
    _follower: AbortOnDropHandle<()>,
}

impl State {
    /// Creates the topic if it is missing, and starts to read it.
    pub async fn open(cluster: &Cluster, topic: &str, pool: &Pool) -> Result<Self, ClusterError> {
        cluster.ensure(topic, OwnTopic::State).await?;
        let mut config = cluster.client_config();
        if !cluster.has_admin_api() {
            // The embedded broker sits out the whole wait, even once a record has come.
            config.set("fetch.wait.max.ms", "20");
        }
        let consumer = read_from_start(config, [(topic, 0)])?;
        let fold = Arc::new(Fold::default());
        Ok(Self {
            topic: topic.to_owned(),
            pool: pool.clone(),
            writer: Mutex::new(Ok(new_writer(cluster, topic, pool)?)),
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

    /// Brokers' node ids, in the order of their ports.
    pub fn port_order(&self) -> Vec<i32> {
        self.fold.ports.lock().nodes().to_vec()
    }

    /// Gives each of these brokers a place in the order, unless it has one by then.
    pub async fn claim_ports(&self, nodes: Vec<i32>) -> Result<(), StateError> {
        self.claim(&ports::claim(nodes)).await
    }

    /// Writes a claim and waits until it is part of the fold, whether it won or lost.
    pub async fn claim(&self, claim: &Claim) -> Result<(), StateError> {
        let writer = self.writer.lock().clone().map_err(StateError::Unfit)?;
        let key = format!("{}/{}", claim.kind, Uuid::new_v4()).into_bytes();
        let (sender, read_back) = oneshot::channel();
        {
            let mut awaited = self.fold.awaited.lock();
            awaited.retain(|_, claimant| !claimant.is_closed());
            awaited.insert(key.clone(), sender);
        }
        let draft = Draft {
            timestamp: -1,
            key: Some(&key),
            value: Some(&claim.value),
            headers: HeaderList::default(),
        };
        let mut receipts = Receipts::default();
        writer.send(0, &draft, &mut receipts).await?;
        receipts.wait().await?;
        read_back
            .await
            .map_err(|_| KafkaError::Canceled)?
            .map_err(StateError::Unreadable)
    }
}

fn new_writer(cluster: &Cluster, topic: &str, pool: &Pool) -> KafkaResult<Arc<Writer>> {
    Writer::new(cluster.client_config(), topic, "zstd", 64 << 10, pool).map(Arc::new)
}
