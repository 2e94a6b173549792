//! Passes the usual record: one whose key and value are valid under their very baselines. In
//! plain JSON, that is a Debezium envelope whose rows have nothing to teach.
//!
//! The fold holds each baseline's check, so this takes no cache, hash or lock, however many
//! topics there are. It never refuses anything. Any other record is judged in full.

use super::framing::{Frame, PAYLOAD_LEAD_IN, SCHEMA_LEAD_IN};
use super::history::BaselineHistory;
use super::status::TopicRules;
use super::{Event, Side};
use crate::cdc::{JsonParts, SourceTime, dialect};
use crate::policy::{Evolution, Expected, Framing};
use crate::schema::{Format, json};

pub struct FastPath<'a> {
    framing: Framing,
    is_plain: bool,
    key: Option<&'a BaselineHistory>,
    /// The key's baseline, even if this path does not cover its format.
    any_key: Option<&'a BaselineHistory>,
    value: &'a BaselineHistory,
}

impl<'a> FastPath<'a> {
    pub fn of(topic: TopicRules<'a>) -> Option<Self> {
        let (policy, schemas) = (topic.policy, topic.schemas);
        let is_plain = schemas.history(Side::Value, "")?.definition.format == Format::PlainJson;
        let baseline = |side| {
            schemas.history(side, "").filter(|history| {
                let is_covered = match history.definition.format {
                    // That policy reads even a key's schema as one of its columns.
                    Format::ConnectJson => policy.format != Expected::Json,
                    // With no evolution, being the baseline does not lift a quarantine.
                    Format::Avro | Format::JsonSchema | Format::Protobuf => {
                        policy.evolution != Evolution::None
                    }
                    Format::PlainJson => {
                        is_plain && !schemas.has_baseline(side, |it| it != Format::PlainJson)
                    }
                };
                let refused = schemas.refused_by_registry(side, history.baseline.fingerprint);
                is_covered && refused.is_none()
            })
        };
        let is_expected = |value: &&BaselineHistory| {
            policy.format.admits(value.definition.format)
                && policy.schema.is_none()
                && !policy.several_types
                && (topic.compares_schemas() || schemas.waiting().next().is_none())
        };
        Some(Self {
            value: baseline(Side::Value).filter(is_expected)?,
            key: baseline(Side::Key),
            any_key: schemas.history(Side::Key, ""),
            framing: policy.framing,
            is_plain,
        })
    }

    pub fn passes(&self, event: &Event<'_>) -> bool {
        let is_settled = self.value.is_settled && self.key.is_none_or(|it| it.is_settled);
        let value_passes = match (event.value, self.is_plain) {
            (None, _) => is_settled || !self.is_plain,
            (Some(bytes), true) => is_settled && self.is_plain_envelope(event, bytes),
            (Some(_), false) => (self.valid_value(event))
                .is_some_and(|it| is_settled || self.is_latest_of_its_table(event, it)),
        };
        value_passes
            && match event.key {
                Some(key) => self.key_passes(event, key),
                None => event.value.is_none() || self.takes_null_keys(),
            }
    }

    fn is_plain_envelope<'e>(&self, event: &Event<'e>, bytes: &'e [u8]) -> bool {
        Frame::of(self.framing, Side::Value, event, bytes).is_none()
            && (self.value.row_check()).is_some_and(|row| dialect::is_envelope_of(bytes, row))
    }

    /// On a topic that has changed, it has to be noted when each table takes up the baselines.
    #[inline(never)]
    fn is_latest_of_its_table(&self, event: &Event<'_>, payload: &[u8]) -> bool {
        let (dialect, is_envelope) = self.value.dialect();
        let leaves = |path: &[&str]| self.value.registered()?.check.leaf(payload, path);
        let read = match self.value.definition.format {
            Format::Avro | Format::Protobuf => {
                dialect::Event::of_leaves(dialect, &leaves, event.headers)
            }
            _ => {
                let parts = JsonParts::of(payload).unwrap_or_default();
                dialect::Event::of_json(dialect, parts, event.headers)
            }
        };
        // The table of any other row may be in its key.
        let is_latest = is_envelope && {
            let table = read.origin();
            let mut sides = [self.value].into_iter().chain(self.key);
            sides.all(|it| it.is_settled || it.tables.is_at(&table, it.baseline.fingerprint))
        };
        is_latest || !read.source().has_order()
    }

    fn takes_null_keys(&self) -> bool {
        match self.any_key {
            Some(key) => key.is_settled && key.definition.is_no_key(),
            None => !self.is_plain && !self.value.dialect().1,
        }
    }

    /// `None` unless the value is the usual one.
    pub fn source_time(&self, event: &Event<'_>) -> Option<SourceTime> {
        let payload = self.valid_value(event)?;
        Some(SourceTime::read(|path| match self.value.registered() {
            Some(registered) => registered.check.leaf(payload, path),
            None => json::leaf(payload, path),
        }))
    }

    #[inline(always)]
    fn valid_value<'e>(&self, event: &Event<'e>) -> Option<&'e [u8]> {
        let bytes = event.value?;
        match Frame::of(self.framing, Side::Value, event, bytes) {
            Some(frame) => self.valid_framed(self.value, &frame),
            None => valid_embedded(self.value, bytes),
        }
    }

    fn key_passes<'e>(&self, event: &Event<'e>, bytes: &'e [u8]) -> bool {
        match Frame::of(self.framing, Side::Key, event, bytes) {
            Some(frame) => self
                .key
                .and_then(|it| self.valid_framed(it, &frame))
                .is_some(),
            // A key that is no object carries no schema, and is free to be anything.
            None if json::Cursor::new(bytes).peek() != Some(b'{') => true,
            None => self.key.is_some_and(|key| match key.definition.format {
                Format::PlainJson => key.row_check().is_some_and(|it| it.proves(bytes)),
                _ => valid_embedded(key, bytes).is_some(),
            }),
        }
    }

    #[inline(always)]
    fn valid_framed<'e>(&self, baseline: &BaselineHistory, frame: &Frame<'e>) -> Option<&'e [u8]> {
        let registered = baseline.registered().filter(|it| it.id == frame.id)?;
        let payload = match &registered.naming {
            None => frame.payload,
            Some(naming) => {
                let split = frame.split_message(self.framing);
                split.filter(|it| it.0.iter().eq(naming))?.1
            }
        };
        registered.check.proves_valid(payload).then_some(payload)
    }
}

fn valid_embedded<'e>(baseline: &BaselineHistory, bytes: &'e [u8]) -> Option<&'e [u8]> {
    let payload = bytes
        .strip_prefix(SCHEMA_LEAD_IN)?
        .strip_prefix(baseline.definition.text.as_bytes())?
        .strip_prefix(PAYLOAD_LEAD_IN)?
        .strip_suffix(b"}")?;
    baseline.connect_check()?.validate(payload).ok()?;
    Some(payload)
}
