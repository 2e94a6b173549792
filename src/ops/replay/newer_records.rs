//! What a partition holds after its dead letters: the committed records that may have to be written
//! again, by key and rank. Whatever is read for that is also noted in the topic's history.
//!
//! A record of an open transaction is held back, with all that follow it, until its marker comes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::decoder::Decoder;
use super::evidence::{
    AfterTruncate, Event, Events, History, KeyHash, Objection, Placed, Writer, key_hash,
};
use super::{ReplayError, interrupted};
use crate::format::content::Damage;
use crate::format::replayed_copy::{self, Rank};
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
    /// Those that a truncate must not wipe out.
    After(AfterTruncate),
}

/// What is read of a partition.
pub struct Reading {
    pub from: i64,
    /// The job's own writes, which are passed over.
    pub own: VecDeque<Range<i64>>,
}

#[derive(Clone)]
struct Newer {
    place: Place,
    /// Kept while there is room, which saves reading it again.
    content: Option<Box<OwnedRecord>>,
    event: Option<Arc<Event>>,
}

/// A wanted record, which goes into the index once it is committed.
struct Arrival {
    key: KeyHash,
    rank: Rank,
    newer: Newer,
}

/// A record that has been read, and may still be aborted.
struct Seen {
    offset: i64,
    /// The producer, while its transaction is open.
    transaction: Option<i64>,
    arrival: Option<Arrival>,
    placed: Option<Placed>,
    is_guess: bool,
}

pub struct NewerRecords<'a> {
    topic: &'a str,
    decoder: Decoder<'a>,
    pub partition: i32,
    log: PartitionLog<'a>,
    /// For going back to a record while `log` keeps its position.
    rereading: PartitionLog<'a>,
    wanted: Wanted,
    room_bytes: usize,
    queue: VecDeque<Seen>,
    /// The replay's own writes, which need no reading.
    own: VecDeque<Range<i64>>,
    own_end: i64,
    index: BTreeMap<(KeyHash, Rank), Newer>,
    /// By key, the highest rank in `index` that something speaks against.
    objections: BTreeMap<KeyHash, (Rank, Objection)>,
    /// Whether a record was met of which it is unknown whether it came after the held truncate.
    has_guessed: bool,
    /// Whether a record was met whose first chunks lie before where the reading began.
    pub began_too_late: bool,
}

impl<'a> NewerRecords<'a> {
    pub fn new(
        brokers: &'a Brokers,
        decoder: Decoder<'a>,
        partition: i32,
        Reading { from, own }: Reading,
        wanted: Wanted,
        room_bytes: usize,
    ) -> Self {
        let topic = decoder.topic;
        Self {
            topic,
            decoder,
            partition,
            log: PartitionLog::new(brokers, topic, partition, from),
            rereading: PartitionLog::new(brokers, topic, partition, from),
            wanted,
            room_bytes,
            queue: VecDeque::new(),
            own,
            own_end: 0,
            index: BTreeMap::new(),
            objections: BTreeMap::new(),
            has_guessed: false,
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
            self.rereading.skip_to(offsets.start);
            if let Some(batch) = self.rereading.next(offsets.end).await?
                && let Some(Item::Whole(first) | Item::Part(first)) =
                    self.rereading.open(&batch)?.first()
                && !replayed_copy::HEADERS.is_used_in(first.content.headers.view())
            {
                return Err(ReplayError::ThroughSidecar);
            }
            self.rereading.rest();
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

    /// A copy can do the same harm as a letter. This lets go of the records that a truncate has
    /// wiped out, and notes what speaks against writing the others again.
    pub fn review(&mut self, events: &Events) {
        let is_after_truncate = matches!(self.wanted, Wanted::After(_));
        self.index.retain(|&(key, rank), newer| {
            let objection = newer.event.clone().and_then(|event| {
                let partition = self.partition;
                events.objection_to_copy(
                    &Placed {
                        partition,
                        rank,
                        event,
                    },
                    is_after_truncate,
                )
            });
            if let Some(objection) = objection.filter(|it| *it != Objection::Outranked) {
                self.objections.insert(key, (rank, objection));
            }
            objection != Some(Objection::Outranked)
        });
    }

    /// What speaks against the copies that a letter of this key would be followed by.
    pub fn objection_after(&self, key: KeyHash, rank: Rank) -> Option<Objection> {
        let (latest, objection) = self.objections.get(&key)?;
        (*latest > rank).then_some(*objection)
    }

    /// The same, for a held truncate.
    pub fn objection_to_any(&self) -> Option<Objection> {
        let first = self.objections.values().map(|(_, it)| *it).next();
        self.has_guessed.then_some(Objection::Unordered).or(first)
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
        let Newer { place, content, .. } = self.index.get(&(key, rank)).ok_or_else(gone)?.clone();
        let content = match content {
            Some(content) => *content,
            None => self.rereading.get(place).await?.ok_or_else(gone)?.content,
        };
        Ok((place.offset, content))
    }

    /// Reads to the partition's end, and waits until all that matters before it is committed or
    /// aborted. `arrived` hears of each new record's key, rank and offset, and can end the reading.
    pub async fn catch_up(
        &mut self,
        judge: &mut LiveJudge<'_>,
        history: &mut History,
        mut arrived: impl FnMut(KeyHash, Rank, i64) -> bool,
    ) -> Result<(), ReplayError> {
        let target = self.log.end().await?.max(self.own_end);
        let (mut end, mut deadline) = (target, None);
        loop {
            while self.read_batch(end, judge, history).await? {
                while let Some(seen) = self.queue.pop_front_if(|seen| seen.transaction.is_none()) {
                    self.has_guessed |= seen.is_guess;
                    if let Some((events, placed)) = history.events.as_mut().zip(seen.placed) {
                        let writer = match placed.rank.letter() {
                            Some(_) => Writer::EarlierReplay,
                            None => Writer::Producer,
                        };
                        events.note(placed, writer);
                    }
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
                let open = self.queue.front().map(|open| open.offset);
                history.partitions[self.partition as usize].read_to =
                    open.unwrap_or(self.log.position());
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
        history: &mut History,
    ) -> Result<bool, ReplayError> {
        while let Some(own) = self
            .own
            .pop_front_if(|own| own.start <= self.log.position())
        {
            self.log.skip_to(own.end.max(self.log.position()));
        }
        let from = self.log.position();
        let Some(batch) = self.log.next(end).await? else {
            return Ok(false);
        };
        let marker = self.log.marker(&batch)?;
        if let Some(marker) = marker {
            self.queue.retain_mut(|seen| {
                let is_ended = seen.transaction.take_if(|id| *id == marker.producer_id);
                is_ended.is_none() || marker.is_commit
            });
        }
        let items = self.log.open(&batch)?;
        let offsets = items.iter().map(|item| match item {
            Item::Whole(it) | Item::Part(it) | Item::Damaged(it, _) => it.place.offset,
        });
        let offsets = offsets.chain(marker.map(|marker| marker.offset));
        history.partitions[self.partition as usize]
            .note_offsets(from..self.log.position(), offsets);
        for item in items {
            match item {
                Item::Whole(record) => {
                    self.consider(record, batch.transaction, judge, history)
                        .await?
                }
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
        history: &mut History,
    ) -> Result<(), ReplayError> {
        let (content, place) = (&record.content, record.place);
        if content.key.is_none() && content.value.is_none() {
            return Ok(());
        }
        let bytes = self.decoder.key_bytes(content);
        if history.events.is_none() && !history.note_bytes(self.partition, bytes, false) {
            // The turn begins again, and decodes.
            history.start_again(true);
            return Err(interrupted(self.topic, "its keys have changed"));
        }
        let event = match &mut history.events {
            Some(events) => Some(self.decoder.event(judge, events, content).await?),
            None => None,
        };
        let key = match &event {
            Some(event) => event.key.as_ref().map(|key| key.values),
            None => bytes.map(|bytes| bytes.hash),
        };
        let first_letter = match &self.wanted {
            Wanted::Keys(keys) => key.and_then(|key| keys.get(&key)).copied(),
            Wanted::After(_) => None,
        };
        if event.is_none() && first_letter.is_none() {
            return Ok(());
        }
        let rank = Rank::read(place.offset, content.headers.view())
            .map_err(|damage| self.uncopyable(place.offset, damage.to_string()))?;
        let placed = event.map(|event| Placed {
            partition: self.partition,
            rank,
            event,
        });
        let (is_wanted, is_guess) = match (&mut self.wanted, &placed) {
            (Wanted::After(truncate), Some(placed)) => truncate.takes(placed),
            _ => (first_letter.is_some_and(|first| rank > first), false),
        };
        let arrival = is_wanted.then(|| {
            let room =
                (self.room_bytes).checked_sub(size_of::<OwnedRecord>() + content.len_bytes());
            self.room_bytes = room.unwrap_or(self.room_bytes);
            let newer = Newer {
                place,
                content: room.map(|_| Box::new(record.detached())),
                event: placed.as_ref().map(|placed| placed.event.clone()),
            };
            let key = key.unwrap_or_else(|| key_hash(None));
            Arrival { key, rank, newer }
        });
        if arrival.is_some() || placed.is_some() {
            self.queue.push_back(Seen {
                offset: place.offset,
                transaction,
                arrival,
                placed,
                is_guess,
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
