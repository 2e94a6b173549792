//! JSON Schema, drafts 4 to 2020-12, validated by the jsonschema crate.
//!
//! A `$ref` reaches the schema's own references and the bundled metaschemas, and never a file or a
//! URL. The crate recurses as the schema does and indexes the whole payload, so both are measured
//! before it runs, and its work is counted while it does.

mod fast_path;
mod meter;
mod model;

use std::collections::HashSet;
use std::sync::Arc;

use jsonschema::error::{TypeKind, ValidationErrorKind};
use jsonschema::json::JsonText;
use jsonschema::{JsonType, PatternOptions, ValidationError};
use referencing::{Draft, Registry, Retrieve, Uri};
use serde_json::Value;

pub use self::fast_path::FastPath;
use self::meter::{Meter, Metered};
use super::fault::ITEMS;
use super::model::{Kind, Test};
use super::{Definition, Fault, Model, json, with_deep_stack};

const BASE_URI: &str = "json-schema:///";
/// The crate keeps 32 bytes for each name and value of a payload.
const MAX_TOKENS: usize = 2_000_000;
/// Subschemas that can be in progress at once, and the stack that each may take.
const MAX_NESTED_SUBSCHEMAS: usize = 100_000;
const STACK_BYTES_PER_SUBSCHEMA: usize = 4096;
/// The steps that judging one payload may take: some for any, more for each byte, up to a most.
const BASE_STEPS: usize = 100_000;
const STEPS_PER_BYTE: usize = 500;
const MAX_STEPS: usize = 200_000_000;
const MAX_PATTERNS: usize = 4096;
/// Shared out among a schema's compiled patterns.
const MAX_PATTERN_BYTES: usize = 64 << 20;
/// The crate keeps each keyword's whole location, so one long name is paid for many times.
const MAX_LOCATION_BYTES: usize = 64 << 20;

pub struct Program {
    pub(super) fast_path: Option<Arc<FastPath>>,
    validator: jsonschema::Validator<Meter>,
    /// Other member names may be row data, such as a map's keys, and stay out of faults.
    declared: HashSet<String>,
    /// No more subschemas than this can be applied, one inside another, to one value.
    longest_chain: usize,
    /// For a payload that nests less deep than this, the fault can be found in bounded time.
    explained_depth: usize,
    pub weight_bytes: usize,
}

/// The schema's references, found by the end of the URI that a `$ref` resolves to.
#[derive(Clone)]
struct References(Arc<[(String, Value)]>);

impl Retrieve for References {
    fn retrieve(
        &self,
        uri: &Uri<String>,
    ) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let names_it = |name: &str| {
            let name = name.trim_start_matches(['.', '/']).trim_end_matches('#');
            uri.as_str()
                .strip_suffix(name)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
        };
        let found = self
            .0
            .iter()
            .filter(|(name, _)| names_it(name))
            .max_by_key(|(name, _)| name.len());
        Ok(found
            .ok_or("it is not among the schema's references, and is never fetched")?
            .1
            .clone())
    }
}

/// Any JSON object is a valid schema, so this goes by whether it says anything that a schema would.
pub fn is_json_schema(value: &Value) -> bool {
    let is_structure = |name: &str| {
        model::is_assertion(name) || matches!(name, "$schema" | "$id" | "$defs" | "definitions")
    };
    let is_note = |(name, value): (&String, &Value)| match name.as_str() {
        "id" | "title" | "description" | "$comment" | "$anchor" => value.is_string(),
        "default" | "examples" | "deprecated" | "readOnly" | "writeOnly" => true,
        _ => false,
    };
    match value {
        Value::Object(members) => {
            members.keys().any(|name| is_structure(name)) || members.iter().all(is_note)
        }
        other => other.is_boolean(),
    }
}

pub fn compile(definition: &Definition) -> Result<(Model, Program), String> {
    // Sorted, because texts that differ only in key order are one schema.
    let parse = |text: &str| {
        let mut value: Value =
            serde_json::from_str(text).map_err(|e| format!("it is not JSON: {e}"))?;
        value.sort_all_objects();
        Ok::<_, String>(value)
    };
    let root = parse(&definition.text)?;
    let references = definition
        .references
        .iter()
        .map(|r| Ok((r.name.clone(), parse(&r.text)?)));
    let references = References(references.collect::<Result<_, String>>()?);
    let documents = references
        .0
        .iter()
        .map(|(name, value)| (name.len(), value))
        .chain([(0, &root)]);
    if documents
        .map(|(prefix, value)| location_bytes(value, prefix))
        .sum::<usize>()
        > MAX_LOCATION_BYTES
    {
        return Err("the paths to its keywords add up to more than the limit of 64 MiB".into());
    }
    // Confluent's default.
    let draft = Draft::Draft7.detect(&root);

    with_deep_stack(|| {
        let registry = Registry::new()
            .draft(draft)
            .retriever(references.clone())
            .add(BASE_URI, &root);
        let registry = registry
            .and_then(|builder| builder.prepare())
            .map_err(|e| e.to_string())?;
        let (model, survey) = model::build(&registry, draft)?;
        if survey.patterns > MAX_PATTERNS {
            return Err(format!(
                "it has more patterns than the limit of {MAX_PATTERNS}"
            ));
        }
        let mut options = jsonschema::options_for::<Meter>()
            .with_retriever(references.clone())
            .should_validate_formats(false)
            .with_pattern_options(
                PatternOptions::fancy_regex()
                    .size_limit(MAX_PATTERN_BYTES / survey.patterns.max(8)),
            );
        if root.get("$schema").is_none() {
            options = options.with_draft(draft);
        }
        let validator =
            options
                .build(&root)
                .map_err(|error| match error.instance_path().as_str() {
                    "" => error.to_string(),
                    path => format!("at {path}, {error}"),
                })?;
        // No subschema is applied twice to one value, and the metaschemas have some 200.
        let texts = definition
            .references
            .iter()
            .map(|r| &r.text)
            .chain([&definition.text]);
        let every_subschema = || texts.map(|text| text.matches('{').count()).sum::<usize>() + 200;
        let program = Program {
            fast_path: (!survey.has_inexact_null).then(|| FastPath::new(&model).into()),
            validator,
            explained_depth: explained_depth(&model).min(if survey.is_dynamic {
                8
            } else {
                usize::MAX
            }),
            declared: survey.declared,
            longest_chain: if survey.is_dynamic {
                every_subschema()
            } else {
                survey.longest_chain
            },
            weight_bytes: definition.text_bytes() * 8 + survey.patterns * (16 << 10),
        };
        Ok((model, program))
    })
}

fn location_bytes(value: &Value, prefix: usize) -> usize {
    match value {
        Value::Object(object) => {
            let ids = ["$id", "id"]
                .iter()
                .filter_map(|key| object.get(*key)?.as_str());
            let prefix = prefix + ids.map(str::len).sum::<usize>();
            object
                .iter()
                .map(|(key, inner)| location_bytes(inner, prefix + key.len() + 1))
                .sum::<usize>()
                + prefix
        }
        Value::Array(items) => items
            .iter()
            .map(|item| location_bytes(item, prefix + 2))
            .sum(),
        _ => prefix,
    }
}

impl Program {
    pub fn validate(&self, payload: &[u8]) -> Result<(), Box<Fault>> {
        match &self.fast_path {
            Some(fast_path) if fast_path.proves_valid(payload) => Ok(()),
            _ => self.validate_in_full(payload),
        }
    }

    fn validate_in_full(&self, payload: &[u8]) -> Result<(), Box<Fault>> {
        let (tokens, depth) = json::measure(payload);
        let nested = (depth.min(128) + 1) * self.longest_chain;
        if tokens > MAX_TOKENS || nested > MAX_NESTED_SUBSCHEMAS {
            json::well_formed(payload)?;
            return Err(Fault::mismatch(match tokens > MAX_TOKENS {
                true => format!("has more names and values than the limit of {MAX_TOKENS}"),
                false => {
                    format!("may nest more subschemas than the limit of {MAX_NESTED_SUBSCHEMAS}")
                }
            }));
        }
        let stack_bytes = (nested + 64) * STACK_BYTES_PER_SUBSCHEMA;
        stacker::maybe_grow(stack_bytes, stack_bytes, || {
            let mended = json::mended(payload);
            let document = JsonText::parse(&mended)
                .map_err(|error| Fault::malformed(format!("its JSON cannot be read: {error}")))?;
            let root = Metered(document.root());
            let steps = MAX_STEPS.min(BASE_STEPS + payload.len() * STEPS_PER_BYTE);
            let too_costly = || {
                Fault::mismatch(format!(
                    "takes more steps to check than the limit of {steps} for its size; simplify the schema's allOf, anyOf and oneOf"
                ))
            };
            if meter::within(steps, || self.validator.is_valid(root)).ok_or_else(too_costly)? {
                return Ok(());
            }
            // Each step of an explanation may keep an error, so it gets far fewer.
            let explain = || self.validator.validate(root).err();
            let error = (depth < self.explained_depth)
                .then(|| meter::within(BASE_STEPS + 16 * tokens + payload.len(), explain)?)
                .flatten();
            Err(error.map_or_else(
                || Fault::mismatch("is not valid"),
                |error| self.fault(&error),
            ))
        })
    }

    /// The crate's own messages quote the payload.
    fn fault(&self, error: &ValidationError<'_>) -> Box<Fault> {
        let mut error = error;
        while let Some(inner) = in_the_only_fitting_branch(error) {
            error = inner;
        }
        let mut fault = match error.kind() {
            ValidationErrorKind::Required { property } => {
                Fault::mismatch("is required but missing")
                    .under(property.as_str().unwrap_or_default())
            }
            ValidationErrorKind::FalseSchema => Fault::mismatch("is not allowed by the schema"),
            ValidationErrorKind::Type {
                kind: TypeKind::Single(wanted),
            } => Fault::mismatch(format!(
                "does not satisfy the schema's `type`, which is {wanted}"
            )),
            kind => Fault::mismatch(format!(
                "does not satisfy the schema's `{}`",
                kind.keyword()
            )),
        };
        for step in error
            .instance_path()
            .as_str()
            .split('/')
            .skip(1)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            let name = step.replace("~1", "/").replace("~0", "~");
            fault = fault.under(if self.declared.contains(&name) {
                &name
            } else {
                ITEMS
            });
        }
        fault
    }
}

/// The failure inside the one branch of a union that the value was meant for, if that is plain: no
/// other is of its JSON type, or all others are null. Converters make each optional type a union.
fn in_the_only_fitting_branch<'e>(
    error: &'e ValidationError<'_>,
) -> Option<&'e ValidationError<'static>> {
    let (ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context }) =
        error.kind()
    else {
        return None;
    };
    let only_branch_without = |is_ruled_out: fn(&TypeKind) -> bool| {
        let rules_out = |inner: &ValidationError<'_>| {
            inner.instance_path().as_str() == error.instance_path().as_str()
                && matches!(inner.kind(), ValidationErrorKind::Type { kind } if is_ruled_out(kind))
        };
        let mut left = context.iter().filter(|all| !all.iter().any(rules_out));
        left.next().filter(|_| left.next().is_none())?.first()
    };
    only_branch_without(|_| true)
        .or_else(|| only_branch_without(|kind| matches!(kind, TypeKind::Single(JsonType::Null))))
}

/// The crate decides validity without repeating itself, but explains a failure by trying every
/// branch afresh, which shared branches make exponential. This finds the least depth of payload at
/// which one value could meet too many subschemas.
fn explained_depth(model: &Model) -> usize {
    const MAX_SUBSCHEMAS: usize = 500;
    let mut shallower = vec![0usize; model.nodes.len()];
    for depth in 0..=128 {
        // What a node applies in place always comes before it.
        let mut costs: Vec<usize> = Vec::with_capacity(shallower.len());
        for node in &model.nodes {
            let by_kind = match &node.kind {
                Kind::Union(branches) => branches.iter().map(|branch| costs[*branch]).sum(),
                Kind::Array(items) => shallower[items.node],
                _ => node
                    .fields()
                    .iter()
                    .map(|field| shallower[field.slot.node])
                    .max()
                    .unwrap_or(0),
            };
            let by_constraint = node
                .traits()
                .constraints
                .iter()
                .map(|constraint| match constraint.test {
                    Test::Schema(slot) | Test::Condition(slot)
                        if model::is_in_place(&constraint.keyword) =>
                    {
                        costs[slot.node]
                    }
                    Test::Schema(slot) => shallower[slot.node],
                    _ => 0,
                });
            costs.push((by_kind + by_constraint.sum::<usize>()).clamp(1, MAX_SUBSCHEMAS));
        }
        if costs[model.root.node] == MAX_SUBSCHEMAS {
            return depth;
        }
        if std::mem::replace(&mut shallower, costs) == shallower {
            break;
        }
    }
    usize::MAX
}
