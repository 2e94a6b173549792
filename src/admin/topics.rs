//! Topics over HTTP: which flow and which are held, their baselines, and who reads them.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use serde::Serialize;
use utoipa::ToSchema;

use super::problem::{Answer, Problem};
use super::traffic::{Counts, Rates};
use super::verifications::VerifyStatus;
use super::{Backend, Ready};
use crate::clock::Time;
use crate::metrics::activity::Activity;
use crate::ops::changes::Changes;
use crate::ops::columns::{self, Column};
use crate::ops::consumers::Consumers;
use crate::policy::{Policies, Side};
use crate::protocol::topic::check_name;
use crate::schema::Format;

/// The first of these that applies.
#[derive(Clone, Copy, Default, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Flow {
    /// The policy refuses its batches, so its producer stands still.
    Blocked,
    /// A change of its schema waits for a decision.
    Held,
    /// The same, but its events are rewritten to the baseline meanwhile. Dead letters may wait.
    Adapting,
    /// Dead letters wait, so the topic lacks events.
    Incomplete,
    Flowing,
    /// No sidecar has seen a record for a minute.
    #[default]
    Idle,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Topic {
    name: String,
    flow: Flow,
    /// When `flow` began, if that is known.
    since: Option<Time>,
    /// Null if its records pass untouched.
    policy: Option<String>,
    /// Whom that policy names as answering for it.
    owner: Option<String>,
    /// The ids of its changes that wait for a decision, oldest first.
    waiting_changes: Vec<String>,
    /// Under those of them that are adapting, by all sidecars.
    adapted_events: u64,
    refused_events: u64,
    waiting_dead_letters: u64,
    /// The rules under which those were refused.
    rules: Vec<String>,
    counts: Counts,
    rates: Rates,
    verification: VerifyStatus,
}

#[derive(Serialize, ToSchema)]
pub struct TopicList {
    topics: Vec<Topic>,
    /// When the dead letters were counted; null until the first count has ended.
    counted_at: Option<Time>,
    /// Why they cannot be counted now.
    count_failed: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Baseline {
    /// `key` or `value`.
    #[schema(value_type = String)]
    side: Side,
    record_type: Option<String>,
    #[schema(value_type = String)]
    format: Format,
    /// How often it has moved, counting the first time.
    revision: u64,
    columns: Vec<Column>,
    schema: String,
}

#[derive(Serialize, ToSchema)]
pub struct TopicDetail {
    #[serde(flatten)]
    topic: Topic,
    baselines: Vec<Baseline>,
}

/// What the baselines, the dead letters and the sidecars' traffic each say of one topic.
#[derive(Default)]
struct TopicFacts {
    topic: Topic,
    held_since: Option<Time>,
    adapting_since: Option<Time>,
    incomplete_since: Option<Time>,
    activity: Activity,
}

impl TopicFacts {
    fn into_topic(self, name: String, policies: &Policies, now: Time) -> Topic {
        let activity = &self.activity;
        let is_active = activity.is_active(now.0);
        let lately = |since_ms: Option<i64>| since_ms.filter(|_| is_active).map(Time);
        let flows = [
            (Flow::Blocked, lately(activity.blocked_since_ms)),
            (Flow::Held, self.held_since),
            (Flow::Adapting, self.adapting_since),
            (Flow::Incomplete, self.incomplete_since),
            (Flow::Flowing, lately(activity.flowing_since_ms)),
        ];
        let last = Some(Time(activity.last_ms)).filter(|it| it.0 > 0);
        let found = flows.into_iter().find(|(_, since)| since.is_some());
        let (flow, since) = found.unwrap_or(match is_active {
            true => (Flow::Flowing, last),
            false => (Flow::Idle, last),
        });
        let policy = policies.governing(&name);
        Topic {
            owner: policy.as_ref().and_then(|it| it.owner.clone()),
            policy: policy.map(|it| it.name.clone()),
            name,
            flow,
            since,
            counts: activity.into(),
            rates: Rates::of(activity, now),
            ..self.topic
        }
    }
}

async fn topics_where(backend: &Arc<Backend>, is_wanted: impl Fn(&str) -> bool) -> TopicList {
    let (count, count_failed) = backend.backlog().await;
    let mut topics = BTreeMap::<String, TopicFacts>::new();
    let (services, state) = (&backend.services, &backend.services.state);
    let unknown = |name: &str| (name.to_owned(), TopicFacts::default());
    topics.extend(state.baselines().topics().map(unknown));
    for change in Changes::of(services).waiting() {
        let is_held = (services.governing(&change.topic)).is_some_and(|it| it.keeps_records_back());
        let facts = topics.entry(change.topic).or_default();
        let since = match change.is_adapting {
            true => {
                let counts = state.event_counts(&change.id);
                facts.topic.adapted_events += counts.adapted;
                facts.topic.refused_events += counts.refused;
                &mut facts.adapting_since
            }
            false => &mut facts.held_since,
        };
        *since = since.or(is_held.then_some(Time(change.since_ms)));
        facts.topic.waiting_changes.push(change.id);
    }
    // Nothing is adapted behind a dead letter under strict order.
    for (name, _) in services.strict_holds() {
        let facts = topics.entry(name).or_default();
        facts.held_since = facts.held_since.or(facts.adapting_since);
    }
    for (name, results) in state.verifications().topics() {
        let facts = topics.entry(name.to_owned()).or_default();
        facts.topic.verification = results.into();
    }
    for group in &count.groups {
        let facts = topics.entry(group.topic.clone()).or_default();
        let since = facts.incomplete_since.get_or_insert(Time(group.first_ms));
        *since = Time(group.first_ms).min(*since);
        facts.topic.waiting_dead_letters += group.count;
        facts.topic.rules.push(group.rule.clone());
        facts.topic.rules.dedup();
    }
    for (name, activity) in backend.sidecar.activities(state).await {
        let facts = topics.entry(name).or_default();
        // The count can lag, and a topic must not pass for whole meanwhile.
        let uncounted = activity.last_dead_letter_ms.map(Time);
        let uncounted = uncounted.filter(|at| Some(*at) > count.at);
        facts.incomplete_since = facts.incomplete_since.or(uncounted);
        facts.activity = activity;
    }
    let (policies, now) = (backend.services.policies.in_force.read(), Time::now());
    let wanted = topics.into_iter().filter(|(name, _)| is_wanted(name));
    TopicList {
        topics: wanted
            .map(|(name, it)| it.into_topic(name, &policies, now))
            .collect(),
        counted_at: count.at,
        count_failed,
    }
}

/// List the topics that have a baseline, dead letters, a result of `verify`, or traffic through a running sidecar
#[utoipa::path(get, path = "/topics", responses((status = OK, body = TopicList)))]
pub async fn list_topics(Ready(backend): Ready) -> Json<TopicList> {
    Json(topics_where(&backend, |_| true).await)
}

/// Read a topic, with its baselines
#[utoipa::path(get, path = "/topics/{topic}", responses((status = OK, body = TopicDetail)))]
pub async fn get_topic(
    Ready(backend): Ready,
    Path(topic): Path<String>,
) -> Answer<Json<TopicDetail>> {
    let found = topics_where(&backend, |name| name == topic)
        .await
        .topics
        .pop();
    let found = found
        .ok_or_else(|| Problem::not_found(format!("headgate has seen nothing of `{topic}`")))?;
    let baselines = backend.services.state.baselines().of(&topic);
    let baselines = baselines.histories().iter().map(|it| Baseline {
        side: it.side,
        record_type: Some(it.record_type.clone()).filter(|name| !name.is_empty()),
        format: it.definition.format,
        revision: it.revision,
        columns: columns::of(&it.schema()),
        schema: it.definition.text.clone(),
    });
    Ok(Json(TopicDetail {
        topic: found,
        baselines: baselines.collect(),
    }))
}

/// List a topic's consumer groups with their lag, and its sink connectors
///
/// What cannot be found out is said beside each list.
#[utoipa::path(get, path = "/topics/{topic}/consumers", responses((status = OK, body = Consumers)))]
pub async fn topic_consumers(
    Ready(backend): Ready,
    Path(topic): Path<String>,
) -> Answer<Json<Consumers>> {
    check_name(&topic).map_err(Problem::invalid)?;
    let connect = backend.sidecar.connect.as_ref();
    Ok(Json(
        Consumers::of(&backend.services, connect, &topic).await,
    ))
}
