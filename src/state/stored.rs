//! The envelope of a state record: JSON with a `version`. A field may be added with a default, and
//! nothing else may change without a new version.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Serialize};

use crate::gate::Claim;

const VERSION: u32 = 1;

pub fn encode(kind: &'static str, record: &impl Serialize) -> Claim {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u32,
        #[serde(flatten)]
        record: T,
    }
    let version = VERSION;
    let value = serde_json::to_vec(&Versioned { version, record });
    Claim {
        kind,
        value: value.expect("state records are objects with text for keys"),
    }
}

pub fn decode<T: DeserializeOwned>(value: &[u8]) -> serde_json::Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_slice(value)? {
        Versioned { version: VERSION } => serde_json::from_slice(value),
        Versioned { version } => Err(Error::custom(format!(
            "version {version} needs a newer headgate"
        ))),
    }
}
