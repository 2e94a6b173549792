//! Storing, deleting or restoring a policy, under the conditions of its request.
//!
//! An edit is checked against the state that it is written after, so two made at once on different
//! sidecars cannot both pass an `If-Match` or take one pattern.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Policy, Revision, Snapshot, Source, check_policy, no_policy, rollback, text_of};
use crate::admin::Backend;
use crate::admin::access::Caller;
use crate::admin::etag::names_etag;
use crate::admin::problem::{Answer, MEDIA_TYPE, Problem};
use crate::format::state::acts::{Act, Action};
use crate::ops::audit;
use crate::policy;

/// Each try that loses means that another edit won.
const MAX_TRIES: usize = 50;

/// The answer to an edit that another came before.
#[derive(Serialize, ToSchema)]
pub struct Conflict {
    #[serde(flatten)]
    problem: Problem,
    /// Null if there is no such policy any more.
    current: Option<Policy>,
    /// Its newest revision, which may be a deletion. Null for a file that was never stored.
    latest: Option<Revision>,
}

impl IntoResponse for Conflict {
    fn into_response(self) -> Response {
        let media_type = [(header::CONTENT_TYPE, MEDIA_TYPE)];
        (StatusCode::PRECONDITION_FAILED, media_type, Json(self)).into_response()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Edit<'a> {
    Put(&'a str),
    Restore(u64),
    Delete,
}

pub(super) async fn edit(
    backend: &Backend,
    caller: Caller,
    name: &str,
    headers: &HeaderMap,
    edit: Edit<'_>,
) -> Answer<Response> {
    backend.catch_up().await?;
    for _ in 0..MAX_TRIES {
        let snapshot = Snapshot::of(backend);
        let old = snapshot.find(name);
        let etag = old.as_ref().map(|it| &*it.etag);
        let is_previewed = match edit {
            Edit::Restore(to) => {
                rollback::is_as_shown(backend, &snapshot, (name, to), headers).await?
            }
            _ => false,
        };
        if let Some(detail) = failed_condition(headers, etag, edit)?.filter(|_| !is_previewed) {
            let conflict = Conflict {
                problem: Problem::new(StatusCode::PRECONDITION_FAILED, detail),
                current: old,
                latest: snapshot
                    .stored
                    .history(name)
                    .next()
                    .map(|it| Revision::of(it)),
            };
            return Ok(conflict.into_response());
        }
        let (text, restores) = match edit {
            Edit::Put(text) => (Some(text), None),
            Edit::Restore(revision) => (Some(text_of(&snapshot, name, revision)?), Some(revision)),
            Edit::Delete => (None, None),
        };
        match (text, old.as_ref().map(|it| it.source)) {
            (Some(text), _) => check_policy(backend, &snapshot, name, text)?,
            (None, Some(Source::Stored)) => {}
            (None, Some(_)) => {
                let detail = format!("`{name}` is a file; remove it from the --policies folder");
                return Err(Problem::new(StatusCode::CONFLICT, detail));
            }
            (None, None) => return Err(no_policy(name)),
        }
        // No revision has the file's text, which the audit trail shows this one against.
        if let Some(file) = old.as_ref().filter(|it| it.source == Source::File) {
            let act = Act {
                policy: Some(name.to_owned()),
                before: Some(file.text.clone()),
                ..Act::new(Action::PolicyStored, &caller.name)
            };
            audit::record(&backend.services.state, act).await?;
        }
        let revision = policy::Revision {
            revision: snapshot.stored.next_revision(),
            name: name.to_owned(),
            text: text.map(str::to_owned),
            by: caller.name.clone(),
            restores,
            at_ms: 0,
        };
        if !backend.services.state.edit_policy(&revision).await? {
            continue;
        }
        backend.services.policies.update(None);
        tracing::info!(
            policy = name,
            revision = revision.revision,
            by = caller.name,
            "a policy was edited"
        );
        return Ok(match (text.and(Snapshot::of(backend).find(name)), old) {
            (Some(new), Some(_)) => new.into_response(),
            (Some(new), None) => (StatusCode::CREATED, new).into_response(),
            (None, _) => StatusCode::NO_CONTENT.into_response(),
        });
    }
    let detail = "other edits of policies keep coming first; try again";
    Err(Problem::new(StatusCode::CONFLICT, detail))
}

/// Why the request's conditions do not hold for the policy with the ETag `old`, if they do not.
fn failed_condition(
    headers: &HeaderMap,
    old: Option<&str>,
    edit: Edit<'_>,
) -> Answer<Option<&'static str>> {
    let failed = |detail| Ok(Some(detail));
    match (
        names_etag(headers, header::IF_MATCH, old),
        names_etag(headers, header::IF_NONE_MATCH, old),
    ) {
        (Some(false), _) if matches!(edit, Edit::Restore(_)) => failed(
            "the policy, or what this rollback affects, has changed since it was read; read it again",
        ),
        (Some(false), _) => {
            failed("the policy was changed or deleted since it was read; read it again")
        }
        (_, Some(true)) => failed("a policy of this name exists already"),
        (None, _) if old.is_some() && matches!(edit, Edit::Put(_)) => Err(Problem::new(
            StatusCode::PRECONDITION_REQUIRED,
            "the policy exists; to replace it, send its ETag in If-Match, or `If-Match: *`",
        )),
        _ => Ok(None),
    }
}
