//! The dead-letter topic: which letters it holds, and which of them are resolved.
//!
//! | Module | Job |
//! |---|---|
//! | `reader`, `marks` | Reading the letters, and what is resolved |
//! | `copied_marks`, `runs` | What is resolved in a copy of the topic; runs of offsets and serials |
//! | `filter`, `browse` | Choosing letters; counting, listing and showing them |
//! | `export` | The rows of exported letters, and encoding those that were edited |
//! | `trim` | Deleting resolved letters |

pub mod browse;
mod copied_marks;
pub mod export;
pub mod filter;
pub(super) mod marks;
pub(super) mod reader;
mod runs;
mod trim;

pub use self::browse::{Data, Group, Letters, Listing, View};
pub use self::export::corrections;
pub use self::filter::{Filter, Status};
pub use self::trim::trim;
use crate::kafka::ClusterError;
use crate::kafka::routes::{Brokers, RequestError};
use crate::services::{JudgeError, Services};
use crate::state::NotUnderstood;

#[derive(Debug, thiserror::Error)]
pub enum DeadLetterError {
    #[error(transparent)]
    Kafka(#[from] RequestError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Judge(#[from] JudgeError),
    #[error("there is no topic `{0}`; check --dead-letter-topic and --kafka")]
    NoDeadLetterTopic(String),
    #[error(
        "the bound is of a dead-letter topic that has since been replaced; list the dead letters again"
    )]
    StaleBound,
    #[error(transparent)]
    Mark(#[from] NotUnderstood),
}

/// The connections that one operation on dead letters makes its requests on.
pub struct DeadLetters<'a> {
    pub(super) services: &'a Services,
    pub(super) brokers: Brokers,
}

impl<'a> DeadLetters<'a> {
    pub async fn connect(services: &'a Services) -> Result<Self, DeadLetterError> {
        let nodes = services.cluster.nodes(&services.state_topic).await?;
        let brokers = Brokers::new(nodes, &services.cluster, &services.budget.responses);
        Ok(Self { services, brokers })
    }
}
