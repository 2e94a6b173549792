//! The header of a record that `erase` has copied to the end of the dead-letter topic.
//!
//! It is one short header, since the record may have left little room under `max.message.bytes`.

use std::fmt;

use uuid::Uuid;

use crate::wire::{HeaderList, Headers, OwnedRecord};

pub const HEADER: &str = "headgate.moved";
const OVERTAKEN: &str = "overtaken";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moved {
    /// Where and when the record was first written, however often it has been moved since.
    pub offset: i64,
    pub timestamp: i64,
    /// The dead-letter topic that `offset` is of.
    pub topic_id: Uuid,
    /// The same in all copies of one move, and in no others of the partition.
    pub move_id: i64,
    /// Its place among those, from 0.
    pub index: u64,
    /// Whether a later letter of its key was replayed from an earlier topic. That letter, which
    /// showed it, is erased.
    pub is_overtaken: bool,
}

impl Moved {
    /// `None` for a record that is no copy.
    pub fn read(headers: Headers<'_>) -> Option<Self> {
        Self::parse(headers.last(HEADER)?)
    }

    pub fn parse(value: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(value).ok()?.split(' ');
        let offset = words.next()?.parse().ok();
        Some(Self {
            offset: offset.filter(|offset| (0..i64::MAX).contains(offset))?,
            timestamp: words.next()?.parse().ok()?,
            topic_id: words.next()?.parse().ok()?,
            move_id: words.next()?.parse().ok()?,
            index: words.next()?.parse().ok()?,
            is_overtaken: words.any(|word| word == OVERTAKEN),
        })
    }

    /// The record as it was first written.
    pub fn original(&self, copy: OwnedRecord) -> OwnedRecord {
        let stored = copy.headers.view();
        let mut headers = HeaderList::with_capacity(stored.encoded_len());
        for (name, value) in stored.iter().filter(|it| it.0 != HEADER.as_bytes()) {
            headers.push(name, value);
        }
        OwnedRecord {
            timestamp: self.timestamp,
            headers,
            ..copy
        }
    }

    pub fn copy(&self, mut original: OwnedRecord, now_ms: i64) -> OwnedRecord {
        original.headers.push_text(HEADER, self);
        original.timestamp = now_ms;
        original
    }
}

impl fmt::Display for Moved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            offset,
            timestamp,
            topic_id,
            move_id,
            index,
            is_overtaken,
        } = self;
        write!(f, "{offset} {timestamp} {topic_id} {move_id} {index}")?;
        match is_overtaken {
            true => write!(f, " {OVERTAKEN}"),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "41 2000 00000000-0000-0000-0000-000000000007 90 3";

    #[test]
    fn the_stored_format_does_not_change() {
        for (text, is_overtaken) in [
            (STORED.into(), false),
            (format!("{STORED} overtaken"), true),
        ] {
            let moved = Moved {
                offset: 41,
                timestamp: 2000,
                topic_id: Uuid::from_u128(7),
                move_id: 90,
                index: 3,
                is_overtaken,
            };
            assert_eq!(Moved::parse(text.as_bytes()), Some(moved));
            assert_eq!(moved.to_string(), text);
        }
        for text in ["", "41", &STORED.replace("41", "-1")] {
            assert_eq!(Moved::parse(text.as_bytes()), None);
        }
    }
}
