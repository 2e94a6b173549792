//! The gate beside the libraries that would otherwise do its work, on one thread.
//!
//! Both sides take the key and the value of the same records, with their schemas compiled
//! beforehand. The gate also parses each record, looks its schemas up and applies the policy.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use apache_avro::reader::datum::GenericDatumReader;
use headgate::internals::measuring::{Bench, Records};
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde_json::{Value, json};

use crate::batches::{Recipe, Source};
use crate::formats::{Format, avro_schema, json_schema, proto_file};
use crate::shop::{Field, TABLES, Table};

/// A zero and a schema id.
const PREFIX_BYTES: usize = 5;

#[derive(clap::Parser)]
pub struct Options {
    #[arg(value_enum, default_values = ["avro", "json-schema", "connect-json", "protobuf"])]
    formats: Vec<Format>,
    #[arg(long, default_value_t = 15)]
    rounds: usize,
    /// For each side in each round
    #[arg(long, default_value_t = 0.2)]
    seconds: f64,
    /// Of 16 KB each
    #[arg(long, default_value_t = 256)]
    batches: usize,
    /// Leaves the libraries out, for a profile
    #[arg(long)]
    gate_only: bool,
}

/// Says whether a key or a value is valid.
type Library = Box<dyn Fn(&[u8]) -> bool>;

fn library(format: Format, schema: &Field) -> anyhow::Result<Library> {
    let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes);
    Ok(match format {
        Format::Avro => {
            let schema = apache_avro::Schema::parse(avro_schema(schema))?;
            let reader = GenericDatumReader::builder(Box::leak(Box::new(schema))).build()?;
            Box::new(move |bytes| {
                let mut rest = &bytes[PREFIX_BYTES..];
                black_box(reader.read_value(&mut rest)).is_ok() && rest.is_empty()
            })
        }
        Format::JsonSchema => {
            let validator = jsonschema::draft7::new(&json_schema(schema))?;
            Box::new(move |bytes| {
                parse(&bytes[PREFIX_BYTES..]).is_ok_and(|it| validator.is_valid(&it))
            })
        }
        Format::ConnectJson => {
            let validator = jsonschema::draft7::new(&json_schema(schema))?;
            Box::new(move |bytes| parse(bytes).is_ok_and(|it| validator.is_valid(&it["payload"])))
        }
        Format::Protobuf => {
            let folder = tempfile::tempdir()?;
            std::fs::write(folder.path().join("event.proto"), proto_file(schema))?;
            let files = protox::compile(["event.proto"], [folder.path()])?;
            let pool = DescriptorPool::from_file_descriptor_set(files)?;
            let file = pool.files().next().context("no file")?;
            let message = file.messages().next().context("no message")?;
            Box::new(move |bytes| {
                let payload = &bytes[PREFIX_BYTES + 1..];
                black_box(DynamicMessage::decode(message.clone(), payload)).is_ok()
            })
        }
        Format::PlainJson => bail!("plain JSON has no schema to give a library"),
    })
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    for &format in &options.formats {
        println!("{}", compare(format, options)?);
    }
    Ok(())
}

/// Each round's seconds for an event, on both sides.
fn compare(format: Format, options: &Options) -> anyhow::Result<Value> {
    let mut gate = Bench::default();
    let recipe = Recipe {
        batch_bytes: 16 << 10,
        ..Recipe::default()
    };
    let (mut sources, mut libraries, mut last_id) = (Vec::new(), Vec::new(), 0);
    for index in 0..TABLES {
        let table = Table::nth("shop", index);
        libraries.push([
            library(format, &table.key_schema())?,
            library(format, &table.envelope_schema(false))?,
        ]);
        let register = &mut |_: &str, schema_type: &str, text: &str| {
            last_id += 1;
            gate.register(last_id, schema_type, text).map(|()| last_id)
        };
        sources.push(Source::new(table, format, true, register)?);
    }
    let mut batches = Vec::new();
    for table in (0..TABLES).cycle().take(options.batches) {
        batches.push((table, Records::of(&sources[table].batch(recipe)?.bytes)?));
    }
    let events = batches.iter().flat_map(|(table, records)| {
        let libraries = &libraries[*table];
        records.keys_and_values().map(move |it| (libraries, it))
    });
    let events: Vec<_> = events.collect();

    let mut by_gate = || {
        for (table, records) in &batches {
            let rules = gate.judge(&sources[*table].table.topic, records)?;
            ensure!(rules.is_empty(), "the gate refused good events: {rules:?}");
        }
        Ok(())
    };
    let mut by_library = || {
        for (libraries, sides) in &events {
            for (library, bytes) in libraries.iter().zip(sides) {
                ensure!(bytes.is_none_or(library), "a library refused a good event");
            }
        }
        Ok(())
    };
    let time = |pass: &mut dyn FnMut() -> anyhow::Result<()>| {
        let (started, mut done) = (Instant::now(), 0);
        while started.elapsed().as_secs_f64() < options.seconds {
            pass()?;
            done += events.len();
        }
        anyhow::Ok(started.elapsed().as_secs_f64() / done as f64)
    };
    by_gate()?;
    let (mut gate_s, mut library_s) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        gate_s.push(time(&mut by_gate)?);
        if !options.gate_only {
            library_s.push(time(&mut by_library)?);
        }
    }

    for (source, [_, library]) in sources.iter_mut().zip(&libraries) {
        let probe = Records::of(&source.probe()?.bytes)?;
        let rules = gate.judge(&source.table.topic, &probe)?;
        ensure!(
            matches!(
                rules[..],
                ["field-removed", "payload-mismatch" | "malformed"]
            ),
            "the gate gave bad events {rules:?}"
        );
        let cut = probe.keys_and_values().last().and_then(|[_, value]| value);
        ensure!(!cut.is_none_or(library), "a library passed a cut event");
    }
    let fields = events.iter().flat_map(|(_, sides)| sides).flatten();
    let event_bytes = fields.map(|it| it.len()).sum::<usize>() / events.len();
    Ok(json!({"format": format, "event_bytes": event_bytes, "gate": gate_s, "library": library_s}))
}
