//! Reads an Avro schema into the model and the program that walks its payloads.
//!
//! It is as lenient as the registries about what does not affect the encoding: any name is taken,
//! and defaults are not checked. Recursion follows the JSON text, whose depth serde_json bounds.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::op::Op;
use super::step::Step;
use super::walk::{Program, RecordFields};
use crate::schema::model::{Field, Kind, Model, Node, Slot, Traits};
use crate::schema::{Definition, Format};

type Object = Map<String, Value>;
type Parsed = Result<(Slot, Op), String>;

/// A namespace is copied into every name under it, so both must be bounded.
const MAX_NAME_BYTES: usize = 1024;
const MAX_NAMED_TYPES: usize = 10_000;

pub fn compile(definition: &Definition) -> Result<(Model, Program), String> {
    let mut parser = Parser {
        nodes: Vec::new(),
        program: Program {
            root: Op::Empty,
            records: vec![],
            unions: vec![],
            union_slots: vec![],
            items: vec![],
        },
        named: HashMap::new(),
        defined_here: HashSet::new(),
    };
    for reference in &definition.references {
        let parsed = parser.document(&reference.text);
        parsed.map_err(|why| format!("in the reference `{}`, {why}", reference.name))?;
    }
    let (root, op) = parser.document(&definition.text)?;
    parser.nodes.shrink_to_fit();
    let model = Model {
        format: Format::Avro,
        nodes: parser.nodes,
        root,
    };
    Ok((
        model,
        Program {
            root: op,
            ..parser.program
        },
    ))
}

struct Parser {
    nodes: Vec<Node>,
    program: Program,
    named: HashMap<String, (Slot, Op)>,
    /// Two references may each carry a copy of one type, but one text may not define it twice.
    defined_here: HashSet<String>,
}

impl Parser {
    fn document(&mut self, text: &str) -> Parsed {
        let value =
            serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        self.defined_here.clear();
        self.schema(&value, "")
    }

    fn add(&mut self, kind: Kind, traits: Traits) -> Slot {
        self.nodes.push(Node::new(kind, traits));
        Slot {
            node: self.nodes.len() - 1,
            nullable: false,
        }
    }

    fn schema(&mut self, value: &Value, namespace: &str) -> Parsed {
        match value {
            Value::String(name) => self.by_name(name, &Object::new(), namespace),
            Value::Array(branches) => self.union(branches, namespace),
            Value::Object(object) => match required(object, "type")? {
                Value::String(name) => match name.as_str() {
                    "record" | "error" => self.record(object, namespace),
                    "enum" => self.enumeration(object, namespace),
                    "fixed" => self.fixed(object, namespace),
                    "array" | "map" => self.collection(name == "map", object, namespace),
                    _ => self.by_name(name, object, namespace),
                },
                inner => self.schema(inner, namespace),
            },
            _ => Err("a type must be a name, an object or a union".into()),
        }
    }

    fn by_name(&mut self, name: &str, object: &Object, namespace: &str) -> Parsed {
        let (kind, op) = match name {
            "null" => {
                let slot = self.add(Kind::Union(Vec::new()), Traits::default());
                return Ok((
                    Slot {
                        nullable: true,
                        ..slot
                    },
                    Op::Empty,
                ));
            }
            "boolean" => (Kind::Boolean, Op::Boolean),
            "int" => match text(object, "connect.type") {
                Some("int8") => (Kind::Integer { bits: 8 }, Op::Int),
                Some("int16") => (Kind::Integer { bits: 16 }, Op::Int),
                _ => (Kind::Integer { bits: 32 }, Op::Int),
            },
            "long" => (Kind::Integer { bits: 64 }, Op::Long),
            "float" => (Kind::Float { bits: 32 }, Op::Fixed(4)),
            "double" => (Kind::Float { bits: 64 }, Op::Fixed(8)),
            "bytes" => (Kind::Bytes, Op::Bytes),
            "string" => (Kind::String, Op::String),
            _ => {
                let found = self
                    .named
                    .get(&qualify(name, namespace))
                    .or(self.named.get(name));
                return found
                    .copied()
                    .ok_or_else(|| format!("the type `{name}` is not defined"));
            }
        };
        Ok((self.add(kind, traits(object, false)), op))
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Parsed {
        let parsed = branches.iter().map(|branch| self.schema(branch, namespace));
        let (slots, ops): (Vec<_>, Vec<_>) = parsed.collect::<Result<_, _>>()?;
        if ops.iter().any(|op| matches!(op, Op::Union(_))) {
            return Err("a union holds another union".into());
        }
        let nullable = slots.iter().any(|slot| slot.nullable);
        let nodes: Vec<_> = slots
            .iter()
            .filter(|slot| !slot.nullable)
            .map(|slot| slot.node)
            .collect();
        self.program.union_slots.push(slots.into());
        let node = match nodes[..] {
            [only] => only,
            _ => self.add(Kind::Union(nodes), Traits::default()).node,
        };
        self.program.unions.push(ops.into());
        Ok((
            Slot { node, nullable },
            Op::Union(self.program.unions.len() as u32 - 1),
        ))
    }

    fn collection(&mut self, is_map: bool, object: &Object, namespace: &str) -> Parsed {
        let inner = required(object, if is_map { "values" } else { "items" })?;
        let (values, item) = self.schema(inner, namespace)?;
        let index = self.program.items.len() as u32;
        self.program.items.push(item);
        let (kind, op) = if is_map {
            let keys = self.add(Kind::String, Traits::default());
            (Kind::Map { keys, values }, Op::Map(index))
        } else {
            (Kind::Array(values), Op::Array(index))
        };
        Ok((self.add(kind, traits(object, false)), op))
    }

    /// Adds a named type, and gives its full name.
    fn define(
        &mut self,
        object: &Object,
        namespace: &str,
        (kind, traits, op): (Kind, Traits, Op),
    ) -> Result<(String, Slot), String> {
        let name = text(object, "name").ok_or("a record, enum or fixed type has no `name`")?;
        let name = qualify(name, text(object, "namespace").unwrap_or(namespace));
        if name.len() > MAX_NAME_BYTES {
            return Err(format!(
                "a type's name is longer than the limit of {MAX_NAME_BYTES} bytes"
            ));
        }
        if self.named.len() >= MAX_NAMED_TYPES {
            return Err(format!(
                "it has more named types than the limit of {MAX_NAMED_TYPES}"
            ));
        }
        if !self.defined_here.insert(name.clone()) {
            return Err(format!("the type `{name}` is defined twice"));
        }
        let slot = self.add(
            kind,
            Traits {
                name: Some(name.clone()),
                aliases: aliases(object),
                ..traits
            },
        );
        self.named.insert(name.clone(), (slot, op));
        Ok((name, slot))
    }

    fn enumeration(&mut self, object: &Object, namespace: &str) -> Parsed {
        let symbols: Vec<String> = serde_json::from_value(required(object, "symbols")?.clone())
            .map_err(|_| "an enum's `symbols` must be a list of names")?;
        let op = Op::Enum(symbols.len() as u32);
        let kind = Kind::Enum {
            has_fallback: object.contains_key("default"),
        };
        let traits = Traits {
            values: Some(symbols),
            ..Traits::default()
        };
        Ok((self.define(object, namespace, (kind, traits, op))?.1, op))
    }

    fn fixed(&mut self, object: &Object, namespace: &str) -> Parsed {
        let size = required(object, "size")?
            .as_u64()
            .and_then(|size| u32::try_from(size).ok());
        let size = size.ok_or("a fixed type's `size` must be a count of bytes")?;
        let op = if size == 0 {
            Op::Empty
        } else {
            Op::Fixed(size)
        };
        let kind = Kind::Fixed {
            size: size as usize,
        };
        Ok((
            self.define(object, namespace, (kind, traits(object, false), op))?
                .1,
            op,
        ))
    }

    fn record(&mut self, object: &Object, namespace: &str) -> Parsed {
        let index = self.program.records.len();
        let op = Op::Record(index as u32);
        self.program.records.push(RecordFields::default());
        // Defined before its fields are read, since they may refer to it.
        let (name, slot) = self.define(object, namespace, (Kind::Any, traits(object, true), op))?;
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);

        let listed = required(object, "fields")?
            .as_array()
            .ok_or("`fields` must be a list")?;
        let (mut fields, mut record) = (Vec::with_capacity(listed.len()), RecordFields::default());
        let mut names = HashSet::new();
        for field in listed {
            let field = field.as_object().ok_or("a field must be an object")?;
            let field_name = text(field, "name").ok_or("a field has no `name`")?;
            if !names.insert(field_name) {
                return Err(format!("`{name}` has two fields named `{field_name}`"));
            }
            let (slot, op) = self.schema(required(field, "type")?, namespace)?;
            if op != Op::Empty {
                record.ops.push(op);
                record.steps.push(Step::of(op, &self.program.unions));
                record.names.push(field_name.into());
            }
            let default = field.get("default");
            fields.push(Field {
                default: default.map(|value| value.to_string().into()),
                aliases: aliases(field).into(),
                ..Field::new(field_name, slot, default.is_some())
            });
        }
        self.nodes[slot.node].kind = Kind::Record(fields);
        let op = if record.ops.is_empty() { Op::Empty } else { op };
        self.program.records[index] = record;
        self.named.insert(name, (slot, op));
        Ok((slot, op))
    }
}

fn required<'a>(object: &'a Object, key: &str) -> Result<&'a Value, String> {
    object.get(key).ok_or_else(|| format!("`{key}` is missing"))
}

fn text<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}

fn aliases(object: &Object) -> Vec<String> {
    let listed = object
        .get("aliases")
        .and_then(Value::as_array)
        .into_iter()
        .flatten();
    listed
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

pub fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

fn traits(object: &Object, is_record: bool) -> Traits {
    let parameters = object.get("connect.parameters").and_then(Value::as_object);
    let mut traits = Traits::of_connect(is_record, text(object, "connect.name"), parameters);
    if let Some(logical) = text(object, "logicalType") {
        traits.logical = Some(logical.to_owned());
        if logical == "decimal" {
            let number = |key| object.get(key).and_then(Value::as_i64);
            traits.scale = Some(number("scale").unwrap_or(0));
            traits.capacity = number("precision");
        }
    }
    traits
}
