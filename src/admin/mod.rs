//! The admin port: probes and metrics, the API under `/v1`, and the console that uses it.
//!
//! Only `/v1` holds data, and all of it passes `access`. Whatever it changes is a record in the
//! state topic, so any sidecar's admin serves for all. Counts and replay jobs are each one's own.

mod access;
mod audit;
mod backlog;
mod changes;
mod columns;
mod console;
mod dead_letters;
mod dry_run;
mod policies;
mod problem;
mod replays;
mod routes;
mod topics;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use utoipa::ToSchema;

pub use self::access::{Token, Tokens};
use self::backlog::Backlog;
use self::problem::{Answer, Problem};
use self::replays::Jobs;
use crate::budget::Budget;
use crate::metrics::Metrics;
use crate::policy::Policy;
use crate::proxy::Proxy;
use crate::replay;
use crate::state::{Rulebook, State};

/// Requests that read a whole topic, each with a Kafka client of its own.
const SCANS_AT_ONCE: usize = 2;
const SCAN_TIMEOUT: Duration = Duration::from_secs(120);

/// `Err` holds the reason why the sidecar is not ready.
pub type Readiness = Result<(), String>;

pub struct Admin {
    pub address: SocketAddr,
    pub tokens: Tokens,
    pub readiness: watch::Receiver<Readiness>,
    pub metrics: Arc<Metrics>,
    pub budget: Arc<Budget>,
    /// Set once the state topic has been read.
    pub backend: OnceLock<Arc<Backend>>,
}

/// What the API works with.
pub struct Backend {
    proxy: Arc<Proxy>,
    rulebook: Arc<Rulebook>,
    dead_letter_topic: String,
    state_topic: String,
    backlog: Backlog,
    jobs: Jobs,
    scans: Semaphore,
}

impl Backend {
    pub fn new(
        proxy: Arc<Proxy>,
        rulebook: Arc<Rulebook>,
        dead_letter_topic: &str,
        state_topic: &str,
    ) -> Arc<Self> {
        Arc::new(Self {
            proxy,
            rulebook,
            dead_letter_topic: dead_letter_topic.to_owned(),
            state_topic: state_topic.to_owned(),
            backlog: Backlog::default(),
            jobs: Jobs::default(),
            scans: Semaphore::new(SCANS_AT_ONCE),
        })
    }

    fn state(&self) -> &State {
        &self.proxy.state
    }

    fn governing(&self, topic: &str) -> Option<Arc<Policy>> {
        self.rulebook.in_force.read().governing(topic)
    }

    async fn pipeline(&self) -> Answer<replay::Pipeline<'_>> {
        let proxy = &*self.proxy;
        let parts = replay::Parts {
            cluster: &proxy.cluster,
            state: &proxy.state,
            gate: &proxy.gate,
            policies: &proxy.policies,
            registry: &proxy.registry,
            store: proxy.store.as_ref(),
            responses: &proxy.budget.responses,
            dead_letter_topic: &self.dead_letter_topic,
            state_topic: &self.state_topic,
        };
        Ok(replay::Pipeline::connect(parts).await?)
    }

    /// Runs a read of a topic in its turn, and for a limited time.
    async fn scan<T>(&self, read: impl Future<Output = Answer<T>>) -> Answer<T> {
        let in_turn = async {
            let _turn = self.scans.acquire().await;
            read.await
        };
        timeout(SCAN_TIMEOUT, in_turn).await.unwrap_or_else(|_| {
            let detail = "reading from Kafka took more than two minutes";
            Err(Problem::new(StatusCode::GATEWAY_TIMEOUT, detail))
        })
    }
}

/// Extracts the backend, or says why there is none yet.
struct Ready(Arc<Backend>);

impl FromRequestParts<Arc<Admin>> for Ready {
    type Rejection = Problem;

    async fn from_request_parts(_: &mut Parts, admin: &Arc<Admin>) -> Answer<Self> {
        admin.backend.get().cloned().map(Self).ok_or_else(|| {
            let reason = admin.readiness.borrow().clone().err().unwrap_or_default();
            let detail = format!("the sidecar is not ready: {reason}");
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
        })
    }
}

/// RFC 3339, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, format = DateTime)]
struct Time(i64);

impl Time {
    /// The end of the year 9999, past which RFC 3339 has no form.
    const LAST_MS: i64 = 253_402_300_799_000;

    fn now() -> Self {
        Self(crate::metrics::now_ms())
    }
}

impl Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let time = UNIX_EPOCH + Duration::from_millis(self.0.clamp(0, Self::LAST_MS) as u64);
        serializer.collect_str(&humantime::format_rfc3339_millis(time))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = humantime::parse_rfc3339_weak(&String::deserialize(deserializer)?).ok();
        let since = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        since.map(|it| Self(it.as_millis() as i64)).ok_or_else(|| {
            serde::de::Error::custom("expected a time in UTC, such as 2026-01-31T09:00:00Z")
        })
    }
}

fn page_size(limit: Option<usize>) -> Answer<usize> {
    match limit.unwrap_or(100) {
        limit @ 1..=1000 => Ok(limit),
        _ => Err(Problem::invalid("`limit` must be between 1 and 1000")),
    }
}
