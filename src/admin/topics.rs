//! Topics over HTTP: which flow and which are held, their baselines, and which policy governs each.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use serde::Serialize;
use utoipa::ToSchema;

use super::policies::Source;
use super::problem::{Answer, Problem};
use super::verifications::VerifyStatus;
use super::{Backend, Ready};
use crate::clock::Time;
use crate::metrics::activity::{Activity, STEP_MS};
use crate::ops::changes::Changes;
use crate::ops::columns::{self, Column};
use crate::ops::consumers::Consumers;
use crate::policy::{Policies, Policy, Side};
use crate::protocol::topic::check_name;
use crate::schema::Format;

/// A topic with no record for this long is idle. A blocked producer tries again much sooner.
const IDLE_AFTER_MS: i64 = 60_000;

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

/// Records since each running sidecar started.
#[derive(Default, Serialize, ToSchema)]
pub struct Counts {
    delivered: u64,
    /// Of those delivered, the ones that were rewritten.
    adapted: u64,
    dead_lettered: u64,
    /// Violations that were delivered all the same.
    observed: u64,
    /// Counted again with each retry.
    blocked: u64,
}

impl From<&Activity> for Counts {
    fn from(Activity { totals, .. }: &Activity) -> Self {
        Self {
            delivered: totals.delivered,
            adapted: totals.adapted,
            dead_lettered: totals.dead_lettered,
            observed: totals.observed,
            blocked: totals.blocked,
        }
    }
}

/// Records in each step of the last five minutes, oldest first. Empty if there was none.
#[derive(Default, Serialize, ToSchema)]
pub struct Rates {
    step_seconds: i64,
    delivered: Vec<u32>,
    /// Dead-lettered or blocked.
    refused: Vec<u32>,
}

impl Rates {
    pub fn of(activity: &Activity, now: Time) -> Self {
        let mut steps = activity.recent(now.0);
        if steps.iter().all(|step| *step == Default::default()) {
            steps.clear();
        }
        Self {
            step_seconds: STEP_MS / 1000,
            delivered: steps.iter().map(|step| step.delivered).collect(),
            refused: steps.iter().map(|step| step.refused).collect(),
        }
    }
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

#[derive(Serialize, ToSchema)]
pub struct Match {
    policy: String,
    source: Source,
    pattern: String,
}

#[derive(Serialize, ToSchema)]
pub struct Governance {
    /// Null if the topic's records pass untouched.
    policy: Option<String>,
    source: Option<Source>,
    why: String,
    /// Every pattern that matches the topic, highest rank first.
    matches: Vec<Match>,
}

/// What the baselines, the dead letters and the sidecars' traffic each say of one topic.
#[derive(Default)]
struct Evidence {
    topic: Topic,
    held_since: Option<Time>,
    adapting_since: Option<Time>,
    incomplete_since: Option<Time>,
    activity: Activity,
}

impl Evidence {
    fn weigh(self, name: String, policies: &Policies, now: Time) -> Topic {
        let activity = &self.activity;
        let is_active = now.0 - activity.last_ms < IDLE_AFTER_MS;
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

async fn survey(backend: &Arc<Backend>, is_wanted: impl Fn(&str) -> bool) -> TopicList {
    let (count, count_failed) = backend.backlog().await;
    let mut topics = BTreeMap::<String, Evidence>::new();
    let (services, state) = (&backend.services, &backend.services.state);
    let unknown = |name: &str| (name.to_owned(), Evidence::default());
    topics.extend(state.baselines().topics().map(unknown));
    for change in Changes::of(services).waiting() {
        let is_held = (services.governing(&change.topic)).is_some_and(|it| it.keeps_records_back());
        let evidence = topics.entry(change.topic).or_default();
        let since = match change.is_adapting {
            true => {
                let counts = state.event_counts(&change.id);
                evidence.topic.adapted_events += counts.adapted;
                evidence.topic.refused_events += counts.refused;
                &mut evidence.adapting_since
            }
            false => &mut evidence.held_since,
        };
        *since = since.or(is_held.then_some(Time(change.since_ms)));
        evidence.topic.waiting_changes.push(change.id);
    }
    // Nothing is adapted behind a dead letter under strict order.
    for (name, _) in services.strict_holds() {
        let evidence = topics.entry(name).or_default();
        evidence.held_since = evidence.held_since.or(evidence.adapting_since);
    }
    for (name, results) in backend.services.state.verifications().topics() {
        let evidence = topics.entry(name.to_owned()).or_default();
        evidence.topic.verification = results.into();
    }
    for group in &count.groups {
        let evidence = topics.entry(group.topic.clone()).or_default();
        let since = evidence
            .incomplete_since
            .get_or_insert(Time(group.first_ms));
        *since = Time(group.first_ms).min(*since);
        evidence.topic.waiting_dead_letters += group.count;
        evidence.topic.rules.push(group.rule.clone());
        evidence.topic.rules.dedup();
    }
    for (name, activity) in backend.activities().await {
        let evidence = topics.entry(name).or_default();
        // The count can lag, and a topic must not pass for whole meanwhile.
        let uncounted = activity.last_dead_letter_ms.map(Time);
        let uncounted = uncounted.filter(|at| Some(*at) > count.at);
        evidence.incomplete_since = evidence.incomplete_since.or(uncounted);
        evidence.activity = activity;
    }
    let (policies, now) = (backend.services.policies.in_force.read(), Time::now());
    let wanted = topics.into_iter().filter(|(name, _)| is_wanted(name));
    TopicList {
        topics: wanted
            .map(|(name, it)| it.weigh(name, &policies, now))
            .collect(),
        counted_at: count.at,
        count_failed,
    }
}

/// List the topics that have a baseline, dead letters, a result of `verify`, or traffic through a running sidecar
#[utoipa::path(get, path = "/topics", responses((status = OK, body = TopicList)))]
pub async fn list_topics(Ready(backend): Ready) -> Json<TopicList> {
    Json(survey(&backend, |_| true).await)
}

/// Read a topic, with its baselines
#[utoipa::path(get, path = "/topics/{topic}", responses((status = OK, body = TopicDetail)))]
pub async fn get_topic(
    Ready(backend): Ready,
    Path(topic): Path<String>,
) -> Answer<Json<TopicDetail>> {
    let found = survey(&backend, |name| name == topic).await.topics.pop();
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

/// Say which policy governs a topic, and why
///
/// The topic need not exist yet.
#[utoipa::path(get, path = "/topics/{topic}/policy", responses((status = OK, body = Governance)))]
pub async fn topic_policy(
    Ready(backend): Ready,
    Path(topic): Path<String>,
) -> Answer<Json<Governance>> {
    check_name(&topic).map_err(Problem::invalid)?;
    let policies = backend.services.policies.in_force.read();
    let (policy, matches) = (policies.governing(&topic), policies.matching(&topic));
    let source = |policy: &Policy| match policies.is_stored(policy) {
        true => Source::Stored,
        false => Source::File,
    };
    let why = match (&policy, matches.first()) {
        (None, _) if policies.is_own_topic(&topic) => "it is headgate's own topic".to_owned(),
        (None, _) => "it belongs to Kafka, Connect or Debezium, and no policy matches it by more than a bare `*`".to_owned(),
        (_, None) => "no policy matches it, so the defaults hold".to_owned(),
        (_, Some((pattern, _))) if *pattern == topic => "the policy names it exactly".to_owned(),
        (_, Some((pattern, _))) if matches.len() == 1 => format!("`{pattern}` is the only pattern that matches it"),
        (_, Some((pattern, _))) => format!("`{pattern}` is the most specific of the {} patterns that match it", matches.len()),
    };
    Ok(Json(Governance {
        source: policy
            .as_ref()
            .map(|it| matches.first().map_or(Source::BuiltIn, |_| source(it))),
        policy: policy.map(|it| it.name.clone()),
        why,
        matches: Vec::from_iter(matches.iter().map(|(pattern, policy)| Match {
            policy: policy.name.clone(),
            source: source(policy),
            pattern: (*pattern).to_owned(),
        })),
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
