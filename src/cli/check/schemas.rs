//! `headgate check schemas`: lists the changes between two schema files, and which of them
//! would flow, be adapted or be held.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde_json::{Value, json};

use super::OWN_TOPICS;
use crate::cli::files;
use crate::cli::policy_files::{self, PolicyFiles};
use crate::gate::{Assessed, Assessment, Effect, Gate};
use crate::policy::{Policy, Side};
use crate::schema::{
    Change, ChangeKind, Definition, Format, Schema, SchemaType, folder, is_json_schema, json,
};
use crate::text::counted;

#[derive(clap::Args)]
pub struct Arguments {
    /// The schema in use: Avro, JSON Schema, Protobuf, or a Connect JSON schema or event
    old: PathBuf,
    /// The schema to come
    new: PathBuf,
    /// These are schemas of a key, whose fields may not change at all
    #[arg(long)]
    key: bool,
    /// Judge by this topic's policy, and not by the default one
    #[arg(long)]
    topic: Option<String>,
    /// Print each change as a line of JSON, and no summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy_files: PolicyFiles,
}

pub fn check(args: &Arguments, out: &mut impl Write) -> anyhow::Result<bool> {
    let policy = match &args.topic {
        Some(topic) => args
            .policy_files
            .load(OWN_TOPICS)?
            .governing(topic)
            .with_context(|| format!("no policy governs {topic}"))?,
        None => std::sync::Arc::default(),
    };
    let side = if args.key { Side::Key } else { Side::Value };
    let assessment = assess(&policy, side, &read(&args.old)?, &read(&args.new)?);
    for Assessed {
        change,
        rule,
        effect,
    } in &assessment.changes
    {
        let rule = rule.map(|rule| rule.name());
        if args.json {
            let line = json!({"rule": rule, "path": change.path, "change": change.to_string(), "verdict": effect});
            writeln!(out, "{line}")?;
        } else {
            let adapted = if *effect == Effect::Adapted {
                ", adapted"
            } else {
                ""
            };
            writeln!(out, "{}{adapted}: {change}", rule.unwrap_or("ok"))?;
        }
    }
    if !args.json {
        for obstacle in &assessment.obstacles {
            writeln!(out, "not adapted: {}", obstacle.what)?;
        }
        let (changes, name) = (counted(assessment.changes.len(), "change"), &policy.name);
        let refused = assessment
            .changes
            .iter()
            .filter(|it| it.rule.is_some())
            .count();
        let outcome = match assessment.effect() {
            Effect::Flows => "accepts the new schema".to_owned(),
            Effect::Adapted => {
                format!("adapts {refused}, so each event that fits the old schema would flow")
            }
            Effect::Held => format!("refuses {refused}, so the new schema would be held"),
        };
        writeln!(out, "{changes}; policy `{name}` {outcome}")?;
    }
    Ok(assessment.effect() != Effect::Held)
}

/// A topic may carry any message of a Protobuf file, so each is compared with its namesake.
fn assess(policy: &Policy, side: Side, old: &Schema, new: &Schema) -> Assessment {
    let gate = Gate::default();
    let files = old.outline().zip(new.outline());
    let Some((before, after)) = files.filter(|it| it.0.offers_a_choice() || it.1.offers_a_choice())
    else {
        return gate.assess(policy, side, old, new);
    };
    let mut all = Assessment::default();
    for name in before.top_level() {
        let message = |file: &Schema| {
            Schema::new(Definition {
                message: Some(name.into()),
                ..file.definition().clone()
            })
        };
        if !after.top_level().any(|kept| kept == name) {
            let removed = Change {
                kind: ChangeKind::FieldRemoved,
                path: name.into(),
                what: "was removed".into(),
                breaks_reader: true,
            };
            (all.changes).extend(Assessment::of(policy, side, vec![removed], None).changes);
            continue;
        }
        let mut found = gate.assess(policy, side, &message(old), &message(new));
        for Assessed { change, .. } in &mut found.changes {
            change.path = format!("{name}.{}", change.path)
                .trim_end_matches('.')
                .into();
        }
        all.changes.extend(found.changes);
        all.obstacles.extend(found.obstacles);
    }
    all.changes.sort_by_key(|it| it.change.kind);
    all
}

fn read(path: &Path) -> anyhow::Result<Schema> {
    let text = files::read_text(path)?;
    if is_sql(path, &text) {
        bail!(
            "{} is SQL, and this command compares the schemas of events. To check a migration, run \
             it on a test database, and then `headgate check database`",
            path.display()
        );
    }
    if path
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("jsonl"))
        && serde_json::from_str::<Value>(&text).is_err()
    {
        bail!(
            "{} is a dump of records, and this command compares two schemas. To judge a dump, use \
             `headgate check events`",
            path.display()
        );
    }
    let mut schema = Schema::new(
        recognise(path, text.trim_start_matches('\u{feff}'))
            .with_context(|| path.display().to_string())?,
    );
    // Its neighbours are read only if it cannot do without them.
    if let (Err(_), Some(source)) = (schema.model(), schema.definition().source()) {
        let folder = path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        let neighbours = policy_files::read_schemas(Some(folder)).unwrap_or_default();
        schema = Schema::compile(folder::source(
            source.schema_type,
            &source.text,
            &neighbours,
        ));
    }
    if let Err(why) = schema.model() {
        bail!(
            "{} cannot be read as {}: {why}",
            path.display(),
            schema.format()
        );
    }
    Ok(schema)
}

/// No Protobuf file begins as a statement or a comment of SQL does.
fn is_sql(path: &Path, text: &str) -> bool {
    let first_word = text
        .trim_start_matches('\u{feff}')
        .split_whitespace()
        .next();
    let first_word = first_word.unwrap_or_default().to_lowercase();
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    ["sql", "ddl"].iter().any(|it| extension == *it)
        || ["create", "alter", "drop", "begin", "begin;", "set"].contains(&&*first_word)
        || first_word.starts_with("--")
}

/// Goes by content where it can, since `.json` may be any of three formats.
fn recognise(path: &Path, text: &str) -> anyhow::Result<Definition> {
    let by_name = folder::type_of(&path.to_string_lossy());
    let value = match serde_json::from_slice::<Value>(&json::mended(text.as_bytes())) {
        _ if text.trim().is_empty() => bail!("it is empty"),
        Ok(value) => value,
        Err(_) if by_name == Some(SchemaType::Protobuf) => Value::Null,
        Err(_) if by_name.is_none() && !text.trim_start().starts_with(['{', '[', '"']) => {
            Value::Null
        }
        Err(error) => bail!("it is not valid JSON: {error}"),
    };
    let (format, text) = match (&value["schema"], value["type"].as_str()) {
        _ if value.is_null() => (Format::Protobuf, text.to_owned()),
        // A registry's answer.
        (Value::String(inner), None) => {
            let schema_type = SchemaType::from_registry(value["schemaType"].as_str());
            (
                schema_type
                    .context("`schemaType` is none of AVRO, JSON and PROTOBUF")?
                    .into(),
                inner.clone(),
            )
        }
        (embedded @ Value::Object(_), None) => (Format::ConnectJson, embedded.to_string()),
        (_, Some("struct")) => (Format::ConnectJson, text.to_owned()),
        (_, Some("record" | "enum" | "fixed" | "map")) => (Format::Avro, text.to_owned()),
        _ if by_name == Some(SchemaType::Avro) || value.is_array() || value.is_string() => {
            (Format::Avro, text.to_owned())
        }
        // Any object is a valid JSON Schema, so the wrong file would compare as no change.
        _ if is_json_schema(&value) => (Format::JsonSchema, text.to_owned()),
        _ => {
            bail!("it is JSON but no schema; if it is meant as a JSON Schema, give it a `$schema`")
        }
    };
    Ok(Definition::new(format, text))
}
