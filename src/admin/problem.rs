//! Errors as `application/problem+json` (RFC 9457), and the one place that gives each its status.

use axum::Json;
use axum::body::to_bytes;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::kafka::ClusterError;
use crate::ops::changes::ChangeError;
use crate::ops::dead_letters::DeadLetterError;
use crate::ops::dead_letters::export::CorrectionError;
use crate::ops::dry_run::DryRunError;
use crate::ops::replay::ReplayError;
use crate::policy::{self, PolicyErrors};
use crate::registry::RegistryError;
use crate::services::JudgeError;
use crate::state::StateError;
use crate::text::printable;

pub const MEDIA_TYPE: &str = "application/problem+json";
/// A policy of nothing but mistakes would otherwise get an answer many times its size.
const MAX_MISTAKES: usize = 100;

pub type Answer<T> = Result<T, Problem>;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Problem {
    status: u16,
    /// The status in words.
    title: &'static str,
    /// What is wrong, and the way out.
    pub detail: String,
    /// Only for a refused policy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    mistakes: Vec<Mistake>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Mistake {
    /// Counted from 1.
    line: usize,
    message: String,
}

impl Mistake {
    pub fn list(mistakes: &[policy::Mistake]) -> Vec<Self> {
        let shown = |mistake: &policy::Mistake| Self {
            line: mistake.line,
            message: mistake.message.clone(),
        };
        mistakes.iter().take(MAX_MISTAKES).map(shown).collect()
    }
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl AsRef<str>) -> Self {
        Self {
            status: status.as_u16(),
            title: status.canonical_reason().unwrap_or_default(),
            detail: printable(detail.as_ref(), 1000),
            mistakes: Vec::new(),
        }
    }

    pub fn invalid(detail: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn not_found(detail: impl AsRef<str>) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    /// Says the error with all of its causes.
    pub fn of(status: StatusCode, error: impl Into<anyhow::Error>) -> Self {
        Self::new(status, format!("{:#}", error.into()))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or_default();
        let mut response =
            (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer realm=\"headgate\"");
            (response.headers_mut()).insert(header::WWW_AUTHENTICATE, scheme);
        }
        response
    }
}

/// Restates axum's own refusals, such as of a body that is not JSON.
pub async fn restate(response: Response) -> Response {
    let (status, media_type) = (
        response.status(),
        response.headers().get(header::CONTENT_TYPE),
    );
    if status.as_u16() < 400 || media_type.is_some_and(|it| it == MEDIA_TYPE) {
        return response;
    }
    let said = to_bytes(response.into_body(), 4096)
        .await
        .unwrap_or_default();
    let said = String::from_utf8_lossy(&said);
    let detail = match status {
        StatusCode::PAYLOAD_TOO_LARGE => "the body is larger than the limit of 4 MiB",
        StatusCode::METHOD_NOT_ALLOWED => "this path takes other methods; see /v1/openapi.json",
        _ if said.is_empty() => "the request cannot be read; see /v1/openapi.json",
        _ => &said,
    };
    Problem::new(status, detail).into_response()
}

impl From<PolicyErrors> for Problem {
    fn from(errors: PolicyErrors) -> Self {
        let first = errors.mistakes().first();
        let first = first.map(|it| format!(": line {}: {}", it.line, it.message));
        let detail = format!("the policy is refused{}", first.unwrap_or_default());
        Self {
            mistakes: Mistake::list(errors.mistakes()),
            ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
        }
    }
}

impl From<ChangeError> for Problem {
    fn from(error: ChangeError) -> Self {
        let status = match &error {
            ChangeError::NotFound(id) => {
                return Self::not_found(format!("there is no pending change `{id}`"));
            }
            ChangeError::OtherTopic { .. } => StatusCode::BAD_REQUEST,
            ChangeError::AlreadyApproved { .. }
            | ChangeError::Allowed(_)
            | ChangeError::Releasing(_)
            | ChangeError::OutOfOrder { .. } => StatusCode::CONFLICT,
            ChangeError::Unregistered { .. } => StatusCode::BAD_GATEWAY,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::of(status, error)
    }
}

/// Faults of the infrastructure, which a later request may not meet.
macro_rules! unavailable {
    ($($error:ty),*) => {$(
        impl From<$error> for Problem {
            fn from(error: $error) -> Self {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
            }
        }
    )*};
}

unavailable!(StateError, ClusterError, RegistryError, JudgeError);

impl From<DeadLetterError> for Problem {
    fn from(error: DeadLetterError) -> Self {
        let status = match error {
            DeadLetterError::StaleBound => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

impl From<ReplayError> for Problem {
    fn from(error: ReplayError) -> Self {
        match error {
            ReplayError::DeadLetters(error) => error.into(),
            _ => Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        }
    }
}

impl From<CorrectionError> for Problem {
    fn from(error: CorrectionError) -> Self {
        match error {
            CorrectionError::Judge(error) => error.into(),
            _ => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                format!("the correction does not fit: {error}"),
            ),
        }
    }
}

impl From<DryRunError> for Problem {
    fn from(error: DryRunError) -> Self {
        let status = match error {
            DryRunError::Policy(errors) => return errors.into(),
            DryRunError::EventCount => StatusCode::BAD_REQUEST,
            DryRunError::PlainJson | DryRunError::Schema(_) => StatusCode::UNPROCESSABLE_ENTITY,
            DryRunError::NoTopic(_) => StatusCode::NOT_FOUND,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

impl From<rdkafka::error::KafkaError> for Problem {
    fn from(error: rdkafka::error::KafkaError) -> Self {
        ClusterError::from(error).into()
    }
}
