//! Why baselines cannot be seeded.

use crate::format::state::Unreadable;
use crate::kafka::ClusterError;
use crate::registry::RegistryError;
use crate::services::{JudgeError, RestoreError};
use crate::state::StateError;

#[derive(Debug, thiserror::Error)]
pub enum SeedError {
    #[error("no topic that headgate governs matches --topic")]
    NoTopic,
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Judge(#[from] JudgeError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Restore(#[from] RestoreError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Fold(#[from] Unreadable),
}
