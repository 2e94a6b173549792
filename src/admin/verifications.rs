//! What `verify` has recorded of a topic, over HTTP.

use axum::Extension;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::Ready;
use super::access::Caller;
use super::problem::{Answer, Problem};
use crate::clock::Time;
use crate::format::state::acts::{Act, Action};
use crate::format::state::verification::{Verification, VerifyOutcome};
use crate::ops::audit;
use crate::protocol::topic::check_name;
use crate::state::TopicVerifications;

/// One run of `headgate verify` on one topic.
#[derive(Serialize, ToSchema)]
pub struct VerifyResult {
    outcome: VerifyOutcome,
    /// Whether only a range of keys was compared.
    is_key_range: bool,
    started_at: Time,
    finished_at: Time,
    tables: Vec<String>,
    table_rows: u64,
    topic_rows: u64,
    /// Rows that the tables have and the topic lacks.
    missing: u64,
    /// Rows that the topic has and the tables lack.
    extra: u64,
    different: u64,
    /// Rows that kept changing while they were compared.
    unsettled: u64,
    /// Tables, columns and ranges that could not be compared.
    not_compared: u64,
    excluded_columns: u64,
    /// Null unless a replica was compared too.
    replica_differences: Option<u64>,
}

impl From<&Verification> for VerifyResult {
    fn from(it: &Verification) -> Self {
        Self {
            outcome: it.outcome,
            is_key_range: it.is_key_range,
            started_at: Time(it.started_ms),
            finished_at: Time(it.finished_ms),
            tables: it.tables.clone(),
            table_rows: it.table_rows,
            topic_rows: it.topic_rows,
            missing: it.missing,
            extra: it.extra,
            different: it.different,
            unsettled: it.unsettled,
            not_compared: it.not_compared,
            excluded_columns: it.excluded_columns,
            replica_differences: it.replica_differences,
        }
    }
}

/// All is null for a topic that was never verified.
#[derive(Default, Serialize, ToSchema)]
pub struct VerifyStatus {
    /// The last whole run, unless it found no difference and a later key range did.
    result: Option<VerifyResult>,
    /// When the last whole run that found the topic equal ended.
    proved_equal_at: Option<Time>,
    /// The last key range, if no whole run has followed it.
    key_range: Option<VerifyResult>,
}

impl From<&TopicVerifications> for VerifyStatus {
    fn from(results: &TopicVerifications) -> Self {
        Self {
            result: results.current().map(VerifyResult::from),
            proved_equal_at: results.proved_equal_ms().map(Time),
            key_range: results.last_key_range().map(VerifyResult::from),
        }
    }
}

/// Forget what `verify` has recorded of a topic
///
/// This ends the metrics and alerts of a topic that is no longer verified.
#[utoipa::path(delete, path = "/topics/{topic}/verification", responses((status = NO_CONTENT)))]
pub async fn forget_verification(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(topic): Path<String>,
) -> Answer<StatusCode> {
    check_name(&topic).map_err(Problem::invalid)?;
    if !backend.services.state.forget_verifications(&topic).await? {
        let detail = format!("`verify` has recorded nothing of `{topic}`");
        return Err(Problem::not_found(detail));
    }
    tracing::info!(topic, by = caller.name, "forgot the results of verify");
    let act = Act {
        topic: Some(topic),
        ..Act::new(Action::VerificationForgotten, &caller.name)
    };
    audit::record(&backend.services.state, act).await?;
    Ok(StatusCode::NO_CONTENT)
}
