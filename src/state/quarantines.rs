//! Schemas that were registered under a quarantine subject in place of their own. Approval finds
//! here where each belongs, and releases it once it is there.

use std::collections::BTreeMap;

use crate::format::state::registry::{Quarantine, QuarantineOpened, QuarantineReleased};
use crate::format::state::snapshot::Held;
use crate::format::state::{Kind, Unreadable};
use crate::gate::Side;
use crate::schema::{Fingerprint, SchemaId};

const MAX_PER_SUBJECT: usize = 200;
/// Pending changes keep these schemas' text in memory.
const MAX_BYTES: usize = 32 << 20;
const ENTRY_BYTES: usize = 2048;

/// Both maps are keyed by quarantine subject.
#[derive(Default)]
pub struct Quarantines {
    held: BTreeMap<String, Held>,
    released: BTreeMap<String, Quarantine>,
}

impl Quarantines {
    pub(super) fn open(&mut self, value: &[u8]) -> Result<(), Unreadable> {
        let QuarantineOpened { quarantine, schema } = Kind::decode(value)?;
        let key = quarantine.quarantine_subject.clone();
        let held = Held {
            quarantine,
            fingerprint: schema.fingerprint(),
            weight_bytes: ENTRY_BYTES + schema.text_bytes(),
        };
        self.held.insert(key, held);
        Ok(())
    }

    pub(super) fn release(&mut self, value: &[u8]) -> Result<(), Unreadable> {
        let QuarantineReleased { quarantine_subject } = Kind::decode(value)?;
        if let Some(held) = self.held.remove(&quarantine_subject) {
            self.released.insert(quarantine_subject, held.quarantine);
        }
        Ok(())
    }

    /// Those that are held, and those that were released.
    pub(super) fn snapshot(&self) -> (Vec<Held>, Vec<Quarantine>) {
        let (held, released) = (self.held.values(), self.released.values());
        (held.cloned().collect(), released.cloned().collect())
    }

    pub(super) fn restore(held: Vec<Held>, released: Vec<Quarantine>) -> Self {
        let key = |it: &Quarantine| it.quarantine_subject.clone();
        Self {
            held: held
                .into_iter()
                .map(|it| (key(&it.quarantine), it))
                .collect(),
            released: released.into_iter().map(|it| (key(&it), it)).collect(),
        }
    }

    pub fn holds(&self, quarantine_subject: &str) -> bool {
        self.held.contains_key(quarantine_subject)
    }

    pub fn has_room_for(&self, subject: &str) -> bool {
        let held = || self.held.values();
        held().filter(|it| it.quarantine.subject == subject).count() < MAX_PER_SUBJECT
            && held().map(|it| it.weight_bytes).sum::<usize>() < MAX_BYTES
    }

    /// The quarantines that hold a schema as it is used on one side of a topic. A Protobuf file is
    /// held with all its messages.
    pub fn of(
        &self,
        topic: &str,
        side: Side,
        fingerprint: Fingerprint,
    ) -> impl Iterator<Item = &Quarantine> {
        let held = self.held.values();
        held.filter(move |it| {
            it.fingerprint.text == fingerprint.text && it.quarantine.covers(topic, side)
        })
        .map(|it| &it.quarantine)
    }

    /// The quarantine subject that gave out this id. Producers keep the id after its release.
    pub fn subject_of(&self, topic: &str, side: Side, id: SchemaId) -> Option<&str> {
        let held = self.held.values().map(|it| &it.quarantine);
        let mut all = held.chain(self.released.values());
        let found = all
            .find(|it| SchemaId::Id(it.id) == id && it.topic.is_some() && it.covers(topic, side))?;
        Some(&found.quarantine_subject)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::Definition;
    use crate::schema::Format;

    const OPENED: &str = r#"{"version":1,"subject":"t-value","quarantine_subject":"t-value.quarantine.0a","id":7,"topic":"t","side":"value","reason":"why","schema":{"format":"avro","text":"\"int\""}}"#;
    const RELEASED: &str = r#"{"version":1,"quarantine_subject":"t-value.quarantine.0a"}"#;

    #[test]
    fn the_stored_format_does_not_change() {
        let schema = Definition::new(Format::Avro, "\"int\"".into());
        let mut all = Quarantines::default();
        all.open(OPENED.as_bytes()).unwrap();
        let holding = |all: &Quarantines, topic| {
            let mut found = all.of(topic, Side::Value, schema.fingerprint());
            found.next().cloned()
        };
        let quarantine = holding(&all, "t").unwrap();
        assert_eq!(holding(&all, "another"), None);
        assert_eq!(quarantine.open(&schema).value, OPENED.as_bytes());
        assert_eq!(quarantine.release().value, RELEASED.as_bytes());

        all.release(RELEASED.as_bytes()).unwrap();
        assert_eq!(holding(&all, "t"), None);
        assert_eq!(
            all.subject_of("t", Side::Value, SchemaId::Id(7)),
            Some("t-value.quarantine.0a")
        );
    }

    #[test]
    fn one_subject_cannot_take_all_the_room() {
        let mut all = Quarantines::default();
        for number in 0..MAX_PER_SUBJECT {
            assert!(all.has_room_for("t-value"));
            let record = OPENED.replace("0a", &number.to_string());
            all.open(record.as_bytes()).unwrap();
        }
        assert!(!all.has_room_for("t-value"));
        assert!(all.has_room_for("u-value"));
    }
}
