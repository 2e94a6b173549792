//! Reads policy files. Every mistake is reported, with its file, its line and the likely fix.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use toml::{Spanned, Value};

use super::{Evolution, Expected, Framing, Mode, Order, Oversize, Policy, Rule};
use crate::schema::{ColumnRules, Datum, Schema, SchemaType, folder};
use crate::text::printable;

const KEYS: &[&str] = &[
    "topics",
    "mode",
    "evolution",
    "allow",
    "format",
    "framing",
    "schema",
    "oversize",
    "several-types",
    "override-registry",
    "order",
    "renamed",
    "fill",
];
const MODES: &[(&str, Mode)] = &[
    ("dead-letter", Mode::DeadLetter),
    ("adapt", Mode::Adapt),
    ("observe", Mode::Observe),
    ("block", Mode::Block),
];
const ORDERS: &[(&str, Order)] = &[("key", Order::Key), ("strict", Order::Strict)];
const EVOLUTIONS: &[(&str, Evolution)] = &[
    ("additive", Evolution::Additive),
    ("frozen", Evolution::Frozen),
    ("none", Evolution::None),
];
const OVERSIZES: &[(&str, Oversize)] = &[
    ("chunk", Oversize::Chunk),
    ("claim-check", Oversize::ClaimCheck),
    ("dead-letter", Oversize::DeadLetter),
];
const FRAMINGS: &[(&str, Framing)] = &[
    ("confluent", Framing::Confluent),
    ("apicurio", Framing::Apicurio),
    ("apicurio-2", Framing::Apicurio2),
];
const FORMATS: &[(&str, Expected)] = &[
    ("auto", Expected::Auto),
    ("bytes", Expected::Bytes),
    ("json", Expected::Json),
    ("connect-json", Expected::ConnectJson),
    ("avro", Expected::Avro),
    ("json-schema", Expected::JsonSchema),
    ("protobuf", Expected::Protobuf),
];

/// Every mistake in a set of policy files. It displays as one `file:line: message` a line.
#[derive(Debug, thiserror::Error)]
pub struct PolicyErrors(pub(super) Vec<Mistake>);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{file}:{line}: {message}")]
pub struct Mistake {
    pub file: String,
    pub line: usize,
    pub message: String,
}

impl PolicyErrors {
    pub fn mistakes(&self) -> &[Mistake] {
        &self.0
    }
}

impl fmt::Display for PolicyErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(Mistake::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

/// Gives each topic pattern with its policy.
pub fn read_all(
    files: &[(String, String)],
    schemas: &[(String, String)],
    own_topics: &[&str],
) -> Result<Vec<(String, Arc<Policy>)>, PolicyErrors> {
    let mut mistakes = Vec::new();
    let mut patterns = Vec::new();
    let mut claimed_by = HashMap::new();
    for (name, text) in files {
        let text = text.trim_start_matches('\u{feff}');
        let mut file = File {
            name,
            text,
            mistakes: &mut mistakes,
        };
        let (policy, topics, at) = file.read(schemas);
        let policy = Arc::new(policy);
        for topic in topics {
            if own_topics.contains(&topic.as_str()) {
                file.report(
                    at,
                    format!("`{topic}` is headgate's own topic, which no policy governs"),
                );
            }
            match claimed_by.insert(topic.clone(), name) {
                Some(other) if other != name => file.report(
                    at,
                    format!("`{topic}` is also in {other}; a pattern can have only one policy"),
                ),
                _ => patterns.push((topic, Arc::clone(&policy))),
            }
        }
    }
    if mistakes.is_empty() {
        Ok(patterns)
    } else {
        Err(PolicyErrors(mistakes))
    }
}

pub fn policy_name(file_name: &str) -> String {
    let stem = Path::new(file_name).file_stem().unwrap_or_default();
    printable(&stem.to_string_lossy(), 128)
}

struct File<'a> {
    name: &'a str,
    text: &'a str,
    mistakes: &'a mut Vec<Mistake>,
}

impl File<'_> {
    fn report(&mut self, offset: usize, message: String) {
        let line = self
            .text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count()
            + 1;
        self.mistakes.push(Mistake {
            file: printable(self.name, 300),
            line,
            message: printable(&message, 1000),
        });
    }

    /// The policy, its patterns and their offset in the text.
    fn read(&mut self, schemas: &[(String, String)]) -> (Policy, Vec<String>, usize) {
        let mut policy = Policy {
            name: policy_name(self.name),
            ..Policy::default()
        };
        let table: BTreeMap<Spanned<String>, Value> = match toml::from_str(self.text) {
            Ok(table) => table,
            Err(error) => {
                let at = error.span().map_or(0, |span| span.start);
                self.report(at, format!("not valid TOML: {}", error.message().trim()));
                return (policy, Vec::new(), 0);
            }
        };
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);

        let (mut topics, mut topics_at) = (Vec::new(), None);
        let (mut schema_at, mut columns) = (0, ColumnRules::default());
        for (key, value) in entries {
            let (at, key) = (key.span().start, key.get_ref().as_str());
            let mut problems = Vec::new();
            let mut entry = PolicyTable {
                key,
                value,
                problems: &mut problems,
            };
            match key {
                "topics" => (topics, topics_at) = (entry.patterns(), Some(at)),
                "mode" => entry.choose(MODES, &mut policy.mode),
                "order" => entry.choose(ORDERS, &mut policy.order),
                "evolution" => entry.choose(EVOLUTIONS, &mut policy.evolution),
                "format" => entry.choose(FORMATS, &mut policy.format),
                "oversize" => entry.choose(OVERSIZES, &mut policy.oversize),
                "framing" => entry.choose(FRAMINGS, &mut policy.framing),
                "schema" => (policy.schema, schema_at) = (entry.schema(schemas), at),
                "allow" => policy.allow = entry.rules(),
                "renamed" => columns.renamed = entry.renamed(),
                "fill" => columns.fill = entry.fill(),
                "several-types" => entry.flag(&mut policy.several_types),
                "override-registry" => entry.flag(&mut policy.override_registry),
                _ if value.is_table() => problems.push(format!(
                    "unknown section `{key}`; a file holds one policy, with its keys at the top level"
                )),
                _ => problems.push(format!("unknown key `{key}`; {}", suggest(key, KEYS))),
            }
            problems
                .into_iter()
                .for_each(|problem| self.report(at, problem));
        }
        policy.columns = Arc::new(columns);
        if policy.schema.is_some() {
            if !matches!(policy.format, Expected::Auto | Expected::Json) {
                self.report(
                    schema_at,
                    r#"`schema` is for plain JSON, so `format` must be "json" or left out"#.into(),
                );
            }
            policy.format = Expected::Json;
        }
        if topics_at.is_none() {
            self.report(
                0,
                r#"`topics` is missing; name them, as in topics = ["shop.*"]"#.into(),
            );
        }
        (policy, topics, topics_at.unwrap_or(0))
    }
}

/// One `key = value`.
struct PolicyTable<'a> {
    key: &'a str,
    value: &'a Value,
    problems: &'a mut Vec<String>,
}

impl<'a> PolicyTable<'a> {
    fn wrong_type(&mut self, wanted: &str) {
        let (key, found) = (self.key, self.value.type_str());
        self.problems
            .push(format!("`{key}` must be {wanted}, but its type is {found}"));
    }

    fn flag(&mut self, flag: &mut bool) {
        match self.value.as_bool() {
            Some(value) => *flag = value,
            None => self.wrong_type("true or false, without quotes"),
        }
    }

    fn choose<T: Copy>(&mut self, choices: &[(&str, T)], setting: &mut T) {
        match self.value.as_str() {
            Some(word) => *setting = self.look_up(word, choices).unwrap_or(*setting),
            None => self.wrong_type(&format!(r#"a string such as "{}""#, choices[0].0)),
        }
    }

    fn look_up<T: Copy>(&mut self, word: &str, choices: &[(&str, T)]) -> Option<T> {
        let found = choices.iter().find(|(name, _)| *name == normalise(word));
        if found.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.problems.push(format!(
                "`{}` cannot be `{word}`; {}",
                self.key,
                suggest(word, &names)
            ));
        }
        found.map(|(_, choice)| *choice)
    }

    fn strings(&mut self, example: &str) -> Vec<&'a str> {
        let items = self
            .value
            .as_array()
            .and_then(|items| items.iter().map(Value::as_str).collect());
        items.unwrap_or_else(|| {
            let key = self.key;
            self.problems.push(format!(
                r#"`{key}` must be a list of strings, such as ["{example}"]"#
            ));
            Vec::new()
        })
    }

    fn schema(&mut self, schemas: &[(String, String)]) -> Option<Arc<Schema>> {
        let Some(wanted) = self.value.as_str() else {
            self.wrong_type(r#"a file name such as "orders.json""#);
            return None;
        };
        let usable = schemas
            .iter()
            .filter(|(name, _)| folder::type_of(name) == Some(SchemaType::Json));
        let names: Vec<_> = usable.clone().map(|(name, _)| name.as_str()).collect();
        let problem = match usable.clone().find(|(name, _)| name == wanted) {
            Some((_, text)) => {
                let schema = Schema::compile(folder::source(SchemaType::Json, text, schemas));
                match schema.model() {
                    Ok(_) => return Some(Arc::new(schema)),
                    Err(why) => format!("the schema {wanted} cannot be read: {why}"),
                }
            }
            None if names.is_empty() => {
                format!(
                    "`schema` names {wanted}, but there is no JSON Schema (*.json) to name; is --schemas set?"
                )
            }
            None => format!(
                "there is no JSON Schema {wanted} in --schemas; {}",
                suggest(wanted, &names)
            ),
        };
        self.problems.push(problem);
        None
    }

    fn rules(&mut self) -> Vec<Rule> {
        let allowed = Rule::ALL.iter().filter(|rule| rule.can_be_allowed());
        let choices: Vec<_> = allowed.map(|rule| (rule.name(), *rule)).collect();
        let words = self.strings("type-widened");
        words
            .into_iter()
            .filter_map(|word| self.look_up(word, &choices))
            .collect()
    }

    fn columns(&mut self, example: &str) -> Vec<(&'a String, &'a Value)> {
        let Some(table) = self.value.as_table() else {
            self.wrong_type(&format!("a table such as {example}"));
            return Vec::new();
        };
        table.iter().collect()
    }

    fn renamed(&mut self) -> BTreeMap<String, String> {
        let mut renamed = BTreeMap::new();
        for (old, new) in self.columns(r#"{ old_name = "new_name" }"#) {
            match new.as_str().filter(|new| !new.is_empty() && new != old) {
                Some(new) => drop(renamed.insert(old.clone(), new.to_owned())),
                None => self.problems.push(format!(
                    r#"`renamed` must give `{old}` its new name in quotes, as in {{ old_name = "new_name" }}. It takes columns' names alone, with no table's"#
                )),
            }
        }
        renamed
    }

    fn fill(&mut self) -> BTreeMap<String, String> {
        let columns = self.columns("{ column = 0 }").into_iter();
        (columns.map(|(name, value)| (name.clone(), as_json(value).to_string()))).collect()
    }

    fn patterns(&mut self) -> Vec<String> {
        if self.value.as_array().is_some_and(Vec::is_empty) {
            self.problems
                .push("`topics` is empty, so the policy would govern nothing".into());
        }
        let mut patterns = Vec::new();
        for pattern in self.strings("shop.*") {
            match pattern.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-*?".contains(*c)) {
                Some(stray) => self.problems.push(format!(
                    "`{pattern}` can match no topic because of {stray:?}; a pattern is a topic name \
                     with `*` and `?` as wildcards, not a regular expression"
                )),
                None if pattern.is_empty() => self.problems.push("a pattern is empty".into()),
                None => patterns.push(pattern.to_owned()),
            }
        }
        patterns
    }
}

/// In the form in which people write a row.
fn as_json(value: &Value) -> serde_json::Value {
    match value {
        Value::String(text) => text.clone().into(),
        Value::Integer(number) => (*number).into(),
        Value::Float(number) => Datum::Double(*number).to_json(),
        Value::Boolean(value) => (*value).into(),
        Value::Datetime(at) => at.to_string().into(),
        Value::Array(items) => items.iter().map(as_json).collect(),
        Value::Table(table) => table.iter().map(|(name, it)| (name, as_json(it))).collect(),
    }
}

pub(super) fn normalise(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace('_', "-")
}

fn suggest(word: &str, valid: &[&str]) -> String {
    let word = normalise(&printable(word, 64));
    let likeness = |name: &str| strsim::jaro_winkler(&word, name);
    match valid
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(nearest) if likeness(nearest) > 0.75 => format!("did you mean `{nearest}`?"),
        _ => format!("use one of {}", valid.join(", ")),
    }
}
