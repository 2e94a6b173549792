//! A Kafka broker for simulations, with no socket or thread, on tokio's clock.
//!
//! | Module | Job |
//! |---|---|
//! | `process` | One client process: its connections, their delays, and its death |
//! | `requests` | The wire protocol, for the requests that headgate makes itself |
//! | `broker` | Topics, producer ids and the transaction coordinator |
//! | `partition` | A log: sequence numbers, markers, compaction and retention |

mod broker;
mod partition;
mod process;
mod requests;

pub use self::broker::{Broker, Topic};
pub use self::process::{Fault, Follower, Process};
