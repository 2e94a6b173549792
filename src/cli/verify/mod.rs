//! `headgate verify`: compares topics with their tables, and mends them if it is told to.

mod text;

use std::collections::HashSet;
use std::io::Write;
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};
use wildmatch::WildMatch;

use super::connectors::ConnectorArguments;
use super::database::{ReplicaArguments, SourceDatabase};
use super::outcome::print_json;
use super::scope::{Purpose, Scope};
use crate::cdc::TableName;
use crate::format::state::verification::VerifyOutcome;
use crate::ops::verify::{Progress, RepairOptions, Report, Stage, Verify};
use crate::protocol::topic::check_name;
use crate::text::printable;

const MAX_SETTLE: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_LINE_BYTES: usize = 4000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Topics to compare: names, or patterns with * and ?
    #[arg(long, value_name = "PATTERN", required = true, value_delimiter = ',')]
    topic: Vec<String>,

    #[command(flatten)]
    database: SourceDatabase,

    #[command(flatten)]
    replica: ReplicaArguments,

    /// The sink's table, with {schema}, {table} and {topic} filled in [default: the first of
    /// {schema}.{table}, {table} and {topic} that exists]
    #[arg(long, value_name = "NAME")]
    replica_table: Option<String>,

    #[command(flatten)]
    connectors: ConnectorArguments,

    /// A table of the topic that its events do not name
    #[arg(long, value_name = "SCHEMA.TABLE", value_parser = table_name)]
    table: Vec<TableName>,

    /// The topic.prefix of the connector that reads this database, where several write one topic
    #[arg(long, value_name = "NAME")]
    topic_prefix: Option<String>,

    /// Leave out these tables, as TABLE or SCHEMA.TABLE
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    exclude_table: Vec<String>,

    /// Leave out these columns, as COLUMN, TABLE.COLUMN or SCHEMA.TABLE.COLUMN
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    exclude_column: Vec<String>,

    /// Only rows whose key's first column is at least this
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    from: Option<String>,

    /// Only rows whose key's first column is at most this
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    to: Option<String>,

    /// Read at most this many rows a second from a database
    #[arg(long, value_name = "ROWS")]
    rate: Option<NonZeroU32>,

    /// The longest wait for the topic, and the replica, to show a row that was read
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = settle)]
    settle: Duration,

    /// List at most this many keys of a topic; all are counted
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(..=100_000))]
    limit: u32,

    /// Show the values that differ, and not only their keys and columns
    #[arg(long)]
    show_values: bool,

    /// Ask Debezium for missing and different rows, delete extra ones, and compare again
    #[arg(long)]
    repair: bool,

    /// Say what --repair would do, and write nothing
    #[arg(long, requires = "repair")]
    dry_run: bool,

    /// Where --repair signals [default: the connector's signal.kafka.topic]
    #[arg(long, value_name = "TOPIC", value_parser = check_name)]
    signal_topic: Option<String>,

    /// Do not record the result in the state topic
    #[arg(long)]
    no_record: bool,

    /// Print one JSON object for each topic
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    scope: Scope,
}

fn table_name(text: &str) -> Result<TableName, &'static str> {
    let parts = text.trim().split_once('.');
    let parts = parts.filter(|(schema, table)| !schema.is_empty() && !table.is_empty());
    let (schema, table) = parts.ok_or("expected SCHEMA.TABLE, or in MySQL DATABASE.TABLE")?;
    Ok(TableName {
        schema: schema.into(),
        table: table.into(),
    })
}

fn settle(text: &str) -> anyhow::Result<Duration> {
    let time = humantime::parse_duration(text)?;
    ensure!(time <= MAX_SETTLE, "the limit is 24h");
    Ok(time)
}

fn patterns(texts: &[String]) -> Vec<WildMatch> {
    texts.iter().map(|it| WildMatch::new(it.trim())).collect()
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let verify = Verify {
        source: arguments.database.load()?,
        replica: arguments.replica.load()?,
        replica_table: arguments.replica_table,
        connectors: arguments.connectors.load().await?,
        topic_prefix: arguments.topic_prefix,
        tables: arguments.table,
        excluded_tables: patterns(&arguments.exclude_table),
        excluded_columns: patterns(&arguments.exclude_column),
        range: [arguments.from, arguments.to],
        rate: arguments.rate,
        settle: arguments.settle,
        max_listed: arguments.limit as usize,
        shows_values: arguments.show_values,
        repair: arguments.repair.then_some(RepairOptions {
            is_dry_run: arguments.dry_run,
            signal_topic: arguments.signal_topic,
        }),
        progress: Default::default(),
    };
    let services = arguments.scope.connect(Purpose::Read).await?;
    let wanted = patterns(&arguments.topic);
    let topics = verify.topics(&services, &wanted).await?;

    let (mut outcomes, mut seen) = (Vec::new(), HashSet::new());
    let mut publish = async |report: Report| {
        print(&report, arguments.json)?;
        if !arguments.no_record && !arguments.dry_run {
            verify.record(&services, &report).await?;
        }
        outcomes.push(report.outcome);
        anyhow::Ok(())
    };
    for topic in &topics {
        let compared = with_bar(topic, &verify.progress, verify.topic(&services, topic));
        let Some(report) = compared.await?? else {
            eprintln!("Skipped {topic}, which holds no table to compare.");
            continue;
        };
        let named = report.not_compared.iter().filter_map(|it| it.table.clone());
        seen.extend(named.chain(report.tables.iter().cloned()));
        publish(report).await?;
    }
    for report in (verify.tables_without_topic(&wanted, (&topics, &seen))).await? {
        publish(report).await?;
    }
    ensure!(
        !outcomes.is_empty(),
        "no topic that matches holds a table to compare"
    );
    let is_equal = outcomes.iter().all(|it| *it == VerifyOutcome::Equal);
    Ok(ExitCode::from(u8::from(!is_equal)))
}

fn print(report: &Report, as_json: bool) -> anyhow::Result<()> {
    if as_json {
        return Ok(print_json(report)?);
    }
    let out = &mut super::output::stdout();
    for line in text::lines(report) {
        writeln!(out, "{}", printable(&line, MAX_LINE_BYTES))?;
    }
    Ok(())
}

/// The bar has a task of its own, since comparing seldom waits.
async fn with_bar<T>(
    topic: &str,
    progress: &std::sync::Arc<Progress>,
    work: impl Future<Output = T>,
) -> anyhow::Result<T> {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}% {msg}")?;
    let bar = ProgressBar::new(1)
        .with_style(style)
        .with_prefix(topic.to_owned());
    let (shown, progress) = (bar.clone(), progress.clone());
    let drawing = tokio::spawn(async move {
        loop {
            let done = progress.done.load(Ordering::Relaxed);
            shown.set_length(progress.total.load(Ordering::Relaxed).max(done + 1));
            shown.set_position(done);
            shown.set_message(match progress.stage() {
                Stage::Reading => format!("read {done} rows and events"),
                Stage::Comparing => "comparing".into(),
                Stage::Settling => "waiting for rows that differed".into(),
                Stage::Repairing => "repairing".into(),
            });
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    let outcome = work.await;
    drawing.abort();
    let _ = drawing.await;
    bar.finish_and_clear();
    Ok(outcome)
}
