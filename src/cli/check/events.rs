//! `headgate check events`: judges a dump as one sidecar with an empty state topic would.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};

use super::lines::lines;
use super::{OWN_TOPICS, registry_dump};
use crate::cli::output;
use crate::cli::policy_files::PolicyFiles;
use crate::cli::security::HttpUrl;
use crate::format::kcat::DumpedRecord;
use crate::format::state::StateRecord;
use crate::gate::{Baselines, Gate, Lookup, Side, TopicBaselines, Violation};
use crate::ops::baselines::export;
use crate::registry::Client;
use crate::schema::SchemaId;
use crate::services::{Finding, GateSource, Judge};
use crate::text::{counted, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// JSON Lines, as `kcat -C -e -J` writes them; `-` reads standard input
    file: PathBuf,
    /// The topic of records that name none
    #[arg(long)]
    topic: Option<String>,
    /// The registry that has the records' schemas
    #[arg(
        long,
        env = "HEADGATE_REGISTRY",
        hide_env_values = true,
        value_name = "URL",
        value_parser = HttpUrl
    )]
    registry: Option<reqwest::Url>,
    /// Schemas as a registry gives them, one JSON object with `id` and `schema` a line
    /// [default: X.FORMAT-schemas.jsonl, beside X.FORMAT.jsonl]
    #[arg(long, value_name = "FILE")]
    registry_dump: Option<PathBuf>,
    /// Write the baselines that these records leave, for `check database --baselines`
    #[arg(long, value_name = "FILE")]
    write_baselines: Option<PathBuf>,
    /// Print each violation as a line of JSON, and no summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy_files: PolicyFiles,
}

pub async fn check(args: &Arguments, out: &mut impl Write) -> anyhow::Result<bool> {
    let policies = args.policy_files.load(OWN_TOPICS)?;
    let beside = (args
        .file
        .to_str()
        .and_then(|name| name.strip_suffix(".jsonl")))
    .map(|stem| PathBuf::from(format!("{stem}-schemas.jsonl")))
    .filter(|path| path.exists());
    let dump = args.registry_dump.clone().or(beside);
    let source = Offline {
        schemas: dump
            .as_deref()
            .map(registry_dump::read)
            .transpose()?
            .unwrap_or_default(),
        has_dump: dump.is_some(),
        registry: args.registry.clone().map(Client::new).transpose()?,
        ..Offline::default()
    };
    let gate = Gate::default();
    let mut judge = Judge::new(&gate, source);

    let (mut records, mut ungoverned, mut adapted, mut violations) = (0, 0, 0, 0);
    for line in lines(&args.file)? {
        // Only a violation has been printed, so the result is known, and the input may be endless.
        if output::is_closed() && args.write_baselines.is_none() {
            return Ok(false);
        }
        let (number, line) = line?;
        let place = || format!("{}:{number}", args.file.display());
        let record = DumpedRecord::parse(&line).with_context(place)?;
        let topic = record.topic.as_ref().or(args.topic.as_ref());
        let topic = topic
            .context("the record names no `topic`; give one with --topic")
            .with_context(place)?;
        records += 1;
        let Some(policy) = policies.governing(topic) else {
            ungoverned += 1;
            continue;
        };
        let finding = judge.judge_one(topic, &policy, &record.content).await;
        let violation = match finding.with_context(place)? {
            None => continue,
            Some(Finding::Adapted(_)) => {
                adapted += 1;
                continue;
            }
            Some(Finding::Refused(violation)) => violation,
        };
        violations += 1;
        let Violation {
            rule, path, reason, ..
        } = &*violation;
        if args.json {
            let line = serde_json::json!({
                "line": number, "topic": topic, "policy": policy.name, "rule": rule.name(), "path": path, "reason": reason,
            });
            writeln!(out, "{line}")?;
        } else {
            writeln!(
                out,
                "{}: {}: {rule}: {reason}",
                place(),
                printable(topic, 250)
            )?;
        }
    }
    ensure!(records > 0, "{} holds no records", args.file.display());
    if let Some(path) = &args.write_baselines {
        let file = export(&judge.source.baselines, &policies, &[]);
        let written = std::fs::write(path, file.encode());
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    if !args.json {
        let unchecked = match ungoverned {
            0 => String::new(),
            some => format!(" ({some} on topics that no policy governs)"),
        };
        let adapted = match adapted {
            0 => String::new(),
            some => format!(", {some} adapted"),
        };
        writeln!(
            out,
            "{}{unchecked}{adapted}, {}",
            counted(records, "record"),
            counted(violations, "violation")
        )?;
    }
    Ok(violations == 0)
}

/// Stands in for a registry, and for a state topic in which every record wins at once.
#[derive(Default)]
struct Offline {
    baselines: Baselines,
    schemas: HashMap<SchemaId, Lookup>,
    has_dump: bool,
    registry: Option<Client>,
}

impl GateSource for Offline {
    type Error = anyhow::Error;

    fn baselines(&mut self, topic: &str) -> anyhow::Result<TopicBaselines> {
        Ok(self.baselines.of(topic))
    }

    fn cached(&self, _: &str, id: SchemaId, side: Side) -> Lookup {
        match self.schemas.get(&id) {
            Some(lookup) => lookup.clone(),
            None if self.registry.is_none() && (self.has_dump || side == Side::Key) => {
                Lookup::Unknown
            }
            None => Lookup::NotAsked,
        }
    }

    async fn fetch(
        &mut self,
        topic: &str,
        wanted: &[(SchemaId, Side)],
    ) -> anyhow::Result<Vec<Lookup>> {
        let mut lookups = Vec::new();
        for &(id, side) in wanted {
            let Some(registry) = &self.registry else {
                bail!(
                    "the value names schema {id}; say where to find it with --registry or --registry-dump"
                );
            };
            let found = registry.schema(id, &format!("{topic}-{side}")).await?;
            let lookup = found.map_or(Lookup::Unknown, |schema| Lookup::Found(schema.into()));
            self.schemas.insert(id, lookup.clone());
            lookups.push(lookup);
        }
        Ok(lookups)
    }

    async fn append(&mut self, record: &StateRecord) -> anyhow::Result<()> {
        Ok(self.baselines.apply(record.kind, 0, &record.value)?)
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command};

    use super::*;

    #[test]
    fn help_does_not_show_a_registry_url_from_the_environment() {
        let command = Arguments::augment_args(Command::new("events"));
        let registry = command.get_arguments().find(|it| it.get_id() == "registry");
        assert!(registry.unwrap().is_hide_env_values_set());
    }
}
