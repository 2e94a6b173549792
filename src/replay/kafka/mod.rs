//! What replay asks of brokers, on connections of its own.
//!
//! librdkafka hides transaction markers and producer ids, and reads committed records only up to
//! the first open transaction, which during a replay is the replay's own.

mod log;
mod producer;
mod topic;

pub use self::log::{Item, Log, Marker, Place, detached};
pub use self::producer::Producer;
pub use self::topic::Limits;
pub use crate::broker::routes::{Brokers, KafkaError};
