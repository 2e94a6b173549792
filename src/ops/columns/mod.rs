//! A schema as a table's columns, and two schemas side by side. What differs is the gate's own
//! finding; this only lays it out, and says it in a database's words.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use utoipa::ToSchema;

use crate::cdc;
use crate::policy::{Policy, Rule, Side};
use crate::schema::{Change, ChangeKind, Model, Schema, Slot};
use crate::text::printable;

#[derive(Serialize, ToSchema)]
pub struct Column {
    name: String,
    #[serde(flatten)]
    shape: Shape,
}

#[derive(Serialize, ToSchema)]
pub struct Shape {
    /// As the events encode it.
    r#type: String,
    /// As a table would declare it.
    sql_type: String,
    nullable: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Difference {
    pub description: String,
    /// The same in a database's words. Beside a column, it does not repeat that one's name.
    summary: String,
    /// The rule under which the policy refuses it; null if it passes.
    rule: Option<&'static str>,
}

#[derive(Serialize, ToSchema)]
pub struct ColumnChange {
    name: String,
    /// Its new name, if the policy's `renamed` gives one.
    renamed_to: Option<String>,
    /// Null for a column that is new.
    before: Option<Shape>,
    /// Null for a column that is gone.
    after: Option<Shape>,
    differences: Vec<Difference>,
}

/// The row in an envelope, and otherwise the whole value.
#[derive(Clone, Copy)]
struct Row<'a> {
    model: &'a Model,
    slot: Slot,
}

impl<'a> Row<'a> {
    fn of(schema: &'a Schema) -> Option<Self> {
        let model = schema.model().ok()?;
        let slot = cdc::row_or_root(model);
        Some(Self { model, slot })
    }

    fn at(self, path: &str) -> Option<(&'a Model, Slot)> {
        Some((self.model, self.model.at(self.slot, path)?))
    }
}

pub fn of(schema: &Schema) -> Vec<Column> {
    let Some(Row { model, slot }) = Row::of(schema) else {
        return Vec::new();
    };
    let columns = model.node(slot).fields().iter().map(|field| Column {
        name: field.name.clone(),
        shape: Shape {
            r#type: model.node(field.slot).describe(),
            sql_type: model.sql_type(field.slot),
            nullable: field.slot.nullable,
        },
    });
    columns.collect()
}

/// One of the gate's findings, in a database's words.
struct Worded<'a> {
    change: &'a Change,
    /// Continues a sentence that starts with the path.
    what: String,
    /// The old type and the new, if they differ.
    types: Option<[String; 2]>,
    /// Which of a type's numbers differ, as in "scale 2 to 4".
    numbers: Vec<String>,
    renamed_to: Option<&'a str>,
}

impl<'a> Worded<'a> {
    fn new(change: &'a Change, rows: [Option<Row<'_>>; 2], renamed_to: Option<&'a str>) -> Self {
        let old = rows[0].and_then(|it| it.at(&change.path));
        let new = rows[1].and_then(|it| it.at(renamed_to.unwrap_or(&change.path)));
        let both = (old.zip(new)).filter(|_| change.is_of_type() || renamed_to.is_some());
        let types = both.and_then(|(old, new)| Model::sql_types_apart(old, new));
        let retyped = (types.as_ref()).map(|[from, to]| format!("changed from {from} to {to}"));
        let what = match (renamed_to, retyped, old.xor(new)) {
            (Some(name), None, _) => format!("was renamed to `{name}`"),
            (Some(name), Some(retyped), _) => format!("was renamed to `{name}`, and {retyped}"),
            (None, Some(retyped), _) => retyped,
            (None, None, Some((model, slot))) => {
                (change.what).replacen(&model.node(slot).describe(), &model.sql_type(slot), 1)
            }
            (None, None, None) => change.what.clone(),
        };
        let numbers = both.map(|(old, new)| old.0.node(old.1).numbers_to(new.0.node(new.1)));
        Self {
            change,
            what,
            numbers: numbers.filter(|_| types.is_some()).unwrap_or_default(),
            types,
            renamed_to,
        }
    }

    fn sentence(&self) -> String {
        let what = match self.numbers.is_empty() {
            true => self.what.clone(),
            false => format!("{}: {}", self.what, self.numbers.join(", ")),
        };
        let reworded = Change {
            what,
            ..self.change.clone()
        };
        printable(&reworded.to_string(), 1000)
    }

    /// For a place that shows the column's name and both its types.
    fn beside_its_column(&self) -> String {
        match self.numbers.is_empty() || self.renamed_to.is_some() {
            true => self.what.clone(),
            false => self.numbers.join(", "),
        }
    }
}

/// A column that the policy's `renamed` pairs with a new one is one difference, and not two.
fn worded<'a>(schemas: [&Schema; 2], changes: &'a [Change], policy: &'a Policy) -> Vec<Worded<'a>> {
    use ChangeKind::{FieldRemoved, OptionalFieldAdded, RequiredFieldAdded};
    let is_addition = |it: &Change| matches!(it.kind, OptionalFieldAdded | RequiredFieldAdded);
    let additions = changes.iter().filter(|it| is_addition(it));
    let mut added: HashSet<&str> = additions.map(|it| &*it.path).collect();
    let (rows, mut all) = (schemas.map(Row::of), Vec::new());
    // Removals are graver, so each comes before the addition that it takes away.
    for change in changes {
        let mut later_names = policy.columns.names_of(&change.path).skip(1);
        let renamed_to = (change.kind == FieldRemoved)
            .then(|| later_names.find_map(|name| added.take(name)))
            .flatten();
        if !is_addition(change) || added.contains(&*change.path) {
            all.push(Worded::new(change, rows, renamed_to));
        }
    }
    all
}

/// The changes from `old` to `new`, as one line for each, in their order.
pub fn summary(old: &Schema, new: &Schema, changes: &[Change], policy: &Policy) -> Vec<String> {
    let (mut lines, mut retyped) = (Vec::new(), HashSet::new());
    for it in worded([old, new], changes, policy) {
        // A new type can break several rules.
        if it.types.is_none() || retyped.insert(&it.change.path) {
            lines.push(it.sentence());
        }
    }
    lines
}

/// The columns of both, the old ones first, and the differences that belong to none of them.
pub fn compare(
    old: Option<&Schema>,
    new: &Schema,
    side: Side,
    policy: &Policy,
) -> (Vec<ColumnChange>, Vec<Difference>) {
    let changes = old.map_or(Vec::new(), |old| cdc::changes(old, new));
    let worded = old.map_or(Vec::new(), |old| worded([old, new], &changes, policy));
    let old_names: HashMap<_, _> = (worded.iter())
        .filter_map(|it| Some((it.renamed_to?, &it.change.path)))
        .collect();

    let (mut columns, mut places) = (Vec::new(), HashMap::new());
    let before = old.map(of).into_iter().flatten().map(|it| (it, false));
    for (Column { name, shape }, is_new) in before.chain(of(new).into_iter().map(|it| (it, true))) {
        let old_name = old_names.get(&*name).filter(|_| is_new);
        let key = old_name.map_or(&name, |it| it).clone();
        let place = *places.entry(key).or_insert_with(|| {
            columns.push(ColumnChange {
                name: name.clone(),
                renamed_to: None,
                before: None,
                after: None,
                differences: Vec::new(),
            });
            columns.len() - 1
        });
        let column = &mut columns[place];
        match is_new {
            true => (column.after, column.renamed_to) = (Some(shape), old_name.map(|_| name)),
            false => column.before = Some(shape),
        }
    }

    let mut others = Vec::new();
    for it in &worded {
        let path = &it.change.path;
        let difference = |summary| Difference {
            description: it.change.to_string(),
            summary,
            rule: policy.refuses(side, it.change).map(Rule::name),
        };
        let outermost = path.split(['.', '[']).next().unwrap_or_default();
        match (places.get(path), places.get(outermost)) {
            (Some(place), _) => {
                let column = &mut columns[*place];
                column.differences.push(difference(it.beside_its_column()));
                let shapes = [&mut column.before, &mut column.after]
                    .into_iter()
                    .flatten();
                for (shape, apart) in shapes.zip(it.types.iter().flatten()) {
                    shape.sql_type.clone_from(apart);
                }
            }
            (None, Some(place)) => columns[*place].differences.push(difference(it.sentence())),
            (None, None) => others.push(difference(it.sentence())),
        }
    }
    (columns, others)
}

#[cfg(test)]
mod tests;
