//! A Kafka Connect connector, and what Debezium makes of its settings.
//!
//! `rest` reads connectors from a worker. `filters` matches tables and columns as Debezium does.
//! `transforms` follows a table to its topic. `sink` says which topics a sink reads.

mod filters;
mod rest;
mod sink;
#[cfg(test)]
mod tests;
mod transforms;

use self::filters::Filters;
pub use self::rest::Connect;
pub use self::transforms::Transforms;
use crate::cdc::{Engine, GtidSet, Properties, TableName, has_placeholder};

const MAX_TOPIC_BYTES: usize = 249;

#[derive(Debug)]
pub struct Connector {
    pub name: String,
    pub settings: Properties,
    /// `None` for one that was read from a file.
    pub status: Option<ConnectorStatus>,
    pub tasks: Vec<ConnectorStatus>,
    pub active_topics: Vec<String>,
    /// Where it would resume, if that has been fetched.
    pub stored_offset: Option<serde_json::Value>,
    filters: Filters,
    signal_topic: Option<String>,
}

#[derive(Debug)]
pub struct ConnectorStatus {
    /// `None` for the connector itself.
    pub task: Option<i64>,
    pub state: String,
    pub trace: String,
}

impl Connector {
    pub fn new(name: impl Into<String>, settings: Properties) -> Self {
        Self {
            name: name.into(),
            filters: Filters::new(&settings, engine(&settings)),
            signal_topic: signal_topic(&settings),
            settings,
            status: None,
            tasks: Vec::new(),
            active_topics: Vec::new(),
            stored_offset: None,
        }
    }

    /// Connect also takes a class by its short name, so the prefix that Debezium requires counts
    /// too.
    pub fn is_debezium(&self) -> bool {
        let class = self.settings.get("connector.class").unwrap_or_default();
        let is_named = class.starts_with("io.debezium.")
            || !class.contains('.') && self.topic_prefix().is_some();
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
            && self.topic_prefix().is_none()
    }

    /// `None` for a source that is neither PostgreSQL, MySQL nor MariaDB.
    pub fn engine(&self) -> Option<Engine> {
        engine(&self.settings)
    }

    pub fn topic_prefix(&self) -> Option<&str> {
        topic_prefix(&self.settings)
    }

    fn delimiter(&self) -> &str {
        self.settings.get("topic.delimiter").unwrap_or(".")
    }

    /// What follows the prefix and its delimiter.
    fn after_prefix<'a>(&self, topic: &'a str) -> Option<&'a str> {
        let rest = topic.strip_prefix(self.topic_prefix()?)?;
        rest.strip_prefix(self.delimiter())
    }

    pub fn writes(&self, topic: &str) -> bool {
        self.after_prefix(topic).is_some() || self.active_topics.iter().any(|it| it == topic)
    }

    /// By its lists of schemas or databases, and of tables. A publication can still leave it out.
    pub fn captures(&self, table: &TableName) -> bool {
        self.filters.captures(table)
    }

    /// Before any transform routes it elsewhere.
    pub fn default_topic(&self, table: &TableName) -> String {
        let prefix = self.topic_prefix().unwrap_or_default();
        let name = [prefix, &table.schema, &table.table].join(self.delimiter());
        // Debezium replaces each of Java's characters, of which an emoji is two.
        let legal = name.encode_utf16().map(|unit| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_alphanumeric() || b".-".contains(&byte) => char::from(byte),
            _ => '_',
        });
        legal.take(MAX_TOPIC_BYTES).collect()
    }

    /// Reverses `default_topic`. A character that no topic may have stays the `_` that it became.
    pub fn table_of_topic(&self, topic: &str) -> Option<TableName> {
        let (schema, table) = self.after_prefix(topic)?.split_once(self.delimiter())?;
        (!schema.is_empty() && !table.is_empty()).then(|| TableName {
            schema: schema.to_owned(),
            table: table.to_owned(),
        })
    }

    /// From the row. A column of the key stays in the key.
    pub fn omits_column(&self, table: &TableName, column: &str) -> bool {
        self.filters.omits_column(table, column)
    }

    /// The name of the setting that masks or truncates it, with any salt left out.
    pub fn alters_column(&self, table: &TableName, column: &str) -> Option<String> {
        self.filters.alteration(table, column).map(str::to_owned)
    }

    /// From `message.key.columns`, as they are written there: Debezium ignores their case.
    pub fn key_columns(&self, table: &TableName) -> Option<Vec<String>> {
        self.filters.key_columns(table)
    }

    /// The settings with a placeholder, or an expression that only Java reads. Each is taken to
    /// leave nothing out and to alter nothing.
    pub fn unreadable_filters(&self) -> &[String] {
        &self.filters.unreadable
    }

    /// The transactions that it has read, if its stored offset has been fetched and has any.
    pub fn stored_gtids(&self) -> Option<GtidSet> {
        let text = self.stored_offset.as_ref()?["gtids"].as_str()?;
        GtidSet::parse(text).filter(|it| !it.is_empty())
    }

    pub fn skips_truncates(&self) -> bool {
        let skipped = self.settings.get("skipped.operations");
        skipped.is_none() || self.settings.lists("skipped.operations", "t")
    }

    /// `None` unless the `kafka` signal channel is enabled.
    pub fn signal_topic(&self) -> Option<&str> {
        self.signal_topic.as_deref()
    }

    pub fn is_read_only(&self) -> bool {
        self.settings.lists("read.only", "true")
    }

    /// Unless the connector is read-only, an incremental snapshot marks its windows in this table.
    /// The snapshot starts and never ends if the connector does not read the table.
    pub fn has_signal_table(&self) -> bool {
        let (settings, channels) = (&self.settings, "signal.enabled.channels");
        settings.get("signal.data.collection").is_some()
            && (settings.get(channels).is_none() || settings.lists(channels, "source"))
    }

    /// Whether no task runs. One that was read from a file is not known to be stopped.
    pub fn is_stopped(&self) -> bool {
        self.status.is_some() && !self.tasks.iter().any(|it| it.state == "RUNNING")
    }

    /// PostgreSQL's database, unless the setting is a placeholder.
    pub fn database_name(&self) -> Option<&str> {
        self.settings
            .get("database.dbname")
            .filter(|it| !has_placeholder(it))
    }

    /// PostgreSQL's replication slot, unless the setting is a placeholder.
    pub fn slot_name(&self) -> Option<&str> {
        let name = self.settings.get("slot.name").unwrap_or("debezium");
        (!has_placeholder(name)).then_some(name)
    }

    /// A setting of the transform that `transforms` lists as `name`.
    pub fn transform_setting(&self, name: &str, key: &str) -> Option<&str> {
        self.settings.get(&format!("transforms.{name}.{key}"))
    }
}

fn topic_prefix(settings: &Properties) -> Option<&str> {
    (settings.get("topic.prefix")).or(settings.get("database.server.name"))
}

fn engine(settings: &Properties) -> Option<Engine> {
    let class = settings.get("connector.class")?.rsplit('.').next()?;
    match class.strip_suffix("Connector").unwrap_or(class) {
        "Postgres" => Some(Engine::Postgres),
        "MySql" | "MariaDb" => Some(Engine::Mysql),
        _ => None,
    }
}

fn signal_topic(settings: &Properties) -> Option<String> {
    if !settings.lists("signal.enabled.channels", "kafka") {
        return None;
    }
    let named = settings.get("signal.kafka.topic").map(str::to_owned);
    named.or_else(|| Some(format!("{}-signal", topic_prefix(settings)?)))
}
