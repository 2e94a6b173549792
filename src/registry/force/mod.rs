//! Registers a schema that its subject's compatibility level refuses.
//!
//! Outside registries have no call for that, so the level is set to NONE for a moment. Each
//! override is journalled first, and any sidecar puts back a level that a crash has left lifted.

mod config;
#[cfg(test)]
mod tests;

use std::time::Duration;

use axum::http::Method;
use uuid::Uuid;

use self::config::{LEVEL, is_disturbed, is_lifted};
use super::api::Registered;
use super::{Answer, Call, Client, Failure, Registry, RegistryError, outside};
use crate::clock::now_ms;
use crate::format::state::registry::{CompatibilityOverride, Document, Quarantine, SubjectConfig};

/// Someone else's repair can put the level back just before the registration.
const ATTEMPTS: usize = 5;
/// By now whoever began an override has given up, so that nothing can lift the level after a
/// repair.
const ABANDONED_AFTER: Duration = outside::TIMEOUT.saturating_mul(12);
const CANNOT_BE_LIFTED: &str = "the subject's level cannot be lifted. Apicurio before 3.0.12 \
    lifts no global rule, so give the artifact a COMPATIBILITY rule of NONE through its own API, \
    approve, and delete that rule";

impl Registry {
    /// Makes the call `registration` for `subject`, whatever its level. Levels are read and set
    /// with headgate's own credentials.
    pub async fn force(&self, subject: &str, registration: &Call) -> Result<Answer, RegistryError> {
        self.check_kind()?;
        if let Client::BuiltIn(built_in) = &self.client {
            return built_in.force(subject, registration).await;
        }
        let overrides = self.state.overrides();
        for overridden in overrides.open_on(subject) {
            self.put_back_if_lifted(overridden).await?;
        }
        let mut answer = self.call(registration).await?;
        for _ in 0..ATTEMPTS {
            if !answer.is_incompatible() {
                return Ok(answer);
            }
            match self.register_lifted(subject, registration).await? {
                Some(next) => answer = next,
                None => break,
            }
        }
        Ok(match answer.is_incompatible() {
            true => Failure::new(409, format!("{CANNOT_BE_LIFTED}. {}", answer.message())).into(),
            false => answer,
        })
    }

    /// Registers a quarantined schema under its real subject, and gives the id that it has there.
    pub async fn release(&self, quarantine: &Quarantine) -> Result<u32, RegistryError> {
        let fetch = Call::get(&["subjects", &quarantine.quarantine_subject, "versions", "1"]);
        let fetch = fetch.with("deleted", "true");
        let document: Document = self.call(&fetch).await?.read(&fetch)?;
        let subject = &quarantine.subject;
        let call = Call::new(Method::POST, &["subjects", subject, "versions"]).sending(&document);
        let Registered { id } = self.force(subject, &call).await?.read(&call)?;
        self.state
            .append_with_timeout(&quarantine.release())
            .await?;
        Ok(id)
    }

    /// `None` if the registry finds no level to lift.
    async fn register_lifted(
        &self,
        subject: &str,
        registration: &Call,
    ) -> Result<Option<Answer>, RegistryError> {
        let config = self.lasting_config(subject).await?;
        let inherited = match config.contains_key(LEVEL) {
            true => None,
            false => self.inherited_level(subject).await?,
        };
        let overridden = CompatibilityOverride::new(Uuid::new_v4(), subject, config, inherited);
        self.state.append_with_timeout(&overridden.begin()).await?;
        let registered = match self.lift(subject).await {
            Ok(true) => {
                let registered = self.call(registration).await;
                // With no look first, since a replica that lags would show the level as it was.
                self.put_back(&overridden).await?;
                registered.map(Some)
            }
            Ok(false) => Ok(None),
            Err(error) if error.is_refusal() => Err(error),
            // A request that got no answer may yet lift the level, so the override stays open.
            Err(error) => {
                self.put_back_if_lifted(&overridden).await?;
                return Err(error);
            }
        };
        self.state.append_with_timeout(&overridden.end()).await?;
        registered
    }

    /// Puts back every level that is journalled as lifted.
    pub async fn repair(&self) -> Result<(), RegistryError> {
        let mut outcome = Ok(());
        for (overridden, seen) in self.state.overrides().open {
            let is_abandoned = seen.elapsed() > ABANDONED_AFTER;
            match self.put_back_if_lifted(&overridden).await {
                Ok(()) if is_abandoned => {
                    self.state.append_with_timeout(&overridden.end()).await?;
                }
                restored => outcome = outcome.and(restored),
            }
        }
        outcome
    }

    async fn put_back_if_lifted(
        &self,
        overridden: &CompatibilityOverride,
    ) -> Result<(), RegistryError> {
        match is_disturbed(&self.own_config(&overridden.subject).await?, overridden) {
            true => self.put_back(overridden).await,
            false => Ok(()),
        }
    }

    /// The own settings of a subject that has just refused a schema, as they are when nobody has
    /// lifted its level.
    async fn lasting_config(&self, subject: &str) -> Result<SubjectConfig, RegistryError> {
        loop {
            self.state.refresh().await?;
            let before = self.state.overrides();
            let mut config = self.own_config(subject).await?;
            let just_ended = before.just_ended_on(subject, now_ms());
            let open = (before.open_on(subject)).rfind(|it| is_disturbed(&config, it));
            if let Some(overridden) = open.or(just_ended.filter(|_| is_lifted(&config))) {
                config = overridden.config.clone();
            } else {
                self.state.refresh().await?;
                if self.state.overrides().begun != before.begun {
                    continue;
                }
            }
            // NONE would have refused nothing. It is how Apicurio says that there is no level.
            if is_lifted(&config) {
                config.remove(LEVEL);
            }
            return Ok(config);
        }
    }
}
