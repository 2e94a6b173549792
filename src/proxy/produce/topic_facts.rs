//! Finds out what dead letters record of their topics.
//!
//! A stale fact would make replay refuse a good letter or write a bad one, so none is kept for
//! long. A missing one only gives replay less to go on, so no letter fails for the lack of it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use tokio::time::{Instant, timeout};

use super::ProduceDriver;
use crate::format::dead_letter::{Compaction, TopicFacts};
use crate::kafka::Call;
use crate::kafka::routes::name;

/// The first Metadata version that tells a topic's id (KIP-516).
const METADATA_VERSION: i16 = 10;
/// Less than it takes to delete a topic, create it again and find its leader.
const FRESH_FOR: Duration = Duration::from_millis(50);
/// Settings come over another connection, from a broker that may be slow or down.
const SETTINGS_WAIT: Duration = Duration::from_millis(500);
/// After settings were asked for in vain. A producer thus spends at most a twentieth of its time on them.
const SETTINGS_RETRY: Duration = Duration::from_secs(10);
/// Longer than a request takes from its data to its letters.
const KEPT_FOR: Duration = Duration::from_secs(300);

struct Known {
    facts: TopicFacts,
    metadata_due: Instant,
    settings_due: Instant,
}

/// The topics that one connection has lately had dead letters for.
#[derive(Default)]
pub struct KnownTopics(HashMap<Arc<str>, Known>);

impl KnownTopics {
    pub fn of(&self, topic: &str) -> TopicFacts {
        self.0.get(topic).map(|it| it.facts).unwrap_or_default()
    }
}

/// What a request has begun to find out, right behind its data, so that its letters need not wait.
pub struct AskedFacts {
    began: Instant,
    topics: BTreeSet<Arc<str>>,
    /// Those of them whose facts were too old, and the question about them.
    due: BTreeSet<Arc<str>>,
    call: Option<Call<MetadataRequest>>,
}

impl ProduceDriver<'_> {
    pub(super) async fn ask_topic_facts(
        &self,
        topics: BTreeSet<Arc<str>>,
        asked: &mut Option<AskedFacts>,
    ) {
        let began = Instant::now();
        if (asked.as_ref()).is_some_and(|it| began < it.began + FRESH_FOR && it.topics == topics) {
            return;
        }
        let is_due = |topic: &&Arc<str>| {
            let known = &self.state.lock().topic_facts.0;
            known.get(*topic).is_none_or(|it| it.metadata_due <= began)
        };
        let due: BTreeSet<_> = topics.iter().filter(is_due).cloned().collect();
        let named = |it: &Arc<str>| MetadataRequestTopic::default().with_name(Some(name(it)));
        let request = |version| {
            MetadataRequest::default()
                .with_topics(Some(due.iter().map(named).collect()))
                // Versions before 4 cannot say no to creation.
                .with_allow_auto_topic_creation(version < 4)
        };
        let call = match due.is_empty() {
            true => None,
            false => self.begin_call(METADATA_VERSION, request).await.ok(),
        };
        *asked = Some(AskedFacts {
            began,
            topics,
            due,
            call,
        });
    }

    pub(super) async fn refresh_topic_facts(
        &self,
        topics: BTreeSet<Arc<str>>,
        asked: Option<AskedFacts>,
    ) {
        let mut asked = asked.filter(|it| it.topics.is_superset(&topics));
        if asked.is_none() {
            self.ask_topic_facts(topics, &mut asked).await;
        }
        let Some(AskedFacts {
            began: asked_at,
            due: topics,
            call,
            ..
        }) = asked.filter(|it| !it.due.is_empty())
        else {
            return;
        };
        let began = Instant::now();
        let due: Vec<_> = {
            let known = &mut self.state.lock().topic_facts.0;
            known.retain(|_, it| began < it.metadata_due + KEPT_FOR);
            let is_due = |topic: &&_| known.get(*topic).is_none_or(|it| it.settings_due <= began);
            topics.iter().filter(is_due).cloned().collect()
        };

        let cluster = &self.proxy.services.cluster;
        let wait = SETTINGS_WAIT.min(self.deadline().saturating_duration_since(began) / 4);
        let settings = due
            .iter()
            .map(|it| timeout(wait, cluster.fetch_settings(it)));
        let metadata = async { self.end_call(call?).await.ok() };
        let (settings, metadata) = join(join_all(settings), metadata).await;

        let (known, metadata_due) = (&mut self.state.lock().topic_facts.0, asked_at + FRESH_FOR);
        let settings_last = (began.elapsed() * 20).clamp(FRESH_FOR, SETTINGS_RETRY);
        for (topic, settings) in due.into_iter().zip(settings) {
            let compaction = settings.ok().and_then(Result::ok).map(|settings| {
                (settings.tombstones_last_ms())
                    .map_or(Compaction::Off, Compaction::KeepsTombstonesMs)
            });
            let fresh = Known {
                facts: TopicFacts {
                    compaction,
                    ..TopicFacts::default()
                },
                metadata_due,
                settings_due: began + compaction.map_or(SETTINGS_RETRY, |_| settings_last),
            };
            known.insert(topic, fresh);
        }
        let answers = metadata.iter().flat_map(|answer| &answer.topics);
        let found: HashMap<_, _> = answers
            .filter(|found| found.error_code == 0)
            .filter_map(|found| Some((found.name.as_ref()?.as_str(), found)))
            .collect();
        for topic in &topics {
            let (Some(known), found) = (known.get_mut(topic), found.get(&**topic)) else {
                continue;
            };
            let id = found.map(|it| it.topic_id).filter(|id| !id.is_nil());
            if known.facts.id.is_some_and(|was| Some(was) != id) {
                // Those were the settings of another topic.
                (known.facts.compaction, known.settings_due) = (None, began);
            }
            known.facts.id = id;
            known.facts.partitions = found.map(|it| it.partitions.len() as i32);
            known.metadata_due = metadata_due;
        }
    }
}
