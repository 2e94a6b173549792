//! Readiness and metrics, which need no token.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::Admin;
use super::problem::{Answer, Problem};
use crate::metrics::{Gauges, VerifiedTopic};
use crate::ops::changes::Changes;
use crate::state::differences;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn ready(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    match admin.sidecar.readiness() {
        Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

pub async fn metrics(State(admin): State<Arc<Admin>>) -> Answer<Response> {
    let mut gauges = Gauges {
        is_ready: admin.sidecar.readiness().is_ok(),
        ..Gauges::default()
    };
    if let Some(backend) = admin.backend() {
        let sidecars = backend.services.state.sidecars();
        let running = sidecars.running();
        (gauges.sidecars, gauges.sidecar_differences) =
            (running.len(), differences(&running).len());
        gauges.verified = (backend.services.state.verifications().topics())
            .filter_map(|(_, it)| Some(VerifiedTopic::new(it.current()?, it.proved_equal_ms())))
            .collect();
        gauges.waiting_since_ms = backend.services.strict_holds();
        for change in Changes::of(&backend.services).waiting() {
            let policy = backend.services.governing(&change.topic);
            if !policy.is_some_and(|it| it.keeps_records_back()) {
                continue;
            }
            let list = match change.is_adapting {
                true => &mut gauges.adapting_since_ms,
                false => &mut gauges.waiting_since_ms,
            };
            list.push((change.topic, change.since_ms));
        }
        gauges.waiting_letters = admin.sidecar.backlog.for_scrape(&backend.services);
        let undelivered = backend.services.state.undelivered_messages().into_iter();
        gauges.undelivered_since_ms = Vec::from_iter(undelivered.map(|(to, (_, ms))| (to, ms)));
    }
    let page = admin.sidecar.metrics.render(&admin.sidecar.budget, &gauges);
    let page = page.map_err(|error| Problem::of(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(header::CONTENT_TYPE, OPENMETRICS)], page).into_response())
}
