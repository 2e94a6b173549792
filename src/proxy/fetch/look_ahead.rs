//! The fetches that headgate makes itself while a consumer waits for its answer.

use std::collections::HashMap;
use std::mem;
use std::time::Duration;

use kafka_protocol::messages::FetchResponse;
use tokio::time::{Instant, sleep_until};

use super::ResponseRewriter;
use super::memory::FetchMemory;
use super::positions::Reading;
use super::response::{Rewritten, all_records_len};
use crate::budget::{Pool, Reserved};
use crate::kafka::LinkError;
use crate::proxy::connection::ConnectionError;
use crate::wire::fetch::{self, PartitionFetch, PartitionKey};

pub fn millis_until(then: Instant) -> i32 {
    let left = then.saturating_duration_since(Instant::now());
    i32::try_from(left.as_micros().div_ceil(1000)).unwrap_or(i32::MAX)
}

impl ResponseRewriter<'_> {
    /// Puts later reads in the place of partitions that have nothing to give, while time remains.
    /// `held` is the memory of the response's records.
    pub(super) async fn look_ahead(
        &mut self,
        response: &mut FetchResponse,
        held: &mut Reserved,
        mut rewritten: Rewritten,
    ) -> Result<Rewritten, ConnectionError> {
        let (proxy, version) = (self.proxy, self.header.version);
        while !rewritten.is_due() && self.may_fetch() {
            // Nothing that was read is needed any more, so its pools may be waited on again.
            *response = fetch::without_records(self.header, mem::take(response))?;
            self.memory = FetchMemory::new(&proxy.services.budget.requests, 0);
            (self.passed).outlast_response(self.stored_bytes, &proxy.services.budget.requests);
            *held = Reserved::default();

            let reads = rewritten.behind.iter().map(|key| {
                let state = *self.fetched.partition(key);
                let max_bytes = self.most_bytes(state.asked);
                let redirect = self.fetched.redirects.entry(key.clone()).or_default();
                let mut read = redirect.next_read(PartitionFetch {
                    max_bytes,
                    ..state.asked
                });
                if !matches!(redirect.reading, Reading::Chunks(_)) {
                    let group_bytes = i32::try_from(state.group_bytes).unwrap_or(i32::MAX);
                    read.max_bytes = group_bytes.min(max_bytes).max(state.asked.max_bytes);
                }
                (key.clone(), read)
            });
            let reads = reads.collect();
            let until = match rewritten.awaits_records {
                true => self.wait_ends,
                false => self.work_ends,
            };
            let pool = &proxy.services.budget.responses;
            let (mut later, later_held) = self.fetch(pool, reads, until).await?;
            *held = later_held;
            if later.responses.is_empty() && later.throttle_time_ms > 0 {
                continue;
            }
            rewritten = self.rewrite(&mut later).await?;
            let mut read: HashMap<_, _> = fetch::keyed_partitions(&mut later, version).collect();
            for (key, data) in fetch::keyed_partitions(response, version) {
                if let Some(later) = read.remove(&key) {
                    mem::swap(data, later);
                }
            }
            response.node_endpoints.append(&mut later.node_endpoints);
        }
        Ok(rewritten)
    }

    /// The most that one read of a group's chunks may ask for: what the consumer has `asked` for, or
    /// as much as will come in time.
    pub(super) fn most_bytes(&self, asked: PartitionFetch) -> i32 {
        let in_time = (self.fetched.pace).bytes_within(self.work_ends - Instant::now());
        i32::try_from(in_time)
            .unwrap_or(i32::MAX)
            .max(asked.max_bytes)
    }

    /// Whether a fetch of headgate's own may still start.
    pub(super) fn may_fetch(&self) -> bool {
        self.throttled_until.max(Instant::now()) < self.work_ends
            && !self.connection.last_read.is_cancelled()
    }

    /// Fetches as the consumer would, on its connection and in its version, with its rack, leader
    /// epochs and isolation level, but outside its session.
    pub(super) async fn fetch(
        &mut self,
        pool: &Pool,
        reads: Vec<(PartitionKey, PartitionFetch)>,
        until: Instant,
    ) -> Result<(FetchResponse, Reserved), LinkError> {
        if self.throttled_until > Instant::now() {
            sleep_until(self.throttled_until).await;
        }
        let request = self.request.for_partitions(reads, millis_until(until));
        let message = |version| request.to_message(version);
        let (broker, header) = (&self.connection.broker, self.header);
        let fetched = broker.call_within(pool, header, header.version, message);
        let began = Instant::now();
        let (response, held) = fetched.await?;
        (self.fetched.pace).note(all_records_len(&response), began.elapsed());
        self.note_throttle(&response);
        Ok((response, held))
    }

    pub(super) fn note_throttle(&mut self, response: &FetchResponse) {
        if let Ok(millis @ 1..) = u64::try_from(response.throttle_time_ms) {
            self.throttled_until = Instant::now() + Duration::from_millis(millis);
            self.fetched.pace.throttled_until = Some(self.throttled_until);
        }
    }
}
