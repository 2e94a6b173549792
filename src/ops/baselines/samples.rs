//! The newest schema of each source table on a topic, as the gate finds them in its last records.
//!
//! Each record is judged as if it were the topic's first, and the gate then asks for the baselines
//! that it would make. A topic's past has changes that no policy allows, so only the newest count.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use super::error::SeedError;
use super::trial::{Stop, Trial};
use crate::cdc::{Origin, SourceInfo};
use crate::format::content::Damage;
use crate::format::state::Kind;
use crate::format::state::baselines::{Baseline, FirstEvent, Move};
use crate::gate::{Side, source_order};
use crate::kafka::{ClusterError, Item, Reading, Start, TopicReader};
use crate::policy::Policy;
use crate::schema::{Fingerprint, Format};
use crate::services::{Finding, Judge, Services};
use crate::wire::{OwnedRecord, StoredRecord};

/// A partition whose last records show no row is read from this many times as far back.
const WIDENING: i64 = 16;
const MAX_RECORDS_BACK: i64 = 1_000_000;
/// As many as a topic's baselines remember.
const MAX_SAMPLES: usize = 8192;
const MAX_PLAIN_ROWS: usize = 64;

/// One side's schema, and the event that had it.
pub struct Sample {
    pub first: Move,
    pub event: FirstEvent,
    /// The record's timestamp and offset.
    stored: (i64, i64),
}

impl Sample {
    pub fn new(first: Move, event: &FirstEvent, stored: (i64, i64)) -> Self {
        let event = FirstEvent {
            source: event.source.clone(),
            ..*event
        };
        Self {
            first,
            event,
            stored,
        }
    }

    pub fn table(&self) -> Option<Origin> {
        self.event.source.as_ref().map(SourceInfo::origin)
    }

    /// One with no source, such as a tombstone, comes before any that has one.
    fn order(&self, other: &Self) -> Ordering {
        let [ours, theirs] = [self, other].map(|it| it.event.source.as_ref());
        let by_source = match ours.zip(theirs) {
            Some((ours, theirs)) => source_order(&ours.source(), &theirs.source()),
            None => Some(ours.is_some().cmp(&theirs.is_some())),
        };
        (by_source.unwrap_or(Ordering::Equal)).then(self.stored.cmp(&other.stored))
    }
}

#[derive(Default)]
pub struct Samples {
    /// By side, record type and table.
    newest: HashMap<(Side, String, Option<Origin>), Sample>,
    /// Rows in plain JSON that differ in their columns' kinds, which nulls hide in any one row.
    pub plain_rows: HashMap<Fingerprint, OwnedRecord>,
    pub has_records: bool,
    /// Why the last record that gave nothing did not.
    pub obstacle: Option<String>,
}

impl Samples {
    pub fn add(&mut self, sample: Sample) {
        let first = &sample.first;
        let key = (first.side, first.record_type.clone(), sample.table());
        let is_newest = match self.newest.get(&key) {
            Some(known) => sample.order(known).is_gt(),
            None => self.newest.len() < MAX_SAMPLES,
        };
        if is_newest {
            self.newest.insert(key, sample);
        }
    }

    /// The newest of each baseline's samples comes before its others.
    pub fn take_newest_first(&mut self) -> Vec<Sample> {
        let mut groups = HashMap::<_, Vec<Sample>>::new();
        for ((side, record_type, _), sample) in self.newest.drain() {
            let group = groups.entry((side, record_type)).or_default();
            group.push(sample);
            let last = group.len() - 1;
            if group[last].order(&group[0]).is_gt() {
                group.swap(0, last);
            }
        }
        groups.into_values().flatten().collect()
    }

    /// Reads the last `records` offsets of each partition, and more of one that shows no row there.
    pub async fn read(
        services: &Services,
        topic: &str,
        policy: &Policy,
        mut records: i64,
    ) -> Result<Self, SeedError> {
        let (cluster, mut judge) = (&services.cluster, Trial::judge(services));
        let mut partitions = Vec::from_iter(0..cluster.partitions(topic).await?.unwrap_or(0));
        let mut samples = Self::default();
        while !partitions.is_empty() {
            let reading = Reading {
                topic,
                partitions: partitions.clone(),
                start: Start::Last(records),
                ..Reading::default()
            };
            let (mut reader, mut have_rows) =
                (TopicReader::open(cluster, reading).await?, HashSet::new());
            while let Some(item) = reader.next().await? {
                samples.has_records = true;
                let Some(record) = samples.whole(services, topic, item).await? else {
                    continue;
                };
                if samples.judge(&mut judge, topic, policy, &record).await? {
                    have_rows.insert(record.partition);
                }
            }
            partitions.retain(|it| !have_rows.contains(it) && records < MAX_RECORDS_BACK);
            for partition in std::mem::take(&mut partitions) {
                let held = cluster.offsets(topic, partition).await;
                let held = held.map_err(ClusterError::from)?;
                partitions.extend((held.end - held.start > records).then_some(partition));
            }
            records = (records * WIDENING).min(MAX_RECORDS_BACK);
        }
        Ok(samples)
    }

    async fn whole(
        &mut self,
        services: &Services,
        topic: &str,
        item: Item,
    ) -> Result<Option<StoredRecord>, SeedError> {
        let damage = match item {
            Item::Part(_) | Item::Damaged(_, Damage::Missing) => return Ok(None),
            Item::Damaged(_, damage) => damage,
            // With no store this fails, since an older record must not stand in for the newest.
            Item::Whole(it) => match services.restore_claim_check(topic, &it.content).await? {
                Ok(None) => return Ok(Some(it)),
                Ok(Some(content)) => return Ok(Some(StoredRecord { content, ..it })),
                Err(damage) => damage,
            },
        };
        self.obstacle = Some(format!("a large record cannot be restored, since {damage}"));
        Ok(None)
    }

    /// Returns whether the record has shown a value's schema.
    async fn judge(
        &mut self,
        judge: &mut Judge<'_, Trial<'_>>,
        topic: &str,
        policy: &Policy,
        record: &StoredRecord,
    ) -> Result<bool, SeedError> {
        let content = &record.content;
        let Baseline { event, moves, .. } = match judge.judge_one(topic, policy, content).await {
            Err(Stop::Wants(wanted)) if wanted.kind == Baseline::KIND => {
                Baseline::decode(&wanted.value)?
            }
            Err(Stop::Failed(error)) => return Err(error.into()),
            Ok(Some(Finding::Refused(violation))) => {
                self.obstacle = Some(violation.reason.clone());
                return Ok(false);
            }
            Ok(_) | Err(Stop::Wants(_)) => return Ok(false),
        };
        let value = moves.iter().find(|it| it.side == Side::Value);
        if let Some(plain) = value.filter(|it| it.schema.format == Format::PlainJson)
            && self.plain_rows.len() < MAX_PLAIN_ROWS
        {
            let row = self.plain_rows.entry(plain.schema.fingerprint());
            row.or_insert_with(|| record.detached());
        }
        let has_value = value.is_some();
        for first in moves {
            let stored = (content.timestamp, record.place.offset);
            self.add(Sample::new(first, &event, stored));
        }
        Ok(has_value)
    }
}
