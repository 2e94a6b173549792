//! Judges the binlog of MySQL or MariaDB, and the connectors that read it.

use super::Severity::{Serious, Warning};
use super::addresses::Address;
use super::binlog_position::{self, Expiry, span};
use super::{Notes, Part, Report, events, shadow_tables};
use crate::cdc::{Engine, GtidSet};
use crate::database::binlog::MysqlCatalog;
use crate::ops::connectors::Connector;

/// A connector that fails on a Friday evening can still resume on Monday.
const LEAST_EXPIRY_S: i64 = 3 * 86_400;

/// `address` is the one at which the doctor reached the server.
pub fn judge(catalog: &MysqlCatalog, address: &str, connectors: &[Connector], report: &mut Report) {
    let version = catalog.variable("version").unwrap_or_default();
    report.checked(
        Part::Mysql,
        format!("the binlog's settings, of version {version}"),
    );
    let notes = &mut report.on(Part::Mysql, "");
    judge_rows(catalog, notes);
    let has_binlog = catalog.variable("log_bin") == Some("ON");
    if has_binlog {
        judge_resuming(catalog, notes);
    } else {
        notes.add(
            Serious,
            "binlog",
            "log_bin is off, so there are no changes to read.",
            "Start the server with --log-bin and a --server-id.",
        );
    }

    let connectors = connectors.iter();
    let connectors = Vec::from_iter(connectors.filter(|it| it.engine() == Some(Engine::Mysql)));
    if connectors.is_empty() {
        let what = "lag and shadow tables, which take a MySQL connector from --connect";
        report.unchecked(Part::Mysql, what);
    }
    // Their addresses are meant for the worker's network, so they need not be the doctor's.
    let is_one_server = (connectors.windows(2)).all(|it| server_of(it[0]) == server_of(it[1]));
    let executed = GtidSet::parse(&catalog.executed_gtids).unwrap_or_default();
    for connector in connectors {
        let reads_this = is_one_server
            || Address::parse(&server_of(connector)) == Address::parse(address)
            || connector
                .stored_gtids()
                .is_some_and(|it| it.shares_a_server_with(&executed));
        if !reads_this {
            let what = "lag and shadow tables, as it may read another server; if not, name it alone with --connector";
            report.on(Part::Mysql, &connector.name).unchecked(what);
            continue;
        }
        if has_binlog {
            binlog_position::judge(connector, catalog, report);
        }
        shadow_tables::judge(connector, &catalog.tables, report);
        events::judge_booleans(connector, catalog, report);
    }
}

fn server_of(connector: &Connector) -> String {
    let get = |key| connector.settings.get(key);
    let host = get("database.hostname").unwrap_or_default();
    format!("{host}:{}", get("database.port").unwrap_or("3306"))
}

fn judge_rows(catalog: &MysqlCatalog, notes: &mut Notes) {
    let other_than = |name, sound| catalog.variable(name).filter(|it| *it != sound);
    let set = |setting| format!("Set {setting}. Sessions that are open keep the old value.");
    if let Some(format) = other_than("binlog_format", "ROW") {
        let problem = format!(
            "binlog_format is {format}, so changes are logged as statements, from which Debezium makes no events."
        );
        notes.add(Serious, "binlog-format", problem, set("binlog_format=ROW"));
    }
    if let Some(image) = other_than("binlog_row_image", "FULL") {
        let (severity, effect) = match image {
            "NOBLOB" => (
                Warning,
                "an update has a placeholder for each BLOB or TEXT column that it did not change, and an older Debezium does not start",
            ),
            _ => (
                Serious,
                "the binlog lacks columns, and Debezium does not start",
            ),
        };
        let problem = format!("binlog_row_image is {image}, so {effect}.");
        notes.add(
            severity,
            "binlog-row-image",
            problem,
            set("binlog_row_image=FULL"),
        );
    }
    if other_than("binlog_row_value_options", "").is_some() {
        notes.add(
            Serious,
            "partial-json",
            "binlog_row_value_options is PARTIAL_JSON, so Debezium drops each update of part of a JSON value, with no error.",
            set("binlog_row_value_options=''"),
        );
    }
    if other_than("log_bin_compress", "OFF").is_some() {
        notes.add(
            Serious,
            "binlog-compression",
            "log_bin_compress is on, so Debezium drops each change that is long enough to be compressed, with no error.",
            "Set log_bin_compress=OFF.",
        );
    }
}

fn judge_resuming(catalog: &MysqlCatalog, notes: &mut Notes) {
    // MariaDB always has GTIDs, and no such variable.
    if let Some(mode) = catalog.variable("gtid_mode").filter(|it| *it != "ON") {
        notes.add(
            Warning,
            "gtid-mode",
            format!("gtid_mode is {mode}, so after a failover a connector cannot find its place on the new server, and needs a new snapshot."),
            "Set enforce_gtid_consistency=ON, and raise gtid_mode step by step to ON.",
        );
    }
    if catalog.variable("binlog_legacy_event_pos") == Some("OFF") {
        notes.add(
            Warning,
            "binlog-event-positions",
            "binlog_legacy_event_pos is off, so a restarted connector may not find its place.",
            "Set binlog_legacy_event_pos=ON.",
        );
    }
    match Expiry::of(catalog) {
        Expiry::AfterSeconds(seconds @ ..LEAST_EXPIRY_S) => notes.add(
            Warning,
            "binlog-expiry",
            format!("Binlogs expire after {}, read or not. A connector that stops for longer needs a new snapshot.", span(seconds)),
            format!("Set binlog_expire_logs_seconds to at least {LEAST_EXPIRY_S}, which is three days."),
        ),
        Expiry::Unknown => {
            let what = "the binlog's expiry, which Amazon RDS shows under CALL mysql.rds_show_configuration";
            notes.report.unchecked(Part::Mysql, what);
        }
        _ => {}
    }
}
