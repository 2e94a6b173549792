//! Schemas of every format: one model, one diff over it, the typed row, adapting, and a validator
//! for each format.
//!
//! A schema is compiled once. Compiling never fails: a schema that cannot be read keeps the
//! reason, so that it can be cached like any other and its records refused.

mod adapt;
mod avro;
mod baseline_validator;
pub mod binary;
mod columns;
mod connect;
mod definition;
mod diff;
mod fault;
pub mod folder;
pub mod json;
mod json_schema;
mod members;
mod model;
pub mod protobuf;
mod row;
mod show;
mod sql_type;
#[cfg(test)]
pub mod tests;
mod typed;
mod window;

use std::fmt;
use std::sync::Arc;

pub use self::adapt::{
    Adaptation, ColumnRules, Length, Obstacle, Output, Rows, Unpaired, is_blank,
};
pub use self::baseline_validator::BaselineValidator;
pub use self::columns::{Columns, RowCheck};
pub use self::connect::Program as ConnectCheck;
pub use self::definition::{Definition, Fingerprint, Format, Reference};
pub use self::diff::{Change, ChangeKind, around_rows, diff};
pub use self::fault::{Fault, is_under};
pub use self::json_schema::is_json_schema;
pub use self::members::Member;
pub use self::model::{Kind, Model, Node, Slot};
pub use self::protobuf::Selector;
pub use self::row::{Datum, KeyIdentity, Logical, Moment, decimal, time};
pub use self::show::parse_json;
use crate::text::printable;

/// The most text a schema may have, references included. A Connect envelope around 1,600 columns
/// with propagated source types takes about 1.3 MiB.
pub const MAX_SCHEMA_BYTES: usize = 3 << 20;

/// How a record names its schema in a registry.
#[derive(Copy, Clone, PartialEq, Eq, Hash, Debug)]
pub enum SchemaId {
    Id(u32),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Guid(guid) => uuid::Uuid::from_bytes(*guid).fmt(f),
        }
    }
}

/// The schema languages that a registry holds.
#[derive(Copy, Clone, PartialEq, Eq, Hash, Debug)]
pub enum SchemaType {
    Avro,
    Json,
    Protobuf,
}

impl SchemaType {
    /// Reads a registry's `schemaType`, which is left out for Avro.
    pub fn from_registry(name: Option<&str>) -> Option<Self> {
        match name {
            None | Some("AVRO") => Some(Self::Avro),
            Some("JSON") => Some(Self::Json),
            Some("PROTOBUF") => Some(Self::Protobuf),
            Some(_) => None,
        }
    }
}

/// A schema as a registry hands it out.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct Source {
    pub schema_type: SchemaType,
    pub text: String,
    /// All transitive references, dependencies first.
    pub references: Vec<Reference>,
}

/// A compiled schema that came from a registry.
pub type Registered = Schema;

/// A schema, ready to validate payloads and to be compared with others.
pub struct Schema {
    definition: Definition,
    fingerprint: Fingerprint,
    compiled: Result<(Model, Validator), String>,
}

enum Validator {
    Avro(Arc<avro::Program>),
    Connect(connect::Program),
    JsonSchema(Box<json_schema::Program>),
    Protobuf(Arc<protobuf::Program>, protobuf::Outline),
    PlainJson(Option<Columns>),
}

/// A scalar read out of a payload.
#[derive(PartialEq, Debug)]
pub enum Leaf {
    Integer(i64),
    Text(String),
}

impl Schema {
    pub fn compile(source: Source) -> Self {
        Self::new(source.into())
    }

    pub fn new(mut definition: Definition) -> Self {
        if definition.text_bytes() > MAX_SCHEMA_BYTES {
            definition = Definition::new(definition.format, String::new());
            let limit = MAX_SCHEMA_BYTES >> 20;
            return Self {
                fingerprint: definition.fingerprint(),
                definition,
                compiled: Err(format!("it is larger than the limit of {limit} MiB")),
            };
        }
        let parseable = definition.parseable();
        let compiled = match definition.format {
            Format::Avro => avro::compile(&parseable)
                .map(|(model, program)| (model, Validator::Avro(program.into()))),
            Format::ConnectJson => connect::compile(&parseable.text)
                .map(|(model, program)| (model, Validator::Connect(program))),
            Format::JsonSchema => json_schema::compile(&parseable)
                .map(|(model, program)| (model, Validator::JsonSchema(Box::new(program)))),
            Format::Protobuf => protobuf::compile(&definition).map(|(model, program, outline)| {
                (model, Validator::Protobuf(program.into(), outline))
            }),
            Format::PlainJson => columns::compile(&definition.text)
                .map(|(model, columns)| (model, Validator::PlainJson(columns))),
        };
        Self {
            fingerprint: definition.fingerprint(),
            definition,
            compiled: compiled.map_err(|why| printable(&why, 300)),
        }
    }

    /// Stands for a schema that could not be fetched whole, and refuses records with the cause.
    pub fn unusable(cause: &str) -> Self {
        Self {
            compiled: Err(cause.to_owned()),
            ..Self::new(Definition::new(Format::Avro, String::new()))
        }
    }

    /// The schema of JSON about which nothing is known.
    pub fn any_json() -> Arc<Self> {
        static ANY: std::sync::LazyLock<Arc<Schema>> = std::sync::LazyLock::new(|| {
            Arc::new(Schema::new(Definition::new(
                Format::PlainJson,
                "null".into(),
            )))
        });
        Arc::clone(&ANY)
    }

    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    pub fn format(&self) -> Format {
        self.definition.format
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// The model, or why the schema cannot be read.
    pub fn model(&self) -> Result<&Model, &str> {
        match &self.compiled {
            Ok((model, _)) => Ok(model),
            Err(why) => Err(why),
        }
    }

    /// The columns, if this was learned from plain JSON.
    pub fn columns(&self) -> Option<&Columns> {
        match &self.compiled {
            Ok((_, Validator::PlainJson(columns))) => columns.as_ref(),
            _ => None,
        }
    }

    /// The messages that a record can name, if this is a Protobuf file.
    pub fn outline(&self) -> Option<&protobuf::Outline> {
        match &self.compiled {
            Ok((_, Validator::Protobuf(_, outline))) => Some(outline),
            _ => None,
        }
    }

    /// The fault of every payload, if the schema cannot be read.
    pub fn unreadable(&self) -> Option<Box<Fault>> {
        self.readable().err()
    }

    fn readable(&self) -> Result<&(Model, Validator), Box<Fault>> {
        let format = self.format();
        (self.compiled.as_ref())
            .map_err(|why| Fault::malformed(format!("its {format} schema cannot be read: {why}")))
    }

    /// What reads and writes payloads, unless they are opaque.
    fn codec(&self) -> Result<&(Model, Validator), Box<Fault>> {
        match self.definition.is_opaque {
            true => Err(Fault::mismatch(
                "is encrypted or encoded by a rule of its schema",
            )),
            false => self.readable(),
        }
    }

    /// Roughly the memory that this holds, for caches that are bounded in bytes.
    pub fn weight_bytes(&self) -> usize {
        let compiled = match &self.compiled {
            Ok((model, Validator::JsonSchema(program))) => {
                model.weight_bytes() + program.weight_bytes
            }
            // The other validators mirror the model, and are smaller.
            Ok((model, _)) => model.weight_bytes() * 3 / 2,
            Err(why) => why.len(),
        };
        size_of::<Self>() + self.definition.text_bytes() + compiled
    }

    /// Checks that the whole of `payload` is one value of this schema. Any opaque payload passes.
    #[inline]
    pub fn validate(&self, payload: &[u8]) -> Result<(), Box<Fault>> {
        match &self.compiled {
            Ok(_) if self.definition.is_opaque => Ok(()),
            Ok((_, Validator::Avro(program))) => program.validate(payload),
            Ok((_, Validator::Connect(program))) => program.validate(payload),
            Ok((_, Validator::JsonSchema(program))) => program.validate(payload),
            Ok((_, Validator::Protobuf(program, _))) => program.validate(payload),
            Ok((_, Validator::PlainJson(_))) => json::well_formed(payload),
            Err(_) => self.unreadable().map_or(Ok(()), Err),
        }
    }

    /// The integer or text under a path of field names, in a payload that is valid.
    pub fn leaf(&self, payload: &[u8], path: &[&str]) -> Option<Leaf> {
        match &self.codec().ok()?.1 {
            Validator::Avro(program) => program.leaf(payload, path),
            Validator::Protobuf(program, _) => program.leaf(payload, path),
            _ => json::leaf(payload, path),
        }
    }
}

/// Whether `reader` can read whatever `writer` writes, by the format's own rules. These are laxer
/// than an additive policy: a dropped field or another scale is no obstacle.
///
/// The error has one line for each obstacle, worded as a change from `writer` to `reader`.
pub fn can_read(reader: &Schema, writer: &Schema) -> Result<(), Vec<String>> {
    let (new, old) = match (reader.model(), writer.model()) {
        (Ok(new), Ok(old)) if new.format == old.format => (new, old),
        (Ok(new), Ok(old)) => {
            return Err(vec![format!("{} cannot read {}", new.format, old.format)]);
        }
        (Err(why), _) | (_, Err(why)) => {
            return Err(vec![format!("a schema cannot be read: {why}")]);
        }
    };
    unless_any(&diff::obstacles(old, new))
}

/// As [`can_read`], but by the rules of Confluent's registry, which compares whole Protobuf files.
/// BACKWARD is `is_compatible(new, old)`, and FORWARD is `is_compatible(old, new)`.
pub fn is_compatible(reader: &Schema, writer: &Schema) -> Result<(), Vec<String>> {
    let file = |schema: &Schema| {
        schema.outline()?;
        protobuf::file_model(schema.definition()).ok()
    };
    match (file(writer), file(reader)) {
        (Some(old), Some(new)) => unless_any(&diff::obstacles_in_files(&old, &new)),
        _ => can_read(reader, writer),
    }
}

fn unless_any(obstacles: &[Change]) -> Result<(), Vec<String>> {
    match obstacles {
        [] => Ok(()),
        some => Err(some.iter().map(ToString::to_string).collect()),
    }
}

/// Runs a library's compiler, which recurses as deep as a schema within the limits can make it.
fn with_deep_stack<T>(compile: impl FnOnce() -> T) -> T {
    const BYTES: usize = 64 << 20;
    stacker::maybe_grow(BYTES / 2, BYTES, compile)
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.definition.fmt(f)
    }
}
