//! Cuts a batch into pieces that its topic takes: split first, then compress, then chunk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;

use super::Letter;
use crate::chunk::{Cut, Layout};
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
    /// Why chunks are ruled out, and the way out, if they are.
    pub no_chunks: Option<&'static str>,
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
        BATCH_HEADER_BYTES + max_len(record) <= self.piece_bytes()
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
        len: usize,
    },
}

impl Piece {
    pub fn range(&self, count: usize) -> Range<usize> {
        match self {
            Self::Whole => 0..count,
            Self::Records { range, .. } => range.clone(),
            Self::Compressed { record, .. } | Self::Chunks { record, .. } => *record..record + 1,
        }
    }

    /// The most that building it allocates.
    pub fn built_bytes(&self) -> usize {
        match self {
            Self::Whole => 0,
            Self::Records { len, .. } | Self::Compressed { len, .. } | Self::Chunks { len, .. } => {
                *len
            }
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
            Self::Records { len, .. } => {
                codecs.find_map(|codec| batch.rebuild(codec, good(), *len))
            }
            Self::Compressed { codec, len, .. } => batch.rebuild(*codec, good(), *len),
            Self::Chunks {
                record,
                cut,
                next,
                len,
            } => codecs.find_map(|codec| {
                batch.rebuild(
                    codec,
                    std::iter::once(cut.chunk(&records.get(*record), *next, None)),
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

/// Cuts the good records from `first` on. Those that cannot be written at all join `letters`.
pub fn cut(
    batch: &Batch,
    records: &Records,
    first: usize,
    letters: &mut Vec<Letter>,
    fit: Fit,
    new_group: &mut dyn FnMut() -> Uuid,
) -> VecDeque<Piece> {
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
                .map_or_else(|| chunk(&record, index, fit, new_group()), Ok)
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

fn chunk(record: &Record<'_>, index: usize, fit: Fit, group: Uuid) -> Result<Piece, Violation> {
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
    if let Some(cause) = fit.no_chunks {
        return Err(oversize(cause));
    }
    let len = fit.fill_bytes();
    let cut = [Layout::Value, Layout::Record { keyed: true }]
        .into_iter()
        .find_map(|layout| Cut::new(record, layout, 0, len, group))
        .ok_or_else(|| {
            oversize("its key leaves no room for a chunk; raise the topic's max.message.bytes")
        })?;
    Ok(Piece::Chunks {
        record: index,
        cut: Arc::new(cut),
        next: 0,
        len,
    })
}
