//! Compares the lists of JSON Schema's `allOf`, `anyOf` and `oneOf`, whose order means nothing.
//!
//! Likeness only chooses which subschemas to compare. A wrong choice can report a change where
//! there is none, and never hides one.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::mem::discriminant;

use super::{ChangeKind, Differ, Location, Purpose};
use crate::schema::model::{Constraint, Field, Kind, Model, Node, NodeId, Slot, Test};

const LISTS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// How many levels of a type go into its shape.
const SHAPE_DEPTH: usize = 8;

/// A subschema, with its step in a path if it has one.
type Entry<'a> = (Option<&'a str>, Slot);

impl<'a> Differ<'a> {
    /// Compares a type that is only an `allOf` with one that has none, as a list of one.
    pub(super) fn all_of_with_one(&mut self, old: NodeId, new: NodeId, place: Location) -> bool {
        let (was, is) = (&self.old.nodes[old], &self.new.nodes[new]);
        let (before, after) = (entries(was, "allOf"), entries(is, "allOf"));
        let one = |node| {
            let nullable = false;
            vec![(None, Slot { node, nullable })]
        };
        let is_only = |node: &Node, list: &[Entry<'_>]| {
            let traits = node.traits();
            matches!(node.kind, Kind::Any)
                && traits.values.is_none()
                && traits.constraints.len() == list.len()
        };
        self.steps += was.traits().constraints.len() + is.traits().constraints.len();
        match (&before[..], &after[..]) {
            ([_, ..], []) if is_only(was, &before) => self.list("allOf", &before, &one(new), place),
            ([], [_, ..]) if is_only(is, &after) => self.list("allOf", &one(old), &after, place),
            _ => return false,
        }
        true
    }

    pub(super) fn lists(&mut self, old: &'a Node, new: &'a Node, place: Location) {
        for keyword in LISTS {
            let (before, after) = (entries(old, keyword), entries(new, keyword));
            match (before.is_empty(), after.is_empty()) {
                (true, true) => {}
                (true, false) => self.gained(keyword, place),
                (false, true) => self.lost(keyword, place),
                (false, false) => self.list(keyword, &before, &after, place),
            }
        }
    }

    fn list(&mut self, keyword: &str, before: &[Entry<'a>], after: &[Entry<'a>], place: Location) {
        let is_all = keyword == "allOf";
        let (mut gone, mut come) = self.same_shapes(before, after, is_all, place);
        self.steps += before.len() * come.len();
        if self.is_spent() {
            return;
        }
        // A new subschema is harmless if an old one admits no more. Confluent's registry refuses a
        // list that has grown even so, and with one left on each side there is nothing to choose.
        if is_all && self.purpose != Purpose::Changes && gone.len() >= come.len().max(2) {
            come.retain(|(_, is)| {
                let mut old = before.iter().map(|(_, was)| was.node);
                !old.any(|was| self.admits((self.old, was), (self.new, is.node)))
            });
        }
        for is in come {
            let node = self.new.node(is.1);
            let likest = (0..gone.len())
                .rev()
                .max_by_key(|at| self.likeness(self.old.node(gone[*at].1), node));
            match likest {
                Some(at) => self.pair(gone.remove(at), is, is_all, place),
                None => self.list_changed(keyword, "gained", is_all, place),
            }
        }
        if !gone.is_empty() {
            self.list_changed(keyword, "lost", !is_all, place);
        }
    }

    fn list_changed(&mut self, keyword: &str, how: &str, admits_less: bool, place: Location) {
        let kind = match admits_less {
            true => ChangeKind::TypeNarrowed,
            false => ChangeKind::TypeWidened,
        };
        self.note(kind, place, admits_less, || {
            format!("{how} a subschema of its `{keyword}`")
        });
    }

    /// Pairs the subschemas that look unchanged, and gives those that are left on each side.
    fn same_shapes(
        &mut self,
        before: &[Entry<'a>],
        after: &[Entry<'a>],
        is_all: bool,
        place: Location,
    ) -> (Vec<Entry<'a>>, Vec<Entry<'a>>) {
        let mut groups: Vec<[Vec<Entry<'a>>; 2]> = Vec::new();
        let mut by_shape = HashMap::new();
        for (side, (model, list)) in [(self.old, before), (self.new, after)].iter().enumerate() {
            let shapes = self.shapes[side].get_or_init(|| shapes(model));
            for entry in *list {
                let shape = (shapes[entry.1.node], entry.1.nullable && !is_all);
                let at = *by_shape.entry(shape).or_insert(groups.len());
                groups.resize_with(groups.len().max(at + 1), Default::default);
                groups[at][side].push(*entry);
            }
        }
        let (mut gone, mut come) = (Vec::new(), Vec::new());
        for [was, is] in groups {
            let paired = match was.len().min(is.len()) {
                // In an `allOf`, a subschema that is repeated says nothing more.
                1.. if is_all => was.len().max(is.len()),
                fewer => fewer,
            };
            for at in 0..paired {
                let [was, is] = [&was, &is].map(|list| list[at.min(list.len() - 1)]);
                self.pair(was, is, is_all, place);
            }
            gone.extend(was.into_iter().skip(paired));
            come.extend(is.into_iter().skip(paired));
        }
        (gone, come)
    }

    fn pair(&mut self, (_, was): Entry<'a>, (step, is): Entry<'a>, is_all: bool, place: Location) {
        let inside = step.map_or(place, |step| self.step(place, step));
        match is_all {
            // Whether all of them take null has been compared already.
            true => self.enqueue(was.node, is.node, inside),
            false => self.slots(was, is, inside),
        }
    }

    fn likeness(&mut self, old: &Node, new: &Node) -> (bool, usize) {
        fn words(node: &Node) -> impl Iterator<Item = &String> {
            let traits = node.traits();
            (node.fields().iter().map(|it| &it.name))
                .chain(traits.constraints.iter().map(|it| &it.keyword))
                .chain(traits.values.iter().flatten())
        }
        if self.is_spent() {
            return (false, 0);
        }
        let known: HashSet<_> = words(old).collect();
        self.steps += known.len() + words(new).count();
        (
            discriminant(&old.kind) == discriminant(&new.kind),
            words(new).filter(|word| known.contains(word)).count(),
        )
    }
}

/// The keyword, if the constraint is one entry of a list.
pub(super) fn list_of(constraint: &Constraint) -> Option<&str> {
    let (keyword, _) = constraint.keyword.split_once('/')?;
    LISTS.contains(&keyword).then_some(keyword)
}

fn entries<'a>(node: &'a Node, keyword: &str) -> Vec<Entry<'a>> {
    let entry = |it: &'a Constraint| match it.test {
        Test::Schema(slot) if list_of(it) == Some(keyword) => Some((Some(&*it.keyword), slot)),
        _ => None,
    };
    node.traits().constraints.iter().filter_map(entry).collect()
}

/// For each type, a hash that is equal for types that say the same near their top.
fn shapes(model: &Model) -> Vec<u64> {
    fn hash(value: impl Hash) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
    }
    fn in_any_order(hashes: impl Iterator<Item = u64>) -> u64 {
        hashes.fold(0, u64::wrapping_add)
    }
    let shape = |node: &Node, inner: &[u64]| {
        let slot = |slot: Slot| hash((inner[slot.node], slot.nullable));
        let field = |it: &Field| hash((&it.name, it.may_be_absent, slot(it.slot)));
        let constraint = |it: &Constraint| {
            let test = match &it.test {
                Test::Bound { value, .. } => hash(value),
                Test::Is(text) => hash(text),
                Test::Schema(of) | Test::Condition(of) => slot(*of),
            };
            hash((list_of(it).unwrap_or(&it.keyword), test))
        };
        let content = match &node.kind {
            Kind::Array(items) => slot(*items),
            Kind::Union(branches) => in_any_order(branches.iter().map(|it| inner[*it])),
            _ => in_any_order(node.fields().iter().map(field)),
        };
        let traits = node.traits();
        hash((
            node.describe(),
            content,
            in_any_order(traits.constraints.iter().map(constraint)),
            (traits.values.as_ref()).map(|values| in_any_order(values.iter().map(hash))),
        ))
    };
    (0..SHAPE_DEPTH).fold(vec![0; model.nodes.len()], |inner, _| {
        model.nodes.iter().map(|node| shape(node, &inner)).collect()
    })
}
