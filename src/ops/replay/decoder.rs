//! Reads from a record or a letter what `evidence` compares.

use std::sync::Arc;

use super::ReplayError;
use super::evidence::{Event, Events, Key, KeyBytes, key_hash};
use crate::cdc::{JsonParts, Source, dialect};
use crate::gate::{KeyForm, Side};
use crate::policy::Framing;
use crate::services::{LiveJudge, Services};
use crate::wire::OwnedRecord;

#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    pub topic: &'a str,
    framing: Framing,
}

impl<'a> Decoder<'a> {
    pub fn new(services: &Services, topic: &'a str) -> Self {
        let framing = services.framing(topic);
        Self { topic, framing }
    }

    /// This decodes nothing, and is cheap enough for every record.
    pub fn key_bytes(self, record: &OwnedRecord) -> Option<KeyBytes> {
        Some(KeyBytes {
            form: KeyForm::of(&record.into(), self.framing)?,
            hash: key_hash(record.key.as_deref()),
        })
    }

    pub async fn event(
        self,
        judge: &mut LiveJudge<'_>,
        events: &mut Events,
        record: &OwnedRecord,
    ) -> Result<Arc<Event>, ReplayError> {
        let identity = judge.key_identity(self.topic, self.framing, record);
        let key = (identity.await?.zip(self.key_bytes(record))).map(|(identity, bytes)| Key {
            bytes,
            values: key_hash(Some(&identity.hash)),
            fields: events.fields_of(identity),
        });
        self.event_with(judge, key, record).await
    }

    /// For a record whose key is known, or that has none.
    pub async fn event_with(
        self,
        judge: &mut LiveJudge<'_>,
        key: Option<Key>,
        record: &OwnedRecord,
    ) -> Result<Arc<Event>, ReplayError> {
        let source = match record.value.as_deref() {
            None => None,
            Some(json @ [b'{', ..]) if let Ok(parts) = JsonParts::of(json) => {
                dialect::source_in_json(parts)
            }
            Some(_) => {
                let value = judge.decode_framed(self.topic, self.framing, record, Side::Value);
                value.await?.json.as_ref().and_then(Source::of)
            }
        };
        Ok(Arc::new(Event {
            key,
            has_value: record.value.is_some(),
            source,
            timestamp: record.timestamp,
        }))
    }
}
