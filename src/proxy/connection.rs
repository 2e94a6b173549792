//! One client's connection, from accept to close, and every request on it but Produce and
//! Fetch.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, DescribeClusterResponse, EndTxnResponse, FindCoordinatorResponse,
    InitProducerIdResponse, MetadataResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TryRecvError;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::client::Client;
use super::requests::{self, Content, Incoming, RequestError};
use super::{Proxy, fetch, produce};
use crate::budget::Reserved;
use crate::kafka::{Link, LinkError, Node};
use crate::protocol::addresses::{self, NamesBrokers};
use crate::protocol::versions;
use crate::socket::{self, BUFFER_BYTES};
use crate::wire::{Request, RequestHeader, WireError, decode_response, encode_response};

/// Requests read ahead, so that each of a producer's five in flight has a true arrival time.
const READ_AHEAD: usize = 4;
/// How long a long poll may go on, and a last response may take to be read, once no more requests
/// are taken.
const GRACE: Duration = Duration::from_secs(1);

/// Why a connection ends early.
#[derive(Debug, thiserror::Error)]
pub enum Ending {
    /// A peer went away, which is ordinary.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Fault(String),
}

impl Ending {
    /// What rustls objects to, such as a certificate, needs a person.
    fn of_handshake(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData => Self::Fault(error.to_string()),
            _ => Self::Io(error),
        }
    }
}

impl From<LinkError> for Ending {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Io(error) => Self::Io(error),
            other => Self::Fault(other.to_string()),
        }
    }
}

impl From<RequestError> for Ending {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Io(error) => Self::Io(error),
            other => Self::Fault(other.to_string()),
        }
    }
}

impl From<WireError> for Ending {
    fn from(error: WireError) -> Self {
        Self::Fault(format!("a message cannot be read: {error}"))
    }
}

pub struct Connection {
    pub proxy: Arc<Proxy>,
    pub link: Link,
    pub history: produce::History,
    pub fetched: fetch::History,
    client: Client,
    host: StrBytes,
    /// Cancelled when no more requests will come.
    last_read: CancellationToken,
}

pub async fn serve(proxy: Arc<Proxy>, client: TcpStream, peer: SocketAddr, node: Option<i32>) {
    proxy.metrics.connections.inc();
    let span = tracing::info_span!("client", %peer);
    match converse(proxy.clone(), client, node).instrument(span).await {
        Ok(()) => {}
        Err(Ending::Io(error)) => tracing::debug!(%peer, node, %error, "a connection ended"),
        Err(Ending::Fault(cause)) => {
            tracing::warn!(%peer, node, cause, "closed a client's connection")
        }
    }
    proxy.metrics.connections.dec();
}

async fn converse(proxy: Arc<Proxy>, client: TcpStream, node: Option<i32>) -> Result<(), Ending> {
    let host = match &proxy.advertise {
        Some(host) => host.clone(),
        None => client.local_addr()?.ip().to_canonical().to_string(),
    };
    let client = Client::new(
        proxy
            .tls
            .clone()
            .greet(client)
            .await
            .map_err(Ending::of_handshake)?,
    );
    let link = proxy
        .ports
        .connect(node, &proxy.services.budget.responses)
        .await;
    let link = link.map_err(Ending::of_handshake)?;
    let mut socket = BufReader::with_capacity(BUFFER_BYTES, client.clone());
    let last_read = proxy.draining.child_token();
    let history = produce::History::default();
    let mut connection = Connection {
        proxy: proxy.clone(),
        link,
        history,
        fetched: fetch::History::default(),
        client,
        host: host.into(),
        last_read: last_read.clone(),
    };

    let (queue, queued) = mpsc::channel(READ_AHEAD);
    let reading = async {
        let read_all = async {
            // Owned here, so that the queue closes when reading stops.
            let queue = queue;
            while let Ok(place) = queue.reserve().await
                && let Some(request) =
                    requests::read(&mut socket, &proxy.services.budget.requests).await?
            {
                place.send(request);
            }
            Ok::<_, Ending>(())
        };
        let outcome = last_read.run_until_cancelled(read_all).await;
        last_read.cancel();
        outcome.unwrap_or(Ok(()))
    };
    let answering = async {
        let outcome = connection.answer_all(queued).await;
        last_read.cancel();
        outcome
    };
    // In this order, which `next_queued` relies on.
    let (read, answered) = tokio::join!(biased; reading, answering);

    // Closing with unread bytes resets the connection, which can destroy the last response.
    let close = async {
        connection.client.shutdown().await?;
        tokio::io::copy_buf(&mut socket, &mut tokio::io::sink()).await
    };
    let _ = timeout(GRACE, close).await;
    read.and(answered)
}

/// As `recv`, for a queue that its own task fills just before each poll. `recv` would have the task
/// wake itself for every request, and tokio then wakes a second thread as well.
fn next_queued(queued: &mut mpsc::Receiver<Incoming>) -> impl Future<Output = Option<Incoming>> {
    poll_fn(|_| match queued.try_recv() {
        Err(TryRecvError::Empty) => Poll::Pending,
        next => Poll::Ready(next.ok()),
    })
}

impl Connection {
    async fn answer_all(&mut self, mut queued: mpsc::Receiver<Incoming>) -> Result<(), Ending> {
        loop {
            let incoming = tokio::select! {
                biased;
                incoming = next_queued(&mut queued) => incoming,
                () = self.link.closed() => None,
            };
            let Some(Incoming {
                content,
                arrived,
                held,
            }) = incoming
            else {
                return Ok(());
            };
            match content {
                Content::Produce(request) => produce::serve(self, request, arrived, false).await?,
                Content::Skimmed(request) => produce::serve(self, request, arrived, true).await?,
                Content::FromTheFuture(header) => {
                    self.reply(&[versions::step_down(&header)?]).await?
                }
                Content::Other(request) if request.header.api == ApiKey::Fetch => {
                    fetch::serve(self, request).await?
                }
                Content::Other(request) => self.relay(request).await?,
            }
            drop(held);
        }
    }

    async fn relay(&mut self, request: Request) -> Result<(), Ending> {
        let mut is_transactional = false;
        match request.header.api {
            ApiKey::InitProducerId => is_transactional = request.body().string()?.is_some(),
            ApiKey::EndTxn if !self.may_end_transaction(&request)? => {
                let refusal = EndTxnResponse::default()
                    .with_error_code(ResponseError::UnknownProducerId.code());
                return Ok(self
                    .reply(&[encode_response(&request.header, &refusal)?])
                    .await?);
            }
            _ => {}
        }
        let (header, mut frame, _held) = self.exchange(request).await?;
        match header.api {
            ApiKey::ApiVersions => frame = self.link.versions.learn(&header, &frame)?,
            ApiKey::DescribeConfigs => frame = addresses::hide_in_settings(&header, &frame)?,
            ApiKey::InitProducerId if is_transactional => {
                let issued: InitProducerIdResponse = decode_response(&frame, header.version)?;
                if issued.error_code == 0 {
                    self.proxy
                        .producers
                        .lock()
                        .epoch_issued(issued.producer_id.0, issued.producer_epoch);
                }
            }
            ApiKey::Metadata => {
                frame = self
                    .readdress_frame::<MetadataResponse>(&header, &frame)
                    .await?
            }
            ApiKey::FindCoordinator => {
                frame = self
                    .readdress_frame::<FindCoordinatorResponse>(&header, &frame)
                    .await?
            }
            ApiKey::DescribeCluster => {
                frame = self
                    .readdress_frame::<DescribeClusterResponse>(&header, &frame)
                    .await?
            }
            _ => {}
        }
        Ok(self.reply(&[frame]).await?)
    }

    /// Passes a request on as it is, and returns the broker's response.
    pub async fn exchange(
        &mut self,
        request: Request,
    ) -> Result<(RequestHeader, Bytes, Reserved), Ending> {
        let Request { header, frame, .. } = request;
        self.link.send(&[frame.freeze()]).await?;
        let given_up = self.given_up();
        let (frame, held) = tokio::select! {
            biased;
            response = self.link.receive(&header) => response?,
            ending = given_up => return Err(ending),
        };
        Ok((header, frame, held))
    }

    /// Resolves when a response is no longer worth waiting for.
    pub fn given_up(&self) -> impl Future<Output = Ending> + use<> {
        let last_read = self.last_read.clone();
        async move {
            last_read.cancelled().await;
            sleep(GRACE).await;
            Ending::Io(io::ErrorKind::TimedOut.into())
        }
    }

    fn may_end_transaction(&self, request: &Request) -> Result<bool, WireError> {
        let mut body = request.body();
        body.string()?;
        let (producer_id, epoch, is_commit) = (body.i64()?, body.i16()?, body.u8()? != 0);
        let may_commit = self
            .proxy
            .producers
            .lock()
            .end_transaction(producer_id, epoch);
        if is_commit && !may_commit {
            tracing::warn!(
                producer_id,
                epoch,
                "refused a commit whose sequence numbers are not known here; the producer must abort"
            );
        }
        Ok(may_commit || !is_commit)
    }

    async fn readdress_frame<R>(
        &self,
        request: &RequestHeader,
        frame: &Bytes,
    ) -> Result<Bytes, WireError>
    where
        R: NamesBrokers + Decodable + Encodable + HeaderVersion,
    {
        let mut response: R = decode_response(frame, request.version)?;
        self.readdress(&mut response).await;
        encode_response(request, &response)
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

    pub fn has_hung_up(&self) -> bool {
        self.client.has_hung_up()
    }
}
