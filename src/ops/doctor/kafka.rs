//! Judges brokers, topics, and the rights that headgate's identity has to them.

use super::Severity::{Advice, Serious, Warning};
use super::{Notes, Part, Report};
use crate::kafka::{Configs, OwnTopic, TopicSettings};
use crate::text::counted;

/// A batch's offset and length, by which Kafka's default message limit exceeds its fetch size.
const LOG_OVERHEAD_BYTES: i64 = 12;

#[derive(Debug, Default)]
pub struct Facts {
    pub brokers: Vec<Broker>,
    pub topics: Vec<TopicFacts>,
    pub cluster_rights: Rights,
}

impl Facts {
    pub fn reports_rights(&self) -> bool {
        self.cluster_rights.0.is_some()
    }
}

#[derive(Debug, Default)]
pub struct Broker {
    pub id: i32,
    pub address: String,
    pub configs: Configs,
    /// Why its own address could not be reached.
    pub failure: Option<String>,
}

#[derive(Debug, Default)]
pub struct TopicFacts {
    pub name: String,
    pub own: Option<OwnTopic>,
    pub rights: Rights,
    /// Empty if it is missing, or hidden from headgate.
    pub partitions: Vec<Partition>,
    pub configs: Configs,
}

impl TopicFacts {
    pub fn settings(&self) -> Option<TopicSettings> {
        TopicSettings::read(|name| self.configs.get(name).map(String::as_str))
    }

    pub fn is_missing(&self) -> bool {
        self.partitions.is_empty() && self.rights.allow(Operation::Describe)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Partition {
    pub has_leader: bool,
    pub replicas: usize,
    pub in_sync: usize,
}

/// Kafka's `AclOperation`.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Describe = 8,
    DescribeConfigs = 10,
}

/// Authorized operations (KIP-430), or `None` from a broker that does not report them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rights(pub Option<i32>);

impl Rights {
    pub fn allow(self, operation: Operation) -> bool {
        self.0.is_none_or(|bits| bits & 1 << operation as i32 != 0)
    }

    /// The names of those that are denied.
    fn lack(self, needed: &[Operation]) -> Option<String> {
        let denied = needed.iter().filter(|it| !self.allow(**it));
        let names: Vec<_> = denied.map(|it| format!("{it:?}")).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }
}

fn number(configs: &Configs, name: &str) -> Option<i64> {
    configs.get(name)?.parse().ok()
}

pub fn judge(facts: &Facts, has_store: bool, report: &mut Report) {
    let brokers = counted(facts.brokers.len(), "broker");
    if facts.brokers.len() < 3 {
        report.on(Part::Kafka, "").add(
            Warning,
            "broker-count",
            format!("The cluster has {brokers}, so losing one stops writes or risks acknowledged events."),
            "Run at least three brokers.",
        );
    }
    for broker in &facts.brokers {
        judge_broker(
            broker,
            &mut report.on(Part::Kafka, &format!("broker {}", broker.id)),
        );
    }
    let fetch_sizes = facts
        .brokers
        .iter()
        .map(|it| number(&it.configs, "replica.fetch.max.bytes"));
    let fetch_bytes = fetch_sizes.flatten().min();
    for topic in &facts.topics {
        let notes = &mut report.on(Part::Kafka, &topic.name);
        judge_access(topic, facts.cluster_rights, notes);
        judge_replicas(topic, notes);
        judge_settings(topic, fetch_bytes, has_store, notes);
    }
    let topics = facts.topics.iter().filter(|it| !it.is_missing());
    report.checked(
        Part::Kafka,
        format!("{brokers} and {}", counted(topics.count(), "topic")),
    );
    if !facts.reports_rights() {
        report.unchecked(
            Part::Kafka,
            "headgate's rights, which this cluster does not report",
        );
    }
}

fn judge_broker(broker: &Broker, notes: &mut Notes) {
    if let Some(failure) = &broker.failure {
        return notes.add(
            Serious,
            "unreachable",
            format!(
                "It advertises {}, which cannot be reached: {failure}.",
                broker.address
            ),
            "Make that address reachable from headgate's host, or correct advertised.listeners.",
        );
    }
    let setting = |name| number(&broker.configs, name);
    let Some(limit) = setting("message.max.bytes") else {
        return notes.unchecked("its size limits, which take DescribeConfigs on the cluster");
    };
    let segment = ("log.segment.bytes", setting("log.segment.bytes"));
    judge_sizes(
        ("message.max.bytes", limit),
        setting("replica.fetch.max.bytes"),
        segment,
        notes,
    );
}

fn judge_sizes(
    (name, limit): (&str, i64),
    fetch_bytes: Option<i64>,
    (segment_name, segment_bytes): (&str, Option<i64>),
    notes: &mut Notes,
) {
    if let Some(fetch) = fetch_bytes.filter(|it| limit.saturating_sub(LOG_OVERHEAD_BYTES) > *it) {
        notes.add(
            Warning,
            "replica-fetch-size",
            format!("{name} is {limit}, over replica.fetch.max.bytes of {fetch}. Followers copy such batches one to a fetch, and can fall out of sync."),
            format!("Raise replica.fetch.max.bytes to {limit} on every broker, or lower {name} and let headgate chunk."),
        );
    }
    if let Some(segment) = segment_bytes.filter(|it| limit > *it) {
        notes.add(
            Warning,
            "segment-size",
            format!("{name} is {limit}, over {segment_name} of {segment}. The broker refuses a batch that is larger than a segment."),
            format!("Raise {segment_name} to at least {limit}, or lower {name}."),
        );
    }
}

fn judge_access(topic: &TopicFacts, cluster_rights: Rights, notes: &mut Notes) {
    use Operation::*;
    let mut need = |severity, operations, consequence| {
        if let Some(denied) = topic.rights.lack(operations) {
            notes.add(
                severity,
                "rights",
                format!("headgate's identity lacks {denied}, so {consequence}."),
                format!("Allow it {denied} on the topic, with kafka-acls --add."),
            );
        }
    };
    let (needed, consequence, for_replay): (&[_], _, &[_]) = match topic.own {
        Some(OwnTopic::State) => (&[Read, Write, DescribeConfigs], "no sidecar can work", &[]),
        Some(OwnTopic::DeadLetters) => (
            &[Write, DescribeConfigs],
            "a bad record stalls its producer",
            &[Read],
        ),
        None => (
            &[DescribeConfigs],
            "an oversized record stalls its producer",
            &[Read, Write],
        ),
    };
    need(Serious, needed, consequence);
    need(Advice, for_replay, "it cannot replay dead letters");
    if !topic.rights.allow(Describe) {
        let what = "the replicas of topics that headgate's identity may not Describe";
        return notes.report.unchecked(Part::Kafka, what);
    }
    if !topic.is_missing() {
        return;
    }
    let Some(own) = topic.own else {
        let fix = "Check the name. A table's topic is made with its first event.";
        return notes.add(Warning, "missing-topic", "There is no such topic.", fix);
    };
    let settings = own
        .created_with()
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    let settings = Vec::from_iter(settings).join(", ");
    match topic.rights.allow(Create) || cluster_rights.allow(Create) {
        true => notes.add(
            Advice,
            "own-topic",
            "It does not exist. Unless it was lost, no sidecar has run with these settings.",
            "Start `headgate run`, which creates it; or give the sidecar's --state-topic and --dead-letter-topic.",
        ),
        false => notes.add(
            Serious,
            "own-topic",
            "It does not exist, and headgate's identity may not create it.",
            format!("Create it with {settings}, or allow Create on it."),
        ),
    }
}

fn judge_replicas(topic: &TopicFacts, notes: &mut Notes) {
    let Some(replicas) = topic.partitions.iter().map(|it| it.replicas).min() else {
        return;
    };
    if replicas < 3 {
        notes.add(
            Warning,
            "replication",
            format!("The replication factor is {replicas}, which cannot both survive a broker's loss and keep two copies."),
            "Raise it to 3 with kafka-reassign-partitions, and set default.replication.factor=3 for new topics.",
        );
    }
    let wanted = number(&topic.configs, "min.insync.replicas").map(|it| it as usize);
    let sound = "Use three replicas with min.insync.replicas=2.";
    match wanted {
        Some(wanted) if wanted > replicas => notes.add(
            Serious,
            "min-insync-replicas",
            format!("min.insync.replicas is {wanted}, with {}. Depending on its version, Kafka refuses every write or keeps fewer copies than that.", counted(replicas, "replica")),
            sound,
        ),
        Some(1) if replicas > 1 => notes.add(
            Warning,
            "min-insync-replicas",
            "min.insync.replicas is 1, so an event can be acknowledged with a single copy.",
            sound,
        ),
        Some(wanted @ 2..) if wanted == replicas => notes.add(
            Warning,
            "min-insync-replicas",
            format!("min.insync.replicas is {wanted}, which is every replica, so restarting any broker stops writes."),
            sound,
        ),
        _ => {}
    }
    let needed = wanted.unwrap_or(1).min(replicas);
    let fix = "Bring back the brokers that are down or behind; kafka-topics --describe names them.";
    if topic
        .partitions
        .iter()
        .any(|it| !it.has_leader || it.in_sync < needed)
    {
        let problem = "A partition has no leader or too few replicas in sync, and takes no writes.";
        notes.add(Serious, "in-sync-replicas", problem, fix);
    } else if topic.partitions.iter().any(|it| it.in_sync < it.replicas) {
        notes.add(
            Warning,
            "in-sync-replicas",
            "A replica is out of sync.",
            fix,
        );
    }
    if topic
        .configs
        .get("unclean.leader.election.enable")
        .is_some_and(|it| it == "true")
    {
        notes.add(
            Warning,
            "unclean-election",
            "A replica that lacks acknowledged events may become leader.",
            "Set unclean.leader.election.enable=false.",
        );
    }
}

fn judge_settings(
    topic: &TopicFacts,
    fetch_bytes: Option<i64>,
    has_store: bool,
    notes: &mut Notes,
) {
    let Some(settings) = topic.settings() else {
        if !topic.partitions.is_empty() {
            notes.report.unchecked(
                Part::Kafka,
                "the settings of topics that the broker does not describe to headgate",
            );
        }
        return;
    };
    if let Some(limit) = number(&topic.configs, "max.message.bytes") {
        // The state topic's limit is headgate's own choice, for the rare schema that is so large.
        let is_copied =
            topic.own != Some(OwnTopic::State) && topic.partitions.iter().any(|it| it.replicas > 1);
        let segment = ("segment.bytes", number(&topic.configs, "segment.bytes"));
        judge_sizes(
            ("max.message.bytes", limit),
            fetch_bytes.filter(|_| is_copied),
            segment,
            notes,
        );
    }
    match topic.own {
        Some(own) => {
            if let Some(remedy) = own.remedy(settings) {
                let problem = "Its settings would expire its records, so no sidecar becomes ready.";
                notes.add(Serious, "own-topic", problem, format!("Set {remedy}."));
            }
        }
        None if settings.compacted && !has_store => notes.add(
            Warning,
            "compacted-without-store",
            "The topic is compacted and there is no --store, so an oversized record becomes a dead letter.",
            "Give every sidecar --store, or raise the topic's max.message.bytes to fit the largest row.",
        ),
        None => {}
    }
}
