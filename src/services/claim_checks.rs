//! Puts a claim check's body back, for headgate's own readers.

use super::Services;
use crate::format::claim_check::{self, Pointer};
use crate::format::content::Damage;
use crate::store::StoreError;
use crate::wire::OwnedRecord;

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("a record's body is in object storage; give --store")]
    NoStore,
}

impl Services {
    /// `None` for a record that is no pointer.
    pub async fn restore_claim_check(
        &self,
        topic: &str,
        record: &OwnedRecord,
    ) -> Result<Result<Option<OwnedRecord>, Damage>, RestoreError> {
        let headers = record.headers.view();
        let pointer = match Pointer::read(headers, topic) {
            Ok(Some(pointer)) => pointer,
            other => return Ok(other.map(|_| None)),
        };
        let store = self.store.as_ref().ok_or(RestoreError::NoStore)?;
        let restore = |body| {
            claim_check::HEADERS.restore(record.timestamp, record.key.as_deref(), headers, body)
        };
        Ok(store.get(topic, pointer).await?.and_then(restore).map(Some))
    }
}
