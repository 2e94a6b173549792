//! What a JSON Schema demands of a property while it does not list it. That decides what it means
//! to add the property to the list, or to remove it.

use fancy_regex::RegexBuilder;

use super::Differ;
use super::constraints::{admits_anything, admits_nothing, unlisted_members};
use crate::schema::Format;
use crate::schema::model::{Constraint, Model, Node, Slot, Test};

/// What compiling a pattern and matching a name with it cost, and the bounds that keep them to it.
const STEPS_PER_PATTERN: usize = 10_000;
const STEPS_PER_MATCH: usize = 16;
const MAX_PATTERN_BYTES: usize = 8 << 20;
const MAX_BACKTRACKS: usize = 1000;

#[derive(Clone)]
pub(super) enum Unlisted {
    /// It may be anything.
    Open,
    /// It is not expected. The other formats have only such fields.
    Closed,
    /// It has to fit all of these.
    Covered(Vec<Slot>),
}

impl Differ<'_> {
    /// What `object` demands of each of these properties, which it does not list.
    pub(super) fn unlisted(
        &mut self,
        model: &Model,
        object: &Node,
        names: &[&str],
    ) -> Vec<Unlisted> {
        if model.format != Format::JsonSchema || names.is_empty() {
            return vec![Unlisted::Closed; names.len()];
        }
        let constraints = &object.traits().constraints;
        let patterns: Vec<_> = constraints.iter().filter_map(pattern).collect();
        let mut matched = vec![Vec::new(); names.len()];
        for (pattern, slot) in &patterns {
            self.steps += STEPS_PER_PATTERN + STEPS_PER_MATCH * names.len();
            if self.is_spent() {
                break;
            }
            let regex = RegexBuilder::new(pattern)
                .delegate_size_limit(MAX_PATTERN_BYTES)
                .backtrack_limit(MAX_BACKTRACKS)
                .build();
            for (name, slots) in names.iter().zip(&mut matched) {
                self.steps += name.len();
                // Where it cannot be told, the pattern is taken to apply.
                let is_ruled_out =
                    |it: &fancy_regex::Regex| matches!(it.is_match(*name), Ok(false));
                if !regex.as_ref().is_ok_and(is_ruled_out) {
                    slots.push(*slot);
                }
            }
        }
        let otherwise = match unlisted_members(object).filter(|it| !admits_anything(model, *it)) {
            Some(slot) if admits_nothing(model, slot) => Unlisted::Closed,
            Some(slot) => Unlisted::Covered(vec![slot]),
            // As in Confluent's registry, an object that has patterns is not an open one.
            None if patterns.is_empty() => Unlisted::Open,
            None => Unlisted::Closed,
        };
        let demand = |slots: Vec<Slot>| match slots.is_empty() {
            true => otherwise.clone(),
            false => Unlisted::Covered(slots),
        };
        matched.into_iter().map(demand).collect()
    }
}

fn pattern(constraint: &Constraint) -> Option<(&str, Slot)> {
    match constraint.test {
        Test::Schema(slot) => Some((constraint.keyword.strip_prefix("patternProperties/")?, slot)),
        _ => None,
    }
}
