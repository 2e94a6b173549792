//! Keeps a batch from overtaking a backlog: it queues behind a held partition's letters, waits out
//! a release's pause, and holds its partition before its own letters are acknowledged.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::{ProduceDriver, ProducedBatch};
use crate::policy::{Mode, Policy};
use crate::protocol::{Findings, ProduceError};
use crate::proxy::pauses::BeforeJudging;

impl ProduceDriver<'_> {
    pub(super) async fn judge_in_order(
        &self,
        batch: &ProducedBatch,
        policy: &Policy,
    ) -> Result<Findings, ProduceError> {
        let (proxy, target) = (self.proxy, &batch.target);
        let state = &proxy.services.state;
        if policy.is_strict() {
            Box::pin(self.read_holds()).await?;
        }
        loop {
            let before = proxy.pauses.before_judging();
            let mut findings = self.judge(batch, policy).await?;
            let is_held = findings.is_strict
                && (state.holds().of(&target.topic).partitions).contains_key(&target.partition);
            findings.queue(batch.records.len(), is_held);
            if policy.mode == Mode::Block
                || findings.letters.is_empty()
                || self.begin_letters(batch, before)
            {
                return Ok(findings);
            }
            let resumed = timeout_at(self.outage_deadline(), proxy.pauses.resumed(&target.topic));
            if Box::pin(resumed).await.is_err() {
                return Err(self.give_up("a release has paused the topic for a moment"));
            }
            self.may_proceed()?;
        }
    }

    /// Another sidecar may have acknowledged a letter just before this request came.
    async fn read_holds(&self) -> Result<(), ProduceError> {
        let (began, arrived) = (Instant::now(), Instant::from_std(self.timing.arrived));
        if self
            .state
            .lock()
            .holds_read_at
            .is_none_or(|it| it <= arrived)
        {
            let state = &self.proxy.services.state;
            self.retry("the state topic", || state.refresh()).await?;
            self.state.lock().holds_read_at = Some(began);
        }
        Ok(())
    }

    /// False if the batch must wait for a pause to end, and be judged again.
    fn begin_letters(&self, produced: &ProducedBatch, before: BeforeJudging) -> bool {
        let (proxy, batch, topic) = (self.proxy, &produced.batch, &produced.target.topic);
        let producer = batch.stamp().filter(|_| batch.is_transactional());
        // The release waits for a request, or a transaction, that has begun its letters.
        let has_begun = self.has_begun_letters(topic)
            || producer.is_some_and(|it| proxy.producers.lock().has_begun_letters(it, topic));
        if !has_begun {
            let Some(write) = proxy.pauses.begin_letters(topic, before) else {
                return false;
            };
            self.notes.lock().letter_writes.push(write);
        }
        if let Some(producer) = producer {
            proxy.producers.lock().letters_begun(producer, topic);
        }
        true
    }

    fn has_begun_letters(&self, topic: &Arc<str>) -> bool {
        self.notes
            .lock()
            .letter_writes
            .iter()
            .any(|write| write.topic == *topic)
    }

    /// Under strict order, makes sure that nothing later passes a batch's letters, which are durable.
    pub(super) async fn hold(&self, batch: &ProducedBatch) -> Result<(), ProduceError> {
        if !batch.findings().is_some_and(|findings| findings.is_strict) {
            return Ok(());
        }
        let target = &batch.target;
        let held = (self.proxy.services.state).hold(&target.topic, target.partition);
        match timeout_at(self.deadline(), held).await {
            Ok(held) => held.map_err(ProduceError::in_doubt),
            Err(_) => Err(ProduceError::in_doubt(
                "the state topic did not answer in time",
            )),
        }
    }
}
