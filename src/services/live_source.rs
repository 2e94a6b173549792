//! Meets the gate's needs from the pipeline's own registry and state topic.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::{GateSource, Judge, Services};
use crate::clock::now_ms;
use crate::format::state::permits::PermitWithdrawn;
use crate::format::state::{Kind, StateRecord};
use crate::gate::{Baselines, Lookup, Pending, Registration, Side, TopicBaselines, WrittenSchema};
use crate::policy::Policy;
use crate::registry::RegistryError;
use crate::schema::{Schema, SchemaId};
use crate::state::StateError;
use crate::text::printable;

#[derive(Debug, thiserror::Error)]
pub enum JudgeError {
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
}

/// Who judges, which decides where state records go.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// To the state topic.
    Produce,
    /// To a fork while the topic is being released, since only the fork has its changes approved.
    Replay,
    /// Always to a fork.
    DryRun,
}

/// A copy of one topic's baselines, which takes state records in place of the state topic.
struct Fork {
    topic: String,
    made_from: TopicBaselines,
    baselines: Baselines,
}

impl Fork {
    fn apply(&mut self, record: &StateRecord) -> Result<(), StateError> {
        (self.baselines.apply(record.kind, now_ms(), &record.value))
            .map_err(|error| StateError::NotReadBack(error.to_string()))
    }
}

pub struct LiveSource<'a> {
    pub services: &'a Services,
    /// The registry's "no" counts only if it was given after this.
    arrived: Instant,
    purpose: Purpose,
    /// Of the topic that is being judged, if it needs one.
    fork: Option<Fork>,
    /// By topic, the state records that a replay keeps until the topic's release has ended.
    unwritten: HashMap<String, Vec<StateRecord>>,
}

impl<'a> LiveSource<'a> {
    pub fn new(services: &'a Services, arrived: Instant) -> Self {
        Self {
            services,
            arrived,
            purpose: Purpose::Produce,
            fork: None,
            unwritten: HashMap::new(),
        }
    }

    /// Makes the approval of these released changes count for sidecars too, and after it whatever
    /// their backlog has done to the baselines.
    pub async fn decide(&mut self, topic: &str, changes: &[String]) -> Result<(), JudgeError> {
        let state = &self.services.state;
        let baselines = state.baselines_of(topic)?;
        let chosen = baselines.releasing().filter(|it| changes.contains(&it.id));
        let mut records: Vec<_> = chosen
            .filter_map(|it| Some(it.approve(it.released_by.as_ref()?)))
            .collect();
        records.extend(self.unwritten.remove(topic).unwrap_or_default());
        for record in &records {
            state.append_with_timeout(record).await?;
        }
        Ok(())
    }

    pub async fn register_written(
        &self,
        topic: &str,
        policy: &Policy,
        written: &WrittenSchema,
    ) -> Result<Registration, RegistryError> {
        let registry = &self.services.registry;
        match self.purpose {
            Purpose::DryRun => Ok(Registration::assumed(written)),
            _ => (registry.register_written(topic, written, policy.override_registry)).await,
        }
    }

    /// Takes a change's schema out of quarantine, and gives the record that then approves it. If the
    /// registry will not have it, the record withdraws the permit, so that no producer waits on that.
    pub async fn settle_permit(&self, change: &Pending) -> Result<StateRecord, RegistryError> {
        let Services {
            state, registry, ..
        } = self.services;
        let (topic, side, fingerprint) = (&change.topic, change.side, change.fingerprint);
        let held = Vec::from_iter(state.quarantines().of(topic, side, fingerprint).cloned());
        for quarantine in held.iter().filter(|_| self.purpose != Purpose::DryRun) {
            match (registry.release(quarantine).await, &change.permit) {
                (Err(error), Some(permit)) if error.is_refusal() => {
                    tracing::warn!(permit = permit.id, %error, "a permit cannot be used");
                    let withdrawn = PermitWithdrawn {
                        id: permit.id.clone(),
                        topic: change.topic.clone(),
                        by: "headgate".into(),
                        why: Some(printable(&error.to_string(), 600)),
                    };
                    return Ok(withdrawn.encode());
                }
                (released, _) => released?,
            };
        }
        Ok(change.approve_by_permit())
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
        let is_dry_run = self.purpose == Purpose::DryRun;
        if self.purpose == Purpose::Produce || !is_dry_run && live.releasing().next().is_none() {
            self.fork = None;
            return Ok(live);
        }
        let is_current =
            |it: &&Fork| it.topic == topic && (is_dry_run || it.made_from.is_same(&live));
        if let Some(fork) = self.fork.as_ref().filter(is_current) {
            return Ok(fork.baselines.of(topic));
        }
        let fork = self.fork.insert(Fork {
            topic: topic.to_owned(),
            made_from: live,
            baselines: state.baselines().fork(topic),
        });
        for record in self.unwritten.get(topic).into_iter().flatten() {
            fork.apply(record)?;
        }
        Ok(fork.baselines.of(topic))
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
        let Some(fork) = &mut self.fork else {
            return Ok(self.services.state.append(record).await?);
        };
        if self.purpose == Purpose::Replay {
            let unwritten = self.unwritten.entry(fork.topic.clone()).or_default();
            unwritten.push(record.clone());
        }
        Ok(fork.apply(record)?)
    }

    fn registration(&self, topic: &str, policy: &Policy, schema: &Schema) -> Registration {
        (self.services.registry).registration(topic, schema, policy.override_registry)
    }

    async fn register(
        &mut self,
        topic: &str,
        policy: &Policy,
        written: &WrittenSchema,
    ) -> Result<Registration, JudgeError> {
        Ok(self.register_written(topic, policy, written).await?)
    }

    async fn approve(&mut self, change: &Pending) -> Result<(), JudgeError> {
        let record = self.settle_permit(change).await?;
        self.append(&record).await
    }

    async fn latest_in_subject(&mut self, change: &Pending) -> Result<Option<Schema>, JudgeError> {
        Ok(self.services.registry.latest_beside(change).await?)
    }
}

pub type LiveJudge<'a> = Judge<'a, LiveSource<'a>>;

impl Services {
    /// Judges as a sidecar would, once each change that is approved after its backlog is opened.
    pub fn judge(&self) -> LiveJudge<'_> {
        self.judge_for(Purpose::Replay)
    }

    /// As `judge`, but moves no baseline and opens no change.
    pub fn dry_run_judge(&self) -> LiveJudge<'_> {
        self.judge_for(Purpose::DryRun)
    }

    fn judge_for(&self, purpose: Purpose) -> LiveJudge<'_> {
        let source = LiveSource {
            purpose,
            ..LiveSource::new(self, Instant::now())
        };
        Judge::new(&self.gate, source)
    }
}
