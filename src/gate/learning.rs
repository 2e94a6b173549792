//! Finds a schema for a row in Debezium's plain JSON, which carries none.
//!
//! A null hides its column's kind, so rows of one table look different. A row is therefore given a
//! schema that the fold already has wherever it agrees with one, and a new one only otherwise.

use std::sync::Arc;

use super::Side;
use super::status::{Action, TopicRules};
use crate::schema::{Columns, Definition, Fault, Format, Schema};

impl TopicRules<'_> {
    /// The baseline, if it was learned from plain JSON.
    pub fn learned_baseline(&self, side: Side) -> Option<Arc<Schema>> {
        let history = self.schemas.history(side, "")?;
        (history.definition.format == Format::PlainJson)
            .then(|| self.gate.learned(&history.definition))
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
        let history = self.schemas.history(side, "");
        let baseline = self.learned_baseline(side);
        let known = baseline.as_ref().and_then(|schema| schema.columns());

        if let Some(known) = known.filter(|known| known.agree_with(&seen)) {
            return Ok(compile(seen.over(known, true)));
        }
        if let Some(earlier) =
            history.and_then(|history| history.earlier_learned().find_map(agreeing))
        {
            return Ok(earlier);
        }
        let changed = match (history, known) {
            (None, _) => compile(seen.clone()),
            (Some(_), known) => compile(seen.over(known.unwrap_or(&Columns::default()), false)),
        };
        if let Action::OpenChange(_) = self.status(side, &changed).action {
            // The baseline may have learned more since this change was first seen.
            let pending = self
                .schemas
                .pending
                .iter()
                .filter(|pending| pending.side == side);
            let mut waiting = pending.filter_map(|pending| agreeing(&pending.definition));
            if let Some(same) =
                waiting.find(|s| matches!(self.status(side, s).action, Action::Refuse(_)))
            {
                return Ok(same);
            }
        }
        Ok(changed)
    }
}
