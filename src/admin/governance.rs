//! Which policy governs a topic, and why, over HTTP.

use axum::Json;
use axum::extract::Path;
use serde::Serialize;
use utoipa::ToSchema;

use super::Ready;
use super::policies::Source;
use super::problem::{Answer, Problem};
use crate::policy::Policy;
use crate::protocol::topic::check_name;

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
