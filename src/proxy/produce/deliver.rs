//! Carries out plans: data first, in rounds of one piece for each partition, then dead letters.

use std::collections::HashMap;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ApiKey, BrokerId, ListOffsetsRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::{Attempt, Job};
use crate::budget::heavy::compute;
use crate::format::dead_letter::{self, Sender};
use crate::kafka::LinkError;
use crate::protocol::{Ack, Answer, Plan, ProduceError};
use crate::proxy::Proxy;
use crate::wire::produce::{self, Terms, TopicPartition};
use crate::wire::{Encoded, decode_response};

/// The first Produce version in which a broker names the records that it refuses (KIP-467).
const RECORD_ERRORS_VERSION: i16 = 8;
/// The first ListOffsets version in which a new leader withholds an end that is stale (KIP-207).
const LIST_OFFSETS_VERSION: i16 = 5;
const LATEST: i64 = -1;
/// What one round may carry, unless a single piece is larger. Brokers hang up on a request over
/// 100 MiB.
const ROUND_BYTES: usize = 16 << 20;

impl Attempt<'_> {
    pub(super) async fn deliver(&mut self, mut jobs: Vec<Job>) {
        let mut written = Vec::with_capacity(jobs.len());
        while !jobs.is_empty() {
            let capacity = self.proxy.services.budget.outgoing.capacity_bytes();
            let (mut round, mut later, mut built_bytes, mut sent_bytes) =
                (Vec::with_capacity(1), Vec::new(), 0, 0);
            for job in jobs {
                let Some(built) = job.plan.as_ref().and_then(Plan::next_built_bytes) else {
                    written.push(job);
                    continue;
                };
                let sent = if built == 0 { job.batch.len() } else { built };
                if round.is_empty()
                    || (built_bytes + built <= capacity / 2 && sent_bytes + sent <= ROUND_BYTES)
                {
                    (built_bytes, sent_bytes) = (built_bytes + built, sent_bytes + sent);
                    round.push(job);
                } else {
                    later.push(job);
                }
            }
            jobs = if round.is_empty() {
                round
            } else {
                self.write_round(round, built_bytes).await
            };
            jobs.append(&mut later);
        }
        self.conclude(written).await;
    }

    /// Writes the next piece of each job, and returns the jobs that go on.
    async fn write_round(&mut self, mut jobs: Vec<Job>, built_bytes: usize) -> Vec<Job> {
        let outcomes = match self.send_pieces(&mut jobs, built_bytes).await {
            Ok(outcomes) => outcomes,
            Err(refusal) => {
                jobs.into_iter()
                    .for_each(|job| self.finish(job, Err(refusal.clone())));
                return Vec::new();
            }
        };
        let mut going_on = Vec::with_capacity(jobs.len());
        for (mut job, outcome) in jobs.into_iter().zip(outcomes) {
            match self.take_in(&mut job, outcome).await {
                Ok(()) => going_on.push(job),
                Err(refusal) => self.finish(job, Err(refusal)),
            }
        }
        going_on
    }

    async fn send_pieces(
        &mut self,
        jobs: &mut [Job],
        built_bytes: usize,
    ) -> Result<Vec<Outcome>, ProduceError> {
        let _held = self.reserve_outgoing(built_bytes).await?;
        let is_untouched = |job: &Job| job.plan.as_ref().is_some_and(Plan::is_whole);
        // A changed batch needs each piece's offset, and must not lose one to a change of leader.
        let acks = if jobs.iter().all(is_untouched) {
            self.terms.acks
        } else {
            -1
        };
        let pieces = compute(built_bytes, || {
            jobs.iter().map(next_piece).collect::<Option<Vec<_>>>()
        });
        let pieces = pieces
            .ok_or_else(|| ProduceError::try_again("a piece of the batch could not be built"))?;
        self.may_proceed()?;

        let versions = &self.connection.link.versions;
        let version = self
            .header
            .version
            .max(versions.nearest(ApiKey::Produce, RECORD_ERRORS_VERSION));
        let header = self.header.for_api(ApiKey::Produce, version);
        // The broker should time out first, which leaves the connection usable.
        let timeout_ms = ((self.deadline - Instant::now()).as_millis() * 9 / 10) as i32;
        let parts = produce::encode(
            &header,
            &Terms {
                acks,
                timeout_ms,
                ..self.terms.clone()
            },
            &pieces,
        );
        jobs.iter_mut()
            .filter_map(|job| job.sequencer.as_mut())
            .for_each(|sequencer| sequencer.sending());
        let link = &mut self.connection.link;
        let exchange = timeout_at(self.deadline, async {
            link.send(&parts).await?;
            if acks == 0 {
                return Ok::<_, LinkError>(None);
            }
            Ok(Some(decode_response::<ProduceResponse>(
                &link.receive(&header).await?.0,
                version,
            )?))
        });
        let response = exchange.await;
        let mut answers = self
            .check_link(response)
            .map_err(ProduceError::in_doubt)?
            .map(|response| self.sort_out(response));

        let outcomes = pieces.iter().map(|(target, piece)| {
            let answer = answers
                .as_mut()
                .map_or(Ok(Ack::NOTHING_WRITTEN), |answers| {
                    answers.remove(target).unwrap_or_else(|| {
                        Err(ProduceError::in_doubt(
                            "the broker did not answer for this partition",
                        ))
                    })
                });
            if let (1, Ok(ack)) = (acks, &answer) {
                self.connection.history.unreplicated.insert(
                    target.clone(),
                    ack.base_offset.saturating_add(piece.count().into()),
                );
            }
            Outcome {
                answer,
                count: piece.count(),
                bytes: piece.len(),
            }
        });
        Ok(outcomes.collect())
    }

    /// Keeps what concerns the whole response, and returns each partition's answer.
    fn sort_out(&mut self, response: ProduceResponse) -> HashMap<TopicPartition, Answer> {
        let extras = &mut self.extras;
        extras.throttle_time_ms = extras.throttle_time_ms.max(response.throttle_time_ms);
        for hint in response.node_endpoints {
            extras
                .node_endpoints
                .retain(|known| known.node_id != hint.node_id);
            extras.node_endpoints.push(hint);
        }
        let mut answers = HashMap::new();
        for topic in response.responses {
            for partition in topic.partition_responses {
                let target = TopicPartition {
                    topic: topic.name.as_str().into(),
                    partition: partition.index,
                };
                answers.insert(target, Ack::from_broker(partition));
            }
        }
        answers
    }

    /// Moves a job on by the broker's answer to its piece.
    async fn take_in(&mut self, job: &mut Job, outcome: Outcome) -> Result<(), ProduceError> {
        let Some(plan) = &mut job.plan else {
            return outcome.answer.map(drop);
        };
        let refusal = match outcome.answer {
            Ok(ack) => {
                plan.confirm(ack, &job.batch, outcome.count);
                job.sequencer
                    .iter_mut()
                    .for_each(|sequencer| sequencer.confirmed(outcome.count));
                return Ok(());
            }
            Err(refusal) => refusal,
        };
        if let Some(answer) = job
            .sequencer
            .as_mut()
            .and_then(|sequencer| sequencer.refused(&refusal))
        {
            self.proxy.metrics.sequence_resets.inc();
            tracing::error!(
                topic = &*job.target.topic,
                partition = job.target.partition,
                error = %refusal.error(),
                "the broker disputes headgate's sequence numbers, so it may have lost acknowledged records"
            );
            return Err(answer);
        }
        if plan.can_mend(&refusal) && !job.records.is_empty() {
            self.revise(job, &refusal, outcome.bytes).await
        } else {
            Err(refusal)
        }
    }

    /// Writes the dead letters of jobs whose data is written, and settles them.
    async fn conclude(&mut self, jobs: Vec<Job>) {
        let mut with_letters = Vec::new();
        for mut job in jobs {
            if let Some(plan) = job.plan.take_if(|plan| plan.findings.letters.is_empty()) {
                self.settle(job, plan);
                continue;
            }
            match self.last_position(&job).await {
                Ok(position) => with_letters.push((job, position)),
                Err(refusal) => self.finish(job, Err(refusal)),
            }
        }
        let writes = with_letters
            .iter()
            .map(|(job, position)| write_letters(&self.proxy, job, *position, self.deadline));
        let outcomes = join_all(writes).await;
        for ((mut job, _), outcome) in with_letters.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => job
                    .plan
                    .take()
                    .into_iter()
                    .zip([job])
                    .for_each(|(plan, job)| self.settle(job, plan)),
                Err(refusal) => self.finish(job, Err(refusal)),
            }
        }
    }

    /// The position of the letters that no record of their batch follows.
    async fn last_position(&mut self, job: &Job) -> Result<i64, ProduceError> {
        self.may_proceed()?;
        if let Some(end) = job.plan.as_ref().and_then(Plan::end_offset) {
            return Ok(end);
        }
        let TopicPartition { topic, partition } = &job.target;
        self.confirm_right(topic).await?;
        let partitions = vec![
            ListOffsetsPartition::default()
                .with_partition_index(*partition)
                .with_timestamp(LATEST),
        ];
        let topic = ListOffsetsTopic::default()
            .with_name(StrBytes::from(topic.to_string()).into())
            .with_partitions(partitions);
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_topics(vec![topic]);
        let response = self.call(LIST_OFFSETS_VERSION, |_| request).await?;
        let Some(end) = response
            .topics
            .first()
            .and_then(|topic| topic.partitions.first())
        else {
            return Err(ProduceError::try_again(
                "the broker did not say where the partition ends",
            ));
        };
        let Some(error) = ResponseError::try_from_code(end.error_code) else {
            return Ok(end.offset.max(
                self.connection
                    .history
                    .unreplicated
                    .get(&job.target)
                    .copied()
                    .unwrap_or(0),
            ));
        };
        let reason = format!("the broker did not say where the partition ends: {error}");
        Err(match error {
            // These make the client look for the leader, or stop; it expects no others from Produce.
            ResponseError::NotLeaderOrFollower
            | ResponseError::UnknownTopicOrPartition
            | ResponseError::TopicAuthorizationFailed => ProduceError::new(error, reason),
            _ => ProduceError::try_again(reason),
        })
    }
}

/// What became of one piece.
struct Outcome {
    answer: Answer,
    count: i32,
    bytes: usize,
}

fn next_piece(job: &Job) -> Option<(TopicPartition, Encoded)> {
    let mut piece = job.plan.as_ref()?.build_next(&job.batch, &job.records)?;
    if let Some(sequencer) = &job.sequencer {
        piece.restamp(sequencer.stamp()?);
    }
    Some((job.target.clone(), piece))
}

async fn write_letters(
    proxy: &Proxy,
    job: &Job,
    last_position: i64,
    deadline: Instant,
) -> Result<(), ProduceError> {
    let Some(findings) = job.plan.as_ref().map(|plan| &plan.findings) else {
        return Ok(());
    };
    let target = proxy
        .dead_letters
        .target()
        .map_err(ProduceError::try_again)?;
    let mut sender = Sender::new(
        &job.target,
        &findings.policy,
        job.batch.stamp().filter(|_| job.batch.is_transactional()),
    );
    sender.batch = job.batch.stamp();
    let partition = sender.partition(target.partitions);
    let letters = findings.letters.iter().map(|letter| {
        let (record, position) = (
            job.records.get(letter.index),
            letter.position.unwrap_or(last_position),
        );
        compute(record.body.len(), || {
            sender.letter(
                record,
                &letter.violation,
                position,
                target.max_bytes,
                Uuid::new_v4,
            )
        })
    });
    let likely_bytes = findings.letters.iter().map(|letter| {
        job.records.get(letter.index).max_len() + dead_letter::likely_label_bytes(&letter.violation)
    });
    proxy
        .dead_letters
        .write((target, partition), letters, likely_bytes.sum(), deadline)
        .await
        .map_err(ProduceError::in_doubt)
}
