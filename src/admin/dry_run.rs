//! Tries a policy or a schema on a topic's recent events and waiting dead letters.
//!
//! The gate judges them against a copy of the topic's baselines, so nothing is written or moved.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;
use wildmatch::WildMatch;

use super::columns::{self, ColumnChange, Difference};
use super::problem::{Answer, Problem};
use super::{Backend, Ready, Time, policies, topics};
use crate::broker::read_from;
use crate::broker::whole::Joiner;
use crate::claim::Pointer;
use crate::gate::{Admission, Event, Ledger, Lookup, Rule, Shown, Side, Verdict};
use crate::policy::{Mode, Policy, Revision};
use crate::replay::{Filter, Letters, Status};
use crate::schema::{Definition, Format, Schema, SchemaId, can_read};
use crate::wire::HeaderList;

const MAX_EVENTS: usize = 10_000;
const MAX_FINDINGS: usize = 50;
const REMEMBERED_SCHEMAS: usize = 64;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DryRun {
    /// The TOML of a policy to judge by, in place of the topic's own.
    policy: Option<String>,
    /// The name that the policy would be stored under.
    name: Option<String>,
    schema: Option<Candidate>,
    /// How many recent events to read, and how many dead letters: 1 to 10,000; 1,000 by default.
    events: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Candidate {
    /// `avro`, `json-schema`, `protobuf` or `connect-json`.
    #[schema(value_type = String)]
    format: Format,
    text: String,
    /// `key`, or by default `value`.
    #[schema(value_type = Option<String>)]
    side: Option<Side>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Tally {
    passed: u64,
    refused: u64,
    /// Claim checks, records whose chunks were not all read, and dead letters that the broker
    /// would not take, of which a dry run can tell nothing.
    skipped: u64,
    /// The first 50 kinds of refusal.
    findings: Vec<Finding>,
}

#[derive(Serialize, ToSchema)]
pub struct Finding {
    rule: &'static str,
    /// The first one's.
    reason: String,
    path: String,
    count: u64,
}

#[derive(Serialize, ToSchema)]
pub struct SchemaVerdict {
    /// Why the policy would refuse events of this schema; null if it accepts them.
    refusal: Option<String>,
    columns: Vec<ColumnChange>,
    other_differences: Vec<Difference>,
}

#[derive(Serialize, ToSchema)]
pub struct Report {
    /// Whether the policy would govern this topic. It is tried either way.
    governs: bool,
    /// Whether the policy only observes, and so delivers what is counted as refused here.
    observes: bool,
    schema: Option<SchemaVerdict>,
    /// The newest events of the topic. With a schema, those that it can read pass.
    recent: Tally,
    /// The oldest waiting dead letters, tried in the same way.
    dead_letters: Tally,
}

type Refusal = (Rule, String, String);

impl Tally {
    fn add(&mut self, refusal: Option<Refusal>) {
        let Some((rule, path, reason)) = refusal else {
            self.passed += 1;
            return;
        };
        self.refused += 1;
        let (rule, has_room) = (rule.name(), self.findings.len() < MAX_FINDINGS);
        match (self.findings.iter_mut()).find(|it| it.rule == rule && it.path == path) {
            Some(finding) => finding.count += 1,
            None if has_room => self.findings.push(Finding {
                rule,
                reason,
                path,
                count: 1,
            }),
            None => {}
        }
    }
}

/// Try a policy, a schema or both on a topic's recent events
#[utoipa::path(post, path = "/topics/{topic}/dry-run", responses((status = OK, body = Report)))]
pub async fn dry_run(
    Ready(backend): Ready,
    Path(topic): Path<String>,
    Json(request): Json<DryRun>,
) -> Answer<Json<Report>> {
    topics::check_name(&topic)?;
    let events = Some(request.events.unwrap_or(1000)).filter(|it| (1..=MAX_EVENTS).contains(it));
    let events = events.ok_or_else(|| Problem::invalid("`events` must be between 1 and 10000"))?;
    let (policy, governs) = match request.policy {
        Some(text) => propose(
            &backend,
            &topic,
            request.name.unwrap_or("dry-run".into()),
            text,
        )?,
        None => (backend.governing(&topic)).map_or((Arc::default(), false), |it| (it, true)),
    };
    let trying = async {
        let ledger = backend.state().ledger().fork(&topic);
        let mut trial = Trial {
            backend: &backend,
            topic: &topic,
            policy,
            candidate: request.schema.map(compile).transpose()?,
            ledger,
            schemas: HashMap::new(),
            began: Instant::now(),
        };
        Ok(Report {
            governs,
            observes: trial.policy.mode == Mode::Observe,
            schema: trial.schema_verdict(),
            recent: trial.recent(events).await?,
            dead_letters: trial.dead_letters(events).await?,
        })
    };
    backend.scan(trying).await.map(Json)
}

/// The policy that a text makes, and whether it would govern `topic` once stored.
fn propose(
    backend: &Backend,
    topic: &str,
    name: String,
    text: String,
) -> Answer<(Arc<Policy>, bool)> {
    policies::check_text(&name, &text)?;
    let (mut stored, has_store) = (backend.state().policies(), backend.rulebook.has_store);
    let in_force = backend.rulebook.in_force.read();
    let first = in_force.read(&name, &text, has_store)?.pop();
    stored.apply(Revision {
        revision: stored.next_revision(),
        name: name.clone(),
        text: Some(text),
        by: String::new(),
        restores: None,
        at_ms: 0,
    });
    let then = in_force.with_stored(&stored, has_store);
    let governs = (then.governing(topic)).is_some_and(|it| it.name == name && then.is_stored(&it));
    Ok((first.map(|(_, policy)| policy).unwrap_or_default(), governs))
}

fn compile(candidate: Candidate) -> Answer<(Side, Schema)> {
    let refuse = |why: &str| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, why);
    if candidate.format == Format::PlainJson {
        return Err(refuse(
            "a schema for plain JSON has the format `json-schema`",
        ));
    }
    let schema = Schema::new(Definition::new(candidate.format, candidate.text));
    if let Err(why) = schema.model() {
        return Err(refuse(&format!("the schema cannot be read: {why}")));
    }
    Ok((candidate.side.unwrap_or(Side::Value), schema))
}

struct Trial<'a> {
    backend: &'a Backend,
    topic: &'a str,
    policy: Arc<Policy>,
    candidate: Option<(Side, Schema)>,
    ledger: Ledger,
    schemas: HashMap<(SchemaId, Side), Lookup>,
    began: Instant,
}

enum Step {
    Found(Option<Refusal>),
    NeedsSchema(SchemaId, Side),
    Again,
}

impl Trial<'_> {
    fn schema_verdict(&self) -> Option<SchemaVerdict> {
        let ((side, new), gate) = (self.candidate.as_ref()?, &self.backend.proxy.gate);
        let refusal = match gate.judge_schema(self.topic, &self.policy, &self.ledger, *side, new) {
            Admission::Accepted { .. } => None,
            Admission::Refused { violation, .. } => Some(violation.reason.clone()),
        };
        let name = new
            .model()
            .ok()
            .and_then(|it| it.node(it.root).traits().name.as_deref());
        let record_type = name
            .filter(|_| self.policy.several_types)
            .unwrap_or_default();
        let mut baselines = self.ledger.baselines(self.topic).iter();
        let old = baselines.find(|it| it.side == *side && it.record_type == record_type);
        let old = old.map(|it| Schema::new(it.definition.clone()));
        let (columns, other_differences) = columns::compare(old.as_ref(), new, *side, &self.policy);
        Some(SchemaVerdict {
            refusal,
            columns,
            other_differences,
        })
    }

    async fn recent(&mut self, events: usize) -> Answer<Tally> {
        let (cluster, topic) = (&self.backend.proxy.cluster, self.topic);
        let partitions = cluster.partitions(topic).await?.filter(|count| *count > 0);
        let partitions =
            partitions.ok_or_else(|| Problem::not_found(format!("there is no topic `{topic}`")))?;
        let each = events.div_ceil(partitions as usize);
        let mut config = cluster.client_config();
        config.set("fetch.wait.max.ms", "20");
        let all = (0..partitions).map(|partition| (topic, partition));
        let reader = read_from(config, Offset::OffsetTail(each as i64), all)?;

        // A busy partition may never be read to its end.
        let mut unread: HashMap<_, _> = (0..partitions).map(|it| (it, each)).collect();
        let (mut tally, mut joiner) = (Tally::default(), Joiner::default());
        while !unread.is_empty() {
            let joined = match reader.recv().await {
                Err(KafkaError::PartitionEOF(partition)) => {
                    unread.remove(&partition);
                    continue;
                }
                record => {
                    let record = record?;
                    match unread.remove(&record.partition()) {
                        None => continue,
                        Some(1) => None,
                        Some(left) => unread.insert(record.partition(), left - 1),
                    };
                    joiner.push(&record)
                }
            };
            match joined {
                Ok(None) => {}
                Ok(Some(it)) if matches!(Pointer::read(it.headers.view(), topic), Ok(None)) => {
                    tally.add(
                        self.judge(it.key.as_deref(), it.value.as_deref(), &it.headers)
                            .await?,
                    );
                }
                _ => tally.skipped += 1,
            }
        }
        Ok(tally)
    }

    async fn dead_letters(&mut self, events: usize) -> Answer<Tally> {
        let filter = Filter {
            topics: vec![WildMatch::new(self.topic)],
            ..Filter::default()
        };
        let (pipeline, mut tally) = (self.backend.pipeline().await?, Tally::default());
        let mut letters = Letters::open(&pipeline, &filter, Status::Waiting).await?;
        for _ in 0..events {
            let Some(letter) = letters.next().await? else {
                break;
            };
            let it = &letter.content;
            let is_brokers = [Rule::Oversize, Rule::BrokerRefused]
                .map(Rule::name)
                .contains(&&*letter.rule);
            if is_brokers || letter.damage.is_some() {
                tally.skipped += 1;
            } else {
                tally.add(
                    self.judge(it.key.as_deref(), it.value.as_deref(), &it.headers)
                        .await?,
                );
            }
        }
        Ok(tally)
    }

    async fn judge(
        &mut self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &HeaderList,
    ) -> Answer<Option<Refusal>> {
        loop {
            tokio::task::coop::consume_budget().await;
            let step = self.step(&Event {
                key,
                value,
                header: &|name| headers.view().last(name),
            });
            match step? {
                Step::Found(refusal) => return Ok(refusal),
                Step::Again => {}
                Step::NeedsSchema(id, side) => {
                    let registry = &self.backend.proxy.registry;
                    let lookup = registry.fetch(self.topic, id, side, self.began).await?;
                    if self.schemas.len() == REMEMBERED_SCHEMAS {
                        self.schemas.clear();
                    }
                    self.schemas.insert((id, side), lookup);
                }
            }
        }
    }

    fn step(&mut self, event: &Event<'_>) -> Answer<Step> {
        let (gate, written_with) = (&self.backend.proxy.gate, RefCell::new(None));
        let schemas = |id, side| {
            let lookup = self.schemas.get(&(id, side)).cloned();
            if let Some(Lookup::Found(schema)) = &lookup {
                written_with.replace(Some(schema.clone()));
            }
            lookup.unwrap_or(Lookup::NotAsked)
        };
        if let Some((side, candidate)) = &self.candidate {
            let shown = gate.show(event, *side, self.policy.framing, &schemas);
            return Ok(match shown {
                Shown::NeedsSchema(id) => Step::NeedsSchema(id, *side),
                shown => Step::Found(misfit(candidate, shown, written_with.take().as_deref())),
            });
        }
        let verdict = gate
            .batch(self.topic, &self.policy, &self.ledger, &schemas)
            .judge(event);
        Ok(match verdict {
            Verdict::Pass => Step::Found(None),
            Verdict::Violation(it) => {
                Step::Found(Some((it.rule, it.path.clone(), it.reason.clone())))
            }
            Verdict::NeedsSchema(id, side) => Step::NeedsSchema(id, side),
            Verdict::NeedsClaim(claim) => {
                let applied = self.ledger.apply(claim.kind, Time::now().0, &claim.value);
                applied.map_err(Problem::unavailable)?;
                Step::Again
            }
        })
    }
}

/// Why a consumer with `candidate` could not read an event. JSON is checked as it stands; binary
/// formats are read through the schema that they were written with.
fn misfit(candidate: &Schema, event: Shown, written_with: Option<&Schema>) -> Option<Refusal> {
    let is_json = matches!(candidate.format(), Format::JsonSchema | Format::ConnectJson);
    let (rule, path, reason) = match (event, written_with) {
        (Shown::Json(serde_json::Value::Null), _) => return None,
        (Shown::Json(payload), _) if is_json => {
            let fault = candidate.validate(payload.to_string().as_bytes()).err()?;
            (Rule::PayloadMismatch, fault.path(), fault.what)
        }
        (Shown::Json(_), Some(writer)) => {
            let obstacles = can_read(candidate, writer).err()?;
            (
                Rule::PayloadMismatch,
                String::new(),
                obstacles.into_iter().next()?,
            )
        }
        _ => (
            Rule::UnknownFormat,
            String::new(),
            format!("the event is not {}", candidate.format()),
        ),
    };
    Some((rule, path, reason))
}
