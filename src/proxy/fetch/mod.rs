//! Serves one Fetch request, and gives the consumer whole records in place of chunks and pointers.
//!
//! Earlier chunks are left out as they pass. When their last one comes, those that are no longer at
//! hand are fetched again. Only a record can move every client on, so a consumer stays where it is until there is one to give.
//! Meanwhile its requests are redirected to what must be read next, and are answered in time.
//!
//! All that is kept between requests only saves work. After a seek, a rebalance or a restart, the
//! consumer's own offset is enough.

mod error;
mod kept;
mod look_ahead;
mod memory;
mod partition;
mod passed;
mod positions;
mod response;
mod restore;
mod topic_names;

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchResponse;
use tokio::time::{Instant, sleep_until};

pub use self::kept::KeptProgress;
use self::kept::{KeptRecord, RecordKey};
use self::memory::FetchMemory;
use self::passed::PassedChunks;
pub use self::positions::FetchState;
use super::Proxy;
use super::connection::{Connection, ConnectionError};
use crate::budget::Reserved;
use crate::wire::fetch::{self, Fetch};
use crate::wire::{Request, RequestHeader, decode_response, encode_response};

/// A broker answers at once while it has records, so a consumer that is held back would spin.
const HOLD_BACK: Duration = Duration::from_millis(250);
/// A consumer's `max_wait` is the time that it allows for an answer. One below this only says that
/// it will not wait for new records, and the answer may take `DEFAULT_WORK_TIME`.
const LEAST_WORK_TIME: Duration = Duration::from_millis(100);
const DEFAULT_WORK_TIME: Duration = Duration::from_secs(2);

/// Which fetched batches are searched for chunks and pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Reassemble {
    /// Those that headgate can have written them in
    On,
    /// Every batch, for topics that a mirror has batched and compressed anew
    Thorough,
    /// None: consumers get chunks and pointers as they are stored
    Off,
}

/// What a consumer gets in place of a record that cannot be put together again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OnDamage {
    /// The records after it
    Skip,
    /// An error, until it seeks past the record
    Stop,
}

/// One response being rewritten.
struct ResponseRewriter<'a> {
    connection: &'a Connection,
    fetched: &'a mut FetchState,
    proxy: &'a Proxy,
    header: &'a RequestHeader,
    /// As the broker got it.
    request: &'a Fetch,
    /// Until when the consumer waits for new records.
    wait_ends: Instant,
    /// No fetch of headgate's own starts after this.
    work_ends: Instant,
    throttled_until: Instant,
    /// The consumer's limit for a response, and what the stored records leave of it. Only a first
    /// restored record may pass it.
    max_bytes: usize,
    room_bytes: usize,
    restored_bytes: usize,
    /// Of all records in the broker's response that is in hand.
    stored_bytes: usize,
    passed: PassedChunks,
    memory: FetchMemory<'a>,
    /// The length of the first record to restore, and its memory.
    first_record_memory: Option<(usize, Reserved)>,
    /// Records that were slow to get, and so stay kept until the response has gone out.
    slow_records: Vec<(RecordKey, Arc<KeptRecord>)>,
}

pub async fn serve(
    connection: &Connection,
    fetched: &mut FetchState,
    mut request: Request,
    request_memory: Reserved,
) -> Result<(), ConnectionError> {
    let (proxy, started) = (connection.proxy.clone(), Instant::now());
    let (budget, progress) = (&proxy.services.budget, &proxy.fetch_progress);
    let mut asked = Fetch::decode(&request)?;
    let max_bytes = usize::try_from(asked.max_bytes).unwrap_or(0);
    let limit = i32::try_from(budget.responses.capacity_bytes() / 2).unwrap_or(i32::MAX);
    asked.max_bytes = asked.max_bytes.min(limit);
    request.limit_fetch(asked.max_bytes);

    if proxy.reassemble != Reassemble::Off {
        if !fetched.begin(&request.header, &asked, progress) {
            // Every client then starts a new session, and names all of its partitions.
            let error = ResponseError::InvalidFetchSessionEpoch;
            let refusal = FetchResponse::default().with_error_code(error.code());
            let frame = encode_response(&request.header, &refusal)?;
            return Ok(connection.reply(&[frame]).await?);
        }
        if fetched.redirect(&mut asked) {
            let message = asked.to_message(request.header.version);
            request = Request::decode(request.header.encode_request(&message)?.into())?;
        }
    }
    let (header, frame, mut held) = connection.exchange(request).await?;
    // Records are restored in the same pool.
    drop(request_memory);
    let mut response: FetchResponse = decode_response(&frame, header.version)?;
    fetched.note_session(&asked, &response);
    fetched.pace.note(frame.len(), started.elapsed());

    let max_wait = Duration::from_millis(u64::try_from(asked.max_wait_ms).unwrap_or(0));
    let work_time = if max_wait < LEAST_WORK_TIME {
        DEFAULT_WORK_TIME
    } else {
        max_wait
    };
    let given_up = connection.given_up();
    let mut rewriter = ResponseRewriter {
        connection,
        fetched,
        proxy: &proxy,
        header: &header,
        request: &asked,
        wait_ends: started + max_wait,
        work_ends: started + work_time,
        throttled_until: started,
        max_bytes,
        room_bytes: 0,
        restored_bytes: 0,
        stored_bytes: 0,
        passed: PassedChunks::default(),
        memory: FetchMemory::new(&budget.requests, 0),
        first_record_memory: None,
        slow_records: Vec::new(),
    };
    let mut frame = Some(frame);
    let rewriting = async {
        let rewritten = rewriter.rewrite_first(&mut response).await?;
        if !rewritten.records.is_empty() || !response.node_endpoints.is_empty() {
            frame = None;
        }
        rewriter
            .look_ahead(&mut response, &mut held, rewritten)
            .await
    };
    let mut rewritten = tokio::select! {
        biased;
        rewritten = rewriting => rewritten?,
        error = given_up => return Err(error),
    };
    rewriter.passed = PassedChunks::default();
    if rewritten.is_held_back && !rewritten.has_records && response.node_endpoints.is_empty() {
        sleep_until(started + HOLD_BACK).await;
    }
    let parts = match frame {
        Some(unchanged) => vec![unchanged],
        None => {
            response.throttle_time_ms = look_ahead::millis_until(rewriter.throttled_until);
            rewriter.connection.readdress(&mut response).await;
            let records = fetch::keyed_partitions(&mut response, header.version)
                .map(|(key, partition)| {
                    let changed = rewritten.records.remove(&key);
                    changed.unwrap_or_else(|| partition.records.take().into_iter().collect())
                })
                .collect();
            fetch::encode(&header, response, records)?
        }
    };
    rewriter.connection.reply(&parts).await?;
    if !rewriter.slow_records.is_empty() && !rewriter.connection.client.has_hung_up() {
        for (key, record) in rewriter.slow_records.drain(..) {
            progress.release(&key, record);
        }
    }
    Ok(())
}
