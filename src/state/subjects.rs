//! The subjects under which clients of the registry port got their ids from an outside registry.

use std::collections::HashMap;

use crate::format::state::Kind;
use crate::format::state::registry::SubjectUsed;

const MAX_BYTES: usize = 8 << 20;
/// Beside its names.
const ENTRY_BYTES: usize = 128;

#[derive(Default)]
pub struct Subjects {
    by_id: HashMap<u32, Vec<SubjectUsed>>,
    weight_bytes: usize,
}

impl Subjects {
    /// Passes over a record that it cannot read, as the registry can be asked in its place.
    pub(super) fn apply(&mut self, value: &[u8]) {
        if let Ok(used) = SubjectUsed::decode(value) {
            self.add(used);
        }
    }

    pub(super) fn snapshot(&self) -> Vec<SubjectUsed> {
        let mut all = Vec::from_iter(self.by_id.values().flatten().cloned());
        all.sort_by_key(|it| it.id);
        all
    }

    pub(super) fn add(&mut self, used: SubjectUsed) {
        if self.would_keep(&used) {
            let names = used.subject.len() + used.topic.as_ref().map_or(0, String::len);
            self.weight_bytes += ENTRY_BYTES + names;
            self.by_id.entry(used.id).or_default().push(used);
        }
    }

    /// Whether this is news, and there is room for it.
    pub fn would_keep(&self, used: &SubjectUsed) -> bool {
        self.weight_bytes < MAX_BYTES && !self.of(used.id).contains(used)
    }

    /// Oldest first.
    pub fn of(&self, id: u32) -> &[SubjectUsed] {
        self.by_id.get(&id).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str =
        r#"{"version":1,"optional":true,"subject":":.eu:t-shop.Order","id":7,"topic":"t"}"#;

    #[test]
    fn the_stored_format_does_not_change() {
        let mut subjects = Subjects::default();
        for _ in 0..2 {
            subjects.apply(STORED.as_bytes());
        }
        let [used] = subjects.of(7) else {
            panic!("a record that is written twice counts once");
        };
        assert_eq!(used.encode().value, STORED.as_bytes());
    }

    #[test]
    fn memory_is_bounded() {
        let mut subjects = Subjects::default();
        let long = STORED.replace("Order", &"x".repeat(MAX_BYTES / 4));
        for id in 1..=5 {
            subjects.apply(long.replace(":7", &format!(":{id}")).as_bytes());
        }
        assert_eq!([4, 5].map(|id| subjects.of(id).len()), [1, 0]);
    }
}
