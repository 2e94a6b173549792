//! The health of the pipeline around a sidecar: Kafka, the connectors and the source database.
//!
//! `run` has `survey` and the clients fetch facts. The other modules judge them, in functions that
//! wait for nothing. A finding quotes names, numbers and addresses, and no other part of a
//! configuration, so it cannot show a password.

mod addresses;
mod apis;
mod binlog_position;
mod connector;
mod converter_retries;
mod events;
mod kafka;
mod mysql;
mod postgres;
mod readers;
mod report;
mod review;
mod route;
mod run;
mod schema_history;
mod shadow_tables;
mod sidecars;
mod survey;
mod tasks;
#[cfg(test)]
mod tests;

pub use self::addresses::{Address, Addresses};
pub use self::connector::Surroundings;
use self::report::{Notes, size};
pub use self::report::{Part, Report, Severity};
pub use self::run::Doctor;
