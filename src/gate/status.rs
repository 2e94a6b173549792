//! What is to be done with a schema under a topic's policy, and the state records that takes.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::baselines::{Pending, TopicSchemas};
use super::comparison::{Comparison, Outcome, Place, Refusal, refused};
use super::history::BaselineHistory;
use super::{Gate, Violation, reason};
use crate::cdc::dialect::{self, EventKind};
use crate::cdc::{self, Origin};
use crate::format::state::baselines::{Baseline, ChangeOpened, FirstEvent, Move, TablePlace};
use crate::format::state::{Kind, StateRecord};
use crate::policy::{Evolution, Expected, Policy, Side};
use crate::schema::{Format, Schema};
use crate::text::printable;

/// Past these, accepted schemas still pass but are no longer recorded, so that a producer which
/// invents schemas cannot fill the state topic.
const MAX_REVISIONS: u64 = 10_000;
pub const MAX_BASELINES: usize = 256;
const MAX_TABLES: usize = 4096;
const MAX_TABLE_REVISIONS: u64 = 100_000;
/// Past these, refused schemas are still refused but open no further change on the topic.
const MAX_WAITING_CHANGES: usize = 100;
const MAX_WAITING_BYTES: usize = 8 << 20;
/// Past this, only a topic with no waiting change can open one.
const MAX_WAITING_BYTES_IN_ALL: usize = 64 << 20;

/// One topic, as the fold and its policy have it at one moment.
#[derive(Copy, Clone)]
pub struct TopicRules<'a> {
    pub gate: &'a Gate,
    pub name: &'a str,
    pub policy: &'a Policy,
    pub schemas: &'a TopicSchemas,
    /// The schemas of all topics' waiting changes.
    pub waiting_bytes_in_all: usize,
}

/// A schema, and which of the topic's baselines it is for.
#[derive(Copy, Clone)]
pub struct Candidate<'a> {
    pub side: Side,
    pub record_type: &'a str,
    pub schema: &'a Schema,
}

#[derive(Clone)]
pub enum Action {
    Pass,
    /// Passes once it is recorded.
    Accept(Accept),
    /// Refused, and a pending change has to be opened first.
    OpenChange(Arc<Violation>),
    Refuse(Arc<Violation>),
}

impl Action {
    /// Makes a schema the baseline, and the latest of its table.
    pub const BECOMES_LATEST: Self = Self::Accept(Accept {
        becomes_baseline: true,
        refines: false,
        later: Some(0),
    });
}

#[derive(Clone, Copy)]
pub struct Accept {
    becomes_baseline: bool,
    /// It has the baseline's columns, of which more kinds are known.
    refines: bool,
    /// How many of its table's schemas are later, if it is to be one of them.
    later: Option<usize>,
}

/// What state records say of an event.
pub fn first_event(event: &dialect::Event<'_>) -> FirstEvent {
    let source = event.source();
    FirstEvent {
        source_ts_ms: source.time_ms(),
        snapshot: event.kind() == EventKind::Snapshot,
        source: source.has_order().then(|| event.source_info()),
    }
}

impl<'a> TopicRules<'a> {
    pub fn compares_schemas(&self) -> bool {
        self.policy.evolution != Evolution::None && self.policy.format != Expected::Bytes
    }

    /// For a schema that has a name of its own.
    pub fn record_type(&self, schema: &Schema) -> String {
        let model = schema.model().ok().filter(|_| self.policy.several_types);
        let name = model.and_then(|model| model.node(model.root).traits().name.as_deref());
        name.map_or_else(String::new, |name| printable(name, 1024))
    }

    pub fn history(&self, it: Candidate<'_>) -> Option<&'a BaselineHistory> {
        self.schemas.history(it.side, it.record_type)
    }

    /// The action for every event under the schema, unless that depends on the event's source.
    pub fn settled_action(&self, it: Candidate<'_>) -> Option<Action> {
        let (fingerprint, history) = (it.schema.fingerprint(), self.history(it));
        if let Some(pending) = self.schemas.refused_by_registry(it.side, fingerprint) {
            let changes = history.map(|history| self.gate.changes(&history.kept(), it.schema));
            let refusal = Refusal {
                changes: refused(self.policy, it.side, &changes.unwrap_or_default()),
                ..Refusal::default()
            };
            let by_policy = self.objection(it, &Place::default(), &refusal);
            let objection = by_policy.unwrap_or_else(|| reason::registry_refusal(it.side, pending));
            return Some(Action::Refuse(
                objection.violation(&pending.id, pending.is_rejected),
            ));
        }
        let is_usual = history.is_some_and(|it| it.is_usual(fingerprint));
        (is_usual || !self.compares_schemas() || cdc::is_control(it.schema)).then_some(Action::Pass)
    }

    /// Whether an event passes because the schema is the latest of its table. It reads only names.
    pub fn is_latest(&self, it: Candidate<'_>, table: &Origin) -> bool {
        (self.history(it))
            .is_some_and(|history| history.tables.is_at(table, it.schema.fingerprint()))
    }

    pub fn place(&self, it: Candidate<'_>, table: Origin, event: &dialect::Event<'_>) -> Place {
        let source = event.source();
        let rank = || {
            self.history(it)
                .map_or(0..=0, |it| it.tables.rank(&table, &source))
        };
        Place {
            rank: source.has_order().then(rank),
            connector: event.connector(),
            is_snapshot: event.kind() == EventKind::Snapshot,
            table,
        }
    }

    /// For a schema that has no settled action.
    pub fn action(&self, it: Candidate<'_>, place: &Place) -> Action {
        let Some(history) = self.history(it) else {
            return match self.schemas.histories.len() < MAX_BASELINES {
                true => Action::BECOMES_LATEST,
                false => Action::Pass,
            };
        };
        let (mut comparison, baseline) = (self.comparison(it, history), history.kept());
        let refines = it.schema.columns().is_some()
            && history.find(it.schema.fingerprint()).is_none()
            && self.gate.changes(&baseline, it.schema).is_empty();
        if refines {
            (comparison.fingerprint, comparison.definition) = baseline.as_ref();
        }
        let (becomes_baseline, later) = match comparison.outcome(place) {
            Outcome::Known if !refines => return Action::Pass,
            Outcome::Known => (true, None),
            Outcome::New {
                becomes_baseline,
                later,
            } => (becomes_baseline || refines, later),
            Outcome::Refused(refusal) => return self.refuse(it, place, &refusal),
        };
        let tables = &history.tables;
        let is_full = history.revision >= MAX_REVISIONS
            || tables.revisions >= MAX_TABLE_REVISIONS
            || tables.len() >= MAX_TABLES && tables.revision(&place.table) == 0;
        match is_full {
            true => Action::Pass,
            false => Action::Accept(Accept {
                becomes_baseline,
                refines,
                later,
            }),
        }
    }

    pub fn comparison<'c>(
        &'c self,
        it: Candidate<'c>,
        history: &'c BaselineHistory,
    ) -> Comparison<'c> {
        let fingerprint = it.schema.fingerprint();
        Comparison {
            gate: self.gate,
            policy: self.policy,
            history,
            fingerprint,
            definition: it.schema.definition(),
            is_pending: self.pending(it).is_some(),
        }
    }

    fn pending(&self, it: Candidate<'_>) -> Option<&'a Pending> {
        self.schemas
            .pending(it.side, it.record_type, it.schema.fingerprint())
    }

    /// The pending change that a violation names.
    pub fn change_of(&self, violation: &Violation) -> Option<&'a Pending> {
        let id = violation.change.as_ref()?;
        self.schemas.pending.iter().find(|it| it.id == *id)
    }

    fn refuse(&self, it: Candidate<'_>, place: &Place, refusal: &Refusal) -> Action {
        match (self.objection(it, place, refusal), self.pending(it)) {
            (None, _) => Action::Pass,
            (Some(objection), Some(open)) => {
                Action::Refuse(objection.violation(&open.id, open.is_rejected))
            }
            (Some(objection), None) if self.has_room_for(it.schema) => {
                Action::OpenChange(objection.violation(&self.change_id(it), false))
            }
            (Some(objection), None) => Action::Refuse(objection.unrecorded()),
        }
    }

    fn objection(
        &self,
        it: Candidate<'_>,
        place: &Place,
        refusal: &Refusal,
    ) -> Option<reason::Objection> {
        let has_several = self
            .schemas
            .histories
            .iter()
            .any(|history| history.tables.named().any(|table| *table != place.table));
        reason::objection(
            self.policy,
            (it.side, it.schema),
            place,
            refusal,
            has_several,
        )
    }

    fn has_room_for(&self, schema: &Schema) -> bool {
        let (waiting, bytes) = (
            self.schemas.waiting().count(),
            schema.definition().text_bytes(),
        );
        waiting < MAX_WAITING_CHANGES
            && self.schemas.waiting_bytes() + bytes <= MAX_WAITING_BYTES
            && (waiting == 0 || self.waiting_bytes_in_all + bytes <= MAX_WAITING_BYTES_IN_ALL)
    }

    /// The revision tells a schema's second refusal from its first, approved long before.
    fn change_id(&self, it: Candidate<'_>) -> String {
        let revision = self.schemas.revision(it.side, it.record_type);
        // Only in plain JSON can two record types have one schema.
        let table = match it.schema.definition().format {
            Format::PlainJson => it.record_type,
            _ => "",
        };
        let hash = Sha256::new()
            .chain_update(format!("{} {} {revision} ", self.name, it.side))
            .chain_update(it.schema.fingerprint().text)
            .chain_update(it.schema.fingerprint().message)
            .chain_update(table);
        hex::encode(&hash.finalize()[..6])
    }

    pub fn open_change(
        &self,
        it: Candidate<'_>,
        event: FirstEvent,
        registry_refused: Option<String>,
    ) -> StateRecord {
        let revision = self.schemas.revision(it.side, it.record_type);
        ChangeOpened {
            id: self.change_id(it),
            topic: self.name.to_owned(),
            side: it.side,
            record_type: it.record_type.to_owned(),
            revision: event.source.is_some().then_some(revision),
            event,
            registry_refused,
            schema: it.schema.definition().clone(),
        }
        .encode()
    }

    /// Records the schemas of one event's sides, all or none.
    pub fn accept(&self, sides: &[(Candidate<'_>, Accept)], event: FirstEvent) -> StateRecord {
        let table = event.source.as_ref().map(|it| it.origin());
        let mut record = Baseline::of(self.name, event);
        for (it, accept) in sides {
            let place = |(later, table)| TablePlace {
                revision: self.history(*it).map_or(0, |it| it.tables.revision(table)),
                later,
            };
            let list = match accept.becomes_baseline {
                true => &mut record.moves,
                false => &mut record.table_moves,
            };
            list.push(Move {
                side: it.side,
                record_type: it.record_type.to_owned(),
                revision: self.schemas.revision(it.side, it.record_type),
                refines: accept.refines,
                table: accept.later.zip(table.as_ref()).map(place),
                schema: it.schema.definition().clone(),
            });
        }
        record.encode()
    }

    /// Closes the first waiting change, for a topic whose schemas are not compared.
    pub fn close_a_change(&self) -> Option<StateRecord> {
        let is_the_policys =
            |it: &&Pending| it.registry_refused.is_none() && it.released_by.is_none();
        let change = self.schemas.waiting().find(is_the_policys)?;
        let mut record = Baseline::of(self.name, FirstEvent::default());
        record.moves.push(Move {
            side: change.side,
            record_type: change.record_type.clone(),
            revision: self.schemas.revision(change.side, &change.record_type),
            refines: false,
            table: None,
            schema: change.definition.clone(),
        });
        Some(record.encode())
    }
}
