//! Requests to the registry port, and the built-in registry behind it.

use bytes::Bytes;

use super::split;
use super::state::{check_snapshot, record};
use crate::registry::server::call_to;
use crate::registry::server::subject::{SubjectScope, quarantine_subject};
use crate::registry::{Call, route, split_context};
use crate::state::Fold;

/// Requests, each a line such as `POST /subjects/a/versions` and then a body. Every edit can be
/// read back, from its record and from a snapshot, and a registered schema is served under its id.
pub fn calls(input: &[u8]) -> bool {
    let (fold, mut is_any_answered) = (Fold::default(), false);
    for call in split(input).into_iter().take(16).filter_map(call_of) {
        check_subject(&call);
        let Ok(plan) = route(&fold.catalog.read(), &call) else {
            continue;
        };
        is_any_answered = true;
        if let Some(edit) = plan.edit {
            let written = fold.catalog.read().record_of(edit);
            let record = record(written.kind.as_bytes(), Some(&written.value));
            assert!(fold.apply(0, &record).unwrap());
        }
        if let ("POST", ["subjects", subject, "versions"]) =
            (call.method.as_str(), &call.segments()[..])
        {
            let number = plan.body["version"].to_string();
            let get = Call::get(&["subjects", subject, "versions", &number]);
            let served = route(&fold.catalog.read(), &get).unwrap().body;
            assert_eq!(
                [&served["id"], &served["guid"]],
                [&plan.body["id"], &plan.body["guid"]]
            );
        }
    }
    check_snapshot(&fold).unwrap();
    is_any_answered
}

fn call_of(request: &[u8]) -> Option<Call> {
    let mut halves = request.splitn(2, |byte| *byte == b'\n');
    let (method, uri) = str::from_utf8(halves.next()?).ok()?.split_once(' ')?;
    let call = call_to(method.parse().ok()?, &uri.parse().ok()?).ok()?;
    Some(Call {
        body: Bytes::copy_from_slice(halves.next().unwrap_or_default()),
        ..call.with_context_in_subject()
    })
}

/// A subject's topic is the start of its name, and its quarantine subject is in the same context.
fn check_subject(call: &Call) {
    if let ["subjects", subject, ..] = call.segments()[..]
        && let Ok(document) = serde_json::from_slice(&call.body)
        && let Some(scope) = SubjectScope::of(subject, &document)
    {
        let (context, name) = split_context(subject);
        assert!(scope.topic.is_none_or(|topic| name.starts_with(topic)));
        assert_eq!(
            split_context(&quarantine_subject(subject, &document)).0,
            context
        );
    }
}
