//! What headgate keeps in Kafka: chunks, pointers, dead letters and the headers of its copies.

use bytes::Bytes;
use uuid::Uuid;

use super::split;
use crate::format::chunk::{self, Assembly, Label};
use crate::format::dead_letter::moved::Moved;
use crate::format::dead_letter::{Letter, Sender, serial};
use crate::format::export::{ExportFile, Rows, export_line};
use crate::format::replayed_copy::Rank;
use crate::format::{claim_check, repair, reserved};
use crate::gate::{Rule, Violation};
use crate::kafka::{Item, Joiner, ReadBound};
use crate::protocol::fetch::RecordRole;
use crate::wire::produce::TopicPartition;
use crate::wire::{BATCH_HEADER_BYTES, Draft, HeaderList, OwnedRecord, Record, StoredRecord};

/// Longer content is what the memory budget would hold back.
const MAX_CONTENT_BYTES: usize = 1 << 20;

fn whole(draft: Draft<'_>) -> StoredRecord {
    StoredRecord::at(0, 0, draft.into())
}

/// A record's value, then a `name=value` line for each header.
fn read_lines(part: &[u8]) -> StoredRecord {
    let mut lines = part.split(|byte| *byte == b'\n');
    let (value, mut headers) = (lines.next(), HeaderList::default());
    for line in lines {
        let mut halves = line.splitn(2, |byte| *byte == b'=');
        headers.push(halves.next().unwrap_or_default(), halves.next());
    }
    whole(Draft {
        timestamp: 0,
        key: Some(b"key"),
        value,
        headers,
    })
}

/// Stored records with any headers. Where the reader that walks forward and the one that walks
/// back both put a record together, it is the same.
pub fn headers(input: &[u8]) -> bool {
    let records: Vec<_> = split(input).into_iter().map(read_lines).take(32).collect();
    let (mut joiner, mut is_any_whole) = (Joiner::new(&ReadBound::default()), false);
    for (at, record) in records.iter().enumerate() {
        let (key, headers) = (record.content.key.as_deref(), record.content.headers.view());
        let value = record.content.value.clone().unwrap_or_default();
        let forward = joiner.push(record.clone());
        check_labels(&record.content);
        if let Some(letter) = Letter::read(record.clone(), None) {
            let _ = ExportFile::read(export_line(&letter, &Rows::default()).as_bytes());
            is_any_whole = true;
        }
        let restored = match RecordRole::of(headers, "orders") {
            Ok(RecordRole::Pointer(_)) => claim_check::HEADERS.restore(0, key, headers, value).ok(),
            Ok(RecordRole::LastChunk(label)) => walk_back(&records[..at], label, record)
                .and_then(|content| chunk::HEADERS.restore(0, key, headers, content).ok())
                .inspect(|back| {
                    if let Item::Whole(StoredRecord {
                        content: forward, ..
                    }) = &forward
                    {
                        assert_eq!((&back.key, &back.value), (&forward.key, &forward.value));
                    }
                }),
            _ => None,
        };
        is_any_whole |= restored.is_some();
    }
    is_any_whole
}

/// What is read of a move or a rank is the same once it has been written again.
fn check_labels(record: &OwnedRecord) {
    let headers = record.headers.view();
    if let Some(moved) = Moved::read(headers) {
        let original = moved.original(record.clone());
        assert_eq!(Moved::read(original.headers.view()), None);
        assert_eq!(
            Moved::read(moved.copy(original, 0).headers.view()),
            Some(moved)
        );
    }
    if let Ok(rank) = Rank::read(i64::MAX, headers) {
        assert_eq!(Rank::read(i64::MAX, rank.labels().view()), Ok(rank));
    }
    assert!(serial::stated(headers).is_none_or(|it| it >= 0));
    let (clients, own) = reserved::unescape(headers);
    assert_eq!(clients.view().count() + own.view().count(), headers.count());
    let (_, own) = reserved::unescape(repair::headers(headers, false).view());
    assert_eq!(own.view().count(), 1, "a repair has only its version");
}

fn walk_back(earlier: &[StoredRecord], label: Label, last: &StoredRecord) -> Option<Bytes> {
    let length = chunk::HEADERS
        .seal(last.content.headers.view())
        .ok()?
        .length;
    let length = Some(length).filter(|it| *it <= MAX_CONTENT_BYTES)?;
    let mut assembly =
        Assembly::new(label, last.content.value.as_deref()?, vec![0; length]).ok()?;
    for record in earlier.iter().rev() {
        if let Ok(Some(label)) = Label::read(record.content.headers.view()) {
            assembly.offer(&label, record.content.value.as_deref()?);
        }
    }
    (assembly.outstanding() == 0).then(|| assembly.into_content())
}

/// The dead letter of a record, in batches of at most `max_bytes`.
pub fn letter_of<'a>(record: Record<'a>, max_bytes: usize) -> Vec<Draft<'a>> {
    let origin = TopicPartition {
        topic: "orders".into(),
        partition: 2,
    };
    let violation = Violation {
        rule: Rule::Malformed,
        path: "after.id".into(),
        reason: "why".into(),
        change: Some("c1".into()),
    };
    let mut sender = Sender::new(&origin, "default", None);
    let letter = sender.letter(record, &violation, 41, max_bytes, Uuid::nil);
    letter.unwrap().into_drafts().collect()
}

/// A client's record, as Kafka encodes it. It comes back from the dead letters, and from their
/// export, as it went in.
pub fn dead_letter(body: &[u8]) -> bool {
    let Ok(record) = Record::from_body(1000, body) else {
        return false;
    };
    let (mut joiner, mut joined) = (Joiner::new(&ReadBound::default()), Vec::new());
    for draft in letter_of(record, 1400) {
        assert!(BATCH_HEADER_BYTES + draft.max_len() <= 1400);
        match joiner.push(whole(draft)) {
            Item::Whole(letter) => joined.push(letter),
            Item::Part(_) => {}
            Item::Damaged(_, damage) => panic!("{damage}"),
        }
    }
    let [letter] = <[StoredRecord; 1]>::try_from(joined).unwrap();
    // Under a JSON Schema, a row is the payload as it is written, whatever that is.
    let [key, value] = [record.key, record.value].map(|it| it.map(<[u8]>::to_vec));
    let line = export_line(&Letter::read(letter, None).unwrap(), &Rows { key, value });
    let file = ExportFile::read(line.as_bytes()).unwrap();
    let [back] = <[_; 1]>::try_from(file.records).unwrap();
    assert!(back.edits.is_empty(), "nobody has edited {line}");
    let back = back.content;
    let sent = reserved::escape(&record);
    assert_eq!((back.timestamp, back.key.as_deref()), (1000, sent.key));
    assert_eq!(back.value.as_deref(), sent.value);
    // The export spells a header's name as text.
    let [back, sent] = [&back.headers, &sent.headers].map(|headers| {
        let headers = headers.view().iter();
        headers
            .map(|(name, value)| (super::text(name), value))
            .collect::<Vec<_>>()
    });
    assert_eq!(back, sent);
    true
}
