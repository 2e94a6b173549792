//! Gathers a group's chunks from its last one back. It can stop after any read and go on later.

use std::mem;
use std::ops::Range;

use bytes::Bytes;

use crate::format::chunk::{Assembly, Label, MAX_BLIND_OFFSETS};
use crate::format::content::Damage;

/// Allowed beside a read's chunks for their keys and headers. A broker exceeds a limit that is too
/// low for its first batch.
const READ_MARGIN_BYTES: usize = 16 << 10;

/// What a join needs next.
#[derive(Debug, PartialEq, Eq)]
pub enum JoinStep {
    Read { offset: i64, max_bytes: i32 },
    Whole(Bytes),
}

enum Stage {
    Searching {
        assembly: Assembly,
        search: ChunkSearch,
        /// What is still to be read of the search's last range.
        unread: Range<i64>,
    },
    Ended(Result<Bytes, Damage>),
}

/// One group being joined. Several consumers may feed it, so reads may repeat or come late.
pub struct Join {
    stage: Stage,
    /// The offset of the earliest chunk in hand.
    lowest: i64,
    /// Whether a batch was too large to search. If chunks are missing, they may be in it.
    has_passed_over: bool,
}

impl Join {
    /// Starts from the last chunk, which is at `offset`. `content` is the room for all of it.
    pub fn new(last: Label, value: &[u8], content: Vec<u8>, offset: i64) -> Result<Self, Damage> {
        Ok(Self {
            stage: Stage::Searching {
                assembly: Assembly::new(last, value, content)?,
                search: ChunkSearch::below(offset),
                unread: 0..0,
            },
            lowest: offset,
            has_passed_over: false,
        })
    }

    /// Gives the same step until something has been read. `log_start` is negative if unknown.
    pub fn step(&mut self, log_start: i64) -> Result<JoinStep, Damage> {
        // Chunks that were deleted since they were read are not given out.
        if self.lowest < log_start {
            self.stage = Stage::Ended(Err(Damage::Expired));
        }
        loop {
            let (assembly, search, unread) = match &mut self.stage {
                Stage::Ended(ended) => return ended.clone().map(JoinStep::Whole),
                Stage::Searching {
                    assembly,
                    search,
                    unread,
                } => (assembly, search, unread),
            };
            unread.start = unread.start.max(log_start);
            if !unread.is_empty() && assembly.outstanding() > 0 {
                let bytes =
                    (unread.end - unread.start).saturating_mul(assembly.chunk_bytes() as i64);
                let bytes = bytes.saturating_add(READ_MARGIN_BYTES as i64);
                return Ok(JoinStep::Read {
                    offset: unread.start,
                    max_bytes: i32::try_from(bytes).unwrap_or(i32::MAX),
                });
            }
            // Chunks may be offered before any is asked for.
            if search.last.is_none() && assembly.has_no_holes() {
                search.end = self.lowest;
            }
            match search.next(assembly, log_start) {
                Ok(Some(range)) => *unread = range,
                Ok(None) => {
                    let ended = Stage::Ended(Err(Damage::Missing));
                    if let Stage::Searching { assembly, .. } = mem::replace(&mut self.stage, ended)
                    {
                        self.stage = Stage::Ended(Ok(assembly.into_content()));
                    }
                }
                Err(damage) => self.fail(damage),
            }
        }
    }

    /// Whether a batch that starts at `offset` can still be of use to the present read.
    pub fn wants(&self, offset: i64) -> bool {
        matches!(&self.stage, Stage::Searching { assembly, unread, .. }
            if offset < unread.end && assembly.outstanding() > 0)
    }

    pub fn offer(&mut self, offset: i64, label: &Label, value: &[u8]) {
        if let Stage::Searching { assembly, .. } = &mut self.stage
            && assembly.offer(label, value)
        {
            self.lowest = self.lowest.min(offset);
        }
    }

    /// Notes that every chunk in `offsets` has been offered.
    pub fn searched(&mut self, offsets: Range<i64>) {
        if let Stage::Searching { unread, .. } = &mut self.stage
            && offsets.contains(&unread.start)
        {
            unread.start = offsets.end;
        }
    }

    pub fn pass_over_batch(&mut self) {
        self.has_passed_over = true;
    }

    pub fn fail(&mut self, damage: Damage) {
        if matches!(self.stage, Stage::Searching { .. }) {
            let damage = if self.has_passed_over {
                Damage::TooLarge
            } else {
                damage
            };
            self.stage = Stage::Ended(Err(damage));
        }
    }
}

/// A walk back from a group's last chunk. It follows the chunks' own hints while they prove right,
/// which skips whatever other producers wrote in between, and otherwise reads ever wider ranges.
struct ChunkSearch {
    /// Every missing chunk lies below this offset.
    end: i64,
    trusts_hints: bool,
    /// The range last asked for, whether a hint gave it, and how many chunks were outstanding.
    last: Option<(Range<i64>, bool, usize)>,
    blind_offsets: i64,
}

impl ChunkSearch {
    fn below(last_chunk: i64) -> Self {
        Self {
            end: last_chunk,
            trusts_hints: true,
            last: None,
            blind_offsets: 0,
        }
    }

    /// The offsets to offer to `assembly` next, or `None` once it is complete.
    fn next(&mut self, assembly: &Assembly, log_start: i64) -> Result<Option<Range<i64>>, Damage> {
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
            // With nothing between two chunks, there is most likely nothing between the others.
            Some(offset) if offset + 1 == self.end => {
                log_start.max(self.end - outstanding as i64)..self.end
            }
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
    use crate::format::chunk::Cut;
    use crate::format::content::Layout;
    use crate::protocol::plan::tests::noise;
    use crate::wire::{Batch, Codec};

    type Log = BTreeMap<i64, (Label, Vec<u8>)>;

    /// Writes a group at `offsets` with hints that are wrong by `shift`, and starts to join it.
    fn group(offsets: &[i64], shift: Option<i64>, lost: Option<usize>) -> (Join, Log, Bytes) {
        let value = noise(1, 1488 * offsets.len() - 100);
        let records = Batch::of_values(Codec::None, [&value[..]]).inflated();
        let cut = Cut::new(&records.get(0), Layout::Value, 0, 2000, Uuid::nil()).unwrap();
        assert_eq!(cut.count(), offsets.len());
        let previous = |index: usize| Some(offsets[index.checked_sub(1)?] + shift?);
        let kept = (0..cut.count()).filter(|index| Some(*index) != lost);
        let log: Log = kept
            .map(|index| {
                let chunk = cut.chunk(&records.get(0), index, previous(index), None);
                let label = Label::read(chunk.headers.view()).unwrap().unwrap();
                (offsets[index], (label, chunk.value.unwrap().to_vec()))
            })
            .collect();
        let (offset, (label, last)) = log.last_key_value().unwrap();
        let join = Join::new(label.clone(), last, vec![0; value.len()], *offset).unwrap();
        (join, log, value.into())
    }

    /// Reads as from a broker that gives one batch at a time. Returns the content, and how many
    /// reads it took.
    fn read_to_end(join: &mut Join, log: &Log, log_start: i64) -> Result<(Bytes, i64), Damage> {
        for reads in 0.. {
            let from = match join.step(log_start)? {
                JoinStep::Whole(content) => return Ok((content, reads)),
                JoinStep::Read { offset, .. } => offset,
            };
            assert!(from >= log_start);
            let (offset, (label, value)) = log.range(from..).next().unwrap();
            join.offer(*offset, label, value);
            join.searched(from..offset + 1);
        }
        unreachable!()
    }

    fn reassemble(
        offsets: &[i64],
        shift: Option<i64>,
        log_start: i64,
        lost: Option<usize>,
    ) -> Result<i64, Damage> {
        let (mut join, log, value) = group(offsets, shift, lost);
        let (content, reads) = read_to_end(&mut join, &log, log_start)?;
        assert_eq!(content, value);
        Ok(reads)
    }

    #[test]
    fn hints_skip_any_number_of_other_records() {
        assert_eq!(
            reassemble(&[5, 9_000_000, 9_000_001, 70_000_000], Some(0), 0, None),
            Ok(3)
        );
    }

    #[test]
    fn neighbouring_chunks_are_asked_for_at_once_and_none_that_is_in_hand() {
        let (mut join, log, _) = group(&[10, 11, 12, 13, 14], Some(0), None);
        let (label, value) = &log[&13];
        join.offer(13, label, value);
        assert!(matches!(
            join.step(0),
            Ok(JoinStep::Read { offset: 10, .. })
        ));
        assert!(join.wants(12) && !join.wants(13));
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
    fn chunks_that_expire_once_they_are_in_hand_are_not_given_out() {
        let (mut join, log, value) = group(&[10, 11, 12], Some(0), None);
        read_to_end(&mut join, &log, 0).unwrap();
        assert_eq!(join.step(10), Ok(JoinStep::Whole(value)));
        assert_eq!(join.step(11), Err(Damage::Expired));
    }

    #[test]
    fn an_empty_or_a_late_read_changes_nothing() {
        let (mut join, _, _) = group(&[10, 20, 30], Some(0), None);
        let first = join.step(0);
        assert!(matches!(first, Ok(JoinStep::Read { offset: 20, .. })));
        join.searched(20..20);
        join.searched(21..30);
        assert_eq!(join.step(0), first);
    }

    #[test]
    fn a_chunk_that_may_be_in_an_unsearched_batch_is_not_called_lost() {
        let (mut join, log, _) = group(&[10, 11, 12], Some(0), Some(1));
        join.pass_over_batch();
        assert_eq!(read_to_end(&mut join, &log, 0), Err(Damage::TooLarge));
    }
}
