//! From the records of the state topic to one line for each act.
//!
//! Old records are removed in time, so a line never rests on having seen the topic from its start.

use std::collections::{HashMap, HashSet};

use super::Entry;
use crate::clock::Time;
use crate::format::identity::Verified;
use crate::format::state::acts::{Act, Action, JobState};
use crate::format::state::baselines::{AfterBacklog, Decision, DecisionFacts};
use crate::format::state::mark::{Mark, Outcome};
use crate::format::state::permits::{Permit, PermitWithdrawn};
use crate::format::state::{Kind, kind_of};
use crate::policy::{Revision, Stored};

/// Marks of an earlier release name no job. Those of a replay that are this close are taken for one.
const ONE_REPLAY_MS: i64 = 60_000;

/// A record's offset and time.
type Place = (i64, Time);

pub struct Lines<'a> {
    /// Gets each line once it is whole, which is in no order.
    keep: &'a mut (dyn FnMut(Entry) + Send),
    policies: Stored,
    policy_revision: u64,
    /// By a policy's name, its stored text. `None` once it is deleted.
    stored_texts: HashMap<String, Option<String>>,
    /// By a policy's name, the text of the file that it is about to replace.
    file_texts: HashMap<String, String>,
    /// By a change's id, what the start of its release said of it.
    releases: HashMap<String, DecisionFacts>,
    /// The ids of the changes that are approved. Two sidecars can both write the same approval.
    approved: HashSet<String>,
    /// By a permit's id, what it covers.
    permits: HashMap<String, String>,
    act_keys: HashSet<Vec<u8>>,
    /// By id, the jobs whose end has not been read.
    open_jobs: HashMap<String, Entry>,
    ended_jobs: HashSet<String>,
    /// The line of the latest marks that name no job, with the offset of the last.
    marks: Option<(Entry, i64)>,
}

impl Entry {
    fn new((offset, at): Place, act: Act) -> Self {
        let (job, state) = act.job.map(|job| (job.id, job.state)).unzip();
        Self {
            offset,
            at,
            action: act.action,
            verified: Verified::of(&act.by),
            by: act.by,
            topic: act.topic,
            topics: act.topics,
            policy: act.policy,
            revision: None,
            change: None,
            changes: act.changes,
            permit: None,
            what: act.what,
            before: act.before,
            after: act.after,
            events: act.events,
            why: act.why,
            job,
            state,
        }
    }

    fn of_topic(place: Place, action: Action, by: &str, topic: String) -> Self {
        Self {
            topic: Some(topic.clone()),
            topics: vec![topic],
            ..Self::new(place, Act::new(action, by))
        }
    }

    fn with_change(self, id: String, facts: DecisionFacts) -> Self {
        Self {
            changes: vec![id],
            what: Some(facts.differences.join("; ")).filter(|it| !it.is_empty()),
            events: facts.waiting_events,
            ..self
        }
    }

    /// Takes in the line of further marks of the same act.
    fn add(&mut self, marks: Self) {
        if marks.action == self.action {
            self.events = self.events.zip(marks.events).map(|(a, b)| a + b);
        }
        for topic in marks.topics {
            if !self.topics.contains(&topic) {
                self.topics.push(topic);
            }
        }
    }
}

impl<'a> Lines<'a> {
    /// `policies` must have all edits that will be read.
    pub fn new(policies: Stored, keep: &'a mut (dyn FnMut(Entry) + Send)) -> Self {
        Self {
            keep,
            policies,
            policy_revision: 0,
            stored_texts: HashMap::new(),
            file_texts: HashMap::new(),
            releases: HashMap::new(),
            approved: HashSet::new(),
            permits: HashMap::new(),
            act_keys: HashSet::new(),
            open_jobs: HashMap::new(),
            ended_jobs: HashSet::new(),
            marks: None,
        }
    }

    /// Takes the records in the order in which they came to count.
    pub fn read(&mut self, place: Place, key: &[u8], value: &[u8]) {
        if let Some(entry) = self.whole_line(place, key, value) {
            self.end_marks();
            self.give(entry);
        }
    }

    /// `state_of` says what is known of a job whose end has no line.
    pub fn finish(mut self, state_of: impl Fn(&str) -> Option<JobState>) {
        self.end_marks();
        for (id, mut entry) in std::mem::take(&mut self.open_jobs) {
            entry.state = state_of(&id).or(entry.state.and(Some(JobState::Interrupted)));
            self.give(entry);
        }
    }

    fn give(&mut self, mut entry: Entry) {
        if let [only] = &entry.topics[..] {
            entry.topic = Some(only.clone());
        }
        if let [only] = &entry.changes[..] {
            entry.change = Some(only.clone());
        }
        (self.keep)(entry);
    }

    fn end_marks(&mut self) {
        if let Some((entry, _)) = self.marks.take() {
            self.give(entry);
        }
    }

    fn whole_line(&mut self, place: Place, key: &[u8], value: &[u8]) -> Option<Entry> {
        Some(match kind_of(key) {
            Revision::KIND => self.policy(place, Revision::decode(value).ok()?)?,
            Decision::KIND => {
                let it = Decision::decode(value).ok()?;
                let action = match it.approved {
                    true if !self.approved.insert(it.id.clone()) => return None,
                    true => Action::ChangeApproved,
                    false => Action::ChangeRejected,
                };
                let mut facts = self.releases.remove(&it.id).unwrap_or(it.facts);
                let permit = it.permit.filter(|_| it.approved);
                if facts.differences.is_empty() {
                    let covered = permit.as_ref().and_then(|id| self.permits.get(id));
                    facts.differences.extend(covered.cloned());
                }
                Entry {
                    permit,
                    ..Entry::of_topic(place, action, &it.by, it.topic).with_change(it.id, facts)
                }
            }
            AfterBacklog::KIND => {
                let it = AfterBacklog::decode(value).ok()?;
                self.releases.insert(it.id.clone(), it.facts.clone());
                Entry::of_topic(place, Action::ReleaseBegun, &it.by, it.topic)
                    .with_change(it.id, it.facts)
            }
            Permit::KIND => {
                let it = Permit::decode(value).ok()?;
                let until = Time(it.expires_ms).in_whole_seconds();
                self.permits.insert(it.id.clone(), it.describe());
                Entry {
                    why: Some(format!("{}, until {until}", it.describe())),
                    permit: Some(it.id),
                    ..Entry::of_topic(place, Action::PermitGiven, &it.by, it.topic)
                }
            }
            PermitWithdrawn::KIND => {
                let it = PermitWithdrawn::decode(value).ok()?;
                Entry {
                    permit: Some(it.id),
                    why: it.why,
                    ..Entry::of_topic(place, Action::PermitWithdrawn, &it.by, it.topic)
                }
            }
            Act::KIND if self.act_keys.insert(key.to_vec()) => {
                self.act(Entry::new(place, Act::decode(value).ok()?))?
            }
            Mark::KIND => {
                self.mark(place, Mark::decode(value).ok()?);
                return None;
            }
            _ => return None,
        })
    }

    fn policy(&mut self, place: Place, edit: Revision) -> Option<Entry> {
        // An edit that lost its revision to another changed nothing.
        if !(self.policy_revision + 1..self.policies.next_revision()).contains(&edit.revision) {
            return None;
        }
        self.policy_revision = edit.revision;
        let action = match (&edit.text, edit.restores) {
            (None, _) => Action::PolicyDeleted,
            (_, None) => Action::PolicyStored,
            (_, Some(_)) => Action::PolicyRolledBack,
        };
        let in_history = || {
            let mut history = self.policies.history(&edit.name);
            history.find(|it| it.revision < edit.revision)?.text.clone()
        };
        let stored = (self.stored_texts).insert(edit.name.clone(), edit.text.clone());
        let file = self.file_texts.remove(&edit.name);
        Some(Entry {
            before: stored.unwrap_or_else(in_history).or(file),
            after: edit.text,
            what: edit.restores.map(|it| format!("back to revision {it}")),
            policy: Some(edit.name),
            revision: Some(edit.revision),
            ..Entry::new(place, Act::new(action, &edit.by))
        })
    }

    fn act(&mut self, mut entry: Entry) -> Option<Entry> {
        if entry.action == Action::PolicyStored {
            self.file_texts.extend(entry.policy.zip(entry.before));
            return None;
        }
        if entry.action == Action::BaselinesForgotten {
            // The same change can then come again.
            self.approved.clear();
        }
        let Some(id) = entry.job.clone() else {
            return Some(entry);
        };
        if entry.state == Some(JobState::Running) {
            self.open_jobs.insert(id, entry);
            return None;
        }
        if let Some(begun) = self.open_jobs.remove(&id) {
            (entry.offset, entry.at) = (begun.offset, begun.at);
            // A job that failed may not have learned of its last commit.
            entry.events = entry.events.max(begun.events);
        }
        self.ended_jobs.insert(id).then_some(entry)
    }

    fn mark(&mut self, place: Place, mark: Mark) {
        let action = match mark.outcome {
            Outcome::Replayed => Action::DeadLettersReplayed,
            Outcome::Discarded => Action::DeadLettersDiscarded,
            Outcome::Repeated | Outcome::Aborted | Outcome::Outranked => return,
        };
        let entry = Entry {
            events: mark.count(),
            why: mark.why,
            job: mark.job,
            topics: vec![mark.topic],
            ..Entry::new(place, Act::new(action, &mark.by))
        };
        if let Some(id) = entry.job.clone() {
            match self.open_jobs.get_mut(&id) {
                Some(job) => job.add(entry),
                None if self.ended_jobs.contains(&id) => {}
                None => drop(self.open_jobs.insert(id, entry)),
            }
            return;
        }
        let (offset, at) = place;
        if let Some((line, last_offset)) = &mut self.marks
            && (line.action, &line.by, &line.why) == (action, &entry.by, &entry.why)
            && line.topics == entry.topics
            && match action {
                // A discard is one transaction, whose marks are in a row.
                Action::DeadLettersDiscarded => offset == *last_offset + 1,
                _ => at.0.saturating_sub(line.at.0) < ONE_REPLAY_MS,
            }
        {
            (line.at, *last_offset) = (at, offset);
            return line.add(entry);
        }
        self.end_marks();
        self.marks = Some((entry, offset));
    }
}
