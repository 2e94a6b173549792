//! Serves one Fetch request, and gives the consumer whole records in place of chunks and pointers.
//!
//! Nothing of a record is kept between requests. Earlier chunks are hidden as they pass, and are
//! fetched again when their last one comes, so a seek, a rebalance or a restart changes nothing.
//! Whatever cannot be delivered now is cut from the response, and the consumer asks for it again.

mod error;
mod kept;
mod memory;
mod partition;
mod restore;
mod topic_names;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
use tokio::time::{Instant, sleep};

#[allow(unused_imports)]
pub use self::kept::KeptProgress;
use self::memory::FetchMemory;
use super::Proxy;
use super::connection::{Connection, ConnectionError};
use crate::budget::Reserved;
use crate::wire::{Request, RequestHeader, decode_response, fetch};

/// What a connection remembers is forgotten past this many partitions, which costs only work.
const MAX_PARTITIONS: usize = 100_000;
/// A broker answers at once while it has records, so a consumer that is held back would spin.
const HOLD_BACK: Duration = Duration::from_millis(250);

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

#[derive(Clone, Copy, Default)]
struct FetchedPartition {
    /// Where the consumer last asked to start. In a fetch session it says so only on a change.
    offset: i64,
    /// Set while a group may be open, since its last chunk could then be in any batch.
    in_group: bool,
    /// The last offsets that were reported, so that asking again is not.
    waited_at: Option<i64>,
    damaged_at: Option<i64>,
}

#[derive(Default)]
struct FetchedTopic {
    name: Option<Arc<str>>,
    partitions: HashMap<i32, FetchedPartition>,
}

/// What a connection remembers from one Fetch to the next.
#[derive(Default)]
pub struct FetchState {
    /// By name or id, as the consumer gives it.
    topics: HashMap<Box<[u8]>, FetchedTopic>,
    /// Roughly what `topics` holds, counted in partitions.
    size: usize,
    /// Moves on with each response, so that partitions take turns to deliver a huge record.
    turn: usize,
}

impl FetchState {
    fn topic(&mut self, key: &[u8]) -> &mut FetchedTopic {
        if !self.topics.contains_key(key) {
            self.size += key.len() / size_of::<FetchedPartition>() + 4;
            self.topics.insert(key.into(), FetchedTopic::default());
        }
        self.topics
            .get_mut(key)
            .expect("it is there or was just added")
    }

    fn partition(&mut self, key: &[u8], partition: i32) -> &mut FetchedPartition {
        if self.size > MAX_PARTITIONS {
            *self = Self::default();
        }
        self.size += usize::from(!self.topic(key).partitions.contains_key(&partition));
        self.topic(key).partitions.entry(partition).or_default()
    }
}

/// One response being rewritten.
struct ResponseRewriter<'a> {
    connection: &'a mut Connection,
    fetched: &'a mut FetchState,
    proxy: &'a Proxy,
    header: &'a RequestHeader,
    started: Instant,
    /// What the response leaves of the consumer's limit. Only a first restored record may pass it.
    room_bytes: usize,
    restored_bytes: usize,
    memory: FetchMemory<'a>,
    /// The length of the first record to restore, and its memory unless `memory` keeps that.
    first_record_memory: Option<(usize, Reserved)>,
}

pub async fn serve(
    connection: &mut Connection,
    fetched: &mut FetchState,
    mut request: Request,
    request_memory: Reserved,
) -> Result<(), ConnectionError> {
    let proxy = connection.proxy.clone();
    let note =
        |topic: &[u8], partition, offset| fetched.partition(topic, partition).offset = offset;
    let max_bytes =
        request.limit_fetch(proxy.services.budget.responses.capacity_bytes() / 2, note)?;
    let (header, frame, _held) = connection.exchange(request).await?;
    // Records are restored in the same pool.
    drop(request_memory);

    let mut response: FetchResponse = decode_response(&frame, header.version)?;
    let given_up = connection.given_up();
    let mut rewriter = ResponseRewriter {
        connection,
        fetched,
        proxy: &proxy,
        header: &header,
        started: Instant::now(),
        room_bytes: max_bytes.saturating_sub(frame.len()),
        restored_bytes: 0,
        memory: FetchMemory::new(&proxy.services.budget.requests),
        first_record_memory: None,
    };
    let mut records = tokio::select! {
        biased;
        records = rewriter.rewrite(&mut response) => records?,
        error = given_up => return Err(error),
    };
    if records.is_empty() && response.node_endpoints.is_empty() {
        return Ok(rewriter.connection.reply(&[frame]).await?);
    }
    rewriter.connection.readdress(&mut response).await;
    let all = response
        .responses
        .iter()
        .flat_map(|topic| &topic.partitions)
        .enumerate();
    let all: Vec<_> = all
        .map(|(place, partition)| {
            records
                .remove(&place)
                .unwrap_or_else(|| partition.records.iter().cloned().collect())
        })
        .collect();
    if all.iter().flatten().all(Bytes::is_empty) && response.node_endpoints.is_empty() {
        sleep(HOLD_BACK).await;
    }
    Ok(rewriter
        .connection
        .reply(&fetch::encode(&header, response, all)?)
        .await?)
}

impl ResponseRewriter<'_> {
    fn key(&self, topic: &FetchableTopicResponse) -> Bytes {
        match self.header.version {
            ..fetch::TOPIC_ID_VERSION => topic.topic.0.clone().into_bytes(),
            _ => Bytes::copy_from_slice(topic.topic_id.as_bytes()),
        }
    }

    /// Returns the new records of each partition that changes, by its place in the response.
    async fn rewrite(
        &mut self,
        response: &mut FetchResponse,
    ) -> Result<HashMap<usize, Vec<Bytes>>, ConnectionError> {
        let mut changed = HashMap::new();
        if self.proxy.reassemble == Reassemble::Off {
            return Ok(changed);
        }
        self.learn_names(response).await?;
        let keys: Vec<_> = response
            .responses
            .iter()
            .map(|topic| self.key(topic))
            .collect();
        let all = response
            .responses
            .iter_mut()
            .zip(&keys)
            .flat_map(|(topic, key)| {
                topic
                    .partitions
                    .iter_mut()
                    .map(move |partition| (key, partition))
            });
        let mut filled: Vec<_> = all
            .enumerate()
            .filter(|(_, (_, partition))| {
                partition
                    .records
                    .as_ref()
                    .is_some_and(|records| !records.is_empty())
            })
            .collect();
        let fetched = &mut *self.fetched;
        fetched.turn = fetched.turn.wrapping_add(1);
        let first = fetched.turn.checked_rem(filled.len()).unwrap_or(0);
        filled.rotate_left(first);

        for (place, (key, partition)) in filled {
            let mut state = *self.fetched.partition(key, partition.partition_index);
            let records = match self.fetched.topic(key).name.clone() {
                Some(topic) => {
                    self.rewrite_partition(&topic, partition, &mut state)
                        .await?
                }
                // The topic has gone since, or the consumer's right to it.
                None => Some(Vec::new()),
            };
            *self.fetched.partition(key, partition.partition_index) = state;
            changed.extend(records.map(|records| (place, records)));
        }
        Ok(changed)
    }

    /// Finds the names of topics that have records and are known only by id.
    async fn learn_names(&mut self, response: &FetchResponse) -> Result<(), ConnectionError> {
        let mut unnamed = Vec::new();
        for topic in &response.responses {
            let key = self.key(topic);
            let name = &mut self.fetched.topic(&key).name;
            if name.is_none() && self.header.version < fetch::TOPIC_ID_VERSION {
                *name = Some(topic.topic.as_str().into());
            } else if name.is_none()
                && topic.partitions.iter().any(|partition| {
                    partition
                        .records
                        .as_ref()
                        .is_some_and(|records| !records.is_empty())
                })
            {
                unnamed.push(topic.topic_id);
            }
        }
        if !unnamed.is_empty() {
            let (broker, budget) = (&mut self.connection.broker, &self.proxy.services.budget);
            for (id, name) in topic_names::look_up(broker, budget, self.header, unnamed).await? {
                self.fetched.topic(id.as_bytes()).name = name;
            }
        }
        Ok(())
    }
}
