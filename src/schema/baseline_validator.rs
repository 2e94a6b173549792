//! The part of a registered schema that proves payloads valid, at a fraction of its memory.

use std::sync::Arc;

use super::json_schema::FastPath;
use super::{Leaf, Schema, Validator, avro, json, protobuf};

#[derive(Clone)]
pub enum BaselineValidator {
    Avro(Arc<avro::Program>),
    JsonSchema(Arc<FastPath>),
    Protobuf(Arc<protobuf::Program>),
}

impl BaselineValidator {
    pub fn of(schema: &Schema) -> Option<Self> {
        match &schema.codec().ok()?.1 {
            Validator::Avro(program) => Some(Self::Avro(program.clone())),
            Validator::JsonSchema(program) => program.fast_path.clone().map(Self::JsonSchema),
            Validator::Protobuf(program, _) => Some(Self::Protobuf(program.clone())),
            _ => None,
        }
    }

    /// A payload that this does not prove valid may still be.
    #[inline]
    pub fn proves_valid(&self, payload: &[u8]) -> bool {
        match self {
            Self::Avro(program) => program.validate(payload).is_ok(),
            Self::JsonSchema(fast_path) => fast_path.proves_valid(payload),
            Self::Protobuf(program) => program.validate(payload).is_ok(),
        }
    }

    /// As [`Schema::leaf`].
    pub fn leaf(&self, payload: &[u8], path: &[&str]) -> Option<Leaf> {
        match self {
            Self::Avro(program) => program.leaf(payload, path),
            Self::Protobuf(program) => program.leaf(payload, path),
            Self::JsonSchema(_) => json::leaf(payload, path),
        }
    }
}
