//! One turn of a replay at one topic: its letters are cut into stretches at their truncates, each
//! stretch gets an index of what came after it, and is written in rounds of one transaction each.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Job;
use crate::gate::Side;
use crate::replay::ReplayError;
use crate::replay::kafka::{Log, Producer};
use crate::replay::letter::{Content, Letter};
use crate::replay::marks::Outcome;
use crate::replay::outbox::{Outbox, Packed, Room};
use crate::replay::round::Round;
use crate::replay::survey::{self, Entry, Evidence, Fate};
use crate::replay::tail::{Tail, Wanted, interrupted};
use crate::replay::truncate::{Source, Truncate};

/// A round takes this many letters, and more while it has more newer records than letters to write,
/// since the next round could have to write those once more.
const ROUND_LETTERS: usize = 5000;
const ROUND_TIME: Duration = Duration::from_secs(5);
/// How many letters are loaded and judged together.
const GROUP_LETTERS: usize = 250;
const GROUP_BYTES: usize = 4 << 20;
/// For the content of newer records. The rest are read again when needed.
const NEWER_BYTES: usize = 64 << 20;
/// With more newer records than this, a stretch is halved until it is one round.
const MAX_NEWER: usize = 1_000_000;
/// How far the clocks that stamp a topic's records may disagree.
const SKEW_MS: i64 = 300_000;

struct Turn<'j, 'a, 't> {
    job: &'j mut Job<'a>,
    topic: &'t str,
    evidence: Evidence,
    /// The dead-letter topic, by partition.
    letters: HashMap<i32, Log<'t>>,
}

pub async fn replay<'a: 't, 't>(
    job: &mut Job<'a>,
    topic: &'t str,
    entries: &mut Vec<Entry>,
    mut producer: Option<Producer<'t>>,
) -> Result<(), ReplayError> {
    let (parts, brokers) = (job.pipeline.parts, &job.pipeline.brokers);
    let Some(found) = brokers.topic(topic).await? else {
        let evidence = Evidence::new(Vec::new(), None);
        let fates = survey::fates(entries, &evidence, &Default::default(), false);
        return job.conclude(topic, entries, fates, None).await;
    };
    let policy = parts.policies.read().governing(topic).unwrap_or_default();
    let room = Room {
        topic,
        settings: parts.cluster.ask(topic).await?,
        limits: brokers.limits(topic).await?,
        oversize: policy.oversize,
        store: parts.store,
    };
    let mut held = Vec::new();
    for partition in 0..found.partitions {
        held.push(brokers.offsets(topic, partition).await?);
    }
    let tombstones_last_ms = (room.settings.compacted).then_some(room.limits.delete_retention_ms);
    let evidence = Evidence::new(held, tombstones_last_ms);
    let endings = survey::find_endings(brokers, topic, entries, &evidence).await?;
    let fates = survey::fates(entries, &evidence, &endings, job.order.force);
    job.conclude(topic, entries, fates, producer.as_mut())
        .await?;
    entries.retain(|entry| !entry.is_done);

    let mut outbox = Outbox::new(room, producer);
    let mut turn = Turn {
        job,
        topic,
        evidence,
        letters: HashMap::new(),
    };
    let outcome = turn.write_all(entries, &mut outbox).await;
    if let (Err(_), Some(producer)) = (&outcome, &mut outbox.producer) {
        // If this fails too, the next turn or the timeout aborts the transaction.
        let _ = producer.end(false).await;
    }
    outcome
}

impl<'a: 't, 't> Turn<'_, 'a, 't> {
    async fn write_all(
        &mut self,
        entries: &mut [Entry],
        outbox: &mut Outbox<'t>,
    ) -> Result<(), ReplayError> {
        let cancel = self.job.cancel;
        let stretches = entries.chunk_by_mut(|a, b| !a.is_truncate && !b.is_truncate);
        let mut stretches: Vec<_> = stretches.rev().collect();
        while let Some(mut stretch) = stretches.pop() {
            survey::arrange(stretch);
            let Some(tails) = cancel.run_until_cancelled(self.open_tails(stretch)).await else {
                return Ok(());
            };
            let Some(mut tails) = tails? else {
                let (early, late) = stretch.split_at_mut(stretch.len() / 2);
                stretches.extend([late, early]);
                continue;
            };
            while !stretch.is_empty() {
                let paced = cancel.run_until_cancelled(sleep_until(self.job.next_round));
                if paced.await.is_none() {
                    return Ok(());
                }
                let taken = self.write_round(stretch, &mut tails, outbox).await?;
                stretch = &mut stretch[taken..];
            }
        }
        Ok(())
    }

    /// Indexes what came after a stretch, on every partition. `None` if it should be halved first.
    async fn open_tails(
        &mut self,
        stretch: &[Entry],
    ) -> Result<Option<Vec<Tail<'t>>>, ReplayError> {
        let (brokers, topic) = (&self.job.pipeline.brokers, self.topic);
        let truncate = self.truncate_of(stretch).await?;
        let partitions = self.evidence.held.len();
        let mut keys = vec![HashMap::new(); partitions];
        // By partition, the lowest position and the earliest timestamp of its letters.
        let mut firsts = vec![(i64::MAX, i64::MAX); partitions];
        for entry in stretch.iter().rev() {
            let at = entry.lane.partition as usize;
            keys[at].extend(entry.key.map(|key| (key, entry.rank())));
            firsts[at] = (entry.position, entry.timestamp.min(firsts[at].1));
        }

        let (mut tails, mut indexed) = (Vec::new(), 0);
        let max_indexed = if stretch.len() > ROUND_LETTERS {
            MAX_NEWER
        } else {
            usize::MAX
        };
        for (at, keys) in keys.into_iter().enumerate() {
            // A truncate on this partition can outrank letters of the others, and the reverse.
            let others = firsts.iter().enumerate().filter(|(other, _)| *other != at);
            let mut from = firsts[at].0;
            if let Some(ms) = others
                .map(|(_, first)| first.1)
                .min()
                .filter(|ms| *ms < i64::MAX)
            {
                let since = brokers.offset_since(topic, at as i32, ms.saturating_sub(SKEW_MS));
                from = from.min(since.await?);
            }
            let held = &self.evidence.held[at];
            let from = from.min(held.end).max(held.start);
            let wanted = match &truncate {
                Some(truncate) => Wanted::After(truncate.clone(), Default::default()),
                None => Wanted::Keys(keys),
            };
            let room_bytes = NEWER_BYTES / partitions;
            let mut tail = Tail::new(brokers, (topic, at as i32), from, wanted, room_bytes);
            for is_last_try in [from == held.start, true] {
                let mut count = indexed;
                let has_room = |_, _, _| {
                    count += 1;
                    count <= max_indexed
                };
                tail.catch_up(&mut self.job.hearing, has_room).await?;
                if count > max_indexed {
                    return Ok(None);
                }
                if is_last_try || !tail.began_too_late {
                    break;
                }
                tail.rewind(held.start);
            }
            indexed += tail.len();
            tails.push(tail);
        }
        Ok(Some(tails))
    }

    async fn truncate_of(&mut self, stretch: &[Entry]) -> Result<Option<Truncate>, ReplayError> {
        let Some(entry) = stretch.first().filter(|entry| entry.is_truncate) else {
            return Ok(None);
        };
        let content = self.load(entry).await?;
        Ok(self.source(&content).await?.map(|source| Truncate {
            partition: entry.lane.partition,
            rank: entry.rank(),
            source,
            timestamp: content.timestamp,
        }))
    }

    /// Writes and commits the first of `entries`. Returns how many it has dealt with.
    async fn write_round(
        &mut self,
        entries: &mut [Entry],
        tails: &mut [Tail<'t>],
        outbox: &mut Outbox<'t>,
    ) -> Result<usize, ReplayError> {
        for tail in tails.iter_mut() {
            tail.catch_up(&mut self.job.hearing, |_, _, _| true).await?;
        }
        let truncates: Vec<_> = tails
            .iter()
            .filter_map(|tail| tail.truncate.clone())
            .collect();
        let (began, order, room) = (Instant::now(), self.job.order, outbox.room);
        // A rate is kept between transactions, since an open one holds consumers up.
        let most = order.rate.map_or(usize::MAX, |rate| rate.get() as usize);
        let most = most.min(entries.len());
        let (mut round, mut fates) = (Round::new(tails, outbox), Vec::new());
        let mut written = 0;
        while fates.len() < most.min(ROUND_LETTERS.max(round.owed()))
            && (fates.is_empty() || began.elapsed() < ROUND_TIME && !self.job.cancel.is_cancelled())
        {
            let group = &entries[fates.len()..most];
            let contents = self.load_group(group).await?;
            let findings = (self
                .job
                .hearing
                .judge(self.topic, &contents, order.is_dry_run))
            .await?;
            for ((entry, content), finding) in group.iter().zip(contents).zip(findings) {
                let packed = match finding {
                    _ if self.is_outranked(entry, &content, &truncates).await? => {
                        Err(Fate::Resolved(Outcome::Outranked))
                    }
                    Some(fate) => Err(fate),
                    None => (room.pack_letter(content, entry.rank()))
                        .map_err(|(rule, reason)| Fate::Left(rule.name(), reason.into())),
                };
                written += u64::from(packed.is_ok());
                fates.push(Some(match packed {
                    Ok(packed) => write(&mut round, entry, packed).await?,
                    Err(fate) => fate,
                }));
            }
        }
        let rewritten = round.settle(&mut self.job.hearing).await?;
        let taken = fates.len();
        (self
            .job
            .conclude(self.topic, entries, fates, outbox.producer.as_mut()))
        .await?;
        self.job
            .progress
            .send_modify(|progress| progress.rewritten += rewritten);
        if let Some(rate) = order.rate.filter(|_| !order.is_dry_run) {
            let seconds = (written + rewritten) as f64 / f64::from(rate.get());
            self.job.next_round = began + Duration::from_secs_f64(seconds);
        }
        Ok(taken)
    }

    async fn is_outranked(
        &mut self,
        entry: &Entry,
        content: &Content,
        truncates: &[Truncate],
    ) -> Result<bool, ReplayError> {
        let partition = entry.lane.partition;
        let source = match truncates
            .iter()
            .any(|truncate| truncate.partition != partition)
        {
            true => self.source(content).await?,
            false => None,
        };
        let mut truncates = truncates.iter();
        Ok(truncates.any(|truncate| truncate.outranks(partition, entry.rank(), source.as_ref())))
    }

    async fn source(&mut self, content: &Content) -> Result<Option<Source>, ReplayError> {
        let event = self.job.hearing.decode(self.topic, content, Side::Value);
        Ok(event.await?.as_ref().and_then(Source::of))
    }

    async fn load_group(&mut self, entries: &[Entry]) -> Result<Vec<Content>, ReplayError> {
        let (mut contents, mut bytes) = (Vec::new(), 0);
        for entry in entries.iter().take(GROUP_LETTERS) {
            let content = self.load(entry).await?;
            bytes += content.len_bytes();
            contents.push(content);
            if bytes >= GROUP_BYTES {
                break;
            }
        }
        Ok(contents)
    }

    async fn load(&mut self, entry: &Entry) -> Result<Content, ReplayError> {
        let (order, pipeline) = (self.job.order, self.job.pipeline);
        if let Some(content) = order.corrections.as_ref().and_then(|all| all.get(entry.id)) {
            return Ok(content.clone());
        }
        let partition = entry.lane.dead_letter_partition;
        let log = match self.letters.entry(partition) {
            Occupied(known) => known.into_mut(),
            Vacant(place) => {
                let topic = pipeline.parts.dead_letter_topic;
                place.insert(Log::new(&pipeline.brokers, topic, partition, 0))
            }
        };
        let letter = log.get(entry.place).await?;
        let letter = letter.and_then(|record| Letter::read(record, None));
        let gone = || interrupted(self.topic, "its dead letters are being deleted");
        Ok(letter.ok_or_else(gone)?.content)
    }
}

async fn write(
    round: &mut Round<'_, '_>,
    entry: &Entry,
    packed: Packed,
) -> Result<Fate, ReplayError> {
    let partition = entry.lane.partition;
    match entry.is_truncate {
        true => round.write_truncate(partition, packed).await?,
        false => (round.write_letter(partition, entry.key, entry.rank(), packed)).await?,
    }
    Ok(Fate::Resolved(Outcome::Replayed))
}
