//! Avro: a schema parser that keeps Connect's annotations, and a walk over the binary encoding.

mod op;
mod parse;
mod show;
mod step;
mod walk;

pub use parse::compile;
pub use show::show;
pub use walk::Program;
