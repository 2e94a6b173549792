//! Talking to brokers: a raw connection on a client's behalf, and headgate's own clients.

mod access;
mod appender;
mod cluster;
mod dead_letters;
mod link;
mod reader;
pub mod routes;
pub mod socket;
mod topic;
pub mod whole;

pub use access::{Access, Encryption, Login, own_header};
pub use cluster::{Cluster, ClusterError, Node};
pub use dead_letters::DeadLetters;
pub use link::{Link, LinkError};
pub use reader::{Reader, ends_of, read_from, read_from_start};
pub use topic::{OwnTopic, TopicSettings};
