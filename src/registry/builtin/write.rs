//! Plans the built-in registry's edits, and refuses those that Confluent's registry would.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Reply;
use super::read::{self, invalid};
use crate::format::state::registry::{Edit, Level, Mode};
use crate::registry::api::has_rules;
use crate::registry::{Call, Failure};
use crate::schema::{MAX_SCHEMA_BYTES, Schema, is_compatible, json};
use crate::state::catalog::{Catalog, Version};
use crate::text::printable;

const MAX_SUBJECT_BYTES: usize = 1024;
/// An edit has to fit in one record of the state topic.
const MAX_ENTRY_BYTES: usize = 4 << 20;
const MAX_CATALOG_BYTES: usize = 64 << 20;
/// Metadata lies a few levels deeper in a record, a snapshot and a backup than in a request, and
/// serde_json reads no more than 127.
const MAX_BODY_DEPTH: usize = 100;
const MAX_OBSTACLES: usize = 20;

pub struct Plan {
    pub edit: Option<Edit>,
    /// The answer, once the edit has won.
    pub body: Value,
}

impl Plan {
    fn of(edit: Edit, body: Value) -> Reply<Self> {
        let edit = Some(edit);
        Ok(Self { edit, body })
    }
}

pub fn register(catalog: &Catalog, subject: &str, call: &Call, is_forced: bool) -> Reply<Plan> {
    let (entry, definition) = read::offered(catalog, subject, call)?;
    if entry.document.rule_set.as_ref().is_some_and(has_rules) {
        return Err(invalid("the built-in registry keeps no rule sets"));
    }
    let asked: Value = serde_json::from_slice(&call.body).map_err(invalid)?;
    let known = catalog.ids_by_guid.get(&entry.guid).copied();
    let chosen = asked["id"].as_i64().filter(|id| *id > 0);
    if chosen.is_some() && chosen != known.map(i64::from) {
        return Err(Failure::new(
            42205,
            "The built-in registry chooses its own ids",
        ));
    }
    let answer = |id, number| json!({"id": id, "guid": entry.guid, "version": number});
    let live = read::versions(catalog, subject, false).unwrap_or_default();
    if let Some(version) = live.iter().find(|version| Some(version.id) == known) {
        let body = answer(version.id, version.number);
        return Ok(Plan { edit: None, body });
    }

    check_writable(catalog, subject)?;
    check_room(catalog, Some(subject))?;
    if definition.text_bytes() > MAX_SCHEMA_BYTES || entry.document.weight_bytes() > MAX_ENTRY_BYTES
    {
        let limit = MAX_SCHEMA_BYTES >> 20;
        let message = format!("With its references, a schema can have at most {limit} MiB");
        return Err(Failure::new(42209, message));
    }
    let (_, depth) = json::measure(&call.body);
    if depth > MAX_BODY_DEPTH {
        return Err(invalid(format!(
            "its metadata is nested deeper than the limit of {MAX_BODY_DEPTH} levels"
        )));
    }
    let schema = Schema::new(definition);
    schema.model().map_err(invalid)?;
    let level = match is_forced {
        true => Level::None,
        false => read::in_force(&catalog.levels, Some(subject)),
    };
    let obstacles = obstacles(catalog, subject, &schema, level, &live)?;
    if !obstacles.is_empty() {
        let (level, obstacles) = (json!(level), obstacles.join("; "));
        let message = format!("Schema is incompatible at level {level}: {obstacles}");
        return Err(Failure::new(409, message));
    }
    let last = catalog.subjects.get(subject).and_then(|all| all.last());
    let number = last.map_or(1, |version| version.number.saturating_add(1));
    let id = known.unwrap_or(catalog.next_id());
    let body = answer(id, number);
    let edit = Edit::Register {
        subject: subject.to_owned(),
        number,
        id,
        entry: known.is_none().then(|| entry.into()),
    };
    Plan::of(edit, body)
}

/// What keeps `schema` from following `earlier` at this level.
fn obstacles(
    catalog: &Catalog,
    subject: &str,
    schema: &Schema,
    level: Level,
    earlier: &[Version],
) -> Reply<Vec<String>> {
    let (backward, forward, depth) = match level {
        Level::None => (false, false, 0),
        Level::Backward => (true, false, 1),
        Level::BackwardTransitive => (true, false, usize::MAX),
        Level::Forward => (false, true, 1),
        Level::ForwardTransitive => (false, true, usize::MAX),
        Level::Full => (true, true, 1),
        Level::FullTransitive => (true, true, usize::MAX),
    };
    for Version { id, number, .. } in earlier.iter().rev().take(depth) {
        let document = &read::entry(catalog, *id)?.document;
        let old = Schema::new(read::definition(catalog, subject, document)?);
        let mut found = Vec::new();
        for (applies, reader, writer, way) in [
            (backward, schema, &old, "from"),
            (forward, &old, schema, "back to"),
        ] {
            if applies && let Err(lines) = is_compatible(reader, writer) {
                let lines = lines.iter().take(MAX_OBSTACLES);
                found.extend(lines.map(|line| format!("{way} version {number}, {line}")));
            }
        }
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Ok(Vec::new())
}

/// Says whether a registration would pass, against one version or as the level has it.
pub fn test(catalog: &Catalog, subject: &str, version: Option<&str>, call: &Call) -> Reply {
    let schema = Schema::new(read::offered(catalog, subject, call)?.1);
    schema.model().map_err(invalid)?;
    let earlier = match (version, read::versions(catalog, subject, false)) {
        (None, live) => live.unwrap_or_default(),
        (Some("latest"), Err(_)) => Vec::new(),
        (Some(version), _) => vec![read::find(catalog, subject, version, false)?],
    };
    let level = read::in_force(&catalog.levels, Some(subject));
    let obstacles = obstacles(catalog, subject, &schema, level, &earlier)?;
    let mut body = json!({ "is_compatible": obstacles.is_empty() });
    if call.flag("verbose") {
        body["messages"] = obstacles.into();
    }
    Ok(body)
}

pub fn delete(catalog: &Catalog, subject: &str, version: Option<&str>, call: &Call) -> Reply<Plan> {
    let permanent = call.flag("permanent");
    let mut meant = match version {
        Some(version) => {
            let live = read::find(catalog, subject, version, permanent);
            vec![live.or_else(|_| read::find(catalog, subject, version, true))?]
        }
        None => read::versions(catalog, subject, true)?,
    };
    check_writable(catalog, subject)?;
    let code = if version.is_some() { 40406 } else { 40404 };
    if permanent && meant.iter().any(|it| !it.is_deleted) {
        return Err(Failure::new(code + 1, "It must be soft deleted first"));
    }
    meant.retain(|it| permanent || !it.is_deleted);
    let numbers: Vec<_> = meant.iter().map(|it| it.number).collect();
    let Some(first) = numbers.first() else {
        let message = "It is soft deleted; set permanent=true to delete it for good";
        return Err(Failure::new(code, message));
    };
    for number in &numbers {
        if let Some(id) = read::referrers(catalog, subject, *number, permanent).first() {
            let message = format!("Schema {id} refers to version {number}");
            return Err(Failure::new(42206, message));
        }
    }
    let body = version.map_or(json!(numbers), |_| json!(first));
    let subject = subject.to_owned();
    Plan::of(
        Edit::Delete {
            subject,
            numbers,
            permanent,
        },
        body,
    )
}

pub fn level(catalog: &Catalog, subject: Option<&str>, call: &Call) -> Reply<Plan> {
    let (level, body) = if call.method == "PUT" {
        check_room(catalog, subject)?;
        let choices = "NONE, or BACKWARD, FORWARD or FULL, each with or without _TRANSITIVE";
        let level: Level = chosen(call, "compatibility", choices, 42203)?;
        (Some(level), json!({ "compatibility": level }))
    } else {
        let old = read::setting(&catalog.levels, subject, call, 40401)?;
        (None, json!({ "compatibilityLevel": old }))
    };
    let subject = subject.map(str::to_owned);
    Plan::of(Edit::Level { subject, level }, body)
}

pub fn mode(catalog: &Catalog, subject: Option<&str>, call: &Call) -> Reply<Plan> {
    let (mode, shown) = if call.method == "PUT" {
        check_room(catalog, subject)?;
        let mode: Mode = chosen(call, "mode", "READWRITE or READONLY", 42204)?;
        (Some(mode), mode)
    } else {
        (None, read::setting(&catalog.modes, subject, call, 40401)?)
    };
    let subject = subject.map(str::to_owned);
    Plan::of(Edit::Mode { subject, mode }, json!({ "mode": shown }))
}

/// The one setting in a call's body. `normalize` is let by, since spelling never counts here.
fn chosen<T: DeserializeOwned>(call: &Call, key: &str, choices: &str, code: u32) -> Reply<T> {
    let mut body: Map<_, _> = serde_json::from_slice(&call.body).unwrap_or_default();
    let value = body.remove(key);
    body.retain(|key, value| key != "normalize" && !value.is_null());
    if let Some(other) = body.keys().next() {
        let other = printable(other, 100);
        let message = format!("The built-in registry has no setting `{other}`");
        return Err(Failure::new(code, message));
    }
    let name = value.as_ref().and_then(Value::as_str).unwrap_or_default();
    serde_json::from_value(name.to_ascii_uppercase().into())
        .map_err(|_| Failure::new(code, format!("`{key}` must be {choices}")))
}

fn check_writable(catalog: &Catalog, subject: &str) -> Reply<()> {
    match read::in_force(&catalog.modes, Some(subject)) {
        Mode::ReadWrite => Ok(()),
        Mode::ReadOnly => Err(Failure::new(42205, "The subject is in read-only mode")),
    }
}

fn check_room(catalog: &Catalog, subject: Option<&str>) -> Reply<()> {
    if subject.is_some_and(|it| it.len() > MAX_SUBJECT_BYTES || it.contains(char::is_control)) {
        let message = "A subject has at most 1,024 bytes, and no control characters";
        return Err(Failure::new(42208, message));
    }
    if catalog.weight_bytes() > MAX_CATALOG_BYTES {
        let message = "The built-in registry is full at 64 MiB; delete unused subjects for good";
        return Err(Failure::new(42209, message));
    }
    Ok(())
}
