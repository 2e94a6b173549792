//! Serves one client from accept to close: reads its requests, and hands each to `produce`,
//! `fetch` or `relay`.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TryRecvError;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::connection::{Connection, ConnectionError, GRACE};
use super::fetch::{self, FetchState};
use super::produce::{self, ProduceState};
use super::requests::{self, IncomingRequest, RequestKind};
use super::under_way::RequestsUnderWay;
use super::{Proxy, relay};
use crate::kafka::PipelinedLink;
use crate::protocol::produce::{CloseReason, ConnectionState};
use crate::protocol::versions;
use crate::socket::{BUFFER_BYTES, SharedStream};

/// Requests read ahead of those under way, so that each of a producer's five in flight has a true arrival time.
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
    serve_stream(proxy, SharedStream::new(client), host, node).await
}

#[cfg(test)]
impl Proxy {
    pub async fn serve_in_memory(self: Arc<Self>, client: crate::tls::Stream) {
        let served = serve_stream(self, SharedStream::new(client), String::new(), None).await;
        if let Err(ConnectionError::Fault(cause)) = served {
            panic!("closed a client's connection: {cause}");
        }
    }
}

async fn serve_stream(
    proxy: Arc<Proxy>,
    client: SharedStream,
    host: String,
    node: Option<i32>,
) -> Result<(), ConnectionError> {
    let responses = &proxy.services.budget.responses;
    let connected = proxy.ports.connect(node, responses).await;
    let (link, superseded) = connected.map_err(ConnectionError::of_handshake)?;
    // Until the client asks this broker, which not every client does.
    let versions = proxy.services.cluster.versions().clone();
    let mut socket = BufReader::with_capacity(BUFFER_BYTES, client.clone());
    let last_read = proxy.draining.child_token();
    let connection = Connection {
        proxy: proxy.clone(),
        broker: PipelinedLink::new(link, responses, versions),
        state: Mutex::new(match proxy.max_in_flight {
            1 => ConnectionState::serial(),
            _ => ConnectionState::default(),
        }),
        awaited_round: Mutex::default(),
        has_skipped_reply: false.into(),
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
        let outcome = answer_all(&connection, queued, superseded).await;
        last_read.cancel();
        outcome
    };
    // In this order, which `answer_all` relies on.
    let (read, answered) = tokio::join!(biased; reading, answering);

    // Closing with unread bytes resets the connection, which can destroy the last response.
    let close = async {
        socket.get_mut().shutdown().await?;
        tokio::io::copy_buf(&mut socket, &mut tokio::io::sink()).await
    };
    let _ = timeout(GRACE, close).await;
    read.and(answered)
}

/// Serves what its own task puts in the queue just before each poll. Waiting on the queue would have
/// the task wake itself for every request, and tokio then wakes a second thread as well.
async fn answer_all(
    connection: &Connection,
    mut queued: mpsc::Receiver<IncomingRequest>,
    superseded: Option<CancellationToken>,
) -> Result<(), ConnectionError> {
    let (produced, fetched) = Default::default();
    let mut under_way = RequestsUnderWay::new(connection);
    let mut responses = pin!(connection.broker.read_responses().fuse());
    let mut superseded = pin!(OptionFuture::from(superseded.map(|it| it.cancelled_owned())).fuse());
    let (mut next, mut may_overlap, mut is_superseded) = (None, true, false);
    poll_fn(|cx| {
        let _ = responses.as_mut().poll(cx);
        is_superseded |= superseded.as_mut().poll(cx) == Poll::Ready(Some(()));
        loop {
            let mut is_last = under_way.error.is_some();
            while !is_last {
                let incoming = match next.take().map_or_else(|| queued.try_recv(), Ok) {
                    Ok(incoming) => incoming,
                    Err(error) => {
                        is_last = error == TryRecvError::Disconnected
                            || is_superseded
                            || connection.broker.is_closed();
                        break;
                    }
                };
                let may_begin = under_way.is_empty() || may_overlap && incoming.may_overlap();
                let Some(room) = may_begin.then(|| under_way.room()).flatten() else {
                    next = Some(incoming);
                    break;
                };
                may_overlap = incoming.may_overlap();
                let bytes = incoming.bytes;
                under_way.push(
                    serve(connection, (&produced, &fetched), incoming),
                    bytes,
                    room,
                );
            }
            if is_last && under_way.is_empty() {
                return Poll::Ready(under_way.error.take().map_or(Ok(()), Err));
            }
            if !under_way.poll(cx) {
                return Poll::Pending;
            }
        }
    })
    .await
}

/// Begins a request in its connection's order. The future ends only once it is the oldest.
fn serve<'a>(
    connection: &'a Connection,
    (produced, fetched): (&'a Mutex<ProduceState>, &'a tokio::sync::Mutex<FetchState>),
    incoming: IncomingRequest,
) -> BoxFuture<'a, Result<(), ConnectionError>> {
    let IncomingRequest {
        kind,
        arrived,
        held,
        ..
    } = incoming;
    let (entries, is_oversize) = match &kind {
        RequestKind::Produce(request) => (&request.entries[..], false),
        RequestKind::OversizeProduce(request) => (&request.entries[..], true),
        _ => (&[][..], false),
    };
    let topics = entries.iter().map(|(target, _)| &target.topic);
    let id = connection.state.lock().order.begin(topics);
    let answered = move |outcome: Result<(), ConnectionError>| async move {
        connection.turn_of(id).await;
        if outcome.is_err() {
            connection.has_skipped_reply.store(true, Relaxed);
            connection.state.lock().close(CloseReason::ReplySkipped);
        }
        outcome
    };
    match kind {
        RequestKind::Produce(request) | RequestKind::OversizeProduce(request) => async move {
            let served = produce::serve(connection, produced, (id, request), arrived, is_oversize);
            answered(served.await).await?;
            drop(held);
            match (
                produced.lock().broker_error.take(),
                connection.state.lock().close_reason(),
            ) {
                (Some(error), _) => Err(error),
                (None, Some(reason)) => Err(io::Error::other(reason).into()),
                (None, None) => Ok(()),
            }
        }
        .boxed(),
        RequestKind::NewerApiVersions(header) => {
            async move { Ok(connection.reply(&[versions::step_down(&header)?]).await?) }.boxed()
        }
        RequestKind::Other(request) if request.header.api == ApiKey::Fetch => {
            async move { fetch::serve(connection, &mut *fetched.lock().await, request, held).await }
                .boxed()
        }
        RequestKind::Other(request) => async move {
            let _held = held;
            answered(relay::serve(connection, (id, request)).await).await
        }
        .boxed(),
    }
}
