//! Reads and writes that give up on a peer that stops in the middle of a frame, since it would
//! otherwise hold its share of the memory budget for ever.

use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Each socket's read buffer. A message no larger is part of a connection's fixed cost, so that
/// heartbeats and acks never wait for the budget.
pub const BUFFER_BYTES: usize = 16 << 10;
const STALL: Duration = Duration::from_secs(30);

async fn progress(step: impl Future<Output = io::Result<usize>>) -> io::Result<usize> {
    match tokio::time::timeout(STALL, step).await {
        Ok(Ok(0)) => Err(io::ErrorKind::UnexpectedEof.into()),
        Ok(result) => result,
        Err(_) => Err(io::Error::new(
            io::ErrorKind::TimedOut,
            "the peer stopped in the middle of a frame",
        )),
    }
}

/// Appends exactly `len` bytes to `frame`.
pub async fn read_more(
    from: &mut (impl AsyncRead + Unpin),
    frame: &mut BytesMut,
    len: usize,
) -> io::Result<()> {
    frame.reserve(len);
    let mut room = frame.limit(len);
    while room.has_remaining_mut() {
        progress(from.read_buf(&mut room)).await?;
    }
    Ok(())
}

pub async fn write_all(to: &mut (impl AsyncWrite + Unpin), parts: &[Bytes]) -> io::Result<()> {
    let mut slices: Vec<_> = parts
        .iter()
        .filter(|part| !part.is_empty())
        .map(|part| IoSlice::new(part))
        .collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        let written = progress(to.write_vectored(rest)).await?;
        IoSlice::advance_slices(&mut rest, written);
    }
    Ok(())
}
