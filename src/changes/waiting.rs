//! Counts the dead letters that wait on pending changes, in one pass over their topic.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::time::Duration;

use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::Headers;
use tokio::time::timeout;

use super::ChangeError;
use crate::broker::{Cluster, ClusterError, OwnTopic, read_from_start};

/// Past this many events, one that a retry dead-lettered twice is counted twice.
const MAX_REMEMBERED: usize = 900_000;
const PATIENCE: Duration = Duration::from_secs(30);

/// How many events were refused under each of these changes.
pub async fn waiting_events(
    cluster: &Cluster,
    dead_letter_topic: &str,
    changes: &[&str],
) -> Result<Vec<u64>, ChangeError> {
    Ok(count(cluster, dead_letter_topic, changes).await?)
}

async fn count(cluster: &Cluster, topic: &str, changes: &[&str]) -> Result<Vec<u64>, ClusterError> {
    let layout = cluster.inspect(topic, OwnTopic::DeadLetters).await?;
    let mut unread: HashSet<_> = (0..layout.partitions as i32).collect();
    let partitions = unread.iter().map(|partition| (topic, *partition));
    let mut config = cluster.client_config();
    config.set("fetch.wait.max.ms", "20");
    let reader = read_from_start(config, partitions)?;
    let places: HashMap<_, _> = changes.iter().map(|id| id.as_bytes()).zip(0..).collect();
    let (mut counts, mut seen) = (vec![0; changes.len()], HashSet::new());
    while !unread.is_empty() {
        let stalled = KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut);
        let letter = match timeout(PATIENCE, reader.recv())
            .await
            .unwrap_or(Err(stalled))
        {
            Err(KafkaError::PartitionEOF(partition)) => {
                unread.remove(&partition);
                continue;
            }
            letter => letter?,
        };
        let header = |name| {
            let headers = letter.headers()?.iter();
            headers.filter(|it| it.key == name).last()?.value
        };
        // Of a chunked letter only the last chunk counts, which also says that it is whole.
        let is_whole =
            header("headgate.chunk.index").is_none() || header("headgate.chunk.checksum").is_some();
        if let Some(&place) = header("headgate.change").and_then(|id| places.get(id))
            && is_whole
        {
            let id = places.hasher().hash_one((place, header("headgate.id")));
            let is_new = match seen.len() < MAX_REMEMBERED {
                true => seen.insert(id),
                false => !seen.contains(&id),
            };
            counts[place] += u64::from(is_new);
        }
    }
    Ok(counts)
}
