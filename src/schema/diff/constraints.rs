//! Compares what JSON Schema demands of a value beyond its type.
//!
//! A constraint that goes or loosens widens the type, and one that comes or tightens narrows it.
//! Any other change cannot be proved additive, and is reported as that.

use std::cmp::Ordering;
use std::collections::HashMap;

use bigdecimal::{BigDecimal, Zero};
use serde_json::Number;

use super::subschemas::list_of;
use super::{ChangeKind, Differ, Location, Purpose};
use crate::schema::model::{Constraint, Kind, Model, Node, Slot, Test};
use crate::text::printable;

/// JSON's numbers have at most some 600 digits between them.
const STEPS_PER_DIVISION: usize = 100;

impl<'a> Differ<'a> {
    pub(super) fn constraints(&mut self, old: &'a Node, new: &'a Node, place: Location) {
        let (before, after) = (&old.traits().constraints, &new.traits().constraints);
        self.steps += before.len() + after.len();
        self.lists(old, new, place);
        let single = |all: &'a [Constraint]| all.iter().filter(|it| list_of(it).is_none());
        let mut unmatched: HashMap<_, _> = single(before).map(|c| (&c.keyword, &c.test)).collect();
        for Constraint { keyword, test } in single(after) {
            match unmatched.remove(keyword) {
                Some(was) => self.same_constraint(keyword, was, test, place),
                None if let Some(was) = fallback(old, keyword) => {
                    self.same_constraint(keyword, &Test::Schema(was), test, place);
                }
                None => self.gained(keyword, place),
            }
        }
        for gone in single(before).filter(|it| unmatched.contains_key(&it.keyword)) {
            match fallback(new, &gone.keyword) {
                Some(is) => {
                    self.same_constraint(&gone.keyword, &gone.test, &Test::Schema(is), place);
                }
                None => self.lost(&gone.keyword, place),
            }
        }
    }

    pub(super) fn gained(&mut self, keyword: &str, place: Location) {
        self.note(ChangeKind::TypeNarrowed, place, true, || {
            format!("gained the constraint `{}`", printable(keyword, 80))
        });
    }

    pub(super) fn lost(&mut self, keyword: &str, place: Location) {
        self.note(loosened(keyword), place, false, || {
            format!("lost the constraint `{}`", printable(keyword, 80))
        });
    }

    fn same_constraint(&mut self, keyword: &'a str, old: &Test, new: &Test, place: Location) {
        let name = printable(keyword, 80);
        match (old, new) {
            (Test::Schema(old), Test::Schema(new)) => {
                let inside = self.step(place, keyword);
                self.slots(*old, *new, inside);
            }
            (Test::Condition(old), Test::Condition(new))
                if keyword == "not" && self.purpose != Purpose::Changes =>
            {
                if !self.admits_all((self.new, *new), (self.old, *old)) {
                    self.note(ChangeKind::TypeNarrowed, place, true, || {
                        "may rule out more with its `not`".into()
                    });
                }
            }
            (Test::Condition(old), Test::Condition(new)) => {
                let inside = Location {
                    in_condition: true,
                    ..self.step(place, keyword)
                };
                self.slots(*old, *new, inside);
            }
            (
                Test::Bound {
                    is_upper,
                    value: from,
                },
                Test::Bound { value: to, .. },
            ) => {
                let is_looser = match compare(to, from) {
                    Ordering::Equal => return,
                    order => order.is_gt() == *is_upper,
                };
                let kind = if is_looser {
                    loosened(keyword)
                } else {
                    ChangeKind::TypeNarrowed
                };
                self.note(kind, place, !is_looser, || {
                    format!("changed its `{name}` from {from} to {to}")
                });
            }
            (Test::Is(old), Test::Is(new)) if old == new => self.steps += old.len() / 64,
            (Test::Is(from), Test::Is(to)) if keyword == "multipleOf" => {
                self.steps += STEPS_PER_DIVISION;
                let kind = match (divides(to, from), divides(from, to)) {
                    (true, true) => return,
                    (true, false) => ChangeKind::TypeWidened,
                    (false, true) => ChangeKind::TypeNarrowed,
                    (false, false) => ChangeKind::TypeChanged,
                };
                self.note(kind, place, kind != ChangeKind::TypeWidened, || {
                    let [from, to] = [from, to].map(|number| printable(number, 80));
                    format!("changed its `multipleOf` from {from} to {to}")
                });
            }
            _ => self.note(ChangeKind::TypeChanged, place, true, || {
                format!("changed its `{name}` in a way that cannot be proved additive")
            }),
        }
    }
}

/// More length is additive, as it is in every format.
fn loosened(keyword: &str) -> ChangeKind {
    if keyword == "maxLength" {
        ChangeKind::CapacityRaised
    } else {
        ChangeKind::TypeWidened
    }
}

/// In decimal, where 0.1 divides 0.3.
fn divides(divisor: &str, number: &str) -> bool {
    match (divisor.parse::<BigDecimal>(), number.parse::<BigDecimal>()) {
        (Ok(divisor), Ok(number)) => !divisor.is_zero() && (number % divisor).is_zero(),
        _ => false,
    }
}

fn compare(a: &Number, b: &Number) -> Ordering {
    match (a.as_i128(), b.as_i128()) {
        (Some(a), Some(b)) => a.cmp(&b),
        _ => a
            .as_f64()
            .partial_cmp(&b.as_f64())
            .unwrap_or(Ordering::Equal),
    }
}

/// What governs a tuple's position or a pattern's members where `node` does not list them.
fn fallback(node: &Node, keyword: &str) -> Option<Slot> {
    match (keyword.split_once('/')?.0, &node.kind) {
        ("items" | "prefixItems", Kind::Array(items)) => {
            subschema(node, ["additionalItems", "unevaluatedItems"]).or(Some(*items))
        }
        ("patternProperties", _) => unlisted_members(node),
        _ => None,
    }
}

/// What an object demands of members that it does not list, if anything.
pub(super) fn unlisted_members(object: &Node) -> Option<Slot> {
    subschema(object, ["additionalProperties", "unevaluatedProperties"])
}

/// Looks among the first constraints only, so that it takes constant time. A model puts these
/// there.
fn subschema(node: &Node, keywords: [&str; 2]) -> Option<Slot> {
    node.traits()
        .constraints
        .iter()
        .take(2)
        .find_map(|constraint| match constraint.test {
            Test::Schema(slot) if keywords.contains(&constraint.keyword.as_str()) => Some(slot),
            _ => None,
        })
}

pub(super) fn admits_nothing(model: &Model, slot: Slot) -> bool {
    !slot.nullable && matches!(&model.node(slot).kind, Kind::Union(branches) if branches.is_empty())
}

pub(super) fn admits_anything(model: &Model, slot: Slot) -> bool {
    let node = model.node(slot);
    matches!(node.kind, Kind::Any) && node.traits.is_none()
}
