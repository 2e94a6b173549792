//! The memory budget. Bytes are reserved here before they are read, inflated or built.
//!
//! It is divided into pools so that a full one cannot deadlock another. Work takes them in the
//! order requests, inflated, outgoing, responses, and never waits on a pool in which it holds bytes
//! that only it can release. What the pools leave is for the caches, which evict and never wait.

mod allocator;
pub mod heavy;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use self::allocator::{Spares, Trimmer};
pub use self::allocator::{prefer_huge_pages, tune_allocator, tune_allocator_for_speed};

/// Pools count in these units, since a semaphore hands out at most 2^32 permits at once.
const UNIT_BYTES: usize = 64;
/// Just above a broker's default batch, and a client's default request.
const ORDINARY_BYTES: usize = 1280 << 10;
pub const MIN_BYTES: u64 = 32 << 20;
pub const MAX_BYTES: u64 = 64 << 30;
/// Enough for a few hundred tables, and a few thousand partitions.
const MIN_CACHE_BYTES: usize = 8 << 20;

pub struct Budget {
    /// Frames from clients.
    pub requests: Pool,
    /// Decompressed batches, and what is noted about each record.
    pub inflated: Pool,
    /// Rebuilt batches, and records queued in headgate's own producers.
    pub outgoing: Pool,
    /// Frames from brokers.
    pub responses: Pool,
    pub caches: Caches,
}

/// The most that each cache may hold, in bytes.
pub struct Caches {
    /// Schemas by their ids in the registry.
    pub registry: usize,
    /// Schemas that came with records, and comparisons.
    pub gate: usize,
    /// Sequence numbers.
    pub producers: usize,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let parts = |share: usize| bytes / 32 * share;
        let cache_bytes = parts(4).max(MIN_CACHE_BYTES);
        Self {
            requests: Pool::new(parts(12)),
            inflated: Pool::new(parts(9)),
            outgoing: Pool::new(parts(2)),
            responses: Pool::new(parts(5)),
            caches: Caches {
                registry: cache_bytes / 2,
                gate: cache_bytes / 4,
                producers: cache_bytes / 4,
            },
        }
    }

    pub fn pools(&self) -> [(&'static str, &Pool); 4] {
        [
            ("requests", &self.requests),
            ("inflated", &self.inflated),
            ("outgoing", &self.outgoing),
            ("responses", &self.responses),
        ]
    }
}

#[derive(Clone)]
pub struct Pool {
    free: Arc<Semaphore>,
    /// What large frames may still take, of all but an eighth of the pool.
    free_for_large: Arc<Semaphore>,
    waiting: Arc<AtomicUsize>,
    /// When each wait for `free` began, oldest first.
    waits: Arc<Mutex<Vec<Instant>>>,
    spares: Arc<Spares>,
    trimmer: Arc<Trimmer>,
    capacity_bytes: usize,
}

impl Pool {
    pub fn new(bytes: usize) -> Self {
        let units = bytes / UNIT_BYTES;
        Self {
            free: Arc::new(Semaphore::new(units)),
            free_for_large: Arc::new(Semaphore::new(units - units / 8)),
            waiting: Arc::default(),
            waits: Arc::default(),
            spares: Arc::new(Spares::beside(bytes)),
            trimmer: Arc::new(Trimmer::of(bytes)),
            capacity_bytes: units * UNIT_BYTES,
        }
    }

    pub fn capacity_bytes(&self) -> usize {
        self.capacity_bytes
    }

    pub fn free_bytes(&self) -> usize {
        self.free.available_permits() * UNIT_BYTES
    }

    /// Room for bytes that are reserved.
    pub fn buffer(&self, bytes: usize) -> BytesMut {
        self.spares.buffer(bytes)
    }

    fn units(&self, bytes: usize) -> u32 {
        bytes.min(self.capacity_bytes).div_ceil(UNIT_BYTES) as u32
    }

    /// Whether anyone is waiting for bytes.
    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// How long the first in line has waited for bytes that others hold.
    pub fn longest_wait(&self) -> Duration {
        let waits = self.waits.lock();
        waits.first().map(Instant::elapsed).unwrap_or_default()
    }

    async fn take(&self, from: &Arc<Semaphore>, units: u32) -> Option<OwnedSemaphorePermit> {
        struct Waiter<'a>(&'a Pool, Option<Instant>);
        impl Drop for Waiter<'_> {
            fn drop(&mut self) {
                self.0.waiting.fetch_sub(1, Ordering::Relaxed);
                let mut waits = self.0.waits.lock();
                if let Some(place) = waits.iter().position(|began| Some(*began) == self.1) {
                    waits.remove(place);
                }
            }
        }
        if let Ok(permit) = from.clone().try_acquire_many_owned(units) {
            return Some(permit);
        }
        let began = Arc::ptr_eq(from, &self.free).then(Instant::now);
        self.waiting.fetch_add(1, Ordering::Relaxed);
        self.waits.lock().extend(began);
        let _waiter = Waiter(self, began);
        from.clone().acquire_many_owned(units).await.ok()
    }

    /// Waits its turn. Callers refuse what exceeds `capacity_bytes` beforehand.
    pub async fn reserve(&self, bytes: usize) -> Reserved {
        let permit = self.take(&self.free, self.units(bytes)).await;
        self.hand_out(permit, bytes)
    }

    /// As `reserve`, for a frame that comes at its peer's pace. Large ones wait in a line of their
    /// own and leave an eighth of the pool, so that ordinary ones need not wait behind them.
    pub async fn reserve_frame(&self, bytes: usize) -> Reserved {
        let all = self.units(self.capacity_bytes);
        let _of_large = match bytes {
            ..=ORDINARY_BYTES => None,
            _ => {
                self.take(&self.free_for_large, self.units(bytes).min(all - all / 8))
                    .await
            }
        };
        Reserved {
            _of_large,
            ..self.reserve(bytes).await
        }
    }

    pub fn try_reserve(&self, bytes: usize) -> Option<Reserved> {
        let permit = self.free.clone().try_acquire_many_owned(self.units(bytes));
        Some(self.hand_out(Some(permit.ok()?), bytes))
    }

    fn hand_out(&self, permit: Option<OwnedSemaphorePermit>, bytes: usize) -> Reserved {
        self.trimmer.before_use(bytes, self.free_bytes());
        Reserved {
            bytes: permit,
            _of_large: None,
        }
    }
}

/// Bytes held until this is dropped.
#[derive(Default)]
pub struct Reserved {
    bytes: Option<OwnedSemaphorePermit>,
    _of_large: Option<OwnedSemaphorePermit>,
}

impl Reserved {
    /// Moves `bytes` into a reservation of their own.
    pub fn split_off(&mut self, bytes: usize) -> Self {
        let split = |permit: &mut OwnedSemaphorePermit| {
            permit.split(bytes.div_ceil(UNIT_BYTES).min(permit.num_permits()))
        };
        Self {
            bytes: self.bytes.as_mut().and_then(split),
            _of_large: None,
        }
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        if let Some(permit) = &mut self.bytes {
            drop(
                permit.split(
                    permit
                        .num_permits()
                        .saturating_sub(bytes.div_ceil(UNIT_BYTES)),
                ),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_ordinary_frame_does_not_wait_behind_large_ones() {
        let pool = Budget::new(MIN_BYTES as usize).requests;
        let first = pool.reserve_frame(10 << 20).now_or_never().unwrap();
        let mut second = Box::pin(pool.reserve_frame(pool.capacity_bytes()));
        assert!(!pool.is_wanted());
        assert!((&mut second).now_or_never().is_none());
        assert!(pool.is_wanted());
        assert!(pool.reserve_frame(ORDINARY_BYTES).now_or_never().is_some());
        drop(first);
        assert!(second.now_or_never().is_some());
        assert!(!pool.is_wanted());
    }

    #[test]
    fn the_default_budget_has_room_for_a_record_of_128_mib() {
        let budget = Budget::new(512 << 20);
        assert!(
            budget
                .requests
                .capacity_bytes()
                .min(budget.inflated.capacity_bytes())
                > 129 << 20
        );
        let pools = budget.pools().map(|(_, pool)| pool.capacity_bytes());
        let caches = &budget.caches;
        assert_eq!(
            pools.iter().sum::<usize>() + caches.registry + caches.gate + caches.producers,
            512 << 20
        );
    }

    #[test]
    fn bytes_come_back_when_a_reservation_shrinks_or_ends() {
        let pool = Pool::new(6400);
        let mut held = pool.try_reserve(6400).unwrap();
        assert!(pool.try_reserve(1).is_none());
        held.shrink_to(640);
        assert_eq!(pool.free_bytes(), 5760);
        drop(held);
        assert_eq!(pool.free_bytes(), 6400);
    }
}
