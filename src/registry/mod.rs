//! The schema registry, an outside one or the built-in one, behind the Confluent API.
//!
//! The same id means different schemas in two registries, so the state topic remembers which kind
//! gave out its ids, and the other kind answers nothing.

mod adapted;
mod api;
mod builtin;
mod cache;
mod client;
mod contexts;
mod force;
mod import;
mod known;
mod outside;
mod references;
pub mod server;
#[cfg(test)]
pub mod tests;

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;

use self::adapted::Registrations;
pub use self::api::{Answer, Call, Failure, MAX_BODY_BYTES, split_context};
use self::builtin::BuiltIn;
#[cfg(any(test, feature = "internals"))]
pub use self::builtin::route;
use self::cache::Cache;
pub use self::client::Client;
use self::contexts::Clues;
pub use self::outside::Remote;
use crate::format::state::registry::{Document, Edit};
use crate::schema::{Registered, SchemaId};
use crate::state::catalog::Catalog;
use crate::state::{State, StateError};

const DEFAULT_CACHE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("the schema registry cannot be reached: {0}")]
    Unreachable(String),
    #[error("the schema registry answered {status} to {call}: {detail}")]
    Answered {
        status: StatusCode,
        call: String,
        detail: String,
    },
    #[error("the schema registry's answer is larger than 8 MiB")]
    TooLarge,
    #[error("the schema registry gave out id {0}, but does not serve it yet")]
    Lagging(u32),
    #[error("the registry needs the state topic, but {0}")]
    State(String),
    #[error(
        "the state topic belongs to an outside schema registry, whose ids the built-in one would \
         give to other schemas; pass --registry, or start afresh with another --state-topic"
    )]
    NeedsOutside,
    #[error(
        "the state topic holds ids of the built-in schema registry, which mean other schemas in an \
         outside one; leave --registry out, move them with `headgate state import --move-schemas`, \
         or start afresh with another --state-topic"
    )]
    NeedsBuiltIn,
}

impl RegistryError {
    fn unreachable(cause: impl Into<anyhow::Error>) -> Self {
        Self::Unreachable(format!("{:#}", cause.into()))
    }

    /// Whether the registry denied a call for good, as it does one with too few rights.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Answered { status, .. } if api::is_refusal(*status))
    }
}

impl From<StateError> for RegistryError {
    fn from(error: StateError) -> Self {
        Self::State(error.to_string())
    }
}

pub struct Registry {
    client: Client,
    state: Arc<State>,
    cache: Cache,
    registrations: Registrations,
}

impl Registry {
    /// That registry, or else the built-in one.
    pub fn new(remote: Option<Remote>, state: Arc<State>) -> Result<Self, RegistryError> {
        Ok(Self {
            client: match remote {
                Some(remote) => Client::new(remote)?,
                None => Client::BuiltIn(BuiltIn::new(state.clone())),
            },
            state,
            cache: Cache::new(DEFAULT_CACHE_BYTES),
            registrations: Registrations::default(),
        })
    }

    pub fn caching(self, max_bytes: usize) -> Self {
        let cache = Cache::new(max_bytes);
        Self { cache, ..self }
    }

    pub fn is_built_in(&self) -> bool {
        matches!(self.client, Client::BuiltIn(_))
    }

    /// Fails if the state topic holds ids of the other kind of registry.
    pub fn check_kind(&self) -> Result<(), RegistryError> {
        check_kind(&self.state.catalog(), self.is_built_in())
    }

    /// Records, once, that ids of an outside registry are in use.
    pub async fn note_use(&self) -> Result<(), RegistryError> {
        loop {
            let record = {
                let catalog = self.state.catalog();
                check_kind(&catalog, self.is_built_in())?;
                if self.is_built_in() || catalog.is_outside {
                    return Ok(());
                }
                catalog.record_of(Edit::Outside)
            };
            self.state.append_with_timeout(&record).await?;
        }
    }

    /// Whether this is the built-in registry, and nobody has set a level for `subject` or for all.
    fn has_default_level(&self, subject: &str) -> bool {
        let levels = &self.state.catalog().levels;
        let is_set = |key| levels.contains_key(&key);
        self.is_built_in() && !is_set(Some(subject.to_owned())) && !is_set(None)
    }

    /// An error means that there is no answer; the registry's own errors are answers.
    pub async fn call(&self, call: &Call) -> Result<Answer, RegistryError> {
        self.check_kind()?;
        self.client.call(call).await
    }

    /// As [`Client::schema`], and notes that this registry's ids are in use.
    async fn schema(
        &self,
        id: SchemaId,
        subject: &str,
        clues: Option<&Clues<'_>>,
    ) -> Result<Option<Registered>, RegistryError> {
        self.check_kind()?;
        let schema = self.client.schema_by(id, subject, clues).await?;
        if schema.is_some() {
            self.note_use().await?;
        }
        Ok(schema)
    }

    /// Compiles a schema that is at hand, fetching its references for `caller`. `None` if one of
    /// them is missing.
    pub async fn compile(
        &self,
        subject: &str,
        document: &Document,
        caller: Option<&HeaderMap>,
    ) -> Result<Option<Registered>, RegistryError> {
        self.check_kind()?;
        self.client.compile(subject, document, caller).await
    }

    /// As [`Client::find`].
    pub async fn find<T: DeserializeOwned>(&self, call: &Call) -> Result<Option<T>, RegistryError> {
        self.check_kind()?;
        self.client.find(call).await
    }
}

fn check_kind(catalog: &Catalog, is_built_in: bool) -> Result<(), RegistryError> {
    match is_built_in {
        true if catalog.is_outside => Err(RegistryError::NeedsOutside),
        false if catalog.last_id > 0 => Err(RegistryError::NeedsBuiltIn),
        _ => Ok(()),
    }
}
