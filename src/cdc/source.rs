//! Which source table an event belongs to, and its source position: where it stands in the
//! database's log.
//!
//! Two positions compare only within one log. Otherwise they are unordered, which callers must
//! handle.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value};

use super::gtids::{self, GtidSet};
use crate::schema::{Datum, Leaf};

/// Stands for a name, so that the source of each of a million events can be kept.
type NameHash = u64;

fn hash(name: impl Hash) -> NameHash {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

/// One connector's table. Shards, partitions and routers put several on one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceTable(NameHash);

/// What an event's `source` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source {
    pub table: SourceTable,
    pub is_truncate: bool,
    /// By the database's clock.
    pub time_us: Option<i64>,
    connector: NameHash,
    position: Option<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Position {
    /// PostgreSQL's. Locks make it order the changes of one row, and a truncate with all changes of
    /// its table. No event names the server or the timeline.
    Lsn(i64),
    Binlog(Binlog),
    /// TiDB's, which orders the transactions of a whole cluster.
    CommitTs(i64),
}

/// MySQL's and MariaDB's.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Binlog {
    /// A snapshot's rows name none.
    server: Option<i64>,
    gtid: Option<Numbered>,
    gtid_source: NameHash,
    file: Numbered,
    pos: i64,
    row: i64,
}

/// A series, and a number in it.
type Numbered = (NameHash, u64);

/// All that a server's log held at one moment.
#[derive(Clone, Debug)]
pub enum LogEnd {
    Lsn(i64),
    Gtids(GtidSet),
}

impl Source {
    /// Reads a decoded value. `None` for anything but a Debezium envelope.
    pub fn of(event: &Value) -> Option<Self> {
        let op = event.get("op")?.as_str()?;
        Some(Self::of_object(
            op == "t",
            event.get("source")?.as_object()?,
        ))
    }

    pub(super) fn of_object(is_truncate: bool, source: &Map<String, Value>) -> Self {
        Self::read(is_truncate, |name| match source.get(name)? {
            Value::String(text) => Some(Leaf::Text(text.clone())),
            other => other.as_i64().map(Leaf::Integer),
        })
    }

    /// As `of`, for the typed members of `source`.
    pub(super) fn of_members(is_truncate: bool, source: &Datum) -> Self {
        Self::read(is_truncate, |name| match source.field(name)? {
            Datum::Text(text) => Some(Leaf::Text(text.clone())),
            Datum::Integer(number) => (*number).try_into().ok().map(Leaf::Integer),
            _ => None,
        })
    }

    /// `member` gives the members of `source`.
    pub(super) fn read(is_truncate: bool, member: impl Fn(&str) -> Option<Leaf>) -> Self {
        let text = |name: &str| match member(name)? {
            Leaf::Text(text) => Some(text),
            Leaf::Integer(_) => None,
        };
        let number = |name: &str| match member(name)? {
            Leaf::Integer(number) => Some(number),
            // Protobuf's JSON form has 64-bit numbers as strings.
            Leaf::Text(text) => text.parse().ok(),
        };
        let binlog = || {
            let transaction = text("gtid");
            Some(Position::Binlog(Binlog {
                server: number("server_id").filter(|id| *id != 0),
                gtid: transaction.as_deref().and_then(gtid),
                gtid_source: hash(gtids::source_of(transaction.as_deref().unwrap_or_default())),
                file: numbered(&text("file")?, '.')?,
                pos: number("pos")?,
                row: number("row").unwrap_or(0),
            }))
        };
        let table = text("table").or_else(|| text("collection"));
        let names = [text("name"), text("db"), text("schema"), table];
        let names = names.map(Option::unwrap_or_default);
        let commit = || number("commit_ts").map(Position::CommitTs);
        Self {
            table: SourceTable(hash(&names)),
            is_truncate,
            time_us: number("ts_us").or_else(|| number("ts_ms")?.checked_mul(1000)),
            connector: hash(&names[0]),
            position: number("lsn")
                .map(Position::Lsn)
                .or_else(commit)
                .or_else(binlog),
        }
    }

    pub fn has_position(&self) -> bool {
        self.position.is_some()
    }

    /// Whether it has a position or a time.
    pub fn has_order(&self) -> bool {
        self.has_position() || self.time_us.is_some()
    }

    /// Whether the log held this event by then. `None` if its position does not tell.
    pub fn is_within(&self, end: &LogEnd) -> Option<bool> {
        match (self.position?, end) {
            (Position::Lsn(lsn), LogEnd::Lsn(end)) => Some(lsn < *end),
            (Position::Binlog(binlog), LogEnd::Gtids(set)) => {
                Some(set.has(|source| hash(source) == binlog.gtid_source, binlog.gtid?.1))
            }
            _ => None,
        }
    }

    /// Which of two events came first, or `None` if their positions are not of one log.
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        let by_position = self.order_by_position(other)?;
        // A restored or promoted server can number its log anew under the old name. Only its clock
        // shows that, by running against the positions. A GTID names its server.
        let is_doubted = by_position.is_ne()
            && self.order_by_clock(other) == Some(by_position.reverse())
            && !(self.has_gtid() && other.has_gtid());
        (!is_doubted).then_some(by_position)
    }

    /// As `order`, if the log was never numbered anew.
    pub fn order_by_position(&self, other: &Self) -> Option<Ordering> {
        if self.connector != other.connector {
            return None;
        }
        match (self.position?, other.position?) {
            (Position::Lsn(ours), Position::Lsn(theirs))
            | (Position::CommitTs(ours), Position::CommitTs(theirs)) => Some(ours.cmp(&theirs)),
            (Position::Binlog(ours), Position::Binlog(theirs)) => {
                if (ours.server.zip(theirs.server)).is_some_and(|(ours, theirs)| ours != theirs) {
                    return None;
                }
                let by_file = ours.order_in_files(&theirs);
                let Some((our_gtid, their_gtid)) = ours.gtid.zip(theirs.gtid) else {
                    return by_file;
                };
                let within = by_file.filter(|_| ours.file == theirs.file);
                let by_gtid = order_in_series(our_gtid, their_gtid)?;
                Some(by_gtid.then(within.unwrap_or(Ordering::Equal)))
            }
            _ => None,
        }
    }

    fn has_gtid(&self) -> bool {
        matches!(self.position, Some(Position::Binlog(it)) if it.gtid.is_some())
    }

    /// `source.ts_ms`.
    pub fn time_ms(&self) -> Option<i64> {
        self.time_us.map(|us| us.div_euclid(1000))
    }

    /// This proves nothing: clocks are set back, and those of two servers differ.
    pub fn order_by_clock(&self, other: &Self) -> Option<Ordering> {
        Some(self.time_us?.cmp(&other.time_us?))
    }
}

impl Binlog {
    fn order_in_files(&self, other: &Self) -> Option<Ordering> {
        let by_file = order_in_series(self.file, other.file)?;
        Some(by_file.then((self.pos, self.row).cmp(&(other.pos, other.row))))
    }
}

fn order_in_series(ours: Numbered, theirs: Numbered) -> Option<Ordering> {
    (ours.0 == theirs.0).then(|| ours.1.cmp(&theirs.1))
}

fn numbered(text: &str, separator: char) -> Option<Numbered> {
    let (series, number) = text.rsplit_once(separator)?;
    Some((hash(series), number.parse().ok()?))
}

/// MySQL's `server:number`, or MariaDB's `domain-server-number`.
fn gtid(text: &str) -> Option<Numbered> {
    numbered(text, if text.contains(':') { ':' } else { '-' })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cdc::{JsonParts, dialect};

    fn source(source: &Value) -> Source {
        let event = json!({"op": "u", "source": source});
        let decoded = Source::of(&event);
        for written in [json!({"schema": {}, "payload": event}), event] {
            let text = format!("{written:#}");
            let parts = JsonParts::of(text.as_bytes()).unwrap();
            assert_eq!(dialect::source_in_json(parts), decoded);
        }
        decoded.unwrap()
    }

    fn binlog(server: i64, gtid: Option<&str>, file: &str, pos: i64, ts_ms: i64) -> Value {
        json!({"server_id": server, "gtid": gtid, "file": file, "pos": pos, "ts_ms": ts_ms})
    }

    #[test]
    fn positions_of_one_log_are_ordered() {
        for (early, late) in [
            (
                json!({"lsn": 9, "ts_ms": 1}),
                json!({"lsn": 10, "ts_ms": 1}),
            ),
            (json!({"lsn": "9"}), json!({"lsn": "10"})),
            (
                binlog(1, None, "b.999999", 900, 1),
                binlog(1, None, "b.1000000", 4, 2),
            ),
            (
                binlog(0, None, "b.7", 4, 1),
                binlog(1, Some("a:9"), "b.7", 900, 2),
            ),
            // A replica has the same transactions in other files, and a clock may be set back.
            (
                binlog(1, Some("a:9"), "b.7", 4, 2),
                binlog(1, Some("a:10"), "r.2", 4, 1),
            ),
            (
                binlog(1, Some("0-1-9"), "b.7", 4, 2),
                binlog(1, Some("0-1-10"), "b.2", 4, 1),
            ),
            (
                binlog(1, Some("a:9"), "b.7", 4, 1),
                binlog(1, Some("a:9"), "b.7", 5, 1),
            ),
        ] {
            let (first, second) = (source(&early), source(&late));
            assert_eq!(first.order(&second), Some(Ordering::Less), "{early}");
            assert_eq!(second.order(&first), Some(Ordering::Greater), "{early}");
        }
    }

    #[test]
    fn positions_of_two_logs_are_unordered_whatever_the_clocks_say() {
        for (one, other) in [
            (
                binlog(1, Some("a:9"), "b.7", 4, 1),
                binlog(2, Some("c:2"), "b.2", 4, 2),
            ),
            (
                binlog(1, Some("a:1"), "b.1", 4, 1),
                binlog(1, Some("c:2"), "b.2", 4, 2),
            ),
            // The primaries of one replication group take their numbers in blocks.
            (
                binlog(1, Some("a:1"), "b.1", 4, 1),
                binlog(2, Some("a:2"), "b.2", 4, 2),
            ),
            (binlog(1, None, "b.1", 4, 1), binlog(2, None, "b.2", 4, 2)),
            (binlog(1, None, "b.1", 4, 1), binlog(1, None, "r.2", 4, 2)),
            (binlog(1, None, "b.7", 4, 1), binlog(1, None, "b.1", 4, 2)),
            (
                json!({"lsn": 900, "ts_ms": 1}),
                json!({"lsn": 9, "ts_us": 1001}),
            ),
            (
                json!({"lsn": 1, "name": "east"}),
                json!({"lsn": 2, "name": "west"}),
            ),
            (
                json!({"lsn": null, "ts_ms": 1}),
                json!({"lsn": 1, "ts_ms": 2}),
            ),
        ] {
            let (first, second) = (source(&one), source(&other));
            assert_eq!(
                (first.order(&second), second.order(&first)),
                (None, None),
                "{one}"
            );
        }
    }

    #[test]
    fn a_log_holds_the_gtids_of_its_set_and_no_others() {
        let holds = |set, gtid| {
            source(&binlog(1, Some(gtid), "b.1", 4, 1))
                .is_within(&LogEnd::Gtids(GtidSet::parse(set)?))
        };
        let set = "a-a:1-5:7,\nb-b:3:tag:8-9";
        for gtid in ["a-a:1", "a-a:5", "a-a:7", "b-b:3", "b-b:tag:9"] {
            assert_eq!(holds(set, gtid), Some(true), "{gtid}");
        }
        for gtid in ["a-a:6", "a-a:8", "b-b:9", "b-b:tag:3", "c-c:1"] {
            assert_eq!(holds(set, gtid), Some(false), "{gtid}");
        }
        assert_eq!(holds("0-1-9,0-2-4", "0-1-9"), Some(true));
        assert_eq!(holds("0-1-9,0-2-4", "0-2-10"), Some(false));
    }

    #[test]
    fn a_table_is_named_by_its_connector_database_and_schema_too() {
        let orders = json!({"name": "east", "db": "shop", "schema": "public", "table": "orders"});
        for part in ["name", "db", "schema", "table"] {
            let mut other = orders.clone();
            other[part] = "other".into();
            assert_ne!(source(&other).table, source(&orders).table, "{part}");
        }
        let mut later = orders.clone();
        (later["lsn"], later["version"]) = (7.into(), "4.0".into());
        assert_eq!(source(&later).table, source(&orders).table);
        assert_eq!(Source::of(&json!({"op": "u", "source": "web"})), None);
    }
}
