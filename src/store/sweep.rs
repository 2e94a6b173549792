//! Deletes the bodies that no record points to any more.
//!
//! Bodies are listed before their topic is read, so a pointer written in between is seen. One
//! written later belongs to a body that is younger than the grace period, because every attempt to
//! write a pointer stores its body again.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use rdkafka::Message;
use rdkafka::error::KafkaError;
use serde::Serialize;
use tokio::time::timeout;
use uuid::Uuid;

use super::{Store, StoreError};
use crate::broker::whole::headers_of;
use crate::broker::{Cluster, ClusterError, ends_of, read_from_start};
use crate::claim::Pointer;
use crate::content::Damage;

const SILENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum SweepError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error("topic `{0}` cannot be read to its end, so none of its bodies is deleted: {1}")]
    Unread(String, String),
}

impl From<object_store::Error> for SweepError {
    fn from(error: object_store::Error) -> Self {
        Self::Store(error.into())
    }
}

/// What a sweep found for one topic.
#[derive(Debug, Default, Serialize)]
pub struct Swept {
    pub topic: String,
    pub referenced: usize,
    /// Unreferenced, but inside the grace period.
    pub recent: usize,
    /// Deleted, or due to be in a dry run.
    pub unreferenced: Vec<String>,
    pub unreferenced_bytes: u64,
}

pub struct Sweep<'a> {
    pub store: &'a Store,
    pub cluster: &'a Cluster,
    pub grace: Duration,
    pub dry_run: bool,
}

impl Sweep<'_> {
    /// The topics that have bodies.
    pub async fn topics(&self) -> Result<BTreeSet<String>, SweepError> {
        let folders = self
            .store
            .objects
            .list_with_delimiter(None)
            .await?
            .common_prefixes;
        if !folders.is_empty() {
            self.store.check_cluster().await?;
        }
        Ok(folders
            .iter()
            .filter_map(Path::filename)
            .map(str::to_owned)
            .collect())
    }

    pub async fn sweep(&self, topic: &str) -> Result<Swept, SweepError> {
        let started = SystemTime::now();
        let is_old = |body: &ObjectMeta| {
            started
                .duration_since(body.last_modified.into())
                .is_ok_and(|age| age >= self.grace)
        };
        let (folder, mut bodies) = (Path::from(topic), HashMap::new());
        let mut listing = self.store.objects.list(Some(&folder));
        while let Some(object) = listing.try_next().await? {
            // Anything that is not named as a body is somebody else's.
            let id = object
                .location
                .filename()
                .and_then(|name| name.parse::<Uuid>().ok());
            if let Some(id) =
                id.filter(|id| object.location.as_ref() == crate::claim::object_name(topic, *id))
            {
                bodies.insert(id, object.location);
            }
        }

        let mut swept = Swept {
            topic: topic.to_owned(),
            referenced: bodies.len(),
            ..Swept::default()
        };
        if !bodies.is_empty() {
            self.each_pointer(topic, |pointer| drop(bodies.remove(&pointer.id)))
                .await?;
        }
        swept.referenced -= bodies.len();
        for location in bodies.into_values().collect::<BTreeSet<_>>() {
            match self.store.objects.head(&location).await {
                Ok(body) if is_old(&body) => {
                    if !self.dry_run {
                        self.store.objects.delete(&location).await?;
                    }
                    swept.unreferenced.push(location.to_string());
                    swept.unreferenced_bytes += body.size;
                }
                Ok(_) => swept.recent += 1,
                Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(swept)
    }

    async fn each_pointer(
        &self,
        topic: &str,
        mut visit: impl FnMut(Pointer),
    ) -> Result<(), SweepError> {
        let unread = |cause: &dyn ToString| SweepError::Unread(topic.to_owned(), cause.to_string());
        let Some(partitions) = self.cluster.partitions(topic).await? else {
            return Ok(());
        };
        let mut config = self.cluster.client_config();
        // An open transaction may yet commit its pointers.
        config.set("isolation.level", "read_uncommitted");
        let reader = read_from_start(config, (0..partitions).map(|partition| (topic, partition)))
            .map_err(|error| unread(&error))?;
        let mut ends = ends_of(&reader).await.map_err(|error| unread(&error))?;
        while !ends.is_empty() {
            match timeout(SILENCE, reader.recv())
                .await
                .map_err(|_| unread(&"its brokers have gone quiet"))?
            {
                Ok(record) => {
                    match Pointer::read(headers_of(&record).view(), topic) {
                        Ok(Some(pointer)) => visit(pointer),
                        Err(damage @ Damage::Newer) => {
                            return Err(unread(&format!(
                                "at offset {}, {damage}",
                                record.offset()
                            )));
                        }
                        Ok(None) | Err(_) => {}
                    }
                    if ends
                        .get(&record.partition())
                        .is_some_and(|end| record.offset() + 1 >= *end)
                    {
                        ends.remove(&record.partition());
                    }
                }
                Err(KafkaError::PartitionEOF(partition)) => drop(ends.remove(&partition)),
                Err(error) => return Err(unread(&error)),
            }
        }
        Ok(())
    }
}
