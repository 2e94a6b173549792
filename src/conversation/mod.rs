//! The decisions of one client connection, free of sockets and clocks: which versions it may
//! speak, which addresses it is told, what each batch becomes, and under which sequence numbers.

pub mod addresses;
mod answer;
pub mod fetch;
mod lane;
mod pieces;
mod plan;
mod producers;
#[cfg(test)]
mod schedules;
pub mod versions;

pub use answer::{Ack, Answer, Refusal, produce_response};
pub use lane::{Admission, Lane};
pub use pieces::{Fit, Overflow};
pub use plan::{Findings, Letter, Plan};
pub use producers::{LaneGuard, Producers};
