//! The time in an envelope's `source`.

use crate::schema::Leaf;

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
