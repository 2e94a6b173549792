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
    /// Its catalog shows a `JSON` column as `longtext`.
    pub is_mariadb: bool,
    pub name: TableName,
    pub columns: Vec<Column>,
    /// In the key's order. Empty if there is none.
    pub primary_key: Vec<String>,
    /// The first unique index on plain columns. It may hold nulls, or cover only some rows.
    pub unique_index: Vec<String>,
    /// Its rows are in partitions, which in PostgreSQL are tables too.
    pub is_partitioned: bool,
    /// Row-level security applies to the role that read this.
    pub hides_rows: bool,
    /// From the database's statistics, if it has any.
    pub estimated_rows: Option<u64>,
}

impl Table {
    /// A table with no index, of which nothing else is known.
    pub fn new(engine: Engine, name: TableName, columns: Vec<Column>) -> Self {
        Self {
            engine,
            is_mariadb: false,
            name,
            columns,
            primary_key: Vec::new(),
            unique_index: Vec::new(),
            is_partitioned: false,
            hides_rows: false,
            estimated_rows: None,
        }
    }

    /// The columns of an event's key, unless `message.key.columns` names others. With no primary
    /// key Debezium takes the first unique index, whichever is the table's `REPLICA IDENTITY`.
    pub fn event_key(&self) -> &[String] {
        if self.primary_key.is_empty() {
            &self.unique_index
        } else {
            &self.primary_key
        }
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|it| it.name == name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    pub sql_type: SqlType,
    pub is_nullable: bool,
    /// An SQL expression, such as `'new'::text`, `12.50` or `now()`. A quote in a literal is
    /// doubled, and a backslash stands for itself.
    pub default: Option<String>,
    pub is_generated: bool,
}

#[cfg(any(test, feature = "internals"))]
impl Column {
    /// From a type such as `numeric(10,2)[] not null`. No database lets its sizes be much larger.
    pub fn declared(declared: &str) -> Column {
        let name = declared.split(['(', '[', ' ']).next().unwrap_or_default();
        let sizes = declared.split(['(', ')']).nth(1).unwrap_or_default();
        let mut sizes = sizes
            .split(',')
            .filter_map(|it| it.parse::<i16>().ok().map(|it| it % 1001));
        let length = (!name.contains("time")).then(|| sizes.next()).flatten();
        Column {
            name: "c".into(),
            sql_type: SqlType {
                name: name.into(),
                declared: declared.into(),
                length: length.map(|it| it.unsigned_abs().into()),
                scale: sizes.next().map(i32::from),
                is_unsigned: declared.contains("unsigned"),
                is_array: declared.contains("[]"),
                labels: vec!["it's".into()],
                ..SqlType::default()
            },
            is_nullable: !declared.ends_with("not null"),
            ..Column::default()
        }
    }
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
    pub is_domain: bool,
    /// An array of a domain, which Debezium takes for one of an unknown type.
    pub has_domain_items: bool,
    /// Of an enum or a set, in their order.
    pub labels: Vec<String>,
}
