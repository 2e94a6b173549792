//! A record's key or value as its payload, as JSON or as the typed row, with its schema fetched as for a verdict.

use std::cell::RefCell;
use std::sync::Arc;

use serde_json::Value;

use super::judge::{GateSource, Judge};
use super::live_source::{JudgeError, LiveJudge};
use crate::gate::{Lookup, Payload, Shown, Side};
use crate::policy::Framing;
use crate::schema::{Datum, Format, KeyIdentity, Schema, SchemaId};
use crate::wire::OwnedRecord;

/// A key or a value for people.
pub struct Decoded {
    /// `None` if it is in no format that can be read.
    pub json: Option<Value>,
    /// The registry's schema that it names.
    pub schema: Option<Arc<Schema>>,
}

impl<S: GateSource> Judge<'_, S> {
    pub async fn decode_framed(
        &mut self,
        topic: &str,
        framing: Framing,
        record: &OwnedRecord,
        side: Side,
    ) -> Result<Decoded, S::Error> {
        loop {
            let (shown, schema) = {
                let named = RefCell::new(None);
                let schemas = |id, side| {
                    let lookup = self.lookup(topic, id, side);
                    if let Lookup::Found(schema) = &lookup {
                        named.replace(Some(schema.clone()));
                    }
                    lookup
                };
                (
                    self.gate.show(&record.into(), side, framing, &schemas),
                    named.take(),
                )
            };
            match shown {
                Shown::Json(json) => {
                    return Ok(Decoded {
                        json: Some(json),
                        schema,
                    });
                }
                Shown::Bytes => return Ok(Decoded { json: None, schema }),
                Shown::NeedsSchema(id) => self.fetch(topic, vec![(id, side)]).await?,
            }
        }
    }

    /// A key or a value without its framing, and its schema. `None` if it is null, or names a
    /// schema that cannot be had.
    pub async fn payload<'r>(
        &mut self,
        topic: &str,
        framing: Framing,
        record: &'r OwnedRecord,
        side: Side,
    ) -> Result<Option<Payload<'r>>, S::Error> {
        loop {
            let found = {
                let schemas = |id, side| self.lookup(topic, id, side);
                self.gate.payload(&record.into(), side, framing, &schemas)
            };
            match found {
                Ok(payload) => return Ok(payload),
                // As for a verdict: one binary UUID in 256 starts like an id, and each is another.
                Err(SchemaId::Id(0x100_0000..))
                    if side == Side::Key && !self.has_key_baseline(topic)? =>
                {
                    return Ok(None);
                }
                Err(id) => self.fetch(topic, vec![(id, side)]).await?,
            }
        }
    }

    fn has_key_baseline(&mut self, topic: &str) -> Result<bool, S::Error> {
        Ok(self.source.baselines(topic)?.has_key_schema())
    }

    /// With the format that it was in. `None` if it is null, or in no format that can be read.
    pub async fn typed(
        &mut self,
        topic: &str,
        framing: Framing,
        record: &OwnedRecord,
        side: Side,
    ) -> Result<Option<(Datum, Format)>, S::Error> {
        let payload = self.payload(topic, framing, record, side).await?;
        Ok(payload.and_then(|it| Some((it.schema.decode(it.bytes).ok()?, it.schema.format()))))
    }

    /// `None` if the record has no key.
    pub async fn key_identity(
        &mut self,
        topic: &str,
        framing: Framing,
        record: &OwnedRecord,
    ) -> Result<Option<KeyIdentity>, S::Error> {
        let Some(bytes) = &record.key else {
            return Ok(None);
        };
        let key = self.typed(topic, framing, record, Side::Key).await?;
        // The text keys `1.0` and `1.00` are JSON only by chance, and name two rows.
        let key =
            key.filter(|(key, format)| *format != Format::PlainJson || key.kind() == "object");
        Ok(Some(match key {
            Some((key, _)) => KeyIdentity::of(&key),
            None => KeyIdentity::of_bytes(bytes),
        }))
    }
}

impl LiveJudge<'_> {
    /// A key or a value as JSON, by the framing of its topic's policy. `None` if it is in no format
    /// that can be read.
    pub async fn decode(
        &mut self,
        topic: &str,
        record: &OwnedRecord,
        side: Side,
    ) -> Result<Option<Value>, JudgeError> {
        let framing = self.source.services.framing(topic);
        Ok(self.decode_framed(topic, framing, record, side).await?.json)
    }

    /// As people write it. `None` unless a schema says what its values mean.
    pub async fn readable(
        &mut self,
        topic: &str,
        record: &OwnedRecord,
        side: Side,
    ) -> Result<Option<Value>, JudgeError> {
        let payload = self.unframed(topic, record, side).await?;
        let payload = payload.filter(|it| it.schema.format() != Format::PlainJson);
        Ok(payload.and_then(|it| Some(it.schema.decode(it.bytes).ok()?.to_json())))
    }

    /// As `unframed`, but `None` unless its schema comes from the registry.
    pub async fn registered<'r>(
        &mut self,
        topic: &str,
        record: &'r OwnedRecord,
        side: Side,
    ) -> Result<Option<Payload<'r>>, JudgeError> {
        let payload = self.unframed(topic, record, side).await?;
        Ok(payload
            .filter(|it| !matches!(it.schema.format(), Format::ConnectJson | Format::PlainJson)))
    }

    /// As `payload`, in the framing that the topic's policy sets.
    pub async fn unframed<'r>(
        &mut self,
        topic: &str,
        record: &'r OwnedRecord,
        side: Side,
    ) -> Result<Option<Payload<'r>>, JudgeError> {
        let framing = self.source.services.framing(topic);
        self.payload(topic, framing, record, side).await
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;
    use crate::format::state::StateRecord;
    use crate::gate::{Gate, TopicBaselines};
    use crate::schema::Definition;

    /// Has an Avro key as id 1 and a Protobuf key as id 2.
    #[derive(Default)]
    struct Registry {
        fetches: usize,
    }

    impl GateSource for Registry {
        type Error = Infallible;

        fn baselines(&mut self, _: &str) -> Result<TopicBaselines, Infallible> {
            Ok(TopicBaselines::default())
        }

        fn cached(&self, _: &str, _: SchemaId, _: Side) -> Lookup {
            Lookup::NotAsked
        }

        async fn fetch(
            &mut self,
            _: &str,
            wanted: &[(SchemaId, Side)],
        ) -> Result<Vec<Lookup>, Infallible> {
            self.fetches += wanted.len();
            let avro = r#"{"type":"record","name":"K","fields":[{"name":"id","type":"int"}]}"#;
            let proto = "syntax = 'proto3'; message K { int64 id = 1; }";
            let found = |format, text: &str| {
                Lookup::Found(Arc::new(Schema::new(Definition::new(format, text.into()))))
            };
            let lookups = wanted.iter().map(|(id, _)| match id {
                SchemaId::Id(1) => found(Format::Avro, avro),
                SchemaId::Id(2) => found(Format::Protobuf, proto),
                _ => Lookup::Unknown,
            });
            Ok(lookups.collect())
        }

        async fn append(&mut self, _: &StateRecord) -> Result<(), Infallible> {
            unreachable!("decoding moves no baseline")
        }
    }

    /// With how many schemas were fetched for them.
    async fn identities(keys: &[&[u8]]) -> (Vec<KeyIdentity>, usize) {
        let (gate, mut identities) = (Gate::default(), Vec::new());
        let mut judge = Judge::new(&gate, Registry::default());
        for key in keys {
            let record = OwnedRecord {
                key: Some(key.to_vec().into()),
                ..OwnedRecord::default()
            };
            let Ok(identity) = judge.key_identity("t", Framing::Confluent, &record).await;
            identities.extend(identity);
        }
        (identities, judge.source.fetches)
    }

    const SEVENS: [&[u8]; 4] = [
        b"\0\0\0\0\x01\x0e",
        b"\0\0\0\0\x02\0\x08\x07",
        br#"{"schema":{"type":"struct","fields":[{"field":"id","type":"int16","default":0}]},"payload":{"id":7}}"#,
        br#"{ "id": 7 }"#,
    ];

    #[tokio::test]
    async fn a_key_is_the_same_in_every_format_and_its_schema_is_fetched_once() {
        let (found, fetches) = identities(&SEVENS.repeat(3)).await;
        assert_eq!(found[0].fields, ["id"]);
        assert_eq!((&found, fetches), (&vec![found[0].clone(); 12], 2));
    }

    #[tokio::test]
    async fn a_key_that_is_json_or_has_an_id_only_by_chance_is_its_bytes() {
        let keys: [&[u8]; 4] = [b"1.0", b"1.00", &[0; 8], b"\0 a binary UUID."];
        let expected = keys.map(KeyIdentity::of_bytes).to_vec();
        assert_eq!(identities(&keys).await, (expected, 1));
    }
}
