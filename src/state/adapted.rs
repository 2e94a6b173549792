//! What all sidecars together, running or not, have adapted and refused under each pending change.

use std::collections::HashMap;

use super::{State, StateError};
use crate::format::state::adapted::{AdaptedCounts, EventCounts};
use crate::format::state::sidecar::SidecarId;
use crate::format::state::{Kind, kind_of};

#[derive(Default)]
pub struct AllAdaptedCounts(HashMap<SidecarId, AdaptedCounts>);

impl AllAdaptedCounts {
    /// False for a record of another kind. No verdict rests on these, so one that cannot be read
    /// stops nothing.
    pub(super) fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> bool {
        let is_counts = kind_of(key) == AdaptedCounts::KIND;
        if let Some(sidecar) = SidecarId::in_key(key).filter(|_| is_counts) {
            match value.and_then(|it| AdaptedCounts::decode(it).ok()) {
                Some(counts) => self.0.insert(sidecar, counts),
                None => self.0.remove(&sidecar),
            };
        }
        is_counts
    }
}

impl State {
    pub fn event_counts(&self, change: &str) -> EventCounts {
        let all = self.fold.adapted.read();
        let counts = all.0.values().filter_map(|it| it.changes.get(change));
        counts
            .copied()
            .fold(EventCounts::default(), EventCounts::plus)
    }

    /// Writes one sidecar's counts, and removes those of others whose changes are all approved.
    pub async fn record_counts(
        &self,
        own: SidecarId,
        counts: &AdaptedCounts,
    ) -> Result<(), StateError> {
        let (is_written, outdated) = {
            let (baselines, all) = (self.baselines(), self.fold.adapted.read());
            let is_over = |it: &AdaptedCounts| {
                it.changes
                    .keys()
                    .all(|id| baselines.approved_on(id).is_some())
            };
            let outdated = all.0.iter().filter(|(id, it)| **id != own && is_over(it));
            (
                all.0.get(&own) == Some(counts),
                Vec::from_iter(outdated.map(|it| *it.0)),
            )
        };
        if !is_written {
            (self.put(&own.key::<AdaptedCounts>(), Some(&counts.encode().value))).await?;
        }
        for other in outdated {
            self.put(&other.key::<AdaptedCounts>(), None).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str =
        r#"{"version":1,"optional":true,"changes":{"0a1b2c3d4e5f":{"adapted":7,"refused":1}}}"#;

    #[test]
    fn the_stored_format_does_not_change_and_only_a_sidecars_last_count_is_kept() {
        let (mut all, sidecar) = (AllAdaptedCounts::default(), SidecarId::random());
        let key = sidecar.key::<AdaptedCounts>();
        for value in [&STORED.replace('7', "3"), STORED] {
            assert!(all.apply(&key, Some(value.as_bytes())));
        }
        assert_eq!(all.0[&sidecar].encode().value, STORED.as_bytes());
        assert!(all.apply(&key, Some(b"{\"version\":2}")) && all.0.is_empty());
    }
}
