//! The dead-letter topic: which letters it holds, and which of them are resolved.
//!
//! | Module | Job |
//! |---|---|
//! | `letter_log` | One partition's records, each where it was first written |
//! | `reader`, `marks` | Reading the letters, and what is resolved |
//! | `copied_marks`, `runs` | What is resolved in a copy of the topic; runs of offsets and serials |
//! | `filter`, `browse` | Choosing letters; counting, listing and showing them |
//! | `export` | The rows of exported letters, and encoding those that were edited |
//! | `trim`, `erase` | Deleting resolved letters from the start; removing all of them |

pub mod browse;
mod copied_marks;
mod erase;
pub mod export;
pub mod filter;
mod letter_log;
pub(super) mod marks;
pub(super) mod reader;
mod runs;
mod trim;

pub use self::browse::{Data, Group, Letters, Listing, View};
#[cfg(test)]
pub use self::erase::EraseError;
pub use self::erase::{Erase, Erased};
pub use self::export::corrections;
pub use self::filter::{Filter, Status};
pub use self::letter_log::stored_offsets;
pub use self::trim::trim;
use crate::kafka::ClusterError;
use crate::kafka::log::TopicIdentity;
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
    #[error(
        "the start of partition {0} of the dead-letter topic was cut among the letters that an erase had moved, so they are out of order; run `headgate dead-letters erase --force`"
    )]
    CutAmongCopies(i32),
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

    async fn topic(&self) -> Result<TopicIdentity, DeadLetterError> {
        let name = &self.services.dead_letter_topic;
        let topic = self.brokers.topic(name).await?;
        (self.services.state).check_dead_letter_topic(name, topic.map(|it| it.id))?;
        topic.ok_or_else(|| DeadLetterError::NoDeadLetterTopic(name.to_owned()))
    }
}
