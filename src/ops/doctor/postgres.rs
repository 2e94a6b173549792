//! Judges PostgreSQL's replication slots and published tables.

use std::collections::BTreeSet;

use super::Severity::{Serious, Warning};
use super::{Notes, Part, Report, size};
use crate::database::postgres::{PostgresCatalog, PublishedTable, Slot, WithoutIdentity};
use crate::text::counted;

/// With `topics`, only their tables are judged.
pub fn judge(
    catalog: &PostgresCatalog,
    max_retained_bytes: i64,
    topics: &[String],
    report: &mut Report,
) {
    judge_server(catalog, &mut report.on(Part::Postgres, ""));
    for slot in &catalog.slots {
        let notes = &mut report.on(Part::Postgres, &format!("slot {}", slot.name));
        judge_slot(slot, max_retained_bytes, notes);
    }
    let is_wanted = |table: &str| {
        let ending = format!(".{table}");
        topics.is_empty() || topics.iter().any(|topic| topic.ends_with(&ending))
    };
    let mut refused = BTreeSet::new();
    for table in &catalog.without_identity {
        if is_wanted(&table.published_as) && refused.insert(&table.name) {
            judge_identity(table, &mut report.on(Part::Postgres, &table.name));
        }
    }
    let tables = Vec::from_iter(catalog.tables.iter().filter(|it| is_wanted(&it.name)));
    for table in &tables {
        let notes = &mut report.on(Part::Postgres, &table.name);
        judge_table(table, refused.contains(&table.name), notes);
    }
    let database = &catalog.database;
    let (slots, tables) = (
        counted(catalog.slots.len(), "slot"),
        counted(tables.len(), "published table"),
    );
    report.checked(
        Part::Postgres,
        format!("{slots}, and {tables} in `{database}`"),
    );
    if catalog.tables.is_empty() {
        let what = format!(
            "tables, as `{database}` publishes none; name the connector's database in --postgres"
        );
        report.unchecked(Part::Postgres, what);
    }
}

fn judge_server(catalog: &PostgresCatalog, notes: &mut Notes) {
    if catalog.wal_level != "logical" {
        notes.add(
            Serious,
            "wal-level",
            format!(
                "wal_level is {}, so changes cannot be decoded.",
                catalog.wal_level
            ),
            "Set wal_level=logical and restart PostgreSQL.",
        );
    }
    if catalog
        .max_slot_wal_keep_size
        .as_deref()
        .is_none_or(|it| it == "-1")
    {
        notes.add(
            Warning,
            "wal-keep-size",
            "max_slot_wal_keep_size sets no limit, so a stalled slot keeps WAL until the disk is full.",
            "Set it (PostgreSQL 13 and later) to what the disk can spare. A slot that passes it needs a new snapshot.",
        );
    }
}

fn judge_slot(slot: &Slot, max_retained_bytes: i64, notes: &mut Notes) {
    let drop = format!("SELECT pg_drop_replication_slot('{}')", slot.name);
    if slot.is_lost() {
        return notes.add(
            Serious,
            "wal-status",
            "wal_status is lost: PostgreSQL has removed changes that were never read.",
            format!("Run {drop}, clear the connector's offsets, and take a new snapshot."),
        );
    }
    let retained = slot.retained_bytes.unwrap_or(0);
    let is_over = retained > max_retained_bytes;
    if !slot.is_active && !slot.is_copy {
        notes.add(
            if slot.is_logical || is_over {
                Serious
            } else {
                Warning
            },
            "inactive-slot",
            format!(
                "Nothing reads it, and it keeps all WAL since it was last read: {} so far.",
                size(retained)
            ),
            format!("Start what should read it. If it is abandoned, run {drop}."),
        );
    }
    if is_over {
        notes.add(
            Warning,
            "retained-wal",
            format!("It retains {} of WAL, over the {} of --max-retained-wal.", size(retained), size(max_retained_bytes)),
            "Look for a failed task, a blocked topic or a long transaction. If the captured tables are quiet, set heartbeat.interval.ms and heartbeat.action.query.",
        );
    }
    let fix = "Raise max_slot_wal_keep_size now, and get the slot's reader to catch up.";
    match (slot.wal_status.as_deref(), slot.safe_bytes) {
        (Some("unreserved"), _) => {
            let problem =
                "wal_status is unreserved: the next checkpoint removes WAL that it needs.";
            notes.add(Serious, "wal-status", problem, fix);
        }
        (_, Some(safe)) if safe < retained / 3 => {
            let problem = format!("It is lost after another {} of WAL.", size(safe));
            notes.add(Serious, "wal-keep-size", problem, fix);
        }
        (Some("extended"), _) => notes.add(
            Warning,
            "wal-status",
            "wal_status is extended: it keeps more WAL than max_wal_size.",
            "Get the slot's reader to catch up, and watch the disk meanwhile.",
        ),
        _ => {}
    }
}

fn judge_identity(table: &WithoutIdentity, notes: &mut Notes) {
    let (lacks, fix) = match (table.identity.as_str(), table.has_primary_key) {
        ("i", _) => (
            "REPLICA IDENTITY USING INDEX, but that index is gone or invalid",
            "Set REPLICA IDENTITY to FULL, to another unique index, or to DEFAULT if it has a primary key.",
        ),
        ("n", true) => ("REPLICA IDENTITY NOTHING", "Set REPLICA IDENTITY DEFAULT."),
        ("n", false) => (
            "REPLICA IDENTITY NOTHING and no primary key",
            "Set REPLICA IDENTITY FULL, or add a primary key and set it to DEFAULT.",
        ),
        (_, true) => (
            "a DEFERRABLE primary key, which cannot be its replica identity",
            "Make the key NOT DEFERRABLE, or set REPLICA IDENTITY FULL.",
        ),
        (_, false) => (
            "no primary key",
            "Add a primary key, set REPLICA IDENTITY FULL, or take it out of the publication.",
        ),
    };
    let how = match table.published_as == table.name {
        true => "published".to_owned(),
        false => format!("a partition of {}, published", table.published_as),
    };
    let problem =
        format!("It is {how} with {lacks}, so PostgreSQL refuses every UPDATE or DELETE on it.");
    notes.add(Serious, "primary-key", problem, fix);
}

/// `is_refused` says that its lack of a key has had a graver finding.
fn judge_table(table: &PublishedTable, is_refused: bool, notes: &mut Notes) {
    if !table.publishes_truncates {
        notes.add(
            Warning,
            "skipped-truncates",
            "No publication publishes its truncates, so after a TRUNCATE its topic and every copy keep the rows.",
            "Run ALTER PUBLICATION … SET (publish = 'insert, update, delete, truncate').",
        );
    }
    if !table.has_primary_key && !is_refused {
        notes.add(
            Warning,
            "primary-key",
            "It has no primary key, so its events may have no key. They then keep no order across partitions, and a compacted topic refuses them.",
            "Add a primary key, or name its key in message.key.columns.",
        );
    }
    if !table.generated.is_empty() && !table.publishes_generated {
        notes.add(
            Warning,
            "generated-column",
            format!(
                "Its generated columns ({}) are in a snapshot but not in the stream. headgate sees them dropped, and holds the table.",
                table.generated.join(", ")
            ),
            "List them in column.exclude.list before the first snapshot, or approve the change when it comes.",
        );
    }
}
