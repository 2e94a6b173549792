//! Keeps the fold up to date with the state topic, and folds it afresh when following will not do:
//! at the start of a long topic, after a record was missed, and once the topic has been replaced.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::sleep;
use uuid::Uuid;

use super::StateError;
use super::fold::Fold;
use super::log::StateLog;
use crate::kafka::{Cluster, ClusterError, ReadBound, Reading, Start, TopicReader};
use crate::protocol::topic::Loss;

/// A topic of no more offsets than this is read from its start, with no search for a snapshot.
const SHORT_TOPIC: i64 = 1000;
const RETRY_EVERY: Duration = Duration::from_secs(1);

/// Tells a record's writer what [`Fold::apply`] made of it.
type ReadBack = oneshot::Sender<Result<bool, String>>;

/// How far the topic has been read.
#[derive(Default)]
pub struct ReadProgress {
    /// Our own records that have not come back yet, by key.
    pub awaited: Mutex<HashMap<Vec<u8>, ReadBack>>,
    pub caught_up: watch::Sender<bool>,
    /// The offset of the next record.
    pub position: watch::Sender<i64>,
    /// Of the topic that the fold is of.
    pub topic_id: Mutex<Uuid>,
    /// Why the fold is not that of the topic, while it is being made afresh.
    pub fault: Mutex<Option<Fault>>,
    /// Asks for that.
    pub replaced: Notify,
}

#[derive(Clone)]
pub enum Fault {
    Lost(Loss),
    /// The fold lacks records, so nothing may be judged by it.
    Behind(String),
}

pub struct Follower {
    pub cluster: Cluster,
    pub topic: String,
    pub fold: Arc<Fold>,
    pub progress: Arc<ReadProgress>,
}

impl Follower {
    pub async fn reader(&self, start: Start) -> Result<TopicReader, ClusterError> {
        let reading = Reading {
            topic: &self.topic,
            partitions: vec![0],
            start,
            // Only marks are written in transactions, and a killed replay leaves one open.
            uncommitted: true,
            follows: true,
            bound: ReadBound::default().without_content(),
        };
        TopicReader::open(&self.cluster, reading).await
    }

    /// Never ends. `reader` stands at the topic's start.
    pub async fn run(self, mut reader: TopicReader) {
        if reader.ends().get(&0).is_some_and(|end| *end > SHORT_TOPIC) {
            drop(reader);
            reader = self.fold_afresh().await;
        }
        loop {
            let fault = tokio::select! {
                fault = self.follow(&mut reader) => fault,
                () = self.progress.replaced.notified() => Fault::Lost(Loss::Replaced),
            };
            *self.progress.fault.lock() = Some(fault);
            // Their writers take them for lost, and try again.
            self.progress.awaited.lock().clear();
            drop(reader);
            reader = self.fold_afresh().await;
        }
    }

    async fn follow(&self, reader: &mut TopicReader) -> Fault {
        let Self { fold, progress, .. } = self;
        loop {
            match reader.next().await {
                Ok(Some(item)) => {
                    let record = item.into_record();
                    // A write that has gone to a new topic must not count as read back.
                    if record.place.offset < *progress.position.borrow() {
                        return Fault::Lost(Loss::Replaced);
                    }
                    let applied = fold.apply(record.place.offset, &record.content);
                    if fold.snapshots.lock().has_missed {
                        return Fault::Behind("it is reading the newest snapshot".into());
                    }
                    progress.position.send_replace(record.place.offset + 1);
                    let key = record.content.key.unwrap_or_default();
                    if let Some(writer) = progress.awaited.lock().remove(&*key) {
                        // The writer may have given up; the record stands all the same.
                        let _ = writer.send(applied.map_err(|error| error.to_string()));
                    }
                }
                Ok(None) => {
                    let next = reader.position(0);
                    (progress.position).send_modify(|position| *position = next.max(*position));
                    progress.caught_up.send_replace(true);
                }
                Err(error) => tracing::warn!(%error, "cannot read the state topic"),
            }
        }
    }

    /// Tries until it can, and returns a reader of what comes after.
    async fn fold_afresh(&self) -> TopicReader {
        loop {
            let error = match self.try_to_fold_afresh().await {
                Ok(reader) => {
                    *self.progress.fault.lock() = None;
                    return reader;
                }
                Err(error) => error,
            };
            {
                let mut fault = self.progress.fault.lock();
                *fault = match (error, fault.take()) {
                    (StateError::Cluster(ClusterError::StateLost(_, loss)), _) => {
                        Some(Fault::Lost(loss))
                    }
                    (_, lost @ Some(Fault::Lost(_))) => lost,
                    (error, _) => Some(Fault::Behind(error.to_string())),
                };
            }
            // Whoever waits for the first reading finds the fault.
            self.progress.caught_up.send_replace(true);
            sleep(RETRY_EVERY).await;
        }
    }

    async fn try_to_fold_afresh(&self) -> Result<TopicReader, StateError> {
        let lost = |loss| ClusterError::StateLost(self.topic.clone(), loss);
        let id = self.cluster.topic_id(&self.topic).await?;
        let id = id.ok_or_else(|| lost(Loss::Missing))?;
        let log = StateLog::open(&self.cluster, &self.topic).await?;
        let end = log.offsets().await?.end;
        let fresh = log.fold(end).await?.fold;
        let (known_id, position) = (
            *self.progress.topic_id.lock(),
            *self.progress.position.borrow(),
        );
        // A broker from before Kafka 2.8 gives every topic the same id.
        let is_another = id != known_id || end < position;
        if is_another && !fresh.is_in_use() {
            return Err(lost(Loss::Replaced).into());
        }
        let reader = self.reader(Start::At([(0, end)].into())).await?;
        self.fold.replace_with(fresh);
        *self.progress.topic_id.lock() = id;
        self.progress.position.send_replace(end);
        Ok(reader)
    }
}
