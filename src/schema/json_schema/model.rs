//! Reads a JSON Schema into the model.
//!
//! Types, properties, items, enums and plain unions become kinds. Every other keyword that can
//! refuse a value becomes a [`Constraint`], so no change to what a schema admits goes unseen.

use std::collections::{HashMap, HashSet};

use referencing::{Draft, Registry, Resolver};
use serde_json::{Map, Value};

use crate::schema::Format;
use crate::schema::model::{Constraint, Field, Kind, Model, Node, NodeId, Slot, Test, Traits};

/// Subschemas applied to one value, each from inside the last.
const MAX_CHAIN: usize = 64;
const MAX_NODES: usize = 200_000;

/// Keywords that can refuse a value, by the one type that they apply to.
const KEYWORDS: &[(&str, &[&str])] = &[
    (
        "string",
        &[
            "minLength",
            "maxLength",
            "pattern",
            "contentEncoding",
            "contentMediaType",
        ],
    ),
    (
        "number",
        &[
            "minimum",
            "maximum",
            "exclusiveMinimum",
            "exclusiveMaximum",
            "multipleOf",
        ],
    ),
    (
        "array",
        &[
            "items",
            "prefixItems",
            "additionalItems",
            "unevaluatedItems",
            "contains",
            "minContains",
            "maxContains",
            "minItems",
            "maxItems",
            "uniqueItems",
        ],
    ),
    (
        "object",
        &[
            "properties",
            "required",
            "additionalProperties",
            "unevaluatedProperties",
            "patternProperties",
            "propertyNames",
            "minProperties",
            "maxProperties",
            "dependencies",
            "dependentRequired",
            "dependentSchemas",
        ],
    ),
];
/// Keywords that apply further schemas to the same value, whatever its type.
const IN_PLACE: &[&str] = &[
    "$ref",
    "$dynamicRef",
    "$recursiveRef",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "dependencies",
    "dependentSchemas",
];

/// Whether a [`Constraint`] is on the value itself, and not on its items or members.
pub fn is_in_place(keyword: &str) -> bool {
    keyword
        .split('/')
        .next()
        .is_some_and(|keyword| IN_PLACE.contains(&keyword))
}

/// Whether a member of this name can make a schema refuse a value.
pub fn is_assertion(keyword: &str) -> bool {
    typed_keywords().chain(IN_PLACE).any(|it| *it == keyword)
}

fn typed_keywords() -> impl Iterator<Item = &'static &'static str> {
    let of_one_type = KEYWORDS.iter().flat_map(|(_, keywords)| *keywords);
    of_one_type.chain(&["type", "enum", "const", "format"])
}

/// What the validator has to know of a schema.
#[derive(Default)]
pub struct Survey {
    pub declared: HashSet<String>,
    pub patterns: usize,
    pub longest_chain: usize,
    /// Some reference is resolved only while validating, and may lead to any subschema.
    pub is_dynamic: bool,
    /// Somewhere the model says that null fits, though the schema may refuse it.
    pub has_inexact_null: bool,
}

pub fn build<'r>(registry: &'r Registry<'r>, draft: Draft) -> Result<(Model, Survey), String> {
    let base = referencing::uri::from_str(super::BASE_URI).map_err(|error| error.to_string())?;
    let (value, resolver, _) = registry
        .resolver(base)
        .lookup("")
        .map_err(|e| e.to_string())?
        .into_inner();
    let root = Sub {
        value,
        resolver,
        draft,
    }
    .enter(value)?;

    let mut builder = Builder::default();
    builder.add(Kind::Any, Traits::default());
    let root = builder.slot(&root, 0)?.0;
    while let Some((node, sub, type_name)) = builder.unfilled.pop() {
        builder.fill(node, &sub, type_name)?;
    }
    Ok((
        Model {
            format: Format::JsonSchema,
            nodes: builder.nodes,
            root,
        },
        builder.survey,
    ))
}

/// A subschema, with what is needed to follow its references.
#[derive(Clone)]
struct Sub<'r> {
    value: &'r Value,
    resolver: Resolver<'r>,
    draft: Draft,
}

impl<'r> Sub<'r> {
    fn enter(&self, value: &'r Value) -> Result<Self, String> {
        let draft = self.draft.detect(value);
        let resolver = self
            .resolver
            .in_subresource(draft.create_resource_ref(value));
        Ok(Self {
            value,
            resolver: resolver.map_err(|error| error.to_string())?,
            draft,
        })
    }

    fn follow(&self, reference: &str) -> Result<Self, String> {
        let (value, resolver, draft) = self
            .resolver
            .lookup(reference)
            .map_err(|e| e.to_string())?
            .into_inner();
        Ok(Self {
            value,
            resolver,
            draft,
        })
    }

    fn has(&self, keyword: &str) -> bool {
        self.value.get(keyword).is_some()
    }

    /// The subschemas under a keyword, each with a label that tells it from the others.
    fn under(&self, keyword: &str) -> Result<Vec<(String, Self)>, String> {
        let is_keyed = matches!(
            keyword,
            "patternProperties" | "dependencies" | "dependentSchemas"
        );
        let labelled = |part: &dyn std::fmt::Display, value| {
            Ok((format!("{keyword}/{part}"), self.enter(value)?))
        };
        match self.value.get(keyword) {
            Some(Value::String(reference)) => Ok(vec![(keyword.into(), self.follow(reference)?)]),
            Some(Value::Array(list)) => list
                .iter()
                .enumerate()
                .map(|(at, v)| labelled(&at, v))
                .collect(),
            Some(Value::Object(map)) if is_keyed => map
                .iter()
                .filter(|(_, v)| !v.is_array())
                .map(|(key, v)| labelled(key, v))
                .collect(),
            Some(value) => Ok(vec![(keyword.into(), self.enter(value)?)]),
            None => Ok(Vec::new()),
        }
    }
}

#[derive(Default)]
struct Builder<'r> {
    nodes: Vec<Node>,
    /// By the subschema's address, with the length of its chain. `None` while it is being read.
    slots: HashMap<*const Value, Option<(Slot, usize)>>,
    /// Objects and arrays whose members are read later, so that recursion follows chains only.
    unfilled: Vec<(NodeId, Sub<'r>, &'r str)>,
    survey: Survey,
}

const ANYTHING: Slot = Slot {
    node: 0,
    nullable: true,
};

impl<'r> Builder<'r> {
    fn add(&mut self, kind: Kind, traits: Traits) -> NodeId {
        self.nodes.push(Node::new(kind, traits));
        self.nodes.len() - 1
    }

    fn slot(&mut self, sub: &Sub<'r>, depth: usize) -> Result<(Slot, usize), String> {
        let address = std::ptr::from_ref(sub.value);
        match self.slots.get(&address) {
            Some(Some(known)) => return Ok(*known),
            Some(None) => {
                return Err("a `$ref` leads back to itself without entering the value".into());
            }
            None if self.nodes.len() > MAX_NODES => {
                return Err(format!("it has more types than the limit of {MAX_NODES}"));
            }
            None => self.slots.insert(address, None),
        };
        let too_long =
            || format!("it chains more subschemas on one value than the limit of {MAX_CHAIN}");
        if depth > MAX_CHAIN {
            return Err(too_long());
        }
        // Up to draft 7, whatever stands beside a `$ref` is ignored.
        let is_only_ref =
            sub.has("$ref") && matches!(sub.draft, Draft::Draft4 | Draft::Draft6 | Draft::Draft7);
        let keywords = IN_PLACE.iter();
        let (mut applied, mut chain) = (Vec::new(), 1);
        for keyword in keywords.take(if is_only_ref { 1 } else { usize::MAX }) {
            for (label, inner) in sub.under(keyword)? {
                self.survey.is_dynamic |= matches!(*keyword, "$dynamicRef" | "$recursiveRef");
                let (slot, inner_chain) = self.slot(&inner, depth + 1)?;
                chain = chain.max(inner_chain + 1);
                applied.push((*keyword, label, slot));
            }
        }
        if chain > MAX_CHAIN {
            return Err(too_long());
        }
        self.survey.longest_chain = self.survey.longest_chain.max(chain);

        let is_bare = is_only_ref || !typed_keywords().any(|keyword| sub.has(keyword));
        let all_are = |wanted| applied.iter().all(|(keyword, ..)| *keyword == wanted);
        let slot = match (sub.value, &applied[..]) {
            (Value::Bool(false), _) => self.union(&[]),
            (_, []) if is_bare => ANYTHING,
            (_, [("$ref" | "allOf", _, only)]) if is_bare => *only,
            _ if is_bare && (all_are("anyOf") || all_are("oneOf")) => {
                let nullable = applied.iter().filter(|(.., slot)| slot.nullable);
                self.survey.has_inexact_null |= all_are("oneOf") && nullable.count() > 1;
                self.union(&applied.iter().map(|(.., slot)| *slot).collect::<Vec<_>>())
            }
            _ => self.typed(sub, applied)?,
        };
        self.slots.insert(address, Some((slot, chain)));
        Ok((slot, chain))
    }

    fn union(&mut self, slots: &[Slot]) -> Slot {
        let is_null = |node: NodeId| {
            let node = &self.nodes[node];
            matches!(&node.kind, Kind::Union(of) if of.is_empty())
                && node.traits().constraints.is_empty()
        };
        let branches: Vec<_> = slots
            .iter()
            .map(|slot| slot.node)
            .filter(|node| !is_null(*node))
            .collect();
        let node = match branches[..] {
            [only] => only,
            _ => self.add(Kind::Union(branches), Traits::default()),
        };
        Slot {
            node,
            nullable: slots.iter().any(|slot| slot.nullable),
        }
    }

    /// One node for each type that the subschema admits. What holds for all goes on their union.
    fn typed(&mut self, sub: &Sub<'r>, applied: Vec<(&str, String, Slot)>) -> Result<Slot, String> {
        let value = sub.value;
        let mut type_names: Vec<&'r str> = match &value["type"] {
            Value::String(name) => vec![name],
            Value::Array(names) => names.iter().filter_map(Value::as_str).take(7).collect(),
            _ => Vec::new(),
        };
        let all_take_null = take_null(&applied);
        let constraints: Vec<_> = (applied.into_iter())
            .map(|(keyword, label, slot)| Constraint {
                keyword: label,
                test: if matches!(keyword, "not" | "if") {
                    Test::Condition(slot)
                } else {
                    Test::Schema(slot)
                },
            })
            .collect();
        let is_untyped = type_names.is_empty();
        for (hinted, _) in KEYWORDS
            .iter()
            .filter(|(_, keywords)| keywords.iter().any(|k| sub.has(k)))
        {
            if is_untyped {
                type_names.push(hinted);
            } else if !type_names.contains(hinted) {
                // It admits no value, but the validator may still follow it.
                let unused = self.add(Kind::Any, Traits::default());
                self.unfilled.push((unused, sub.clone(), hinted));
            }
        }
        let listed = value["enum"].as_array().map(Vec::as_slice);
        let values = value.get("const").map(std::slice::from_ref).or(listed);
        let nullable = (is_untyped || type_names.contains(&"null"))
            && all_take_null
            && values.is_none_or(|values| values.contains(&Value::Null));

        self.survey.has_inexact_null |= nullable && !constraints.is_empty();

        let mut branches = Vec::new();
        for type_name in type_names.into_iter().filter(|name| *name != "null") {
            let (kind, mut traits) = kind_and_traits(value, type_name);
            if !is_untyped {
                traits.constraints.push(Constraint {
                    keyword: "type".into(),
                    test: Test::Is(String::new()),
                });
            }
            let node = self.add(kind, traits);
            self.unfilled.push((node, sub.clone(), type_name));
            branches.push(node);
        }
        let node = match branches[..] {
            [only] => only,
            [] if is_untyped => self.add(Kind::Any, Traits::default()),
            _ => self.add(Kind::Union(branches), Traits::default()),
        };
        let traits = self.nodes[node].traits.get_or_insert_default();
        traits.constraints.extend(constraints);
        if let Some(values) = values {
            traits.values = Some(
                values
                    .iter()
                    .filter(|v| !v.is_null())
                    .map(Value::to_string)
                    .collect(),
            );
        }
        Ok(Slot { node, nullable })
    }

    /// Reads the keywords of one type.
    fn fill(&mut self, node: NodeId, sub: &Sub<'r>, type_name: &str) -> Result<(), String> {
        let type_name = if type_name == "integer" {
            "number"
        } else {
            type_name
        };
        let keywords = KEYWORDS
            .iter()
            .find(|(name, _)| *name == type_name)
            .map_or(&[][..], |entry| entry.1);
        let mut constraints = Vec::new();
        let mut add = |keyword: String, test| constraints.push(Constraint { keyword, test });
        for (&keyword, value) in keywords.iter().filter_map(|k| Some((k, sub.value.get(k)?))) {
            match (keyword, value) {
                ("properties" | "required" | "dependentSchemas", _)
                | ("uniqueItems", Value::Bool(false)) => {}
                ("items", Value::Object(_) | Value::Bool(_)) => {
                    self.nodes[node].kind = Kind::Array(self.slot(&sub.enter(value)?, 0)?.0);
                }
                ("dependencies" | "dependentRequired", Value::Object(map)) => {
                    for (name, needs) in map.iter().filter(|(_, needs)| needs.is_array()) {
                        add(format!("{keyword}/{name}"), Test::Is(needs.to_string()));
                    }
                }
                (_, Value::Number(number)) if keyword != "multipleOf" => {
                    let is_upper = keyword.starts_with("max") || keyword == "exclusiveMaximum";
                    add(
                        keyword.into(),
                        Test::Bound {
                            is_upper,
                            value: number.clone(),
                        },
                    );
                }
                (_, Value::Object(_) | Value::Array(_) | Value::Bool(_))
                    if !matches!(
                        keyword,
                        "uniqueItems" | "exclusiveMinimum" | "exclusiveMaximum"
                    ) =>
                {
                    for (label, inner) in sub.under(keyword)? {
                        self.survey.patterns += usize::from(keyword == "patternProperties");
                        let slot = self.slot(&inner, 0)?.0;
                        // These say the same when absent as when they admit anything.
                        if slot.node != ANYTHING.node || !keyword.starts_with("additional") {
                            add(label, Test::Schema(slot));
                        }
                    }
                }
                _ => {
                    self.survey.patterns += usize::from(keyword == "pattern");
                    add(keyword.into(), Test::Is(value.to_string()));
                }
            }
        }
        if type_name == "object" {
            self.nodes[node].kind = Kind::Record(self.fields(sub)?);
        }
        if !constraints.is_empty() {
            let all = &mut self.nodes[node].traits.get_or_insert_default().constraints;
            all.extend(constraints);
            // The diff looks for what governs unlisted items and members at the front.
            all.sort_by_key(|c| {
                !c.keyword.starts_with("additional") && !c.keyword.starts_with("unevaluated")
            });
        }
        Ok(())
    }

    fn fields(&mut self, sub: &Sub<'r>) -> Result<Vec<Field>, String> {
        let listed = sub.value["required"].as_array().into_iter().flatten();
        let mut required: std::collections::BTreeSet<_> =
            listed.filter_map(Value::as_str).collect();
        let mut fields = Vec::new();
        for (name, value) in sub.value["properties"]
            .as_object()
            .into_iter()
            .flat_map(Map::iter)
        {
            let slot = self.slot(&sub.enter(value)?, 0)?.0;
            let default = value
                .get("default")
                .map(|default| default.to_string().into());
            fields.push(Field {
                default,
                ..Field::new(name, slot, !required.remove(name.as_str()))
            });
        }
        let unlisted = match sub.value.get("additionalProperties") {
            Some(value) => self.slot(&sub.enter(value)?, 0)?.0,
            None => ANYTHING,
        };
        fields.extend(
            required
                .into_iter()
                .map(|name| Field::new(name, unlisted, false)),
        );
        fields.sort_by(|a, b| a.name.cmp(&b.name));
        self.survey
            .declared
            .extend(fields.iter().map(|field| field.name.clone()));
        Ok(fields)
    }
}

/// Whether null passes the subschemas that are applied in place.
fn take_null(applied: &[(&str, String, Slot)]) -> bool {
    let under = |wanted: &'static str| {
        let found = applied.iter().filter(move |it| it.0 == wanted);
        found.map(|(.., slot)| slot.nullable)
    };
    let takers = |keyword| under(keyword).map(usize::from).reduce(|a, b| a + b);
    let outcome = |holds| under(if holds { "then" } else { "else" });
    let mut needed = (under("allOf").chain(under("$ref"))).chain(under("if").flat_map(outcome));
    needed.all(|takes| takes)
        && takers("anyOf") != Some(0)
        && takers("oneOf").is_none_or(|count| count == 1)
        && takers("not") != Some(1)
}

/// Confluent's converter puts the Connect type in `connect.type` and the Connect name in `title`.
fn kind_and_traits(schema: &Value, type_name: &str) -> (Kind, Traits) {
    let connect_type = schema["connect.type"].as_str().unwrap_or_default();
    let bits = connect_type
        .trim_start_matches(char::is_alphabetic)
        .parse()
        .unwrap_or(64);
    let kind = match type_name {
        "boolean" => Kind::Boolean,
        "integer" => Kind::Integer { bits },
        "number" => Kind::Float { bits },
        "string" if connect_type == "bytes" => Kind::Bytes,
        "string" => Kind::String,
        "array" => Kind::Array(ANYTHING),
        "object" => Kind::Record(Vec::new()),
        _ => Kind::Any,
    };
    let is_object = type_name == "object";
    let is_semantic =
        |title: &&str| title.starts_with("io.debezium.") || title.starts_with("org.apache.kafka.");
    let title = schema["title"]
        .as_str()
        .filter(|title| title.len() <= 512 && (is_object || is_semantic(title)));
    let mut traits = Traits::of_connect(is_object, title, schema["connect.parameters"].as_object());
    traits.logical = traits
        .logical
        .or(schema["format"].as_str().map(str::to_owned));
    (kind, traits)
}
