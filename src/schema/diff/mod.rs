//! The one comparison of two schemas, whatever their format.
//!
//! It lists every difference, harmless ones too; a policy decides which of them matter. Pairs
//! of types are compared from a queue and within a budget, so recursive and shared types cost
//! bounded stack and time.

mod change;
mod constraints;
mod fields;
mod messages;
mod subschemas;
mod types;
mod unlisted;

use std::cell::OnceCell;
use std::collections::{HashSet, VecDeque};
use std::rc::Rc;

pub use self::change::{Change, ChangeKind};
use super::Format;
use super::fault::join_path;
use super::model::{Model, Node, NodeId, Slot};

/// Types, fields and enum values looked at before the comparison gives up.
const MAX_STEPS: usize = 2_000_000;
/// Past this many changes, only the first of each sort is kept.
const MAX_CHANGES: usize = 2_000;
/// Calls of [`Differ::admits`], one inside another.
const MAX_TRIALS: usize = 16;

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
}
