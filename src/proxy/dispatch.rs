//! Serves one client from accept to close: reads its requests, and hands each in turn to `produce`,
//! `fetch` or `relay`.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::OptionFuture;
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TryRecvError;
use tokio::time::timeout;
use tracing::Instrument;

use super::client::ClientSocket;
use super::connection::{Connection, ConnectionError, GRACE};
use super::fetch::{self, FetchState};
use super::produce::{self, ProduceState};
use super::requests::{self, IncomingRequest, RequestKind};
use super::{Proxy, relay};
use crate::protocol::versions;
use crate::socket::BUFFER_BYTES;

/// Requests read ahead, so that each of a producer's five in flight has a true arrival time.
const READ_AHEAD: usize = 4;

pub async fn serve_client(
    proxy: Arc<Proxy>,
    client: TcpStream,
    peer: SocketAddr,
    node: Option<i32>,
) {
    proxy.metrics.connections.inc();
    let span = tracing::info_span!("client", %peer);
    match run(proxy.clone(), client, node).instrument(span).await {
        Ok(()) => {}
        Err(ConnectionError::Io(error)) => {
            tracing::debug!(%peer, node, %error, "a connection ended")
        }
        Err(ConnectionError::Fault(cause)) => {
            tracing::warn!(%peer, node, cause, "closed a client's connection")
        }
    }
    proxy.metrics.connections.dec();
}

async fn run(
    proxy: Arc<Proxy>,
    client: TcpStream,
    node: Option<i32>,
) -> Result<(), ConnectionError> {
    let host = match &proxy.advertise {
        Some(host) => host.clone(),
        None => client.local_addr()?.ip().to_canonical().to_string(),
    };
    let client = proxy.tls.clone().greet(client).await;
    let client = client.map_err(ConnectionError::of_handshake)?;
    serve_stream(proxy, ClientSocket::new(client), host, node).await
}

#[cfg(test)]
impl Proxy {
    pub async fn serve_in_memory(self: Arc<Self>, client: crate::tls::Stream) {
        let served = serve_stream(self, ClientSocket::new(client), String::new(), None).await;
        if let Err(ConnectionError::Fault(cause)) = served {
            panic!("closed a client's connection: {cause}");
        }
    }
}

async fn serve_stream(
    proxy: Arc<Proxy>,
    client: ClientSocket,
    host: String,
    node: Option<i32>,
) -> Result<(), ConnectionError> {
    let broker = proxy
        .ports
        .connect(node, &proxy.services.budget.responses)
        .await;
    let mut broker = broker.map_err(ConnectionError::of_handshake)?;
    // Until the client asks this broker, which not every client does.
    broker.versions = proxy.services.cluster.versions().clone();
    let mut socket = BufReader::with_capacity(BUFFER_BYTES, client.clone());
    let last_read = proxy.draining.child_token();
    let mut connection = Connection {
        proxy: proxy.clone(),
        broker,
        client,
        host: host.into(),
        last_read: last_read.clone(),
    };

    let (queue, queued) = mpsc::channel(READ_AHEAD);
    let reading = async {
        let read_all = async {
            // Owned here, so that the queue closes when reading stops.
            let queue = queue;
            let mut silent_too_long = Some(Box::pin(proxy.silent_too_long()));
            while let Ok(permit) = queue.reserve().await {
                let read = requests::read(&mut socket, &proxy.services.budget.requests);
                let request = tokio::select! {
                    biased;
                    request = read => request?,
                    Some(()) = OptionFuture::from(silent_too_long.take()) => {
                        let cause = "it has sent no request, and --max-connections was reached";
                        return Err(ConnectionError::Fault(cause.to_owned()));
                    }
                };
                let Some(request) = request else { break };
                permit.send(request);
            }
            Ok::<_, ConnectionError>(())
        };
        let outcome = last_read.run_until_cancelled(read_all).await;
        last_read.cancel();
        outcome.unwrap_or(Ok(()))
    };
    let answering = async {
        let outcome = answer_all(&mut connection, queued).await;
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
fn next_queued(
    queued: &mut mpsc::Receiver<IncomingRequest>,
) -> impl Future<Output = Option<IncomingRequest>> {
    poll_fn(|_| match queued.try_recv() {
        Err(TryRecvError::Empty) => Poll::Pending,
        next => Poll::Ready(next.ok()),
    })
}

async fn answer_all(
    connection: &mut Connection,
    mut queued: mpsc::Receiver<IncomingRequest>,
) -> Result<(), ConnectionError> {
    let (mut produced, mut fetched) = (ProduceState::default(), FetchState::default());
    loop {
        let incoming = tokio::select! {
            biased;
            incoming = next_queued(&mut queued) => incoming,
            () = connection.broker.closed() => None,
        };
        let Some(IncomingRequest {
            kind,
            arrived,
            held,
        }) = incoming
        else {
            return Ok(());
        };
        match kind {
            RequestKind::Produce(request) => {
                produce::serve(connection, &mut produced, request, arrived, false).await?
            }
            RequestKind::OversizeProduce(request) => {
                produce::serve(connection, &mut produced, request, arrived, true).await?
            }
            RequestKind::NewerApiVersions(header) => {
                connection.reply(&[versions::step_down(&header)?]).await?
            }
            RequestKind::Other(request) if request.header.api == ApiKey::Fetch => {
                fetch::serve(connection, &mut fetched, request, held).await?
            }
            RequestKind::Other(request) => relay::serve(connection, request).await?,
        }
    }
}
