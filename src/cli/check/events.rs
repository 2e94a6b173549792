//! `headgate check events`: judges a dump as one sidecar with an empty state topic would.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::{Rules, count};
use crate::gate::dump::Record;
use crate::gate::{Event, Gate, Ledger, Lookup, Side, Verdict, Violation};
use crate::policy::Policy;
use crate::registry::Client;
use crate::schema::{Reference, Schema, SchemaId, SchemaType, Source, printable};

/// Room for the largest record that the sidecar takes, escaped.
const MAX_LINE_BYTES: u64 = 512 << 20;
const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(clap::Args)]
pub struct Args {
    /// JSON Lines, as `kcat -C -e -J` writes them; `-` reads standard input
    file: PathBuf,
    /// The topic of records that name none
    #[arg(long)]
    topic: Option<String>,
    /// The registry that has the records' schemas
    #[arg(long, env = "HEADGATE_REGISTRY", value_name = "URL")]
    registry: Option<reqwest::Url>,
    /// Schemas as a registry gives them, one JSON object with `id` and `schema` a line
    /// [default: X.avro-schemas.jsonl, beside X.avro.jsonl]
    #[arg(long, value_name = "FILE")]
    registry_dump: Option<PathBuf>,
    /// Print each violation as a line of JSON, and no summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    rules: Rules,
}

pub async fn check(args: &Args, out: &mut impl Write) -> anyhow::Result<bool> {
    let policies = args.rules.load()?;
    let beside = args
        .file
        .to_str()
        .and_then(|name| name.strip_suffix(".avro.jsonl"));
    let beside = beside
        .map(|stem| PathBuf::from(format!("{stem}.avro-schemas.jsonl")))
        .filter(|path| path.exists());
    let dump = args.registry_dump.clone().or(beside);
    let mut sidecar = Offline {
        schemas: dump
            .as_deref()
            .map(read_registry_dump)
            .transpose()?
            .unwrap_or_default(),
        has_dump: dump.is_some(),
        registry: args.registry.clone().map(Client::new).transpose()?,
        ..Offline::default()
    };

    let (mut records, mut ungoverned, mut violations) = (0, 0, 0);
    for line in lines(&args.file)? {
        let (number, line) = line?;
        let place = || format!("{}:{number}", args.file.display());
        let record = Record::parse(&line).with_context(place)?;
        let topic = record.topic.as_ref().or(args.topic.as_ref());
        let topic = topic
            .context("the record names no `topic`; give one with --topic")
            .with_context(place)?;
        records += 1;
        let Some(policy) = policies.governing(topic) else {
            ungoverned += 1;
            continue;
        };
        let Some(violation) = sidecar
            .judge(topic, &policy, &record)
            .await
            .with_context(place)?
        else {
            continue;
        };
        violations += 1;
        let Violation {
            rule, path, reason, ..
        } = &*violation;
        if args.json {
            let line = serde_json::json!({
                "line": number, "topic": topic, "policy": policy.name, "rule": rule.name(), "path": path, "reason": reason,
            });
            writeln!(out, "{line}")?;
        } else {
            writeln!(
                out,
                "{}: {}: {rule}: {reason}",
                place(),
                printable(topic, 250)
            )?;
        }
    }
    ensure!(records > 0, "{} holds no records", args.file.display());
    if !args.json {
        let unchecked = match ungoverned {
            0 => String::new(),
            some => format!(" ({some} on topics that no policy governs)"),
        };
        writeln!(
            out,
            "{}{unchecked}, {}",
            count(records, "record"),
            count(violations, "violation")
        )?;
    }
    Ok(violations == 0)
}

/// A gate whose claims all win at once.
#[derive(Default)]
struct Offline {
    gate: Gate,
    ledger: Ledger,
    schemas: HashMap<SchemaId, Lookup>,
    has_dump: bool,
    registry: Option<Client>,
}

impl Offline {
    async fn judge(
        &mut self,
        topic: &str,
        policy: &Policy,
        record: &Record,
    ) -> anyhow::Result<Option<Arc<Violation>>> {
        loop {
            let event = Event {
                key: record.key.as_deref(),
                value: record.value.as_deref(),
                header: &|name| record.header(name),
            };
            let schemas = |id, side| match self.schemas.get(&id) {
                Some(lookup) => lookup.clone(),
                None if self.registry.is_none() && (self.has_dump || side == Side::Key) => {
                    Lookup::Unknown
                }
                None => Lookup::NotAsked,
            };
            let verdict = self
                .gate
                .batch(topic, policy, &self.ledger, &schemas)
                .judge(&event);
            match (verdict, &self.registry) {
                (Verdict::Pass, _) => return Ok(None),
                (Verdict::Violation(violation), _) => return Ok(Some(violation)),
                (Verdict::NeedsClaim(claim), _) => {
                    self.ledger.apply(claim.kind, 0, &claim.value)?
                }
                (Verdict::NeedsSchema(id, side), Some(registry)) => {
                    let found = registry.schema(id, &format!("{topic}-{side}")).await?;
                    self.schemas.insert(
                        id,
                        found.map_or(Lookup::Unknown, |schema| Lookup::Found(schema.into())),
                    );
                }
                (Verdict::NeedsSchema(id, _), None) => {
                    bail!(
                        "the value names schema {id}; say where to find it with --registry or --registry-dump"
                    );
                }
            }
        }
    }
}

/// The lines that are not blank, with their numbers.
fn lines(path: &Path) -> anyhow::Result<impl Iterator<Item = anyhow::Result<(usize, Vec<u8>)>>> {
    let unreadable = || format!("cannot read {}", path.display());
    let input: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(path).with_context(unreadable)?),
    };
    let mut input = BufReader::new(input);
    let mut next = move || {
        let mut line = Vec::new();
        let length = input
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .with_context(unreadable)?;
        ensure!(
            (length as u64) < MAX_LINE_BYTES,
            "{} has a line of over 512 MiB",
            path.display()
        );
        ensure!(
            !matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
            "{} is UTF-16; save it as UTF-8",
            path.display()
        );
        if line.starts_with(BOM) {
            line.drain(..BOM.len());
        }
        Ok((length > 0).then_some(line))
    };
    let numbered = std::iter::from_fn(move || next().transpose())
        .zip(1..)
        .map(|(line, number)| Ok((number, line?)));
    Ok(numbered.filter(|line| !matches!(line, Ok((_, text)) if text.trim_ascii().is_empty())))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    id: u32,
    schema: String,
    schema_type: Option<String>,
    subject: Option<String>,
    version: Option<i64>,
    #[serde(default)]
    references: Vec<Link>,
}

#[derive(Deserialize)]
struct Link {
    name: String,
    subject: String,
    version: i64,
}

/// A schema's references have to be on earlier lines, as they are in order of id.
fn read_registry_dump(path: &Path) -> anyhow::Result<HashMap<SchemaId, Lookup>> {
    let (mut schemas, mut sources) = (HashMap::new(), HashMap::<_, Source>::new());
    for line in lines(path)? {
        let (number, line) = line?;
        let place = || format!("{}:{number}", path.display());
        let version: Version = serde_json::from_slice(&line).with_context(place)?;
        let mut references: Vec<Reference> = Vec::new();
        for Link {
            name,
            subject,
            version,
        } in version.references
        {
            let missing = format!(
                "{}: version {version} of {subject:?} is on no earlier line",
                place()
            );
            let source = sources.get(&(subject, version)).context(missing)?;
            for needed in source.references.iter().cloned().chain([Reference {
                name,
                text: source.text.clone(),
            }]) {
                if !references.contains(&needed) {
                    references.push(needed);
                }
            }
        }
        let schema_type = SchemaType::from_registry(version.schema_type.as_deref());
        let schema_type = schema_type
            .context("`schemaType` is none of AVRO, JSON and PROTOBUF")
            .with_context(place)?;
        let source = Source {
            schema_type,
            text: version.schema,
            references,
        };
        sources.extend(
            version
                .subject
                .zip(version.version)
                .map(|name| (name, source.clone())),
        );
        schemas.insert(
            SchemaId::Id(version.id),
            Lookup::Found(Schema::compile(source).into()),
        );
    }
    Ok(schemas)
}
