//! Compares the fields of two records. Fields are matched by name in every format.

use std::collections::HashMap;

use super::constraints::{admits_anything, admits_nothing, unlisted_members};
use super::{ChangeKind, Differ, Location};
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
        // JSON Schema lets an object hold members that it does not list, unless it says otherwise.
        let is_json_schema = self.new.format == Format::JsonSchema;
        let was_open = is_json_schema
            && unlisted_members(old_record).is_none_or(|slot| !admits_nothing(self.old, slot));
        let is_restricted = unlisted_members(new_record).is_some();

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
                    let may_clash = was_open && !admits_anything(self.new, field.slot);
                    self.added(
                        field,
                        here,
                        may_clash || (!field.may_be_absent && read_as.is_none()),
                    );
                }
            }
        }
        for (field, _) in old.iter().zip(kept).filter(|(_, kept)| !kept) {
            let here = self.step(place, &field.name);
            let was = self.old.node(field.slot);
            let breaks = is_restricted && !admits_nothing(self.old, field.slot);
            self.note(ChangeKind::FieldRemoved, here, breaks, || {
                format!("was removed (it was {})", was.describe())
            });
        }
        if !order.is_sorted() {
            self.note(ChangeKind::FieldsReordered, place, false, || {
                "has its fields in another order".into()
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
            self.note(kind, place, !new.may_be_absent, || what.into());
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
