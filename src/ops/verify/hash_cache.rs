//! The hashes of a column's recent values, by the bytes that they came in. Many columns have few
//! values, and looking one up costs a fraction of reading it.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use xxhash_rust::xxh3::xxh3_64;

use super::row::{ABSENT, ValueHash};

/// Further columns share the slots of these.
const COLUMNS: usize = 32;
const SLOTS: usize = 512;
/// Longer values seldom repeat.
const MAX_VALUE_BYTES: usize = 256;

/// A column with this many misses is not looked up for a while. A hit makes up for three.
const MOST_MISSES: u32 = 4 * SLOTS as u32;
const PAUSE: u32 = 64 * MOST_MISSES;

#[derive(Clone)]
struct Column {
    slots: [Cell<(u64, ValueHash)>; SLOTS],
    /// Goes on counting through a pause.
    misses: Cell<u32>,
}

thread_local! {
    static CACHE: Vec<Column> = {
        let slots = [const { Cell::new((0, ABSENT)) }; SLOTS];
        vec![Column { slots, misses: Cell::new(0) }; COLUMNS]
    };
}

/// Stands for one way of reading bytes, such as one schema's.
pub struct HashCache(u64);

impl HashCache {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// `read` must give the same for the same bytes in that column of that table.
    #[inline]
    pub fn hash(
        &self,
        (table, column): (u16, usize),
        bytes: &[u8],
        read: impl FnOnce() -> Option<ValueHash>,
    ) -> Option<ValueHash> {
        CACHE.with(|cache| {
            let Column { slots, misses } = &cache[column % COLUMNS];
            let missed = misses.replace((misses.get() + 1) % PAUSE);
            if missed > MOST_MISSES || bytes.len() > MAX_VALUE_BYTES {
                return read();
            }
            let written = xxh3_64(bytes) ^ (self.0 << 32 | u64::from(table) << 16 | column as u64);
            let slot = &slots[written as usize % SLOTS];
            match slot.get() {
                (known, hash) if known == written && hash != ABSENT => {
                    misses.set(missed.saturating_sub(3));
                    Some(hash)
                }
                _ => read().inspect(|hash| slot.set((written, *hash))),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_bytes_are_read_once_for_each_reader_table_and_column() {
        let (one, other) = (HashCache::new(), HashCache::new());
        assert_eq!(one.hash((0, 0), b"7", || Some(10)), Some(10));
        assert_eq!(one.hash((0, 0), b"7", || None), Some(10));
        assert_eq!(one.hash((0, 0), b"8", || None), None);
        assert_eq!(one.hash((0, COLUMNS), b"7", || None), None);
        assert_eq!(one.hash((1, 0), b"7", || None), None);
        assert_eq!(other.hash((0, 0), b"7", || None), None);
    }
}
