//! Says which tables of a migrated test database would be adapted or held in production.
//!
//! `pairing` finds each baseline's table, and `predict` the schema that Debezium would give it
//! under `settings`. The verdict on that schema is the gate's own.

mod pairing;
mod predict;
mod report;
mod settings;

use std::collections::HashMap;

use anyhow::ensure;

pub use self::pairing::Choices;
use self::pairing::{Pairing, Topic, pair};
use self::predict::Predictor;
pub use self::report::{Finding, Verdict};
use self::settings::{Settings, TypesSeen};
use super::baselines::{baselines_in, policies_in};
use super::connectors::Connector;
use crate::cdc::{self, Table};
use crate::database::{Database, DatabaseError};
use crate::format::baselines_file::BaselinesFile;
use crate::format::state::permits::Permit;
use crate::gate::{Admission, Assessment, Baselines, Gate, covers, is_of_new_columns};
use crate::policy::{Evolution, Expected, Mode, Policies, Policy, Side};

pub async fn read_tables(database: &Database) -> Result<Vec<Table>, DatabaseError> {
    let (mut session, mut tables) = (database.session().await?, Vec::new());
    for name in session.tables().await? {
        tables.extend(session.table(&name).await?);
    }
    Ok(tables)
}

/// The findings, gravest first.
pub fn check(
    tables: &[Table],
    (file, permits): (&BaselinesFile, &[Permit]),
    connectors: &[Connector],
    choices: &Choices,
) -> anyhow::Result<Vec<Finding>> {
    ensure!(
        !tables.is_empty(),
        "the database has no table that this user can see; run the migrations first"
    );
    let pairs = pair(tables, &file.baselines, connectors, choices)?;
    let mut checker = Checker {
        gate: Gate::default(),
        baselines: baselines_in(file)?,
        policies: policies_in(file)?,
        permits,
        types_seen: HashMap::new(),
    };
    for (topic, _) in &pairs.topics {
        let seen = checker.types_seen.entry(prefix(topic)).or_default();
        seen.add(&topic.schema);
    }
    let mut findings = Vec::new();
    for (topic, pairing) in &pairs.topics {
        let name = Some(&*topic.baseline.topic);
        let mut finding = Finding::new(None, name, Verdict::Gone);
        match pairing {
            Pairing::Table(table) => finding = checker.table(topic, table),
            Pairing::Parent(parent) => {
                finding = checker.table(topic, parent);
                finding.note("the topic is taken for that of one of its partitions".into());
            }
            Pairing::Gone => {}
            Pairing::Unclear(why) => finding.doubt(format!(
                "{why}; name the table with --table, or leave the topic out with --topic"
            )),
        }
        if !connectors.is_empty() && topic.connector.is_none() && finding.table.is_some() {
            finding.note("none of the connectors is known to write this topic".into());
        }
        findings.push(finding);
    }
    let new = pairs.new.iter().map(|it| Some(it.name.to_string()));
    findings.extend(new.map(|table| Finding::new(table, None, Verdict::New)));
    findings.sort_by_key(|it| it.verdict);
    Ok(findings)
}

fn prefix<'a>(topic: &'a Topic) -> &'a str {
    topic.origin.as_ref().map_or("", |it| &it.prefix)
}

struct Checker<'a> {
    gate: Gate,
    baselines: Baselines,
    policies: Policies,
    /// Those that the next change of their topic could use.
    permits: &'a [Permit],
    /// By the topics' prefix, which stands for their connector.
    types_seen: HashMap<&'a str, TypesSeen>,
}

impl Checker<'_> {
    fn table(&self, topic: &Topic, table: &Table) -> Finding {
        let name = &*topic.baseline.topic;
        let mut finding = Finding::new(Some(table.name.to_string()), Some(name), Verdict::Flows);
        let Some(policy) = self.policies.governing(name) else {
            finding.note("no policy governs the topic".into());
            return finding;
        };
        finding.policy = Some(policy.name.clone());
        if policy.schema.is_some() {
            finding.doubt("its policy names a schema, which judges values and not columns".into());
        } else if policy.evolution == Evolution::None || policy.format == Expected::Bytes {
            finding.note("its policy compares no schemas".into());
        } else if let Err(why) = self.judge(topic, table, &policy, &mut finding) {
            finding.doubt(why);
        }
        if policy.mode == Mode::Observe {
            (finding.verdict, finding.rule, finding.expect) = (Verdict::Flows, None, None);
            finding.note("its policy only observes, so it holds nothing".into());
        }
        finding
    }

    fn judge(
        &self,
        topic: &Topic,
        table: &Table,
        policy: &Policy,
        finding: &mut Finding,
    ) -> Result<(), String> {
        let (name, record_type) = (&*topic.baseline.topic, &topic.baseline.record_type);
        let types_seen = &self.types_seen[prefix(topic)];
        let predictor = Predictor {
            table,
            production_name: topic.origin.as_ref().map_or(&table.name, |it| &it.table),
            settings: &Settings::new(table.engine, topic.connector, types_seen)?,
            policy,
        };
        let baselines = self.baselines.of(name);
        let key_type = record_type
            .rsplit_once('.')
            .map(|it| format!("{}.Key", it.0));
        let key = baselines.history(Side::Key, &key_type.unwrap_or_default());
        let key = key.map(|it| it.schema());
        // In the gate's order, by which a refused key gives the rule unless the key is new.
        let mut sides = [
            (Side::Key, key.as_ref()),
            (Side::Value, Some(&topic.schema)),
        ];
        let had_no_key = key.as_ref().is_some_and(|it| it.definition().is_no_key());
        if had_no_key {
            sides.reverse();
        }
        let mut permits = Vec::from_iter(self.permits.iter().filter(|it| it.topic == name));
        let mut verdict = Verdict::Flows;
        for (side, baseline) in sides {
            let next = baseline.and_then(|it| predictor.schema(side, it, finding));
            let Some((baseline, next)) = baseline.zip(next) else {
                continue;
            };
            if side == Side::Key && had_no_key && is_of_new_columns(&next, &topic.schema) {
                continue;
            }
            let changes = cdc::changes(baseline, &next);
            let admission = (self.gate).judge_schema(name, policy, &baselines, side, &next);
            let (of_side, obstacles) = match admission {
                Admission::Accepted { .. } => (Verdict::Flows, None),
                Admission::Adapted => (Verdict::Adapted, Some(Vec::new())),
                Admission::Refused {
                    violation,
                    obstacles,
                    ..
                } => {
                    finding.rule.get_or_insert(violation.rule.name());
                    // Any other reason repeats the changes, with an id that production will not have.
                    if violation.change.is_none() {
                        finding.note(violation.reason.clone());
                        permits.clear();
                    }
                    (Verdict::Held, obstacles)
                }
            };
            verdict = verdict.min(of_side);
            permits.retain(|it| of_side == Verdict::Flows || covers(it, policy, side, &changes));
            finding.add(side, Assessment::of(policy, side, changes, obstacles));
        }
        match permits.first().filter(|_| verdict != Verdict::Flows) {
            Some(permit) => finding.permit(&permit.id),
            None => {
                finding.verdict = finding.verdict.min(verdict);
                finding.expect = finding.expect_command();
            }
        }
        if finding.expect.is_some() && !baselines.pending().is_empty() {
            finding.note(
                "earlier changes wait, and a permit is used only once they are decided".into(),
            );
        }
        Ok(())
    }
}
