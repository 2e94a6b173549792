//! Finds a sink's tables, and the columns in them that hold the source's.

use super::error::VerifyError;
use super::key::KeyPart;
use super::layout::{ComparedTable, Layout};
use super::options::Verify;
use super::report::{Remark, Report};
use super::select::Select;
use crate::cdc::{Codec, Column, Engine, Modes, Table, TableName};
use crate::database::Session;

/// What sinks call a table when nobody tells them otherwise.
const USUAL_NAMES: [&str; 3] = ["{schema}.{table}", "{table}", "{topic}"];

/// Empty unless every table's copy can be read, since rows would otherwise seem to be missing.
pub async fn selects(
    (options, topic): (&Verify, &str),
    layout: &Layout,
    session: &mut Session,
    report: &mut Report,
) -> Result<Vec<Select>, VerifyError> {
    let own_schema = match session.engine() {
        Engine::Postgres => (session
            .texts("SELECT current_schema()")
            .await?
            .concat()
            .pop())
        .flatten(),
        Engine::Mysql => session.position().await?.database,
    };
    let templates = (options.replica_table.as_deref()).map_or(USUAL_NAMES.to_vec(), |it| vec![it]);
    let mut copies: Vec<(Table, Vec<u16>)> = Vec::new();
    'tables: for (number, source) in layout.tables.iter().enumerate() {
        let names = templates.iter();
        let names =
            names.filter_map(|it| name(it, &source.table.name, topic, own_schema.as_deref()));
        let mut names = Vec::from_iter(names);
        names.dedup();
        for name in &names {
            let known = copies.iter_mut().find(|it| it.0.name == *name);
            if let Some((_, sources)) = known {
                sources.push(number as u16);
                continue 'tables;
            }
            if let Some(table) = session.table(name).await? {
                copies.push((table, vec![number as u16]));
                continue 'tables;
            }
        }
        let tried = Vec::from_iter(names.iter().map(ToString::to_string)).join(", ");
        let reason = format!("the replica has none of {tried}; name its copy with --replica-table");
        (report.not_compared).push(Remark::of_table(&source.table.name, reason));
        return Ok(Vec::new());
    }
    let mut selects = Vec::new();
    for (copy, sources) in copies {
        match select(&copy, &sources, layout, report) {
            Ok(select) => selects.push(select),
            Err(why) => {
                let reason = format!("in the replica, {why}");
                (report.not_compared).push(Remark::of_table(&copy.name, reason));
                return Ok(Vec::new());
            }
        }
    }
    Ok(selects)
}

fn name(
    template: &str,
    source: &TableName,
    topic: &str,
    schema: Option<&str>,
) -> Option<TableName> {
    let fill = |part: &str| {
        (part.replace("{topic}", &topic.replace('.', "_")))
            .replace("{schema}", &source.schema)
            .replace("{table}", &source.table)
    };
    Some(match template.split_once('.') {
        Some((schema, table)) => TableName {
            schema: fill(schema),
            table: fill(table),
        },
        None => TableName {
            schema: schema?.to_owned(),
            table: fill(template),
        },
    })
}

/// A sink that does not quote names has them in another case.
fn column<'t>(copy: &'t Table, name: &str) -> Result<&'t Column, String> {
    let mut columns = copy.columns.iter();
    (copy.column(name))
        .or_else(|| columns.find(|it| it.name.eq_ignore_ascii_case(name)))
        .ok_or_else(|| format!("there is no column `{name}`"))
}

fn select(
    copy: &Table,
    sources: &[u16],
    layout: &Layout,
    report: &mut Report,
) -> Result<Select, String> {
    if copy.hides_rows {
        return Err("row-level security hides rows from this role".into());
    }
    let read_like = |name: &str, source: &Codec| {
        let column = column(copy, name)?;
        let codec = Codec::of_replica(copy.engine, column, source)?;
        Ok::<_, String>((column.name.clone(), codec))
    };
    // Of shards that differ, the one with the most columns.
    let widest = sources.iter().max_by_key(|it| layout.table(**it).width());
    let number = widest.copied().unwrap_or_default();
    let source: &ComparedTable = layout.table(number);
    let mut key = Vec::new();
    for (field, part) in layout.key.iter().zip(&source.key) {
        let (name, codec) = match part {
            KeyPart::Column(name, codec) => read_like(name, codec)?,
            KeyPart::Constant(_) if sources.len() == 1 && column(copy, field).is_err() => {
                key.push(part.clone());
                continue;
            }
            KeyPart::Constant(_) => {
                let (column, modes) = (column(copy, field)?, Modes::assumed(copy.engine));
                let codec = Codec::new(copy.engine, column, &modes, None)?;
                (column.name.clone(), codec)
            }
        };
        key.push(KeyPart::Column(name, codec.into()));
    }
    let mut columns = Vec::new();
    for compared in &source.columns {
        match read_like(&compared.name, &compared.codec) {
            Ok((name, codec)) => columns.push((compared.number, name, codec)),
            Err(why) if key.is_empty() => return Err(why),
            Err(why) => {
                let reason = format!("in the replica, {why}");
                (report.not_compared).push(Remark::of_column(&copy.name, &compared.name, reason));
            }
        }
    }
    let source = (number, &layout.tables[usize::from(number)]);
    Ok(Select::new(source, copy, columns, key))
}
