//! The records by which sidecars and a release agree that nothing overtakes a backlog.
//!
//! All are optional. A sidecar that does not know them dead-letters until the `decision` comes, and
//! refuses a policy that asks for strict order.

use serde::{Deserialize, Serialize};

use super::Kind;
use super::sidecar::SidecarId;

/// Under strict order: a dead letter of this partition waits, so later records are queued.
#[derive(Serialize, Deserialize)]
pub struct Hold {
    pub topic: String,
    pub partition: i32,
}

/// Asks the sidecars to begin no dead letter of a topic for a moment. It ends any earlier pause.
#[derive(Serialize, Deserialize)]
pub struct Pause {
    pub id: String,
    pub topic: String,
}

/// A sidecar has written the last of the dead letters that it began before a pause.
#[derive(Serialize, Deserialize)]
pub struct Paused {
    pub pause: String,
    pub topic: String,
    pub sidecar: SidecarId,
}

/// Ends a pause, unless that is over already.
#[derive(Serialize, Deserialize)]
pub struct Resume {
    pub pause: String,
    pub topic: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drained: Option<Drained>,
}

/// Partitions whose holds end, unless another `hold` of the topic came first.
#[derive(Clone, Serialize, Deserialize)]
pub struct Drained {
    pub partitions: Vec<i32>,
    /// How many `hold` records the topic had before its dead letters were last read.
    pub revision: u64,
}

macro_rules! optional_kinds {
    ($($record:ty = $kind:literal,)*) => {$(
        impl Kind for $record {
            const KIND: &'static str = $kind;
            const IS_OPTIONAL: bool = true;
        }
    )*};
}

optional_kinds! {
    Hold = "hold",
    Pause = "pause",
    Paused = "paused",
    Resume = "resume",
}
