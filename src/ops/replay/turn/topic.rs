//! Asks the brokers what a turn must know before it reads what came after its letters.

use std::collections::{BTreeMap, BTreeSet};

use crate::clock::now_ms;
use crate::format::replayed_copy::Rank;
use crate::kafka::log::{PartitionLog, TopicIdentity};
use crate::kafka::routes::Brokers;
use crate::ops::replay::ReplayError;
use crate::ops::replay::evidence::{History, TopicNow};
use crate::ops::replay::fate::Endings;
use crate::ops::replay::topic_writer::Destination;
use crate::ops::replay::waiting_letter::WaitingLetter;
use crate::wire::Place;

pub async fn find(
    brokers: &Brokers,
    Destination {
        topic, settings, ..
    }: Destination<'_>,
    TopicIdentity { id, partitions }: TopicIdentity,
    entries: &[WaitingLetter],
) -> Result<TopicNow, ReplayError> {
    let mut now = TopicNow {
        now_ms: now_ms(),
        id,
        tombstones_last_ms: settings.tombstones_last_ms(),
        records_last_ms: settings.retention_ms,
        ..TopicNow::default()
    };
    for partition in 0..partitions {
        now.offsets.push(brokers.offsets(topic, partition).await?);
    }
    let letters = || entries.iter().map(|entry| &entry.refusal);

    if letters().any(|letter| now.may_have_lost_other_partitions(letter)) {
        for (partition, offsets) in (0..).zip(&now.offsets).filter(|(_, it)| it.start > 0) {
            let mut log = PartitionLog::new(brokers, topic, partition, offsets.start);
            let mut first = None;
            while first.is_none()
                && let Some(batch) = log.next(offsets.end).await?
            {
                first = log.open(&batch)?.into_iter().next();
            }
            let timestamp = first.map_or(i64::MAX, |it| it.into_record().content.timestamp);
            now.first_timestamps.push((partition, timestamp));
        }
    }

    let mut positions = BTreeMap::<i32, BTreeSet<i64>>::new();
    for letter in letters().filter(|it| !now.can_compare_ids(it) && now.holds_position(it)) {
        positions
            .entry(letter.partition)
            .or_default()
            .insert(letter.position);
    }
    for (partition, positions) in positions {
        let start = now.offsets[partition as usize].start;
        let mut log = PartitionLog::new(brokers, topic, partition, start);
        for &position in positions.range(start + 1..) {
            let (first_offset, offset) = (position - 1, position - 1);
            let before = log
                .get(Place {
                    first_offset,
                    offset,
                })
                .await?;
            let timestamp = before.map(|it| ((partition, position), it.content.timestamp));
            now.timestamps_before.extend(timestamp);
        }
    }
    Ok(now)
}

/// A letter's transaction is ended by its producer's first marker from its position on.
pub async fn find_endings(
    brokers: &Brokers,
    topic: &str,
    entries: &[WaitingLetter],
    now: &TopicNow,
    history: &History,
) -> Result<Endings, ReplayError> {
    let mut sought = BTreeMap::<i32, BTreeSet<(i64, i64)>>::new();
    for entry in entries {
        if let Some((producer, _)) = entry.sought_transaction(now) {
            let partition = sought.entry(entry.letter_partition.partition).or_default();
            partition.insert((producer, entry.refusal.position));
        }
    }
    let mut endings = Endings::new();
    for (partition, mut open) in sought {
        let from = open.iter().map(|(_, position)| *position).min();
        let mut log = PartitionLog::new(brokers, topic, partition, from.unwrap_or_default());
        let end = now.offsets[partition as usize].end;
        let mut own = (history.partitions[partition as usize].own_below(Rank::LAST)).peekable();
        while !open.is_empty() {
            while let Some(own) = own.next_if(|own| own.start <= log.position()) {
                log.skip_to(own.end.max(log.position()));
            }
            let Some(batch) = log.next(end).await? else {
                break;
            };
            if let Some(marker) = log.marker(&batch)? {
                let ended = (marker.producer_id, 0)..=(marker.producer_id, marker.offset);
                for (producer, position) in open.extract_if(ended, |_| true) {
                    endings.insert((partition, producer, position), marker);
                }
            }
        }
    }
    Ok(endings)
}
