//! The sidecars that share this one's state topic, how each fares, and how they differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::problem::{Answer, Problem};
use super::traffic::{Counts, Rates};
use super::{Admin, Ready};
use crate::clock::Time;
use crate::format::state::sidecar::{FileMistake, Files, SidecarRecord};
use crate::metrics::activity::Activity;
use crate::ops::notify::{UnknownDestination, unknown_destinations};
use crate::services::Services;
use crate::state::{KnownSidecar, differences};

#[derive(Serialize, ToSchema)]
pub struct SidecarList {
    /// The one whose files or settings are newest comes first, and those that count as stopped last.
    sidecars: Vec<Sidecar>,
    /// Empty if they agree.
    differences: Vec<SidecarDifference>,
    /// Of all sidecars together.
    counts: Counts,
    rates: Rates,
    waiting_messages: Vec<WaitingMessages>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
enum Health {
    Ready,
    NotReady,
    /// It is paused or killed, or cannot reach the state topic.
    NotAnswering,
    /// The sidecar that was asked cannot reach the state topic.
    Unknown,
}

/// The messages that a destination has yet to take.
#[derive(Serialize, ToSchema)]
struct WaitingMessages {
    destination: String,
    count: usize,
    since: Time,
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
    health: Health,
    /// The reason, if its health is `not-ready`.
    not_ready: Option<String>,
    /// Of all its topics, as it last reported them.
    counts: Counts,
    rates: Rates,
    /// How many topics its report had no room for.
    topics_left_out: usize,
    /// Why it refused its files as they are now. The earlier ones stay in force.
    policy_mistakes: Vec<FileMistake>,
    /// Those that a policy names, and that it cannot send to.
    unknown_destinations: Vec<UnknownDestination>,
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
    /// The names in its `--destinations`.
    destinations: Vec<String>,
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
            destinations: record.destinations.clone(),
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

/// List the running sidecars with their health and counts, and the files and settings in which they differ
///
/// It waits up to three seconds for a sidecar that has just gone silent.
#[utoipa::path(get, path = "/sidecars", responses((status = OK, body = SidecarList)))]
pub async fn list_sidecars(
    State(admin): State<Arc<Admin>>,
    Ready(backend): Ready,
) -> Json<SidecarList> {
    let (own, state) = (&admin.sidecar, &backend.services.state);
    let were_asked = state.hear_sidecars(own.id).await.is_ok();
    let health = |it: &KnownSidecar| {
        let not_ready = match it.id == own.id {
            true => own.readiness().err(),
            false if !were_asked => return (Health::Unknown, None),
            false if it.is_silent() => return (Health::NotAnswering, None),
            false => it.not_ready.clone(),
        };
        not_ready.map_or((Health::Ready, None), |why| (Health::NotReady, Some(why)))
    };
    let (known, now) = (state.sidecars(), Time::now());
    let (running, mut of_all) = (known.running(), Activity::default());
    let sidecars = Vec::from_iter(running.iter().copied().chain(known.lost()).map(|it| {
        let mut activity = Activity::default();
        for (_, of_topic) in own.activities_of(it.id, &known) {
            activity.merge(&of_topic);
        }
        of_all.merge(&activity);
        let (record, is_self) = (it.record.as_deref(), it.id == own.id);
        let (health, not_ready) = health(it);
        let unknown = |record: &SidecarRecord| {
            let policies = backend.services.policies.in_force.read();
            unknown_destinations(&policies, |name| record.destinations.contains(name))
        };
        Sidecar {
            id: it.id.to_string(),
            name: it.name(),
            is_self,
            last_heard: Time(it.heard_at_ms),
            settings: record.map(SidecarSettings::of),
            health,
            not_ready,
            counts: Counts::from(&activity),
            rates: Rates::of(&activity, now),
            topics_left_out: (known.traffic(it.id).filter(|_| !is_self))
                .map_or(0, |it| it.left_out),
            policy_mistakes: match is_self {
                true => own.file_mistakes.borrow().clone(),
                false => record.map(|it| it.mistakes.clone()).unwrap_or_default(),
            },
            unknown_destinations: record.map(unknown).unwrap_or_default(),
        }
    }));
    let undelivered = state.undelivered_messages().into_iter();
    let waiting_messages = undelivered.map(|(destination, (count, since_ms))| WaitingMessages {
        destination,
        count,
        since: Time(since_ms),
    });
    let differences = differences(&running).into_iter();
    Json(SidecarList {
        sidecars,
        counts: Counts::from(&of_all),
        rates: Rates::of(&of_all, now),
        waiting_messages: waiting_messages.collect(),
        differences: Vec::from_iter(differences.map(|it| SidecarDifference {
            subject: it.subject,
            values: it.values,
        })),
    })
}
