//! Which fetched batches need a closer look, and where to look for a group's earlier chunks.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::format::chunk::{Assembly, Label};
use crate::format::claim_check::Pointer;
use crate::format::content::Damage;
use crate::wire::{Codec, Headers, StoredBatch};

/// How far to look without finding anything, where chunks do not say where the one before them is.
const MAX_BLIND_OFFSETS: i64 = 1_000_000;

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
    EarlierChunk,
    LastChunk(Label),
    Pointer(Pointer),
}

impl RecordRole {
    pub fn of(headers: Headers<'_>, topic: &str) -> Result<Self, Damage> {
        Ok(match Label::read(headers)? {
            Some(label) if label.is_last() => Self::LastChunk(label),
            Some(_) => Self::EarlierChunk,
            None => Pointer::read(headers, topic)?.map_or(Self::Ordinary, Self::Pointer),
        })
    }
}

/// A walk back from a group's last chunk. It follows the chunks' own hints while they prove right,
/// which skips whatever other producers wrote in between, and otherwise reads ever wider ranges.
pub struct ChunkSearch {
    /// Every missing chunk lies below this offset.
    end: i64,
    trusts_hints: bool,
    /// The range last asked for, whether a hint gave it, and how many chunks were outstanding.
    last: Option<(Range<i64>, bool, usize)>,
    blind_offsets: i64,
}

impl ChunkSearch {
    pub fn below(last_chunk: i64) -> Self {
        Self {
            end: last_chunk,
            trusts_hints: true,
            last: None,
            blind_offsets: 0,
        }
    }

    /// The offsets to offer to `assembly` next, or `None` once it is complete.
    pub fn next(
        &mut self,
        assembly: &Assembly,
        log_start: i64,
    ) -> Result<Option<Range<i64>>, Damage> {
        let outstanding = assembly.outstanding();
        if outstanding == 0 {
            return Ok(None);
        }
        match self.last.take() {
            Some((range, _, before)) if outstanding < before => {
                (self.end, self.blind_offsets) = (range.start, 0)
            }
            Some((_, true, _)) => self.trusts_hints = false,
            Some((range, false, _)) => {
                (self.end, self.blind_offsets) =
                    (range.start, self.blind_offsets + range.end - range.start)
            }
            None => {}
        }
        let log_start = log_start.max(0);
        if self.end <= log_start {
            return Err(if log_start > 0 {
                Damage::Expired
            } else {
                Damage::Missing
            });
        }
        if self.blind_offsets >= MAX_BLIND_OFFSETS {
            return Err(Damage::Missing);
        }
        let hint = assembly
            .hint()
            .filter(|hint| self.trusts_hints && (log_start..self.end).contains(hint));
        let range = match hint {
            Some(offset) => offset..offset + 1,
            None => log_start.max(self.end - self.blind_offsets - outstanding as i64)..self.end,
        };
        self.trusts_hints = hint.is_some();
        self.last = Some((range.clone(), hint.is_some(), outstanding));
        Ok(Some(range))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use uuid::Uuid;

    use super::*;
    use crate::format::chunk::{self, Cut};
    use crate::format::content::Layout;
    use crate::protocol::plan::tests::noise;
    use crate::wire::Batch;

    /// Writes a group at `offsets` with hints that are wrong by `shift`, and reads it back.
    /// Returns how many offsets were read.
    fn reassemble(
        offsets: &[i64],
        shift: Option<i64>,
        log_start: i64,
        lost: Option<usize>,
    ) -> Result<i64, Damage> {
        let value = noise(1, 1488 * offsets.len() - 100);
        let records = Batch::of_values(Codec::None, [&value[..]]).inflated();
        let cut = Cut::new(&records.get(0), Layout::Value, 0, 2000, Uuid::nil()).unwrap();
        assert_eq!(cut.count(), offsets.len());
        let previous = |index: usize| Some(offsets[index.checked_sub(1)?] + shift?);
        let kept = (0..cut.count()).filter(|index| Some(*index) != lost);
        let log: BTreeMap<_, _> = kept
            .map(|index| {
                (
                    offsets[index],
                    cut.chunk(&records.get(0), index, previous(index), None),
                )
            })
            .collect();

        let (offset, last) = log.last_key_value().unwrap();
        let Ok(RecordRole::LastChunk(label)) = RecordRole::of(last.headers.view(), "t") else {
            panic!("not the last chunk")
        };
        let mut assembly = Assembly::new(label, last.value.unwrap(), value.len())?;
        let (mut search, mut read) = (ChunkSearch::below(*offset), 0);
        while let Some(range) = search.next(&assembly, log_start)? {
            assert!(range.start >= log_start);
            read += range.end - range.start;
            for (_, chunk) in log.range(range) {
                assembly.offer(
                    &Label::read(chunk.headers.view())?.unwrap(),
                    chunk.value.unwrap(),
                );
            }
        }
        let restored = chunk::HEADERS.restore(
            last.timestamp,
            last.key,
            last.headers.view(),
            assembly.into_content(),
        )?;
        assert_eq!(
            (restored.value.unwrap(), restored.headers.view().count()),
            (value.into(), 0)
        );
        Ok(read)
    }

    #[test]
    fn hints_skip_any_number_of_other_records() {
        assert_eq!(
            reassemble(&[5, 9_000_000, 9_000_001, 70_000_000], Some(0), 0, None),
            Ok(3)
        );
    }

    #[test]
    fn a_group_is_found_with_no_hints_and_with_wrong_ones() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut offset = 100;
            let offsets: Vec<_> = (0..random.usize(1..8))
                .map(|_| {
                    offset += if random.bool() { 1 } else { random.i64(1..500) };
                    offset
                })
                .collect();
            let shift = random.bool().then(|| random.i64(-3..=3));
            assert!(
                reassemble(&offsets, shift, random.i64(0..=101), None).is_ok(),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_lost_chunk_is_told_from_an_expired_start() {
        assert_eq!(
            reassemble(&[10, 11, 12], Some(0), 11, Some(0)),
            Err(Damage::Expired)
        );
        assert_eq!(
            reassemble(&[10, 11, 12], Some(0), 0, Some(1)),
            Err(Damage::Missing)
        );
        assert_eq!(
            reassemble(&[9_000_000, 9_000_001], None, 5, Some(0)),
            Err(Damage::Missing)
        );
    }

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
