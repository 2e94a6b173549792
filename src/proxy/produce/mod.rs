//! Serves one Produce request: admit each batch to its lane, plan it, write its pieces, write its
//! dead letters, and only then acknowledge it.
//!
//! A fault of the infrastructure is waited out briefly, and then becomes a retriable error.

mod deliver;
mod judge;
mod prepare;
mod rights;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::protocol::Request;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Proxy;
use super::connection::{Connection, Ending};
use crate::budget::Reserved;
use crate::kafka::LinkError;
use crate::metrics::Outcome;
use crate::policy::Policy;
use crate::protocol::{Admission, Answer, Plan, ProduceError, SequencerGuard, produce_response};
use crate::wire::produce::{ProduceRequest, Terms, TopicPartition};
use crate::wire::{Batch, Records, RequestHeader, encode_response};

/// Stands in for a request's timeout where it has none, or where nobody waits for an answer.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that one request waits for something that is down. Its other batches wait too.
const OUTAGE_WAIT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// What a connection remembers from one request to the next.
#[derive(Default)]
pub struct History {
    /// When the broker last said that this client may write each topic.
    may_write: HashMap<Arc<str>, Instant>,
    /// The end of the last write with `acks=1`, which the high watermark may not have reached.
    unreplicated: HashMap<TopicPartition, i64>,
    /// When a batch without sequence numbers was last refused.
    refused: HashMap<TopicPartition, Instant>,
    /// Whether any batch was ever refused.
    was_refused: bool,
    warned: Option<Instant>,
}

/// One batch on its way.
struct Job {
    /// Its place in the request and the response.
    slot: usize,
    target: TopicPartition,
    batch: Batch,
    policy: Option<Arc<Policy>>,
    sequencer: Option<SequencerGuard>,
    plan: Option<Plan>,
    records: Records,
    inflated: Reserved,
}

struct Attempt<'a> {
    connection: &'a mut Connection,
    proxy: Arc<Proxy>,
    header: RequestHeader,
    terms: Terms,
    arrived: Instant,
    /// When to answer at the latest, a little before the client gives up.
    deadline: Instant,
    patience: Duration,
    answers: Vec<(TopicPartition, Answer)>,
    /// The throttle time and leader hints that brokers gave.
    extras: ProduceResponse,
    /// Set once the link is unusable; the client is answered and then dropped.
    ending: Option<Ending>,
}

pub async fn serve(
    connection: &mut Connection,
    request: ProduceRequest,
    arrived: Instant,
    skimmed: bool,
) -> Result<(), Ending> {
    let ProduceRequest {
        header,
        terms,
        entries,
    } = request;
    let (start, timeout) = match u64::try_from(terms.timeout_ms) {
        _ if terms.acks == 0 => (Instant::now(), DEFAULT_TIMEOUT),
        Ok(ms @ 1..) => (arrived, Duration::from_millis(ms.max(500))),
        _ => (arrived, DEFAULT_TIMEOUT),
    };
    let unanswered = ProduceError::try_again("the batch was not reached");
    let mut attempt = Attempt {
        proxy: connection.proxy.clone(),
        connection,
        header,
        arrived,
        deadline: start + timeout - (timeout / 10).min(Duration::from_secs(2)),
        // With no response there is no retry, so waiting is all that can save the batch.
        patience: if terms.acks == 0 {
            timeout / 2
        } else {
            OUTAGE_WAIT.min(timeout / 3)
        },
        terms,
        answers: entries
            .iter()
            .map(|(target, _)| (target.clone(), Err(unanswered.clone())))
            .collect(),
        extras: ProduceResponse::default(),
        ending: None,
    };
    let jobs = attempt.admit_all(entries, skimmed).await;
    if skimmed {
        attempt.refuse_unheld(jobs);
    } else {
        attempt.carry_out(jobs).await;
    }
    attempt.respond().await
}

impl Attempt<'_> {
    async fn admit_all(
        &mut self,
        entries: Vec<(TopicPartition, Bytes)>,
        skimmed: bool,
    ) -> Vec<Job> {
        let obstacles = self
            .check_rights(entries.iter().map(|(target, _)| &target.topic), None)
            .await;
        let mut jobs = Vec::with_capacity(entries.len());
        for (slot, (target, bytes)) in entries.into_iter().enumerate() {
            let obstacle = obstacles.get(&target.topic).cloned();
            let batch = match obstacle
                .clone()
                .filter(|refusal| refusal.error() == ResponseError::TopicAuthorizationFailed)
            {
                Some(denial) => Err(denial),
                None => self.read_batch(&bytes, skimmed),
            };
            let batch = match batch {
                Ok(batch) => batch,
                Err(refusal) => {
                    self.answers[slot].1 = Err(refusal);
                    continue;
                }
            };
            let policy = self.proxy.services.governing(&target.topic);
            let (records, inflated) = Default::default();
            let mut job = Job {
                slot,
                target,
                batch,
                policy,
                sequencer: None,
                plan: None,
                records,
                inflated,
            };
            // Even a batch that cannot be written now takes its turn, so that none overtakes it.
            match self.admit(&mut job).or(obstacle.map(Err)) {
                Some(answer) => self.finish(job, answer),
                None => jobs.push(job),
            }
        }
        jobs
    }

    fn read_batch(&self, bytes: &Bytes, skimmed: bool) -> Result<Batch, ProduceError> {
        if !(-1..=1).contains(&self.terms.acks) {
            return Err(ProduceError::new(
                ResponseError::InvalidRequiredAcks,
                "acks must be -1, 0 or 1",
            ));
        }
        let batch = Batch::parse(bytes)?;
        if !skimmed {
            batch.verify()?;
        }
        Ok(batch)
    }

    /// Returns the batch's answer, if it has one already.
    fn admit(&mut self, job: &mut Job) -> Option<Answer> {
        let Some(stamp) = job.batch.stamp() else {
            let refused = self.connection.history.refused.get(&job.target);
            let overtakes = refused.is_some_and(|refused| self.arrived < *refused);
            return overtakes.then(|| {
                Err(ProduceError::try_again(
                    "an earlier batch of this partition was refused",
                ))
            });
        };
        let mut producers = self.proxy.producers.lock();
        let sequencer = match producers.sequencer(stamp, job.batch.is_transactional(), &job.target)
        {
            Ok(sequencer) => job.sequencer.insert(sequencer),
            Err(refusal) => return Some(Err(refusal)),
        };
        if producers.must_hang_up(sequencer, self.connection.history.was_refused) {
            let reason = "the producer may have been forgotten, and must start at its oldest batch";
            self.ending
                .get_or_insert(Ending::Io(std::io::Error::other(reason)));
            return Some(Err(ProduceError::try_again(reason)));
        }
        drop(producers);
        match sequencer.admit(&job.batch, stamp) {
            Ok(Admission::New) => {}
            Ok(Admission::Resume(plan)) => job.plan = Some(*plan),
            Ok(Admission::Repeat(ack)) => return Some(Ok(ack)),
            Err(refusal) => return Some(Err(refusal)),
        }
        None
    }

    /// Fails the largest batch of a request that was too large. The rest may fit without it.
    fn refuse_unheld(&mut self, jobs: Vec<Job>) {
        let largest = jobs
            .iter()
            .max_by_key(|job| job.batch.len())
            .map(|job| job.slot);
        let reason = "the request can never fit in memory; raise --memory-budget";
        for job in jobs {
            let error = if Some(job.slot) == largest {
                ResponseError::MessageTooLarge
            } else {
                ResponseError::NotEnoughReplicas
            };
            self.finish(job, Err(ProduceError::new(error, reason)));
        }
    }

    /// Batches travel together while there is memory to hold them inflated together.
    async fn carry_out(&mut self, jobs: Vec<Job>) {
        let mut group = Vec::with_capacity(jobs.len());
        for mut job in jobs {
            match self.prepare(&mut job, &mut group).await {
                Ok(()) => group.push(job),
                Err(refusal) => self.finish(job, Err(refusal)),
            }
        }
        self.deliver(group).await;
    }

    /// Marks a batch as durable in full.
    fn settle(&mut self, mut job: Job, plan: Plan) {
        let count = |outcome, records| {
            self.proxy
                .metrics
                .count(&job.target.topic, outcome, records)
        };
        let (letters, observed) = (&plan.findings.letters, &plan.findings.observed);
        for run in letters.chunk_by(|a, b| a.violation.rule == b.violation.rule) {
            count(Outcome::DeadLettered(run[0].violation.rule), run.len());
        }
        for run in observed.chunk_by(|a, b| a == b) {
            count(Outcome::Observed(run[0]), run.len());
        }
        count(Outcome::Compressed, plan.compressed);
        count(Outcome::Chunked, plan.chunked);
        count(Outcome::ClaimChecked, plan.claim_checked);
        count(
            Outcome::Forwarded,
            job.batch.count() - letters.len() - plan.compressed - plan.chunked - plan.claim_checked,
        );
        if let Some(letter) = letters.first() {
            self.warn(
                &job.target,
                "records went to the dead letters",
                &letter.violation.reason,
            );
        }
        if let Some(sequencer) = &mut job.sequencer {
            sequencer.settle(plan.ack());
        }
        self.finish(job, Ok(plan.ack()));
    }

    /// Records a batch's answer and hands back its lane, with any plan that a retry should resume.
    fn finish(&mut self, job: Job, mut answer: Answer) {
        let lane_in_doubt = job
            .sequencer
            .as_ref()
            .is_some_and(|sequencer| sequencer.is_in_doubt());
        if job
            .plan
            .as_ref()
            .is_some_and(|plan| plan.has_written() || lane_in_doubt)
        {
            answer = answer.map_err(ProduceError::after_a_write);
        }
        if let Some((mut sequencer, stamp)) = job.sequencer.zip(job.batch.stamp()) {
            if let Some(plan) = job.plan {
                sequencer.suspend(plan);
            }
            self.proxy
                .producers
                .lock()
                .release(stamp.producer_id, &job.target, sequencer);
        }
        self.answers[job.slot].1 = answer;
    }

    async fn respond(mut self) -> Result<(), Ending> {
        let answers = std::mem::take(&mut self.answers);
        let history = &mut self.connection.history;
        history.refused.retain(|_, refused| self.arrived < *refused);
        let mut first_refusal = None;
        for (target, refusal) in answers
            .iter()
            .filter_map(|(target, answer)| Some((target, answer.as_ref().err()?)))
        {
            self.proxy.metrics.count_refusal(refusal.error().code());
            if refusal.error().is_retriable() {
                history.refused.insert(target.clone(), Instant::now());
            }
            history.was_refused = true;
            first_refusal.get_or_insert((target, refusal));
        }
        if let Some((target, refusal)) = first_refusal {
            let own_reason = refusal
                .reason()
                .strip_prefix("headgate: ")
                .map(str::to_owned);
            self.warn(
                target,
                "refused a batch",
                &own_reason.unwrap_or_else(|| format!("the broker said {}", refusal.error())),
            );
            if self.terms.acks == 0 {
                // As a broker does, having no response to put the error in.
                self.ending.get_or_insert(Ending::Io(std::io::Error::other(
                    "a batch with acks=0 was refused",
                )));
            }
        }
        if self.terms.acks != 0 {
            let mut response = produce_response(answers.into_iter())
                .with_throttle_time_ms(self.extras.throttle_time_ms)
                .with_node_endpoints(self.extras.node_endpoints);
            self.connection.readdress(&mut response).await;
            self.connection
                .reply(&[encode_response(&self.header, &response)?])
                .await?;
        }
        self.ending.map_or(Ok(()), Err)
    }

    /// Metrics count every case; the log gets a sample from each connection.
    fn warn(&mut self, target: &TopicPartition, what: &str, reason: &str) {
        let warned = &mut self.connection.history.warned;
        if warned.is_none_or(|warned| warned.elapsed() > WARN_EVERY) {
            *warned = Some(Instant::now());
            tracing::warn!(
                topic = &*target.topic,
                partition = target.partition,
                reason,
                "{what}"
            );
        }
    }

    /// Retries something that may be down, for as long as this request's patience lasts.
    async fn persist<T, E: std::fmt::Display, F: Future<Output = Result<T, E>>>(
        &mut self,
        what: &str,
        operation: impl Fn() -> F,
    ) -> Result<T, ProduceError> {
        let until = self.deadline.min(Instant::now() + self.patience);
        let mut reason = None;
        loop {
            match timeout_at(until, operation()).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(error)) => reason = Some(error.to_string()),
                Err(_) => break,
            }
            if Instant::now() + RETRY_PAUSE >= until {
                break;
            }
            sleep_until(Instant::now() + RETRY_PAUSE).await;
        }
        // The request's other batches get the time for a healthy answer, and no more.
        self.patience = self.patience.min(RETRY_PAUSE / 2);
        Err(ProduceError::try_again(reason.unwrap_or_else(|| {
            format!("{what} did not answer in time")
        })))
    }

    async fn reserve_outgoing(&self, bytes: usize) -> Result<Reserved, ProduceError> {
        if bytes == 0 {
            return Ok(Reserved::default());
        }
        let reserving = timeout_at(
            self.deadline,
            self.proxy.services.budget.outgoing.reserve(bytes),
        );
        reserving.await.map_err(|_| out_of_time())
    }

    /// Whether anything may still be sent for this request.
    fn may_proceed(&mut self) -> Result<(), ProduceError> {
        // The client's retry may have landed by now, and a late write would put an old row on top.
        if self.terms.acks != 0 && self.connection.has_hung_up() {
            self.ending
                .get_or_insert(Ending::Io(std::io::ErrorKind::ConnectionAborted.into()));
        }
        if self.ending.is_some() {
            return Err(ProduceError::try_again("the connection is closing"));
        }
        if Instant::now() >= self.deadline {
            return Err(out_of_time());
        }
        Ok(())
    }

    /// Asks the broker something on the client's own connection, and so under its identity.
    async fn call<R: Request>(
        &mut self,
        wanted: i16,
        body: impl FnOnce(i16) -> R,
    ) -> Result<R::Response, ProduceError> {
        self.may_proceed()?;
        let outcome = timeout_at(
            self.deadline,
            self.connection.link.call(&self.header, wanted, body),
        )
        .await;
        self.check_link(outcome).map_err(ProduceError::try_again)
    }

    /// A link that failed, or still owes a response, is of no further use.
    fn check_link<T>(
        &mut self,
        outcome: Result<Result<T, LinkError>, tokio::time::error::Elapsed>,
    ) -> Result<T, String> {
        outcome
            .unwrap_or_else(|elapsed| Err(LinkError::Io(elapsed.into())))
            .map_err(|error| {
                let reason = format!("the broker did not answer: {error}");
                self.ending = Some(error.into());
                reason
            })
    }
}

fn out_of_time() -> ProduceError {
    ProduceError::try_again(
        "the request's timeout passed while it waited for memory or for earlier requests",
    )
}
