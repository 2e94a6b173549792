//! A table from `pg_catalog`, in PostgreSQL 12 and later.

use crate::cdc::{Column, Engine, SqlType, Table, TableName};
use crate::database::{DatabaseError, Session};

pub const TABLES: &str = "
    SELECT nspname, relname FROM pg_class JOIN pg_namespace space ON space.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname <> 'information_schema'";

/// A length's modifier counts the four bytes of a value's header too.
const HEADER_BYTES: i32 = 4;

pub async fn table(
    session: &mut Session,
    name: &TableName,
) -> Result<Option<Table>, DatabaseError> {
    let found = session.catalog_rows(&table_query(name)).await?;
    let Some([oid, kind, hides_rows, estimate]) = found.into_iter().next() else {
        return Ok(None);
    };
    let oid = format!("{}::oid", Engine::Postgres.text_literal(&oid));
    let columns = session.catalog_rows(&columns_query(&oid)).await?;
    let columns = columns.into_iter().map(column).collect();
    let indexes: Vec<[_; 2]> = session.catalog_rows(&indexes_query(&oid)).await?;
    let first_index = |is_primary: &str| {
        let index = indexes.iter().find(|[primary, _]| primary == is_primary);
        index.map(|[_, names]| list(names)).unwrap_or_default()
    };
    Ok(Some(Table {
        primary_key: first_index("t"),
        unique_index: first_index("f"),
        is_partitioned: kind == "p",
        hides_rows: hides_rows == "t",
        estimated_rows: estimate.parse().ok(),
        ..Table::new(Engine::Postgres, name.clone(), columns)
    }))
}

/// A table that was never analysed has -1 rows, or none before PostgreSQL 14.
fn table_query(name: &TableName) -> String {
    let [schema, table] = [&name.schema, &name.table].map(|it| Engine::Postgres.text_literal(it));
    format!(
        "SELECT class.oid, relkind, row_security_active(class.oid),
                (SELECT sum(part.reltuples::float8)::bigint FROM pg_class part
                 WHERE part.relkind = 'r' AND part.reltuples > 0 AND part.oid IN
                       (SELECT class.oid UNION SELECT relid FROM pg_partition_tree(class.oid)))
         FROM pg_class class JOIN pg_namespace space ON space.oid = relnamespace
         WHERE nspname = {schema} AND relname = {table} AND relkind IN ('r', 'p')"
    )
}

/// Follows each column's type down through domains and arrays, and keeps the last step.
fn columns_query(oid: &str) -> String {
    format!(
        "WITH RECURSIVE step (number, depth, type, modifier, is_array, is_required) AS (
             SELECT attnum, 0, atttypid, atttypmod, false, attnotnull FROM pg_attribute
             WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped
           UNION ALL
             SELECT number, depth + 1, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                    CASE modifier WHEN -1 THEN typtypmod ELSE modifier END,
                    is_array OR typtype <> 'd', is_required OR (typnotnull AND depth = 0)
             FROM step JOIN pg_type outer_type ON outer_type.oid = type
             WHERE typtype = 'd' OR typinput = 'array_in'::regproc)
         SELECT DISTINCT ON (number)
                attname, CASE typtype WHEN 'e' THEN 'enum' ELSE lower(typname) END,
                format_type(type, modifier) || CASE WHEN is_array THEN '[]' ELSE '' END,
                modifier, is_array, is_required, attgenerated <> '',
                CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, adrelid) END,
                (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum
                 WHERE enumtypid = type),
                (SELECT typtype = 'd' FROM pg_type WHERE oid = atttypid),
                (SELECT count(*) > 1 FROM step inside
                 WHERE inside.number = step.number AND inside.is_array)
         FROM step JOIN pg_type inner_type ON inner_type.oid = type
         JOIN pg_attribute ON attrelid = {oid} AND attnum = number
         LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = number
         ORDER BY number, depth DESC"
    )
}

/// In the order of the JDBC driver, from which Debezium takes the first.
fn indexes_query(oid: &str) -> String {
    format!(
        "SELECT indisprimary,
                (SELECT json_agg(attname ORDER BY place)
                 FROM unnest(indkey::int2[]) WITH ORDINALITY part (number, place)
                 JOIN pg_attribute ON attrelid = indrelid AND attnum = number
                 WHERE place <= indnkeyatts)
         FROM pg_index JOIN pg_class class ON class.oid = indexrelid
         WHERE indrelid = {oid} AND indisunique AND indexprs IS NULL
         ORDER BY indisclustered DESC, relname"
    )
}

fn column(row: [String; 11]) -> Column {
    let [
        name,
        type_name,
        declared,
        modifier,
        is_array,
        is_required,
        rest @ ..,
    ] = row;
    let [is_generated, default, labels, is_domain, has_domain_items] = rest;
    let (length, scale) = length_and_scale(&type_name, modifier.parse().unwrap_or(-1));
    Column {
        name,
        sql_type: SqlType {
            name: type_name,
            declared,
            length: length.and_then(|it| it.try_into().ok()),
            scale,
            is_unsigned: false,
            is_array: is_array == "t",
            is_domain: is_domain == "t",
            has_domain_items: has_domain_items == "t",
            labels: list(&labels),
        },
        is_nullable: is_required != "t",
        default: Some(default).filter(|it| !it.is_empty()),
        is_generated: is_generated == "t",
    }
}

fn length_and_scale(type_name: &str, modifier: i32) -> (Option<i32>, Option<i32>) {
    match type_name {
        _ if modifier < 0 => (None, None),
        "varchar" | "bpchar" => (Some(modifier - HEADER_BYTES), None),
        "bit" | "varbit" | "vector" | "halfvec" | "sparsevec" => (Some(modifier), None),
        "time" | "timetz" | "timestamp" | "timestamptz" => (None, Some(modifier)),
        "interval" => (None, Some(modifier & 0xffff).filter(|it| *it != 0xffff)),
        "numeric" => {
            // The scale is eleven bits with a sign, since PostgreSQL 15 lets it be negative.
            let packed = modifier - HEADER_BYTES;
            (Some(packed >> 16), Some(((packed & 0x7ff) ^ 0x400) - 0x400))
        }
        _ => (None, None),
    }
}

/// What `json_agg` made of some names. Of none it makes a null.
fn list(json: &str) -> Vec<String> {
    serde_json::from_str(json).unwrap_or_default()
}
