//! Reads, lifts and puts back a subject's settings, in a way that suits every outside registry.
//!
//! Confluent's registry answers 404 for a subject with no settings of its own. Apicurio answers
//! NONE, or the default of its properties, and ignores a DELETE while the level is NONE. Before
//! 3.0.12 it takes a PUT of NONE for a DELETE. Old releases of both have no DELETE at all.

use axum::http::{Method, StatusCode};
use serde_json::{Value, json};

use crate::format::state::registry::{CompatibilityOverride, SubjectConfig};
use crate::registry::{Call, Registry, RegistryError};
use crate::text::printable;

/// The name under which a level is read.
pub const LEVEL: &str = "compatibilityLevel";
const LEVEL_AS_WRITTEN: &str = "compatibility";
const NONE: &str = "NONE";
/// Stands in for an inherited level that the registry does not show.
const STRICTEST: &str = "FULL_TRANSITIVE";
const SUBJECT_NOT_FOUND: u32 = 40401;

impl Registry {
    /// Empty if the subject has no settings of its own, as far as the registry lets that be seen.
    pub(super) async fn own_config(&self, subject: &str) -> Result<SubjectConfig, RegistryError> {
        let call = Call::get(&["config", subject]);
        let answer = self.call(&call).await?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(SubjectConfig::new());
        }
        let mut config: SubjectConfig = answer.read(&call)?;
        config.retain(|_, value| !value.is_null());
        // A subject's own level would be the one in force.
        if let Some(shown) = config.get(LEVEL)
            && let Some(in_force) = self.level(&in_force(subject)).await?
            && *shown != in_force
        {
            config.clear();
        }
        Ok(config)
    }

    /// The level of a subject that has none of its own and has refused a schema.
    pub(super) async fn inherited_level(
        &self,
        subject: &str,
    ) -> Result<Option<String>, RegistryError> {
        for call in [in_force(subject), Call::get(&["config"])] {
            if let Some(level) = self.level(&call).await?.filter(|it| it != NONE) {
                return Ok(Some(level));
            }
        }
        Ok(None)
    }

    async fn level(&self, call: &Call) -> Result<Option<String>, RegistryError> {
        let config: Value = self.find(call).await?.unwrap_or_default();
        Ok(config[LEVEL].as_str().map(str::to_owned))
    }

    /// False if the registry finds no level to lift.
    pub(super) async fn lift(&self, subject: &str) -> Result<bool, RegistryError> {
        let call = put(subject).sending(&json!({ LEVEL_AS_WRITTEN: NONE }));
        let answer = self.call(&call).await?;
        match answer.status {
            StatusCode::NOT_FOUND => Ok(false),
            status if status.is_success() => Ok(true),
            _ => Err(answer.unexpected(&call)),
        }
    }

    /// From its first request on, the subject has the level that it had before the override.
    pub(super) async fn put_back(
        &self,
        overridden: &CompatibilityOverride,
    ) -> Result<(), RegistryError> {
        let (subject, mut settings) = (&overridden.subject, overridden.config.clone());
        let own_level = own_level(overridden);
        let level = own_level.unwrap_or_else(|| inherited(overridden));
        settings.remove(LEVEL);
        let mut with_level = settings.clone();
        with_level.insert(LEVEL_AS_WRITTEN.into(), level.into());
        self.configure(put(subject).sending(&with_level)).await?;
        if own_level.is_some() {
            return Ok(());
        }
        // A PUT cannot take a level away, and a DELETE takes all other settings with it.
        let delete = Call::new(Method::DELETE, &["config", subject]);
        match self.configure(delete).await {
            Err(error) if error.is_refusal() => {
                let (subject, level) = (printable(subject, 300), printable(level, 40));
                tracing::warn!(subject, level, %error, "a subject keeps its inherited level as its own");
                Ok(())
            }
            Ok(()) if !settings.is_empty() => self.configure(put(subject).sending(&settings)).await,
            deleted => deleted,
        }
    }

    async fn configure(&self, call: Call) -> Result<(), RegistryError> {
        let answer = self.call(&call).await?;
        let is_gone = answer.status == StatusCode::NOT_FOUND
            && (call.method == Method::DELETE || answer.error_code() == Some(SUBJECT_NOT_FOUND));
        match answer.status.is_success() || is_gone {
            true => Ok(()),
            false => Err(answer.unexpected(&call)),
        }
    }
}

fn put(subject: &str) -> Call {
    Call::new(Method::PUT, &["config", subject])
}

fn in_force(subject: &str) -> Call {
    Call::get(&["config", subject]).with("defaultToGlobal", "true")
}

/// An earlier release journalled Apicurio's NONE as if it were the subject's own.
fn own_level(overridden: &CompatibilityOverride) -> Option<&str> {
    let level = overridden.config.get(LEVEL)?.as_str();
    level.filter(|it| *it != NONE)
}

fn inherited(overridden: &CompatibilityOverride) -> &str {
    overridden.inherited.as_deref().unwrap_or(STRICTEST)
}

pub fn is_lifted(config: &SubjectConfig) -> bool {
    config.get(LEVEL).is_some_and(|level| level == NONE)
}

/// Whether `current` is what an override, or half of its undoing, leaves. Any other settings are an
/// operator's, and stay.
pub fn is_disturbed(current: &SubjectConfig, overridden: &CompatibilityOverride) -> bool {
    match (current.get(LEVEL), own_level(overridden)) {
        (Some(level), _) if level == NONE => true,
        (Some(level), None) => level == inherited(overridden),
        (Some(_), Some(_)) => false,
        (None, Some(_)) => true,
        (None, None) => current.is_empty() && overridden.config.keys().any(|key| key != LEVEL),
    }
}
