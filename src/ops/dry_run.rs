//! Tries a policy or a schema on a topic's recent events and waiting dead letters.
//!
//! The gate judges them against a copy of the topic's baselines, so nothing is written or moved.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::columns::{self, ColumnChange, Difference};
use super::dead_letters::{DeadLetterError, DeadLetters, Filter, Letters, Status};
use crate::format::claim_check::Pointer;
use crate::gate::{Admission, Rule, Side};
use crate::kafka::{ClusterError, Item, Reading, Start, TopicReader};
use crate::policy::{Mode, Policies, Policy, PolicyErrors, Revision};
use crate::schema::{Definition, Format, Schema, can_read};
use crate::services::{self, Decoded, JudgeError, LiveJudge, Services};
use crate::wire::OwnedRecord;

const MAX_EVENTS: usize = 10_000;
const MAX_FINDINGS: usize = 50;
const NOT_WHOLE: &str = "its chunks were not all read, or cannot be joined";

#[derive(Debug, thiserror::Error)]
pub enum DryRunError {
    #[error("`events` must be between 1 and {MAX_EVENTS}")]
    EventCount,
    #[error(transparent)]
    Policy(#[from] PolicyErrors),
    #[error("a schema for plain JSON has the format `json-schema`")]
    PlainJson,
    #[error("the schema cannot be read: {0}")]
    Schema(String),
    #[error("there is no topic `{0}`")]
    NoTopic(String),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Judge(#[from] JudgeError),
    #[error(transparent)]
    DeadLetters(#[from] DeadLetterError),
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DryRun {
    /// The TOML of a policy to judge by, in place of the topic's own.
    policy: Option<String>,
    /// The name that the policy would be stored under. With it, all that would keep it from being
    /// stored is refused here too.
    pub name: Option<String>,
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
    /// Of those that passed, the ones that would be rewritten.
    adapted: u64,
    refused: u64,
    /// Claim checks, records whose chunks were not all read, and dead letters that the broker
    /// would not take, of which a dry run can tell nothing.
    skipped: u64,
    skipped_because: Vec<Skipped>,
    /// The first 50 kinds of refusal.
    findings: Vec<Finding>,
}

#[derive(Serialize, ToSchema)]
pub struct Skipped {
    reason: &'static str,
    count: u64,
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
    /// Whether it would be a pending change whose events are adapted. `refusal` is null then.
    adapted: bool,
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

struct Refusal {
    rule: Rule,
    path: String,
    reason: String,
}

enum Trial {
    Passed,
    Adapted,
    Refused(Refusal),
}

impl Tally {
    fn skip(&mut self, reason: &'static str) {
        self.skipped += 1;
        match (self.skipped_because.iter_mut()).find(|it| it.reason == reason) {
            Some(skipped) => skipped.count += 1,
            None => self.skipped_because.push(Skipped { reason, count: 1 }),
        }
    }

    fn add(&mut self, trial: Trial) {
        let Trial::Refused(Refusal { rule, path, reason }) = trial else {
            self.passed += 1;
            self.adapted += u64::from(matches!(trial, Trial::Adapted));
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

impl DryRun {
    /// The name and the text of the policy to try, if there is one.
    pub fn proposed_policy(&self) -> Option<(&str, &str)> {
        Some((
            self.name.as_deref().unwrap_or("dry-run"),
            self.policy.as_deref()?,
        ))
    }

    pub async fn run(self, services: &Services, topic: &str) -> Result<Report, DryRunError> {
        let events = Some(self.events.unwrap_or(1000)).filter(|it| (1..=MAX_EVENTS).contains(it));
        let events = events.ok_or(DryRunError::EventCount)?;
        let (policy, governs) = match self.proposed_policy() {
            Some((name, text)) => propose(services, topic, name, text)?,
            None => services
                .governing(topic)
                .map_or((Arc::default(), false), |it| (it, true)),
        };
        let mut run = Run {
            services,
            topic,
            policy,
            candidate: self.schema.map(compile).transpose()?,
            judge: services.dry_run_judge(),
        };
        Ok(Report {
            governs,
            observes: run.policy.mode == Mode::Observe,
            schema: run.schema_verdict(),
            recent: run.recent(events).await?,
            dead_letters: run.dead_letters(events).await?,
        })
    }
}

/// The policy that a text makes, and whether it would govern `topic` once stored.
fn propose(
    services: &Services,
    topic: &str,
    name: &str,
    text: &str,
) -> Result<(Arc<Policy>, bool), PolicyErrors> {
    let policies = &services.policies;
    let mut read = (policies.in_force.read()).read(name, text, policies.has_store)?;
    let policy = read.pop().map(|(_, policy)| policy).unwrap_or_default();
    let then = with_stored_text(services, name, text);
    let governs = (then.governing(topic)).is_some_and(|it| it.name == name && then.is_stored(&it));
    Ok((policy, governs))
}

/// The policies as they would be if `text` were stored as `name`.
pub fn with_stored_text(services: &Services, name: &str, text: &str) -> Policies {
    let (mut stored, policies) = (services.state.policies(), &services.policies);
    stored.apply(Revision {
        revision: stored.next_revision(),
        name: name.to_owned(),
        text: Some(text.to_owned()),
        by: String::new(),
        restores: None,
        at_ms: 0,
    });
    (policies.in_force.read()).with_stored(&stored, policies.has_store)
}

fn compile(candidate: Candidate) -> Result<(Side, Schema), DryRunError> {
    if candidate.format == Format::PlainJson {
        return Err(DryRunError::PlainJson);
    }
    let schema = Schema::new(Definition::new(candidate.format, candidate.text));
    if let Err(why) = schema.model() {
        return Err(DryRunError::Schema(why.to_string()));
    }
    Ok((candidate.side.unwrap_or(Side::Value), schema))
}

struct Run<'a> {
    services: &'a Services,
    topic: &'a str,
    policy: Arc<Policy>,
    candidate: Option<(Side, Schema)>,
    judge: LiveJudge<'a>,
}

impl Run<'_> {
    fn schema_verdict(&self) -> Option<SchemaVerdict> {
        let ((side, new), gate) = (self.candidate.as_ref()?, &self.services.gate);
        let baselines = self.services.state.baselines().of(self.topic);
        let admission = gate.judge_schema(self.topic, &self.policy, &baselines, *side, new);
        let refusal = match &admission {
            Admission::Accepted { .. } | Admission::Adapted => None,
            Admission::Refused { violation, .. } => Some(violation.reason.clone()),
        };
        let name = new
            .model()
            .ok()
            .and_then(|it| it.node(it.root).traits().name.as_deref());
        let record_type = name
            .filter(|_| self.policy.several_types)
            .unwrap_or_default();
        let old = baselines.history(*side, record_type);
        let old = old.map(|it| it.schema());
        let (columns, other_differences) = columns::compare(old.as_ref(), new, *side, &self.policy);
        Some(SchemaVerdict {
            refusal,
            adapted: matches!(admission, Admission::Adapted),
            columns,
            other_differences,
        })
    }

    async fn recent(&mut self, events: usize) -> Result<Tally, DryRunError> {
        let (cluster, topic) = (&self.services.cluster, self.topic);
        let partitions = cluster.partitions(topic).await?.filter(|count| *count > 0);
        let partitions = partitions.ok_or_else(|| DryRunError::NoTopic(topic.to_owned()))?;
        let reading = Reading {
            topic,
            partitions: (0..partitions).collect(),
            start: Start::Last(events.div_ceil(partitions as usize) as i64),
            bound: self.services.read_bound.clone(),
            ..Reading::default()
        };
        let (mut reader, mut tally) =
            (TopicReader::open(cluster, reading).await?, Tally::default());
        while let Some(item) = reader.next().await? {
            match item {
                Item::Part(_) => {}
                Item::Whole(it) if Pointer::read(it.content.headers.view(), topic) == Ok(None) => {
                    tally.add(self.try_on(&it.content).await?)
                }
                Item::Whole(_) => tally.skip("its body is in the store, behind a claim check"),
                _ => tally.skip(NOT_WHOLE),
            }
        }
        Ok(tally)
    }

    async fn try_on(&mut self, record: &OwnedRecord) -> Result<Trial, JudgeError> {
        tokio::task::coop::consume_budget().await;
        let Self {
            judge,
            topic,
            policy,
            ..
        } = self;
        Ok(match &self.candidate {
            Some((side, candidate)) => {
                let event = judge.decode_framed(topic, policy.framing, record, *side);
                misfit(candidate, event.await?).map_or(Trial::Passed, Trial::Refused)
            }
            None => match judge.judge_one(topic, policy, record).await? {
                None => Trial::Passed,
                Some(services::Finding::Adapted(_)) => Trial::Adapted,
                Some(services::Finding::Refused(it)) => Trial::Refused(Refusal {
                    rule: it.rule,
                    path: it.path.clone(),
                    reason: it.reason.clone(),
                }),
            },
        })
    }

    async fn dead_letters(&mut self, events: usize) -> Result<Tally, DryRunError> {
        let filter = Filter::of_topic(self.topic);
        let (dead_letters, mut tally) =
            (DeadLetters::connect(self.services).await?, Tally::default());
        let mut letters = Letters::open(&dead_letters, &filter, Status::Waiting).await?;
        for _ in 0..events {
            let Some(letter) = letters.next().await? else {
                break;
            };

            let is_brokers = [Rule::Oversize, Rule::BrokerRefused]
                .map(Rule::name)
                .contains(&&*letter.rule);
            if is_brokers {
                tally.skip("it was refused for its size or by the broker, and not for its schema");
            } else if letter.damage.is_some() {
                tally.skip(NOT_WHOLE);
            } else {
                tally.add(self.try_on(&letter.content).await?);
            }
        }
        Ok(tally)
    }
}

/// Why a consumer with `candidate` could not read an event. JSON is checked as it stands; binary
/// formats are read through the schema that they were written with.
fn misfit(candidate: &Schema, event: Decoded) -> Option<Refusal> {
    let is_json = matches!(candidate.format(), Format::JsonSchema | Format::ConnectJson);
    let (rule, path, reason) = match (event.json, event.schema) {
        (Some(Value::Null), _) => return None,
        (Some(payload), _) if is_json => {
            let fault = candidate.validate(payload.to_string().as_bytes()).err()?;
            (Rule::PayloadMismatch, fault.path(), fault.what)
        }
        (Some(_), Some(writer)) => {
            let obstacles = can_read(candidate, &writer).err()?;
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
    Some(Refusal { rule, path, reason })
}
