//! Which fetched batches need a closer look, and where to look for a group's earlier chunks.

mod join;

use std::sync::LazyLock;

use memchr::memmem::Finder;

pub use self::join::{Join, JoinStep};
use crate::format::chunk::Label;
use crate::format::claim_check::Pointer;
use crate::format::content::Damage;
use crate::wire::{Codec, Headers, StoredBatch};

/// What `headgate.chunk.` and `headgate.claim.` start with.
static MARK: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("headgate.c"));

/// Whether a batch may hold a chunk or a pointer. Each is written alone in its batch, so a
/// compressed batch of several records holds none, unless something has batched the topic anew.
pub fn may_hold_chunk_or_pointer(batch: StoredBatch<'_>, maybe_rebatched: bool) -> bool {
    match batch.codec().filter(|_| !batch.is_control()) {
        None => false,
        Some(Codec::None) => MARK.find(batch.payload()).is_some(),
        Some(_) => batch.count() == 1 || maybe_rebatched,
    }
}

/// What a fetched record is.
#[derive(Debug, PartialEq, Eq)]
pub enum RecordRole {
    Ordinary,
    EarlierChunk(Label),
    LastChunk(Label),
    Pointer(Pointer),
}

impl RecordRole {
    pub fn of(headers: Headers<'_>, topic: &str) -> Result<Self, Damage> {
        Ok(match Label::read(headers)? {
            Some(label) if label.is_last() => Self::LastChunk(label),
            Some(label) => Self::EarlierChunk(label),
            None => Pointer::read(headers, topic)?.map_or(Self::Ordinary, Self::Pointer),
        })
    }
}

/// Tells a batch from any that takes its place, after a truncation or in a new topic of the same
/// name. Two logs that agree on a batch agree on all before it, as replication itself assumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BatchId {
    pub last_offset: i64,
    leader_epoch: i32,
    crc: u32,
}

impl BatchId {
    pub fn of(batch: StoredBatch<'_>) -> Self {
        Self {
            last_offset: batch.last_offset(),
            leader_epoch: batch.leader_epoch(),
            crc: batch.crc(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Batch;

    #[test]
    fn only_a_batch_that_could_hold_a_chunk_is_inflated() {
        let suspect = |codec, values: &[&[u8]], rebatched| {
            let bytes = Batch::of_values(codec, values.iter().copied())
                .whole()
                .to_bytes();
            may_hold_chunk_or_pointer(StoredBatch::all(&bytes).next().unwrap().1, rebatched)
        };
        assert!(!suspect(Codec::None, &[b"a"], true));
        assert!(suspect(Codec::None, &[b"a", b"headgate.chunk."], false));
        assert!(suspect(Codec::Lz4, &[b"a"], false));
        assert!(!suspect(Codec::Lz4, &[b"a", b"b"], false));
        assert!(suspect(Codec::Lz4, &[b"a", b"b"], true));
    }
}
