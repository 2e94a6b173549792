//! The console's files, built into the binary. They hold no data, so they need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Only the console's own files run, and Trusted Types shut every way from a string to markup.
pub const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! file {
    ($name:literal, $media_type:expr) => {
        (
            concat!("/console/", $name),
            $media_type,
            include_str!(concat!("console/", $name)),
        )
    };
}

const FILES: &[(&str, &str, &str)] = &[
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("console/index.html"),
    ),
    file!("policies.css", STYLE),
    file!("style.css", STYLE),
    file!("tables.css", STYLE),
    file!("topics.css", STYLE),
    file!("icon.svg", "image/svg+xml"),
    file!("address.js", SCRIPT),
    file!("api.js", SCRIPT),
    file!("audit.js", SCRIPT),
    file!("change.js", SCRIPT),
    file!("consumers.js", SCRIPT),
    file!("correction.js", SCRIPT),
    file!("dialog.js", SCRIPT),
    file!("diff.js", SCRIPT),
    file!("dom.js", SCRIPT),
    file!("drafts.js", SCRIPT),
    file!("dry-run.js", SCRIPT),
    file!("filters.js", SCRIPT),
    file!("history.js", SCRIPT),
    file!("jobs.js", SCRIPT),
    file!("letter.js", SCRIPT),
    file!("letters.js", SCRIPT),
    file!("main.js", SCRIPT),
    file!("parts.js", SCRIPT),
    file!("plot.js", SCRIPT),
    file!("policies.js", SCRIPT),
    file!("policy.js", SCRIPT),
    file!("readings.js", SCRIPT),
    file!("resolve.js", SCRIPT),
    file!("session.js", SCRIPT),
    file!("sidecars.js", SCRIPT),
    file!("topic.js", SCRIPT),
    file!("topics.js", SCRIPT),
    file!("values.js", SCRIPT),
    file!("verification.js", SCRIPT),
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES
        .iter()
        .fold(Router::new(), |router, &(path, media_type, text)| {
            router.route(
                path,
                get(async move || ([(header::CONTENT_TYPE, media_type)], text)),
            )
        })
}
