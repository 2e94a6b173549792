//! Registers the files of `--schemas` in the built-in registry, each under its name without the
//! extension.
//!
//! This waits for the port's first call. Seeding at the start would claim the state topic for the
//! built-in registry even where `--registry` was merely forgotten.

use std::collections::HashMap;

use axum::http::Method;
use serde::Deserialize;

use super::RegistryServer;
use crate::format::state::registry::{Document, SchemaReference};
use crate::registry::{Call, RegistryError};
use crate::schema::{SchemaType, folder};
use crate::text::printable;

#[derive(Deserialize)]
struct Registered {
    version: i32,
}

/// `files` are paths with their text. One that the registry refuses is logged and left out.
pub async fn seed(
    server: &RegistryServer,
    files: &[(String, String)],
) -> Result<(), RegistryError> {
    for (path, text) in files {
        let (Some(schema_type), Some((subject, _))) =
            (folder::type_of(path), path.rsplit_once('.'))
        else {
            continue;
        };
        match seed_file(server, files, subject, schema_type, text).await {
            Err(error) if error.is_refusal() => {
                tracing::error!(file = printable(path, 300), %error, "a schema file is not registered");
            }
            seeded => seeded?,
        }
    }
    Ok(())
}

/// What a file refers to comes first, under the name by which it does, as serializers have it.
async fn seed_file(
    server: &RegistryServer,
    files: &[(String, String)],
    subject: &str,
    schema_type: SchemaType,
    text: &str,
) -> Result<(), RegistryError> {
    let needed = folder::source(schema_type, text, files).references;
    let needed = needed.iter().map(|it| (it.name.as_str(), it.text.as_str()));
    let mut versions = HashMap::new();
    for (subject, text) in needed.chain([(subject, text)]) {
        let source = folder::source(schema_type, text, files);
        let links = source.references.into_iter().filter_map(|it| {
            Some(SchemaReference {
                version: *versions.get(it.name.as_str())?,
                subject: it.name.clone(),
                name: it.name,
            })
        });
        let type_name = match schema_type {
            SchemaType::Avro => "AVRO",
            SchemaType::Json => "JSON",
            SchemaType::Protobuf => "PROTOBUF",
        };
        let document = Document {
            schema: source.text,
            schema_type: Some(type_name.into()),
            references: Some(links.collect()),
            ..Document::default()
        };
        let call = Call::new(Method::POST, &["subjects", subject, "versions"]).sending(&document);
        let Registered { version } = server.pass_on(&call, subject).await?.read(&call)?;
        versions.insert(subject, version);
    }
    Ok(())
}
