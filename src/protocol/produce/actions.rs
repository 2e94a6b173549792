//! What the machine asks its driver to do, and what the driver tells it afterwards.
//!
//! `M` is the driver's proof of reserved memory. The machine only keeps it for as long as the
//! memory is in use.

use std::collections::HashMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceResponse;

use super::order::RoundId;
use super::response::Response;
use crate::format::state::sequencers::ProducerEpoch;
use crate::policy::Policy;
use crate::protocol::findings::Findings;
use crate::protocol::fit::TopicLimits;
use crate::protocol::plan::Plan;
use crate::protocol::result::ProduceError;
use crate::protocol::sequencer::ProducerDescription;
use crate::wire::produce::TopicPartition;
use crate::wire::{Encoded, Records};

/// Names a batch of one request. A batch has at most one action under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchIndex(pub(super) usize);

/// A round's pieces.
pub struct Pieces<M> {
    pub batches: Vec<(TopicPartition, Encoded)>,
    pub memory: M,
}

pub enum Action<M> {
    /// Find out whether the client may write each of [`topics`](super::RequestMachine::topics).
    CheckRights,
    /// Take what a sidecar has saved of this transactional producer, if anything, and give it to
    /// [`Producers::restore`](crate::protocol::Producers::restore).
    RestoreProducer(ProducerEpoch),
    /// Those of different batches may be under way at once.
    Batch(BatchIndex, BatchAction),
    /// Reserve the memory, and call [`build_pieces`](super::RequestMachine::build_pieces).
    BuildPieces { memory_bytes: usize },
    /// Send one Produce request to the broker, without waiting for anything first. The machine may
    /// be asked for more before the answer has come.
    SendPieces {
        round: RoundId,
        acks: i16,
        pieces: Pieces<M>,
    },
    /// Make the batch's dead letters durable. One that has no position takes `last_position`.
    /// Several of these may be under way at once. The driver calls
    /// [`letters_queued`](super::BatchMachine::letters_queued) on the way.
    WriteDeadLetters {
        batch: BatchIndex,
        last_position: i64,
    },
    /// For metrics and the log. No event follows.
    Report(BatchIndex, Report),
    /// The last action. Once the client has its answer, the driver ends the request in its order.
    Respond(Response),
}

pub enum Event<M> {
    /// With the topics that cannot be written.
    RightsChecked(HashMap<Arc<str>, RightsError>),
    ProducerRestored(Result<(), ProduceError>),
    Batch(BatchIndex, Result<BatchEvent<M>, ProduceError>),
    PiecesBuilt(Result<Pieces<M>, ProduceError>),
    /// With the broker's response, or `None` for `acks=0`.
    PiecesSent(RoundId, Option<ProduceResponse>),
    /// The connection to the broker failed for this reason, so the pieces may or may not be
    /// written.
    PiecesUnanswered(RoundId, String),
}

pub enum BatchAction {
    /// Ask the partition's leader about the batch's producer.
    DescribeProducer,
    /// Unless it `may_wait`, the driver answers `OutOfMemory` when the memory is not free now.
    Inflate {
        may_wait: bool,
    },
    Judge(Arc<Policy>),
    /// Reserve [`adapted_bytes`](super::BatchMachine::adapted_bytes), and call
    /// [`adapt`](super::BatchMachine::adapt).
    Adapt,
    ReadLimits(Freshness),
    /// Reserve the memory, and call [`make_plan`](super::BatchMachine::make_plan).
    Plan {
        basis: PlanBasis,
        limits: TopicLimits,
        memory_bytes: usize,
    },
    CheckDeadLetterTopic,
    /// Have the broker's recent word that the client may write the topic.
    ConfirmRight,
    /// Make each of [`bodies`](super::BatchMachine::bodies) durable in the store.
    StoreBodies,
    /// Ask for a producer id, under the client's identity.
    InitProducerId,
    /// Ask where the batch's partition ends.
    ListEndOffset,
}

/// The successful end of each [`BatchAction`] in turn, and of [`Action::WriteDeadLetters`].
pub enum BatchEvent<M> {
    /// `None` if the broker does not tell.
    ProducerDescribed(Option<ProducerDescription>),
    Inflated(Records, M),
    OutOfMemory,
    Judged(Findings),
    Adapted(Records, M),
    LimitsRead(TopicLimits),
    Planned(Plan),
    DeadLetterTopicWritable,
    RightConfirmed,
    BodiesStored,
    /// The request's time is over, but the storing goes on.
    BodiesUnderWay,
    ProducerIdIssued(i64),
    EndOffsetListed(i64),
    DeadLettersDurable,
}

/// How recent a topic's limits must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// What is known, or else Kafka's defaults.
    Cached,
    /// As `Cached`, after trying once for a topic that was never asked about.
    CachedOrFetched,
    Fetched,
}

/// What a plan is made from.
pub enum PlanBasis {
    Findings(Findings),
    /// The plan so far, whose next piece the broker has refused.
    Refusal {
        error: ProduceError,
        sent_bytes: usize,
    },
}

/// Why a client cannot write a topic.
#[derive(Clone)]
pub enum RightsError {
    /// The broker has given an error for the topic.
    Refused(ProduceError),
    /// The broker has said nothing, so the client may not even have logged in.
    Unanswered(ProduceError),
}

impl From<RightsError> for ProduceError {
    fn from(error: RightsError) -> Self {
        let (RightsError::Refused(error) | RightsError::Unanswered(error)) = error;
        error
    }
}

pub enum Report {
    /// All of this plan has been carried out.
    Durable(Plan),
    /// A policy in `block` mode has refused the batch.
    Blocked(Findings),
    /// The broker has answered a piece with this error about its sequence numbers.
    SequenceDisputed(ResponseError),
}
