//! Object storage for claim checks: an S3 bucket or a shared directory.
//!
//! A store holds one marker, with the id of the cluster that it serves. Without that, an unmounted
//! directory would look like a store that has lost its bodies, and a sweep for one cluster would
//! delete another's. The marker is made only once, which the state topic records, so that a sidecar
//! with a wrong `--store` cannot put bodies where no reader looks.
//!
//! S3 answers 403 for a missing object unless the caller may list the bucket. A body counts as
//! missing only on proof, because a consumer then goes on without its record.

mod location;
#[cfg(test)]
mod tests;
mod transfer;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};
use tokio::time::timeout;
use uuid::Uuid;

pub use self::location::Location;
use crate::format::claim_check::{Pointer, object_name};
use crate::format::content::Damage;
use crate::state::{State, StateError};

/// No topic has this name.
const MARKER: &str = "@cluster";
/// For an answer to begin; a body then takes as long as it needs.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store failed: {0}")]
    Failed(#[from] Error),
    #[error(
        "the store refuses to read an object; allow s3:GetObject, and also s3:ListBucket to learn whether it is missing: {0}"
    )]
    Refused(Error),
    #[error("the store did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error(
        "the store has no `{MARKER}` object, so it is not the one that bodies were written to; check --store and its mount"
    )]
    Unmarked,
    #[error(
        "the store serves cluster {0:?} and not this one; give each cluster its own prefix in --store"
    )]
    OtherCluster(String),
    #[error(transparent)]
    State(#[from] StateError),
}

impl StoreError {
    fn of_read(error: Error) -> Self {
        match error {
            Error::PermissionDenied { .. } => Self::Refused(error),
            _ => Self::Failed(error),
        }
    }
}

/// Amazon names the right that a caller of the same organization lacks. A read needs ListBucket
/// only if there is no such object.
fn is_missing(error: &Error) -> bool {
    match error {
        Error::NotFound { .. } => true,
        Error::PermissionDenied { source, .. } => {
            (source.to_string()).contains("not authorized to perform: s3:ListBucket ")
        }
        _ => false,
    }
}

pub struct Store {
    pub objects: Arc<dyn ObjectStore>,
    cluster_id: String,
    state: Arc<State>,
}

impl Store {
    pub fn new(objects: Arc<dyn ObjectStore>, cluster_id: String, state: Arc<State>) -> Self {
        Self {
            objects,
            cluster_id,
            state,
        }
    }

    /// The id of the cluster that the store serves.
    async fn marker(&self) -> Result<String, StoreError> {
        let read = async { self.objects.get(&MARKER.into()).await?.bytes().await };
        match timeout(ANSWER_TIMEOUT, read).await? {
            Ok(bytes) => Ok(String::from_utf8_lossy(bytes.trim_ascii())
                .chars()
                .take(100)
                .collect()),
            Err(error) if is_missing(&error) => Err(StoreError::Unmarked),
            Err(error) => Err(StoreError::of_read(error)),
        }
    }

    pub async fn check_cluster(&self) -> Result<(), StoreError> {
        let marker = self.marker().await?;
        if marker == self.cluster_id {
            Ok(())
        } else {
            Err(StoreError::OtherCluster(marker))
        }
    }

    /// Checks that the store answers and is this cluster's. A new store becomes that.
    pub async fn prepare(&self) -> Result<(), StoreError> {
        match self.check_cluster().await {
            Err(StoreError::Unmarked) if !self.state.has_store() => {
                self.mark(PutMode::Overwrite).await?;
            }
            // It may be another cluster's marker. Not every server has conditional writes, so they
            // are used only here.
            Err(StoreError::Refused(_)) if !self.state.has_store() => {
                self.mark(PutMode::Create).await?;
            }
            checked => checked?,
        }
        if !self.state.has_store() {
            self.state.record_store().await?;
        }
        Ok(())
    }

    /// Reads the marker back, so that no body goes where it could not be read.
    async fn mark(&self, mode: PutMode) -> Result<(), StoreError> {
        let (name, id) = (MARKER.into(), self.cluster_id.clone().into());
        match self.objects.put_opts(&name, id, mode.into()).await {
            Ok(_) | Err(Error::AlreadyExists { .. }) => self.check_cluster().await,
            Err(error) => Err(error.into()),
        }
    }

    /// Returns once the body is durable. Call `prepare` just before.
    pub async fn put(&self, topic: &str, id: Uuid, body: Bytes) -> Result<(), StoreError> {
        self.objects
            .put(&Path::from(object_name(topic, id)), body.into())
            .await?;
        Ok(())
    }

    /// Reads a body, and no more bytes than its pointer states.
    pub async fn get(
        &self,
        topic: &str,
        pointer: Pointer,
    ) -> Result<Result<Bytes, Damage>, StoreError> {
        let name = Path::from(object_name(topic, pointer.id));
        match timeout(ANSWER_TIMEOUT, self.objects.get(&name)).await? {
            Ok(found) if found.meta.size == pointer.length as u64 => Ok(Ok(found.bytes().await?)),
            Ok(_) => Ok(Err(Damage::Checksum)),
            Err(error) if is_missing(&error) => {
                self.check_cluster().await.map(|()| Err(Damage::Missing))
            }
            Err(error) => Err(StoreError::of_read(error)),
        }
    }
}
