//! Describes tables from the database's own catalog, with no right but `SELECT`.

pub mod mysql;
mod postgres;

use super::{DatabaseError, Session};
use crate::cdc::{Engine, Table, TableName};

impl Session {
    /// `None` if there is no such table. MySQL also hides a table, or a column, on which the user
    /// has no right at all.
    pub async fn table(&mut self, name: &TableName) -> Result<Option<Table>, DatabaseError> {
        match self.engine() {
            Engine::Postgres => postgres::table(self, name).await,
            Engine::Mysql => mysql::table(self, name).await,
        }
    }

    /// The users' tables, in order. In MySQL they are those of the URL's database, if it names one.
    pub async fn tables(&mut self) -> Result<Vec<TableName>, DatabaseError> {
        let query = match self.engine() {
            Engine::Postgres => postgres::TABLES,
            Engine::Mysql => mysql::TABLES,
        };
        let rows = self.catalog_rows(query).await?.into_iter();
        let mut names: Vec<_> = rows
            .map(|[schema, table]| TableName { schema, table })
            .collect();
        names.sort();
        Ok(names)
    }

    /// The tables that share rows with this one: in PostgreSQL, its partitions and those that it is
    /// a partition of.
    pub async fn partition_relatives(
        &mut self,
        name: &TableName,
    ) -> Result<Vec<TableName>, DatabaseError> {
        let engine @ Engine::Postgres = self.engine() else {
            return Ok(Vec::new());
        };
        let own = format!(
            "({})::text::regclass",
            engine.text_literal(&engine.quote_table(name))
        );
        let query = format!(
            "SELECT nspname, relname FROM pg_class JOIN pg_namespace space ON space.oid = relnamespace
             WHERE pg_class.oid IN (SELECT relid FROM pg_partition_tree({own})
                                    UNION SELECT pg_partition_ancestors({own}))"
        );
        let rows = self.catalog_rows(&query).await?.into_iter();
        Ok(rows
            .map(|[schema, table]| TableName { schema, table })
            .collect())
    }

    /// The first `N` values of each row, with empty text for a null.
    async fn catalog_rows<const N: usize>(
        &mut self,
        query: &str,
    ) -> Result<Vec<[String; N]>, DatabaseError> {
        let rows = self.texts(query).await?.into_iter().map(Vec::into_iter);
        let fixed = rows.map(|mut row| [(); N].map(|()| row.next().flatten().unwrap_or_default()));
        Ok(fixed.collect())
    }
}
