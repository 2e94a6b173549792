//! Where in its event a dead letter's fault lies.
//!
//! A letter's `path` holds no row data, so it names no item of an array and no key of a map. It
//! leads from the top for a payload that does not fit its schema, and from the row for a change.

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::format::dead_letter::Letter;
use crate::gate::{Payload, Side};
use crate::policy::{Rule, Violation};
use crate::schema::{Schema, is_under, parse_json};
use crate::text::printable;

const MAX_FOUND_BYTES: usize = 400;

/// A member's name, or an item's index.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Step {
    Member(String),
    Item(usize),
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FaultPlace {
    /// `key` or `value`.
    #[schema(value_type = String)]
    pub side: Side,
    /// From the top of that side's JSON. With no steps, the fault is in all of it.
    pub path: Vec<Step>,
    /// The member that the object at `path` lacks, if that is the fault.
    pub missing: Option<String>,
    /// The value at `path`, as text if it had to be cut.
    pub found: Option<Value>,
}

/// A key or a value that could be decoded.
pub struct Readable<'a> {
    pub json: &'a Value,
    pub payload: Payload<'a>,
    pub row: Option<&'a [Step]>,
}

impl FaultPlace {
    /// `None` if the fault lies with neither.
    pub fn side_of(letter: &Letter) -> Option<Side> {
        let of_record = [Rule::Queued, Rule::Oversize, Rule::BrokerRefused].map(Rule::name);
        (!of_record.contains(&&*letter.rule)).then(|| Violation::side_in(&letter.reason))
    }

    pub fn find(letter: &Letter, side: Side, readable: Option<Readable<'_>>) -> Self {
        let whole = Self {
            side,
            path: Vec::new(),
            missing: None,
            found: None,
        };
        let path = letter.path.trim_start_matches('$');
        let Some(readable) = readable.filter(|_| !path.is_empty()) else {
            return whole;
        };
        let (json, payload) = (readable.json, &readable.payload);
        let mut root = readable.row.unwrap_or_default().to_vec();
        let mut items = None;
        if letter.rule == Rule::PayloadMismatch.name() {
            // What lies around the row's envelope, as in a CloudEvent, has no schema.
            root.pop();
            items = path.contains("[]").then(|| Items::of(payload, path));
        } else if let Some(row) = root.last_mut()
            && Violation::is_in_before(&letter.reason)
        {
            *row = Step::Member("before".into());
        }
        let (path, missing) = follow(json, root, path, items.flatten());
        let found = at(json, &path).filter(|_| missing.is_none()).map(cut);
        Self {
            path,
            missing,
            found,
            ..whole
        }
    }
}

fn cut(value: &Value) -> Value {
    let text = (value.as_str()).map_or_else(|| value.to_string(), str::to_owned);
    match text.len() > MAX_FOUND_BYTES {
        true => printable(&text, MAX_FOUND_BYTES).into(),
        false => value.clone(),
    }
}

fn at<'v>(json: &'v Value, steps: &[Step]) -> Option<&'v Value> {
    steps.iter().try_fold(json, |value, step| match step {
        Step::Member(name) => value.get(name),
        Step::Item(index) => value.get(index),
    })
}

pub fn at_mut<'v>(json: &'v mut Value, steps: &[Step]) -> Option<&'v mut Value> {
    steps.iter().try_fold(json, |value, step| match step {
        Step::Member(name) => value.get_mut(name),
        Step::Item(index) => value.get_mut(index),
    })
}

/// Follows `path` from `steps` as far as `json` goes. Also gives the member that is not there.
fn follow(
    json: &Value,
    mut steps: Vec<Step>,
    path: &str,
    mut items: Option<Items<'_>>,
) -> (Vec<Step>, Option<String>) {
    let mut rest = path;
    while let Some(here) = at(json, &steps).filter(|_| !rest.is_empty()) {
        if let Some(inside) = rest.strip_prefix("[]") {
            let outer = &path[..path.len() - rest.len()];
            let item = items.as_mut().and_then(|it| it.faulty(&steps, outer));
            let Some(item) = item.filter(|it| at(here, std::slice::from_ref(it)).is_some()) else {
                break;
            };
            steps.push(item);
            rest = inside;
            continue;
        }
        let Some(members) = here.as_object() else {
            break;
        };
        let wanted = rest.strip_prefix('.').unwrap_or(rest);
        // A name can hold dots, so the longest one that fits is meant.
        let names = members.keys().map(|name| (printable(name, 128), name));
        let fitting = names.filter(|(written, _)| is_under(wanted, written));
        let Some((written, name)) = fitting.max_by_key(|(written, _)| written.len()) else {
            return (steps, Some(wanted.to_owned()));
        };
        steps.push(Step::Member(name.clone()));
        rest = &wanted[written.len()..];
    }
    (steps, None)
}

/// Finds which item of an array or a map is refused, by validating fewer and fewer of them.
struct Items<'a> {
    written: Value,
    schema: &'a Schema,
    path: &'a str,
}

impl<'a> Items<'a> {
    fn of(payload: &'a Payload<'_>, path: &'a str) -> Option<Self> {
        Some(Self {
            written: parse_json(payload.bytes)?,
            schema: &payload.schema,
            path,
        })
    }

    /// The item of what `steps` lead to, whose path is `outer`. `None` unless it is certain.
    fn faulty(&mut self, steps: &[Step], outer: &str) -> Option<Step> {
        let all = at(&self.written, steps)?.clone();
        let items: Vec<_> = match &all {
            Value::Array(items) => (0..items.len()).map(Step::Item).collect(),
            Value::Object(members) => members.keys().cloned().map(Step::Member).collect(),
            _ => return None,
        };
        let path = self.path;
        let mut fault_among_first = |count: usize| {
            *at_mut(&mut self.written, steps)? = match &all {
                Value::Object(members) => members.clone().into_iter().take(count).collect(),
                _ => all.as_array()?[..count].into(),
            };
            let fault = self.schema.validate(self.written.to_string().as_bytes());
            fault.err().map(|fault| fault.path())
        };
        let counts = Vec::from_iter(1..=items.len());
        let index = counts.partition_point(|it| fault_among_first(*it).as_deref() != Some(path));
        let item = items.get(index)?.clone();
        let is_own = |it: String| outer.is_empty() || is_under(&it, outer);
        let is_certain = !fault_among_first(index).is_some_and(is_own);
        // The search goes on inside that item.
        fault_among_first(index + 1);
        is_certain.then_some(item)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::format::dead_letter::read::tests::sample;
    use crate::schema::{Definition, Format};

    fn place(rule: Rule, path: &str, json: Value, schema: Arc<Schema>, row: &[Step]) -> Value {
        let letter = Letter {
            rule: rule.name().into(),
            path: path.into(),
            ..sample()
        };
        let text = json.to_string();
        let readable = Readable {
            json: &json,
            payload: Payload {
                bytes: text.as_bytes(),
                schema,
            },
            row: Some(row),
        };
        let found = FaultPlace::find(&letter, Side::Value, Some(readable));
        json!([found.path, found.missing, found.found])
    }

    #[test]
    fn a_change_is_placed_in_the_row_and_never_in_its_envelope() {
        let place = |path| {
            let event = json!({"after": {"a": 1, "a.b": 2, "tags": [1]}, "op": "c"});
            let row = [Step::Member("after".into())];
            place(Rule::FieldRemoved, path, event, Schema::any_json(), &row)
        };
        assert_eq!(place("op"), json!([["after"], "op", null]));
        assert_eq!(place("a.b"), json!([["after", "a.b"], null, 2]));
        assert_eq!(place("tags[]"), json!([["after", "tags"], null, [1]]));
    }

    #[test]
    fn the_refused_item_of_nested_arrays_and_maps_is_found() {
        let schema = json!({"type": "object", "properties": {"grid": {"type": "array", "items":
            {"type": "object", "additionalProperties": {"type": "integer"}}}}});
        let definition = Definition::new(Format::JsonSchema, schema.to_string());
        let schema = Arc::new(Schema::new(definition));
        let event = json!({"grid": [{"a": 1}, {}, {"b": 2, "c": "x", "d": "y"}, {"e": "z"}]});
        let fault = schema.validate(event.to_string().as_bytes()).unwrap_err();
        assert_eq!(
            place(Rule::PayloadMismatch, &fault.path(), event, schema, &[]),
            json!([["grid", 2, "c"], null, "x"])
        );
    }
}
