//! Deletes the bodies that no record points to any more.
//!
//! Bodies are listed before their topic is read, so a pointer written in between is seen. One
//! written later belongs to a body that is younger than the grace period, because every attempt to
//! write a pointer stores its body again. A replay with no `--store` cannot do that, and its copy
//! lets compaction remove the original, so the topic is then read on to its new end.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::Serialize;
use uuid::Uuid;

use crate::format::claim_check::{Pointer, object_name};
use crate::format::content::Damage;
use crate::kafka::{Cluster, ClusterError, ReadBound, Reading, Start, TopicReader};
use crate::protocol::topic::check_name;
use crate::store::{Store, StoreError};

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
            .filter_map(|folder| check_name(folder.filename()?).ok())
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
            if let Some(id) = id.filter(|id| object.location.as_ref() == object_name(topic, *id)) {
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
            return match self.cluster.doubt_that_missing(topic).await? {
                None => Ok(()),
                Some(code) => Err(unread(&format_args!(
                    "a broker does not know it, but the controller does not confirm that it is gone: {code}"
                ))),
            };
        };
        let ends = self
            .read(topic, partitions, Start::Beginning, &mut visit)
            .await?;
        self.read(topic, partitions, Start::At(ends), &mut visit)
            .await?;
        match self.cluster.most_partitions(topic).await? > partitions as usize {
            true => Err(unread(
                &"it has more partitions than a broker first said; sweep again",
            )),
            false => Ok(()),
        }
    }

    /// Returns where each partition ended.
    async fn read(
        &self,
        topic: &str,
        partitions: i32,
        start: Start,
        visit: &mut impl FnMut(Pointer),
    ) -> Result<HashMap<i32, i64>, SweepError> {
        let unread = |cause: String| SweepError::Unread(topic.to_owned(), cause);
        let reading = Reading {
            topic,
            partitions: (0..partitions).collect(),
            start,
            // An open transaction may yet commit its pointers.
            uncommitted: true,
            follows: false,
            bound: ReadBound::default().without_content(),
        };
        let mut reader = TopicReader::open(self.cluster, reading)
            .await
            .map_err(|error| unread(error.to_string()))?;
        while let Some(item) = reader
            .next()
            .await
            .map_err(|error| unread(error.to_string()))?
        {
            let record = item.into_record();
            match Pointer::read(record.content.headers.view(), topic) {
                Ok(Some(pointer)) => visit(pointer),
                Err(damage @ Damage::Newer) => {
                    return Err(unread(format!(
                        "at offset {}, {damage}",
                        record.place.offset
                    )));
                }
                Ok(None) | Err(_) => {}
            }
        }
        Ok(reader.ends().clone())
    }
}
