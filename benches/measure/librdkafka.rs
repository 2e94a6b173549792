//! A stock producer. It takes the same orders as `benches/Produce.java`, which describes them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytes::{Buf, Bytes};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

const PATIENCE: Duration = Duration::from_secs(120);
const POLL_EVERY: usize = 256;

#[derive(Default)]
struct Failures(AtomicUsize);

impl ClientContext for Failures {}

impl ProducerContext for Failures {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_add(result.is_err().into(), Relaxed);
    }
}

pub fn run() -> anyhow::Result<()> {
    let mut producers = HashMap::new();
    for line in std::io::stdin().lines() {
        let line = line?;
        let [bootstrap, mode, file, prefix, topics, count] = Vec::from_iter(line.split(' '))[..]
        else {
            producers.clear();
            println!("0");
            continue;
        };
        let producer = match producers.entry(format!("{bootstrap} {mode} {file} {prefix}")) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(open(bootstrap, mode)?),
        };
        let topics = Vec::from_iter((0..topics.parse()?).map(|it: usize| format!("{prefix}-{it}")));
        let (events, started) = (read(file)?, Instant::now());
        if mode == "transactional" {
            producer.begin_transaction()?;
        }
        let records = events.iter().cycle().zip(topics.iter().cycle());
        for (number, ((key, value), topic)) in records.take(count.parse()?).enumerate() {
            send(
                producer,
                BaseRecord::to(topic).key(&key[..]).payload(&value[..]),
            )?;
            if number % POLL_EVERY == 0 {
                producer.poll(Duration::ZERO);
            }
        }
        // rdkafka's own `flush` looks only every 100 ms.
        while producer.in_flight_count() > 0 {
            ensure!(started.elapsed() < PATIENCE, "the producer is stuck");
            producer.poll(Duration::from_millis(1));
        }
        if mode == "transactional" {
            producer.commit_transaction(PATIENCE)?;
        }
        ensure!(producer.context().0.load(Relaxed) == 0, "a record failed");
        println!("{}", started.elapsed().as_secs_f64());
    }
    Ok(())
}

fn open(bootstrap: &str, mode: &str) -> anyhow::Result<BaseProducer<Failures>> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bootstrap);
    config.set("enable.idempotence", (mode != "plain").to_string());
    if mode == "transactional" {
        config.set("transactional.id", uuid::Uuid::new_v4().to_string());
    }
    let producer: BaseProducer<_> = config.create_with_context(Failures::default())?;
    if mode == "transactional" {
        producer.init_transactions(PATIENCE)?;
    }
    Ok(producer)
}

fn send(
    producer: &BaseProducer<Failures>,
    mut record: BaseRecord<'_, [u8], [u8]>,
) -> anyhow::Result<()> {
    while let Err((error, unsent)) = producer.send(record) {
        let KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) = error else {
            bail!(error);
        };
        record = unsent;
        producer.poll(Duration::from_millis(1));
    }
    Ok(())
}

fn read(file: &str) -> anyhow::Result<Vec<(Bytes, Bytes)>> {
    let mut rest = Bytes::from(std::fs::read(file).with_context(|| file.to_owned())?);
    let mut field = || {
        let len = rest.try_get_u32().ok()?;
        Some(rest.split_to(len as usize))
    };
    Ok(std::iter::from_fn(|| field().zip(field())).collect())
}
