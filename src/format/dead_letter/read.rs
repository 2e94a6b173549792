//! A stored dead letter, read back into the refused record and what its headers say about it.

use std::sync::Arc;

use super::topic_facts::TopicFacts;
use super::{LABELS, VERSION};
use crate::format::content::Damage;
use crate::format::state::mark::{LetterPartition, Resolution};
use crate::format::{chunk, reserved};
use crate::wire::{HeaderList, OwnedRecord, Place, StoredRecord};

/// A hash of the record, which a retry repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LetterId([u8; 16]);

impl std::str::FromStr for LetterId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut id = [0; 16];
        hex::decode_to_slice(text.trim(), &mut id)
            .map(|()| Self(id))
            .map_err(|_| "a dead letter's id is 32 hexadecimal digits")
    }
}

impl std::fmt::Display for LetterId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[derive(Clone, Debug)]
pub struct Letter {
    pub id: LetterId,
    pub topic: String,
    pub letter_partition: LetterPartition,
    pub position: i64,
    pub topic_facts: TopicFacts,
    pub place: Place,
    pub refused_at_ms: i64,
    pub policy: String,
    pub rule: String,
    pub path: String,
    pub reason: String,
    pub change: Option<String>,
    /// The id and epoch of the producer whose transaction it was in.
    pub transaction: Option<(i64, i16)>,
    pub content: OwnedRecord,
    /// Set when its chunks cannot be joined. It then has no value.
    pub damage: Option<Damage>,
    /// What the content takes, whether or not it is here.
    pub size_bytes: usize,
    /// Set by the reader that knows the marks.
    pub resolution: Option<Arc<Resolution>>,
}

impl Letter {
    /// The refused record of a letter that has been read before, and found to have this timestamp.
    pub fn content_of(stored: OwnedRecord, timestamp: i64) -> OwnedRecord {
        let mut headers = HeaderList::default();
        for (name, value) in stored.headers.view().iter() {
            if !reserved::is_own(name) {
                headers.push(name, value);
            }
        }
        OwnedRecord {
            timestamp,
            headers,
            ..stored
        }
    }

    /// `None` for a record that is no dead letter of a known version.
    pub fn read(stored: StoredRecord, damage: Option<Damage>) -> Option<Self> {
        let record = stored.content;
        let (mut labels, mut headers) = ([None; LABELS.len()], HeaderList::default());
        let mut topic_facts = TopicFacts::default();
        for (name, value) in record.headers.view().iter() {
            if !reserved::is_own(name) {
                headers.push(name, value);
            } else if let Some(at) = LABELS.iter().position(|known| known.as_bytes() == name) {
                labels[at] = value.and_then(|value| str::from_utf8(value).ok());
            } else {
                topic_facts.read_label(name, value);
            }
        }
        let [
            Some(VERSION),
            Some(id),
            Some(topic),
            Some(partition),
            Some(position),
            Some(timestamp),
            policy,
            rule,
            path,
            reason,
            change,
            producer_id,
            epoch,
        ] = labels
        else {
            return None;
        };
        let text = |label: Option<&str>| label.unwrap_or_default().to_owned();
        let content = OwnedRecord {
            timestamp: timestamp.parse().ok()?,
            key: record.key,
            value: record.value.filter(|_| damage.is_none()),
            headers,
        };
        let seal = damage.and_then(|_| chunk::HEADERS.seal(record.headers.view()).ok());
        Some(Self {
            size_bytes: content.len_bytes() + seal.map_or(0, |seal| seal.length),
            content,
            id: id.parse().ok()?,
            topic: topic.to_owned(),
            letter_partition: LetterPartition {
                partition: partition.parse().ok().filter(|index| *index >= 0)?,
                dead_letter_partition: stored.partition,
            },
            position: position.parse().ok()?,
            topic_facts,
            place: stored.place,
            refused_at_ms: record.timestamp,
            policy: text(policy),
            rule: text(rule),
            path: text(path),
            reason: text(reason),
            change: change.map(str::to_owned),
            transaction: match producer_id.zip(epoch) {
                Some((id, epoch)) => Some((id.parse().ok()?, epoch.parse().ok()?)),
                None => None,
            },
            damage,
            resolution: None,
        })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    const STORED: &str = "trace=a headgate.client.id=mine headgate.version=1 \
        headgate.id=632f714a830b95a0f1f62b66128af800 headgate.topic=orders headgate.partition=2 \
        headgate.position=41 headgate.timestamp=1000 headgate.policy=default \
        headgate.rule=malformed headgate.path=$ headgate.reason=why headgate.change=c1 \
        headgate.producer-id=7 headgate.producer-epoch=1";

    fn read(text: &str) -> Option<Letter> {
        let mut headers = HeaderList::default();
        for (name, value) in text.split(' ').filter_map(|header| header.split_once('=')) {
            headers.push_text(name, value);
        }
        let record = OwnedRecord {
            timestamp: 2000,
            key: Some("k".into()),
            value: Some("{".into()),
            headers,
        };
        Letter::read(StoredRecord::at(0, 9, record), None)
    }

    pub fn sample() -> Letter {
        read(STORED).unwrap()
    }

    #[test]
    fn a_stored_letter_gives_back_the_record_and_only_its_own_headers() {
        let letter = sample();
        assert_eq!(letter.id.to_string(), "632f714a830b95a0f1f62b66128af800");
        assert_eq!(
            (letter.letter_partition.partition, letter.position),
            (2, 41)
        );
        assert_eq!(
            (letter.content.timestamp, letter.refused_at_ms),
            (1000, 2000)
        );
        assert_eq!(letter.transaction, Some((7, 1)));
        let names: Vec<_> = letter.content.headers.view().iter().map(|h| h.0).collect();
        assert_eq!(names, [&b"trace"[..], b"headgate.client.id"]);
    }

    #[test]
    fn a_record_that_is_no_letter_is_not_taken_for_one() {
        for (good, bad) in [
            ("version=1", "version=2"),
            ("partition=2", "partition=-2"),
            ("position=41", "position=x"),
            ("producer-id=7", "producer-id="),
            ("headgate.topic", "topic"),
        ] {
            assert!(read(&STORED.replace(good, bad)).is_none(), "{bad}");
        }
    }
}
