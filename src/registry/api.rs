//! A call of the Confluent API and its answer, whichever registry serves it.

use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::RegistryError;
use crate::schema::SchemaId;
use crate::text::printable;

pub const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// Stands between a subject and a hash in the name of a quarantine subject.
pub const QUARANTINE_MARKER: &str = ".quarantine.";
/// For a call's body and for an answer's.
pub const MAX_BODY_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    /// Decoded segments, since a subject can hold a slash.
    pub path: Vec<String>,
    pub query: Vec<(String, String)>,
    /// The headers of whoever this is made for. With none, headgate's own credentials are sent.
    pub caller: Option<HeaderMap>,
    pub body: Bytes,
}

impl Call {
    /// For the schema that has this id or GUID.
    pub(super) fn schema(id: SchemaId) -> Self {
        let kind = match id {
            SchemaId::Id(_) => "ids",
            SchemaId::Guid(_) => "guids",
        };
        Self::get(&["schemas", kind, &id.to_string()])
    }

    pub fn new(method: Method, path: &[&str]) -> Self {
        Self {
            method,
            path: path.iter().map(|&segment| segment.to_owned()).collect(),
            query: Vec::new(),
            caller: None,
            body: Bytes::new(),
        }
    }

    pub fn get(path: &[&str]) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.query.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Asks about an id of the context that `subject` is in, whichever subject has it there.
    pub fn in_context_of(self, subject: &str) -> Self {
        match split_context(subject).0 {
            "" => self,
            context => self.with("subject", context),
        }
    }

    pub fn sending(mut self, body: &impl Serialize) -> Self {
        self.body = json(body);
        self
    }

    pub fn on_behalf_of(mut self, caller: Option<&HeaderMap>) -> Self {
        self.caller = caller.cloned();
        self
    }

    pub fn segments(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        let found = self.query.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| value.as_str())
    }

    /// Python's client writes `True`.
    pub fn flag(&self, name: &str) -> bool {
        self.parameter(name)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The same call with a leading `/contexts/{context}` moved into the subject that it names.
    pub fn with_context_in_subject(&self) -> Self {
        let mut call = self.clone();
        let [contexts, context, rest @ ..] = &self.segments()[..] else {
            return call;
        };
        if *contexts != "contexts" || rest.is_empty() {
            return call;
        }
        let at = match rest {
            ["subjects" | "config" | "mode", _, ..] => Some(1),
            ["compatibility", "subjects", _, ..] => Some(2),
            _ => None,
        };
        call.path.drain(..2);
        let name = context.trim_matches(':').trim_start_matches('.');
        if let Some(at) = at.filter(|_| !name.is_empty()) {
            call.path[at] = in_context(&format!(":.{name}:"), &call.path[at]);
        }
        call
    }

    /// For an error message.
    pub fn describe(&self) -> String {
        format!("{} /{}", self.method, printable(&self.path.join("/"), 400))
    }
}

/// Splits `:.context:name` after the second colon. Most subjects have no context.
pub fn split_context(subject: &str) -> (&str, &str) {
    let end = subject.strip_prefix(":.").and_then(|rest| rest.find(':'));
    subject.split_at(end.map_or(0, |end| end + 3))
}

/// Puts a subject in a context, unless it names its own.
pub fn in_context(context: &str, subject: &str) -> String {
    match split_context(subject) {
        ("", name) => format!("{context}{name}"),
        _ => subject.to_owned(),
    }
}

/// The topic of a subject such as `orders-value` in the default context.
pub fn topic_of(subject: &str) -> Option<&str> {
    let topic = (subject.strip_suffix("-value")).or_else(|| subject.strip_suffix("-key"));
    topic.filter(|_| split_context(subject).0.is_empty())
}

/// Whether asking again would get the same "no". Not every registry has every call.
pub fn is_refusal(status: StatusCode) -> bool {
    let passing = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
    status.is_client_error() && !passing.contains(&status) || status == StatusCode::NOT_IMPLEMENTED
}

/// Whether a `ruleSet` has any rule, such as one for encrypting a field.
pub fn has_rules(rule_set: &serde_json::Value) -> bool {
    let mut lists = rule_set.as_object().into_iter().flat_map(|it| it.values());
    lists.any(|rules| rules.get(0).is_some())
}

fn json(value: &impl Serialize) -> Bytes {
    let text = serde_json::to_vec(value);
    text.expect("the API's objects have text for keys").into()
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// The answer to a registration.
#[derive(Deserialize)]
pub struct Registered {
    pub id: u32,
}

/// The body of an error. A code of five digits starts with its HTTP status.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub error_code: u32,
    #[serde(default)]
    pub message: String,
}

impl Failure {
    pub fn new(error_code: u32, message: impl Into<String>) -> Self {
        Self {
            error_code,
            message: message.into(),
        }
    }
}

impl From<Failure> for Answer {
    fn from(failure: Failure) -> Self {
        let status = match failure.error_code {
            code @ ..1000 => code,
            code => code / 100,
        };
        Self {
            status: StatusCode::from_u16(status as u16).unwrap_or(StatusCode::BAD_REQUEST),
            ..Self::ok(&failure)
        }
    }
}

impl Answer {
    pub fn ok(body: &impl Serialize) -> Self {
        let media_type = HeaderValue::from_static(MEDIA_TYPE);
        Self {
            status: StatusCode::OK,
            headers: HeaderMap::from_iter([(header::CONTENT_TYPE, media_type)]),
            body: json(body),
        }
    }

    pub fn error_code(&self) -> Option<u32> {
        let failure = serde_json::from_slice::<Failure>(&self.body);
        failure.ok().map(|failure| failure.error_code)
    }

    /// The registry's words, or else the status.
    pub fn message(&self) -> String {
        match serde_json::from_slice::<Failure>(&self.body) {
            Ok(failure) if !failure.message.is_empty() => printable(&failure.message, 600),
            _ => self.status.to_string(),
        }
    }

    /// The code is 409 or 40901, by release. The codes after it are about associations.
    pub fn is_incompatible(&self) -> bool {
        self.status == StatusCode::CONFLICT && !matches!(self.error_code(), Some(40902..=40908))
    }

    /// The body of a successful answer to `call`.
    pub fn read<T: DeserializeOwned>(&self, call: &Call) -> Result<T, RegistryError> {
        match serde_json::from_slice(&self.body) {
            Ok(body) if self.status.is_success() => Ok(body),
            _ => Err(self.unexpected(call)),
        }
    }

    pub fn unexpected(&self, call: &Call) -> RegistryError {
        let detail = match self.error_code() {
            Some(_) => self.message(),
            None => "the body is not a registry's".to_owned(),
        };
        RegistryError::Answered {
            status: self.status,
            call: call.describe(),
            detail,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_in_the_path_moves_into_the_subject() {
        for (path, expected) in [
            (
                "contexts/.eu/subjects/a/versions",
                "subjects/:.eu:a/versions",
            ),
            ("contexts/eu/config/a", "config/:.eu:a"),
            (
                "contexts/:.eu:/compatibility/subjects/a",
                "compatibility/subjects/:.eu:a",
            ),
            ("contexts/.eu/subjects/:.us:a", "subjects/:.us:a"),
            ("contexts/./subjects/a", "subjects/a"),
            ("contexts/.eu/schemas/ids/1", "schemas/ids/1"),
            ("contexts/.eu", "contexts/.eu"),
        ] {
            let call = Call::get(&path.split('/').collect::<Vec<_>>());
            assert_eq!(call.with_context_in_subject().path.join("/"), expected);
        }
    }

    #[test]
    fn only_a_conflict_about_the_schema_counts_as_incompatible() {
        let is_incompatible = |code| Answer::from(Failure::new(code, "")).is_incompatible();
        assert_eq!(
            [409, 40901, 40904, 42201].map(is_incompatible),
            [true, true, false, false]
        );
    }
}
