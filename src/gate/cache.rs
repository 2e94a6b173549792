//! A least-recently-used cache that is bounded in bytes and shared between threads.
//!
//! Topics take turns, and under plain LRU a round of more than fit would evict each entry just
//! before its next use. So a full cache lets only some newcomers in, and keeps its share of hits.

use std::borrow::Borrow;
use std::hash::Hash;

use lru::LruCache;
use parking_lot::Mutex;

/// What an entry costs beyond its stated weight.
const ENTRY_BYTES: usize = 160;
/// A full cache admits one newcomer in this many, by chance, so that no rhythm keeps one out.
const ADMIT_ONE_IN: u32 = 16;

pub struct Cache<K, V> {
    max_bytes: usize,
    inner: Mutex<Inner<K, V>>,
}

struct Inner<K, V> {
    entries: LruCache<K, (V, usize)>,
    bytes: usize,
    chance: fastrand::Rng,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            inner: Mutex::new(Inner {
                entries: LruCache::unbounded(),
                bytes: 0,
                chance: fastrand::Rng::with_seed(0),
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
        if inner.bytes + weight > self.max_bytes && inner.chance.u32(..ADMIT_ONE_IN) != 0 {
            return;
        }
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

    /// Uses each key in turn, and counts the hits.
    fn round(cache: &Cache<u32, ()>, keys: std::ops::Range<u32>) -> usize {
        let is_hit = |key: &u32| {
            let found = cache.get(key).is_some();
            if !found {
                cache.insert(*key, (), 1000);
            }
            found
        };
        keys.filter(is_hit).count()
    }

    fn with_room_for(entries: usize) -> Cache<u32, ()> {
        Cache::new(entries * (1000 + ENTRY_BYTES))
    }

    #[test]
    fn a_round_of_more_entries_than_fit_keeps_most_of_those_that_do() {
        let cache = with_room_for(1000);
        let hits = [(); 20].map(|()| round(&cache, 0..2000));
        assert!(
            hits[1..].iter().all(|hits| (850..=1000).contains(hits)),
            "{hits:?}"
        );
    }

    #[test]
    fn entries_that_are_no_longer_used_make_room() {
        let cache = with_room_for(100);
        round(&cache, 0..100);
        assert!((0..200).any(|_| round(&cache, 100..200) == 100));
        assert_eq!(round(&cache, 0..1), 0);
    }

    #[test]
    fn an_entry_heavier_than_the_cache_evicts_nothing() {
        let cache = with_room_for(2);
        round(&cache, 0..2);
        (0..100).for_each(|_| cache.insert(9, (), 5000));
        assert_eq!((cache.get(&9), round(&cache, 0..2)), (None, 2));
    }
}
