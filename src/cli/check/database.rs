//! `headgate check database`: says which tables of a migrated test database would be adapted
//! or held.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::cli::connectors::ConnectorArguments;
use crate::cli::database::SourceDatabase;
use crate::cli::policy_files::PolicyFiles;
use crate::cli::scope::{Purpose, Scope, wildcards};
use crate::cli::text_file;
use crate::format::baselines_file::BaselinesFile;
use crate::format::state::permits::Permit;
use crate::gate::Effect;
use crate::ops::baselines::export_live;
use crate::ops::check_database::{self, Choices, Finding, Verdict};
use crate::ops::permits;
use crate::ops::pipeline::Sizes;
use crate::policy::Side;
use crate::text::{json_line, printable};

const MAX_FILE: (u64, &str) = (512 << 20, "512 MiB");
const MAX_NAME_BYTES: usize = 300;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    database: SourceDatabase,
    /// What `headgate baselines export` wrote, in place of the live baselines and policies
    #[arg(long, value_name = "FILE")]
    baselines: Option<PathBuf>,
    /// The topics that the database stands for; `*` and `?` are wildcards [default: those with
    /// its tables' names]
    #[arg(long, value_name = "PATTERN")]
    topic: Vec<String>,
    /// The table of a topic whose name does not tell it
    #[arg(long, value_name = "TABLE=TOPIC", value_parser = route)]
    table: Vec<(String, String)>,
    /// Print each table as a line of JSON, and no summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connectors: ConnectorArguments,
    #[command(flatten)]
    pipeline: Pipeline,
}

/// The flags of every command on a pipeline, of which this one can do without `--kafka`.
struct Pipeline {
    /// `None` without `--kafka`.
    scope: Option<Scope>,
    policy_files: PolicyFiles,
}

impl Args for Pipeline {
    fn augment_args(command: Command) -> Command {
        Scope::augment_args(command).mut_arg("kafka", |it| it.required(false))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Pipeline {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let scope = (matches.contains_id("kafka")).then(|| Scope::from_arg_matches(matches));
        Ok(Self {
            scope: scope.transpose()?,
            policy_files: PolicyFiles::from_arg_matches(matches)?,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

fn route(text: &str) -> Result<(String, String), &'static str> {
    // A table's name can have this sign in it, and a topic's cannot.
    let (table, topic) = (text.rsplit_once('=')).ok_or("expected one such as orders=all.orders")?;
    Ok((table.into(), topic.into()))
}

pub async fn check(args: &Arguments, out: &mut impl Write) -> anyhow::Result<bool> {
    let database = args.database.load()?;
    let (baselines, permits) = baselines(args).await?;
    let mut connectors = args.connectors.load().await?;
    let has_connectors = !connectors.is_empty();
    connectors.retain(|it| it.engine() == Some(database.engine()));
    ensure!(
        !has_connectors || !connectors.is_empty(),
        "none of the connectors reads this kind of database"
    );
    let tables = check_database::read_tables(&database).await;
    let tables = tables.context("cannot read the database's tables")?;
    let choices = Choices {
        topics: wildcards(&args.topic),
        routes: args.table.clone(),
    };
    let findings = check_database::check(&tables, (&baselines, &permits), &connectors, &choices)?;
    for finding in &findings {
        match args.json {
            true => writeln!(out, "{}", json_line(finding)?)?,
            false => print(finding, out)?,
        }
    }
    if !args.json {
        let counts = findings.chunk_by(|a, b| a.verdict == b.verdict);
        let counts = counts.map(|it| format!("{} {}", it.len(), word(it[0].verdict)));
        writeln!(out, "{}", Vec::from_iter(counts).join(", "))?;
    }
    if !has_connectors && findings.iter().any(|it| it.verdict == Verdict::Held) {
        eprintln!(
            "note: with no --connect or --connector-file, whatever the connector's own lists and \
             transforms do to a row looks like a part of the migration"
        );
    }
    Ok(!findings.iter().any(Finding::fails))
}

/// With the permits, which only a live pipeline has.
async fn baselines(args: &Arguments) -> anyhow::Result<(BaselinesFile, Vec<Permit>)> {
    let Pipeline {
        scope,
        policy_files,
    } = &args.pipeline;
    let Some(path) = &args.baselines else {
        let scope = scope.as_ref();
        let scope = scope.context("give the baselines as --kafka HOST:PORT or --baselines FILE")?;
        let services = scope.connect(Purpose::DryRun(Sizes::default())).await?;
        return Ok((
            export_live(&services, &[]),
            permits::usable(&services.state),
        ));
    };
    let mut file = read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let given = policy_files.given()?;
    if let Some(policies) = given.policies {
        file.policy_files = policies.into_iter().collect();
    }
    if let Some(schemas) = given.schemas {
        file.schema_files = schemas.into_iter().collect();
    }
    Ok((file, Vec::new()))
}

fn read(path: &Path) -> anyhow::Result<BaselinesFile> {
    let bytes = text_file::read(path, MAX_FILE)?;
    Ok(BaselinesFile::decode(&bytes)?)
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Held => "held",
        Verdict::NotChecked => "not checked",
        Verdict::Adapted => "adapted",
        Verdict::Flows => "flowing",
        Verdict::New => "new",
        Verdict::Gone => "gone",
    }
}

fn print(finding: &Finding, out: &mut impl Write) -> std::io::Result<()> {
    let [table, topic, policy] = [&finding.table, &finding.topic, &finding.policy]
        .map(|name| name.as_deref().map(|it| printable(it, MAX_NAME_BYTES)));
    let subject = match (table, topic) {
        (Some(table), Some(topic)) => format!("{table} (topic {topic})"),
        (None, Some(topic)) => format!("topic {topic}"),
        (table, None) => table.unwrap_or_default(),
    };
    let verdict = match finding.verdict {
        Verdict::Held => format!("would be held by policy `{}`", policy.unwrap_or_default()),
        Verdict::NotChecked => "not checked".into(),
        Verdict::Adapted => "would be adapted, as far as its values fit".into(),
        Verdict::Flows => "would flow".into(),
        Verdict::New => "has no baseline, so nothing holds it".into(),
        Verdict::Gone => "has no table, so it would get no more events".into(),
    };
    writeln!(out, "{subject}: {verdict}")?;
    for change in &finding.changes {
        let place = match change.side {
            Side::Key => "in the key, ",
            Side::Value => "",
        };
        let (rule, what) = (change.rule.unwrap_or("ok"), printable(&change.change, 1200));
        let adapted = match change.verdict {
            Effect::Adapted => ", adapted",
            Effect::Flows if change.rule.is_some() => ", permitted",
            _ => "",
        };
        writeln!(out, "  {rule}{adapted}: {place}{what}")?;
    }
    for note in &finding.notes {
        writeln!(out, "  note: {}", printable(note, 1200))?;
    }
    let mut command = finding.expect.iter().map(|it| printable(it, usize::MAX));
    command.try_for_each(|it| writeln!(out, "  to approve it beforehand: {it}"))
}
