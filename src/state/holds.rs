//! Which partitions are held under strict order, and which topics a release has paused.
//!
//! A hold must never end while an acknowledged letter waits. No clock is trusted for that. A
//! sidecar that has written letters reads the state again before it acknowledges them, and writes
//! a `hold` if there is none or a pause is open. So the release either read the dead letters after
//! those were written, or finds that the revision has moved.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::{State, StateError};
use crate::format::state::holds::{Hold, Pause, Paused, Resume};
use crate::format::state::sidecar::SidecarId;
use crate::format::state::snapshot::{HoldsSnapshot, PauseSnapshot};
use crate::format::state::{Kind, Unreadable};

/// How long a sidecar keeps to a pause, by its own clock and from when it read the record.
pub const MAX_PAUSE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Holds {
    topics: HashMap<String, TopicHolds>,
    /// Grows whenever a pause of any topic begins or ends.
    pub pause_changes: u64,
}

#[derive(Default)]
pub struct TopicHolds {
    /// Each held partition, with when the state topic got its hold.
    pub partitions: BTreeMap<i32, i64>,
    /// How many `hold` records there have been.
    pub revision: u64,
    pub last_pause: Option<KnownPause>,
}

pub struct KnownPause {
    pub id: String,
    /// True until a `resume` is read, which can be after the deadline.
    pub is_open: bool,
    pub deadline: Instant,
    /// The ids of the sidecars that have written their last letter.
    pub reported: BTreeSet<SidecarId>,
}

impl Holds {
    pub(super) const KINDS: [&str; 4] = [Hold::KIND, Pause::KIND, Paused::KIND, Resume::KIND];

    pub(super) fn apply(&mut self, kind: &str, at_ms: i64, value: &[u8]) -> Result<(), Unreadable> {
        match kind {
            Hold::KIND => {
                let Hold { topic, partition } = Kind::decode(value)?;
                let holds = self.topics.entry(topic).or_default();
                holds.partitions.entry(partition).or_insert(at_ms);
                holds.revision = holds.revision.wrapping_add(1);
            }
            Pause::KIND => {
                let Pause { id, topic } = Kind::decode(value)?;
                self.topics.entry(topic).or_default().last_pause = Some(KnownPause {
                    id,
                    is_open: true,
                    deadline: Instant::now() + MAX_PAUSE,
                    reported: BTreeSet::new(),
                });
                self.pause_changes += 1;
            }
            Paused::KIND => {
                let report = Paused::decode(value)?;
                let holds = self.topics.get_mut(&report.topic);
                let pause = holds.and_then(|holds| holds.last_pause.as_mut());
                if let Some(pause) = pause.filter(|pause| pause.id == report.pause) {
                    pause.reported.insert(report.sidecar);
                }
            }
            _ => self.resume(Kind::decode(value)?),
        }
        Ok(())
    }

    fn resume(&mut self, resume: Resume) {
        if let Some(holds) = self.topics.get_mut(&resume.topic)
            && let Some(pause) = &mut holds.last_pause
            && pause.is_open
            && pause.id == resume.pause
        {
            pause.is_open = false;
            self.pause_changes += 1;
            if let Some(drained) = resume.drained.filter(|it| it.revision == holds.revision) {
                (holds.partitions).retain(|partition, _| !drained.partitions.contains(partition));
            }
        }
    }

    pub(super) fn snapshot(&self) -> BTreeMap<String, HoldsSnapshot> {
        let saved = |holds: &TopicHolds| HoldsSnapshot {
            partitions: holds.partitions.clone(),
            revision: holds.revision,
            pause: holds.last_pause.as_ref().map(|it| PauseSnapshot {
                id: it.id.clone(),
                is_open: it.is_open,
                reported: it.reported.clone(),
            }),
        };
        (self
            .topics()
            .map(|(topic, it)| (topic.to_owned(), saved(it))))
        .collect()
    }

    pub(super) fn restore(saved: BTreeMap<String, HoldsSnapshot>) -> Self {
        let holds = |saved: HoldsSnapshot| TopicHolds {
            partitions: saved.partitions,
            revision: saved.revision,
            last_pause: saved.pause.map(|it| KnownPause {
                id: it.id,
                is_open: it.is_open,
                deadline: Instant::now() + MAX_PAUSE,
                reported: it.reported,
            }),
        };
        Self {
            topics: (saved.into_iter().map(|(topic, it)| (topic, holds(it)))).collect(),
            pause_changes: 0,
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = (&str, &TopicHolds)> {
        self.topics.iter().map(|(name, holds)| (&**name, holds))
    }

    pub fn of(&self, topic: &str) -> &TopicHolds {
        static NONE: TopicHolds = TopicHolds {
            partitions: BTreeMap::new(),
            revision: 0,
            last_pause: None,
        };
        self.topics.get(topic).unwrap_or(&NONE)
    }
}

impl TopicHolds {
    pub fn open_pause(&self) -> Option<&KnownPause> {
        self.last_pause.as_ref().filter(|pause| pause.is_open)
    }

    /// `None` once another pause has begun.
    pub fn pause(&self, id: &str) -> Option<&KnownPause> {
        self.last_pause.as_ref().filter(|pause| pause.id == id)
    }
}

impl State {
    /// The fold waits while this is held.
    pub fn holds(&self) -> watch::Ref<'_, Holds> {
        self.fold.holds.borrow()
    }

    pub fn watch_holds(&self) -> watch::Receiver<Holds> {
        self.fold.holds.subscribe()
    }

    /// Returns once the holds meet a condition.
    pub async fn holds_until(&self, condition: impl FnMut(&Holds) -> bool) {
        // The sender is ours, so the channel cannot close.
        let _ = self.watch_holds().wait_for(condition).await;
    }

    /// For a sidecar that has written a strict partition's letters, before it acknowledges them.
    pub async fn hold(&self, topic: &str, partition: i32) -> Result<(), StateError> {
        self.refresh().await?;
        let is_safe = {
            let all = self.holds();
            let holds = all.of(topic);
            holds.partitions.contains_key(&partition) && holds.open_pause().is_none()
        };
        if is_safe {
            return Ok(());
        }
        let topic = topic.to_owned();
        self.append(&Hold { topic, partition }.encode()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOLD: (&str, &str) = (
        "hold",
        r#"{"version":1,"optional":true,"topic":"t","partition":2}"#,
    );
    const PAUSE: (&str, &str) = (
        "pause",
        r#"{"version":1,"optional":true,"id":"p","topic":"t"}"#,
    );
    const PAUSED: (&str, &str) = (
        "paused",
        r#"{"version":1,"optional":true,"pause":"p","topic":"t","sidecar":"00000000-0000-0000-0000-000000000007"}"#,
    );
    const EXPIRED: (&str, &str) = (
        "resume",
        r#"{"version":1,"optional":true,"pause":"p","topic":"t"}"#,
    );
    const DRAINED: (&str, &str) = (
        "resume",
        r#"{"version":1,"optional":true,"pause":"p","topic":"t","drained":{"partitions":[2],"revision":1}}"#,
    );

    fn fold(records: &[(&str, &str)]) -> Holds {
        let mut holds = Holds::default();
        for (kind, value) in records {
            holds.apply(kind, 0, value.as_bytes()).unwrap();
        }
        holds
    }

    fn is_held(records: &[(&str, &str)]) -> bool {
        fold(records).of("t").partitions.contains_key(&2)
    }

    #[test]
    fn the_stored_format_does_not_change() {
        fn check<K: Kind>((kind, value): (&str, &str)) {
            let record = K::decode(value.as_bytes()).unwrap().encode();
            assert_eq!((record.kind, &*record.value), (kind, value.as_bytes()));
        }
        check::<Hold>(HOLD);
        check::<Pause>(PAUSE);
        check::<Paused>(PAUSED);
        check::<Resume>(EXPIRED);
        check::<Resume>(DRAINED);
    }

    #[test]
    fn a_hold_ends_only_within_a_pause_in_which_no_letter_was_written() {
        assert!(!is_held(&[HOLD, PAUSE, PAUSED, DRAINED]));
        assert!(is_held(&[HOLD, DRAINED]));
        assert!(is_held(&[HOLD, PAUSE, HOLD, DRAINED]));
        assert!(is_held(&[HOLD, PAUSE, EXPIRED, DRAINED]));
        assert!(is_held(&[HOLD, PAUSE, DRAINED, HOLD]));
        let another = PAUSE.1.replace(r#""p""#, r#""q""#);
        assert!(is_held(&[HOLD, PAUSE, ("pause", &another), DRAINED]));
    }

    #[test]
    fn a_report_counts_after_its_pause_has_ended() {
        let holds = fold(&[PAUSE, EXPIRED, PAUSED]);
        assert!(holds.of("t").open_pause().is_none());
        assert_eq!(holds.of("t").pause("p").unwrap().reported.len(), 1);
    }
}
