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

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem::take;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

pub use self::uploads::Uploads;
use super::Proxy;
use super::connection::{Connection, ConnectionError};
use super::pace::Pace;
use super::pauses::LetterWrite;
use crate::budget::Reserved;
use crate::budget::heavy::{Inflation, compute};
use crate::policy::Policy;
use crate::protocol::produce::{
    Action, BatchAction, BatchEvent, BatchIndex, BatchMachine, ConnectionState, Environment, Event,
    RequestId, RequestMachine, RequestTraits, Response, Timing,
};
use crate::protocol::{ProduceError, Producers};
use crate::wire::produce::{ProduceRequest, Terms};
use crate::wire::{RequestHeader, encode_response};

type ProducedBatch = BatchMachine<Reserved>;

/// What a connection's Produce requests share, beside what their machines do.
#[derive(Default)]
pub struct ProduceState {
    /// When the broker last said that this client may write each topic.
    may_write: HashMap<Arc<str>, Instant>,
    asking_rights: Arc<tokio::sync::Mutex<rights::LastQuestion>>,
    topic_facts: topic_facts::KnownTopics,
    /// The topics whose producers the broker has refused to describe to this client.
    may_not_describe: HashSet<Arc<str>>,
    pace: Pace,
    /// When the last reading of the state topic to its end began.
    holds_read_at: Option<Instant>,
    warned: Option<Instant>,
    /// Set once the connection to the broker is unusable. The client is answered and then dropped.
    pub broker_error: Option<ConnectionError>,
}

/// What the steps of one request leave for later ones.
#[derive(Default)]
struct RequestNotes {
    /// Whether something has been down for as long as the request waits for that.
    has_met_outage: bool,
    /// One that ran out of memory, and goes on from there when it is asked for again.
    paused_inflation: Option<(BatchIndex, Inflation)>,
    /// One for each topic on which the request has found dead letters.
    letter_writes: Vec<LetterWrite>,
}

/// Does the waiting for one request.
struct ProduceDriver<'a> {
    connection: &'a Connection,
    state: &'a Mutex<ProduceState>,
    proxy: &'a Proxy,
    header: RequestHeader,
    terms: Terms,
    timing: Timing,
    notes: Mutex<RequestNotes>,
}

/// What a machine is lent for one call.
struct LockedConnection<'a> {
    connection: &'a Connection,
    state: MutexGuard<'a, ConnectionState>,
}

impl Environment for LockedConnection<'_> {
    fn now(&self) -> std::time::Instant {
        Instant::now().into_std()
    }

    fn client_has_hung_up(&self) -> bool {
        self.connection.client.has_hung_up()
    }

    fn policy(&self, topic: &str) -> Option<Arc<Policy>> {
        self.connection.proxy.services.governing(topic)
    }

    fn producers(&self) -> &Mutex<Producers> {
        &self.connection.proxy.producers
    }

    fn connection(&mut self) -> &mut ConnectionState {
        &mut self.state
    }
}

/// Ends only once the request is its connection's oldest.
pub async fn serve(
    connection: &Connection,
    state: &Mutex<ProduceState>,
    (id, request): (RequestId, ProduceRequest),
    arrived: Instant,
    is_oversize: bool,
) -> Result<(), ConnectionError> {
    let ProduceRequest {
        header,
        terms,
        entries,
    } = request;
    let timing = Timing::new(&terms, arrived.into_std(), Instant::now().into_std());
    let driver = ProduceDriver {
        connection,
        state,
        proxy: &connection.proxy,
        header,
        terms,
        timing,
        notes: Mutex::default(),
    };
    let traits = RequestTraits {
        id,
        client: xxh3_64(driver.header.client_id.as_deref().unwrap_or_default()),
        version: driver.header.version,
        acks: driver.terms.acks,
        is_oversize,
    };
    let mut machine = RequestMachine::new(entries, traits, timing, driver.max_built_bytes());
    let response = driver.run(&mut machine).await;
    driver.notes.lock().letter_writes.clear();
    driver.respond(response).await
}

impl ProduceDriver<'_> {
    fn environment(&self) -> LockedConnection<'_> {
        LockedConnection {
            connection: self.connection,
            state: self.connection.state.lock(),
        }
    }

    /// Rare steps are boxed, so that the many requests which never take them do not carry their state.
    async fn run(&self, machine: &mut RequestMachine<Reserved>) -> Response {
        // These run together, once the machine has nothing else to ask for.
        let (mut first_steps, mut letter_writes) = (Vec::new(), Vec::new());
        let (mut in_flight, mut asked_facts) = (VecDeque::new(), None);
        let mut has_new_topics = false;
        loop {
            let action = match self.must_take_answer(&in_flight) {
                true => None,
                false => machine.next_action(&mut self.environment()),
            };
            let event = match action {
                Some(Action::CheckRights) => {
                    let new_topics = self.unconfirmed(machine.topics(), None);
                    has_new_topics = new_topics.len() > 1;
                    Event::RightsChecked(match new_topics.is_empty() {
                        true => HashMap::new(),
                        false => Box::pin(self.check_first_rights(new_topics)).await,
                    })
                }
                Some(Action::RestoreProducer(producer)) => {
                    let restored = Box::pin(self.proxy.restore_producer(producer)).await;
                    Event::ProducerRestored(restored.map_err(ProduceError::try_again))
                }
                Some(Action::WriteDeadLetters {
                    batch,
                    last_position,
                }) => {
                    letter_writes.push((batch, last_position));
                    continue;
                }
                // Each may wait for the registry and for the state topic.
                Some(Action::Batch(index, action @ BatchAction::Judge(_))) if has_new_topics => {
                    first_steps.push((index, action));
                    continue;
                }
                Some(Action::Batch(index, action)) => Event::Batch(
                    index,
                    self.perform(index, machine.batch(index), action).await,
                ),
                Some(Action::BuildPieces { memory_bytes }) => {
                    Event::PiecesBuilt(self.build_pieces(machine, memory_bytes).await)
                }
                Some(Action::SendPieces {
                    round,
                    acks,
                    pieces,
                }) => {
                    in_flight.push_back(self.send_pieces(round, acks, pieces).await);
                    if machine.topics_with_letters().next().is_some() {
                        let topics = machine.topics_with_letters().cloned().collect();
                        Box::pin(self.ask_topic_facts(topics, &mut asked_facts)).await;
                    }
                    continue;
                }
                Some(Action::Report(index, report)) => {
                    self.report(machine.batch(index), report);
                    continue;
                }
                Some(Action::Respond(response)) => return response,
                None => match in_flight.pop_front() {
                    Some(oldest) => self.answer_to(oldest).await,
                    None => {
                        if !first_steps.is_empty() {
                            Box::pin(self.perform_together(machine, take(&mut first_steps))).await;
                        } else if !letter_writes.is_empty() {
                            let (writes, asked) = (take(&mut letter_writes), asked_facts.take());
                            Box::pin(self.write_dead_letters(machine, writes, asked)).await;
                        } else {
                            self.connection.order_changed().await;
                        }
                        continue;
                    }
                },
            };
            machine.handle(event, &mut self.environment());
        }
    }

    async fn perform_together(
        &self,
        machine: &mut RequestMachine<Reserved>,
        actions: Vec<(BatchIndex, BatchAction)>,
    ) {
        let perform = |(index, action)| {
            let performed = self.perform(index, machine.batch(index), action);
            async move { Event::Batch(index, performed.await) }
        };
        for event in join_all(actions.into_iter().map(perform)).await {
            machine.handle(event, &mut self.environment());
        }
    }

    async fn perform(
        &self,
        index: BatchIndex,
        batch: &ProducedBatch,
        action: BatchAction,
    ) -> Result<BatchEvent<Reserved>, ProduceError> {
        Ok(match action {
            BatchAction::DescribeProducer => {
                BatchEvent::ProducerDescribed(Box::pin(self.describe_producer(batch)).await?)
            }
            BatchAction::Inflate { may_wait } => self.inflate(index, batch, may_wait).await?,
            BatchAction::Judge(policy) => {
                BatchEvent::Judged(self.judge_in_order(batch, &policy).await?)
            }
            BatchAction::Adapt => Box::pin(self.adapt(batch)).await?,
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
                Box::pin(self.check_dead_letter_topic()).await?;
                BatchEvent::DeadLetterTopicWritable
            }
            BatchAction::ConfirmRight => {
                Box::pin(self.confirm_right(&batch.target.topic)).await?;
                BatchEvent::RightConfirmed
            }
            BatchAction::StoreBodies => Box::pin(self.store_bodies(batch)).await?,
            BatchAction::InitProducerId => {
                BatchEvent::ProducerIdIssued(Box::pin(self.init_producer_id()).await?)
            }
            BatchAction::ListEndOffset => {
                BatchEvent::EndOffsetListed(Box::pin(self.list_end_offset(&batch.target)).await?)
            }
        })
    }

    async fn respond(&self, response: Response) -> Result<(), ConnectionError> {
        self.report_errors(&response);
        if response.is_awaited {
            let mut message = response.into_message();
            if !message.node_endpoints.is_empty() {
                Box::pin(self.connection.readdress(&mut message)).await;
            }
            let frame = encode_response(&self.header, &message)?;
            self.connection.reply(&[frame]).await?;
        }
        Ok(())
    }

    /// The most that is built at once, which leaves room for others.
    fn max_built_bytes(&self) -> usize {
        self.proxy.services.budget.outgoing.capacity_bytes() / 2
    }
}
