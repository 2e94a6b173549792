//! The order of a Produce request, as a state machine that does no I/O.
//!
//! A driver takes an [`Action`] from [`RequestMachine::next_action`], carries it out, and gives
//! the result to [`RequestMachine::handle`] as an [`Event`]. The proxy drives it with sockets, and
//! the seeded schedules with a pretend broker. Neither decides anything about order.
//!
//! Each batch goes through these steps:
//!
//! 1. It joins its partition's `queue` and is admitted to its sequencer, which may first need the
//!    broker's description of a transactional producer, or the digest of the records (`admit`).
//! 2. It is inflated, judged and planned. Its claim checks' bodies are stored, and its sequencer
//!    gets a producer id (`prepare`).
//! 3. Its pieces are written. If the broker refuses one for its size or content, the rest is
//!    planned again (`write`).
//! 4. Its dead letters are written, once all of its data is durable (`letters`).
//! 5. It is acknowledged, once its letters and the batches before it are durable too (`letters`).
//!
//! `request` says whose turn it is, and `rounds` merges the pieces of several partitions into one
//! upstream request. A connection has a machine for each request under way. They wait for each
//! other through its `order` and its queues, so the driver only has to ask each again when
//! that order has changed.

mod actions;
mod admit;
mod batch;
mod environment;
mod letters;
mod order;
mod plain_id;
mod prepare;
mod queue;
mod request;
mod response;
mod rounds;
#[cfg(test)]
mod tests;
mod write;

pub use self::actions::{
    Action, BatchAction, BatchEvent, BatchIndex, Event, Freshness, Pieces, Report, RightsError,
};
pub use self::batch::BatchMachine;
pub use self::environment::{CloseReason, ConnectionState, Environment, Timing};
pub use self::order::{RequestId, RoundId};
pub use self::request::{RequestMachine, RequestTraits};
pub use self::response::Response;
pub use super::sequencer::{BrokerProducerState, ProducerDescription};
