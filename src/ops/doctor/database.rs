//! Judges PostgreSQL's replication slots and published tables.

use super::Severity::{Serious, Warning};
use super::{Notes, Part, Report, size};
use crate::database::postgres::{PostgresCatalog, Slot, Table};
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
    let is_wanted = |table: &&Table| {
        let ending = format!(".{}", table.name);
        topics.is_empty() || topics.iter().any(|topic| topic.ends_with(&ending))
    };
    let tables = Vec::from_iter(catalog.tables.iter().filter(is_wanted));
    for table in &tables {
        judge_table(table, &mut report.on(Part::Postgres, &table.name));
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

fn judge_table(table: &Table, notes: &mut Notes) {
    let has_identity = match table.identity.as_str() {
        "d" => table.has_primary_key,
        other => other != "n",
    };
    if !has_identity && table.publishes_updates_or_deletes {
        let (lacks, fix) = match table.has_primary_key {
            true => ("REPLICA IDENTITY NOTHING", "Set REPLICA IDENTITY DEFAULT."),
            false => (
                "no primary key",
                "Add a primary key, set REPLICA IDENTITY FULL, or take it out of the publication.",
            ),
        };
        let problem = format!(
            "It is published with {lacks}, so PostgreSQL refuses every UPDATE or DELETE on it."
        );
        notes.add(Serious, "primary-key", problem, fix);
    } else if !table.has_primary_key {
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
