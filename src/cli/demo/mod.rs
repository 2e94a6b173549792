//! `headgate demo`: a real client, the real sidecar and an embedded broker. What it prints is read
//! back from the broker's topics.

mod events;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use clap::{Args, Command, FromArgMatches};
use rdkafka::error::KafkaError;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message};

use self::events::{DOCUMENTS, Event, Fate, ORDERS};
use super::settings::Settings;
use super::sidecar::Sidecar;
use crate::admin::Tokens;
use crate::broker::read_from_start;
use crate::policy::Policies;

const TIME_LIMIT: Duration = Duration::from_secs(25);

pub async fn run() -> anyhow::Result<ExitCode> {
    tokio::time::timeout(TIME_LIMIT, play())
        .await
        .context("the demo did not finish in time")?
}

async fn play() -> anyhow::Result<ExitCode> {
    let broker = MockCluster::new(1)?;
    let kafka = broker.bootstrap_servers();
    let settings = settings(&kafka)?;
    let (dead_letter_topic, state_topic) = (
        settings.target.dead_letter_topic.clone(),
        settings.target.state_topic.clone(),
    );
    let topics = [ORDERS, DOCUMENTS, &dead_letter_topic];
    for topic in topics {
        broker.create_topic(topic, 1, 1)?;
    }
    let sidecar = Sidecar::start(
        settings,
        Policies::parse(&[], &[&dead_letter_topic, &state_topic])?,
        Tokens::default(),
    )
    .await?;
    sidecar.ready().await;
    println!(
        "producer -> headgate ({}) -> embedded broker ({kafka})",
        sidecar.address
    );

    let story = events::story();
    produce(&sidecar.address.to_string(), &story).await?;
    let stored = read_back(&kafka, &topics).await?;
    let mut surprises = 0;
    for event in &story {
        if let Some(ddl) = event.after_ddl {
            println!("\n{ddl}");
        }
        let (fate, account) = trace(event, &stored, &dead_letter_topic);
        println!(
            "\n{}, {}\n    {account}",
            event.description,
            ByteSize(event.value.len() as u64)
        );
        surprises += usize::from(fate != Some(event.expected));
    }
    sidecar.drain().await;
    if surprises > 0 {
        eprintln!("\n{surprises} of the events did not end where they should.");
        return Ok(ExitCode::FAILURE);
    }
    println!(
        "\nThe producer saw {} acknowledgements and no error, and every event is in Kafka.",
        story.len()
    );
    Ok(ExitCode::SUCCESS)
}

/// The defaults, on free ports, and deaf to the environment.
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

async fn produce(sidecar: &str, story: &[Event]) -> anyhow::Result<()> {
    let producer: FutureProducer = ClientConfig::new()
        .set("bootstrap.servers", sidecar)
        .set("enable.idempotence", "true")
        .set("message.max.bytes", "134217728")
        .create()?;
    for event in story {
        let record = FutureRecord::to(event.topic)
            .key(&event.key)
            .payload(&event.value);
        producer
            .send(record, TIME_LIMIT)
            .await
            .map_err(|(error, _)| error)
            .context("the producer saw an error")?;
    }
    Ok(())
}

async fn read_back(kafka: &str, topics: &[&str]) -> anyhow::Result<Vec<OwnedMessage>> {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", kafka)
        .set("fetch.wait.max.ms", "20");
    let consumer = read_from_start(config, topics.iter().map(|topic| (*topic, 0)))?;
    let (mut stored, mut ended) = (Vec::new(), 0);
    while ended < topics.len() {
        match consumer.recv().await {
            Ok(record) => stored.push(record.detach()),
            Err(KafkaError::PartitionEOF(_)) => ended += 1,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(stored)
}

/// Finds an event among the stored records, and says where it is and why.
fn trace(
    event: &Event,
    stored: &[OwnedMessage],
    dead_letter_topic: &str,
) -> (Option<Fate>, String) {
    let parts: Vec<_> = stored
        .iter()
        .filter(|record| record.key() == Some(&event.key))
        .collect();
    let joined: Vec<u8> = parts
        .iter()
        .flat_map(|record| record.payload().unwrap_or_default())
        .copied()
        .collect();
    let (Some(first), Some(last), true) = (parts.first(), parts.last(), joined == event.value)
    else {
        return (None, "NOT FOUND WHOLE in any topic".to_owned());
    };
    let (topic, offset) = (first.topic(), first.offset());
    if topic == dead_letter_topic {
        let (rule, reason) = (
            header(first, "headgate.rule"),
            header(first, "headgate.reason"),
        );
        (
            Some(Fate::DeadLettered),
            format!("dead-lettered to {topic} as {rule}:\n    {reason}"),
        )
    } else if parts.len() > 1 {
        let (count, end) = (header(last, "headgate.chunk.count"), last.offset());
        let account = format!(
            "too large for the broker: {count} chunks in {topic}, offsets {offset} to {end}, which join to the original"
        );
        (Some(Fate::Chunked), account)
    } else {
        let why = if event.after_ddl.is_some() {
            "the change is additive"
        } else {
            "it fits its schema"
        };
        (
            Some(Fate::Forwarded),
            format!("forwarded to {topic}, offset {offset}: {why}"),
        )
    }
}

fn header(record: &OwnedMessage, name: &str) -> String {
    let found = record
        .headers()
        .into_iter()
        .flat_map(Headers::iter)
        .find(|header| header.key == name);
    String::from_utf8_lossy(found.and_then(|header| header.value).unwrap_or_default()).into_owned()
}
