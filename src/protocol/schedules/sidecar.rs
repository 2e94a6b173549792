//! One attempt at a batch. It makes the calls that `proxy::produce` makes, in the same order, and
//! wherever that would wait for something, the dice say what happens.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::broker::{Write, error};
use super::{CLIENT_ID, Kind, World};
use crate::gate::{Rule, Violation};
use crate::protocol::{
    Admission, Answer, Findings, Letter, Overflow, Plan, ProduceError, Producers, SequencerGuard,
    TopicLimits,
};
use crate::wire::produce::TopicPartition;
use crate::wire::{Batch, ProducerSequence, Records};

/// Room for the client's lanes and plans, but not for a crowd beside them.
const PRODUCERS_BYTES: usize = 8000;
const CROWD: i64 = 8;

/// All that a restart forgets.
pub struct Sidecar {
    pub producers: Producers,
    known_max_bytes: usize,
}

impl Sidecar {
    pub fn new() -> Self {
        Self {
            producers: Producers::new(PRODUCERS_BYTES),
            known_max_bytes: 4000,
        }
    }

    /// Lets other producers push the client out of the table.
    pub fn crowd(&mut self, first_id: i64) {
        for producer_id in first_id..first_id + CROWD {
            let stamp = ProducerSequence {
                producer_id,
                epoch: 0,
                sequence: 0,
            };
            drop(self.producers.sequencer(stamp, false, &target(0)));
        }
    }
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub is_enforcing: bool,
    pub may_compress: bool,
    pub overflow: Overflow,
}

/// Why an attempt ends with no ack.
pub enum Stop {
    Refused(ProduceError),
    HungUp,
    Killed,
}

impl From<ProduceError> for Stop {
    fn from(refusal: ProduceError) -> Self {
        Self::Refused(refusal)
    }
}

struct Job<'a> {
    partition: usize,
    batch: &'a Batch,
    sequencer: SequencerGuard,
    plan: Option<Plan>,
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

impl World {
    /// A request that `is_stale` comes from a connection that its client has left.
    pub(super) fn attempt(
        &mut self,
        partition: usize,
        batch: &Batch,
        is_stale: bool,
    ) -> Result<(), Stop> {
        let (stamp, target) = (batch.stamp().unwrap(), target(partition));
        let producers = &mut self.sidecar.producers;
        let mut job = Job {
            partition,
            batch,
            sequencer: producers.sequencer(stamp, self.is_transactional, &target)?,
            plan: None,
        };
        let outcome = match producers.must_hang_up(&job.sequencer, self.connection_was_refused) {
            true => Err(Stop::HungUp),
            false => self.carry_out(&mut job, is_stale),
        };
        if let Some(plan) = job.plan {
            job.sequencer.suspend(plan);
        }
        (self.sidecar.producers).release(CLIENT_ID, &target, job.sequencer);
        outcome
    }

    fn carry_out(&mut self, job: &mut Job<'_>, is_stale: bool) -> Result<(), Stop> {
        match job.sequencer.admit(job.batch, job.batch.stamp().unwrap())? {
            Admission::New => {}
            Admission::Resume(plan) => {
                self.saw("plans resumed");
                job.plan = Some(*plan);
            }
            Admission::Repeat(_) => {
                self.saw("acks repeated");
                return Ok(());
            }
        }
        if is_stale {
            return Err(Stop::HungUp);
        }
        self.wait_for_something()?;
        let records = job.batch.inflated();
        let plan = (job.plan.is_none()).then(|| self.plan(job.batch, &records));
        self.equip(job)?;
        job.plan = job.plan.take().or(plan);
        while self.write_piece(job, &records)? {}

        for letter in &job.plan.as_ref().unwrap().findings.letters {
            self.wait_for_something()?;
            self.letters.push(number(&records, letter.index));
        }
        job.sequencer.settle(job.plan.take().unwrap().ack());
        Ok(())
    }

    /// Such as the registry, memory or the dead-letter topic. The world goes on meanwhile.
    fn wait_for_something(&mut self) -> Result<(), Stop> {
        if !self.is_unlucky() {
            return Ok(());
        }
        match self.dice.u8(..8) {
            0 if self.may_forget => Err(Stop::Killed),
            0..4 => Err(ProduceError::try_again("it is down").into()),
            _ => {
                self.disturb();
                Ok(())
            }
        }
    }

    fn limits(&self) -> TopicLimits {
        TopicLimits {
            max_bytes: self.sidecar.known_max_bytes,
            max_built_bytes: usize::MAX,
            may_compress: self.policy.may_compress,
            overflow: self.policy.overflow,
        }
    }

    fn plan(&mut self, batch: &Batch, records: &Records) -> Plan {
        let violation = Arc::new(Violation {
            rule: Rule::Malformed,
            path: String::new(),
            reason: String::new(),
            change: None,
        });
        let letters = (0..records.len())
            .filter(|index| self.events[number(records, *index)].kind == Kind::Bad)
            .filter(|_| self.policy.is_enforcing)
            .map(|index| Letter::new(index, violation.clone()));
        let findings = Findings {
            letters: letters.collect(),
            ..Findings::default()
        };
        if batch.len() > self.sidecar.known_max_bytes {
            self.sidecar.known_max_bytes = self.broker.max_bytes;
        }
        let limits = self.limits();
        match Plan::is_clean(batch, records, &findings, limits) {
            true => Plan::clean(findings, limits),
            false => Plan::cut(batch, records, findings, limits, &mut || self.new_group()),
        }
    }

    fn new_group(&mut self) -> Uuid {
        Uuid::from_u128(self.dice.u128(..))
    }

    fn equip(&mut self, job: &mut Job<'_>) -> Result<(), Stop> {
        let target = target(job.partition);
        if job.sequencer.stamp().is_none() {
            (self.sidecar.producers).equip(CLIENT_ID, &target, &mut job.sequencer, None);
        }
        if job.sequencer.stamp().is_none() {
            self.wait_for_something()?;
            let fresh = Some(self.new_producer_ids(1));
            (self.sidecar.producers).equip(CLIENT_ID, &target, &mut job.sequencer, fresh);
        }
        Ok(())
    }

    /// Returns false once all are written.
    fn write_piece(&mut self, job: &mut Job<'_>, records: &Records) -> Result<bool, Stop> {
        let plan = job.plan.as_mut().unwrap();
        let Some(mut piece) = plan.build_next(job.batch, records) else {
            return Ok(false);
        };
        let (stamp, count, bytes) = (job.sequencer.stamp().unwrap(), piece.count(), piece.len());
        piece.restamp(stamp);
        self.wait_for_something()?;
        job.sequencer.sending();
        let refusal = match self.exchange(Write::new(job.partition, piece, stamp))? {
            Ok(ack) => {
                plan.confirm(ack, job.batch, count);
                job.sequencer.confirmed(count);
                return Ok(true);
            }
            Err(refusal) => refusal,
        };
        if let Some(answer) = job.sequencer.refused(&refusal) {
            return Err(answer.into());
        }
        if !plan.can_mend(&refusal) {
            return Err(refusal.into());
        }
        self.saw("plans revised");
        self.wait_for_something()?;
        self.sidecar.known_max_bytes = self.broker.max_bytes;
        let limits = self.limits();
        let revised = plan.revise(job.batch, records, (&refusal, bytes), limits, &mut || {
            self.new_group()
        });
        job.sequencer.give_up_piece()?;
        job.plan = Some(revised);
        self.equip(job)?;
        Ok(true)
    }

    /// Sends a piece, and holds it against every earlier one that may have been written.
    fn exchange(&mut self, write: Write) -> Result<Answer, Stop> {
        let mut is_resent = false;
        for earlier in (self.unrejected.iter()).filter(|it| it.shares_a_sequence_with(&write)) {
            let (old, new) = (&earlier.piece, &write.piece);
            assert!(
                old.header == new.header && old.payload == new.payload,
                "{:?} carries two contents",
                write.stamp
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
                assert!(!is_disputed, "{:?} is out of order", write.stamp);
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
        match answer {
            Some(answer) => Ok(answer),
            None if self.may_forget && self.dice.u8(..4) == 0 => Err(Stop::Killed),
            None => Err(Stop::HungUp),
        }
    }
}
