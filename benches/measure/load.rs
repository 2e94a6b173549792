//! The load generator. It keeps its batches and its connections from one order to the next, so that
//! the caller can alternate between sides in short rounds.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use bytes::BufMut;
use headgate::internals::measuring::{Bench, Records};
use kafka_protocol::messages::TopicName;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::batches::{Batch, Codec, Draft, Recipe, Source};
use crate::client::Connection;
use crate::formats::Format;
use crate::shop::{TABLES, Table};

#[derive(clap::Args)]
pub struct Options {
    /// Starts each topic's name
    #[arg(long)]
    prefix: String,
    /// Where schemas are registered
    #[arg(long)]
    registry: String,
    #[arg(long, value_enum)]
    format: Format,
    #[command(flatten)]
    recipe: Recipe,
    #[arg(long, default_value_t = TABLES)]
    topics: usize,
    /// How many tables, each with schemas of its own, the topics share
    #[arg(long, default_value_t = TABLES)]
    tables: usize,
    /// Violating events also have wider integers, and decimals of another scale
    #[arg(long, action = clap::ArgAction::Set, default_value_t = false)]
    widened: bool,
    /// Batches are built until every topic has one and they hold this many events
    #[arg(long)]
    events: usize,
    #[arg(long, default_value_t = 1)]
    connections: usize,
    /// On each connection
    #[arg(long, default_value_t = 1)]
    in_flight: usize,
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true)]
    idempotent: bool,
}

#[derive(Deserialize)]
struct Order {
    bootstrap: String,
    #[serde(flatten)]
    task: Task,
}

#[derive(Deserialize)]
#[serde(tag = "task", rename_all = "kebab-case")]
enum Task {
    /// As fast as acknowledgements allow. With no `seconds`, each batch once.
    Produce {
        seconds: Option<f64>,
    },
    /// At a steady rate, whether acknowledgements come or not.
    Pace {
        seconds: f64,
        events_a_second: f64,
    },
    Fetch {
        seconds: f64,
    },
    /// Inflates its batches, and sends nothing.
    Inflate {
        seconds: f64,
    },
    /// Writes new events of the first table to a file, for a stock client to send.
    Dump {
        file: PathBuf,
    },
    /// Sends the two bad events of [`Source::probe`] to the first topic.
    Probe,
    /// Writes the baselines that a sidecar would have claimed, the first topic's last.
    Seed {
        state_topic: String,
    },
}

#[derive(Default, Serialize)]
struct Report {
    broker: String,
    events: usize,
    violating: usize,
    /// Of those in a file.
    violating_places: Vec<usize>,
    bytes: usize,
    seconds: f64,
    /// From each paced request to its acknowledgement.
    waits: Vec<f64>,
}

/// One way to the broker.
struct Side {
    broker: String,
    connections: Vec<Connection>,
    sent_batches: usize,
    offsets: HashMap<TopicName, i64>,
}

struct Load {
    options: Options,
    /// Batch `n` is for topic `n % topics.len()`.
    batches: Vec<Batch>,
    topics: Vec<TopicName>,
    probe: Batch,
    first_table: Source,
    /// The `schemaType` and the text of each id.
    schemas: HashMap<u32, (String, String)>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let mut load = Load::new(options)?;
    let topics: Vec<_> = load.topics.iter().map(|it| it.as_str()).collect();
    println!("{}", json!(topics));
    let mut sides = HashMap::new();
    for line in std::io::stdin().lines() {
        let order: Order = serde_json::from_str(&line?)?;
        let side = match sides.entry(order.bootstrap.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(load.connect(&order.bootstrap)?),
        };
        let (started, mut report) = (Instant::now(), Report::default());
        match order.task {
            Task::Produce { seconds } => load.produce(side, seconds, &mut report),
            Task::Pace {
                seconds,
                events_a_second,
            } => load.pace(side, seconds, events_a_second, &mut report),
            Task::Fetch { seconds } => fetch(side, seconds, &mut report),
            Task::Inflate { seconds } => load.inflate(seconds, &mut report),
            Task::Dump { file } => load.dump(&file, &mut report),
            Task::Probe => load.probe(side, &mut report),
            Task::Seed { state_topic } => load.seed(side, state_topic),
        }?;
        report.seconds = started.elapsed().as_secs_f64();
        report.broker.clone_from(&side.broker);
        println!("{}", json!(report));
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn register(url: &str, schema_type: &str, text: &str) -> anyhow::Result<u32> {
    // The only error is that it has been installed before.
    let _ = rustls_openssl::default_provider().install_default();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let body = json!({"schemaType": schema_type, "schema": text});
    let response = client.build()?.post(url).json(&body).send().await?;
    let answer: Value = response.json().await?;
    let id = answer["id"].as_u64();
    Ok(id.with_context(|| format!("{url} answered {answer}"))? as u32)
}

impl Load {
    fn new(options: Options) -> anyhow::Result<Self> {
        let mut schemas = HashMap::new();
        let mut register = |subject: &str, schema_type: &str, text: &str| {
            let url = format!("{}/subjects/{subject}/versions", options.registry);
            let id = register(&url, schema_type, text)?;
            schemas.insert(id, (schema_type.to_owned(), text.to_owned()));
            Ok(id)
        };
        let table = |index| {
            let mut table = Table::nth(&options.prefix, index);
            table.widens = options.widened;
            table
        };
        let sources = (0..options.tables.min(options.topics)).map(|index| {
            // The first table has the probe.
            let may_violate = index == 0 || options.recipe.violating > 0.0;
            Source::new(table(index), options.format, may_violate, &mut register)
        });
        let mut sources = sources.collect::<anyhow::Result<Vec<_>>>()?;
        let (mut batches, mut events) = (Vec::new(), 0);
        while events < options.events || batches.len() % options.topics != 0 {
            let source = &mut sources[batches.len() % options.topics % options.tables];
            let batch = source.batch(options.recipe)?;
            events += batch.events;
            batches.push(batch);
        }
        let topics = (0..options.topics).map(|index| TopicName(table(index).topic.into()));
        Ok(Self {
            batches,
            topics: topics.collect(),
            probe: sources[0].probe()?,
            first_table: sources.swap_remove(0),
            schemas,
            options,
        })
    }

    fn connect(&self, bootstrap: &str) -> anyhow::Result<Side> {
        let broker = Connection::open(bootstrap)?.broker()?;
        let mut connections = Vec::new();
        for _ in 0..self.options.connections {
            let mut connection = Connection::open(&broker)?;
            if self.options.idempotent {
                connection.become_idempotent()?;
            }
            connections.push(connection);
        }
        Ok(Side {
            broker,
            connections,
            sent_batches: 0,
            offsets: self.topics.iter().map(|it| (it.clone(), 0)).collect(),
        })
    }

    /// Sends the next batch on the next connection, and says which that was.
    fn send(&mut self, side: &mut Side, report: &mut Report) -> anyhow::Result<usize> {
        let index = side.sent_batches % self.batches.len();
        let connection = side.sent_batches % side.connections.len();
        let (topic, batch) = (
            &self.topics[index % self.topics.len()],
            &mut self.batches[index],
        );
        side.connections[connection].produce(topic, batch)?;
        side.sent_batches += 1;
        report.count(batch);
        Ok(connection)
    }

    fn produce(
        &mut self,
        side: &mut Side,
        seconds: Option<f64>,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let (started, end) = (Instant::now(), side.sent_batches + self.batches.len());
        let window = self.options.connections * self.options.in_flight;
        let mut unanswered = VecDeque::new();
        loop {
            let goes_on = match seconds {
                Some(seconds) => started.elapsed().as_secs_f64() < seconds,
                None => side.sent_batches < end,
            };
            if goes_on && unanswered.len() < window {
                unanswered.push_back(self.send(side, report)?);
            } else if let Some(oldest) = unanswered.pop_front() {
                side.connections[oldest].await_ack()?;
            } else {
                return Ok(());
            }
        }
    }

    fn pace(
        &mut self,
        side: &mut Side,
        seconds: f64,
        events_a_second: f64,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        ensure!(side.connections.len() == 1, "pacing takes one connection");
        let mut reader = side.connections[0].reader()?;
        let (sent, unanswered) = mpsc::channel::<Instant>();
        let waits = std::thread::spawn(move || {
            let wait = |at: Instant| reader.await_ack().map(|()| at.elapsed().as_secs_f64());
            unanswered.into_iter().map(wait).collect()
        });
        let started = Instant::now();
        while (report.events as f64) < seconds * events_a_second {
            let due = Duration::from_secs_f64(report.events as f64 / events_a_second);
            std::thread::sleep(due.saturating_sub(started.elapsed()));
            let at = Instant::now();
            self.send(side, report)?;
            sent.send(at)?;
        }
        drop(sent);
        let waits: anyhow::Result<_> = waits.join().map_err(|_| anyhow!("the reader panicked"))?;
        report.waits = waits?;
        Ok(())
    }

    fn inflate(&self, seconds: f64, report: &mut Report) -> anyhow::Result<()> {
        let (recipe, started) = (self.options.recipe, Instant::now());
        let mut zstd = zstd::bulk::Decompressor::new()?;
        let mut inflated = Vec::with_capacity(2 * recipe.batch_bytes);
        let batches = self.batches.iter().cycle();
        for batch in batches.take_while(|_| started.elapsed().as_secs_f64() < seconds) {
            batch.inflate(recipe.codec, &mut zstd, &mut inflated)?;
            report.count(batch);
        }
        Ok(())
    }

    fn dump(&mut self, file: &Path, report: &mut Report) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        for place in 0..self.options.events {
            let event = self.first_table.event(self.options.recipe)?;
            for field in [event.key, event.value] {
                bytes.put_u32(field.len() as u32);
                bytes.put_slice(&field);
            }
            report
                .violating_places
                .extend(event.violates.then_some(place));
        }
        report.events = self.options.events;
        Ok(std::fs::write(file, bytes)?)
    }

    fn probe(&mut self, side: &mut Side, report: &mut Report) -> anyhow::Result<()> {
        side.connections[0].produce(&self.topics[0], &mut self.probe)?;
        report.count(&self.probe);
        side.connections[0].await_ack()
    }

    fn seed(&self, side: &mut Side, state_topic: String) -> anyhow::Result<()> {
        let mut gate = Bench::default();
        for (id, (schema_type, text)) in &self.schemas {
            gate.register(*id, schema_type, text)?;
        }
        for (topic, batch) in self.topics.iter().zip(&self.batches).rev() {
            let rules = gate.judge(topic, &Records::of(&batch.bytes)?)?;
            ensure!(rules.is_empty(), "the gate refused good events: {rules:?}");
        }
        let state_topic = TopicName(state_topic.into());
        // One to a batch, as sidecars write them.
        for (kind, value) in gate.source.state {
            let (mut draft, key) = (Draft::default(), format!("{kind}/{}", uuid::Uuid::new_v4()));
            draft.push(key.as_bytes(), Some(&value), &[]);
            side.connections[0].produce(&state_topic, &mut draft.finish(Codec::None)?)?;
            side.connections[0].await_ack()?;
        }
        Ok(())
    }
}

fn fetch(side: &mut Side, seconds: f64, report: &mut Report) -> anyhow::Result<()> {
    let started = Instant::now();
    while started.elapsed().as_secs_f64() < seconds {
        let (events, bytes) = side.connections[0].fetch(&mut side.offsets)?;
        report.events += events;
        report.bytes += bytes;
    }
    Ok(())
}

impl Report {
    fn count(&mut self, batch: &Batch) {
        self.events += batch.events;
        self.violating += batch.violating;
        self.bytes += batch.bytes.len();
    }
}
