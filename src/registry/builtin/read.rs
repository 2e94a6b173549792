//! The built-in registry's answers to calls that change nothing.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::{Reply, identity, no_route};
use crate::format::state::registry::{Document, StoredSchema};
use crate::registry::api::{in_context, split_context};
use crate::registry::references::Gathering;
use crate::registry::{Call, Failure};
use crate::schema::Definition;
use crate::schema::protobuf::serialized;
use crate::state::catalog::{Catalog, Version};
use crate::text::printable;

/// Answers that no other sidecar can have changed, and that so need no Kafka.
pub fn unchanging(catalog: &Catalog, call: &Call) -> Option<Value> {
    match (call.method.as_str(), &call.segments()[..]) {
        ("GET", []) => Some(json!({})),
        // With no association, clients name a subject after its topic.
        ("GET", ["associations", ..]) => Some(json!([])),
        ("GET", ["contexts"]) => Some(json!(["."])),
        ("GET", ["schemas", "types"]) => Some(json!(["AVRO", "JSON", "PROTOBUF"])),
        ("GET", ["schemas", kind @ ("ids" | "guids"), id]) => {
            schema(catalog, kind, id, &[], call).ok()
        }
        _ => None,
    }
}

pub fn invalid(cause: impl std::fmt::Display) -> Failure {
    let cause = printable(&cause.to_string(), 600);
    Failure::new(42201, format!("Invalid schema: {cause}"))
}

fn no_schema() -> Failure {
    Failure::new(40403, "Schema not found")
}

/// A subject's versions, oldest first and never none.
pub fn versions(catalog: &Catalog, subject: &str, with_deleted: bool) -> Reply<Vec<Version>> {
    let all = catalog.subjects.get(subject).into_iter().flatten().copied();
    let found: Vec<_> = all.filter(|it| with_deleted || !it.is_deleted).collect();
    let missing = || format!("Subject '{}' not found", printable(subject, 300));
    match found.is_empty() {
        true => Err(Failure::new(40401, missing())),
        false => Ok(found),
    }
}

/// `wanted` is a number or `latest`.
pub fn find(catalog: &Catalog, subject: &str, wanted: &str, with_deleted: bool) -> Reply<Version> {
    let number = match wanted.parse() {
        Ok(number @ 1..) => Some(number),
        _ if wanted == "-1" || wanted.eq_ignore_ascii_case("latest") => None,
        _ => {
            return Err(Failure::new(
                42202,
                "A version is a positive number or 'latest'",
            ));
        }
    };
    let mut versions = versions(catalog, subject, with_deleted)?.into_iter();
    let found = versions.rfind(|it| number.is_none_or(|number| it.number == number));
    found.ok_or_else(|| Failure::new(40402, format!("Version {wanted} not found")))
}

pub fn entry(catalog: &Catalog, id: i32) -> Reply<&StoredSchema> {
    catalog.entries.get(&id).ok_or_else(no_schema)
}

/// A schema with the text of all that it refers to.
pub fn definition(catalog: &Catalog, subject: &str, document: &Document) -> Reply<Definition> {
    let mut gathering = Gathering::new(subject, document).map_err(invalid)?;
    while let Some(link) = gathering.wanted() {
        let version = find(catalog, &link.subject, &link.version.to_string(), true)
            .map_err(|why| invalid(format!("reference `{}`: {}", link.name, why.message)))?;
        let document = &entry(catalog, version.id)?.document;
        gathering.supply(link, document).map_err(invalid)?;
    }
    Ok(gathering.definition())
}

/// The schema in the body of a call, ready to be stored.
pub fn offered(catalog: &Catalog, subject: &str, call: &Call) -> Reply<(StoredSchema, Definition)> {
    let mut document: Document = serde_json::from_slice(&call.body).map_err(invalid)?;
    let definition = definition(catalog, subject, &document)?;
    // Pinned, since `latest` would change the schema under its id.
    for link in document.references.iter_mut().flatten() {
        link.subject = in_context(split_context(subject).0, &link.subject);
        link.version = find(catalog, &link.subject, &link.version.to_string(), true)?.number;
    }
    document.schema_type.take_if(|name| name == "AVRO");
    document.references.take_if(|links| links.is_empty());
    let guid = identity::guid(&definition, document.metadata.as_ref());
    Ok((StoredSchema { guid, document }, definition))
}

/// A Protobuf schema as a base64 descriptor.
fn descriptor(catalog: &Catalog, document: &Document) -> Option<String> {
    document
        .schema_type
        .as_ref()
        .filter(|name| *name == "PROTOBUF")?;
    serialized(&definition(catalog, "", document).ok()?)
}

fn shown(catalog: &Catalog, id: i32, call: &Call) -> Reply {
    let mut body = json!(entry(catalog, id)?);
    body["id"] = id.into();
    if call.parameter("format") == Some("serialized")
        && let Some(descriptor) = descriptor(catalog, &entry(catalog, id)?.document)
    {
        body["schema"] = descriptor.into();
    }
    Ok(body)
}

fn shown_version(catalog: &Catalog, subject: &str, version: Version, call: &Call) -> Reply {
    let mut body = shown(catalog, version.id, call)?;
    body["subject"] = subject.into();
    body["version"] = version.number.into();
    Ok(body)
}

/// The schema itself, which for Avro and JSON Schema is JSON.
fn bare(mut shown: Value) -> Value {
    let text = shown["schema"].take();
    let parsed = text.as_str().and_then(|it| serde_json::from_str(it).ok());
    parsed.unwrap_or(text)
}

pub fn schema(catalog: &Catalog, kind: &str, name: &str, part: &[&str], call: &Call) -> Reply {
    let id = match kind {
        "ids" => name.parse().ok(),
        _ => catalog.ids_by_guid.get(&name.to_lowercase()).copied(),
    };
    let id = id.ok_or_else(no_schema)?;
    let body = shown(catalog, id, call)?;
    let is_wanted = |it: &Version| it.id == id && (call.flag("deleted") || !it.is_deleted);
    let uses = catalog.versions().filter(|(_, version)| is_wanted(version));
    match part {
        [] => Ok(body),
        ["schema"] => Ok(bare(body)),
        ["subjects"] => Ok(json!(uses.map(|it| it.0).collect::<BTreeSet<_>>())),
        ["versions"] => Ok(uses
            .map(|(subject, it)| json!({"subject": subject, "version": it.number}))
            .collect()),
        _ => Err(no_route(call)),
    }
}

/// Those of `items` that the call's `offset` and `limit` ask for.
fn page<T>(items: impl Iterator<Item = T>, call: &Call) -> impl Iterator<Item = T> {
    let number = |name| call.parameter(name).and_then(|text| text.parse().ok());
    let limit = number("limit").unwrap_or(usize::MAX);
    items.skip(number("offset").unwrap_or(0)).take(limit)
}

/// The subjects that a listing asks for, with their versions.
fn listed<'a>(catalog: &'a Catalog, call: &Call) -> impl Iterator<Item = (&'a str, Vec<Version>)> {
    let prefix = call.parameter("subjectPrefix").unwrap_or_default();
    // `:*:` stands for every context.
    let prefix = prefix.strip_prefix(":*:").unwrap_or(prefix);
    let subjects = catalog
        .subjects
        .keys()
        .filter(move |it| it.starts_with(prefix));
    subjects.filter_map(|it| {
        Some((
            it.as_str(),
            versions(catalog, it, call.flag("deleted")).ok()?,
        ))
    })
}

pub fn subjects(catalog: &Catalog, call: &Call) -> Value {
    page(listed(catalog, call), call).map(|it| it.0).collect()
}

pub fn schemas(catalog: &Catalog, call: &Call) -> Reply {
    let all = listed(catalog, call).flat_map(|(subject, versions)| {
        let older = versions.len() - 1;
        let wanted = versions
            .into_iter()
            .skip(if call.flag("latestOnly") { older } else { 0 });
        wanted.map(move |version| (subject, version))
    });
    page(all, call)
        .map(|(subject, version)| shown_version(catalog, subject, version, call))
        .collect()
}

pub fn numbers(catalog: &Catalog, subject: &str, call: &Call) -> Reply {
    let versions = versions(catalog, subject, call.flag("deleted"))?;
    Ok(page(versions.iter(), call).map(|it| it.number).collect())
}

pub fn version(
    catalog: &Catalog,
    subject: &str,
    wanted: &str,
    part: &[&str],
    call: &Call,
) -> Reply {
    let version = find(catalog, subject, wanted, call.flag("deleted"))?;
    match part {
        [] => shown_version(catalog, subject, version, call),
        ["schema"] => shown(catalog, version.id, call).map(bare),
        ["referencedby"] => Ok(json!(referrers(catalog, subject, version.number, false))),
        _ => Err(no_route(call)),
    }
}

/// The ids of the schemas that refer to a version.
pub fn referrers(
    catalog: &Catalog,
    subject: &str,
    number: i32,
    with_deleted: bool,
) -> BTreeSet<i32> {
    let refers = |id: &i32| {
        let mut links = catalog
            .entries
            .get(id)
            .into_iter()
            .flat_map(|it| it.document.links());
        links.any(|link| link.subject == subject && link.version == number)
    };
    let versions = catalog
        .versions()
        .filter(|(_, it)| with_deleted || !it.is_deleted);
    versions.map(|(_, it)| it.id).filter(refers).collect()
}

pub fn look_up(catalog: &Catalog, subject: &str, call: &Call) -> Reply {
    let versions = versions(catalog, subject, call.flag("deleted"))?;
    let (wanted, _) = offered(catalog, subject, call)?;
    let latest = |is_wanted: &dyn Fn(&StoredSchema) -> bool| {
        versions
            .iter()
            .rfind(|it| entry(catalog, it.id).is_ok_and(is_wanted))
    };
    // A client may have been served the schema without its metadata.
    let is_same_but_for_metadata = |it: &StoredSchema| {
        it.document.metadata.is_some()
            && definition(catalog, subject, &it.document)
                .is_ok_and(|it| identity::guid(&it, None) == wanted.guid)
    };
    let version =
        latest(&|it| it.guid == wanted.guid).or_else(|| latest(&is_same_but_for_metadata));
    // A descriptor drops custom options, so it is close enough to find a schema but not to be one.
    let version = version.or_else(|| {
        let wanted = descriptor(catalog, &wanted.document)?;
        latest(&|it| descriptor(catalog, &it.document).as_ref() == Some(&wanted))
    });
    shown_version(catalog, subject, *version.ok_or_else(no_schema)?, call)
}

/// The latest version that has every pair of `key` and `value` among its properties.
pub fn by_metadata(catalog: &Catalog, subject: &str, call: &Call) -> Reply {
    let all = |name| {
        call.query
            .iter()
            .filter(move |it| it.0 == name)
            .map(|it| &it.1)
    };
    let has_all = |metadata: &Value| {
        (all("key").zip(all("value"))).all(|(key, value)| metadata["properties"][key] == *value)
    };
    let metadata = |id| entry(catalog, id).ok()?.document.metadata.as_ref();
    let mut versions = versions(catalog, subject, call.flag("deleted"))?.into_iter();
    let version = versions.rfind(|version| metadata(version.id).is_some_and(has_all));
    shown_version(catalog, subject, version.ok_or_else(no_schema)?, call)
}

/// A subject's own level or mode, or else the registry's.
pub fn in_force<T: Copy + Default>(
    settings: &HashMap<Option<String>, T>,
    subject: Option<&str>,
) -> T {
    let own = settings.get(&subject.map(str::to_owned));
    own.or(settings.get(&None)).copied().unwrap_or_default()
}

pub fn setting<T: Copy + Default>(
    settings: &HashMap<Option<String>, T>,
    subject: Option<&str>,
    call: &Call,
    unset_code: u32,
) -> Reply<T> {
    let is_unset = subject.is_some_and(|it| !settings.contains_key(&Some(it.to_owned())));
    match is_unset && !call.flag("defaultToGlobal") {
        true => Err(Failure::new(
            unset_code,
            "The subject has no setting of its own",
        )),
        false => Ok(in_force(settings, subject)),
    }
}
