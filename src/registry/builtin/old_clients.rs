//! Fits an answer to Confluent's Java clients before 6.1.2, which fail on a field that they do not
//! know.
//!
//! They send no version, so a call counts as theirs when it has Java's own `User-Agent` and nothing
//! that only a later release sends.

use axum::http::header::USER_AGENT;
use serde_json::Value;

use crate::registry::{Answer, Call};

/// Sent from 7.9.5, 8.0.3 and 8.1.1 on.
const ACCEPTS_UNKNOWN: &str = "confluent-accept-unknown-properties";
/// With a registration or a look-up from 7.0.1 on, and with most calls for an id from 7.0.0 on.
const LATER_PARAMETERS: [&str; 2] = ["normalize", "subject"];

const OF_A_REGISTRATION: &[&str] = &["id"];
const OF_AN_ID: &[&str] = &["schema", "schemaType", "references"];
const OF_A_VERSION: &[&str] = &[
    "subject",
    "version",
    "id",
    "schema",
    "schemaType",
    "references",
];

pub fn answer(call: &Call, mut body: Value) -> Answer {
    let known = match (call.method.as_str(), &call.segments()[..]) {
        _ if !may_be_old(call) => return Answer::ok(&body),
        ("POST", ["subjects", _, "versions"]) => OF_A_REGISTRATION,
        ("GET", ["schemas", "ids", _]) => OF_AN_ID,
        ("POST", ["subjects", _]) | ("GET", ["subjects", _, "versions", _] | ["schemas"]) => {
            OF_A_VERSION
        }
        _ => return Answer::ok(&body),
    };
    // Later clients ask for a version in the very same way, and may be after its metadata.
    let keeps_metadata = call.method == "GET" && known == OF_A_VERSION;
    let objects = match &mut body {
        Value::Array(all) => &mut all[..],
        one => std::slice::from_mut(one),
    };
    for object in objects.iter_mut().filter_map(Value::as_object_mut) {
        object
            .retain(|key, _| known.contains(&key.as_str()) || keeps_metadata && key == "metadata");
    }
    Answer::ok(&body)
}

fn may_be_old(call: &Call) -> bool {
    call.caller.as_ref().is_some_and(|headers| {
        (headers.get(USER_AGENT)).is_some_and(|it| it.as_bytes().starts_with(b"Java/"))
            && !headers.contains_key(ACCEPTS_UNKNOWN)
            && (LATER_PARAMETERS.iter()).all(|name| call.parameter(name).is_none())
    })
}
