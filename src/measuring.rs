//! The way into the gate for `benches/`.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, bail};
use bytes::Bytes;

use crate::gate::{Event, Gate, Ledger, Lookup, Verdict};
use crate::policy::Policy;
use crate::schema::{Registered, SchemaId, SchemaType, Source};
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
    ledger: Ledger,
    policy: Policy,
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
        self.registry
            .insert(SchemaId::Id(id), Arc::new(Registered::compile(source)));
        Ok(())
    }

    /// Judges a batch as the proxy does, and gives the rule of each violation.
    pub fn judge(&mut self, topic: &str, records: &Records) -> anyhow::Result<Vec<&'static str>> {
        let schemas = |id, _| {
            let found = self.registry.get(&id).cloned();
            found.map_or(Lookup::Unknown, Lookup::Found)
        };
        let mut judge = self.gate.batch(topic, &self.policy, &self.ledger, &schemas);
        let mut rules = Vec::new();
        for record in records.0.iter() {
            match judge.judge(&Event {
                key: record.key,
                value: record.value,
                header: &|name| record.headers.last(name),
            }) {
                Verdict::Pass => {}
                Verdict::Violation(violation) => rules.push(violation.rule.name()),
                Verdict::NeedsSchema(id, _) => bail!("schema {id} was already looked up"),
                Verdict::NeedsClaim(claim) => {
                    drop(judge);
                    let offset = self.state.len() as i64;
                    self.ledger.apply(claim.kind, offset, &claim.value)?;
                    self.state.push((claim.kind, claim.value));
                    return self.judge(topic, records);
                }
            }
        }
        Ok(rules)
    }
}
