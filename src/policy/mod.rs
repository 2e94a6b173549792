//! Policies: what each topic's records must satisfy, and what happens to those that do not.
//!
//! Exactly one policy governs a topic, or none. Which one never depends on the order of files.

mod edits;
mod file;
mod rule;
mod sources;
mod stored;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

pub use self::edits::describe_edit;
pub use self::file::{Mistake, PolicyErrors, policy_name};
pub use self::rule::{Rule, Violation};
use self::stored::{Files, StoredPolicyStatus};
pub use self::stored::{Revision, Stored};
use crate::schema::{Change, ChangeKind, ColumnRules, Format, Schema};

#[derive(Clone, PartialEq, Debug)]
pub struct Policy {
    pub name: String,
    pub mode: Mode,
    pub order: Order,
    pub oversize: Oversize,
    pub evolution: Evolution,
    pub allow: Vec<Rule>,
    /// The keys `renamed` and `fill`, which only adapting reads.
    pub columns: Arc<ColumnRules>,
    pub format: Expected,
    pub framing: Framing,
    /// The JSON Schema of values that carry none.
    pub schema: Option<Arc<Schema>>,
    /// Each record type on the topic has a baseline of its own.
    pub several_types: bool,
    /// A change that this policy accepts is registered even if the registry finds it incompatible.
    pub override_registry: bool,
    /// Who answers for its topics, for people to read.
    pub owner: Option<String>,
    /// The names of the destinations that get messages about its topics.
    pub notify: Vec<String>,
}

/// What becomes of a record that violates.
#[derive(Copy, Clone, PartialEq, Eq, Debug)]
pub enum Mode {
    DeadLetter,
    /// One that fits the schema that consumers have is rewritten to it. Any other is dead-lettered.
    Adapt,
    Observe,
    Block,
}

/// Whether later records may pass a dead letter that waits.
#[derive(Copy, Clone, PartialEq, Eq, Debug)]
pub enum Order {
    /// They pass, and a replay restores the order of each key.
    Key,
    /// Those of its partition are dead-lettered behind it.
    Strict,
}

/// What becomes of a record that is too large for its topic.
#[derive(Copy, Clone, PartialEq, Eq, Debug)]
pub enum Oversize {
    Chunk,
    ClaimCheck,
    DeadLetter,
}

#[derive(Copy, Clone, PartialEq, Eq, Debug)]
pub enum Evolution {
    Additive,
    Frozen,
    /// Each record is checked against its own schema only, and no baseline is kept.
    None,
}

/// The format that a topic's values must have.
#[derive(Copy, Clone, PartialEq, Eq, Debug)]
pub enum Expected {
    Auto,
    Bytes,
    Json,
    ConnectJson,
    Avro,
    JsonSchema,
    Protobuf,
}

/// How a record names its schema in the registry.
#[derive(Copy, Clone, PartialEq, Eq, Debug)]
pub enum Framing {
    Confluent,
    /// Apicurio's headers, or a prefix with a four-byte id.
    Apicurio,
    /// Apicurio's headers, or a prefix with an eight-byte id.
    Apicurio2,
}

impl Expected {
    pub fn admits(self, found: Format) -> bool {
        match self {
            Self::Auto | Self::Bytes => true,
            Self::Json => found == Format::PlainJson,
            Self::ConnectJson => found == Format::ConnectJson,
            Self::Avro => found == Format::Avro,
            Self::JsonSchema => found == Format::JsonSchema,
            Self::Protobuf => found == Format::Protobuf,
        }
    }
}

/// A record's key and value are judged apart. The serialised names are in the state topic.
#[derive(Copy, Clone, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Key,
    Value,
}

impl std::fmt::Display for Side {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Key => "key",
            Self::Value => "value",
        })
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            name: "default".into(),
            mode: Mode::DeadLetter,
            order: Order::Key,
            oversize: Oversize::Chunk,
            evolution: Evolution::Additive,
            allow: Vec::new(),
            columns: Arc::default(),
            format: Expected::Auto,
            framing: Framing::Confluent,
            schema: None,
            several_types: false,
            override_registry: false,
            owner: None,
            notify: Vec::new(),
        }
    }
}

impl Policy {
    /// False for a policy that only observes, under which nothing is ever held.
    pub fn keeps_records_back(&self) -> bool {
        self.mode != Mode::Observe
    }

    pub fn is_strict(&self) -> bool {
        self.order == Order::Strict && self.keeps_records_back()
    }

    pub fn allows(&self, rule: Rule) -> bool {
        self.allow.contains(&rule)
    }

    /// Whether it asks for refused changes to this side to be adapted. A key never is.
    pub fn adapts(&self, side: Side) -> bool {
        self.mode == Mode::Adapt && side == Side::Value
    }

    /// The rule under which this policy refuses a change, if it does.
    pub fn refuses(&self, side: Side, change: &Change) -> Option<Rule> {
        self.refuses_kind(side, change.kind)
    }

    pub fn refuses_kind(&self, side: Side, kind: ChangeKind) -> Option<Rule> {
        let rule = match (side, kind) {
            (_, ChangeKind::FormatChanged) | (Side::Value, _) => Rule::broken_by(kind),
            (Side::Key, ChangeKind::DefaultChanged) => None,
            (Side::Key, _) => Some(Rule::KeyChanged),
        };
        let rule = match self.evolution {
            Evolution::Additive => rule,
            Evolution::Frozen => rule.or(Some(Rule::SchemaFrozen)),
            Evolution::None => None,
        };
        rule.filter(|rule| !self.allows(*rule))
    }
}

/// A destination's name in the one spelling that policies and settings are compared by. The error
/// never quotes it, since someone may have put a secret address there.
pub fn destination_name(text: &str) -> Result<String, &'static str> {
    let name = file::normalise(text);
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    match is_plain && (1..=64).contains(&name.len()) {
        true => Ok(name),
        false => Err("a destination's name has 1 to 64 letters, digits, `-` and `_`"),
    }
}

/// Topics of Kafka, Connect and Debezium themselves, which hold no change events.
fn is_infrastructure(topic: &str) -> bool {
    // The names of schema histories in Debezium's manual. A table's topic has three parts or more.
    let is_history = topic.split_once('.').is_some_and(|(prefix, rest)| {
        matches!(prefix, "schemahistory" | "schema-changes" | "dbhistory") && !rest.contains('.')
    });
    topic.starts_with('_')
        || topic.starts_with("connect-")
        || topic.contains("schema-history")
        || is_history
}

#[derive(Debug)]
struct Glob {
    pattern: String,
    matcher: WildMatch,
    is_catch_all: bool,
    policy: Arc<Policy>,
}

/// All policies in force.
#[derive(Debug)]
pub struct Policies {
    own_topics: Vec<String>,
    by_topic: HashMap<String, Arc<Policy>>,
    /// The most specific first.
    globs: Vec<Glob>,
    default: Arc<Policy>,
    files: Arc<Files>,
    statuses: HashMap<String, StoredPolicyStatus>,
}

impl Policies {
    /// Reads `(file name, text)` pairs, and reports every mistake in them at once.
    pub fn parse(files: &[(String, String)], own_topics: &[&str]) -> Result<Self, PolicyErrors> {
        Self::parse_with_schemas(files, &[], own_topics)
    }

    /// Like [`Self::parse`], with the schema files that policies may name.
    pub fn parse_with_schemas(
        files: &[(String, String)],
        schemas: &[(String, String)],
        own_topics: &[&str],
    ) -> Result<Self, PolicyErrors> {
        let files = Files {
            patterns: file::read_all(files, schemas, own_topics)?,
            policies: files.to_vec(),
            schemas: schemas.to_vec(),
        };
        let own_topics = own_topics.iter().map(|topic| (*topic).to_owned());
        Ok(Self::rank(
            files.patterns.clone(),
            Arc::new(files),
            own_topics.collect(),
        ))
    }

    fn rank(
        patterns: impl IntoIterator<Item = (String, Arc<Policy>)>,
        files: Arc<Files>,
        own_topics: Vec<String>,
    ) -> Self {
        let literals = |pattern: &str| pattern.chars().filter(|c| !matches!(c, '*' | '?')).count();
        let (mut globs, exact): (Vec<_>, Vec<_>) = patterns
            .into_iter()
            .partition(|(pattern, _)| pattern.contains(['*', '?']));
        globs.sort_by_cached_key(|(pattern, _)| {
            (
                Reverse(literals(pattern)),
                pattern.matches('*').count(),
                pattern.clone(),
            )
        });
        let globs = globs.into_iter().map(|(pattern, policy)| Glob {
            matcher: WildMatch::new(&pattern),
            is_catch_all: literals(&pattern) == 0,
            pattern,
            policy,
        });
        Self {
            own_topics,
            by_topic: exact.into_iter().collect(),
            globs: globs.collect(),
            default: Arc::default(),
            files,
            statuses: HashMap::new(),
        }
    }

    /// A policy that cannot work without object storage, if there is one.
    pub fn wants_store(&self) -> Option<&Policy> {
        let mut all = self.patterns().map(|(_, policy)| &**policy);
        all.find(|policy| policy.oversize == Oversize::ClaimCheck)
    }

    /// `None` for a topic whose records pass untouched.
    pub fn governing(&self, topic: &str) -> Option<Arc<Policy>> {
        if self.is_own_topic(topic) {
            return None;
        }
        if let Some(policy) = self.by_topic.get(topic) {
            return Some(Arc::clone(policy));
        }
        match self.globs.iter().find(|glob| glob.matcher.matches(topic)) {
            Some(glob) if !glob.is_catch_all => Some(Arc::clone(&glob.policy)),
            _ if is_infrastructure(topic) => None,
            glob => Some(Arc::clone(glob.map_or(&self.default, |glob| &glob.policy))),
        }
    }

    /// Every pattern in force with its policy. Of those that match a topic, the first ranks
    /// highest.
    pub fn patterns(&self) -> impl Iterator<Item = (&str, &Arc<Policy>)> {
        let exact = self.by_topic.iter().map(|(name, policy)| (&**name, policy));
        exact.chain(self.globs.iter().map(|it| (&*it.pattern, &it.policy)))
    }

    /// The patterns that match a topic, highest rank first.
    pub fn matching<'a>(&'a self, topic: &str) -> Vec<(&'a str, &'a Arc<Policy>)> {
        let exact = self.by_topic.get_key_value(topic);
        let globs = self.globs.iter().filter(|it| it.matcher.matches(topic));
        (exact.map(|(name, policy)| (&**name, policy)).into_iter())
            .chain(globs.map(|it| (&*it.pattern, &it.policy)))
            .collect()
    }

    pub fn is_own_topic(&self, topic: &str) -> bool {
        self.own_topics.iter().any(|own| own == topic)
    }
}
