//! The records that the ledger is folded from, as `docs/state.md` describes them.
//!
//! This format is released: a field may be added with a default, and nothing else may change
//! without a new version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::policy::Side;
use crate::schema::Definition;

const VERSION: u32 = 1;

/// A record for the state topic. It takes effect only once it has been read back from there.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Claim {
    pub kind: &'static str,
    pub value: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("a state record has the unknown kind `{0}`; a newer headgate may have written it")]
    UnknownKind(String),
    #[error("a `{kind}` state record has version {version}; upgrade headgate to read it")]
    NewerVersion { kind: &'static str, version: u32 },
    #[error("a `{kind}` state record cannot be read: {source}")]
    Unreadable {
        kind: &'static str,
        source: serde_json::Error,
    },
}

pub trait Record: Serialize + DeserializeOwned {
    const KIND: &'static str;

    fn into_claim(self) -> Claim {
        #[derive(Serialize)]
        struct Versioned<T> {
            version: u32,
            #[serde(flatten)]
            record: T,
        }
        let value = serde_json::to_vec(&Versioned {
            version: VERSION,
            record: self,
        });
        Claim {
            kind: Self::KIND,
            value: value.expect("these records hold only strings and numbers"),
        }
    }

    fn decode(value: &[u8]) -> Result<Self, LedgerError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let unreadable = |source| LedgerError::Unreadable {
            kind: Self::KIND,
            source,
        };
        match serde_json::from_slice(value).map_err(unreadable)? {
            Versioned { version: VERSION } => serde_json::from_slice(value).map_err(unreadable),
            Versioned { version } => Err(LedgerError::NewerVersion {
                kind: Self::KIND,
                version,
            }),
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Moves a topic's baselines: all of them, or none if another claim got to one first.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    pub topic: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source_ts_ms: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: bool,
    pub moves: Vec<Move>,
}

#[derive(Serialize, Deserialize)]
pub struct Move {
    pub side: Side,
    #[serde(default, skip_serializing_if = "is_default")]
    pub record_type: String,
    /// How often this baseline had changed when the claim was made.
    pub revision: u64,
    /// Adds what was learned to the current baseline, instead of succeeding it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refines: bool,
    pub schema: Definition,
}

/// Opens a pending change for a refused schema.
#[derive(Serialize, Deserialize)]
pub struct Refusal {
    pub id: String,
    pub topic: String,
    pub side: Side,
    #[serde(default, skip_serializing_if = "is_default")]
    pub record_type: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source_ts_ms: Option<i64>,
    /// What the registry said, if the refusal is the registry's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registry_refused: Option<String>,
    pub schema: Definition,
}

/// An operator's answer to a pending change.
#[derive(Serialize, Deserialize)]
pub struct Decision {
    pub id: String,
    pub topic: String,
    pub approved: bool,
    pub by: String,
}

impl Record for Baseline {
    const KIND: &'static str = "baseline";
}

impl Record for Refusal {
    const KIND: &'static str = "change";
}

impl Record for Decision {
    const KIND: &'static str = "decision";
}
