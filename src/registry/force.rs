//! Registers a schema that its subject's compatibility level refuses.
//!
//! Outside registries have no call for that, so the level is set to NONE for a moment. Each
//! override is journalled first, and any sidecar puts back a level that a crash has left lifted.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::http::{Method, StatusCode};
use serde_json::json;
use uuid::Uuid;

use super::{Answer, Call, Client, Registry, RegistryError, outside};
use crate::format::state::registry::{CompatibilityOverride, SubjectConfig};

/// The name under which a level is read. It is written as `compatibility`.
const LEVEL: &str = "compatibilityLevel";
/// Someone else's repair can put the level back just before the registration.
const ATTEMPTS: usize = 5;
/// By now whoever began an override has given up, so that nothing can lift the level after a
/// repair.
const ABANDONED_AFTER: Duration = outside::TIMEOUT.saturating_mul(12);

impl Registry {
    /// Makes the call `registration` for `subject`, whatever its level. Levels are read and set
    /// with headgate's own credentials.
    pub async fn force(&self, subject: &str, registration: &Call) -> Result<Answer, RegistryError> {
        self.check_kind()?;
        if let Client::BuiltIn(built_in) = &self.client {
            return built_in.force(subject, registration).await;
        }
        for overridden in self
            .state
            .overrides()
            .open
            .iter()
            .filter(|it| it.subject == subject)
        {
            self.restore(overridden).await?;
        }
        let mut answer = self.call(registration).await?;
        for _ in 0..ATTEMPTS {
            if !answer.is_incompatible() {
                break;
            }
            let overridden = CompatibilityOverride::new(
                Uuid::new_v4(),
                subject,
                self.lasting_config(subject).await?,
            );
            self.state.append_with_timeout(&overridden.begin()).await?;
            let registered = async {
                let none = json!({"compatibility": "NONE"});
                self.configure(Call::new(Method::PUT, &["config", subject]).sending(&none))
                    .await?;
                self.call(registration).await
            };
            let registered = registered.await;
            self.restore(&overridden).await?;
            // A request that got no answer may yet lift the level, so that is left to the repair.
            if registered
                .as_ref()
                .err()
                .is_none_or(RegistryError::is_refusal)
            {
                self.state.append_with_timeout(&overridden.end()).await?;
            }
            answer = registered?;
        }
        Ok(answer)
    }

    /// Puts back every level that is journalled as lifted.
    pub async fn repair(&self) -> Result<(), RegistryError> {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let mut outcome = Ok(());
        for overridden in self.state.overrides().open {
            let began = Duration::from_millis(overridden.began_ms.try_into().unwrap_or_default());
            match self.restore(&overridden).await {
                Ok(()) if now > began + ABANDONED_AFTER => {
                    self.state.append_with_timeout(&overridden.end()).await?;
                }
                restored => outcome = outcome.and(restored),
            }
        }
        outcome
    }

    /// A subject's own settings, as they are when nobody has lifted its level.
    async fn lasting_config(&self, subject: &str) -> Result<SubjectConfig, RegistryError> {
        loop {
            self.state.refresh().await?;
            let before = self.state.overrides();
            let config = self.config(subject).await?;
            let mut overrides = before
                .open
                .into_iter()
                .filter(|overridden| overridden.subject == subject);
            if let Some(overridden) =
                overrides.rfind(|overridden| is_disturbed(&config, overridden))
            {
                return Ok(overridden.config);
            }
            self.state.refresh().await?;
            if self.state.overrides().begun == before.begun {
                return Ok(config);
            }
        }
    }

    async fn restore(&self, overridden: &CompatibilityOverride) -> Result<(), RegistryError> {
        let current = self.config(&overridden.subject).await?;
        if !is_disturbed(&current, overridden) {
            return Ok(());
        }
        let call = |method| Call::new(method, &["config", &overridden.subject]);
        let mut settings = overridden.config.clone();
        if let Some(level) = settings.remove(LEVEL) {
            settings.insert("compatibility".into(), level);
        } else if !current.is_empty() {
            // A PUT cannot take a level away, and a DELETE takes all other settings with it.
            self.configure(call(Method::DELETE)).await?;
        }
        match settings.is_empty() {
            true => Ok(()),
            false => self.configure(call(Method::PUT).sending(&settings)).await,
        }
    }

    async fn config(&self, subject: &str) -> Result<SubjectConfig, RegistryError> {
        let call = Call::get(&["config", subject]);
        let answer = self.call(&call).await?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(SubjectConfig::new());
        }
        let mut config: SubjectConfig = answer.read(&call)?;
        config.retain(|_, value| !value.is_null());
        Ok(config)
    }

    async fn configure(&self, call: Call) -> Result<(), RegistryError> {
        let answer = self.call(&call).await?;
        let was_gone = call.method == Method::DELETE && answer.status == StatusCode::NOT_FOUND;
        match answer.status.is_success() || was_gone {
            true => Ok(()),
            false => Err(answer.unexpected(&call)),
        }
    }
}

/// Whether `current` is what an override, or half of its undoing, leaves. Any other settings are an
/// operator's, and stay.
fn is_disturbed(current: &SubjectConfig, overridden: &CompatibilityOverride) -> bool {
    let is_lifted = current.get(LEVEL).is_some_and(|level| level == "NONE");
    let is_half_undone = current.is_empty() && !overridden.config.contains_key(LEVEL);
    *current != overridden.config && (is_lifted || is_half_undone)
}
