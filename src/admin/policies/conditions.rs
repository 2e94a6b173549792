//! ETags, and the headers that make a request depend on one.

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::Edit;
use crate::admin::problem::{Answer, Problem};

/// Stands for all that a preview has shown.
pub fn etag_of(shown: &impl Serialize) -> String {
    let hash = Sha256::digest(serde_json::to_vec(shown).unwrap_or_default());
    format!("\"shown-{}\"", hex::encode(&hash[..12]))
}

/// Whether a conditional header names this ETag, or `None` if there is no such header.
pub fn names(headers: &HeaderMap, condition: HeaderName, etag: Option<&str>) -> Option<bool> {
    let lists = headers.get_all(condition);
    lists.iter().next()?;
    let mut tags = lists
        .iter()
        .flat_map(|list| list.to_str().unwrap_or_default().split(','));
    // A proxy that compresses makes a tag weak, and a shell strips its quotes.
    let bare = |tag: &str| {
        tag.trim()
            .trim_start_matches("W/")
            .trim_matches('"')
            .to_owned()
    };
    Some(etag.is_some_and(|it| tags.any(|tag| tag.trim() == "*" || bare(tag) == bare(it))))
}

/// Why the request's conditions do not hold for the policy with the ETag `old`, if they do not.
pub(super) fn failed_condition(
    headers: &HeaderMap,
    old: Option<&str>,
    edit: Edit<'_>,
) -> Answer<Option<&'static str>> {
    let failed = |detail| Ok(Some(detail));
    match (
        names(headers, header::IF_MATCH, old),
        names(headers, header::IF_NONE_MATCH, old),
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
