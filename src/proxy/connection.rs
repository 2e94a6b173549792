//! One client's connection, with its own connection to a broker, and what every request does with
//! the two.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Proxy;
use super::requests::ReadRequestError;
use crate::budget::Reserved;
use crate::kafka::{LinkError, Node, PipelinedLink};
use crate::protocol::addresses::NamesBrokers;
use crate::protocol::produce::{ConnectionState, RequestId, RoundId};
use crate::socket::{self, SharedStream};
use crate::wire::{Request, RequestHeader, WireError};

/// How long a long poll may go on, and a last response may take to be read, once no more requests
/// are taken.
pub const GRACE: Duration = Duration::from_secs(1);

/// Why a connection ends early.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    /// A peer went away, which is ordinary.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Fault(String),
}

impl ConnectionError {
    /// What rustls objects to, such as a certificate, needs a person.
    pub fn of_handshake(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData => Self::Fault(error.to_string()),
            _ => Self::Io(error),
        }
    }
}

impl From<LinkError> for ConnectionError {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Io(error) => Self::Io(error),
            other => Self::Fault(other.to_string()),
        }
    }
}

impl From<ReadRequestError> for ConnectionError {
    fn from(error: ReadRequestError) -> Self {
        match error {
            ReadRequestError::Io(error) => Self::Io(error),
            other => Self::Fault(other.to_string()),
        }
    }
}

impl From<WireError> for ConnectionError {
    fn from(error: WireError) -> Self {
        Self::Fault(format!("a message cannot be read: {error}"))
    }
}

pub struct Connection {
    pub proxy: Arc<Proxy>,
    pub client: SharedStream,
    pub broker: PipelinedLink,
    /// Never held across a wait, like every lock that the connection's requests share.
    pub state: Mutex<ConnectionState>,
    /// Left by a request that can do nothing until the broker has answered this round, for the
    /// caller that has just polled it.
    pub awaited_round: Mutex<Option<RoundId>>,
    /// Set once a request has gone without its answer, or with half of it. No later one gets any.
    pub has_skipped_reply: AtomicBool,
    /// The host that this client is told for every broker.
    pub host: StrBytes,
    /// Cancelled when no more requests will come.
    pub last_read: CancellationToken,
}

impl Connection {
    /// Passes a request on as it is, and returns the broker's response.
    pub async fn exchange(
        &self,
        request: Request,
    ) -> Result<(RequestHeader, Bytes, Reserved), ConnectionError> {
        self.exchange_behind(async {}, request).await
    }

    /// As `exchange`, for a request whose response cannot be expected before its `turn`.
    pub async fn exchange_behind(
        &self,
        turn: impl Future<Output = ()>,
        request: Request,
    ) -> Result<(RequestHeader, Bytes, Reserved), ConnectionError> {
        let Request { header, frame, .. } = request;
        let response = self.broker.send(&header, &[frame.freeze()]).await?;
        let given_up = async {
            turn.await;
            self.given_up().await
        };
        let (frame, held) = tokio::select! {
            biased;
            response = response => response?,
            error = given_up => return Err(error),
        };
        Ok((header, frame, held))
    }

    /// Resolves when a response is no longer worth waiting for.
    pub fn given_up(&self) -> impl Future<Output = ConnectionError> + use<> {
        let last_read = self.last_read.clone();
        async move {
            last_read.cancelled().await;
            sleep(GRACE).await;
            ConnectionError::Io(io::ErrorKind::TimedOut.into())
        }
    }

    /// Replaces each broker's address with its port here.
    pub async fn readdress(&self, response: &mut impl NamesBrokers) {
        let mut nodes = Vec::new();
        response.retain(|id, host, port| {
            nodes.push(Node::new(id, host, *port));
            true
        });
        let ports = &self.proxy.ports;
        if !nodes.is_empty()
            && let Err(error) = ports.learn(nodes, &self.proxy.services.state).await
        {
            tracing::warn!(%error, "a broker is hidden from clients");
        }
        response.retain(|id, host, port| {
            let own = ports.port(id);
            (*host, *port) = (self.host.clone(), own.unwrap_or_default().into());
            own.is_some()
        });
    }

    /// Resolves once the requests before this one have been answered.
    pub async fn turn_of(&self, request: RequestId) {
        poll_fn(|_| match self.state.lock().order.is_oldest(request) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await
    }

    /// Resolves once a request that waits for the others may be able to go on.
    pub async fn order_changed(&self) {
        let changes = || self.state.lock().order.changes();
        let seen = changes();
        poll_fn(|_| match changes() == seen {
            true => Poll::Pending,
            false => Poll::Ready(()),
        })
        .await
    }

    /// Only for the oldest request.
    pub async fn reply(&self, parts: &[Bytes]) -> io::Result<()> {
        if self.has_skipped_reply.load(Relaxed) {
            return Err(io::Error::other("an earlier request got no answer"));
        }
        let pools = self.proxy.services.budget.pools().map(|(_, pool)| pool);
        socket::write_holding(&pools, &mut self.client.clone(), parts).await
    }
}
