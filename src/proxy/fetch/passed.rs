//! The earlier chunks that one Fetch request has read on its way to a last one. Where they are still
//! at hand then, they need not be fetched again. None outlasts the request.

use bytes::Bytes;

use crate::budget::{Pool, Reserved};
use crate::format::chunk::Label;
use crate::protocol::fetch::Join;
use crate::wire::fetch::PartitionKey;

/// Both a group and the responses that are kept for it stay below this share of their pool, so
/// that they leave room for the record itself.
const POOL_SHARE: usize = 4;
/// What is noted about a chunk is not in the budget.
const MAX_CHUNKS: usize = 4096;

struct PassedChunk {
    partition: PartitionKey,
    offset: i64,
    label: Label,
    /// A part of the response that it came in.
    value: Bytes,
}

#[derive(Default)]
pub struct PassedChunks {
    chunks: Vec<PassedChunk>,
    /// For the responses before the one in hand.
    held: Vec<Reserved>,
    held_bytes: usize,
}

impl PassedChunks {
    pub fn note(&mut self, partition: &PartitionKey, offset: i64, label: Label, value: Bytes) {
        if self.chunks.len() < MAX_CHUNKS {
            self.chunks.push(PassedChunk {
                partition: partition.clone(),
                offset,
                label,
                value,
            });
        }
    }

    /// Called before a response of `bytes` gives back its own memory. Never waits.
    pub fn outlast_response(&mut self, bytes: usize, pool: &Pool) {
        let most_bytes = pool.capacity_bytes() / POOL_SHARE;
        let is_small =
            |it: &PassedChunk| it.label.count.saturating_mul(it.value.len()) < most_bytes;
        self.held_bytes += bytes;
        let is_worth_it = !self.chunks.is_empty()
            && self.held_bytes < most_bytes
            && self.chunks.iter().all(is_small);
        match is_worth_it.then(|| pool.try_reserve(bytes)).flatten() {
            Some(held) => self.held.push(held),
            None => *self = Self::default(),
        }
    }

    /// Gives a join the chunks of its `group`, which end before `offset`.
    pub fn offer(
        &mut self,
        partition: &PartitionKey,
        (group, offset): (&str, i64),
        join: &mut Join,
    ) {
        let is_its = |it: &mut PassedChunk| {
            it.partition == *partition && it.label.group == group && it.offset < offset
        };
        for chunk in self.chunks.extract_if(.., is_its) {
            join.offer(chunk.offset, &chunk.label, &chunk.value);
        }
        if self.chunks.is_empty() {
            *self = Self::default();
        }
    }
}
