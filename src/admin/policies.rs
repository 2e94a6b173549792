//! Policies over HTTP: files to read, and stored ones to create, replace, delete and roll back.

mod edit;
pub mod rollback;

use std::collections::BTreeSet;

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use self::edit::{Conflict, Edit, edit};
use self::rollback::Rollback;
use super::access::Caller;
use super::etag::names_etag;
use super::problem::{Answer, Mistake, Problem};
use super::{Backend, Ready};
use crate::clock::Time;
use crate::policy::{self, Policies, Stored};

const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_POLICIES: usize = 500;

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    Stored,
    File,
    BuiltIn,
}

#[derive(Serialize, ToSchema)]
pub struct Policy {
    name: String,
    source: Source,
    /// TOML, as in a policy file.
    text: String,
    /// The `ETag` header's value.
    etag: String,
    /// The patterns that it holds on this sidecar.
    patterns: Vec<String>,
    /// Whether it hides a file of the same name.
    replaces_file: bool,
    revision: Option<u64>,
    /// Older than `revision` if this sidecar cannot use that, for the reasons in `mistakes`.
    revision_in_force: Option<u64>,
    mistakes: Vec<Mistake>,
    changed_at: Option<Time>,
    changed_by: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct PolicyList {
    policies: Vec<Policy>,
}

#[derive(Serialize, ToSchema)]
pub struct Revision {
    revision: u64,
    /// Null for a deletion.
    text: Option<String>,
    at: Time,
    by: String,
    /// The revision that a rollback went back to.
    restores: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct History {
    revisions: Vec<Revision>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyText {
    text: String,
}

impl Revision {
    fn of(stored: &policy::Revision) -> Self {
        Self {
            revision: stored.revision,
            text: stored.text.clone(),
            at: Time(stored.at_ms),
            by: stored.by.clone(),
            restores: stored.restores,
        }
    }
}

/// The policies at one revision.
struct Snapshot {
    stored: Stored,
    policies: Policies,
}

impl Snapshot {
    fn of(backend: &Backend) -> Self {
        let (stored, live) = (
            backend.services.state.policies(),
            &backend.services.policies,
        );
        let policies = (live.in_force.read()).with_stored(&stored, live.has_store);
        Self { stored, policies }
    }

    fn find(&self, name: &str) -> Option<Policy> {
        let file = self.policies.files().find(|(other, _)| other == name);
        let stored = self.stored.current().get(name);
        let (source, text, etag) = match (stored, &file) {
            (Some(it), _) => (Source::Stored, it.text.as_deref()?, it.revision.to_string()),
            (None, Some((_, text))) => {
                let hash = hex::encode(&Sha256::digest(text)[..8]);
                (Source::File, *text, format!("file-{hash}"))
            }
            (None, None) => return None,
        };
        let held = self.policies.patterns().filter(|(_, it)| it.name == name);
        let held: BTreeSet<_> = held.map(|(pattern, _)| pattern.to_owned()).collect();
        let status = self.policies.statuses().get(name);
        Some(Policy {
            name: name.to_owned(),
            source,
            text: text.to_owned(),
            etag: format!("\"{etag}\""),
            patterns: held.into_iter().collect(),
            replaces_file: stored.is_some() && file.is_some(),
            revision: stored.map(|it| it.revision),
            revision_in_force: status.and_then(|it| it.in_force),
            mistakes: status.map_or(Vec::new(), |it| Mistake::list(&it.mistakes)),
            changed_at: stored.map(|it| Time(it.at_ms)),
            changed_by: stored.map(|it| it.by.clone()),
        })
    }
}

fn no_policy(name: &str) -> Problem {
    Problem::not_found(format!("there is no policy `{name}`"))
}

impl IntoResponse for Policy {
    fn into_response(self) -> Response {
        ([(header::ETAG, self.etag.clone())], Json(self)).into_response()
    }
}

/// List the stored policies and this sidecar's files
#[utoipa::path(get, path = "/policies", responses((status = OK, body = PolicyList)))]
pub async fn list_policies(Ready(backend): Ready) -> Json<PolicyList> {
    let snapshot = Snapshot::of(&backend);
    let files = snapshot.policies.files().map(|(name, _)| name);
    let names: BTreeSet<_> = files
        .chain(snapshot.stored.current().keys().cloned())
        .collect();
    let policies = names
        .iter()
        .filter_map(|name| snapshot.find(name))
        .collect();
    Json(PolicyList { policies })
}

/// Read a policy
#[utoipa::path(get, path = "/policies/{name}", responses((status = OK, body = Policy, headers(("ETag" = String)))))]
pub async fn get_policy(
    Ready(backend): Ready,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Answer<Response> {
    let policy = Snapshot::of(&backend).find(&name);
    let policy = policy.ok_or_else(|| no_policy(&name))?;
    Ok(
        match names_etag(&headers, header::IF_NONE_MATCH, Some(&policy.etag)) {
            Some(true) => (StatusCode::NOT_MODIFIED, [(header::ETAG, policy.etag)]).into_response(),
            _ => policy.into_response(),
        },
    )
}

/// Create or replace a policy
///
/// Replacing one, a file's too, needs `If-Match`. A policy with a mistake is refused whole.
#[utoipa::path(
    put, path = "/policies/{name}",
    params(("If-Match" = Option<String>, Header), ("If-None-Match" = Option<String>, Header)),
    request_body(content((PolicyText = "application/json"), (String = "application/toml"))),
    responses(
        (status = OK, body = Policy, headers(("ETag" = String))),
        (status = CREATED, body = Policy, headers(("ETag" = String))),
        (status = PRECONDITION_FAILED, body = Conflict, content_type = "application/problem+json"),
    ),
)]
pub async fn put_policy(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: String,
) -> Answer<Response> {
    let media_type = headers.get(header::CONTENT_TYPE).map(|it| it.as_bytes());
    let text = match media_type.is_some_and(|it| it.starts_with(b"application/json")) {
        true => {
            Json::<PolicyText>::from_bytes(body.as_bytes())
                .map_err(|refusal| Problem::new(refusal.status(), refusal.body_text()))?
                .0
                .text
        }
        false => body,
    };
    edit(&backend, caller, &name, &headers, Edit::Put(&text)).await
}

/// Delete a stored policy
///
/// A file of the same name then applies again. The history stays.
#[utoipa::path(delete, path = "/policies/{name}", params(("If-Match" = Option<String>, Header)), responses((status = NO_CONTENT)))]
pub async fn delete_policy(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Answer<Response> {
    edit(&backend, caller, &name, &headers, Edit::Delete).await
}

/// List a stored policy's revisions, newest first
#[utoipa::path(get, path = "/policies/{name}/history", responses((status = OK, body = History)))]
pub async fn policy_history(
    Ready(backend): Ready,
    Path(name): Path<String>,
) -> Answer<Json<History>> {
    let snapshot = Snapshot::of(&backend);
    let revisions = snapshot.stored.history(&name).map(|it| Revision::of(it));
    let revisions: Vec<_> = revisions.collect();
    if revisions.is_empty() && snapshot.find(&name).is_none() {
        return Err(no_policy(&name));
    }
    Ok(Json(History { revisions }))
}

/// Store an earlier revision's text as a new revision
///
/// `If-Match` takes the policy's ETag, or that of the rollback's preview.
#[utoipa::path(
    post, path = "/policies/{name}/rollback", params(("If-Match" = Option<String>, Header)),
    responses((status = OK, body = Policy), (status = CREATED, body = Policy)),
)]
pub async fn roll_back_policy(
    Ready(backend): Ready,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    headers: HeaderMap,
    Json(Rollback { revision }): Json<Rollback>,
) -> Answer<Response> {
    edit(&backend, caller, &name, &headers, Edit::Restore(revision)).await
}

fn text_of<'a>(snapshot: &'a Snapshot, name: &'a str, revision: u64) -> Answer<&'a str> {
    let found = snapshot
        .stored
        .history(name)
        .find(|it| it.revision == revision);
    found.and_then(|it| it.text.as_deref()).ok_or_else(|| {
        Problem::not_found(format!(
            "policy `{name}` has no revision {revision} with a text"
        ))
    })
}

/// Holds a policy's name and text to their limits.
pub fn check_text(name: &str, text: &str) -> Answer<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if !(1..=128).contains(&name.len()) || name.starts_with('.') || !name.chars().all(is_plain) {
        return Err(Problem::invalid(
            "a policy's name is up to 128 ASCII letters, digits, dots, dashes and underscores, and does not start with a dot",
        ));
    }
    if text.len() > MAX_TEXT_BYTES {
        let detail = "the policy is larger than the limit of 64 KiB";
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
    }
    Ok(())
}

/// Refuses what a `PUT` of this text would.
pub(super) async fn check_as_if_saved(backend: &Backend, name: &str, text: &str) -> Answer<()> {
    backend.catch_up().await?;
    check_policy(backend, &Snapshot::of(backend), name, text)
}

fn check_policy(backend: &Backend, snapshot: &Snapshot, name: &str, text: &str) -> Answer<()> {
    check_text(name, text)?;
    let stored = snapshot.stored.current();
    if stored.len() >= MAX_POLICIES && !stored.contains_key(name) {
        let detail = format!("the limit of {MAX_POLICIES} stored policies is reached; delete one");
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    Ok((snapshot.policies).check(name, text, backend.services.policies.has_store)?)
}
