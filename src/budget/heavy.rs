//! Work whose cost in time or memory grows with its input.

use bytes::Bytes;

use super::Reserved;
use crate::wire::{Codec, InflateError};

/// Work on more bytes than this leaves its thread's other connections to another thread.
const HEAVY_BYTES: usize = 1 << 20;
/// The first guess at a batch's inflated size, as a multiple, and the step to each next guess. A
/// guess that falls short wastes its work, so none is below `HEAVY_BYTES`.
const INFLATION_STEP: usize = 8;

pub fn compute<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > HEAVY_BYTES {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}

/// Decompresses a payload whose size is unknown into memory that is reserved first. The caller
/// reserves `next_bytes` in its own way and calls `attempt`, until that gives something.
pub struct Inflation {
    codec: Codec,
    payload: Bytes,
    /// Reserved besides, for what the caller notes about each record.
    notes_bytes: usize,
    room: usize,
    guess: usize,
}

impl Inflation {
    pub fn new(
        codec: Codec,
        payload: Bytes,
        notes_bytes: usize,
        capacity_bytes: usize,
    ) -> Result<Self, InflateError> {
        let room = capacity_bytes
            .checked_sub(notes_bytes)
            .ok_or(InflateError::TooLarge)?;
        let guess = if codec == Codec::None {
            0
        } else {
            payload
                .len()
                .saturating_mul(INFLATION_STEP)
                .max(HEAVY_BYTES)
                .min(room)
        };
        Ok(Self {
            codec,
            payload,
            notes_bytes,
            room,
            guess,
        })
    }

    pub fn next_bytes(&self) -> usize {
        self.notes_bytes + self.guess
    }

    pub fn attempt(
        &mut self,
        mut held: Reserved,
    ) -> Result<Option<(Bytes, Reserved)>, InflateError> {
        if self.codec == Codec::None {
            return Ok(Some((self.payload.clone(), held)));
        }
        match compute(self.guess, || self.codec.inflate(&self.payload, self.guess)) {
            Ok(bytes) => {
                held.shrink_to(self.notes_bytes + bytes.len());
                Ok(Some((bytes.into(), held)))
            }
            Err(InflateError::TooLarge) if self.guess < self.room => {
                self.guess = self.guess.saturating_mul(INFLATION_STEP).min(self.room);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}
