//! How a schema stands with a topic's baseline under its policy, whatever event carries it.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::claim::{Baseline, Move, Record, Refusal};
use super::ledger::{History, Lineage};
use super::{Claim, Gate, Violation, reason};
use crate::cdc::{self, Stamp};
use crate::policy::{Evolution, Policy, Side};
use crate::schema::{Change, Schema, printable};

/// Past these, accepted schemas still pass but are no longer recorded, so that a producer which
/// invents schemas cannot fill the state topic.
const MAX_REVISIONS: u64 = 10_000;
const MAX_BASELINES: usize = 256;
/// Past these, refused schemas are still refused but open no further change on the topic.
const MAX_WAITING_CHANGES: usize = 100;
const MAX_WAITING_BYTES: usize = 8 << 20;
/// Past this, only a topic with no waiting change can open one.
const MAX_WAITING_BYTES_IN_ALL: usize = 64 << 20;

/// One topic, as the ledger and its policy have it at one moment.
#[derive(Copy, Clone)]
pub struct Topic<'a> {
    pub gate: &'a Gate,
    pub name: &'a str,
    pub policy: &'a Policy,
    pub history: &'a History,
    /// The schemas of all topics' waiting changes.
    pub waiting_bytes_in_all: usize,
}

#[derive(Clone)]
pub struct Standing {
    /// Set for an earlier baseline. Snapshot rows, and events no later than this, simply pass.
    pub superseded_at: Option<i64>,
    pub outcome: Outcome,
}

#[derive(Clone)]
pub enum Outcome {
    Pass,
    /// Passes once it is the baseline.
    Move,
    /// It is the baseline, which has yet to learn the time of its first event.
    Date,
    /// Refused, and a pending change has to be opened first.
    Open(Arc<Violation>),
    Refuse(Arc<Violation>),
}

impl Standing {
    pub fn of(outcome: Outcome) -> Self {
        Self {
            superseded_at: None,
            outcome,
        }
    }

    /// Whether the event's stamp makes no difference.
    pub fn is_settled(&self) -> bool {
        match self.outcome {
            Outcome::Pass => true,
            Outcome::Refuse(_) => self.superseded_at.is_none(),
            _ => false,
        }
    }

    pub fn for_event(&self, stamp: Stamp) -> &Outcome {
        let is_history =
            |until| stamp.is_snapshot || stamp.source_ts_ms.is_none_or(|ms| ms <= until);
        match &self.outcome {
            _ if self.superseded_at.is_some_and(is_history) => &Outcome::Pass,
            Outcome::Date if stamp.source_ts_ms.is_none() => &Outcome::Pass,
            outcome => outcome,
        }
    }
}

impl<'a> Topic<'a> {
    fn record_type(&self, schema: &Schema) -> String {
        let model = schema.model().ok().filter(|_| self.policy.several_types);
        let name = model.and_then(|model| model.node(model.root).traits().name.as_deref());
        name.map_or_else(String::new, |name| printable(name, 1024))
    }

    pub fn lineage(&self, side: Side, schema: &Schema) -> Option<&'a Lineage> {
        self.history.lineage(side, &self.record_type(schema))
    }

    pub fn standing(&self, side: Side, schema: &Schema) -> Standing {
        if let Some(pending) = self.history.refused_by_registry(side, schema.fingerprint()) {
            let changes = self
                .lineage(side, schema)
                .map(|l| self.gate.changes(l, schema));
            let by_policy = changes.and_then(|changes| self.objection(side, schema, &changes));
            let objection = by_policy.unwrap_or_else(|| reason::registry_refusal(side, pending));
            return Standing::of(Outcome::Refuse(
                objection.violation(&pending.id, pending.is_rejected),
            ));
        }
        if self.policy.evolution == Evolution::None {
            return Standing::of(Outcome::Pass);
        }
        let Some(lineage) = self.lineage(side, schema) else {
            let has_room = self.history.lineages.len() < MAX_BASELINES;
            return Standing::of(if has_room {
                Outcome::Move
            } else {
                Outcome::Pass
            });
        };
        if lineage.baseline.fingerprint == schema.fingerprint() {
            // A key is dated by the value beside it.
            let has_dates =
                side == Side::Key || schema.columns().is_some() || cdc::is_envelope(schema);
            let wants_date = has_dates && lineage.is_undated();
            return Standing::of(if wants_date {
                Outcome::Date
            } else {
                Outcome::Pass
            });
        }
        let pending = self.history.pending(side, schema.fingerprint());
        let superseded_at = lineage.superseded_at(schema.fingerprint());
        let changes = self.gate.changes(lineage, schema);
        let outcome = match (self.objection(side, schema, &changes), pending) {
            (Some(objection), Some(open)) => {
                Outcome::Refuse(objection.violation(&open.id, open.is_rejected))
            }
            (Some(objection), None) if self.has_room_for(schema) => {
                Outcome::Open(objection.violation(&self.change_id(side, schema), false))
            }
            (Some(objection), None) => Outcome::Refuse(objection.unrecorded()),
            (None, _) if lineage.revision >= MAX_REVISIONS => Outcome::Pass,
            (None, _) if superseded_at.is_some() && self.accepts_undoing(side, lineage, schema) => {
                Outcome::Pass
            }
            (None, _) => Outcome::Move,
        };
        Standing {
            superseded_at,
            outcome,
        }
    }

    /// Producers may take turns with two schemas that the policy accepts in both directions.
    /// Moving the baseline at each turn would cost a write and protect nothing.
    fn accepts_undoing(&self, side: Side, lineage: &Lineage, schema: &Schema) -> bool {
        let changes = self.gate.changes_back(lineage, schema);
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
            .lineage(side, schema)
            .is_some_and(|l| l.baseline.first.is_snapshot);
        reason::objection(self.policy, side, schema, changes, from_snapshot)
    }

    fn has_room_for(&self, schema: &Schema) -> bool {
        let (waiting, bytes) = (
            self.history.waiting().count(),
            schema.definition().text_bytes(),
        );
        waiting < MAX_WAITING_CHANGES
            && self.history.waiting_bytes() + bytes <= MAX_WAITING_BYTES
            && (waiting == 0 || self.waiting_bytes_in_all + bytes <= MAX_WAITING_BYTES_IN_ALL)
    }

    /// The revision tells a schema's second refusal from its first, approved long before.
    fn change_id(&self, side: Side, schema: &Schema) -> String {
        let revision = self.history.revision(side, &self.record_type(schema));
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
        stamp: Stamp,
        registry_refused: Option<String>,
    ) -> Claim {
        Refusal {
            id: self.change_id(side, schema),
            topic: self.name.to_owned(),
            side,
            record_type: self.record_type(schema),
            source_ts_ms: stamp.source_ts_ms,
            registry_refused,
            schema: schema.definition().clone(),
        }
        .into_claim()
    }

    pub fn move_to(&self, side: Side, schema: &Schema) -> Move {
        let record_type = self.record_type(schema);
        // The same columns, of which more kinds are known.
        let refines = schema.columns().is_some()
            && self
                .lineage(side, schema)
                .is_some_and(|lineage| self.gate.changes(lineage, schema).is_empty());
        Move {
            side,
            revision: self.history.revision(side, &record_type),
            record_type,
            refines,
            schema: schema.definition().clone(),
        }
    }

    pub fn move_baselines(&self, moves: Vec<Move>, stamp: Stamp) -> Claim {
        let (source_ts_ms, snapshot) = (stamp.source_ts_ms, stamp.is_snapshot);
        Baseline {
            topic: self.name.to_owned(),
            source_ts_ms,
            snapshot,
            moves,
        }
        .into_claim()
    }
}
