//! Where one connection's consumer is in each partition, and where the broker is asked to read in
//! its place.
//!
//! In a fetch session the broker remembers the redirected offsets as the consumer's. So a session
//! is served only on the connection that has seen all of it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use kafka_protocol::messages::FetchResponse;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::kept::{Content, Gap, GapKey, KeptProgress, KeptRecord};
use crate::protocol::fetch::JoinStep;
use crate::proxy::pace::Pace;
use crate::wire::RequestHeader;
use crate::wire::fetch::{self, Fetch, PartitionFetch, PartitionKey};

#[derive(Clone, Copy, Default)]
pub struct FetchedPartition {
    /// What the consumer last asked for. In a fetch session it says so only on a change.
    pub asked: PartitionFetch,
    /// Set while a group may be open, since its last chunk could then be in any batch.
    pub in_group: bool,
    /// About how much of that group is still to come.
    pub group_bytes: usize,
    /// The last offsets that were reported, so that asking again is not.
    pub waited_at: Option<i64>,
    pub damaged_at: Option<i64>,
}

/// What a partition was last asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reading {
    /// The records after the gap, if there is one.
    #[default]
    Records,
    /// The batch that proves the gap, and the records after it.
    Proof,
    /// Earlier chunks of the record that is being joined, from this offset.
    Chunks(i64),
}

/// How far headgate has come in a partition whose consumer has had nothing for it yet.
#[derive(Default)]
pub struct Redirect {
    pub gap: Option<Gap>,
    /// Set if the gap was found on another connection, or before an error or a new leader.
    pub needs_proof: bool,
    pub joining: Weak<KeptRecord>,
    pub reading: Reading,
}

impl Redirect {
    /// Decides what to read next, in place of what the consumer has `asked` for.
    pub fn next_read(&mut self, asked: PartitionFetch) -> PartitionFetch {
        let chunks = self.joining.upgrade().and_then(|it| match &it.content {
            Content::Chunks(join) => join.lock().step(-1).ok(),
            Content::Body(_) => None,
        });
        let mut read = asked;
        (self.reading, read.offset) = match (self.gap, chunks) {
            (Some(gap), _) if self.needs_proof => (Reading::Proof, gap.proof.last_offset),
            (_, Some(JoinStep::Read { offset, max_bytes })) => {
                read.max_bytes = read.max_bytes.min(max_bytes);
                (Reading::Chunks(offset), offset)
            }
            (gap, _) => (Reading::Records, gap.map_or(asked.offset, |gap| gap.end)),
        };
        read
    }

    /// Whether the broker was asked for anything but the consumer's own offset.
    pub fn has_moved(&self) -> bool {
        self.gap.is_some() || self.reading != Reading::Records
    }
}

/// What a connection remembers from one Fetch to the next.
#[derive(Default)]
pub struct FetchState {
    partitions: HashMap<PartitionKey, FetchedPartition>,
    /// Only for partitions that the consumer is fetching now.
    pub(super) redirects: HashMap<PartitionKey, Redirect>,
    /// By name or id, as the consumer gives it.
    pub(super) names: HashMap<Bytes, Arc<str>>,
    /// Roughly what `partitions` holds, counted in partitions.
    size: usize,
    /// The id and the epoch that continue the consumer's session.
    session: Option<(i32, i32)>,
    consumer: u64,
    /// Moves on with each response, so that partitions take turns to deliver a huge record.
    pub(super) turn: usize,
    pub(super) pace: Pace,
}

impl FetchState {
    pub(super) fn partition(&mut self, key: &PartitionKey) -> &mut FetchedPartition {
        self.partitions.entry(key.clone()).or_insert_with(|| {
            self.size += 1 + fetch::weight(&key.0);
            FetchedPartition::default()
        })
    }

    pub(super) fn gap_key(&self, partition: &PartitionKey, start: i64) -> GapKey {
        GapKey {
            consumer: self.consumer,
            partition: partition.clone(),
            start,
        }
    }

    /// Notes what a request asks for. False if it continues a session that is not known here.
    pub(super) fn begin(
        &mut self,
        header: &RequestHeader,
        request: &Fetch,
        progress: &KeptProgress,
    ) -> bool {
        let client_id = header.client_id.as_deref().unwrap_or_default();
        let consumer = xxh3_64_with_seed(client_id, request.reads_committed.into());
        if !request.is_incremental() && self.size > fetch::MAX_PARTITIONS {
            *self = Self::default();
        }
        if !request.is_incremental() {
            let named: HashSet<_> = match self.redirects.is_empty() || consumer != self.consumer {
                true => HashSet::new(),
                false => request.partitions.iter().map(|(key, _)| key).collect(),
            };
            self.redirects.retain(|key, _| named.contains(key));
            self.consumer = consumer;
        } else if self.session != Some((request.session_id, request.session_epoch))
            || consumer != self.consumer
            || self.size > 2 * fetch::MAX_PARTITIONS
        {
            return false;
        }

        let has_gaps = progress.expire_gaps();
        for (key, asked) in &request.partitions {
            let before = std::mem::replace(&mut self.partition(key).asked, *asked);
            if before.offset != asked.offset && self.redirects.remove(key).is_some() {
                progress.set_gap(self.gap_key(key, before.offset), None);
            }
            if let Some(redirect) = self.redirects.get_mut(key) {
                redirect.needs_proof |= before.leader_epoch != asked.leader_epoch;
            } else if has_gaps && let Some(gap) = progress.gap(&self.gap_key(key, asked.offset)) {
                let redirect = Redirect {
                    gap: Some(gap),
                    needs_proof: true,
                    ..Redirect::default()
                };
                self.redirects.insert(key.clone(), redirect);
                self.partition(key).in_group = true;
            }
        }
        for key in request
            .forgotten
            .iter()
            .filter(|_| request.is_incremental())
        {
            self.redirects.remove(key);
        }
        true
    }

    /// Has a request read where its partitions are redirected. False if none is.
    pub(super) fn redirect(&mut self, request: &mut Fetch) -> bool {
        if self.redirects.is_empty() {
            return false;
        }
        let mut reads = HashMap::new();
        self.redirects.retain(|key, redirect| {
            let asked = self.partitions.get(key).copied().unwrap_or_default().asked;
            // One that has ended is sent too, which puts the broker's session right.
            reads.insert(key.clone(), (redirect.next_read(asked), false));
            if redirect.reading != Reading::Records {
                request.min_bytes = request.min_bytes.min(1);
            }
            redirect.has_moved()
        });
        for (key, asked) in &mut request.partitions {
            if let Some((read, is_named)) = reads.get_mut(key) {
                (*asked, *is_named) = (*read, true);
            }
        }
        let unnamed = reads.into_iter().filter(|(_, (_, is_named))| !is_named);
        let unnamed = unnamed.map(|(key, (read, _))| (key, read));
        request.partitions.extend(unnamed);
        true
    }

    pub(super) fn note_session(&mut self, request: &Fetch, response: &FetchResponse) {
        let epoch = request.session_epoch.checked_add(1).unwrap_or(1);
        let goes_on = response.error_code == 0 && response.session_id != 0;
        self.session = goes_on.then_some((response.session_id, epoch));
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ApiKey;

    use super::*;
    use crate::protocol::fetch::BatchId;

    const SESSION: i32 = 7;

    fn key(index: i32) -> PartitionKey {
        ("orders".into(), index)
    }

    fn request(epoch: i32, offsets: &[(i32, i64)]) -> Fetch {
        let partition = |&(index, offset)| {
            let asked = PartitionFetch {
                offset,
                ..PartitionFetch::default()
            };
            (key(index), asked)
        };
        Fetch {
            session_id: if epoch > 0 { SESSION } else { 0 },
            session_epoch: epoch,
            partitions: offsets.iter().map(partition).collect(),
            ..Fetch::default()
        }
    }

    /// The offsets that the broker is asked for, or `None` if the request is refused.
    fn send(
        state: &mut FetchState,
        progress: &KeptProgress,
        mut request: Fetch,
    ) -> Option<Vec<(i32, i64)>> {
        let header = RequestHeader {
            api: ApiKey::Fetch,
            version: 12,
            correlation_id: 1,
            client_id: None,
        };
        state.begin(&header, &request, progress).then_some(())?;
        state.redirect(&mut request);
        state.note_session(&request, &FetchResponse::default().with_session_id(SESSION));
        let sent = request.partitions.iter();
        Some(sent.map(|(key, read)| (key.1, read.offset)).collect())
    }

    /// A session at offset 10 of two partitions, with a gap up to 20 in the first.
    fn with_gap(progress: &KeptProgress) -> FetchState {
        let mut state = FetchState::default();
        send(&mut state, progress, request(0, &[(0, 10), (1, 10)])).unwrap();
        let mut proof = BatchId::default();
        proof.last_offset = 19;
        let gap = Some(Gap {
            end: 20,
            proof,
            skips_damage: false,
        });
        state.redirects.entry(key(0)).or_default().gap = gap;
        progress.set_gap(state.gap_key(&key(0), 10), gap);
        state
    }

    #[test]
    fn a_session_reads_past_a_gap_until_its_consumer_moves() {
        let progress = KeptProgress::default();
        let mut state = with_gap(&progress);
        let mut send = |request| send(&mut state, &progress, request).unwrap();
        assert_eq!(send(request(1, &[])), [(0, 20)]);
        assert_eq!(send(request(2, &[(0, 10), (1, 11)])), [(0, 20), (1, 11)]);
        assert_eq!(send(request(3, &[(0, 5)])), [(0, 5)]);
        assert_eq!(send(request(4, &[(0, 10)])), [(0, 10)]);
    }

    #[test]
    fn a_session_is_put_back_at_its_consumers_offset_when_a_gap_is_dropped() {
        let progress = KeptProgress::default();
        let mut state = with_gap(&progress);
        state.redirects.get_mut(&key(0)).unwrap().gap = None;
        let sent = [1, 2].map(|epoch| send(&mut state, &progress, request(epoch, &[])).unwrap());
        assert_eq!(sent, [vec![(0, 10)], vec![]]);
    }

    #[test]
    fn a_partition_that_its_consumer_has_left_out_is_not_read() {
        let progress = KeptProgress::default();
        let forgetting = Fetch {
            forgotten: vec![key(0)],
            ..request(1, &[(1, 11)])
        };
        for request in [forgetting, request(0, &[(1, 11)])] {
            let sent = send(&mut with_gap(&progress), &progress, request);
            assert_eq!(sent.unwrap(), [(1, 11)]);
        }
    }

    #[test]
    fn another_connection_gets_no_session_and_a_gap_only_with_proof() {
        let progress = KeptProgress::default();
        with_gap(&progress);
        let send = |request| send(&mut FetchState::default(), &progress, request);
        assert_eq!(send(request(1, &[])), None);
        assert_eq!(send(request(0, &[(0, 10)])).unwrap(), [(0, 19)]);
        let committed = Fetch {
            reads_committed: true,
            ..request(0, &[(0, 10)])
        };
        assert_eq!(send(committed).unwrap(), [(0, 10)]);
    }
}
