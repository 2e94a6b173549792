//! Object storage for claim checks: an S3 bucket or a shared directory.
//!
//! A store holds one marker, with the id of the cluster that it serves. Without that, an unmounted
//! directory would look like a store that has lost its bodies, and a sweep for one cluster would
//! delete another's.

mod location;
pub mod sweep;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::time::timeout;
use uuid::Uuid;

pub use self::location::Location;
use crate::claim::{Pointer, object_name};
use crate::content::Damage;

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
}

pub struct Store {
    objects: Arc<dyn ObjectStore>,
    cluster_id: String,
    was_marked: AtomicBool,
}

impl Store {
    pub fn new(objects: Arc<dyn ObjectStore>, cluster_id: String) -> Self {
        Self {
            objects,
            cluster_id,
            was_marked: false.into(),
        }
    }

    /// The id of the cluster that the store serves.
    async fn marker(&self) -> Result<String, StoreError> {
        let read = async { self.objects.get(&MARKER.into()).await?.bytes().await };
        match timeout(ANSWER_TIMEOUT, read).await? {
            Ok(bytes) => {
                self.was_marked.store(true, Ordering::Relaxed);
                Ok(String::from_utf8_lossy(bytes.trim_ascii())
                    .chars()
                    .take(100)
                    .collect())
            }
            Err(object_store::Error::NotFound { .. }) => Err(StoreError::Unmarked),
            Err(error) => Err(error.into()),
        }
    }

    async fn check_cluster(&self) -> Result<(), StoreError> {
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
            Err(StoreError::Unmarked) if !self.was_marked.load(Ordering::Relaxed) => {
                self.objects
                    .put(&MARKER.into(), self.cluster_id.clone().into())
                    .await?;
                self.check_cluster().await
            }
            checked => checked,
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
    use super::*;

    fn store(folder: &tempfile::TempDir, cluster_id: &str) -> Store {
        Store::new(
            folder
                .path()
                .to_str()
                .unwrap()
                .parse::<Location>()
                .unwrap()
                .open()
                .unwrap(),
            cluster_id.into(),
        )
    }

    #[tokio::test]
    async fn a_body_is_missing_only_from_a_store_that_is_there() {
        let (folder, pointer) = (
            tempfile::tempdir().unwrap(),
            Pointer {
                id: Uuid::nil(),
                length: 4,
            },
        );
        let store = store(&folder, "a");
        assert!(matches!(
            store.get("t", pointer).await,
            Err(StoreError::Unmarked)
        ));
        store.prepare().await.unwrap();
        assert_eq!(store.get("t", pointer).await.unwrap(), Err(Damage::Missing));
        store.put("t", pointer.id, "body".into()).await.unwrap();
        assert_eq!(store.get("t", pointer).await.unwrap(), Ok("body".into()));

        std::fs::remove_file(folder.path().join(MARKER)).unwrap();
        assert!(matches!(store.prepare().await, Err(StoreError::Unmarked)));
    }

    #[tokio::test]
    async fn two_clusters_cannot_share_a_store() {
        let folder = tempfile::tempdir().unwrap();
        store(&folder, "a").prepare().await.unwrap();
        assert!(
            matches!(store(&folder, "b").prepare().await, Err(StoreError::OtherCluster(id)) if id == "a")
        );
    }
}
