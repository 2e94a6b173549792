//! Builds a round's pieces, and sends them to the broker as one Produce request.

use std::time::Duration;

use kafka_protocol::messages::{ApiKey, ProduceResponse};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::ProduceDriver;
use crate::budget::Reserved;
use crate::budget::heavy::compute;
use crate::kafka::LinkError;
use crate::protocol::ProduceError;
use crate::protocol::produce::{Pieces, RequestMachine};
use crate::wire::decode_response;
use crate::wire::produce::{self, Terms};

/// The first Produce version in which a broker names the records that it refuses (KIP-467).
const RECORD_ERRORS_VERSION: i16 = 8;

/// The first Produce version in which a broker answers before it throttles (KIP-219).
const THROTTLE_FIRST_VERSION: i16 = 6;

impl ProduceDriver<'_> {
    pub(super) async fn build_pieces(
        &self,
        machine: &RequestMachine<Reserved>,
        memory_bytes: usize,
    ) -> Result<Pieces<Reserved>, ProduceError> {
        if memory_bytes > 0 {
            self.wait_out_throttle().await?;
        }
        let memory = self.reserve_outgoing(memory_bytes).await?;
        compute(memory_bytes, || machine.build_pieces(memory))
    }

    /// A piece that is sent into a throttle can be left in doubt at the deadline, which costs the
    /// connection. So it waits here, and the retry writes it if too little time is left.
    async fn wait_out_throttle(&self) -> Result<(), ProduceError> {
        let throttled = self.state.throttled_until.filter(|it| *it > Instant::now());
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

    /// Returns the broker's response if `acks` asks for one, or why none came.
    pub(super) async fn send_pieces(
        &mut self,
        acks: i16,
        pieces: Pieces<Reserved>,
    ) -> Result<Option<ProduceResponse>, String> {
        let Pieces {
            batches,
            memory: _held,
        } = pieces;
        let deadline = self.deadline();
        let broker = &mut self.connection.broker;
        let version = broker
            .versions
            .nearest(ApiKey::Produce, RECORD_ERRORS_VERSION);
        let header = self
            .header
            .for_api(ApiKey::Produce, version.max(self.header.version));
        let terms = Terms {
            acks,
            // The broker should time out first, which leaves the connection usable.
            timeout_ms: ((deadline - Instant::now()).as_millis() * 9 / 10) as i32,
            ..self.terms.clone()
        };
        let parts = produce::encode(&header, &terms, &batches);
        let exchange = timeout_at(deadline, async {
            broker.send(&parts).await?;
            if acks == 0 {
                return Ok::<_, LinkError>(None);
            }
            let (frame, _held) = broker.receive(&header).await?;
            Ok(Some(decode_response(&frame, header.version)?))
        });
        let result = exchange.await;
        let response: Option<ProduceResponse> = self.check_link(result)?;
        if let Some(throttle_ms @ 1..) = response.as_ref().map(|it| it.throttle_time_ms)
            && header.version >= THROTTLE_FIRST_VERSION
        {
            let throttle = Duration::from_millis(throttle_ms as u64);
            self.state.throttled_until = Some(Instant::now() + throttle);
        }
        Ok(response)
    }
}
