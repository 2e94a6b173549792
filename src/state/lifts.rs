//! The journal of subjects whose compatibility level is lifted in an outside registry. An entry is
//! written before the level changes and closed after it is back, so a crash between is repairable.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::stored;
use crate::gate::Claim;

pub const KIND: &str = "lift";

/// A subject's own settings as the registry reports them; empty if it has none.
pub type SubjectConfig = Map<String, Value>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Lift {
    id: String,
    pub subject: String,
    /// What to put back.
    pub config: SubjectConfig,
    is_over: bool,
    /// When the state topic got it, in milliseconds since the epoch.
    #[serde(skip)]
    pub began_ms: i64,
}

impl Lift {
    pub fn new(subject: &str, config: SubjectConfig) -> Self {
        Self {
            id: Uuid::new_v4().to_string(),
            subject: subject.to_owned(),
            config,
            is_over: false,
            began_ms: 0,
        }
    }

    pub fn begin(&self) -> Claim {
        stored::encode(KIND, self)
    }

    pub fn end(mut self) -> Claim {
        self.is_over = true;
        stored::encode(KIND, &self)
    }
}

#[derive(Clone, Default)]
pub struct Lifts {
    /// Oldest first.
    pub open: Vec<Lift>,
    /// How many ever began.
    pub begun: u64,
}

impl Lifts {
    pub(super) fn apply(&mut self, began_ms: i64, value: &[u8]) -> serde_json::Result<()> {
        let lift: Lift = stored::decode(value)?;
        self.open.retain(|open| open.id != lift.id);
        if !lift.is_over {
            self.begun += 1;
            self.open.push(Lift { began_ms, ..lift });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_does_not_change() {
        let began = r#"{"version":1,"id":"x","subject":"s","config":{"compatibilityLevel":"FULL"},"is_over":false}"#;
        let mut lifts = Lifts::default();
        lifts.apply(5, began.as_bytes()).unwrap();
        let lift = lifts.open[0].clone();
        assert_eq!((lift.began_ms, lift.begin().value), (5, began.into()));
        let ended = lift.end().value;
        assert_eq!(ended, began.replace("false", "true").as_bytes());
        lifts.apply(6, &ended).unwrap();
        assert!(lifts.open.is_empty());
    }
}
