//! Column types: how a value that SQL gives and one that Debezium wrote are made comparable.

mod family;

pub use self::family::{Shape, TypeFamily};
