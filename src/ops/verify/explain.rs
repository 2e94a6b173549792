//! Says what could have caused a difference, and gives its values to whoever asks for them.

use std::collections::HashMap;

use serde_json::Value;

use super::error::VerifyError;
use super::layout::Layout;
use super::records::Decoder;
use super::report::{Cause, Difference, Hop, Values};
use super::row::At;
use super::settle::{Reader, Settle};
use super::tally::Found;
use crate::cdc::Content;
use crate::format::state::mark::Outcome;
use crate::kafka::log::PartitionLog;
use crate::ops::dead_letters::DeadLetters;
use crate::ops::dead_letters::reader::{DeadLetterReader, LetterItem};
use crate::wire::StoredRecord;

/// Names each key's last dead letter that waits or was discarded, unless a newer event has come.
pub async fn by_dead_letters(
    dead_letters: &DeadLetters<'_>,
    (topic, layout): (&str, &Layout),
    found: &mut [Found],
) -> Result<(), VerifyError> {
    let of_topic = found.iter_mut().filter(|it| it.hop == Hop::TableToTopic);
    let mut by_key: HashMap<_, _> = of_topic.map(|it| (it.key.hash, it)).collect();
    if by_key.is_empty() {
        return Ok(());
    }
    let services = dead_letters.services;
    let mut letters = DeadLetterReader::open(dead_letters, &services.read_bound).await?;
    let (mut decoder, mut entries) = (Decoder::new(services, topic), Vec::new());
    while let Some(item) = letters.next().await? {
        let LetterItem::Letter(letter, _) = item else {
            continue;
        };
        let cause = match letter.resolution.as_ref().map(|it| it.outcome) {
            _ if letter.topic != topic => continue,
            None => Cause::WaitingLetter {
                letter: letter.id.to_string(),
                rule: letter.rule,
                change: letter.change,
            },
            Some(Outcome::Discarded) => Cause::DiscardedLetter {
                letter: letter.id.to_string(),
            },
            Some(_) => continue,
        };
        let (partition, position) = (letter.letter_partition.partition, letter.position);
        let record = StoredRecord::at(partition, position, letter.content);
        let event = decoder.event(record, letter.damage.is_some()).await?;
        let _ = layout.entries(event, &mut entries);
        for entry in entries.drain(..) {
            let is_newer = |at: At| at.partition == partition && at.place.offset >= position;
            if let Some(found) = by_key.get_mut(&entry.key.hash)
                && (layout.key.is_empty() || !found.at.is_some_and(is_newer))
            {
                found.cause = Some(cause.clone());
            }
        }
    }
    Ok(())
}

/// Of the columns that differ, or of the whole row if it is missing or extra.
pub async fn add_values(
    dead_letters: &DeadLetters<'_>,
    settle: &mut Settle<'_>,
    listed: &[Found],
    differences: &mut [Difference],
) -> Result<(), VerifyError> {
    let in_table = values(&mut settle.source, listed).await?;
    let in_replica = match &mut settle.replica {
        Some(replica) => values(replica, listed).await?,
        None => HashMap::new(),
    };
    let mut decoder = Decoder::new(settle.services, settle.topic);
    for (found, difference) in listed.iter().zip(differences) {
        let mut record = None;
        if let Some(at) = found.at {
            let mut log = PartitionLog::new(&dead_letters.brokers, settle.topic, at.partition, 0);
            record = log.get(at.place).await?;
        }
        let mut in_topic = None;
        if let Some(record) = record
            && let Content::Row(event) = decoder.event(record, false).await?.content
            && let Some(row) = event.after
        {
            let values = settle.layout.table(found.table).values(row);
            let values = values.map(|(column, value)| (column.name.clone(), value.to_json()));
            in_topic = Some(Value::Object(values.collect()));
        }
        let narrowed = |row: Option<&Value>| {
            let mut row = row.cloned().unwrap_or_default();
            if let Some(row) = row.as_object_mut().filter(|_| !found.columns.is_empty()) {
                row.retain(|name, _| found.columns.contains(name));
            }
            row
        };
        difference.values = Some(Values {
            table: narrowed(in_table.get(&found.key.hash)),
            topic: narrowed(in_topic.as_ref()),
            replica: narrowed(in_replica.get(&found.key.hash)),
        });
    }
    Ok(())
}

async fn values(
    reader: &mut Reader,
    listed: &[Found],
) -> Result<HashMap<u128, Value>, VerifyError> {
    let keys: HashMap<_, _> = listed.iter().map(|it| (it.key.hash, &it.key)).collect();
    let mut values = HashMap::new();
    for select in &reader.selects {
        let from = (&mut reader.session, &mut reader.limit);
        let read = select.read_keys(from, keys.values().copied(), |entry, row| {
            if keys.contains_key(&entry.key.hash) {
                values.insert(entry.key.hash, select.values(row)?);
            }
            Ok(())
        });
        read.await?;
    }
    Ok(values)
}
