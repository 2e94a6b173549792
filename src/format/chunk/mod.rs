//! The chunk format: one record too large for its topic, as several that fit.
//!
//! `docs/reference/formats.md` specifies it. Stored chunks must stay readable, so a change here
//! needs a new `VERSION`.

mod assembly;

use uuid::Uuid;

pub use self::assembly::{Assembly, Label};
use super::content::{Layout, Namespace, Seal};
use crate::wire::{BATCH_HEADER_BYTES, Draft, Headers, Record};

pub const HEADERS: Namespace = Namespace("headgate.chunk.");
const VERSION: u32 = 1;
/// Room for the batch's header, the record's own framing and the `headgate.chunk.*` headers.
pub const FRAMING_BYTES: usize = BATCH_HEADER_BYTES + 448;
/// How much of that is left over in a chunk that names no previous one.
pub const SPARE_BYTES: usize = 96;
const MIN_CHUNK_BYTES: usize = 64;
/// How far a reader looks without finding anything, where chunks do not say where the one before
/// them is.
pub const MAX_BLIND_OFFSETS: i64 = 1_000_000;

/// Where one record is cut. The same record and cut always give the same chunks.
#[derive(Debug)]
pub struct Cut {
    group: Uuid,
    layout: Layout,
    chunk_bytes: usize,
    seal: Seal,
}

impl Cut {
    /// Cuts `record` so that each chunk, with `labels_len` bytes of further headers, makes a batch
    /// of at most `max_bytes`. `None` if this layout would leave too little room for content.
    pub fn new(
        record: &Record<'_>,
        layout: Layout,
        labels_len: usize,
        max_bytes: usize,
        group: Uuid,
    ) -> Option<Self> {
        let room = max_bytes.checked_sub(FRAMING_BYTES + labels_len)?;
        let chunk_bytes = room
            .checked_sub(layout.repeated_bytes(record)?)
            .filter(|left| *left >= MIN_CHUNK_BYTES.max(room / 4))?;
        Some(Self {
            group,
            layout,
            chunk_bytes,
            seal: Seal::of(layout.content(record)),
        })
    }

    pub fn count(&self) -> usize {
        self.seal.length.div_ceil(self.chunk_bytes).max(1)
    }

    /// `previous` is the offset of the chunk before this one, as far as the writer knows.
    pub fn chunk<'a>(
        &self,
        record: &Record<'a>,
        index: usize,
        previous: Option<i64>,
        labels: Option<Headers<'_>>,
    ) -> Draft<'a> {
        let part = self
            .layout
            .content(record)
            .chunks(self.chunk_bytes)
            .nth(index);
        let mut draft = self
            .layout
            .stand_in(record, part.unwrap_or_default(), labels);
        let headers = &mut draft.headers;
        HEADERS.put(headers, "version", VERSION);
        HEADERS.put(headers, "group", self.group);
        HEADERS.put(headers, "index", index);
        HEADERS.put(headers, "count", self.count());
        HEADERS.put_layout(headers, self.layout);
        if let Some(offset) = previous {
            HEADERS.put(headers, "previous", offset);
        }
        if index + 1 == self.count() {
            HEADERS.put_seal(headers, &self.seal);
        }
        draft
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Batch, Codec, HeaderList};

    #[test]
    fn chunks_fit_their_limit_and_join_to_the_original() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let value: Vec<u8> = (0..random.usize(..20_000)).map(|_| random.u8(..)).collect();
            let mut headers = HeaderList::default();
            headers.push(
                b"headgate.chunk.index",
                Some(&vec![b'7'; random.usize(..300)]),
            );
            let batch = Batch::of(
                Codec::None,
                [Draft {
                    timestamp: 1,
                    key: Some(b"k"),
                    value: Some(&value),
                    headers,
                }],
            );
            let records = batch.inflated();
            let (record, max_bytes) = (records.get(0), random.usize(1100..5000));
            for (layout, whole) in [
                (Layout::Value, &value[..]),
                (Layout::Record { keyed: true }, record.body),
            ] {
                let cut = Cut::new(&record, layout, 0, max_bytes, Uuid::nil()).unwrap();
                let mut joined = Vec::new();
                for index in 0..cut.count() {
                    let chunk = cut.chunk(&record, index, Some(i64::MAX), None);
                    assert!(BATCH_HEADER_BYTES + chunk.max_len() <= max_bytes);
                    assert_eq!(
                        chunk
                            .headers
                            .view()
                            .iter()
                            .filter(|(name, _)| *name == b"headgate.chunk.index")
                            .count(),
                        1
                    );
                    joined.extend_from_slice(chunk.value.unwrap());
                }
                assert_eq!(joined, whole);
            }
        }
    }
}
