//! The sidecars that share this one's state topic, and how they differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::problem::{Answer, Problem};
use super::{Admin, Ready};
use crate::clock::Time;
use crate::format::state::sidecar::{Files, SidecarRecord};
use crate::services::Services;
use crate::state::differences;

#[derive(Serialize, ToSchema)]
pub struct SidecarList {
    /// The one whose files or settings are newest comes first.
    sidecars: Vec<Sidecar>,
    /// Empty if they agree.
    differences: Vec<SidecarDifference>,
}

#[derive(Serialize, ToSchema)]
struct Sidecar {
    /// A sidecar that is started again has another.
    id: String,
    /// Its host, and the port that clients bootstrap from.
    name: String,
    /// Whether it is the one that answers.
    is_self: bool,
    /// When it last wrote to the state topic about itself, by its own clock.
    last_heard: Time,
    /// Null if its record needs a newer headgate.
    settings: Option<SidecarSettings>,
}

#[derive(Serialize, ToSchema)]
struct SidecarSettings {
    version: String,
    dead_letter_topic: String,
    /// With no login; null for the built-in one.
    registry: Option<String>,
    has_store: bool,
    max_message_bytes: Option<usize>,
    chunk_bytes: usize,
    /// Each file's digest, by name.
    policy_files: BTreeMap<String, String>,
    schema_files: BTreeMap<String, String>,
}

#[derive(Serialize, ToSchema)]
struct SidecarDifference {
    /// A flag, or a file.
    subject: String,
    /// Each value, with the names of the sidecars that have it.
    values: BTreeMap<String, Vec<String>>,
}

impl SidecarSettings {
    fn of(record: &SidecarRecord) -> Self {
        let digests = |files: &Files| {
            let digests = files
                .iter()
                .map(|(name, it)| (name.clone(), it.digest.clone()));
            digests.collect()
        };
        Self {
            version: record.release.clone(),
            dead_letter_topic: record.dead_letter_topic.clone(),
            registry: record.registry.as_ref().map(|it| it.url.clone()),
            has_store: record.has_store,
            max_message_bytes: record.max_message_bytes,
            chunk_bytes: record.chunk_bytes,
            policy_files: digests(&record.policies),
            schema_files: digests(&record.schemas),
        }
    }
}

/// Refuses a job that writes by verdicts, which would depend on the sidecar that was asked.
pub async fn check_agreement(services: &Services) -> Answer<()> {
    let found = || differences(&services.state.sidecars().running());
    if !found().is_empty() {
        // One of them may have been killed, and then it has no say.
        services.state.check_sidecars().await?;
    }
    let Some(first) = found().into_iter().next() else {
        return Ok(());
    };
    let detail = format!(
        "the sidecars disagree, so nothing was written: {first}. Give them the same files and \
         settings, or use the command line with {}",
        first.setting.flag()
    );
    Err(Problem::new(StatusCode::CONFLICT, detail))
}

/// List the running sidecars, and the files and settings in which they differ
#[utoipa::path(get, path = "/sidecars", responses((status = OK, body = SidecarList)))]
pub async fn list_sidecars(
    State(admin): State<Arc<Admin>>,
    Ready(backend): Ready,
) -> Json<SidecarList> {
    let known = backend.services.state.sidecars();
    let running = known.running();
    let sidecars = running.iter().map(|it| Sidecar {
        id: it.id.to_string(),
        name: it.name(),
        is_self: it.id == admin.sidecar.id,
        last_heard: Time(it.heard_at_ms),
        settings: it.record.as_deref().map(SidecarSettings::of),
    });
    let differences = differences(&running).into_iter();
    Json(SidecarList {
        sidecars: sidecars.collect(),
        differences: Vec::from_iter(differences.map(|it| SidecarDifference {
            subject: it.subject,
            values: it.values,
        })),
    })
}
