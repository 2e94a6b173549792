//! A walk that proves the common payload valid without indexing it or allocating.
//!
//! It knows what converters generate: types, properties, `required`, items, enums, and unions of
//! distinct JSON types. It never refuses anything. Where it meets another keyword, or a value that
//! does not fit, it gives up and the general validator decides.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::schema::json::{self, Cursor};
use crate::schema::model::{Kind, Model, Node, Slot, Test};
use crate::schema::window;

const MAX_DEPTH: usize = 64;
/// Enum values are compared one by one.
const MAX_VALUES: usize = 64;

pub struct FastPath {
    root: Slot,
    /// One for each node of the model.
    checks: Vec<Check>,
}

enum Check {
    GiveUp,
    Anything,
    Boolean,
    Integer,
    Number,
    String,
    /// Values as JSON text.
    OneOfStrings(Vec<String>),
    Array(Slot),
    Object(Box<Object>),
    /// Branches with the JSON type that each takes.
    Union(Vec<(u8, usize)>),
}

struct Object {
    /// By name.
    members: Vec<Member>,
    /// A bit for each required member.
    required: u128,
    unlisted: Option<Slot>,
    /// The member that came first last time. A producer keeps its order, so this is rarely wrong.
    first: AtomicUsize,
}

struct Member {
    name: Box<[u8]>,
    /// `"name":`, padded to the width of a window, and its own length.
    lead_in: (Box<[u8]>, usize),
    slot: Slot,
    required_bit: u128,
    next: AtomicUsize,
}

impl FastPath {
    pub fn new(model: &Model) -> Self {
        let checks = model
            .nodes
            .iter()
            .map(|node| check(model, node).unwrap_or(Check::GiveUp));
        Self {
            root: model.root,
            checks: checks.collect(),
        }
    }

    pub fn proves_valid(&self, payload: &[u8]) -> bool {
        let mut cursor = Cursor::new(payload);
        self.walk(self.root, &mut cursor, 0).is_some()
            && cursor.peek().is_none()
            && json::utf8(payload).is_ok()
    }

    #[inline(always)]
    fn walk(&self, slot: Slot, cursor: &mut Cursor<'_>, depth: usize) -> Option<()> {
        let first = cursor.peek()?;
        match &self.checks[slot.node] {
            Check::GiveUp => None,
            _ if first == b'n' => (slot.nullable && cursor.eat_exactly(b"null")).then_some(()),
            Check::Integer => cursor.eat_integer(64).then_some(()),
            Check::String => cursor.string().map(drop),
            Check::Object(object) => self.object(object, cursor, depth + 1),
            rarer => self.rarer(rarer, cursor, depth + 1),
        }
    }

    #[inline(never)]
    fn rarer(&self, check: &Check, cursor: &mut Cursor<'_>, depth: usize) -> Option<()> {
        let first = cursor.peek().filter(|_| depth < MAX_DEPTH)?;
        match check {
            Check::Anything => cursor.value().map(drop),
            Check::Boolean => {
                (cursor.eat_exactly(b"true") || cursor.eat_exactly(b"false")).then_some(())
            }
            Check::Number => cursor.number(),
            Check::OneOfStrings(values) => {
                let found = cursor.value().filter(|_| first == b'"')?;
                values
                    .iter()
                    .any(|value| value.as_bytes() == found)
                    .then_some(())
            }
            Check::Array(items) => {
                cursor.expect(b'[')?;
                let mut is_first = true;
                while !cursor.eat(b']') {
                    (std::mem::take(&mut is_first) || cursor.eat(b',')).then_some(())?;
                    self.walk(*items, cursor, depth)?;
                }
                Some(())
            }
            Check::Union(branches) => {
                let wanted = match first {
                    b'f' => b't',
                    b'-' | b'0'..=b'9' => b'0',
                    other => other,
                };
                let &(_, node) = branches
                    .iter()
                    .find(|(json_type, _)| *json_type == wanted)?;
                let nullable = false;
                self.walk(Slot { node, nullable }, cursor, depth)
            }
            Check::GiveUp | Check::Integer | Check::String | Check::Object(_) => None,
        }
    }

    fn object(&self, object: &Object, cursor: &mut Cursor<'_>, depth: usize) -> Option<()> {
        let (mut seen, mut guess) = (0, &object.first);
        cursor.expect(b'{').filter(|()| depth < MAX_DEPTH)?;
        let mut is_open = !cursor.eat(b'}');
        while is_open {
            let guessed = object.members.get(guess.load(Ordering::Relaxed));
            let found = match guessed.filter(|it| cursor.eat_start_of(&it.lead_in.0, it.lead_in.1))
            {
                None => object.find(&cursor.name()?.bytes(), guess),
                found => found,
            };
            if let Some(member) = found {
                (seen, guess) = (seen | member.required_bit, &member.next);
            }
            match found.map(|member| member.slot).or(object.unlisted) {
                Some(slot) => self.walk(slot, cursor, depth)?,
                None => cursor.value().map(drop)?,
            }
            is_open = cursor.eat(b',');
            (is_open || cursor.eat(b'}')).then_some(())?;
        }
        (seen == object.required).then_some(())
    }
}

impl Object {
    /// Also corrects the guess that missed it.
    fn find(&self, name: &[u8], guess: &AtomicUsize) -> Option<&Member> {
        let found = self.members.binary_search_by(|it| (*it.name).cmp(name));
        guess.store(found.ok()?, Ordering::Relaxed);
        self.members.get(found.ok()?)
    }
}

fn check(model: &Model, node: &Node) -> Option<Check> {
    let mut unlisted = None;
    for constraint in &node.traits().constraints {
        match (constraint.keyword.as_str(), &constraint.test) {
            ("type", _) => {}
            ("additionalProperties", Test::Schema(slot)) => unlisted = Some(*slot),
            _ => return None,
        }
    }
    if let Some(values) = &node.traits().values {
        let takes_strings =
            matches!(node.kind, Kind::String | Kind::Any) && values.len() <= MAX_VALUES;
        return takes_strings.then(|| Check::OneOfStrings(values.clone()));
    }
    Some(match &node.kind {
        Kind::Any => Check::Anything,
        Kind::Boolean => Check::Boolean,
        Kind::Integer { .. } => Check::Integer,
        Kind::Float { .. } => Check::Number,
        Kind::String | Kind::Bytes => Check::String,
        Kind::Array(items) => Check::Array(*items),
        Kind::Record(_) => Check::Object(Box::new(object(node, unlisted)?)),
        Kind::Union(nodes) => {
            // With no two branches of one type, `oneOf` and `anyOf` say the same.
            let mut branches: Vec<(u8, usize)> = Vec::new();
            for &node in nodes {
                let json_type = json_type(&model.nodes[node])?;
                branches
                    .iter()
                    .all(|(other, _)| *other != json_type)
                    .then_some(())?;
                branches.push((json_type, node));
            }
            Check::Union(branches)
        }
        _ => return None,
    })
}

/// A byte that stands for the one JSON type that a node admits, if there is just one.
fn json_type(node: &Node) -> Option<u8> {
    node.traits()
        .constraints
        .iter()
        .take(4)
        .find(|constraint| constraint.keyword == "type")?;
    Some(match node.kind {
        Kind::Boolean => b't',
        Kind::Integer { .. } | Kind::Float { .. } => b'0',
        Kind::String | Kind::Bytes => b'"',
        Kind::Array(_) => b'[',
        Kind::Record(_) => b'{',
        _ => return None,
    })
}

fn object(node: &Node, unlisted: Option<Slot>) -> Option<Object> {
    let mut required = 0u128;
    let mut members = Vec::new();
    for field in node.fields() {
        let required_bit = if field.may_be_absent {
            0
        } else {
            required.checked_add(1)?
        };
        required |= required_bit;
        let mut lead_in = format!("{}:", serde_json::to_string(&field.name).ok()?).into_bytes();
        let len = lead_in.len();
        lead_in.resize(len.max(window::BYTES), 0);
        members.push(Member {
            lead_in: (lead_in.into(), len),
            name: field.name.as_bytes().into(),
            slot: field.slot,
            required_bit,
            next: AtomicUsize::default(),
        });
    }
    Some(Object {
        members,
        required,
        unlisted,
        first: AtomicUsize::default(),
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::{Value, json};

    use crate::schema::tests::{damage, seeded};
    use crate::schema::{Definition, Format, json_schema};

    fn random_schema(random: &mut Rng, depth: u8) -> Value {
        let types = [
            "null", "boolean", "integer", "number", "string", "array", "object",
        ];
        let mut schema = json!({});
        for _ in 0..random.u8(..4) {
            let pick = random.u8(..if depth == 0 { 7 } else { 15 });
            let mut inner = || random_schema(random, depth - 1);
            let (keyword, value) = match pick {
                0..=2 => ("type", json!(random.choice(types))),
                3 => (
                    "type",
                    json!([random.choice(&types[..3]), random.choice(&types[3..])]),
                ),
                4 => ("enum", json!([random_value(random, 0), "b"])),
                5 => ("required", json!([random.choice(["a", "b"])])),
                6 => ("additionalProperties", json!(false)),
                7 | 8 => ("properties", json!({"a": inner(), "c": inner()})),
                9 => ("additionalProperties", inner()),
                10 => ("items", inner()),
                11 => return json!({"oneOf": [inner(), inner()]}),
                12 => return json!({"anyOf": [inner(), inner()]}),
                13 => return json!({"oneOf": [{"type": "null"}, inner()]}),
                _ => ("not", inner()),
            };
            schema[keyword] = value;
        }
        schema
    }

    fn random_value(random: &mut Rng, depth: u8) -> Value {
        match random.u8(..if depth == 0 { 5 } else { 8 }) {
            0 => Value::Null,
            1 => random.bool().into(),
            2 => random.i8(-1..2).into(),
            3 => 1.5.into(),
            4 => "a".into(),
            5 => (0..random.u8(..3))
                .map(|_| random_value(random, depth - 1))
                .collect(),
            _ => (0..3)
                .map(|_| {
                    (
                        random.choice(["a", "b", "c"]).unwrap(),
                        random_value(random, depth - 1),
                    )
                })
                .collect(),
        }
    }

    #[test]
    fn what_the_quick_walk_proves_valid_is_valid() {
        let (mut random, mut proved) = (seeded(), 0);
        for _ in 0..1000 {
            let schema = random_schema(&mut random, 3);
            let (_, program) =
                json_schema::compile(&Definition::new(Format::JsonSchema, schema.to_string()))
                    .unwrap();
            let Some(fast_path) = &program.fast_path else {
                continue;
            };
            for _ in 0..20 {
                let text = random_value(&mut random, 2).to_string().into_bytes();
                for text in [damage(&mut random, &text), text]
                    .iter()
                    .filter(|text| fast_path.proves_valid(text))
                {
                    proved += 1;
                    assert!(
                        program.validate_in_full(text).is_ok(),
                        "{schema} {}",
                        text.escape_ascii()
                    );
                }
            }
        }
        assert!(proved > 2000, "{proved}");
    }

    #[test]
    fn a_converters_schema_is_checked_without_allocating() {
        let nullable = |schema| json!({"oneOf": [{"type": "null"}, schema]});
        let row = json!({"type": "object", "title": "shop.Value", "properties": {
            "id": {"type": "integer", "connect.type": "int32", "connect.index": 0},
            "tags": nullable(json!({"type": "array", "items": nullable(json!({"type": "string"}))})),
        }});
        let schema = json!({"type": "object", "properties": {"before": nullable(row.clone()), "after": nullable(row)}});
        let (_, program) =
            json_schema::compile(&Definition::new(Format::JsonSchema, schema.to_string())).unwrap();
        let payload = br#"{"before":null,"after":{"id":1,"tags":["a",null]},"op":"c"}"#;
        assert_eq!(
            allocation_counter::measure(|| program.validate(payload).unwrap()).count_total,
            0
        );
    }
}
