//! Judges whether the consumers of topics that can hold chunks or pointers read through headgate.
//!
//! A running member is known by the sidecars' own lists. A sink with none is known by its settings.
//! Of any other consumer nothing can be known, and the report says so.

use std::collections::BTreeSet;

use super::Severity::Warning;
use super::addresses::Address;
use super::connector::Surroundings;
use super::kafka::Facts;
use super::{Part, Report};
use crate::kafka::{Cluster, Groups, Node, TopicSettings};
use crate::ops::connectors::Connector;
use crate::ops::consumers::{Route, Served};
use crate::policy::Policies;
use crate::protocol::fit::{Means, Overflow, TopicLimits};
use crate::state::State;
use crate::text::counted;

const BOOTSTRAP: &str = "consumer.override.bootstrap.servers";
const NAMED_AT_MOST: usize = 3;

/// The topics on which a large record is not whole, and who reads them.
#[derive(Default)]
pub struct Readers {
    topics: BTreeSet<String>,
    groups: Groups,
    served: Served,
}

impl Readers {
    pub async fn find(
        cluster: &Cluster,
        state: Option<&State>,
        facts: &Facts,
        (policies, has_store): (&Policies, bool),
    ) -> Self {
        let means = Means {
            has_store,
            chunk_bytes: usize::MAX,
            max_built_bytes: usize::MAX,
        };
        let existing = facts.topics.iter().filter(|it| !it.is_missing());
        let topics = BTreeSet::from_iter(existing.filter_map(|topic| {
            let settings = topic.settings();
            let oversize = policies.governing(&topic.name)?.oversize;
            let limits =
                TopicLimits::new(settings.unwrap_or(TopicSettings::ASSUMED), oversize, means);
            (!matches!(limits.overflow, Overflow::DeadLetter(_))).then(|| topic.name.clone())
        }));
        if topics.is_empty() {
            return Self::default();
        }
        let nodes = Vec::from_iter(facts.brokers.iter().map(|it| Node {
            id: it.id,
            address: it.address.clone(),
        }));
        let groups = Groups::of(cluster, &nodes, &topics).await;
        let served = match state {
            Some(state) => Served::among(&groups.found, state).await,
            None => Served::default(),
        };
        Self {
            topics,
            groups,
            served,
        }
    }

    /// Over all of these topics that the group reads.
    fn route(&self, group_id: &str) -> Route {
        let group = self.groups.found.iter().filter(|it| it.id == group_id);
        let routes =
            Vec::from_iter(group.flat_map(|group| {
                (self.topics.iter()).map(|topic| self.served.route(group, topic))
            }));
        let mut known = [Route::Direct, Route::Headgate].into_iter();
        (known.find(|it| routes.contains(it))).unwrap_or(Route::Unknown)
    }

    fn among_the_topics(&self, is_read: impl Fn(&str) -> bool) -> Option<String> {
        let read = Vec::from_iter(self.topics.iter().filter(|it| is_read(it)).map(|it| &**it));
        match read.len() {
            0 => None,
            1..=NAMED_AT_MOST => Some(read.join(", ")),
            count => Some(format!("{} and {} more topics", read[0], count - 1)),
        }
    }

    pub fn judge(&self, sinks: &[&Connector], around: &Surroundings, report: &mut Report) {
        if self.topics.is_empty() {
            return;
        }
        for sink in sinks {
            self.judge_sink(sink, around, report);
        }
        let of_sinks = Vec::from_iter(sinks.iter().map(|it| it.consumer_group()));
        let (mut known, mut unknown) = (0_usize, Vec::new());
        for group in (self.groups.found.iter()).filter(|it| !of_sinks.contains(&it.id)) {
            let route = self.route(&group.id);
            match route {
                Route::Unknown => unknown.push(&*group.id),
                _ => known += 1,
            }
            let topics = self.among_the_topics(|it| group.reads(it));
            if let (Route::Direct, Some(topics)) = (route, topics) {
                report.on(Part::Kafka, &group.id).add(
                    Warning,
                    "direct-consumer",
                    format!("A member of this group reads {topics} through none of the sidecars, so it would get a large record as chunks or as a pointer."),
                    fix("its bootstrap.servers", around),
                );
            }
        }
        if known > 0 {
            let groups = counted(known, "consumer group");
            report.checked(Part::Kafka, format!("whether headgate serves {groups}"));
        }
        if !unknown.is_empty() {
            let groups = unknown.join(", ");
            report.unchecked(Part::Kafka, format!(
                "whether headgate serves these groups, which cannot be known without a running member and an answer from every sidecar: {groups}"
            ));
        }
        for gap in &self.groups.gaps {
            report.unchecked(Part::Kafka, format!("some consumer groups: {gap}"));
        }
    }

    fn judge_sink(&self, sink: &Connector, around: &Surroundings, report: &mut Report) {
        let name = &sink.name;
        let Some(subscription) = sink.subscription() else {
            let what = format!("the sink {name}, as only Connect can tell which topics it reads");
            return report.unchecked(Part::Connector, what);
        };
        let Some(topics) = self.among_the_topics(|it| subscription.includes(it)) else {
            return;
        };
        // One that was read from a file need not be the one that runs under its name.
        let seen = sink
            .status
            .as_ref()
            .map(|_| self.route(&sink.consumer_group()));
        let evidence = match (seen, bootstrap(sink, around)) {
            (Some(Route::Direct), _) => "through none of the sidecars".to_owned(),
            (Some(Route::Headgate), _) | (_, Bootstrap::Headgate) => {
                return report.checked(Part::Connector, format!("the route of the sink {name}"));
            }
            (_, Bootstrap::Broker(address)) => format!("from {address}, which is a broker"),
            (_, Bootstrap::Unknown) => {
                return report.unchecked(Part::Connector, format!(
                    "whether the sink {name} reads through headgate, which neither its settings nor a running task shows; give --worker-file"
                ));
            }
        };
        let tolerance = sink.settings.get("errors.tolerance");
        let outcome = match tolerance.is_some_and(|it| it.eq_ignore_ascii_case("all")) {
            true => "with errors.tolerance=all it would skip the row",
            false => "its task would fail",
        };
        report.on(Part::Connector, name).add(
            Warning,
            "direct-sink",
            format!("It reads {topics} {evidence}. It would get a large row as chunks or as a pointer, and {outcome}."),
            fix(BOOTSTRAP, around),
        );
    }
}

fn fix(setting: &str, around: &Surroundings) -> String {
    let listen = &around.addresses.listen;
    format!(
        "Set {setting} to a sidecar, such as {listen}. Or give the topics oversize = \"dead-letter\"."
    )
}

enum Bootstrap {
    Broker(Address),
    Headgate,
    Unknown,
}

fn bootstrap(sink: &Connector, around: &Surroundings) -> Bootstrap {
    let of_worker = |key| around.worker.as_ref()?.get(key);
    let servers = (sink.settings.get(BOOTSTRAP))
        .or_else(|| of_worker("consumer.bootstrap.servers"))
        .or_else(|| of_worker("bootstrap.servers"));
    let servers = Vec::from_iter(servers.unwrap_or_default().split(',').map(Address::parse));
    let addresses = &around.addresses;
    match servers.iter().flatten().find(|it| addresses.is_broker(it)) {
        Some(broker) => Bootstrap::Broker(broker.clone()),
        None if (servers.iter())
            .all(|it| it.as_ref().is_some_and(|it| addresses.is_headgate(it))) =>
        {
            Bootstrap::Headgate
        }
        None => Bootstrap::Unknown,
    }
}
