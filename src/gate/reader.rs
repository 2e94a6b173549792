//! Finds the schema of a key or a value, and checks the payload against it.
//!
//! A reader remembers the last schema that it met and how that stands, so a run of records under
//! one schema takes no lock, hash or allocation.

use std::sync::Arc;

use super::framing::{self, Frame};
use super::status::{Action, SchemaStatus, TopicRules};
use super::{Event, Lookup, Side, Violation, reason};
use crate::cdc::{self, JsonParts};
use crate::format::state::StateRecord;
use crate::policy::{Evolution, Expected};
use crate::schema::{Fault, Format, Schema, SchemaId, json};

pub const SCHEMA_LEAD_IN: &[u8] = b"{\"schema\":";
pub const PAYLOAD_LEAD_IN: &[u8] = b",\"payload\":";

/// Why a key or a value cannot be judged any further.
pub enum Stop {
    Invalid(Box<Violation>),
    NeedsSchema(SchemaId),
    NeedsStateRecord(Box<StateRecord>),
}

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Invalid(Box::new(violation))
    }
}

/// The valid payload, which is under [`PayloadReader::last`], or `None` if no baseline applies to
/// it.
type Read<'e> = Result<Option<&'e [u8]>, Stop>;

pub struct Known {
    origin: Origin,
    pub schema: Arc<Schema>,
    pub status: SchemaStatus,
}

/// How the next record can be seen to have the same schema.
#[derive(PartialEq)]
enum Origin {
    /// With the bytes that name a Protobuf message.
    Registry(SchemaId, Vec<u8>),
    Embedded,
    LearnedBaseline,
    Other,
}

pub struct PayloadReader<'a> {
    side: Side,
    topic: TopicRules<'a>,
    pub schemas: &'a dyn Fn(SchemaId, Side) -> Lookup,
    pub last: Option<Known>,
    /// The last value was a Debezium envelope in plain JSON.
    saw_plain_envelope: bool,
}

impl<'a> PayloadReader<'a> {
    pub fn new(
        side: Side,
        topic: TopicRules<'a>,
        schemas: &'a dyn Fn(SchemaId, Side) -> Lookup,
    ) -> Self {
        Self {
            side,
            topic,
            schemas,
            last: None,
            saw_plain_envelope: false,
        }
    }

    pub fn value<'e>(&mut self, event: &Event<'e>) -> Read<'e> {
        self.saw_plain_envelope = false;
        let Some(bytes) = event.value else {
            return Ok(None);
        };
        let policy = self.topic.policy;
        if let Some(frame) = Frame::of(policy.framing, Side::Value, event, bytes) {
            return self.registered(&frame);
        }
        if let Some(named) = &policy.schema {
            // The file is the contract, so there is no baseline to keep.
            let is_delete = bytes.trim_ascii() == b"null";
            return if is_delete {
                Ok(None)
            } else {
                named
                    .validate(bytes)
                    .map(|()| None)
                    .map_err(|f| self.fault(&f))
            };
        }
        if matches!(policy.format, Expected::Auto | Expected::ConnectJson)
            && let Some(payload) = self.as_the_converter_writes(bytes)
        {
            return Ok(Some(payload));
        }
        let parts = JsonParts::of(bytes).map_err(|fault| {
            let opens_json = matches!(json::Cursor::new(bytes).peek(), Some(b'{' | b'[' | b'"'));
            match opens_json || matches!(policy.format, Expected::Json | Expected::ConnectJson) {
                true => self.fault(&fault),
                false => reason::unknown_format().into(),
            }
        })?;
        match parts.connect() {
            // What ExtractNewRecordState leaves of a delete.
            _ if bytes.trim_ascii() == b"null" => Ok(None),
            Some((b"null", b"null")) => Ok(None),
            Some((schema, payload)) if self.is_embedded(schema) => self.embedded(schema, payload),
            _ => {
                self.expect(Format::PlainJson)?;
                self.saw_plain_envelope = parts.is_envelope();
                match parts.row() {
                    Some(row) => self.learned(row, bytes),
                    None => Ok(self.any_json(bytes)),
                }
            }
        }
    }

    /// Keys are free to be anything, and are checked only when they carry a schema or belong to an
    /// envelope. `value` has just read the record's value, and found `value_schema`.
    pub fn key<'e>(
        &mut self,
        event: &Event<'e>,
        value: &Self,
        value_schema: Option<&Schema>,
    ) -> Read<'e> {
        let Some(bytes) = event.key else {
            return Ok(None);
        };
        if let Some(frame) = Frame::of(self.topic.policy.framing, Side::Key, event, bytes) {
            // A serialised long or a binary UUID can start like a prefix, and even spell a real id.
            let may_be_chance = bytes.len() == 8 || matches!(frame.id, SchemaId::Id(0x100_0000..));
            if frame.is_in_header || !may_be_chance || self.has_baseline(|_| true) {
                return self.registered(&frame);
            }
            return match value_schema
                .is_some_and(cdc::is_envelope)
                .then(|| self.registered(&frame))
            {
                None | Some(Err(Stop::Invalid(_))) => Ok(None),
                Some(read) => read,
            };
        }
        if let Some(payload) = self.as_the_converter_writes(bytes) {
            return Ok(Some(payload));
        }
        if json::Cursor::new(bytes).peek() != Some(b'{') {
            return Ok(None);
        }
        let is_plain_tombstone =
            || event.value.is_none() && self.has_baseline(|f| f == Format::PlainJson);
        match JsonParts::of(bytes).map(|parts| parts.connect()) {
            Ok(Some((schema, payload))) if self.is_embedded(schema) => {
                self.embedded(schema, payload)
            }
            Ok(_) if value.saw_plain_envelope || is_plain_tombstone() => self.learned(bytes, bytes),
            Err(fault) if bytes.starts_with(SCHEMA_LEAD_IN) => Err(self.fault(&fault)),
            _ => Ok(None),
        }
    }

    fn fault(&self, fault: &Fault) -> Stop {
        reason::fault(self.side, fault).into()
    }

    fn has_baseline(&self, of: impl Fn(Format) -> bool) -> bool {
        let mut histories = self.topic.schemas.histories.iter();
        histories.any(|history| history.side == self.side && of(history.definition.format))
    }

    fn remember(&mut self, origin: Origin, schema: Arc<Schema>) {
        // A schema that cannot be read refuses every payload before its status matters.
        let status = match schema.model() {
            Ok(_) => self.topic.status(self.side, &schema),
            Err(_) => SchemaStatus::of(Action::Pass),
        };
        self.last = Some(Known {
            origin,
            schema,
            status,
        });
    }

    fn last_from(&self, origin: &Origin) -> Option<&Schema> {
        self.last
            .as_ref()
            .filter(|known| known.origin == *origin)
            .map(|known| &*known.schema)
    }

    /// Checks a payload against the schema that was last remembered.
    #[inline]
    fn check<'e>(&self, payload: &'e [u8]) -> Read<'e> {
        let Some(known) = &self.last else {
            return Ok(None);
        };
        self.expect(known.schema.format())?;
        known
            .schema
            .validate(payload)
            .map(|()| Some(payload))
            .map_err(|fault| self.fault(&fault))
    }

    fn expect(&self, found: Format) -> Result<(), Stop> {
        match self.side == Side::Key || self.topic.policy.format.admits(found) {
            true => Ok(()),
            false => Err(reason::unexpected_format(self.topic.policy, found).into()),
        }
    }

    fn registered<'e>(&mut self, frame: &Frame<'e>) -> Read<'e> {
        let framing = self.topic.policy.framing;
        let split = |schema: &Schema| match schema.outline() {
            Some(_) => frame.split_message(framing),
            None => Some((&[][..], frame.payload)),
        };
        if let Some(Known {
            origin: Origin::Registry(id, last_naming),
            schema,
            ..
        }) = &self.last
            && *id == frame.id
            && let Some((naming, payload)) = split(schema)
            // Not `==`: on some processors, `memcmp` of an empty `Vec` takes longer than a record.
            && naming.iter().eq(last_naming)
        {
            return self.check(payload);
        }
        let file = match (self.schemas)(frame.id, self.side) {
            Lookup::Found(schema) => schema,
            Lookup::Quarantined(schema, reason) => {
                match self.topic.hold(self.side, &schema, &reason) {
                    Some(record) => return Err(Stop::NeedsStateRecord(record.into())),
                    None => schema,
                }
            }
            Lookup::NotAsked => return Err(Stop::NeedsSchema(frame.id)),
            _ if self.side == Side::Key && !frame.is_in_header => return Ok(None),
            missing => {
                let has_registry = matches!(missing, Lookup::Unknown);
                return Err(reason::unknown_schema(self.side, frame.id, has_registry).into());
            }
        };
        let no_message = || self.fault(&Fault::mismatch("names no message of its Protobuf schema"));
        let (naming, payload) = split(&file).ok_or_else(no_message)?;
        let schema = match file.outline() {
            Some(_) => framing::selector(framing, naming)
                .and_then(|selector| self.topic.gate.message(&file, &selector))
                .ok_or_else(no_message)?,
            None => file,
        };
        if let Some(baseline) = self.topic.schemas.history(self.side, "") {
            baseline.note(frame.id, &schema);
        }
        self.remember(Origin::Registry(frame.id, naming.to_vec()), schema);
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
                let schema = &inside[..end];
                let cached = self
                    .is_embedded(schema)
                    .then(|| self.topic.gate.cached_embedded(schema))??;
                self.remember(Origin::Embedded, cached);
                &inside[end + PAYLOAD_LEAD_IN.len()..]
            }
        };
        self.check(payload).ok().flatten()
    }

    fn last_embedded(&self) -> Option<&[u8]> {
        Some(
            self.last_from(&Origin::Embedded)?
                .definition()
                .text
                .as_bytes(),
        )
    }

    /// A plain row may have just the two columns `schema` and `payload`, so a `schema` that is no
    /// object counts as a broken one only where Connect JSON is expected.
    fn is_embedded(&self, schema: &[u8]) -> bool {
        match self.topic.policy.format {
            Expected::Json => false,
            _ if schema.starts_with(b"{") => true,
            _ if schema == b"null" => false,
            expected => {
                expected == Expected::ConnectJson || self.has_baseline(|f| f == Format::ConnectJson)
            }
        }
    }

    fn embedded<'e>(&mut self, schema: &[u8], payload: &'e [u8]) -> Read<'e> {
        if self.last_embedded() != Some(schema) {
            self.remember(Origin::Embedded, self.topic.gate.embedded(schema));
        }
        self.check(payload)
    }

    /// A row or a key of a plain envelope, inside the well-formed JSON `whole`.
    fn learned<'e>(&mut self, row: &[u8], whole: &'e [u8]) -> Read<'e> {
        if self.topic.policy.evolution == Evolution::None {
            return Ok(None);
        }
        if self.last_from(&Origin::LearnedBaseline).is_none()
            && let Some(baseline) = self.topic.learned_baseline(self.side)
        {
            self.remember(Origin::LearnedBaseline, baseline);
        }
        let known = self
            .last_from(&Origin::LearnedBaseline)
            .and_then(Schema::columns);
        if !known.is_some_and(|columns| columns.describe(row)) {
            let schema = self
                .topic
                .learn(self.side, row)
                .map_err(|fault| self.fault(&fault))?;
            if let Some(fault) = schema.unreadable() {
                return Err(self.fault(&fault));
            }
            self.remember(Origin::Other, schema);
        }
        Ok(Some(whole))
    }

    /// Well-formed JSON with no schema starts no baseline, but cannot stand in for another format.
    fn any_json<'e>(&mut self, bytes: &'e [u8]) -> Option<&'e [u8]> {
        self.has_baseline(|format| format != Format::PlainJson)
            .then(|| {
                self.remember(Origin::Other, Schema::any_json());
                bytes
            })
    }
}
