//! Talking to brokers: a raw connection on a client's behalf, and headgate's own clients.
//!
//! rdkafka is the client wherever it can do the job. Each module that speaks the protocol itself
//! says why, and `docs/internals/architecture.md` lists them.

mod admin;
mod groups;
#[cfg(test)]
pub mod in_memory;
mod joiner;
mod link;
pub mod log;
mod login;
mod offsets;
mod own_client;
mod pipelined;
mod rdkafka_client;
mod reader;
pub mod routes;
mod sasl;
pub mod writers;

pub use self::admin::{Cluster, ClusterError, Configs, OneBroker};
#[cfg(any(test, feature = "internals"))]
pub use self::groups::assigned_topics;
pub use self::groups::{Group, Groups};
pub use self::joiner::{Item, Joiner, ReadBound};
pub use self::link::{Link, LinkError, Node, own_header};
pub use self::login::{Access, Encryption};
pub use self::pipelined::{Call, PipelinedLink, Response};
pub use self::reader::{Reading, Start, TopicReader};
pub use self::sasl::Login;
pub use crate::protocol::topic::{OwnTopic, TopicSettings};
