//! A job's passes over the dead-letter topic: which letters each takes, and when there is another.

use std::collections::BTreeMap;

use super::backlog::{Backlog, is_queued};
use super::decoder::Decoder;
use super::fate::{Fate, LATE};
use super::waiting_letter::WaitingLetter;
use super::{Job, Replay, ReplayError};
use crate::format::dead_letter::Letter;
use crate::format::export::Corrections;
use crate::format::state::mark::{Outcome, Resolution, Span};
use crate::ops::dead_letters::reader::LetterItem;
use crate::wire::OwnedRecord;

/// Some 120 MB of entries.
const PASS_LETTERS: usize = 500_000;
/// For the contents of a pass's letters. The rest are read again when they are written.
const CONTENT_BYTES: usize = 64 << 20;

/// A batch that was judged just before an approval is dead-lettered just after it, and a replay that
/// follows at once would miss it. So a replay looks again for as long as it replays something. What
/// it finds after this many looks is left as `late`.
const MAX_LOOKS: usize = 3;

/// Entries by topic, in stored order.
type Entries = BTreeMap<String, Vec<WaitingLetter>>;

enum Choice {
    Skip,
    /// The job was asked for it.
    Take,
    /// It is queued, and goes with the letters in front of it.
    TakeIfFree,
}

impl Replay {
    /// Whether a letter that is resolved in this way, or not at all, is looked at.
    fn takes(&self, resolution: Option<&Resolution>) -> bool {
        let reconsiders = self.force && !self.is_discard();
        resolution.is_none_or(|resolution| reconsiders && resolution.outcome == Outcome::Outranked)
    }
}

impl Job<'_> {
    pub(super) async fn run(mut self) -> Result<(), ReplayError> {
        self.read_to_end(Entries::new()).await?;
        let (options, mut replayed_before) = (self.options, 0);
        while !options.is_discard() && !options.is_dry_run && !self.cancel.is_cancelled() {
            let has_released = self.release_all().await?;
            let replayed = self.progress.borrow().replayed;
            if !has_released && replayed == replayed_before {
                break;
            }
            (self.looks, replayed_before) = (self.looks + 1, replayed);
            self.pass().await?;
        }

        let given = options.corrections.as_ref().map_or(0, Corrections::len);
        self.progress.send_modify(|progress| {
            for (topic, backlog) in &mut self.backlogs {
                for (entry, fate) in backlog.take_deferred() {
                    progress.count(topic, entry.id, &fate);
                }
            }
            progress.stopped = self.cancel.is_cancelled();
            if !progress.stopped {
                progress.not_waiting = (given - self.corrected.len()) as u64;
            }
        });
        Ok(())
    }

    /// Deals with the letters that have come since the last pass, and those that it put off.
    /// Returns how many those were.
    pub(super) async fn pass(&mut self) -> Result<usize, ReplayError> {
        let mut deferred = Entries::new();
        for (topic, backlog) in self.backlogs.iter_mut().filter(|(_, it)| !it.is_given_up) {
            for (entry, _) in backlog.take_deferred() {
                deferred.entry(topic.clone()).or_default().push(entry);
            }
        }
        self.reader.extend().await?;
        self.read_to_end(deferred).await
    }

    async fn read_to_end(&mut self, mut entries: Entries) -> Result<usize, ReplayError> {
        let (mut count, cancel) = (0, self.cancel);
        while let Some(surveyed) = cancel.run_until_cancelled(self.survey(&mut entries)).await {
            surveyed?;
            let total = self.taken + self.reader.unread();
            self.progress.send_modify(|progress| progress.total = total);
            if entries.is_empty() {
                break;
            }
            for (topic, mut entries) in std::mem::take(&mut entries) {
                count += entries.len();
                if self.looks <= MAX_LOOKS {
                    self.finish_topic(&topic, entries).await?;
                } else {
                    let fates = vec![LATE; entries.len()];
                    self.conclude(&topic, &mut entries, fates, None).await?;
                }
            }
        }
        Ok(count)
    }

    /// Adds the next letters that the job takes, up to the limit of a pass.
    async fn survey(&mut self, entries: &mut Entries) -> Result<(), ReplayError> {
        let mut count = 0;
        while count < PASS_LETTERS
            && let Some(item) = self.reader.next().await?
        {
            let LetterItem::Letter(mut letter, span) = item else {
                continue;
            };
            if self.options.takes(letter.resolution.as_deref())
                && self.admit(&mut letter, span).await?
            {
                let entry = self.waiting_letter(&letter, span).await?;
                entries.entry(letter.topic).or_default().push(entry);
                count += 1;
            }
        }
        Ok(())
    }

    async fn waiting_letter(
        &mut self,
        letter: &Letter,
        span: Span,
    ) -> Result<WaitingLetter, ReplayError> {
        let (mut entry, content) = (WaitingLetter::new(letter, span), &letter.content);
        if !self.options.is_discard() {
            let decoder = Decoder::new(self.dead_letters.services, &letter.topic);
            entry.key_bytes = decoder.key_bytes(content);
            let kept = self.content_bytes + size_of::<OwnedRecord>() + content.len_bytes();
            if kept <= CONTENT_BYTES {
                // A copy, which does not keep the letter's whole batch alive.
                entry.content = Some(Box::new(content.draft().into()));
                self.content_bytes = kept;
            }
            if content.key.is_none() {
                entry.event = Some(decoder.event_with(&mut self.judge, None, content).await?);
            }
        }
        Ok(entry)
    }

    /// Whether a letter gets an entry. One that is corrected gets its new content too.
    async fn admit(&mut self, letter: &mut Letter, span: Span) -> Result<bool, ReplayError> {
        let (choice, is_discard) = (self.choose(letter).await?, self.options.is_discard());
        let backlog = self.backlog(&letter.topic);
        let fate = match choice {
            Choice::Skip => {
                if letter.resolution.is_none() {
                    backlog.skip(letter, span);
                }
                return Ok(false);
            }
            _ if is_discard => None,
            _ => backlog.take(letter, span),
        };
        if fate.is_some() && matches!(choice, Choice::TakeIfFree) {
            return Ok(false);
        }
        if let Some(content) = self.options.correction_of(letter.id) {
            letter.content = content.clone();
            self.corrected.insert(letter.id);
        }
        self.taken += 1;
        self.progress.send_if_modified(|it| it.note_taken(letter));
        let count = |fate: &Fate| {
            (self.progress).send_modify(|it| it.count(&letter.topic, letter.id, fate))
        };
        Ok(fate.inspect(count).is_none())
    }

    async fn choose(&mut self, letter: &Letter) -> Result<Choice, ReplayError> {
        let (options, filter) = (self.options, &self.options.filter);
        if self.backlog(&letter.topic).is_given_up {
            return Ok(Choice::Skip);
        }
        let is_meant = match &options.corrections {
            _ if options.is_only_queues => false,
            _ if options.is_discard() && is_queued(letter) => {
                filter.rule.is_some() || !filter.ids.is_empty()
            }
            Some(corrections) => corrections.get(letter.id).is_some(),
            None => true,
        };
        if is_meant && filter.admits(letter, &mut self.judge).await? {
            Ok(Choice::Take)
        } else if is_queued(letter) && !options.is_discard() && filter.admits_topic(&letter.topic) {
            Ok(Choice::TakeIfFree)
        } else {
            Ok(Choice::Skip)
        }
    }

    pub(super) fn backlog(&mut self, topic: &str) -> &mut Backlog {
        if !self.backlogs.contains_key(topic) {
            let services = self.dead_letters.services;
            let baselines = services.state.baselines().of(topic);
            let backlog = Backlog::new(services.governing(topic).as_deref(), &baselines);
            self.backlogs.insert(topic.to_owned(), backlog);
        }
        (self.backlogs.get_mut(topic)).expect("it has just been inserted")
    }
}
