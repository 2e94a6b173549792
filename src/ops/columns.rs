//! A schema as a table's columns, and two schemas side by side. What differs is the gate's own
//! finding; this only lays it out.

use std::collections::HashMap;

use serde::Serialize;
use utoipa::ToSchema;

use crate::cdc;
use crate::policy::{Policy, Rule, Side};
use crate::schema::Schema;

#[derive(Serialize, ToSchema)]
pub struct Column {
    name: String,
    #[serde(flatten)]
    shape: Shape,
}

#[derive(Serialize, ToSchema)]
pub struct Shape {
    r#type: String,
    nullable: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Difference {
    pub description: String,
    /// The rule under which the policy refuses it; null if it passes.
    rule: Option<&'static str>,
}

#[derive(Serialize, ToSchema)]
pub struct ColumnChange {
    name: String,
    /// Null for a column that is new.
    before: Option<Shape>,
    /// Null for a column that is gone.
    after: Option<Shape>,
    differences: Vec<Difference>,
}

/// The row's columns in an envelope, and otherwise the top-level fields.
pub fn of(schema: &Schema) -> Vec<Column> {
    let Ok(model) = schema.model() else {
        return Vec::new();
    };
    let row = model.node(cdc::row(model).unwrap_or(model.root));
    let columns = row.fields().iter().map(|field| Column {
        name: field.name.clone(),
        shape: Shape {
            r#type: model.node(field.slot).describe(),
            nullable: field.slot.nullable,
        },
    });
    columns.collect()
}

/// The columns of both, the old ones first, and the differences that belong to none of them.
pub fn compare(
    old: Option<&Schema>,
    new: &Schema,
    side: Side,
    policy: &Policy,
) -> (Vec<ColumnChange>, Vec<Difference>) {
    let (mut columns, mut places) = (Vec::new(), HashMap::new());
    let before = old.map(of).into_iter().flatten().map(|it| (it, false));
    for (Column { name, shape }, is_new) in before.chain(of(new).into_iter().map(|it| (it, true))) {
        let place = *places.entry(name.clone()).or_insert_with(|| {
            columns.push(ColumnChange {
                name,
                before: None,
                after: None,
                differences: Vec::new(),
            });
            columns.len() - 1
        });
        match is_new {
            true => columns[place].after = Some(shape),
            false => columns[place].before = Some(shape),
        }
    }
    let mut others = Vec::new();
    for change in old.map_or(Vec::new(), |old| cdc::changes(old, new)) {
        let outermost = change.path.split(['.', '[']).next().unwrap_or_default();
        let place = places.get(&change.path).or(places.get(outermost));
        let list = place.map_or(&mut others, |place| &mut columns[*place].differences);
        list.push(Difference {
            description: change.to_string(),
            rule: policy.refuses(side, &change).map(Rule::name),
        });
    }
    (columns, others)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema::{Definition, Format};

    fn table(fields: serde_json::Value) -> Schema {
        let text = json!({"type": "record", "name": "Row", "fields": fields}).to_string();
        Schema::new(Definition::new(Format::Avro, text))
    }

    #[test]
    fn each_difference_stands_beside_its_column_with_the_rule_it_breaks() {
        let old = table(json!([{"name": "id", "type": "int"}, {"name": "total", "type": "long"}]));
        let note = json!({"name": "note", "type": ["null", "string"], "default": null});
        let new = table(json!([{"name": "id", "type": "int"}, note]));
        let (columns, others) = compare(Some(&old), &new, Side::Value, &Policy::default());
        let outline = columns.iter().map(|it| {
            let rules = Vec::from_iter(it.differences.iter().map(|it| it.rule));
            (&*it.name, it.before.is_some(), it.after.is_some(), rules)
        });
        let expected = [
            ("id", true, true, vec![]),
            ("total", true, false, vec![Some("field-removed")]),
            ("note", false, true, vec![None]),
        ];
        assert_eq!(Vec::from_iter(outline), expected);
        assert!(others.is_empty());
    }
}
