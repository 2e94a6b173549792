//! Debezium's relational connectors, and whoever copies their envelope, as TiCDC and Flink CDC do.

use super::interface::{Columns, Dialect, EventKind};
use super::outline::Outline;
use super::value::Value;
use crate::schema::{RowCheck, Rows, json};

pub const RELATIONAL: &dyn Dialect = &Relational;

struct Relational;

impl Dialect for Relational {
    fn name(&self) -> &'static str {
        "a Debezium envelope"
    }

    fn recognizes(&self, value: Outline<'_>) -> bool {
        value.has_op_and_source() && value.has("before") && value.has("after")
    }

    fn plain_rows(&self) -> Option<Rows> {
        Some(Rows::InBeforeAndAfter)
    }
}

/// Whether `bytes` are plainly such an envelope in plain JSON, each of whose rows is null or passes
/// the check. One that is not may still be an envelope, written in another way.
pub fn is_envelope_of(bytes: &[u8], row: &RowCheck) -> bool {
    let read = || {
        let mut cursor = json::Cursor::new(bytes);
        for lead_in in [&br#"{"before":"#[..], br#","after":"#] {
            cursor.eat_exactly(lead_in).then_some(())?;
            if !cursor.eat_exactly(b"null") {
                row.walk(&mut cursor)?;
            }
        }
        let (mut has_op, mut has_source) = (false, false);
        while cursor.eat(b',') {
            match (cursor.name()?.plainly_quoted()?, cursor.value()?[0]) {
                (br#""op""#, first) => has_op = first == b'"',
                (br#""source""#, first) => has_source = first == b'{',
                (br#""before""# | br#""after""#, _) => return None,
                _ => {}
            }
        }
        Some(has_op && has_source && cursor.eat(b'}') && cursor.peek().is_none())
    };
    read() == Some(true) && json::utf8(bytes).is_ok()
}

/// Heartbeats, transactions' markers, schema changes and logical messages, and their keys.
pub struct Control;

impl Dialect for Control {
    fn name(&self) -> &'static str {
        "a message of Debezium's own"
    }

    fn recognizes(&self, value: Outline<'_>) -> bool {
        // Cassandra's connector names its tables' keys so.
        let rest = value.name().strip_prefix("io.debezium.connector.");
        rest.is_some_and(|rest| !rest.starts_with("cassandra."))
    }

    fn columns(&self, _: Outline<'_>) -> Columns {
        Columns::Control
    }

    fn kind(&self, _: &Value<'_>) -> EventKind {
        EventKind::Control
    }
}
