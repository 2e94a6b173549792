//! A connector, and the reading of its settings that `connector` and `route` judge it through.

use super::Notes;
use super::Severity::Serious;
use crate::cdc::Properties;

#[derive(Debug, Default)]
pub struct Connector {
    pub name: String,
    pub settings: Properties,
    /// `None` for one that was read from a file.
    pub status: Option<ConnectorStatus>,
    pub tasks: Vec<ConnectorStatus>,
    pub active_topics: Vec<String>,
}

#[derive(Debug)]
pub struct ConnectorStatus {
    /// `None` for the connector itself.
    pub task: Option<i64>,
    pub state: String,
    pub trace: String,
}

impl Connector {
    /// Connect also takes a class by its short name, so the prefix that Debezium requires counts
    /// too.
    pub fn is_debezium(&self) -> bool {
        let class = self.settings.get("connector.class").unwrap_or_default();
        let is_named =
            class.starts_with("io.debezium.") || !class.contains('.') && self.prefix().is_some();
        is_named && !self.is_sink()
    }

    pub fn is_sink(&self) -> bool {
        ["topics", "topics.regex"]
            .iter()
            .any(|key| self.settings.get(key).is_some())
            && !self
                .settings
                .get("connector.class")
                .is_some_and(|it| it.contains("Source"))
            && self.prefix().is_none()
    }

    pub fn prefix(&self) -> Option<&str> {
        let settings = &self.settings;
        settings
            .get("topic.prefix")
            .or(settings.get("database.server.name"))
    }

    pub fn writes(&self, topic: &str) -> bool {
        let rest = self.prefix().and_then(|prefix| topic.strip_prefix(prefix));
        rest.is_some_and(|rest| rest.starts_with('.'))
            || self.active_topics.iter().any(|it| it == topic)
    }
}

/// One connector's settings as its tasks get them, and the findings about them.
pub struct Review<'a> {
    pub connector: &'a Connector,
    pub worker: Option<&'a Properties>,
    pub notes: Notes<'a>,
}

impl<'a> Review<'a> {
    /// A setting with the key that it stands under. The producer's can also come from the worker.
    pub fn lookup(&self, key: &str) -> Option<&'a str> {
        let inherited = || {
            let name = key.strip_prefix("producer.override.")?;
            self.worker?.get(&format!("producer.{name}"))
        };
        self.connector.settings.get(key).or_else(inherited)
    }

    /// `None` if only the worker can resolve it, through a config provider.
    pub fn known(&mut self, key: &str, value: &'a str) -> Option<&'a str> {
        if value.contains("${") {
            self.notes
                .unchecked(format_args!("{key}, which is a placeholder"));
            return None;
        }
        Some(value)
    }

    pub fn word(&mut self, key: &str, default: &'a str) -> Option<String> {
        let value = self.known(key, self.lookup(key).unwrap_or(default))?;
        Some(value.to_ascii_lowercase())
    }

    pub fn number(&mut self, key: &str, default: i64) -> Option<i64> {
        let Some(text) = self.lookup(key) else {
            return Some(default);
        };
        let number = self.known(key, text)?.parse().ok();
        if number.is_none() {
            let problem = format!("{key} is not a whole number, so no task can start.");
            self.notes.add(
                Serious,
                "invalid-setting",
                problem,
                "Write it in digits, with no unit.",
            );
        }
        number
    }

    pub fn is_exactly_once(&self) -> bool {
        let is = |value: Option<&str>, word| value.is_some_and(|it| it.eq_ignore_ascii_case(word));
        is(self.lookup("exactly.once.support"), "required")
            || is(
                self.worker
                    .and_then(|it| it.get("exactly.once.source.support")),
                "enabled",
            )
    }
}
