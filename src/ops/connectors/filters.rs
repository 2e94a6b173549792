//! Debezium's lists of tables and columns: regular expressions that match a whole name, in any case.

use fancy_regex::Regex;

use crate::cdc::{Engine, Properties, TableName, has_placeholder};

const POSTGRES_SCHEMAS: [&str; 2] = ["pg_catalog", "information_schema"];
const MYSQL_DATABASES: [&str; 4] = ["mysql", "performance_schema", "sys", "information_schema"];
const SALT: &str = ".with.salt.";

#[derive(Debug)]
struct Patterns(Vec<Regex>);

impl Patterns {
    fn parse(list: &str) -> Option<Self> {
        if has_placeholder(list) {
            return None;
        }
        let patterns = split(list).into_iter();
        let compiled = patterns.map(|it| Regex::new(&format!("(?i)^(?:{})$", it.trim())).ok());
        compiled.collect::<Option<_>>().map(Self)
    }

    fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|it| it.is_match(name).unwrap_or(false))
    }
}

/// A comma that belongs to an expression has a backslash before it.
fn split(list: &str) -> Vec<String> {
    let (mut parts, mut part, mut chars) = (Vec::new(), String::new(), list.chars());
    while let Some(c) = chars.next() {
        match c {
            ',' => parts.push(std::mem::take(&mut part)),
            '\\' => match chars.next() {
                Some(',') => part.push(','),
                next => part.extend(['\\'].into_iter().chain(next)),
            },
            c => part.push(c),
        }
    }
    parts.push(part);
    parts
}

#[derive(Debug, Default)]
struct Lists {
    include: Option<Patterns>,
    exclude: Option<Patterns>,
}

impl Lists {
    fn admit(&self, name: &str) -> bool {
        match (&self.include, &self.exclude) {
            (Some(include), _) => include.matches(name),
            (None, Some(exclude)) => !exclude.matches(name),
            (None, None) => true,
        }
    }
}

#[derive(Debug, Default)]
pub struct Filters {
    /// `None` if its built-in tables are captured too.
    ignores_built_in_of: Option<Engine>,
    schemas: Lists,
    tables: Lists,
    columns: Lists,
    /// These are captured whatever the lists say.
    signal_tables: Vec<String>,
    alterations: Vec<(String, Patterns)>,
    keys: Vec<(Patterns, Vec<String>)>,
    pub unreadable: Vec<String>,
}

impl Filters {
    pub fn new(settings: &Properties, engine: Option<Engine>) -> Self {
        let mut filters = Self::default();
        let schema = match engine {
            Some(Engine::Mysql) => "database",
            _ => "schema",
        };
        filters.schemas = filters.lists(settings, schema);
        filters.tables = filters.lists(settings, "table");
        filters.columns = filters.lists(settings, "column");
        filters.ignores_built_in_of =
            engine.filter(|_| !settings.lists("table.ignore.builtin", "false"));
        let signal_tables = settings.list("signal.data.collection");
        filters.signal_tables = signal_tables.map(|it| it.replace(['"', '`'], "")).collect();
        for prefix in ["column.truncate.to.", "column.mask."] {
            for (key, list) in settings.starting_with(prefix) {
                let name = key.split_once(SALT).map_or(key, |(name, _)| name);
                let patterns = filters.patterns(name, list);
                (filters.alterations).extend(patterns.map(|it| (name.to_owned(), it)));
            }
        }
        filters.read_keys(settings);
        filters
    }

    fn patterns(&mut self, key: &str, list: &str) -> Option<Patterns> {
        let patterns = Patterns::parse(list);
        if patterns.is_none() {
            self.unreadable.push(key.to_owned());
        }
        patterns
    }

    fn lists(&mut self, settings: &Properties, of: &str) -> Lists {
        let [include, exclude] = ["include", "exclude"].map(|kind| {
            let key = format!("{of}.{kind}.list");
            self.patterns(&key, settings.get(&key)?)
        });
        Lists { include, exclude }
    }

    fn read_keys(&mut self, settings: &Properties) {
        const KEY: &str = "message.key.columns";
        let text = settings.get(KEY).unwrap_or_default();
        if has_placeholder(text) {
            return self.unreadable.push(KEY.to_owned());
        }
        for (tables, columns) in text.split(';').filter_map(|it| it.split_once(':')) {
            let columns = columns.split(',').map(|it| it.trim().replace('\\', ""));
            let tables = self.patterns(KEY, tables);
            self.keys.extend(tables.map(|it| (it, columns.collect())));
        }
    }

    fn is_built_in(&self, table: &TableName) -> bool {
        let schema = table.schema.to_lowercase();
        match self.ignores_built_in_of {
            Some(Engine::Postgres) => {
                POSTGRES_SCHEMAS.contains(&&*schema)
                    || schema.starts_with("pg_temp")
                    || table.table.eq_ignore_ascii_case("spatial_ref_sys")
            }
            Some(Engine::Mysql) => MYSQL_DATABASES.contains(&&*schema),
            None => false,
        }
    }

    pub fn captures(&self, table: &TableName) -> bool {
        let name = table.to_string();
        !self.is_built_in(table) && self.schemas.admit(&table.schema) && self.tables.admit(&name)
            || (self.signal_tables.iter()).any(|it| it.eq_ignore_ascii_case(&name))
    }

    pub fn omits_column(&self, table: &TableName, column: &str) -> bool {
        !self.columns.admit(&format!("{table}.{column}"))
    }

    pub fn alteration(&self, table: &TableName, column: &str) -> Option<&str> {
        let name = format!("{table}.{column}");
        let found = self.alterations.iter().find(|it| it.1.matches(&name));
        found.map(|(setting, _)| &**setting)
    }

    pub fn key_columns(&self, table: &TableName) -> Option<Vec<String>> {
        let name = table.to_string();
        let entries = self.keys.iter().filter(|it| it.0.matches(&name));
        let columns = Vec::from_iter(entries.flat_map(|it| it.1.clone()));
        (!columns.is_empty()).then_some(columns)
    }
}
