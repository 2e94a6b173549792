//! Writes a row's fields as a converter does, into a baseline that the same converter wrote.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::connect_type::{Base, ConnectType};
use crate::cdc::is_envelope;
use crate::schema::{Columns, Definition, Format, Schema};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Converter {
    /// `JsonConverter` with `schemas.enable`.
    ConnectJson,
    /// Confluent's `AvroConverter`.
    Avro,
    /// `JsonConverter` without it. `decimal.format=NUMERIC` makes numbers of decimals.
    PlainJson { has_numeric_decimals: bool },
}

#[derive(Clone, Debug)]
pub struct ConnectField {
    pub name: String,
    pub connect_type: ConnectType,
    /// As the converter writes it.
    pub default: Option<Value>,
}

impl Converter {
    /// A schema of only these fields.
    pub fn record(self, fields: &[ConnectField]) -> Option<Schema> {
        let (format, mut record) = match self {
            Self::ConnectJson => (Format::ConnectJson, json!({"type": "struct"})),
            Self::Avro => (Format::Avro, json!({"type": "record", "name": "Value"})),
            Self::PlainJson { .. } => {
                return Some(Schema::new(self.sample(fields, [])?.definition()));
            }
        };
        record["fields"] = self.fields(fields).into();
        Some(Schema::new(Definition::new(format, record.to_string())))
    }

    /// The baseline with these fields as its row, followed by those of its own that `is_kept`
    /// names. `None` if it is not laid out as the converter does it.
    pub fn replace_row(
        self,
        baseline: &Schema,
        fields: &[ConnectField],
        is_kept: impl Fn(&str) -> bool,
    ) -> Option<Schema> {
        if let Self::PlainJson { .. } = self {
            let known = baseline.columns()?;
            let model = baseline.model().ok()?;
            let names = model.node(model.root).fields().iter().map(|it| &*it.name);
            let columns = self.sample(fields, names.filter(|it| is_kept(it)))?;
            return Some(Schema::new(columns.over(known, false).definition()));
        }
        let mut document: Value = serde_json::from_str(&baseline.definition().text).ok()?;
        let name_key = if self == Self::Avro { "name" } else { "field" };
        let name_of = |field: &Value| field[name_key].as_str().unwrap_or_default().to_owned();
        let replace = |old: &mut Vec<Value>| {
            old.retain(|it| {
                let name = name_of(it);
                is_kept(&name) && !fields.iter().any(|field| field.name == name)
            });
            old.splice(..0, self.fields(fields));
        };
        let outer = fields_of(&mut document)?;
        if is_envelope(baseline) {
            // In Avro only the first of the two defines the row, and the other names it.
            let rows = (outer.iter_mut()).filter(|it| ["before", "after"].contains(&&*name_of(it)));
            let mut rows: Vec<_> = rows.filter_map(fields_of).collect();
            rows.first()?;
            rows.iter_mut().for_each(|row| replace(row));
        } else {
            replace(outer);
        }
        Some(Schema::new(Definition {
            text: document.to_string(),
            ..baseline.definition().clone()
        }))
    }

    fn fields(self, fields: &[ConnectField]) -> Vec<Value> {
        let mut defined = HashSet::new();
        let write = |it: &ConnectField| match self {
            Self::Avro => avro_field(&it.name, &it.connect_type, &it.default, &mut defined),
            _ => connect_field(&it.name, &it.connect_type, &it.default),
        };
        fields.iter().map(write).collect()
    }

    /// A type that looks the same in plain JSON under every `decimal.format`.
    pub fn plain_form(self, connect_type: ConnectType) -> ConnectType {
        match self {
            Self::PlainJson {
                has_numeric_decimals: true,
            } if connect_type.is_decimal() => Base::Double.unnamed(),
            _ => connect_type,
        }
    }

    /// What the gate would learn from a row with a value in each field, followed by `nulls`.
    fn sample<'a>(
        self,
        fields: &[ConnectField],
        nulls: impl IntoIterator<Item = &'a str>,
    ) -> Option<Columns> {
        let value = |it: &ConnectType| match self.plain_form(it.clone()).base {
            Base::Boolean => json!(true),
            Base::Integer { .. } | Base::Float | Base::Double => json!(0),
            Base::String | Base::Bytes => json!(""),
            Base::Array(_) => json!([]),
            Base::Map(_) | Base::Struct(_) => json!({}),
        };
        let row = (fields.iter()).map(|it| (it.name.clone(), value(&it.connect_type)));
        let mut row = Map::from_iter(row);
        for name in nulls {
            row.entry(name).or_insert(Value::Null);
        }
        Columns::of(Value::Object(row).to_string().as_bytes()).ok()
    }
}

/// The fields of a struct or a record, which may be a field's type or a branch of a union.
fn fields_of(schema: &mut Value) -> Option<&mut Vec<Value>> {
    match schema {
        Value::Array(branches) => branches.iter_mut().find_map(fields_of),
        Value::Object(object) => match object.contains_key("fields") {
            true => object.get_mut("fields")?.as_array_mut(),
            false => fields_of(object.get_mut("type")?),
        },
        _ => None,
    }
}

fn parameters(connect_type: &ConnectType) -> Value {
    let pairs = connect_type.parameters.iter();
    let pairs = pairs.map(|(name, value)| ((*name).to_owned(), json!(value)));
    Map::from_iter(pairs).into()
}

fn connect_field(name: &str, connect_type: &ConnectType, default: &Option<Value>) -> Value {
    let mut field = connect_schema(connect_type);
    (field["field"], field["default"]) = (json!(name), json!(default));
    field
}

fn connect_schema(connect_type: &ConnectType) -> Value {
    let mut schema = match &connect_type.base {
        Base::Boolean => json!({"type": "boolean"}),
        Base::Integer { bits } => json!({"type": format!("int{bits}")}),
        Base::Float => json!({"type": "float"}),
        Base::Double => json!({"type": "double"}),
        Base::String => json!({"type": "string"}),
        Base::Bytes => json!({"type": "bytes"}),
        Base::Array(items) => json!({"type": "array", "items": connect_schema(items)}),
        Base::Map(entry) => {
            let [keys, values] = entry.each_ref().map(connect_schema);
            json!({"type": "map", "keys": keys, "values": values})
        }
        Base::Struct(fields) => {
            let fields = (fields.iter()).map(|(name, it)| connect_field(name, it, &None));
            json!({"type": "struct", "fields": Value::from_iter(fields)})
        }
    };
    schema["optional"] = json!(connect_type.is_optional);
    schema["name"] = json!(connect_type.name);
    schema["parameters"] = parameters(connect_type);
    schema
}

/// `defined` has the records so far, since Avro defines each only once.
fn avro_field(
    name: &str,
    connect_type: &ConnectType,
    default: &Option<Value>,
    defined: &mut HashSet<String>,
) -> Value {
    let mut field = json!({"name": name, "type": avro_type(connect_type, defined)});
    if default.is_some() || connect_type.is_optional {
        field["default"] = json!(default);
    }
    field
}

fn avro_type(connect_type: &ConnectType, defined: &mut HashSet<String>) -> Value {
    let name = connect_type.name.as_deref();
    let mut schema = match &connect_type.base {
        Base::Integer { bits: 64 } => json!({"type": "long"}),
        Base::Integer { bits } => json!({"type": "int", "connect.type": format!("int{bits}")}),
        Base::Array(items) => json!({"type": "array", "items": avro_type(items, defined)}),
        Base::Map(entry) if entry[0].base == Base::String => {
            json!({"type": "map", "values": avro_type(&entry[1], defined)})
        }
        Base::Map(entry) => {
            let fields = ["key", "value"].into_iter().zip(*entry.clone()).collect();
            let entry = Base::Struct(fields).named("io.confluent.connect.avro.MapEntry");
            json!({"type": "array", "items": avro_type(&entry, defined)})
        }
        Base::Struct(_) if !defined.insert(name.unwrap_or_default().into()) => {
            json!({"type": name})
        }
        Base::Struct(fields) => {
            let fields = (fields.iter()).map(|(name, it)| avro_field(name, it, &None, defined));
            json!({"type": "record", "name": name, "fields": Value::from_iter(fields)})
        }
        _ => json!({"type": connect_schema(connect_type)["type"]}),
    };
    schema["connect.name"] = json!(name);
    schema["connect.parameters"] = parameters(connect_type);
    let logical = match name.and_then(|it| it.strip_prefix("org.apache.kafka.connect.data.")) {
        Some("Date") => Some("date"),
        Some("Time") => Some("time-millis"),
        Some("Timestamp") => Some("timestamp-millis"),
        Some("Decimal") => {
            // The converter's own choice, where Connect's schema gives no precision.
            let precision = connect_type
                .number("connect.decimal.precision")
                .unwrap_or(64);
            schema["precision"] = json!(precision);
            schema["scale"] = json!(connect_type.number("scale"));
            Some("decimal")
        }
        _ => None,
    };
    schema["logicalType"] = json!(logical);
    match connect_type.is_optional {
        true => json!(["null", schema]),
        false => schema,
    }
}
