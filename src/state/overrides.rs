//! The journal of subjects whose compatibility level is lifted in an outside registry. An entry is
//! written before the level changes and closed after it is back, so a crash between is repairable.

use crate::format::state::registry::CompatibilityOverride;
use crate::format::state::{Kind, Unreadable};

#[derive(Clone, Default)]
pub struct CompatibilityOverrides {
    /// Oldest first.
    pub open: Vec<CompatibilityOverride>,
    /// How many ever began.
    pub begun: u64,
}

impl CompatibilityOverrides {
    pub(super) fn apply(&mut self, began_ms: i64, value: &[u8]) -> Result<(), Unreadable> {
        let lifted = CompatibilityOverride::decode(value)?;
        self.open.retain(|open| open.id != lifted.id);
        if !lifted.is_over {
            self.begun += 1;
            self.open.push(CompatibilityOverride { began_ms, ..lifted });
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
        let mut overrides = CompatibilityOverrides::default();
        overrides.apply(5, began.as_bytes()).unwrap();
        let lifted = overrides.open[0].clone();
        assert_eq!((lifted.began_ms, lifted.begin().value), (5, began.into()));
        let ended = lifted.end().value;
        assert_eq!(ended, began.replace("false", "true").as_bytes());
        overrides.apply(6, &ended).unwrap();
        assert!(overrides.open.is_empty());
    }
}
