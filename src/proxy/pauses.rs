//! A sidecar's side of a release's pause: it begins no more of the topic's letters, reports once
//! the last letter is written, and ends a pause whose release has died.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::format::state::Kind;
use crate::format::state::holds::{Paused, Resume};
use crate::format::state::sidecar::SidecarId;
use crate::state::State;
use crate::state::holds::{Holds, MAX_PAUSE};

/// By topic, how many requests are on their way to writing letters.
type Writes = watch::Sender<HashMap<Arc<str>, usize>>;

pub struct Pauses {
    state: Arc<State>,
    writes: Writes,
}

/// While this lives, the sidecar does not report on a pause of its topic.
pub struct LetterWrite {
    pub topic: Arc<str>,
    writes: Writes,
}

impl Drop for LetterWrite {
    fn drop(&mut self) {
        self.writes.send_if_modified(|writes| {
            let count = writes.entry(self.topic.clone()).or_insert(1);
            *count -= 1;
            *count == 0 && writes.remove(&self.topic).is_some()
        });
    }
}

/// Taken before a batch is judged, to tell afterwards whether a release came in between.
#[derive(Clone, Copy)]
pub struct BeforeJudging(u64);

impl Pauses {
    pub fn new(state: Arc<State>) -> Self {
        let writes = Writes::default();
        Self { state, writes }
    }

    pub fn before_judging(&self) -> BeforeJudging {
        BeforeJudging(self.state.holds().pause_changes)
    }

    /// `None` if the batch must be judged again, once the topic has `resumed`.
    pub fn begin_letters(&self, topic: &Arc<str>, before: BeforeJudging) -> Option<LetterWrite> {
        // Counted first, so that a pause which this does not see waits for it.
        self.writes.send_if_modified(|writes| {
            *writes.entry(topic.clone()).or_default() += 1;
            false
        });
        let write = LetterWrite {
            topic: topic.clone(),
            writes: self.writes.clone(),
        };
        let holds = self.state.holds();
        (holds.pause_changes == before.0 && paused_until(&holds, topic).is_none()).then_some(write)
    }

    pub async fn resumed(&self, topic: &str) {
        let Some(deadline) = paused_until(&self.state.holds(), topic) else {
            return;
        };
        let ended = (self.state).holds_until(|holds| holds.of(topic).open_pause().is_none());
        // The deadline ends it too.
        let _ = timeout_at(deadline, ended).await;
    }

    /// Answers each pause for as long as the sidecar runs.
    pub async fn answer_all(&self, sidecar: SidecarId) {
        let mut holds = self.state.watch_holds();
        let ended = |holds: &Holds| {
            let pauses =
                last_pauses(holds).filter(|(topic, _)| holds.of(topic).open_pause().is_none());
            pauses.collect::<HashMap<_, _>>()
        };
        // Those that were over before this sidecar started need no answer.
        let mut answered = ended(&holds.borrow());
        let mut answers = FuturesUnordered::new();
        loop {
            for (topic, pause) in last_pauses(&holds.borrow_and_update()) {
                if answered.insert(topic.clone(), pause.clone()).as_ref() != Some(&pause) {
                    answers.push(self.answer(sidecar, topic, pause));
                }
            }
            tokio::select! {
                biased;
                _ = holds.changed() => {}
                Some(()) = answers.next() => {}
            }
        }
    }

    async fn answer(&self, sidecar: SidecarId, topic: String, pause: String) {
        let deadline = Instant::now() + MAX_PAUSE;
        let report = async {
            let mut writes = self.writes.subscribe();
            let written = async {
                writes
                    .wait_for(|it| !it.contains_key(&*topic))
                    .await
                    .is_ok()
            };
            // A release that has opened its topic still listens a while for a slow sidecar.
            if timeout_at(deadline + MAX_PAUSE, written).await.is_ok() {
                self.append(Paused {
                    pause: pause.clone(),
                    topic: topic.clone(),
                    sidecar,
                })
                .await;
            }
        };
        let expire = async {
            let is_over =
                |holds: &Holds| holds.of(&topic).pause(&pause).is_none_or(|it| !it.is_open);
            let ended = self.state.holds_until(is_over);
            if timeout_at(deadline, ended).await.is_err() {
                tracing::warn!(
                    topic,
                    "a release did not end its pause, so dead-lettering goes on"
                );
                self.append(Resume {
                    pause: pause.clone(),
                    topic: topic.clone(),
                    drained: None,
                })
                .await;
            }
        };
        tokio::join!(report, expire);
    }

    /// Nothing rests on these records: a release does without a report, and a pause has a deadline.
    async fn append(&self, record: impl Kind) {
        if let Err(error) = self.state.append_with_timeout(&record.encode()).await {
            tracing::warn!(%error, "cannot answer a release's pause");
        }
    }
}

fn paused_until(holds: &Holds, topic: &str) -> Option<Instant> {
    let deadline = holds.of(topic).open_pause()?.deadline;
    (Instant::now() < deadline).then_some(deadline)
}

/// Each topic with the id of its last pause.
fn last_pauses(holds: &Holds) -> impl Iterator<Item = (String, String)> {
    let topics = holds.topics();
    topics.filter_map(|(topic, it)| Some((topic.to_owned(), it.last_pause.as_ref()?.id.clone())))
}
