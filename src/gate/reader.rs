//! Finds the schema of a key or a value, and checks the payload against it.
//!
//! A reader remembers the last schema that it met and how that stands, so a run of records under
//! one schema takes no lock, hash or allocation.

use std::sync::Arc;

use super::framing::{self, Frame, PAYLOAD_LEAD_IN, SCHEMA_LEAD_IN};
use super::known::{Known, Provenance};
use super::status::{Candidate, TopicRules};
use super::{Event, Lookup, Side, Violation, reason};
use crate::cdc::{JsonParts, dialect};
use crate::format::state::StateRecord;
use crate::policy::{Evolution, Expected, Mode};
use crate::schema::{Columns, Definition, Fault, Format, Rows, Schema, SchemaId, json};
use crate::text::printable;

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

/// A value that has been read.
#[derive(Default)]
pub struct Valid<'e> {
    /// `None` if no baseline applies to it.
    pub payload: Option<&'e [u8]>,
    pub plain: Option<Plain<'e>>,
}

/// A value in plain JSON, which only its members tell anything of.
pub struct Plain<'e> {
    pub event: dialect::Event<'e>,
    /// Whether it is known for an event of a table, whose key then has columns too.
    is_of_table: bool,
    /// Whether it was inside a `payload`, as its key then is.
    is_wrapped: bool,
    record_type: String,
}

impl<'e> Valid<'e> {
    /// The part of the value that adapting rewrites, and in plain JSON where that has its rows.
    pub fn adaptable(&self) -> Option<(&'e [u8], Option<Rows>)> {
        match &self.plain {
            None => Some((self.payload?, None)),
            Some(Plain { event, .. }) => Some((event.json(), Some(event.dialect.plain_rows()?))),
        }
    }
}

impl<'e> From<Option<&'e [u8]>> for Valid<'e> {
    fn from(payload: Option<&'e [u8]>) -> Self {
        Self {
            payload,
            plain: None,
        }
    }
}

pub struct PayloadReader<'a> {
    side: Side,
    topic: TopicRules<'a>,
    pub schemas: &'a dyn Fn(SchemaId, Side) -> Lookup,
    pub last: Option<Known>,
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
        }
    }

    pub fn value<'e>(&mut self, event: &Event<'e>) -> Result<Valid<'e>, Stop> {
        let Some(bytes) = event.value else {
            return Ok(Valid::default());
        };
        let policy = self.topic.policy;
        if let Some(frame) = Frame::of(policy.framing, Side::Value, event, bytes) {
            return self.registered(&frame).map(Valid::from);
        }
        if let Some(named) = &policy.schema {
            // The file is the contract, so there is no baseline to keep.
            let is_delete = bytes.trim_ascii() == b"null";
            if !is_delete {
                named.validate(bytes).map_err(|fault| self.fault(&fault))?;
            }
            return Ok(Valid::default());
        }
        if matches!(policy.format, Expected::Auto | Expected::ConnectJson)
            && let Some(payload) = self.as_the_converter_writes(bytes)
        {
            return Ok(Some(payload).into());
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
            _ if bytes.trim_ascii() == b"null" => Ok(Valid::default()),
            Some((b"null", b"null")) => Ok(Valid::default()),
            Some((schema, payload)) if self.is_embedded(schema) => {
                self.embedded(schema, payload).map(Valid::from)
            }
            _ => self.plain(dialect::plain(parts, event.headers), bytes),
        }
    }

    fn plain<'e>(&mut self, event: dialect::Event<'e>, bytes: &'e [u8]) -> Result<Valid<'e>, Stop> {
        self.expect(Format::PlainJson)?;
        let (dialect, policy) = (event.dialect, self.topic.policy);
        // A delete has no row to hold against it, but it has one to adapt.
        let deleted = || {
            event
                .deleted_plain_row()
                .filter(|_| policy.mode == Mode::Adapt)
        };
        let row = event.plain_row().or_else(deleted);
        let is_of_table = row.is_some() || event.is_envelope();
        let record_type = match is_of_table && (policy.several_types || dialect.mixes_tables()) {
            true => printable(&event.origin().to_string(), 1024),
            false => String::new(),
        };
        let embedded = event.embedded().filter(|_| policy.format == Expected::Auto);
        let payload = match (embedded, row) {
            (Some((schema, payload)), _) => self.embedded(schema, payload)?,
            (None, Some(row)) => self.learned(&record_type, row, dialect.has_kinds())?,
            (None, None) => self.any_json(bytes),
        };
        let plain = Plain {
            is_of_table: is_of_table && dialect.has_keys(),
            is_wrapped: event.json().len() < bytes.len(),
            record_type,
            event,
        };
        Ok(Valid {
            payload,
            plain: Some(plain),
        })
    }

    /// Keys are free to be anything, and are checked only when they carry a schema or belong to a
    /// table's event. `valid` is the record's value, which has the schema `value`.
    pub fn key<'e>(
        &mut self,
        event: &Event<'e>,
        valid: &Valid<'e>,
        value: Option<&Known>,
    ) -> Read<'e> {
        let plain = valid.plain.as_ref().filter(|it| it.is_of_table);
        let Some(bytes) = event.key else {
            return Ok(self.no_key(plain, value));
        };
        if let Some(frame) = Frame::of(self.topic.policy.framing, Side::Key, event, bytes) {
            // A serialised long or a binary UUID can start like a prefix, and even spell a real id.
            let may_be_chance = bytes.len() == 8 || matches!(frame.id, SchemaId::Id(0x100_0000..));
            if frame.is_in_header || !may_be_chance || self.has_baseline(|_| true) {
                return self.registered(&frame);
            }
            return match value
                .is_some_and(|it| it.is_envelope)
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
        let parts = match JsonParts::of(bytes) {
            Ok(parts) => parts,
            Err(fault) if bytes.starts_with(SCHEMA_LEAD_IN) => return Err(self.fault(&fault)),
            Err(_) => return Ok(None),
        };
        match (parts.connect(), plain) {
            (Some((schema, payload)), _) if self.is_embedded(schema) => {
                self.embedded(schema, payload)
            }
            (_, Some(plain)) => {
                let row = parts.wrapped().filter(|_| plain.is_wrapped);
                let has_kinds = plain.event.dialect.has_kinds();
                self.learned(&plain.record_type, row.unwrap_or(bytes), has_kinds)
            }
            // A tombstone names no table, and does not show whether its key is wrapped.
            _ if event.value.is_none()
                && parts.wrapped().is_none()
                && !self.topic.policy.several_types
                && (self.topic.schemas.history(Side::Key, ""))
                    .is_some_and(|it| it.definition.format == Format::PlainJson) =>
            {
                self.learned("", bytes, true)
            }
            _ => Ok(None),
        }
    }

    /// A null key is judged beside an envelope, and beside any row on a topic that has had keys.
    fn no_key<'e>(&mut self, plain: Option<&Plain<'_>>, value: Option<&Known>) -> Option<&'e [u8]> {
        let named = value.map_or("", |it| &it.record_type).rsplit_once('.');
        let (record_type, is_envelope) = match (plain, value) {
            (Some(plain), _) if value.is_none_or(|it| it.schema.format() == Format::PlainJson) => {
                (plain.record_type.clone(), plain.event.is_envelope())
            }
            (_, Some(value)) if value.schema.format() != Format::PlainJson => {
                let key_type = named.map(|(table, _)| format!("{table}.Key"));
                (key_type.unwrap_or_default(), value.is_envelope)
            }
            _ => return None,
        };
        if !is_envelope
            && self
                .topic
                .schemas
                .history(Side::Key, &record_type)
                .is_none()
        {
            return None;
        }
        if self.last_from(&Provenance::NoKey, &record_type).is_none() {
            let schema = self.topic.gate.learned(&Definition::no_key());
            self.remember_as(Provenance::NoKey, record_type, schema);
        }
        Some(&[])
    }

    fn fault(&self, fault: &Fault) -> Stop {
        reason::fault(self.side, fault).into()
    }

    fn has_baseline(&self, of: impl Fn(Format) -> bool) -> bool {
        self.topic.schemas.has_baseline(self.side, of)
    }

    fn remember(&mut self, provenance: Provenance, schema: Arc<Schema>) {
        self.remember_as(provenance, self.topic.record_type(&schema), schema);
    }

    fn remember_as(&mut self, provenance: Provenance, record_type: String, schema: Arc<Schema>) {
        let known = Known::new(&self.topic, self.side, provenance, record_type, schema);
        self.last = Some(known);
    }

    fn last_from(&self, provenance: &Provenance, record_type: &str) -> Option<&Schema> {
        let is_it = |it: &&Known| {
            it.provenance == *provenance && it.record_type.bytes().eq(record_type.bytes())
        };
        self.last.as_ref().filter(is_it).map(|it| &*it.schema)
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
            provenance: Provenance::Registry(id, last_naming),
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
            baseline.note(frame.id, naming, &schema);
        }
        self.remember(Provenance::Registry(frame.id, naming.to_vec()), schema);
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
                self.remember(Provenance::Embedded, cached);
                &inside[end + PAYLOAD_LEAD_IN.len()..]
            }
        };
        self.check(payload).ok().flatten()
    }

    fn last_embedded(&self) -> Option<&[u8]> {
        let known = self
            .last
            .as_ref()
            .filter(|it| it.provenance == Provenance::Embedded)?;
        Some(known.schema.definition().text.as_bytes())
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
            self.remember(Provenance::Embedded, self.topic.gate.embedded(schema));
        }
        self.check(payload)
    }

    /// A row or a key in plain JSON. Without `has_kinds`, only its columns' names count.
    fn learned<'e>(&mut self, record_type: &str, row: &'e [u8], has_kinds: bool) -> Read<'e> {
        if self.topic.policy.evolution == Evolution::None {
            return Ok(None);
        }
        let change = self.last_from(&Provenance::LearnedChange, record_type);
        if has_kinds
            && change
                .and_then(Schema::columns)
                .is_some_and(|it| it.allow(row))
        {
            return Ok(Some(row));
        }
        if self
            .last_from(&Provenance::LearnedBaseline, record_type)
            .is_none()
            && let Some(baseline) = self.topic.learned_baseline(self.side, record_type)
        {
            self.remember_as(
                Provenance::LearnedBaseline,
                record_type.to_owned(),
                baseline,
            );
        }
        let known = self.last_from(&Provenance::LearnedBaseline, record_type);
        let is_described = known
            .and_then(Schema::columns)
            .is_some_and(|it| match has_kinds {
                true => it.describe(row),
                false => it.name(row),
            });
        if !is_described {
            let seen = Columns::of(row).map_err(|fault| self.fault(&fault))?;
            let seen = if has_kinds {
                seen
            } else {
                seen.without_kinds()
            };
            let schema = self.topic.learn(self.side, record_type, seen);
            if let Some(fault) = schema.unreadable() {
                return Err(self.fault(&fault));
            }
            let it = Candidate {
                side: self.side,
                record_type,
                schema: &schema,
            };
            let provenance = match self.topic.is_learned_by_names(it) {
                true => Provenance::LearnedChange,
                false => Provenance::Other,
            };
            self.remember_as(provenance, record_type.to_owned(), schema);
        }
        Ok(Some(row))
    }

    /// Well-formed JSON with no schema starts no baseline, but cannot stand in for another format.
    fn any_json<'e>(&mut self, bytes: &'e [u8]) -> Option<&'e [u8]> {
        self.has_baseline(|format| format != Format::PlainJson)
            .then(|| {
                self.remember(Provenance::Other, Schema::any_json());
                bytes
            })
    }
}
