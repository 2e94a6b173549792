//! Avro defines a named type where it first appears, and only names it afterwards. So before fields
//! move between schemas each name is replaced by its definition, and afterwards that is undone.

use std::collections::HashMap;

use serde_json::Value;

use crate::schema::avro::qualify;

/// Of the definitions that are copied, which can double with each type.
const MAX_COPIED_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 100;
const PRIMITIVES: [&str; 8] = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string",
];

/// The types directly inside a type.
fn inner_types(schema: &mut Value) -> Vec<&mut Value> {
    let object = match schema {
        Value::Array(branches) => return branches.iter_mut().collect(),
        Value::Object(object) => object,
        _ => return Vec::new(),
    };
    let mut inner = Vec::new();
    for (key, value) in object {
        match (&**key, value) {
            ("fields", Value::Array(fields)) => {
                inner.extend(fields.iter_mut().filter_map(|it| it.get_mut("type")));
            }
            ("items" | "values", value) => inner.push(value),
            ("type", value) if !is_keyword(value) => inner.push(value),
            _ => {}
        }
    }
    inner
}

fn is_keyword(name: &Value) -> bool {
    let name = name.as_str().unwrap_or_default();
    matches!(
        name,
        "record" | "error" | "enum" | "fixed" | "array" | "map"
    )
}

fn defined_name(schema: &Value, namespace: &str) -> Option<String> {
    let is_named = matches!(
        schema["type"].as_str()?,
        "record" | "error" | "enum" | "fixed"
    );
    let namespace = schema["namespace"].as_str().unwrap_or(namespace);
    is_named.then(|| Some(qualify(schema["name"].as_str()?, namespace)))?
}

fn depth_of(value: &Value) -> usize {
    let inner = value.as_array().into_iter().flatten();
    let inner = inner.chain(value.as_object().into_iter().flat_map(|it| it.values()));
    inner.map(|it| 1 + depth_of(it)).max().unwrap_or(0)
}

/// Leaves only the names of recursive types, and of those that a reference defines.
pub fn expand(schema: &mut Value) -> Option<()> {
    let mut bytes_left = MAX_COPIED_BYTES;
    expand_in(schema, "", &mut HashMap::new(), &mut bytes_left)
}

fn expand_in(
    schema: &mut Value,
    namespace: &str,
    defined: &mut HashMap<String, Value>,
    bytes_left: &mut usize,
) -> Option<()> {
    if let Value::String(name) = schema {
        if !PRIMITIVES.contains(&&**name) {
            let full = qualify(name, namespace);
            let definition = defined.get(&full).or(defined.get(name));
            *schema = definition.cloned().unwrap_or(full.into());
            *bytes_left = bytes_left.checked_sub(schema.to_string().len())?;
        }
        return Some(());
    }
    let name = defined_name(schema, namespace);
    let parts = (name.as_deref()).map(|it| it.rsplit_once('.').unwrap_or(("", it)));
    if let Some((namespace, short)) = parts {
        (schema["name"], schema["namespace"]) = (short.into(), namespace.into());
    }
    for inner in inner_types(schema) {
        expand_in(
            inner,
            parts.map_or(namespace, |it| it.0),
            defined,
            bytes_left,
        )?;
    }
    if let Some(name) = name {
        *bytes_left = bytes_left.checked_sub(schema.to_string().len())?;
        (depth_of(schema) <= MAX_DEPTH).then(|| defined.insert(name, schema.clone()))?;
    }
    Some(())
}

/// A name with two different definitions keeps both, so that the schema does not compile.
pub fn define_once(schema: &mut Value, defined: &mut HashMap<String, Value>) {
    if let Some(name) = defined_name(schema, "") {
        if defined.get(&name) == Some(schema) {
            return *schema = name.into();
        }
        defined.insert(name, schema.clone());
    }
    for inner in inner_types(schema) {
        define_once(inner, defined);
    }
}
