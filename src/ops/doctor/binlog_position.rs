//! Judges a connector's stored offset against the binlogs that remain, and their expiry.

use std::time::Duration;

use humantime::{FormattedDuration, format_duration};
use serde_json::Value;

use super::Severity::{Serious, Warning};
use super::{Notes, Part, Report, size};
use crate::cdc::GtidSet;
use crate::database::binlog::MysqlCatalog;
use crate::ops::connectors::Connector;

/// With one of these, Debezium does not resume from just the GTIDs that it stored.
const GTID_FILTERS: [&str; 2] = ["gtid.source.includes", "gtid.source.excludes"];

pub enum Expiry {
    Never,
    AfterSeconds(i64),
    /// Amazon RDS removes binlogs by a setting of its own.
    Unknown,
}

impl Expiry {
    pub fn of(catalog: &MysqlCatalog) -> Self {
        let is_rds = (catalog.variable("basedir")).is_some_and(|it| it.starts_with("/rdsdbbin"));
        let seconds = |name, unit_s| {
            let number: f64 = catalog.variable(name)?.parse().ok()?;
            Some((number * unit_s) as i64).filter(|it| *it > 0)
        };
        match seconds("binlog_expire_logs_seconds", 1.0).or(seconds("expire_logs_days", 86_400.0)) {
            _ if is_rds => Self::Unknown,
            _ if catalog.variable("binlog_expire_logs_auto_purge") == Some("OFF") => Self::Never,
            Some(seconds) => Self::AfterSeconds(seconds),
            None => Self::Never,
        }
    }
}

pub fn span(seconds: i64) -> FormattedDuration {
    format_duration(Duration::from_secs(seconds.max(0) as u64))
}

pub fn judge(connector: &Connector, catalog: &MysqlCatalog, report: &mut Report) {
    let notes = &mut report.on(Part::Mysql, &connector.name);
    let Some(offset) = &connector.stored_offset else {
        return notes.unchecked(match connector.status {
            None => "its lag, which takes --connect",
            Some(_) => "its lag, as Connect shows no offset for it; that takes Connect 3.5, and a first event",
        });
    };
    let settings = &connector.settings;
    let resumes_by_gtid = GTID_FILTERS.iter().all(|it| settings.get(it).is_none())
        && !settings.lists("gtid.ignore.on.recovery", "true");
    let stored = connector.stored_gtids().filter(|_| resumes_by_gtid);
    let executed = GtidSet::parse(&catalog.executed_gtids);
    let purged = catalog.purged_gtids.as_deref().and_then(GtidSet::parse);
    let file = offset["file"].as_str();
    let is_file_gone = (catalog.binlogs.as_ref().zip(file))
        .is_some_and(|(files, file)| files.iter().all(|it| it.name != file));
    let is_lost = match stored.as_ref().zip(purged) {
        Some((stored, purged)) => !stored.contains(&purged),
        None => is_file_gone,
    };
    if is_lost {
        return notes.add(
            Serious,
            "binlog-position",
            "The server has removed binlogs that come after its stored offset, so it cannot resume from there.",
            "If it runs and has heartbeats, let it store a newer offset. Otherwise clear its offsets and take a new snapshot, which will not show the rows that were deleted meanwhile.",
        );
    }
    match stored.zip(executed) {
        Some((stored, executed)) if !executed.contains(&stored) => notes.add(
            Warning,
            "binlog-position",
            "Its stored offset has transactions that this server lacks, so it could not resume here.",
            "Give --mysql the server that it reads. If this is that server, it was restored or failed over to with fewer transactions: take a new snapshot.",
        ),
        Some((stored, executed)) if stored.contains(&executed) => {
            let what = format!("{}, which has read all of the binlog", connector.name);
            report.checked(Part::Mysql, what);
        }
        _ => judge_lag(offset, catalog, notes),
    }
}

fn judge_lag(offset: &Value, catalog: &MysqlCatalog, notes: &mut Notes) {
    let Some(files) = &catalog.binlogs else {
        return notes.unchecked("its lag, which takes the REPLICATION CLIENT right");
    };
    let place = files.iter().position(|it| offset["file"] == *it.name);
    let (Some(place), Some(position), Some(read_s)) =
        (place, offset["pos"].as_i64(), offset["ts_sec"].as_i64())
    else {
        return notes.unchecked("its lag, as its offset names no place and time in these binlogs");
    };
    let unread = &files[place..];
    let bytes = unread
        .iter()
        .map(|it| it.bytes)
        .fold(0, i64::saturating_add);
    let behind = size(bytes.saturating_sub(position));
    let age_s = catalog.now_s.saturating_sub(read_s);
    // A file's age counts from its last write, and the newest is written to when it is closed.
    if let Expiry::AfterSeconds(expiry_s) = Expiry::of(catalog)
        && unread.len() > 1
        && age_s > expiry_s / 2
    {
        let when = match expiry_s - age_s {
            ..=0 => "at any time".to_owned(),
            left_s => format!("in {}", span(left_s)),
        };
        notes.add(
            if age_s > expiry_s / 4 * 3 { Serious } else { Warning },
            "binlog-lag",
            format!("It is {behind} behind, at an event from {} ago. Binlogs expire after {}, so the one that it needs can be removed {when}.", span(age_s), span(expiry_s)),
            "Raise binlog_expire_logs_seconds now, and look for a failed task or a blocked topic. If the captured tables are quiet, set heartbeat.interval.ms.",
        );
    }
    let what = format!("{}, which is at most {behind} behind", notes.subject);
    notes.report.checked(Part::Mysql, what);
}
