//! Every path of the admin port. The OpenAPI document is made from the same list as the router.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde::Serialize;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};
use utoipa::{OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::access::{self, Caller, Role};
use super::problem::{self, Problem};
use super::{
    Admin, audit, changes, console, corrections, dead_letters, dry_run, governance, jobs, policies,
    probes, replays, sidecars, topics, verifications,
};
use crate::clock::Time;
use crate::tls::Listener;

/// Room for the largest schema.
const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(OpenApi)]
#[openapi(
    info(title = "headgate admin", description = "Policies, pending changes, dead letters and replay."),
    components(schemas(Problem)),
    security((), ("token" = [])),
)]
struct Document;

impl Admin {
    pub async fn serve(self: Arc<Self>, listener: Listener) -> std::io::Result<()> {
        let (api, document) = api();
        let document = Json(Arc::new(document));
        let router = api
            .route_layer(from_fn_with_state(self.clone(), access::admit))
            .route("/v1/openapi.json", get(async move || document.clone()))
            .merge(console::router())
            .fallback(async || Problem::not_found("there is no such path; see /v1/openapi.json"))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(map_response(problem::restate))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(probes::ready))
            .route("/metrics", get(probes::metrics))
            .layer(map_response(add_security_headers))
            .with_state(self);
        let service = router.into_make_service_with_connect_info::<SocketAddr>();
        axum::serve(listener, service).await
    }
}

fn api() -> (Router<Arc<Admin>>, openapi::OpenApi) {
    let v1 = OpenApiRouter::new()
        .routes(routes!(status))
        .routes(routes!(sidecars::list_sidecars))
        .routes(routes!(policies::list_policies))
        .routes(routes!(
            policies::get_policy,
            policies::put_policy,
            policies::delete_policy
        ))
        .routes(routes!(policies::policy_history))
        .routes(routes!(
            policies::roll_back_policy,
            policies::rollback::preview_rollback
        ))
        .routes(routes!(topics::list_topics))
        .routes(routes!(topics::get_topic))
        .routes(routes!(governance::topic_policy))
        .routes(routes!(topics::topic_consumers))
        .routes(routes!(verifications::forget_verification))
        .routes(routes!(dry_run::dry_run))
        .routes(routes!(changes::list_changes))
        .routes(routes!(changes::get_change))
        .routes(routes!(changes::preview_approval))
        .routes(routes!(changes::approve_change))
        .routes(routes!(changes::reject_change))
        .routes(routes!(dead_letters::list_dead_letters))
        .routes(routes!(dead_letters::group_dead_letters))
        .routes(routes!(dead_letters::get_dead_letter))
        .routes(routes!(corrections::correct_dead_letter))
        .routes(routes!(replays::start_replay))
        .routes(routes!(replays::start_release))
        .routes(routes!(replays::start_discard))
        .routes(routes!(jobs::list_jobs))
        .routes(routes!(jobs::get_job))
        .routes(routes!(jobs::cancel_job))
        .routes(routes!(audit::audit_trail));
    let all = OpenApiRouter::with_openapi(Document::openapi()).nest("/v1", v1);
    let (router, mut document) = all.split_for_parts();

    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    (document.components.get_or_insert_default()).add_security_scheme("token", bearer);
    let refusal = ResponseBuilder::new()
        .description("The request was refused, or failed")
        .content(
            problem::MEDIA_TYPE,
            Content::new(Some(Ref::from_schema_name("Problem"))),
        )
        .build();
    for path in document.paths.paths.values_mut() {
        let operations = [
            &mut path.get,
            &mut path.put,
            &mut path.post,
            &mut path.delete,
        ];
        for operation in operations.into_iter().flatten() {
            let responses = &mut operation.responses.responses;
            // OpenAPI 3.1 requires a description of each.
            for (status, response) in responses.iter_mut() {
                if let (Ok(status), RefOr::T(response)) = (status.parse::<StatusCode>(), response) {
                    response.description = status.to_string();
                }
            }
            responses.insert("default".into(), refusal.clone().into());
        }
    }
    (router, document)
}

/// Keeps a browser from running, framing or storing what it is given.
async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, console::SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    }
    response
}

#[derive(Serialize, ToSchema)]
struct Status {
    version: &'static str,
    /// What the request's token may do.
    role: Role,
    /// Who the caller is.
    caller: access::Identity,
    /// Why the sidecar is not ready; null when it is.
    not_ready: Option<String>,
    now: Time,
}

/// Say whether this sidecar is ready, and what the caller may do
#[utoipa::path(get, path = "/status", responses((status = OK, body = Status)))]
async fn status(
    State(admin): State<Arc<Admin>>,
    Extension(caller): Extension<Caller>,
) -> Json<Status> {
    Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        role: caller.role,
        caller: caller.identity,
        not_ready: admin.sidecar.readiness().err(),
        now: Time::now(),
    })
}
