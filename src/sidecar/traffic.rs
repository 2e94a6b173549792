//! Each topic's counts and rates for the whole pipeline. Sidecars pass theirs through the state
//! topic, and only while someone looks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Running;
use crate::clock::now_ms;
use crate::format::state::sidecar::{SidecarId, Traffic};
use crate::metrics::activity::Activity;
use crate::state::{Sidecars, State};

/// Half of what a topic takes by default.
const MAX_REPORT_BYTES: usize = 512 << 10;
/// Before compression. A sidecar with many busy topics reports less often.
const BYTES_PER_SECOND: f32 = 32768.0;
/// How long a list of topics waits for the other sidecars before it makes do with their last reports.
const REPORTS_WAIT: Duration = Duration::from_millis(700);

#[derive(Default)]
pub struct TrafficReporter {
    rest_until: Option<Instant>,
}

impl TrafficReporter {
    /// Writes nothing if the last report is still true.
    pub async fn report(&mut self, running: &Running, state: &State) {
        if self.rest_until.is_some_and(|it| Instant::now() < it) {
            return;
        }
        let (traffic, bytes) = report_of(running.metrics.activities(), now_ms());
        if *state
            .sidecars()
            .traffic(running.id)
            .unwrap_or(&Traffic::default())
            == traffic
        {
            return;
        }
        let rest = Duration::from_secs_f32(bytes as f32 / BYTES_PER_SECOND);
        self.rest_until = Some(Instant::now() + rest);
        if let Err(error) = state.put_of(running.id, &traffic).await {
            tracing::warn!(%error, "cannot give the other sidecars this one's counts");
        }
    }
}

/// Also returns about how many bytes the report takes.
fn report_of(mut activities: Vec<(String, Activity)>, now_ms: i64) -> (Traffic, usize) {
    activities.sort_by_key(|(_, it)| Reverse(it.last_ms));
    let (mut topics, mut bytes) = (BTreeMap::new(), 0);
    for (name, activity) in &activities {
        let report = activity.report(now_ms);
        bytes += serde_json::to_vec(&(name, &report)).map_or(0, |it| it.len());
        if bytes > MAX_REPORT_BYTES {
            break;
        }
        topics.insert(name.clone(), report);
    }
    let left_out = activities.len() - topics.len();
    (Traffic { topics, left_out }, bytes)
}

impl Running {
    /// Each topic's activity on one sidecar. Another sidecar's is as it last reported it.
    pub fn activities_of(&self, id: SidecarId, sidecars: &Sidecars) -> Vec<(String, Activity)> {
        if id == self.id {
            return self.metrics.activities();
        }
        let topics = sidecars.traffic(id).into_iter().flat_map(|it| &it.topics);
        topics.map(|(name, it)| (name.clone(), it.into())).collect()
    }

    /// Each topic's activity, summed over the running sidecars.
    pub async fn activities(&self, state: &State) -> Vec<(String, Activity)> {
        // The list of sidecars tells of those that do not answer.
        let _ = timeout(REPORTS_WAIT, state.hear_sidecars(self.id)).await;
        let (sidecars, mut topics) = (
            state.sidecars(),
            BTreeMap::from_iter(self.metrics.activities()),
        );
        for other in sidecars.running().iter().filter(|it| it.id != self.id) {
            for (name, activity) in self.activities_of(other.id, &sidecars) {
                topics.entry(name).or_default().merge(&activity);
            }
        }
        topics.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::state::Kind;

    #[test]
    fn a_report_of_very_many_topics_keeps_the_latest_and_counts_the_rest() {
        let topic = |at_ms: i64| {
            let mut activity = Activity::default();
            activity.add(at_ms, Default::default());
            (format!("shop.public.table_{at_ms}"), activity)
        };
        let (traffic, _) = report_of((1..=20_000).map(topic).collect(), 20_000);
        assert!(traffic.encode().value.len() <= MAX_REPORT_BYTES);
        assert!(traffic.left_out > 0 && traffic.topics.contains_key("shop.public.table_20000"));
        assert_eq!(traffic.topics.len() + traffic.left_out, 20_000);
    }
}
