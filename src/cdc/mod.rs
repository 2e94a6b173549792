//! What the sources of change events write: each one's dialect, an event's table and position, and
//! Debezium's settings and column types.

mod causes;
mod changes;
mod connect_schema;
pub mod dialect;
mod gtids;
mod json_parts;
mod modes;
mod names;
mod origin;
mod properties;
mod row_event;
mod signal;
mod source;
mod source_info;
mod source_time;
mod sql;
mod table;
mod types;

pub use self::causes::Circumstances;
pub use self::changes::{changes, dialect_of, is_control, is_envelope, row, row_or_root, rows_of};
pub use self::connect_schema::{
    ColumnDefault, ConnectField, ConnectType, Converter, older_type_of, types_of,
};
pub use self::gtids::GtidSet;
pub use self::json_parts::JsonParts;
pub use self::modes::{
    BigintUnsignedMode, BinaryMode, DecimalMode, HstoreMode, IntervalMode, Modes, TimeMode,
};
pub use self::names::{adjusted_name, adjusted_names, shadow_name};
pub use self::origin::Origin;
pub use self::properties::{Properties, has_placeholder};
pub use self::row_event::{Content, Fields, Op, RowEvent, delete_of};
pub use self::signal::snapshot_signal;
pub use self::source::{LogEnd, Source, SourceTable};
pub use self::source_info::SourceInfo;
pub use self::source_time::SourceTime;
pub use self::table::{Column, Engine, SqlType, Table, TableName};
pub use self::types::Codec;

/// The default of `topic.heartbeat.prefix`.
pub const HEARTBEAT_PREFIX: &str = "__debezium-heartbeat";
