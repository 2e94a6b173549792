//! Finds the schema of a key or a value, and checks the payload against it.
//!
//! A reader remembers the last schema that it met and how that stands, so a run of records under
//! one schema takes no lock, hash or allocation.

use std::sync::Arc;

use super::standing::{Outcome, Standing, Topic};
use super::{Lookup, Side, Violation, reason};
use crate::cdc;
use crate::policy::Expected;
use crate::schema::{Format, Schema, SchemaId, json};

const SCHEMA_LEAD_IN: &[u8] = b"{\"schema\":";
const PAYLOAD_LEAD_IN: &[u8] = b",\"payload\":";

/// Why a key or a value cannot be judged any further.
pub enum Stop {
    Invalid(Box<Violation>),
    NeedsSchema(SchemaId),
}

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Invalid(Box::new(violation))
    }
}

/// The valid payload, which is under [`Reader::last`], or `None` if no schema applies.
type Read<'e> = Result<Option<&'e [u8]>, Stop>;

pub struct Known {
    id: Option<SchemaId>,
    pub schema: Arc<Schema>,
    pub standing: Standing,
}

pub struct Reader<'a> {
    side: Side,
    topic: Topic<'a>,
    schemas: &'a dyn Fn(SchemaId, Side) -> Lookup,
    pub last: Option<Known>,
}

impl<'a> Reader<'a> {
    pub fn new(
        side: Side,
        topic: Topic<'a>,
        schemas: &'a dyn Fn(SchemaId, Side) -> Lookup,
    ) -> Self {
        Self {
            side,
            topic,
            schemas,
            last: None,
        }
    }

    pub fn value<'e>(&mut self, bytes: &'e [u8]) -> Read<'e> {
        let expected = self.topic.policy.format;
        if let Some((id, payload)) = framed(bytes) {
            return self.registered(id, payload);
        }
        if matches!(expected, Expected::Auto | Expected::ConnectJson)
            && let Some(payload) = self.as_the_converter_writes(bytes)
        {
            return Ok(Some(payload));
        }
        let parts = Parts::of(bytes).map_err(|fault| {
            let opens_json = matches!(json::Cursor::new(bytes).peek(), Some(b'{' | b'[' | b'"'));
            match opens_json || matches!(expected, Expected::Json | Expected::ConnectJson) {
                true => reason::fault(Side::Value, &fault),
                false => reason::unknown_format(),
            }
        })?;
        match parts.connect() {
            // What ExtractNewRecordState leaves of a delete.
            _ if bytes.trim_ascii() == b"null" => Ok(None),
            Some((b"null", b"null")) => Ok(None),
            Some((schema, payload)) if expected != Expected::Json && self.is_embedded(schema) => {
                self.embedded(schema, payload)
            }
            _ => self.plain(bytes),
        }
    }

    /// Keys are free to be anything, and are checked only when they carry a schema.
    pub fn key<'e>(&mut self, bytes: &'e [u8], value: Option<&Schema>) -> Read<'e> {
        if let Some((id, payload)) = framed(bytes) {
            // A serialised long starts with a zero byte too, and may spell a real id by chance.
            let may_be_long = bytes.len() == 8 && !self.has_baseline(|_| true);
            return match may_be_long {
                true if !value.is_some_and(cdc::is_envelope) => Ok(None),
                true => self.registered(id, payload).or_else(|stop| match stop {
                    Stop::Invalid(_) => Ok(None),
                    stop => Err(stop),
                }),
                false => self.registered(id, payload),
            };
        }
        if self.topic.policy.format == Expected::Json {
            return Ok(None);
        }
        if let Some(payload) = self.as_the_converter_writes(bytes) {
            return Ok(Some(payload));
        }
        if json::Cursor::new(bytes).peek() != Some(b'{') {
            return Ok(None);
        }
        match Parts::of(bytes).map(|parts| parts.connect()) {
            Ok(Some((schema, payload))) if self.is_embedded(schema) => {
                self.embedded(schema, payload)
            }
            Err(fault) if bytes.starts_with(SCHEMA_LEAD_IN) => {
                Err(reason::fault(Side::Key, &fault).into())
            }
            _ => Ok(None),
        }
    }

    fn has_baseline(&self, of: impl Fn(Format) -> bool) -> bool {
        let mut lineages = self.topic.history.lineages.iter();
        lineages.any(|lineage| lineage.side == self.side && of(lineage.definition.format))
    }

    fn remember(&mut self, id: Option<SchemaId>, schema: Arc<Schema>) {
        // A schema that cannot be read refuses every payload before its standing matters.
        let standing = match schema.model() {
            Ok(_) => self.topic.standing(self.side, &schema),
            Err(_) => Standing::of(Outcome::Pass),
        };
        self.last = Some(Known {
            id,
            schema,
            standing,
        });
    }

    /// Checks a payload against the schema that was last remembered.
    fn check<'e>(&self, payload: &'e [u8]) -> Read<'e> {
        let Some(known) = &self.last else {
            return Ok(None);
        };
        self.expect(known.schema.format())?;
        match known.schema.validate(payload) {
            Ok(()) => Ok(Some(payload)),
            Err(fault) => Err(reason::fault(self.side, &fault).into()),
        }
    }

    fn expect(&self, found: Format) -> Result<(), Stop> {
        match self.topic.policy.format.admits(found) || self.side == Side::Key {
            true => Ok(()),
            false => Err(reason::unexpected_format(self.topic.policy, found).into()),
        }
    }

    fn registered<'e>(&mut self, id: SchemaId, payload: &'e [u8]) -> Read<'e> {
        if self.last.as_ref().is_none_or(|known| known.id != Some(id)) {
            match (self.schemas)(id, self.side) {
                Lookup::Found(schema) => self.remember(Some(id), schema),
                Lookup::NotAsked => return Err(Stop::NeedsSchema(id)),
                Lookup::Unknown | Lookup::NoRegistry if self.side == Side::Key => return Ok(None),
                Lookup::Unknown => return Err(reason::unknown_schema(self.side, id, true).into()),
                Lookup::NoRegistry => {
                    return Err(reason::unknown_schema(self.side, id, false).into());
                }
            }
        }
        self.check(payload)
    }

    /// The quick way for valid Connect JSON under a schema that has been compiled before: the
    /// schema, which is most of the record, is compared and not parsed.
    fn as_the_converter_writes<'e>(&mut self, bytes: &'e [u8]) -> Option<&'e [u8]> {
        let inside = bytes.strip_prefix(SCHEMA_LEAD_IN)?.strip_suffix(b"}")?;
        let after_schema = self
            .last_embedded()
            .and_then(|text| inside.strip_prefix(text));
        let payload = match after_schema.and_then(|rest| rest.strip_prefix(PAYLOAD_LEAD_IN)) {
            Some(payload) => payload,
            None => {
                let end = memchr::memmem::find(inside, PAYLOAD_LEAD_IN)?;
                self.remember(None, self.topic.gate.cached_embedded(&inside[..end])?);
                &inside[end + PAYLOAD_LEAD_IN.len()..]
            }
        };
        self.check(payload).ok().flatten()
    }

    fn last_embedded(&self) -> Option<&[u8]> {
        let definition = self.last.as_ref()?.schema.definition();
        (definition.format == Format::ConnectJson).then_some(definition.text.as_bytes())
    }

    /// A plain row may have just the two columns `schema` and `payload`, so a `schema` that is no
    /// object counts as a broken one only where Connect JSON is expected.
    fn is_embedded(&self, schema: &[u8]) -> bool {
        schema.starts_with(b"{")
            || (schema != b"null"
                && (self.topic.policy.format == Expected::ConnectJson
                    || self.has_baseline(|format| format == Format::ConnectJson)))
    }

    fn embedded<'e>(&mut self, schema: &[u8], payload: &'e [u8]) -> Read<'e> {
        if self.last_embedded() != Some(schema) {
            self.remember(None, self.topic.gate.embedded(schema));
        }
        self.check(payload)
    }

    /// Well-formed JSON with no schema starts no baseline, but cannot stand in for another format.
    fn plain<'e>(&mut self, bytes: &'e [u8]) -> Read<'e> {
        self.expect(Format::PlainJson)?;
        if !self.has_baseline(|format| format != Format::PlainJson) {
            return Ok(None);
        }
        if self
            .last
            .as_ref()
            .is_none_or(|known| known.schema.format() != Format::PlainJson)
        {
            self.remember(None, Schema::any_json());
        }
        Ok(Some(bytes))
    }
}

/// Confluent's prefix: a zero byte and a schema id.
fn framed(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    let (id, payload) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((SchemaId::Id(u32::from_be_bytes(*id)), payload))
}

/// The members of a JSON object that tell what kind of record it is.
#[derive(Default)]
struct Parts<'e> {
    members: usize,
    schema: Option<&'e [u8]>,
    payload: Option<&'e [u8]>,
}

impl<'e> Parts<'e> {
    fn of(bytes: &'e [u8]) -> Result<Self, Box<crate::schema::Fault>> {
        let mut parts = Self::default();
        json::scan(bytes, |name, value| {
            parts.members += 1;
            match &*name.bytes() {
                b"schema" => parts.schema = Some(value),
                b"payload" => parts.payload = Some(value),
                _ => {}
            }
        })?;
        Ok(parts)
    }

    fn connect(&self) -> Option<(&'e [u8], &'e [u8])> {
        self.schema.zip(self.payload).filter(|_| self.members == 2)
    }
}
