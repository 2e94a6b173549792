//! An event's `source` in the form that the state topic keeps.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::origin::Origin;
use super::source::Source;
use crate::schema::Leaf;

/// The members that name a table, and those that give a position or a time.
const MEMBERS: [&str; 12] = [
    "name",
    "db",
    "schema",
    "table",
    "ts_ms",
    "lsn",
    "server_id",
    "gtid",
    "file",
    "pos",
    "row",
    "commit_ts",
];

/// Whatever the dialect, the members have Debezium's names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceInfo(Map<String, Value>);

impl SourceInfo {
    pub(super) fn read(member: impl Fn(&str) -> Option<Leaf>) -> Self {
        let members = MEMBERS.into_iter().filter_map(|name| {
            let value = match member(name)? {
                Leaf::Text(text) => text.into(),
                Leaf::Integer(number) => number.into(),
            };
            Some((name.to_owned(), value))
        });
        Self(members.collect())
    }

    /// Of an event of which only `source.ts_ms` is known.
    pub fn at(ts_ms: i64) -> Self {
        Self(Map::from_iter([("ts_ms".to_owned(), ts_ms.into())]))
    }

    pub fn origin(&self) -> Origin {
        Origin::read(|name| Some(self.0.get(name)?.as_str()?.to_owned()))
    }

    pub fn source(&self) -> Source {
        Source::of_object(false, &self.0)
    }
}
