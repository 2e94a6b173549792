//! What a subject's name says about where its schema is used, and the name of its quarantine.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::format::state::registry::Document;
use crate::gate::Side;
use crate::registry::api::{QUARANTINE_MARKER, split_context};

#[derive(Debug, PartialEq)]
pub struct SubjectScope<'a> {
    pub topic: Option<&'a str>,
    pub side: Option<Side>,
}

impl<'a> SubjectScope<'a> {
    /// `None` for a subject that no stock strategy would give this schema, such as a Protobuf
    /// import. Its client looks its version up next, which would fail if it were in quarantine.
    pub fn of(subject: &'a str, document: &Document) -> Option<Self> {
        let name = split_context(subject).1;
        let (topic, side) = if let Some(topic) = name.strip_suffix("-value") {
            (Some(topic), Some(Side::Value))
        } else if let Some(topic) = name.strip_suffix("-key") {
            (Some(topic), Some(Side::Key))
        } else {
            match name.strip_suffix(&record_name(name, document)?)? {
                "" => (None, None),
                before => (Some(before.strip_suffix('-')?), None),
            }
        };
        topic.is_none_or(is_topic).then_some(Self { topic, side })
    }
}

fn is_topic(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(is_allowed)
}

fn record_name(subject: &str, document: &Document) -> Option<String> {
    if document.schema_type.as_deref() == Some("PROTOBUF") {
        // Any message of the file may be meant.
        let name = subject.rsplit('-').next()?;
        let is_file =
            name.contains('/') || name.ends_with(".proto") || name.contains(QUARANTINE_MARKER);
        return (!is_file).then(|| name.to_owned());
    }
    let schema: Value = serde_json::from_str(&document.schema).ok()?;
    if document.schema_type.as_deref() == Some("JSON") {
        return schema["title"].as_str().map(str::to_owned);
    }
    let name = schema["name"].as_str()?;
    Some(match schema["namespace"].as_str().unwrap_or_default() {
        namespace if namespace.is_empty() || name.contains('.') => name.to_owned(),
        namespace => format!("{namespace}.{name}"),
    })
}

/// One subject for each schema, since a first version meets no compatibility check. As a suffix,
/// the marker stays in the subject's context and under its prefixed ACLs.
pub fn quarantine_subject(subject: &str, document: &Document) -> String {
    let hash = Sha256::digest(serde_json::json!(document).to_string());
    format!("{subject}{QUARANTINE_MARKER}{}", hex::encode(&hash[..8]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_naming_strategy_is_recognised_and_an_import_is_not() {
        let avro = r#"{"type":"record","name":"Order","namespace":"shop","fields":[]}"#;
        let (key, value) = (Some(Side::Key), Some(Side::Value));
        for (subject, kind, schema, expected) in [
            ("a-b-value", "AVRO", avro, Some((Some("a-b"), value))),
            (":.eu:a-key", "AVRO", avro, Some((Some("a"), key))),
            ("shop.Order", "AVRO", avro, Some((None, None))),
            ("a-b-shop.Order", "AVRO", avro, Some((Some("a-b"), None))),
            (
                "a-x-y",
                "JSON",
                r#"{"title":"x-y"}"#,
                Some((Some("a"), None)),
            ),
            ("a-shop.Order", "PROTOBUF", "", Some((Some("a"), None))),
            ("my-dir/dep.proto", "PROTOBUF", "", None),
            ("workshop.Order", "AVRO", avro, None),
            ("no topic-value", "AVRO", avro, None),
        ] {
            let document = Document {
                schema: schema.into(),
                schema_type: Some(kind.into()),
                ..Document::default()
            };
            let expected = expected.map(|(topic, side)| SubjectScope { topic, side });
            assert_eq!(SubjectScope::of(subject, &document), expected, "{subject}");
        }
    }
}
