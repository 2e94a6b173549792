//! Cuts a turn's letters into stretches, and reads what came after each.

use std::collections::{HashMap, VecDeque};

use super::{ROUND_LETTERS, Turn};
use crate::format::replayed_copy::Rank;
use crate::ops::replay::ReplayError;
use crate::ops::replay::evidence::{self, AfterTruncate, Placed, SKEW_MS};
use crate::ops::replay::newer_records::{NewerRecords, Reading, Wanted};
use crate::ops::replay::waiting_letter::WaitingLetter;

/// For the content of newer records. The rest are read again when needed.
const NEWER_BYTES: usize = 64 << 20;
/// With more newer records than this, a stretch is halved until it is one round.
const MAX_NEWER: usize = 1_000_000;

impl<'a: 't, 't> Turn<'_, 'a, 't> {
    /// Makes the history expect the entries, decodes them if it must, and sorts them by stretch.
    pub(super) async fn assign_stretches(
        &mut self,
        entries: &mut [WaitingLetter],
    ) -> Result<(), ReplayError> {
        let (is_decoding, history) = (self.history.events.is_some(), &mut self.history);
        let bytes_will_do = |it: &WaitingLetter| {
            it.event.is_none() && history.note_bytes(it.refusal.partition, it.key_bytes, true)
        };
        if !is_decoding && !entries.iter().all(bytes_will_do) {
            self.history.start_again(true);
        }
        if self.history.events.is_none() {
            return Ok(());
        }
        entries.sort_by_key(|it| (it.letter_partition.dead_letter_partition, it.place.offset));
        for entry in entries.iter_mut() {
            let content = match entry.event {
                Some(_) => None,
                None => Some(self.load(entry).await?),
            };
            let events = self.history.events.as_mut().expect("it has been checked");
            if let Some(content) = content {
                let event = self.decoder.event(&mut self.job.judge, events, &content);
                entry.event = Some(event.await?);
            }
            entry.event.iter().for_each(|event| events.expect(event));
        }
        if let Some(events) = self.history.events.as_mut().filter(|_| !entries.is_empty()) {
            // A fault can keep the count from a letter, and the others then speak for it.
            let counts = entries.iter().filter_map(|it| it.refusal.topic.partitions);
            events.may_have_gained_partitions |=
                counts.min() != Some(self.now.offsets.len() as i32);
        }
        let letters: Vec<_> = entries.iter().filter_map(WaitingLetter::placed).collect();
        let numbers = (self.history.events.iter()).flat_map(|it| evidence::stretches(&letters, it));
        for (entry, number) in entries.iter_mut().zip(numbers) {
            entry.stretch = number;
        }
        entries.sort_by_key(|entry| entry.stretch);
        Ok(())
    }

    /// Indexes what came after a stretch, on every partition. `None` if it should be halved first.
    /// `earliest_ms` is the lowest timestamp of all the turn's letters.
    pub(super) async fn index_newer_records(
        &mut self,
        stretch: &[WaitingLetter],
        earliest_ms: i64,
    ) -> Result<Option<Vec<NewerRecords<'t>>>, ReplayError> {
        let (brokers, partitions) = (&self.job.dead_letters.brokers, self.now.offsets.len());
        let truncate = stretch.first().filter(|it| it.is_truncate());
        let truncate = truncate.and_then(WaitingLetter::placed);
        let (mut keys, mut firsts) = (vec![HashMap::new(); partitions], vec![None; partitions]);
        for entry in stretch.iter().rev() {
            let at = entry.letter_partition.partition as usize;
            keys[at].extend(entry.key().map(|key| (key, entry.rank())));
            firsts[at] = Some(entry);
        }

        let unread_since = self.history.unread_since(earliest_ms);
        let (mut newer, mut indexed) = (Vec::new(), 0);
        let max_indexed = match stretch.len() > ROUND_LETTERS {
            true => MAX_NEWER,
            false => usize::MAX,
        };
        for ((partition, keys), first) in (0..).zip(keys).zip(firsts) {
            let reading = self.plan_reading(partition, first, unread_since, truncate.as_ref());
            let Reading { from, own } = reading.await?;
            let start = self.now.offsets[partition as usize].start;
            let wanted = match &truncate {
                Some(truncate) => Wanted::After(AfterTruncate::new(truncate.clone())),
                None => Wanted::Keys(keys),
            };
            let reading = Reading {
                from: from.max(start),
                own,
            };
            let room_bytes = NEWER_BYTES / partitions;
            let mut records = NewerRecords::new(
                brokers,
                self.decoder,
                partition,
                reading,
                wanted,
                room_bytes,
            );
            // If the reading began among the chunks of a record, it is repeated from the start.
            for is_last_try in [from <= start, true] {
                let mut count = indexed;
                let has_room = |_, _, _| {
                    count += 1;
                    count <= max_indexed
                };
                (records.catch_up(&mut self.job.judge, &mut self.history, has_room)).await?;
                if count > max_indexed {
                    return Ok(None);
                }
                if is_last_try || !records.began_too_late {
                    break;
                }
                records.rewind(start);
            }
            indexed += records.len();
            newer.push(records);
        }
        if let Some(since_ms) = unread_since {
            self.history.has_read_since(since_ms);
        }
        Ok(Some(newer))
    }

    /// A partition is read from the position of its `first` letter, and from wherever the history
    /// lacks it, since a truncate or a row that has moved concerns the letters of the others.
    async fn plan_reading(
        &self,
        partition: i32,
        first: Option<&WaitingLetter>,
        unread_since: Option<i64>,
        truncate: Option<&Placed>,
    ) -> Result<Reading, ReplayError> {
        let (brokers, history) = (&self.job.dead_letters.brokers, &self.history);
        let known = &history.partitions[partition as usize];
        let mut from = match unread_since {
            Some(ms) => brokers.offset_since(self.topic, partition, ms).await?,
            None if history.partitions.len() == 1 => i64::MAX,
            None => known.read_to,
        };
        if let Some((truncate, events)) = truncate.zip(history.events.as_ref())
            && first.is_none()
            && events.may_have_one_after(truncate, partition)
        {
            let since_ms = truncate.event.timestamp.saturating_sub(SKEW_MS);
            from = from.min(
                brokers
                    .offset_since(self.topic, partition, since_ms)
                    .await?,
            );
            let own = VecDeque::new();
            return Ok(Reading { from, own });
        }
        from = first.map_or(from, |first| first.refusal.position.min(from));
        let own = known.own_below(first.map_or(Rank::LAST, WaitingLetter::rank));
        let own = own.filter(|own| own.end > from).collect();
        Ok(Reading { from, own })
    }
}
