//! Sizes in bytes as flags take them, and the flags of whoever writes large records.

use bytesize::ByteSize;

use super::defaulted::{Defaulted, DefaultedParser};
use crate::ops::pipeline::{MIN_MESSAGE_BYTES, Sizes};
use crate::services::Options;

pub const DEFAULT_CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, clap::Args)]
pub struct BatchSizes {
    /// The largest batch to write, if lower than a topic's own limit [default: ask the broker]
    #[arg(long, env = "HEADGATE_MAX_MESSAGE_BYTES", value_name = "SIZE", value_parser = size(MIN_MESSAGE_BYTES as u64, i32::MAX as u64))]
    pub max_message_bytes: Option<usize>,

    /// The size of one chunk's batch, if lower than its topic's limit
    #[arg(long, env = "HEADGATE_CHUNK_BYTES", value_name = "SIZE", default_value = "1MiB", value_parser = DefaultedParser(size(MIN_MESSAGE_BYTES as u64, 8 << 20)))]
    chunk_bytes: Defaulted<usize>,
}

impl BatchSizes {
    /// For a command, which takes the rest from the sidecars.
    pub fn given(&self) -> Sizes {
        Sizes {
            max_message_bytes: self.max_message_bytes,
            chunk_bytes: self.chunk_bytes.is_given.then_some(*self.chunk_bytes),
        }
    }

    pub fn apply(&self, options: Options) -> Options {
        Options {
            max_message_bytes: self.max_message_bytes,
            chunk_bytes: *self.chunk_bytes,
            ..options
        }
    }
}

pub fn size(min: u64, max: u64) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        let ByteSize(bytes) = text
            .trim()
            .parse()
            .map_err(|_| "expected a size, such as 1048576 or 512MiB")?;
        let bytes = Some(bytes)
            .filter(|bytes| (min..=max).contains(bytes))
            .and_then(|bytes| bytes.try_into().ok());
        bytes.ok_or_else(|| format!("must be between {} and {}", ByteSize(min), ByteSize(max)))
    }
}
