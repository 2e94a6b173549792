//! A record's key or value as the typed row, with its schema fetched as for a verdict.

use serde_json::Value;

use super::judge::{GateSource, Judge};
use super::live_source::{JudgeError, LiveJudge};
use crate::gate::{Payload, Side};
use crate::policy::Framing;
use crate::schema::{Datum, Format, KeyIdentity};
use crate::wire::OwnedRecord;

impl<S: GateSource> Judge<'_, S> {
    /// `None` if it is in no format that can be read. A null key or value is [`Datum::Null`].
    pub async fn typed_framed(
        &mut self,
        topic: &str,
        framing: Framing,
        record: &OwnedRecord,
        side: Side,
    ) -> Result<Option<Datum>, S::Error> {
        let bytes = match side {
            Side::Key => &record.key,
            Side::Value => &record.value,
        };
        if bytes.is_none() {
            return Ok(Some(Datum::Null));
        }
        let payload = self.payload(topic, framing, record, side).await?;
        Ok(payload.and_then(|it| it.schema.decode(it.bytes).ok()))
    }

    /// `None` if the record has no key.
    pub async fn key_identity_framed(
        &mut self,
        topic: &str,
        framing: Framing,
        record: &OwnedRecord,
    ) -> Result<Option<KeyIdentity>, S::Error> {
        let Some(bytes) = &record.key else {
            return Ok(None);
        };
        let payload = self.payload(topic, framing, record, Side::Key).await?;
        let key = payload.and_then(|it| {
            let key = it.schema.decode(it.bytes).ok()?;
            // The text keys `1.0` and `1.00` are JSON only by chance, and name two rows.
            let is_text = it.schema.format() == Format::PlainJson && key.kind() != "object";
            (!is_text).then_some(key)
        });
        Ok(Some(match key {
            Some(key) => KeyIdentity::of(&key),
            None => KeyIdentity::of_bytes(bytes),
        }))
    }
}

impl LiveJudge<'_> {
    /// [`Judge::typed_framed`], by the framing of the topic's policy.
    pub async fn typed(
        &mut self,
        topic: &str,
        record: &OwnedRecord,
        side: Side,
    ) -> Result<Option<Datum>, JudgeError> {
        self.typed_framed(topic, self.framing(topic), record, side)
            .await
    }

    /// [`Judge::key_identity_framed`], by the framing of the topic's policy.
    pub async fn key_identity(
        &mut self,
        topic: &str,
        record: &OwnedRecord,
    ) -> Result<Option<KeyIdentity>, JudgeError> {
        self.key_identity_framed(topic, self.framing(topic), record)
            .await
    }

    /// As people write it. `None` unless a schema says what its values mean.
    pub async fn readable(
        &mut self,
        topic: &str,
        record: &OwnedRecord,
        side: Side,
    ) -> Result<Option<Value>, JudgeError> {
        let payload = self
            .payload(topic, self.framing(topic), record, side)
            .await?;
        let payload = payload.filter(|it| it.schema.format() != Format::PlainJson);
        Ok(payload.and_then(|it| Some(it.schema.decode(it.bytes).ok()?.to_json())))
    }

    /// The end of a key or a value that has a schema id, with that schema.
    pub async fn registered<'r>(
        &mut self,
        topic: &str,
        record: &'r OwnedRecord,
        side: Side,
    ) -> Result<Option<Payload<'r>>, JudgeError> {
        let payload = self
            .payload(topic, self.framing(topic), record, side)
            .await?;
        Ok(payload
            .filter(|it| !matches!(it.schema.format(), Format::ConnectJson | Format::PlainJson)))
    }

    fn framing(&self, topic: &str) -> Framing {
        let policy = self.source.services.governing(topic);
        policy.unwrap_or_default().framing
    }
}
