//! Avro: a schema parser that keeps Connect's annotations, and a walk over the binary encoding.

mod decode;
mod encode;
mod op;
mod parse;
mod step;
mod walk;

pub use decode::{decode, decode_value};
pub use encode::encode;
pub use op::Op;
pub use parse::compile;
pub use walk::Program;
