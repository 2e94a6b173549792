//! Finds a schema for a row in plain JSON, which carries none.
//!
//! A null hides its column's kind, so rows of one table look different. A row is therefore given a
//! schema that the fold already has wherever it agrees with one, and a new one only otherwise.

use std::sync::Arc;

use super::Side;
use super::comparison::refused;
use super::history::Accepted;
use super::status::{Candidate, TopicRules};
use crate::schema::{Columns, Definition, Format, Schema};

impl TopicRules<'_> {
    /// The baseline, if it was learned from plain JSON.
    pub fn learned_baseline(&self, side: Side, record_type: &str) -> Option<Arc<Schema>> {
        let history = self.schemas.history(side, record_type)?;
        (history.definition.format == Format::PlainJson)
            .then(|| self.gate.learned(&history.definition))
    }

    /// A learned schema, if it and these columns could be of one table.
    fn agreeing(&self, definition: &Definition, seen: &Columns) -> Option<Arc<Schema>> {
        let schema =
            (definition.format == Format::PlainJson).then(|| self.gate.learned(definition))?;
        schema.columns()?.agree_with(seen).then_some(schema)
    }

    /// Whether [`Self::learn`] gives this schema for every row that its columns allow. It does for a
    /// pending change of nothing but names, unless an accepted schema has the same ones.
    pub fn is_learned_by_names(&self, it: Candidate<'_>) -> bool {
        let check = || {
            let columns = it.schema.columns()?;
            (self.schemas).pending(it.side, it.record_type, it.schema.fingerprint())?;
            let (names, history) = (columns.clone().without_kinds(), self.history(it)?);
            let has_them = |it: &Definition| self.agreeing(it, &names).is_some();
            let mut accepted = history.accepted().filter_map(Accepted::kept);
            let baseline = self.learned_baseline(it.side, it.record_type)?;
            Some(
                names.over(baseline.columns()?, false) == *columns
                    && !has_them(&history.definition)
                    && !accepted.any(|it| has_them(&it.definition)),
            )
        };
        check() == Some(true)
    }

    /// The schema of a row that the baseline does not describe, of which these columns were seen.
    pub fn learn(&self, side: Side, record_type: &str, seen: Columns) -> Arc<Schema> {
        let compile = |columns: Columns| self.gate.learned(&columns.definition());
        let agreeing = |definition: &Definition| self.agreeing(definition, &seen);
        let Some(history) = self.schemas.history(side, record_type) else {
            return compile(seen);
        };
        let baseline = self.learned_baseline(side, record_type);
        let known = baseline.as_ref().and_then(|schema| schema.columns());

        if let Some(known) = known.filter(|known| known.agree_with(&seen)) {
            return compile(seen.over(known, true));
        }
        let mut accepted = history.accepted().filter_map(Accepted::kept);
        if let Some(earlier) = accepted.find_map(|it| agreeing(&it.definition)) {
            return earlier;
        }
        let changed = compile(seen.over(known.unwrap_or(&Columns::default()), false));
        let is_refused = |schema: &Schema| {
            let changes = self.gate.changes(&history.kept(), schema);
            !refused(self.policy, side, &changes).is_empty()
        };
        // The baseline may have learned more since this change was first seen.
        let pending = self.schemas.pending.iter();
        let mut same = pending
            .filter(|it| it.side == side && it.record_type == record_type)
            .filter_map(|it| agreeing(&it.definition));
        let is_open = self
            .schemas
            .pending(side, record_type, changed.fingerprint())
            .is_some();
        match !is_open && is_refused(&changed) {
            true => same.find(|it| is_refused(it)).unwrap_or(changed),
            false => changed,
        }
    }
}
