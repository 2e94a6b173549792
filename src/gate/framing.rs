//! Where a record keeps the id of its schema, and the name of its Protobuf message.
//!
//! A header outranks a prefix, as it does for Confluent's readers. The framings cannot be told
//! apart by their bytes, so a policy names the one that its topics use.

use super::{Event, Rule, Side, Violation};
use crate::policy::Framing;
use crate::schema::binary::{take, varint, zigzag};
use crate::schema::{Output, SchemaId, Selector};
use crate::wire::{HeaderList, Headers};

/// How JsonConverter puts a schema and its payload in one object.
pub const SCHEMA_LEAD_IN: &[u8] = b"{\"schema\":";
pub const PAYLOAD_LEAD_IN: &[u8] = b",\"payload\":";

/// Deeper than any Protobuf compiler lets messages nest.
const MAX_INDEXES: i64 = 100;
const MAX_NAME_BYTES: usize = 1024;

pub struct Frame<'e> {
    pub id: SchemaId,
    pub is_in_header: bool,
    /// The indexes that follow the id in Confluent's header, or the name in a header of Apicurio's.
    naming: Option<&'e [u8]>,
    pub payload: &'e [u8],
}

impl<'e> Frame<'e> {
    #[inline(always)]
    pub fn of(framing: Framing, side: Side, event: &Event<'e>, bytes: &'e [u8]) -> Option<Self> {
        let in_header = id_header(framing, side, event).and_then(|header| match framing {
            Framing::Confluent => confluent(header).map(|(id, rest)| (id, Some(rest))),
            _ => long_id(header).map(|(id, _)| (id, name_header(side, event))),
        });
        if let Some((id, naming)) = in_header {
            return Some(Self {
                id,
                is_in_header: true,
                naming,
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
            naming: None,
            payload,
        })
    }

    /// For Protobuf: the bytes that name the message, and the message itself.
    pub fn split_message(&self, framing: Framing) -> Option<(&'e [u8], &'e [u8])> {
        if framing == Framing::Confluent {
            return match self.naming {
                Some(indexes) => Some((indexes, self.payload)),
                None => split_indexes(self.payload),
            };
        }
        // Apicurio's settings put a name, indexes, both or neither before the message.
        let (name, rest) = match split_name(self.payload) {
            Some((name, rest)) if self.naming.is_none_or(|named| named == name) => {
                (Some(name), rest)
            }
            _ => (self.naming, self.payload),
        };
        let (indexes, message) = match starts_with_indexes(rest) {
            true => split_indexes(rest)?,
            false => (&[][..], rest),
        };
        Some((name.unwrap_or(indexes), message))
    }
}

#[inline(always)]
fn id_header_names(framing: Framing, side: Side) -> &'static [&'static str] {
    match (framing, side) {
        (Framing::Confluent, Side::Key) => &["__key_schema_id"],
        (Framing::Confluent, Side::Value) => &["__value_schema_id"],
        (_, Side::Key) => &["apicurio.key.contentId", "apicurio.key.globalId"],
        (_, Side::Value) => &["apicurio.value.contentId", "apicurio.value.globalId"],
    }
}

#[inline(always)]
fn id_header<'e>(framing: Framing, side: Side, event: &Event<'e>) -> Option<&'e [u8]> {
    let mut names = id_header_names(framing, side).iter();
    names.find_map(|name| event.headers.last(name))
}

/// Writes what stands before a value's payload, with another id in it.
pub fn put_prefix(framing: Framing, prefix: &[u8], id: u32, out: &mut impl Output) {
    let zeros: &[u8] = match framing {
        Framing::Confluent | Framing::Apicurio => &[0],
        Framing::Apicurio2 => &[0; 5],
    };
    let naming = prefix.get(zeros.len() + size_of_val(&id)..);
    for part in [zeros, &id.to_be_bytes(), naming.unwrap_or_default()] {
        out.put(part);
    }
}

/// The headers with another id in the one that names the value's schema. Confluent's readers take
/// a number there as well as a GUID.
pub fn with_id_header(framing: Framing, headers: Headers<'_>, id: u32) -> HeaderList {
    let mut names = id_header_names(framing, Side::Value).iter();
    let named = names.find(|name| headers.last(name).is_some());
    let mut written = HeaderList::with_capacity(headers.encoded_len());
    for (name, value) in headers.iter() {
        let old = value.filter(|_| named.is_some_and(|it| it.as_bytes() == name));
        let new = old.map(|old| match framing {
            Framing::Confluent => {
                let naming = confluent(old).map(|it| it.1).unwrap_or_default();
                [&[0], &id.to_be_bytes()[..], naming].concat()
            }
            _ => u64::from(id).to_be_bytes().into(),
        });
        written.push(name, new.as_deref().or(value));
    }
    written
}

fn name_header<'e>(side: Side, event: &Event<'e>) -> Option<&'e [u8]> {
    event.headers.last(match side {
        Side::Key => "apicurio.protobuf.type.key",
        Side::Value => "apicurio.protobuf.type",
    })
}

/// Adds the way out, if a record that could not be read looks framed otherwise than its policy
/// says. It is not read that way unasked: a stream processor passes on headers that no longer hold.
pub fn with_advice(
    mut violation: Violation,
    framing: Framing,
    side: Side,
    event: &Event<'_>,
) -> Violation {
    let bytes = match side {
        Side::Key => event.key,
        Side::Value => event.value,
    };
    let frame = bytes.and_then(|bytes| Frame::of(framing, side, event, bytes));
    let has_header_of = |other| id_header(other, side, event).is_some();
    let likely = match (violation.rule, framing, &frame) {
        (_, _, Some(frame)) if frame.is_in_header => return violation,
        (_, Framing::Confluent, _) if has_header_of(Framing::Apicurio) => "apicurio",
        (_, Framing::Apicurio | Framing::Apicurio2, _) if has_header_of(Framing::Confluent) => {
            "confluent"
        }
        // The first half of an id of eight bytes.
        (Rule::UnknownSchema, Framing::Confluent | Framing::Apicurio, Some(frame))
            if frame.id == SchemaId::Id(0) =>
        {
            "apicurio-2"
        }
        (Rule::PayloadMismatch, Framing::Confluent, Some(frame))
            if split_name(frame.payload).is_some() =>
        {
            "apicurio"
        }
        _ => return violation,
    };
    violation.reason += &format!(
        ". The {side} looks framed by another serializer than the policy expects; if it is, set \
         framing = \"{likely}\" in the topic's policy"
    );
    violation
}

/// Reads the first part of [`Frame::split_message`].
pub fn selector(framing: Framing, mut bytes: &[u8]) -> Option<Selector> {
    if framing != Framing::Confluent && !bytes.is_empty() && !starts_with_indexes(bytes) {
        return is_name(bytes).then(|| Selector::Name(String::from_utf8_lossy(bytes).into()));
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

/// A count of up to three would be a tag of field 0, so no message starts with one.
fn starts_with_indexes(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|first| *first < 8)
}

fn split_indexes(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut rest = bytes;
    read_indexes(&mut rest, |_| {})?;
    Some(bytes.split_at(bytes.len() - rest.len()))
}

/// Apicurio's type reference is a delimited message, whose one field is the name.
fn split_name(mut bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut reference = delimited(&mut bytes)?.strip_prefix(&[0x0a])?;
    let name = delimited(&mut reference)?;
    (reference.is_empty() && is_name(name)).then_some((name, bytes))
}

fn is_name(bytes: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.".contains(byte);
    bytes.first().is_some_and(|first| !first.is_ascii_digit())
        && bytes.len() <= MAX_NAME_BYTES
        && bytes.iter().all(is_allowed)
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
