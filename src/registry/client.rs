//! Reads a schema and all that it refers to over the Confluent API.
//!
//! Only the registry's own "not found" means that a schema is unknown. Any other answer is a fault
//! of the infrastructure, which must never send a record to the dead letters.

use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;

use super::builtin::BuiltIn;
use super::outside::{Outside, Remote};
use super::references::{Gathering, TOO_LARGE};
use super::{Answer, Call, RegistryError};
use crate::format::state::registry::Document;
use crate::schema::{Registered, SchemaId, Source};

/// Subject, version and schema not found.
const NOT_FOUND_CODES: [u32; 3] = [40401, 40402, 40403];

#[derive(Deserialize)]
struct Served {
    /// Newer registries say where they found an id, which tells its context.
    subject: Option<String>,
    #[serde(flatten)]
    document: Document,
}

/// Why there is no schema to compile.
enum Miss {
    Unknown,
    Unusable(&'static str),
    Fault(RegistryError),
}

impl From<RegistryError> for Miss {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::TooLarge => Self::Unusable(TOO_LARGE),
            error => Self::Fault(error),
        }
    }
}

pub enum Client {
    Outside(Outside),
    BuiltIn(BuiltIn),
}

impl Client {
    /// For an outside registry. By itself this needs no Kafka.
    pub fn new(remote: impl Into<Remote>) -> Result<Self, RegistryError> {
        Outside::new(remote.into()).map(Self::Outside)
    }

    pub(super) async fn call(&self, call: &Call) -> Result<Answer, RegistryError> {
        match self {
            Self::Outside(outside) => outside.call(call).await,
            Self::BuiltIn(built_in) => built_in.call(call).await,
        }
    }

    /// `None` if the registry says that it has no such schema, or lacks one of its references.
    /// `subject` tells a registry with contexts which of them the id is from.
    pub async fn schema(
        &self,
        id: SchemaId,
        subject: &str,
    ) -> Result<Option<Registered>, RegistryError> {
        compiled(self.source(id, subject).await).await
    }

    pub(super) async fn compile(
        &self,
        subject: &str,
        document: &Document,
        caller: Option<&HeaderMap>,
    ) -> Result<Option<Registered>, RegistryError> {
        compiled(self.gather(subject, document, caller).await).await
    }

    async fn source(&self, id: SchemaId, subject: &str) -> Result<Source, Miss> {
        let plain = match id {
            // Registries count in signed integers, and answer anything larger as a wrong URL.
            SchemaId::Id(id) if i32::try_from(id).is_err() => return Err(Miss::Unknown),
            SchemaId::Id(id) => Call::get(&["schemas", "ids", &id.to_string()]),
            SchemaId::Guid(_) => Call::get(&["schemas", "guids", &id.to_string()]),
        };
        let (root, subject) = match self.served(plain.clone().with("subject", subject)).await {
            // The subject is a guess, and a registry may take it for a filter.
            Err(Miss::Unknown) if matches!(self, Self::Outside(_)) => {
                (self.served(plain).await?, "")
            }
            found => (found?, subject),
        };
        let subject = root.subject.as_deref().unwrap_or(subject);
        self.gather(subject, &root.document, None).await
    }

    async fn gather(
        &self,
        subject: &str,
        root: &Document,
        caller: Option<&HeaderMap>,
    ) -> Result<Source, Miss> {
        let mut gathering = Gathering::new(subject, root).map_err(Miss::Unusable)?;
        while let Some(link) = gathering.wanted() {
            let version = link.version.to_string();
            let call = Call::get(&["subjects", &link.subject, "versions", &version]);
            let call = call.with("deleted", "true").on_behalf_of(caller);
            let document = self.served(call).await?.document;
            gathering.supply(link, &document).map_err(Miss::Unusable)?;
        }
        Ok(gathering.finish())
    }

    async fn served(&self, call: Call) -> Result<Served, Miss> {
        let answer = self.call(&call).await?;
        let is_denial = |code| NOT_FOUND_CODES.contains(&code);
        if answer.status == StatusCode::NOT_FOUND && answer.error_code().is_some_and(is_denial) {
            return Err(Miss::Unknown);
        }
        Ok(answer.read(&call)?)
    }
}

async fn compiled(source: Result<Source, Miss>) -> Result<Option<Registered>, RegistryError> {
    match source {
        Ok(source) => tokio::task::spawn_blocking(|| Some(Registered::compile(source)))
            .await
            .map_err(RegistryError::unreachable),
        Err(Miss::Unusable(cause)) => Ok(Some(Registered::unusable(cause))),
        Err(Miss::Unknown) => Ok(None),
        Err(Miss::Fault(error)) => Err(error),
    }
}
