//! A schema as text: what the state topic stores, and how two texts are known to be one schema.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{SchemaType, Source, json};

/// The serialised names are part of the state topic's format.
#[derive(Copy, Clone, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Avro,
    JsonSchema,
    Protobuf,
    ConnectJson,
    PlainJson,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avro => "Avro",
            Self::JsonSchema => "JSON Schema",
            Self::Protobuf => "Protobuf",
            Self::ConnectJson => "Connect JSON",
            Self::PlainJson => "plain JSON",
        })
    }
}

/// A schema that another one refers to by `name`.
#[derive(Clone, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub text: String,
}

/// Everything needed to compile a schema, with no registry at hand.
#[derive(Clone, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub format: Format,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
    /// The full name of a Protobuf message, unless it is the file's first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Serializers encrypt or otherwise transform the payloads of this id, so nothing can be read
    /// from them. That is no part of the schema's identity, and is not stored with a baseline.
    #[serde(skip)]
    pub is_opaque: bool,
}

/// Identifies a definition. A snapshot stores it for a schema whose text is no longer kept, so the
/// way it is computed must not change.
#[derive(Copy, Clone, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The same for every message of a Protobuf file.
    pub text: [u8; 32],
    pub message: [u8; 8],
}

impl Definition {
    pub fn new(format: Format, text: String) -> Self {
        Self {
            format,
            text,
            references: Vec::new(),
            message: None,
            is_opaque: false,
        }
    }

    /// Takes note of the `ruleSet` that a registry gives with the schema. Only its encoding rules,
    /// such as `ENCRYPT_PAYLOAD`, act on the serialised bytes. The others leave a valid payload.
    pub fn under_rules(self, rule_set: Option<&Value>) -> Self {
        let transforms_writes = |rule: &Value| {
            rule["disabled"] != true
                && matches!(rule["kind"].as_str(), None | Some("TRANSFORM"))
                && matches!(rule["mode"].as_str(), None | Some("WRITE" | "WRITEREAD"))
        };
        let rules = rule_set
            .filter(|set| set["enableAt"] != "NONE")
            .and_then(|set| set["encodingRules"].as_array());
        Self {
            is_opaque: rules.is_some_and(|rules| rules.iter().any(transforms_writes)),
            ..self
        }
    }

    /// With U+FFFD for each half of a surrogate pair, which JSON parsers in Rust refuse.
    pub(super) fn parseable(&self) -> Cow<'_, Self> {
        let texts = self.references.iter().map(|it| &it.text);
        let is_mended = |text: &String| matches!(json::mended(text.as_bytes()), Cow::Owned(_));
        if self.format == Format::Protobuf || !texts.chain([&self.text]).any(is_mended) {
            return Cow::Borrowed(self);
        }
        let mut copy = self.clone();
        let texts = copy.references.iter_mut().map(|it| &mut it.text);
        for text in texts.chain([&mut copy.text]) {
            *text = String::from_utf8_lossy(&json::mended(text.as_bytes())).into_owned();
        }
        Cow::Owned(copy)
    }

    /// The schema as a registry would hold it. Embedded and learned schemas have no such form.
    pub fn source(&self) -> Option<Source> {
        let schema_type = match self.format {
            Format::Avro => SchemaType::Avro,
            Format::JsonSchema => SchemaType::Json,
            Format::Protobuf => SchemaType::Protobuf,
            Format::ConnectJson | Format::PlainJson => return None,
        };
        Some(Source {
            schema_type,
            text: self.text.clone(),
            references: self.references.clone(),
        })
    }

    pub fn text_bytes(&self) -> usize {
        let references = self.references.iter();
        self.text.len()
            + references
                .map(|r| r.name.len() + r.text.len())
                .sum::<usize>()
    }

    /// Ignores white space and key order in JSON, which registries and converters choose freely.
    pub fn fingerprint(&self) -> Fingerprint {
        let mut hash = Sha256::new();
        let mut add = |part: &str| {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        };
        add(&self.format.to_string());
        add(&canonical(&self.text));
        for reference in &self.references {
            add(&reference.name);
            add(&canonical(&reference.text));
        }
        let mut message = [0; 8];
        if let Some(name) = &self.message {
            message.copy_from_slice(&Sha256::digest(name)[..8]);
        }
        Fingerprint {
            text: hash.finalize().into(),
            message,
        }
    }
}

fn canonical(text: &str) -> String {
    match serde_json::from_str::<Value>(text) {
        Ok(mut value) => {
            value.sort_all_objects();
            value.to_string()
        }
        Err(_) => text.to_owned(),
    }
}

impl From<SchemaType> for Format {
    fn from(schema_type: SchemaType) -> Self {
        match schema_type {
            SchemaType::Avro => Self::Avro,
            SchemaType::Json => Self::JsonSchema,
            SchemaType::Protobuf => Self::Protobuf,
        }
    }
}

impl From<Source> for Definition {
    fn from(source: Source) -> Self {
        Self {
            references: source.references,
            ..Self::new(source.schema_type.into(), source.text)
        }
    }
}
