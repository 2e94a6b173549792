//! The records of the state topic, which `docs/reference/state.md` specifies.
//!
//! A key is a kind, a slash and an id. A value is a JSON object with a `version`. A field may be
//! added with a default, and nothing else may change without a new version.

pub mod acts;
pub mod adapted;
pub mod backup;
pub mod baselines;
pub mod forget;
pub mod holds;
pub mod jobs;
pub mod mark;
pub mod messages;
pub mod own_topics;
pub mod permits;
pub mod registry;
pub mod sequencers;
pub mod sidecar;
pub mod snapshot;
pub mod verification;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::policy::Revision;
use crate::text::printable;

const VERSION: u32 = 1;

/// A record for the state topic. It takes effect only once it has been read back from there.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct StateRecord {
    pub kind: &'static str,
    pub value: Vec<u8>,
}

impl StateRecord {
    /// Each record has a key of its own, so that compaction keeps it.
    pub fn key(&self, id: Uuid) -> Vec<u8> {
        format!("{}/{id}", self.kind).into_bytes()
    }
}

pub fn kind_of(key: &[u8]) -> &str {
    let kind = key.split(|byte| *byte == b'/').next().unwrap_or_default();
    str::from_utf8(kind).unwrap_or_default()
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// No headgate wrote it, so every headgate passes over it.
    #[error("it is no JSON object with a version: {0}")]
    Foreign(serde_json::Error),
    #[error("it has the unknown kind `{0}`, so a newer headgate may have written it")]
    UnknownKind(String),
    #[error("it is a `{kind}` record of version {version}, which needs a newer headgate")]
    NewerVersion { kind: &'static str, version: u32 },
    #[error("it is a `{kind}` record whose fields cannot be read: {cause}")]
    Fields { kind: &'static str, cause: String },
}

#[derive(Deserialize)]
struct Envelope {
    version: u32,
    /// Lets a later release add a kind that no verdict depends on, without stopping this one.
    #[serde(default)]
    optional: bool,
}

impl Envelope {
    fn read(value: &[u8]) -> Result<Self, Unreadable> {
        serde_json::from_slice(value).map_err(Unreadable::Foreign)
    }
}

/// Whether a record of a kind that this release does not know may be passed over.
pub fn check_optional(kind: &str, value: &[u8]) -> Result<(), Unreadable> {
    match Envelope::read(value)?.optional {
        true => Ok(()),
        false => Err(Unreadable::UnknownKind(printable(kind, 64))),
    }
}

/// One kind of record.
pub trait Kind: Serialize + DeserializeOwned {
    const KIND: &'static str;
    /// Whether a release that does not know the kind may pass over it.
    const IS_OPTIONAL: bool = false;

    fn encode(&self) -> StateRecord {
        #[derive(Serialize)]
        struct Versioned<T> {
            version: u32,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            optional: bool,
            #[serde(flatten)]
            record: T,
        }
        let value = serde_json::to_vec(&Versioned {
            version: VERSION,
            optional: Self::IS_OPTIONAL,
            record: self,
        });
        StateRecord {
            kind: Self::KIND,
            value: value.expect("state records are objects with text for keys"),
        }
    }

    fn decode(value: &[u8]) -> Result<Self, Unreadable> {
        let kind = Self::KIND;
        match Envelope::read(value)?.version {
            VERSION => serde_json::from_slice(value).map_err(|error| Unreadable::Fields {
                kind,
                cause: printable(&error.to_string(), 300),
            }),
            version => Err(Unreadable::NewerVersion { kind, version }),
        }
    }
}

impl Kind for Revision {
    const KIND: &'static str = "policy";
}

/// Brokers that get the next ports, unless they have one by then.
#[derive(Serialize, Deserialize)]
pub struct BrokersSeen {
    pub nodes: Vec<i32>,
    /// Brokers that have left. Their ports are taken first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gone: Vec<i32>,
}

impl Kind for BrokersSeen {
    const KIND: &'static str = "broker";
}

/// Says that the pipeline has a store for claim checks.
#[derive(Serialize, Deserialize)]
pub struct StoreInUse {}

impl Kind for StoreInUse {
    const KIND: &'static str = "store";
}
