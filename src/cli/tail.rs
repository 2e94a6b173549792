//! `headgate tail`: prints a topic's committed records, whole and decoded, as lines of JSON.

use std::collections::HashMap;
use std::io::{ErrorKind, Write};
use std::sync::Arc;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::check::Rules;
use super::target::{Connection, Target, topic};
use crate::broker::read_from;
use crate::broker::whole::{Joiner, Whole};
use crate::claim::{self, Pointer};
use crate::content::Damage;
use crate::gate::{Event, Gate, Lookup, Shown, Side};
use crate::policy::Framing;
use crate::registry::Registry;
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topic to read
    #[arg(value_parser = topic)]
    topic: String,

    /// Start at the oldest record, not after the newest
    #[arg(long)]
    from_beginning: bool,

    /// Stop at the topic's end
    #[arg(long)]
    exit: bool,

    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Read this partition alone
    #[arg(long, value_name = "N")]
    partition: Option<i32>,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    rules: Rules,
}

struct Tail {
    topic: String,
    joiner: Joiner,
    store: Option<Store>,
    registry: Arc<Registry>,
    gate: Gate,
    framing: Framing,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments {
        topic,
        from_beginning,
        exit,
        count,
        partition,
        target,
        rules,
    } = arguments;
    let framing = rules.load()?.governing(&topic).unwrap_or_default().framing;
    let connection = target.connect().await?;
    let store = target.open_store(&connection).await?;
    let Connection {
        cluster, registry, ..
    } = connection;
    let mut unended: Vec<_> = (0..cluster
        .partitions(&topic)
        .await?
        .with_context(|| format!("there is no topic `{topic}`"))?)
        .collect();
    unended.retain(|found| partition.is_none_or(|wanted| wanted == *found));
    ensure!(!unended.is_empty(), "topic `{topic}` has no such partition");
    let start = if from_beginning {
        Offset::Beginning
    } else {
        Offset::End
    };
    let reader = read_from(
        cluster.client_config(),
        start,
        unended.iter().map(|partition| (&*topic, *partition)),
    )?;

    let mut tail = Tail {
        topic,
        joiner: Joiner::default(),
        store,
        registry,
        gate: Gate::default(),
        framing,
    };
    let mut printed = 0;
    while Some(printed) != count && !(exit && unended.is_empty()) {
        let record = match reader.recv().await {
            Ok(record) => record,
            Err(KafkaError::PartitionEOF(ended)) => {
                unended.retain(|partition| *partition != ended);
                continue;
            }
            Err(error) if exit => return Err(error.into()),
            Err(error) => {
                eprintln!("warning: {error}");
                continue;
            }
        };
        match tail.whole(&record).await? {
            Ok(None) => {}
            Ok(Some(whole)) => match writeln!(
                std::io::stdout(),
                "{}",
                for_a_terminal(&tail.describe(&whole).await?)
            ) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                written => printed += written.map(|()| 1)?,
            },
            Err(damage) => eprintln!(
                "warning: skipped partition {}, offset {}: {damage}",
                record.partition(),
                record.offset()
            ),
        }
    }
    Ok(())
}

impl Tail {
    async fn whole(
        &mut self,
        record: &BorrowedMessage<'_>,
    ) -> anyhow::Result<Result<Option<Whole>, Damage>> {
        let mut whole = match self.joiner.push(record) {
            Ok(Some(whole)) => whole,
            other => return Ok(other),
        };
        let pointer = match Pointer::read(whole.headers.view(), &self.topic) {
            Ok(Some(pointer)) => pointer,
            other => return Ok(other.map(|_| Some(whole))),
        };
        let store = self
            .store
            .as_ref()
            .context("a record's body is in object storage; give --store")?;
        let body = store.get(&self.topic, pointer).await?;
        let restored = body.and_then(|body| {
            claim::HEADERS.restore(whole.key.as_deref(), whole.headers.view(), body)
        });
        Ok(restored.map(|restored| {
            (whole.key, whole.value, whole.headers) =
                (restored.key, restored.value, restored.headers);
            Some(whole)
        }))
    }

    async fn describe(&self, whole: &Whole) -> anyhow::Result<Value> {
        let headers = whole
            .headers
            .view()
            .iter()
            .map(|(name, value)| json!([String::from_utf8_lossy(name), value.map(undecoded)]));
        Ok(json!({
            "topic": self.topic,
            "partition": whole.partition,
            "offset": whole.offset,
            "timestamp": whole.timestamp,
            "key": self.decode(whole, Side::Key).await?,
            "value": self.decode(whole, Side::Value).await?,
            "headers": headers.collect::<Vec<_>>(),
        }))
    }

    async fn decode(&self, whole: &Whole, side: Side) -> anyhow::Result<Value> {
        let (key, value, mut fetched) =
            (whole.key.as_deref(), whole.value.as_deref(), HashMap::new());
        loop {
            let event = Event {
                key,
                value,
                header: &|name| whole.headers.view().last(name),
            };
            let schemas = |id, _| fetched.get(&id).cloned().unwrap_or(Lookup::NotAsked);
            match self.gate.show(&event, side, self.framing, &schemas) {
                Shown::Json(shown) => return Ok(shown),
                Shown::Bytes => {
                    return Ok(undecoded(
                        if side == Side::Key { key } else { value }.unwrap_or_default(),
                    ));
                }
                Shown::NeedsSchema(id) => drop(
                    fetched.insert(
                        id,
                        self.registry
                            .fetch(&self.topic, id, side, Instant::now())
                            .await?,
                    ),
                ),
            }
        }
    }
}

fn undecoded(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(
        |_| json!({ "base64": BASE64_STANDARD.encode(bytes) }),
        Value::from,
    )
}

/// JSON may hold control characters beyond ASCII's as they are, and a terminal would obey them.
fn for_a_terminal(value: &Value) -> String {
    let mut line = String::new();
    for c in value.to_string().chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => line.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => line.push(c),
        }
    }
    line
}
