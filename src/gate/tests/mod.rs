//! Scenarios for the gate, with a list standing in for the state topic.

mod captures;

use std::collections::HashMap;

use super::*;
use crate::policy::Policies;
use crate::schema::{SchemaType, Source};

/// One sidecar, which applies its own claims at once.
#[derive(Default)]
struct Scene {
    gate: Gate,
    ledger: Ledger,
    policy: Policy,
    registry: HashMap<SchemaId, Arc<Registered>>,
    state_topic: Vec<Claim>,
}

impl Scene {
    fn with_policy(settings: &str) -> Self {
        let file = (
            "test.toml".to_owned(),
            format!("topics = ['*']\n{settings}"),
        );
        let policy = Policies::parse(&[file], &[])
            .unwrap()
            .governing("t")
            .unwrap();
        Self {
            policy: Policy::clone(&policy),
            ..Self::default()
        }
    }

    fn register(&mut self, id: u32, schema_type: SchemaType, text: &str) {
        let source = Source {
            schema_type,
            text: text.into(),
            references: Vec::new(),
        };
        self.registry
            .insert(SchemaId::Id(id), Arc::new(Registered::compile(source)));
    }

    fn lookup(&self, id: SchemaId) -> Lookup {
        self.registry
            .get(&id)
            .cloned()
            .map_or(Lookup::Unknown, Lookup::Found)
    }

    fn ask(&self, topic: &str, event: &Event<'_>) -> Verdict {
        self.gate
            .batch(topic, &self.policy, &self.ledger, &|id, _| self.lookup(id))
            .judge(event)
    }

    fn apply(&mut self, claim: Claim) {
        self.ledger
            .apply(claim.kind, self.state_topic.len() as i64, &claim.value)
            .unwrap();
        self.state_topic.push(claim);
    }

    fn settle(&mut self, topic: &str, event: &Event<'_>) -> Option<Arc<Violation>> {
        loop {
            match self.ask(topic, event) {
                Verdict::Pass => return None,
                Verdict::Violation(violation) => return Some(violation),
                Verdict::NeedsSchema(id, _) => panic!("schema {id} was already looked up"),
                Verdict::NeedsClaim(claim) => {
                    assert!(
                        !self.state_topic.contains(&claim),
                        "a claim was asked for twice"
                    );
                    self.apply(claim);
                }
            }
        }
    }
}

fn event<'a>(key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Event<'a> {
    Event {
        key,
        value,
        header: &|_| None,
    }
}
