//! One page of a list whose items are read in any order, within a bound on memory.

use std::collections::BTreeMap;

/// A page ends early once it is this large.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// The items with the lowest keys so far.
pub struct Lowest<K, T> {
    limit: usize,
    items: BTreeMap<K, (T, usize)>,
    bytes: usize,
    /// The lowest key that has been left out. A page has no gaps, so all above it are too.
    left_out: Option<K>,
}

impl<K: Ord, T> Lowest<K, T> {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            items: BTreeMap::new(),
            bytes: 0,
            left_out: None,
        }
    }

    /// `item` gives the item and its size, and is called only if that could be on the page.
    pub fn offer(&mut self, key: K, item: impl FnOnce() -> (T, usize)) {
        if self.left_out.as_ref().is_some_and(|first| key >= *first) {
            return;
        }
        let (item, bytes) = item();
        self.bytes += bytes;
        self.items.insert(key, (item, bytes));
        while let Some((_, (_, last_bytes))) = self.items.last_key_value()
            && (self.items.len() > self.limit || self.bytes - last_bytes > MAX_PAGE_BYTES)
        {
            self.bytes -= last_bytes;
            self.left_out = self.items.pop_last().map(|(key, _)| key);
        }
    }

    pub fn has_more(&self) -> bool {
        self.left_out.is_some()
    }

    /// In the order of their keys.
    pub fn into_items(self) -> impl Iterator<Item = T> {
        self.items.into_values().map(|(item, _)| item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(limit: usize, sizes: &[(u8, usize)]) -> (bool, Vec<u8>) {
        let mut page = Lowest::new(limit);
        for &(key, bytes) in sizes {
            page.offer(key, || (key, bytes));
        }
        (page.has_more(), page.into_items().collect())
    }

    #[test]
    fn a_page_has_the_lowest_keys_whatever_their_order() {
        let small = [(3, 1), (1, 1), (4, 1), (2, 1)];
        assert_eq!(page(2, &small), (true, vec![1, 2]));
        assert_eq!(page(4, &small), (false, vec![1, 2, 3, 4]));
    }

    #[test]
    fn a_large_page_ends_early_and_has_no_gap() {
        let large = MAX_PAGE_BYTES + 1;
        assert_eq!(page(9, &[(3, 1), (2, large), (4, 0), (1, 1)]).1, [1, 2]);
        assert_eq!(page(9, &[(1, large)]), (false, vec![1]));
    }
}
