//! Avro: a schema parser that keeps Connect's annotations, and a walk over the binary encoding.

mod parse;
mod walk;

pub use parse::compile;
pub use walk::Program;
