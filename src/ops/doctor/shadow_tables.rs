//! Judges the tables that gh-ost and pt-online-schema-change fill beside the one that they alter.

use std::collections::BTreeSet;

use super::Severity::Warning;
use super::{Part, Report};
use crate::cdc::{TableName, shadow_name};
use crate::ops::connectors::Connector;
use crate::text::counted;

const ONLY_CAPTURED: &str = "schema.history.internal.store.only.captured.tables.ddl";
const EXCLUDE: &str = ".*[.]_.+_(gho|ghc|ghk|del|new|old)";
/// As in `_orders_20270115080000_del`, from gh-ost's `--timestamp-old-table`.
const TIMESTAMP_DIGITS: usize = 14;

/// The table that `table` stands beside, and whether it is to take that one's place.
fn original(table: &TableName, all: &BTreeSet<TableName>) -> Option<(TableName, bool)> {
    let (stem, ending) = shadow_name(&table.table)?;
    let undated = stem.rsplit_once('_').filter(|(_, time)| {
        time.len() == TIMESTAMP_DIGITS && time.bytes().all(|it| it.is_ascii_digit())
    });
    let named = |name: &str| TableName {
        schema: table.schema.clone(),
        table: name.to_owned(),
    };
    // pt-online-schema-change adds underscores until the name is free.
    let names = [stem, stem.trim_start_matches('_')].into_iter();
    let mut names = names.chain(undated.map(|it| it.0)).map(named);
    let original = match ending {
        "gho" | "ghc" | "ghk" => named(stem),
        // Anyone might end a name so.
        "del" | "new" | "old" => names.find(|it| all.contains(it))?,
        _ => return None,
    };
    Some((original, ["gho", "new"].contains(&ending)))
}

/// `tables` are those that exist. A connector's topics also tell of migrations that are over.
pub fn judge(connector: &Connector, tables: &[TableName], report: &mut Report) {
    let notes = &mut report.on(Part::Mysql, &connector.name);
    let mut unreadable = connector.unreadable_filters().iter();
    if let Some(key) = unreadable.find(|it| it.starts_with("table.") || it.starts_with("database."))
    {
        return notes.unchecked(format_args!("shadow tables, as {key} cannot be read here"));
    }
    if !tables.iter().any(|it| connector.captures(it)) {
        return notes.unchecked("shadow tables, as it captures no table that the user of --mysql sees; name its database there, and grant SELECT on that");
    }
    let topics = connector.active_topics.iter();
    let past = topics.filter_map(|it| connector.table_of_topic(it));
    let all = BTreeSet::from_iter(tables.iter().cloned().chain(past));
    let name = &connector.name;
    for table in &all {
        let Some((original, replaces)) = original(table, &all) else {
            continue;
        };
        let notes = &mut report.on(Part::Mysql, &table.to_string());
        if connector.captures(table) {
            notes.add(
                Warning,
                "shadow-table",
                format!("{name} captures this shadow table of gh-ost or pt-online-schema-change. Each migration then copies rows to a topic of its own, which headgate holds when their columns change."),
                format!("Leave it out of table.include.list, or add {EXCLUDE} to table.exclude.list. Keep {ONLY_CAPTURED}=false."),
            );
        } else if replaces
            && connector.settings.lists(ONLY_CAPTURED, "true")
            && connector.captures(&original)
        {
            notes.add(
                Warning,
                "shadow-table",
                format!("This shadow table is to replace {original}, but {name} keeps no history of it. If it restarts before the swap, it fails on that table afterwards."),
                format!("Set {ONLY_CAPTURED}=false, and then start the migration again."),
            );
        }
    }
    let what = format!(
        "{name}, for shadow tables among {}",
        counted(tables.len(), "table")
    );
    report.checked(Part::Mysql, what);
}
