//! Puts a group's content together again, starting from its last chunk.

use bytes::Bytes;

use super::{HEADERS, VERSION};
use crate::format::content::Damage;
use crate::wire::Headers;

/// What every chunk says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub group: String,
    pub index: usize,
    pub count: usize,
    /// A hint only: a copy of the topic has other offsets.
    pub previous: Option<i64>,
}

impl Label {
    /// `None` for a record that is no chunk.
    pub fn read(headers: Headers<'_>) -> Result<Option<Self>, Damage> {
        if !HEADERS.is_used_in(headers) {
            return Ok(None);
        }
        HEADERS.check_version(headers, VERSION)?;
        let label = Self {
            group: HEADERS.get(headers, "group")?,
            index: HEADERS.get(headers, "index")?,
            count: HEADERS.get(headers, "count")?,
            previous: HEADERS.get(headers, "previous").ok(),
        };
        if label.index < label.count {
            Ok(Some(label))
        } else {
            Err(Damage::Label)
        }
    }

    pub fn is_last(&self) -> bool {
        self.index + 1 == self.count
    }
}

pub struct Assembly {
    group: String,
    content: Vec<u8>,
    /// The length of every chunk but the last.
    chunk_bytes: usize,
    /// Whether each chunk is in place, up to the last that is not.
    placed: Vec<bool>,
    /// The index and the hint of the lowest chunk that is in place, and of the last one that closed
    /// up to those after it.
    hints: [(usize, Option<i64>); 2],
}

impl Assembly {
    /// `content` is the room for all of it. A byte is allocated for each chunk.
    pub fn new(last: Label, value: &[u8], mut content: Vec<u8>) -> Result<Self, Damage> {
        let before = content
            .len()
            .checked_sub(value.len())
            .ok_or(Damage::Label)?;
        let chunk_bytes = before.checked_div(last.index).unwrap_or(0);
        if chunk_bytes * last.index != before
            || (last.index > 0 && chunk_bytes < super::MIN_CHUNK_BYTES)
        {
            return Err(Damage::Label);
        }
        content[before..].copy_from_slice(value);
        Ok(Self {
            group: last.group,
            content,
            chunk_bytes,
            placed: vec![false; last.index],
            hints: [(last.index, last.previous); 2],
        })
    }

    /// Takes a chunk if it is one that the group lacks, and says whether it was.
    pub fn offer(&mut self, label: &Label, value: &[u8]) -> bool {
        if label.group != self.group
            || value.len() != self.chunk_bytes
            || self.placed.get(label.index) != Some(&false)
        {
            return false;
        }
        self.content[label.index * self.chunk_bytes..][..value.len()].copy_from_slice(value);
        self.placed[label.index] = true;
        self.hints[0] = self.hints[0].min((label.index, label.previous));
        if label.index + 1 == self.placed.len() {
            self.hints[1] = (label.index, label.previous);
        }
        while self.placed.pop_if(|placed| *placed).is_some() {}
        true
    }

    pub fn chunk_bytes(&self) -> usize {
        self.chunk_bytes
    }

    /// How many chunks there are up to the last one that is missing.
    pub fn outstanding(&self) -> usize {
        self.placed.len()
    }

    /// Where the last missing chunk is said to be.
    pub fn hint(&self) -> Option<i64> {
        let mut hints = self.hints.iter();
        hints.find(|it| it.0 == self.outstanding())?.1
    }

    /// Whether every chunk in place comes after all that are missing.
    pub fn has_no_holes(&self) -> bool {
        self.hints[0].0 == self.outstanding()
    }

    pub fn into_content(self) -> Bytes {
        self.content.into()
    }
}
