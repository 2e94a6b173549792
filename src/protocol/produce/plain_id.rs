//! The producer id under which a plain producer's pieces can follow each other without waiting.
//!
//! A connection asks for one only when a piece would otherwise wait. So a client that has one small
//! batch in flight, as Connect does, is written as it came and costs the broker no producer state.

use std::time::{Duration, Instant};

use super::queue::PlainSequence;
use crate::protocol::result::ProduceError;
use crate::protocol::sequencer::UpstreamCount;

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) enum PlainId {
    #[default]
    Unwanted,
    /// With the time before which the broker is not asked.
    Wanted(Option<Instant>),
    Issued {
        producer_id: i64,
        next_epoch: i16,
    },
    /// The broker issues ids, but takes no batch under one from this client.
    Useless,
}

impl PlainId {
    pub fn want(&mut self) {
        if matches!(self, Self::Unwanted) {
            *self = Self::Wanted(None);
        }
    }

    pub fn is_lacking(&self, now: Instant) -> bool {
        matches!(self, Self::Wanted(after) if after.is_none_or(|it| it <= now))
    }

    pub fn note_issued(&mut self, producer_id: i64) {
        if let Self::Wanted(_) = self {
            *self = Self::Issued {
                producer_id,
                next_epoch: 0,
            };
        }
    }

    pub fn note_unavailable(&mut self, now: Instant) {
        if let Self::Wanted(after) = self {
            *after = Some(now + ASK_AGAIN_AFTER);
        }
    }

    /// Takes in the final error of a piece that had the id.
    pub fn note_refusal(&mut self, error: &ProduceError) {
        if !error.disputes_sequence() {
            *self = Self::Useless;
        }
    }

    /// Numbers for one partition, under an epoch that is higher than any before it.
    pub fn next_sequence(&mut self) -> Option<PlainSequence> {
        let &mut Self::Issued {
            producer_id,
            next_epoch: epoch,
        } = self
        else {
            return None;
        };
        *self = match epoch + 1 {
            i16::MAX => Self::Wanted(None),
            next_epoch => Self::Issued {
                producer_id,
                next_epoch,
            },
        };
        Some(PlainSequence {
            producer_id,
            epoch,
            count: UpstreamCount::default(),
        })
    }
}
