//! What is kept of large records from one Fetch to the next, on whatever connection that comes.
//!
//! Nothing here is used for a consumer until the broker has given that consumer the batch that it
//! is kept under. So the broker still decides who may read, and that the log is the same.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, Shared};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::budget::{Pool, Reserved};
use crate::format::content::Damage;
use crate::protocol::fetch::{BatchId, Join};
use crate::wire::fetch::PartitionKey;

/// What has made no progress for this long is dropped. It outlasts a client's default timeout.
const KEEP_TIME: Duration = Duration::from_secs(60);
/// A record that has taken longer is slow: it is worth keeping, and not worth waiting for.
const SLOW: Duration = Duration::from_secs(1);
/// A record gives way to a request that has waited this long for memory. Consumers never wait as
/// long, so they cannot take turns at undoing each other's progress.
const GIVE_WAY_AFTER: Duration = Duration::from_secs(5);
const MAX_GAPS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// The offsets from a consumer's own up to `end`, which hold nothing for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub end: i64,
    /// The gap's last batch, or the one after that. While it is in the log, the gap is too.
    pub proof: BatchId,
    /// Whether it holds a damaged record, which someone may mend.
    pub skips_damage: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GapKey {
    /// A hash of the client's id and its isolation level.
    pub consumer: u64,
    pub partition: PartitionKey,
    pub start: i64,
}

/// Where a record's last chunk or pointer is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RecordKey {
    pub partition: PartitionKey,
    pub batch: BatchId,
    pub offset: i64,
}

/// A body, or why it is lost, or why the store is out of reach.
pub type Download = Shared<BoxFuture<'static, Result<Result<Bytes, Damage>, String>>>;

pub enum Content {
    Chunks(Box<Mutex<Join>>),
    Body(Download),
}

/// A record on its way to one consumer or several.
pub struct KeptRecord {
    pub content: Content,
    pub offset: i64,
    pub memory: Arc<Reserved>,
    length: usize,
    began: Instant,
    progressed: Mutex<Instant>,
}

impl KeptRecord {
    pub fn is_slow(&self) -> bool {
        self.began.elapsed() >= SLOW
    }

    pub fn note_progress(&self) {
        *self.progressed.lock() = Instant::now();
    }

    fn idle(&self) -> Duration {
        self.progressed.lock().elapsed()
    }
}

#[derive(Default)]
struct Records {
    all: HashMap<RecordKey, Arc<KeptRecord>>,
    is_watched: bool,
}

pub struct KeptProgress {
    records: Arc<Mutex<Records>>,
    gaps: Mutex<LruCache<GapKey, (Gap, Instant)>>,
}

impl Default for KeptProgress {
    fn default() -> Self {
        Self {
            records: Arc::default(),
            gaps: Mutex::new(LruCache::sparse(MAX_GAPS)),
        }
    }
}

impl KeptProgress {
    pub fn gap(&self, key: &GapKey) -> Option<Gap> {
        self.gaps.lock().peek(key).map(|(gap, _)| *gap)
    }

    /// Drops the gaps that are too old, and says whether any are left.
    pub fn expire_gaps(&self) -> bool {
        let mut gaps = self.gaps.lock();
        while gaps
            .peek_lru()
            .is_some_and(|(_, (_, noted))| noted.elapsed() >= KEEP_TIME)
        {
            gaps.pop_lru();
        }
        !gaps.is_empty()
    }

    pub fn set_gap(&self, key: GapKey, gap: Option<Gap>) {
        match gap {
            Some(gap) => self.gaps.lock().put(key, (gap, Instant::now())),
            None => self.gaps.lock().pop(&key),
        };
    }

    pub fn record(&self, key: &RecordKey) -> Option<Arc<KeptRecord>> {
        self.records.lock().all.get(key).cloned()
    }

    pub fn slow_bytes(&self) -> usize {
        let records = self.records.lock();
        let slow = records.all.values().filter(|record| record.is_slow());
        slow.map(|record| record.length).sum()
    }

    /// Whether another record may start. Slow ones leave an eighth of their pool to producers,
    /// unless one needs more by itself. Those whose consumers have left make way.
    pub fn has_room(&self, length: usize, capacity_bytes: usize) -> bool {
        let fits = || {
            let slow_bytes = self.slow_bytes();
            slow_bytes == 0 || slow_bytes + length <= capacity_bytes - capacity_bytes / 8
        };
        fits() || {
            let is_wanted = |record: &Arc<KeptRecord>| {
                Arc::strong_count(record) + Arc::weak_count(record) > 1
                    || record.idle() < GIVE_WAY_AFTER
            };
            self.records.lock().all.retain(|_, it| is_wanted(it));
            fits()
        }
    }

    /// Keeps a record of `length` bytes, whose `memory` is of `pool`, unless it is kept already.
    pub fn keep(
        &self,
        key: RecordKey,
        content: Content,
        (length, memory): (usize, Reserved),
        pool: &Pool,
    ) -> Arc<KeptRecord> {
        let now = Instant::now();
        let record = KeptRecord {
            content,
            offset: key.offset,
            memory: Arc::new(memory),
            length,
            began: now,
            progressed: Mutex::new(now),
        };
        let mut records = self.records.lock();
        if !records.is_watched {
            records.is_watched = true;
            tokio::spawn(watch(self.records.clone(), pool.clone()));
        }
        records.all.entry(key).or_insert(Arc::new(record)).clone()
    }

    /// Ends one consumer's use of a record, and drops it unless another is at it.
    pub fn release(&self, key: &RecordKey, record: Arc<KeptRecord>) {
        let mut records = self.records.lock();
        drop(record);
        let is_unused = |record| Arc::strong_count(record) + Arc::weak_count(record) == 1;
        if records.all.get(key).is_some_and(is_unused) {
            records.all.remove(key);
        }
    }

    /// Drops a record that has failed, so that the next attempt starts afresh.
    pub fn discard(&self, key: &RecordKey) {
        self.records.lock().all.remove(key);
    }
}

/// Drops the records that are idle or in the way, for as long as there are any.
async fn watch(records: Arc<Mutex<Records>>, pool: Pool) {
    loop {
        sleep(SLOW).await;
        let mut records = records.lock();
        records.all.retain(|_, record| record.idle() < KEEP_TIME);
        let slow = records.all.iter().filter(|(_, record)| record.is_slow());
        if pool.longest_wait() >= GIVE_WAY_AFTER
            && let Some((key, record)) = slow.max_by_key(|(_, it)| it.began)
        {
            tracing::warn!(
                offset = key.offset,
                bytes = record.length,
                "a consumer must start a large record again, since requests wait for its memory; \
                 raise --memory-budget"
            );
            let key = key.clone();
            records.all.remove(&key);
        }
        if records.all.is_empty() {
            records.is_watched = false;
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::pending;

    use super::*;

    const POOL_BYTES: usize = 6400;

    fn key(offset: i64) -> RecordKey {
        RecordKey {
            partition: ("orders".into(), 0),
            batch: BatchId::default(),
            offset,
        }
    }

    fn keep(progress: &KeptProgress, pool: &Pool, offset: i64, length: usize) -> Arc<KeptRecord> {
        let content = Content::Body(pending().boxed().shared());
        let memory = pool.try_reserve(length).unwrap();
        progress.keep(key(offset), content, (length, memory), pool)
    }

    #[tokio::test(start_paused = true)]
    async fn a_record_is_kept_for_as_long_as_it_makes_progress() {
        let (progress, pool) = (KeptProgress::default(), Pool::new(POOL_BYTES));
        keep(&progress, &pool, 1, 640);
        for _ in 0..3 {
            sleep(KEEP_TIME - SLOW).await;
            progress.record(&key(1)).unwrap().note_progress();
        }
        sleep(KEEP_TIME + SLOW * 2).await;
        assert_eq!(pool.free_bytes(), POOL_BYTES);
    }

    #[tokio::test(start_paused = true)]
    async fn the_newest_record_gives_way_to_a_request_that_has_waited_long() {
        let (progress, pool) = (KeptProgress::default(), Pool::new(POOL_BYTES));
        keep(&progress, &pool, 1, 2560);
        sleep(SLOW).await;
        keep(&progress, &pool, 2, 2560);
        let began = Instant::now();
        pool.reserve(2560).await;
        assert!((GIVE_WAY_AFTER..KEEP_TIME / 2).contains(&began.elapsed()));
        let kept = [1, 2].map(|offset| progress.record(&key(offset)).is_some());
        assert_eq!(kept, [true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_record_makes_way_for_another_only_once_its_consumer_has_left() {
        let (progress, pool) = (KeptProgress::default(), Pool::new(POOL_BYTES));
        let consumer = Arc::downgrade(&keep(&progress, &pool, 1, 3200));
        sleep(GIVE_WAY_AFTER).await;
        assert!(progress.has_room(2400, POOL_BYTES));
        assert!(!progress.has_room(2401, POOL_BYTES));
        drop(consumer);
        assert!(progress.has_room(POOL_BYTES, POOL_BYTES));
        assert_eq!(pool.free_bytes(), POOL_BYTES);
    }

    #[tokio::test]
    async fn a_record_goes_with_the_last_of_its_consumers() {
        let (progress, pool) = (KeptProgress::default(), Pool::new(POOL_BYTES));
        let [first, second] = [(); 2].map(|()| keep(&progress, &pool, 1, 640));
        progress.release(&key(1), first);
        assert!(progress.record(&key(1)).is_some());
        progress.release(&key(1), second);
        assert_eq!(pool.free_bytes(), POOL_BYTES);
    }
}
