//! What a machine shares with others: the time, its client's connection, and the producers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::order::RequestOrder;
use super::plain_id::PlainId;
use super::queue::PartitionQueue;
use crate::policy::Policy;
use crate::protocol::producers::Producers;
use crate::protocol::result::ProduceError;
use crate::protocol::sequencer::ConnectionId;
use crate::wire::produce::{Terms, TopicPartition};

/// Stands in for a request's timeout where it has none, or where nobody waits for an answer.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that one request waits for something that is down. Its other batches wait too.
const MAX_OUTAGE_WAIT: Duration = Duration::from_secs(2);

/// What a driver can tell at once, with no waiting. The machine asks only when it must know.
pub trait Environment {
    fn now(&self) -> Instant;
    fn client_has_hung_up(&self) -> bool;
    fn policy(&self, topic: &str) -> Option<Arc<Policy>>;
    fn producers(&self) -> &Mutex<Producers>;
    fn connection(&mut self) -> &mut ConnectionState;
}

/// Why a client's connection is closed after the response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CloseReason {
    #[error("the client has hung up")]
    ClientHungUp,
    #[error("the broker did not answer")]
    BrokerFailed,
    #[error("the producer may have been forgotten, and must start at its oldest batch")]
    ProducerForgotten,
    #[error("a batch could not take its turn, so its producer must start at its oldest batch")]
    BatchNotAdmitted,
    #[error("a request could not be answered")]
    ReplySkipped,
    /// A broker does the same, having no response to put the error in.
    #[error("a batch with acks=0 was refused")]
    RefusedWithoutResponse,
}

/// What a client's connection remembers from one Produce request to the next.
#[derive(Default)]
pub struct ConnectionState {
    pub(super) id: ConnectionId,
    pub order: RequestOrder,
    /// Whether a piece is sent only when those before it on its partition are answered.
    pub(super) is_serial: bool,
    /// Those that have batches, or the sequence numbers of a plain producer.
    pub(super) queues: HashMap<TopicPartition, Arc<Mutex<PartitionQueue>>>,
    pub(super) plain_id: PlainId,
    /// The end of the last write with `acks=1`, which the high watermark may not have reached.
    pub(super) unreplicated_ends: HashMap<TopicPartition, i64>,
    /// When each partition last had a batch refused that its client will send again.
    pub(super) refused_at: HashMap<TopicPartition, Instant>,
    /// Whether any batch was ever refused.
    pub(super) was_refused: bool,
    close_reason: Option<CloseReason>,
}

impl ConnectionState {
    /// For a driver that has one request under way at a time.
    pub fn serial() -> Self {
        Self {
            is_serial: true,
            ..Self::default()
        }
    }

    /// Nothing more is sent to the broker for this connection.
    pub fn close(&mut self, reason: CloseReason) {
        self.close_reason.get_or_insert(reason);
    }

    pub fn close_reason(&self) -> Option<CloseReason> {
        self.close_reason
    }
}

/// How long a request may take.
#[derive(Clone, Copy)]
pub struct Timing {
    pub arrived: Instant,
    /// When to answer at the latest, a little before the client gives up.
    pub deadline: Instant,
    /// How long to retry something that is down.
    pub outage_wait: Duration,
    pub(super) client_awaits_response: bool,
}

impl Timing {
    pub fn new(terms: &Terms, arrived: Instant, now: Instant) -> Self {
        let client_awaits_response = terms.acks != 0;
        let (start, timeout) = match u64::try_from(terms.timeout_ms) {
            _ if !client_awaits_response => (now, DEFAULT_TIMEOUT),
            Ok(ms @ 1..) => (arrived, Duration::from_millis(ms.max(500))),
            _ => (arrived, DEFAULT_TIMEOUT),
        };
        Self {
            arrived,
            deadline: start + timeout - (timeout / 10).min(Duration::from_secs(2)),
            outage_wait: match client_awaits_response {
                true => MAX_OUTAGE_WAIT.min(timeout / 3),
                // With no response there is no retry, so waiting is all that can save the batch.
                false => timeout / 2,
            },
            client_awaits_response,
        }
    }

    /// Whether anything may still be sent for the request. The machine asks before its actions,
    /// and a driver asks again between the steps of a long one.
    pub fn may_proceed(self, env: &mut impl Environment) -> Result<(), ProduceError> {
        // The client's retry may have landed by now, and a late write would put an old row on top.
        if self.client_awaits_response && env.client_has_hung_up() {
            env.connection().close(CloseReason::ClientHungUp);
        }
        if env.connection().close_reason.is_some() {
            return Err(ProduceError::try_again("the connection is closing"));
        }
        if env.now() >= self.deadline {
            return Err(ProduceError::out_of_time());
        }
        Ok(())
    }
}
