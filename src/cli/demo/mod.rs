//! `headgate demo`: a real client, the real sidecar and an embedded broker. What it prints is read
//! back from the broker's topics.

mod events;
mod operator;
mod trace;
mod trade;

use std::io::IsTerminal;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::Context;
use clap::{Args, Command, FromArgMatches};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::time::timeout;

use self::events::{DOCUMENTS, Event, Fate, INVOICES, ORDERS, POLICY};
use self::operator::Operator;
use self::trace::{narrate, read_back};
use super::files::fixed;
use super::settings::Settings;
use super::start::{Started, start};
use super::stop::StopSignals;
use crate::admin::Tokens;
use crate::policy::Policies;

const TIME_LIMIT: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
pub struct Arguments {
    /// Then keep running, with live traffic and the console open, until interrupted
    #[arg(long)]
    console: bool,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let broker = MockCluster::new(1)?;
    let settings = settings(&broker.bootstrap_servers())?;
    let dead_letters = &*settings.target.dead_letter_topic;
    for topic in [ORDERS, DOCUMENTS, INVOICES, dead_letters]
        .iter()
        .chain(&trade::TOPICS)
    {
        broker.create_topic(topic, 1, 1)?;
    }
    let files = [("invoices.toml".to_owned(), POLICY.to_owned())];
    let policies = Policies::parse(&files, &[dead_letters, &settings.target.state_topic])?;
    let started = start(&settings, policies, fixed(Tokens::default())).await?;
    let played = timeout(TIME_LIMIT, play(&started, &settings)).await;
    let (producer, surprises) = played.context("the demo did not finish in time")??;
    if surprises > 0 {
        eprintln!("\n{surprises} of the events did not end where they should.");
        return Ok(ExitCode::FAILURE);
    }
    println!("\nThe producer saw no error, and every event is in its topic, in order.");
    match arguments.console {
        true => keep_running(&started, &producer).await?,
        false => println!("`headgate demo --console` goes on from here, in a browser."),
    }
    started.sidecar.drain().await;
    Ok(ExitCode::SUCCESS)
}

/// Returns the producer, and how many events did not end where they should.
async fn play(started: &Started, settings: &Settings) -> anyhow::Result<(FutureProducer, usize)> {
    let (kafka, dead_letters) = (
        &settings.target.kafka[0],
        &*settings.target.dead_letter_topic,
    );
    let running = &started.sidecar.running;
    running.ready().await;
    let cluster = &running
        .services()
        .context("the sidecar has stopped")?
        .cluster;
    println!(
        "producer -> headgate ({}) -> embedded broker ({kafka})",
        started.address
    );
    let producer: FutureProducer = ClientConfig::new()
        .set("bootstrap.servers", started.address.to_string())
        .set("enable.idempotence", "true")
        .set("message.max.bytes", "134217728")
        .create()?;
    let tell = async |events: &[Event], topics: &[&str]| {
        for event in events {
            send(&producer, event.topic, &event.key, &event.value).await?;
        }
        let stored = read_back(cluster, topics).await?;
        let surprises = events
            .iter()
            .filter(|event| !narrate(event, &stored, dead_letters));
        anyhow::Ok(surprises.count())
    };

    let story = events::story();
    let mut surprises = tell(&story, &[ORDERS, DOCUMENTS, INVOICES, dead_letters]).await?;

    let operator = Operator::new(started.admin)?;
    let change = operator.pending_change(ORDERS).await?;
    operator.release(&change).await?;
    println!(
        "\nAn operator approves change {change} and replays, in one step. What waited goes first:"
    );
    let stored = read_back(cluster, &[ORDERS]).await?;
    let held: Vec<_> = (story.iter())
        .filter(|it| it.expected == Fate::DeadLettered)
        .collect();
    let last = &stored[stored.len().saturating_sub(held.len())..];
    surprises += held.len() - last.len();
    for (record, event) in last.iter().zip(held) {
        match record.stored.content.value.as_deref() == Some(&event.value) {
            true => println!(
                "    {ORDERS}, offset {}: {}",
                record.stored.place.offset, event.description
            ),
            false => surprises += 1,
        }
    }
    surprises += tell(&[events::update()], &[ORDERS]).await?;
    Ok((producer, surprises))
}

async fn keep_running(started: &Started, producer: &FutureProducer) -> anyhow::Result<()> {
    let mut stop = StopSignals::catch()?;
    let url = format!("http://{}/", started.admin);
    println!(
        "\nThe shop trades on, and is about to run\n    {}",
        trade::MIGRATION
    );
    println!("Approve and replay that in the console. Ctrl-C ends the demo.\n\n    {url}");
    if std::io::stdout().is_terminal() {
        let opener = if cfg!(target_os = "macos") {
            "open"
        } else {
            "xdg-open"
        };
        let mut browser = std::process::Command::new(opener);
        browser
            .arg(url)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // With no browser to open, the address above is enough.
        std::thread::spawn(move || browser.status());
    }
    tokio::select! {
        failed = trade::run(producer) => failed,
        () = stop.next() => Ok(()),
    }
}

/// The defaults, on free ports, whatever the environment says.
fn settings(kafka: &str) -> anyhow::Result<Settings> {
    let command = Settings::augment_args(Command::new("demo").no_binary_name(true))
        .mut_args(|arg| arg.env(None));
    let free = "127.0.0.1:0";
    let flags = [
        "--kafka",
        kafka,
        "--listen",
        free,
        "--admin",
        free,
        "--registry-listen",
        free,
    ];
    Ok(Settings::from_arg_matches(
        &command.try_get_matches_from(flags)?,
    )?)
}

async fn send(
    producer: &FutureProducer,
    topic: &str,
    key: &[u8],
    value: &[u8],
) -> anyhow::Result<()> {
    let record = FutureRecord::to(topic).key(key).payload(value);
    let sent = producer.send(record, TIME_LIMIT).await;
    sent.map(drop)
        .map_err(|(error, _)| error)
        .context("the producer saw an error")
}
