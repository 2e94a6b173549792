//! Request and response frames. A frame here always includes its four-byte length.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::{Reader, WireError};

#[derive(Clone, Debug)]
pub struct RequestHeader {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: Option<Bytes>,
}

/// `kafka-protocol` lacks the two APIs of Streams groups (KIP-1071). They pass as bytes, behind the
/// same header as their twins for consumer groups, and so go by those names here.
pub fn api_of(key: i16, version: i16) -> Option<ApiKey> {
    match (key, version) {
        (88, 0) => Some(ApiKey::ConsumerGroupHeartbeat),
        (89, 0) => Some(ApiKey::ConsumerGroupDescribe),
        _ => ApiKey::try_from(key).ok(),
    }
}

impl RequestHeader {
    /// Returns the header and the offset of the body in `frame`.
    pub fn decode(frame: &[u8]) -> Result<(Self, usize), WireError> {
        let mut reader = Reader::new(frame, false);
        reader.i32()?;
        let (key, version) = (reader.i16()?, reader.i16()?);
        let header = Self {
            api: api_of(key, version).ok_or(WireError::Invalid("its API key is unknown"))?,
            version,
            correlation_id: reader.i32()?,
            client_id: reader.string()?.map(Bytes::copy_from_slice),
        };
        let mut tags = Reader::new(reader.rest(), header.is_flexible());
        tags.skip_tagged_fields()?;
        Ok((header, reader.position() + tags.position()))
    }

    pub fn is_flexible(&self) -> bool {
        self.api.request_header_version(self.version) >= 2
    }

    /// The header of a request made on this one's behalf, which counts against the same quota.
    pub fn for_api(&self, api: ApiKey, version: i16) -> Self {
        Self {
            api,
            version,
            ..self.clone()
        }
    }

    /// Starts a frame whose length is still to be filled in.
    pub(super) fn start_frame(&self) -> BytesMut {
        let mut frame = BytesMut::with_capacity(256);
        frame.put_i32(0);
        frame.put_i16(self.api as i16);
        frame.put_i16(self.version);
        frame.put_i32(self.correlation_id);
        frame.put_i16(self.client_id.as_ref().map_or(-1, |id| id.len() as i16));
        frame.put_slice(self.client_id.as_deref().unwrap_or_default());
        if self.is_flexible() {
            frame.put_u8(0);
        }
        frame
    }

    pub fn encode_request(&self, body: &impl Encodable) -> Result<Bytes, WireError> {
        let mut frame = self.start_frame();
        body.encode(&mut frame, self.version)?;
        Ok(finish(frame))
    }
}

/// A client's request, with only its header decoded.
pub struct Request {
    pub header: RequestHeader,
    pub frame: BytesMut,
    pub body_offset: usize,
}

impl Request {
    pub fn decode(frame: BytesMut) -> Result<Self, WireError> {
        let (header, body_offset) = RequestHeader::decode(&frame)?;
        Ok(Self {
            header,
            frame,
            body_offset,
        })
    }

    pub fn body(&self) -> Reader<'_> {
        Reader::new(&self.frame[self.body_offset..], self.header.is_flexible())
    }
}

impl From<anyhow::Error> for WireError {
    fn from(error: anyhow::Error) -> Self {
        Self::Message(error.to_string())
    }
}

/// Decodes a broker's response. Byte fields share `frame` rather than copy it.
pub fn decode_response<R: Decodable + HeaderVersion>(
    frame: &Bytes,
    version: i16,
) -> Result<R, WireError> {
    let mut rest = frame.clone();
    rest.try_get_i32().map_err(|_| WireError::Truncated)?;
    ResponseHeader::decode(&mut rest, R::header_version(version))?;
    Ok(R::decode(&mut rest, version)?)
}

pub fn encode_response<R: Encodable + HeaderVersion>(
    request: &RequestHeader,
    body: &R,
) -> Result<Bytes, WireError> {
    let mut frame = BytesMut::with_capacity(16 + body.compute_size(request.version)?);
    frame.put_i32(0);
    ResponseHeader::default()
        .with_correlation_id(request.correlation_id)
        .encode(&mut frame, R::header_version(request.version))?;
    body.encode(&mut frame, request.version)?;
    Ok(finish(frame))
}

fn finish(mut frame: BytesMut) -> Bytes {
    let len = frame.len() as i32 - 4;
    frame[..4].copy_from_slice(&len.to_be_bytes());
    frame.freeze()
}
