//! Registers a schema that its subject's compatibility level refuses.
//!
//! Outside registries have no call for that, so the level is lifted to NONE for a moment. Each lift
//! is journalled first, and any sidecar puts back a level that a crash has left lifted.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::http::{Method, StatusCode};
use serde_json::json;

use super::{Answer, Call, Client, Registry, RegistryError, outside};
use crate::state::{Lift, SubjectConfig};

/// The name under which a level is read. It is written as `compatibility`.
const LEVEL: &str = "compatibilityLevel";
/// Someone else's repair can put the level back just before the registration.
const ATTEMPTS: usize = 5;
/// By now whoever began a lift has given up, so that nothing can lift the level after a repair.
const ABANDONED_AFTER: Duration = outside::TIMEOUT.saturating_mul(12);

impl Registry {
    /// Makes the call `registration` for `subject`, whatever its level. Levels are read and set
    /// with headgate's own credentials.
    pub async fn force(&self, subject: &str, registration: &Call) -> Result<Answer, RegistryError> {
        self.check_kind()?;
        if let Client::BuiltIn(built_in) = &self.client {
            return built_in.force(subject, registration).await;
        }
        for lift in self
            .state
            .lifts()
            .open
            .iter()
            .filter(|it| it.subject == subject)
        {
            self.restore(lift).await?;
        }
        let mut answer = self.call(registration).await?;
        for _ in 0..ATTEMPTS {
            if !answer.is_incompatible() {
                break;
            }
            let lift = Lift::new(subject, self.lasting_config(subject).await?);
            self.state.settle(&lift.begin()).await?;
            let registered = async {
                let none = json!({"compatibility": "NONE"});
                self.configure(Call::new(Method::PUT, &["config", subject]).sending(&none))
                    .await?;
                self.call(registration).await
            };
            let registered = registered.await;
            self.restore(&lift).await?;
            // A request that got no answer may yet lift the level, so that is left to the repair.
            if registered
                .as_ref()
                .err()
                .is_none_or(RegistryError::is_refusal)
            {
                self.state.settle(&lift.end()).await?;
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
        for lift in self.state.lifts().open {
            let began = Duration::from_millis(lift.began_ms.try_into().unwrap_or_default());
            match self.restore(&lift).await {
                Ok(()) if now > began + ABANDONED_AFTER => {
                    self.state.settle(&lift.end()).await?;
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
            let before = self.state.lifts();
            let config = self.config(subject).await?;
            let mut lifts = before
                .open
                .into_iter()
                .filter(|lift| lift.subject == subject);
            if let Some(lift) = lifts.rfind(|lift| is_disturbed(&config, lift)) {
                return Ok(lift.config);
            }
            self.state.refresh().await?;
            if self.state.lifts().begun == before.begun {
                return Ok(config);
            }
        }
    }

    async fn restore(&self, lift: &Lift) -> Result<(), RegistryError> {
        let current = self.config(&lift.subject).await?;
        if !is_disturbed(&current, lift) {
            return Ok(());
        }
        let call = |method| Call::new(method, &["config", &lift.subject]);
        let mut settings = lift.config.clone();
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

/// Whether `current` is what a lift, or half of its undoing, leaves. Any other settings are an
/// operator's, and stay.
fn is_disturbed(current: &SubjectConfig, lift: &Lift) -> bool {
    let is_lifted = current.get(LEVEL).is_some_and(|level| level == "NONE");
    let is_half_undone = current.is_empty() && !lift.config.contains_key(LEVEL);
    *current != lift.config && (is_lifted || is_half_undone)
}
