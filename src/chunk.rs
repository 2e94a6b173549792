//! The chunk format: one record too large for its topic, as several that fit.
//!
//! `docs/formats.md` specifies it. Stored chunks must stay readable, so a change here needs a new
//! `VERSION`.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::reserved;
use crate::wire::{BATCH_HEADER_BYTES, Draft, HeaderList, Headers, Record};

const VERSION: u32 = 1;
/// Room for the batch's header, the record's own framing and the `headgate.chunk.*` headers.
const FRAMING_BYTES: usize = BATCH_HEADER_BYTES + 384;
const MIN_CHUNK_BYTES: usize = 64;

/// What is cut up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The value. Each chunk repeats the key and the headers.
    Value,
    /// Key, value and headers as Kafka encodes them, when the headers cannot be repeated.
    Record { keyed: bool },
}

/// Where one record is cut. The same record and cut always give the same chunks.
#[derive(Debug)]
pub struct Cut {
    group: Uuid,
    layout: Layout,
    chunk_bytes: usize,
    count: usize,
    checksum: [u8; 32],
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
        let key_len = record.key.map_or(0, <[u8]>::len);
        let repeated = match layout {
            Layout::Value => {
                record.value?;
                key_len + record.headers.encoded_len() + reserved::growth(record.headers)
            }
            Layout::Record { keyed } => key_len * usize::from(keyed),
        };
        let room = max_bytes.checked_sub(FRAMING_BYTES + labels_len)?;
        let chunk_bytes = room
            .checked_sub(repeated)
            .filter(|left| *left >= MIN_CHUNK_BYTES.max(room / 4))?;
        let content = content(record, layout);
        let count = content.len().div_ceil(chunk_bytes).max(1);
        Some(Self {
            group,
            layout,
            chunk_bytes,
            count,
            checksum: Sha256::digest(content).into(),
        })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn chunk<'a>(
        &self,
        record: &Record<'a>,
        index: usize,
        labels: Option<Headers<'_>>,
    ) -> Draft<'a> {
        let mut draft = match self.layout {
            Layout::Value => reserved::escape(record),
            Layout::Record { keyed } => Draft {
                timestamp: record.timestamp,
                key: record.key.filter(|_| keyed),
                value: None,
                headers: HeaderList::default(),
            },
        };
        let content = content(record, self.layout);
        draft.value = Some(
            content
                .chunks(self.chunk_bytes)
                .nth(index)
                .unwrap_or_default(),
        );
        let headers = &mut draft.headers;
        if let Some(labels) = labels {
            headers.extend(labels);
        }
        headers.push_text("headgate.chunk.version", VERSION);
        headers.push_text("headgate.chunk.group", self.group);
        headers.push_text("headgate.chunk.index", index);
        headers.push_text("headgate.chunk.count", self.count);
        if self.layout != Layout::Value {
            headers.push_text("headgate.chunk.layout", "record");
        }
        if index + 1 == self.count {
            headers.push_text("headgate.chunk.length", content.len());
            headers.push_text("headgate.chunk.checksum", hex::encode(self.checksum));
        }
        draft
    }
}

fn content<'a>(record: &Record<'a>, layout: Layout) -> &'a [u8] {
    match layout {
        Layout::Value => record.value.unwrap_or_default(),
        Layout::Record { .. } => record.body,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Batch, Codec};

    #[test]
    fn the_stored_format_does_not_change() {
        let records = Batch::of_values(Codec::None, [&[b'a'; 100][..]]).inflated();
        let cut = Cut::new(
            &records.get(0),
            Layout::Value,
            0,
            FRAMING_BYTES + 3 + 64,
            Uuid::from_u128(1),
        )
        .unwrap();
        let last = cut.chunk(&records.get(0), 1, None);
        let text = |bytes| str::from_utf8(bytes).unwrap();
        let headers: Vec<_> = last
            .headers
            .view()
            .iter()
            .map(|(name, value)| (text(name), text(value.unwrap())))
            .collect();
        assert_eq!(
            (last.key, last.value),
            (Some(&b"key"[..]), Some(&[b'a'; 36][..]))
        );
        assert_eq!(
            headers,
            [
                ("headgate.chunk.version", "1"),
                (
                    "headgate.chunk.group",
                    "00000000-0000-0000-0000-000000000001"
                ),
                ("headgate.chunk.index", "1"),
                ("headgate.chunk.count", "2"),
                ("headgate.chunk.length", "100"),
                (
                    "headgate.chunk.checksum",
                    "2816597888e4a0d3a36b82b83316ab32680eb8f00f8cd3b904d681246d285a0e"
                ),
            ]
        );
    }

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
            let (record, max_bytes) = (records.get(0), random.usize(1000..5000));
            for (layout, whole) in [
                (Layout::Value, &value[..]),
                (Layout::Record { keyed: true }, record.body),
            ] {
                let cut = Cut::new(&record, layout, 0, max_bytes, Uuid::nil()).unwrap();
                let mut joined = Vec::new();
                for index in 0..cut.count() {
                    let chunk = cut.chunk(&record, index, None);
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
