//! ETags, and the headers that make a request depend on one.

use axum::http::{HeaderMap, HeaderName};
use serde::Serialize;
use sha2::{Digest, Sha256};

/// Stands for all that a preview has shown.
pub fn etag_of(shown: &impl Serialize) -> String {
    let hash = Sha256::digest(serde_json::to_vec(shown).unwrap_or_default());
    format!("\"shown-{}\"", hex::encode(&hash[..12]))
}

/// Whether a conditional header names this ETag, or `None` if there is no such header.
pub fn names_etag(headers: &HeaderMap, condition: HeaderName, etag: Option<&str>) -> Option<bool> {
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
