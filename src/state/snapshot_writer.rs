//! Writes a snapshot of the state into its topic.

use uuid::Uuid;

use super::log::{StateLog, key_of};
use super::{State, StateError};
use crate::format::state::Kind;
use crate::format::state::snapshot::SnapshotBegin;

impl State {
    pub fn is_snapshot_due(&self) -> bool {
        self.fold.snapshots.lock().is_due() && self.check_understood().is_ok()
    }

    /// Returns the offset at which it began. It is made of a fold of its own, so judging goes on.
    pub async fn write_snapshot(&self) -> Result<i64, StateError> {
        let log = StateLog::open(&self.cluster, &self.topic).await?;
        let (id, before) = (Uuid::new_v4(), log.offsets().await?.end);
        let begin = SnapshotBegin { id }.encode();
        let (key, mut offset) = (begin.key(id), None);
        self.put(&key, Some(&begin.value)).await?;
        let since = before..log.offsets().await?.end;
        let find =
            |record: &_| offset = offset.or((key_of(record) == key).then_some(record.place.offset));
        log.scan(since, find).await?;
        let offset = offset.ok_or_else(|| StateError::NotReadBack("it is gone".into()))?;
        let folded = log.fold(offset).await?;
        let snapshot = tokio::task::spawn_blocking(move || folded.snapshot(offset));
        let snapshot = snapshot.await.map_err(|_| StateError::Slow)??;
        log.write_snapshot(id, snapshot).await?;
        self.refresh().await?;
        Ok(offset)
    }
}
