//! A topic's committed records, whole and decoded.
//!
//! The serialised form of a line is released: fields may be added, and nothing else may change.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};

use crate::format::content::Damage;
use crate::gate::Side;
use crate::kafka::{ClusterError, Item, Reading, Start, TopicReader};
use crate::services::{JudgeError, LiveJudge, RestoreError, Services};
use crate::wire::{OwnedRecord, StoredRecord};

#[derive(Debug, thiserror::Error)]
pub enum TailError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Judge(#[from] JudgeError),
    #[error(transparent)]
    Restore(#[from] RestoreError),
    #[error("there is no topic `{0}`")]
    NoTopic(String),
    #[error("topic `{0}` has no such partition")]
    NoPartition(String),
    #[error("skipped partition {partition}, offset {offset}: {damage}")]
    Skipped {
        partition: i32,
        offset: i64,
        damage: Damage,
    },
}

#[derive(Serialize)]
pub struct Line<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Value,
    value: Value,
    /// With decimals, dates and times as people write them, where a schema says which those are.
    readable_key: Option<Value>,
    readable_value: Option<Value>,
    headers: Vec<(String, Option<Value>)>,
}

pub struct Tail<'a> {
    services: &'a Services,
    topic: &'a str,
    reader: TopicReader,
    judge: LiveJudge<'a>,
    follows: bool,
}

impl<'a> Tail<'a> {
    /// Reads one partition, or else all.
    pub async fn open(
        services: &'a Services,
        topic: &'a str,
        partition: Option<i32>,
        start: Start,
        follows: bool,
    ) -> Result<Self, TailError> {
        let count = services.cluster.partitions(topic).await?;
        let all = 0..count.ok_or_else(|| TailError::NoTopic(topic.to_owned()))?;
        let partitions: Vec<_> = all
            .filter(|it| partition.is_none_or(|wanted| wanted == *it))
            .collect();
        if partitions.is_empty() {
            return Err(TailError::NoPartition(topic.to_owned()));
        }
        let reading = Reading {
            topic,
            partitions,
            start,
            uncommitted: false,
            follows,
            bound: services.read_bound.clone(),
        };
        let reader = TopicReader::open(&services.cluster, reading).await?;
        Ok(Self {
            services,
            topic,
            reader,
            judge: services.judge(),
            follows,
        })
    }

    /// `None` at the end, unless it follows. After `Skipped` or `Cluster` it can go on.
    pub async fn next(&mut self) -> Result<Option<Line<'a>>, TailError> {
        loop {
            match self.reader.next().await? {
                None if !self.follows => return Ok(None),
                None | Some(Item::Part(_)) => {}
                Some(Item::Damaged(chunk, damage)) => return Err(skipped(&chunk, damage)),
                Some(Item::Whole(record)) => return self.line(record).await.map(Some),
            }
        }
    }

    async fn line(&mut self, record: StoredRecord) -> Result<Line<'a>, TailError> {
        let restored = self
            .services
            .restore_claim_check(self.topic, &record.content);
        let restored = restored.await?.map_err(|damage| skipped(&record, damage))?;
        let content = restored.unwrap_or(record.content);
        let headers = content.headers.view().iter();
        let headers = headers.map(|(name, value)| {
            (
                String::from_utf8_lossy(name).into_owned(),
                value.map(undecoded),
            )
        });
        Ok(Line {
            topic: self.topic,
            partition: record.partition,
            offset: record.place.offset,
            timestamp: content.timestamp,
            headers: headers.collect(),
            key: self
                .decode(&content, Side::Key, content.key.as_deref())
                .await?,
            value: self
                .decode(&content, Side::Value, content.value.as_deref())
                .await?,
            readable_key: self.judge.readable(self.topic, &content, Side::Key).await?,
            readable_value: self
                .judge
                .readable(self.topic, &content, Side::Value)
                .await?,
        })
    }

    async fn decode(
        &mut self,
        record: &OwnedRecord,
        side: Side,
        bytes: Option<&[u8]>,
    ) -> Result<Value, JudgeError> {
        let decoded = self.judge.decode(self.topic, record, side).await?;
        Ok(decoded.unwrap_or_else(|| undecoded(bytes.unwrap_or_default())))
    }
}

fn skipped(record: &StoredRecord, damage: Damage) -> TailError {
    TailError::Skipped {
        partition: record.partition,
        offset: record.place.offset,
        damage,
    }
}

fn undecoded(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(
        |_| json!({ "base64": BASE64_STANDARD.encode(bytes) }),
        Value::from,
    )
}
