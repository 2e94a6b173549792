//! The names of an event's source table.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::table::TableName;

/// The names in an event's `source`. A flattened row may have none. The state topic stores them
/// under these fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin<Name = String> {
    /// The connector's `topic.prefix`.
    pub connector: Option<Name>,
    pub db: Option<Name>,
    pub schema: Option<Name>,
    pub table: Option<Name>,
}

impl<Name> Origin<Name> {
    /// `member` gives the text of a member of `source`.
    pub(super) fn read(member: impl Fn(&str) -> Option<Name>) -> Self {
        Self {
            connector: member("name"),
            db: member("db"),
            schema: member("schema"),
            table: member("table"),
        }
    }
}

impl Origin {
    pub fn as_ref(&self) -> Origin<&str> {
        Origin {
            connector: self.connector.as_deref(),
            db: self.db.as_deref(),
            schema: self.schema.as_deref(),
            table: self.table.as_deref(),
        }
    }

    /// `default` gives what the event leaves out.
    pub fn table_name(&self, default: Option<&TableName>, has_schemas: bool) -> Option<TableName> {
        let schema = if has_schemas { &self.schema } else { &self.db };
        Some(TableName {
            schema: schema.clone().or_else(|| Some(default?.schema.clone()))?,
            table: self
                .table
                .clone()
                .or_else(|| Some(default?.table.clone()))?,
        })
    }

    /// Whether Debezium gives the table this topic when nothing routes it. Only SQL Server's topics
    /// have both the database and the schema.
    pub fn has_own_topic(&self, topic: &str) -> bool {
        let Origin {
            connector: Some(connector),
            db,
            schema,
            table: Some(table),
        } = self.as_ref()
        else {
            return false;
        };
        let middle = schema.or(db).unwrap_or_default();
        topic == format!("{connector}.{middle}.{table}") || topic == format!("{connector}.{self}")
    }
}

/// The table's full name in its database server.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Origin {
            db, schema, table, ..
        } = self.as_ref();
        f.write_str(&Vec::from_iter([db, schema, table].into_iter().flatten()).join("."))
    }
}

impl Origin<&str> {
    pub fn to_owned(&self) -> Origin {
        Origin {
            connector: self.connector.map(str::to_owned),
            db: self.db.map(str::to_owned),
            schema: self.schema.map(str::to_owned),
            table: self.table.map(str::to_owned),
        }
    }
}
