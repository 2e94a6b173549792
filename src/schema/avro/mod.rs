//! Avro: a schema parser that keeps Connect's annotations, and a walk over the binary encoding.

mod alike;
mod decode;
mod encode;
mod op;
mod parse;
mod step;
mod walk;

pub use alike::is_encoded_alike;
pub use decode::{decode, decode_value};
pub use encode::{encode, encode_value};
pub use op::Op;
pub use parse::{compile, qualify};
pub use walk::Program;
