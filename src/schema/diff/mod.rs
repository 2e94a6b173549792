//! The one comparison of two schemas, whatever their format.
//!
//! It lists every difference, harmless ones too; a policy decides which of them matter. Pairs
//! of types are compared from a queue and within a budget, so recursive and shared types cost
//! bounded stack and time.

mod constraints;
mod fields;
mod messages;
mod subschemas;
mod unlisted;

use std::cell::OnceCell;
use std::collections::{HashSet, VecDeque};
use std::rc::Rc;

use super::Format;
use super::fault::{ITEMS, is_under, join_path};
use super::model::{Kind, Model, Node, NodeId, Slot};
use crate::text::printable;

/// Types, fields and enum values looked at before the comparison gives up.
const MAX_STEPS: usize = 2_000_000;
/// Past this many changes, only the first of each sort is kept.
const MAX_CHANGES: usize = 2_000;
/// Calls of [`Differ::admits`], one inside another.
const MAX_TRIALS: usize = 16;

/// Sorted with the gravest first.
#[derive(Copy, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum ChangeKind {
    FormatChanged,
    FieldRemoved,
    TypeChanged,
    MeaningChanged,
    TypeNarrowed,
    TypeWidened,
    RequiredFieldAdded,
    MadeRequired,
    MadeOptional,
    EnumValueRemoved,
    OptionalFieldAdded,
    EnumValueAdded,
    CapacityRaised,
    FieldsReordered,
    DefaultChanged,
}

impl ChangeKind {
    pub const ALL: [Self; 15] = [
        Self::FormatChanged,
        Self::FieldRemoved,
        Self::TypeChanged,
        Self::MeaningChanged,
        Self::TypeNarrowed,
        Self::TypeWidened,
        Self::RequiredFieldAdded,
        Self::MadeRequired,
        Self::MadeOptional,
        Self::EnumValueRemoved,
        Self::OptionalFieldAdded,
        Self::EnumValueAdded,
        Self::CapacityRaised,
        Self::FieldsReordered,
        Self::DefaultChanged,
    ];

    /// Debezium asks PostgreSQL's catalog of the moment whether a column is required. So it can call
    /// a column optional in the last events before that column is dropped or renamed.
    pub fn can_precede(self, later: Self) -> bool {
        (self, later) == (Self::MadeOptional, Self::FieldRemoved)
    }
}

#[derive(Clone, PartialEq, Debug)]
pub struct Change {
    pub kind: ChangeKind,
    /// Empty for the value as a whole.
    pub path: String,
    /// Continues a sentence that starts with the path: "was removed".
    pub what: String,
    /// By the format's own rules, a reader with the new schema may fail on old data. Under JSON
    /// Schema, only [`obstacles`] does the work that it takes to tell.
    pub breaks_reader: bool,
}

impl Change {
    /// Whether it is a change to that column, or to something inside it.
    pub fn is_in(&self, column: &str) -> bool {
        is_under(&self.path, column)
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.path.as_str() {
            "" => write!(f, "the schema {}", self.what),
            path => write!(f, "`{path}` {}", self.what),
        }
    }
}

/// The changes from one place in `old` to one in `new`, gravest first. Whether those two places
/// themselves take null is left to the caller.
pub fn diff(old: (&Model, Slot), new: (&Model, Slot)) -> Vec<Change> {
    let mut differ = Differ::new(old.0, new.0, Purpose::Changes);
    differ.enqueue(old.1.node, new.1.node, Location::default());
    differ.run()
}

/// The changes that keep a reader with `new` from reading what `old` writes.
pub fn obstacles(old: &Model, new: &Model) -> Vec<Change> {
    let mut differ = Differ::new(old, new, Purpose::Obstacles);
    differ.slots(old.root, new.root, Location::default());
    differ.run()
}

/// The same for models of whole Protobuf files, by the rules of Confluent's registry.
pub fn obstacles_in_files(old: &Model, new: &Model) -> Vec<Change> {
    let mut differ = Differ::new(old, new, Purpose::ObstaclesInFiles);
    differ.files(old.node(old.root), new.node(new.root));
    differ.run()
}

/// The changes to two envelopes, outside their rows, that make a reader misread them.
///
/// Only Protobuf has any: its readers find a field by its number, and a converter numbers fields by
/// their position. In the other formats, the rest of an envelope is free to change.
pub fn around_rows(old: (&Model, Slot), new: (&Model, Slot)) -> Vec<Change> {
    if new.0.format != Format::Protobuf {
        return Vec::new();
    }
    let mut differ = Differ::new(old.0, new.0, Purpose::Changes);
    differ.queued.insert((old.1.node, new.1.node, false));
    differ.enqueue(old.0.root.node, new.0.root.node, Location::default());
    let mut changes = differ.run();
    changes.retain(|it| {
        matches!(
            it.kind,
            ChangeKind::TypeChanged | ChangeKind::MeaningChanged
        )
    });
    for change in &mut changes {
        change.what += " in the envelope";
    }
    changes
}

#[derive(Copy, Clone, PartialEq)]
enum Purpose {
    /// Every difference, for a policy.
    Changes,
    /// Only those that break a reader.
    Obstacles,
    ObstaclesInFiles,
}

#[derive(Copy, Clone, Default)]
struct Location {
    /// An index into [`Differ::places`]; `None` is where the comparison started.
    step: Option<usize>,
    /// Under JSON Schema's `not` or `if`, where admitting more may refuse more.
    in_condition: bool,
}

struct Differ<'a> {
    old: &'a Model,
    new: &'a Model,
    purpose: Purpose,
    /// Of the old and the new model's types, worked out if a list of subschemas is met.
    shapes: [Rc<OnceCell<Vec<u64>>>; 2],
    /// The pairs that enclosing calls of [`Differ::admits`] are asking about.
    trials: Vec<[*const Node; 2]>,
    queue: VecDeque<(NodeId, NodeId, Location)>,
    queued: HashSet<(NodeId, NodeId, bool)>,
    places: Vec<(Option<usize>, &'a str)>,
    steps: usize,
    sorts: HashSet<(ChangeKind, bool)>,
    changes: Vec<Change>,
}

impl<'a> Differ<'a> {
    fn new(old: &'a Model, new: &'a Model, purpose: Purpose) -> Self {
        Self {
            old,
            new,
            purpose,
            shapes: Default::default(),
            trials: Vec::new(),
            queue: VecDeque::new(),
            queued: HashSet::new(),
            places: Vec::new(),
            steps: 0,
            sorts: HashSet::new(),
            changes: Vec::new(),
        }
    }

    fn run(&mut self) -> Vec<Change> {
        while let Some((old, new, place)) = self.queue.pop_front() {
            self.types(old, new, place);
            if self.is_spent() {
                let what = || "is too intricate to prove that the change is additive".into();
                self.note(ChangeKind::TypeChanged, Location::default(), true, what);
                break;
            }
            // A trial needs only one obstacle.
            if !self.trials.is_empty() && !self.changes.is_empty() {
                break;
            }
        }
        self.changes.sort_by_key(|change| change.kind);
        std::mem::take(&mut self.changes)
    }

    fn is_spent(&self) -> bool {
        self.steps > MAX_STEPS
    }

    /// Whether every value of one type, null aside, is proved to be a value of the other. Either of
    /// them may be the old model's.
    fn admits(&mut self, writer: (&'a Model, NodeId), reader: (&'a Model, NodeId)) -> bool {
        let pair = [writer, reader].map(|(model, id)| std::ptr::from_ref(&model.nodes[id]));
        // A recursive type fits if all the rest of it does.
        if self.trials.contains(&pair) {
            return true;
        }
        if self.trials.len() == MAX_TRIALS || self.is_spent() {
            return false;
        }
        let shapes =
            |model: &Model| Rc::clone(&self.shapes[usize::from(std::ptr::eq(model, self.new))]);
        let mut trial = Self {
            shapes: [writer.0, reader.0].map(shapes),
            trials: [&self.trials[..], &[pair]].concat(),
            steps: self.steps + MAX_TRIALS,
            ..Self::new(writer.0, reader.0, Purpose::Obstacles)
        };
        trial.enqueue(writer.1, reader.1, Location::default());
        let obstacles = trial.run();
        self.steps = trial.steps;
        obstacles.is_empty()
    }

    /// As [`Self::admits`], with null.
    fn admits_all(&mut self, (from, was): (&'a Model, Slot), (to, is): (&'a Model, Slot)) -> bool {
        (is.nullable || !was.nullable) && self.admits((from, was.node), (to, is.node))
    }

    fn enqueue(&mut self, old: NodeId, new: NodeId, place: Location) {
        self.steps += 1;
        if self.queued.insert((old, new, place.in_condition)) {
            self.queue.push_back((old, new, place));
        }
    }

    fn step(&mut self, from: Location, name: &'a str) -> Location {
        self.steps += 1 + name.len() / 64;
        self.places.push((from.step, name));
        Location {
            step: Some(self.places.len() - 1),
            ..from
        }
    }

    fn note(
        &mut self,
        kind: ChangeKind,
        place: Location,
        breaks: bool,
        what: impl FnOnce() -> String,
    ) {
        let is_unproved = place.in_condition && kind != ChangeKind::DefaultChanged;
        let (kind, breaks) = if is_unproved {
            (ChangeKind::TypeChanged, true)
        } else {
            (kind, breaks)
        };
        if !breaks && self.purpose != Purpose::Changes {
            return;
        }
        if !self.sorts.insert((kind, breaks)) && self.changes.len() >= MAX_CHANGES {
            return;
        }
        let upwards = std::iter::successors(place.step, |at| self.places[*at].0);
        let steps: Vec<_> = upwards.take(16).map(|at| self.places[at].1).collect();
        let path = join_path(steps.into_iter().rev());
        let doubt = if is_unproved {
            " inside a condition, which cannot be proved additive"
        } else {
            ""
        };
        self.changes.push(Change {
            kind,
            path,
            what: what() + doubt,
            breaks_reader: breaks,
        });
    }

    fn slots(&mut self, old: Slot, new: Slot, place: Location) {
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

    fn types(&mut self, old_id: NodeId, new_id: NodeId, place: Location) {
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
        static NOTHING: Node = Node {
            kind: Kind::Any,
            traits: None,
        };
        let [was, is] = [&old.nodes[old_id], &new.nodes[new_id]].map(|node| {
            if let Kind::Union(_) = node.kind {
                node
            } else {
                &NOTHING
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
