//! Serves one Fetch request, and gives the consumer whole records in place of chunks and pointers.
//!
//! Nothing of a record is kept between requests. Earlier chunks are hidden as they pass, and are
//! fetched again when their last one comes, so a seek, a rebalance or a restart changes nothing.
//! Whatever cannot be delivered now is cut from the response, and the consumer asks for it again.

mod partition;
mod restore;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FetchResponse, MetadataRequest};
use tokio::time::{Instant, sleep};

use super::Proxy;
use super::connection::{Connection, Ending};
use crate::budget::Reserved;
use crate::wire::{Request, RequestHeader, decode_response, fetch};

/// What a connection remembers is forgotten past this many partitions, which costs only work.
const MAX_CURSORS: usize = 100_000;
/// The first Metadata version that finds a topic by its id.
const METADATA_VERSION: i16 = 12;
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
struct Cursor {
    /// Where the consumer last asked to start. In a fetch session it says so only on a change.
    offset: i64,
    /// Set while a group may be open, since its last chunk could then be in any batch.
    in_group: bool,
    /// The last offsets that were reported, so that asking again is not.
    waited_at: Option<i64>,
    damaged_at: Option<i64>,
}

#[derive(Default)]
struct Topic {
    name: Option<Arc<str>>,
    cursors: HashMap<i32, Cursor>,
}

/// What a connection remembers from one Fetch to the next.
#[derive(Default)]
pub struct History {
    /// By name or id, as the consumer gives it.
    topics: HashMap<Box<[u8]>, Topic>,
    cursors: usize,
    /// Moves on with each response, so that partitions take turns to deliver a huge record.
    turn: usize,
}

impl History {
    fn topic(&mut self, key: &[u8]) -> &mut Topic {
        if !self.topics.contains_key(key) {
            self.cursors += key.len() / size_of::<Cursor>() + 4;
            self.topics.insert(key.into(), Topic::default());
        }
        self.topics
            .get_mut(key)
            .expect("it is there or was just added")
    }

    fn cursor(&mut self, key: &[u8], partition: i32) -> &mut Cursor {
        if self.cursors > MAX_CURSORS {
            *self = Self::default();
        }
        self.cursors += usize::from(!self.topic(key).cursors.contains_key(&partition));
        self.topic(key).cursors.entry(partition).or_default()
    }
}

/// One response being rewritten.
struct Delivery<'a> {
    connection: &'a mut Connection,
    proxy: Arc<Proxy>,
    header: &'a RequestHeader,
    started: Instant,
    /// What the response leaves of the consumer's limit. Only a first restored record may pass it.
    room_bytes: usize,
    restored_bytes: usize,
    held: Vec<Reserved>,
}

pub async fn serve(connection: &mut Connection, mut request: Request) -> Result<(), Ending> {
    let proxy = connection.proxy.clone();
    let history = &mut connection.fetched;
    let note = |topic: &[u8], partition, offset| history.cursor(topic, partition).offset = offset;
    let max_bytes =
        request.limit_fetch(proxy.services.budget.responses.capacity_bytes() / 2, note)?;
    let (header, frame, _held) = connection.exchange(request).await?;

    let mut response: FetchResponse = decode_response(&frame, header.version)?;
    let given_up = connection.given_up();
    let mut delivery = Delivery {
        connection,
        proxy,
        header: &header,
        started: Instant::now(),
        room_bytes: max_bytes.saturating_sub(frame.len()),
        restored_bytes: 0,
        held: Vec::new(),
    };
    let mut records = tokio::select! {
        biased;
        records = delivery.rewrite(&mut response) => records?,
        ending = given_up => return Err(ending),
    };
    if records.is_empty() && response.node_endpoints.is_empty() {
        return Ok(delivery.connection.reply(&[frame]).await?);
    }
    delivery.connection.readdress(&mut response).await;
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
    Ok(delivery
        .connection
        .reply(&fetch::encode(&header, response, all)?)
        .await?)
}

impl Delivery<'_> {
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
    ) -> Result<HashMap<usize, Vec<Bytes>>, Ending> {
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
        let history = &mut self.connection.fetched;
        history.turn = history.turn.wrapping_add(1);
        let first = history.turn.checked_rem(filled.len()).unwrap_or(0);
        filled.rotate_left(first);

        for (place, (key, partition)) in filled {
            let mut cursor = *self
                .connection
                .fetched
                .cursor(key, partition.partition_index);
            let records = match self.connection.fetched.topic(key).name.clone() {
                Some(topic) => {
                    self.rewrite_partition(&topic, partition, &mut cursor)
                        .await?
                }
                // The topic has gone since, or the consumer's right to it.
                None => Some(Vec::new()),
            };
            *self
                .connection
                .fetched
                .cursor(key, partition.partition_index) = cursor;
            changed.extend(records.map(|records| (place, records)));
        }
        Ok(changed)
    }

    /// Finds the names of topics that have records and are known only by id.
    async fn learn_names(&mut self, response: &FetchResponse) -> Result<(), Ending> {
        let mut unnamed = Vec::new();
        for topic in &response.responses {
            let key = self.key(topic);
            let name = &mut self.connection.fetched.topic(&key).name;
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
                unnamed.push(
                    MetadataRequestTopic::default()
                        .with_topic_id(topic.topic_id)
                        .with_name(None),
                );
            }
        }
        if !unnamed.is_empty() {
            let request = MetadataRequest::default()
                .with_topics(Some(unnamed))
                .with_allow_auto_topic_creation(false);
            for topic in self
                .connection
                .link
                .call(self.header, METADATA_VERSION, |_| request)
                .await?
                .topics
            {
                let name = topic.name.filter(|name| !name.is_empty());
                self.connection
                    .fetched
                    .topic(topic.topic_id.as_bytes())
                    .name = name.map(|name| name.as_str().into());
            }
        }
        Ok(())
    }
}
