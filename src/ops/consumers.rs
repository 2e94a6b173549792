//! Who reads a topic: its consumer groups and sink connectors, and whether through headgate.
//!
//! What cannot be found out is said beside the lists, and is never an error.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::connectors::{Connect, Connector};
use crate::format::group_members::digest;
use crate::kafka::routes::Brokers;
use crate::kafka::{Group, Groups, Node};
use crate::services::Services;
use crate::state::State;
use crate::text::printable;

/// For each of Kafka, Connect and the sidecars.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

/// How a consumer reaches the brokers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    /// At least one of its members uses none of this pipeline's sidecars.
    Direct,
    Headgate,
    /// It has no member now, or not every sidecar could say who uses it.
    Unknown,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct ConsumerGroup {
    pub name: String,
    /// Kafka's word, such as `Stable` or `Empty`.
    pub state: String,
    /// Those that have partitions of the topic.
    pub members: usize,
    /// Over the partitions on which it has committed; null if there is none.
    pub lag: Option<i64>,
    /// The sink connector whose group this is.
    pub connector: Option<String>,
    pub route: Route,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Sink {
    pub name: String,
    /// Connect's word, and `FAILED` if any task has failed.
    pub state: Option<String>,
    pub group: String,
    pub lag: Option<i64>,
    pub route: Route,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Consumers {
    pub groups: Vec<ConsumerGroup>,
    /// Why there may be other groups, or their lag is missing.
    pub groups_unknown: Option<String>,
    pub sinks: Vec<Sink>,
    /// Why there may be other sinks.
    pub sinks_unknown: Option<String>,
}

/// The members of groups that the sidecars say they serve.
#[derive(Default)]
pub struct Served {
    digests: BTreeSet<String>,
    /// Whether every sidecar has just given a complete list.
    is_all: bool,
}

impl Served {
    /// Asks the sidecars, unless their last answers already list every member. The groups must have
    /// been described before, so that an answer is newer than each member.
    pub async fn among(groups: &[Group], state: &State) -> Self {
        let known = Self::as_last_said(state, false);
        if (groups.iter()).all(|group| group.members.iter().all(|it| known.has(group, &it.id))) {
            return known;
        }
        let asked = state.running_sidecars();
        let answered = timeout(ANSWER_WITHIN, state.check_sidecars()).await;
        let is_fresh = matches!(answered, Ok(Ok(()))) && asked == state.running_sidecars();
        Self::as_last_said(state, is_fresh && !asked.is_empty())
    }

    fn as_last_said(state: &State, is_fresh: bool) -> Self {
        let sidecars = state.sidecars();
        let lists = Vec::from_iter(sidecars.running().iter().map(|it| it.members.clone()));
        Self {
            is_all: is_fresh
                && (lists.iter()).all(|it| it.as_ref().is_some_and(|it| it.is_complete)),
            digests: (lists
                .iter()
                .flatten()
                .flat_map(|it| it.digests.iter().cloned()))
            .collect(),
        }
    }

    fn has(&self, group: &Group, member: &str) -> bool {
        (self.digests).contains(&digest(group.id.as_bytes(), member.as_bytes()))
    }

    pub fn route(&self, group: &Group, topic: &str) -> Route {
        let members = Vec::from_iter(group.members_on(topic));
        match members.iter().all(|it| self.has(group, &it.id)) {
            true if !members.is_empty() => Route::Headgate,
            // A member that is still joining has not named itself to a sidecar yet.
            false if self.is_all && group.state == "Stable" => Route::Direct,
            _ => Route::Unknown,
        }
    }
}

impl Consumers {
    pub async fn of(services: &Services, connect: Option<&Connect>, topic: &str) -> Self {
        let ((mut groups, groups_unknown), (sinks, sinks_unknown)) =
            tokio::join!(groups(services, topic), sinks(connect, topic));
        let sinks = sinks.iter().map(|connector| {
            let name = connector.consumer_group();
            let mut group = groups.iter_mut().find(|it| it.name == name);
            if let Some(group) = &mut group {
                group.connector = Some(connector.name.clone());
            }
            let failed = connector.tasks.iter().find(|it| it.state == "FAILED");
            Sink {
                name: connector.name.clone(),
                state: (failed.or(connector.status.as_ref())).map(|it| it.state.clone()),
                lag: group.as_ref().and_then(|it| it.lag),
                route: group.map_or(Route::Unknown, |it| it.route),
                group: name,
            }
        });
        Self {
            sinks: sinks.collect(),
            sinks_unknown: in_words(sinks_unknown),
            groups,
            groups_unknown: in_words(groups_unknown),
        }
    }
}

fn in_words(gaps: Vec<String>) -> Option<String> {
    (!gaps.is_empty()).then(|| printable(&gaps.join("; "), 2000))
}

/// The reason, for whoever has failed or is late.
async fn in_time<T>(
    who: &str,
    answer: impl Future<Output = anyhow::Result<T>>,
) -> Result<T, String> {
    match timeout(ANSWER_WITHIN, answer).await {
        Ok(answer) => answer.map_err(|error| format!("{who} cannot be asked: {error}")),
        Err(_) => Err(format!("{who} has not answered within {ANSWER_WITHIN:?}")),
    }
}

async fn groups(services: &Services, topic: &str) -> (Vec<ConsumerGroup>, Vec<String>) {
    let asked = async {
        let nodes = services.cluster.nodes(&services.state_topic).await?;
        let topics = [topic.to_owned()].into();
        Ok((Groups::of(&services.cluster, &nodes, &topics).await, nodes))
    };
    let (Groups { found, gaps }, nodes) = match in_time("Kafka", asked).await {
        Ok(answer) => answer,
        Err(gap) => return (Vec::new(), vec![gap]),
    };
    let (served, ends) = tokio::join!(
        Served::among(&found, &services.state),
        in_time("for the lag, Kafka", ends(services, nodes, topic, &found)),
    );
    let lag = |group: &Group| {
        let (ends, committed) = (ends.as_ref().ok()?, group.committed.get(topic)?);
        let behind = |(partition, offset): (_, &i64)| Some((ends.get(partition)? - offset).max(0));
        committed.iter().map(behind).sum()
    };
    let groups = found.iter().map(|group| ConsumerGroup {
        name: group.id.clone(),
        state: group.state.clone(),
        members: group.members_on(topic).count(),
        lag: lag(group),
        connector: None,
        route: served.route(group, topic),
    });
    let groups = groups.collect();
    (groups, gaps.into_iter().chain(ends.err()).collect())
}

/// Of each partition on which one of the groups has committed.
async fn ends(
    services: &Services,
    nodes: Vec<Node>,
    topic: &str,
    groups: &[Group],
) -> anyhow::Result<BTreeMap<i32, i64>> {
    const PARTITIONS_AT_ONCE: usize = 8;
    let brokers = &Brokers::new(nodes, &services.cluster, &services.budget.responses);
    let committed = groups.iter().filter_map(|it| it.committed.get(topic));
    let partitions = BTreeSet::from_iter(committed.flat_map(|it| it.keys().copied()));
    let mut ends = BTreeMap::new();
    for some in Vec::from_iter(partitions).chunks(PARTITIONS_AT_ONCE) {
        let found = try_join_all(some.iter().map(|it| brokers.end(topic, *it))).await?;
        ends.extend(some.iter().copied().zip(found));
    }
    Ok(ends)
}

async fn sinks(connect: Option<&Connect>, topic: &str) -> (Vec<Connector>, Vec<String>) {
    let Some(connect) = connect else {
        return (
            Vec::new(),
            vec!["Connect is not known; give --connect".into()],
        );
    };
    let mut sinks = match in_time("Connect", async { Ok(connect.connectors().await?) }).await {
        Ok(all) => all,
        Err(gap) => return (Vec::new(), vec![gap]),
    };
    let mut gaps = Vec::new();
    sinks.retain(|it| match it.subscription() {
        Some(subscription) => subscription.includes(topic),
        None => {
            gaps.push(format!(
                "only Connect can tell which topics {} reads",
                it.name
            ));
            false
        }
    });
    (sinks, gaps)
}
