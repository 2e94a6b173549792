//! What is to be compared and how, how far it has come, and why it can fail.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use wildmatch::WildMatch;

use crate::cdc::TableName;
use crate::database::{Database, DatabaseError};
use crate::kafka::ClusterError;
use crate::kafka::routes::RequestError;
use crate::ops::connectors::Connector;
use crate::ops::dead_letters::DeadLetterError;
use crate::services::{JudgeError, RestoreError};
use crate::state::StateError;

pub struct Verify {
    pub source: Database,
    pub replica: Option<Database>,
    /// With `{schema}`, `{table}` and `{topic}` in it.
    pub replica_table: Option<String>,
    pub connectors: Vec<Connector>,
    /// Only the events of the connector that has this `topic.prefix` are the source's.
    pub topic_prefix: Option<String>,
    /// The topic's tables, beside those that its events name.
    pub tables: Vec<TableName>,
    pub excluded_tables: Vec<WildMatch>,
    pub excluded_columns: Vec<WildMatch>,
    /// The least and the greatest value of the key's first column, as a person typed them.
    pub range: [Option<String>; 2],
    /// Rows a second from each database.
    pub rate: Option<NonZeroU32>,
    pub settle: Duration,
    pub max_listed: usize,
    pub shows_values: bool,
    pub repair: Option<RepairOrder>,
    pub progress: Arc<Progress>,
}

pub struct RepairOrder {
    pub is_dry_run: bool,
    /// Outranks the connector's `signal.kafka.topic`.
    pub signal_topic: Option<String>,
}

impl Verify {
    pub fn is_key_range(&self) -> bool {
        self.range.iter().any(Option::is_some)
    }
}

#[derive(Clone, Copy)]
pub enum Stage {
    Reading,
    Comparing,
    Settling,
    Repairing,
}

/// Of the topic that is being compared.
#[derive(Default)]
pub struct Progress {
    stage: AtomicU8,
    /// Rows and records. The total is partly an estimate.
    pub total: AtomicU64,
    pub done: AtomicU64,
}

impl Progress {
    pub fn stage(&self) -> Stage {
        use Stage::*;
        [Reading, Comparing, Settling, Repairing][usize::from(self.stage.load(Ordering::Relaxed))]
    }

    pub(super) fn enter(&self, stage: Stage) {
        self.stage.store(stage as u8, Ordering::Relaxed);
    }

    pub(super) fn restart(&self, stage: Stage, total: u64) {
        self.enter(stage);
        self.total.store(total, Ordering::Relaxed);
        self.done.store(0, Ordering::Relaxed);
    }

    pub(super) fn expect(&self, more: u64) {
        self.total.fetch_add(more, Ordering::Relaxed);
    }

    pub(super) fn reach(&self, done: u64) {
        self.done.store(done, Ordering::Relaxed);
    }

    pub(super) fn advance(&self) {
        self.done.fetch_add(1, Ordering::Relaxed);
    }
}

#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Kafka(#[from] RequestError),
    #[error(transparent)]
    Judge(#[from] JudgeError),
    #[error(transparent)]
    Restore(#[from] RestoreError),
    #[error(transparent)]
    DeadLetters(#[from] DeadLetterError),
    #[error("cannot record the result, which --no-record leaves out: {0}")]
    Record(#[from] StateError),
    #[error("cannot read the database: {0}")]
    Database(#[from] DatabaseError),
    #[error("cannot read {0}: {1}")]
    Table(String, String),
    #[error("cannot use a temporary file in {}, which TMPDIR sets: {}", std::env::temp_dir().display(), .0)]
    Spill(#[from] std::io::Error),
    #[error("there is no topic `{0}`")]
    NoTopic(String),
    #[error("{0}")]
    Order(String),
}
