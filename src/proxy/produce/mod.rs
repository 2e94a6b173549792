//! Serves one Produce request, by carrying out what its [`RequestMachine`] asks for. The order of
//! the steps, and what a failure means, are the machine's to decide.
//!
//! A fault of the infrastructure is waited out briefly, and then becomes a retriable error.

mod adapt;
mod dead_letters;
mod describe;
mod judge;
mod order;
mod prepare;
mod report;
mod rights;
mod topic_facts;
mod uploads;
mod waiting;
mod write;

use std::collections::{HashMap, HashSet};
use std::io;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

pub use self::uploads::Uploads;
use super::Proxy;
use super::connection::{Connection, ConnectionError};
use super::pauses::LetterWrite;
use crate::budget::Reserved;
use crate::budget::heavy::{Inflation, compute};
use crate::policy::Policy;
use crate::protocol::produce::{
    Action, BatchAction, BatchEvent, BatchIndex, BatchMachine, ConnectionState, Environment, Event,
    RequestMachine, RequestTraits, Response, Timing,
};
use crate::protocol::{ProduceError, Producers};
use crate::wire::produce::{ProduceRequest, Terms};
use crate::wire::{RequestHeader, encode_response};

type ProducedBatch = BatchMachine<Reserved>;

/// What a connection remembers from one Produce request to the next.
#[derive(Default)]
pub struct ProduceState {
    for_machine: ConnectionState,
    /// When the broker last said that this client may write each topic.
    may_write: HashMap<Arc<str>, Instant>,
    topic_facts: topic_facts::KnownTopics,
    /// The topics whose producers the broker has refused to describe to this client.
    may_not_describe: HashSet<Arc<str>>,
    /// Until when the broker reads nothing from this connection, for a quota (KIP-219).
    throttled_until: Option<Instant>,
    warned: Option<Instant>,
}

/// Does the waiting for one request.
struct ProduceDriver<'a> {
    connection: &'a mut Connection,
    state: &'a mut ProduceState,
    proxy: &'a Proxy,
    header: RequestHeader,
    terms: Terms,
    timing: Timing,
    /// How long the next thing that is down is retried.
    outage_wait: Duration,
    /// One that ran out of memory, and goes on from there when it is asked for again.
    paused_inflation: Option<(BatchIndex, Inflation)>,
    /// Whether the state topic has been read to its end since the request came.
    has_fresh_holds: bool,
    /// One for each topic on which the request has found dead letters.
    letter_writes: Vec<LetterWrite>,
    /// Set once the connection to the broker is unusable. The client is answered and then dropped.
    broker_error: Option<ConnectionError>,
}

impl Environment for ProduceDriver<'_> {
    fn now(&self) -> std::time::Instant {
        Instant::now().into_std()
    }

    fn client_has_hung_up(&self) -> bool {
        self.connection.client.has_hung_up()
    }

    fn policy(&self, topic: &str) -> Option<Arc<Policy>> {
        self.proxy.services.governing(topic)
    }

    fn producers(&self) -> &Mutex<Producers> {
        &self.proxy.producers
    }

    fn connection(&mut self) -> &mut ConnectionState {
        &mut self.state.for_machine
    }
}

pub async fn serve(
    connection: &mut Connection,
    state: &mut ProduceState,
    request: ProduceRequest,
    arrived: Instant,
    is_oversize: bool,
) -> Result<(), ConnectionError> {
    let ProduceRequest {
        header,
        terms,
        entries,
    } = request;
    let proxy = connection.proxy.clone();
    let timing = Timing::new(&terms, arrived.into_std(), Instant::now().into_std());
    let mut driver = ProduceDriver {
        connection,
        state,
        proxy: &proxy,
        header,
        terms,
        timing,
        outage_wait: timing.outage_wait,
        paused_inflation: None,
        has_fresh_holds: false,
        letter_writes: Vec::new(),
        broker_error: None,
    };
    let traits = RequestTraits {
        version: driver.header.version,
        acks: driver.terms.acks,
        is_oversize,
    };
    let mut machine = RequestMachine::new(entries, traits, timing, driver.max_built_bytes());
    let response = driver.run(&mut machine).await?;
    driver.letter_writes.clear();
    driver.respond(response).await
}

impl ProduceDriver<'_> {
    async fn run(
        &mut self,
        machine: &mut RequestMachine<Reserved>,
    ) -> Result<Response, ConnectionError> {
        // These run together, once the machine has nothing else to ask for.
        let mut letter_writes = Vec::new();
        loop {
            let event = match machine.next_action(self) {
                Some(Action::CheckRights) => {
                    Event::RightsChecked(self.check_rights(machine.topics(), None).await)
                }
                Some(Action::RestoreProducer(producer)) => {
                    let restored = self.proxy.restore_producer(producer).await;
                    Event::ProducerRestored(restored.map_err(ProduceError::try_again))
                }
                Some(Action::WriteDeadLetters {
                    batch,
                    last_position,
                }) => {
                    letter_writes.push((batch, last_position));
                    continue;
                }
                Some(Action::Batch(index, action)) => Event::Batch(
                    index,
                    self.perform(index, machine.batch(index), action).await,
                ),
                Some(Action::BuildPieces {
                    round,
                    memory_bytes,
                }) => Event::PiecesBuilt(round, self.build_pieces(machine, memory_bytes).await),
                Some(Action::SendPieces {
                    round,
                    acks,
                    pieces,
                }) => match self.send_pieces(acks, pieces).await {
                    Ok(response) => Event::PiecesSent(round, response),
                    Err(reason) => Event::PiecesUnanswered(round, reason),
                },
                Some(Action::Report(index, report)) => {
                    self.report(machine.batch(index), report);
                    continue;
                }
                Some(Action::Respond(response)) => return Ok(response),
                None if letter_writes.is_empty() => {
                    let cause = "a Produce request waits for a step that was never begun";
                    return Err(ConnectionError::Fault(cause.into()));
                }
                None => {
                    self.write_dead_letters_together(machine, take(&mut letter_writes))
                        .await;
                    continue;
                }
            };
            machine.handle(event, self);
        }
    }

    async fn perform(
        &mut self,
        index: BatchIndex,
        batch: &ProducedBatch,
        action: BatchAction,
    ) -> Result<BatchEvent<Reserved>, ProduceError> {
        Ok(match action {
            BatchAction::DescribeProducer => {
                BatchEvent::ProducerDescribed(self.describe_producer(batch).await?)
            }
            BatchAction::Inflate { may_wait } => self.inflate(index, batch, may_wait).await?,
            BatchAction::Judge(policy) => {
                BatchEvent::Judged(self.judge_in_order(batch, &policy).await?)
            }
            BatchAction::Adapt => self.adapt(batch).await?,
            BatchAction::ReadLimits(freshness) => {
                BatchEvent::LimitsRead(self.read_limits(batch, freshness).await?)
            }
            BatchAction::Plan {
                basis,
                limits,
                memory_bytes,
            } => {
                let _held = self.reserve_outgoing(memory_bytes).await?;
                let plan = || batch.make_plan(basis, limits, &mut Uuid::new_v4);
                BatchEvent::Planned(compute(batch.records.len_bytes(), plan)?)
            }
            BatchAction::CheckDeadLetterTopic => {
                self.check_dead_letter_topic().await?;
                BatchEvent::DeadLetterTopicWritable
            }
            BatchAction::ConfirmRight => {
                self.confirm_right(&batch.target.topic).await?;
                BatchEvent::RightConfirmed
            }
            BatchAction::StoreBodies => self.store_bodies(batch).await?,
            BatchAction::InitProducerId => {
                BatchEvent::ProducerIdIssued(self.init_producer_id().await?)
            }
            BatchAction::ListEndOffset => {
                BatchEvent::EndOffsetListed(self.list_end_offset(&batch.target).await?)
            }
        })
    }

    async fn write_dead_letters_together(
        &mut self,
        machine: &mut RequestMachine<Reserved>,
        writes: Vec<(BatchIndex, i64)>,
    ) {
        let topic_of = |&(index, _): &_| machine.batch(index).target.topic.clone();
        self.refresh_topic_facts(writes.iter().map(topic_of).collect())
            .await;
        let (proxy, deadline) = (self.proxy, self.deadline());
        let write = |&(index, last_position): &_| {
            let batch = machine.batch(index);
            let topic_facts = self.state.topic_facts.of(&batch.target.topic);
            order::write_and_hold(proxy, batch, (last_position, topic_facts), deadline)
        };
        let results = join_all(writes.iter().map(write)).await;
        for ((index, _), result) in writes.into_iter().zip(results) {
            let event = result.map(|()| BatchEvent::DeadLettersDurable);
            machine.handle(Event::Batch(index, event), self);
        }
    }

    async fn respond(mut self, response: Response) -> Result<(), ConnectionError> {
        self.report_errors(&response);
        if response.is_awaited {
            let mut message = response.into_message();
            self.connection.readdress(&mut message).await;
            let frame = encode_response(&self.header, &message)?;
            self.connection.reply(&[frame]).await?;
        }
        match (self.broker_error, self.state.for_machine.close_reason()) {
            (Some(error), _) => Err(error),
            (None, Some(reason)) => Err(io::Error::other(reason).into()),
            (None, None) => Ok(()),
        }
    }

    /// The most that is built at once, which leaves room for others.
    fn max_built_bytes(&self) -> usize {
        self.proxy.services.budget.outgoing.capacity_bytes() / 2
    }
}
