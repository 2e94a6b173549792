//! The source tables, and the events that Debezium makes of their changes.

use bytes::Bytes;

use super::script::{Change, Ddl, Index, Server, Setup};
use crate::clock::now_ms;
use crate::wire::{HeaderList, OwnedRecord};

/// A header that holds the event's place in [`Database::events`].
const NUMBER_HEADER: &str = "event";
const SPARE_COLUMNS: u8 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum IdType {
    #[default]
    Int32,
    Int64,
    Text,
}

/// What DDL has made of a table.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shape {
    dropped: u8,
    added: u8,
    id: IdType,
    id_has_default: bool,
    key_has_region: bool,
}

impl Shape {
    fn after(mut self, ddl: Ddl) -> Self {
        match ddl {
            Ddl::DropColumn => self.dropped = SPARE_COLUMNS.min(self.dropped + 1),
            Ddl::AddColumn => self.added += 1,
            Ddl::WidenKey => self.id = IdType::Int64,
            Ddl::KeyToText => self.id = IdType::Text,
            Ddl::ToggleKeyDefault => self.id_has_default ^= true,
            Ddl::AddColumnToKey => self.key_has_region = true,
        }
        self
    }

    /// The column `id`, and a value of it.
    fn id(self, id: u8) -> (String, String) {
        let (kind, quote) = match self.id {
            IdType::Int32 => ("int32", ""),
            IdType::Int64 => ("int64", ""),
            IdType::Text => ("string", "\""),
        };
        let default = match self.id_has_default {
            true => format!(r#","default":{quote}0{quote}"#),
            false => String::new(),
        };
        let field = format!(r#"{{"type":"{kind}"{default},"field":"id"}}"#);
        (field, format!(r#""id":{quote}{id}{quote}"#))
    }

    pub fn column_changes(self) -> (u8, u8) {
        (self.dropped, self.added)
    }

    fn optional_columns(self) -> impl Iterator<Item = String> {
        let spare = (self.dropped..SPARE_COLUMNS).map(|number| format!("spare{number}"));
        spare.chain((0..self.added).map(|number| format!("added{number}")))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub shard: usize,
    pub id: u8,
    /// No two rows of a shard have the same.
    pub email: u8,
    /// The number of the event that wrote it.
    pub version: usize,
}

impl Row {
    pub fn key(self) -> (usize, u8) {
        (self.shard, self.id)
    }
}

impl std::fmt::Debug for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (shard, email) = (self.shard, char::from(b'a' + self.email));
        write!(f, "{shard}/{}={email}#{}", self.id, self.version)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Snapshot(Row),
    Insert(Row),
    Update(Row, Row),
    Delete(Row),
    Tombstone(Row),
    Truncate(usize),
    /// Broken JSON from another producer, which is no part of the table.
    Garbage,
}

impl Op {
    pub fn row(self) -> Option<Row> {
        match self {
            Self::Snapshot(row) | Self::Insert(row) | Self::Update(_, row) => Some(row),
            Self::Delete(row) | Self::Tombstone(row) => Some(row),
            Self::Truncate(_) | Self::Garbage => None,
        }
    }
}

pub struct Event {
    pub op: Op,
    pub shape: Shape,
    pub record: OwnedRecord,
}

pub fn number_of(record: &OwnedRecord) -> usize {
    let number = record.headers.view().last(NUMBER_HEADER).unwrap();
    str::from_utf8(number).unwrap().parse().unwrap()
}

/// The server's log.
struct Log {
    server_id: u8,
    file: u8,
    position: u64,
    transactions: u64,
    clock_behind_ms: i64,
    last_commit_ms: i64,
}

pub struct Database {
    setup: Setup,
    pub rows: Vec<Row>,
    /// Each shard's shapes, of which the last is its present one.
    shapes: Vec<Vec<Shape>>,
    log: Log,
    pub events: Vec<Event>,
}

impl Database {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            rows: Vec::new(),
            shapes: vec![vec![Shape::default()]; setup.shards],
            log: Log {
                server_id: 1,
                file: 7,
                position: 7000,
                transactions: 0,
                clock_behind_ms: 0,
                last_commit_ms: 0,
            },
            events: Vec::new(),
        }
    }

    fn take(&mut self, key: (usize, u8)) -> Option<Row> {
        let at = self.rows.iter().position(|row| row.key() == key)?;
        Some(self.rows.remove(at))
    }

    /// Does nothing where the table would refuse the change, or has no such row.
    pub fn apply(&mut self, change: Change) {
        let version = self.events.len();
        self.log.transactions += 1;
        self.log.position += 100;
        match change {
            Change::Write { shard, id, email } => {
                let before = self.take((shard, id));
                let mut others = self.rows.iter().filter(|row| row.shard == shard);
                let is_taken = others.any(|row| row.email == email);
                let row = Row {
                    shard,
                    id,
                    email: if is_taken { 10 + id } else { email },
                    version,
                };
                self.rows.push(row);
                self.emit(before.map_or(Op::Insert(row), |before| Op::Update(before, row)));
            }
            Change::Delete { shard, id } => drop(self.delete((shard, id))),
            Change::NewId { shard, id, to } => {
                let is_free = self.rows.iter().all(|row| row.key() != (shard, to));
                if let Some(old) = is_free.then(|| self.delete((shard, id))).flatten() {
                    let row = Row {
                        shard,
                        id: to,
                        email: if old.email < 10 { old.email } else { 10 + to },
                        version: self.events.len(),
                    };
                    self.rows.push(row);
                    self.emit(Op::Insert(row));
                }
            }
            Change::Truncate { shard } => {
                self.rows.retain(|row| row.shard != shard);
                self.emit(Op::Truncate(shard));
            }
            Change::Alter { shard, ddl } => {
                for (at, shapes) in self.shapes.iter_mut().enumerate() {
                    if shard.is_none_or(|shard| shard == at) {
                        shapes.push(shapes[shapes.len() - 1].after(ddl));
                    }
                }
            }
            Change::RollBack => {
                for shapes in &mut self.shapes {
                    shapes.truncate(shapes.len().max(2) - 1);
                }
            }
            // The replica's log has lower numbers than the one before.
            Change::FailOver { clock_behind_ms } => {
                let log = &mut self.log;
                (log.server_id, log.file) = (log.server_id + 1, log.file.div_ceil(3));
                (log.position, log.transactions) = (log.position / 8, 0);
                log.clock_behind_ms += clock_behind_ms;
                log.last_commit_ms -= clock_behind_ms;
            }
            Change::Garbage => self.emit(Op::Garbage),
        }
    }

    fn delete(&mut self, key: (usize, u8)) -> Option<Row> {
        let row = self.take(key)?;
        self.emit(Op::Delete(row));
        self.emit(Op::Tombstone(row));
        Some(row)
    }

    pub fn snapshot(&mut self) {
        self.log.position += 100;
        for row in self.rows.clone() {
            self.emit(Op::Snapshot(row));
        }
    }

    fn emit(&mut self, op: Op) {
        let log = &mut self.log;
        log.last_commit_ms = (now_ms() - log.clock_behind_ms).max(log.last_commit_ms + 1);
        let shard = match op {
            Op::Truncate(shard) => shard,
            _ => op.row().map_or(0, |row| row.shard),
        };
        let shape = *self.shapes[shard].last().unwrap();
        let mut headers = HeaderList::default();
        headers.push_text(NUMBER_HEADER, self.events.len());
        let key = match op {
            _ if self.setup.index == Index::None => None,
            Op::Garbage => Some("\"garbage\"".into()),
            _ => op.row().map(|row| self.key(row, shape)),
        };
        let record = OwnedRecord {
            timestamp: now_ms(),
            key,
            value: self.value(op, shard, shape),
            headers,
        };
        self.events.push(Event { op, shape, record });
    }

    /// As Connect's JsonConverter writes it.
    fn converted(&self, name: &str, fields: impl FnOnce() -> String, payload: &str) -> Bytes {
        if !self.setup.has_schemas {
            return format!("{{{payload}}}").into();
        }
        let schema = format!(
            r#"{{"type":"struct","fields":[{}],"name":"{name}"}}"#,
            fields()
        );
        format!(r#"{{"schema":{schema},"payload":{{{payload}}}}}"#).into()
    }

    fn key(&self, row: Row, shape: Shape) -> Bytes {
        let (mut fields, mut payload) = shape.id(row.id);
        if shape.key_has_region {
            fields += r#",{"type":"string","field":"region"}"#;
            payload += r#","region":"eu""#;
        }
        if self.setup.shards > 1 {
            fields += r#",{"type":"string","field":"__dbz__physicalTableIdentifier"}"#;
            payload += &format!(r#","__dbz__physicalTableIdentifier":"db{}.t""#, row.shard);
        }
        self.converted("t.Key", || fields, &payload)
    }

    fn value(&self, op: Op, shard: usize, shape: Shape) -> Option<Bytes> {
        let (code, before, after) = match op {
            Op::Snapshot(row) => ('r', None, Some(row)),
            Op::Insert(row) => ('c', None, Some(row)),
            Op::Update(before, after) => ('u', Some(before), Some(after)),
            Op::Delete(row) => ('d', Some(row), None),
            Op::Truncate(_) => ('t', None, None),
            Op::Tombstone(_) => return None,
            Op::Garbage => return Some("{".into()),
        };
        let [before, after] = [before, after].map(|row| {
            let Some(Row { id, email, .. }) = row else {
                return "null".to_owned();
            };
            let (id, version) = (shape.id(id).1, row.map_or(0, |row| row.version));
            let optional = shape.optional_columns().map(|it| format!(r#","{it}":0"#));
            let optional: String = optional.collect();
            format!(r#"{{{id},"region":"eu","email":{email},"version":{version}{optional}}}"#)
        });
        let (source_fields, source) = self.source(shard);
        let fields = || {
            let field = |name| format!(r#",{{"type":"int8","optional":true,"field":"{name}"}}"#);
            let row = format!(
                r#"{{"type":"struct","fields":[{},{}{}],"optional":true,"name":"t.Value","field":"#,
                shape.id(0).0,
                r#"{"type":"string","field":"region"},{"type":"int8","field":"email"},{"type":"int32","field":"version"}"#,
                shape.optional_columns().map(field).collect::<String>()
            );
            let source =
                format!(r#"{{"type":"struct","fields":[{source_fields}],"field":"source"}}"#);
            format!(r#"{row}"before"}},{row}"after"}},{source},{{"type":"string","field":"op"}}"#)
        };
        let payload =
            format!(r#""before":{before},"after":{after},"source":{source},"op":"{code}""#);
        Some(self.converted("t.Envelope", fields, &payload))
    }

    /// The fields of `source`, and its value.
    fn source(&self, shard: usize) -> (String, String) {
        let Log {
            server_id,
            file,
            position,
            transactions,
            last_commit_ms,
            ..
        } = self.log;
        let text = |name, value: &str| (name, "string", format!("\"{value}\""));
        let number = |name, value: u64| (name, "int64", value.to_string());
        let mut fields = vec![
            text("name", "shop"),
            number("ts_ms", last_commit_ms as u64),
            text("db", &format!("db{shard}")),
            text("table", "t"),
        ];
        match self.setup.server {
            Server::Postgres => fields.extend([
                text("connector", "postgresql"),
                text("schema", "public"),
                number("lsn", position),
            ]),
            Server::MySql | Server::MySqlWithGtids => fields.extend([
                text("connector", "mysql"),
                number("server_id", server_id.into()),
                text("file", &format!("binlog.{file:06}")),
                number("pos", position),
            ]),
        }
        if self.setup.server == Server::MySqlWithGtids {
            let server = uuid::Uuid::from_u128(server_id.into());
            fields.push(text("gtid", &format!("{server}:{transactions}")));
        }
        let (schema, values): (Vec<_>, Vec<_>) = (fields.iter())
            .map(|(name, kind, value)| {
                let field = format!(r#"{{"type":"{kind}","field":"{name}"}}"#);
                (field, format!(r#""{name}":{value}"#))
            })
            .unzip();
        (schema.join(","), format!("{{{}}}", values.join(",")))
    }
}
