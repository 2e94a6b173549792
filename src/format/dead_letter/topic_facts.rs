//! What a letter records of its topic, so that replay can tell what has changed since.

use uuid::Uuid;

use crate::wire::HeaderList;

const ID: &str = "headgate.topic-id";
const PARTITIONS: &str = "headgate.topic-partitions";
const COMPACTION: &str = "headgate.topic-compaction";
const OFF: &str = "off";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compaction {
    Off,
    /// The topic's `delete.retention.ms`.
    KeepsTombstonesMs(i64),
}

/// A letter lacks what its sidecar could not find out, or was too old to record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TopicFacts {
    pub id: Option<Uuid>,
    pub partitions: Option<i32>,
    pub compaction: Option<Compaction>,
}

impl TopicFacts {
    pub fn labels(&self) -> HeaderList {
        let mut labels = HeaderList::default();
        if let Some(id) = self.id {
            labels.push_text(ID, id);
        }
        if let Some(partitions) = self.partitions {
            labels.push_text(PARTITIONS, partitions);
        }
        match self.compaction {
            Some(Compaction::Off) => labels.push_text(COMPACTION, OFF),
            Some(Compaction::KeepsTombstonesMs(ms)) => labels.push_text(COMPACTION, ms),
            None => {}
        }
        labels
    }

    /// Takes any header of a stored letter. One that cannot be read counts as missing.
    pub(super) fn read_label(&mut self, name: &[u8], value: Option<&[u8]>) {
        let text = value.and_then(|value| str::from_utf8(value).ok());
        let text = text.unwrap_or_default();
        if name == ID.as_bytes() {
            self.id = text.parse().ok();
        } else if name == PARTITIONS.as_bytes() {
            self.partitions = text.parse().ok();
        } else if name == COMPACTION.as_bytes() {
            let off = (text == OFF).then_some(Compaction::Off);
            self.compaction = off.or(text.parse().ok().map(Compaction::KeepsTombstonesMs));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(labels: &HeaderList) -> TopicFacts {
        let mut facts = TopicFacts::default();
        for (name, value) in labels.view().iter() {
            facts.read_label(name, value);
        }
        facts
    }

    #[test]
    fn the_stored_format_does_not_change() {
        for (compaction, text) in [
            (Compaction::Off, "off"),
            (Compaction::KeepsTombstonesMs(50), "50"),
        ] {
            let mut stored = HeaderList::default();
            stored.push_text("headgate.topic-id", "00000000-0000-0000-0000-000000000007");
            stored.push_text("headgate.topic-partitions", "6");
            stored.push_text("headgate.topic-compaction", text);
            let facts = TopicFacts {
                id: Some(Uuid::from_u128(7)),
                partitions: Some(6),
                compaction: Some(compaction),
            };
            assert!(facts.labels().view().iter().eq(stored.view().iter()));
            assert_eq!(read(&stored), facts);
        }
    }

    #[test]
    fn a_label_that_cannot_be_read_counts_as_missing() {
        let mut stored = HeaderList::default();
        stored.push_text(ID, "7");
        stored.push(PARTITIONS.as_bytes(), None);
        stored.push(COMPACTION.as_bytes(), Some(b"\xff"));
        assert_eq!(read(&stored), TopicFacts::default());
    }
}
