//! The audit trail over HTTP.

use axum::Json;
use axum::extract::Query;
use serde::Deserialize;
use utoipa::IntoParams;

use super::problem::Answer;
use super::{Ready, page_size};
use crate::ops::audit::{Trail, trail};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Page {
    /// 1 to 1000; 100 by default.
    limit: Option<usize>,
    /// Only entries below this offset, which gives the next page.
    before: Option<i64>,
}

/// List what operators did, newest first
#[utoipa::path(get, path = "/audit", params(Page), responses((status = OK, body = Trail)))]
pub async fn audit_trail(Ready(backend): Ready, Query(page): Query<Page>) -> Answer<Json<Trail>> {
    let reading = trail(&backend.services, page_size(page.limit)?, page.before);
    backend.scan(reading).await.map(Json)
}
