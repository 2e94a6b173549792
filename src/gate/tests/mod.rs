//! Scenarios for the gate, with a list standing in for the state topic.

mod adapting;
mod baselines;
mod captures;
mod changes;
mod dialects;
mod fast_path;
mod formats;
mod framings;
mod limits;
mod permits;
mod plain;
mod random_migrations;
mod random_tables;
mod show;
mod snapshots;
mod state;
mod tables;

use std::collections::HashMap;

use serde_json::{Value, json};

use super::*;
use crate::policy::Policies;
use crate::schema::{SchemaType, Source};

/// One sidecar, which applies its own state records at once.
#[derive(Default)]
struct Scene {
    gate: Gate,
    baselines: Baselines,
    policy: Policy,
    registry: HashMap<SchemaId, Arc<Registered>>,
    state_topic: Vec<StateRecord>,
    applied: usize,
    has_no_snapshots: bool,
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
        let (baselines, schemas) = (self.baselines.of(topic), |id, _| self.lookup(id));
        let registered = |schema: &Schema| {
            let found = self.registry.iter().find(|(_, it)| ***it == *schema);
            match found {
                Some((SchemaId::Id(id), served)) => Registration::Done(*id, served.clone()),
                _ => Registration::NotAsked,
            }
        };
        let judge = self.gate.batch(topic, &self.policy, &baselines, &schemas);
        judge.knowing(&registered).judge(event)
    }

    fn apply(&mut self, record: StateRecord) {
        self.baselines
            .apply(record.kind, self.state_topic.len() as i64, &record.value)
            .unwrap();
        self.state_topic.push(record);
        self.applied += 1;
        // So every scenario also shows that a snapshot changes no verdict.
        if self.applied <= 16 && !self.has_no_snapshots {
            self.baselines = snapshots::restored(&self.baselines);
        }
    }

    /// Sends a record to the topic `t`.
    fn send(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Option<Arc<Violation>> {
        self.settle("t", &event(key, value))
    }

    /// The rule that a value breaks, or "pass".
    fn rule(&mut self, value: &[u8]) -> &'static str {
        name(self.send(None, Some(value)))
    }

    fn approve_all(&mut self) {
        let records: Vec<_> = self
            .baselines
            .pending_changes()
            .iter()
            .map(|c| c.approve("operator"))
            .collect();
        records.into_iter().for_each(|record| self.apply(record));
    }

    /// For a record that is not adapted.
    fn settle(&mut self, topic: &str, event: &Event<'_>) -> Option<Arc<Violation>> {
        match self.verdict(topic, event) {
            Verdict::Violation(violation) => Some(violation),
            Verdict::Pass => None,
            other => panic!("it is {other:?}"),
        }
    }

    /// Meets each need of the gate.
    fn verdict(&mut self, topic: &str, event: &Event<'_>) -> Verdict {
        loop {
            let record = match self.ask(topic, event) {
                Verdict::NeedsSchema(id, _) => panic!("schema {id} was already looked up"),
                Verdict::NeedsRegistration(written) => {
                    let id = SchemaId::Id(1000 + self.registry.len() as u32);
                    self.registry.insert(id, written.schema);
                    continue;
                }
                Verdict::NeedsApproval(id) => {
                    let mut pending = self.baselines.pending_changes().into_iter();
                    pending.find(|it| it.id == id).unwrap().approve_by_permit()
                }
                Verdict::NeedsStateRecord(record) => record,
                verdict => return verdict,
            };
            assert!(
                !self.state_topic.contains(&record),
                "a state record was asked for twice"
            );
            self.apply(record);
        }
    }
}

fn event<'a>(key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Event<'a> {
    Event {
        key,
        value,
        headers: Headers::NONE,
    }
}

fn name(violation: Option<Arc<Violation>>) -> &'static str {
    violation.map_or("pass", |violation| violation.rule.name())
}

fn framed(id: u32, payload: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], payload].concat()
}

fn connect(schema: &Value, payload: &Value) -> Vec<u8> {
    json!({"schema": schema, "payload": payload})
        .to_string()
        .into_bytes()
}

/// The schema and payload of a struct with columns such as `"id:int32 note:int64?"`.
fn row(columns: &str) -> (Value, Value) {
    let (mut fields, mut payload) = (Vec::new(), json!({}));
    for (name, kind) in columns
        .split(' ')
        .map(|column| column.split_once(':').unwrap())
    {
        let optional = kind.ends_with('?');
        let kind = kind.trim_end_matches('?');
        fields.push(json!({"field": name, "type": kind, "optional": optional}));
        payload[name] = if kind == "string" {
            json!("secret")
        } else {
            json!(7)
        };
    }
    (
        json!({"type": "struct", "fields": fields, "optional": true}),
        payload,
    )
}

fn bare(columns: &str) -> Vec<u8> {
    let (schema, payload) = row(columns);
    connect(&schema, &payload)
}

/// A Debezium event in Connect JSON.
fn envelope(columns: &str, op: &str, source_ts_ms: i64) -> Vec<u8> {
    let (row, after) = row(columns);
    let field = |name: &str| {
        let mut schema = row.clone();
        schema["field"] = name.into();
        schema
    };
    let schema = json!({"type": "struct", "fields": [
        field("before"),
        field("after"),
        {"field": "source", "type": "struct", "fields": [{"field": "ts_ms", "type": "int64"}]},
        {"field": "op", "type": "string"},
    ]});
    connect(
        &schema,
        &json!({"before": null, "after": after, "source": {"ts_ms": source_ts_ms}, "op": op}),
    )
}

fn update(columns: &str, source_ts_ms: i64) -> Vec<u8> {
    envelope(columns, "u", source_ts_ms)
}
