//! Each topic's baselines and pending changes: the fold of the state topic.
//!
//! The fold depends only on the records and their order, so every sidecar that has read to the
//! same offset holds the same baselines. A state record that comes too late changes nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use crate::cdc::SourceTime;
use crate::format::state::baselines::{AfterBacklog, Baseline, ChangeOpened, Decision};
use crate::format::state::{Kind, Unreadable, check_optional};
use crate::policy::Side;
use crate::schema::{
    BaselineValidator, ConnectCheck, Definition, Fingerprint, Format, Schema, SchemaId,
};

/// Earlier schemas remembered for one baseline. One that is older still is judged as a change.
const MAX_EARLIER_SCHEMAS: usize = 1000;
/// Fewer of those learned from plain JSON, whose columns have to be kept and not just a hash.
const MAX_EARLIER_LEARNED: usize = 32;

#[derive(Default)]
pub struct Baselines {
    topics: HashMap<String, Arc<TopicSchemas>>,
    /// Pending changes opened so far, which gives each its place in line.
    opened: u64,
    /// The topic of each change that has been approved.
    approved: HashMap<String, String>,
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

    pub fn pending(&self) -> &[Pending] {
        &self.schemas.pending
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
}

/// A baseline, and the schemas that were the baseline before it.
#[derive(Clone)]
pub struct BaselineHistory {
    pub side: Side,
    /// Empty unless the topic carries several record types.
    pub record_type: String,
    pub revision: u64,
    pub baseline: Accepted,
    pub definition: Definition,
    /// Oldest first.
    earlier: VecDeque<Accepted>,
    earlier_learned: VecDeque<Definition>,
    /// Compiled from `definition` when a record first needs it.
    check: OnceLock<Option<Arc<ConnectCheck>>>,
    /// The first id under which a record had this baseline. No part of the fold.
    registered: OnceLock<(SchemaId, BaselineValidator)>,
}

#[derive(Copy, Clone)]
pub struct Accepted {
    pub fingerprint: Fingerprint,
    /// Of the first event under this schema.
    pub first: SourceTime,
    pub by_operator: bool,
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
    source_ts_ms: Option<i64>,
    place_in_line: u64,
}

impl Baselines {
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
                let AfterBacklog { id, topic, by } = Kind::decode(value)?;
                self.edit(&topic, |baselines| {
                    let schemas = baselines.topics.get_mut(&topic).map(Arc::make_mut);
                    let mut pending = schemas.into_iter().flat_map(|it| &mut it.pending);
                    if let Some(change) = pending.find(|it| it.id == id) {
                        (change.is_rejected, change.released_by) = (false, Some(by));
                    }
                })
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
            history.registered.take();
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

    /// Every change that has not been approved, rejected ones too, in order of arrival.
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
        self.approved.get(change_id).map(String::as_str)
    }

    fn move_baselines(&mut self, record: Baseline) {
        let schemas = Arc::make_mut(self.topics.entry(record.topic).or_default());
        if record
            .moves
            .iter()
            .any(|m| schemas.revision(m.side, &m.record_type) != m.revision)
        {
            return;
        }
        let first = SourceTime {
            source_ts_ms: record.source_ts_ms,
            is_snapshot: record.snapshot,
        };
        for moved in record.moves {
            let fingerprint = moved.schema.fingerprint();
            // A policy has come to accept it. Only an operator can lift the registry's refusal.
            schemas.pending.retain(|pending| {
                !pending.is_for(moved.side, fingerprint) || pending.registry_refused.is_some()
            });
            let accepted = Accepted {
                fingerprint,
                first,
                by_operator: false,
            };
            schemas.accept(
                moved.side,
                moved.record_type,
                moved.schema,
                accepted,
                moved.refines,
            );
        }
    }

    fn open_change(&mut self, record: ChangeOpened, timestamp_ms: i64) {
        let schemas = Arc::make_mut(self.topics.entry(record.topic.clone()).or_default());
        let fingerprint = record.schema.fingerprint();
        if let Some(open) = schemas
            .pending
            .iter_mut()
            .find(|p| p.is_for(record.side, fingerprint))
        {
            open.registry_refused = open.registry_refused.take().or(record.registry_refused);
            return;
        }
        // A sidecar that had not yet read the approval must not open the change again.
        let baseline = schemas
            .history(record.side, &record.record_type)
            .map(|l| l.baseline);
        if baseline.is_some_and(|baseline| {
            baseline.fingerprint == fingerprint
                && (baseline.by_operator || record.registry_refused.is_none())
        }) {
            return;
        }
        self.opened += 1;
        schemas.pending.push(Pending {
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
            source_ts_ms: record.source_ts_ms,
            place_in_line: self.opened,
        });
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
            return;
        }
        let change = schemas.pending.remove(at);
        self.approved.insert(change.id, change.topic);
        let first = SourceTime {
            source_ts_ms: change.source_ts_ms,
            is_snapshot: false,
        };
        let accepted = Accepted {
            fingerprint: change.fingerprint,
            first,
            by_operator: true,
        };
        schemas.accept(
            change.side,
            change.record_type,
            change.definition,
            accepted,
            false,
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

    pub fn pending(&self, side: Side, fingerprint: Fingerprint) -> Option<&Pending> {
        self.pending
            .iter()
            .find(|pending| pending.is_for(side, fingerprint))
    }

    /// The pending changes that nobody has rejected.
    pub fn waiting(&self) -> impl Iterator<Item = &Pending> {
        self.pending.iter().filter(|pending| !pending.is_rejected)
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

    fn accept(
        &mut self,
        side: Side,
        record_type: String,
        definition: Definition,
        accepted: Accepted,
        refines: bool,
    ) {
        let found = self
            .histories
            .iter_mut()
            .find(|l| l.side == side && l.record_type == record_type);
        let Some(history) = found else {
            let (baseline, earlier) = (accepted, VecDeque::new());
            self.histories.push(BaselineHistory {
                side,
                record_type,
                revision: 1,
                baseline,
                definition,
                earlier,
                earlier_learned: VecDeque::new(),
                check: OnceLock::new(),
                registered: OnceLock::new(),
            });
            return;
        };
        history.revision += 1;
        history.check.take();
        history.registered.take();
        let replaced = std::mem::replace(&mut history.definition, definition);
        let baseline = &mut history.baseline;
        if refines || baseline.fingerprint == accepted.fingerprint {
            baseline.fingerprint = accepted.fingerprint;
            baseline.by_operator |= accepted.by_operator;
            if baseline.first.source_ts_ms.is_none() {
                baseline.first = accepted.first;
            }
            return;
        }
        history
            .earlier
            .push_back(std::mem::replace(baseline, accepted));
        if replaced.format == Format::PlainJson {
            history.earlier_learned.push_front(replaced);
            history.earlier_learned.truncate(MAX_EARLIER_LEARNED);
        }
        if history.earlier.len() > MAX_EARLIER_SCHEMAS {
            history.earlier.pop_front();
        }
    }
}

impl BaselineHistory {
    /// The check for payloads, if the baseline is in Connect JSON.
    pub(super) fn connect_check(&self) -> Option<&ConnectCheck> {
        let Definition { format, text, .. } = &self.definition;
        let compile = || (*format == Format::ConnectJson).then(|| ConnectCheck::of(text))?;
        self.check
            .get_or_init(|| compile().map(Arc::new))
            .as_deref()
    }

    pub(super) fn registered(&self) -> Option<&(SchemaId, BaselineValidator)> {
        self.registered.get()
    }

    /// Remembers what the registry says of an id, if that is the baseline.
    pub(super) fn note(&self, id: SchemaId, schema: &Schema) {
        if schema.fingerprint() == self.baseline.fingerprint
            && let Some(check) = BaselineValidator::of(schema)
        {
            self.registered.get_or_init(|| (id, check));
        }
    }

    /// For an earlier baseline, the `source.ts_ms` up to which its events are history sent again.
    pub fn superseded_at(&self, fingerprint: Fingerprint) -> Option<i64> {
        let at = self
            .earlier
            .iter()
            .rposition(|earlier| earlier.fingerprint == fingerprint)?;
        let mut successors = self.earlier.range(at + 1..).chain([&self.baseline]);
        Some(
            successors
                .find_map(|successor| successor.first.source_ts_ms)
                .unwrap_or(i64::MAX),
        )
    }

    /// Earlier baselines that were learned from plain JSON, latest first.
    pub fn earlier_learned(&self) -> impl Iterator<Item = &Definition> {
        self.earlier_learned.iter()
    }

    /// Whether the baseline came from an approval or a registration, and no event has yet shown
    /// when it took over from the one before.
    pub fn is_undated(&self) -> bool {
        !self.earlier.is_empty() && self.baseline.first.source_ts_ms.is_none()
    }
}

impl Pending {
    fn is_for(&self, side: Side, fingerprint: Fingerprint) -> bool {
        self.side == side && self.fingerprint == fingerprint
    }
}
