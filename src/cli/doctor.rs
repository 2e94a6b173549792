//! `headgate doctor`: checks the pipeline around the sidecar, and prints each finding with its fix.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::connectors::{ConnectorArguments, read_properties};
use super::database::{MysqlArguments, PostgresArguments};
use super::outcome::print_json;
use super::settings::{DEFAULT_LISTEN, DEFAULT_REGISTRY_LISTEN};
use super::sizes::size;
use super::target::Target;
use crate::ops::doctor::{Address, Addresses, Doctor, Part, Report, Severity, Surroundings};
use crate::protocol::topic::check_name;
use crate::text::counted;

const SUBJECTS_SHOWN: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    connectors: ConnectorArguments,

    /// The Connect worker's properties, which its REST API does not show
    #[arg(long, value_name = "FILE")]
    worker_file: Option<PathBuf>,

    /// The worker's heap, such as 2GiB
    #[arg(long, value_name = "SIZE", value_parser = size(1 << 20, 1 << 50))]
    connect_heap: Option<usize>,

    #[command(flatten)]
    postgres: PostgresArguments,

    #[command(flatten)]
    mysql: MysqlArguments,

    /// How much WAL a slot may retain without a warning
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size(0, 1 << 50))]
    max_retained_wal: usize,

    /// Only this topic and its table, beside headgate's own topics
    #[arg(long, value_delimiter = ',', value_parser = check_name)]
    topic: Vec<String>,

    /// The sidecar's --listen, which connectors should bootstrap from
    #[arg(long, env = "HEADGATE_LISTEN", value_name = "HOST:PORT", default_value = DEFAULT_LISTEN, value_parser = address)]
    listen: Address,

    /// The sidecar's --registry-listen, which converters should use
    #[arg(long, env = "HEADGATE_REGISTRY_LISTEN", value_name = "HOST:PORT", default_value = DEFAULT_REGISTRY_LISTEN, value_parser = address)]
    registry_listen: Address,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: Target,
}

fn address(text: &str) -> Result<Address, &'static str> {
    Address::parse(text).ok_or("expected HOST:PORT")
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let as_json = arguments.json;
    let report = &plan(arguments)?.examine().await;
    if as_json {
        print_json(report)?;
    } else {
        print(report, &mut super::output::stdout())?;
    }
    Ok(ExitCode::from(u8::from(
        report.count(Severity::Serious) > 0,
    )))
}

fn plan(arguments: Arguments) -> anyhow::Result<Doctor> {
    let target = arguments.target;
    let worker = arguments
        .worker_file
        .map(|path| read_properties(&path, "bootstrap.servers"));
    Ok(Doctor {
        kafka: target.access()?,
        has_store: target.store.is_some(),
        topics: arguments.topic,
        connect: arguments.connectors.connect()?,
        connector_files: arguments.connectors.files()?,
        connector_names: arguments.connectors.connector,
        surroundings: Surroundings {
            worker: worker.transpose()?,
            heap_bytes: arguments.connect_heap.map(|it| it as i64),
            addresses: Addresses {
                listen: arguments.listen,
                registry_listen: arguments.registry_listen,
                brokers: target
                    .kafka
                    .iter()
                    .filter_map(|it| Address::parse(it))
                    .collect(),
                registry: target.registry.and_then(|it| Address::parse(it.as_str())),
            },
        },
        postgres: arguments.postgres.load()?,
        mysql: arguments.mysql.load()?,
        max_retained_bytes: arguments.max_retained_wal as i64,
        state_topic: target.state_topic,
        is_dead_letter_topic_given: target.dead_letter_topic.is_given,
        dead_letter_topic: target.dead_letter_topic.to_string(),
    })
}

fn name(part: Part) -> &'static str {
    match part {
        Part::Kafka => "Kafka",
        Part::Connector => "Connector",
        Part::Postgres => "PostgreSQL",
        Part::Mysql => "MySQL",
    }
}

fn print(report: &Report, out: &mut impl Write) -> io::Result<()> {
    for finding in &report.findings {
        let severity = match finding.severity {
            Severity::Serious => "SERIOUS",
            Severity::Warning => "warning",
            Severity::Advice => "advice",
        };
        write!(
            out,
            "{severity:<8} {} [{}]",
            name(finding.part),
            finding.check
        )?;
        let (shown, more) = finding
            .subjects
            .split_at(finding.subjects.len().min(SUBJECTS_SHOWN));
        if !shown.is_empty() {
            write!(out, " {}", shown.join(", "))?;
        }
        if !more.is_empty() {
            write!(out, " and {} more", more.len())?;
        }
        writeln!(
            out,
            "\n         {}\n    fix: {}\n",
            finding.problem, finding.fix
        )?;
    }
    for (lead, remarks) in [
        ("Checked", &report.checked),
        ("Not checked", &report.unchecked),
    ] {
        for remark in remarks {
            writeln!(out, "{lead:<12} {}: {}", name(remark.part), remark.what)?;
        }
    }
    writeln!(
        out,
        "\n{}, {}.",
        counted(report.count(Severity::Serious), "serious finding"),
        counted(report.count(Severity::Warning), "warning")
    )
}
