//! Reads policy files. Every mistake is reported, with its file, its line and the likely fix.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use toml::de::{DeTable, DeValue};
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
    "owner",
    "notify",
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
        let (policy, topics) = file.read(schemas);
        let policy = Arc::new(policy);
        for (at, topic) in topics {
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
    mistakes.dedup();
    if mistakes.is_empty() {
        Ok(patterns)
    } else {
        Err(PolicyErrors(mistakes))
    }
}

/// The line on which a policy with no mistake has `pattern` among its topics.
pub fn line_of_pattern(text: &str, pattern: &str) -> usize {
    let text = text.trim_start_matches('\u{feff}');
    let offset = DeTable::parse(text).ok().and_then(|table| {
        let mut topics = table.get_ref().get("topics")?.get_ref().as_array()?.iter();
        let found = topics.find(|it| it.get_ref().as_str() == Some(pattern))?;
        Some(found.span().start)
    });
    line_at(text, offset.unwrap_or(0))
}

fn line_at(text: &str, offset: usize) -> usize {
    let before = &text.as_bytes()[..offset.min(text.len())];
    memchr::memchr_iter(b'\n', before).count() + 1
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
        self.mistakes.push(Mistake {
            file: printable(self.name, 300),
            line: line_at(self.text, offset),
            message: printable(&message, 1000),
        });
    }

    /// The policy, and its patterns with their offsets in the text.
    fn read(&mut self, schemas: &[(String, String)]) -> (Policy, Vec<(usize, String)>) {
        let mut policy = Policy {
            name: policy_name(self.name),
            ..Policy::default()
        };
        // The one has the values, and the other knows where each part of a value stands.
        let parsed = toml::from_str::<BTreeMap<Spanned<String>, Value>>(self.text)
            .and_then(|table| Ok((table, DeTable::parse(self.text)?.into_inner())));
        let (table, spans) = match parsed {
            Ok(both) => both,
            Err(error) => {
                let at = error.span().map_or(0, |span| span.start);
                self.report(at, format!("not valid TOML: {}", error.message().trim()));
                return (policy, Vec::new());
            }
        };
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);

        let mut topics = None;
        let (mut schema_at, mut columns) = (0, ColumnRules::default());
        for (key, value) in entries {
            let (at, key) = (key.span().start, key.get_ref().as_str());
            let mut entry = Entry {
                key,
                at,
                value,
                spans: spans.get(key).map(Spanned::get_ref),
                problems: Vec::new(),
            };
            match key {
                "topics" => topics = Some(entry.patterns()),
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
                "owner" => policy.owner = entry.owner(),
                "notify" => policy.notify = entry.destinations(),
                "several-types" => entry.flag(&mut policy.several_types),
                "override-registry" => entry.flag(&mut policy.override_registry),
                _ if value.is_table() => entry.report(at, format!(
                    "unknown section `{key}`; a file holds one policy, with its keys at the top level"
                )),
                _ => entry.report(at, format!("unknown key `{key}`; {}", suggest(key, KEYS))),
            }
            for (at, problem) in entry.problems {
                self.report(at, problem);
            }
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
        if topics.is_none() {
            self.report(
                0,
                r#"`topics` is missing; name them, as in topics = ["shop.*"]"#.into(),
            );
        }
        (policy, topics.unwrap_or_default())
    }
}

/// One `key = value`.
struct Entry<'a> {
    key: &'a str,
    /// The key's offset in the text.
    at: usize,
    value: &'a Value,
    spans: Option<&'a DeValue<'a>>,
    problems: Vec<(usize, String)>,
}

impl<'a> Entry<'a> {
    fn report(&mut self, at: usize, problem: String) {
        self.problems.push((at, problem));
    }

    /// Where one item of a list, or one entry of a table, stands.
    fn offset_of(
        &self,
        part: impl Fn(&'a DeValue<'a>) -> Option<&'a Spanned<DeValue<'a>>>,
    ) -> usize {
        let part = self.spans.and_then(part);
        part.map_or(self.at, |it| it.span().start)
    }

    fn wrong_type(&mut self, wanted: &str) {
        let (key, found) = (self.key, self.value.type_str());
        let problem = format!("`{key}` must be {wanted}, but its type is {found}");
        self.report(self.at, problem);
    }

    fn flag(&mut self, flag: &mut bool) {
        match self.value.as_bool() {
            Some(value) => *flag = value,
            None => self.wrong_type("true or false, without quotes"),
        }
    }

    fn choose<T: Copy>(&mut self, choices: &[(&str, T)], setting: &mut T) {
        match self.value.as_str() {
            Some(word) => *setting = self.look_up(self.at, word, choices).unwrap_or(*setting),
            None => self.wrong_type(&format!(r#"a string such as "{}""#, choices[0].0)),
        }
    }

    fn look_up<T: Copy>(&mut self, at: usize, word: &str, choices: &[(&str, T)]) -> Option<T> {
        let found = choices.iter().find(|(name, _)| *name == normalise(word));
        if found.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let (key, way_out) = (self.key, suggest(word, &names));
            self.report(at, format!("`{key}` cannot be `{word}`; {way_out}"));
        }
        found.map(|(_, choice)| *choice)
    }

    /// Each with its offset in the text.
    fn strings(&mut self, example: &str) -> Vec<(usize, &'a str)> {
        let key = self.key;
        let problem = || format!(r#"`{key}` must be a list of strings, such as ["{example}"]"#);
        let Some(items) = self.value.as_array() else {
            self.report(self.at, problem());
            return Vec::new();
        };
        let mut strings = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let at = self.offset_of(|list| list.get(index));
            match item.as_str() {
                Some(text) => strings.push((at, text)),
                None => self.report(at, problem()),
            }
        }
        strings
    }

    fn owner(&mut self) -> Option<String> {
        let owner = self.value.as_str().map(|it| printable(it.trim(), 200));
        if owner.is_none() {
            self.wrong_type(r#"a string such as "Payments team""#);
        }
        owner.filter(|it| !it.is_empty())
    }

    /// One name, or a list of them.
    fn destinations(&mut self) -> Vec<String> {
        let words = match self.value.as_str() {
            Some(word) => vec![(self.at, word)],
            None => self.strings("on-call"),
        };
        let mut names = Vec::new();
        for (at, word) in words {
            match super::destination_name(word) {
                Ok(name) => names.push(name),
                Err(why) => self.report(at, format!(
                    "`notify` takes names from the sidecar's --destinations, and never an address; {why}"
                )),
            }
        }
        names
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
        self.report(self.at, problem);
        None
    }

    fn rules(&mut self) -> Vec<Rule> {
        let allowed = Rule::ALL.iter().filter(|rule| rule.can_be_allowed());
        let choices: Vec<_> = allowed.map(|rule| (rule.name(), *rule)).collect();
        let words = self.strings("type-widened");
        words
            .into_iter()
            .filter_map(|(at, word)| self.look_up(at, word, &choices))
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
                None => self.report(self.offset_of(|table| table.get(old.as_str())), format!(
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

    fn patterns(&mut self) -> Vec<(usize, String)> {
        if self.value.as_array().is_some_and(Vec::is_empty) {
            let problem = "`topics` is empty, so the policy would govern nothing";
            self.report(self.at, problem.into());
        }
        let mut patterns = Vec::new();
        for (at, pattern) in self.strings("shop.*") {
            match pattern.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-*?".contains(*c)) {
                Some(stray) => self.report(at, format!(
                    "`{pattern}` can match no topic because of {stray:?}; a pattern is a topic name \
                     with `*` and `?` as wildcards, not a regular expression"
                )),
                None if pattern.is_empty() => self.report(at, "a pattern is empty".into()),
                None => patterns.push((at, pattern.to_owned())),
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
