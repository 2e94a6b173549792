//! Each topic's record of what has been told, and of the messages that are still to be delivered.

use std::collections::BTreeMap;

use parking_lot::RwLockReadGuard;

use super::{State, StateError};
use crate::format::state::Kind;
use crate::format::state::messages::TopicMessages;

#[derive(Default)]
pub struct Messages(BTreeMap<String, TopicMessages>);

impl Messages {
    /// False for a record of another kind. What cannot be read takes its key's record away, as
    /// compaction will.
    pub(super) fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> bool {
        let Some(topic) = TopicMessages::topic_in_key(key) else {
            return false;
        };
        match value.and_then(|value| TopicMessages::decode(value).ok()) {
            Some(record) => self.0.insert(topic.to_owned(), record),
            None => self.0.remove(topic),
        };
        true
    }

    pub fn of(&self, topic: &str) -> TopicMessages {
        self.0.get(topic).cloned().unwrap_or_default()
    }

    pub fn topics(&self) -> impl Iterator<Item = (&str, &TopicMessages)> {
        self.0.iter().map(|(topic, it)| (topic.as_str(), it))
    }
}

impl State {
    /// The fold waits while this is held.
    pub fn messages(&self) -> RwLockReadGuard<'_, Messages> {
        self.fold.messages.read()
    }

    /// For each destination, how many messages it has yet to take, and the time of the oldest. Once
    /// no sidecar has destinations, nothing is waited for.
    pub fn undelivered_messages(&self) -> BTreeMap<String, (usize, i64)> {
        let mut all = BTreeMap::new();
        if self.sidecars().senders().is_empty() {
            return all;
        }
        for message in self.messages().0.values().flat_map(|it| &it.queue) {
            for destination in &message.destinations {
                let (count, since_ms) = all.entry(destination.clone()).or_insert((0, i64::MAX));
                (*count, *since_ms) = (*count + 1, message.at_ms.min(*since_ms));
            }
        }
        all
    }

    /// A record that holds nothing is removed.
    pub async fn put_messages(
        &self,
        topic: &str,
        record: &TopicMessages,
    ) -> Result<(), StateError> {
        let value = (*record != TopicMessages::default()).then(|| record.encode().value);
        self.put(&TopicMessages::key(topic), value.as_deref()).await
    }
}
