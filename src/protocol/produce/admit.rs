//! Reads a batch, gives it its turn among the batches of its producer and partition, and finds out
//! whether it is a retry.

use std::num::NonZeroU64;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::actions::RightsError;
use super::batch::{BatchMachine, BatchState, Missing};
use super::environment::{CloseReason, Environment};
use super::queue::Place;
use crate::protocol::plain_plans::PlainBatch;
use crate::protocol::plan::Plan;
use crate::protocol::result::{Ack, ProduceError};
use crate::protocol::sequencer::{ConnectionId, ProducerDescription, SequenceCheck};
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
    /// Whether its queue is empty, or ends with the batch that its client sent just before it.
    pub(super) fn may_join(&mut self, has_right: bool, env: &mut impl Environment) -> bool {
        self.id = None;
        let Some(queue) = env.connection().queues.get(&self.target).cloned() else {
            return true;
        };
        let queue = queue.lock();
        if queue.is_empty() {
            return true;
        }
        if !has_right || !queue.awaits(self.batch.stamp()) {
            return false;
        }
        let Some((sequencer, client)) = queue.sequencer.as_ref().zip(self.batch.stamp()) else {
            return true;
        };
        self.id = sequencer.admit_behind(&self.batch, client);
        self.id.is_some()
            && sequencer.is_transactional() == self.batch.is_transactional()
            && (env.producers().lock()).may_go_on(client, &self.target, sequencer)
    }

    /// To be called as soon as it `may_join`. Finishes the batch if its result is known already.
    pub(super) fn admit(&mut self, rights: Option<&RightsError>, env: &mut impl Environment) {
        self.policy = env.policy(&self.target.topic);
        self.state = BatchState::Admitted;
        let earlier_ack = self.join(rights, env);
        let refusal = || rights.map(|error| Err(error.clone().into()));
        if let Some(result) = earlier_ack.transpose().or_else(refusal) {
            self.finish(result, env);
        }
    }

    /// Returns the first ack of a batch that is a duplicate.
    fn join(
        &mut self,
        rights: Option<&RightsError>,
        env: &mut impl Environment,
    ) -> Result<Option<Ack>, ProduceError> {
        let connection = env.connection();
        // A new sequencer would take this batch for its producer's oldest.
        if connection.close_reason().is_some() {
            return Err(ProduceError::try_again("the connection is closing"));
        }
        let queue = connection.queues.entry(self.target.clone()).or_default();
        let is_behind = !queue.lock().is_empty();
        if is_behind && !queue.lock().awaits(self.batch.stamp()) {
            let reason = "the request has two batches for this partition";
            return Err(ProduceError::new(ResponseError::InvalidRequest, reason));
        }
        self.place = Some(Place::at_end_of(queue.clone()));
        match (is_behind, self.may_be_numbered()) {
            (true, true) => connection.plain_id.want(),
            (false, false) => self.drop_plain_numbers(),
            _ => {}
        }
        match (self.batch.stamp(), rights) {
            (None, _) => self.check_none_refused(env).map(|()| None),
            (Some(_), _) if is_behind => Ok(None),
            // Anyone can name another's producer id, so no sequencer is touched on a client's word
            // alone. Hanging up keeps the client's later batches from overtaking this one.
            (Some(_), Some(RightsError::Unanswered(error))) => {
                env.connection().close(CloseReason::BatchNotAdmitted);
                Err(error.clone())
            }
            // Even a batch that cannot be written now takes its turn, so that none overtakes it.
            (Some(client), _) => self.take_sequencer(client, env),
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
        let mut sequencer =
            producers.sequencer(client, self.batch.is_transactional(), &self.target)?;
        let must_hang_up = producers.must_hang_up(&sequencer, was_refused);
        drop(producers);
        let needs_description = !must_hang_up && sequencer.needs_description(client, connection);
        if let Some(place) = &self.place {
            place.queue().sequencer = Some(sequencer);
        }
        if must_hang_up {
            env.connection().close(CloseReason::ProducerForgotten);
            return Err(ProduceError::try_again(CloseReason::ProducerForgotten));
        }
        if needs_description {
            self.missing = Some(Missing::Description);
            return Ok(None);
        }
        self.check_sequence(None, connection)
    }

    /// Returns the first ack of a batch that is a duplicate.
    fn check_sequence(
        &mut self,
        digest: Option<NonZeroU64>,
        on: ConnectionId,
    ) -> Result<Option<Ack>, ProduceError> {
        self.missing = None;
        let admit = |client| self.with_sequencer(|it| it.admit(&self.batch, client, digest, on));
        let Some(check) = self.batch.stamp().and_then(admit) else {
            return Ok(None);
        };
        match check? {
            SequenceCheck::New(id) => self.id = Some(id),
            SequenceCheck::Resume(id, plan) => (self.id, self.plan) = (Some(id), Some(*plan)),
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
        let connection = env.connection().id;
        (self.with_sequencer(|it| it.described(description, connection))).transpose()?;
        if let Some(ack) = self.check_sequence(None, connection)? {
            self.finish(Ok(ack), env);
        }
        Ok(())
    }

    /// Whether its records must be read in order to know it, or a later retry of it.
    pub(super) fn needs_digest(&self) -> bool {
        self.missing == Some(Missing::Digest) || (self.may_be_restamped && self.id.is_some())
    }

    /// Once the records are at hand, finds the plan that an earlier attempt has left. Returns the
    /// first ack of a batch that is a duplicate.
    pub(super) fn recognise_records(
        &mut self,
        env: &mut impl Environment,
    ) -> Result<Option<Ack>, ProduceError> {
        if self.batch.stamp().is_none() {
            let (count, now) = (self.records.len(), env.now());
            if (env.producers().lock().plain_plans).may_have(&self.target, count, now) {
                let batch = self.as_plain();
                self.plan = env.producers().lock().plain_plans.take(&batch);
            }
            if self.plan.is_none() {
                (env.producers().lock().plain_plans).note_other_batch(&self.target, self.client);
            }
        } else if self.needs_digest() {
            let digest = self.records.digest();
            if self.missing.is_some() {
                return self.check_sequence(Some(digest), env.connection().id);
            }
            if let Some(id) = &mut self.id {
                id.note_digest(digest);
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
            client: self.client,
            count: self.records.len(),
            digest: self.records.digest(),
        }
    }
}
