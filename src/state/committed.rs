//! The state topic's records of some kinds, each once it counts. A transaction that is open holds
//! nothing else up.

use std::collections::HashMap;

use crate::format::state::kind_of;
use crate::kafka::log::PartitionLog;
use crate::kafka::routes::{Brokers, RequestError};
use crate::kafka::{Item, ReadBound};
use crate::wire::StoredRecord;

pub struct CommittedRecords<'a> {
    log: PartitionLog<'a>,
    kinds: &'static [&'static str],
    /// The records whose transaction is still open, by producer.
    pub undecided: HashMap<i64, Vec<StoredRecord>>,
}

impl<'a> CommittedRecords<'a> {
    pub async fn open(
        brokers: &'a Brokers,
        topic: &str,
        bound: &ReadBound,
        kinds: &'static [&'static str],
    ) -> Result<Self, RequestError> {
        let start = brokers.offsets(topic, 0).await?.start;
        Ok(Self {
            log: PartitionLog::new(brokers, topic, 0, start).within(bound.without_content()),
            kinds,
            undecided: HashMap::new(),
        })
    }

    pub async fn end(&self) -> Result<i64, RequestError> {
        self.log.end().await
    }

    /// The records that the next batch makes count, each with whether a transaction committed it.
    pub async fn next(
        &mut self,
        end: i64,
    ) -> Result<Option<Vec<(StoredRecord, bool)>>, RequestError> {
        let Some(batch) = self.log.next(end).await? else {
            self.log.rest();
            return Ok(None);
        };
        let mut records = Vec::new();
        if let Some(marker) = self.log.marker(&batch)? {
            let decided = self.undecided.remove(&marker.producer_id);
            let committed = decided.into_iter().flatten().filter(|_| marker.is_commit);
            records.extend(committed.map(|record| (record, true)));
        }
        for item in self.log.open(&batch)? {
            let Item::Whole(record) = item else { continue };
            let kind = record.content.key.as_deref().map(kind_of);
            if !kind.is_some_and(|kind| self.kinds.contains(&kind)) {
                continue;
            }
            match batch.transaction {
                Some(producer) => self.undecided.entry(producer).or_default().push(record),
                None => records.push((record, false)),
            }
        }
        Ok(Some(records))
    }
}
