//! The records about schema registries: edits of the built-in one, compatibility levels that are
//! overridden in an outside one, the subjects that gave out its ids, and schemas in quarantine.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{Kind, StateRecord};
use crate::policy::Side;
use crate::schema::Definition;

/// A schema as the Confluent API carries it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    pub schema: String,
    /// Absent for Avro.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub references: Option<Vec<SchemaReference>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule_set: Option<Value>,
}

impl Document {
    pub fn links(&self) -> &[SchemaReference] {
        self.references.as_deref().unwrap_or_default()
    }

    pub fn weight_bytes(&self) -> usize {
        serde_json::to_vec(self).map_or(0, |json| json.len())
    }
}

/// A reference to a version of another subject.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SchemaReference {
    pub name: String,
    pub subject: String,
    pub version: i32,
}

#[derive(Copy, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Level {
    None,
    #[default]
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

#[derive(Copy, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    #[default]
    ReadWrite,
    ReadOnly,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredSchema {
    /// Equal for texts that mean the same schema.
    pub guid: String,
    #[serde(flatten)]
    pub document: Document,
}

/// A `subject` of `None` means the whole registry.
#[derive(Serialize, Deserialize)]
#[serde(tag = "edit", rename_all = "kebab-case")]
pub enum Edit {
    /// Ids come from an outside registry, for good.
    Outside,
    /// The same, and its own schemas have been copied there.
    Moved,
    /// No new id is below this one, since ids may have been given that nothing remembers.
    Skip { to: i32 },
    Register {
        subject: String,
        number: i32,
        id: i32,
        /// Only for a new id.
        #[serde(skip_serializing_if = "Option::is_none")]
        entry: Option<Box<StoredSchema>>,
    },
    Delete {
        subject: String,
        numbers: Vec<i32>,
        permanent: bool,
    },
    Level {
        subject: Option<String>,
        level: Option<Level>,
    },
    Mode {
        subject: Option<String>,
        mode: Option<Mode>,
    },
}

/// An edit of the built-in registry, which takes effect only at the revision that it names.
#[derive(Serialize, Deserialize)]
pub struct RegistryEdit {
    pub revision: u64,
    #[serde(flatten)]
    pub edit: Edit,
}

/// A subject's own settings as the registry reports them; empty if it has none.
pub type SubjectConfig = Map<String, Value>;

/// A subject's compatibility level, set to NONE for a moment in an outside registry.
#[derive(Clone, Serialize, Deserialize)]
pub struct CompatibilityOverride {
    pub id: String,
    pub subject: String,
    /// What to put back.
    pub config: SubjectConfig,
    /// The level in force, if `config` has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<String>,
    pub is_over: bool,
}

impl CompatibilityOverride {
    pub fn new(id: Uuid, subject: &str, config: SubjectConfig, inherited: Option<String>) -> Self {
        Self {
            id: id.to_string(),
            subject: subject.to_owned(),
            config,
            inherited,
            is_over: false,
        }
    }

    pub fn begin(&self) -> StateRecord {
        self.encode()
    }

    pub fn end(mut self) -> StateRecord {
        self.is_over = true;
        self.encode()
    }
}

/// A subject of an outside registry that gave out an id. Each context counts its own ids, and a
/// record tells neither its subject nor its context.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubjectUsed {
    pub subject: String,
    pub id: u32,
    /// A subject that is named after a record type need not tell its topic.
    pub topic: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quarantine {
    /// Where the producer meant to register it.
    pub subject: String,
    pub quarantine_subject: String,
    /// The id that the producer was given.
    pub id: u32,
    /// A subject that is named after a record type need not tell its topic or its side.
    pub topic: Option<String>,
    pub side: Option<Side>,
    pub reason: String,
}

impl Quarantine {
    /// `schema` is what the registry serves for the id.
    pub fn open(&self, schema: &Definition) -> StateRecord {
        let (quarantine, schema) = (self.clone(), schema.clone());
        QuarantineOpened { quarantine, schema }.encode()
    }

    pub fn release(&self) -> StateRecord {
        let quarantine_subject = self.quarantine_subject.clone();
        QuarantineReleased { quarantine_subject }.encode()
    }

    pub fn covers(&self, topic: &str, side: Side) -> bool {
        self.topic.as_deref().is_none_or(|own| own == topic)
            && self.side.is_none_or(|own| own == side)
    }
}

#[derive(Serialize, Deserialize)]
pub struct QuarantineOpened {
    #[serde(flatten)]
    pub quarantine: Quarantine,
    pub schema: Definition,
}

#[derive(Serialize, Deserialize)]
pub struct QuarantineReleased {
    pub quarantine_subject: String,
}

impl Kind for RegistryEdit {
    const KIND: &'static str = "registry";
}

impl Kind for CompatibilityOverride {
    const KIND: &'static str = "lift";
}

impl Kind for SubjectUsed {
    const KIND: &'static str = "subject";
    const IS_OPTIONAL: bool = true;
}

impl Kind for QuarantineOpened {
    const KIND: &'static str = "quarantine";
}

impl Kind for QuarantineReleased {
    const KIND: &'static str = "release";
}
