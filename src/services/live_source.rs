//! Meets the gate's needs from the pipeline's own registry and state topic.

use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::time::Instant;

use super::{GateSource, Judge, Services};
use crate::clock::now_ms;
use crate::format::state::StateRecord;
use crate::gate::{Baselines, Lookup, Side, TopicBaselines};
use crate::registry::RegistryError;
use crate::schema::SchemaId;
use crate::state::StateError;
use crate::wire::OwnedRecord;

#[derive(Debug, thiserror::Error)]
pub enum JudgeError {
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
}

pub struct LiveSource<'a> {
    pub services: &'a Services,
    /// The registry's "no" counts only if it was given after this.
    arrived: Instant,
    /// In a dry run, the topic that is being judged, and a copy of its baselines that takes the
    /// state records in place of the state topic.
    scratch: Option<(String, Baselines)>,
}

impl<'a> LiveSource<'a> {
    pub fn new(services: &'a Services, arrived: Instant) -> Self {
        Self {
            services,
            arrived,
            scratch: None,
        }
    }

    pub async fn fetch_all(
        &self,
        topic: &str,
        wanted: &[(SchemaId, Side)],
    ) -> Result<Vec<Lookup>, RegistryError> {
        let mut fetches = Vec::new();
        for &(id, side) in wanted {
            fetches.push(self.services.registry.fetch(topic, id, side, self.arrived));
        }
        try_join_all(fetches).await
    }
}

impl GateSource for LiveSource<'_> {
    type Error = JudgeError;

    fn baselines(&mut self, topic: &str) -> Result<TopicBaselines, JudgeError> {
        let state = &self.services.state;
        let live = state.baselines_of(topic)?;
        let Some((copied, copy)) = &mut self.scratch else {
            return Ok(live);
        };
        if copied != topic {
            (*copied, *copy) = (topic.to_owned(), state.baselines().fork(topic));
        }
        Ok(copy.of(topic))
    }

    fn cached(&self, topic: &str, id: SchemaId, side: Side) -> Lookup {
        self.services.registry.cached(topic, id, side, self.arrived)
    }

    fn check_quarantine(&self, topic: &str, side: Side, lookup: Lookup) -> Lookup {
        let Lookup::Found(schema) = lookup else {
            return lookup;
        };
        let quarantines = self.services.state.quarantines();
        // Where the subject told the side, the registration has opened the pending change.
        let unplaced = quarantines
            .of(topic, side, schema.fingerprint())
            .find(|it| it.side.is_none());
        match unplaced {
            Some(quarantine) => Lookup::Quarantined(schema, quarantine.reason.clone()),
            None => Lookup::Found(schema),
        }
    }

    async fn fetch(
        &mut self,
        topic: &str,
        wanted: &[(SchemaId, Side)],
    ) -> Result<Vec<Lookup>, JudgeError> {
        Ok(self.fetch_all(topic, wanted).await?)
    }

    async fn append(&mut self, record: &StateRecord) -> Result<(), JudgeError> {
        Ok(match &mut self.scratch {
            Some((_, copy)) => (copy.apply(record.kind, now_ms(), &record.value))
                .map_err(|error| StateError::NotReadBack(error.to_string())),
            None => self.services.state.append(record).await,
        }?)
    }
}

pub type LiveJudge<'a> = Judge<'a, LiveSource<'a>>;

impl Services {
    /// Judges as a sidecar would now.
    pub fn judge(&self) -> LiveJudge<'_> {
        Judge::new(&self.gate, LiveSource::new(self, Instant::now()))
    }

    /// As `judge`, but moves no baseline and opens no change.
    pub fn dry_run_judge(&self) -> LiveJudge<'_> {
        let mut judge = self.judge();
        judge.source.scratch = Some(Default::default());
        judge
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
        let framing = self
            .source
            .services
            .governing(topic)
            .unwrap_or_default()
            .framing;
        Ok(self.decode_framed(topic, framing, record, side).await?.json)
    }
}
