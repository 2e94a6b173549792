//! Compares two types: their kinds, their branches, their names, their meanings and their values.

use std::collections::HashSet;

use super::{ChangeKind, Differ, Location, Purpose};
use crate::schema::Format;
use crate::schema::fault::ITEMS;
use crate::schema::model::{ANY, Kind, Model, Node, NodeId, Slot};
use crate::text::printable;

impl<'a> Differ<'a> {
    pub(super) fn slots(&mut self, old: Slot, new: Slot, place: Location) {
        // Protobuf has no null, only fields that are not set.
        let breaks = self.new.format != Format::Protobuf;
        match (old.nullable, new.nullable) {
            (false, true) => self.note(ChangeKind::MadeOptional, place, false, || {
                "was required and may now be null".into()
            }),
            (true, false) => self.note(ChangeKind::MadeRequired, place, breaks, || {
                "could be null and is now required".into()
            }),
            _ => {}
        }
        self.enqueue(old.node, new.node, place);
    }

    pub(super) fn types(&mut self, old_id: NodeId, new_id: NodeId, place: Location) {
        let (old, new) = (&self.old.nodes[old_id], &self.new.nodes[new_id]);
        if self.new.format == Format::JsonSchema && self.all_of_with_one(old_id, new_id, place) {
            return;
        }
        match (&old.kind, &new.kind) {
            // A kind not yet seen in plain JSON may turn out to be any.
            (Kind::Any, _) | (_, Kind::Any) if self.new.format == Format::PlainJson => return,
            _ if old.traits().encoding != new.traits().encoding => {
                return self.note(ChangeKind::TypeChanged, place, true, || from_to(old, new));
            }
            (Kind::Union(_), other) | (other, Kind::Union(_)) if !matches!(other, Kind::Any) => {
                return self.unions(old_id, new_id, place);
            }
            (Kind::Record(_), Kind::Record(_)) if self.purpose == Purpose::ObstaclesInFiles => {
                self.messages(old, new, place);
            }
            (Kind::Record(_), Kind::Record(_)) => self.fields(old, new, place),
            (Kind::Array(old), Kind::Array(new)) => {
                let items = self.step(place, ITEMS);
                self.slots(*old, *new, items);
            }
            (
                Kind::Map { keys, values },
                Kind::Map {
                    keys: new_keys,
                    values: new_values,
                },
            ) => {
                let (at_keys, at_values) = (self.step(place, "(keys)"), self.step(place, ITEMS));
                self.slots(*keys, *new_keys, at_keys);
                self.slots(*values, *new_values, at_values);
            }
            (from, to) => {
                if let Some(kind) = kind_change(from, to) {
                    let breaks = !self.is_promoted(from, to);
                    self.note(kind, place, breaks, || from_to(old, new));
                    if kind == ChangeKind::TypeChanged {
                        return;
                    }
                }
            }
        }
        self.names(old, new, place);
        self.meanings(old, new, place);
        self.enum_values(old, new, place);
        self.constraints(old, new, place);
    }

    /// Whether the format itself converts old values for a reader of the new type.
    fn is_promoted(&self, old: &Kind, new: &Kind) -> bool {
        match (self.new.format, old, new) {
            (Format::Avro, Kind::String, Kind::Bytes)
            | (Format::Avro, Kind::Bytes, Kind::String) => true,
            // The encodings have been found equal.
            (Format::Protobuf, ..) => old.is_scalar() && new.is_scalar(),
            // int8 and int16 are only notes on an Avro int.
            (Format::Avro, Kind::Integer { bits: ..=32 }, Kind::Integer { .. }) => true,
            _ => kind_change(old, new) == Some(ChangeKind::TypeWidened),
        }
    }

    fn unions(&mut self, old_id: NodeId, new_id: NodeId, place: Location) {
        let branches = |model: &'a Model, id: NodeId| match &model.nodes[id].kind {
            Kind::Union(branches) => branches.clone(),
            _ => vec![id],
        };
        let (old, new) = (self.old, self.new);
        let (before, after) = (branches(old, old_id), branches(new, new_id));
        self.steps += before.len() * after.len();
        if self.is_spent() {
            return;
        }
        // What a union demands of all its branches.
        let [was, is] = [&old.nodes[old_id], &new.nodes[new_id]].map(|node| {
            if let Kind::Union(_) = node.kind {
                node
            } else {
                &ANY
            }
        });
        self.enum_values(was, is, place);
        self.constraints(was, is, place);

        let mut unmatched = after.clone();
        for was_id in before {
            let was = &old.nodes[was_id];
            let position = |test: fn(&Node, &Node) -> bool| {
                unmatched.iter().position(|id| test(was, &new.nodes[*id]))
            };
            let twin = position(|a, b| same_branch(a, b) && a.resembles(b))
                .or_else(|| {
                    position(|a, b| same_branch(a, b) && a.traits().name == b.traits().name)
                })
                .or_else(|| position(same_branch))
                .or_else(|| match new.format {
                    // A title is only a note.
                    Format::JsonSchema => position(|a, b| kind_change(&a.kind, &b.kind).is_none()),
                    _ => None,
                });
            if let Some(at) = twin {
                self.enqueue(was_id, unmatched.remove(at), place);
            } else {
                let wider = after
                    .iter()
                    .find(|id| self.is_promoted(&was.kind, &new.nodes[**id].kind));
                if let Some(wider) = wider.filter(|_| new.format == Format::JsonSchema) {
                    self.constraints(was, &new.nodes[*wider], place);
                }
                let kept = wider.is_some();
                self.note(ChangeKind::TypeNarrowed, place, !kept, || {
                    format!("can no longer be {}", describe_branch(was))
                });
            }
        }
        for id in unmatched {
            self.note(ChangeKind::TypeWidened, place, false, || {
                format!("can now also be {}", describe_branch(&new.nodes[id]))
            });
        }
    }

    /// Avro resolves named types by their short name or an alias; other formats do not care.
    fn names(&mut self, old: &Node, new: &Node, place: Location) {
        let (Some(was), Some(is)) = (old.short_name(), new.short_name()) else {
            return;
        };
        // The converter numbers nameless structs as it meets them.
        let invented = was.starts_with("ConnectDefault") && is.starts_with("ConnectDefault");
        if self.new.format == Format::Avro && was != is && !invented {
            self.steps += new.traits().aliases.len();
            self.note(
                ChangeKind::MeaningChanged,
                place,
                !is_alias(old, new),
                || {
                    format!(
                        "changed its type's name from {} to {}",
                        printable(was, 80),
                        printable(is, 80)
                    )
                },
            );
        }
    }

    fn meanings(&mut self, old: &Node, new: &Node, place: Location) {
        let (was, is) = (old.traits(), new.traits());
        if was.logical != is.logical {
            let breaks = self.new.format == Format::JsonSchema && is.logical.is_some();
            return self.note(ChangeKind::MeaningChanged, place, breaks, || {
                from_to(old, new)
            });
        }
        if was.scale != is.scale {
            let [from, to] = [was.scale, is.scale].map(Option::unwrap_or_default);
            return self.note(ChangeKind::MeaningChanged, place, false, || {
                format!("changed its scale from {from} to {to}")
            });
        }
        // A length that comes or goes is a connector setting, not a change to the column.
        if let (Some(from), Some(to)) = (was.capacity, is.capacity)
            && from != to
        {
            let kind = if to > from {
                ChangeKind::CapacityRaised
            } else {
                ChangeKind::TypeNarrowed
            };
            self.note(kind, place, false, || {
                format!("changed its precision or length from {from} to {to}")
            });
        }
    }

    fn enum_values(&mut self, old: &Node, new: &Node, place: Location) {
        let is_enforced = self.new.format == Format::JsonSchema;
        let (was, is) = match (&old.traits().values, &new.traits().values) {
            (Some(was), Some(is)) => (was, is),
            (None, Some(_)) if is_enforced => {
                return self.note(ChangeKind::TypeNarrowed, place, true, || {
                    "became an enum".into()
                });
            }
            (Some(_), None) if is_enforced => {
                return self.note(ChangeKind::TypeWidened, place, false, || {
                    "is no longer an enum".into()
                });
            }
            _ => return,
        };
        self.steps += was.len() + is.len();
        let only_in = |these: &[String], those: &[String]| {
            let those: HashSet<_> = those.iter().collect();
            let values = these.iter().filter(|value| !those.contains(value));
            let values: Vec<_> = values.take(20).map(|value| printable(value, 64)).collect();
            (!values.is_empty()).then(|| printable(&values.join(", "), 200))
        };
        if let Some(values) = only_in(was, is) {
            let breaks = is_enforced
                || matches!(
                    new.kind,
                    Kind::Enum {
                        has_fallback: false
                    }
                );
            self.note(ChangeKind::EnumValueRemoved, place, breaks, || {
                format!("no longer allows {values}")
            });
        }
        if let Some(values) = only_in(is, was) {
            self.note(ChangeKind::EnumValueAdded, place, false, || {
                format!("now allows {values}")
            });
        }
    }
}

/// How the encoding changed, leaving aside what a container holds.
fn kind_change(old: &Kind, new: &Kind) -> Option<ChangeKind> {
    use std::cmp::Ordering;
    let width = match (old, new) {
        (Kind::Integer { bits: a }, Kind::Integer { bits: b })
        | (Kind::Float { bits: a }, Kind::Float { bits: b }) => b.cmp(a),
        (Kind::Fixed { size: a }, Kind::Fixed { size: b }) if a != b => {
            return Some(ChangeKind::TypeChanged);
        }
        _ if std::mem::discriminant(old) == std::mem::discriminant(new) => Ordering::Equal,
        (Kind::Integer { .. }, Kind::Float { .. }) | (_, Kind::Any) => Ordering::Greater,
        (Kind::Float { .. }, Kind::Integer { .. }) | (Kind::Any, _) => Ordering::Less,
        _ => return Some(ChangeKind::TypeChanged),
    };
    match width {
        Ordering::Greater => Some(ChangeKind::TypeWidened),
        Ordering::Less => Some(ChangeKind::TypeNarrowed),
        Ordering::Equal => None,
    }
}

fn same_branch(old: &Node, new: &Node) -> bool {
    kind_change(&old.kind, &new.kind).is_none()
        && (old.short_name() == new.short_name() || is_alias(old, new))
}

fn is_alias(old: &Node, new: &Node) -> bool {
    new.traits()
        .aliases
        .iter()
        .take(64)
        .any(|alias| alias.rsplit('.').next() == old.short_name())
}

fn describe_branch(node: &Node) -> String {
    node.short_name()
        .map_or_else(|| node.describe(), |name| printable(name, 80))
}

fn from_to(old: &Node, new: &Node) -> String {
    format!("changed from {} to {}", old.describe(), new.describe())
}
