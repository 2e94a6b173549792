//! Reads a batch, and gives it its turn among the batches of its producer and partition.

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::actions::RightsError;
use super::batch::BatchMachine;
use super::environment::{CloseReason, Environment};
use crate::protocol::result::{Ack, ProduceError};
use crate::protocol::sequencer::SequenceCheck;
use crate::wire::{Batch, ProducerSequence};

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
        let was_refused = env.connection().was_refused;
        let mut producers = env.producers().lock();
        let sequencer = producers.sequencer(client, self.batch.is_transactional(), &self.target)?;
        let sequencer = self.sequencer.insert(sequencer);
        let must_hang_up = producers.must_hang_up(sequencer, was_refused);
        drop(producers);
        if must_hang_up {
            env.connection().close(CloseReason::ProducerForgotten);
            return Err(ProduceError::try_again(CloseReason::ProducerForgotten));
        }
        match sequencer.admit(&self.batch, client)? {
            SequenceCheck::New => {}
            SequenceCheck::Resume(plan) => self.plan = Some(*plan),
            SequenceCheck::Duplicate(ack) => return Ok(Some(ack)),
        }
        Ok(None)
    }
}
