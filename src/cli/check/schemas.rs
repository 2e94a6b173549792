//! `headgate check schemas`: lists the changes between two schema files, and which a policy
//! refuses.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde_json::{Value, json};

use super::OWN_TOPICS;
use crate::cdc;
use crate::cli::files;
use crate::cli::policy_files::{self, PolicyFiles};
use crate::policy::Side;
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
    let changes = changes(&read(&args.old)?, &read(&args.new)?);
    let mut refused = 0;
    for change in &changes {
        let rule = policy.refuses(side, change);
        refused += usize::from(rule.is_some());
        if args.json {
            let rule = rule.map(|rule| rule.name());
            writeln!(
                out,
                "{}",
                json!({"rule": rule, "path": change.path, "change": change.to_string()})
            )?;
        } else {
            writeln!(out, "{}: {change}", rule.map_or("ok", |rule| rule.name()))?;
        }
    }
    if !args.json {
        let (changes, name) = (counted(changes.len(), "change"), &policy.name);
        match refused {
            0 => writeln!(out, "{changes}; policy `{name}` accepts the new schema")?,
            _ => writeln!(
                out,
                "{changes}; policy `{name}` refuses {refused}, so the new schema would be held"
            )?,
        }
    }
    Ok(refused == 0)
}

/// A topic may carry any message of a Protobuf file, so each is compared with its namesake.
fn changes(old: &Schema, new: &Schema) -> Vec<Change> {
    let (Some(before), Some(after)) = (old.outline(), new.outline()) else {
        return cdc::changes(old, new);
    };
    if !before.offers_a_choice() && !after.offers_a_choice() {
        return cdc::changes(old, new);
    }
    let mut all = Vec::new();
    for name in before.top_level() {
        let message = |file: &Schema| {
            Schema::new(Definition {
                message: Some(name.into()),
                ..file.definition().clone()
            })
        };
        if !after.top_level().any(|kept| kept == name) {
            all.push(Change {
                kind: ChangeKind::FieldRemoved,
                path: name.into(),
                what: "was removed".into(),
                breaks_reader: true,
            });
            continue;
        }
        let within = |change: Change| Change {
            path: format!("{name}.{}", change.path)
                .trim_end_matches('.')
                .into(),
            ..change
        };
        all.extend(
            cdc::changes(&message(old), &message(new))
                .into_iter()
                .map(within),
        );
    }
    all.sort_by_key(|change| change.kind);
    all
}

fn read(path: &Path) -> anyhow::Result<Schema> {
    let text = files::read_text(path)?;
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
