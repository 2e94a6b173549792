//! The members of consumer groups that read through one sidecar, as its heartbeat lists them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupMembers {
    /// The [`digest`] of each.
    pub digests: BTreeSet<String>,
    /// Whether a member that is not listed is known not to use this sidecar.
    pub is_complete: bool,
}

/// Stands for a member, whose ids a client chooses and can make long.
pub fn digest(group_id: &[u8], member_id: &[u8]) -> String {
    format!("{:016x}", xxh3_64(&[group_id, b"\0", member_id].concat()))
}
