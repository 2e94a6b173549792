//! Kafka's ids of the state topic and of the dead-letter topics, as they were recorded.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::format::state::own_topics::OwnTopicId;
use crate::format::state::{Kind, kind_of};

#[derive(Default)]
pub struct TopicIds {
    pub state: Option<Uuid>,
    pub dead_letters: BTreeMap<String, Uuid>,
}

impl TopicIds {
    /// False for a record of another kind.
    pub(super) fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> bool {
        let is_ours = kind_of(key) == OwnTopicId::KIND;
        let record = value.filter(|_| is_ours).map(OwnTopicId::decode);
        if let Some(Ok(record)) = record {
            match record.dead_letter_topic {
                Some(name) => drop(self.dead_letters.insert(name, record.id)),
                None => self.state = Some(record.id),
            }
        }
        is_ours
    }
}
