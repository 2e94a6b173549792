//! Compares the fields of two records. Fields are matched by name in every format.

use std::collections::HashMap;

use super::constraints::{admits_anything, admits_nothing};
use super::unlisted::Unlisted;
use super::{ChangeKind, Differ, Location, Purpose};
use crate::schema::Format;
use crate::schema::model::{Field, Node};

impl<'a> Differ<'a> {
    pub(super) fn fields(&mut self, old_record: &'a Node, new_record: &'a Node, place: Location) {
        let (old, new) = (old_record.fields(), new_record.fields());
        let by_name: HashMap<_, _> = old
            .iter()
            .enumerate()
            .map(|(at, f)| (&f.name, at))
            .collect();
        let by_number: HashMap<_, _> = old.iter().filter_map(|f| Some((f.number?, f))).collect();
        let added = new.iter().filter(|it| !by_name.contains_key(&it.name));
        let added: Vec<_> = added.map(|it| it.name.as_str()).collect();
        let mut while_unlisted = self.unlisted(self.old, old_record, &added).into_iter();

        let mut kept = vec![false; old.len()];
        let mut order = Vec::new();
        for field in new {
            let here = self.step(place, &field.name);
            // A Protobuf number or an Avro alias has a new reader take another field for this one.
            self.steps += field.aliases.len();
            let same_number = field
                .number
                .and_then(|number| by_number.get(&number).copied());
            let same_name = by_name.get(&field.name).copied();
            let aliased = || {
                field
                    .aliases
                    .iter()
                    .find_map(|alias| Some(&old[*by_name.get(alias)?]))
            };
            let read_as = same_number.or_else(|| same_name.is_none().then(aliased)?);
            if let Some(other) = read_as.filter(|other| other.name != field.name) {
                self.enqueue(other.slot.node, field.slot.node, here);
            }
            match same_name {
                Some(at) => {
                    kept[at] = true;
                    order.push(at);
                    self.same_field(&old[at], field, here);
                }
                None => {
                    let was = while_unlisted.next().unwrap_or(Unlisted::Closed);
                    let breaks = self.may_clash(field, &was, here)
                        || (self.is_needed(field) && read_as.is_none());
                    self.added(field, here, breaks);
                }
            }
        }
        let removed: Vec<_> = old.iter().zip(kept).filter(|(_, kept)| !kept).collect();
        self.removed(
            removed.into_iter().map(|(field, _)| field).collect(),
            new_record,
            place,
        );
        if self.new.format == Format::Protobuf {
            self.oneofs(old_record, new_record, place);
        }
        if !order.is_sorted() {
            self.note(ChangeKind::FieldsReordered, place, false, || {
                "has its fields in another order".into()
            });
        }
    }

    /// Whether a reader fails on data that lacks the field. A registry takes a JSON Schema's default
    /// to fill it in.
    fn is_needed(&self, field: &Field) -> bool {
        !field.may_be_absent && (self.new.format != Format::JsonSchema || field.default.is_none())
    }

    /// Whether old data may hold something else under the name of a new property. The other way
    /// round, a new value that the old schema refuses there is a change of type.
    fn may_clash(&mut self, field: &Field, was: &Unlisted, place: Location) -> bool {
        let (old, is) = (self.old, (self.new, field.slot));
        match was {
            Unlisted::Open => !admits_anything(self.new, field.slot),
            Unlisted::Closed => false,
            Unlisted::Covered(slots) if self.purpose != Purpose::Changes => {
                !slots.iter().any(|was| self.admits_all((old, *was), is))
            }
            Unlisted::Covered(slots) => {
                if let Some(was) = slots.iter().find(|was| !self.admits_all(is, (old, **was))) {
                    self.note(ChangeKind::TypeChanged, place, true, || {
                        let was = old.node(*was).describe();
                        format!("no longer fits the type that it had while unlisted ({was})")
                    });
                }
                true
            }
        }
    }

    fn removed(&mut self, fields: Vec<&'a Field>, new_record: &'a Node, place: Location) {
        let is_checked = self.new.format == Format::JsonSchema && self.purpose != Purpose::Changes;
        let names = fields
            .iter()
            .filter(|_| is_checked)
            .map(|it| it.name.as_str());
        let names: Vec<_> = names.collect();
        let mut once_unlisted = self.unlisted(self.new, new_record, &names).into_iter();
        for field in fields {
            let here = self.step(place, &field.name);
            let (was, new) = ((self.old, field.slot), self.new);
            let breaks = match once_unlisted.next() {
                None | Some(Unlisted::Open) => false,
                Some(Unlisted::Closed) => !admits_nothing(self.old, field.slot),
                Some(Unlisted::Covered(slots)) => {
                    !slots.iter().all(|is| self.admits_all(was, (new, *is)))
                }
            };
            self.note(ChangeKind::FieldRemoved, here, breaks, || {
                format!("was removed (it was {})", was.0.node(was.1).describe())
            });
        }
    }

    fn added(&mut self, field: &Field, place: Location, breaks: bool) {
        let (kind, manner) = match self.new.format {
            _ if field.may_be_absent => (ChangeKind::OptionalFieldAdded, ""),
            Format::JsonSchema | Format::Protobuf => {
                (ChangeKind::RequiredFieldAdded, " and is required")
            }
            _ => (ChangeKind::RequiredFieldAdded, " with no default"),
        };
        let node = self.new.node(field.slot);
        self.note(kind, place, breaks, || {
            format!("was added as {}{manner}", node.describe())
        });
    }

    fn same_field(&mut self, old: &Field, new: &Field, place: Location) {
        if let (Some(from), Some(to)) = (old.number, new.number)
            && from != to
        {
            return self.note(
                ChangeKind::MeaningChanged,
                place,
                !new.may_be_absent,
                || format!("changed its field number from {from} to {to}"),
            );
        }
        // Elsewhere a field is always written, and only its default says whether it may be absent.
        let has_presence = matches!(self.new.format, Format::JsonSchema | Format::Protobuf);
        if has_presence && old.may_be_absent != new.may_be_absent {
            let (kind, what) = match new.may_be_absent {
                true => (
                    ChangeKind::MadeOptional,
                    "was required and may now be left out",
                ),
                false => (
                    ChangeKind::MadeRequired,
                    "could be left out and is now required",
                ),
            };
            self.note(kind, place, self.is_needed(new), || what.into());
            if self.new.format == Format::Protobuf {
                return self.enqueue(old.slot.node, new.slot.node, place);
            }
        }
        self.slots(old.slot, new.slot, place);
        self.steps += old.default.as_ref().map_or(0, |text| text.len() / 64);
        if old.default != new.default && old.slot.nullable == new.slot.nullable {
            self.note(ChangeKind::DefaultChanged, place, false, || {
                "has another default".into()
            });
        }
    }
}
