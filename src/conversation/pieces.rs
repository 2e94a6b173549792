//! Cuts a batch into pieces that its topic takes: split first, then compress, then chunk or
//! leave a claim check.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;

use super::{Findings, Letter};
use crate::chunk::Cut;
use crate::claim::Check;
use crate::content::Layout;
use crate::gate::{Rule, Violation};
use crate::reserved;
use crate::wire::{BATCH_HEADER_BYTES, Batch, Codec, Encoded, Record, Records};

/// What a topic takes.
#[derive(Clone, Copy, Debug)]
pub struct Fit {
    /// The largest batch that the broker takes.
    pub max_bytes: usize,
    /// The largest batch that there is memory to build.
    pub max_built_bytes: usize,
    /// False where the broker would undo our compression.
    pub may_compress: bool,
    pub overflow: Overflow,
}

/// What becomes of a record that does not fit even when compressed.
#[derive(Clone, Copy, Debug)]
pub enum Overflow {
    /// Chunks in batches of up to this size.
    Chunks(usize),
    ClaimCheck,
    /// With the cause, and the way out.
    DeadLetter(&'static str),
}

impl Fit {
    pub fn piece_bytes(&self) -> usize {
        self.max_bytes.min(self.max_built_bytes)
    }

    /// What we fill a piece to, leaving room for a broker that compresses it again.
    fn fill_bytes(&self) -> usize {
        self.piece_bytes() - self.piece_bytes() / 64
    }

    pub fn takes(&self, record: &Record<'_>) -> bool {
        len_alone(record) <= self.piece_bytes()
    }
}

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
    /// A record's chunks from `next` on.
    Chunks {
        record: usize,
        cut: Arc<Cut>,
        next: usize,
        /// The offset of the chunk before `next`.
        previous: Option<i64>,
        len: usize,
    },
    /// A pointer to a record's body in the store.
    Pointer {
        record: usize,
        check: Arc<Check>,
        len: usize,
    },
}

impl Piece {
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

    pub fn build(&self, batch: &Batch, records: &Records, letters: &[Letter]) -> Option<Encoded> {
        let good = || {
            good_in(self.range(batch.count()), letters)
                .map(|index| reserved::escape(&records.get(index)))
        };
        // Sized uncompressed, so it goes out that way if the client's codec would make it grow.
        let mut codecs = [batch.codec(), Codec::None].into_iter();
        match self {
            Self::Whole => Some(batch.whole()),
            Self::Pointer { record, check, len } => batch.rebuild(
                Codec::None,
                std::iter::once(check.pointer(&records.get(*record), None)),
                *len,
            ),
            Self::Records { len, .. } => {
                codecs.find_map(|codec| batch.rebuild(codec, good(), *len))
            }
            Self::Compressed { codec, len, .. } => batch.rebuild(*codec, good(), *len),
            Self::Chunks {
                record,
                cut,
                next,
                previous,
                len,
            } => codecs.find_map(|codec| {
                batch.rebuild(
                    codec,
                    std::iter::once(cut.chunk(&records.get(*record), *next, *previous, None)),
                    *len,
                )
            }),
        }
    }
}

/// The indexes in `range` that are not among `letters`, which are sorted.
pub fn good_in(range: Range<usize>, letters: &[Letter]) -> impl Iterator<Item = usize> {
    range.filter(|index| {
        letters
            .binary_search_by_key(index, |letter| letter.index)
            .is_err()
    })
}

fn max_len(record: &Record<'_>) -> usize {
    record.max_len() + reserved::growth(record.headers)
}

/// The most that a batch of this one record takes.
fn len_alone(record: &Record<'_>) -> usize {
    BATCH_HEADER_BYTES + max_len(record)
}

/// The limit to try after a piece of `refused_bytes` was too large for no stated reason. It is only
/// a guess, so it rules out none of the remaining records that is smaller alone than that piece.
pub fn guess_limit<'a>(refused_bytes: usize, remaining: impl Iterator<Item = Record<'a>>) -> usize {
    remaining
        .map(|record| len_alone(&record))
        .filter(|alone| *alone < refused_bytes)
        .fold(refused_bytes / 2, usize::max)
}

/// Cuts the good records from `first` on. Those that cannot be written at all become letters.
pub fn cut(
    batch: &Batch,
    records: &Records,
    first: usize,
    findings: &mut Findings,
    fit: Fit,
    new_id: &mut dyn FnMut() -> Uuid,
) -> VecDeque<Piece> {
    let Findings { topic, letters, .. } = findings;
    let mut pieces = VecDeque::new();
    let mut oversized = Vec::new();
    for index in good_in(first..records.len(), letters) {
        let record = records.get(index);
        let added = max_len(&record);
        match pieces.back_mut() {
            Some(Piece::Records { range, len }) if *len + added <= fit.fill_bytes() => {
                (range.end, *len) = (index + 1, *len + added);
            }
            _ if fit.takes(&record) => {
                pieces.push_back(Piece::Records {
                    range: index..index + 1,
                    len: BATCH_HEADER_BYTES + added,
                });
            }
            _ => match compress(batch, &record, index, fit)
                .map_or_else(|| overflow(&record, index, topic, fit, new_id()), Ok)
            {
                Ok(piece) => pieces.push_back(piece),
                Err(violation) => oversized.push(Letter::new(index, Arc::new(violation))),
            },
        }
    }
    letters.append(&mut oversized);
    letters.sort_by_key(|letter| letter.index);
    pieces
}

/// The client's codec is one that its consumers read, and every consumer reads gzip.
fn compress(batch: &Batch, record: &Record<'_>, index: usize, fit: Fit) -> Option<Piece> {
    if !fit.may_compress || record.headers.encoded_len() > fit.piece_bytes() {
        return None;
    }
    let own = Some(batch.codec()).filter(|codec| ![Codec::None, Codec::Gzip].contains(codec));
    own.into_iter().chain([Codec::Gzip]).find_map(|codec| {
        let len = batch
            .rebuild(
                codec,
                std::iter::once(reserved::escape(record)),
                fit.piece_bytes(),
            )?
            .len();
        Some(Piece::Compressed {
            record: index,
            codec,
            len,
        })
    })
}

fn overflow(
    record: &Record<'_>,
    index: usize,
    topic: &str,
    fit: Fit,
    id: Uuid,
) -> Result<Piece, Violation> {
    let oversize = |cause| Violation {
        rule: Rule::Oversize,
        path: String::new(),
        reason: format!(
            "the record takes {} bytes, its topic takes {}, and {cause}",
            record.body.len(),
            fit.piece_bytes()
        ),
        change: None,
    };
    let full = fit.fill_bytes();
    let piece = match fit.overflow {
        Overflow::DeadLetter(cause) => return Err(oversize(cause)),
        Overflow::ClaimCheck => {
            Check::new(record, topic, 0, full, id).map(|check| Piece::Pointer {
                record: index,
                check: Arc::new(check),
                len: full,
            })
        }
        // A large key or large headers may leave room only in a batch of the full size.
        Overflow::Chunks(bytes) => Layout::KEYED
            .into_iter()
            .flat_map(|layout| [(layout, bytes.min(full)), (layout, full)])
            .find_map(|(layout, len)| {
                let cut = Arc::new(Cut::new(record, layout, 0, len, id)?);
                Some(Piece::Chunks {
                    record: index,
                    cut,
                    next: 0,
                    previous: None,
                    len,
                })
            }),
    };
    piece.ok_or_else(|| {
        oversize(
            "its key leaves no room for a chunk or a pointer; raise the topic's max.message.bytes",
        )
    })
}
