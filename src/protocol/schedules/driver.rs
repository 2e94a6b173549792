//! Drives the produce machine as the proxy does. Wherever the proxy would wait, the dice say what
//! happens, and each action is checked against what the broker and the store really hold.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use uuid::Uuid;

use super::broker::{Write, error};
use super::{CLIENT_ID, EventKind, World};
use crate::format::state::sequencers::ProducerEpoch;
use crate::policy::{Mode, Policy, Rule, Violation};
use crate::protocol::fit::{Overflow, TopicLimits};
use crate::protocol::produce::{
    Action, BatchAction, BatchEvent, BatchMachine, ConnectionState, Environment, Event, Freshness,
    Pieces, ProducerDescription, Report, RequestMachine, RequestTraits, RightsError, Timing,
};
use crate::protocol::result::{BatchResult, produce_response};
use crate::protocol::{Findings, PlannedLetter, ProduceError, Producers};
use crate::wire::produce::{Terms, TopicPartition};
use crate::wire::{Batch, ProducerSequence, Records};

/// Room for the client's sequencers and plans, but not for a crowd beside them.
const PRODUCERS_BYTES: usize = 8000;
const CROWD: i64 = 8;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Reserved memory, whose holders can be counted.
type Memory = Rc<()>;

/// All that a restart forgets.
pub struct Sidecar {
    pub producers: Mutex<Producers>,
    known_max_bytes: usize,
    inflated: Memory,
}

impl Sidecar {
    pub fn new() -> Self {
        Self {
            producers: Mutex::new(Producers::new(PRODUCERS_BYTES)),
            known_max_bytes: 4000,
            inflated: Memory::default(),
        }
    }

    /// Lets other producers push the client out of the table.
    pub fn crowd(&mut self, first_id: i64) {
        for producer_id in first_id..first_id + CROWD {
            let client = ProducerSequence {
                producer_id,
                epoch: 0,
                sequence: 0,
            };
            drop(self.producers.lock().sequencer(client, false, &target(0)));
        }
    }
}

/// What the topic's policy and settings come to.
#[derive(Clone, Copy)]
pub struct TopicRules {
    pub is_enforcing: bool,
    pub blocks: bool,
    pub may_compress: bool,
    pub overflow: Overflow,
}

/// The sidecar has died in the middle of a request.
pub struct Killed;

enum Fault {
    Down(ProduceError),
    Killed,
}

impl Fault {
    fn survive<T>(result: Result<T, Self>) -> Result<Result<T, ProduceError>, Killed> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Down(error)) => Ok(Err(error)),
            Err(Self::Killed) => Err(Killed),
        }
    }
}

fn target(partition: usize) -> TopicPartition {
    TopicPartition {
        topic: "orders".into(),
        partition: partition as i32,
    }
}

fn number(records: &Records, index: usize) -> usize {
    records.get(index).key.unwrap()[0].into()
}

impl Environment for World {
    fn now(&self) -> Instant {
        self.now
    }

    fn client_has_hung_up(&self) -> bool {
        self.client_has_hung_up
    }

    fn policy(&self, _topic: &str) -> Option<Arc<Policy>> {
        let mode = if self.rules.blocks {
            Mode::Block
        } else {
            Mode::DeadLetter
        };
        Some(Arc::new(Policy {
            mode,
            ..Policy::default()
        }))
    }

    fn producers(&self) -> &Mutex<Producers> {
        &self.sidecar.producers
    }

    fn connection(&mut self) -> &mut ConnectionState {
        &mut self.connection
    }
}

impl World {
    /// Serves a request with a batch for each of these partitions, and returns their results.
    pub(super) fn serve(
        &mut self,
        batches: &[(usize, &Batch)],
    ) -> Result<Vec<BatchResult>, Killed> {
        let terms = Terms {
            transactional_id: None,
            acks: -1,
            timeout_ms: TIMEOUT.as_millis() as i32,
        };
        let timing = Timing::new(&terms, self.now, self.now);
        let entries = batches
            .iter()
            .map(|(partition, batch)| (target(*partition), batch.whole().to_bytes()));
        let max_built_bytes = self.dice.usize(500..4000);
        self.rules.blocks = self.faults_left > 0 && self.dice.u8(..32) == 0;
        let traits = RequestTraits {
            version: if self.restamps { 7 } else { 11 },
            acks: terms.acks,
            is_oversize: false,
        };
        let mut machine = RequestMachine::new(entries.collect(), traits, timing, max_built_bytes);
        let (mut letter_writes, mut settled) = (Vec::new(), 0);
        loop {
            let event = match machine.next_action(self) {
                Some(Action::CheckRights) => {
                    let error = self.check_rights()?;
                    Event::RightsChecked(
                        error.map(|it| (target(0).topic, it)).into_iter().collect(),
                    )
                }
                Some(Action::RestoreProducer(producer)) => {
                    Event::ProducerRestored(Fault::survive(self.restore(producer))?)
                }
                Some(Action::Batch(index, action)) => {
                    match action {
                        BatchAction::Plan { .. } if machine.batch(index).findings().is_some() => {
                            self.saw("plans revised")
                        }
                        BatchAction::Inflate { .. }
                            if machine.batch(index).findings().is_some() =>
                        {
                            self.saw("plans resumed")
                        }
                        _ => {}
                    }
                    Event::Batch(
                        index,
                        Fault::survive(self.perform(machine.batch(index), action))?,
                    )
                }
                Some(Action::BuildPieces { round, .. }) => {
                    let reserved = Fault::survive(self.wait())?;
                    Event::PiecesBuilt(
                        round,
                        reserved.and_then(|()| machine.build_pieces(Memory::default())),
                    )
                }
                Some(Action::SendPieces { round, pieces, .. }) => match self.send_pieces(pieces) {
                    Some(results) => {
                        Event::PiecesSent(round, Some(produce_response(results.into_iter())))
                    }
                    None if self.may_forget && self.dice.u8(..4) == 0 => return Err(Killed),
                    None => Event::PiecesUnanswered(round, String::new()),
                },
                Some(Action::WriteDeadLetters { batch, .. }) => {
                    self.check_data_is_durable(machine.batch(batch));
                    letter_writes.push(batch);
                    continue;
                }
                Some(Action::Report(_, report)) => {
                    match report {
                        Report::Durable(_) => settled += 1,
                        Report::Blocked(_) => self.saw("batches blocked"),
                        Report::SequenceDisputed(_) => {}
                    }
                    continue;
                }
                Some(Action::Respond(response)) => {
                    assert_eq!(
                        Rc::strong_count(&self.sidecar.inflated),
                        1,
                        "memory is still held"
                    );
                    let results: Vec<_> = response.results.into_iter().map(|it| it.1).collect();
                    if results.iter().flatten().count() > settled {
                        self.saw("acks repeated");
                    }
                    return Ok(results);
                }
                // Dead letters land as late as the machine allows, and in any order.
                None => {
                    assert!(!letter_writes.is_empty(), "the machine waits for nothing");
                    let index = letter_writes.swap_remove(self.dice.usize(..letter_writes.len()));
                    Event::Batch(
                        index,
                        Fault::survive(self.write_dead_letters(machine.batch(index)))?,
                    )
                }
            };
            machine.handle(event, self);
        }
    }

    /// Such as for the registry, memory or the dead-letter topic. The world goes on meanwhile.
    fn wait(&mut self) -> Result<(), Fault> {
        if self.client_has_hung_up || !self.is_unlucky() {
            return Ok(());
        }
        match self.dice.u8(..18) {
            0 | 1 if self.may_forget => return Err(Fault::Killed),
            0..8 => return Err(Fault::Down(ProduceError::try_again("it is down"))),
            8 => {
                self.saw("clients gone during a request");
                self.client_has_hung_up = true;
            }
            9 => self.now += TIMEOUT,
            _ => self.disturb(),
        }
        Ok(())
    }

    /// For the lesser steps, which would otherwise use up a schedule's faults before any write.
    fn wait_seldom(&mut self) -> Result<(), Fault> {
        if self.dice.u8(..8) == 0 {
            self.wait()
        } else {
            Ok(())
        }
    }

    /// What was saved is gone once it is taken, even if its taker gets no further.
    fn restore(&mut self, producer: ProducerEpoch) -> Result<(), Fault> {
        self.abandon_unwritten_pieces();
        let saved = self.saved.remove(&producer);
        let waited = self.wait();
        if saved.is_some() && matches!(waited, Err(Fault::Down(_))) {
            self.note_forgetting();
        }
        waited?;
        if saved.is_some() {
            self.saw("producers restored");
        }
        self.sidecar.producers.lock().restore(producer, saved);
        Ok(())
    }

    fn check_rights(&mut self) -> Result<Option<RightsError>, Killed> {
        let error = Fault::survive(self.wait_seldom())?.err();
        Ok(error.map(match self.dice.bool() {
            true => RightsError::Refused,
            false => RightsError::Unanswered,
        }))
    }

    fn perform(
        &mut self,
        batch: &BatchMachine<Memory>,
        action: BatchAction,
    ) -> Result<BatchEvent<Memory>, Fault> {
        match action {
            BatchAction::Inflate { .. } | BatchAction::InitProducerId => self.wait()?,
            BatchAction::ReadLimits(Freshness::Fetched) if batch.findings().is_some() => {
                self.wait()?
            }
            _ => self.wait_seldom()?,
        }
        Ok(match action {
            BatchAction::DescribeProducer => {
                let description = ProducerDescription {
                    state: self.broker.describe(batch.target.partition as usize),
                    marks_duplicates: true,
                };
                // This is the worst moment for it.
                if self.dice.bool() {
                    self.land_a_delayed_write();
                }
                BatchEvent::ProducerDescribed(self.can_describe.then_some(description))
            }
            BatchAction::StoreBodies if self.faults_left > 0 && self.dice.bool() => {
                self.faults_left -= 1;
                self.saw("uploads outlasting a request");
                BatchEvent::BodiesUnderWay
            }
            BatchAction::Inflate { may_wait: false } if self.dice.bool() => {
                self.saw("requests split for memory");
                BatchEvent::OutOfMemory
            }
            BatchAction::Inflate { may_wait } => {
                let holds_memory = Rc::strong_count(&self.sidecar.inflated) > 1;
                assert!(
                    !(may_wait && holds_memory),
                    "it waits for memory while it holds some"
                );
                BatchEvent::Inflated(batch.batch.inflated(), self.sidecar.inflated.clone())
            }
            BatchAction::Judge(_) => BatchEvent::Judged(self.judge(&batch.records)),
            BatchAction::Adapt => {
                BatchEvent::Adapted(batch.adapt().unwrap(), self.sidecar.inflated.clone())
            }
            BatchAction::ReadLimits(freshness) => {
                if freshness == Freshness::Fetched {
                    self.sidecar.known_max_bytes = self.broker.max_bytes;
                }
                BatchEvent::LimitsRead(TopicLimits {
                    max_bytes: self.sidecar.known_max_bytes,
                    max_built_bytes: usize::MAX,
                    may_compress: self.rules.may_compress,
                    overflow: self.rules.overflow,
                })
            }
            BatchAction::Plan { basis, limits, .. } => {
                let mut new_id = || Uuid::from_u128(self.dice.u128(..));
                BatchEvent::Planned(batch.make_plan(basis, limits, &mut new_id).unwrap())
            }
            BatchAction::CheckDeadLetterTopic => BatchEvent::DeadLetterTopicWritable,
            BatchAction::ConfirmRight => BatchEvent::RightConfirmed,
            BatchAction::StoreBodies => {
                self.saw("bodies stored");
                let ids = batch
                    .bodies()
                    .into_iter()
                    .map(|(id, _)| id.to_string().into_bytes());
                self.bodies.extend(ids);
                BatchEvent::BodiesStored
            }
            BatchAction::InitProducerId => BatchEvent::ProducerIdIssued(self.new_producer_ids(1)),
            BatchAction::ListEndOffset => BatchEvent::EndOffsetListed(
                self.broker.partitions[batch.target.partition as usize].end_offset,
            ),
        })
    }

    fn judge(&self, records: &Records) -> Findings {
        let violation = Arc::new(Violation {
            rule: Rule::Malformed,
            path: String::new(),
            reason: String::new(),
            change: None,
        });
        let letters = (0..records.len())
            .filter(|index| self.events[number(records, *index)].kind == EventKind::Bad)
            .filter(|_| self.rules.is_enforcing)
            .map(|index| PlannedLetter::new(index, violation.clone()));
        Findings {
            letters: letters.collect(),
            ..Findings::default()
        }
    }

    fn check_data_is_durable(&self, batch: &BatchMachine<Memory>) {
        let letters = &batch.findings().unwrap().letters;
        for index in 0..batch.records.len() {
            let number = number(&batch.records, index);
            assert!(
                letters.iter().any(|it| it.index == index) || self.copies(number) > 0,
                "dead letters are written before event {number} of their batch"
            );
        }
    }

    fn write_dead_letters(
        &mut self,
        batch: &BatchMachine<Memory>,
    ) -> Result<BatchEvent<Memory>, Fault> {
        for letter in &batch.findings().unwrap().letters {
            self.wait()?;
            self.letters.push(number(&batch.records, letter.index));
        }
        Ok(BatchEvent::DeadLettersDurable)
    }

    /// `None` if the broker's response does not come.
    fn send_pieces(
        &mut self,
        pieces: Pieces<Memory>,
    ) -> Option<Vec<(TopicPartition, BatchResult)>> {
        assert!(
            !self.client_has_hung_up,
            "a piece is sent for a client that has hung up"
        );
        if let [(first, _), (second, _), ..] = &pieces.batches[..] {
            self.saw("rounds of two partitions");
            assert_ne!(first, second, "two pieces of a partition are sent at once");
        }
        let mut results = Vec::new();
        for (target, piece) in pieces.batches {
            let write = Write::new(target.partition as usize, piece);
            for id in write.claim_check_ids() {
                assert!(
                    self.bodies.contains(id),
                    "a pointer is sent before its body is stored"
                );
            }
            results.push(self.exchange(write).map(|result| (target, result)));
        }
        results.into_iter().collect()
    }

    /// Sends a piece, and holds it against every earlier one that may have been written. `None` if
    /// no answer comes.
    fn exchange(&mut self, write: Write) -> Option<BatchResult> {
        let mut is_resent = false;
        for earlier in (self.unrejected.iter()).filter(|it| it.shares_a_sequence_with(&write)) {
            assert!(
                earlier.has_the_records_of(&write),
                "{:?} carries two contents",
                write.upstream
            );
            is_resent = true;
        }
        let fate = self.is_unlucky().then(|| self.dice.u8(..12));
        let answer = match fate {
            // Lost on the way, or delayed past any retry.
            Some(0) => None,
            Some(1 | 2) => {
                self.delayed.push(write.clone());
                None
            }
            Some(3) => Some(error(ResponseError::NotEnoughReplicas)),
            Some(4) => Some(error(ResponseError::NotLeaderOrFollower)),
            Some(5) => Some(error(ResponseError::UnknownProducerId)),
            Some(6..) | None => {
                let answer = self.broker.append(&write, &self.events);
                let is_disputed = answer
                    .as_ref()
                    .is_err_and(|it| it.error() == ResponseError::OutOfOrderSequenceNumber);
                // A late write can take the place that the broker has just described as free.
                let is_contested = self.strays_possible[write.partition]
                    && write.upstream.producer_id == CLIENT_ID;
                assert!(
                    !is_disputed || is_contested,
                    "{:?} is out of order",
                    write.upstream
                );
                match fate {
                    None => Some(answer),
                    Some(6) => Some(error(ResponseError::NotEnoughReplicasAfterAppend)),
                    Some(7) => Some(error(ResponseError::NotLeaderOrFollower)),
                    Some(_) => {
                        self.saw("broker's acks lost");
                        None
                    }
                }
            }
        };

        use ResponseError::{InvalidRecord, MessageTooLarge, NotEnoughReplicas, UnknownProducerId};
        let refusal = answer.as_ref().and_then(|it| it.as_ref().err());
        let cause = refusal.map(ProduceError::error);
        // The piece can never be sent again, so nothing will tell whether it is in the log.
        if is_resent
            && matches!(
                cause,
                Some(MessageTooLarge | InvalidRecord | UnknownProducerId)
            )
        {
            self.saw("pieces given up in doubt");
            self.allow_repeats(write.partition);
        }
        if !matches!(
            cause,
            Some(MessageTooLarge | InvalidRecord | NotEnoughReplicas)
        ) {
            self.unrejected.push(write);
        }
        answer
    }
}
