//! The registry port. It passes the Confluent API on to the registry, and sees to it that a
//! refused schema gets its producer an id instead of the 409 that would kill a Connect task.
//!
//! Whatever is down or busy, the answer is 503. Confluent's converters have Connect retry that, but
//! never a 429 or a 502, and a 500 only in their later releases.

mod register;
mod seed;
pub mod subject;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::{self, Query, Request};
use axum::http::{Method, Uri, header};
use axum::response::{IntoResponse, Response};
use parking_lot::RwLock;
use percent_encoding::percent_decode_str;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::api::is_refusal;
use super::{Answer, Call, Failure, MAX_BODY_BYTES, Registry, RegistryError};
use crate::gate::Gate;
use crate::origin;
use crate::policy::Policies;
use crate::state::State;

/// Inside the 60 seconds that Java's client waits.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(50);
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// For all requests in progress. Each counts for at least `REQUEST_BYTES`, as its answer may.
const MEMORY_BYTES: usize = 16 << 20;
const REQUEST_BYTES: usize = 512 << 10;
const GATE_CACHE_BYTES: usize = 4 << 20;

pub struct RegistryServer {
    registry: Arc<Registry>,
    state: Arc<State>,
    policies: Arc<RwLock<Policies>>,
    gate: Gate,
    schema_files: Vec<(String, String)>,
    seeded: OnceCell<()>,
}

impl RegistryServer {
    /// `schema_files` are paths with their text, for the built-in registry.
    pub fn new(
        registry: Arc<Registry>,
        state: Arc<State>,
        policies: Arc<RwLock<Policies>>,
        schema_files: Vec<(String, String)>,
    ) -> Self {
        Self {
            registry,
            state,
            policies,
            gate: Gate::new(GATE_CACHE_BYTES),
            schema_files,
            seeded: OnceCell::new(),
        }
    }

    async fn answer(&self, call: &Call) -> Result<Answer, RegistryError> {
        if self.registry.is_built_in() {
            let seed = || seed::seed(self, &self.schema_files);
            self.seeded.get_or_try_init(seed).await?;
        }
        let named = call.with_context_in_subject();
        match (&call.method, &named.segments()[..]) {
            (&Method::POST, ["subjects", subject, "versions"]) => {
                let answer = self.register(call, subject).await?;
                self.note_id(call, subject, answer).await
            }
            (&Method::POST, ["subjects", subject]) => {
                let answer = self.registry.call(call).await?;
                self.note_id(call, subject, answer).await
            }
            (&Method::DELETE, ["subjects", subject, ..])
                if self.state.quarantines().holds(subject) =>
            {
                let message = "dead letters need this schema, so headgate keeps it until its change is approved";
                Ok(Failure::new(42205, message).into())
            }
            _ => self.registry.call(call).await,
        }
    }
}

/// Listens from the start, and serves once the state topic has been read.
pub struct RegistryPort {
    bound: SocketAddr,
    server: OnceLock<Arc<RegistryServer>>,
    memory: Arc<Semaphore>,
    tasks: TaskTracker,
}

impl RegistryPort {
    pub fn new(bound: SocketAddr, tasks: TaskTracker) -> Arc<Self> {
        Arc::new(Self {
            tasks,
            bound,
            server: OnceLock::new(),
            memory: Arc::new(Semaphore::new(MEMORY_BYTES)),
        })
    }

    pub fn open(&self, server: RegistryServer) {
        self.server.get_or_init(|| Arc::new(server));
    }

    pub fn router(self: Arc<Self>) -> Router {
        let serve = async |extract::State(port): extract::State<Arc<Self>>, request| {
            let answer = timeout(ANSWER_TIMEOUT, port.serve(request)).await;
            let answer = answer.unwrap_or_else(|_| Err(unavailable("the request took too long")));
            respond(answer.unwrap_or_else(Answer::from))
        };
        Router::new().fallback(serve).with_state(self)
    }

    async fn serve(&self, request: Request) -> Result<Answer, Failure> {
        let (head, body) = request.into_parts();
        origin::check(&head.headers, self.bound).map_err(|why| Failure::new(403, why))?;
        let server = self.server.get().cloned();
        let server =
            server.ok_or_else(|| unavailable("it has yet to read its state from Kafka"))?;
        let too_large = || Failure::new(413, "a request can have at most 8 MiB");
        let bytes = body.size_hint().upper().unwrap_or(MAX_BODY_BYTES as u64);
        if bytes > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let reserved = self
            .memory
            .clone()
            .acquire_many_owned(bytes.max(REQUEST_BYTES as u64) as u32)
            .await;
        let body = timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await;
        let body = body.map_err(|_| Failure::new(408, "the request's body did not arrive"))?;
        let call = call_to(head.method, &head.uri)?;
        let call = Call {
            caller: Some(head.headers),
            body: body.map_err(|_| too_large())?,
            ..call
        };
        // A client that hangs up must not cut short the putting back of a lifted level.
        let answering = self.tasks.spawn(async move {
            let _reserved = reserved;
            server.answer(&call).await.inspect_err(|error| {
                tracing::warn!(call = call.describe(), %error, "a registry call failed");
            })
        });
        answering.await.map_err(unavailable)?.map_err(unavailable)
    }
}

/// Whether `url` plainly leads to a port at `bound`, which would then pass calls on to itself.
pub fn is_at(url: &reqwest::Url, bound: SocketAddr) -> bool {
    let host = url.host_str().unwrap_or_default();
    let is_bound = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) if !bound.ip().is_unspecified() => address == bound.ip(),
        _ => origin::is_loopback(host) && (bound.ip().is_loopback() || bound.ip().is_unspecified()),
    };
    is_bound && url.port_or_known_default() == Some(bound.port())
}

fn unavailable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(503, format!("headgate cannot answer now: {cause}"))
}

fn bad_url() -> Failure {
    Failure::new(400, "a URL must be UTF-8, with no `.` or `..` in its path")
}

/// The call of a request line, with no caller or body yet.
pub fn call_to(method: Method, uri: &Uri) -> Result<Call, Failure> {
    Ok(Call {
        path: path(uri)?,
        query: Query::try_from_uri(uri).map_err(|_| bad_url())?.0,
        ..Call::new(method, &[])
    })
}

/// Splits before decoding, since a subject can hold `%2F`.
fn path(uri: &Uri) -> Result<Vec<String>, Failure> {
    let segments = uri.path().split('/').filter(|it| !it.is_empty());
    let decode = |segment| match percent_decode_str(segment).decode_utf8() {
        Ok(text) if text != "." && text != ".." => Ok(text.into_owned()),
        _ => Err(bad_url()),
    };
    segments.map(decode).collect()
}

fn respond(answer: Answer) -> Response {
    let status = answer.status;
    let is_retried = [408, 503, 504].contains(&status.as_u16());
    if status.as_u16() < 400 || is_retried || is_refusal(status) {
        return (status, answer.headers, answer.body).into_response();
    }
    let said = answer.message();
    tracing::warn!(%status, said, "the registry is down or busy");
    let cause = format!("the registry answered {}: {said}", status.as_u16());
    let mut retriable = Answer::from(unavailable(cause));
    if let Some(wait) = answer.headers.get(header::RETRY_AFTER) {
        retriable.headers.insert(header::RETRY_AFTER, wait.clone());
    }
    respond(retriable)
}
