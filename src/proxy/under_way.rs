//! The requests of one connection that are being served, each as a future of the connection's task.
//!
//! They wait for each other without wakers. A task that wakes itself makes tokio wake a second
//! thread, which costs more than polling a few futures in vain.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::connection::{Connection, ConnectionError};
use crate::budget::Reserved;
use crate::protocol::produce::RoundId;

/// What serving a request takes beside its frame.
const REQUEST_BYTES: usize = 8 << 10;
/// A connection takes on another request while those under way hold less than this share of the
/// pool for requests.
const POOL_SHARE: usize = 8;

struct Served<'a> {
    /// Ends with the client's answer, which it writes only once it is the oldest.
    serving: BoxFuture<'a, Result<(), ConnectionError>>,
    awaited_round: Option<RoundId>,
    bytes: usize,
    _held: Reserved,
}

pub struct RequestsUnderWay<'a> {
    connection: &'a Connection,
    requests: VecDeque<Served<'a>>,
    bytes: usize,
    /// The first, after which no request is taken on.
    pub error: Option<ConnectionError>,
}

impl<'a> RequestsUnderWay<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            requests: VecDeque::new(),
            bytes: 0,
            error: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// The memory for serving one more, if there is room for it. The first is part of a
    /// connection's fixed cost.
    pub fn room(&self) -> Option<Reserved> {
        let proxy = &self.connection.proxy;
        let pool = &proxy.services.budget.requests;
        if self.is_empty() {
            return Some(Reserved::default());
        }
        let has_room = self.requests.len() < proxy.max_in_flight
            && self.bytes < pool.capacity_bytes() / POOL_SHARE;
        has_room.then(|| pool.try_reserve(REQUEST_BYTES))?
    }

    /// The request must have begun in the connection's order.
    pub fn push(
        &mut self,
        serving: BoxFuture<'a, Result<(), ConnectionError>>,
        bytes: usize,
        room: Reserved,
    ) {
        self.bytes += bytes;
        self.requests.push_back(Served {
            serving,
            awaited_round: None,
            bytes,
            _held: room,
        });
    }

    /// Lets each go as far as it can. Returns whether any has ended.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> bool {
        let (state, count) = (&self.connection.state, self.requests.len());
        loop {
            let (changes, mut place) = (state.lock().order.changes(), 0);
            let mut unanswered = None;
            while let Some(request) = self.requests.get_mut(place) {
                // The broker answers in order, so most of a long line need not be polled.
                let mut polled = Poll::Pending;
                if unanswered.is_none() || request.awaited_round <= unanswered {
                    polled = request.serving.poll_unpin(cx);
                    request.awaited_round = self.connection.awaited_round.lock().take();
                }
                let Poll::Ready(outcome) = polled else {
                    unanswered = unanswered.or(request.awaited_round);
                    place += 1;
                    continue;
                };
                self.bytes -= request.bytes;
                self.requests.remove(place);
                state.lock().order.end_oldest();
                self.error = self.error.take().or(outcome.err());
            }
            // An earlier request may wait for what a later one has just done.
            if self.requests.len() < 2 || state.lock().order.changes() == changes {
                return self.requests.len() < count;
            }
        }
    }
}
