//! What the sidecar counts, and its rendering for Prometheus.

pub mod activity;
mod gauges;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::Notify;

use self::activity::{Activity, Counts};
pub use self::gauges::{Gauges, VerifiedTopic, WaitingLetters};
use crate::budget::Budget;
use crate::clock::now_ms;
use crate::database::postgres::Slot;
use crate::format::content::Damage;
use crate::format::state::adapted::{AdaptedCounts, EventCounts};
use crate::gate::Rule;

/// Further topics are counted together, under a name that Kafka does not allow.
const MAX_TOPICS: usize = 20_000;
const OTHER_TOPICS: &str = "(other)";

/// What became of a record.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Forwarded,
    Compressed,
    Chunked,
    ClaimChecked,
    /// Beside the outcome by which it was delivered.
    Adapted,
    DeadLettered(Rule),
    Observed(Rule),
    Blocked(Rule),
}

/// What became of a message for one destination.
#[derive(Clone, Copy, Debug)]
pub enum MessageOutcome {
    Sent,
    /// It will be tried again.
    Failed,
    Dropped,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RecordLabels {
    topic: Arc<String>,
    verdict: &'static str,
    rule: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct DamageLabels {
    topic: Arc<String>,
    cause: &'static str,
}

type ByTopic = Family<[(&'static str, Arc<String>); 1], Counter>;

struct TopicMetrics {
    label: Arc<String>,
    activity: Mutex<Activity>,
    /// Its series of `records` that nearly every batch adds to.
    forwarded: OnceLock<Counter>,
}

pub struct Metrics {
    registry: Registry,
    topics: RwLock<HashMap<String, Arc<TopicMetrics>>>,
    records: Family<RecordLabels, Counter>,
    refusals: Family<[(&'static str, i16); 1], Counter>,
    free_bytes: Family<[(&'static str, &'static str); 1], Gauge>,
    restored: ByTopic,
    held_fetches: ByTopic,
    damaged: Family<DamageLabels, Counter>,
    /// `None` unless PostgreSQL is watched, and `Some(None)` while it does not answer.
    slots: Mutex<Option<Option<Vec<Slot>>>>,
    messages: Family<[(&'static str, String); 2], Counter>,
    pub connections: Gauge,
    pub sequence_resets: Counter,
    /// Under policies that adapt. These go to the state topic, and not to Prometheus.
    pub of_changes: Mutex<AdaptedCounts>,
    pub changes_counted: Notify,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("headgate"),
            topics: RwLock::default(),
            records: Family::default(),
            refusals: Family::default(),
            free_bytes: Family::default(),
            restored: Family::default(),
            held_fetches: Family::default(),
            damaged: Family::default(),
            slots: Mutex::default(),
            messages: Family::default(),
            connections: Gauge::default(),
            sequence_resets: Counter::default(),
            of_changes: Mutex::default(),
            changes_counted: Notify::new(),
        };
        let registry = &mut metrics.registry;
        registry.register(
            "records",
            "Records by what became of them",
            metrics.records.clone(),
        );
        registry.register(
            "refused_batches",
            "Batches answered with an error, by its Kafka code",
            metrics.refusals.clone(),
        );
        registry.register(
            "memory_free_bytes",
            "Unreserved bytes in each pool of the budget",
            metrics.free_bytes.clone(),
        );
        registry.register(
            "connections",
            "Open client connections",
            metrics.connections.clone(),
        );
        registry.register(
            "sequence_resets",
            "Times a broker disputed headgate's sequence numbers",
            metrics.sequence_resets.clone(),
        );
        registry.register(
            "restored_records",
            "Records put together again for a consumer",
            metrics.restored.clone(),
        );
        registry.register(
            "damaged_records",
            "Records that could not be put together again",
            metrics.damaged.clone(),
        );
        registry.register(
            "held_fetches",
            "Fetches cut short at a record that cannot be had for now",
            metrics.held_fetches.clone(),
        );
        registry.register(
            "messages",
            "Messages that were sent or dropped, and attempts that failed",
            metrics.messages.clone(),
        );
        metrics
    }
}

impl Metrics {
    /// `topic` must be one that a broker has confirmed, so its name needs no escaping.
    pub fn count(&self, topic: &str, outcome: Outcome, records: usize) {
        let (verdict, rule) = match outcome {
            Outcome::Forwarded => ("forwarded", ""),
            Outcome::Compressed => ("compressed", ""),
            Outcome::Chunked => ("chunked", ""),
            Outcome::ClaimChecked => ("claim-checked", ""),
            Outcome::Adapted => ("adapted", ""),
            Outcome::DeadLettered(rule) => ("dead-lettered", rule.name()),
            Outcome::Observed(rule) => ("observed", rule.name()),
            Outcome::Blocked(rule) => ("blocked", rule.name()),
        };
        if records == 0 {
            return;
        }
        let mut counts = Counts::default();
        *match outcome {
            Outcome::DeadLettered(_) => &mut counts.dead_lettered,
            Outcome::Adapted => &mut counts.adapted,
            Outcome::Observed(_) => &mut counts.observed,
            Outcome::Blocked(_) => &mut counts.blocked,
            _ => &mut counts.delivered,
        } = records as u64;
        let topic = self.topic(topic);
        topic.activity.lock().add(now_ms(), counts);
        let series = || {
            self.records.get_or_create_owned(&RecordLabels {
                topic: topic.label.clone(),
                verdict,
                rule,
            })
        };
        match outcome {
            Outcome::Forwarded => topic.forwarded.get_or_init(series).inc_by(records as u64),
            _ => series().inc_by(records as u64),
        };
    }

    pub fn count_for_change(&self, change: &str, counts: EventCounts) {
        let mut own = self.of_changes.lock();
        let total = own.changes.entry(change.to_owned()).or_default();
        *total = total.plus(counts);
        self.changes_counted.notify_one();
    }

    /// Calls `read` for an event's `source.ts_ms` if a sample is due. The lag ends with the topic's
    /// next acknowledgement.
    pub fn sample_source_time(&self, topic: &str, read: impl FnOnce() -> Option<i64>) {
        let activity = &self.topic(topic).activity;
        let topics = self.topics.read().len();
        let is_due = activity.lock().take_turn_to_sample(now_ms(), topics);
        if is_due {
            let source_ms = read();
            activity.lock().sample_source_ms = source_ms;
        }
    }

    /// `None` says that PostgreSQL does not answer.
    pub fn set_slots(&self, slots: Option<Vec<Slot>>) {
        *self.slots.lock() = Some(slots);
    }

    fn topic(&self, name: &str) -> Arc<TopicMetrics> {
        if let Some(known) = self.topics.read().get(name) {
            return known.clone();
        }
        let mut topics = self.topics.write();
        let name = match topics.len() < MAX_TOPICS {
            true => name,
            false => OTHER_TOPICS,
        };
        let topic = topics.entry(name.to_owned()).or_insert_with(|| {
            Arc::new(TopicMetrics {
                label: Arc::new(name.to_owned()),
                activity: Mutex::default(),
                forwarded: OnceLock::new(),
            })
        });
        topic.clone()
    }

    fn label(&self, topic: &str) -> Arc<String> {
        self.topic(topic).label.clone()
    }

    /// Each topic that a record has been produced to.
    pub fn activities(&self) -> Vec<(String, Activity)> {
        let topics = self.topics.read();
        let all = topics
            .iter()
            .map(|(name, it)| (name.clone(), it.activity.lock().clone()));
        all.filter(|(_, activity)| activity.last_ms > 0).collect()
    }

    pub fn count_restored(&self, topic: &str) {
        self.restored
            .get_or_create(&[("topic", self.label(topic))])
            .inc();
    }

    pub fn count_held_fetch(&self, topic: &str) {
        self.held_fetches
            .get_or_create(&[("topic", self.label(topic))])
            .inc();
    }

    pub fn count_damage(&self, topic: &str, damage: Damage) {
        self.damaged
            .get_or_create(&DamageLabels {
                topic: self.label(topic),
                cause: damage.name(),
            })
            .inc();
    }

    pub fn count_message(&self, destination: &str, outcome: MessageOutcome) {
        let outcome = match outcome {
            MessageOutcome::Sent => "sent",
            MessageOutcome::Failed => "failed",
            MessageOutcome::Dropped => "dropped",
        };
        let labels = [
            ("destination", destination.to_owned()),
            ("outcome", outcome.to_owned()),
        ];
        self.messages.get_or_create(&labels).inc();
    }

    pub fn count_refusal(&self, code: i16) {
        self.refusals.get_or_create(&[("code", code)]).inc();
    }

    pub fn render(&self, budget: &Budget, gauges: &Gauges) -> Result<String, std::fmt::Error> {
        for (name, pool) in budget.pools() {
            self.free_bytes
                .get_or_create(&[("pool", name)])
                .set(pool.free_bytes() as i64);
        }
        let mut page = String::new();
        text::encode_registry(&mut page, &self.registry)?;
        text::encode(&mut page, &self.gauges(gauges, now_ms())).map(|()| page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topics_past_the_limit_share_one_label() {
        let metrics = Metrics::default();
        for topic in 0..MAX_TOPICS + 5 {
            metrics.count(&topic.to_string(), Outcome::Forwarded, 1);
        }
        let page = metrics.render(&Budget::new(32 << 20), &Gauges::default());
        let page = page.unwrap();
        let counts = || {
            page.lines()
                .filter(|it| it.starts_with("headgate_records_total"))
        };
        assert_eq!(counts().count(), 20_001);
        assert!(counts().any(|it| it.contains("(other)") && it.ends_with(" 5")));
    }
}
