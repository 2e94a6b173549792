//! Canal's flat messages, which TiCDC also writes as `canal-json`. `data` is a list of rows of one
//! table, in which every value is text.

use super::interface::{Dialect, EventKind};
use super::outline::Outline;
use super::value::Value;
use crate::schema::{Leaf, json};

pub struct Canal;

impl Dialect for Canal {
    fn name(&self) -> &'static str {
        "a message of Canal"
    }

    fn recognizes(&self, value: Outline<'_>) -> bool {
        matches!(value, Outline::Json(_))
            && value.has("isDdl")
            && value.has_text("type")
            && value.has_text("table")
    }

    fn kind(&self, value: &Value<'_>) -> EventKind {
        match value.word("type") {
            Some(b"INSERT" | b"UPDATE" | b"DELETE") => EventKind::Change,
            Some(b"TRUNCATE") => EventKind::Truncate,
            _ => EventKind::Control,
        }
    }

    fn source(&self, value: &Value<'_>, name: &str) -> Option<Leaf> {
        match name {
            "db" => value.member("database"),
            "table" => value.member("table"),
            "ts_ms" => value.member("es"),
            "commit_ts" => json::leaf(value.parts().get("_tidb")?, &["commitTs"]),
            _ => None,
        }
    }

    fn plain_row<'a>(&self, value: &Value<'a>) -> Option<&'a [u8]> {
        let mut rows = json::Cursor::new(value.parts().get("data")?);
        rows.expect(b'[')?;
        let row = rows.value()?;
        let key_names = value.parts().get("pkNames").unwrap_or_default();
        // TiCDC can be set to write only the key of a deleted or a large row.
        let mut has_more = false;
        json::Cursor::new(row).members(|name, cursor| {
            has_more |= !is_listed(name, key_names);
            cursor.value().map(drop)
        })?;
        (has_more && self.kind(value) == EventKind::Change).then_some(row)
    }

    fn has_keys(&self) -> bool {
        false
    }

    fn has_kinds(&self) -> bool {
        false
    }

    fn mixes_tables(&self) -> bool {
        true
    }
}

fn is_listed(name: json::Text<'_>, list: &[u8]) -> bool {
    let mut cursor = json::Cursor::new(list);
    let next = || (cursor.eat(b'[') || cursor.eat(b',')).then(|| cursor.string())?;
    std::iter::from_fn(next).any(|listed| listed.raw() == name.raw())
}
