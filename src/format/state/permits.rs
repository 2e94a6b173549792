//! The records of permits, which approve a change before it comes.
//!
//! A permit acts only through the `decision` that follows its use. So a release that passes over
//! these records still reaches the same baselines.

use serde::{Deserialize, Serialize};

use super::Kind;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permit {
    pub id: String,
    pub topic: String,
    /// The names of the rules that the change may break.
    pub rules: Vec<String>,
    /// The columns in which it may break them.
    pub columns: Vec<String>,
    /// It covers no change that is first seen later than this.
    pub expires_ms: i64,
    pub by: String,
}

impl Permit {
    /// What it covers, in words.
    pub fn describe(&self) -> String {
        match &self.columns[..] {
            [] => self.rules.join(", "),
            some => format!("{} in `{}`", self.rules.join(", "), some.join("`, `")),
        }
    }
}

/// Spends a permit on the pending changes of one event: its key's, its value's or both.
#[derive(Serialize, Deserialize)]
pub struct PermitUsed {
    pub id: String,
    pub topic: String,
    pub changes: Vec<String>,
    /// They only lead up to a removal that the permit names, so it stays in force for that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stays: bool,
}

#[derive(Serialize, Deserialize)]
pub struct PermitWithdrawn {
    pub id: String,
    pub topic: String,
    pub by: String,
    /// Only where headgate withdrew it, because the registry would not take the schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

impl Kind for Permit {
    const KIND: &'static str = "permit";
    const IS_OPTIONAL: bool = true;
}

impl Kind for PermitUsed {
    const KIND: &'static str = "permit-used";
    const IS_OPTIONAL: bool = true;
}

impl Kind for PermitWithdrawn {
    const KIND: &'static str = "permit-withdrawn";
    const IS_OPTIONAL: bool = true;
}
