//! Where a record keeps the id of its schema, and the name of its Protobuf message.
//!
//! A header outranks a prefix, as it does for Confluent's readers. The framings cannot be told
//! apart by their bytes, so a policy names the one that its topics use.

use super::{Event, Side};
use crate::policy::Framing;
use crate::schema::binary::{take, varint, zigzag};
use crate::schema::{SchemaId, Selector};

/// Deeper than any Protobuf compiler lets messages nest.
const MAX_INDEXES: i64 = 100;

pub struct Frame<'e> {
    pub id: SchemaId,
    pub is_in_header: bool,
    /// What follows the id in Confluent's header.
    header_rest: Option<&'e [u8]>,
    pub payload: &'e [u8],
}

impl<'e> Frame<'e> {
    #[inline(always)]
    pub fn of(framing: Framing, side: Side, event: &Event<'e>, bytes: &'e [u8]) -> Option<Self> {
        let names: &[&str] = match (framing, side) {
            (Framing::Confluent, Side::Key) => &["__key_schema_id"],
            (Framing::Confluent, Side::Value) => &["__value_schema_id"],
            (_, Side::Key) => &["apicurio.key.contentId", "apicurio.key.globalId"],
            (_, Side::Value) => &["apicurio.value.contentId", "apicurio.value.globalId"],
        };
        let in_header = names
            .iter()
            .find_map(|name| event.headers.last(name))
            .and_then(|header| match framing {
                Framing::Confluent => confluent(header).map(|(id, rest)| (id, Some(rest))),
                _ => long_id(header).map(|(id, _)| (id, None)),
            });
        if let Some((id, header_rest)) = in_header {
            return Some(Self {
                id,
                is_in_header: true,
                header_rest,
                payload: bytes,
            });
        }
        let (id, payload) = match framing {
            // No serializer puts a GUID here, and much binary data starts with a one.
            Framing::Confluent | Framing::Apicurio => confluent(bytes).filter(|_| bytes[0] == 0)?,
            Framing::Apicurio2 => long_id(bytes.strip_prefix(&[0])?)?,
        };
        Some(Self {
            id,
            is_in_header: false,
            header_rest: None,
            payload,
        })
    }

    /// For Protobuf: the bytes that name the message, and the message itself.
    pub fn split_message(&self, framing: Framing) -> Option<(&'e [u8], &'e [u8])> {
        if let Some(indexes) = self.header_rest {
            return Some((indexes, self.payload));
        }
        let mut rest = self.payload;
        if framing == Framing::Confluent {
            read_indexes(&mut rest, |_| {})?;
        } else {
            delimited(&mut rest)?;
        }
        Some(self.payload.split_at(self.payload.len() - rest.len()))
    }
}

/// Reads the first part of [`Frame::split_message`].
pub fn selector(framing: Framing, mut bytes: &[u8]) -> Option<Selector> {
    if framing != Framing::Confluent {
        // A message whose field 1 is the name.
        let name = delimited(&mut delimited(&mut bytes)?.strip_prefix(&[0x0a])?)?;
        return str::from_utf8(name)
            .ok()
            .filter(|name| name.len() <= 1024)
            .map(|name| Selector::Name(name.into()));
    }
    let mut indexes = Vec::new();
    if !bytes.is_empty() {
        read_indexes(&mut bytes, |index| indexes.push(index))?;
    }
    // No indexes at all stand for the first message.
    Some(Selector::Indexes(if indexes.is_empty() {
        vec![0]
    } else {
        indexes
    }))
}

fn read_indexes(rest: &mut &[u8], mut each: impl FnMut(usize)) -> Option<()> {
    let count = zigzag(rest)
        .ok()
        .filter(|count| (0..=MAX_INDEXES).contains(count))?;
    for _ in 0..count {
        each(usize::try_from(zigzag(rest).ok()?).ok()?);
    }
    Some(())
}

fn delimited<'e>(rest: &mut &'e [u8]) -> Option<&'e [u8]> {
    let length = usize::try_from(varint(rest).ok()?).ok()?;
    take(rest, length).ok()
}

/// A zero and a four-byte id, or a one and a GUID.
fn confluent(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest
            .split_first_chunk()
            .map(|(id, rest)| (SchemaId::Id(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest
            .split_first_chunk()
            .map(|(guid, rest)| (SchemaId::Guid(*guid), rest)),
        _ => None,
    }
}

/// Apicurio's eight bytes. The Confluent API, through which schemas are fetched, has only four.
fn long_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    let (id, rest) = bytes.split_first_chunk()?;
    Some((
        SchemaId::Id(u32::try_from(u64::from_be_bytes(*id)).ok()?),
        rest,
    ))
}
