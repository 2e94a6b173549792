//! The way into the gate for `benches/`.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, bail};
use bytes::Bytes;
use futures_util::FutureExt;

use crate::format::state::StateRecord;
use crate::gate::{Baselines, Gate, Lookup, Side, TopicBaselines};
use crate::policy::Policy;
use crate::schema::{Registered, SchemaId, SchemaType, Source};
use crate::services::{Finding, GateSource, Judge};
use crate::wire;

/// The records of one uncompressed batch.
pub struct Records(wire::Records);

impl Records {
    pub fn of(batch: &Bytes) -> anyhow::Result<Self> {
        let batch = wire::Batch::parse(batch)?;
        Ok(Self(batch.records(batch.payload().clone())?))
    }

    pub fn keys_and_values(&self) -> impl Iterator<Item = [Option<&[u8]>; 2]> {
        self.0.iter().map(|record| [record.key, record.value])
    }
}

/// The gate under the default policy, with a list in place of the state topic.
#[derive(Default)]
pub struct Bench {
    gate: Gate,
    policy: Policy,
    pub source: InMemory,
}

#[derive(Default)]
pub struct InMemory {
    baselines: Baselines,
    registry: HashMap<SchemaId, Arc<Registered>>,
    /// The kind and the value of each record that a sidecar would have written.
    pub state: Vec<(&'static str, Vec<u8>)>,
}

impl Bench {
    /// Takes a registry's `schemaType` and `schema`.
    pub fn register(&mut self, id: u32, schema_type: &str, text: &str) -> anyhow::Result<()> {
        let source = Source {
            schema_type: SchemaType::from_registry(Some(schema_type)).context("no such type")?,
            text: text.into(),
            references: Vec::new(),
        };
        self.source
            .registry
            .insert(SchemaId::Id(id), Arc::new(Registered::compile(source)));
        Ok(())
    }

    /// Judges a batch as the proxy does, and gives the rule of each violation.
    pub fn judge(&mut self, topic: &str, records: &Records) -> anyhow::Result<Vec<&'static str>> {
        let (mut judge, mut rules) = (Judge::new(&self.gate, &mut self.source), Vec::new());
        let judged = judge.judge(topic, &self.policy, &records.0, |_, finding| {
            if let Finding::Refused(violation) = finding {
                rules.push(violation.rule.name());
            }
        });
        judged.now_or_never().context("nothing here waits")??;
        Ok(rules)
    }
}

impl GateSource for &mut InMemory {
    type Error = anyhow::Error;

    fn baselines(&mut self, topic: &str) -> anyhow::Result<TopicBaselines> {
        Ok(self.baselines.of(topic))
    }

    fn cached(&self, _: &str, id: SchemaId, _: Side) -> Lookup {
        self.registry
            .get(&id)
            .cloned()
            .map_or(Lookup::Unknown, Lookup::Found)
    }

    async fn fetch(&mut self, _: &str, wanted: &[(SchemaId, Side)]) -> anyhow::Result<Vec<Lookup>> {
        bail!("{wanted:?} were already looked up")
    }

    async fn append(&mut self, record: &StateRecord) -> anyhow::Result<()> {
        self.baselines
            .apply(record.kind, self.state.len() as i64, &record.value)?;
        self.state.push((record.kind, record.value.clone()));
        Ok(())
    }
}
