//! How a schema stands with a topic's baseline under its policy, whatever event carries it.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::baselines::{BaselineHistory, TopicSchemas};
use super::{Gate, Violation, reason};
use crate::cdc::{self, SourceTime};
use crate::format::state::baselines::{Baseline, ChangeOpened, Move};
use crate::format::state::{Kind, StateRecord};
use crate::policy::{Evolution, Policy, Side};
use crate::schema::{Change, Schema};
use crate::text::printable;

/// Past these, accepted schemas still pass but are no longer recorded, so that a producer which
/// invents schemas cannot fill the state topic.
const MAX_REVISIONS: u64 = 10_000;
const MAX_BASELINES: usize = 256;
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

#[derive(Clone)]
pub struct SchemaStatus {
    /// Set for an earlier baseline. Snapshot rows, and events no later than this, simply pass.
    pub superseded_at: Option<i64>,
    pub action: Action,
}

#[derive(Clone)]
pub enum Action {
    Pass,
    /// Passes once it is the baseline.
    AdvanceBaseline,
    /// It is the baseline, which has yet to learn the time of its first event.
    RecordFirstEvent,
    /// Refused, and a pending change has to be opened first.
    OpenChange(Arc<Violation>),
    Refuse(Arc<Violation>),
}

impl SchemaStatus {
    pub fn of(action: Action) -> Self {
        Self {
            superseded_at: None,
            action,
        }
    }

    /// Whether the event's source time makes no difference.
    pub fn is_settled(&self) -> bool {
        match self.action {
            Action::Pass => true,
            Action::Refuse(_) => self.superseded_at.is_none(),
            _ => false,
        }
    }

    pub fn for_event(&self, source_time: SourceTime) -> &Action {
        let is_history = |until| {
            source_time.is_snapshot || source_time.source_ts_ms.is_none_or(|ms| ms <= until)
        };
        match &self.action {
            _ if self.superseded_at.is_some_and(is_history) => &Action::Pass,
            Action::RecordFirstEvent if source_time.source_ts_ms.is_none() => &Action::Pass,
            action => action,
        }
    }
}

impl<'a> TopicRules<'a> {
    fn record_type(&self, schema: &Schema) -> String {
        let model = schema.model().ok().filter(|_| self.policy.several_types);
        let name = model.and_then(|model| model.node(model.root).traits().name.as_deref());
        name.map_or_else(String::new, |name| printable(name, 1024))
    }

    pub fn history(&self, side: Side, schema: &Schema) -> Option<&'a BaselineHistory> {
        self.schemas.history(side, &self.record_type(schema))
    }

    pub fn status(&self, side: Side, schema: &Schema) -> SchemaStatus {
        if let Some(pending) = self.schemas.refused_by_registry(side, schema.fingerprint()) {
            let changes = self
                .history(side, schema)
                .map(|l| self.gate.changes(l, schema));
            let by_policy = changes.and_then(|changes| self.objection(side, schema, &changes));
            let objection = by_policy.unwrap_or_else(|| reason::registry_refusal(side, pending));
            return SchemaStatus::of(Action::Refuse(
                objection.violation(&pending.id, pending.is_rejected),
            ));
        }
        if self.policy.evolution == Evolution::None {
            return SchemaStatus::of(Action::Pass);
        }
        let Some(history) = self.history(side, schema) else {
            let has_room = self.schemas.histories.len() < MAX_BASELINES;
            return SchemaStatus::of(if has_room {
                Action::AdvanceBaseline
            } else {
                Action::Pass
            });
        };
        if history.baseline.fingerprint == schema.fingerprint() {
            // A key is dated by the value beside it.
            let has_dates =
                side == Side::Key || schema.columns().is_some() || cdc::is_envelope(schema);
            let wants_date = has_dates && history.is_undated();
            return SchemaStatus::of(if wants_date {
                Action::RecordFirstEvent
            } else {
                Action::Pass
            });
        }
        let pending = self.schemas.pending(side, schema.fingerprint());
        let superseded_at = history.superseded_at(schema.fingerprint());
        let changes = self.gate.changes(history, schema);
        let action = match (self.objection(side, schema, &changes), pending) {
            (Some(objection), Some(open)) => {
                Action::Refuse(objection.violation(&open.id, open.is_rejected))
            }
            (Some(objection), None) if self.has_room_for(schema) => {
                Action::OpenChange(objection.violation(&self.change_id(side, schema), false))
            }
            (Some(objection), None) => Action::Refuse(objection.unrecorded()),
            (None, _) if history.revision >= MAX_REVISIONS => Action::Pass,
            (None, _) if superseded_at.is_some() && self.accepts_undoing(side, history, schema) => {
                Action::Pass
            }
            (None, _) => Action::AdvanceBaseline,
        };
        SchemaStatus {
            superseded_at,
            action,
        }
    }

    /// Producers may take turns with two schemas that the policy accepts in both directions.
    /// Moving the baseline at each turn would cost a write and protect nothing.
    fn accepts_undoing(&self, side: Side, history: &BaselineHistory, schema: &Schema) -> bool {
        let changes = self.gate.changes_back(history, schema);
        changes
            .iter()
            .all(|change| self.policy.refuses(side, change).is_none())
    }

    fn objection(
        &self,
        side: Side,
        schema: &Schema,
        changes: &[Change],
    ) -> Option<reason::Objection> {
        let from_snapshot = self
            .history(side, schema)
            .is_some_and(|l| l.baseline.first.is_snapshot);
        reason::objection(self.policy, side, schema, changes, from_snapshot)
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
    fn change_id(&self, side: Side, schema: &Schema) -> String {
        let revision = self.schemas.revision(side, &self.record_type(schema));
        let hash = Sha256::new()
            .chain_update(format!("{} {side} {revision} ", self.name))
            .chain_update(schema.fingerprint().text)
            .chain_update(schema.fingerprint().message);
        hex::encode(&hash.finalize()[..6])
    }

    pub fn open_change(
        &self,
        side: Side,
        schema: &Schema,
        source_time: SourceTime,
        registry_refused: Option<String>,
    ) -> StateRecord {
        ChangeOpened {
            id: self.change_id(side, schema),
            topic: self.name.to_owned(),
            side,
            record_type: self.record_type(schema),
            source_ts_ms: source_time.source_ts_ms,
            registry_refused,
            schema: schema.definition().clone(),
        }
        .encode()
    }

    pub fn move_to(&self, side: Side, schema: &Schema) -> Move {
        let record_type = self.record_type(schema);
        // The same columns, of which more kinds are known.
        let refines = schema.columns().is_some()
            && self
                .history(side, schema)
                .is_some_and(|history| self.gate.changes(history, schema).is_empty());
        Move {
            side,
            revision: self.schemas.revision(side, &record_type),
            record_type,
            refines,
            schema: schema.definition().clone(),
        }
    }

    pub fn move_baselines(&self, moves: Vec<Move>, source_time: SourceTime) -> StateRecord {
        let (source_ts_ms, snapshot) = (source_time.source_ts_ms, source_time.is_snapshot);
        Baseline {
            topic: self.name.to_owned(),
            source_ts_ms,
            snapshot,
            moves,
        }
        .encode()
    }
}
