//! Decides which of a table's columns can be compared, what events call them, and which make the key.

use super::key::KeyPart;
use super::layout::{ComparedColumn, Layout};
use super::options::Verify;
use super::row::hash_of;
use super::samples::Sample;
use crate::cdc::{Codec, Column, Engine, Modes, Table, adjusted_names};
use crate::ops::connectors::Connector;
use crate::schema::{ColumnRules, Datum};

/// Why a table or a column is not compared.
pub enum Refusal {
    Excluded(String),
    NotCompared(String),
}

impl<T: Into<String>> From<T> for Refusal {
    fn from(reason: T) -> Self {
        Self::NotCompared(reason.into())
    }
}

pub fn column_of_field<'t>(table: &'t Table, field: &str) -> Option<&'t Column> {
    let is_adjusted = |it: &&Column| adjusted_names(&it.name).iter().any(|name| name == field);
    (table.column(field)).or_else(|| table.columns.iter().find(is_adjusted))
}

/// What is known of one table's columns.
pub struct Columns<'a> {
    pub options: &'a Verify,
    pub table: &'a Table,
    pub connector: Option<&'a Connector>,
    pub modes: Modes,
    pub newest: Option<&'a Sample>,
    pub rules: &'a ColumnRules,
}

impl Columns<'_> {
    /// What events may call a column: its own names first, and then those that it had before.
    pub fn field_names(&self, column: &str) -> Vec<String> {
        let own = adjusted_names(column);
        let leads_to_it = |old: &&String| {
            let mut names = self.rules.names_of(old);
            let now = names.find(|it| column_of_field(self.table, it).is_some());
            now.is_some_and(|now| now != *old && own.iter().any(|it| it == now))
        };
        let earlier = Vec::from_iter(self.rules.renamed.keys().filter(leads_to_it).cloned());
        own.into_iter().chain(earlier).collect()
    }

    pub fn key_fields(&self) -> Vec<String> {
        match self.newest.map(|it| it.key.as_deref()) {
            Some(None) => Vec::new(),
            Some(Some(fields @ [_, ..])) => fields.iter().map(|it| it.0.clone()).collect(),
            _ => {
                let own_name = |name: String| {
                    let mut columns = self.table.columns.iter();
                    let found = columns.find(|it| it.name.eq_ignore_ascii_case(&name));
                    found.map_or(name, |it| it.name.clone())
                };
                let chosen = (self.connector).and_then(|it| it.key_columns(&self.table.name));
                let chosen = chosen.unwrap_or_else(|| self.table.event_key().to_vec());
                chosen.into_iter().map(own_name).collect()
            }
        }
    }

    fn codec(&self, column: &Column, field: &str) -> Result<Codec, String> {
        let altering =
            (self.connector).and_then(|it| it.alters_column(&self.table.name, &column.name));
        if let Some(setting) = altering {
            return Err(format!("the connector alters it, by {setting}"));
        }
        let field = self.newest.and_then(|it| it.type_of(field));
        Codec::new(self.table.engine, column, &self.modes, field)
    }

    pub fn key_part(&self, field: &str, own: Option<&Sample>) -> Result<KeyPart, Refusal> {
        if let Some(column) = column_of_field(self.table, field) {
            let codec = self.codec(column, field);
            let codec = codec.map_err(|why| format!("of its key `{field}`, {why}"))?;
            return Ok(KeyPart::Column(column.name.clone(), codec.into()));
        }
        let in_key = own.and_then(|it| it.key.as_ref()?.iter().find(|it| it.0 == field));
        match in_key.filter(|_| !own.is_some_and(|it| it.has(field))) {
            Some((_, shard @ Datum::Text(_))) => Ok(KeyPart::Constant(shard.clone())),
            _ => Err(format!("the topic's key has `{field}`, which is none of its columns").into()),
        }
    }

    pub fn compare(&self, column: &Column, layout: &mut Layout) -> Result<ComparedColumn, Refusal> {
        let (table, name) = (&self.table.name, &column.name);
        if self.options.excludes_column(table, name) {
            return Err(Refusal::Excluded("by --exclude-column".into()));
        }
        if (self.connector).is_some_and(|it| it.omits_column(table, name)) {
            return Err(Refusal::Excluded("by the connector's settings".into()));
        }
        let is_own = |field: &String| field == name || self.table.column(field).is_none();
        let mut fields = self.field_names(name).into_iter().filter(is_own);
        let in_newest = fields.find(|field| self.newest.is_some_and(|it| it.has(field)));
        let why_absent = match &in_newest {
            _ if column.is_generated && self.table.engine == Engine::Postgres => {
                Some("it is generated, and PostgreSQL leaves it out of streamed events")
            }
            None if self.newest.is_some() => Some(
                "the topic's events lack it: it is newer than they are, or the connector or a \
                 transform leaves it out",
            ),
            _ => None,
        };
        if let Some(why) = why_absent.filter(|_| layout.key.is_empty()) {
            return Err(why.into());
        }
        let field = in_newest.unwrap_or_else(|| name.clone());
        let codec = self.codec(column, &field)?;
        let default = match self.newest {
            Some(newest) if newest.has_schema() => newest.default_of(&field),
            _ => None,
        };
        let known = layout.column_names.iter().position(|it| it == name);
        Ok(ComparedColumn {
            number: known.unwrap_or_else(|| {
                layout.column_names.push(name.clone());
                layout.column_names.len() - 1
            }),
            name: name.clone(),
            default: default.map(|it| hash_of(&codec.read_event(it))),
            field,
            codec,
            why_absent,
        })
    }
}
