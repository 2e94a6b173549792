//! Fits a record that is too large for its topic: compressed if that is enough, and otherwise as
//! chunks or as a claim check. The proxy and replay both go by this.

use uuid::Uuid;

use super::topic::TopicSettings;
use crate::format::chunk::Cut;
use crate::format::claim_check::Check;
use crate::format::content::Layout;
use crate::format::reserved;
use crate::policy::{Oversize, Rule, Violation};
use crate::wire::{BATCH_HEADER_BYTES, Batch, Codec, Encoded, Headers, Record, compresses_to};

/// What a topic takes.
#[derive(Clone, Copy, Debug)]
pub struct TopicLimits {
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

/// What a sidecar or a command has for large records.
#[derive(Clone, Copy)]
pub struct Means {
    pub has_store: bool,
    pub chunk_bytes: usize,
    pub max_built_bytes: usize,
}

impl TopicLimits {
    pub fn new(settings: TopicSettings, oversize: Oversize, means: Means) -> Self {
        let overflow = match (oversize, settings.compacted, means.has_store) {
            (Oversize::DeadLetter, ..) => Overflow::DeadLetter(
                "its policy rules chunks out; raise the topic's max.message.bytes, or set oversize = \"chunk\"",
            ),
            (Oversize::ClaimCheck, _, true) | (_, true, true) => Overflow::ClaimCheck,
            (Oversize::ClaimCheck, _, false) => {
                Overflow::DeadLetter("its policy asks for a claim check; set --store")
            }
            (Oversize::Chunk, true, false) => Overflow::DeadLetter(
                "compaction would destroy its chunks; set --store, or raise the topic's max.message.bytes",
            ),
            (Oversize::Chunk, false, _) => Overflow::Chunks(means.chunk_bytes),
        };
        Self {
            max_bytes: settings.max_batch_bytes,
            max_built_bytes: means.max_built_bytes,
            may_compress: !settings.stores_uncompressed,
            overflow,
        }
    }

    pub fn piece_bytes(&self) -> usize {
        self.max_bytes.min(self.max_built_bytes)
    }

    /// What we fill a batch to, leaving room for a broker that compresses it again.
    pub fn fill_bytes(&self) -> usize {
        self.piece_bytes() - self.piece_bytes() / 64
    }

    pub fn takes(&self, record: &Record<'_>, labels: Option<Headers<'_>>) -> bool {
        len_alone(record, labels) <= self.piece_bytes()
    }
}

/// The most that a client's record takes in a batch, with its headers escaped and `labels` added.
pub fn max_len(record: &Record<'_>, labels: Option<Headers<'_>>) -> usize {
    // The count of its headers can take one more byte.
    let labels_len = labels.map_or(0, |it| it.encoded_len() + 1);
    record.max_len() + reserved::growth(record.headers) + labels_len
}

/// The most that a batch of this one record takes.
pub fn len_alone(record: &Record<'_>, labels: Option<Headers<'_>>) -> usize {
    BATCH_HEADER_BYTES + max_len(record, labels)
}

/// The form in which a large record is written. A number is the most that one of its batches takes.
pub enum Fitted {
    Compressed(Codec, Encoded),
    Chunks(Cut, usize),
    Pointer(Check, usize),
}

pub struct LargeRecord<'a> {
    /// Gives the attributes and the codec of what is built.
    pub batch: &'a Batch,
    /// As its producer sent it.
    pub record: Record<'a>,
    pub topic: &'a str,
    /// Headers of headgate's own that it must also carry.
    pub labels: Option<Headers<'a>>,
}

impl LargeRecord<'_> {
    pub fn fit(
        &self,
        limits: TopicLimits,
        new_id: &mut dyn FnMut() -> Uuid,
    ) -> Result<Fitted, Violation> {
        self.compress(limits)
            .map_or_else(|| self.overflow(limits, new_id()), Ok)
    }

    /// The client's codec is one that its consumers read, and every consumer reads gzip.
    fn compress(&self, limits: TopicLimits) -> Option<Fitted> {
        if !limits.may_compress || self.record.headers.encoded_len() > limits.piece_bytes() {
            return None;
        }
        let own =
            Some(self.batch.codec()).filter(|codec| ![Codec::None, Codec::Gzip].contains(codec));
        // gzip takes ten times as long to give up. Where chunks will do, a record that zstd leaves
        // far too large is not worth that.
        let hopeless_bytes = limits.piece_bytes().saturating_mul(2);
        if matches!(limits.overflow, Overflow::Chunks(_))
            && self.record.body.len() > hopeless_bytes
            && !compresses_to(self.record.body, hopeless_bytes)
        {
            return None;
        }
        own.into_iter().chain([Codec::Gzip]).find_map(|codec| {
            let draft = reserved::labelled(&self.record, self.labels);
            let built = self
                .batch
                .rebuild(codec, std::iter::once(draft), limits.piece_bytes())?;
            Some(Fitted::Compressed(codec, built))
        })
    }

    fn overflow(&self, limits: TopicLimits, id: Uuid) -> Result<Fitted, Violation> {
        let (record, full) = (&self.record, limits.fill_bytes());
        let labels_len = self.labels.map_or(0, Headers::encoded_len);
        let fitted = match limits.overflow {
            Overflow::DeadLetter(cause) => return Err(self.oversize(limits, cause)),
            Overflow::ClaimCheck => Check::new(record, self.topic, labels_len, full, id)
                .map(|check| Fitted::Pointer(check, full)),
            // A large key or large headers may leave room only in a batch of the full size.
            Overflow::Chunks(bytes) => Layout::KEYED
                .into_iter()
                .flat_map(|layout| [(layout, bytes.min(full)), (layout, full)])
                .find_map(|(layout, len)| {
                    Some(Fitted::Chunks(
                        Cut::new(record, layout, labels_len, len, id)?,
                        len,
                    ))
                }),
        };
        fitted.ok_or_else(|| self.oversize(limits, NO_ROOM))
    }

    fn oversize(&self, limits: TopicLimits, cause: &str) -> Violation {
        oversize(self.record.body.len(), limits, cause)
    }
}

pub const NO_ROOM: &str =
    "its key leaves no room for a chunk or a pointer; raise the topic's max.message.bytes";

pub fn oversize(record_bytes: usize, limits: TopicLimits, cause: &str) -> Violation {
    let max_bytes = limits.piece_bytes();
    Violation {
        rule: Rule::Oversize,
        path: String::new(),
        reason: format!(
            "the record takes {record_bytes} bytes, its topic takes {max_bytes}, and {cause}"
        ),
        change: None,
    }
}
