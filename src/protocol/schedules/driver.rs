//! Carries out the produce machine's actions. Wherever the proxy would wait, the dice say what
//! happens, and each action is checked against what the broker and the store really hold.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use uuid::Uuid;

use super::broker::{Write, error, in_words};
use super::{CLIENT_ID, EventKind, Letter, World};
use crate::format::state::sequencers::ProducerEpoch;
use crate::policy::{Mode, Policy, Rule, Violation};
use crate::protocol::fit::{Overflow, TopicLimits};
use crate::protocol::produce::{
    BatchAction, BatchEvent, BatchMachine, ConnectionState, Environment, Freshness, Pieces,
    ProducerDescription, RightsError,
};
use crate::protocol::result::BatchResult;
use crate::protocol::{Findings, PlannedLetter, ProduceError, Producers};
use crate::wire::produce::TopicPartition;
use crate::wire::{ProducerSequence, Records};

/// Room for the client's sequencers and plans, but not for a crowd beside them.
const PRODUCERS_BYTES: usize = 9000;
const CROWD: i64 = 8;
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Reserved memory, whose holders can be counted.
pub type Memory = Rc<()>;

/// All that a restart forgets.
pub struct Sidecar {
    pub producers: Mutex<Producers>,
    known_max_bytes: usize,
}

impl Sidecar {
    pub fn new() -> Self {
        Self {
            producers: Mutex::new(Producers::new(PRODUCERS_BYTES)),
            known_max_bytes: 4000,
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
            let target = TopicPartition {
                topic: "crowd".into(),
                partition: 0,
            };
            drop(self.producers.lock().sequencer(client, false, &target));
        }
    }
}

/// What the topic's policy and settings come to.
#[derive(Clone, Copy)]
pub struct TopicRules {
    pub is_enforcing: bool,
    pub is_strict: bool,
    pub blocks: bool,
    pub may_compress: bool,
    pub overflow: Overflow,
}

/// The sidecar has died in the middle of a request.
pub struct Killed;

pub enum Fault {
    Down(ProduceError),
    Killed,
}

impl Fault {
    pub fn survive<T>(result: Result<T, Self>) -> Result<Result<T, ProduceError>, Killed> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Down(error)) => Ok(Err(error)),
            Err(Self::Killed) => Err(Killed),
        }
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
    pub(super) fn target(&self, partition: usize) -> TopicPartition {
        let topic = match self.has_two_topics && partition > 0 {
            true => "payments",
            false => "orders",
        };
        TopicPartition {
            topic: topic.into(),
            partition: partition as i32,
        }
    }

    /// Such as for the registry, memory or the dead-letter topic. The world goes on meanwhile.
    pub(super) fn wait(&mut self) -> Result<(), Fault> {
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
    pub(super) fn wait_seldom(&mut self) -> Result<(), Fault> {
        if self.dice.u8(..8) == 0 {
            self.wait()
        } else {
            Ok(())
        }
    }

    /// For the steps of every batch. With a far broker, more of the faults are left for the writes.
    pub(super) fn wait_before_write(&mut self) -> Result<(), Fault> {
        match self.is_far {
            true => self.wait_seldom(),
            false => self.wait(),
        }
    }

    /// What was saved is gone once it is taken, even if its taker gets no further.
    pub(super) fn restore(&mut self, producer: ProducerEpoch) -> Result<(), Fault> {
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

    pub(super) fn check_rights(&mut self) -> Result<Option<RightsError>, Killed> {
        let error = Fault::survive(self.wait_seldom())?.err();
        Ok(error.map(match self.dice.bool() {
            true => RightsError::Refused,
            false => RightsError::Unanswered,
        }))
    }

    pub(super) fn perform(
        &mut self,
        batch: &BatchMachine<Memory>,
        action: BatchAction,
        inflated: &Memory,
    ) -> Result<BatchEvent<Memory>, Fault> {
        match action {
            BatchAction::Plan { .. } if batch.findings().is_some() => self.saw("plans revised"),
            BatchAction::Inflate { .. } if batch.findings().is_some() => self.saw("plans resumed"),
            _ => {}
        }
        match action {
            BatchAction::Inflate { .. } | BatchAction::InitProducerId => {
                self.wait_before_write()?
            }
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
                self.tell(|| {
                    format!(
                        "{} is described: {:?}",
                        batch.target.partition, description.state
                    )
                });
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
            BatchAction::Inflate { .. } => {
                BatchEvent::Inflated(batch.batch.inflated(), inflated.clone())
            }
            BatchAction::Judge(_) => BatchEvent::Judged(self.judge(batch)),
            BatchAction::Adapt => BatchEvent::Adapted(batch.adapt().unwrap(), inflated.clone()),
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

    fn judge(&self, batch: &BatchMachine<Memory>) -> Findings {
        let records = &batch.records;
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
        let mut findings = Findings {
            letters: letters.collect(),
            is_strict: self.rules.is_strict,
            ..Findings::default()
        };
        findings.queue(records.len(), self.is_held[batch.target.partition as usize]);
        findings
    }

    pub(super) fn check_data_is_durable(&self, batch: &BatchMachine<Memory>) {
        let letters = &batch.findings().unwrap().letters;
        for index in 0..batch.records.len() {
            let number = number(&batch.records, index);
            assert!(
                letters.iter().any(|it| it.index == index) || self.copies(number) > 0,
                "dead letters are written before event {number} of their batch"
            );
        }
    }

    pub(super) fn letters_of(batch: &BatchMachine<Memory>, last_position: i64) -> Vec<Letter> {
        let letter = |it: &PlannedLetter| Letter {
            number: number(&batch.records, it.index),
            position: it.position.unwrap_or(last_position),
        };
        batch
            .findings()
            .unwrap()
            .letters
            .iter()
            .map(letter)
            .collect()
    }

    /// `None` if the broker's response does not come.
    pub(super) fn send_pieces(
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
        // Once one response is lost, so are all after it.
        let results: Option<_> = results.into_iter().collect();
        self.link_is_broken |= results.is_none();
        results.filter(|_| !self.link_is_broken)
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
        let fate = match self.link_is_broken {
            true => Some([0, 1, 11, 11][self.dice.usize(..4)]),
            false => self.is_unlucky().then(|| self.dice.u8(..12)),
        };
        let (is_ahead, mut is_forgotten) = (self.broker.is_ahead(&write), false);
        assert!(
            !is_ahead || self.has_failed_piece[write.partition],
            "{:?} skips sequence numbers",
            write.upstream
        );
        let answer = match fate {
            // Lost on the way, or delayed past any retry.
            Some(0) => None,
            Some(1 | 2) => {
                self.delayed.push(write.clone());
                None
            }
            Some(3) => Some(error(ResponseError::NotEnoughReplicas)),
            Some(4) => Some(error(ResponseError::NotLeaderOrFollower)),
            Some(5) if write.upstream.is_none() => Some(error(ResponseError::RequestTimedOut)),
            Some(5) => Some(error(ResponseError::UnknownProducerId)),
            Some(6..) | None => {
                let answer = self.broker.append(&write, &self.events);
                let is_disputed = answer
                    .as_ref()
                    .is_err_and(|it| it.error() == ResponseError::OutOfOrderSequenceNumber);
                // A late write can take the place that the broker has just described as free.
                let is_contested = self.strays_possible[write.partition]
                    && write.upstream.is_some_and(|it| it.producer_id == CLIENT_ID);
                is_forgotten = is_disputed
                    && is_resent
                    && !is_ahead
                    && (self.broker.has_restarted || write.is_earlier_chunk());
                assert!(
                    !is_disputed || is_contested || is_ahead || is_forgotten,
                    "{:?} is out of order",
                    write.upstream
                );
                self.has_failed_piece[write.partition] &= answer.is_err() || is_resent;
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

        self.tell(|| {
            format!(
                "{write}, fate {fate:?}: {:?}",
                answer.as_ref().map(in_words)
            )
        });

        use ResponseError::{InvalidRecord, MessageTooLarge, NotEnoughReplicas, UnknownProducerId};
        let refusal = answer.as_ref().and_then(|it| it.as_ref().err());
        let cause = refusal.map(ProduceError::error);
        let is_answered = !self.link_is_broken && answer.is_some();
        self.has_failed_piece[write.partition] |= cause.is_some() || !is_answered;
        if is_forgotten && write.is_earlier_chunk() {
            self.saw("chunks that the broker has forgotten");
        } else if is_forgotten {
            self.saw("batches that the broker has forgotten");
            self.aborts_allowed += 1;
            self.allow_repeats(write.partition);
        }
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
        let is_rejected = matches!(
            cause,
            Some(MessageTooLarge | InvalidRecord | NotEnoughReplicas)
        ) || is_ahead && cause == Some(ResponseError::OutOfOrderSequenceNumber);
        if is_rejected && is_ahead {
            self.saw("pieces refused behind another");
        }
        if !is_rejected || !is_answered {
            self.unrejected.push(write);
        }
        answer
    }
}
