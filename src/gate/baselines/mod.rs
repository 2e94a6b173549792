//! Each topic's baselines and pending changes: the fold of the state topic.
//!
//! The fold depends only on the records and their order, so every sidecar that has read to the
//! same offset holds the same baselines. A state record that comes too late changes nothing.

mod forget;
mod pending;
mod permits;
mod snapshot;
mod topic;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

pub use self::pending::Pending;
pub use self::topic::{TopicBaselines, TopicSchemas};
use super::history::{Acceptance, BaselineHistory, PlacedEvent};
use super::tables::Kept;
use crate::cdc::SourceInfo;
use crate::format::state::baselines::{AfterBacklog, Baseline, ChangeOpened, Decision, Move};
use crate::format::state::forget::Forget;
use crate::format::state::permits::{Permit, PermitUsed, PermitWithdrawn};
use crate::format::state::{Kind, Unreadable, check_optional};

/// An approval that is older than this many is known only by the baseline that it made.
const MAX_APPROVED: usize = 10_000;

#[derive(Default)]
pub struct Baselines {
    topics: HashMap<String, Arc<TopicSchemas>>,
    /// Pending changes opened so far, which gives each its place in line.
    opened: u64,
    /// The id and the topic of each change that has been approved, oldest first.
    approved: VecDeque<(String, String)>,
    /// The schemas of all topics' waiting changes.
    pub(super) waiting_bytes: usize,
}

impl Baselines {
    pub const KINDS: [&str; 8] = [
        Baseline::KIND,
        ChangeOpened::KIND,
        Decision::KIND,
        AfterBacklog::KIND,
        Forget::KIND,
        Permit::KIND,
        PermitUsed::KIND,
        PermitWithdrawn::KIND,
    ];

    /// Folds in one record of the state topic. Records must come in offset order.
    pub fn apply(&mut self, kind: &str, timestamp_ms: i64, value: &[u8]) -> Result<(), Unreadable> {
        match kind {
            Baseline::KIND => {
                let record = Baseline::decode(value)?;
                self.edit(&record.topic.clone(), |baselines| {
                    baselines.move_baselines(record)
                })
            }
            ChangeOpened::KIND => {
                let record = ChangeOpened::decode(value)?;
                self.edit(&record.topic.clone(), |baselines| {
                    baselines.open_change(record, timestamp_ms)
                })
            }
            Decision::KIND => {
                let Decision {
                    id,
                    topic,
                    approved,
                    ..
                } = Kind::decode(value)?;
                self.edit(&topic, |baselines| baselines.decide(&topic, &id, approved))
            }
            AfterBacklog::KIND => {
                let AfterBacklog { id, topic, by, .. } = Kind::decode(value)?;
                self.edit(&topic, |baselines| {
                    let schemas = baselines.topics.get_mut(&topic).map(Arc::make_mut);
                    let mut pending = schemas.into_iter().flat_map(|it| &mut it.pending);
                    if let Some(change) = pending.find(|it| it.id == id) {
                        (change.is_rejected, change.released_by) = (false, Some(by));
                    }
                })
            }
            Forget::KIND => {
                let Forget { topic, table, .. } = Kind::decode(value)?;
                self.edit(&topic, |baselines| baselines.forget(&topic, table.as_ref()))
            }
            Permit::KIND => {
                let permit = Permit::decode(value)?;
                let schemas = self.topics.entry(permit.topic.clone()).or_default();
                Arc::make_mut(schemas).give(permit, timestamp_ms);
            }
            PermitUsed::KIND => {
                let used = PermitUsed::decode(value)?;
                if let Some(schemas) = self.topics.get_mut(&used.topic) {
                    Arc::make_mut(schemas).use_permit(&used);
                }
            }
            PermitWithdrawn::KIND => {
                let PermitWithdrawn { id, topic, .. } = Kind::decode(value)?;
                if let Some(schemas) = self.topics.get_mut(&topic) {
                    Arc::make_mut(schemas).withdraw(&id);
                }
            }
            _ => check_optional(kind, value)?,
        }
        Ok(())
    }

    /// Keeps `waiting_bytes` true across a change to one topic.
    fn edit(&mut self, topic: &str, change: impl FnOnce(&mut Self)) {
        self.waiting_bytes -= self.schemas(topic).waiting_bytes();
        change(self);
        self.waiting_bytes += self.schemas(topic).waiting_bytes();
    }

    pub fn of(&self, topic: &str) -> TopicBaselines {
        TopicBaselines {
            schemas: self.topics.get(topic).cloned().unwrap_or_default(),
            waiting_bytes_in_all: self.waiting_bytes,
        }
    }

    fn schemas(&self, topic: &str) -> &TopicSchemas {
        static UNSEEN: TopicSchemas = TopicSchemas {
            histories: Vec::new(),
            pending: Vec::new(),
            permits: Vec::new(),
        };
        self.topics.get(topic).map_or(&UNSEEN, Arc::as_ref)
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.topics.keys().map(String::as_str)
    }

    /// The topics that have a change approved after its backlog.
    pub fn releasing_topics(&self) -> impl Iterator<Item = &str> {
        self.topics()
            .filter(|topic| self.of(topic).releasing().next().is_some())
    }

    /// The baselines of this one topic as they will be once its releases have ended, to try state
    /// records on. It knows no ids, so any registry will do.
    pub fn fork(&self, topic: &str) -> Self {
        let mut schemas = self.schemas(topic).clone();
        for history in &mut schemas.histories {
            history.forget_ids();
        }
        let mut fork = Self {
            topics: HashMap::from([(topic.to_owned(), schemas.into())]),
            waiting_bytes: self.waiting_bytes,
            ..Self::default()
        };
        for change in self.of(topic).releasing() {
            fork.edit(topic, |fork| fork.decide(topic, &change.id, true));
        }
        fork
    }

    /// Every change that has not been approved, rejected ones too. Those of one table are in source
    /// order, and otherwise they are in order of arrival.
    pub fn pending_changes(&self) -> Vec<&Pending> {
        let mut all: Vec<_> = self
            .topics
            .values()
            .flat_map(|schemas| &schemas.pending)
            .collect();
        all.sort_by_key(|pending| pending.place_in_line);
        all
    }

    /// The topic of a change that has been approved.
    pub fn approved_on(&self, change_id: &str) -> Option<&str> {
        let (_, topic) = self.approved.iter().rfind(|(id, _)| id == change_id)?;
        Some(topic)
    }

    fn move_baselines(&mut self, record: Baseline) {
        let schemas = Arc::make_mut(self.topics.entry(record.topic.clone()).or_default());
        let source = record.event.source();
        let table = source.as_ref().map(SourceInfo::origin).unwrap_or_default();
        let is_current = |moved: &Move| {
            let history = schemas.history(moved.side, &moved.record_type);
            let of_table = history.map_or(0, |it| it.tables.revision(&table));
            history.map_or(0, |it| it.revision) == moved.revision
                && moved.table.is_none_or(|it| it.revision == of_table)
        };
        if !record
            .moves
            .iter()
            .chain(&record.table_moves)
            .all(is_current)
        {
            return;
        }
        let moves = record.moves.into_iter().map(|it| match it.refines {
            true => (Acceptance::Refinement, it),
            false => (Acceptance::Baseline, it),
        });
        let aside = record.table_moves.into_iter();
        for (how, moved) in moves.chain(aside.map(|it| (Acceptance::Aside, it))) {
            let schema = Kept::from(moved.schema);
            // A record of an earlier release has only a time, and always tells of the latest schema.
            let later = match record.event.source {
                Some(_) => moved.table.map(|it| it.later),
                None => Some(0),
            };
            let mut still_pending = std::mem::take(&mut schemas.pending);
            let history = schemas.history(moved.side, &moved.record_type);
            // What is accepted for one table, or in its past, may still be refused elsewhere.
            let is_elsewhere = |pending: &Pending| {
                pending.origin().is_some_and(|it| it != table)
                    || history.is_some_and(|it| Some(pending.later(&it.tables)) < later)
            };
            // A policy has come to accept it. Only an operator can lift the registry's refusal.
            still_pending.retain(|pending| {
                !pending.is_for(moved.side, &moved.record_type, schema.fingerprint)
                    || pending.registry_refused.is_some()
                    || how == Acceptance::Aside && is_elsewhere(pending)
            });
            schemas.pending = still_pending;
            let first = source
                .as_ref()
                .zip(later)
                .map(|(source, later)| PlacedEvent {
                    source,
                    is_snapshot: record.event.snapshot,
                    later,
                });
            let history = schemas.history_or_new(moved.side, moved.record_type, &schema);
            history.accept(&record.topic, schema, how, first);
        }
    }

    fn open_change(&mut self, record: ChangeOpened, timestamp_ms: i64) {
        let schemas = Arc::make_mut(self.topics.entry(record.topic.clone()).or_default());
        let fingerprint = record.schema.fingerprint();
        let is_same = |it: &&mut Pending| it.is_for(record.side, &record.record_type, fingerprint);
        if let Some(open) = schemas.pending.iter_mut().find(is_same) {
            open.registry_refused = open.registry_refused.take().or(record.registry_refused);
            return;
        }
        // A sidecar that had not yet read the approval must not open the change again.
        let is_late = |history: &BaselineHistory| match record.revision {
            Some(revision) if revision == history.revision => false,
            Some(revision) => history
                .find(fingerprint)
                .is_some_and(|it| it.revision > revision),
            None => {
                history.baseline.fingerprint == fingerprint
                    && (history.baseline.by_operator || record.registry_refused.is_none())
            }
        };
        if (schemas.history(record.side, &record.record_type)).is_some_and(is_late) {
            return;
        }
        self.opened += 1;
        let history = schemas.history(record.side, &record.record_type);
        let (open_permits, earlier) = schemas.permits_for(&record, timestamp_ms);
        let change = Pending {
            permit: None,
            open_permits,
            earlier,
            opened_against: history.map(BaselineHistory::kept),
            opened_at: history.map_or(0, |it| it.revision),
            id: record.id,
            topic: record.topic,
            side: record.side,
            record_type: record.record_type,
            definition: record.schema,
            fingerprint,
            first_seen_ms: timestamp_ms,
            registry_refused: record.registry_refused,
            is_rejected: false,
            released_by: None,
            source: record.event.source(),
            is_placed: record.event.source.is_some(),
            is_from_snapshot: record.event.snapshot,
            place_in_line: self.opened,
        };
        let pending = &mut schemas.pending;
        let at = pending.iter().position(|it| change.is_before(it));
        let at = at.unwrap_or(pending.len());
        pending.insert(at, change);
        for next in at + 1..pending.len() {
            let places = (pending[next].place_in_line, pending[next - 1].place_in_line);
            (pending[next - 1].place_in_line, pending[next].place_in_line) = places;
        }
    }

    fn decide(&mut self, topic: &str, id: &str, is_approved: bool) {
        let Some(schemas) = self.topics.get_mut(topic).map(Arc::make_mut) else {
            return;
        };
        let Some(at) = schemas.pending.iter().position(|p| p.id == id) else {
            return;
        };
        if !is_approved {
            let change = &mut schemas.pending[at];
            (change.is_rejected, change.released_by) = (true, None);
            (change.permit, change.open_permits) = (None, Vec::new());
            return;
        }
        let change = schemas.pending.remove(at);
        if change.permit.is_some() {
            (schemas.pending.iter_mut()).for_each(|it| it.earlier.retain(|it| it != id));
        }
        let history = schemas.history(change.side, &change.record_type);
        let later = history.map_or(0, |it| change.later(&it.tables));
        if self.approved.len() == MAX_APPROVED {
            self.approved.pop_front();
        }
        self.approved.push_back((change.id, change.topic));
        let schema = Kept {
            fingerprint: change.fingerprint,
            definition: change.definition.into(),
        };
        let history = schemas.history_or_new(change.side, change.record_type, &schema);
        let first = change.source.as_ref().map(|source| PlacedEvent {
            source,
            is_snapshot: change.is_from_snapshot,
            later,
        });
        let is_baseline = later == 0;
        history.accept(topic, schema, Acceptance::Approval { is_baseline }, first);
    }
}
