//! Passes the usual record in Connect JSON: one whose key and value are valid under the very text
//! of their baselines.
//!
//! The ledger holds that text and its check, so this takes no cache, hash or lock, however many
//! topics there are. It never refuses anything. Any other record is judged in full.

use super::framing::Frame;
use super::ledger::Lineage;
use super::reader::{PAYLOAD_LEAD_IN, SCHEMA_LEAD_IN};
use super::standing::Topic;
use super::{Event, Side};
use crate::cdc::Stamp;
use crate::policy::{Expected, Framing};
use crate::schema::{Format, json};

pub struct Usual<'a> {
    framing: Framing,
    key: Option<&'a Lineage>,
    value: &'a Lineage,
}

impl<'a> Usual<'a> {
    pub fn of(
        Topic {
            policy, history, ..
        }: Topic<'a>,
    ) -> Option<Self> {
        let reads_embedded = matches!(policy.format, Expected::Auto | Expected::ConnectJson)
            && policy.schema.is_none();
        let baseline = |side| {
            history.lineage(side, "").filter(|lineage| {
                let refused = history.refused_by_registry(side, lineage.baseline.fingerprint);
                lineage.definition.format == Format::ConnectJson && refused.is_none()
            })
        };
        Some(Self {
            value: baseline(Side::Value).filter(|_| reads_embedded && !policy.several_types)?,
            key: baseline(Side::Key),
            framing: policy.framing,
        })
    }

    pub fn passes(&self, event: &Event<'_>) -> bool {
        self.check(event).is_some()
    }

    fn check<'e>(&self, event: &Event<'e>) -> Option<()> {
        let unframed = |side, bytes: &'e [u8]| {
            let frame = Frame::of(self.framing, side, event, bytes);
            frame.is_none().then_some(bytes)
        };
        if let Some(key) = event.key {
            // A key that is no object carries no schema, and is free to be anything.
            if json::Cursor::new(unframed(Side::Key, key)?).peek() == Some(b'{') {
                valid_payload(self.key?, key)?;
            }
        }
        let Some(value) = event.value else {
            return Some(());
        };
        let payload = valid_payload(self.value, unframed(Side::Value, value)?)?;
        let is_undated = self.value.is_undated() || self.key.is_some_and(Lineage::is_undated);
        let stamp = || Stamp::read(|path| json::leaf(payload, path));
        (!is_undated || stamp().source_ts_ms.is_none()).then_some(())
    }
}

fn valid_payload<'e>(baseline: &Lineage, bytes: &'e [u8]) -> Option<&'e [u8]> {
    let payload = bytes
        .strip_prefix(SCHEMA_LEAD_IN)?
        .strip_prefix(baseline.definition.text.as_bytes())?
        .strip_prefix(PAYLOAD_LEAD_IN)?
        .strip_suffix(b"}")?;
    baseline.connect_check()?.validate(payload).ok()?;
    Some(payload)
}
