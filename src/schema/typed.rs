//! A schema's payloads to and from the typed row.

use base64::prelude::*;
use serde_json::Value;

use super::model::{Kind, Slot};
use super::row::{Datum, Fitted, Notation, Reading, read_json, read_slot, write_json};
use super::{Fault, Format, Schema, Validator, avro, protobuf, show};

impl Schema {
    /// What a payload means. A binary one has to be valid, and JSON only well formed.
    pub fn decode(&self, payload: &[u8]) -> Result<Datum, Box<Fault>> {
        self.read(payload, true)
    }

    /// A valid payload that means `datum`. The same value always gives the same bytes.
    ///
    /// Text and JSON documents stand in for each other. Apart from that, the payload decodes to a
    /// value that equals `datum`, or the fault names the column that does not fit.
    pub fn encode(&self, datum: &Datum) -> Result<Vec<u8>, Box<Fault>> {
        let payload = match self.codec()? {
            (model, Validator::Avro(program)) => avro::encode(program, model, datum),
            (model, Validator::Protobuf(program, _)) => protobuf::encode(program, model, datum),
            (_, Validator::PlainJson(_)) => write_json(None, datum),
            (model, _) => write_json(Some(model), datum),
        }?;
        self.validate(&payload).map(|()| payload)
    }

    /// Reads JSON in the form of [`Datum::to_json`] as a value of this schema.
    pub fn parse(&self, json: &[u8]) -> Result<Datum, Box<Fault>> {
        read_json(Some(&self.readable()?.0), json, Notation::People)
    }

    /// A payload in the form of [`Datum::to_json`], if parsing and encoding that gives the same row
    /// again. Then an edit changes nothing but what was edited.
    pub fn editable(&self, payload: &[u8]) -> Option<Value> {
        let datum = self.decode(payload).ok()?;
        let json = datum.to_json();
        let parsed = self.parse(json.to_string().as_bytes()).ok()?;
        let again = self.encode(&parsed).ok()?;
        // The typed row does not say which branch of a union held a value.
        let is_union = |kind: &Kind| matches!(kind, Kind::Union(branches) if branches.len() > 1);
        let is_same = again == payload
            || !self.model().ok()?.nodes.iter().any(|it| is_union(&it.kind))
                && self.decode(&again).ok()? == datum;
        is_same.then_some(json)
    }

    /// What a reader with this schema takes for the field of `record` where a payload lacks it.
    pub fn default_of(&self, record: Slot, name: &str) -> Option<Datum> {
        let model = self.model().ok()?;
        let field = model
            .node(record)
            .fields()
            .iter()
            .find(|it| it.name == name)?;
        let text = field.default.as_ref()?;
        let is_avro_bytes = self.format() == Format::Avro
            && matches!(
                model.node(field.slot).kind,
                Kind::Bytes | Kind::Fixed { .. }
            );
        // Avro writes each byte as one character, where Connect has base64.
        let text = match serde_json::from_str::<String>(text) {
            Ok(chars) if is_avro_bytes => {
                let bytes = Vec::from_iter(chars.chars().map(|it| it as u8));
                Value::from(BASE64_STANDARD.encode(bytes)).to_string()
            }
            _ => text.to_string(),
        };
        read_slot(
            model,
            Some(field.slot),
            text.as_bytes(),
            Notation::Converter,
        )
        .ok()
    }

    /// The payload as JSON, with its values as they are written. A binary one has to be valid.
    pub fn show(&self, payload: &[u8]) -> Option<Value> {
        self.codec().ok()?;
        match self.format() {
            Format::Avro | Format::Protobuf => self.read(payload, false).ok().map(show::as_written),
            _ => show::parse_json(payload),
        }
    }

    fn read(&self, payload: &[u8], by_meaning: bool) -> Fitted {
        match self.codec()? {
            (model, Validator::Avro(program)) => {
                program.validate(payload)?;
                avro::decode(program, Reading::new(model, by_meaning), payload)
            }
            (model, Validator::Protobuf(program, _)) => {
                program.validate(payload)?;
                protobuf::decode(program, Reading::new(model, by_meaning), payload)
            }
            // What is learned from plain JSON describes the row, and not its envelope.
            (_, Validator::PlainJson(_)) => read_json(None, payload, Notation::Converter),
            (model, _) => read_json(Some(model), payload, Notation::Converter),
        }
    }
}
