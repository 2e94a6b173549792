//! Dry runs over HTTP.

use axum::Json;
use axum::extract::Path;

use super::problem::{Answer, Problem};
use super::{Ready, policies};
use crate::ops::dry_run::{DryRun, Report};
use crate::protocol::topic::check_name;

/// Try a policy, a schema or both on a topic's recent events
#[utoipa::path(post, path = "/topics/{topic}/dry-run", responses((status = OK, body = Report)))]
pub async fn dry_run(
    Ready(backend): Ready,
    Path(topic): Path<String>,
    Json(request): Json<DryRun>,
) -> Answer<Json<Report>> {
    check_name(&topic).map_err(Problem::invalid)?;
    match request.proposed_policy() {
        Some((name, text)) if request.name.is_some() => {
            policies::check_as_if_saved(&backend, name, text).await?
        }
        // With no name, it may be an edit of the very policy that holds its patterns.
        Some((name, text)) => policies::check_text(name, text)?,
        None => {}
    }
    backend
        .scan(request.run(&backend.services, &topic))
        .await
        .map(Json)
}
