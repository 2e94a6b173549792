//! Object storage for claim checks: an S3 bucket or a shared directory.
//!
//! A store holds one marker, with the id of the cluster that it serves. Without that, an unmounted
//! directory would look like a store that has lost its bodies, and a sweep for one cluster would
//! delete another's. The marker is made only once, which the state topic records, so that a sidecar
//! with a wrong `--store` cannot put bodies where no reader looks.

mod location;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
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
    Failed(#[from] object_store::Error),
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
            Err(object_store::Error::NotFound { .. }) => Err(StoreError::Unmarked),
            Err(error) => Err(error.into()),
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
                self.objects
                    .put(&MARKER.into(), self.cluster_id.clone().into())
                    .await?;
            }
            checked => checked?,
        }
        if !self.state.has_store() {
            self.state.record_store().await?;
        }
        Ok(())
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
        match timeout(
            ANSWER_TIMEOUT,
            self.objects
                .get(&Path::from(object_name(topic, pointer.id))),
        )
        .await?
        {
            Ok(found) if found.meta.size == pointer.length as u64 => Ok(Ok(found.bytes().await?)),
            Ok(_) => Ok(Err(Damage::Checksum)),
            Err(object_store::Error::NotFound { .. }) => {
                self.check_cluster().await.map(|()| Err(Damage::Missing))
            }
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tempfile::{TempDir, tempdir};

    use super::*;
    use crate::registry::tests::Kafka;

    async fn store(folder: &TempDir, cluster_id: &str, kafka: &Kafka) -> Store {
        let objects = Location::Directory(folder.path().into()).open().unwrap();
        Store::new(objects, cluster_id.into(), kafka.state().await)
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_body_is_missing_only_from_a_store_that_is_there() {
        let (folder, kafka) = (tempdir().unwrap(), Kafka::start());
        let pointer = Pointer {
            id: Uuid::nil(),
            length: 4,
        };
        let store = store(&folder, "a", &kafka).await;
        assert!(matches!(
            store.get("t", pointer).await,
            Err(StoreError::Unmarked)
        ));
        store.prepare().await.unwrap();
        assert_eq!(store.get("t", pointer).await.unwrap(), Err(Damage::Missing));
        store.put("t", pointer.id, "body".into()).await.unwrap();
        assert_eq!(store.get("t", pointer).await.unwrap(), Ok("body".into()));
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_pipeline_has_one_store_and_a_store_one_cluster() {
        let (folder, unmounted, kafka) = (tempdir().unwrap(), tempdir().unwrap(), Kafka::start());
        store(&folder, "a", &kafka).await.prepare().await.unwrap();
        let astray = store(&unmounted, "a", &kafka).await.prepare().await;
        assert!(matches!(astray, Err(StoreError::Unmarked)));
        let intruder = store(&folder, "b", &Kafka::start()).await.prepare().await;
        assert!(matches!(intruder, Err(StoreError::OtherCluster(id)) if id == "a"));
    }
}
