//! `headgate baselines`: the schemas that topics' records are judged against.

use std::io::Write;
use std::process::ExitCode;

use anyhow::ensure;
use serde_json::json;

use super::output::stdout;
use super::scope::{By, Common, Purpose, Scope, wildcards};
use crate::ops::baselines::{
    Forgetting, Forgotten, Listed, Seed, SeedSource, Seeded, export_live, list,
};
use crate::ops::pipeline::Sizes;
use crate::text::counted;

#[derive(clap::Subcommand)]
pub enum Action {
    /// List each topic's baselines, with their source tables and pending changes
    List {
        /// Only these topics; `*` and `?` are wildcards
        #[arg(long, value_name = "PATTERN")]
        topic: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Give topics that have no baselines those of their newest records, or of the registry
    Seed {
        /// These topics; may be repeated, and `*` and `?` are wildcards
        #[arg(long, value_name = "PATTERN", required = true)]
        topic: Vec<String>,
        /// Where the schemas come from
        #[arg(long, value_enum, default_value = "records")]
        from: SeedFrom,
        /// How many records to read from the end of each partition
        #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(i64).range(1..=100_000_000))]
        records: i64,
        /// Say what would be seeded, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        by: By,
        #[command(flatten)]
        common: Common,
    },
    /// Drop a table's baselines, so that its next event becomes the new one
    Forget {
        /// These topics; may be repeated, and `*` and `?` are wildcards
        #[arg(long, value_name = "PATTERN", required = true)]
        topic: Vec<String>,
        /// Only this source table of a topic that has several, as `baselines list` names it
        #[arg(long, value_name = "NAME")]
        table: Option<String>,
        /// Say what would be dropped, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        by: By,
        #[command(flatten)]
        common: Common,
    },
    /// Print the baselines and the policies, as the file that `check database --baselines` reads
    Export {
        /// Only these topics; `*` and `?` are wildcards
        #[arg(long, value_name = "PATTERN")]
        topic: Vec<String>,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SeedFrom {
    /// The newest record of each source table
    Records,
    /// The latest versions of the subjects TOPIC-key and TOPIC-value
    Registry,
}

pub async fn run(action: Action) -> anyhow::Result<ExitCode> {
    use Action::*;
    let (List { topic, .. } | Seed { topic, .. } | Forget { topic, .. } | Export { topic, .. }) =
        &action;
    let topics = wildcards(topic);
    match action {
        List { common, .. } => {
            let services = common.scope.connect(Purpose::Changes).await?;
            let listed = list(&services.state.baselines(), &topics);
            common.print(&json!({"baselines": listed}), table(&listed))?;
        }
        Seed {
            from,
            records,
            dry_run,
            by,
            common,
            ..
        } => {
            let seed = self::Seed {
                topics,
                source: match from {
                    SeedFrom::Records => SeedSource::Records(records),
                    SeedFrom::Registry => SeedSource::Registry,
                },
                is_dry_run: dry_run,
                by: by.name,
            };
            let purpose = Purpose::Seed {
                is_dry_run: dry_run,
            };
            let all = seed.run(&common.scope.connect(purpose).await?).await?;
            let lines = all.iter().flat_map(|it| seeded_lines(it, dry_run));
            common.print(&json!({"dry_run": dry_run, "topics": all}), lines.collect())?;
            return Ok(u8::from(all.iter().any(|it| it.has_failed)).into());
        }
        Forget {
            table,
            dry_run,
            by,
            common,
            ..
        } => {
            let forgetting = Forgetting {
                topics,
                table,
                is_dry_run: dry_run,
                by: by.name,
            };
            let services = common.scope.connect(Purpose::Changes).await?;
            let all = forgetting.run(&services).await?;
            let lines = all.iter().flat_map(|it| forgotten_lines(it, dry_run));
            common.print(&json!({"dry_run": dry_run, "topics": all}), lines.collect())?;
        }
        Export { scope, .. } => {
            let services = scope.connect(Purpose::DryRun(Sizes::default())).await?;
            let file = export_live(&services, &topics);
            ensure!(
                topics.is_empty() || !file.baselines.is_empty(),
                "no topic that matches --topic has a baseline"
            );
            stdout().write_all(file.encode().as_bytes())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Its side, with its record type if it has one.
fn name(baseline: &Listed) -> String {
    format!("{} {}", baseline.side, baseline.record_type)
        .trim_end()
        .to_owned()
}

fn format(baseline: &Listed) -> String {
    (baseline.format).map_or("no key".to_owned(), |it| it.to_string())
}

fn table(listed: &[Listed]) -> Vec<String> {
    if listed.is_empty() {
        return vec!["No baselines.".to_owned()];
    }
    let head = ["TOPIC", "SIDE", "FORMAT", "COLUMNS", "PENDING", "TABLES"].map(String::from);
    let rows = listed.iter().map(|it| {
        let (columns, changes) = (it.columns.len().to_string(), it.changes.len().to_string());
        let tables = it.tables.join(", ");
        [
            it.topic.clone(),
            name(it),
            format(it),
            columns,
            changes,
            tables,
        ]
    });
    let rows = Vec::from_iter([head].into_iter().chain(rows));
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max();
    let widths: [_; 6] = std::array::from_fn(|at| width(at).unwrap_or(0).min(249));
    let line = |row: &[String; 6]| {
        let cells = (row.iter().zip(widths)).map(|(cell, width)| format!("{cell:width$}"));
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

fn described(verb: &str, baseline: &Listed) -> String {
    let mut line = format!("  {verb} {}: {}", name(baseline), format(baseline));
    if baseline.format.is_some() {
        line += &format!(", {}", counted(baseline.columns.len(), "column"));
    }
    if !baseline.tables.is_empty() {
        line += &format!(", of {}", baseline.tables.join(", "));
    }
    line
}

fn seeded_lines(topic: &Seeded, is_dry_run: bool) -> Vec<String> {
    let verb = if is_dry_run { "would seed" } else { "seeded" };
    let mut lines = vec![topic.topic.clone()];
    lines.extend(topic.seeded.iter().map(|it| described(verb, it)));
    lines.extend(topic.kept.iter().map(|it| described("kept", it)));
    lines.extend((topic.reason.iter()).map(|it| format!("  no baseline for its values: {it}")));
    lines
}

fn forgotten_lines(forgotten: &Forgotten, is_dry_run: bool) -> Vec<String> {
    let Forgotten { topic, .. } = forgotten;
    let [verb, dropped] = match is_dry_run {
        true => ["would forget", "would drop"],
        false => ["forgot", "dropped"],
    };
    let mut lines = vec![format!("{topic}: {verb} {}", forgotten.in_words())];
    lines.extend(forgotten.dropped.iter().map(|it| described(dropped, it)));
    lines.extend(forgotten.kept.iter().map(|it| described("kept", it)));
    let changes = forgotten.dropped_changes.iter();
    lines.extend(changes.map(|id| format!("  {dropped} pending change {id}")));
    lines.extend(forgotten.kept_changes.iter().map(|id| {
        format!("  kept pending change {id}, which is another table's or the registry's")
    }));
    if forgotten.waiting_dead_letters > 0 {
        let letters = counted(forgotten.waiting_dead_letters, "waiting dead letter");
        lines.extend([
            format!(
                "  kept {letters}, which a replay judges anew, so one may become the baseline."
            ),
            format!(
                "  Discard those of the old table, and then run: headgate replay --topic {topic}"
            ),
        ]);
    }
    lines
}
