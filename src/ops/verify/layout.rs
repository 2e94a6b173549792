//! How a topic's events line up with its tables' rows, and what each event does to which key.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

use super::bare_key::BareKey;
use super::key::{Key, KeyPart};
use super::records::{Event, RecordKey};
use super::row::{ABSENT, At, Effect, Entry, Fold, NULL, Row, UNAVAILABLE, ValueHash, hash_of};
use crate::cdc::{Codec, Content, Fields, Op, Origin, RowEvent, Source, Table, TableName};
use crate::schema::Datum;

#[derive(Clone)]
pub struct ComparedColumn {
    /// The same in all tables of the topic that have a column of this name.
    pub number: usize,
    pub name: String,
    /// What events call it.
    pub field: String,
    pub codec: Codec,
    /// What a reader with the newest schema takes for it in an event from before it was added.
    pub default: Option<ValueHash>,
    /// Why events may lack it, if they may.
    pub why_absent: Option<&'static str>,
}

pub struct ComparedTable {
    pub table: Table,
    pub origin: Origin,
    /// Its place among the connectors that were given.
    pub connector: Option<usize>,
    pub columns: Vec<ComparedColumn>,
    pub by_field: HashMap<String, usize>,
    /// One part for each field of the topic's key.
    pub key: Vec<KeyPart>,
    /// Of a partitioned table, those that share rows with it.
    pub relatives: Vec<TableName>,
}

impl ComparedTable {
    /// With its place in the key.
    pub fn key_columns(&self) -> impl Iterator<Item = (usize, &str, &Codec)> {
        let parts = self.key.iter().enumerate();
        parts.filter_map(|(at, part)| match part {
            KeyPart::Column(name, codec) => Some((at, &**name, &**codec)),
            KeyPart::Constant(_) => None,
        })
    }

    /// Each compared column of an event's row, as SQL would give it.
    pub fn values(&self, row: Fields) -> impl Iterator<Item = (&ComparedColumn, Datum)> {
        let mut next = 0;
        row.into_iter().filter_map(move |(field, value)| {
            if self.columns.get(next).is_none_or(|it| it.field != field) {
                next = *self.by_field.get(&field)?;
            }
            let column = &self.columns[next];
            next += 1;
            Some((column, column.codec.read_event(value)))
        })
    }

    pub fn width(&self) -> usize {
        let numbers = self.columns.iter().map(|it| it.number + 1);
        numbers.max().unwrap_or(0)
    }

    fn hashes(&self, row: Fields) -> Vec<ValueHash> {
        let mut hashes = vec![ABSENT; self.width()];
        (self.values(row)).for_each(|(column, value)| hashes[column.number] = hash_of(&value));
        hashes
    }

    /// A row that has no key is known by all its values.
    pub fn key_of_values(&self, hashes: &[ValueHash]) -> Key {
        let mut hash = 0u128;
        for column in &self.columns {
            let value = match hashes.get(column.number) {
                None | Some(&ABSENT) => column.default.unwrap_or(NULL),
                Some(value) => *value,
            };
            if value != NULL {
                let named = [column.number as u64, value].map(u64::to_le_bytes);
                hash = hash.wrapping_add(xxh3_128(named.as_flattened()));
            }
        }
        Key {
            hash,
            packed: Vec::new(),
        }
    }

    fn bare_key(&self, form: BareKey, key: &RecordKey, fields: &[String]) -> Option<Key> {
        let values = form.read(key, fields, &self.key)?;
        self.key_of(|at| values.get(at).cloned())
    }

    fn key_of(&self, mut field: impl FnMut(usize) -> Option<Datum>) -> Option<Key> {
        let value = |(at, part): (usize, &KeyPart)| match part {
            KeyPart::Column(_, codec) => Some(codec.read_event(field(at)?)),
            KeyPart::Constant(own) => field(at).or_else(|| Some(own.clone())),
        };
        let values: Option<Vec<_>> = self.key.iter().enumerate().map(value).collect();
        Some(Key::of(&values?))
    }
}

#[derive(Default)]
pub struct Layout {
    /// The fields of the topic's key. With none, rows are compared as a multiset.
    pub key: Vec<String>,
    /// How keys that name no fields are read, if the newest event has one that is its row's.
    bare_key: Option<BareKey>,
    pub column_names: Vec<String>,
    pub tables: Vec<Arc<ComparedTable>>,
    /// Every origin that events have named, with its table if that is compared.
    pub origins: HashMap<Origin, Option<u16>>,
    pub is_flattened: bool,
    pub has_partitioned_table: bool,
    /// Each table's last truncate.
    truncates: HashMap<Origin, (At, Source)>,
}

/// An event whose effect on the table is unknown.
pub struct Unplaced(pub &'static str);

impl Layout {
    pub fn table(&self, number: u16) -> &ComparedTable {
        &self.tables[usize::from(number)]
    }

    /// `None` if the origin has not been looked up, and `Some(None)` if its table is not compared.
    pub fn table_of(&self, event: &RowEvent) -> Option<Option<u16>> {
        self.table_from(event.origin())
    }

    pub fn table_from(&self, origin: Origin<&str>) -> Option<Option<u16>> {
        let mut first = self.tables.iter().take(4);
        match first.position(|it| it.origin.as_ref() == origin) {
            Some(number) => Some(Some(number as u16)),
            None => self.origins.get(&origin.to_owned()).copied(),
        }
    }

    pub fn truncated(&self) -> impl Iterator<Item = &Origin> {
        self.truncates.keys()
    }

    pub fn note_truncate(&mut self, event: &RowEvent, at: At) {
        let (origin, truncate) = (event.origin().to_owned(), (at, event.source()));
        if (self.truncates.get(&origin)).is_none_or(|known| is_before(known, &truncate)) {
            self.truncates.insert(origin, truncate);
        }
    }

    fn is_truncated(&self, event: &RowEvent, at: At) -> bool {
        !self.truncates.is_empty()
            && (self.truncates.get(&event.origin().to_owned()))
                .is_some_and(|truncate| is_before(&(at, event.source()), truncate))
    }

    /// Whether the key has the fields that the topic's keys have now.
    pub fn is_current(&self, key: &Key) -> bool {
        key.values().len() == self.key.len()
    }

    pub fn show(&self, key: &Key) -> Value {
        match &key.values()[..] {
            [] => Value::Null,
            [Datum::Json(whole), ..] if !self.is_current(key) => {
                serde_json::from_str(whole).unwrap_or_default()
            }
            values => {
                let values = values.iter().map(Datum::to_json);
                Value::Object(self.key.iter().cloned().zip(values).collect())
            }
        }
    }

    /// By the record's key where that has fields, and otherwise by its row.
    pub fn key_of(&self, table: u16, key: RecordKey, row: Option<&Fields>) -> Option<Key> {
        let table = self.tables.get(usize::from(table))?;
        let place = |fields: &Fields, at: usize| fields.iter().position(|it| it.0 == self.key[at]);
        match (key, row) {
            (RecordKey::Typed(Datum::Struct(mut fields)), _) => {
                let count = self.key.len();
                if fields.len() == count && (0..count).all(|at| place(&fields, at).is_some()) {
                    return table.key_of(|at| Some(fields.swap_remove(place(&fields, at)?).1));
                }
                // One value more than any key of today has.
                let mut values = vec![Datum::Null; count + 1];
                values[0] = Datum::Struct(fields);
                Some(Key::of(&values))
            }
            (_, Some(row)) => table.key_of(|at| Some(row[place(row, at)?].1.clone())),
            (key, None) => table.bare_key(self.bare_key?, &key, &self.key),
        }
    }

    /// From an event of the first table.
    pub fn learn_bare_key(&mut self, key: &RecordKey, row: &Fields) {
        let Some(own) = self.key_of(0, RecordKey::Null, Some(row)) else {
            return;
        };
        self.bare_key = BareKey::ALL.into_iter().find(|form| {
            (self.table(0).bare_key(*form, key, &self.key)).is_some_and(|it| it.hash == own.hash)
        });
    }

    /// Debezium's snapshot reads a partitioned table and its partitions, so a topic can name both.
    /// A row that was read through both counts once.
    pub fn fold(&self, fold: &mut Fold, effect: Effect, row: Row) {
        let holds = |a, b| (self.table(a).relatives).contains(&self.table(b).table.name);
        let is_read_twice = row.at.is_none() && self.has_partitioned_table && {
            let Row { copies, table, .. } = fold.row();
            copies > 0 && table != row.table && (holds(table, row.table) || holds(row.table, table))
        };
        if !is_read_twice {
            fold.apply(effect, row);
        }
    }

    /// Adds the event's entries to `out`. A truncate has none. Once it has been noted, the events
    /// before it no longer add rows.
    pub fn entries(&self, event: Event, out: &mut Vec<Entry>) -> Result<(), Unplaced> {
        let Event { at, key, .. } = event;
        let mut put = |key, effect, copies, table, columns| {
            let at = Some(at);
            let row = Row {
                copies,
                table,
                columns,
                at,
            };
            out.push(Entry { key, effect, row });
        };
        let event = match event.content {
            Content::Row(event) if event.op != Op::Truncate => event,
            Content::Row(_) | Content::Control => return Ok(()),
            Content::Tombstone if self.tables.is_empty() => return Ok(()),
            Content::Tombstone => {
                match self.key_of(0, key, None).filter(|_| !self.key.is_empty()) {
                    Some(key) => put(key, Effect::Replace, 0, 0, Vec::new()),
                    // Otherwise a delete came just before it.
                    None if self.is_flattened => return Err(Unplaced("deletes that name no row")),
                    None => {}
                }
                return Ok(());
            }
            Content::Unknown => {
                let key = self.key_of(0, key, None).filter(|_| !self.key.is_empty());
                let key = key.ok_or(Unplaced("records that cannot be read"))?;
                let columns = vec![UNAVAILABLE; self.column_names.len()];
                put(key, Effect::Unreadable, 1, 0, columns);
                return Ok(());
            }
        };
        let number = self.table_of(&event).flatten();
        let Some(number) = number.filter(|_| !self.is_truncated(&event, at)) else {
            // The row is not one of those compared, but has taken its key.
            let key = self.key_of(0, key, None).filter(|_| !self.key.is_empty());
            key.into_iter()
                .for_each(|key| put(key, Effect::Replace, 0, 0, Vec::new()));
            return Ok(());
        };
        let table = self.table(number);
        if self.key.is_empty() {
            if matches!(event.op, Op::Update | Op::Delete) && event.before.is_none() {
                return Err(Unplaced("changes that have no key and no `before`"));
            }
            let before = event.before.map(|row| table.hashes(row));
            let mut after = event.after.map(|row| table.hashes(row));
            for (new, old) in after.iter_mut().flatten().zip(before.iter().flatten()) {
                *new = if *new == UNAVAILABLE { *old } else { *new };
            }
            for (copies, hashes) in [(-1, before), (1, after)] {
                let key = hashes.map(|it| table.key_of_values(&it));
                (key.into_iter()).for_each(|key| put(key, Effect::Add, copies, number, Vec::new()));
            }
            return Ok(());
        }
        // While a table had no key, an update could change what is its key now.
        if matches!(key, RecordKey::Null)
            && event.after.is_some()
            && event.before.is_some()
            && let Some(old) = self.key_of(number, RecordKey::Null, event.before.as_ref())
        {
            put(old, Effect::Replace, 0, number, Vec::new());
        }
        let key = self.key_of(number, key, event.row());
        let key = key.ok_or(Unplaced("events that lack a column of the key"))?;
        match event.after {
            Some(row) => put(key, Effect::Replace, 1, number, table.hashes(row)),
            None => put(key, Effect::Replace, 0, number, Vec::new()),
        }
        Ok(())
    }
}

/// A truncate has no key, so it reaches one partition and speaks for all.
pub fn is_before((at, source): &(At, Source), (other_at, other): &(At, Source)) -> bool {
    let by_offset = at.place.offset.cmp(&other_at.place.offset);
    match at.partition == other_at.partition {
        true => by_offset,
        false => (source.order(other).filter(|it| it.is_ne()))
            .unwrap_or(at.timestamp.cmp(&other_at.timestamp)),
    }
    .is_lt()
}
