//! The order of a Produce request, as a state machine that does no I/O.
//!
//! A driver takes an [`Action`] from [`RequestMachine::next_action`], carries it out, and gives
//! the result to [`RequestMachine::handle`] as an [`Event`]. The proxy drives it with sockets, and
//! the seeded schedules with a pretend broker. Neither decides anything about order.
//!
//! Each batch goes through these steps:
//!
//! 1. It is admitted to its sequencer, which may first need the broker's description of a
//!    transactional producer, or the digest of the batch's records (`admit`).
//! 2. It is inflated, judged and planned. Its claim checks' bodies are stored, and its sequencer
//!    gets a producer id (`prepare`).
//! 3. Its pieces are written one at a time. If the broker refuses one for its size or content,
//!    the rest is planned again (`write`).
//! 4. Its dead letters are written, once all of its data is durable (`write`).
//! 5. It is acknowledged, once its dead letters are durable too (`batch`).
//!
//! `request` says whose turn it is, and merges the pieces of several partitions into one upstream
//! request. A machine owns no connection, and every event names the batch or the round that it
//! completes, so a driver may have actions of one machine, or of several, under way at once.

mod actions;
mod admit;
mod batch;
mod environment;
mod prepare;
mod request;
mod response;
#[cfg(test)]
mod tests;
mod write;

pub use self::actions::{
    Action, BatchAction, BatchEvent, BatchIndex, Event, Freshness, Pieces, Report, RightsError,
};
pub use self::batch::BatchMachine;
pub use self::environment::{CloseReason, ConnectionState, Environment, Timing};
pub use self::request::{RequestMachine, RequestTraits};
pub use self::response::Response;
pub use super::sequencer::{BrokerProducerState, ProducerDescription};
