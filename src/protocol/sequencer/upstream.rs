//! The broker's side of a count of sequence numbers: which it has confirmed, and which it may have.

use std::time::{Duration, Instant};

use crate::wire::ProducerSequence;

/// Far less than it takes a broker to forget an idle producer.
const KNOWN_FOR: Duration = Duration::from_secs(60);

/// A piece is known here by its end: the sequence number after its last record.
#[derive(Debug, Default)]
pub struct UpstreamCount {
    /// The first number that the broker has not confirmed.
    next: i32,
    /// Has an entry for an attempt under way, and one for all earlier ones that may be written.
    in_doubt: Vec<i32>,
    confirmed_at: Option<Instant>,
}

impl UpstreamCount {
    pub fn at(next: i32) -> Self {
        Self {
            next,
            ..Self::default()
        }
    }

    pub fn next(&self) -> i32 {
        self.next
    }

    pub fn is_in_doubt(&self) -> bool {
        !self.in_doubt.is_empty()
    }

    /// Whether the broker's own count could be this one.
    pub fn may_be(&self, next: i32) -> bool {
        next == self.next || self.in_doubt.contains(&next)
    }

    /// Whether the broker refuses a piece that comes out of order. It takes any sequence number
    /// from a producer that it does not know.
    pub fn is_enforced(&self, now: Instant) -> bool {
        self.confirmed_at.is_some_and(|at| now < at + KNOWN_FOR)
    }

    pub fn sending(&mut self, end: i32) {
        self.in_doubt.push(end);
    }

    pub fn confirmed(&mut self, end: i32, now: Instant) {
        self.pass(end);
        self.confirmed_at = Some(now);
    }

    /// Goes on after a piece, whether or not the broker has confirmed it.
    pub fn pass(&mut self, end: i32) {
        self.next = end;
        (self.in_doubt).retain(|it| ProducerSequence::distance(end, *it) > 0);
    }

    /// Ends an attempt with no confirmation. A broker checks content before it looks for
    /// duplicates, so even one that `is_rejected` leaves an earlier doubt as it was.
    pub fn failed(&mut self, end: i32, is_rejected: bool) {
        if (is_rejected || self.is_resent(end))
            && let Some(place) = self.in_doubt.iter().position(|it| *it == end)
        {
            self.in_doubt.remove(place);
        }
    }

    /// Whether the broker may have this piece from an earlier attempt, and yet call it out of
    /// order. It remembers a producer's last five batches, and after a restart only the last.
    pub fn may_be_forgotten(&self, end: i32) -> bool {
        self.is_resent(end)
            && (self.in_doubt.iter()).any(|it| ProducerSequence::distance(end, *it) > 0)
    }

    pub fn is_resent(&self, end: i32) -> bool {
        self.in_doubt.iter().filter(|it| **it == end).count() > 1
    }
}
