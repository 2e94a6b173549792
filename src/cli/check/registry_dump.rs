//! Reads the file of `--registry-dump`: schemas as a registry gives them, one on each line.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Context;
use serde::Deserialize;

use super::lines::lines;
use crate::gate::Lookup;
use crate::schema::{Definition, Reference, Schema, SchemaId, SchemaType, Source};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DumpedVersion {
    id: u32,
    schema: String,
    schema_type: Option<String>,
    subject: Option<String>,
    version: Option<i64>,
    rule_set: Option<serde_json::Value>,
    #[serde(default)]
    references: Vec<DumpedReference>,
}

#[derive(Deserialize)]
struct DumpedReference {
    name: String,
    subject: String,
    version: i64,
}

/// A schema's references have to be on earlier lines, as they are in order of id.
pub fn read(path: &Path) -> anyhow::Result<HashMap<SchemaId, Lookup>> {
    let (mut schemas, mut sources) = (HashMap::new(), HashMap::<_, Source>::new());
    for line in lines(path)? {
        let (number, line) = line?;
        let place = || format!("{}:{number}", path.display());
        let version: DumpedVersion = serde_json::from_slice(&line).with_context(place)?;
        let mut references: Vec<Reference> = Vec::new();
        for DumpedReference {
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
        let definition = Definition::from(source).under_rules(version.rule_set.as_ref());
        schemas.insert(
            SchemaId::Id(version.id),
            Lookup::Found(Schema::new(definition).into()),
        );
    }
    Ok(schemas)
}
