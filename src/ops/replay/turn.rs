//! One turn of a replay at one topic: its letters are cut into stretches at their truncates, each
//! stretch gets an index of what came after it, and is written in rounds of one transaction each.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::evidence::truncate::{SourcePosition, Truncate};
use super::newer_records::{NewerRecords, Wanted, interrupted};
use super::round::Round;
use super::survey::{self, Evidence, Fate, WaitingLetter};
use super::topic_writer::{Destination, Packed, TopicWriter};
use super::{Job, ReplayError};
use crate::format::dead_letter::Letter;
use crate::format::state::mark::Outcome;
use crate::gate::Side;
use crate::kafka::log::PartitionLog;
use crate::kafka::writers::TransactionalWriter;
use crate::policy::{Mode, Violation};
use crate::wire::OwnedRecord;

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
    letters: HashMap<i32, PartitionLog<'t>>,
}

pub async fn replay<'a: 't, 't>(
    job: &mut Job<'a>,
    topic: &'t str,
    entries: &mut Vec<WaitingLetter>,
    mut producer: Option<TransactionalWriter<'t>>,
) -> Result<(), ReplayError> {
    let (services, brokers) = (job.dead_letters.services, &job.dead_letters.brokers);
    let Some(found) = brokers.topic(topic).await? else {
        let evidence = Evidence::new(Vec::new(), None);
        let fates = survey::fates(entries, &evidence, &Default::default(), false);
        return job.conclude(topic, entries, fates, None).await;
    };
    let policy = services.governing(topic).unwrap_or_default();
    let destination = Destination {
        services,
        topic,
        settings: services.cluster.fetch_settings(topic).await?,
        oversize: policy.oversize,
    };
    let mut held = Vec::new();
    for partition in 0..found.partitions {
        held.push(brokers.offsets(topic, partition).await?);
    }
    let tombstones_last_ms =
        (destination.settings.compacted).then_some(destination.settings.delete_retention_ms);
    let evidence = Evidence::new(held, tombstones_last_ms);
    let endings = survey::find_endings(brokers, topic, entries, &evidence).await?;
    let fates = survey::fates(entries, &evidence, &endings, job.order.force);
    job.conclude(topic, entries, fates, producer.as_mut())
        .await?;
    entries.retain(|entry| !entry.is_done);

    let mut writer = TopicWriter::new(destination, producer);
    let mut turn = Turn {
        job,
        topic,
        evidence,
        letters: HashMap::new(),
    };
    let outcome = turn.write_all(entries, &mut writer).await;
    if let (Err(_), Some(producer)) = (&outcome, &mut writer.producer) {
        // If this fails too, the next turn or the timeout aborts the transaction.
        let _ = producer.end(false).await;
    }
    outcome
}

impl<'a: 't, 't> Turn<'_, 'a, 't> {
    async fn write_all(
        &mut self,
        entries: &mut [WaitingLetter],
        writer: &mut TopicWriter<'t>,
    ) -> Result<(), ReplayError> {
        let cancel = self.job.cancel;
        let stretches = entries.chunk_by_mut(|a, b| !a.is_truncate && !b.is_truncate);
        let mut stretches: Vec<_> = stretches.rev().collect();
        while let Some(mut stretch) = stretches.pop() {
            survey::arrange(stretch);
            let Some(newer) = cancel
                .run_until_cancelled(self.index_newer_records(stretch))
                .await
            else {
                return Ok(());
            };
            let Some(mut newer) = newer? else {
                let (early, late) = stretch.split_at_mut(stretch.len() / 2);
                stretches.extend([late, early]);
                continue;
            };
            while !stretch.is_empty() {
                let paced = cancel.run_until_cancelled(sleep_until(self.job.next_round));
                if paced.await.is_none() {
                    return Ok(());
                }
                let taken = self.write_round(stretch, &mut newer, writer).await?;
                stretch = &mut stretch[taken..];
            }
        }
        Ok(())
    }

    /// Indexes what came after a stretch, on every partition. `None` if it should be halved first.
    async fn index_newer_records(
        &mut self,
        stretch: &[WaitingLetter],
    ) -> Result<Option<Vec<NewerRecords<'t>>>, ReplayError> {
        let (brokers, topic) = (&self.job.dead_letters.brokers, self.topic);
        let truncate = self.truncate_of(stretch).await?;
        let partitions = self.evidence.held.len();
        let mut keys = vec![HashMap::new(); partitions];
        // By partition, the lowest position and the earliest timestamp of its letters.
        let mut firsts = vec![(i64::MAX, i64::MAX); partitions];
        for entry in stretch.iter().rev() {
            let at = entry.letter_partition.partition as usize;
            keys[at].extend(entry.key.map(|key| (key, entry.rank())));
            firsts[at] = (entry.position, entry.timestamp.min(firsts[at].1));
        }

        let (mut newer, mut indexed) = (Vec::new(), 0);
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
            let mut records =
                NewerRecords::new(brokers, (topic, at as i32), from, wanted, room_bytes);
            for is_last_try in [from == held.start, true] {
                let mut count = indexed;
                let has_room = |_, _, _| {
                    count += 1;
                    count <= max_indexed
                };
                records.catch_up(&mut self.job.judge, has_room).await?;
                if count > max_indexed {
                    return Ok(None);
                }
                if is_last_try || !records.began_too_late {
                    break;
                }
                records.rewind(held.start);
            }
            indexed += records.len();
            newer.push(records);
        }
        Ok(Some(newer))
    }

    async fn truncate_of(
        &mut self,
        stretch: &[WaitingLetter],
    ) -> Result<Option<Truncate>, ReplayError> {
        let Some(entry) = stretch.first().filter(|entry| entry.is_truncate) else {
            return Ok(None);
        };
        let content = self.load(entry).await?;
        Ok(self.source(&content).await?.map(|source| Truncate {
            partition: entry.letter_partition.partition,
            rank: entry.rank(),
            source,
            timestamp: content.timestamp,
        }))
    }

    /// Writes and commits the first of `entries`. Returns how many it has dealt with.
    async fn write_round(
        &mut self,
        entries: &mut [WaitingLetter],
        newer: &mut [NewerRecords<'t>],
        writer: &mut TopicWriter<'t>,
    ) -> Result<usize, ReplayError> {
        for records in newer.iter_mut() {
            records
                .catch_up(&mut self.job.judge, |_, _, _| true)
                .await?;
        }
        let truncates: Vec<_> = newer
            .iter()
            .filter_map(|records| records.truncate.clone())
            .collect();
        let (began, order, destination) = (Instant::now(), self.job.order, writer.destination);
        // A rate is kept between transactions, since an open one holds consumers up.
        let most = order.rate.map_or(usize::MAX, |rate| rate.get() as usize);
        let most = most.min(entries.len());
        let (mut round, mut fates) = (Round::new(newer, writer), Vec::new());
        let mut written = 0;
        while fates.len() < most.min(ROUND_LETTERS.max(round.owed()))
            && (fates.is_empty() || began.elapsed() < ROUND_TIME && !self.job.cancel.is_cancelled())
        {
            let group = &entries[fates.len()..most];
            let contents = self.load_group(group).await?;
            let findings = self.judge(&contents).await?;
            for ((entry, content), finding) in group.iter().zip(contents).zip(findings) {
                let packed = match finding {
                    _ if let Some(fate) = self.job.backlog(self.topic).behind(entry) => Err(fate),
                    _ if self.is_outranked(entry, &content, &truncates).await? => {
                        Err(Fate::Resolved(Outcome::Outranked))
                    }
                    Some(fate) => Err(fate),
                    None => (destination.pack_letter(content, entry.rank()))
                        .map_err(|found| Fate::Left(found.rule.name(), found.reason.into())),
                };
                written += u64::from(packed.is_ok());
                fates.push(Some(match packed {
                    Ok(packed) => write(&mut round, entry, packed).await?,
                    Err(fate) => {
                        self.job.backlog(self.topic).note(entry, &fate);
                        fate
                    }
                }));
            }
        }
        let rewritten = round.finish(&mut self.job.judge).await?;
        let taken = fates.len();
        (self
            .job
            .conclude(self.topic, entries, fates, writer.producer.as_mut()))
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

    /// What keeps each record waiting, if a sidecar would refuse it now.
    async fn judge(&mut self, records: &[OwnedRecord]) -> Result<Vec<Option<Fate>>, ReplayError> {
        let (services, is_dry_run) = (self.job.dead_letters.services, self.job.order.is_dry_run);
        let mut findings = vec![None; records.len()];
        let Some(policy) = services
            .governing(self.topic)
            .filter(|it| it.mode != Mode::Observe)
        else {
            return Ok(findings);
        };
        let stored = services.state.baselines().of(self.topic);
        let is_unopened =
            |id: &String| is_dry_run && stored.pending().iter().all(|it| it.id != *id);
        let refused = |index: usize, found: Arc<Violation>| {
            findings[index] = match found.change.as_ref().is_some_and(is_unopened) {
                true => survey::NEW_CHANGE,
                false => Some(Fate::Left(found.rule.name(), found.reason.clone().into())),
            };
        };
        self.job
            .judge
            .judge(self.topic, &policy, records, refused)
            .await?;
        Ok(findings)
    }

    async fn is_outranked(
        &mut self,
        entry: &WaitingLetter,
        content: &OwnedRecord,
        truncates: &[Truncate],
    ) -> Result<bool, ReplayError> {
        let partition = entry.letter_partition.partition;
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

    async fn source(
        &mut self,
        content: &OwnedRecord,
    ) -> Result<Option<SourcePosition>, ReplayError> {
        let event = self.job.judge.decode(self.topic, content, Side::Value);
        Ok(event.await?.as_ref().and_then(SourcePosition::of))
    }

    async fn load_group(
        &mut self,
        entries: &[WaitingLetter],
    ) -> Result<Vec<OwnedRecord>, ReplayError> {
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

    async fn load(&mut self, entry: &WaitingLetter) -> Result<OwnedRecord, ReplayError> {
        let (order, dead_letters) = (self.job.order, self.job.dead_letters);
        if let Some(content) = order.corrections.as_ref().and_then(|all| all.get(entry.id)) {
            return Ok(content.clone());
        }
        let partition = entry.letter_partition.dead_letter_partition;
        let log = match self.letters.entry(partition) {
            Occupied(known) => known.into_mut(),
            Vacant(place) => {
                let topic = &dead_letters.services.dead_letter_topic;
                place.insert(PartitionLog::new(
                    &dead_letters.brokers,
                    topic,
                    partition,
                    0,
                ))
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
    entry: &WaitingLetter,
    packed: Packed,
) -> Result<Fate, ReplayError> {
    let partition = entry.letter_partition.partition;
    match entry.is_truncate {
        true => round.write_truncate(partition, packed).await?,
        false => (round.write_letter(partition, entry.key, entry.rank(), packed)).await?,
    }
    Ok(Fate::Resolved(Outcome::Replayed))
}
