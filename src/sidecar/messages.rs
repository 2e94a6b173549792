//! Queues one message for the whole pipeline whenever a topic has news.
//!
//! Of the sidecars that have destinations, the one that offered first is the *sender*, and only it
//! writes the topics' records. The others work out the same news. When that stays untold, they ask
//! for heartbeats, which passes the job on if the sender is gone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::Running;
use crate::clock::now_ms;
use crate::format::state::messages::{News, Queued, TopicMessages};
use crate::format::state::sidecar::Sender;
use crate::metrics::MessageOutcome;
use crate::ops::changes::Changes;
use crate::ops::notify::news::{self, Facts};
use crate::ops::notify::{Notify, unknown_destinations};
use crate::policy::Policy;
use crate::services::Services;
use crate::state::StateError;

/// A fact is told once two polls in a row have seen it, so that the records of one act make one
/// message.
pub const POLL_EVERY: Duration = Duration::from_millis(500);
/// While the sender has work, the wait between two checks on it grows from the first to the second.
const CHECK_WAITS: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(60)];
const RECOUNT_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// Past either, a topic's oldest messages are dropped.
const MAX_QUEUED: usize = 20;
const MAX_AGE_MS: i64 = 3 * 24 * 3_600_000;

type AllFacts = BTreeMap<String, Option<Facts>>;

pub struct Messenger {
    pub(super) running: Arc<Running>,
    pub(super) services: Arc<Services>,
    pub(super) notify: Notify,
    /// Held from reading a topic's record until it is written.
    editing: Mutex<()>,
}

impl Messenger {
    pub fn new(running: Arc<Running>, services: Arc<Services>, notify: Notify) -> Self {
        Self {
            running,
            services,
            notify,
            editing: Mutex::default(),
        }
    }

    /// Returns once the sidecar drains, and the messages that are on their way have had their time.
    pub async fn run(self) {
        let draining = &self.running.draining;
        let sending = async {
            let mut destinations = self.notify.destinations.clone();
            let has_any = async { destinations.wait_for(|it| !it.is_empty()).await.is_ok() };
            if draining.run_until_cancelled(has_any).await == Some(true) {
                let queueing = async { tokio::join!(self.queue_all(), self.remind_all()) };
                tokio::join!(draining.run_until_cancelled(queueing), self.deliver_all());
            }
        };
        tokio::join!(
            sending,
            draining.run_until_cancelled(self.warn_of_unknown())
        );
    }

    pub(super) fn is_sender(&self) -> bool {
        self.services.state.sidecars().senders().first() == Some(&self.running.id)
    }

    /// Writes the records that `edit` gives, unless this sidecar is no longer the sender. It is
    /// called once the state is up to date.
    pub(super) async fn edit(
        &self,
        edit: impl FnOnce() -> Vec<(String, TopicMessages)>,
    ) -> Result<(), StateError> {
        let (state, _turn) = (&self.services.state, self.editing.lock().await);
        state.refresh().await?;
        if !self.is_sender() {
            return Ok(());
        }
        let written = edit().into_iter().map(|(topic, mut record)| async move {
            let dropped = drop_oldest(&mut record);
            state.put_messages(&topic, &record).await?;
            for destination in dropped.iter().flat_map(|it| &it.destinations) {
                tracing::error!(
                    topic,
                    destination,
                    "dropped a message that could not be delivered"
                );
                (self.running.metrics).count_message(destination, MessageOutcome::Dropped);
            }
            Ok(())
        });
        try_join_all(written).await.map(drop)
    }

    async fn queue_all(&self) {
        let (mut before, mut next_check) = (AllFacts::new(), None);
        loop {
            if let Err(error) = self.poll(&mut before, &mut next_check).await {
                tracing::warn!(%error, "cannot keep the messages in the state topic");
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// `next_check` is when the sender is next checked on, with the wait that led there.
    async fn poll(
        &self,
        before: &mut AllFacts,
        next_check: &mut Option<(Instant, Duration)>,
    ) -> Result<(), StateError> {
        let (state, id) = (&self.services.state, self.running.id);
        if !state.sidecars().senders().contains(&id) {
            state.put_of(id, &Sender {}).await?;
        }
        let now = news::facts(&self.services);
        let has_news = !self.with_news(&now, before).is_empty();
        *before = now;
        if self.is_sender() {
            *next_check = None;
            if has_news {
                self.edit(|| self.with_news(&news::facts(&self.services), before))
                    .await?;
            }
            return Ok(());
        }
        let is_queued = state
            .messages()
            .topics()
            .any(|(_, it)| !it.queue.is_empty());
        let in_a_while = |wait| Some((Instant::now() + wait, wait));
        match *next_check {
            _ if !has_news && !is_queued && self.reminders_due().is_none() => *next_check = None,
            None => *next_check = in_a_while(CHECK_WAITS[0]),
            Some((at, wait)) if at <= Instant::now() => {
                *next_check = in_a_while(CHECK_WAITS[1].min(wait * 2));
                state.check_sidecars().await?;
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// The records that must change, of the topics whose facts are as they were `before`.
    fn with_news(&self, now: &AllFacts, before: &AllFacts) -> Vec<(String, TopicMessages)> {
        let changes = Changes::of(&self.services);
        let describe = |id: &str| changes.get(id).map(|it| it.summary).unwrap_or_default();
        let settled = now
            .iter()
            .filter(|(topic, it)| before.get(*topic) == Some(*it));
        let changed = settled.filter_map(|(topic, facts)| {
            let old = self.services.state.messages().of(topic);
            let mut new = old.clone();
            match facts {
                Some(facts) => {
                    for news in facts.tell(&mut new, now_ms(), describe) {
                        queue(&mut new, &facts.policy, news);
                    }
                }
                None => {
                    new = TopicMessages {
                        queue: new.queue,
                        ..TopicMessages::default()
                    }
                }
            }
            (new != old || old.queue.iter().any(is_too_old)).then(|| (topic.clone(), new))
        });
        changed.collect()
    }

    /// The time up to which decisions are due, if any is.
    fn reminders_due(&self) -> Option<i64> {
        let after_ms = i64::try_from(self.notify.remind_after.as_millis()).ok()?;
        let (until_ms, messages) = (now_ms() - after_ms, self.services.state.messages());
        let mut decisions = messages.topics().flat_map(|(_, it)| it.decided_ms.values());
        decisions
            .any(|at_ms| *at_ms <= until_ms)
            .then_some(until_ms)
    }

    /// Apart from the other news, since a count can take minutes.
    async fn remind_all(&self) {
        loop {
            sleep(POLL_EVERY).await;
            if let Some(until_ms) = self.reminders_due().filter(|_| self.is_sender())
                && let Err(error) = self.remind(until_ms).await
            {
                tracing::warn!(
                    error,
                    "cannot tell of the dead letters that wait after a decision"
                );
                sleep(RECOUNT_AFTER_FAILURE).await;
            }
        }
    }

    async fn remind(&self, until_ms: i64) -> Result<(), String> {
        let count = self.running.backlog.recount(&self.services).await?;
        let reminded = || {
            let mut records = Vec::from_iter(
                (self.services.state.messages().topics())
                    .filter(|(_, it)| it.decided_ms.values().any(|at_ms| *at_ms <= until_ms))
                    .map(|(topic, it)| (topic.to_owned(), it.clone())),
            );
            for (topic, record) in &mut records {
                let groups = count.groups.iter().filter(|it| it.topic == *topic);
                let news = news::reminder(record, until_ms, groups);
                if let Some((news, policy)) = news.zip(self.services.governing(topic)) {
                    queue(record, &policy, news);
                }
            }
            records
        };
        self.edit(reminded).await.map_err(|error| error.to_string())
    }

    /// Never ends.
    async fn warn_of_unknown(&self) {
        let (policies, mut warned) = (&self.services.policies, Vec::new());
        let (mut edits, mut destinations) = (policies.watch(), self.notify.destinations.clone());
        loop {
            let is_known = |name: &String| destinations.borrow().contains_key(name);
            let unknown = unknown_destinations(&policies.in_force.read(), is_known);
            for it in unknown.iter().filter(|it| !warned.contains(*it)) {
                tracing::warn!(
                    policy = it.policy,
                    destination = it.destination,
                    "a policy's `notify` names a destination that is not in --destinations"
                );
            }
            warned = unknown;
            tokio::select! {
                biased;
                _ = edits.changed() => {}
                Ok(()) = destinations.changed() => {}
            }
        }
    }
}

fn queue(record: &mut TopicMessages, policy: &Policy, news: News) {
    record
        .queue
        .extend((!policy.notify.is_empty()).then(|| Queued {
            id: format!("msg_{}", Uuid::new_v4().simple()),
            at_ms: now_ms(),
            policy: policy.name.clone(),
            owner: policy.owner.clone(),
            news,
            destinations: policy.notify.iter().cloned().collect(),
        }));
}

fn is_too_old(message: &Queued) -> bool {
    now_ms().saturating_sub(message.at_ms) > MAX_AGE_MS
}

fn drop_oldest(record: &mut TopicMessages) -> Vec<Queued> {
    let mut dropped = Vec::from_iter(record.queue.extract_if(.., |it| is_too_old(it)));
    dropped.extend(
        record
            .queue
            .drain(..record.queue.len().saturating_sub(MAX_QUEUED)),
    );
    dropped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_destination_keeps_only_the_newest_messages_of_three_days() {
        let policy = Policy {
            notify: vec!["dead".into()],
            ..Policy::default()
        };
        let mut record = TopicMessages::default();
        for count in 0..MAX_QUEUED as u64 + 2 {
            queue(
                &mut record,
                &policy,
                News::LettersWait {
                    changes: Vec::new(),
                    count,
                },
            );
        }
        let all = record.queue.clone();
        assert_eq!(drop_oldest(&mut record), all[..2]);
        record.queue[0].at_ms -= MAX_AGE_MS + 1;
        assert_eq!(drop_oldest(&mut record).len(), 1);
        assert_eq!(record.queue, all[3..]);
    }
}
