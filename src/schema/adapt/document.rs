//! Makes edits in a schema whose text is JSON: Connect's, Avro, JSON Schema or learned columns.
//!
//! The rows are the old schema's with the edits, and an envelope around them is the new schema's.
//! Each field keeps its own text, with whatever a converter has noted on it.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::avro_names;
use super::edits::{Action, Edit, Edits, references_of_both};
use super::rules::Rows;
use crate::schema::{Definition, Format, Schema};

pub fn edit(old: &Schema, new: &Schema, edits: &Edits) -> Result<Definition, String> {
    let text = edited_text(old, new, edits);
    let text = text.ok_or("its schema is laid out in a way that headgate cannot add to")?;
    Ok(Definition {
        references: references_of_both(old, new),
        ..Definition::new(old.format(), text)
    })
}

fn edited_text(old: &Schema, new: &Schema, edits: &Edits) -> Option<String> {
    let format = old.format();
    let parse = |schema: &Schema| {
        let mut value = serde_json::from_str(&schema.definition().parseable().text).ok()?;
        if format == Format::Avro {
            avro_names::expand(&mut value)?;
        }
        Some(value)
    };
    let (old, new): (Value, Value) = (parse(old)?, parse(new)?);
    let editor = Editor {
        format,
        old: &old,
        new: &new,
    };
    let (own, other) = match edits.rows {
        Rows::AtTheTop => (&old, &new),
        Rows::InBeforeAndAfter => (&new, &old),
    };
    let mut written = own.clone();
    if format == Format::PlainJson {
        edit_columns(written.as_array_mut()?, new.as_array()?, &edits.fields);
    } else if edits.rows == Rows::AtTheTop {
        let source = editor.inside(&mut new.clone(), &new, false)?.take();
        editor.record(
            editor.inside(&mut written, &old, false)?,
            source,
            &edits.fields,
        )?;
    } else {
        editor.rows(&mut written, &edits.fields)?;
    }
    match format {
        Format::Avro => avro_names::define_once(&mut written, &mut HashMap::new()),
        Format::JsonSchema => {
            // A root that was a reference has been replaced, and its definitions with it.
            add_definitions(written.as_object_mut()?, own)?;
            add_definitions(written.as_object_mut()?, other)?;
        }
        _ => {}
    }
    Some(written.to_string())
}

/// Learned columns are pairs of a name and a kind.
fn edit_columns(columns: &mut Vec<Value>, new: &[Value], edits: &[Edit]) {
    let kinds: HashMap<_, _> = new.iter().map(|it| (it[0].as_str(), &it[1])).collect();
    for edit in edits {
        let column = json!([edit.name, kinds.get(&Some(&*edit.source))]);
        match (
            &edit.action,
            columns.iter().position(|it| it[0] == edit.name),
        ) {
            (Action::Remove, Some(at)) => drop(columns.remove(at)),
            (Action::Replace, Some(at)) => columns[at] = column,
            (Action::Add { .. }, _) => columns.push(column),
            _ => {}
        }
    }
}

/// A field from the other schema may refer to that one's definitions.
fn add_definitions(written: &mut Map<String, Value>, other: &Value) -> Option<()> {
    for keyword in ["definitions", "$defs"] {
        for (name, definition) in other[keyword].as_object().into_iter().flatten() {
            let own = written
                .entry(keyword)
                .or_insert(json!({}))
                .as_object_mut()?;
            own.entry(name).or_insert_with(|| definition.clone());
        }
    }
    Some(())
}

/// A record's fields by name, in their order.
type Fields = Map<String, Value>;

struct Editor<'a> {
    format: Format,
    old: &'a Value,
    new: &'a Value,
}

impl Editor<'_> {
    fn name_key(&self) -> &'static str {
        match self.format {
            Format::Avro => "name",
            _ => "field",
        }
    }

    fn fields(&self, record: &Value) -> Option<Fields> {
        if self.format == Format::JsonSchema {
            return record.get("properties")?.as_object().cloned();
        }
        let named = |it: &Value| Some((it[self.name_key()].as_str()?.to_owned(), it.clone()));
        record
            .get("fields")?
            .as_array()?
            .iter()
            .map(named)
            .collect()
    }

    fn set_fields(&self, record: &mut Value, mut fields: Fields) {
        if self.format == Format::JsonSchema {
            // Confluent's converter takes the order of a struct's fields from these.
            let mut indexes: Vec<_> = (fields.values_mut())
                .filter_map(|it| it.get_mut("connect.index"))
                .collect();
            indexes.sort_by_key(|it| it.as_u64().unwrap_or(u64::MAX));
            for (at, index) in indexes.into_iter().enumerate() {
                *index = at.into();
            }
            return record["properties"] = fields.into();
        }
        for (name, field) in &mut fields {
            field[self.name_key()] = name.clone().into();
        }
        record["fields"] = fields.into_values().collect();
    }

    /// The type inside a field or a type of `document`, without the null that it may take.
    fn inside<'v>(
        &self,
        mut schema: &'v mut Value,
        document: &Value,
        enters_arrays: bool,
    ) -> Option<&'v mut Value> {
        let is_null = |it: &Value| it == "null" || it["type"] == "null";
        // A reference can lead back to itself.
        for _ in 0..16 {
            if let Some(pointer) = schema["$ref"].as_str() {
                let index = schema.get("connect.index").cloned();
                *schema = document.pointer(pointer.strip_prefix('#')?)?.clone();
                (schema.as_object_mut()?).extend(index.map(|it| ("connect.index".into(), it)));
                continue;
            }
            let is_wrapper = self.format == Format::Avro && !schema["type"].is_string();
            let key = match ["oneOf", "anyOf"]
                .into_iter()
                .find(|it| schema[it].is_array())
            {
                _ if enters_arrays && schema["type"] == "array" => Some("items"),
                None if is_wrapper && schema.is_object() => Some("type"),
                key => key,
            };
            schema = match (key, schema) {
                (Some(key), schema) => schema.get_mut(key)?,
                (None, Value::Array(branches)) => branches.iter_mut().find(|it| !is_null(it))?,
                (None, schema) => return schema.is_object().then_some(schema),
            };
        }
        None
    }

    fn rows(&self, written: &mut Value, edits: &[Edit]) -> Option<()> {
        let row_of = |document: &Value| {
            let mut envelope = document.clone();
            let mut fields = self.fields(self.inside(&mut envelope, document, false)?)?;
            Some(
                self.inside(fields.get_mut("after")?, document, false)?
                    .take(),
            )
        };
        let mut row = row_of(self.old)?;
        self.record(&mut row, row_of(self.new)?, edits)?;
        let envelope = self.inside(written, self.new, false)?;
        let mut fields = self.fields(envelope)?;
        for name in ["before", "after"] {
            if let Some(field) = fields.get_mut(name) {
                let (place, mut row) = (self.inside(field, self.new, false)?, row.clone());
                // These are about the field, where it is one object with its type.
                for key in ["optional", "connect.index"] {
                    (row.as_object_mut()?)
                        .extend(place.get(key).map(|it| (key.into(), it.clone())));
                }
                *place = row;
            }
        }
        self.set_fields(envelope, fields);
        Some(())
    }

    fn record(&self, record: &mut Value, source: Value, edits: &[Edit]) -> Option<()> {
        let (mut fields, sources) = (self.fields(record)?, self.fields(&source)?);
        for edit in edits {
            let (name, mut new) = (edit.name.clone(), sources.get(&edit.source).cloned());
            let mut is_required = Some(requires(&source, &edit.source));
            match &edit.action {
                Action::Remove => drop(fields.shift_remove(&name)),
                Action::Replace => {
                    let index = fields.get(&name)?.get("connect.index").cloned();
                    fields.insert(name, indexed(new?, index));
                }
                Action::Add { make_optional } => {
                    is_required = is_required.map(|it| it && !make_optional);
                    let new = match make_optional {
                        true => self.optional(new?),
                        false => new?,
                    };
                    fields.insert(name, indexed(new, Some(u64::MAX.into())));
                }
                inner => {
                    is_required = None;
                    let old = self.inside(fields.get_mut(&name)?, self.old, true)?;
                    let new = self.inside(new.as_mut()?, self.new, true)?.take();
                    match inner {
                        Action::Record(edits) => self.record(old, new, edits)?,
                        Action::Widen { values, is_raised } => widen(old, &new, values, *is_raised),
                        _ => {}
                    }
                }
            }
            if let Some(is_required) = is_required.filter(|_| self.format == Format::JsonSchema) {
                set_required(record, &edit.name, is_required)?;
            }
        }
        self.set_fields(record, fields);
        Some(())
    }

    fn optional(&self, mut field: Value) -> Value {
        match self.format {
            Format::Avro => {
                let mut branches = match field["type"].take() {
                    Value::Array(branches) => branches,
                    only => vec![only],
                };
                // A default is of the first branch.
                branches.retain(|it| it != "null");
                branches.insert(0, "null".into());
                (field["type"], field["default"]) = (branches.into(), Value::Null);
                field
            }
            Format::JsonSchema => {
                let index = (field.as_object_mut()).and_then(|it| it.shift_remove("connect.index"));
                // Confluent's converter knows an optional field by `oneOf`, which null must fit once.
                let keyword = match field["type"].as_str() {
                    Some(name) if name != "null" => "oneOf",
                    _ => "anyOf",
                };
                let mut optional = json!({keyword: [{"type": "null"}, field]});
                if let Some(index) = index {
                    optional["connect.index"] = index;
                }
                optional
            }
            _ => {
                field["optional"] = true.into();
                field
            }
        }
    }
}

/// Gives a field that has a place among a converter's fields another.
fn indexed(mut field: Value, index: Option<Value>) -> Value {
    if let Some((own, index)) = field.get_mut("connect.index").zip(index) {
        *own = index;
    }
    field
}

fn requires(record: &Value, name: &str) -> bool {
    (record["required"].as_array()).is_some_and(|all| all.iter().any(|it| it == name))
}

fn set_required(record: &mut Value, name: &str, is_required: bool) -> Option<()> {
    if requires(record, name) != is_required {
        let record = record.as_object_mut()?;
        let names = record
            .entry("required")
            .or_insert(json!([]))
            .as_array_mut()?;
        names.retain(|it| it != name);
        names.extend(is_required.then(|| name.into()));
    }
    Some(())
}

fn widen(old: &mut Value, new: &Value, values: &[String], is_raised: bool) {
    const CAPACITIES: [&str; 4] = [
        "precision",
        "connect.decimal.precision",
        "length",
        "__debezium.source.column.length",
    ];
    for (key, value) in old.as_object_mut().into_iter().flatten() {
        match (&**key, value) {
            ("parameters" | "connect.parameters", parameters) => {
                widen(parameters, &new[key], values, is_raised);
            }
            ("allowed", Value::String(list)) => {
                list.extend(values.iter().map(|it| format!(",{it}")))
            }
            ("symbols", Value::Array(list)) => list.extend(values.iter().cloned().map(Value::from)),
            ("enum", Value::Array(list)) => {
                list.extend(values.iter().filter_map(|it| serde_json::from_str(it).ok()));
            }
            (key, value) if is_raised && CAPACITIES.contains(&key) && !new[key].is_null() => {
                *value = new[key].clone();
            }
            _ => {}
        }
    }
}
