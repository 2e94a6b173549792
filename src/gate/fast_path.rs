//! Passes the usual record: one whose key and value are valid under their very baselines, in
//! Connect JSON, Avro or JSON Schema.
//!
//! The fold holds each baseline's check, so this takes no cache, hash or lock, however many
//! topics there are. It never refuses anything. Any other record is judged in full.

use super::baselines::BaselineHistory;
use super::framing::Frame;
use super::reader::{PAYLOAD_LEAD_IN, SCHEMA_LEAD_IN};
use super::status::TopicRules;
use super::{Event, Side};
use crate::cdc::SourceTime;
use crate::policy::{Evolution, Framing};
use crate::schema::{Format, json};

pub struct FastPath<'a> {
    framing: Framing,
    key: Option<&'a BaselineHistory>,
    value: &'a BaselineHistory,
}

impl<'a> FastPath<'a> {
    pub fn of(
        TopicRules {
            policy, schemas, ..
        }: TopicRules<'a>,
    ) -> Option<Self> {
        let baseline = |side| {
            schemas.history(side, "").filter(|history| {
                let is_covered = match history.definition.format {
                    Format::ConnectJson => true,
                    // With no evolution, being the baseline does not lift a quarantine.
                    Format::Avro | Format::JsonSchema => policy.evolution != Evolution::None,
                    Format::Protobuf | Format::PlainJson => false,
                };
                let refused = schemas.refused_by_registry(side, history.baseline.fingerprint);
                is_covered && refused.is_none()
            })
        };
        let is_expected = |value: &&BaselineHistory| {
            policy.format.admits(value.definition.format)
                && policy.schema.is_none()
                && !policy.several_types
        };
        Some(Self {
            value: baseline(Side::Value).filter(is_expected)?,
            key: baseline(Side::Key),
            framing: policy.framing,
        })
    }

    pub fn passes(&self, event: &Event<'_>) -> bool {
        let is_undated =
            self.value.is_undated() || self.key.is_some_and(BaselineHistory::is_undated);
        let value_passes = match event.value {
            None => true,
            Some(_) if is_undated => self
                .source_time(event)
                .is_some_and(|it| it.source_ts_ms.is_none()),
            Some(_) => self.valid_value(event).is_some(),
        };
        value_passes && event.key.is_none_or(|key| self.key_passes(event, key))
    }

    /// `None` unless the value is the usual one.
    pub fn source_time(&self, event: &Event<'_>) -> Option<SourceTime> {
        let payload = self.valid_value(event)?;
        Some(SourceTime::read(|path| match self.value.registered() {
            Some((_, check)) => check.leaf(payload, path),
            None => json::leaf(payload, path),
        }))
    }

    #[inline(always)]
    fn valid_value<'e>(&self, event: &Event<'e>) -> Option<&'e [u8]> {
        let bytes = event.value?;
        match Frame::of(self.framing, Side::Value, event, bytes) {
            Some(frame) => valid_framed(self.value, &frame),
            None => valid_embedded(self.value, bytes),
        }
    }

    fn key_passes<'e>(&self, event: &Event<'e>, bytes: &'e [u8]) -> bool {
        match Frame::of(self.framing, Side::Key, event, bytes) {
            Some(frame) => self.key.and_then(|it| valid_framed(it, &frame)).is_some(),
            // A key that is no object carries no schema, and is free to be anything.
            None if json::Cursor::new(bytes).peek() != Some(b'{') => true,
            None => self.key.and_then(|it| valid_embedded(it, bytes)).is_some(),
        }
    }
}

#[inline(always)]
fn valid_framed<'e>(baseline: &BaselineHistory, frame: &Frame<'e>) -> Option<&'e [u8]> {
    let (id, check) = baseline.registered()?;
    (*id == frame.id && check.proves_valid(frame.payload)).then_some(frame.payload)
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
