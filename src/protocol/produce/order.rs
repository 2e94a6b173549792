//! The order of one connection's requests, several of which may be under way.
//!
//! They are answered in the order in which they came. A request is judged only after every earlier
//! one that shares a topic with it, and the broker's answers are taken in as their rounds were sent.

use std::collections::VecDeque;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(u64);

/// Names a round: one upstream Produce request, with the next piece of each batch in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RoundId(u64);

#[derive(Default)]
struct Request {
    /// Sorted.
    topics: Vec<Arc<str>>,
    /// Whether later requests for its topics may go ahead.
    may_be_followed: bool,
}

#[derive(Default)]
pub struct RequestOrder {
    /// Those under way, oldest first.
    requests: VecDeque<Request>,
    requests_ended: u64,
    rounds_sent: u64,
    rounds_ended: u64,
    changes: u64,
}

impl RequestOrder {
    /// Adds a request of any kind, with the topics that it writes.
    pub fn begin<'a>(&mut self, topics: impl Iterator<Item = &'a Arc<str>>) -> RequestId {
        let mut request = Request::default();
        request.topics.extend(topics.cloned());
        request.topics.sort_unstable();
        request.topics.dedup();
        self.requests.push_back(request);
        RequestId(self.requests_ended + self.requests.len() as u64 - 1)
    }

    /// Removes the oldest request, which has been answered.
    pub fn end_oldest(&mut self) {
        self.requests_ended += u64::from(self.requests.pop_front().is_some());
        self.note_change();
    }

    pub fn is_oldest(&self, request: RequestId) -> bool {
        request.0 == self.requests_ended
    }

    /// Grows whenever a request that waits for another may be able to go on.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Those of all requests under way, with repeats.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.requests.iter().flat_map(|it| &it.topics)
    }

    pub(super) fn note_change(&mut self) {
        self.changes += 1;
    }

    fn place(&self, request: RequestId) -> usize {
        request.0.saturating_sub(self.requests_ended) as usize
    }

    pub(super) fn let_follow(&mut self, request: RequestId, may_be_followed: bool) {
        let place = self.place(request);
        if let Some(request) = self.requests.get_mut(place) {
            request.may_be_followed = may_be_followed;
        }
        self.note_change();
    }

    pub(super) fn may_go_ahead(&self, request: RequestId) -> bool {
        let place = self.place(request);
        let Some(own) = self.requests.get(place) else {
            return true;
        };
        let is_own = |topic| own.topics.binary_search(topic).is_ok();
        let mut earlier = self.requests.range(..place).rev();
        earlier.all(|it| it.may_be_followed || !it.topics.iter().any(is_own))
    }

    pub(super) fn begin_round(&mut self) -> RoundId {
        self.rounds_sent += 1;
        RoundId(self.rounds_sent - 1)
    }

    /// False if a round that was sent before it has not ended yet.
    pub(super) fn end_round(&mut self, round: RoundId) -> bool {
        let is_next = round.0 == self.rounds_ended;
        if is_next {
            self.rounds_ended += 1;
            self.note_change();
        }
        is_next
    }
}
