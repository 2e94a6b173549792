//! Maxwell's JSON. The row is in `data`, and by default all tables share one topic.

use super::interface::{Dialect, EventKind};
use super::outline::Outline;
use super::value::Value;
use crate::schema::Leaf;

const ROW_TYPES: [&[u8]; 4] = [
    b"\"insert\"",
    b"\"update\"",
    b"\"delete\"",
    b"\"bootstrap-insert\"",
];

pub struct Maxwell;

impl Dialect for Maxwell {
    fn name(&self) -> &'static str {
        "an event of Maxwell"
    }

    /// Its other messages have no row, and pass as any JSON does.
    fn recognizes(&self, value: Outline<'_>) -> bool {
        let Outline::Json(parts) = value else {
            return false;
        };
        (value.has_text("database") && value.has_text("table"))
            && (value.has("ts") && value.has_object("data"))
            && parts.get("type").is_some_and(|it| ROW_TYPES.contains(&it))
    }

    fn kind(&self, value: &Value<'_>) -> EventKind {
        match value.word("type") {
            Some(b"bootstrap-insert") => EventKind::Snapshot,
            _ => EventKind::Change,
        }
    }

    fn source(&self, value: &Value<'_>, name: &str) -> Option<Leaf> {
        match (name, value.member(member_of(name))) {
            ("connector", _) => Some(Leaf::Text("maxwell".into())),
            ("db" | "table" | "server_id", member) => member,
            ("ts_ms", Some(Leaf::Integer(seconds))) => seconds.checked_mul(1000).map(Leaf::Integer),
            ("file" | "pos", Some(Leaf::Text(position))) => {
                let (file, offset) = position.rsplit_once(':')?;
                Some(Leaf::Text(
                    if name == "file" { file } else { offset }.into(),
                ))
            }
            _ => None,
        }
    }

    fn plain_row<'a>(&self, value: &Value<'a>) -> Option<&'a [u8]> {
        value.parts().get("data")
    }

    /// A JSON column is written as it is, so it can be of any kind.
    fn has_kinds(&self) -> bool {
        false
    }

    fn mixes_tables(&self) -> bool {
        true
    }
}

fn member_of(source: &str) -> &str {
    match source {
        "db" => "database",
        "ts_ms" => "ts",
        "file" | "pos" => "position",
        same => same,
    }
}
