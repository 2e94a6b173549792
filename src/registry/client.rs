//! Reads a schema and all that it refers to over the Confluent API.
//!
//! Only the registry's own "not found" means that a schema is unknown. Any other answer is a fault
//! of the infrastructure, which must never send a record to the dead letters.

use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::api::{split_context, topic_of};
use super::builtin::BuiltIn;
use super::contexts::Clues;
use super::outside::{Outside, Remote};
use super::references::{Gathering, TOO_LARGE};
use super::{Answer, Call, RegistryError};
use crate::format::state::registry::Document;
use crate::schema::{Definition, Registered, SchemaId};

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

    /// The body of a successful answer, or `None` if the registry refuses the call.
    pub(super) async fn find<T: DeserializeOwned>(
        &self,
        call: &Call,
    ) -> Result<Option<T>, RegistryError> {
        match self.call(call).await?.read(call) {
            Err(error) if error.is_refusal() => Ok(None),
            read => read.map(Some),
        }
    }

    /// `None` if the registry says that it has no such schema, or lacks one of its references.
    /// `subject` is the one that a stock deserializer would name, such as `orders-value`.
    pub async fn schema(
        &self,
        id: SchemaId,
        subject: &str,
    ) -> Result<Option<Registered>, RegistryError> {
        self.schema_by(id, subject, Some(&Clues::default())).await
    }

    /// `subject` tells a registry with contexts which of them the id is from. With `clues` it is
    /// only a guess, and the id's other subjects are looked at too.
    pub(super) async fn schema_by(
        &self,
        id: SchemaId,
        subject: &str,
        clues: Option<&Clues<'_>>,
    ) -> Result<Option<Registered>, RegistryError> {
        compiled(self.definition(id, subject, clues).await).await
    }

    pub(super) async fn compile(
        &self,
        subject: &str,
        document: &Document,
        caller: Option<&HeaderMap>,
    ) -> Result<Option<Registered>, RegistryError> {
        compiled(self.gather(subject, document, caller).await).await
    }

    async fn definition(
        &self,
        id: SchemaId,
        subject: &str,
        clues: Option<&Clues<'_>>,
    ) -> Result<Definition, Miss> {
        // Registries count in signed integers, and answer anything larger as a wrong URL.
        if matches!(id, SchemaId::Id(id) if i32::try_from(id).is_err()) {
            return Err(Miss::Unknown);
        }
        let mut found = self.by_id(id, subject).await;
        let is_in_doubt = match &found {
            Ok(served) => served.subject.as_deref().map(|it| split_context(it).1) != Some(subject),
            Err(miss) => !matches!(miss, Miss::Fault(_)),
        };
        let by_default = found.as_ref().ok().map(|it| &it.document);
        let mut subject = subject.to_owned();
        if let (Self::Outside(_), SchemaId::Id(number), Some(clues)) = (self, id, clues)
            && is_in_doubt
            && let Some(topic) = topic_of(&subject)
            && let Some(other) = self
                .subject_in_a_context(number, topic, by_default, clues)
                .await?
        {
            subject = other;
            found = self.by_id(id, &subject).await;
        }
        let root = found?;
        let subject = root.subject.as_deref().unwrap_or(&subject);
        self.gather(subject, &root.document, None).await
    }

    async fn by_id(&self, id: SchemaId, subject: &str) -> Result<Served, Miss> {
        let call = Call::schema(id);
        match self.served(call.clone().with("subject", subject)).await {
            // The id may be under another subject, and a registry may take this one for a filter.
            Err(Miss::Unknown) if matches!(self, Self::Outside(_)) => {
                self.served(call.in_context_of(subject)).await
            }
            found => found,
        }
    }

    async fn gather(
        &self,
        subject: &str,
        root: &Document,
        caller: Option<&HeaderMap>,
    ) -> Result<Definition, Miss> {
        let mut gathering = Gathering::new(subject, root).map_err(Miss::Unusable)?;
        while let Some(link) = gathering.wanted() {
            let version = link.version.to_string();
            let call = Call::get(&["subjects", &link.subject, "versions", &version]);
            let call = call.with("deleted", "true").on_behalf_of(caller);
            let document = self.served(call).await?.document;
            gathering.supply(link, &document).map_err(Miss::Unusable)?;
        }
        Ok(gathering.definition())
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

async fn compiled(found: Result<Definition, Miss>) -> Result<Option<Registered>, RegistryError> {
    match found {
        Ok(definition) => tokio::task::spawn_blocking(|| Some(Registered::new(definition)))
            .await
            .map_err(RegistryError::unreachable),
        Err(Miss::Unusable(cause)) => Ok(Some(Registered::unusable(cause))),
        Err(Miss::Unknown) => Ok(None),
        Err(Miss::Fault(error)) => Err(error),
    }
}
