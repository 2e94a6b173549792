//! Copies the built-in registry's schemas to an outside one, under the same ids and versions.
//!
//! A Confluent registry takes a chosen id only for a subject in IMPORT mode. Nothing is written
//! until every id and version is known to be free or the same, so a second run finishes a first.

use std::collections::HashSet;

use axum::http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::api::Registered;
use super::{Call, Client, RegistryError, split_context};
use crate::format::state::registry::Document;
use crate::format::state::snapshot::{CatalogSnapshot, Version};
use crate::schema::SchemaId;
use crate::text::printable;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error("the registry has another schema under id {0}, so nothing was moved; use an empty one")]
    IdTaken(i32),
    #[error("the registry has other versions of `{0}`, so nothing was moved; use an empty one")]
    SubjectTaken(String),
    #[error("the registry has no IMPORT mode for this login, so it cannot keep the ids: {0}")]
    NoImportMode(RegistryError),
    #[error("the registry cannot keep the ids: it gave id {given} to the schema of id {wanted}")]
    OtherId { wanted: i32, given: u32 },
}

/// One version that is to be in the registry.
struct Wanted<'a> {
    subject: &'a str,
    version: Version,
    document: &'a Document,
}

impl<'a> Wanted<'a> {
    /// Each context counts its own ids.
    fn id_in_context(&self) -> (&'a str, i32) {
        (split_context(self.subject).0, self.version.id)
    }
}

impl Client {
    pub async fn import(&self, catalog: &CatalogSnapshot) -> Result<(), ImportError> {
        let (mut missing, mut same_ids) = (Vec::new(), HashSet::new());
        for (subject, versions) in &catalog.subjects {
            let mut wanted = Vec::from_iter(versions.iter().filter_map(|version| {
                Some(Wanted {
                    subject,
                    version: *version,
                    document: &catalog.schemas.get(&version.id)?.document,
                })
            }));
            let list = Call::get(&["subjects", subject, "versions"]).with("deleted", "true");
            let present: Option<Vec<i32>> = self.unless_missing(&list).await?;
            for number in present.into_iter().flatten() {
                let ours = wanted
                    .extract_if(.., |it| it.version.number == number)
                    .next();
                match ours {
                    Some(ours) if self.has(&ours).await? => same_ids.insert(ours.id_in_context()),
                    _ => return Err(ImportError::SubjectTaken(printable(subject, 300))),
                };
            }
            missing.extend(wanted);
        }
        for wanted in (missing.iter()).filter(|it| !same_ids.contains(&it.id_in_context())) {
            let id = wanted.version.id;
            let call = Call::schema(SchemaId::Id(id.cast_unsigned())).in_context_of(wanted.subject);
            if self.unless_missing::<Value>(&call).await?.is_some() {
                return Err(ImportError::IdTaken(id));
            }
        }
        // A schema has a higher id than those that it refers to.
        missing.sort_by_key(|it| (it.version.id, it.version.number));
        let mut outcome = self.register_all(&missing).await;
        for subject in catalog.subjects.keys() {
            outcome = outcome.and(self.end_import(subject).await.map_err(Into::into));
        }
        outcome?;
        Ok(self.copy_deletions_and_settings(catalog).await?)
    }

    /// A registry prints a schema anew, so only it can tell whether two texts are one schema.
    async fn has(&self, wanted: &Wanted<'_>) -> Result<bool, RegistryError> {
        let number = wanted.version.number.to_string();
        let by_number = Call::get(&["subjects", wanted.subject, "versions", &number]);
        let by_text =
            Call::new(Method::POST, &["subjects", wanted.subject]).sending(wanted.document);
        for call in [by_number, by_text] {
            let found = self.unless_missing(&call.with("deleted", "true")).await?;
            if found.is_none_or(|Registered { id }| u32::try_from(wanted.version.id) != Ok(id)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn register_all(&self, missing: &[Wanted<'_>]) -> Result<(), ImportError> {
        let mut importing = HashSet::new();
        for Wanted {
            subject,
            version,
            document,
        } in missing
        {
            if importing.insert(subject) {
                // With no `force`, it would delete the subject's soft-deleted versions for good.
                let mode = Call::new(Method::PUT, &["mode", subject]).with("force", "true");
                let set = self
                    .expect_success::<Value>(&mode.sending(&json!({"mode": "IMPORT"})))
                    .await;
                set.map_err(|error| match error.is_refusal() {
                    true => ImportError::NoImportMode(error),
                    false => error.into(),
                })?;
            }
            let mut body = json!(document);
            (body["id"], body["version"]) = (version.id.into(), version.number.into());
            let call = Call::new(Method::POST, &["subjects", subject, "versions"]);
            let Registered { id: given } = self.expect_success(&call.sending(&body)).await?;
            if u32::try_from(version.id) != Ok(given) {
                let wanted = version.id;
                return Err(ImportError::OtherId { wanted, given });
            }
        }
        Ok(())
    }

    async fn end_import(&self, subject: &str) -> Result<(), RegistryError> {
        let mode: Option<Value> = self.unless_missing(&Call::get(&["mode", subject])).await?;
        if mode.is_some_and(|it| it["mode"] == "IMPORT") {
            let end = Call::new(Method::DELETE, &["mode", subject]);
            self.unless_missing::<Value>(&end).await?;
        }
        Ok(())
    }

    /// Settings of the whole built-in registry go to each subject, since the other may have more.
    async fn copy_deletions_and_settings(
        &self,
        catalog: &CatalogSnapshot,
    ) -> Result<(), RegistryError> {
        let all = catalog.subjects.iter();
        let all = all.flat_map(|(subject, versions)| versions.iter().map(move |it| (subject, it)));
        let mut deleted = Vec::from_iter(all.filter(|(_, it)| it.is_deleted));
        // A version cannot be deleted before those that refer to it.
        deleted.sort_by_key(|(_, it)| std::cmp::Reverse(it.id));
        for (subject, version) in deleted {
            let path = ["subjects", subject, "versions", &version.number.to_string()];
            self.unless_missing::<Value>(&Call::new(Method::DELETE, &path))
                .await?;
        }
        for subject in catalog.subjects.keys() {
            let level = in_force(&catalog.levels, subject).map(|it| json!({"compatibility": it}));
            let mode = in_force(&catalog.modes, subject).map(|it| json!({"mode": it}));
            for (path, body) in [("config", level), ("mode", mode)] {
                if let Some(body) = body {
                    self.expect_success::<Value>(
                        &Call::new(Method::PUT, &[path, subject]).sending(&body),
                    )
                    .await?;
                }
            }
        }
        Ok(())
    }

    async fn expect_success<T: DeserializeOwned>(&self, call: &Call) -> Result<T, RegistryError> {
        self.call(call).await?.read(call)
    }

    async fn unless_missing<T: DeserializeOwned>(
        &self,
        call: &Call,
    ) -> Result<Option<T>, RegistryError> {
        match self.expect_success(call).await {
            Err(RegistryError::Answered {
                status: StatusCode::NOT_FOUND,
                ..
            }) => Ok(None),
            answer => answer.map(Some),
        }
    }
}

fn in_force<T: Copy>(settings: &[(Option<String>, T)], subject: &str) -> Option<T> {
    let of = |key| settings.iter().find(|(it, _)| it.as_deref() == key);
    of(Some(subject)).or(of(None)).map(|(_, it)| *it)
}
