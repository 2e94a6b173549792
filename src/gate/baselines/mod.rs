//! Each topic's baselines and pending changes: the fold of the state topic.
//!
//! The fold depends only on the records and their order, so every sidecar that has read to the
//! same offset holds the same baselines. A state record that comes too late changes nothing.

mod forget;
mod permits;
mod snapshot;

use std::cmp::Ordering::Less;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::history::{Acceptance, BaselineHistory, FirstEvent};
use super::tables::{self, Kept};
use crate::cdc::{Origin, SourceInfo};
use crate::format::state::baselines::{AfterBacklog, Baseline, ChangeOpened, Decision, Move};
use crate::format::state::forget::Forget;
use crate::format::state::permits::{Permit, PermitUsed, PermitWithdrawn};
use crate::format::state::{Kind, Unreadable, check_optional};
use crate::policy::Side;
use crate::schema::{Definition, Fingerprint, Format, Schema};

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

/// One topic's baselines as they stood at one moment. It is cheap to take and holds no lock, so the
/// fold goes on however long a batch is judged against it.
#[derive(Clone, Default)]
pub struct TopicBaselines {
    pub(super) schemas: Arc<TopicSchemas>,
    /// The schemas of all topics' waiting changes.
    pub(super) waiting_bytes_in_all: usize,
}

impl TopicBaselines {
    pub fn histories(&self) -> &[BaselineHistory] {
        &self.schemas.histories
    }

    pub fn history(&self, side: Side, record_type: &str) -> Option<&BaselineHistory> {
        self.schemas.history(side, record_type)
    }

    /// What a pending change is compared with.
    pub fn schema_before(&self, change: &Pending) -> Option<Schema> {
        Some(Schema::new(Definition::clone(
            &self.schemas.before(change)?.definition,
        )))
    }

    /// Whether its keys are known to have a schema.
    pub fn has_key_schema(&self) -> bool {
        self.schemas.has_baseline(Side::Key, |_| true)
    }

    pub fn pending(&self) -> &[Pending] {
        &self.schemas.pending
    }

    /// The pending changes that nobody has rejected.
    pub fn waiting(&self) -> impl Iterator<Item = &Pending> {
        self.schemas.waiting()
    }

    /// Those that have been neither spent nor withdrawn, oldest first.
    pub fn permits(&self) -> &[Permit] {
        &self.schemas.permits
    }

    /// The changes that are approved after their backlog, oldest first.
    pub fn releasing(&self) -> impl Iterator<Item = &Pending> {
        self.pending().iter().filter(|it| it.released_by.is_some())
    }

    /// False once the fold has had a record for the topic between the two.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.schemas, &other.schemas)
    }
}

/// All that is known of one topic.
#[derive(Clone, Default)]
pub struct TopicSchemas {
    pub histories: Vec<BaselineHistory>,
    pub pending: Vec<Pending>,
    pub permits: Vec<Permit>,
}

/// A refused schema that an operator can approve.
#[derive(Clone)]
pub struct Pending {
    pub id: String,
    pub topic: String,
    pub side: Side,
    pub record_type: String,
    pub definition: Definition,
    pub fingerprint: Fingerprint,
    /// When the state topic got it, in milliseconds since the epoch.
    pub first_seen_ms: i64,
    /// What the registry said, if it refused the schema.
    pub registry_refused: Option<String>,
    /// A rejected change no longer waits for anyone, but can still be approved.
    pub is_rejected: bool,
    /// Who approved it after its backlog, which a release has yet to drain.
    pub released_by: Option<String>,
    /// The permit that has been used on it, by which it has yet to be approved.
    pub permit: Option<Permit>,
    /// The ids of the permits that were in force when it came.
    pub(super) open_permits: Vec<String>,
    /// The ids of the changes that waited then, and that no permit has approved since. Their events
    /// may have been held, and its own must not overtake those.
    pub(super) earlier: Vec<String>,
    /// The baseline when it came, and that one's revision.
    pub(super) opened_against: Option<Kept>,
    pub(super) opened_at: u64,
    /// Of the first event that was refused.
    pub(super) source: Option<SourceInfo>,
    /// Whether it was judged at that event's place in source order.
    pub(super) is_placed: bool,
    pub(super) is_from_snapshot: bool,
    place_in_line: u64,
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
            let fingerprint = moved.schema.fingerprint();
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
                !pending.is_for(moved.side, &moved.record_type, fingerprint)
                    || pending.registry_refused.is_some()
                    || how == Acceptance::Aside && is_elsewhere(pending)
            });
            schemas.pending = still_pending;
            let first = source
                .as_ref()
                .zip(later)
                .map(|(source, later)| FirstEvent {
                    source,
                    is_snapshot: record.event.snapshot,
                    later,
                });
            let history = schemas.history_or_new(moved.side, moved.record_type, &moved.schema);
            history.accept(&record.topic, moved.schema, how, first);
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
        let history = schemas.history_or_new(change.side, change.record_type, &change.definition);
        let first = change.source.as_ref().map(|source| FirstEvent {
            source,
            is_snapshot: change.is_from_snapshot,
            later,
        });
        let is_baseline = later == 0;
        history.accept(
            topic,
            change.definition,
            Acceptance::Approval { is_baseline },
            first,
        );
    }
}

impl TopicSchemas {
    pub fn history(&self, side: Side, record_type: &str) -> Option<&BaselineHistory> {
        self.histories
            .iter()
            .find(|l| l.side == side && l.record_type == record_type)
    }

    pub fn revision(&self, side: Side, record_type: &str) -> u64 {
        self.history(side, record_type)
            .map_or(0, |history| history.revision)
    }

    /// The key of a table that has none does not count.
    pub fn has_baseline(&self, side: Side, of: impl Fn(Format) -> bool) -> bool {
        (self.histories.iter())
            .any(|it| it.side == side && of(it.definition.format) && !it.definition.is_no_key())
    }

    pub fn pending(
        &self,
        side: Side,
        record_type: &str,
        fingerprint: Fingerprint,
    ) -> Option<&Pending> {
        (self.pending.iter()).find(|it| it.is_for(side, record_type, fingerprint))
    }

    /// The schema that a pending change comes after: its table's before it, or else the baseline
    /// as it was until the next change came.
    pub fn before(&self, change: &Pending) -> Option<Kept> {
        let history = self.history(change.side, &change.record_type)?;
        let of_table = change.source.as_ref().and_then(|source| {
            let table = source.origin();
            let rank = history.tables.rank(&table, &source.source());
            history
                .tables
                .schemas(&table)
                .get(rank.end().saturating_sub(1))
        });
        // Adapting a later change may have added that one's columns to the baseline.
        let until_next = || {
            let approvals = history.accepted().filter(|it| it.by_operator);
            let approved_at = approvals.map(|it| it.revision).max().unwrap_or(0);
            let mut later = (self.waiting_for(change.side, &change.record_type))
                .filter(|it| it.place_in_line > change.place_in_line);
            let next = later.find(|it| it.opened_at >= approved_at)?;
            next.opened_against.clone()
        };
        let before = of_table.map(|it| it.schema.clone()).or_else(until_next);
        Some(before.unwrap_or_else(|| history.kept()))
    }

    /// The pending changes that nobody has rejected.
    pub fn waiting(&self) -> impl Iterator<Item = &Pending> {
        self.pending.iter().filter(|pending| !pending.is_rejected)
    }

    pub fn waiting_for(&self, side: Side, record_type: &str) -> impl Iterator<Item = &Pending> {
        (self.waiting()).filter(move |it| it.side == side && it.record_type == record_type)
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting().map(|it| it.definition.text_bytes()).sum()
    }

    /// A registry refuses a Protobuf file as a whole, whichever message a record names.
    pub fn refused_by_registry(&self, side: Side, fingerprint: Fingerprint) -> Option<&Pending> {
        let mut refused = self
            .pending
            .iter()
            .filter(|pending| pending.registry_refused.is_some());
        refused.find(|pending| pending.side == side && pending.fingerprint.text == fingerprint.text)
    }

    fn history_or_new(
        &mut self,
        side: Side,
        record_type: String,
        first: &Definition,
    ) -> &mut BaselineHistory {
        let is_it = |it: &BaselineHistory| it.side == side && it.record_type == record_type;
        let at = self.histories.iter().position(is_it).unwrap_or_else(|| {
            let new = BaselineHistory::new(side, record_type.clone(), first.clone().into());
            // A topic usually has two, and a vector would make room for four.
            self.histories.reserve_exact(1);
            self.histories.push(new);
            self.histories.len() - 1
        });
        &mut self.histories[at]
    }
}

impl Pending {
    /// The source table of the first event that was refused, if that named one.
    pub fn origin(&self) -> Option<Origin> {
        (self.source.as_ref().map(SourceInfo::origin)).filter(|it| it.table.is_some())
    }

    /// Tables in plain JSON can have the same columns, and any table can lose its key. Every other
    /// schema names its own record type.
    fn is_for(&self, side: Side, record_type: &str, fingerprint: Fingerprint) -> bool {
        let is_of_type = self.definition.format != Format::PlainJson
            || [record_type, ""].contains(&&*self.record_type);
        self.side == side && self.fingerprint == fingerprint && is_of_type
    }

    /// How many of its table's schemas come after it. An earlier release took each for the latest.
    fn later(&self, tables: &tables::Tables) -> usize {
        let table = self.origin().unwrap_or_default();
        let source = self.source.as_ref().filter(|_| self.is_placed);
        source.map_or(0, |source| {
            tables.schemas(&table).len() - tables.rank(&table, &source.source()).end()
        })
    }

    fn is_before(&self, other: &Self) -> bool {
        let sources = self.source.as_ref().zip(other.source.as_ref());
        self.is_placed
            && self.origin() == other.origin()
            && sources.is_some_and(|(ours, theirs)| {
                tables::order(&ours.source(), &theirs.source()) == Some(Less)
            })
    }
}
