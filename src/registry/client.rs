//! Reads a schema and all that it refers to over the Confluent API.
//!
//! Only the registry's own "not found" means that a schema is unknown. Any other answer is a fault
//! of the infrastructure, which must never send a record to the dead letters.

use std::collections::HashSet;
use std::time::Duration;

use reqwest::{StatusCode, Url};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::schema::{Reference, Registered, SchemaId, SchemaType, Source};

const TIMEOUT: Duration = Duration::from_secs(10);
const CONCURRENT_FETCHES: usize = 8;
/// For a schema and its references together, as the registry sends them.
const MAX_BYTES: usize = 8 << 20;
const MAX_REFERENCES: usize = 1000;
/// Subject, version and schema not found.
const NOT_FOUND_CODES: [u32; 3] = [40401, 40402, 40403];

#[derive(Clone, Debug, thiserror::Error)]
#[error("the schema registry cannot be read: {0}")]
pub struct RegistryError(String);

impl RegistryError {
    pub(super) fn new(cause: impl Into<anyhow::Error>) -> Self {
        Self(format!("{:#}", cause.into()))
    }
}

impl From<reqwest::Error> for RegistryError {
    fn from(error: reqwest::Error) -> Self {
        // The URL can hold a password.
        Self::new(error.without_url())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Link>>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, Hash)]
struct Link {
    name: String,
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct Failure {
    error_code: u32,
}

/// Why there is no schema to compile.
enum Miss {
    Unknown,
    Unusable(&'static str),
    Fault(RegistryError),
}

impl<E: Into<RegistryError>> From<E> for Miss {
    fn from(error: E) -> Self {
        Self::Fault(error.into())
    }
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    turns: Semaphore,
}

impl Client {
    pub fn new(base: Url) -> Result<Self, RegistryError> {
        // Fails only when a provider is installed already.
        #[expect(deprecated, reason = "ring builds with a C compiler alone")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder().timeout(TIMEOUT).build()?;
        Ok(Self {
            http,
            base,
            turns: Semaphore::new(CONCURRENT_FETCHES),
        })
    }

    /// `None` if the registry says that it has no such schema, or lacks one of its references.
    pub async fn schema(&self, id: SchemaId) -> Result<Option<Registered>, RegistryError> {
        let _turn = self.turns.acquire().await;
        match self.source(id).await {
            Ok(source) => Ok(Some(Registered::compile(source))),
            Err(Miss::Unusable(cause)) => Ok(Some(Registered::unusable(cause))),
            Err(Miss::Unknown) => Ok(None),
            Err(Miss::Fault(error)) => Err(error),
        }
    }

    async fn source(&self, id: SchemaId) -> Result<Source, Miss> {
        let (kind, name) = match id {
            // Registries count in signed integers, and answer anything larger as a wrong URL.
            SchemaId::Id(number) if i32::try_from(number).is_err() => return Err(Miss::Unknown),
            SchemaId::Id(_) => ("ids", id.to_string()),
            SchemaId::Guid(_) => ("guids", id.to_string()),
        };
        let mut bytes_left = MAX_BYTES;
        let root = self
            .get(&["schemas", kind, &name], None, &mut bytes_left)
            .await?;
        let schema_type = match root.schema_type.as_deref() {
            None | Some("AVRO") => SchemaType::Avro,
            Some("JSON") => SchemaType::Json,
            Some("PROTOBUF") => SchemaType::Protobuf,
            Some(_) => {
                return Err(Miss::Unusable(
                    "its type is none of AVRO, JSON and PROTOBUF",
                ));
            }
        };

        // Depth first, so that each reference follows those that it needs.
        let (mut references, mut seen) = (Vec::new(), HashSet::new());
        let mut path = vec![(None, root.references.unwrap_or_default().into_iter())];
        while let Some((_, links)) = path.last_mut() {
            let Some(link) = links.find(|link| seen.insert(link.clone())) else {
                references.extend(path.pop().and_then(|(reference, _)| reference));
                continue;
            };
            if seen.len() > MAX_REFERENCES {
                return Err(Miss::Unusable("it has more than 1,000 references"));
            }
            let segments = [
                "subjects",
                &link.subject,
                "versions",
                &link.version.to_string(),
            ];
            let document = self
                .get(&segments, Some("deleted=true"), &mut bytes_left)
                .await?;
            let reference = Reference {
                name: link.name,
                text: document.schema,
            };
            path.push((
                Some(reference),
                document.references.unwrap_or_default().into_iter(),
            ));
        }
        Ok(Source {
            schema_type,
            text: root.schema,
            references,
        })
    }

    async fn get(
        &self,
        segments: &[&str],
        query: Option<&str>,
        bytes_left: &mut usize,
    ) -> Result<Document, Miss> {
        let mut url = self.base.clone();
        url.path_segments_mut()
            .map_err(|()| RegistryError("its URL is not HTTP".into()))?
            .pop_if_empty()
            .extend(segments);
        url.set_query(query);
        let mut response = self.http.get(url).send().await?;
        let status = response.status();
        let fault = || {
            RegistryError(format!(
                "it answered {status} to GET /{}, with no schema",
                segments.join("/")
            ))
        };
        let mut body = Vec::new();
        while let Some(part) = response.chunk().await? {
            match bytes_left.checked_sub(part.len()) {
                Some(left) => *bytes_left = left,
                None if status.is_success() => {
                    return Err(Miss::Unusable(
                        "with its references it is larger than 8 MiB",
                    ));
                }
                None => return Err(fault().into()),
            }
            body.extend_from_slice(&part);
        }
        let denied = || {
            serde_json::from_slice(&body)
                .is_ok_and(|Failure { error_code }| NOT_FOUND_CODES.contains(&error_code))
        };
        match status {
            StatusCode::OK => Ok(serde_json::from_slice(&body).map_err(|_| fault())?),
            StatusCode::NOT_FOUND if denied() => Err(Miss::Unknown),
            _ => Err(fault().into()),
        }
    }
}
