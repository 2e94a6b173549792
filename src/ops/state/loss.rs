//! Goes on without the state topic or the dead-letter topic that the pipeline had.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::format::state::acts::{Act, Action};
use crate::kafka::{ClusterError, OwnTopic};
use crate::ops::audit;
use crate::services::Options;
use crate::state::StateError;
use crate::state::own_topics::check_not_missing;

#[derive(Default, Serialize)]
pub struct Accepted {
    /// The topics that were lost.
    pub topics: Vec<String>,
    /// The built-in registry's next id, if the state was lost.
    pub next_schema_id: Option<i32>,
}

/// Does nothing if neither topic was lost.
pub async fn accept_loss(options: &Options, by: &str, why: &str) -> anyhow::Result<Accepted> {
    let (cluster, topic) = (options.cluster().await?, &options.state_topic);
    match check_not_missing(&cluster, topic).await {
        Err(ClusterError::StateLost(..)) => cluster.ensure(topic, OwnTopic::State).await?,
        checked => checked.and(cluster.inspect(topic, OwnTopic::State).await)?,
    };
    let (state, mut accepted) = (options.whole_state(&cluster).await?, Accepted::default());
    let checked = state.check_fit_for(&options.dead_letter_topic).await;
    if let Err(StateError::Cluster(ClusterError::StateLost(..))) = checked {
        accepted.next_schema_id = Some(state.accept_loss().await?);
        accepted.topics.push(topic.clone());
    } else {
        checked?;
    }
    // The topics that sidecars once wrote to, and no longer do, may be gone.
    let sidecars = state.sidecars();
    let records = sidecars
        .all()
        .into_iter()
        .filter_map(|it| it.record.as_ref());
    let mut used = BTreeSet::from_iter(records.map(|it| &it.dead_letter_topic));
    used.insert(&options.dead_letter_topic);
    for name in used {
        let known = state.dead_letter_topics().contains(name);
        if known && (state.check_dead_letter_topic(name, cluster.topic_id(name).await?)).is_err() {
            state.accept_dead_letter_topic(name).await?;
            accepted.topics.push(name.clone());
        }
    }
    if !accepted.topics.is_empty() {
        let act = Act {
            what: Some(format!("`{}`", accepted.topics.join("` and `"))),
            why: Some(why.to_owned()),
            ..Act::new(Action::LossAccepted, by)
        };
        audit::record(&state, act).await?;
    }
    Ok(accepted)
}
