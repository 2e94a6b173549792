//! A table as its database describes it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    /// Also MariaDB.
    Mysql,
}

/// Unquoted, as an event's `source` has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableName {
    /// PostgreSQL's schema, or MySQL's database.
    pub schema: String,
    pub table: String,
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub engine: Engine,
    pub name: TableName,
    pub columns: Vec<Column>,
    /// In the key's order. Empty if there is none.
    pub primary_key: Vec<String>,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|it| it.name == name)
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub sql_type: SqlType,
    pub is_nullable: bool,
    /// As the catalog has it: an expression in PostgreSQL, and most often a bare value in MySQL.
    pub default: Option<String>,
    pub is_generated: bool,
}

/// A column's type. For a domain, it is the type under it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SqlType {
    /// In lower case: PostgreSQL's `typname`, such as `int4`, or MySQL's `DATA_TYPE`, such as
    /// `int`. Every enum is `enum`. For an array, this and the rest describe its items.
    pub name: String,
    /// As the database prints it, such as `numeric(10,2)[]` or `tinyint(1) unsigned`.
    pub declared: String,
    /// The declared characters, bytes, bits, or digits of a decimal.
    pub length: Option<u32>,
    /// The declared digits after the point, of a decimal or of a second.
    pub scale: Option<i32>,
    pub is_unsigned: bool,
    pub is_array: bool,
    /// Of an enum or a set, in their order.
    pub labels: Vec<String>,
}
