//! Schemas kept as files: a file's type by its extension, and its references among its neighbours.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use super::{Reference, SchemaType, Source};

/// The schema language of a file, by its name.
pub fn type_of(file_name: &str) -> Option<SchemaType> {
    match Path::new(file_name)
        .extension()?
        .to_str()?
        .to_ascii_lowercase()
        .as_str()
    {
        "avsc" => Some(SchemaType::Avro),
        "json" => Some(SchemaType::Json),
        "proto" => Some(SchemaType::Protobuf),
        _ => None,
    }
}

/// A schema with the `(file name, text)` neighbours that it mentions, directly or not: by file name
/// in a `$ref` or an `import`, and by type name in Avro.
pub fn source(schema_type: SchemaType, text: &str, neighbours: &[(String, String)]) -> Source {
    let text = without_bom(text);
    let candidates: Vec<_> = (neighbours.iter())
        .filter(|(name, other)| type_of(name) == Some(schema_type) && without_bom(other) != text)
        .filter_map(|(name, other)| {
            Some((
                reference_name(schema_type, name, other)?,
                without_bom(other),
            ))
        })
        .collect();

    // Depth first, so that dependencies come before what needs them.
    let (mut references, mut met) = (Vec::new(), HashSet::new());
    let mut open = vec![(None, text)];
    while let Some(&(name, text)) = open.last() {
        let is_next =
            |(name, _): &&(String, &str)| !met.contains(name) && mentions(schema_type, text, name);
        if let Some((name, text)) = candidates.iter().find(is_next) {
            met.insert(name.clone());
            open.push((Some(name), text));
        } else {
            open.pop();
            references.extend(name.map(|name| Reference {
                name: name.clone(),
                text: text.into(),
            }));
        }
    }
    Source {
        schema_type,
        text: text.into(),
        references,
    }
}

fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

fn reference_name(schema_type: SchemaType, file_name: &str, text: &str) -> Option<String> {
    if schema_type != SchemaType::Avro {
        return Some(file_name.to_owned());
    }
    let schema: Value = serde_json::from_str(without_bom(text)).ok()?;
    Some(
        match (schema["namespace"].as_str(), schema["name"].as_str()?) {
            (Some(namespace), name) if !name.contains('.') => format!("{namespace}.{name}"),
            (_, name) => name.to_owned(),
        },
    )
}

fn mentions(schema_type: SchemaType, text: &str, name: &str) -> bool {
    match schema_type {
        SchemaType::Avro => serde_json::from_str(text).is_ok_and(|schema| uses_type(&schema, name)),
        _ => text
            .match_indices(name)
            .any(|(at, _)| text[..at].ends_with(['"', '\'', '/'])),
    }
}

fn uses_type(schema: &Value, full_name: &str) -> bool {
    match schema {
        Value::String(name) => name == full_name || full_name.rsplit('.').next() == Some(name),
        Value::Array(items) => items.iter().any(|item| uses_type(item, full_name)),
        Value::Object(object) => (["type", "fields", "items", "values"].iter()).any(|key| {
            object
                .get(*key)
                .is_some_and(|inner| uses_type(inner, full_name))
        }),
        _ => false,
    }
}
