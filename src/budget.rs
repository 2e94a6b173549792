//! The memory budget. Bytes are reserved here before they are read, inflated or built.
//!
//! It is divided into pools so that a full one cannot deadlock another. Work takes them in the
//! order requests, inflated, outgoing, responses, and never waits on a pool in which it holds bytes
//! that only it can release.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Pools count in these units, since a semaphore hands out at most 2^32 permits at once.
const UNIT_BYTES: usize = 64;
pub const MIN_BYTES: u64 = 32 << 20;
pub const MAX_BYTES: u64 = 64 << 30;

pub struct Budget {
    /// Frames from clients.
    pub requests: Pool,
    /// Decompressed batches, and what is noted about each record.
    pub inflated: Pool,
    /// Rebuilt batches, and records queued in headgate's own producers.
    pub outgoing: Pool,
    /// Frames from brokers.
    pub responses: Pool,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let sixteenths = |share: usize| Pool::new(bytes / 16 * share);
        Self {
            requests: sixteenths(7),
            inflated: sixteenths(5),
            outgoing: sixteenths(1),
            responses: sixteenths(3),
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

/// Keeps resident memory near the budget. Left alone, glibc learns to keep freed buffers of up to
/// 32 MiB, in an arena for each thread, and the same bytes are then paid for several times over.
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code)]
    // SAFETY: `mallopt` takes the allocator's own lock, and only sets thresholds.
    unsafe {
        // Just above a broker's default batch, so that ordinary frames are reused and not mapped.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1280 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}

#[derive(Clone)]
pub struct Pool {
    free: Arc<Semaphore>,
    capacity_bytes: usize,
}

impl Pool {
    fn new(bytes: usize) -> Self {
        let units = bytes / UNIT_BYTES;
        Self {
            free: Arc::new(Semaphore::new(units)),
            capacity_bytes: units * UNIT_BYTES,
        }
    }

    pub fn capacity_bytes(&self) -> usize {
        self.capacity_bytes
    }

    pub fn free_bytes(&self) -> usize {
        self.free.available_permits() * UNIT_BYTES
    }

    fn units(&self, bytes: usize) -> u32 {
        bytes.min(self.capacity_bytes).div_ceil(UNIT_BYTES) as u32
    }

    /// Waits its turn. Callers refuse what exceeds `capacity_bytes` beforehand.
    pub async fn reserve(&self, bytes: usize) -> Reserved {
        Reserved(
            self.free
                .clone()
                .acquire_many_owned(self.units(bytes))
                .await
                .ok(),
        )
    }

    pub fn try_reserve(&self, bytes: usize) -> Option<Reserved> {
        let permit = self
            .free
            .clone()
            .try_acquire_many_owned(self.units(bytes))
            .ok()?;
        Some(Reserved(Some(permit)))
    }
}

/// Bytes held until this is dropped.
#[derive(Default)]
pub struct Reserved(Option<OwnedSemaphorePermit>);

impl Reserved {
    pub fn shrink_to(&mut self, bytes: usize) {
        if let Some(permit) = &mut self.0 {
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
    use super::*;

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
        assert_eq!(
            budget
                .pools()
                .iter()
                .map(|(_, pool)| pool.capacity_bytes())
                .sum::<usize>(),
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
