//! Which accepted schemas a new one is compared with, and what the policy then has against it.
//!
//! An event is compared with its own table's schemas, at its place in source order. A schema that
//! comes with no position or time is compared with the baseline.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::history::{Accepted, BaselineHistory};
use super::tables::{Kept, TableSchema};
use super::{Gate, Side};
use crate::cdc::Origin;
use crate::policy::Policy;
use crate::schema::{Change, ChangeKind, Definition, Fingerprint};

/// All of an event's source that a verdict depends on.
#[derive(Clone, Default, PartialEq)]
pub struct Place {
    pub table: Origin,
    /// The kind of database, as in `postgresql`.
    pub connector: Option<String>,
    pub is_snapshot: bool,
    /// How many of its table's schemas can have begun before it. `None` with no position or time.
    pub rank: Option<RangeInclusive<usize>>,
}

pub enum Outcome {
    /// It passes, and there is nothing to remember.
    Known,
    /// It passes once it is recorded.
    New {
        becomes_baseline: bool,
        /// How many of its table's schemas are later, if it is to be one of them.
        later: Option<usize>,
    },
    Refused(Refusal),
}

#[derive(Default)]
pub struct Refusal {
    /// Those that the policy refuses, gravest first.
    pub changes: Vec<Change>,
    /// Whether they lead from this schema to the table's next, which arrived before it.
    pub lead_to_next: bool,
    /// Whether the schema that it was compared with was first seen in a snapshot.
    pub follows_snapshot: bool,
}

pub struct Comparison<'a> {
    pub gate: &'a Gate,
    pub policy: &'a Policy,
    pub history: &'a BaselineHistory,
    pub fingerprint: Fingerprint,
    pub definition: &'a Definition,
    /// Whether a pending change holds the schema.
    pub is_pending: bool,
}

impl Comparison<'_> {
    pub fn outcome(&self, place: &Place) -> Outcome {
        let Some(rank) = place.rank.clone() else {
            return self.in_no_order();
        };
        if self.history.tables.is_at(&place.table, self.fingerprint) {
            return Outcome::Known;
        }
        let schemas = self.history.tables.schemas(&place.table);
        let mut refusal = Refusal::default();
        for at in rank.clone().rev().filter(|at| *at < schemas.len()) {
            // With nothing before it to lose a column from, only a sure place will do.
            if at == 0 && *rank.end() > 0 && !self.was_accepted_between(None, &schemas[0]) {
                continue;
            }
            refusal = self.between(schemas[..at].last(), &schemas[at]);
            if refusal.changes.is_empty() {
                return match self.accepted() {
                    Some(_) => Outcome::Known,
                    None => Outcome::New {
                        becomes_baseline: false,
                        later: Some(schemas.len() - at),
                    },
                };
            }
        }
        match *rank.end() == schemas.len() {
            true => self.as_latest(place, schemas.last()),
            false => Outcome::Refused(refusal),
        }
    }

    /// Whether a schema that the baseline refuses may yet be that of a shard which lags behind.
    pub fn may_suit_a_table(&self, topic: &str) -> bool {
        let (tables, baseline) = (&self.history.tables, self.history.kept());
        tables.are_routed(topic)
            && (tables.named().count() > 1 || self.refused_to(&baseline).is_empty())
            && self.kept().any(|it| self.refused_from(&it).is_empty())
    }

    /// Producers send history again, and with no order nothing tells it from a change.
    fn in_no_order(&self) -> Outcome {
        if self.accepted().is_some() {
            return Outcome::Known;
        }
        match self.refused_from(&self.history.kept()) {
            changes if changes.is_empty() => Outcome::New {
                becomes_baseline: true,
                later: None,
            },
            changes => Outcome::Refused(Refusal {
                changes,
                ..Refusal::default()
            }),
        }
    }

    /// An event from its table's past may differ from both neighbours as they do from each other.
    fn between(&self, previous: Option<&TableSchema>, next: &TableSchema) -> Refusal {
        if self.was_accepted_between(previous, next) {
            return Refusal::default();
        }
        let agreed = previous.map(|it| self.gate.diff(it.schema.as_ref(), next.schema.as_ref()));
        let agreed = agreed.as_deref().unwrap_or_default();
        let not_agreed = |mut changes: Vec<Change>| {
            changes.retain(|it| {
                let mut of_field = agreed.iter().filter(|of| of.path == it.path);
                !of_field.any(|of| it.kind == of.kind || it.kind.can_precede(of.kind))
            });
            changes
        };
        let changes = previous.map(|it| not_agreed(self.refused_from(&it.schema)));
        match changes.filter(|changes| !changes.is_empty()) {
            Some(changes) => Refusal {
                changes,
                follows_snapshot: previous.is_some_and(|it| it.is_from_snapshot),
                ..Refusal::default()
            },
            None => Refusal {
                changes: not_agreed(self.refused_to(&next.schema)),
                lead_to_next: true,
                ..Refusal::default()
            },
        }
    }

    fn was_accepted_between(&self, previous: Option<&TableSchema>, next: &TableSchema) -> bool {
        let is_between = |it: &Accepted| {
            previous
                .is_none_or(|previous| (previous.revision..=next.revision).contains(&it.revision))
        };
        let mut neighbours = previous.into_iter().chain([next]);
        neighbours.any(|it| it.schema.fingerprint == self.fingerprint)
            || (self.history.accepted())
                .any(|it| it.fingerprint == self.fingerprint && is_between(it))
    }

    fn as_latest(&self, place: &Place, last: Option<&TableSchema>) -> Outcome {
        let (baseline, accepted) = (self.history.kept(), self.accepted());
        let is_new_table = self.history.tables.revision(&place.table) == 0;
        let left_behind =
            last.filter(|last| accepted.is_some_and(|it| it.revision < last.revision));
        let new = |becomes_baseline| Outcome::New {
            becomes_baseline,
            later: Some(0),
        };
        if is_new_table && accepted.is_some() && left_behind.is_none() {
            return new(false);
        }
        // A snapshot reads columns that the log lacks, and some types otherwise.
        if let Some(last) = left_behind.filter(|_| place.is_snapshot && !self.is_pending)
            && !(self.changes_from(&last.schema).iter())
                .any(|it| it.kind == ChangeKind::FieldRemoved)
        {
            return Outcome::Known;
        }

        let own = last.map_or_else(|| baseline.clone(), |it| it.schema.clone());
        let mut changes = self.refused_from(&own);
        if !changes.is_empty() && self.suits_another(is_new_table, last) {
            // It only catches up, and may have further approved changes ahead of it.
            if accepted.is_some() {
                return new(false);
            }
            changes.clear();
        } else if changes.is_empty() && accepted.is_none() {
            changes = self.clashes(&own, &baseline);
        }
        if !changes.is_empty() {
            return Outcome::Refused(Refusal {
                changes,
                follows_snapshot: last.is_some_and(|it| it.is_from_snapshot),
                ..Refusal::default()
            });
        }
        // Producers may take turns with two schemas that the policy accepts in both directions.
        // A write at each turn would protect nothing.
        let is_equal_to = |other: &Kept| {
            accepted.is_some()
                && self.refused_from(other).is_empty()
                && self.refused_to(other).is_empty()
        };
        match self.fingerprint == baseline.fingerprint {
            true => new(false),
            false if is_equal_to(&own) => Outcome::Known,
            false => new(self.refused_from(&baseline).is_empty() && !is_equal_to(&baseline)),
        }
    }

    /// A table may follow what an operator has approved since its last schema, so that one approval
    /// serves all shards. A table that is new may have anything that the topic has had.
    fn suits_another(&self, is_new_table: bool, last: Option<&TableSchema>) -> bool {
        let is_open = |it: &&Accepted| {
            last.is_none_or(|last| it.by_operator && it.revision > last.revision)
                || is_new_table && it.fingerprint == self.history.baseline.fingerprint
        };
        self.history.accepted().filter(is_open).any(|it| {
            it.fingerprint == self.fingerprint
                || it
                    .kept()
                    .is_some_and(|it| self.refused_from(&it).is_empty())
        })
    }

    /// What the policy has against the types of columns that another table has added before.
    fn clashes(&self, own: &Kept, baseline: &Kept) -> Vec<Change> {
        let own = self.changes_from(own);
        let added = own
            .iter()
            .filter(|it| it.kind == ChangeKind::OptionalFieldAdded);
        let mut changes = self.refused_from(baseline);
        changes.retain(|it| {
            it.kind != ChangeKind::RequiredFieldAdded && added.clone().any(|of| of.path == it.path)
        });
        changes
    }

    fn accepted(&self) -> Option<&Accepted> {
        self.history.find(self.fingerprint)
    }

    fn kept(&self) -> impl Iterator<Item = Kept> {
        self.history.accepted().filter_map(Accepted::kept)
    }

    fn changes_from(&self, old: &Kept) -> Arc<[Change]> {
        self.gate
            .diff(old.as_ref(), (self.fingerprint, self.definition))
    }

    fn refused_from(&self, old: &Kept) -> Vec<Change> {
        refused(self.policy, self.history.side, &self.changes_from(old))
    }

    fn refused_to(&self, new: &Kept) -> Vec<Change> {
        let changes = (self.gate).diff((self.fingerprint, self.definition), new.as_ref());
        refused(self.policy, self.history.side, &changes)
    }
}

pub fn refused(policy: &Policy, side: Side, changes: &[Change]) -> Vec<Change> {
    let is_refused = |it: &&Change| policy.refuses(side, it).is_some();
    changes.iter().filter(is_refused).cloned().collect()
}
