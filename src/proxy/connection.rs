//! One client's connection, with its own connection to a broker, and what every request does with
//! the two.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Proxy;
use super::client::ClientSocket;
use super::requests::ReadRequestError;
use crate::budget::Reserved;
use crate::kafka::{Link, LinkError, Node};
use crate::protocol::addresses::NamesBrokers;
use crate::socket;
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
    pub client: ClientSocket,
    pub broker: Link,
    /// The host that this client is told for every broker.
    pub host: StrBytes,
    /// Cancelled when no more requests will come.
    pub last_read: CancellationToken,
}

impl Connection {
    /// Passes a request on as it is, and returns the broker's response.
    pub async fn exchange(
        &mut self,
        request: Request,
    ) -> Result<(RequestHeader, Bytes, Reserved), ConnectionError> {
        let Request { header, frame, .. } = request;
        self.broker.send(&[frame.freeze()]).await?;
        let given_up = self.given_up();
        let (frame, held) = tokio::select! {
            biased;
            response = self.broker.receive(&header) => response?,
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

    pub async fn reply(&mut self, parts: &[Bytes]) -> io::Result<()> {
        let pools = self.proxy.services.budget.pools().map(|(_, pool)| pool);
        socket::write_holding(&pools, &mut self.client, parts).await
    }
}
