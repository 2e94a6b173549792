//! The admin port: probes and metrics, the API under `/v1`, and the console that uses it.
//!
//! Only `/v1` holds data, and all of it passes `access`. Whatever it changes is a record in the
//! state topic, so any sidecar's admin serves for all. Only dry runs' jobs are each one's own.

mod access;
mod audit;
mod changes;
mod console;
mod corrections;
mod dead_letters;
mod dry_run;
pub mod etag;
mod governance;
mod job_view;
mod jobs;
mod policies;
mod probes;
mod problem;
mod replays;
mod routes;
mod selection;
mod sidecars;
mod topics;
mod traffic;
mod verifications;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use wildmatch::WildMatch;

pub use self::access::{Token, Tokens};
use self::jobs::Jobs;
use self::problem::{Answer, Problem};
use crate::services::Services;
use crate::sidecar::{Count, Running};

/// Requests that read a whole topic, each with a Kafka client of its own.
const SCANS_AT_ONCE: usize = 2;
const SCAN_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Admin {
    address: SocketAddr,
    tokens: watch::Receiver<Tokens>,
    sidecar: Arc<Running>,
    backend: OnceLock<Arc<Backend>>,
}

impl Admin {
    pub fn new(
        address: SocketAddr,
        tokens: watch::Receiver<Tokens>,
        sidecar: Arc<Running>,
    ) -> Arc<Self> {
        Arc::new(Self {
            address,
            tokens,
            sidecar,
            backend: OnceLock::new(),
        })
    }

    /// `None` until the state topic has been read.
    fn backend(&self) -> Option<&Arc<Backend>> {
        let services = self.sidecar.services()?;
        Some(self.backend.get_or_init(|| {
            Arc::new(Backend {
                services: services.clone(),
                sidecar: self.sidecar.clone(),
                jobs: Jobs::default(),
                scans: Semaphore::new(SCANS_AT_ONCE),
            })
        }))
    }
}

/// What the API works with.
struct Backend {
    services: Arc<Services>,
    sidecar: Arc<Running>,
    jobs: Jobs,
    scans: Semaphore,
}

impl Backend {
    /// Reads the state topic to its end, and puts the policies that it has in force.
    async fn catch_up(&self) -> Answer<()> {
        self.services.state.refresh().await?;
        self.services.policies.update(None);
        Ok(())
    }

    /// The last count of the waiting dead letters, and why the one after it failed.
    async fn backlog(&self) -> (Arc<Count>, Option<String>) {
        self.sidecar.backlog.for_api(&self.services).await
    }

    /// Counts now, since the last count is known to be wrong.
    async fn recount(&self) {
        // `backlog` tells of a failure.
        let _ = self.sidecar.backlog.recount(&self.services).await;
    }

    /// Runs a read of a topic in its turn, and for a limited time.
    async fn scan<T, E: Into<Problem>>(
        &self,
        read: impl Future<Output = Result<T, E>>,
    ) -> Answer<T> {
        let in_turn = async {
            let _turn = self.scans.acquire().await;
            read.await.map_err(E::into)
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
        admin.backend().cloned().map(Self).ok_or_else(|| {
            let reason = admin.sidecar.readiness().err().unwrap_or_default();
            let detail = format!("the sidecar is not ready: {reason}");
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
        })
    }
}

fn page_size(limit: Option<usize>) -> Answer<usize> {
    match limit.unwrap_or(100) {
        limit @ 1..=1000 => Ok(limit),
        _ => Err(Problem::invalid("`limit` must be between 1 and 1000")),
    }
}

fn topic_pattern(text: &str) -> Answer<WildMatch> {
    match text.len() {
        1..=249 => Ok(WildMatch::new(text)),
        _ => Err(Problem::invalid("`topic` must be 1 to 249 characters")),
    }
}
