//! The part of a change that consumers take as it is, as edits of the old schema's fields.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::rules::{ColumnRules, Level, Rows};
use crate::schema::fault::{ITEMS, join_path};
use crate::schema::model::{Field, Kind, Model, Node, Slot};
use crate::schema::{ChangeKind, Format, Logical, Reference, Schema, diff};

/// Records inside each other, and fields in all, whose types are compared one by one.
pub const MAX_DEPTH: usize = 8;
pub const MAX_FIELDS: usize = 50_000;

pub struct Edit {
    /// In the written schema.
    pub name: String,
    /// In the new schema.
    pub source: String,
    pub action: Action,
}

pub enum Action {
    /// The field becomes the new schema's.
    Replace,
    Remove,
    /// A field that only the new schema has comes last.
    Add {
        make_optional: bool,
    },
    /// The old type gains these values of an enum, and the new length or precision if `is_raised`.
    Widen {
        values: Vec<String>,
        is_raised: bool,
    },
    /// Edits of the record that the field holds, by itself or as the items of an array.
    Record(Vec<Edit>),
}

pub struct Edits {
    pub rows: Rows,
    /// Of the row, or in Protobuf of the whole message, whose field numbers must all stay.
    pub fields: Vec<Edit>,
    envelope_differs: bool,
    pub unpaired: Unpaired,
}

/// The paths of the columns that only one of two schemas has, under any name that they are known by.
#[derive(Default)]
pub struct Unpaired {
    /// Those that consumers keep.
    pub dropped: BTreeSet<String>,
    pub added: BTreeSet<String>,
}

impl Edits {
    pub fn between(
        old: &Schema,
        new: &Schema,
        rows: Rows,
        rules: &ColumnRules,
        accepts: &dyn Fn(ChangeKind) -> bool,
    ) -> Result<Self, String> {
        let (old, new) = (old.model()?, new.model()?);
        let mut finder = Finder {
            old,
            new,
            rules,
            accepts,
            fields_left: MAX_FIELDS,
            path: Vec::new(),
            unpaired: Unpaired::default(),
        };
        let is_whole = rows == Rows::AtTheTop || old.format == Format::Protobuf;
        let (level, [was, is]) = match is_whole {
            true => (Level::of_root(rows), [old, new].map(|it| Some(it.root))),
            false => (Level::Row, [old, new].map(|it| it.field(it.root, "after"))),
        };
        let (was, is) = (was.map(|it| old.node(it)), is.map(|it| new.node(it)));
        let records = was
            .zip(is)
            .filter(|(was, is)| is_record(was) && is_record(is));
        let (was, is) = records.ok_or("its row is not a record of columns")?;
        Ok(Self {
            rows,
            fields: finder.record(was, is, level, 0)?,
            envelope_differs: !is_whole && envelope_differs(old, new),
            unpaired: finder.unpaired,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && !self.envelope_differs
    }
}

/// A field from the new schema may need that one's references. Of two with one name, the old stays.
pub fn references_of_both(old: &Schema, new: &Schema) -> Vec<Reference> {
    let mut references = old.definition().references.clone();
    for reference in &new.definition().references {
        if references.iter().all(|it| it.name != reference.name) {
            references.push(reference.clone());
        }
    }
    references
}

fn envelope_differs(old: &Model, new: &Model) -> bool {
    let [was, is] = [old, new].map(|it| it.node(it.root).fields());
    let differs = |(was, is): (&Field, &Field)| {
        was.name != is.name
            || was.slot.nullable != is.slot.nullable
            || Level::Top.of_field(&was.name) != Level::Row
                && !diff((old, was.slot), (new, is.slot)).is_empty()
    };
    was.len() != is.len() || was.iter().zip(is).any(differs)
}

/// Whether it is a record whose fields mean nothing together, as those of a decimal do.
pub fn is_record(node: &Node) -> bool {
    matches!(node.kind, Kind::Record(_))
        && node.traits().logical.is_none()
        && Logical::of(node).is_none()
}

/// The type of an array's items, or the type itself.
pub fn element(model: &Model, slot: Slot) -> &Node {
    match model.node(slot).kind {
        Kind::Array(item) => model.node(item),
        _ => model.node(slot),
    }
}

struct Finder<'a> {
    old: &'a Model,
    new: &'a Model,
    rules: &'a ColumnRules,
    accepts: &'a dyn Fn(ChangeKind) -> bool,
    fields_left: usize,
    /// From the row down.
    path: Vec<&'a str>,
    unpaired: Unpaired,
}

impl<'a> Finder<'a> {
    /// `None` outside the rows.
    fn path_of(&self, field: &Field, level: Level) -> Option<String> {
        let steps = self.path.iter().copied().chain([&*field.name]);
        matches!(level, Level::Row | Level::Nested).then(|| join_path(steps))
    }

    fn record(
        &mut self,
        old: &'a Node,
        new: &'a Node,
        level: Level,
        depth: usize,
    ) -> Result<Vec<Edit>, String> {
        let left = self.fields_left.checked_sub(old.fields().len());
        self.fields_left =
            left.ok_or(format!("it has more fields than the limit of {MAX_FIELDS}"))?;
        let by_name: HashMap<_, _> = new.fields().iter().map(|it| (&*it.name, it)).collect();
        let (mut edits, mut used) = (Vec::new(), HashSet::new());
        for was in old.fields() {
            let mut names = self.rules.sources_of(&was.name, level);
            let is = names.find_map(|name| by_name.get(name).copied());
            used.extend(is.map(|it| &it.name));
            let action = match is {
                Some(is) => self.field(was, is, level.of_field(&was.name), depth)?,
                None if self.takes(ChangeKind::FieldRemoved) => Some(Action::Remove),
                None => {
                    let path = self.path_of(was, level);
                    self.unpaired.dropped.extend(path);
                    None
                }
            };
            edits.extend(action.map(|action| Edit {
                name: was.name.clone(),
                source: is.unwrap_or(was).name.clone(),
                action,
            }));
        }
        let added = new.fields().iter().filter(|it| !used.contains(&it.name));
        let paths = Vec::from_iter(added.clone().filter_map(|it| self.path_of(it, level)));
        self.unpaired.added.extend(paths);
        edits.extend(added.map(|it| Edit {
            name: it.name.clone(),
            source: it.name.clone(),
            action: Action::Add {
                make_optional: !it.may_be_absent && !self.takes(ChangeKind::RequiredFieldAdded),
            },
        }));
        Ok(edits)
    }

    /// A Protobuf file is only ever added to.
    fn takes(&self, kind: ChangeKind) -> bool {
        self.old.format != Format::Protobuf && (self.accepts)(kind)
    }

    fn field(
        &mut self,
        was: &'a Field,
        is: &'a Field,
        level: Level,
        depth: usize,
    ) -> Result<Option<Action>, String> {
        let changes = diff((self.old, was.slot), (self.new, is.slot));
        let mut kinds: Vec<_> = changes.iter().map(|it| it.kind).collect();
        let has_presence = self.old.format == Format::JsonSchema;
        let optional = |it: &Field| [it.slot.nullable, has_presence && it.may_be_absent];
        for (was, is) in optional(was).into_iter().zip(optional(is)) {
            kinds.extend((!was && is).then_some(ChangeKind::MadeOptional));
            kinds.extend((was && !is).then_some(ChangeKind::MadeRequired));
        }
        kinds.extend((was.default != is.default).then_some(ChangeKind::DefaultChanged));
        if kinds.iter().all(|kind| self.takes(*kind)) {
            return Ok(Some(Action::Replace).filter(|_| !kinds.is_empty()));
        }
        let (name, is_array) = (
            &*was.name,
            matches!(self.old.node(was.slot).kind, Kind::Array(_)),
        );
        let (was, is) = (element(self.old, was.slot), element(self.new, is.slot));
        if is_record(was) && is_record(is) && depth < MAX_DEPTH {
            let path_len = self.path.len();
            self.path.extend((level == Level::Nested).then_some(name));
            self.path.extend(is_array.then_some(ITEMS));
            let edits = self.record(was, is, level, depth + 1)?;
            self.path.truncate(path_len);
            return Ok((!edits.is_empty()).then_some(Action::Record(edits)));
        }
        // Another scale or logical type hides a raised capacity from the diff.
        let gains = |kind| kinds.contains(&kind) && (self.accepts)(kind);
        let is_same_type = !kinds.contains(&ChangeKind::MeaningChanged);
        let had: HashSet<_> = was.traits().values.iter().flatten().collect();
        let values = is.traits().values.iter().flatten();
        let values = values.filter(|it| !had.contains(it)).cloned();
        let values = match is_same_type && gains(ChangeKind::EnumValueAdded) {
            true => values.collect(),
            false => Vec::new(),
        };
        let is_raised = gains(ChangeKind::CapacityRaised);
        Ok((is_raised || !values.is_empty()).then_some(Action::Widen { values, is_raised }))
    }
}
