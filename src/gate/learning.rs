//! Finds a schema for a row in Debezium's plain JSON, which carries none.
//!
//! A null hides its column's kind, so rows of one table look different. A row is therefore given a
//! schema that the ledger already has wherever it agrees with one, and a new one only otherwise.

use std::sync::Arc;

use super::Side;
use super::standing::{Outcome, Topic};
use crate::schema::{Columns, Definition, Fault, Format, Schema};

impl Topic<'_> {
    /// The baseline, if it was learned from plain JSON.
    pub fn learned_baseline(&self, side: Side) -> Option<Arc<Schema>> {
        let lineage = self.history.lineage(side, "")?;
        (lineage.definition.format == Format::PlainJson)
            .then(|| self.gate.learned(&lineage.definition))
    }

    /// The schema of a row that the baseline does not describe.
    pub fn learn(&self, side: Side, row: &[u8]) -> Result<Arc<Schema>, Box<Fault>> {
        let seen = Columns::of(row)?;
        let compile = |columns: Columns| self.gate.learned(&columns.definition());
        let agreeing = |definition: &Definition| {
            let schema =
                (definition.format == Format::PlainJson).then(|| self.gate.learned(definition))?;
            schema.columns()?.agree_with(&seen).then_some(schema)
        };
        let lineage = self.history.lineage(side, "");
        let baseline = self.learned_baseline(side);
        let known = baseline.as_ref().and_then(|schema| schema.columns());

        if let Some(known) = known.filter(|known| known.agree_with(&seen)) {
            return Ok(compile(seen.over(known, true)));
        }
        if let Some(earlier) =
            lineage.and_then(|lineage| lineage.earlier_learned().find_map(agreeing))
        {
            return Ok(earlier);
        }
        let changed = match (lineage, known) {
            (None, _) => compile(seen.clone()),
            (Some(_), known) => compile(seen.over(known.unwrap_or(&Columns::default()), false)),
        };
        if let Outcome::Open(_) = self.standing(side, &changed).outcome {
            // The baseline may have learned more since this change was first seen.
            let pending = self
                .history
                .pending
                .iter()
                .filter(|pending| pending.side == side);
            let mut waiting = pending.filter_map(|pending| agreeing(&pending.definition));
            if let Some(same) =
                waiting.find(|s| matches!(self.standing(side, s).outcome, Outcome::Refuse(_)))
            {
                return Ok(same);
            }
        }
        Ok(changed)
    }
}
