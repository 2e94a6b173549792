//! Reads a connector's settings for the modules that judge them, and reports those that cannot be read.

use super::Notes;
use super::Severity::Serious;
use crate::cdc::{Engine, Properties, has_placeholder};
use crate::ops::connectors::Connector;

/// One connector's settings as its tasks get them, and the findings about them.
pub struct Review<'a> {
    pub connector: &'a Connector,
    pub worker: Option<&'a Properties>,
    pub notes: Notes<'a>,
}

impl<'a> Review<'a> {
    /// A setting as it is written. The producer's can also come from the worker.
    pub fn lookup(&self, key: &str) -> Option<&'a str> {
        let inherited = || {
            let name = key.strip_prefix("producer.override.")?;
            self.worker?.get(&format!("producer.{name}"))
        };
        self.connector.settings.get(key).or_else(inherited)
    }

    /// Connect gives a converter the settings from the place that names its class, and no others.
    pub fn place_of(&self, converter: &str) -> Option<&'a Properties> {
        let mut places = [Some(&self.connector.settings), self.worker]
            .into_iter()
            .flatten();
        places.find(|it| it.get(converter).is_some())
    }

    /// `None` if only the worker can resolve it, through a config provider.
    pub fn known(&mut self, key: &str, value: &'a str) -> Option<&'a str> {
        if has_placeholder(value) {
            self.notes
                .unchecked(format_args!("{key}, which is a placeholder"));
            return None;
        }
        Some(value)
    }

    /// A setting in lower case. `None` for a placeholder.
    pub fn word(&mut self, key: &str, default: &'a str) -> Option<String> {
        let value = self.known(key, self.lookup(key).unwrap_or(default))?;
        Some(value.to_ascii_lowercase())
    }

    /// `None` for a placeholder, and for what is no number.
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

    /// What becomes of the database's log while the connector's offset stands still.
    pub fn fate_of_log(&self) -> &'static str {
        match self.connector.engine() {
            Some(Engine::Mysql) => "the binlog that it would resume from can expire",
            _ => "the database's log is not released",
        }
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
