//! Registers the schema that adapted records are written under, in the subject where consumers look.
//!
//! Registering twice gives the same id, so nothing of this is stored: any sidecar asks again after a
//! start, whether or not it has ever met the old schema's id.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::{Registered, has_rules, in_context, split_context};
use super::contexts::{fit, plain_name};
use super::known::CacheKey;
use super::{Call, Registry, RegistryError};
use crate::format::state::registry::{Document, SubjectUsed};
use crate::gate::{Lookup, Pending, Registration, Side, WrittenSchema};
use crate::schema::{Fingerprint, Format, Schema, SchemaId};
use crate::text::printable;

const MAX_ENTRIES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// After this a registry that has refused a schema is asked again, as someone may have mended that.
const REFUSED_FOR: Duration = Duration::from_secs(5);

/// A schema's id, or the refusal and its time.
type Outcome = Result<u32, (Arc<str>, Instant)>;

/// By topic, schema, and whether the registry is overridden.
pub struct Registrations(Mutex<LruCache<(String, Fingerprint, bool), Outcome>>);

impl Default for Registrations {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_ENTRIES)))
    }
}

impl Registry {
    /// What is known without asking.
    pub fn registration(&self, topic: &str, schema: &Schema, overrides: bool) -> Registration {
        let key = (topic.to_owned(), schema.fingerprint(), overrides);
        let known = self.registrations.0.lock().get(&key).cloned();
        match known {
            Some(Ok(id)) => match self.cached(topic, SchemaId::Id(id), Side::Value, Instant::now())
            {
                Lookup::Found(served) => Registration::Done(id, served),
                _ => Registration::NotAsked,
            },
            Some(Err((why, at))) if at.elapsed() < REFUSED_FOR => Registration::Refused(why),
            _ => Registration::NotAsked,
        }
    }

    /// Never gives `NotAsked`. With `overrides`, the subject's compatibility level gives way.
    pub async fn register_written(
        &self,
        topic: &str,
        written: &WrittenSchema,
        overrides: bool,
    ) -> Result<Registration, RegistryError> {
        let subject = self.subject_of(topic, written).await?;
        let refused = |why: String| {
            let subject = printable(&subject, 300);
            Err(format!(
                "its schema cannot be registered under `{subject}`: {why}"
            ))
        };
        let registered = match self.register_under(&subject, written, overrides).await {
            Ok(Ok(id)) => Ok(id),
            Ok(Err(why)) => refused(why),
            Err(error) if error.is_refusal() => refused(error.to_string()),
            Err(error) => return Err(error),
        };
        let (outcome, registration) = match registered {
            Ok(id) => (
                Ok(id),
                Registration::Done(id, self.fetch_registered(topic, subject, id).await?),
            ),
            Err(why) => {
                let why: Arc<str> = why.into();
                (
                    Err((why.clone(), Instant::now())),
                    Registration::Refused(why),
                )
            }
        };
        let key = (topic.to_owned(), written.schema.fingerprint(), overrides);
        self.registrations.0.lock().put(key, outcome);
        Ok(registration)
    }

    /// The latest version of the subject that a change's schema waits to enter.
    pub async fn latest_beside(&self, change: &Pending) -> Result<Option<Schema>, RegistryError> {
        let Some(subject) = self.quarantined_from(&change.topic, change.fingerprint) else {
            return Ok(None);
        };
        let latest = Call::get(&["subjects", &subject, "versions", "latest"]);
        match self.find(&latest).await {
            Ok(Some(Registered { id })) => self.schema(SchemaId::Id(id), &subject, None).await,
            Err(error) if !error.is_refusal() => Err(error),
            _ => Ok(None),
        }
    }

    fn quarantined_from(&self, topic: &str, schema: Fingerprint) -> Option<String> {
        let quarantines = self.state.quarantines();
        let mut of_schema = quarantines.of(topic, Side::Value, schema);
        of_schema.next().map(|it| it.subject.clone())
    }

    /// The subject that the producer's own schema is under, or waits to enter.
    async fn subject_of(
        &self,
        topic: &str,
        written: &WrittenSchema,
    ) -> Result<String, RegistryError> {
        let quarantined = self.quarantined_from(topic, written.source);
        let SchemaId::Id(id) = written.source_id else {
            return Ok(quarantined.unwrap_or_else(|| format!("{topic}-value")));
        };
        let mut subjects = Vec::from_iter(quarantined);
        subjects.extend(
            self.state
                .subjects()
                .of(id)
                .iter()
                .map(|it| it.subject.clone()),
        );
        if subjects.is_empty() {
            let call = Call::get(&["schemas", "ids", &id.to_string(), "subjects"]);
            subjects = self.find(&call).await?.unwrap_or_default();
        }
        let fitting = subjects.iter().filter(|it| !it.ends_with("-key"));
        let best = fitting
            .filter_map(|it| Some((fit(it, topic)?, it)))
            .min_by_key(|it| it.0);
        let real = |it: &str| in_context(split_context(it).0, plain_name(it));
        Ok(best.map_or_else(|| format!("{topic}-value"), |(_, it)| real(it)))
    }

    /// The inner error says why the schema is not to be had there.
    async fn register_under(
        &self,
        subject: &str,
        written: &WrittenSchema,
        overrides: bool,
    ) -> Result<Result<u32, String>, RegistryError> {
        let latest = Call::get(&["subjects", subject, "versions", "latest"]);
        let source = Call::schema(written.source_id);
        let mut neighbours: Vec<Document> = Vec::new();
        for call in [latest, source.in_context_of(subject)] {
            neighbours.extend(self.find(&call).await?);
        }
        if neighbours
            .iter()
            .any(|it| it.rule_set.as_ref().is_some_and(has_rules))
        {
            return Ok(Err("it has rules, which only a serializer can apply".into()));
        }
        let definition = written.schema.definition();
        let links = || neighbours.iter().flat_map(Document::links);
        let link = |name: &str| links().find(|it| it.name == name).cloned();
        let references: Vec<_> = (definition.references.iter())
            .filter_map(|it| link(&it.name))
            .collect();
        let document = Document {
            schema: definition.text.clone(),
            schema_type: match definition.format {
                Format::JsonSchema => Some("JSON".into()),
                Format::Protobuf => Some("PROTOBUF".into()),
                _ => None,
            },
            references: Some(references).filter(|it| !it.is_empty()),
            ..Document::default()
        };
        let call = Call::new(Method::POST, &["subjects", subject, "versions"]).sending(&document);
        let answer = match overrides || self.has_default_level(subject) {
            true => self.force(subject, &call).await?,
            false => self.call(&call).await?,
        };
        if answer.is_incompatible() && !overrides {
            let said = printable(&answer.message(), 300);
            let said = said.trim_end_matches('.');
            return Ok(Err(format!(
                "{said}. With override-registry = true it would be"
            )));
        }
        answer.read(&call).map(|Registered { id }| Ok(id))
    }

    /// Fetches what was just registered, as the gate and every other sidecar will find it.
    async fn fetch_registered(
        &self,
        topic: &str,
        subject: String,
        id: u32,
    ) -> Result<Arc<Schema>, RegistryError> {
        let served = self.schema(SchemaId::Id(id), &subject, None).await?;
        let served = served.ok_or(RegistryError::Lagging(id))?;
        let topic = topic.to_owned();
        if !self.is_built_in() {
            let topic = Some(topic.clone());
            self.note_subject(&SubjectUsed { subject, id, topic })
                .await?;
        }
        let (side, id) = (Side::Value, SchemaId::Id(id));
        Ok(self.keep(CacheKey { topic, side, id }, served))
    }
}
