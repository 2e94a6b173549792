//! The decisions of one client connection, free of sockets and clocks: which versions it may
//! speak, which addresses it is told, what each batch becomes, and under which sequence numbers.

pub mod addresses;
mod answer;
pub mod fetch;
pub mod fit;
mod pieces;
mod plan;
mod producers;
#[cfg(test)]
mod schedules;
mod sequencer;
pub mod topic;
pub mod versions;

pub use self::answer::{Ack, Answer, ProduceError, produce_response};
pub use self::fit::TopicLimits;
pub use self::plan::{Findings, Letter, Plan};
pub use self::producers::{Producers, SequencerGuard};
pub use self::sequencer::{Admission, PartitionSequencer};
#[cfg(test)]
pub use fit::Overflow;
