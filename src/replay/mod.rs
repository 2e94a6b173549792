//! Dead letters, from reading them to putting them back in their topics.
//!
//! A replay leaves a topic, folded by key, as it would have been without headgate. Letters, the
//! newer records of their keys and the mark that resolves them are one Kafka transaction, so a
//! replay can be killed at any point. Nothing here needs a running sidecar.
//!
//! | Module | Job |
//! |---|---|
//! | `browse`, `trim`, `file` | Listing and showing letters; deleting resolved ones; the export file |
//! | `job` | A replay or a discard: passes, turns at a topic, and progress |
//! | `survey` | Which letters a pass takes, and which of them are never to be written |
//! | `round` | One transaction |
//! | `tail`, `outbox` | What a partition holds after the letters; what is written to it |
//! | `inbox`, `filter`, `letter`, `marks` | Reading the dead-letter topic, and what is resolved |
//! | `hearing`, `rank`, `truncate` | Judging again; the order of history |
//! | `kafka` | Fetching and transactions |

mod browse;
mod file;
mod filter;
mod hearing;
mod inbox;
mod job;
mod kafka;
mod letter;
mod marks;
mod outbox;
mod progress;
mod rank;
mod round;
mod survey;
mod tail;
#[cfg(test)]
mod tests;
mod trim;
mod truncate;

use std::sync::Arc;

use parking_lot::RwLock;

pub use self::browse::{Data, Group, Letters, Listing, View};
pub use self::file::{Corrections, export_line, json_line};
pub use self::filter::{Filter, Status};
pub use self::job::{Replay, discard};
use self::kafka::{Brokers, KafkaError};
pub use self::letter::LetterId;
pub use self::progress::Progress;
pub use self::trim::trim;
use crate::broker::{Cluster, ClusterError};
use crate::budget::Pool;
use crate::gate::Gate;
use crate::metrics::now_ms;
use crate::policy::Policies;
use crate::registry::{Registry, RegistryError};
use crate::state::{State, StateError};
use crate::store::{Store, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Kafka(#[from] KafkaError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("there is no topic `{0}`; check --dead-letter-topic and --kafka")]
    NoDeadLetterTopic(String),
    #[error("the mark at offset {0} of the state topic cannot be read: {1}")]
    Mark(i64, String),
    #[error(
        "the record at offset {offset} of partition {partition} of `{topic}` is newer than a dead letter of its key, and cannot be written again: {cause}"
    )]
    Uncopyable {
        topic: String,
        partition: i32,
        offset: i64,
        cause: String,
    },
    #[error(
        "--kafka leads to a headgate sidecar, which renames replay's headers; give it the brokers' own address"
    )]
    ThroughSidecar,
    /// Undoes the open transaction. The job tries again, and reports this only if it keeps coming.
    #[error("`{0}` cannot be replayed now: {1}")]
    Interrupted(String, &'static str),
}

/// What dead letters are read and replayed with. A sidecar has all of it.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub cluster: &'a Cluster,
    pub state: &'a State,
    pub gate: &'a Gate,
    pub policies: &'a RwLock<Policies>,
    pub registry: &'a Arc<Registry>,
    pub store: Option<&'a Store>,
    /// Bounds a response from a broker.
    pub responses: &'a Pool,
    pub dead_letter_topic: &'a str,
    pub state_topic: &'a str,
}

pub struct Pipeline<'a> {
    parts: Parts<'a>,
    brokers: Brokers,
}

impl<'a> Pipeline<'a> {
    pub async fn connect(parts: Parts<'a>) -> Result<Self, ReplayError> {
        let nodes = parts.cluster.nodes(parts.state_topic).await?;
        let brokers = Brokers::new(nodes, parts.cluster, parts.responses);
        Ok(Self { parts, brokers })
    }
}
