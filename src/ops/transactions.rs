//! What the Kafka transactions of replay, erase and repair have in common.

use std::time::Duration;

/// How long a killed operation can hold up `read_committed` consumers, unless it asks for more.
pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(55);

/// Whoever writes to `topic` in a producer's place uses this, so only one does at a time.
pub fn transactional_id(state_topic: &str, topic: &str) -> String {
    format!("headgate.replay/{state_topic}/{topic}")
}
