//! Schemas and payloads, as Connect's converters write them.

use std::collections::HashSet;
use std::io::Write;

use base64::prelude::*;
use protox::prost::encoding::encode_varint;
use serde_json::{Map, Value, json};

use crate::shop::{Datum, Field, Kind};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Avro,
    JsonSchema,
    ConnectJson,
    Protobuf,
    PlainJson,
}

/// Takes a subject, a `schemaType` and a schema, and gives the id.
pub type Register<'a> = &'a mut dyn FnMut(&str, &str, &str) -> anyhow::Result<u32>;

/// Writes the keys, or the values, of one table.
pub struct Converter {
    format: Format,
    schema: Field,
    /// A schema id, or the embedded schema.
    prefix: Vec<u8>,
}

impl Converter {
    pub fn new(
        format: Format,
        schema: Field,
        subject: &str,
        register: Register<'_>,
    ) -> anyhow::Result<Self> {
        let mut framed = |schema_type, text: String| {
            register(subject, schema_type, &text).map(|id| [&[0], &id.to_be_bytes()[..]].concat())
        };
        let prefix = match format {
            Format::Avro => framed("AVRO", avro_schema(&schema).to_string())?,
            Format::JsonSchema => framed("JSON", json_schema(&schema).to_string())?,
            Format::Protobuf => [framed("PROTOBUF", proto_file(&schema))?, vec![0]].concat(),
            Format::ConnectJson => {
                format!(r#"{{"schema":{},"payload":"#, connect_schema(&schema)).into()
            }
            Format::PlainJson => Vec::new(),
        };
        Ok(Self {
            format,
            schema,
            prefix,
        })
    }

    pub fn write(&self, datum: &Datum) -> anyhow::Result<Vec<u8>> {
        let mut out = self.prefix.clone();
        match self.format {
            Format::Avro => write_avro(&self.schema, datum, &mut out),
            Format::Protobuf => write_message(&self.schema.kind, datum, &mut out),
            _ => write_json(&self.schema.kind, datum, &mut out)?,
        }
        if self.format == Format::ConnectJson {
            out.push(b'}');
        }
        Ok(out)
    }
}

/// Avro's `long`, which is also Kafka's varint.
pub fn put_zigzag(out: &mut Vec<u8>, number: i64) {
    encode_varint(((number << 1) ^ (number >> 63)) as u64, out);
}

pub fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    put_zigzag(out, bytes.len() as i64);
    out.extend(bytes);
}

fn connect_schema(field: &Field) -> Value {
    let mut schema = match &field.kind {
        Kind::Bool => json!({"type": "boolean"}),
        Kind::Int32 => json!({"type": "int32"}),
        Kind::Int64 => json!({"type": "int64"}),
        Kind::Double => json!({"type": "double"}),
        Kind::Text => json!({"type": "string"}),
        Kind::Decimal(scale) => {
            let [scale, precision] = [*scale, 8 + scale].map(|it| it.to_string());
            json!({"type": "bytes", "parameters": {"scale": scale, "connect.decimal.precision": precision}})
        }
        Kind::Texts => json!({"type": "array", "items": {"type": "string", "optional": false}}),
        Kind::Struct(name, fields) => {
            let fields: Vec<_> = fields.iter().map(connect_schema).collect();
            json!({"type": "struct", "fields": fields, "name": name})
        }
    };
    schema["optional"] = field.optional.into();
    if let Some(logical) = field.logical {
        schema["name"] = logical.into();
        schema["version"] = 1.into();
    }
    if !field.name.is_empty() {
        schema["field"] = field.name.into();
    }
    schema
}

pub fn avro_schema(field: &Field) -> Value {
    avro_type(field, &mut HashSet::new())
}

fn avro_type(field: &Field, defined: &mut HashSet<String>) -> Value {
    let primitive = |name| match field.logical {
        Some(logical) => json!({"type": name, "connect.version": 1, "connect.name": logical}),
        None => json!(name),
    };
    let schema = match &field.kind {
        Kind::Bool => primitive("boolean"),
        Kind::Int32 => primitive("int"),
        Kind::Int64 => primitive("long"),
        Kind::Double => primitive("double"),
        Kind::Text => primitive("string"),
        Kind::Decimal(scale) => {
            json!({"type": "bytes", "scale": scale, "precision": 8 + scale, "logicalType": "decimal"})
        }
        Kind::Texts => json!({"type": "array", "items": "string"}),
        Kind::Struct(name, _) if !defined.insert(name.clone()) => json!(name),
        Kind::Struct(name, fields) => {
            let fields = fields.iter().map(|field| {
                let mut entry = json!({"name": field.name, "type": avro_type(field, defined)});
                if field.optional {
                    entry["default"] = Value::Null;
                }
                entry
            });
            let fields: Vec<_> = fields.collect();
            json!({"type": "record", "name": name, "fields": fields, "connect.name": name})
        }
    };
    match field.optional {
        true => json!(["null", schema]),
        false => schema,
    }
}

pub fn json_schema(field: &Field) -> Value {
    let mut schema = match &field.kind {
        Kind::Bool => json!({"type": "boolean"}),
        Kind::Int32 => json!({"type": "integer", "connect.type": "int32"}),
        Kind::Int64 => json!({"type": "integer", "connect.type": "int64"}),
        Kind::Double => json!({"type": "number", "connect.type": "float64"}),
        Kind::Text => json!({"type": "string"}),
        Kind::Decimal(_) => json!({"type": "string", "connect.type": "bytes"}),
        Kind::Texts => json!({"type": "array", "items": {"type": "string"}}),
        Kind::Struct(name, fields) => {
            let properties = fields.iter().map(|it| (it.name.into(), json_schema(it)));
            let properties: Map<_, _> = properties.collect();
            let required = fields.iter().filter(|it| !it.optional).map(|it| it.name);
            let required: Vec<_> = required.collect();
            json!({"type": "object", "title": name, "properties": properties, "required": required})
        }
    };
    if let Some(logical) = field.logical {
        schema["title"] = logical.into();
    }
    match field.optional {
        true => json!({"oneOf": [{"type": "null"}, schema]}),
        false => schema,
    }
}

pub fn proto_file(field: &Field) -> String {
    let mut messages = Vec::new();
    proto_type(&field.kind, &mut messages);
    // A record names the file's first message.
    messages.reverse();
    format!("syntax = \"proto3\";\n{}", messages.concat())
}

fn proto_type<'a>(kind: &'a Kind, messages: &mut Vec<String>) -> &'a str {
    match kind {
        Kind::Bool => "bool",
        Kind::Int32 => "int32",
        Kind::Int64 => "int64",
        Kind::Double => "double",
        Kind::Text => "string",
        Kind::Decimal(_) => "bytes",
        Kind::Texts => "repeated string",
        Kind::Struct(name, fields) => {
            let name = name.rsplit('.').next().unwrap_or(name);
            let lines = (1..).zip(fields).map(|(number, field)| {
                let kind = proto_type(&field.kind, messages);
                format!("  {kind} {} = {number};\n", field.name)
            });
            let message = format!("message {name} {{\n{}}}\n", lines.collect::<String>());
            if !messages.contains(&message) {
                messages.push(message);
            }
            name
        }
    }
}

fn write_avro(field: &Field, datum: &Datum, out: &mut Vec<u8>) {
    if field.optional {
        put_zigzag(out, i64::from(!matches!(datum, Datum::Null)));
    }
    write_avro_branch(&field.kind, datum, out);
}

fn write_avro_branch(kind: &Kind, datum: &Datum, out: &mut Vec<u8>) {
    match (datum, kind) {
        (Datum::Null, _) => {}
        (Datum::Bool(flag), _) => out.push(u8::from(*flag)),
        (Datum::Int(number), _) => put_zigzag(out, *number),
        (Datum::Double(number), _) => out.extend(number.to_le_bytes()),
        (Datum::Text(text), _) => put_sized(out, text.as_bytes()),
        (Datum::Bytes(bytes), _) => put_sized(out, bytes),
        (Datum::List(values), Kind::Struct(_, fields)) => {
            for (field, value) in fields.iter().zip(values) {
                write_avro(field, value, out);
            }
        }
        (Datum::List(items), _) => {
            put_zigzag(out, items.len() as i64);
            for item in items {
                write_avro_branch(&Kind::Text, item, out);
            }
            out.extend((!items.is_empty()).then_some(0));
        }
    }
}

fn write_json(kind: &Kind, datum: &Datum, out: &mut Vec<u8>) -> std::io::Result<()> {
    match (datum, kind) {
        (Datum::Null, _) => write!(out, "null"),
        (Datum::Bool(flag), _) => write!(out, "{flag}"),
        (Datum::Int(number), _) => write!(out, "{number}"),
        (Datum::Double(number), _) => write!(out, "{number:?}"),
        (Datum::Text(text), _) => Ok(serde_json::to_writer(out, text)?),
        (Datum::Bytes(bytes), _) => write!(out, "\"{}\"", BASE64_STANDARD.encode(bytes)),
        (Datum::List(values), Kind::Struct(_, fields)) => {
            out.push(b'{');
            for (index, (field, value)) in fields.iter().zip(values).enumerate() {
                out.extend((index > 0).then_some(b','));
                write!(out, "\"{}\":", field.name)?;
                write_json(&field.kind, value, out)?;
            }
            write!(out, "}}")
        }
        (Datum::List(items), _) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_json(&Kind::Text, item, out)?;
            }
            write!(out, "]")
        }
    }
}

fn write_message(kind: &Kind, datum: &Datum, out: &mut Vec<u8>) {
    if let (Datum::List(values), Kind::Struct(_, fields)) = (datum, kind) {
        for (number, (field, value)) in (1..).zip(fields.iter().zip(values)) {
            write_proto_field(number << 3, &field.kind, value, out);
        }
    }
}

fn write_proto_field(tag: u64, kind: &Kind, datum: &Datum, out: &mut Vec<u8>) {
    let mut put = |wire_type: u64, number: Option<u64>, bytes: &[u8]| {
        encode_varint(tag | wire_type, out);
        if let Some(number) = number {
            encode_varint(number, out);
        }
        out.extend(bytes);
    };
    match (datum, kind) {
        (Datum::Null, _) => {}
        (Datum::Bool(flag), _) => put(0, Some(u64::from(*flag)), &[]),
        (Datum::Int(number), _) => put(0, Some(*number as u64), &[]),
        (Datum::Double(number), _) => put(1, None, &number.to_le_bytes()),
        (Datum::Text(text), _) => put(2, Some(text.len() as u64), text.as_bytes()),
        (Datum::Bytes(bytes), _) => put(2, Some(bytes.len() as u64), bytes),
        (Datum::List(_), Kind::Struct(..)) => {
            let mut message = Vec::new();
            write_message(kind, datum, &mut message);
            put(2, Some(message.len() as u64), &message);
        }
        (Datum::List(items), _) => {
            for item in items {
                write_proto_field(tag, &Kind::Text, item, out);
            }
        }
    }
}
