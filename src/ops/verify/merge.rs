//! Walks the sorted entries of the table, the topic and the replica side by side. What is equal is
//! counted at once, and suspects are settled, explained and mended in batches of bounded size.

use std::borrow::Cow;
use std::io;

use super::compare::agree;
use super::error::VerifyError;
use super::explain;
use super::key::Key;
use super::layout::Layout;
use super::progress::Stage;
use super::range::KeyRange;
use super::repair::Repair;
use super::report::{Cause, Hop, Kind};
use super::row::Fold;
use super::settle::Settle;
use super::sort::Sorted;
use super::suspect::{HISTORY, Suspect};
use super::tally::{Found, Tally};
use crate::ops::dead_letters::DeadLetters;

/// What a batch of suspects takes if all of them keep changing.
const BATCH_BYTES: usize = 64 << 20;
/// A row beside its columns.
const ROW_BYTES: usize = 96;
/// Keys of which the source is asked at once whether they are in the range.
const RANGE_KEYS: usize = 200;

pub struct Merge<'a> {
    pub dead_letters: &'a DeadLetters<'a>,
    pub settle: Settle<'a>,
    pub tally: Tally<'a>,
    pub repair: Option<Repair<'a>>,
    pub range: Option<KeyRange>,
    pub listed: Vec<Found>,
}

fn fold(
    layout: &Layout,
    sorted: &mut Sorted,
    hash: u128,
    key: &mut Option<Key>,
) -> io::Result<Fold> {
    let mut fold = Fold::default();
    while let Some(entry) = sorted.next_of(hash)? {
        key.get_or_insert(entry.key);
        layout.fold(&mut fold, entry.effect, entry.row);
    }
    Ok(fold)
}

impl Merge<'_> {
    pub async fn run(
        mut self,
        (mut table, mut topic, mut replica): (Sorted, Sorted, Option<Sorted>),
    ) -> Result<(), VerifyError> {
        let (layout, progress) = (self.settle.layout, &self.settle.options.progress);
        progress.restart(Stage::Comparing, u16::MAX.into());
        let places = 2 + usize::from(replica.is_some());
        let most = BATCH_BYTES / (places * HISTORY * (ROW_BYTES + 8 * layout.column_names.len()));
        let (mut suspects, mut outside) = (Vec::new(), Vec::new());
        loop {
            let next = [Some(&table), Some(&topic), replica.as_ref()].into_iter();
            let Some(hash) = next.filter_map(|it| it?.next_hash()).min() else {
                break;
            };
            // Hashes are spread evenly.
            progress.reach((hash >> 112) as u64);
            let mut key = None;
            let row = fold(layout, &mut table, hash, &mut key)?.into_row();
            let events = fold(layout, &mut topic, hash, &mut key)?;
            let copy = replica.as_mut().map(|it| fold(layout, it, hash, &mut key));
            let (copy, key) = (
                copy.transpose()?.map(Fold::into_row),
                key.unwrap_or_default(),
            );
            let folded =
                (events.simple_row()).map_or_else(|| Cow::Owned(events.row()), Cow::Borrowed);
            if agree(layout, &row, &folded)
                && copy.as_ref().is_none_or(|it| agree(layout, it, &row))
            {
                self.tally.equal(&key, &row, &folded);
                continue;
            }
            self.tally.note(&row, &folded);
            let is_inside = match &self.range {
                Some(range) if row.copies == 0 => range.has(&key),
                _ => Some(true),
            };
            let suspect = Suspect::new(layout, key, (row, events, copy));
            match is_inside {
                Some(true) => suspects.push(suspect),
                Some(false) => {}
                None => outside.push(suspect),
            }
            if outside.len() == RANGE_KEYS {
                suspects.extend(self.in_range(std::mem::take(&mut outside)).await?);
            }
            if suspects.len() >= most {
                self.decide(std::mem::take(&mut suspects)).await?;
            }
        }
        drop((table, topic, replica));
        suspects.extend(self.in_range(outside).await?);
        self.decide(suspects).await?;
        self.finish().await
    }

    async fn in_range(&mut self, mut suspects: Vec<Suspect>) -> Result<Vec<Suspect>, VerifyError> {
        if let Some(range) = self.range.as_ref().filter(|_| !suspects.is_empty()) {
            let keys = Vec::from_iter(suspects.iter().map(|it| &it.key));
            let answers = range.ask(&mut self.settle.source.session, &keys).await?;
            let mut answers = answers.into_iter();
            suspects.retain(|_| answers.next() == Some(true));
        }
        Ok(suspects)
    }

    async fn decide(&mut self, mut suspects: Vec<Suspect>) -> Result<(), VerifyError> {
        let Settle {
            options,
            topic,
            layout,
            ..
        } = self.settle;
        options.progress.enter(Stage::Settling);
        let settled = self.settle.watch(&mut suspects).await?;
        for (table, topic) in suspects.iter().filter_map(|it| it.agreed.as_ref()) {
            self.tally.note(table, topic);
        }
        let mut found = Vec::new();
        for suspect in suspects {
            (self.tally).judge(&suspect, settled.catch_up(&suspect), &mut found);
        }
        let room = options.max_listed.saturating_sub(self.listed.len());
        if room > 0 || self.repair.is_some() {
            explain::by_dead_letters(self.dead_letters, (topic, layout), &mut found).await?;
        }
        self.listed.extend(found.iter().take(room).cloned());
        if let Some(repair) = &mut self.repair {
            options.progress.enter(Stage::Repairing);
            repair
                .mend(&mut self.settle, &found, &settled.cursor)
                .await?;
        }
        options.progress.enter(Stage::Comparing);
        Ok(())
    }

    async fn finish(mut self) -> Result<(), VerifyError> {
        let Settle {
            options, layout, ..
        } = self.settle;
        let unexplained = |it: &&mut Found| it.hop == Hop::TableToTopic && it.cause.is_none();
        let has_expired = self.tally.report.counts.missing > 0 && self.has_expired().await?;
        let fits_a_truncate = self.tally.fits_a_truncate();
        for found in self.listed.iter_mut().filter(unexplained) {
            let connector = layout.table(found.table).connector;
            let is_skipped = connector.is_none_or(|at| options.connectors[at].skips_truncates());
            found.cause = match found.kind {
                Kind::Missing if has_expired && found.at.is_none() => Some(Cause::ExpiredStart),
                Kind::Extra if fits_a_truncate && is_skipped => Some(Cause::SkippedTruncate),
                _ => None,
            };
        }
        (self.listed).sort_by_cached_key(|it| (it.hop, it.kind, it.table, it.key.sort_key()));
        let differences = &mut self.tally.report.differences;
        *differences = self.listed.iter().map(|it| it.shown(layout)).collect();
        if options.shows_values {
            let settle = &mut self.settle;
            explain::add_values(self.dead_letters, settle, &self.listed, differences).await?;
        }
        self.tally.finish();
        match self.repair {
            Some(repair) => {
                options.progress.enter(Stage::Repairing);
                repair.finish(&self.settle).await
            }
            None => Ok(()),
        }
    }

    /// Whether records have been deleted from the topic's start.
    async fn has_expired(&self) -> Result<bool, VerifyError> {
        let (topic, brokers) = (self.settle.topic, &self.dead_letters.brokers);
        for partition in self.settle.first.0.ends.keys() {
            if brokers.offsets(topic, *partition).await?.start > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
