//! A row with no envelope, as `ExtractNewRecordState` leaves it. What that kept of the envelope is
//! in fields or headers such as `__op`, `__table` and `__source_ts_ms`.

use super::interface::{Columns, Dialect, EventKind};
use super::outline::Outline;
use super::value::Value;
use crate::schema::{Leaf, Rows};

pub const NAME: &str = "a record with no envelope";

/// Debezium puts this on every row event, from 3.2 on.
const CONNECTOR_HEADER: &str = "__debezium.context.connectorName";
/// Any of these shows that plain JSON is a table's row.
const MARKS: [&str; 4] = ["__op", "__deleted", "__table", "__source_ts_ms"];

pub struct Flattened;

impl Dialect for Flattened {
    fn name(&self) -> &'static str {
        NAME
    }

    fn recognizes(&self, _: Outline<'_>) -> bool {
        true
    }

    fn columns(&self, _: Outline<'_>) -> Columns {
        Columns::AtTheTop
    }

    fn kind(&self, value: &Value<'_>) -> EventKind {
        EventKind::of_op(added(value, "__op"))
    }

    fn source(&self, value: &Value<'_>, name: &str) -> Option<Leaf> {
        let kept = || {
            let mut spellings = [format!("__source_{name}"), format!("__{name}")].into_iter();
            spellings.find_map(|it| added(value, &it).filter(|_| source_member_of(&it).is_some()))
        };
        match name {
            "table" => value.physical_table.clone().map(Leaf::Text).or_else(kept),
            "connector" => header(value, CONNECTOR_HEADER).or_else(kept),
            _ => kept(),
        }
    }

    fn plain_rows(&self) -> Option<Rows> {
        Some(Rows::AtTheTop)
    }

    fn plain_row<'a>(&self, value: &Value<'a>) -> Option<&'a [u8]> {
        let parts = value.parts();
        let is_marked = MARKS.into_iter().any(|name| {
            value.headers.last(name).is_some()
                || parts.has_added_members && parts.get(name).is_some()
        });
        // Unless a header names another connector, `_id` may be that of a document.
        let may_be_document = parts.get("_id").is_some()
            && (value.headers.last(CONNECTOR_HEADER)).is_none_or(|it| it == b"mongodb");
        (is_marked && !may_be_document && parts.whole.trim_ascii_start().starts_with(b"{"))
            .then_some(parts.whole)
    }
}

/// The member of the envelope's `source` that a field or a header of this name can be. `__ts_ms` is
/// the envelope's own, which tells when the connector read the event.
pub fn source_member_of(added: &str) -> Option<&str> {
    let name = added.strip_prefix("__")?;
    name.strip_prefix("source_")
        .or(Some(name).filter(|name| !name.starts_with("ts_")))
}

fn added(value: &Value<'_>, name: &str) -> Option<Leaf> {
    value.member(name).or_else(|| header(value, name))
}

/// JsonConverter, as the converter of headers, puts text in quotes.
fn header(value: &Value<'_>, name: &str) -> Option<Leaf> {
    let text = str::from_utf8(value.headers.last(name)?).ok()?;
    Some(Leaf::Text(text.trim_matches('"').to_owned()))
}
