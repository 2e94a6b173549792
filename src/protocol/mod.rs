//! What the proxy decides, free of sockets and clocks: which versions a client may speak, which
//! addresses it is told, what each batch becomes, under which sequence numbers, and in what order.
//!
//! [`produce`] is the place to start. It uses the plans and the sequencers beside it.

pub mod addresses;
pub mod fetch;
mod findings;
pub mod fit;
pub mod members;
mod pieces;
mod plain_plans;
mod plan;
pub mod produce;
mod producers;
mod result;
#[cfg(test)]
mod schedules;
mod sequencer;
pub mod topic;
pub mod versions;

pub use self::findings::{Findings, PlannedLetter};
pub use self::producers::{EndCheck, Producers};
pub use self::result::ProduceError;
pub use self::sequencer::{REMEMBERED_BATCHES, UpstreamCount};
