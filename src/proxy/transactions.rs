//! Ends transactions, and carries transactional producers from a sidecar that stops to the next.

use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::EndTxnResponse;
use tokio::time::{Instant, sleep, timeout};

use super::Proxy;
use super::connection::{Connection, ConnectionError};
use crate::clock;
use crate::format::state::sequencers::ProducerEpoch;
use crate::protocol::EndCheck;
use crate::state::StateError;
use crate::wire::{Request, decode_response, encode_response};

/// How long a producer waits for another sidecar, which may be draining, to save it.
const HANDOVER_WAIT: Duration = Duration::from_secs(5);
const HANDOVER_POLL: Duration = Duration::from_millis(50);
const SAVE_TIMEOUT: Duration = Duration::from_secs(4);
const REMOVE_EVERY: Duration = Duration::from_secs(5);
/// No transaction stays open this long, so the broker's count is enough by then.
const SAVED_FOR_MS: i64 = 24 * 3600 * 1000;

/// Only the coordinator knows whether this client owns the transaction, so nothing is noted until
/// it has accepted the request.
pub async fn end(connection: &Connection, request: Request) -> Result<(), ConnectionError> {
    let mut body = request.body();
    body.string()?;
    let (producer_id, epoch, is_commit) = (body.i64()?, body.i16()?, body.u8()? != 0);
    let (producer, proxy) = (
        ProducerEpoch { producer_id, epoch },
        connection.proxy.clone(),
    );
    let check = proxy.producers.lock().check_end(producer, is_commit);
    let refusal = match check {
        EndCheck::Forward => None,
        EndCheck::Wait => Some(ResponseError::ConcurrentTransactions),
        EndCheck::Refuse => {
            tracing::warn!(
                producer_id,
                epoch,
                "refused a commit after a batch that failed part-way; the producer must abort"
            );
            Some(ResponseError::UnknownProducerId)
        }
    };
    if let Some(error) = refusal {
        let response = EndTxnResponse::default().with_error_code(error.code());
        let frame = encode_response(&request.header, &response)?;
        return Ok(connection.reply(&[frame]).await?);
    }
    let (header, frame, _held) = connection.exchange(request).await?;
    if decode_response::<EndTxnResponse>(&frame, header.version)?.error_code == 0 {
        // What was saved must not bring the aborted batches back as settled ones.
        if !is_commit && proxy.restore_producer(producer).await.is_err() {
            proxy.producers.lock().restore(producer, None);
        }
        (proxy.producers.lock()).transaction_ended(producer, is_commit);
    }
    Ok(connection.reply(&[frame]).await?)
}

impl Proxy {
    /// Makes a transactional producer known, with whatever a sidecar has saved of it.
    pub(super) async fn restore_producer(&self, producer: ProducerEpoch) -> Result<(), StateError> {
        let is_known = || self.producers.lock().knows(producer);
        if is_known() {
            return Ok(());
        }
        let state = &self.services.state;
        state.refresh().await?;
        let until = Instant::now() + HANDOVER_WAIT;
        while state.running_sidecars().len() > 1
            && !state.has_saved_sequencers(producer)
            && !is_known()
            && Instant::now() < until
        {
            sleep(HANDOVER_POLL).await;
        }
        // A producer has a connection for each broker, and the one that lost would force an abort.
        let _alone = self.restoring.lock().await;
        if !is_known() {
            let saved = state.take_sequencers(producer).await?;
            self.producers.lock().restore(producer, saved);
        }
        Ok(())
    }

    pub(super) async fn save_producers(&self) {
        let (state, saved) = (&self.services.state, self.producers.lock().save());
        let producers = saved.len();
        let save = |(producer, saved)| async move {
            let written = timeout(SAVE_TIMEOUT, state.save_sequencers(producer, saved)).await;
            written.unwrap_or(Err(StateError::Slow))
        };
        let outcomes = join_all(saved.into_iter().map(save)).await;
        match outcomes.into_iter().find_map(Result::err) {
            Some(error) => {
                tracing::warn!(%error, "cannot save sequence numbers, so a transaction may abort");
            }
            None if producers > 0 => tracing::info!(producers, "saved sequence numbers"),
            None => {}
        }
    }

    /// Removes saved sequence numbers that are used, came too late, or are never asked for. It
    /// never ends.
    pub(super) async fn remove_saved_producers(&self) {
        let state = &self.services.state;
        loop {
            let (mut records, now_ms) = (state.sequencer_records(), clock::now_ms());
            records.retain(|(producer, at_ms)| {
                now_ms - at_ms > SAVED_FOR_MS || self.producers.lock().knows(*producer)
            });
            let removals = records.iter().map(|it| state.remove_sequencers(it.0));
            if let Some(error) = join_all(removals).await.into_iter().find_map(Result::err) {
                tracing::debug!(%error, "cannot remove saved sequence numbers");
            }
            sleep(REMOVE_EVERY).await;
        }
    }
}
