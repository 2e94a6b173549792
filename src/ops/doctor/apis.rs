//! Judges what headgate cannot do on a cluster, by the APIs that its brokers offer.

use kafka_protocol::messages::ApiKey::{self, *};

use super::Severity::{self, Advice, Serious, Warning};
use super::{Part, Report};
use crate::protocol::versions::BrokerVersions;

/// The APIs that a job needs, and what follows without one of them, with its fix.
const NEEDS: [(&[ApiKey], Severity, &str, &str); 6] = [
    (
        &[DescribeConfigs],
        Serious,
        "headgate cannot prove that its topics keep their records, and no sidecar becomes ready",
        "Use a cluster or a tier that has it.",
    ),
    (
        &[InitProducerId],
        Serious,
        "headgate cannot write its dead letters or its state",
        "Use a cluster or a tier that has idempotent producers.",
    ),
    (
        &[AddPartitionsToTxn, EndTxn],
        Warning,
        "there are no transactions. A release, a replay, a discard and a repair cannot run",
        "Use a cluster or a tier that has transactions. `headgate dead-letters export` works without them.",
    ),
    (
        &[DescribeProducers],
        Advice,
        "a transactional producer needs a new epoch after its sidecar is killed",
        "Upgrade to Kafka 2.8 or later, or restart such producers when a sidecar has been killed.",
    ),
    (
        &[CreateTopics],
        Advice,
        "headgate cannot create its own topics, and `sweep` keeps a deleted topic's bodies",
        "Create the dead-letter topic and the state topic with the cluster's own tools.",
    ),
    (
        &[DeleteRecords],
        Advice,
        "`dead-letters trim` cannot run",
        "Leave room for the dead-letter topic to grow.",
    ),
];

pub fn judge(versions: &BrokerVersions, reports_rights: bool, report: &mut Report) {
    let notes = &mut report.on(Part::Kafka, "");
    for (needed, severity, consequence, fix) in NEEDS {
        if let Some(api) = needed.iter().find(|api| !versions.offers(**api)) {
            let problem = format!("The brokers have no {api:?}, so {consequence}.");
            notes.add(severity, "missing-api", problem, fix);
        }
    }
    if !reports_rights {
        notes.add(
            Advice,
            "unreported-rights",
            "The brokers report no authorized operations, so headgate tests a client's right to write with an empty Produce request. That holds only on brokers that check the right before the partition, as Kafka and Redpanda do.",
            "On other brokers, send a bad record as a user who may only read, and check that it is refused.",
        );
    }
    if versions.has_share_groups() {
        notes.add(
            Advice,
            "hidden-api",
            "The brokers have share groups, which headgate hides from its clients.",
            "Point share consumers at the brokers. They get a large record as its chunks or its pointer.",
        );
    }
}
