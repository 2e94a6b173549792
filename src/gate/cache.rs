//! A least-recently-used cache that is bounded in bytes and shared between threads.

use std::borrow::Borrow;
use std::hash::Hash;

use lru::LruCache;
use parking_lot::Mutex;

/// What an entry costs beyond its stated weight.
const ENTRY_BYTES: usize = 160;

pub struct Cache<K, V> {
    max_bytes: usize,
    inner: Mutex<Inner<K, V>>,
}

struct Inner<K, V> {
    entries: LruCache<K, (V, usize)>,
    bytes: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            inner: Mutex::new(Inner {
                entries: LruCache::unbounded(),
                bytes: 0,
            }),
        }
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.inner
            .lock()
            .entries
            .get(key)
            .map(|(value, _)| value.clone())
    }

    /// An entry heavier than the whole cache is not kept.
    pub fn insert(&self, key: K, value: V, weight_bytes: usize) {
        let weight = weight_bytes + ENTRY_BYTES;
        if weight > self.max_bytes {
            return;
        }
        let mut inner = self.inner.lock();
        inner.bytes += weight;
        if let Some((_, replaced)) = inner.entries.put(key, (value, weight)) {
            inner.bytes -= replaced;
        }
        while inner.bytes > self.max_bytes
            && let Some((_, (_, evicted))) = inner.entries.pop_lru()
        {
            inner.bytes -= evicted;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entries_make_room() {
        let cache = Cache::new(2 * (1000 + ENTRY_BYTES));
        cache.insert('a', 1, 1000);
        cache.insert('b', 2, 1000);
        cache.insert('a', 3, 1000);
        cache.insert('c', 4, 1000);
        cache.insert('d', 5, 5000);
        assert_eq!(
            ['a', 'b', 'c', 'd'].map(|key| cache.get(&key)),
            [Some(3), None, Some(4), None]
        );
    }
}
