//! A table from `information_schema`, in MySQL 8 and later, and in MariaDB.

use crate::cdc::{Column, Engine, SqlType, Table, TableName};
use crate::database::{DatabaseError, Session};

pub const TABLES: &str = "
    SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES
    WHERE TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')
      AND (TABLE_SCHEMA = DATABASE() OR DATABASE() IS NULL
           AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema'))";

pub async fn table(
    session: &mut Session,
    name: &TableName,
) -> Result<Option<Table>, DatabaseError> {
    let [schema, table] = [&name.schema, &name.table].map(|it| Engine::Mysql.text_literal(it));
    let this_table = format!("TABLE_SCHEMA = {schema} AND TABLE_NAME = {table}");
    let query = format!(
        "SELECT NULLIF(TABLE_ROWS, 0), CREATE_OPTIONS, VERSION() FROM information_schema.TABLES
         WHERE {this_table} AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')"
    );
    let found = session.catalog_rows(&query).await?;
    let Some([estimate, options, version]) = found.into_iter().next() else {
        return Ok(None);
    };
    let is_mariadb = version.contains("MariaDB");
    let query = format!(
        "SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, IS_NULLABLE, EXTRA,
                COLUMN_DEFAULT IS NOT NULL, COLUMN_DEFAULT
         FROM information_schema.COLUMNS WHERE {this_table} ORDER BY ORDINAL_POSITION"
    );
    let columns = session.catalog_rows(&query).await?.into_iter();
    let columns = columns.map(|row| column(row, is_mariadb)).collect();
    let indexes = unique_indexes(session, name).await?;
    let first_index = |is_primary| {
        let mut wanted = indexes.iter();
        let index = wanted.find(|(name, _)| (name == "PRIMARY") == is_primary);
        index.map(|(_, names)| names.clone()).unwrap_or_default()
    };
    Ok(Some(Table {
        is_mariadb,
        primary_key: first_index(true),
        unique_index: first_index(false),
        is_partitioned: options.contains("partitioned"),
        estimated_rows: estimate.parse().ok(),
        ..Table::new(Engine::Mysql, name.clone(), columns)
    }))
}

/// Each one's name and columns. Only `SHOW` keeps the order of `SHOW CREATE TABLE`, from which
/// Debezium takes the first.
async fn unique_indexes(
    session: &mut Session,
    name: &TableName,
) -> Result<Vec<(String, Vec<String>)>, DatabaseError> {
    let query = format!("SHOW INDEX FROM {}", Engine::Mysql.quote_table(name));
    let mut indexes: Vec<(String, Vec<String>)> = Vec::new();
    for [_, non_unique, index, _, column] in session.catalog_rows(&query).await? {
        match indexes.last_mut() {
            _ if non_unique != "0" => {}
            Some((last, columns)) if *last == index => columns.push(column),
            _ => indexes.push((index, vec![column])),
        }
    }
    // A part that is an expression names no column.
    indexes.retain(|(_, columns)| !columns.iter().any(String::is_empty));
    Ok(indexes)
}

pub fn column(row: [String; 7], is_mariadb: bool) -> Column {
    let [name, type_name, declared, nullable, rest @ ..] = row;
    let [extra, has_default, default] = rest;
    let sql_type = sql_type(&type_name, declared);
    // MariaDB gives an expression, and MySQL a literal's bare value.
    let default = match default {
        _ if has_default != "1" => None,
        text if is_mariadb && text == "NULL" => None,
        text if is_mariadb && text.starts_with('\'') => literals(&text).first().map(|it| quote(it)),
        text if is_mariadb || extra.contains("DEFAULT_GENERATED") => Some(text),
        text if sql_type.name == "bit" => Some(text),
        text if sql_type.name.ends_with("binary") && text.starts_with("0x") => Some(text),
        text => Some(quote(&text)),
    };
    Column {
        name,
        sql_type,
        is_nullable: nullable == "YES",
        default,
        is_generated: extra.contains(" GENERATED"),
    }
}

fn sql_type(name: &str, declared: String) -> SqlType {
    let name = name.to_lowercase();
    let (_, arguments) = declared.split_once('(').unwrap_or_default();
    let (arguments, _) = arguments.rsplit_once(')').unwrap_or_default();
    let (first, second) = arguments.split_once(',').unwrap_or((arguments, ""));
    let mut sql_type = SqlType::default();
    match name.as_str() {
        "enum" | "set" => sql_type.labels = literals(arguments),
        "time" | "datetime" | "timestamp" => sql_type.scale = first.parse().ok().or(Some(0)),
        _ => {
            (sql_type.length, sql_type.scale) = (first.parse().ok(), second.parse().ok());
            sql_type.is_unsigned = declared.contains(" unsigned");
        }
    }
    SqlType {
        name,
        declared,
        ..sql_type
    }
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The values of the quoted literals in `text`, as the server escapes them.
fn literals(text: &str) -> Vec<String> {
    let (mut values, mut open) = (Vec::new(), None::<String>);
    let mut chars = text.chars().peekable();
    while let Some(next) = chars.next() {
        match (&mut open, next) {
            (None, '\'') => open = Some(String::new()),
            (None, _) => {}
            (Some(value), '\'') if chars.next_if_eq(&'\'').is_some() => value.push('\''),
            (Some(_), '\'') => values.extend(open.take()),
            (Some(value), '\\') => value.extend(chars.next().map(|escaped| match escaped {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                other => other,
            })),
            (Some(value), other) => value.push(other),
        }
    }
    values
}
