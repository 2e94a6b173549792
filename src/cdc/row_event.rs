//! What a decoded value says of a row, be it an envelope or what `ExtractNewRecordState` left of
//! one, and the event that deletes that row.

use super::dialect::source_member_of;
use super::origin::Origin;
use super::source::Source;
use crate::schema::Datum;
use crate::wire::Headers;

/// A row's columns by name.
pub type Fields = Vec<(String, Datum)>;

/// The members of `source` that flattening can keep, as `__table` or `__source_table`.
const KEPT: [&str; 8] = [
    "name", "db", "schema", "table", "lsn", "gtid", "file", "pos",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Read,
    Create,
    Update,
    Delete,
    Truncate,
}

impl Op {
    fn parse(text: &str) -> Option<Self> {
        Some(match text {
            "r" => Self::Read,
            "c" => Self::Create,
            "u" => Self::Update,
            "d" => Self::Delete,
            "t" => Self::Truncate,
            _ => return None,
        })
    }
}

#[derive(Debug)]
pub enum Content {
    Row(RowEvent),
    /// A null value, or the `null` that flattening writes for a delete.
    Tombstone,
    /// A heartbeat, a transaction's marker, a schema change or a logical message.
    Control,
    Unknown,
}

#[derive(Debug)]
pub struct RowEvent {
    /// A flattened row that does not say counts as created.
    pub op: Op,
    pub before: Option<Fields>,
    pub after: Option<Fields>,
    pub is_flattened: bool,
    source: Datum,
}

fn text<'d>(datum: &'d Datum, name: &str) -> Option<&'d str> {
    match datum.field(name)? {
        Datum::Text(text) => Some(text),
        _ => None,
    }
}

fn is_envelope(value: &Datum) -> bool {
    text(value, "op").is_some() && matches!(value.field("source"), Some(Datum::Struct(_)))
}

/// Debezium's own messages are known by their members, since plain JSON has no schema to name them.
fn is_control(value: &Datum) -> bool {
    let has = |names: &[&str]| names.iter().all(|name| value.field(name).is_some());
    has(&["status", "event_count", "data_collections"])
        || has(&["source", "ddl", "databaseName"])
        || has(&["ts_ms"]) && matches!(value, Datum::Struct(fields) if fields.len() == 1)
}

impl Content {
    pub fn of(value: Datum, headers: Headers<'_>) -> Self {
        match value {
            Datum::Null => Self::Tombstone,
            _ if is_envelope(&value) => Self::of_envelope(value).unwrap_or(Self::Control),
            _ if is_control(&value) => Self::Control,
            _ => Self::of_flattened(value, headers).unwrap_or(Self::Unknown),
        }
    }

    fn of_envelope(value: Datum) -> Option<Self> {
        let mut event = RowEvent {
            op: Op::parse(text(&value, "op")?)?,
            before: None,
            after: None,
            is_flattened: false,
            source: Datum::Null,
        };
        let Datum::Struct(members) = value else {
            return None;
        };
        for (name, member) in members {
            match (&*name, member) {
                ("before", Datum::Struct(row)) => event.before = Some(row),
                ("after", Datum::Struct(row)) => event.after = Some(row),
                ("source", source) => event.source = source,
                _ => {}
            }
        }
        Some(Self::Row(event))
    }

    fn of_flattened(value: Datum, headers: Headers<'_>) -> Option<Self> {
        let Datum::Struct(row) = value else {
            return None;
        };
        let mut added = Vec::new();
        let mut add = |name: &str, value: &dyn Fn() -> Datum| {
            let name = source_member_of(name).unwrap_or_default();
            if KEPT.contains(&name) || name == "op" || name == "deleted" {
                added.push((name.to_owned(), value()));
            }
        };
        for (name, value) in headers.iter() {
            if let Some(value) = value {
                let text = || Datum::Text(String::from_utf8_lossy(value).into());
                add(str::from_utf8(name).unwrap_or_default(), &text);
            }
        }
        for (name, value) in &row {
            add(name, &|| value.clone());
        }
        let source = Datum::Struct(added);
        let is_deleted = text(&source, "deleted") == Some("true")
            || matches!(source.field("deleted"), Some(Datum::Boolean(true)));
        let op = match is_deleted {
            true => Op::Delete,
            false => text(&source, "op")
                .and_then(Op::parse)
                .unwrap_or(Op::Create),
        };
        let (before, after) = match op {
            Op::Delete => (Some(row), None),
            _ => (None, Some(row)),
        };
        Some(Self::Row(RowEvent {
            op,
            before,
            after,
            is_flattened: true,
            source,
        }))
    }
}

impl RowEvent {
    pub fn origin(&self) -> Origin<&str> {
        Origin::read(|name| text(&self.source, name))
    }

    pub fn source(&self) -> Source {
        Source::of_members(self.op == Op::Truncate, &self.source)
    }

    /// The row as it is, or as it was when it was deleted.
    pub fn row(&self) -> Option<&Fields> {
        self.after.as_ref().or(self.before.as_ref())
    }
}

/// Turns a row's last event into its delete. `source` keeps its position, so that a sink which goes
/// by that takes any later event of the row for newer. `None` where a delete is only a tombstone.
pub fn delete_of(last: Datum, now_ms: i64) -> Option<Datum> {
    let is_envelope = is_envelope(&last);
    let row = last.field("after").cloned().unwrap_or(Datum::Null);
    let is_rewritten = last.field("__deleted").is_some();
    let Datum::Struct(mut members) = last else {
        return None;
    };
    for (name, member) in &mut members {
        *member = match (is_envelope, &**name, &*member) {
            (true, "before", _) => row.clone(),
            (true, "after" | "transaction", _) => Datum::Null,
            (true, "op", _) | (false, "__op", _) => Datum::Text("d".into()),
            (true, "ts_ms", Datum::Integer(_)) => Datum::Integer(now_ms.into()),
            (true, "ts_us", Datum::Integer(_)) => Datum::Integer(i128::from(now_ms) * 1_000),
            (true, "ts_ns", Datum::Integer(_)) => Datum::Integer(i128::from(now_ms) * 1_000_000),
            (false, "__deleted", Datum::Boolean(_)) => Datum::Boolean(true),
            (false, "__deleted", _) => Datum::Text("true".into()),
            _ => continue,
        };
    }
    (is_envelope || is_rewritten).then_some(Datum::Struct(members))
}
