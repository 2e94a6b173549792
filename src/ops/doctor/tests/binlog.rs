//! What the end-to-end tests' servers cannot show: other versions, other hosts and long lags.

use super::*;
use crate::database::binlog::{BinlogFile, MysqlCatalog};

const DAY_S: i64 = 86_400;
const NOW_S: i64 = 1000 * DAY_S;

/// `variables` are changes to a server that keeps its binlogs for eight days.
fn server(variables: &str) -> MysqlCatalog {
    let file = |name: &str| BinlogFile {
        name: name.into(),
        bytes: 100,
    };
    let sound = "log_bin=ON binlog_expire_logs_seconds=691200";
    MysqlCatalog {
        variables: configs(&format!("{sound} {variables}")),
        now_s: NOW_S,
        binlogs: Some(vec![file("log.2"), file("log.3")]),
        executed_gtids: "a:1-30".into(),
        purged_gtids: Some("a:1-10".into()),
        ..MysqlCatalog::default()
    }
}

fn reader(host: &str, file: &str, gtids: &str, age_days: i64) -> Connector {
    let settings = json!({"connector.class": "MySqlConnector", "database.hostname": host});
    let mut connector = connector_with(&settings);
    connector.name = host.into();
    let ts_sec = NOW_S - age_days * DAY_S;
    connector.stored_offset =
        Some(json!({"file": file, "pos": 4, "gtids": gtids, "ts_sec": ts_sec}));
    connector
}

fn examine(catalog: &MysqlCatalog, connectors: &[Connector]) -> Report {
    let mut report = Report::default();
    mysql::judge(catalog, "localhost:3306", connectors, &mut report);
    report
}

#[test]
fn a_lag_counts_only_while_the_binlog_that_it_needs_can_expire() {
    let lag = |severity| vec![(severity, "binlog-lag")];
    let position = |severity| vec![(severity, "binlog-position")];
    let in_days = "binlog_expire_logs_seconds=0 expire_logs_days=8";
    for (variables, file, gtids, age_days, expected) in [
        ("", "log.2", "a:1-15", 4, vec![]),
        ("", "log.2", "a:1-15", 5, lag(Warning)),
        ("", "log.2", "a:1-15", 7, lag(Serious)),
        (in_days, "log.2", "", 9, lag(Serious)),
        ("binlog_expire_logs_seconds=0", "log.2", "", 9, vec![]),
        ("binlog_expire_logs_auto_purge=OFF", "log.2", "", 9, vec![]),
        ("basedir=/rdsdbbin/mysql-8.4/", "log.2", "", 9, vec![]),
        ("", "log.3", "a:1-25", 9, vec![]),
        ("", "log.2", "a:1-30", 9, vec![]),
        // After a failover, its file is another server's.
        ("", "other.9", "a:1-10", 0, vec![]),
        ("", "log.2", "a:1-9", 0, position(Serious)),
        ("", "log.2", "a:1-31", 0, position(Warning)),
    ] {
        let report = examine(&server(variables), &[reader("db", file, gtids, age_days)]);
        assert_eq!(
            found(&report),
            expected,
            "{variables} {file} {gtids} {age_days}"
        );
    }
}

#[test]
fn of_connectors_to_several_servers_only_this_ones_are_judged() {
    let connectors = [
        reader("127.0.0.1", "log.1", "", 0),
        reader("by-another-name", "log.1", "a:1-5", 0),
        reader("elsewhere", "log.1", "b:1-5", 0),
    ];
    let report = examine(&server(""), &connectors);
    assert_eq!(
        report.findings[0].subjects,
        ["127.0.0.1", "by-another-name"]
    );
    let mut unchecked = report.unchecked.iter();
    assert!(unchecked.any(|it| it.what.starts_with("elsewhere: lag")));
}

#[test]
fn a_mariadb_that_leaves_positions_out_of_its_events_is_found() {
    let check = |it| {
        found(&examine(
            &server(&format!("binlog_legacy_event_pos={it}")),
            &[],
        ))
    };
    assert_eq!(check("OFF"), [(Warning, "binlog-event-positions")]);
    assert_eq!(check("ON"), []);
}
