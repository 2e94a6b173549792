//! Delivers the queued messages, while this sidecar is the sender.
//!
//! Each destination gets one message at a time, and those of a topic in their order. A message
//! leaves the queue only once it was taken, so a kill in between sends it again, under the same id.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout};

use super::RETRY_EVERY;
use super::messages::{Messenger, POLL_EVERY};
use crate::format::state::messages::Queued;
use crate::metrics::MessageOutcome;
use crate::ops::notify::{Message, Refusal};

/// The wait after a failure doubles from the first to the second.
const RETRY_WAITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(600)];
/// How long a sidecar that stops waits for the answers to messages that are on their way.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

struct Delivery {
    topic: String,
    queued: Queued,
    destination: String,
}

/// What must wait.
#[derive(Default)]
struct Schedule {
    /// The destinations to which a message is on its way.
    busy: HashSet<String>,
    /// Those that have asked for a pause, and when that ends.
    paused: HashMap<String, Instant>,
    /// By destination and topic: when to try again, and the wait that led there.
    retries: HashMap<(String, String), (Instant, Duration)>,
}

impl Schedule {
    fn is_due(&self, destination: &str, topic: &str) -> bool {
        let retry = self
            .retries
            .get(&(destination.to_owned(), topic.to_owned()));
        let not_before = retry.map(|(at, _)| at).max(self.paused.get(destination));
        !self.busy.contains(destination) && not_before.is_none_or(|at| *at <= Instant::now())
    }

    fn end(&mut self, delivery: Delivery, refusal: Option<Refusal>) {
        self.busy.remove(&delivery.destination);
        let key = (delivery.destination, delivery.topic);
        let last = self.retries.remove(&key);
        if let Some(refusal) = refusal {
            let (now, [least, most]) = (Instant::now(), RETRY_WAITS);
            let wait = last.map_or(least, |(_, wait)| most.min(wait * 2));
            (self.paused).insert(key.0.clone(), now + refusal.retry_after.min(most));
            let spread = 1.0 + fastrand::f32() / 4.0;
            self.retries.insert(key, (now + wait.mul_f32(spread), wait));
        }
    }
}

impl Messenger {
    /// Returns when the sidecar drains.
    pub(super) async fn deliver_all(&self) {
        let (mut schedule, mut attempts) = (Schedule::default(), FuturesUnordered::new());
        let mut destinations = self.notify.destinations.clone();
        loop {
            for delivery in self.due(&schedule) {
                if schedule.busy.insert(delivery.destination.clone()) {
                    attempts.push(async move { (self.attempt(&delivery).await, delivery) });
                }
            }
            tokio::select! {
                biased;
                () = self.running.draining.cancelled() => break,
                Some((refusal, delivery)) = attempts.next() => schedule.end(delivery, refusal),
                // The edit may have mended what failed.
                Ok(()) = destinations.changed() => schedule.retries.clear(),
                () = sleep(POLL_EVERY) => {}
            }
        }
        let _ = timeout(STOP_TIMEOUT, attempts.count()).await;
    }

    /// Each topic's first message for each destination that may be tried now, oldest first.
    fn due(&self, schedule: &Schedule) -> Vec<Delivery> {
        let mut due = Vec::new();
        if !self.is_sender() {
            return due;
        }
        for (topic, record) in self.services.state.messages().topics() {
            let mut seen = HashSet::new();
            for queued in &record.queue {
                let firsts = queued.destinations.iter().filter(|it| seen.insert(*it));
                due.extend(
                    firsts
                        .filter(|it| schedule.is_due(it, topic))
                        .map(|it| Delivery {
                            topic: topic.to_owned(),
                            queued: queued.clone(),
                            destination: it.clone(),
                        }),
                );
            }
        }
        due.sort_by_key(|it| it.queued.at_ms);
        due
    }

    /// `Some` if the message is to be tried again.
    async fn attempt(&self, delivery: &Delivery) -> Option<Refusal> {
        let Delivery {
            topic,
            queued,
            destination,
        } = delivery;
        // A sidecar that was paused may have lost the job, and not yet have read that.
        if let Err(error) = self.services.state.refresh().await {
            return Some(Refusal {
                retry_after: RETRY_EVERY,
                ..Refusal::because(error.to_string())
            });
        }
        let is_it = |it: &Queued| it.id == queued.id && it.destinations.contains(destination);
        let queue = self.services.state.messages().of(topic).queue;
        if !self.is_sender() || !queue.iter().any(is_it) {
            return None;
        }
        let (id, metrics) = (&queued.id, &self.running.metrics);
        match self.post(delivery).await {
            Ok(()) => {
                tracing::info!(topic, destination, id, "sent a message");
                metrics.count_message(destination, MessageOutcome::Sent);
            }
            Err(Refusal {
                cause,
                is_final: true,
                ..
            }) => {
                tracing::error!(topic, destination, cause, "dropped a message");
                metrics.count_message(destination, MessageOutcome::Dropped);
            }
            Err(refusal) => {
                tracing::warn!(
                    destination,
                    cause = refusal.cause,
                    "cannot send a message, and will try again"
                );
                metrics.count_message(destination, MessageOutcome::Failed);
                return Some(refusal);
            }
        }
        let taken_out = || {
            let mut record = self.services.state.messages().of(topic);
            for message in record.queue.iter_mut().filter(|it| it.id == *id) {
                message.destinations.remove(destination);
            }
            record.queue.retain(|it| !it.destinations.is_empty());
            vec![(topic.clone(), record)]
        };
        while let Err(error) = self.edit(taken_out).await {
            tracing::warn!(%error, "cannot note in the state topic that a message was sent");
            sleep(RETRY_EVERY).await;
        }
        None
    }

    async fn post(&self, delivery: &Delivery) -> Result<(), Refusal> {
        let destination = (self.notify.destinations.borrow().get(&delivery.destination)).cloned();
        let destination = destination
            .ok_or_else(|| Refusal::because("it is not in --destinations".to_owned()))?;
        let message = Message {
            topic: &delivery.topic,
            queued: &delivery.queued,
            console_url: &self.notify.console_url,
        };
        destination.post(&message).await
    }
}
