//! A client's connection to its broker, on which several requests may be unanswered at once. A
//! broker answers in order, so each response belongs to the oldest of them.
//!
//! One task must poll [`PipelinedLink::read_responses`], and after it whatever awaits a response.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::link::{Link, LinkError, encode_call, read_response};
use crate::budget::{Pool, Reserved};
use crate::protocol::versions::BrokerVersions;
use crate::socket::{self, BUFFER_BYTES, SharedStream};
use crate::wire::{RequestHeader, decode_response};

type Received = Result<(Bytes, Reserved), LinkError>;

#[derive(Default)]
struct Slot {
    received: Option<Received>,
    waker: Option<Waker>,
}

struct Unanswered {
    request: RequestHeader,
    /// Where the response's memory comes from, if not from the pool for responses.
    pool: Option<Pool>,
    slot: Arc<Mutex<Slot>>,
}

impl Unanswered {
    /// The `reader` is not woken, since tokio would then wake a second thread as well.
    fn end(self, received: Received, reader: Option<&Waker>) {
        let mut slot = self.slot.lock();
        slot.received = Some(received);
        let waker = slot.waker.take();
        if let Some(waker) = waker.filter(|it| !reader.is_some_and(|own| own.will_wake(it))) {
            waker.wake();
        }
    }
}

/// The frame that answers a request, however long the broker takes to begin it.
pub struct Response(Arc<Mutex<Slot>>);

impl Response {
    pub fn has_come(&self) -> bool {
        self.0.lock().received.is_some()
    }
}

impl Future for Response {
    type Output = Received;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Received> {
        let mut slot = self.0.lock();
        match (slot.received.take(), &mut slot.waker) {
            (Some(received), _) => return Poll::Ready(received),
            (None, Some(waker)) => waker.clone_from(cx.waker()),
            (None, waker) => *waker = Some(cx.waker().clone()),
        }
        Poll::Pending
    }
}

/// A request of headgate's own that has been sent.
pub struct Call<R> {
    response: Response,
    version: i16,
    request: PhantomData<fn() -> R>,
}

impl<R: Request> Call<R> {
    pub async fn answer(self) -> Result<(R::Response, Reserved), LinkError> {
        let (frame, held) = self.response.await?;
        Ok((decode_response(&frame, self.version)?, held))
    }
}

pub struct PipelinedLink {
    stream: SharedStream,
    /// Held while a request is written. Those who wait for it get it in order.
    writing: tokio::sync::Mutex<()>,
    responses: Pool,
    pub versions: Mutex<BrokerVersions>,
    /// Oldest first. `None` once the link is of no further use.
    unanswered: Mutex<Option<VecDeque<Unanswered>>>,
}

fn closed() -> LinkError {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it is closed").into()
}

impl PipelinedLink {
    /// `link` must have carried nothing yet.
    pub fn new(link: Link, responses: &Pool, versions: BrokerVersions) -> Self {
        Self {
            stream: SharedStream::new(link.into_stream()),
            writing: Default::default(),
            responses: responses.clone(),
            versions: Mutex::new(versions),
            unanswered: Mutex::new(Some(VecDeque::new())),
        }
    }

    /// Fails every request that is unanswered, and each later one.
    pub fn close(&self) {
        let unanswered = self.unanswered.lock().take();
        for request in unanswered.into_iter().flatten() {
            request.end(Err(closed()), None);
        }
    }

    pub fn is_closed(&self) -> bool {
        self.unanswered.lock().is_none()
    }

    /// Returns when the link is closed.
    pub async fn read_responses(&self) {
        let mut stream = BufReader::with_capacity(BUFFER_BYTES, self.stream.clone());
        let reader = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let oldest = || {
            let unanswered = self.unanswered.lock();
            let oldest = unanswered.as_ref()?.front()?;
            Some((oldest.request.clone(), oldest.pool.clone()))
        };
        loop {
            let begun = stream.fill_buf().await.map(drop);
            // Bytes that answer nothing are as final as the end of the stream, or an error.
            let Some((request, pool)) = oldest() else {
                break;
            };
            let pools = (&self.responses, pool.as_ref().unwrap_or(&self.responses));
            let received = match begun {
                Ok(()) => read_response(&mut stream, pools, &request).await,
                Err(error) => Err(error.into()),
            };
            let has_failed = received.is_err();
            let answered = self
                .unanswered
                .lock()
                .as_mut()
                .and_then(VecDeque::pop_front);
            if let Some(answered) = answered {
                answered.end(received, Some(&reader));
            }
            if has_failed {
                break;
            }
        }
        self.close();
    }

    /// Sends a request that the broker answers.
    pub async fn send(
        &self,
        request: &RequestHeader,
        parts: &[Bytes],
    ) -> Result<Response, LinkError> {
        self.send_within(None, request, parts).await
    }

    async fn send_within(
        &self,
        pool: Option<&Pool>,
        request: &RequestHeader,
        parts: &[Bytes],
    ) -> Result<Response, LinkError> {
        let slot = Arc::<Mutex<Slot>>::default();
        let unanswered = Unanswered {
            request: request.clone(),
            pool: pool.cloned(),
            slot: slot.clone(),
        };
        self.write(parts, Some(unanswered)).await?;
        Ok(Response(slot))
    }

    /// Sends a Produce request with `acks=0`.
    pub async fn send_with_no_response(&self, parts: &[Bytes]) -> Result<(), LinkError> {
        self.write(parts, None).await
    }

    async fn write(&self, parts: &[Bytes], request: Option<Unanswered>) -> Result<(), LinkError> {
        /// Half a frame, after an error or a timeout, would spoil the next one.
        struct Unfinished<'a>(&'a PipelinedLink);
        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                self.0.close();
            }
        }
        let _writing = match self.writing.try_lock() {
            Ok(writing) => writing,
            Err(_) => tokio::task::coop::unconstrained(self.writing.lock()).await,
        };
        (self.unanswered.lock().as_mut().ok_or_else(closed)?).extend(request);
        let unfinished = Unfinished(self);
        socket::write_all(&mut self.stream.clone(), parts).await?;
        std::mem::forget(unfinished);
        Ok(())
    }

    /// Sends a request of our own while serving `client`'s, in the version nearest to `wanted`. A
    /// caller that holds another response must not wait on that one's pool, and names another.
    pub async fn call<R: Request>(
        &self,
        pool: Option<&Pool>,
        client: &RequestHeader,
        wanted: i16,
        body: impl FnOnce(i16) -> R,
    ) -> Result<Call<R>, LinkError> {
        let (header, frame) = encode_call(&self.versions.lock(), client, wanted, body)?;
        Ok(Call {
            response: self.send_within(pool, &header, &[frame]).await?,
            version: header.version,
            request: PhantomData,
        })
    }

    /// As `call`, and waits for the answer.
    pub async fn call_within<R: Request>(
        &self,
        pool: &Pool,
        client: &RequestHeader,
        wanted: i16,
        body: impl FnOnce(i16) -> R,
    ) -> Result<(R::Response, Reserved), LinkError> {
        let call = self.call(Some(pool), client, wanted, body).await?;
        call.answer().await
    }
}
