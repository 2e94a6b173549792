//! What only Protobuf has: oneofs, and the way in which Confluent's registry compares two files.
//!
//! That registry pairs messages by their names and fields by their numbers.

use std::collections::{HashMap, HashSet};

use super::{ChangeKind, Differ, Location};
use crate::schema::model::{Field, Kind, Model, Node, Slot};
use crate::text::printable;

impl<'a> Differ<'a> {
    /// A reader keeps only the last field of a oneof, so it loses one that was set beside another.
    pub(super) fn oneofs(&mut self, old: &'a Node, new: &'a Node, place: Location) {
        for (from, to, is_merge) in [(old, new, true), (new, old, false)] {
            let elsewhere = by_number(from);
            let mut firsts = HashMap::new();
            for field in to.fields() {
                let (Some(oneof), Some(other)) = (&field.oneof, elsewhere.get(&field.number))
                else {
                    continue;
                };
                let (first, group) = *firsts.entry(oneof).or_insert((field, &other.oneof));
                if first.number == field.number || group.is_some() && *group == other.oneof {
                    continue;
                }
                let (kind, how, effect) = match is_merge {
                    true => (ChangeKind::TypeNarrowed, "now", "only one of them"),
                    false => (ChangeKind::TypeWidened, "no longer", "both"),
                };
                let here = self.step(place, &field.name);
                self.note(kind, here, is_merge, || {
                    let first = printable(&first.name, 80);
                    format!("{how} shares a oneof with `{first}`, so {effect} can be set")
                });
            }
        }
    }

    /// Takes the roots of two models of whole files.
    pub(super) fn files(&mut self, old: &'a Node, new: &'a Node) {
        let place = Location::default();
        self.same_name(old, new, "package", place);
        let kept: HashMap<_, _> = new.fields().iter().map(|it| (&it.name, it)).collect();
        for message in old.fields() {
            let here = self.step(place, &message.name);
            match kept.get(&message.name) {
                Some(is) => self.enqueue(message.slot.node, is.slot.node, here),
                None => self.note(ChangeKind::FieldRemoved, here, true, || {
                    "is a message that was removed".into()
                }),
            }
        }
    }

    pub(super) fn messages(&mut self, old: &'a Node, new: &'a Node, place: Location) {
        self.same_name(old, new, "message type", place);
        self.oneofs(old, new, place);
        let (before, after) = (by_number(old), by_number(new));
        // A oneof may go as a whole: its name, and all its fields.
        let kept = (old.fields().iter()).filter(|it| after.contains_key(&it.number));
        let oneofs: HashSet<_> = kept.chain(new.fields()).flat_map(|it| &it.oneof).collect();
        for was in old.fields() {
            let here = self.step(place, &was.name);
            let why = match (after.get(&was.number), &was.oneof) {
                (Some(is), _) => {
                    self.same_number(was, is, here);
                    continue;
                }
                (None, Some(oneof)) if oneofs.contains(oneof) => "was removed from a oneof",
                (None, _) if !was.may_be_absent => "was required and was removed",
                (None, _) => continue,
            };
            self.note(ChangeKind::FieldRemoved, here, true, || why.into());
        }
        for is in new.fields() {
            let here = self.step(place, &is.name);
            if !is.may_be_absent && !before.contains_key(&is.number) {
                self.note(ChangeKind::RequiredFieldAdded, here, true, || {
                    "was added and is required".into()
                });
            }
        }
    }

    fn same_number(&mut self, old: &Field, new: &Field, place: Location) {
        let ((from, was), (to, is)) = (labelled(self.old, old), labelled(self.new, new));
        // A list of numbers may be packed. Text, bytes and messages are written alike either way.
        let is_number = (self.new.node(is).traits().encoding).is_some_and(|it| it != "bytes");
        if let (Some(from), Some(to)) = (from, to)
            && from != to
            && is_number
        {
            self.note(ChangeKind::TypeChanged, place, true, || {
                format!("changed from {from} to {to}")
            });
        }
        self.enqueue(was.node, is.node, place);
    }

    fn same_name(&mut self, old: &Node, new: &Node, of: &str, place: Location) {
        let [was, is] = [old, new].map(|it| it.traits().name.as_deref().unwrap_or("none"));
        if old.traits().name != new.traits().name {
            self.note(ChangeKind::MeaningChanged, place, true, || {
                let [was, is] = [was, is].map(|name| printable(name, 80));
                format!("changed its {of} from {was} to {is}")
            });
        }
    }
}

fn by_number(message: &Node) -> HashMap<Option<u32>, &Field> {
    message.fields().iter().map(|it| (it.number, it)).collect()
}

/// The label that a field of a scalar type is written with, if any, and the type of one value.
fn labelled(model: &Model, field: &Field) -> (Option<&'static str>, Slot) {
    match model.node(field.slot).kind {
        Kind::Array(item) => (Some("repeated"), item),
        _ if !field.may_be_absent => (Some("required"), field.slot),
        _ if field.slot.nullable && field.oneof.is_none() => (Some("optional"), field.slot),
        _ => (None, field.slot),
    }
}
