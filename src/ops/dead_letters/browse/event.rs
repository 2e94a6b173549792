//! A dead letter's event as people read it, whatever format carried it.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::fault::{FaultPlace, Readable, Step, at_mut};
use crate::cdc::{Content, JsonParts, Op, dialect};
use crate::format::dead_letter::Letter;
use crate::gate::{Gate, Payload, Side};
use crate::schema::{Datum, Format};
use crate::services::{JudgeError, LiveJudge};
use crate::wire::Headers;

#[derive(Debug, Serialize, ToSchema)]
pub struct Event {
    /// Null if the event does not say.
    pub operation: Option<Operation>,
    pub key: Option<Shown>,
    pub value: Option<Shown>,
    /// False if the letter is too large to be shown here, or is damaged. `value` is then null.
    pub is_whole: bool,
    /// Where the value's JSON has the row's columns.
    pub row: Option<Vec<Step>>,
    /// Null for a rule that lies with no part of the event.
    pub fault: Option<FaultPlace>,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Insert,
    Update,
    Delete,
    Snapshot,
    Truncate,
    Tombstone,
}

/// A key or a value.
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Shown {
    /// Decimals, dates and times are as people write them, and bytes are `\x` and hexadecimal.
    Json(Value),
    Text(String),
    Hex(String),
}

impl Shown {
    fn of(bytes: &[u8], datum: Option<&Datum>) -> Self {
        match (datum, str::from_utf8(bytes)) {
            (Some(datum), _) => Self::Json(datum.to_shown_json()),
            (None, Ok(text)) if !text.contains('\0') => Self::Text(text.to_owned()),
            (None, _) => Self::Hex(format!("\\x{}", hex::encode(bytes))),
        }
    }

    fn json(&self) -> Option<&Value> {
        match self {
            Self::Json(json) => Some(json),
            Self::Text(_) | Self::Hex(_) => None,
        }
    }
}

impl Event {
    pub async fn of(
        judge: &mut LiveJudge<'_>,
        letter: &Letter,
        is_whole: bool,
    ) -> Result<Self, JudgeError> {
        let (content, is_whole) = (&letter.content, is_whole && letter.damage.is_none());
        let key_payload = judge.unframed(&letter.topic, content, Side::Key).await?;
        let value_payload = judge.unframed(&letter.topic, content, Side::Value).await?;
        let [key_datum, value_datum] = [&key_payload, &value_payload].map(|payload| {
            let payload = payload.as_ref()?;
            let datum = payload.schema.decode(payload.bytes).ok()?;
            // Text such as `1.00` is JSON only by chance.
            let is_tree = matches!(datum.kind(), "object" | "array");
            (is_tree || payload.schema.format() != Format::PlainJson).then_some(datum)
        });
        let key = (content.key.as_deref()).map(|it| Shown::of(it, key_datum.as_ref()));
        let mut value = (content.value.as_deref()).map(|it| Shown::of(it, value_datum.as_ref()));

        let headers = content.headers.view();
        if let (Some(Shown::Json(json)), Some(payload)) = (&mut value, &value_payload) {
            decode_inside(&judge.source.services.gate, payload, headers, json);
        }
        let (key_json, value_json) = (
            key.as_ref().and_then(Shown::json),
            value.as_ref().and_then(Shown::json),
        );
        let row = value_json.and_then(|json| place_of_row(json, headers));
        let fault = FaultPlace::side_of(letter).map(|side| {
            let (json, payload, row) = match side {
                Side::Key => (key_json, key_payload, None),
                Side::Value => (value_json, value_payload, row.as_deref()),
            };
            let readable = json.zip(payload);
            let readable = readable.map(|(json, payload)| Readable { json, payload, row });
            FaultPlace::find(letter, side, readable)
        });
        let operation = match value_datum {
            Some(datum) => operation(Content::of(datum, headers)),
            None => (is_whole && value.is_none()).then_some(Operation::Tombstone),
        };
        Ok(Self {
            operation,
            key,
            value,
            is_whole,
            row,
            fault,
        })
    }
}

/// Gives their meaning to the values of `json` that have a schema of their own inside `outer`.
fn decode_inside<'e>(
    gate: &Gate,
    outer: &Payload<'e>,
    headers: Headers<'e>,
    json: &mut Value,
) -> Option<()> {
    let inner = gate.payload_inside(outer, headers)?;
    let steps = steps_to(str::from_utf8(outer.bytes).ok()?, inner.bytes)?;
    *at_mut(json, &steps)? = inner.schema.decode(inner.bytes).ok()?.to_shown_json();
    Some(())
}

fn operation(content: Content) -> Option<Operation> {
    let event = match content {
        Content::Row(event) => event,
        Content::Tombstone => return Some(Operation::Tombstone),
        Content::Control | Content::Unknown => return None,
    };
    Some(match event.op {
        Op::Create if event.is_flattened => return None,
        Op::Create => Operation::Insert,
        Op::Update => Operation::Update,
        Op::Delete => Operation::Delete,
        Op::Read => Operation::Snapshot,
        Op::Truncate => Operation::Truncate,
    })
}

fn place_of_row(value: &Value, headers: Headers<'_>) -> Option<Vec<Step>> {
    let text = value.as_object().map(|_| value.to_string())?;
    let event = dialect::plain(JsonParts::of(text.as_bytes()).ok()?, headers);
    let flattened = (!event.is_envelope()).then_some(text.as_bytes());
    let row = flattened.or(event.plain_row().or(event.deleted_plain_row()))?;
    steps_to(&text, row)
}

/// From the top of JSON to `part`, which is a slice of it.
fn steps_to(mut json: &str, part: &[u8]) -> Option<Vec<Step>> {
    let holds = |it: &RawValue| it.get().as_bytes().as_ptr_range().contains(&part.as_ptr());
    let mut steps = Vec::new();
    while json.as_ptr() != part.as_ptr() {
        let (step, inner) = match serde_json::from_str::<Vec<&RawValue>>(json) {
            Ok(items) => {
                let (at, item) = items.into_iter().enumerate().find(|it| holds(it.1))?;
                (Step::Item(at), item)
            }
            Err(_) => {
                let members: HashMap<String, &RawValue> = serde_json::from_str(json).ok()?;
                let (name, member) = members.into_iter().find(|it| holds(it.1))?;
                (Step::Member(name), member)
            }
        };
        steps.push(step);
        json = inner.get();
    }
    Some(steps)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::wire::HeaderList;

    fn row(value: Value) -> Value {
        json!(place_of_row(&value, HeaderList::default().view()))
    }

    #[test]
    fn the_row_is_found_in_each_layout() {
        let envelope =
            |before, after| json!({"before": before, "after": after, "source": {}, "op": "u"});
        let (id, null) = (|| json!({"id": 1}), || Value::Null);
        assert_eq!(row(envelope(id(), id())), json!(["after"]));
        assert_eq!(row(envelope(id(), null())), json!(["before"]));
        assert_eq!(row(envelope(null(), null())), null());
        assert_eq!(row(json!({"id": 1, "after": {"a": 2}})), json!([]));
        let canal = json!({"isDdl": false, "type": "INSERT", "table": "t", "data": [{"id": "1"}]});
        assert_eq!(row(canal), json!(["data", 0]));
    }
}
