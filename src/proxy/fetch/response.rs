//! Goes through a response's partitions: takes what each redirected read has brought, and decides
//! what the consumer gets and what is to be read next.

use std::collections::HashMap;
use std::mem;
use std::sync::Weak;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::PartitionData;
use tokio::time::Instant;

use super::kept::Gap;
use super::memory::FetchMemory;
use super::positions::{Reading, Redirect};
use super::{Reassemble, ResponseRewriter, topic_names};
use crate::protocol::fetch::BatchId;
use crate::proxy::connection::ConnectionError;
use crate::wire::StoredBatch;
use crate::wire::fetch::{self, PartitionKey};

/// What has become of one response from the broker.
#[derive(Default)]
pub struct Rewritten {
    /// The new records of each partition that changes.
    pub records: HashMap<PartitionKey, Vec<Bytes>>,
    pub has_records: bool,
    /// Whether the consumer gets an error, or another replica to read from.
    has_notice: bool,
    /// Whether a partition would give the same if it were read again now.
    pub is_held_back: bool,
    /// The partitions that have made progress with nothing to give yet, and have more to read.
    pub behind: Vec<PartitionKey>,
    /// Whether that is so only because the consumer waits for new records.
    pub awaits_records: bool,
}

impl Rewritten {
    /// Whether the response should go out with no more reading.
    pub fn is_due(&self) -> bool {
        self.has_records || self.has_notice || self.behind.is_empty()
    }
}

/// What a partition's part of a response has led to.
enum Outcome {
    Unchanged,
    Records(Vec<Bytes>),
    /// Nothing for the consumer, and another offset to read next.
    Progress,
    /// Nothing for the consumer, and nothing to be done about it now.
    HeldBack,
    /// The broker had no records.
    Empty,
}

impl Outcome {
    fn has_records(&self) -> bool {
        matches!(self, Self::Unchanged | Self::Records(_))
    }
}

fn records_len(data: &PartitionData) -> usize {
    data.records.as_ref().map_or(0, Bytes::len)
}

pub fn all_records_len(response: &FetchResponse) -> usize {
    let all = response.responses.iter().flat_map(|it| &it.partitions);
    all.map(records_len).sum()
}

fn has_notice(data: &PartitionData) -> bool {
    data.error_code != 0 || data.preferred_read_replica.0 >= 0
}

impl ResponseRewriter<'_> {
    /// Rewrites the response to the consumer's own request.
    pub(super) async fn rewrite_first(
        &mut self,
        response: &mut FetchResponse,
    ) -> Result<Rewritten, ConnectionError> {
        self.note_throttle(response);
        if self.proxy.reassemble == Reassemble::Off {
            return Ok(Rewritten::default());
        }
        self.learn_names(response).await?;
        let is_empty = all_records_len(response) == 0
            && (response.error_code, response.throttle_time_ms) == (0, 0);
        let mut rewritten = self.rewrite(response).await?;
        if is_empty && !rewritten.has_notice {
            rewritten.is_held_back |= self.note_empty_reads();
        }
        Ok(rewritten)
    }

    pub(super) async fn rewrite(
        &mut self,
        response: &mut FetchResponse,
    ) -> Result<Rewritten, ConnectionError> {
        let proxy = self.proxy;
        let slow_bytes = proxy.fetch_progress.slow_bytes();
        self.memory = FetchMemory::new(&proxy.services.budget.requests, slow_bytes);
        self.stored_bytes = all_records_len(response);
        self.room_bytes = self.max_bytes.saturating_sub(self.stored_bytes);

        let mut rewritten = Rewritten::default();
        let mut all = Vec::new();
        for (key, data) in fetch::keyed_partitions(response, self.header.version) {
            if records_len(data) > 0 || self.fetched.redirects.contains_key(&key) {
                all.push((key, data));
            } else {
                rewritten.has_notice |= has_notice(data);
            }
        }
        self.fetched.turn = self.fetched.turn.wrapping_add(1);
        let first = self.fetched.turn.checked_rem(all.len()).unwrap_or(0);
        all.rotate_left(first);

        for (key, data) in all {
            let known = self.fetched.redirects.remove(&key);
            let (was_redirected, mut redirect) = (known.is_some(), known.unwrap_or_default());
            let outcome = self.serve_partition(&key, data, &mut redirect).await?;
            self.first_record_memory = None;
            let is_redirected =
                was_redirected || redirect.gap.is_some() || redirect.joining.strong_count() > 0;
            if is_redirected {
                self.share_gap(&key, data, redirect.gap, &outcome);
            }
            self.note_outcome(&key, data, &redirect, outcome, &mut rewritten);
            if is_redirected {
                self.fetched.redirects.insert(key, redirect);
            }
        }
        Ok(rewritten)
    }

    async fn serve_partition(
        &mut self,
        key: &PartitionKey,
        data: &mut PartitionData,
        redirect: &mut Redirect,
    ) -> Result<Outcome, ConnectionError> {
        let mut state = *self.fetched.partition(key);
        if data.error_code == ResponseError::OffsetOutOfRange.code() && redirect.has_moved() {
            // It is not about the consumer's offset, which the consumer would reset.
            data.error_code = 0;
            redirect.joining = Weak::new();
            if !matches!(redirect.reading, Reading::Chunks(_)) {
                redirect.gap = None;
            }
            return Ok(Outcome::HeldBack);
        }
        redirect.needs_proof |= has_notice(data);
        let Some(bytes) = data.records.clone().filter(|bytes| !bytes.is_empty()) else {
            return Ok(Outcome::Empty);
        };
        // The topic has gone since, or the consumer's right to it.
        let Some(topic) = self.fetched.names.get(&key.0).cloned() else {
            return Ok(Outcome::HeldBack);
        };
        match redirect.reading {
            Reading::Records => {}
            Reading::Proof => {
                let first = StoredBatch::all(&bytes).next();
                if first.map(|(_, it)| BatchId::of(it)) != redirect.gap.map(|gap| gap.proof) {
                    *redirect = Redirect::default();
                    return Ok(Outcome::Progress);
                }
            }
            Reading::Chunks(from) => {
                let Some(record) = redirect.joining.upgrade() else {
                    return Ok(Outcome::Progress);
                };
                return Ok(match self.offer_chunks(&record, from, data).await {
                    true => Outcome::Progress,
                    false => Outcome::HeldBack,
                });
            }
        }

        redirect.needs_proof = false;
        let from = redirect.gap.map_or(state.asked.offset, |gap| gap.end);
        // Otherwise it would count as another consumer of the record, and keep that in memory.
        redirect.joining = Weak::new();
        let rewriting = self.rewrite_partition((&topic, key), data, &mut state, from);
        let outcome = match rewriting.await? {
            None => Outcome::Unchanged,
            Some(output) if !output.parts.is_empty() => Outcome::Records(output.parts),
            Some(output) => {
                redirect.gap = output.gap(redirect.gap);
                redirect.joining = output.joining;
                match output.is_cut && redirect.joining.strong_count() == 0 {
                    true => Outcome::HeldBack,
                    false => Outcome::Progress,
                }
            }
        };
        *self.fetched.partition(key) = state;
        Ok(outcome)
    }

    /// Where the partition ends for this consumer's isolation level.
    fn end_offset(&self, data: &PartitionData) -> i64 {
        match self.request.reads_committed && data.last_stable_offset >= 0 {
            true => data.last_stable_offset,
            false => data.high_watermark,
        }
    }

    /// Leaves a gap for the consumer's next connection. A damaged record stays skipped only on the
    /// way to something else, so that whoever reads it later finds out for themselves.
    fn share_gap(
        &mut self,
        key: &PartitionKey,
        data: &PartitionData,
        gap: Option<Gap>,
        outcome: &Outcome,
    ) {
        let gap = gap.filter(|gap| {
            !gap.skips_damage || !outcome.has_records() && gap.end < self.end_offset(data)
        });
        let start = self.fetched.partition(key).asked.offset;
        let key = self.fetched.gap_key(key, start);
        self.proxy.fetch_progress.set_gap(key, gap);
    }

    fn note_outcome(
        &mut self,
        key: &PartitionKey,
        data: &mut PartitionData,
        redirect: &Redirect,
        outcome: Outcome,
        rewritten: &mut Rewritten,
    ) {
        rewritten.has_notice |= has_notice(data);
        rewritten.has_records |= outcome.has_records();
        rewritten.is_held_back |= matches!(outcome, Outcome::HeldBack);
        let has_progressed = matches!(outcome, Outcome::Progress);
        let parts = match outcome {
            Outcome::Unchanged => return,
            Outcome::Records(parts) => parts,
            Outcome::Progress | Outcome::HeldBack | Outcome::Empty => Vec::new(),
        };
        let gap = redirect
            .gap
            .filter(|_| parts.is_empty() && !redirect.needs_proof);
        data.records = None;
        rewritten.records.insert(key.clone(), parts);

        let is_at_end = gap.is_some_and(|gap| gap.end >= self.end_offset(data));
        // The consumer's next request waits for all of its partitions. One that has no others is
        // not answered early, which kafka-go would take for a broken connection.
        let awaits_records = is_at_end
            && !self.request.is_incremental()
            && self.request.partitions.len() == 1
            && Instant::now() < self.wait_ends;
        if has_progressed && (!is_at_end || awaits_records) {
            rewritten.behind.push(key.clone());
            rewritten.awaits_records = awaits_records;
        }
        // For this consumer the log ends where it is, so that it sees no lag, and sees the end.
        let position = self.fetched.partition(key).asked.offset;
        for end in [&mut data.high_watermark, &mut data.last_stable_offset] {
            if gap.is_some_and(|gap| gap.end >= *end) {
                *end = position.min(*end);
            }
        }
    }

    /// Deals with redirected reads that got nothing, although their batches were there before and
    /// the response had room. Returns whether there were any.
    fn note_empty_reads(&mut self) -> bool {
        let (progress, mut redirects) = (
            &self.proxy.fetch_progress,
            mem::take(&mut self.fetched.redirects),
        );
        let mut is_any = false;
        for (key, redirect) in &mut redirects {
            let mut state = *self.fetched.partition(key);
            match (redirect.reading, redirect.joining.upgrade()) {
                (Reading::Records, _) | (Reading::Chunks(_), None) => continue,
                (Reading::Proof, _) => {
                    *redirect = Redirect::default();
                    progress.set_gap(self.fetched.gap_key(key, state.asked.offset), None);
                }
                (Reading::Chunks(_), Some(record)) => {
                    let topic = self.fetched.names.get(&key.0).map_or("", |name| &**name);
                    let cause = "the broker gives none of its earlier chunks in time";
                    self.report_wait((topic, key.1, record.offset), cause, &mut state);
                    *self.fetched.partition(key) = state;
                }
            }
            is_any = true;
        }
        self.fetched.redirects = redirects;
        is_any
    }

    /// Finds the names of topics that have records.
    async fn learn_names(&mut self, response: &FetchResponse) -> Result<(), ConnectionError> {
        let (names, version) = (&mut self.fetched.names, self.header.version);
        let mut unnamed = Vec::new();
        for topic in &response.responses {
            let key = fetch::topic_key(topic, version);
            let has_records = topic.partitions.iter().any(|it| records_len(it) > 0);
            if !has_records || names.contains_key(&key) {
                continue;
            }
            if version < fetch::TOPIC_ID_VERSION {
                names.insert(key, topic.topic.as_str().into());
            } else {
                unnamed.push(topic.topic_id);
            }
        }
        if !unnamed.is_empty() {
            let (broker, budget) = (&self.connection.broker, &self.proxy.services.budget);
            for (id, name) in topic_names::look_up(broker, budget, self.header, unnamed).await? {
                names.extend(name.map(|name| (Bytes::copy_from_slice(id.as_bytes()), name)));
            }
        }
        Ok(())
    }
}
