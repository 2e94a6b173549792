//! Records that outlive the frame that they came in.

use bytes::Bytes;

use super::{Draft, HeaderList};

#[derive(Clone, Debug, Default)]
pub struct OwnedRecord {
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    /// In their stored form, where a client's `headgate.X` is `headgate.client.X`.
    pub headers: HeaderList,
}

impl OwnedRecord {
    pub fn len_bytes(&self) -> usize {
        let len = |field: &Option<Bytes>| field.as_ref().map_or(0, Bytes::len);
        len(&self.key) + len(&self.value) + self.headers.view().encoded_len()
    }

    /// With its lengths, timestamp and offset.
    pub fn most_bytes_in_batch(&self) -> usize {
        self.len_bytes() + 36
    }

    pub fn draft(&self) -> Draft<'_> {
        Draft {
            timestamp: self.timestamp,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: self.headers.clone(),
        }
    }
}

impl From<Draft<'_>> for OwnedRecord {
    fn from(draft: Draft<'_>) -> Self {
        Self {
            timestamp: draft.timestamp,
            key: draft.key.map(Bytes::copy_from_slice),
            value: draft.value.map(Bytes::copy_from_slice),
            headers: draft.headers,
        }
    }
}

/// Where a record is in its partition, from its first chunk to its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub first_offset: i64,
    pub offset: i64,
}

/// A record that was read from a topic.
#[derive(Clone, Debug)]
pub struct StoredRecord {
    pub partition: i32,
    pub place: Place,
    pub content: OwnedRecord,
}

impl StoredRecord {
    pub fn at(partition: i32, offset: i64, content: OwnedRecord) -> Self {
        let place = Place {
            first_offset: offset,
            offset,
        };
        Self {
            partition,
            place,
            content,
        }
    }

    /// A copy of the content that does not keep the record's whole batch in memory.
    pub fn detached(&self) -> OwnedRecord {
        match self.place.first_offset == self.place.offset {
            true => self.content.draft().into(),
            false => self.content.clone(),
        }
    }
}
