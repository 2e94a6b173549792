//! Reads a table of the source or of the replica: all of it, or the rows of some keys.
//!
//! It reads in pages along the primary key where it can, so no statement lasts long, holds old row
//! versions back or keeps a migration waiting. Only the database compares keys.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::{Instant, sleep_until};

use super::error::VerifyError;
use super::hash_cache::HashCache;
use super::key::{Key, KeyPart};
use super::layout::ComparedTable;
use super::row::{ABSENT, Effect, Entry, NULL, Row, UNREADABLE, ValueHash, hash_of};
use crate::cdc::{Codec, Engine, Table};
use crate::database::{Session, TextRow};
use crate::schema::Datum;

const PAGE_ROWS: u32 = 50_000;
const KEYS_IN_QUERY: usize = 500;

/// Keeps to a number of rows a second.
pub struct RateLimit {
    rate: Option<NonZeroU32>,
    next: Instant,
}

impl RateLimit {
    pub fn new(rate: Option<NonZeroU32>) -> Self {
        let next = Instant::now();
        Self { rate, next }
    }

    async fn before_row(&mut self) {
        /// Shorter sleeps are not kept, and a longer pause earns no burst.
        const SLACK: Duration = Duration::from_millis(20);
        let Some(rate) = self.rate else { return };
        let now = Instant::now();
        self.next = (self.next + SLACK).max(now) - SLACK + Duration::from_secs(1) / rate.get();
        if self.next > now + SLACK {
            sleep_until(self.next).await;
        }
    }
}

pub struct Select {
    pub source: Arc<ComparedTable>,
    pub label: String,
    number: u16,
    engine: Engine,
    /// Up to where its conditions begin.
    statement: String,
    /// Each column's number and name in the topic, and its place in the answer.
    columns: Vec<(usize, String, Codec, usize)>,
    pub key: Vec<KeyPart>,
    /// The place in the answer of each part of the key that is a column.
    key_places: Vec<usize>,
    /// The parts of the key, in the order of the index that is paged along.
    paging: Vec<usize>,
    pub range: Vec<String>,
    cache: HashCache,
    /// What stands for a value that cannot be read.
    unreadable: ValueHash,
}

impl Select {
    pub fn of_source(number: u16, source: &Arc<ComparedTable>) -> Self {
        let columns = source.columns.iter();
        let columns = columns.map(|it| (it.number, it.name.clone(), it.codec.clone()));
        let (table, key) = (&source.table, source.key.clone());
        Self {
            unreadable: UNREADABLE,
            ..Self::new((number, source), table, columns.collect(), key)
        }
    }

    /// `table` holds the rows of `source`, or copies of them.
    pub fn new(
        (number, source): (u16, &Arc<ComparedTable>),
        table: &Table,
        columns: Vec<(usize, String, Codec)>,
        key: Vec<KeyPart>,
    ) -> Self {
        let (engine, mut selected) = (table.engine, Vec::new());
        let mut place = |name: &str, codec: &Codec| {
            let expression = codec.select(&engine.quote(name));
            let known = selected.iter().position(|it| *it == expression);
            known.unwrap_or_else(|| {
                selected.push(expression);
                selected.len() - 1
            })
        };
        let columns = Vec::from_iter(columns.into_iter().map(|(number, name, codec)| {
            let at = place(&name, &codec);
            (number, name, codec, at)
        }));
        let key_places = Vec::from_iter(key.iter().map(|part| match part {
            KeyPart::Column(name, codec) => place(name, codec),
            KeyPart::Constant(_) => 0,
        }));
        let pages_by = |column: &String| {
            key.iter().position(|part| {
                matches!(part, KeyPart::Column(name, codec) if name == column && codec.pages_by_literal())
            })
        };
        let paging: Option<Vec<_>> = table.primary_key.iter().map(pages_by).collect();
        // The children of a table that is inherited from have events of their own.
        let only = match engine == Engine::Postgres && !table.is_partitioned {
            true => "ONLY ",
            false => "",
        };
        selected.extend(selected.is_empty().then(|| "1".to_owned()));
        let (selected, name) = (selected.join(", "), engine.quote_table(&table.name));
        Self {
            source: source.clone(),
            label: table.name.to_string(),
            number,
            engine,
            statement: format!("SELECT {selected} FROM {only}{name} AS t"),
            columns,
            key,
            key_places,
            paging: paging.unwrap_or_default(),
            range: Vec::new(),
            cache: HashCache::new(),
            // In a replica it is no copy of any value, and so a difference.
            unreadable: NULL + 1,
        }
    }

    fn key_values(&self, row: &TextRow) -> Result<Vec<Datum>, VerifyError> {
        let value = |(part, at): (&KeyPart, &usize)| match (part, row.get(*at)?) {
            (KeyPart::Constant(value), _) => Ok(value.clone()),
            (_, None) => Ok(Datum::Null),
            (KeyPart::Column(name, codec), Some(text)) => (codec.read_sql(text))
                .map_err(|why| VerifyError::Table(self.label.clone(), format!("`{name}`: {why}"))),
        };
        self.key.iter().zip(&self.key_places).map(value).collect()
    }

    pub fn entry(&self, row: &TextRow) -> Result<Entry, VerifyError> {
        let mut columns = vec![ABSENT; self.source.width()];
        for (number, _, codec, at) in &self.columns {
            let read = |text| {
                let read = || codec.read_sql(text).ok().map(|it| hash_of(&it));
                (self.cache.hash((self.number, *number), text, read)).unwrap_or(self.unreadable)
            };
            columns[*number] = row.get(*at)?.map_or(NULL, read);
        }
        let key = match self.key.is_empty() {
            true => self.source.key_of_values(&std::mem::take(&mut columns)),
            false => Key::of(&self.key_values(row)?),
        };
        let row = Row {
            copies: 1,
            table: self.number,
            columns,
            at: None,
        };
        let effect = Effect::Add;
        Ok(Entry { key, effect, row })
    }

    /// By the source's names.
    pub fn values(&self, row: &TextRow) -> Result<Value, VerifyError> {
        let mut values = Map::new();
        for (number, _, codec, at) in &self.columns {
            let read = |text| match codec.read_sql(text) {
                Ok(value) => value.to_json(),
                Err(_) => String::from_utf8_lossy(text).into(),
            };
            let own = self.source.columns.iter().find(|it| it.number == *number);
            let value = row.get(*at)?.map_or(Value::Null, read);
            values.extend(own.map(|own| (own.name.clone(), value)));
        }
        Ok(values.into())
    }

    async fn query(
        &self,
        (session, limit): (&mut Session, &mut RateLimit),
        (condition, rest): (Option<String>, &str),
        mut each: impl FnMut(TextRow) -> Result<(), VerifyError>,
    ) -> Result<(), VerifyError> {
        let mut query = self.statement.clone();
        for (at, condition) in self.range.iter().chain(&condition).enumerate() {
            query += &format!(" {} ({condition})", if at == 0 { "WHERE" } else { "AND" });
        }
        query += rest;
        let read = session.each_row(&query, async |row| {
            limit.before_row().await;
            each(row)
        });
        read.await.map_err(|error| match error {
            VerifyError::Database(why) => VerifyError::Table(self.label.clone(), why.to_string()),
            other => other,
        })
    }

    /// The quoted name of a part of the key, and the literal of its value in `values`.
    fn term(&self, part: usize, values: &[Datum]) -> Option<(String, String)> {
        match &self.key[part] {
            KeyPart::Column(name, codec) => {
                Some((self.engine.quote(name), codec.literal(values.get(part)?)?))
            }
            KeyPart::Constant(_) => None,
        }
    }

    pub async fn read_all(
        &self,
        (session, limit): (&mut Session, &mut RateLimit),
        mut each: impl FnMut(&TextRow) -> Result<(), VerifyError>,
    ) -> Result<(), VerifyError> {
        if self.paging.is_empty() {
            let whole = self.query((session, limit), (None, ""), |row| each(&row));
            return whole.await;
        }
        let page_rows = limit.rate.map_or(PAGE_ROWS, |it| it.get().min(PAGE_ROWS));
        let names = self.paging.iter().filter_map(|at| match &self.key[*at] {
            KeyPart::Column(name, _) => Some(format!("t.{}", self.engine.quote(name))),
            KeyPart::Constant(_) => None,
        });
        let order = Vec::from_iter(names).join(", ");
        let (rest, mut after) = (format!(" ORDER BY {order} LIMIT {page_rows}"), None);
        loop {
            let (mut rows, mut last) = (0, None);
            let page = self.query((session, limit), (after.clone(), &rest), |row| {
                rows += 1;
                each(last.insert(row))
            });
            page.await?;
            let Some(last) = last.filter(|_| rows == page_rows) else {
                return Ok(());
            };
            let next = self.after(&self.key_values(&last)?);
            if next.is_none() || next == after {
                let why =
                    "a key cannot be written in SQL, so the rows after it cannot be asked for";
                return Err(VerifyError::Table(self.label.clone(), why.into()));
            }
            after = next;
        }
    }

    fn after(&self, last: &[Datum]) -> Option<String> {
        let terms = self.paging.iter().map(|part| self.term(*part, last));
        let terms: Vec<_> = terms.collect::<Option<_>>()?;
        if self.engine == Engine::Postgres {
            let (names, literals): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
            return Some(format!(
                "({}) > ({})",
                names.join(", "),
                literals.join(", ")
            ));
        }
        // MySQL uses no index for a comparison of rows.
        terms.into_iter().rev().fold(None, |rest, (name, literal)| {
            let tied = rest.map(|rest| format!(" OR {name} = {literal} AND ({rest})"));
            Some(format!("{name} > {literal}{}", tied.unwrap_or_default()))
        })
    }

    /// Whether a row of this table could have the key.
    pub fn could_have(&self, values: &[Datum]) -> bool {
        let fits = |(part, value): (&KeyPart, &Datum)| match part {
            KeyPart::Constant(own) => own == value,
            KeyPart::Column(..) => true,
        };
        values.len() == self.key.len() && self.key.iter().zip(values).all(fits)
    }

    /// In parentheses. It may find more rows, such as those of a key in another letter case.
    /// `None` if one of the keys has no literal.
    pub fn condition(&self, keys: &[Vec<Datum>]) -> Option<String> {
        let columns = self
            .key
            .iter()
            .enumerate()
            .filter_map(|(at, part)| match part {
                KeyPart::Column(name, _) => Some((at, self.engine.quote(name))),
                KeyPart::Constant(_) => None,
            });
        let columns = Vec::from_iter(columns);
        let literal = |at, values| Some(self.term(at, values)?.1);
        let has_null = keys.iter().flatten().any(|it| matches!(it, Datum::Null));
        let terms: Option<Vec<_>> = match &columns[..] {
            [] => return None,
            [(at, name)] if !has_null => {
                let list: Option<Vec<_>> = keys.iter().map(|it| literal(*at, it)).collect();
                Some(vec![format!("{name} IN ({})", list?.join(", "))])
            }
            _ => (keys.iter())
                .map(|values| {
                    let terms = columns.iter().map(|(at, name)| match values.get(*at)? {
                        Datum::Null => Some(format!("{name} IS NULL")),
                        _ => Some(format!("{name} = {}", literal(*at, values)?)),
                    });
                    Some(terms.collect::<Option<Vec<_>>>()?.join(" AND "))
                })
                .collect(),
        };
        Some(format!("({})", terms?.join(" OR ")))
    }

    /// Gives the rows of these keys once each, and perhaps others.
    pub async fn read_keys(
        &self,
        (session, limit): (&mut Session, &mut RateLimit),
        keys: impl Iterator<Item = &Key>,
        mut each: impl FnMut(Entry, &TextRow) -> Result<(), VerifyError>,
    ) -> Result<(), VerifyError> {
        let keys = keys.map(|key| (key.hash, key.values()));
        let (hashes, keys): (Vec<_>, Vec<_>) = keys.filter(|it| self.could_have(&it.1)).unzip();
        let conditions = keys.chunks(KEYS_IN_QUERY).map(|keys| self.condition(keys));
        let Some(conditions) = conditions.collect::<Option<Vec<_>>>() else {
            return (self.read_all((session, limit), |row| each(self.entry(row)?, row))).await;
        };
        for (condition, hashes) in conditions.into_iter().zip(hashes.chunks(KEYS_IN_QUERY)) {
            let rows = self.query((session, limit), (Some(condition), ""), |row| {
                let entry = self.entry(&row)?;
                match hashes.contains(&entry.key.hash) {
                    true => each(entry, &row),
                    false => Ok(()),
                }
            });
            rows.await?;
        }
        Ok(())
    }
}
