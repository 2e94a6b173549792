//! When a snapshot is due, and telling from one that a record was missed.
//!
//! Compaction can remove a record before a slow or stopped reader has come to it. Each reader keeps
//! a digest of the records that it has folded, and compares it with that of every snapshot.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use crate::format::state::snapshot::{Digest, SnapshotBegin, SnapshotEnd};
use crate::format::state::{Kind, Unreadable};

/// A snapshot is due once this much has been written since the last, and as much as that one held.
const MIN_GROWTH_BYTES: usize = 4 << 20;
/// What reading a record costs, beside its key and value.
const RECORD_BYTES: usize = 200;
/// How long a snapshot that has begun keeps others from beginning one.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BEGUN: usize = 16;

#[derive(Default)]
pub struct Snapshots {
    pub digest: Digest,
    /// Those that have not ended, each with the digest at its beginning and when that was read.
    begun: VecDeque<(Uuid, Digest, Instant)>,
    growth_bytes: usize,
    last_bytes: usize,
    /// Whether a snapshot has shown that this fold lacks a record.
    pub has_missed: bool,
}

impl Snapshots {
    pub fn at(digest: Digest) -> Self {
        Self {
            digest,
            ..Self::default()
        }
    }

    pub fn count(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.growth_bytes += RECORD_BYTES + key.len() + value.map_or(0, <[u8]>::len);
    }

    pub fn apply(&mut self, kind: &str, value: &[u8]) -> Result<(), Unreadable> {
        if kind == SnapshotEnd::KIND {
            let end = SnapshotEnd::decode(value)?;
            if let Some(at) = self.begun.iter().position(|(id, ..)| *id == end.id) {
                self.has_missed |= self.begun[at].1 != end.digest;
                self.begun.drain(..=at);
                (self.growth_bytes, self.last_bytes) = (0, end.bytes);
            }
        } else if kind == SnapshotBegin::KIND {
            let SnapshotBegin { id } = Kind::decode(value)?;
            if self.begun.len() == MAX_BEGUN {
                self.begun.pop_front();
            }
            self.begun.push_back((id, self.digest, Instant::now()));
        }
        Ok(())
    }

    pub fn is_due(&self) -> bool {
        self.growth_bytes >= MIN_GROWTH_BYTES.max(self.last_bytes)
            && (self.begun.back()).is_none_or(|(.., at)| at.elapsed() >= WRITE_TIMEOUT)
    }
}
