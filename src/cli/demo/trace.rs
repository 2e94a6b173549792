//! Reads the broker's topics back, and says what became of each of the demo's events.

use bytesize::ByteSize;

use super::events::{Event, Fate};
use crate::format::dead_letter::Letter;
use crate::gate::ADAPTED_HEADER;
use crate::kafka::{Cluster, Item, Reading, TopicReader};
use crate::schema::json;
use crate::wire::StoredRecord;

/// A record in one of the broker's topics.
pub struct Found {
    topic: String,
    pub stored: StoredRecord,
    chunks: usize,
}

pub async fn read_back(cluster: &Cluster, topics: &[&str]) -> anyhow::Result<Vec<Found>> {
    let mut found = Vec::new();
    for topic in topics {
        let reading = Reading {
            topic,
            partitions: vec![0],
            ..Reading::default()
        };
        let (mut reader, mut earlier_chunks) = (TopicReader::open(cluster, reading).await?, 0);
        while let Some(item) = reader.next().await? {
            match item {
                Item::Whole(stored) => found.push(Found {
                    topic: (*topic).to_owned(),
                    stored,
                    chunks: std::mem::take(&mut earlier_chunks) + 1,
                }),
                Item::Part(_) => earlier_chunks += 1,
                Item::Damaged(_, damage) => {
                    anyhow::bail!("a record of {topic} is damaged: {damage}")
                }
            }
        }
    }
    Ok(found)
}

/// Prints what became of an event, and returns whether that was expected.
pub fn narrate(event: &Event, stored: &[Found], dead_letter_topic: &str) -> bool {
    if let Some(ddl) = event.after_ddl {
        println!("\n{ddl}");
    }
    let (fate, account) = trace(event, stored, dead_letter_topic);
    let size = ByteSize(event.value.len() as u64);
    println!("\n{}, {size}\n    {account}", event.description);
    fate == Some(event.expected)
}

/// Says what consumers get, if the stored record is this event rewritten.
fn as_adapted(event: &Event, found: &Found) -> Option<String> {
    let Found { topic, stored, .. } = found;
    let change = stored.content.headers.view().last(ADAPTED_HEADER)?;
    let row = |value| json::find(value, &["payload", "after"]).map(String::from_utf8_lossy);
    let (sent, written) = (row(&event.value)?, row(stored.content.value.as_deref()?)?);
    (stored.content.key.as_deref() == Some(&event.key)).then(|| {
        format!(
            "adapted to {topic}, offset {}: its policy knows of the rename, so\n    \
             {sent} reaches consumers as {written}\n    \
             until someone approves change {}",
            stored.place.offset,
            String::from_utf8_lossy(change)
        )
    })
}

/// Finds an event among the stored records, and says where it is and why.
fn trace(event: &Event, stored: &[Found], dead_letter_topic: &str) -> (Option<Fate>, String) {
    if let Some(account) = stored.iter().find_map(|it| as_adapted(event, it)) {
        return (Some(Fate::Adapted), account);
    }
    let is_event = |it: &&Found| {
        let content = &it.stored.content;
        content.key.as_deref() == Some(&event.key) && content.value.as_deref() == Some(&event.value)
    };
    let found: Vec<_> = stored.iter().filter(is_event).collect();
    let [
        Found {
            topic,
            stored,
            chunks,
        },
    ] = found[..]
    else {
        return (None, "NOT FOUND WHOLE in any topic".to_owned());
    };
    let offset = stored.place.first_offset;
    if topic == dead_letter_topic {
        let Some(Letter { rule, reason, .. }) = Letter::read(stored.clone(), None) else {
            return (None, format!("in {topic}, but NO DEAD LETTER"));
        };
        (
            Some(Fate::DeadLettered),
            format!("dead-lettered to {topic} as {rule}:\n    {reason}"),
        )
    } else if *chunks > 1 {
        let end = stored.place.offset;
        let account = format!(
            "too large for the broker: {chunks} chunks in {topic}, offsets {offset} to {end}, which join to the original"
        );
        (Some(Fate::Chunked), account)
    } else {
        let why = if event.after_ddl.is_some() {
            "the change is additive"
        } else {
            "it fits its schema"
        };
        (
            Some(Fate::Forwarded),
            format!("forwarded to {topic}, offset {offset}: {why}"),
        )
    }
}
