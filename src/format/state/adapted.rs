//! How many events one sidecar has adapted and refused under each pending change.
//!
//! Its key is fixed for the life of the process, so compaction keeps only the last count.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Kind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EventCounts {
    pub adapted: u64,
    pub refused: u64,
}

impl EventCounts {
    pub fn plus(self, other: Self) -> Self {
        Self {
            adapted: self.adapted.saturating_add(other.adapted),
            refused: self.refused.saturating_add(other.refused),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AdaptedCounts {
    /// By the change's id.
    pub changes: BTreeMap<String, EventCounts>,
}

impl Kind for AdaptedCounts {
    const KIND: &'static str = "adapted";
    const IS_OPTIONAL: bool = true;
}
