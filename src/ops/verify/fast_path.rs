//! The quick way from a record to its entry, for a new row that is framed and laid out like the one
//! before it, as nearly all are. It builds no tree, and decodes only the key and the row.
//!
//! It learns from an event that went the general way, and is used only if it gives that event the
//! same entry. Any record that it does not take goes the general way too.

use std::sync::Arc;

use super::error::VerifyError;
use super::hash_cache::HashCache;
use super::key::{Key, KeyPart};
use super::layout::{ComparedTable, Layout};
use super::records::{Decoder, at};
use super::row::{ABSENT, Effect, Entry, Row, hash_of};
use crate::cdc::Origin;
use crate::gate::Side;
use crate::schema::{Member, Schema};
use crate::wire::{HeaderList, OwnedRecord, StoredRecord};

/// What stands around a key's or a value's payload, and the schema that this names.
struct Framed {
    head: Vec<u8>,
    tail: Vec<u8>,
    schema: Arc<Schema>,
}

impl Framed {
    async fn of(
        decoder: &mut Decoder<'_>,
        record: &OwnedRecord,
        side: Side,
    ) -> Result<Option<Self>, VerifyError> {
        let whole = match side {
            Side::Key => record.key.as_deref(),
            Side::Value => record.value.as_deref(),
        };
        let payload = decoder.payload(record, side).await?;
        Ok(payload.zip(whole).map(|(payload, whole)| {
            let (head, tail) = payload.framing(whole);
            Self {
                head: head.to_vec(),
                tail: tail.to_vec(),
                schema: payload.schema,
            }
        }))
    }

    fn root<'a>(&'a self, bytes: Option<&'a [u8]>) -> Option<Member<'a>> {
        let payload = bytes?
            .strip_prefix(&*self.head)?
            .strip_suffix(&*self.tail)?;
        self.schema.root(payload)
    }
}

pub struct FastPath {
    /// They can name the schemas, the table, or a claim check.
    headers: HeaderList,
    key: Framed,
    value: Framed,
    /// The table of a flattened row. An envelope names its own.
    flattened: Option<u16>,
    /// The names of the row's members.
    fields: Vec<Vec<u8>>,
    cache: HashCache,
}

impl FastPath {
    /// `entry` is what the general way made of `record`.
    pub async fn learn(
        decoder: &mut Decoder<'_>,
        layout: &Layout,
        (record, entry): (&StoredRecord, &Entry),
    ) -> Result<Option<Self>, VerifyError> {
        let key = Framed::of(decoder, &record.content, Side::Key).await?;
        let value = Framed::of(decoder, &record.content, Side::Value).await?;
        let learned = key.zip(value).and_then(|(key, value)| {
            let mut fast_path = Self {
                headers: record.content.headers.clone(),
                key,
                value,
                flattened: layout.is_flattened.then_some(entry.row.table),
                fields: Vec::new(),
                cache: HashCache::new(),
            };
            let mut fields = Vec::new();
            // What flattening adds could make the next row a delete, or another table's.
            (fast_path.row(layout, &record.content)?.1).members(|name, _| {
                (!name.starts_with(b"__")).then(|| fields.push(name.to_vec()))
            })?;
            fast_path.fields = fields;
            Some(fast_path)
        });
        Ok(learned.filter(|it| it.entry(layout, record).as_ref() == Some(entry)))
    }

    fn row<'a>(&'a self, layout: &Layout, record: &'a OwnedRecord) -> Option<(u16, Member<'a>)> {
        let root = self.value.root(record.value.as_deref())?;
        if let Some(table) = self.flattened {
            return Some((table, root));
        }
        let (mut row, mut op, mut origin) = (None, None, Origin::default());
        root.members(|name, member| {
            match name {
                b"after" => row = Some(member),
                b"op" => op = member.text()?,
                b"source" => member.members(|name, member| {
                    match name {
                        b"name" => origin.connector = member.text()?,
                        b"db" => origin.db = member.text()?,
                        b"schema" => origin.schema = member.text()?,
                        b"table" => origin.table = member.text()?,
                        _ => {}
                    }
                    Some(())
                })?,
                _ => {}
            }
            Some(())
        })?;
        matches!(op?, "r" | "c" | "u").then_some((layout.table_from(origin)??, row?))
    }

    fn key(&self, (layout, table): (&Layout, &ComparedTable), record: &OwnedRecord) -> Option<Key> {
        let (mut values, mut parts) = (Vec::new(), layout.key.iter().zip(&table.key));
        self.key
            .root(record.key.as_deref())?
            .members(|name, member| {
                let (_, part) = parts.next().filter(|it| it.0.as_bytes() == name)?;
                values.push(match part {
                    KeyPart::Column(_, codec) => codec.read_event(member.decode()?),
                    KeyPart::Constant(_) => member.decode()?,
                });
                Some(())
            })?;
        parts.next().is_none().then(|| Key::of(&values))
    }

    pub fn entry(&self, layout: &Layout, record: &StoredRecord) -> Option<Entry> {
        if record.content.headers != self.headers {
            return None;
        }
        let (number, row) = self.row(layout, &record.content)?;
        let table = layout.table(number);
        let (mut columns, mut fields) = (vec![ABSENT; table.width()], self.fields.iter());
        let mut next = 0;
        row.members(|name, member| {
            fields.next().filter(|it| *it == name)?;
            if (table.columns.get(next)).is_none_or(|it| it.field.as_bytes() != name) {
                match table.by_field.get(str::from_utf8(name).ok()?) {
                    Some(place) => next = *place,
                    None => return Some(()),
                }
            }
            let column = &table.columns[next];
            let read = || Some(hash_of(&column.codec.read_event(member.decode()?)));
            columns[column.number] =
                self.cache
                    .hash((number, column.number), member.bytes, read)?;
            next += 1;
            Some(())
        })?;
        Some(Entry {
            key: (self.key((layout, table), &record.content)).filter(|_| fields.len() == 0)?,
            effect: Effect::Replace,
            row: Row {
                copies: 1,
                table: number,
                columns,
                at: Some(at(record)),
            },
        })
    }
}
