//! The record that drops baselines.

use serde::{Deserialize, Serialize};

use super::Kind;
use crate::cdc::Origin;

#[derive(Serialize, Deserialize)]
pub struct Forget {
    pub topic: String,
    /// With none, all of the topic's baselines go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<Origin>,
    pub by: String,
}

impl Kind for Forget {
    const KIND: &'static str = "forget";
}
