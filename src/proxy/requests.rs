//! Reads a client's requests. The budget is taken before a frame is read, so a full budget stops
//! the socket being read and TCP pushes back on the client. Only a frame's start is read before
//! that, so a client that announces a frame and does not send it takes nothing.

use std::io;

use bytes::{Buf, BytesMut};
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::Instant;

use crate::budget::{Pool, Reserved, prefer_huge_pages};
use crate::protocol::versions;
use crate::socket::{BUFFER_BYTES, SharedStream, read_holding, read_more};
use crate::wire::produce::{Cursor, ProduceRequest};
use crate::wire::{BATCH_HEADER_BYTES, Reader, Request, RequestHeader, WireError, api_of};

/// A frame's length, API key and version.
const PREFIX_BYTES: usize = 8;
/// How much of a frame must have come before memory is reserved for it. A client that does not
/// pause has this much in the socket's buffer at once.
const START_BYTES: usize = BUFFER_BYTES / 2;
/// Enough for the fields between two batches, or before the first.
const WINDOW_BYTES: usize = 128 << 10;

type BufferedSocket = BufReader<SharedStream>;

#[derive(Debug, thiserror::Error)]
pub enum ReadRequestError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it does not speak Kafka's protocol, or it speaks TLS to a port with no --tls-cert")]
    NotKafka,
    #[error("its {0:?} request of version {1} is refused: {2}")]
    Unsupported(ApiKey, i16, &'static str),
    #[error("its request cannot be read: {0}")]
    Wire(#[from] WireError),
    #[error("its {0:?} request of {1} bytes can never fit in memory; raise --memory-budget")]
    TooLarge(ApiKey, usize),
}

pub enum RequestKind {
    Produce(ProduceRequest),
    /// A request too large to hold. Of each batch, only the header was kept.
    OversizeProduce(ProduceRequest),
    /// An ApiVersions request whose very header may be unknown here.
    NewerApiVersions(RequestHeader),
    Other(Request),
}

pub struct IncomingRequest {
    pub kind: RequestKind,
    /// When its first bytes came, which is about when the client started its own timer.
    pub arrived: Instant,
    pub bytes: usize,
    pub held: Reserved,
}

impl IncomingRequest {
    /// Whether it may be served while others of its connection are. Those that a producer sends
    /// between its batches may. Any other can change what they mean, or keep the broker for long.
    pub fn may_overlap(&self) -> bool {
        use ApiKey::{AddPartitionsToTxn, Metadata};
        match &self.kind {
            RequestKind::Produce(request) => request.terms.acks != 0,
            RequestKind::Other(it) => matches!(it.header.api, Metadata | AddPartitionsToTxn),
            RequestKind::OversizeProduce(_) | RequestKind::NewerApiVersions(_) => false,
        }
    }
}

/// `None` if the client has hung up between requests.
pub async fn read(
    socket: &mut BufferedSocket,
    pool: &Pool,
) -> Result<Option<IncomingRequest>, ReadRequestError> {
    if socket.fill_buf().await?.is_empty() {
        return Ok(None);
    }
    let arrived = Instant::now();
    let mut frame = BytesMut::new();
    read_more(socket, &mut frame, 4).await?;
    // No request is shorter than its header.
    let len @ 10.. = Reader::new(&frame, false).i32()? else {
        return Err(ReadRequestError::NotKafka);
    };
    read_more(socket, &mut frame, PREFIX_BYTES - 4).await?;
    let mut prefix = Reader::new(&frame[4..], false);
    let (key, version) = (prefix.i16()?, prefix.i16()?);
    let api = api_of(key, version).ok_or(ReadRequestError::NotKafka)?;
    versions::check(api, version)
        .map_err(|cause| ReadRequestError::Unsupported(api, version, cause))?;

    let (len, is_produce) = (len as usize, api == ApiKey::Produce);
    let mut unread = len + 4 - PREFIX_BYTES;
    if len > pool.capacity_bytes() {
        if !is_produce {
            return Err(ReadRequestError::TooLarge(api, len));
        }
        tracing::warn!(
            bytes = len,
            limit = pool.capacity_bytes(),
            "refusing a Produce request that can never fit in memory; raise --memory-budget"
        );
        let kind = RequestKind::OversizeProduce(
            OversizeReader {
                socket,
                window: frame,
                unread,
            }
            .read_request()
            .await?,
        );
        return Ok(Some(IncomingRequest {
            kind,
            arrived,
            bytes: 0,
            held: Reserved::default(),
        }));
    }
    let start = unread.min(START_BYTES);
    if socket.buffer().len() < start {
        read_more(socket, &mut frame, start).await?;
        unread -= start;
    }
    let queued = Instant::now();
    let held = if is_produce || len > BUFFER_BYTES {
        pool.reserve_frame(len).await
    } else {
        Reserved::default()
    };
    frame.reserve(unread);
    prefer_huge_pages(frame.spare_capacity_mut());
    read_holding(&[pool], queued, socket, &mut frame, unread).await?;

    let kind = if api == ApiKey::ApiVersions && Some(version) > versions::max_version(api) {
        let correlation_id = Reader::new(&frame[PREFIX_BYTES..], false).i32()?;
        RequestKind::NewerApiVersions(RequestHeader {
            api,
            version,
            correlation_id,
            client_id: None,
        })
    } else if is_produce {
        let Request {
            header,
            frame,
            body_offset,
        } = Request::decode(frame)?;
        RequestKind::Produce(ProduceRequest::decode(
            header,
            &frame.freeze().slice(body_offset..),
        )?)
    } else {
        RequestKind::Other(Request::decode(frame)?)
    };
    Ok(Some(IncomingRequest {
        kind,
        arrived,
        bytes: len,
        held,
    }))
}

/// Reads through a Produce request in constant memory. An error must name the request's partitions,
/// or the client would take it for a broken connection and retry for ever.
struct OversizeReader<'a> {
    socket: &'a mut BufferedSocket,
    window: BytesMut,
    unread: usize,
}

impl OversizeReader<'_> {
    async fn read_request(mut self) -> Result<ProduceRequest, ReadRequestError> {
        let header = self.parse(RequestHeader::decode).await?;
        let flexible = header.is_flexible();
        let (terms, mut cursor) = self.read(flexible, Cursor::start).await?;
        let mut entries = Vec::new();
        loop {
            let step = |reader: &mut Reader<'_>| {
                let mut moved = cursor.clone();
                Ok((moved.next(reader)?, moved))
            };
            let (entry, moved) = self.read(flexible, step).await?;
            cursor = moved;
            let Some((target, len)) = entry else { break };
            let kept = len.min(BATCH_HEADER_BYTES);
            entries.push((
                target,
                self.read(flexible, |reader| Ok(reader.take(kept)?.to_vec()))
                    .await?
                    .into(),
            ));
            self.skip(len - kept).await?;
        }
        self.skip(self.window.len() + self.unread).await?;
        Ok(ProduceRequest {
            header,
            terms,
            entries,
        })
    }

    async fn read<T>(
        &mut self,
        flexible: bool,
        field: impl Fn(&mut Reader<'_>) -> Result<T, WireError>,
    ) -> Result<T, ReadRequestError> {
        self.parse(|bytes| {
            let mut reader = Reader::new(bytes, flexible);
            Ok((field(&mut reader)?, reader.position()))
        })
        .await
    }

    /// `parser` returns a value and the bytes that it took.
    async fn parse<T>(
        &mut self,
        parser: impl Fn(&[u8]) -> Result<(T, usize), WireError>,
    ) -> Result<T, ReadRequestError> {
        loop {
            match parser(&self.window) {
                Ok((value, len)) => {
                    self.window.advance(len);
                    return Ok(value);
                }
                Err(WireError::Truncated) if self.window.len() < WINDOW_BYTES => {
                    self.read_more().await?
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn skip(&mut self, mut len: usize) -> Result<(), ReadRequestError> {
        while len > self.window.len() {
            len -= self.window.len();
            self.window.clear();
            self.read_more().await?;
        }
        self.window.advance(len);
        Ok(())
    }

    async fn read_more(&mut self) -> Result<(), ReadRequestError> {
        let len = self.unread.min(4 * BUFFER_BYTES);
        if len == 0 {
            return Err(WireError::Truncated.into());
        }
        self.unread -= len;
        Ok(read_more(self.socket, &mut self.window, len).await?)
    }
}
