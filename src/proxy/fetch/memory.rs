//! The memory in which a response's records are inflated and put together again.
//!
//! A pool serves its waiters in order, so one that waits while it holds bytes can wait behind
//! another that needs those very bytes. Memory is therefore waited for only with none in hand.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::error::RestoreError;
use crate::budget::heavy::{Inflation, compute};
use crate::budget::{Pool, Reserved};
use crate::format::content::Damage;
use crate::wire::{InflateError, Records, StoredBatch};

/// Bounded, since the response in hand holds memory of another pool.
const MEMORY_WAIT: Duration = Duration::from_secs(2);
/// For a record's index entry, and a batch of its own should it need one.
const RECORD_NOTE_BYTES: usize = 384;

/// What one response holds of one pool.
pub struct FetchMemory<'a> {
    pool: &'a Pool,
    /// What slow records hold of the pool, which is not worth waiting for.
    slow_bytes: usize,
    /// Until the response is sent.
    kept: Vec<Arc<Reserved>>,
}

impl<'a> FetchMemory<'a> {
    pub fn new(pool: &'a Pool, slow_bytes: usize) -> Self {
        Self {
            pool,
            slow_bytes,
            kept: Vec::new(),
        }
    }

    pub fn capacity_bytes(&self) -> usize {
        self.pool.capacity_bytes()
    }

    pub fn keep(&mut self, held: impl Into<Arc<Reserved>>) {
        self.kept.push(held.into());
    }

    pub fn try_reserve(&self, bytes: usize) -> Result<Reserved, RestoreError> {
        self.pool.try_reserve(bytes).ok_or(RestoreError::Later)
    }

    /// Inflates a batch that lies in `bytes`, and reserves `extra_bytes` along with it. The caller
    /// must have dropped or kept all that it reserved before.
    pub async fn read_batch(
        &self,
        bytes: &Bytes,
        batch: StoredBatch<'_>,
        extra_bytes: usize,
    ) -> Result<(Records, Reserved), RestoreError> {
        let unreadable = |error| match error {
            InflateError::TooLarge if self.slow_bytes > 0 => RestoreError::Later,
            InflateError::TooLarge => Damage::TooLarge.into(),
            InflateError::Corrupt => RestoreError::Damaged(Damage::Label),
        };
        let codec = batch.codec().ok_or(Damage::Label)?;
        let notes_bytes = batch
            .count()
            .saturating_mul(RECORD_NOTE_BYTES)
            .saturating_add(extra_bytes);
        let payload = bytes.slice_ref(batch.payload());
        let room = self.capacity_bytes().saturating_sub(self.slow_bytes);
        let mut inflation =
            Inflation::new(codec, payload, notes_bytes, room).map_err(unreadable)?;
        loop {
            let held = self.reserve(inflation.next_bytes()).await?;
            if let Some((payload, held)) = inflation.attempt(held).map_err(unreadable)? {
                let records = compute(payload.len(), || batch.records(payload));
                return Ok((records.map_err(|_| Damage::Label)?, held));
            }
        }
    }

    async fn reserve(&self, bytes: usize) -> Result<Reserved, RestoreError> {
        if !self.kept.is_empty() {
            return self.try_reserve(bytes);
        }
        let reserving = timeout(MEMORY_WAIT, self.pool.reserve(bytes));
        reserving.await.map_err(|_| RestoreError::Later)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_response_waits_for_a_pool_only_while_it_holds_none_of_it() {
        let pool = Pool::new(6400);
        let mut memory = FetchMemory::new(&pool, 0);
        let held = pool.try_reserve(6400).unwrap();
        assert!(memory.reserve(64).now_or_never().is_none());
        memory.keep(held);
        assert!(matches!(
            memory.reserve(64).now_or_never(),
            Some(Err(RestoreError::Later))
        ));
    }
}
