//! Joins chunks for headgate's own readers, which read a partition forwards, inside a bound on
//! memory. A claim check's pointer stays a pointer.

use std::num::NonZeroUsize;

use lru::LruCache;

use crate::budget::{Pool, Reserved};
use crate::format::chunk::{self, Label};
use crate::format::content::Damage;
use crate::wire::{OwnedRecord, Place, StoredRecord};

/// For a reader outside the budget: two of the largest records at once.
const OWN_BYTES: usize = 288 << 20;
/// A failed write leaves a group that is never finished.
const MAX_UNFINISHED_GROUPS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// What a reader may hold of large records. By default it has `OWN_BYTES` to itself.
#[derive(Clone, Default)]
pub struct ReadBound {
    pub(super) budget: Option<Pool>,
    skips_content: bool,
}

impl ReadBound {
    /// Takes from `pool` only what is free at that moment, so producers never queue behind a
    /// reader.
    pub fn within(pool: &Pool) -> Self {
        Self {
            budget: Some(pool.clone()),
            skips_content: false,
        }
    }

    /// For a reader of headers alone. Every chunked record is then `Damage::TooLarge` to it.
    pub fn without_content(&self) -> Self {
        Self {
            skips_content: true,
            ..self.clone()
        }
    }
}

pub enum Item {
    Whole(StoredRecord),
    /// A chunk that does not end its group, as it is stored. A retry can store the last one twice.
    Part(StoredRecord),
    /// The last chunk of a group that is not joined, as it is stored.
    Damaged(StoredRecord, Damage),
}

impl Item {
    pub fn into_record(self) -> StoredRecord {
        let (Self::Whole(record) | Self::Part(record) | Self::Damaged(record, _)) = self;
        record
    }
}

struct ChunkGroup {
    first_offset: i64,
    next: usize,
    /// Never grows past its capacity, which is what was reserved.
    content: Option<(Vec<u8>, Reserved)>,
}

/// Serves one topic.
pub struct Joiner {
    pool: Option<Pool>,
    groups: LruCache<(i32, String), ChunkGroup>,
    /// Where recent groups ended.
    ended: LruCache<(i32, String), i64>,
    /// Covers the record that was last joined, until the caller comes for another.
    last_joined: Reserved,
}

impl Joiner {
    pub fn new(bound: &ReadBound) -> Self {
        let pool = || bound.budget.clone().unwrap_or_else(|| Pool::new(OWN_BYTES));
        Self {
            pool: (!bound.skips_content).then(pool),
            groups: LruCache::sparse(MAX_UNFINISHED_GROUPS),
            ended: LruCache::sparse(MAX_UNFINISHED_GROUPS),
            last_joined: Reserved::default(),
        }
    }

    /// A group that began before the reader did is `Damage::Missing`.
    pub fn push(&mut self, stored: StoredRecord) -> Item {
        self.last_joined = Reserved::default();
        let label = match Label::read(stored.content.headers.view()) {
            Ok(None) => return Item::Whole(stored),
            Ok(Some(label)) => label,
            Err(damage) => return Item::Damaged(stored, damage),
        };
        let (is_last, key) = (label.is_last(), (stored.partition, label.group));
        let mut group = self.groups.pop(&key).unwrap_or(ChunkGroup {
            first_offset: stored.place.offset,
            next: 0,
            content: None,
        });
        if label.index == group.next {
            let part = stored.content.value.as_deref().unwrap_or_default();
            if label.index == 0 {
                // No chunk is longer than the first.
                group.content = self.make_room(part.len().saturating_mul(label.count));
            }
            group
                .content
                .take_if(|(content, _)| content.capacity() - content.len() < part.len());
            if let Some((content, _)) = &mut group.content {
                content.extend_from_slice(part);
            }
            group.next += 1;
        }
        if !is_last {
            self.groups.put(key, group);
            return Item::Part(stored);
        }
        if group.next != label.count {
            return match self.ended.peek(&key) {
                Some(ended) if *ended < stored.place.offset => Item::Part(stored),
                _ => Item::Damaged(stored, Damage::Missing),
            };
        }
        self.ended.put(key, stored.place.offset);
        let place = Place {
            first_offset: group.first_offset,
            ..stored.place
        };
        let Some((content, reserved)) = group.content else {
            return Item::Damaged(StoredRecord { place, ..stored }, Damage::TooLarge);
        };
        self.last_joined = reserved;
        let OwnedRecord {
            timestamp,
            key,
            headers,
            ..
        } = &stored.content;
        match chunk::HEADERS.restore(*timestamp, key.as_deref(), headers.view(), content.into()) {
            Ok(content) => Item::Whole(StoredRecord {
                place,
                content,
                ..stored
            }),
            Err(damage) => Item::Damaged(stored, damage),
        }
    }

    /// The groups untouched for longest give way, which are those that a failed write left
    /// unfinished.
    fn make_room(&mut self, bytes: usize) -> Option<(Vec<u8>, Reserved)> {
        let pool = self
            .pool
            .as_ref()
            .filter(|pool| bytes <= pool.capacity_bytes())?;
        let mut oldest_first = self.groups.iter_mut().rev();
        loop {
            if let Some(reserved) = pool.try_reserve(bytes) {
                return Some((Vec::with_capacity(bytes), reserved));
            }
            oldest_first.find_map(|(_, group)| group.content.take())?;
        }
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::format::chunk::Cut;
    use crate::format::content::Layout;
    use crate::wire::{HeaderList, Record};

    /// The chunks of a value of 10,000 times `byte`.
    fn chunks(byte: u8) -> Vec<StoredRecord> {
        let (value, headers) = (vec![byte; 10_000], HeaderList::default());
        let record = Record {
            timestamp: 0,
            offset_delta: 0,
            key: None,
            value: Some(&value),
            headers: headers.view(),
            body: &[],
        };
        let cut = Cut::new(
            &record,
            Layout::Value,
            0,
            1509,
            Uuid::from_u128(byte.into()),
        )
        .unwrap();
        let stored = |index| {
            StoredRecord::at(
                0,
                index as i64,
                cut.chunk(&record, index, None, None).into(),
            )
        };
        (0..cut.count()).map(stored).collect()
    }

    fn push_all(joiner: &mut Joiner, chunks: &[StoredRecord]) -> Result<usize, Damage> {
        match chunks
            .iter()
            .map(|it| joiner.push(it.clone()))
            .collect::<Vec<_>>()
            .pop()
            .unwrap()
        {
            Item::Whole(record) => Ok(record.content.value.unwrap().len()),
            Item::Part(_) => Ok(0),
            Item::Damaged(_, damage) => Err(damage),
        }
    }

    #[test]
    fn what_a_reader_joins_comes_out_of_its_pool_and_goes_back() {
        let pool = Pool::new(16_000);
        let mut joiner = Joiner::new(&ReadBound::within(&pool));
        assert_eq!(push_all(&mut joiner, &chunks(1)), Ok(10_000));
        assert!(pool.free_bytes() <= 6000);
        drop(joiner);
        assert_eq!(pool.free_bytes(), 16_000);
    }

    #[test]
    fn a_record_that_has_no_room_is_never_taken_for_lost() {
        let pool = Pool::new(16_000);
        let mut joiner = Joiner::new(&ReadBound::within(&pool));
        let older = chunks(1);
        assert_eq!(push_all(&mut joiner, &older[..3]), Ok(0));
        assert_eq!(push_all(&mut joiner, &chunks(2)), Ok(10_000));
        assert_eq!(push_all(&mut joiner, &older[3..]), Err(Damage::TooLarge));
        assert_eq!(push_all(&mut joiner, &chunks(3)[1..]), Err(Damage::Missing));
        let mut small = Joiner::new(&ReadBound::within(&Pool::new(6400)));
        assert_eq!(push_all(&mut small, &older), Err(Damage::TooLarge));
    }

    #[test]
    fn a_second_copy_of_a_last_chunk_is_no_damage() {
        let (mut joiner, chunks) = (Joiner::new(&ReadBound::default()), chunks(1));
        assert_eq!(push_all(&mut joiner, &chunks), Ok(10_000));
        let copy = StoredRecord::at(0, 50, chunks[9].content.clone());
        assert_eq!(push_all(&mut joiner, &[copy]), Ok(0));
        assert_eq!(push_all(&mut joiner, &chunks[1..]), Err(Damage::Missing));
    }

    #[test]
    fn a_reader_of_headers_holds_no_content() {
        let (pool, chunks) = (Pool::new(16_000), chunks(1));
        let mut joiner = Joiner::new(&ReadBound::within(&pool).without_content());
        assert_eq!(push_all(&mut joiner, &chunks[..9]), Ok(0));
        assert_eq!(pool.free_bytes(), 16_000);
        assert_eq!(push_all(&mut joiner, &chunks[9..]), Err(Damage::TooLarge));
    }
}
