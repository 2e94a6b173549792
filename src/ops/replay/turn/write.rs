//! One round: what becomes of each of its letters, and the commit.

use std::time::Duration;

use tokio::time::Instant;

use super::{ROUND_LETTERS, Turn};
use crate::format::state::mark::Outcome;
use crate::ops::replay::evidence::{Objection, Writer};
use crate::ops::replay::fate::{Fate, NEW_CHANGE};
use crate::ops::replay::newer_records::NewerRecords;
use crate::ops::replay::round::Round;
use crate::ops::replay::topic_writer::{Destination, Packed, TopicWriter};
use crate::ops::replay::waiting_letter::WaitingLetter;
use crate::ops::replay::{ReplayError, interrupted};
use crate::policy::Mode;
use crate::services::Finding;
use crate::wire::OwnedRecord;

const ROUND_TIME: Duration = Duration::from_secs(5);
const REPLAYED: Fate = Fate::Resolved(Outcome::Replayed);

impl<'a: 't, 't> Turn<'_, 'a, 't> {
    /// Writes and commits some of `entries`, from the first on. Returns how many it has dealt with,
    /// which is none if it had to abort.
    pub(super) async fn write_round(
        &mut self,
        entries: &mut [WaitingLetter],
        newer: &mut [NewerRecords<'t>],
        writer: &mut TopicWriter<'t>,
    ) -> Result<usize, ReplayError> {
        self.catch_up(entries, newer).await?;
        let noted = |turn: &Self| turn.history.events.as_ref().map(|events| events.noted);
        let (began, options, noted_before) = (Instant::now(), self.job.options, noted(self));
        // A rate is kept between transactions, since an open one holds consumers up.
        let most = options.rate.map_or(usize::MAX, |rate| rate.get() as usize);
        let most = most.min(self.most_in_round).min(entries.len());
        let (destination, mut round) = (writer.destination, Round::new(newer, writer));
        let mut fates = Vec::new();
        while fates.len() < most.min(ROUND_LETTERS.max(round.owed()))
            && (fates.is_empty() || began.elapsed() < ROUND_TIME && !self.job.cancel.is_cancelled())
        {
            let group = &entries[fates.len()..most];
            let mut contents = self.load_group(group).await?;
            let findings = self.judge(&mut contents).await?;
            for ((entry, content), finding) in group.iter().zip(contents).zip(findings) {
                let packed = self.pack(entry, content, finding, round.newer(), destination);
                fates.push(Some(match packed {
                    Ok(packed) => write(&mut round, entry, packed).await?,
                    Err(fate) => {
                        self.job.backlog(self.topic).note(entry, &fate);
                        fate
                    }
                }));
            }
        }
        let finished = round.finish(&mut self.job.judge, &mut self.history).await?;

        let taken = fates.len();
        let written: Vec<_> = (0..taken)
            .filter(|at| fates[*at] == Some(REPLAYED))
            .collect();
        // What others have written meanwhile can speak against a letter that is not committed yet.
        let has_news = noted(self) != noted_before;
        if has_news {
            self.review(entries, newer);
        }
        let is_overtaken = |at: &usize| self.fate_by_evidence(&entries[*at], newer).is_some();
        if has_news && written.iter().any(is_overtaken) {
            writer.abort().await?;
            self.most_in_round = taken.div_ceil(4);
            return Ok(0);
        }
        self.most_in_round = self.most_in_round.saturating_mul(2);
        entries[..taken].iter_mut().for_each(|it| it.content = None);
        if !written.is_empty() {
            self.check_topic_is_unchanged().await?;
        }
        (self.job)
            .conclude(self.topic, entries, fates, writer.producer.as_mut())
            .await?;

        for (partition, batches) in self.history.partitions.iter_mut().zip(finished.batches) {
            partition.wrote(batches);
        }
        if let Some(events) = &mut self.history.events {
            for letter in written.iter().filter_map(|at| entries[*at].placed()) {
                events.note(letter, Writer::ThisTurn);
            }
        }
        (self.job.progress).send_modify(|progress| progress.rewritten += finished.rewritten);
        if let Some(rate) = options.rate.filter(|_| !options.is_dry_run) {
            let records = written.len() as u64 + finished.rewritten;
            let seconds = records as f64 / f64::from(rate.get());
            self.job.next_round = began + Duration::from_secs_f64(seconds);
        }
        Ok(taken)
    }

    /// The letter as it is written, or else its fate. Of several fates the first of these counts:
    /// waiting behind another letter, being resolved by the evidence, the gate's `refusal`, not
    /// fitting the topic, and being left by the evidence.
    fn pack(
        &mut self,
        entry: &WaitingLetter,
        content: OwnedRecord,
        refusal: Option<Fate>,
        newer: &[NewerRecords<'_>],
        destination: Destination<'_>,
    ) -> Result<Packed, Fate> {
        if let Some(fate) = self.job.backlog(self.topic).behind(entry) {
            return Err(fate);
        }
        let by_evidence = match self.fate_by_evidence(entry, newer) {
            Some(fate @ Fate::Resolved(_)) => return Err(fate),
            left => left,
        };
        if let Some(fate) = refusal {
            return Err(fate);
        }
        let packed = (destination.pack_letter(content, entry.rank()))
            .map_err(|found| Fate::Left(found.rule.name(), found.reason.into()))?;
        by_evidence.map_or(Ok(packed), Err)
    }

    async fn catch_up(
        &mut self,
        entries: &[WaitingLetter],
        newer: &mut [NewerRecords<'t>],
    ) -> Result<(), ReplayError> {
        for records in newer.iter_mut() {
            (records.catch_up(&mut self.job.judge, &mut self.history, |_, _, _| true)).await?;
        }
        self.review(entries, newer);
        Ok(())
    }

    fn review(&self, entries: &[WaitingLetter], newer: &mut [NewerRecords<'t>]) {
        // A row that is brought back is brought back as it last was.
        if let Some(events) = &self.history.events
            && !entries.iter().any(|it| self.job.options.brings_back(it))
        {
            newer.iter_mut().for_each(|records| records.review(events));
        }
    }

    /// A partition that has just been added could hold newer records, and has not been read.
    async fn check_topic_is_unchanged(&self) -> Result<(), ReplayError> {
        let found = self.job.dead_letters.brokers.topic(self.topic).await?;
        match found.is_some_and(|it| self.history.is_of(it.id, it.partitions as usize)) {
            true => Ok(()),
            false => Err(interrupted(self.topic, "its partitions keep changing")),
        }
    }

    /// `None` if the letter may be written, as far as the topic has been read.
    fn fate_by_evidence(&self, entry: &WaitingLetter, newer: &[NewerRecords<'_>]) -> Option<Fate> {
        let (options, partition) = (self.job.options, entry.letter_partition.partition);
        let (records, key, rank) = (&newer[partition as usize], entry.key(), entry.rank());
        let dead_letter_partitions = self.job.reader.offsets.len() as i32;
        let shares_dead_letters = |other: i32| (other - partition) % dead_letter_partitions == 0;
        let of_events = (self.history.events.as_ref().zip(entry.placed()))
            .and_then(|(events, letter)| events.objection(&letter, shares_dead_letters));
        // The truncate that an old mark speaks of must still be there for the mark to be disproved.
        let is_unproved = entry.was_outranked && self.history.truncates() == 0;
        let of_copies = match key {
            Some(key) => records.objection_after(key, rank),
            None if entry.is_truncate() => newer.iter().find_map(NewerRecords::objection_to_any),
            None => None,
        };
        // A newer record of its key ends up on top, whatever has been removed before that.
        let missing = self.history.partitions[partition as usize].last_missing;
        let may_have_lost_a_tombstone = missing >= Some(entry.refusal.position)
            && !self.now.explains_missing_offsets(&entry.refusal)
            && key.is_none_or(|key| records.newer_than(key, rank).next().is_none());
        let objections = [
            of_events,
            of_copies,
            is_unproved.then_some(Objection::Unordered),
            may_have_lost_a_tombstone.then_some(Objection::Expired),
        ];
        (objections.into_iter().flatten()).find_map(|objection| options.fate(entry, objection))
    }

    /// What keeps each record waiting, if a sidecar would refuse it now. One that a sidecar would adapt
    /// is rewritten.
    async fn judge(
        &mut self,
        records: &mut [OwnedRecord],
    ) -> Result<Vec<Option<Fate>>, ReplayError> {
        let (services, is_dry_run) = (self.job.dead_letters.services, self.job.options.is_dry_run);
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
        let mut adapted = Vec::new();
        let found = |index: usize, finding| match finding {
            Finding::Adapted(it) => adapted.push((index, it)),
            Finding::Refused(it) if it.change.as_ref().is_some_and(is_unopened) => {
                findings[index] = NEW_CHANGE;
            }
            Finding::Refused(it) => {
                findings[index] = Some(Fate::Left(it.rule.name(), it.reason.clone().into()));
            }
        };
        (self.job.judge.judge(self.topic, &policy, &*records, found)).await?;
        for (index, adapted) in adapted {
            let rewritten = adapted.apply(&records[index]);
            records[index] =
                rewritten.map_err(|_| interrupted(self.topic, "a letter has changed"))?;
        }
        Ok(findings)
    }
}

async fn write(
    round: &mut Round<'_, '_>,
    entry: &WaitingLetter,
    packed: Packed,
) -> Result<Fate, ReplayError> {
    let (partition, rank) = (entry.letter_partition.partition, entry.rank());
    match entry.is_truncate() {
        true => round.write_truncate(partition, rank, packed).await?,
        false => {
            round
                .write_letter(partition, entry.key(), rank, packed)
                .await?
        }
    }
    Ok(REPLAYED)
}
