//! When two texts are one schema. Clients print a schema anew before they look it up, so spelling
//! must not count, while docs, defaults and `connect.*` properties must.

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::schema::{Definition, Format};

const PRIMITIVES: [&str; 8] = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string",
];
const NAMED: [&str; 4] = ["record", "error", "enum", "fixed"];

pub fn guid(definition: &Definition, metadata: Option<&Value>) -> String {
    let mut plain = definition.clone();
    plain.references.sort_by(|a, b| a.name.cmp(&b.name));
    let references = plain.references.iter_mut().map(|it| &mut it.text);
    for text in references.chain([&mut plain.text]) {
        if definition.format == Format::Avro
            && let Ok(mut schema) = serde_json::from_str(text)
        {
            spell_out(&mut schema, "");
            *text = schema.to_string();
        }
    }
    let mut metadata = metadata.cloned().unwrap_or_default();
    metadata.sort_all_objects();
    let hash = Sha256::new()
        .chain_update(plain.fingerprint().text)
        .chain_update(metadata.to_string())
        .finalize();
    Uuid::from_bytes(std::array::from_fn(|index| hash[index])).to_string()
}

/// Gives every Avro name its namespace, and every bare type its shortest form. The JSON parser has
/// bounded the depth.
fn spell_out(schema: &mut Value, namespace: &str) {
    match schema {
        Value::String(name) if !PRIMITIVES.contains(&name.as_str()) => qualify(name, namespace),
        Value::Array(branches) => branches.iter_mut().for_each(|it| spell_out(it, namespace)),
        Value::Object(object) if object.len() == 1 && object.contains_key("type") => {
            *schema = object["type"].take();
            spell_out(schema, namespace);
        }
        Value::Object(object) => {
            let is_named = |kind: &Value| NAMED.iter().any(|named| kind == named);
            let namespace = match object.get("type").is_some_and(is_named) {
                true => name_in_full(object, namespace),
                false => namespace.to_owned(),
            };
            for (key, inner) in object {
                match (key.as_str(), inner) {
                    ("items" | "values", inner) => spell_out(inner, &namespace),
                    ("fields", Value::Array(fields)) => {
                        let fields = fields.iter_mut().filter_map(Value::as_object_mut);
                        fields.for_each(|field| spell_out_field(field, &namespace));
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

fn spell_out_field(field: &mut Map<String, Value>, namespace: &str) {
    field.retain(|key, value| !(key == "order" && value == "ascending"));
    if let Some(kind) = field.get_mut("type") {
        spell_out(kind, namespace);
    }
}

/// Returns the namespace of what is inside this type.
fn name_in_full(named: &mut Map<String, Value>, outer: &str) -> String {
    let own = named.remove("namespace");
    let Some(Value::String(name)) = named.get_mut("name") else {
        return outer.to_owned();
    };
    qualify(name, own.as_ref().and_then(Value::as_str).unwrap_or(outer));
    let namespace = name.rsplit_once('.').unwrap_or_default().0.to_owned();
    if let Some(Value::Array(aliases)) = named.get_mut("aliases") {
        aliases.iter_mut().for_each(|it| spell_out(it, &namespace));
    }
    namespace
}

fn qualify(name: &mut String, namespace: &str) {
    if !name.contains('.') && !namespace.is_empty() {
        *name = format!("{namespace}.{name}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> String {
        guid(&Definition::new(Format::Avro, text.into()), None)
    }

    #[test]
    fn spelling_does_not_tell_two_schemas_apart_but_a_doc_does() {
        let written = r#"{"name":"shop.Order","type":"record","fields":[
            {"name":"id","type":{"type":"int"},"order":"ascending"},
            {"name":"state","type":{"type":"enum","name":"shop.State","symbols":["A"]}},
            {"name":"was","type":["null",{"type":"array","items":"shop.State"}]}]}"#;
        let reprinted = r#"{"type":"record","name":"Order","namespace":"shop","fields":[
            {"name":"id","type":"int"},
            {"name":"state","type":{"type":"enum","name":"State","symbols":["A"]}},
            {"name":"was","type":["null",{"type":"array","items":"State"}]}]}"#;
        assert_eq!(of(written), of(reprinted));
        let documented = reprinted.replace(r#""name":"id""#, r#""name":"id","doc":"d""#);
        assert_ne!(of(written), of(&documented));
        assert_ne!(of(written), of(&reprinted.replace("shop", "store")));
    }
}
