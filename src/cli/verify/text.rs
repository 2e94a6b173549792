//! A comparison's report, for a person.

use serde_json::Value;

use crate::format::state::verification::VerifyOutcome;
use crate::ops::verify::{Cause, Counts, Difference, Hop, Kind, Remark, Repaired, Report, Total};
use crate::text::counted;

const TABLES_SHOWN: usize = 5;

pub fn lines(report: &Report) -> Vec<String> {
    let outcome = match report.outcome {
        VerifyOutcome::Equal => "equal",
        VerifyOutcome::Different => "DIFFERENT",
        VerifyOutcome::Incomplete => "NOT PROVED EQUAL",
    };
    let range = if report.is_key_range {
        " in the key range"
    } else {
        ""
    };
    let mut lines = vec![format!("{}: {outcome}{range}", report.topic)];
    lines.extend(report.repair.iter().flat_map(repair));
    if !report.tables.is_empty() {
        let (shown, more) = report
            .tables
            .split_at(report.tables.len().min(TABLES_SHOWN));
        let more = (!more.is_empty()).then(|| format!(" and {} more", more.len()));
        lines.push(
            total("table", report.in_table)
                + &format!("  {}{}", shown.join(", "), more.unwrap_or_default()),
        );
        lines.push(total("topic", report.in_topic));
        lines.extend(report.in_replica.map(|it| total("replica", it)));
    }
    for (hop, lead, found) in [
        (
            Hop::TableToTopic,
            "From the table to the topic",
            Some(report.counts),
        ),
        (
            Hop::TopicToReplica,
            "From the topic to the replica",
            report.replica_counts,
        ),
    ] {
        let listed = Vec::from_iter(report.differences.iter().filter(|it| it.hop == hop));
        let Some(found) = found.filter(|it| it.sum() > 0 || !listed.is_empty()) else {
            continue;
        };
        lines.push(format!("  {lead}: {}", counts(found)));
        lines.extend(listed.iter().flat_map(|it| difference(it, report)));
        let counted = listed.iter().filter(|it| it.kind != Kind::Unavailable);
        if let more @ 1.. = found.sum().saturating_sub(counted.map(|it| it.rows).sum()) {
            lines.push(format!("    and {more} more, which a higher --limit lists"));
        }
    }
    if report.unsettled > 0 {
        let rows = counted(report.unsettled, "row");
        lines.push(format!("  {rows} kept changing, and could not be settled:"));
        let keys = report.unsettled_keys.iter();
        lines.extend(keys.map(|it| format!("    unsettled    {}", key(it))));
    }
    for (lead, remarks) in [
        ("Not compared", &report.not_compared),
        ("Excluded", &report.excluded),
        ("Note", &report.notes),
    ] {
        lines.extend(remarks.iter().map(|it| remark(lead, it)));
    }
    lines
}

fn total(place: &str, total: Total) -> String {
    format!(
        "  {place:<8}{:>11} rows  checksum {:016x}",
        total.rows, total.checksum
    )
}

fn counts(
    Counts {
        missing,
        extra,
        different,
    }: Counts,
) -> String {
    format!("{missing} missing, {extra} extra, {different} different")
}

fn key(key: &Value) -> String {
    match key {
        Value::Null => "a row".to_owned(),
        key => key.to_string(),
    }
}

fn difference(found: &Difference, report: &Report) -> Vec<String> {
    let kind = match found.kind {
        Kind::Missing => "missing",
        Kind::Extra => "extra",
        Kind::Different => "different",
        Kind::Unavailable => "unavailable",
    };
    let mut line = format!("    {kind:<13}{}", key(&found.key));
    if found.rows > 1 {
        line += &format!(", {} times", found.rows);
    }
    if report.tables.len() > 1 {
        line += &format!(" of {}", found.table);
    }
    if !found.columns.is_empty() {
        line += &format!(" in {}", found.columns.join(", "));
    }
    line += match found.is_in_replica {
        Some(true) => "; the replica is wrong too",
        Some(false) => "; the replica is right",
        None => "",
    };
    let mut details = Vec::from_iter(found.cause.as_ref().map(cause));
    if let Some(values) = &found.values {
        let replica = report.in_replica.map(|_| ("replica", &values.replica));
        let places = [("table", &values.table), ("topic", &values.topic)].into_iter();
        details.extend(places.chain(replica).map(|(place, row)| match row {
            Value::Null => format!("{place:<8}no such row"),
            row => format!("{place:<8}{row}"),
        }));
    }
    let details = details.into_iter().map(|it| format!("{:17}{it}", ""));
    [line].into_iter().chain(details).collect()
}

fn cause(cause: &Cause) -> String {
    match cause {
        Cause::WaitingLetter { letter, rule, .. } => {
            format!("dead letter {letter} waits, under {rule}")
        }
        Cause::DiscardedLetter { letter } => format!("dead letter {letter} was discarded"),
        Cause::SkippedTruncate => {
            "it is older than every row that is left, as after a truncate that Debezium skipped"
                .into()
        }
        Cause::ExpiredStart => "the topic's oldest records have been deleted".into(),
        Cause::DefaultForNull => {
            "a default stands in place of NULL; set the converter's replace.null.with.default=false"
                .into()
        }
        Cause::ColumnAdded => "its last event is from before the column was added".into(),
        Cause::KeyChanged => "its key has other columns than the topic's keys have now".into(),
    }
}

fn remark(lead: &str, remark: &Remark) -> String {
    let names = [&remark.table, &remark.column].into_iter().flatten();
    match Vec::from_iter(names.map(String::as_str)).join(".") {
        name if name.is_empty() => format!("  {lead}: {}", remark.reason),
        name => format!("  {lead}: {name}: {}", remark.reason),
    }
}

fn repair(repaired: &Repaired) -> Vec<String> {
    let (deleted, snapshotted) = (
        counted(repaired.deleted, "row"),
        counted(repaired.snapshotted, "row"),
    );
    let mut lines = vec![match repaired.is_dry_run {
        true => format!("  A repair would delete {deleted}, and ask Debezium for {snapshotted}."),
        false => format!(
            "  The repair found {}. It deleted {deleted}, and asked Debezium for {snapshotted}.",
            counts(repaired.found)
        ),
    }];
    let whole = repaired.whole_tables.iter();
    lines.extend(whole.map(|it| format!("    The snapshot of {it} is not limited to those rows.")));
    lines.extend(repaired.warning.map(|it| format!("    Warning: {it}")));
    let left = repaired.left.iter();
    lines.extend(left.map(|it| format!("    Left {}: {}", counted(it.keys, "row"), it.reason)));
    lines
}
