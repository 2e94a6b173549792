//! Why a comparison or a repair can fail.

use crate::database::DatabaseError;
use crate::kafka::ClusterError;
use crate::kafka::routes::RequestError;
use crate::ops::dead_letters::DeadLetterError;
use crate::services::{JudgeError, RestoreError};
use crate::state::StateError;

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
    /// The table, and the cause.
    #[error("cannot read {0}: {1}")]
    Table(String, String),
    #[error("cannot use a temporary file in {}, which TMPDIR sets: {}", std::env::temp_dir().display(), .0)]
    Spill(#[from] std::io::Error),
    #[error("there is no topic `{0}`")]
    NoTopic(String),
    #[error("{0}")]
    Other(String),
}
