//! Talking to brokers: a raw connection on a client's behalf, and headgate's own clients.

mod cluster;
mod dead_letters;
mod link;
mod reader;
pub mod socket;
mod topic;
mod writer;

pub use cluster::{Cluster, ClusterError, Node};
pub use dead_letters::DeadLetters;
pub use link::{Link, LinkError};
pub use reader::{Reader, read_from_start};
pub use topic::OwnTopic;
pub use writer::{Receipts, Writer};
