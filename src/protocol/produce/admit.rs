//! Reads a batch, gives it its turn among the batches of its producer and partition, and finds out
//! whether it is a retry.

use std::num::NonZeroU64;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::actions::RightsError;
use super::batch::{BatchMachine, Missing};
use super::environment::{CloseReason, Environment};
use crate::protocol::plain_plans::PlainBatch;
use crate::protocol::plan::Plan;
use crate::protocol::result::{Ack, ProduceError};
use crate::protocol::sequencer::{ProducerDescription, SequenceCheck};
use crate::wire::{Batch, ProducerSequence};

/// Whether a batch reaches its sequencer in spite of this error.
pub(super) fn takes_its_turn(rights: &RightsError) -> bool {
    matches!(rights, RightsError::Refused(it) if it.error() != ResponseError::TopicAuthorizationFailed)
}

/// Of a request that `is_oversize`, `bytes` is only the batch's header.
pub fn read_batch(
    bytes: &Bytes,
    acks: i16,
    is_oversize: bool,
    rights: Option<&RightsError>,
) -> Result<Batch, ProduceError> {
    if let Some(RightsError::Refused(error)) = rights
        && error.error() == ResponseError::TopicAuthorizationFailed
    {
        return Err(error.clone());
    }
    if !(-1..=1).contains(&acks) {
        let reason = "acks must be -1, 0 or 1";
        return Err(ProduceError::new(
            ResponseError::InvalidRequiredAcks,
            reason,
        ));
    }
    let batch = Batch::parse(bytes)?;
    if !is_oversize {
        batch.verify()?;
    }
    Ok(batch)
}

impl<M> BatchMachine<M> {
    /// Finishes the batch if its result is known already.
    pub(super) fn admit(&mut self, rights: Option<&RightsError>, env: &mut impl Environment) {
        let earlier_ack = match (self.batch.stamp(), rights) {
            (None, _) => self.check_none_refused(env).map(|()| None),
            // Anyone can name another's producer id, so no sequencer is touched on a client's word
            // alone. Hanging up keeps the client's later batches from overtaking this one.
            (Some(_), Some(RightsError::Unanswered(error))) => {
                env.connection().close(CloseReason::BatchNotAdmitted);
                Err(error.clone())
            }
            // Even a batch that cannot be written now takes its turn, so that none overtakes it.
            (Some(client), _) => self.take_sequencer(client, env),
        };
        let refusal = || rights.map(|error| Err(error.clone().into()));
        if let Some(result) = earlier_ack.transpose().or_else(refusal) {
            self.finish(result, env);
        }
    }

    /// With no sequence numbers, a batch that was sent before a refusal would overtake the retry.
    fn check_none_refused(&self, env: &mut impl Environment) -> Result<(), ProduceError> {
        match env.connection().refused_at.get(&self.target) {
            Some(refused_at) if self.timing.arrived < *refused_at => Err(ProduceError::try_again(
                "an earlier batch of this partition was refused",
            )),
            _ => Ok(()),
        }
    }

    /// Returns the first ack of a batch that is a duplicate.
    fn take_sequencer(
        &mut self,
        client: ProducerSequence,
        env: &mut impl Environment,
    ) -> Result<Option<Ack>, ProduceError> {
        let (was_refused, connection) = (env.connection().was_refused, env.connection().id);
        let mut producers = env.producers().lock();
        let sequencer = producers.sequencer(client, self.batch.is_transactional(), &self.target)?;
        let sequencer = self.sequencer.insert(sequencer);
        let must_hang_up = producers.must_hang_up(sequencer, was_refused);
        drop(producers);
        if must_hang_up {
            env.connection().close(CloseReason::ProducerForgotten);
            return Err(ProduceError::try_again(CloseReason::ProducerForgotten));
        }
        if sequencer.needs_description(client, connection) {
            self.missing = Some(Missing::Description);
            return Ok(None);
        }
        self.check_sequence(None)
    }

    /// Returns the first ack of a batch that is a duplicate.
    fn check_sequence(&mut self, digest: Option<NonZeroU64>) -> Result<Option<Ack>, ProduceError> {
        self.missing = None;
        let Some((sequencer, client)) = self.sequencer.as_mut().zip(self.batch.stamp()) else {
            return Ok(None);
        };
        match sequencer.admit(&self.batch, client, digest)? {
            SequenceCheck::New => {}
            SequenceCheck::Resume(plan) => self.plan = Some(*plan),
            SequenceCheck::Duplicate(ack) => return Ok(Some(ack)),
            SequenceCheck::NeedsDigest => self.missing = Some(Missing::Digest),
        }
        Ok(None)
    }

    /// Leaves the batch admitted or finished.
    pub(super) fn admit_as_described(
        &mut self,
        description: Option<ProducerDescription>,
        env: &mut impl Environment,
    ) -> Result<(), ProduceError> {
        if let Some(sequencer) = &mut self.sequencer {
            sequencer.described(description, env.connection().id)?;
        }
        if let Some(ack) = self.check_sequence(None)? {
            self.finish(Ok(ack), env);
        }
        Ok(())
    }

    /// Whether its records must be read in order to know it, or a later retry of it.
    pub(super) fn needs_digest(&self) -> bool {
        self.missing == Some(Missing::Digest) || (self.may_be_restamped && self.sequencer.is_some())
    }

    /// Once the records are at hand, finds the plan that an earlier attempt has left. Returns the
    /// first ack of a batch that is a duplicate.
    pub(super) fn recognise_records(
        &mut self,
        env: &mut impl Environment,
    ) -> Result<Option<Ack>, ProduceError> {
        if self.sequencer.is_none() {
            let (count, now) = (self.records.len(), env.now());
            if (env.producers().lock().plain_plans).may_have(&self.target, count, now) {
                let batch = self.as_plain();
                self.plan = env.producers().lock().plain_plans.take(&batch);
            }
        } else if self.needs_digest() {
            let digest = self.records.digest();
            if self.missing.is_some() {
                return self.check_sequence(Some(digest));
            }
            if let Some(sequencer) = &mut self.sequencer {
                sequencer.note_digest(digest);
            }
        }
        Ok(None)
    }

    /// Keeps what a plain producer's retry could not do again within its time.
    pub(super) fn keep_plain_plan(&self, plan: Plan, env: &mut impl Environment) {
        if self.timing.client_awaits_response
            && (plan.has_written() || plan.has_pointers())
            && plan.is_large(self.records_to_write())
        {
            let (batch, now) = (self.as_plain(), env.now());
            env.producers().lock().plain_plans.keep(batch, plan, now);
        }
    }

    fn as_plain(&self) -> PlainBatch {
        PlainBatch {
            target: self.target.clone(),
            count: self.records.len(),
            digest: self.records.digest(),
        }
    }
}
