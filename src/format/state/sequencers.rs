//! A transactional producer's sequence numbers, which a sidecar that stops leaves for the next.
//!
//! All records of one producer and epoch share a key, so compaction keeps only the last.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::Kind;

/// A producer id with one of its epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProducerEpoch {
    pub producer_id: i64,
    pub epoch: i16,
}

impl ProducerEpoch {
    pub fn key(self) -> Vec<u8> {
        let kind = SequencersRecord::KIND;
        format!("{kind}/{}/{}", self.producer_id, self.epoch).into_bytes()
    }

    pub fn in_key(key: &[u8]) -> Option<Self> {
        let (_, id) = str::from_utf8(key).ok()?.split_once('/')?;
        let (producer_id, epoch) = id.split_once('/')?;
        let producer = Self {
            producer_id: producer_id.parse().ok()?,
            epoch: epoch.parse().ok()?,
        };
        (producer.key() == key).then_some(producer)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum SequencersRecord {
    Saved(SavedProducer),
    /// Asks for the sole use of what was saved at `offset`. The first to ask gets it.
    Taken {
        offset: i64,
        by: String,
    },
}

impl Kind for SequencersRecord {
    const KIND: &'static str = "sequencers";
    const IS_OPTIONAL: bool = true;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedProducer {
    /// Whether the epoch has written to no partition but these.
    pub has_all_partitions: bool,
    pub must_abort: bool,
    pub partitions: Vec<SavedSequencer>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedSequencer {
    pub topic: String,
    pub partition: i32,
    pub client_next: i32,
    /// `None` if only the broker can tell.
    pub upstream_next: Option<i32>,
    /// Whether the client may have left out sequence numbers, as some do after an abort.
    pub may_skip: bool,
    /// Whether a late write of a killed sidecar may still take `upstream_next`.
    pub is_contested: bool,
    /// The last ones that were settled, oldest first.
    pub batches: Vec<SavedBatch>,
}

/// The first sequence, the one after the last, the CRC, the length, the digest of the records, and
/// the offset that the client was told.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedBatch(
    pub i32,
    pub i32,
    pub u32,
    pub u32,
    pub Option<NonZeroU64>,
    pub i64,
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_records_are_stored_as_the_manual_says() {
        let saved = r#"{"version":1,"optional":true,"state":"saved","has_all_partitions":true,"must_abort":false,"partitions":[{"topic":"t","partition":0,"client_next":3,"upstream_next":5,"may_skip":false,"is_contested":false,"batches":[[0,3,77,900,null,40]]}]}"#;
        let taken = r#"{"version":1,"optional":true,"state":"taken","offset":12,"by":"a"}"#;
        for text in [saved, taken] {
            let record = SequencersRecord::decode(text.as_bytes()).unwrap();
            assert_eq!(record.encode().value, text.as_bytes());
        }
    }
}
