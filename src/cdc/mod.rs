//! What the sources of change events write: each one's dialect, an event's table and position, and
//! Debezium's settings and column types.

mod causes;
mod changes;
mod connect_schema;
pub mod dialect;
mod gtids;
mod json_parts;
mod modes;
mod origin;
mod properties;
mod row_event;
mod signal;
mod source;
mod source_info;
mod sql;
mod table;
mod types;

pub use self::causes::Circumstances;
pub use self::changes::{changes, dialect_of, is_control, is_envelope, row, rows_of};
pub use self::connect_schema::{
    ColumnDefault, ConnectField, ConnectType, Converter, older_type_of, types_of,
};
pub use self::gtids::GtidSet;
pub use self::json_parts::JsonParts;
pub use self::modes::{
    BigintUnsignedMode, BinaryMode, DecimalMode, HstoreMode, IntervalMode, Modes, TimeMode,
};
pub use self::origin::Origin;
pub use self::properties::Properties;
pub use self::row_event::{Content, Fields, Op, RowEvent, delete_of};
pub use self::signal::snapshot_signal;
pub use self::source::{LogEnd, Source, SourceTable};
pub use self::source_info::SourceInfo;
pub use self::table::{Column, Engine, SqlType, Table, TableName, adjusted_name, shadow_name};
pub use self::types::Codec;
use crate::schema::Leaf;

/// The default of `topic.heartbeat.prefix`.
pub const HEARTBEAT_PREFIX: &str = "__debezium-heartbeat";

/// When an envelope's event happened, for measuring lag.
#[derive(Copy, Clone, Default, PartialEq, Debug)]
pub struct SourceTime {
    /// `source.ts_ms`: when the database made the change.
    pub source_ts_ms: Option<i64>,
    pub is_snapshot: bool,
}

impl SourceTime {
    /// Reads a valid payload. Anything but an envelope has the default time.
    pub fn read(leaf: impl Fn(&[&str]) -> Option<Leaf>) -> Self {
        let Some(Leaf::Text(op)) = leaf(&["op"]) else {
            return Self::default();
        };
        let source_ts_ms = match leaf(&["source", "ts_ms"]) {
            Some(Leaf::Integer(ms)) => Some(ms),
            _ => None,
        };
        Self {
            source_ts_ms,
            is_snapshot: op == "r",
        }
    }

    /// When the database committed the event. A snapshot's rows tell only when it was taken.
    pub fn committed_ms(self) -> Option<i64> {
        self.source_ts_ms.filter(|ms| !self.is_snapshot && *ms > 0)
    }
}
