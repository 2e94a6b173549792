//! What a partition holds after its dead letters: the committed records that may have to be written
//! again, by key and rank, and its latest truncate.
//!
//! A record of an open transaction is held back, with all that follow it, until its marker comes.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::ReplayError;
use super::evidence::truncate::{SourcePosition, Truncate};
use super::survey::{KeyHash, key_hash};
use crate::format::content::Damage;
use crate::format::replayed_copy::{self, Rank};
use crate::gate::Side;
use crate::kafka::Item;
use crate::kafka::log::PartitionLog;
use crate::kafka::routes::Brokers;
use crate::services::LiveJudge;
use crate::wire::{OwnedRecord, Place, StoredRecord};

/// How long another producer's open transaction is waited for.
const OPEN_TRANSACTION_WAIT: Duration = Duration::from_secs(20);

/// The records that matter.
pub enum Wanted {
    /// Those that outrank the first letter of their key.
    Keys(HashMap<KeyHash, Rank>),
    /// Those that a truncate must not wipe out, and the keys seen among them.
    After(Truncate, HashSet<KeyHash>),
}

#[derive(Clone)]
pub struct Newer {
    pub place: Place,
    /// Kept while there is room, which saves reading it again.
    content: Option<Box<OwnedRecord>>,
}

/// A record that has just been found committed.
pub struct Arrival {
    pub key: KeyHash,
    pub rank: Rank,
    pub newer: Newer,
}

/// A record on its way in.
struct Seen {
    offset: i64,
    /// The producer, while its transaction is open.
    transaction: Option<i64>,
    arrival: Option<Arrival>,
    truncate: Option<Truncate>,
}

pub struct NewerRecords<'a> {
    topic: &'a str,
    pub partition: i32,
    log: PartitionLog<'a>,
    /// For reading records again.
    archive: PartitionLog<'a>,
    wanted: Wanted,
    room_bytes: usize,
    queue: VecDeque<Seen>,
    /// The replay's own writes, which need no reading.
    own: VecDeque<Range<i64>>,
    own_end: i64,
    index: BTreeMap<(KeyHash, Rank), Newer>,
    pub truncate: Option<Truncate>,
    /// Whether a record was met whose first chunks lie before where the reading began.
    pub began_too_late: bool,
}

impl<'a> NewerRecords<'a> {
    pub fn new(
        brokers: &'a Brokers,
        (topic, partition): (&'a str, i32),
        from: i64,
        wanted: Wanted,
        room_bytes: usize,
    ) -> Self {
        Self {
            topic,
            partition,
            log: PartitionLog::new(brokers, topic, partition, from),
            archive: PartitionLog::new(brokers, topic, partition, from),
            wanted,
            room_bytes,
            queue: VecDeque::new(),
            own: VecDeque::new(),
            own_end: 0,
            index: BTreeMap::new(),
            truncate: None,
            began_too_late: false,
        }
    }

    /// Forgets all, to read again from `from`.
    pub fn rewind(&mut self, from: i64) {
        self.log.skip_to(from);
        self.queue.clear();
        self.index.clear();
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// Takes note of the replay's own batch. The first is read back, to see that it kept its rank.
    pub async fn wrote(&mut self, offsets: Range<i64>) -> Result<(), ReplayError> {
        if self.own_end == 0 {
            self.archive.skip_to(offsets.start);
            if let Some(batch) = self.archive.next(offsets.end).await?
                && let Some(Item::Whole(first) | Item::Part(first)) =
                    self.archive.open(&batch)?.first()
                && !replayed_copy::HEADERS.is_used_in(first.content.headers.view())
            {
                return Err(ReplayError::ThroughSidecar);
            }
            self.archive.rest();
        }
        self.own_end = offsets.end;
        self.own.push_back(offsets);
        Ok(())
    }

    /// Just past the replay's last write.
    pub fn own_end(&self) -> i64 {
        self.own_end
    }

    pub fn newer_than(&self, key: KeyHash, rank: Rank) -> impl Iterator<Item = (Rank, KeyHash)> {
        let range = self.index.range((key, rank)..(key, Rank::LAST));
        range.map(|((key, rank), _)| (*rank, *key))
    }

    pub fn all(&self) -> impl Iterator<Item = (Rank, KeyHash)> {
        self.index.keys().map(|(key, rank)| (*rank, *key))
    }

    pub async fn load(
        &mut self,
        key: KeyHash,
        rank: Rank,
    ) -> Result<(i64, OwnedRecord), ReplayError> {
        let gone = || {
            interrupted(
                self.topic,
                "compaction keeps removing records that it needs",
            )
        };
        let Newer { place, content } = self.index.get(&(key, rank)).ok_or_else(gone)?.clone();
        let content = match content {
            Some(content) => *content,
            None => self.archive.get(place).await?.ok_or_else(gone)?.content,
        };
        Ok((place.offset, content))
    }

    /// Reads to the partition's end, and waits until all that matters before it is committed or
    /// aborted. `arrived` hears of each new record's key, rank and offset, and can end the reading.
    pub async fn catch_up(
        &mut self,
        judge: &mut LiveJudge<'_>,
        mut arrived: impl FnMut(KeyHash, Rank, i64) -> bool,
    ) -> Result<(), ReplayError> {
        let target = self.log.end().await?.max(self.own_end);
        let (mut end, mut deadline) = (target, None);
        loop {
            while self.read_batch(end, judge).await? {
                while let Some(seen) = self.queue.pop_front_if(|seen| seen.transaction.is_none()) {
                    self.truncate = [self.truncate.take(), seen.truncate]
                        .into_iter()
                        .flatten()
                        .max_by_key(|truncate| truncate.rank);
                    if let Some(Arrival { key, rank, newer }) = seen.arrival {
                        // The latest copy is the one that compaction keeps.
                        self.index.insert((key, rank), newer);
                        if !arrived(key, rank, seen.offset) {
                            return Ok(());
                        }
                    }
                }
            }
            if self.queue.front().is_none_or(|open| open.offset >= target) {
                self.log.rest();
                return Ok(());
            }
            if *deadline.get_or_insert(Instant::now() + OPEN_TRANSACTION_WAIT) < Instant::now() {
                let cause = "another producer's transaction on it stays open";
                return Err(interrupted(self.topic, cause));
            }
            sleep(Duration::from_millis(5)).await;
            end = self.log.end().await?;
        }
    }

    /// False once `end` is reached.
    async fn read_batch(
        &mut self,
        end: i64,
        judge: &mut LiveJudge<'_>,
    ) -> Result<bool, ReplayError> {
        while let Some(own) = self
            .own
            .pop_front_if(|own| own.start <= self.log.position())
        {
            self.log.skip_to(own.end.max(self.log.position()));
        }
        let Some(batch) = self.log.next(end).await? else {
            return Ok(false);
        };
        if let Some(marker) = self.log.marker(&batch)? {
            self.queue.retain_mut(|seen| {
                let is_ended = seen.transaction.take_if(|id| *id == marker.producer_id);
                is_ended.is_none() || marker.is_commit
            });
        }
        for item in self.log.open(&batch)? {
            match item {
                Item::Whole(record) => self.consider(record, batch.transaction, judge).await?,
                Item::Damaged(chunk, damage @ (Damage::Newer | Damage::TooLarge)) => {
                    return Err(self.uncopyable(chunk.place.offset, damage.to_string()));
                }
                // No consumer can read a damaged record either, so it is not history.
                Item::Damaged(_, damage) => self.began_too_late |= damage == Damage::Missing,
                Item::Part(_) => {}
            }
        }
        Ok(true)
    }

    async fn consider(
        &mut self,
        record: StoredRecord,
        transaction: Option<i64>,
        judge: &mut LiveJudge<'_>,
    ) -> Result<(), ReplayError> {
        let (key, offset, place) = (
            key_hash(record.content.key.as_deref()),
            record.place.offset,
            record.place,
        );
        if record.content.key.is_some()
            && matches!(&self.wanted, Wanted::Keys(keys) if !keys.contains_key(&key))
        {
            return Ok(());
        }
        let rank = Rank::read(offset, record.content.headers.view())
            .map_err(|damage| self.uncopyable(offset, damage.to_string()))?;
        let content = record.detached();
        let needs_source =
            matches!(&self.wanted, Wanted::After(t, _) if t.partition != self.partition);
        let event = match content.value.is_some() && (needs_source || content.key.is_none()) {
            true => judge.decode(self.topic, &content, Side::Value).await?,
            false => None,
        };
        let is_wanted = match &mut self.wanted {
            Wanted::Keys(keys) => keys.get(&key).is_some_and(|first| rank > *first),
            Wanted::After(truncate, _) if !needs_source => rank > truncate.rank,
            Wanted::After(truncate, keys) => {
                let is_later = match event.as_ref().and_then(SourcePosition::of) {
                    Some(source) => !source.is_before(&truncate.source),
                    // A tombstone has no source, and goes with the delete before it.
                    None if content.value.is_none() => keys.contains(&key),
                    None => content.timestamp >= truncate.timestamp || keys.contains(&key),
                };
                keys.extend(is_later.then_some(key));
                is_later
            }
        };
        let truncate = event
            .as_ref()
            .and_then(SourcePosition::of_truncate)
            .map(|source| Truncate {
                partition: self.partition,
                rank,
                source,
                timestamp: content.timestamp,
            });
        let arrival = is_wanted.then(|| {
            let room =
                (self.room_bytes).checked_sub(size_of::<OwnedRecord>() + content.len_bytes());
            self.room_bytes = room.unwrap_or(self.room_bytes);
            let content = room.map(|_| Box::new(content));
            let newer = Newer { place, content };
            Arrival { key, rank, newer }
        });
        if arrival.is_some() || truncate.is_some() {
            self.queue.push_back(Seen {
                offset,
                transaction,
                arrival,
                truncate,
            });
        }
        Ok(())
    }

    pub fn uncopyable(&self, offset: i64, cause: String) -> ReplayError {
        ReplayError::Uncopyable {
            topic: self.topic.to_owned(),
            partition: self.partition,
            offset,
            cause,
        }
    }
}

pub fn interrupted(topic: &str, cause: &'static str) -> ReplayError {
    ReplayError::Interrupted(topic.to_owned(), cause)
}
