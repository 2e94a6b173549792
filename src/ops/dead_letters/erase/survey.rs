//! Finds the records of the dead-letter topic that nothing needs any more.
//!
//! A record stays unless it is known to be a resolved letter, a chunk of one, or a leftover.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Erased;
use crate::clock::now_ms;
use crate::format::chunk::Label;
use crate::ops::dead_letters::DeadLetterError;
use crate::ops::dead_letters::reader::{DeadLetterReader, LetterItem};
use crate::ops::dead_letters::trim::UNFINISHED_FOR_MS;
use crate::wire::StoredRecord;

/// What is to be erased from one partition.
#[derive(Default)]
pub struct Plan {
    /// The first and last offsets of resolved letters in a row, in order.
    resolved: Vec<(i64, i64)>,
    /// The groups of chunks that go.
    groups: HashSet<String>,
    /// The waiting letters that only a resolved one shows to be overtaken.
    pub overtaken: HashSet<i64>,
    /// The latest timestamp among the stored records that go. `None` if none does.
    pub newest_ms: Option<i64>,
}

impl Plan {
    pub fn erases(&self, record: &StoredRecord) -> bool {
        let offset = record.place.offset;
        let at = self.resolved.partition_point(|run| run.1 < offset);
        self.resolved.get(at).is_some_and(|run| run.0 <= offset)
            || !self.groups.is_empty()
                && matches!(group_of(record), Ok(Some(group)) if self.groups.contains(&group))
    }

    fn add_resolved(&mut self, offset: i64, stored_ms: i64) {
        match self.resolved.last_mut() {
            Some(run) if run.1 + 1 == offset => run.1 = offset,
            _ => self.resolved.push((offset, offset)),
        }
        self.note(stored_ms);
    }

    pub fn note(&mut self, stored_ms: i64) {
        self.newest_ms = self.newest_ms.max(Some(stored_ms));
    }
}

/// Fails for a chunk whose headers cannot be read.
fn group_of(record: &StoredRecord) -> Result<Option<String>, ()> {
    let label = Label::read(record.content.headers.view()).map_err(drop)?;
    Ok(label.map(|label| label.group))
}

/// What a group's last chunk has shown. If that was written several times, the greatest counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    #[default]
    Unfinished,
    Resolved,
    Needed,
}

#[derive(Default)]
struct Group {
    ending: Ending,
    chunks: u64,
    /// When its latest chunk was first written, and what that is stamped with now.
    written_ms: i64,
    stored_ms: i64,
}

pub struct Survey {
    /// By partition.
    pub plans: Vec<Plan>,
    pub counts: Erased,
    /// Those that the resolved letters were going to.
    pub topics: BTreeSet<String>,
}

pub async fn survey(reader: &mut DeadLetterReader<'_>) -> Result<Survey, DeadLetterError> {
    let mut plans = Vec::from_iter(reader.offsets.iter().map(|_| Plan::default()));
    let (mut counts, mut topics) = (Erased::default(), BTreeSet::new());
    let (mut groups, mut waiting) = (HashMap::<_, Group>::new(), Vec::new());
    let mut recently = now_ms() - UNFINISHED_FOR_MS;
    while let Some(entry) = reader.next_entry().await? {
        let (record, stored_ms) = (&entry.record, entry.stored_ms);
        let (partition, offset) = (record.partition as usize, record.place.offset);
        let (group, written_ms) = (group_of(record), record.content.timestamp);
        let ending = match reader.classify(entry) {
            LetterItem::Part(_) => Ending::Unfinished,
            LetterItem::Letter(letter, _) if letter.resolution.is_some() => {
                plans[partition].add_resolved(offset, stored_ms);
                counts.erased += 1;
                topics.insert(letter.topic);
                Ending::Resolved
            }
            LetterItem::Letter(_, span) => {
                waiting.push((partition, offset, span.serial));
                Ending::Needed
            }
            LetterItem::Unreadable { .. } => {
                counts.unreadable += 1;
                Ending::Needed
            }
        };
        match group {
            Ok(Some(group)) => {
                let group = groups.entry((partition, group)).or_default();
                group.ending = group.ending.max(ending);
                group.chunks += 1;
                group.written_ms = group.written_ms.max(written_ms);
                group.stored_ms = group.stored_ms.max(stored_ms);
            }
            // Any unfinished group could be the rest of it.
            Err(()) if ending == Ending::Needed => recently = i64::MIN,
            Ok(None) | Err(()) => {}
        }
    }

    for ((partition, name), group) in groups {
        match group.ending {
            Ending::Needed => continue,
            Ending::Unfinished if group.written_ms > recently => {
                counts.unfinished += 1;
                continue;
            }
            Ending::Unfinished => counts.leftovers += group.chunks,
            Ending::Resolved => {}
        }
        plans[partition].groups.insert(name);
        plans[partition].note(group.stored_ms);
    }
    counts.waiting = waiting.len() as u64;
    for (partition, offset, _) in waiting.into_iter().filter(|it| reader.is_overtaken(it.2)) {
        plans[partition].overtaken.insert(offset);
    }
    for (plan, log) in plans.iter_mut().zip(reader.logs()) {
        if log.stale.count > 0 {
            counts.leftovers += log.stale.count;
            plan.note(log.stale.newest_ms);
        }
    }
    Ok(Survey {
        plans,
        counts,
        topics,
    })
}
