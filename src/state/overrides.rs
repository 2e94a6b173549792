//! The journal of subjects whose compatibility level is lifted in an outside registry. An entry is
//! written before the level changes and closed after it is back, so a crash between is repairable.

use tokio::time::Instant;

use crate::format::state::registry::CompatibilityOverride;
use crate::format::state::snapshot::Timed;
use crate::format::state::{Kind, Unreadable};

/// How long a replica of the registry may go on showing a level that has been put back.
const RECENT_MS: i64 = 60_000;

#[derive(Clone, Default)]
pub struct CompatibilityOverrides {
    /// Oldest first, each with when this process read it. The writer's clock may be far from ours.
    pub open: Vec<(CompatibilityOverride, Instant)>,
    /// Oldest first, each with the time of its end in milliseconds since the epoch.
    ended: Vec<(CompatibilityOverride, i64)>,
    /// How many ever began.
    pub begun: u64,
}

impl CompatibilityOverrides {
    pub(super) fn apply(&mut self, at_ms: i64, value: &[u8]) -> Result<(), Unreadable> {
        self.add(at_ms, CompatibilityOverride::decode(value)?);
        Ok(())
    }

    pub(super) fn add(&mut self, at_ms: i64, lifted: CompatibilityOverride) {
        self.open.retain(|(open, _)| open.id != lifted.id);
        self.ended
            .retain(|(_, ms)| at_ms.saturating_sub(*ms) < RECENT_MS);
        if lifted.is_over {
            self.ended.push((lifted, at_ms));
        } else {
            self.begun += 1;
            self.open.push((lifted, Instant::now()));
        }
    }

    /// Passing these to `add` in order gives the same journal.
    pub(super) fn snapshot(&self) -> Vec<Timed<CompatibilityOverride>> {
        let open = self.open.iter().map(|(lifted, _)| (lifted.clone(), 0));
        let all = open.chain(self.ended.iter().cloned());
        all.map(|(record, at_ms)| Timed { at_ms, record }).collect()
    }

    /// Oldest first.
    pub fn open_on(
        &self,
        subject: &str,
    ) -> impl DoubleEndedIterator<Item = &CompatibilityOverride> {
        let open = self.open.iter().map(|(lifted, _)| lifted);
        open.filter(move |it| it.subject == subject)
    }

    pub fn just_ended_on(&self, subject: &str, now_ms: i64) -> Option<&CompatibilityOverride> {
        let (lifted, ms) = self.ended.iter().rfind(|(it, _)| it.subject == subject)?;
        (now_ms - ms < RECENT_MS).then_some(lifted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_does_not_change() {
        for settings in [
            r#""config":{"compatibilityLevel":"FULL"}"#,
            r#""config":{},"inherited":"FULL""#,
        ] {
            let began =
                format!(r#"{{"version":1,"id":"x","subject":"s",{settings},"is_over":false}}"#);
            let mut overrides = CompatibilityOverrides::default();
            overrides.apply(5, began.as_bytes()).unwrap();
            let lifted = overrides.open_on("s").next().unwrap().clone();
            assert_eq!(lifted.begin().value, began.as_bytes());
            let ended = lifted.end().value;
            assert_eq!(ended, began.replace("false", "true").as_bytes());
            overrides.apply(6, &ended).unwrap();
            assert!(overrides.open.is_empty());
            let is_recent = |now_ms| overrides.just_ended_on("s", now_ms).is_some();
            assert_eq!([7, 6 + RECENT_MS].map(is_recent), [true, false]);
        }
    }
}
