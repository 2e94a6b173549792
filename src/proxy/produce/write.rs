//! Builds a round's pieces, sends them to the broker as one Produce request, and reads its answer.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use kafka_protocol::messages::{ApiKey, ProduceResponse};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::ProduceDriver;
use crate::budget::Reserved;
use crate::budget::heavy::compute;
use crate::kafka::{LinkError, Response};
use crate::protocol::ProduceError;
use crate::protocol::produce::{Event, Pieces, RequestMachine, RoundId};
use crate::wire::decode_response;
use crate::wire::produce::{self, Terms};

/// The first Produce version in which a broker names the records that it refuses (KIP-467).
const RECORD_ERRORS_VERSION: i16 = 8;

/// The first Produce version in which a broker answers before it throttles (KIP-219).
const THROTTLE_FIRST_VERSION: i16 = 6;

/// A round whose answer the machine has not been given.
pub struct SentRound {
    id: RoundId,
    version: i16,
    at: Instant,
    bytes: usize,
    /// `None` for `acks=0`.
    response: Result<Option<Response>, String>,
}

impl ProduceDriver<'_> {
    /// Whether the oldest round's answer must be taken before the request sends any more.
    pub(super) fn must_take_answer(&self, in_flight: &VecDeque<SentRound>) -> bool {
        let (Some(oldest), Some(newest)) = (in_flight.front(), in_flight.back()) else {
            return false;
        };
        // What is not answered by the deadline costs the connection.
        let room_bytes =
            (self.state.lock().pace).bytes_within((self.deadline() - Instant::now()) / 4);
        !matches!(&oldest.response, Ok(Some(response)) if !response.has_come())
            || newest.bytes * (in_flight.len() + 1) > room_bytes
    }

    pub(super) async fn build_pieces(
        &self,
        machine: &RequestMachine<Reserved>,
        memory_bytes: usize,
    ) -> Result<Pieces<Reserved>, ProduceError> {
        if memory_bytes > 0 {
            Box::pin(self.wait_out_throttle()).await?;
        }
        let memory = self.reserve_outgoing(memory_bytes).await?;
        compute(memory_bytes, || machine.build_pieces(memory))
    }

    /// A piece that is sent into a throttle can be left in doubt at the deadline, which costs the
    /// connection. So it waits here, and the retry writes it if too little time is left.
    async fn wait_out_throttle(&self) -> Result<(), ProduceError> {
        let throttled = (self.state.lock().pace.throttled_until).filter(|it| *it > Instant::now());
        let Some(until) = throttled.filter(|_| self.terms.acks != 0) else {
            return Ok(());
        };
        let last_start = self.deadline() - self.timing.outage_wait / 2;
        sleep_until(until.min(last_start)).await;
        match until <= last_start {
            true => Ok(()),
            false => Err(ProduceError::try_again(
                "the broker throttles this client for a quota; a retry goes on from here",
            )),
        }
    }

    pub(super) async fn send_pieces(
        &self,
        id: RoundId,
        acks: i16,
        pieces: Pieces<Reserved>,
    ) -> SentRound {
        let (broker, deadline, at) = (&self.connection.broker, self.deadline(), Instant::now());
        let version = (broker.versions.lock()).nearest(ApiKey::Produce, RECORD_ERRORS_VERSION);
        let header = (self.header).for_api(ApiKey::Produce, version.max(self.header.version));
        let terms = Terms {
            acks,
            // The broker should time out first, which leaves the connection usable.
            timeout_ms: ((deadline - at).as_millis() * 9 / 10) as i32,
            ..self.terms.clone()
        };
        let Pieces {
            batches,
            memory: _held,
        } = pieces;
        let parts = produce::encode(&header, &terms, &batches);
        let sending = timeout_at(deadline, async {
            match acks {
                0 => broker.send_with_no_response(&parts).await.map(|()| None),
                _ => broker.send(&header, &parts).await.map(Some),
            }
        });
        SentRound {
            id,
            version: header.version,
            at,
            bytes: parts.iter().map(|it| it.len()).sum(),
            response: self.check_link(sending.await),
        }
    }

    pub(super) async fn answer_to(&self, round: SentRound) -> Event<Reserved> {
        let response = match round.response {
            Ok(Some(response)) => response,
            Ok(None) => return Event::PiecesSent(round.id, None),
            Err(reason) => return Event::PiecesUnanswered(round.id, reason),
        };
        let mut receiving = pin!(timeout_at(self.deadline(), async {
            let (frame, _held) = response.await?;
            Ok::<ProduceResponse, LinkError>(decode_response(&frame, round.version)?)
        }));
        let received = poll_fn(|cx| {
            let polled = receiving.as_mut().poll(cx);
            *self.connection.awaited_round.lock() = polled.is_pending().then_some(round.id);
            polled
        })
        .await;
        let response = match self.check_link(received) {
            Ok(response) => response,
            Err(reason) => return Event::PiecesUnanswered(round.id, reason),
        };
        let (now, pace) = (Instant::now(), &mut self.state.lock().pace);
        pace.note(round.bytes, now - round.at);
        if response.throttle_time_ms > 0 && round.version >= THROTTLE_FIRST_VERSION {
            let throttle = Duration::from_millis(response.throttle_time_ms as u64);
            pace.throttled_until = Some(now + throttle);
        }
        Event::PiecesSent(round.id, Some(response))
    }
}
