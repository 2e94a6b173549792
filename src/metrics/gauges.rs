//! The gauges that are worked out afresh for each scrape, so that a series ends with its subject.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{MAX_TOPICS, Metrics, OTHER_TOPICS};
use crate::cdc::HEARTBEAT_PREFIX;
use crate::database::postgres::Slot;
use crate::format::state::verification::{Verification, VerifyOutcome};

/// What the rest of the sidecar knows at the moment of a scrape.
#[derive(Default)]
pub struct Gauges {
    pub is_ready: bool,
    /// The topic of each change that waits for a decision, or of a strict hold, and since when.
    pub waiting_since_ms: Vec<(String, i64)>,
    /// The same for each change whose events are adapted, which is not among those.
    pub adapting_since_ms: Vec<(String, i64)>,
    pub sidecars: usize,
    /// The files and settings in which those differ.
    pub sidecar_differences: usize,
    pub verified: Vec<VerifiedTopic>,
    /// `None` until they have been counted.
    pub waiting_letters: Option<WaitingLetters>,
    /// Each destination for which messages wait, and since when.
    pub undelivered_since_ms: Vec<(String, i64)>,
}

pub struct WaitingLetters {
    pub counted_ms: i64,
    /// A topic, how many wait, and since when. A topic can have several.
    pub groups: Vec<(String, u64, i64)>,
}

/// What `verify` last found of a topic.
pub struct VerifiedTopic {
    topic: String,
    outcome: VerifyOutcome,
    differences: u64,
    finished_ms: i64,
    proved_equal_ms: Option<i64>,
}

impl VerifiedTopic {
    pub fn new(result: &Verification, proved_equal_ms: Option<i64>) -> Self {
        Self {
            topic: result.topic.clone(),
            outcome: result.outcome,
            differences: result.differences(),
            finished_ms: result.finished_ms,
            proved_equal_ms,
        }
    }
}

struct MetricsPage(Registry);

impl MetricsPage {
    fn flag(&mut self, name: &str, help: &str, is_set: bool) {
        self.count(name, help, is_set.into());
    }

    fn count(&mut self, name: &str, help: &str, count: usize) {
        let gauge = Gauge::<i64>::default();
        gauge.set(count as i64);
        self.0.register(name, help, gauge);
    }

    fn family(
        &mut self,
        (name, label): (&str, &'static str),
        help: &str,
        series: impl IntoIterator<Item = (String, f64)>,
    ) {
        let family = Family::<[(&'static str, String); 1], Gauge<f64, AtomicU64>>::default();
        for (subject, value) in series {
            family.get_or_create(&[(label, subject)]).set(value);
        }
        self.0.register(name, help, family);
    }

    fn verified(&mut self, topics: &[VerifiedTopic]) {
        let outcomes = Family::<[(&'static str, String); 2], Gauge>::default();
        for it in topics {
            let outcome = it.outcome.name().to_owned();
            let labels = [("topic", it.topic.clone()), ("outcome", outcome)];
            outcomes.get_or_create(&labels).set(1);
        }
        let help = "1 for the outcome of a topic's last verify";
        self.0.register("verify_outcome", help, outcomes);
        let mut each = |name, help, read: fn(&VerifiedTopic) -> f64| {
            let series = topics.iter().map(|it| (it.topic.clone(), read(it)));
            self.family((name, "topic"), help, series);
        };
        each(
            "verify_differences",
            "Rows that a topic's last verify found missing, extra or different",
            |it| it.differences as f64,
        );
        each(
            "verify_timestamp_seconds",
            "When a topic's last verify ended",
            |it| it.finished_ms as f64 / 1000.0,
        );
        each(
            "verify_equal_timestamp_seconds",
            "When a topic was last proved equal to its table, or 0 if it never was",
            |it| it.proved_equal_ms.unwrap_or(0) as f64 / 1000.0,
        );
    }

    fn waiting_letters(&mut self, letters: &WaitingLetters, now_ms: i64) {
        let (mut counts, mut since_ms) = (BTreeMap::new(), Vec::new());
        for (topic, count, first_ms) in &letters.groups {
            *entry_within_limit(&mut counts, topic) += *count as f64;
            since_ms.push((topic.clone(), *first_ms));
        }
        self.family(
            ("waiting_dead_letters", "topic"),
            "Dead letters that have been neither replayed nor discarded",
            counts,
        );
        self.family(
            ("waiting_dead_letters_age_seconds", "topic"),
            "Time for which the oldest of those has waited",
            longest_ms(&since_ms, now_ms).into_iter().map(seconds),
        );
        self.count(
            "dead_letters_counted_timestamp_seconds",
            "When the waiting dead letters were last counted",
            letters.counted_ms as usize / 1000,
        );
    }

    fn slots(&mut self, slots: &[Slot]) {
        let mut each = |name, help, read: fn(&Slot) -> Option<i64>| {
            let series = slots
                .iter()
                .filter_map(|slot| Some((slot.name.clone(), read(slot)? as f64)));
            self.family((name, "slot"), help, series);
        };
        each(
            "slot_retained_bytes",
            "WAL that PostgreSQL keeps for a replication slot",
            |slot| slot.retained_bytes,
        );
        each(
            "slot_lag_bytes",
            "WAL that a logical slot's reader has yet to confirm",
            |slot| slot.lag_bytes,
        );
        each("slot_active", "Whether a slot is being read", |slot| {
            Some(slot.is_active.into())
        });
        each(
            "slot_lost",
            "Whether PostgreSQL has removed WAL that a slot needs",
            |slot| Some(slot.is_lost().into()),
        );
    }
}

fn entry_within_limit<'a, T: Default>(
    topics: &'a mut BTreeMap<String, T>,
    topic: &str,
) -> &'a mut T {
    let has_room = topics.len() < MAX_TOPICS || topics.contains_key(topic);
    let topic = if has_room { topic } else { OTHER_TOPICS };
    topics.entry(topic.to_owned()).or_default()
}

/// Another host's clock may be ahead of this one.
fn seconds((subject, ms): (String, i64)) -> (String, f64) {
    (subject, ms.max(0) as f64 / 1000.0)
}

/// For each topic, the time since its earliest.
fn longest_ms(since_ms: &[(String, i64)], now_ms: i64) -> BTreeMap<String, i64> {
    let mut topics = BTreeMap::<String, i64>::new();
    for (topic, since_ms) in since_ms {
        let longest = entry_within_limit(&mut topics, topic);
        *longest = now_ms.saturating_sub(*since_ms).max(*longest);
    }
    topics
}

impl Metrics {
    pub(super) fn gauges(&self, gauges: &Gauges, now_ms: i64) -> Registry {
        let (mut heartbeats, mut lags) = (Vec::new(), Vec::new());
        let mut held = gauges.waiting_since_ms.clone();
        for (topic, known) in self.topics.read().iter() {
            let activity = known.activity.lock();
            if topic.starts_with(HEARTBEAT_PREFIX) && activity.totals.delivered > 0 {
                heartbeats.push((topic.clone(), now_ms - activity.last_ms));
            }
            lags.extend(activity.lag_ms(now_ms).map(|ms| (topic.clone(), ms)));
            let blocked_since_ms = activity.still_blocked_since_ms(now_ms);
            held.extend(blocked_since_ms.map(|ms| (topic.clone(), ms)));
        }

        let mut page = MetricsPage(Registry::with_prefix("headgate"));
        page.flag("ready", "Whether /readyz says 200", gauges.is_ready);
        page.count(
            "sidecars",
            "Sidecars that the state topic takes for running",
            gauges.sidecars,
        );
        page.count(
            "sidecar_differences",
            "Policy files, schema files and settings in which the running sidecars differ",
            gauges.sidecar_differences,
        );
        page.family(
            ("heartbeat_age_seconds", "topic"),
            "Time since Kafka acknowledged a Debezium heartbeat",
            heartbeats.into_iter().map(seconds),
        );
        page.family(
            ("source_lag_seconds", "topic"),
            "Time from the database's commit of a recent event to Kafka's acknowledgement",
            lags.into_iter().map(seconds),
        );
        page.family(
            ("held_seconds", "topic"),
            "Time for which a change has waited for a decision, or a policy has blocked the topic or queued its records",
            longest_ms(&held, now_ms).into_iter().map(seconds),
        );
        page.family(
            ("adapting_seconds", "topic"),
            "Time for which the events of a pending change have been adapted",
            (longest_ms(&gauges.adapting_since_ms, now_ms).into_iter()).map(seconds),
        );
        page.family(
            ("undelivered_seconds", "destination"),
            "Time for which the oldest message that a destination has yet to take has waited",
            (longest_ms(&gauges.undelivered_since_ms, now_ms).into_iter()).map(seconds),
        );
        if let Some(letters) = &gauges.waiting_letters {
            page.waiting_letters(letters, now_ms);
        }
        page.verified(&gauges.verified);
        if let Some(slots) = &*self.slots.lock() {
            page.flag(
                "postgres_up",
                "Whether PostgreSQL answered the last poll",
                slots.is_some(),
            );
            page.slots(slots.as_deref().unwrap_or_default());
        }
        page.0
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::text;

    use super::*;
    use crate::gate::Rule;
    use crate::metrics::{Outcome, now_ms};

    fn samples(metrics: &Metrics, waiting: &[(&str, i64)], now_ms: i64) -> Vec<String> {
        let gauges = Gauges {
            is_ready: true,
            waiting_since_ms: waiting.iter().map(|it| (it.0.to_owned(), it.1)).collect(),
            ..Gauges::default()
        };
        let mut page = String::new();
        text::encode(&mut page, &metrics.gauges(&gauges, now_ms)).unwrap();
        let samples = page.lines().filter(|line| !line.starts_with('#'));
        samples.skip(3).map(str::to_owned).collect()
    }

    #[test]
    fn a_topic_is_held_since_its_oldest_change_and_its_name_stays_text() {
        let waiting = [("a\"b", 4000), ("a\"b", 1500)];
        assert_eq!(
            samples(&Metrics::default(), &waiting, 10_000),
            [r#"headgate_held_seconds{topic="a\"b"} 8.5"#]
        );
    }

    #[test]
    fn a_blocked_topic_is_held_until_it_flows_or_its_producer_gives_up() {
        let metrics = Metrics::default();
        metrics.count("orders", Outcome::Blocked(Rule::Malformed), 1);
        assert_eq!(samples(&metrics, &[], now_ms()).len(), 1);
        assert!(samples(&metrics, &[], now_ms() + 60_000).is_empty());
        metrics.count("orders", Outcome::Forwarded, 1);
        assert!(samples(&metrics, &[], now_ms()).is_empty());
    }

    #[test]
    fn held_topics_past_the_limit_share_one_series() {
        let names: Vec<_> = (0..MAX_TOPICS + 5).map(|it| it.to_string()).collect();
        let waiting: Vec<_> = names.iter().map(|name| (name.as_str(), 0)).collect();
        assert_eq!(
            samples(&Metrics::default(), &waiting, 1).len(),
            MAX_TOPICS + 1
        );
    }
}
