//! The file that `state export` writes and `state import` reads.

use serde::{Deserialize, Serialize};

use super::snapshot::{RecordCopy, Snapshot};
use super::{Kind, Unreadable};

#[derive(Serialize, Deserialize)]
pub struct Backup {
    pub state_topic: String,
    pub exported_ms: i64,
    pub snapshot: Snapshot,
    /// Marks and the audit trail, oldest first.
    pub records: Vec<RecordCopy>,
}

impl Kind for Backup {
    const KIND: &'static str = "backup";
}

impl Backup {
    /// The error says what is wrong with the file.
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        Self::decode(bytes).map_err(|cause| match cause {
            Unreadable::Foreign(cause) if cause.is_eof() => "it is cut short".to_owned(),
            Unreadable::NewerVersion { version, .. } => {
                format!("it is of version {version}, which needs a newer headgate")
            }
            Unreadable::Fields { cause, .. } => format!("`state export` did not write it: {cause}"),
            other => format!("`state export` did not write it, since {other}"),
        })
    }
}
