//! Connect JSON: the schema that JsonConverter embeds in each record, and a walk over its payload.
//!
//! The walk expects members in the schema's order, as the converter writes them, and looks up any
//! others by name. It allocates only for a name or a base64 string written with escapes. Its depth
//! is that of the schema, which serde_json bounds.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::fault::{ITEMS, grammar};
use super::json::{self, Cursor, Text};
use super::model::{Field, Kind, Model, Node, Slot, Traits};
use super::{Fault, Format};

/// Twice MySQL's limit on columns, and five times PostgreSQL's.
const MAX_FIELDS: usize = 8192;
const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

/// The check for one value. It is kept small, since every baseline holds one.
#[derive(PartialEq)]
pub struct Program {
    shape: Shape,
    /// Connect reads null, and a missing member, as the default where there is one.
    takes_null: bool,
}

#[derive(PartialEq)]
enum Shape {
    Boolean,
    Integer {
        bits: u8,
    },
    Float,
    String,
    Bytes,
    /// Base64, or a number under `decimal.format=NUMERIC`.
    Decimal,
    Array(Box<Program>),
    Map(Box<[Program; 2]>),
    Struct(Arc<Struct>),
}

#[derive(PartialEq)]
struct Struct {
    members: Box<[Member]>,
    /// What the converter writes before each value, end to end: `"id":`, then `,"name":` and so on.
    lead_ins: Box<[u8]>,
    /// The members' positions, in the order of their names.
    by_name: Box<[u16]>,
    required: usize,
    /// Whether it may have members that its schema lacks.
    is_open: bool,
}

#[derive(PartialEq)]
struct Member {
    lead_in: std::ops::Range<u32>,
    program: Program,
}

pub fn compile(text: &str) -> Result<(Model, Program), String> {
    let value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let mut nodes = Vec::new();
    let (root, program) = schema(&value, &mut nodes)?;
    nodes.shrink_to_fit();
    Ok((
        Model {
            format: Format::ConnectJson,
            nodes,
            root,
        },
        program,
    ))
}

fn schema(value: &Value, nodes: &mut Vec<Node>) -> Result<(Slot, Program), String> {
    let object = value.as_object().ok_or("a schema must be an object")?;
    let text = |key| object.get(key).and_then(Value::as_str);
    let type_name = text("type").ok_or("`type` is missing")?;
    let mut inner = |key| schema(object.get(key).ok_or(format!("`{key}` is missing"))?, nodes);
    let integer = |bits| (Kind::Integer { bits }, Shape::Integer { bits });
    let (kind, shape) = match type_name {
        "boolean" => (Kind::Boolean, Shape::Boolean),
        "int8" => integer(8),
        "int16" => integer(16),
        "int32" => integer(32),
        "int64" => integer(64),
        "float" | "float32" => (Kind::Float { bits: 32 }, Shape::Float),
        "double" | "float64" => (Kind::Float { bits: 64 }, Shape::Float),
        "string" => (Kind::String, Shape::String),
        "bytes" if text("name") == Some(DECIMAL) => (Kind::Bytes, Shape::Decimal),
        "bytes" => (Kind::Bytes, Shape::Bytes),
        "array" => {
            let (items, program) = inner("items")?;
            (Kind::Array(items), Shape::Array(Box::new(program)))
        }
        "map" => {
            let ((keys, key), (values, value)) = (inner("keys")?, inner("values")?);
            (
                Kind::Map { keys, values },
                Shape::Map(Box::new([key, value])),
            )
        }
        "struct" => structure(object, nodes)?,
        other => return Err(format!("`{other}` is not a Connect type")),
    };
    let parameters = object.get("parameters").and_then(Value::as_object);
    let traits = Traits::of_connect(type_name == "struct", text("name"), parameters);
    nodes.push(Node::new(kind, traits));
    let nullable = object.get("optional") == Some(&Value::Bool(true));
    let takes_null = nullable || default(value).is_some();
    Ok((
        Slot {
            node: nodes.len() - 1,
            nullable,
        },
        Program { shape, takes_null },
    ))
}

fn default(schema: &Value) -> Option<&Value> {
    schema.get("default").filter(|value| !value.is_null())
}

fn structure(object: &Map<String, Value>, nodes: &mut Vec<Node>) -> Result<(Kind, Shape), String> {
    let listed = object.get("fields").and_then(Value::as_array);
    let listed = listed.ok_or("a struct has no list of `fields`")?;
    if listed.len() > MAX_FIELDS {
        return Err(format!(
            "a struct has more fields than the limit of {MAX_FIELDS}"
        ));
    }
    let (mut fields, mut members) = (
        Vec::with_capacity(listed.len()),
        Vec::with_capacity(listed.len()),
    );
    let mut lead_ins = String::new();
    for field in listed {
        let name = field["field"]
            .as_str()
            .ok_or("a struct's field has no `field` name")?;
        let (slot, mut program) = schema(field, nodes)?;
        // An envelope's `before` and `after` share one check.
        if let Some(Member { program: last, .. }) = members.last()
            && let Shape::Struct(shared) = &last.shape
            && last.shape == program.shape
        {
            program.shape = Shape::Struct(Arc::clone(shared));
        }
        let default = default(field).map(|value| value.to_string().into());
        fields.push(Field {
            default,
            ..Field::new(name, slot, program.takes_null)
        });
        let start = lead_ins.len() as u32;
        lead_ins += &format!("{}{}:", if start == 0 { "" } else { "," }, field["field"]);
        let lead_in = start..lead_ins.len() as u32;
        members.push(Member { lead_in, program });
    }
    let mut structure = Struct {
        required: members.iter().filter(|it| !it.program.takes_null).count(),
        members: members.into(),
        lead_ins: lead_ins.as_bytes().into(),
        by_name: Box::default(),
        is_open: is_outside_rows(object),
    };
    let written = |at: &u16| structure.written_name(usize::from(*at));
    let mut by_name: Box<[u16]> = (0..listed.len() as u16).collect();
    by_name.sort_unstable_by_key(written);
    if let Some(twins) = by_name
        .windows(2)
        .find(|pair| written(&pair[0]) == written(&pair[1]))
    {
        let name = &fields[usize::from(twins[0])].name;
        return Err(format!("a struct has two fields named `{name}`"));
    }
    structure.by_name = by_name;
    Ok((Kind::Record(fields), Shape::Struct(Arc::new(structure))))
}

/// Whether a struct is an envelope, a part of one other than the row, or a message of Debezium's own.
/// JsonConverter drops members that a schema lacks. In a row that loses a column; here it loses
/// nothing, and TiCDC writes such members.
fn is_outside_rows(object: &Map<String, Value>) -> bool {
    let name = object.get("name").and_then(Value::as_str);
    name.is_some_and(|name| {
        name.starts_with("io.debezium.connector.") && !name.contains(".cassandra.")
            || name.ends_with(".Envelope")
            || name == "event.block"
    })
}

type Walked = Result<(), Box<Fault>>;

impl Program {
    /// The check alone, which takes a fraction of a whole schema's memory.
    pub fn of(text: &str) -> Option<Self> {
        compile(text).ok().map(|(_, program)| program)
    }

    pub fn validate(&self, payload: &[u8]) -> Walked {
        json::utf8(payload)?;
        let mut cursor = Cursor::new(payload);
        let walked = self.walk(&mut cursor);
        walked
            .and_then(|()| grammar(cursor.peek().is_none().then_some(())))
            .or_else(|fault| {
                // Broken grammar comes first, and only this tells where it is.
                json::well_formed(payload)?;
                Err(fault)
            })
    }

    #[inline(always)]
    fn walk(&self, cursor: &mut Cursor<'_>) -> Walked {
        let first = grammar(cursor.peek())?;
        let fits = match (&self.shape, first) {
            (_, b'n') => self.takes_null && cursor.eat_exactly(b"null"),
            (Shape::String, _) => cursor.string().is_some(),
            (Shape::Integer { bits }, _) => cursor.eat_integer(u32::from(*bits)),
            (Shape::Boolean, _) => cursor.eat_exactly(b"true") || cursor.eat_exactly(b"false"),
            (Shape::Float, b'"') => cursor
                .string()
                .is_some_and(|text| ["NaN", "Infinity", "-Infinity"].iter().any(|s| text.is(s))),
            (Shape::Bytes | Shape::Decimal, b'"') => {
                cursor.string().is_some_and(|text| is_base64(&text.bytes()))
            }
            (Shape::Float | Shape::Decimal, _) => cursor.number().is_some(),
            (Shape::Struct(structure), b'{') => return structure.walk(cursor),
            (Shape::Array(item), b'[') => return list(cursor, b'[', b']', |c| item.walk(c)),
            (Shape::Map(entry), b'{') if matches!(entry[0].shape, Shape::String) => {
                return list(cursor, b'{', b'}', |cursor| {
                    grammar(cursor.name())?;
                    entry[1].walk(cursor)
                });
            }
            (Shape::Map(entry), b'[') => return list(cursor, b'[', b']', |c| pair(c, entry)),
            _ => false,
        };
        if fits {
            Ok(())
        } else {
            Err(self.misfit(first))
        }
    }

    #[cold]
    fn misfit(&self, first: u8) -> Box<Fault> {
        let expected = match self.shape {
            Shape::Boolean => "a boolean".into(),
            Shape::Integer { bits } => format!("a whole number that fits int{bits}"),
            Shape::Float => "a number".into(),
            Shape::String => "a string".into(),
            Shape::Bytes => "base64".into(),
            Shape::Decimal => "a decimal, as base64 or a number".into(),
            Shape::Array(_) => "an array".into(),
            Shape::Map(_) => "a map".into(),
            Shape::Struct(_) => "a struct".into(),
        };
        let found = match first {
            b'n' => "null",
            b't' | b'f' => "a boolean",
            b'"' => "a string",
            b'[' => "an array",
            b'{' => "an object",
            _ => "a number",
        };
        Fault::mismatch(format!("is {found} where the schema wants {expected}"))
    }
}

#[inline(never)]
fn list(
    cursor: &mut Cursor<'_>,
    open: u8,
    close: u8,
    mut item: impl FnMut(&mut Cursor<'_>) -> Walked,
) -> Walked {
    grammar(cursor.expect(open))?;
    if cursor.eat(close) {
        return Ok(());
    }
    loop {
        item(cursor).map_err(|fault| fault.under(ITEMS))?;
        if !cursor.eat(b',') {
            return grammar(cursor.expect(close));
        }
    }
}

/// An entry of a map that is written as `[[key, value], …]`.
fn pair(cursor: &mut Cursor<'_>, [key, value]: &[Program; 2]) -> Walked {
    let expect = |cursor: &mut Cursor<'_>, byte| {
        cursor
            .expect(byte)
            .ok_or_else(|| Fault::mismatch("is not a pair of a key and a value"))
    };
    expect(cursor, b'[')?;
    key.walk(cursor)?;
    expect(cursor, b',')?;
    value.walk(cursor)?;
    expect(cursor, b']')
}

impl Struct {
    /// A member's name as JSON, with its quotes.
    fn written_name(&self, at: usize) -> &[u8] {
        let range = &self.members[at].lead_in;
        let lead_in = &self.lead_ins[range.start as usize..range.end as usize];
        &lead_in[usize::from(at > 0)..lead_in.len() - 1]
    }

    #[cold]
    fn name(&self, at: usize) -> String {
        serde_json::from_slice(self.written_name(at)).unwrap_or_default()
    }

    fn position(&self, name: Text<'_>) -> Option<usize> {
        let written: Cow<'_, [u8]> = match name.plainly_quoted() {
            Some(quoted) => quoted.into(),
            None => serde_json::to_vec(&name.decode()).ok()?.into(),
        };
        let found = self
            .by_name
            .binary_search_by_key(&&*written, |at| self.written_name(usize::from(*at)));
        Some(self.by_name[found.ok()?].into())
    }

    fn walk(&self, cursor: &mut Cursor<'_>) -> Walked {
        grammar(cursor.expect(b'{'))?;
        for (at, member) in self.members.iter().enumerate() {
            let onwards = &self.lead_ins[member.lead_in.start as usize..];
            if !cursor.eat_start_of(onwards, member.lead_in.len()) {
                return self.walk_by_name(cursor, at);
            }
            member
                .program
                .walk(cursor)
                .map_err(|fault| fault.under(&self.name(at)))?;
        }
        if cursor.eat(b'}') {
            Ok(())
        } else {
            self.walk_by_name(cursor, self.members.len())
        }
    }

    /// Reads the rest of an object whose first `read` members came in order.
    #[inline(never)]
    fn walk_by_name(&self, cursor: &mut Cursor<'_>, read: usize) -> Walked {
        let mut seen = [0u64; MAX_FIELDS / 64];
        let was_seen = |seen: &[u64], at: usize| at < read || seen[at / 64] >> (at % 64) & 1 == 1;
        let is_required = |member: &&Member| !member.program.takes_null;
        let mut required = self.members[..read].iter().filter(is_required).count();
        let mut is_first = read == 0;
        while !cursor.eat(b'}') {
            if !std::mem::take(&mut is_first) {
                grammar(cursor.expect(b','))?;
            }
            let name = grammar(cursor.name())?;
            let Some(at) = self.position(name) else {
                if self.is_open {
                    grammar(cursor.value())?;
                    continue;
                }
                return Err(Fault::mismatch("is not in the schema").under(&name.decode()));
            };
            let member = &self.members[at];
            if was_seen(&seen, at) {
                return Err(Fault::mismatch("appears twice").under(&self.name(at)));
            }
            seen[at / 64] |= 1 << (at % 64);
            required += usize::from(is_required(&member));
            member
                .program
                .walk(cursor)
                .map_err(|fault| fault.under(&self.name(at)))?;
        }
        if required == self.required {
            return Ok(());
        }
        let mut members = self.members.iter().enumerate();
        let missing = members.find(|(at, member)| is_required(member) && !was_seen(&seen, *at));
        let name = missing.map(|(at, _)| self.name(at));
        Err(Fault::mismatch("is required but missing").under(&name.unwrap_or_default()))
    }
}

/// Standard, padded base64, as Jackson reads it.
fn is_base64(text: &[u8]) -> bool {
    const ALPHABET: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = 0u8;
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/';
            byte += 1;
        }
        table
    };
    let digits = text
        .strip_suffix(b"==")
        .or(text.strip_suffix(b"="))
        .unwrap_or(text);
    let alphabet = &ALPHABET;
    text.len().is_multiple_of(4) && digits.iter().all(|byte| alphabet[usize::from(*byte)])
}
