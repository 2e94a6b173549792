//! One connection to a broker. Its responses come in the order of its requests.

use std::io;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::time::Instant;

use crate::budget::{Pool, Reserved};
use crate::credentials::TokenError;
use crate::protocol::versions::BrokerVersions;
use crate::socket::{self, BUFFER_BYTES};
use crate::tls::Stream;
use crate::wire::{RequestHeader, WireError, decode_response};

/// The first bytes of a TLS alert, read as a length.
const TLS_ALERT: i32 = 0x1503_0300;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the connection failed: {0}")]
    Io(#[from] io::Error),
    #[error("the broker's response cannot be read: {0}")]
    Wire(#[from] WireError),
    #[error("the answer is not from a Kafka broker, or is from a listener that needs --kafka-tls")]
    NotKafka,
    #[error("the broker refuses headgate's login: {0}")]
    Login(String),
    #[error("headgate has no token to log in with: {0}")]
    NoToken(#[from] TokenError),
    #[error("the broker hangs up on a request; its listener may need {0}")]
    HungUp(&'static str),
    #[error("a response of {0} bytes can never fit in memory; raise --memory-budget")]
    TooLarge(usize),
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: i32,
    /// `host:port`, with an IPv6 host in brackets.
    pub address: String,
}

impl Node {
    pub fn new(id: i32, host: &str, port: i32) -> Self {
        let bare_ipv6 = host.contains(':') && !host.starts_with('[');
        Self {
            id,
            address: if bare_ipv6 {
                format!("[{host}]:{port}")
            } else {
                format!("{host}:{port}")
            },
        }
    }
}

/// The header of headgate's own requests, which `Link::call` completes.
pub fn own_header() -> RequestHeader {
    RequestHeader {
        api: ApiKey::ApiVersions,
        version: 0,
        correlation_id: 1,
        client_id: Some("headgate".into()),
    }
}

pub struct Link {
    stream: BufReader<Stream>,
    responses: Pool,
    pub versions: BrokerVersions,
    /// A while before the broker ends the session of headgate's own login.
    pub(super) due: Option<Instant>,
}

impl Link {
    pub fn new(stream: Stream, responses: &Pool) -> Self {
        Self {
            stream: BufReader::with_capacity(BUFFER_BYTES, stream),
            responses: responses.clone(),
            versions: BrokerVersions::default(),
            due: None,
        }
    }

    /// Whether another link should take this one's place, before the broker closes it.
    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| Instant::now() >= due)
    }

    pub async fn send(&mut self, parts: &[Bytes]) -> io::Result<()> {
        socket::write_all(self.stream.get_mut(), parts).await
    }

    /// Reads the response to `request`, however long the broker takes to begin it.
    pub async fn receive(
        &mut self,
        request: &RequestHeader,
    ) -> Result<(Bytes, Reserved), LinkError> {
        let pools = (&self.responses, &self.responses);
        read_response(&mut self.stream, pools, request).await
    }

    /// Makes a request of our own, in the version nearest to `wanted`.
    pub async fn call<R: Request>(
        &mut self,
        client: &RequestHeader,
        wanted: i16,
        body: impl FnOnce(i16) -> R,
    ) -> Result<R::Response, LinkError> {
        let header = self.begin_call(client, wanted, body).await?;
        self.end_call::<R>(&header).await
    }

    /// The first half of `call`. Several may be begun before the oldest is ended.
    pub async fn begin_call<R: Request>(
        &mut self,
        client: &RequestHeader,
        wanted: i16,
        body: impl FnOnce(i16) -> R,
    ) -> Result<RequestHeader, LinkError> {
        let (header, frame) = encode_call(&self.versions, client, wanted, body)?;
        self.send(&[frame]).await?;
        Ok(header)
    }

    pub async fn end_call<R: Request>(
        &mut self,
        header: &RequestHeader,
    ) -> Result<R::Response, LinkError> {
        let (frame, _held) = self.receive(header).await?;
        Ok(decode_response(&frame, header.version)?)
    }

    /// Resolves when a response begins, or the broker hangs up. It may be dropped at any time.
    pub async fn readable(&mut self) {
        let _ = self.stream.fill_buf().await;
    }

    pub(super) fn into_stream(self) -> Stream {
        self.stream.into_inner()
    }
}

/// A request on behalf of `client`, in the version nearest to `wanted`.
pub(super) fn encode_call<R: Request>(
    versions: &BrokerVersions,
    client: &RequestHeader,
    wanted: i16,
    body: impl FnOnce(i16) -> R,
) -> Result<(RequestHeader, Bytes), WireError> {
    let api =
        ApiKey::try_from(R::KEY).map_err(|()| WireError::Invalid("its API key is unknown"))?;
    let header = client.for_api(api, versions.nearest(api, wanted));
    let frame = header.encode_request(&body(header.version))?;
    Ok((header, frame))
}

/// The frame's buffer comes from `responses`, and its bytes are reserved in `pool`.
pub(super) async fn read_response(
    stream: &mut (impl AsyncRead + Unpin),
    (responses, pool): (&Pool, &Pool),
    request: &RequestHeader,
) -> Result<(Bytes, Reserved), LinkError> {
    let len = stream.read_i32().await?;
    // A TLS listener answers with an alert, which is too short for what follows.
    if len == TLS_ALERT && request.api == ApiKey::ApiVersions {
        return Err(LinkError::NotKafka);
    }
    let correlation_id = stream.read_i32().await?;
    if len < 4 || correlation_id != request.correlation_id {
        return Err(LinkError::NotKafka);
    }
    let held = match len as usize {
        ..=BUFFER_BYTES => Reserved::default(),
        len if len <= pool.capacity_bytes() => pool.reserve(len).await,
        len => return Err(LinkError::TooLarge(len)),
    };
    let mut frame = responses.buffer(4 + len as usize);
    frame.extend_from_slice([len.to_be_bytes(), correlation_id.to_be_bytes()].as_flattened());
    socket::read_more(stream, &mut frame, len as usize - 4).await?;
    Ok((frame.freeze(), held))
}
