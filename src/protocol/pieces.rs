//! Cuts a batch into pieces that its topic takes. A record too large to go alone is left to `fit`.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;

use super::findings::{Findings, PlannedLetter};
use super::fit::{Fitted, LargeRecord, TopicLimits, len_alone, max_len};
use crate::format::chunk::{Cut, MAX_BLIND_OFFSETS};
use crate::format::claim_check::Check;
use crate::format::reserved;
use crate::wire::{BATCH_HEADER_BYTES, Batch, Codec, Encoded, Records};

#[derive(Clone, Debug)]
pub enum Piece {
    /// The client's batch as it came.
    Whole,
    /// The good records of a range, which starts and ends with one.
    Records { range: Range<usize>, len: usize },
    /// A record that fits only in this codec.
    Compressed {
        record: usize,
        codec: Codec,
        len: usize,
    },
    /// A record's chunks that are not confirmed yet.
    Chunks {
        record: usize,
        cut: Arc<Cut>,
        progress: ChunkProgress,
        len: usize,
    },
    /// A pointer to a record's body in the store.
    Pointer {
        record: usize,
        check: Arc<Check>,
        len: usize,
    },
}

/// How far a record's chunks have come.
///
/// A chunk that is sent before the ack of the one before it names the offset that this one gets if
/// no other producer comes between. If one does, a reader has to search. If the chunks land too far
/// apart for that, all are written again one at a time.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChunkProgress {
    /// The first chunk that is not confirmed, and the offset of the one before it.
    next: usize,
    previous: Option<i64>,
    has_sent_ahead: bool,
    is_scattered: bool,
    is_second_try: bool,
}

impl ChunkProgress {
    /// Hints are counted from a confirmed offset, so the first chunk goes alone. The last one makes
    /// the record visible, so it waits until all others are known to be right.
    pub fn may_send_ahead(&self, in_flight: usize, count: usize) -> bool {
        !self.is_second_try && self.previous.is_some() && self.next + in_flight + 1 < count
    }

    /// The hint of the chunk that follows `in_flight` others.
    fn hint(&self, in_flight: usize) -> Option<i64> {
        self.previous?.checked_add_unsigned(in_flight as u64)
    }

    pub fn note_sent_ahead(&mut self) {
        self.has_sent_ahead = true;
    }

    /// Moves past a chunk that is not the last of `count`.
    pub fn advance(&mut self, offset: Option<i64>, count: usize) {
        let is_near = |(offset, previous): (i64, i64)| {
            offset.saturating_sub(previous) < MAX_BLIND_OFFSETS / 4
        };
        self.is_scattered |= !offset.zip(self.previous.or(offset)).is_some_and(is_near);
        (self.next, self.previous) = (self.next + 1, offset);
        if self.next + 1 == count && self.is_scattered && self.has_sent_ahead {
            *self = Self {
                is_second_try: true,
                ..Self::default()
            };
        }
    }
}

impl Piece {
    fn of(fitted: Fitted, record: usize) -> Self {
        match fitted {
            Fitted::Compressed(codec, batch) => Self::Compressed {
                record,
                codec,
                len: batch.len(),
            },
            Fitted::Chunks(cut, len) => Self::Chunks {
                record,
                cut: Arc::new(cut),
                progress: ChunkProgress::default(),
                len,
            },
            Fitted::Pointer(check, len) => Self::Pointer {
                record,
                check: Arc::new(check),
                len,
            },
        }
    }

    pub fn range(&self, count: usize) -> Range<usize> {
        match self {
            Self::Whole => 0..count,
            Self::Records { range, .. } => range.clone(),
            Self::Compressed { record, .. }
            | Self::Chunks { record, .. }
            | Self::Pointer { record, .. } => *record..record + 1,
        }
    }

    /// The most that building it allocates.
    pub fn built_bytes(&self) -> usize {
        match self {
            Self::Whole => 0,
            Self::Records { len, .. }
            | Self::Compressed { len, .. }
            | Self::Chunks { len, .. }
            | Self::Pointer { len, .. } => *len,
        }
    }

    /// How many writes it still takes.
    pub fn writes(&self) -> usize {
        match self {
            Self::Chunks { cut, progress, .. } => cut.count() - progress.next,
            _ => 1,
        }
    }

    /// Builds the write that follows `in_flight` others of its own.
    pub fn build(
        &self,
        in_flight: usize,
        batch: &Batch,
        records: &Records,
        findings: &Findings,
    ) -> Option<Encoded> {
        let good = || {
            good_in(self.range(batch.count()), &findings.letters)
                .map(|index| reserved::labelled(&records.get(index), findings.labels(index)))
        };
        // Sized uncompressed, so it goes out that way if the client's codec would make it grow.
        let mut codecs = [batch.codec(), Codec::None].into_iter();
        match self {
            Self::Whole => Some(batch.whole()),
            Self::Pointer { record, check, len } => batch.rebuild(
                Codec::None,
                std::iter::once(check.pointer(&records.get(*record), findings.labels(*record))),
                *len,
            ),
            Self::Records { len, .. } => {
                codecs.find_map(|codec| batch.rebuild(codec, good(), *len))
            }
            Self::Compressed { codec, len, .. } => batch.rebuild(*codec, good(), *len),
            Self::Chunks {
                record,
                cut,
                progress,
                len,
            } => codecs.find_map(|codec| {
                batch.rebuild(
                    codec,
                    std::iter::once(cut.chunk(
                        &records.get(*record),
                        progress.next + in_flight,
                        progress.hint(in_flight),
                        findings.labels(*record),
                    )),
                    *len,
                )
            }),
        }
    }
}

/// The indexes in `range` that are not among `letters`, which are sorted.
pub fn good_in(range: Range<usize>, letters: &[PlannedLetter]) -> impl Iterator<Item = usize> {
    range.filter(|index| {
        letters
            .binary_search_by_key(index, |letter| letter.index)
            .is_err()
    })
}

/// The limit to try after a piece of `refused_bytes` was too large for no stated reason. It is only
/// a guess, so it rules out none from `first` on that is smaller alone than that piece.
pub fn guess_limit(
    refused_bytes: usize,
    records: &Records,
    first: usize,
    findings: &Findings,
) -> usize {
    good_in(first..records.len(), &findings.letters)
        .map(|index| len_alone(&records.get(index), findings.labels(index)))
        .filter(|alone| *alone < refused_bytes)
        .fold(refused_bytes / 2, usize::max)
}

/// Cuts the good records from `first` on. Those that cannot be written at all become letters.
pub fn cut(
    batch: &Batch,
    records: &Records,
    first: usize,
    findings: &mut Findings,
    limits: TopicLimits,
    new_id: &mut dyn FnMut() -> Uuid,
) -> VecDeque<Piece> {
    let mut pieces = VecDeque::new();
    let mut oversized = Vec::new();
    for index in good_in(first..records.len(), &findings.letters) {
        let (record, labels) = (records.get(index), findings.labels(index));
        let added = max_len(&record, labels);
        match pieces.back_mut() {
            Some(Piece::Records { range, len }) if *len + added <= limits.fill_bytes() => {
                (range.end, *len) = (index + 1, *len + added);
            }
            _ if limits.takes(&record, labels) => {
                pieces.push_back(Piece::Records {
                    range: index..index + 1,
                    len: BATCH_HEADER_BYTES + added,
                });
            }
            _ => {
                let large = LargeRecord {
                    batch,
                    record,
                    topic: &findings.topic,
                    labels,
                };
                match large.fit(limits, new_id) {
                    Ok(fitted) => pieces.push_back(Piece::of(fitted, index)),
                    Err(violation) => {
                        oversized.push(PlannedLetter::new(index, Arc::new(violation)))
                    }
                }
            }
        }
    }
    findings.letters.append(&mut oversized);
    findings.letters.sort_by_key(|letter| letter.index);
    match findings.queue(records.len(), false) {
        true => cut(batch, records, first, findings, limits, new_id),
        false => pieces,
    }
}
