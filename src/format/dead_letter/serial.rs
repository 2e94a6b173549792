//! The number by which a mark names a dead letter wherever it is copied to.
//!
//! An id cannot serve: the same record has the same id when it is sent again, and ids do not form
//! ranges. A sidecar counts each partition's letters up from a random start, so a backlog of any
//! length is a few ranges.

use std::num::NonZeroUsize;

use lru::LruCache;

use super::Letter;
use crate::wire::Headers;
use crate::wire::produce::TopicPartition;

pub(super) const HEADER: &str = "headgate.serial";
/// Serials that sidecars give out lie below this, and those that are derived from here on.
const FIRST_DERIVED: i64 = 1 << 62;
/// A partition that is forgotten starts another range.
const REMEMBERED_PARTITIONS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// The next serial of each partition.
pub struct Serials(LruCache<TopicPartition, i64>);

impl Default for Serials {
    fn default() -> Self {
        Self(LruCache::sparse(REMEMBERED_PARTITIONS))
    }
}

impl Serials {
    /// The first of `count` serials in a row, which are never given out again.
    pub fn take(&mut self, origin: &TopicPartition, count: usize, random: u128) -> i64 {
        // Both halves, since a UUID has fixed bits in each.
        let random = (random >> 64) as i64 ^ random as i64;
        // All have as many digits, so that a letter's size is not left to chance.
        let start = || FIRST_DERIVED / 4 + random.rem_euclid(FIRST_DERIVED / 2);
        let next = self.0.get_or_insert_mut(origin.clone(), start);
        std::mem::replace(next, *next + count as i64)
    }
}

/// What the headers of a stored letter give as its serial.
pub fn stated(headers: Headers<'_>) -> Option<i64> {
    let (_, value) = headers.iter().find(|it| it.0 == HEADER.as_bytes())?;
    let serial = str::from_utf8(value?).ok()?.parse().ok();
    serial.filter(|serial| (0..FIRST_DERIVED).contains(serial))
}

/// For a letter with no serial. The same record has the same one if it is refused again at the same
/// position, so only the times can tell the two apart.
pub fn derived(letter: &Letter) -> i64 {
    let digest = blake3::hash(format!("{} {}", letter.id, letter.position).as_bytes());
    let number = i64::from_be_bytes(std::array::from_fn(|index| digest.as_bytes()[index]));
    FIRST_DERIVED + number.rem_euclid(FIRST_DERIVED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partitions_letters_are_numbered_in_a_row_whatever_lies_between() {
        let origin = |partition| TopicPartition {
            topic: "orders".into(),
            partition,
        };
        let mut serials = Serials::default();
        let first = serials.take(&origin(0), 3, u128::MAX >> 7);
        assert_ne!(serials.take(&origin(1), 5, 9), first + 3);
        assert_eq!(serials.take(&origin(0), 1, 9), first + 3);
        assert!((0..FIRST_DERIVED).contains(&first));
    }
}
