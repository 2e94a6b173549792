//! The schema that Debezium 3.7 gives a column, and how each converter writes it.
//!
//! `column` finds a column's type, and `default` its default. `converters` writes a row of such
//! columns in the format of a baseline.

mod column;
mod connect_type;
mod converters;
mod default;

pub use self::column::{older_type_of, types_of};
pub use self::connect_type::ConnectType;
pub use self::converters::{ConnectField, Converter};
pub use self::default::ColumnDefault;
