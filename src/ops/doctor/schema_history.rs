//! Judges the topic from which a connector rebuilds its tables' definitions at every start.

use super::Severity::{Serious, Warning};
use super::addresses::{Address, Addresses};
use super::kafka::{Operation, TopicFacts};
use super::{Notes, Part, Report};
use crate::cdc::Engine;
use crate::ops::connectors::Connector;
use crate::protocol::topic::check_name;
use crate::text::counted;

const CHECK: &str = "schema-history";
/// The least that Debezium itself accepts without a warning.
const LEAST_RETENTION_MS: i64 = 5 * 365 * 24 * 3_600_000;
const REBUILD: &str = "If no table has changed since the connector stopped, start it once with snapshot.mode=recovery and a new history topic. Otherwise take a new snapshot.";

pub struct History {
    pub topic: TopicFacts,
    /// The first offset that it still holds, if that could be read.
    pub start: Option<i64>,
}

fn setting<'a>(connector: &'a Connector, name: &str) -> Option<&'a str> {
    // The second is its name before Debezium 2.
    ["schema.history.internal.kafka", "database.history.kafka"]
        .iter()
        .find_map(|prefix| connector.settings.get(&format!("{prefix}.{name}")))
}

pub fn topic_of(connector: &Connector) -> Option<&str> {
    setting(connector, "topic").filter(|it| check_name(it).is_ok())
}

/// `histories` is `None` if Kafka could not be asked.
pub fn judge(
    connector: &Connector,
    histories: Option<&[History]>,
    addresses: &Addresses,
    report: &mut Report,
) {
    let unchecked = |report: &mut Report, why: &str| {
        let what = format!("the schema history of {}, {why}", connector.name);
        report.unchecked(Part::Kafka, what);
    };
    let Some(name) = topic_of(connector) else {
        if connector.engine() == Some(Engine::Mysql) || setting(connector, "topic").is_some() {
            unchecked(report, "whose settings name no topic for it");
        }
        return;
    };
    let found = histories.and_then(|all| all.iter().find(|it| it.topic.name == name));
    let Some(History { topic, start }) = found else {
        return unchecked(report, "as Kafka cannot be asked");
    };
    if topic.is_missing() {
        let servers = setting(connector, "bootstrap.servers").unwrap_or_default();
        let is_here = (servers.split(',').filter_map(Address::parse))
            .any(|it| addresses.brokers.contains(&it));
        if !is_here || connector.stored_offset.is_none() {
            return unchecked(
                report,
                "whose topic is yet to be made, or on another cluster",
            );
        }
        let problem = "The connector has a stored offset but its schema history topic is gone, so it cannot start again.";
        return (report.on(Part::Kafka, name)).add(Serious, CHECK, problem, REBUILD);
    }
    let notes = &mut report.on(Part::Kafka, name);
    match start {
        Some(0) => {}
        Some(lost) => notes.add(
            Serious,
            CHECK,
            format!("The schema history has lost {} from its start, so a restarted connector may not know its tables.", counted(*lost, "record")),
            REBUILD,
        ),
        None => notes.unchecked("its partitions, and whether it has lost records, which take Describe on it"),
    }
    if topic.partitions.len() > 1 {
        notes.add(
            Warning,
            CHECK,
            format!("The schema history has {} partitions, but Debezium requires one and writes only to the first.", topic.partitions.len()),
            "Stop the connector, copy partition 0 to a topic of one partition, and name that in schema.history.internal.kafka.topic.",
        );
    }
    if topic.configs.is_empty() || !topic.rights.allow(Operation::DescribeConfigs) {
        return notes.unchecked("its retention, which takes DescribeConfigs on it");
    }
    judge_retention(topic, notes);
    report.checked(Part::Kafka, format!("the schema history in {name}"));
}

fn judge_retention(topic: &TopicFacts, notes: &mut Notes) {
    let policy = topic.configs.get("cleanup.policy");
    if policy.is_some_and(|it| it.contains("compact")) {
        notes.add(
            Serious,
            CHECK,
            "The schema history is compacted, so the broker refuses its records, which have no key.",
            "Set cleanup.policy=delete, with retention.ms=-1.",
        );
    }
    for (key, least) in [
        ("retention.ms", LEAST_RETENTION_MS),
        ("retention.bytes", i64::MAX),
    ] {
        let limit = topic.configs.get(key).and_then(|it| it.parse().ok());
        if let Some(limit) = limit.filter(|it| (0..least).contains(it)) {
            notes.add(
                Serious,
                CHECK,
                format!("{key} of the schema history is {limit}. Once its first records expire, the connector fails at its next start."),
                format!("Set {key}=-1."),
            );
        }
    }
}
