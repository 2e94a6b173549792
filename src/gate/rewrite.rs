//! An adapted record: its value under the written schema, and the headers that say so.
//!
//! A rewrite depends on nothing but itself and the record. A batch's plan keeps it, so that a retry
//! writes the same bytes whatever has been approved since.

use std::fmt;
use std::sync::Arc;

use super::framing::{self, Frame, PAYLOAD_LEAD_IN, SCHEMA_LEAD_IN};
use super::{Event, Side};
use crate::policy::Framing;
use crate::schema::{Adaptation, Fault, Format, Length, Output};
use crate::wire::{HeaderList, Headers, OwnedRecord};

/// Holds the id of the pending change under which a record was adapted.
pub const ADAPTED_HEADER: &str = "headgate.adapted";

/// How the records of one pending change are written.
pub struct Rewrite {
    pub change: Arc<str>,
    pub(super) adaptation: Arc<Adaptation>,
    /// The written schema's, in a format that has a registry.
    id: Option<u32>,
    framing: Framing,
    labels: HeaderList,
}

impl Rewrite {
    pub(super) fn new(
        change: &str,
        adaptation: Arc<Adaptation>,
        id: Option<u32>,
        framing: Framing,
    ) -> Self {
        let mut labels = HeaderList::default();
        labels.push_text(ADAPTED_HEADER, change);
        Self {
            change: change.into(),
            adaptation,
            id,
            framing,
            labels,
        }
    }

    pub fn weight_bytes(&self) -> usize {
        self.adaptation.weight_bytes()
    }
}

/// A record that is known to fit the written schema.
#[derive(Clone)]
pub struct Adapted {
    pub rewrite: Arc<Rewrite>,
    /// Where its value has the payload. No record is longer than these can say.
    start: u32,
    end: u32,
    value_len: u32,
    has_blanks: bool,
    is_id_in_header: bool,
}

impl Adapted {
    /// Tries the rewrite on an event, of whose value `payload` is a part.
    pub(super) fn of(
        rewrite: &Arc<Rewrite>,
        event: &Event<'_>,
        payload: &[u8],
        has_blanks: bool,
    ) -> Result<Self, Box<Fault>> {
        let value = event.value.unwrap_or_default();
        let start = payload.as_ptr().addr() - value.as_ptr().addr();
        let frame = rewrite
            .id
            .and_then(|_| Frame::of(rewrite.framing, Side::Value, event, value));
        let (mut length, mut adapted) = (
            Length::default(),
            Self {
                rewrite: rewrite.clone(),
                start: start as u32,
                end: (start + payload.len()) as u32,
                value_len: 0,
                has_blanks,
                is_id_in_header: frame.is_some_and(|it| it.is_in_header),
            },
        );
        adapted.write_value(value, &mut length)?;
        let len = i32::try_from(length.0).map_err(|_| Fault::mismatch("grows beyond 2 GiB"))?;
        adapted.value_len = len.cast_unsigned();
        Ok(adapted)
    }

    pub fn value_len(&self) -> usize {
        self.value_len as usize
    }

    /// headgate's own headers, which come after the record's.
    pub fn labels(&self) -> Headers<'_> {
        self.rewrite.labels.view()
    }

    /// The record's headers, unless they stay as they are. One that names its schema does not.
    pub fn headers(&self, event: &Event<'_>) -> Option<HeaderList> {
        let id = self.rewrite.id.filter(|_| self.is_id_in_header)?;
        Some(framing::with_id_header(
            self.rewrite.framing,
            event.headers,
            id,
        ))
    }

    /// Takes the value that it was made for.
    pub fn write_value(&self, value: &[u8], out: &mut impl Output) -> Result<(), Box<Fault>> {
        let Rewrite { adaptation, id, .. } = &*self.rewrite;
        let (start, end) = (self.start as usize, self.end as usize);
        let parts = value
            .get(start..end)
            .map(|it| (&value[..start], it, &value[end..]));
        let (head, payload, mut tail) = parts.ok_or_else(|| Fault::mismatch("is another value"))?;
        let written = adaptation.written();
        match id.filter(|_| !self.is_id_in_header) {
            Some(id) => framing::put_prefix(self.rewrite.framing, head, id, out),
            None if written.format() == Format::ConnectJson => {
                for part in [
                    SCHEMA_LEAD_IN,
                    written.definition().text.as_bytes(),
                    PAYLOAD_LEAD_IN,
                ] {
                    out.put(part);
                }
                tail = b"}";
            }
            None => out.put(head),
        }
        adaptation.write(payload, self.has_blanks, out)?;
        out.put(tail);
        Ok(())
    }

    /// The whole record as it is stored.
    pub fn apply(&self, record: &OwnedRecord) -> Result<OwnedRecord, Box<Fault>> {
        let (event, mut value) = (Event::from(record), Vec::with_capacity(self.value_len()));
        self.write_value(event.value.unwrap_or_default(), &mut value)?;
        let mut headers = self
            .headers(&event)
            .unwrap_or_else(|| record.headers.clone());
        headers.extend(self.labels());
        Ok(OwnedRecord {
            value: Some(value.into()),
            headers,
            ..record.clone()
        })
    }
}

impl PartialEq for Adapted {
    fn eq(&self, other: &Self) -> bool {
        let outline = |it: &Self| {
            let written = it.rewrite.adaptation.written().fingerprint();
            (it.rewrite.change.clone(), written, it.value_len)
        };
        outline(self) == outline(other)
    }
}

impl fmt::Debug for Adapted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "adapted under change {}", self.rewrite.change)
    }
}
