//! Reads and writes that give up on a peer that stops in the middle of a frame, since it would
//! otherwise hold its share of the memory budget for ever. While others wait for that memory, a
//! client that only crawls is given up too.

mod shared;

use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::future::poll_immediate;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

pub use self::shared::SharedStream;
use crate::budget::Pool;

/// Each socket's read buffer. A message no larger is part of a connection's fixed cost, so that
/// heartbeats and acks never wait for the budget.
pub const BUFFER_BYTES: usize = 16 << 10;
const STALL: Duration = Duration::from_secs(30);
/// A peer's pace is measured over this time.
const LAP: Duration = Duration::from_secs(3);
/// A client that has waited half a lap for memory has had the time to send on. If it stops for this long
/// when its turn has come, it is given up at once, or each such client in line would cost a lap.
const PAUSE_AFTER_QUEUEING: Duration = Duration::from_millis(500);
/// Any frame may move this slowly. A smaller one may move as slowly as ends it within `STALL`,
/// which is also when a client's default timeout would end it.
const LEAST_BYTES_PER_LAP: usize = 3 << 20;

/// Watches one frame move.
struct Pace<'a> {
    /// The pools whose memory the peer may be keeping from others.
    pools: &'a [&'a Pool],
    least_bytes: usize,
    lap_bytes: usize,
    /// A lap begins with its first wait.
    lap_began: Option<Instant>,
    /// Whether the frame waited that long for memory, and has not completed a lap since.
    has_queued: bool,
}

impl<'a> Pace<'a> {
    fn new(frame_bytes: usize, pools: &'a [&'a Pool]) -> Self {
        let laps = STALL.div_duration_f32(LAP) as usize;
        Self {
            pools,
            least_bytes: frame_bytes.div_ceil(laps).min(LEAST_BYTES_PER_LAP),
            lap_bytes: 0,
            lap_began: None,
            has_queued: false,
        }
    }

    async fn step(&mut self, step: impl Future<Output = io::Result<usize>>) -> io::Result<usize> {
        let mut step = std::pin::pin!(step);
        // Most steps end at once, and need neither clock nor timer.
        let moved = match poll_immediate(&mut step).await {
            Some(moved) => moved,
            None => Box::pin(self.wait_for(step)).await,
        };
        let moved @ 1.. = moved? else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        self.lap_bytes += moved;
        if self.lap_bytes >= self.least_bytes {
            (self.lap_bytes, self.lap_began, self.has_queued) = (0, None, false);
        }
        Ok(moved)
    }

    async fn wait_for(
        &mut self,
        mut step: impl Future<Output = io::Result<usize>> + Unpin,
    ) -> io::Result<usize> {
        let began = Instant::now();
        let give_up = |why| Err(io::Error::new(io::ErrorKind::TimedOut, why));
        loop {
            // The step is tried first, so that a pause of this process is not held against the
            // peer.
            let mut lap_ends = *self.lap_began.get_or_insert(began) + LAP;
            if self.has_queued {
                lap_ends = lap_ends.min(began + PAUSE_AFTER_QUEUEING);
            }
            if let Ok(moved) = timeout_at(lap_ends, &mut step).await {
                return moved;
            }
            if self.pools.iter().any(|pool| pool.is_wanted()) {
                let why =
                    "it stalls or crawls in the middle of a frame, while others wait for memory";
                tracing::warn!(
                    "disconnecting a client: {why}; if it is healthy, raise --memory-budget"
                );
                return give_up(why);
            }
            if began.elapsed() >= STALL {
                return give_up("the peer stopped in the middle of a frame");
            }
            (self.lap_bytes, self.lap_began, self.has_queued) = (0, Some(Instant::now()), false);
        }
    }
}

/// Appends exactly `len` bytes to `frame`.
pub async fn read_more(
    from: &mut (impl AsyncRead + Unpin),
    frame: &mut BytesMut,
    len: usize,
) -> io::Result<()> {
    read_at(Pace::new(len, &[]), from, frame, len).await
}

/// As `read_more`, from a client that holds memory of `pools`, which it asked for at `queued`.
pub async fn read_holding(
    pools: &[&Pool],
    queued: Instant,
    from: &mut (impl AsyncRead + Unpin),
    frame: &mut BytesMut,
    len: usize,
) -> io::Result<()> {
    let pace = Pace {
        has_queued: queued.elapsed() >= LAP / 2,
        ..Pace::new(len, pools)
    };
    read_at(pace, from, frame, len).await
}

async fn read_at(
    mut pace: Pace<'_>,
    from: &mut (impl AsyncRead + Unpin),
    frame: &mut BytesMut,
    len: usize,
) -> io::Result<()> {
    frame.reserve(len);
    let mut room = frame.limit(len);
    while room.has_remaining_mut() {
        pace.step(from.read_buf(&mut room)).await?;
    }
    Ok(())
}

pub async fn write_all(to: &mut (impl AsyncWrite + Unpin), parts: &[Bytes]) -> io::Result<()> {
    write_holding(&[], to, parts).await
}

/// As `write_all`, to a client that may hold memory of `pools`.
pub async fn write_holding(
    pools: &[&Pool],
    to: &mut (impl AsyncWrite + Unpin),
    parts: &[Bytes],
) -> io::Result<()> {
    let mut slices: Vec<_> = parts
        .iter()
        .filter(|part| !part.is_empty())
        .map(|part| IoSlice::new(part))
        .collect();
    let mut rest = &mut slices[..];
    let mut pace = Pace::new(parts.iter().map(Bytes::len).sum(), pools);
    while !rest.is_empty() {
        let written = pace.step(to.write_vectored(rest)).await?;
        IoSlice::advance_slices(&mut rest, written);
    }
    // TLS may still hold the end of the frame.
    let flushed = async { to.flush().await.map(|()| 1) };
    pace.step(flushed).await.map(drop)
}
