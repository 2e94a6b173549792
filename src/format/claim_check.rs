//! The claim-check format: a pointer under a record's key, with its content in object storage.
//!
//! `docs/reference/formats.md` specifies it. Stored pointers must stay readable, so a change here
//! needs a new `VERSION`.

use uuid::Uuid;

use super::content::{Damage, Layout, Namespace, Seal};
use crate::wire::{BATCH_HEADER_BYTES, Draft, Headers, Record};

pub const HEADERS: Namespace = Namespace("headgate.claim.");
const VERSION: u32 = 1;
/// Room for the batch's header, the record's framing, the object's name and the `headgate.claim.*`
/// headers, with the longest name that a topic can have.
const FRAMING_BYTES: usize = BATCH_HEADER_BYTES + 896;

/// A body's name in the store. It is made from the topic being read or written, never taken from a
/// pointer, so that the right to read one topic opens no other topic's bodies.
pub fn object_name(topic: &str, id: Uuid) -> String {
    format!("{topic}/{id}")
}

/// A claim check that is about to be written.
#[derive(Debug)]
pub struct Check {
    pub id: Uuid,
    topic: String,
    /// A pointer's value, since a null one would be a tombstone.
    object: String,
    layout: Layout,
    seal: Seal,
}

impl Check {
    /// `None` if the pointer, with `labels_len` bytes of further headers, would pass `max_bytes`.
    pub fn new(
        record: &Record<'_>,
        topic: &str,
        labels_len: usize,
        max_bytes: usize,
        id: Uuid,
    ) -> Option<Self> {
        let fits = |layout: &Layout| {
            layout
                .repeated_bytes(record)
                .is_some_and(|len| FRAMING_BYTES + labels_len + len <= max_bytes)
        };
        let layout = Layout::KEYED.into_iter().find(fits)?;
        Some(Self {
            id,
            topic: topic.to_owned(),
            object: object_name(topic, id),
            layout,
            seal: Seal::of(layout.content(record)),
        })
    }

    /// What must be durable in the store before the pointer is written.
    pub fn body<'a>(&self, record: &Record<'a>) -> &'a [u8] {
        self.layout.content(record)
    }

    pub fn pointer<'a>(&'a self, record: &Record<'a>, labels: Option<Headers<'_>>) -> Draft<'a> {
        let mut draft = self.layout.stand_in(record, self.object.as_bytes(), labels);
        let headers = &mut draft.headers;
        HEADERS.put(headers, "version", VERSION);
        HEADERS.put(headers, "topic", &self.topic);
        HEADERS.put(headers, "id", self.id);
        HEADERS.put_layout(headers, self.layout);
        HEADERS.put_seal(headers, &self.seal);
        draft
    }
}

/// A pointer that has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub id: Uuid,
    pub length: usize,
}

impl Pointer {
    /// `None` for a record of `topic` that is no pointer.
    pub fn read(headers: Headers<'_>, topic: &str) -> Result<Option<Self>, Damage> {
        if !HEADERS.is_used_in(headers) {
            return Ok(None);
        }
        HEADERS.check_version(headers, VERSION)?;
        if HEADERS.get::<String>(headers, "topic")? != topic {
            return Err(Damage::Foreign);
        }
        Ok(Some(Self {
            id: HEADERS.get(headers, "id")?,
            length: HEADERS.seal(headers)?.length,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Batch, Codec};

    #[test]
    fn a_pointer_fits_its_limit_and_is_honoured_on_its_own_topic_alone() {
        let (topic, id) = ("t".repeat(249), Uuid::from_u128(7));
        let records = Batch::of_values(Codec::None, [&[b'a'; 5000][..]]).inflated();
        let record = records.get(0);
        assert!(Check::new(&record, &topic, 0, FRAMING_BYTES + 2, id).is_none());
        let check = Check::new(&record, &topic, 0, FRAMING_BYTES + 3, id).unwrap();
        let pointer = check.pointer(&record, None);
        assert!(BATCH_HEADER_BYTES + pointer.max_len() <= FRAMING_BYTES + 3);
        assert_eq!(
            Pointer::read(pointer.headers.view(), &topic),
            Ok(Some(Pointer { id, length: 5000 }))
        );
        assert_eq!(
            Pointer::read(pointer.headers.view(), "other"),
            Err(Damage::Foreign)
        );
    }

    #[test]
    fn a_body_that_has_changed_is_refused() {
        let records = Batch::of_values(Codec::None, [&b"body"[..]]).inflated();
        let check = Check::new(&records.get(0), "t", 0, 2000, Uuid::nil()).unwrap();
        let pointer = check.pointer(&records.get(0), None);
        let restore = |body: &'static str| {
            HEADERS.restore(0, pointer.key, pointer.headers.view(), body.into())
        };
        assert_eq!(restore("body").unwrap().value.unwrap(), "body");
        assert_eq!(restore("bodY").err(), Some(Damage::Checksum));
    }
}
