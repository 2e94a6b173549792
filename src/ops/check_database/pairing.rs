//! Finds the table of each baseline.
//!
//! Debezium names a topic `prefix.schema.table`, and gives the topic's schema the same name, which
//! it keeps when a transform sends the events elsewhere. The topics of one prefix, and in MySQL of
//! one database, are called a source here. A test database stands for one source, unless `--topic`
//! chooses more.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, bail, ensure};
use wildmatch::WildMatch;

use crate::cdc::{self, Engine, Table, TableName};
use crate::format::baselines_file::ExportedBaseline;
use crate::ops::connectors::Connector;
use crate::ops::is_chosen;
use crate::policy::Side;
use crate::schema::{Format, Schema};
use crate::text::printable;

/// What the user says about which topic is whose.
#[derive(Default)]
pub struct Choices {
    pub topics: Vec<WildMatch>,
    /// A table as `NAME` or `SCHEMA.NAME`, with its topic.
    pub routes: Vec<(String, String)>,
}

/// A value's baseline.
pub struct Topic<'a> {
    pub baseline: &'a ExportedBaseline,
    pub schema: Schema,
    pub connector: Option<&'a Connector>,
    /// `None` if neither the topic nor the schema is named as Debezium does it.
    pub origin: Option<Origin>,
}

#[derive(Clone)]
pub struct Origin {
    pub prefix: String,
    /// As production names it.
    pub table: TableName,
}

pub enum Pairing<'a> {
    Table(&'a Table),
    /// The topic is of a partition that the test database lacks.
    Parent(&'a Table),
    Gone,
    /// With the cause.
    Unclear(String),
}

pub struct Pairs<'a> {
    pub topics: Vec<(Topic<'a>, Pairing<'a>)>,
    /// The tables that no topic is of.
    pub new: Vec<&'a Table>,
}

pub fn pair<'a>(
    tables: &'a [Table],
    baselines: &'a [ExportedBaseline],
    connectors: &'a [Connector],
    choices: &Choices,
) -> anyhow::Result<Pairs<'a>> {
    let finder = Finder::new(tables);
    let mut routes = HashMap::new();
    for (name, topic) in &choices.routes {
        let shown = printable(&format!("--table {name}={topic}"), 600);
        let is_known = baselines.iter().any(|it| it.topic == *topic);
        ensure!(is_known, "{shown} names a topic that has no baseline");
        routes.insert(&**topic, finder.named(name).context(shown)?);
    }
    let values = baselines.iter().filter(|it| it.side == Side::Value);
    let topics = values.filter_map(|it| Topic::of(it, connectors));
    let (mut topics, left_out): (Vec<_>, Vec<_>) = topics.partition(|it| it.is_chosen(choices));
    for topic in &mut topics {
        if let Some((table, name)) = routes.get(&*topic.baseline.topic) {
            let prefix = topic.origin.take().map(|it| it.prefix).unwrap_or_default();
            let table = name.clone().unwrap_or_else(|| table.name.clone());
            topic.origin = Some(Origin { prefix, table });
        }
    }
    let routed = |topic: &Topic| Some(routes.get(&*topic.baseline.topic)?.0);
    if choices.topics.is_empty() {
        let source = finder.only_source(topics.iter().filter(|it| routed(it).is_none()))?;
        topics.retain(|topic| match &topic.origin {
            _ if routed(topic).is_some() => true,
            Some(origin) => Some(finder.source(origin)) == source,
            None => topic.has_rows() && (connectors.is_empty() || topic.connector.is_some()),
        });
    }
    let found = |topic: &Topic| routed(topic).or_else(|| finder.table(topic.origin.as_ref()?));
    let mut paired: HashSet<_> = topics.iter().filter_map(found).map(|it| &it.name).collect();
    ensure!(
        !paired.is_empty(),
        "no table of the database has a baseline, so there is nothing to compare; check that the \
         migrations ran there, and any --topic, or name a table's topic with --table"
    );
    paired.extend(left_out.iter().filter_map(found).map(|it| &it.name));
    let mut new: Vec<_> = (tables.iter().filter(|it| !paired.contains(&it.name))).collect();
    let topics = topics.into_iter().map(|mut topic| {
        let pairing = match (found(&topic), &mut topic.origin) {
            (Some(table), origin) => {
                // The connector's lists have the characters that a topic's name cannot.
                if let Some(origin) = origin {
                    origin.table.table.clone_from(&table.name.table);
                    if loose(&origin.table.schema) == loose(&table.name.schema) {
                        origin.table.schema.clone_from(&table.name.schema);
                    }
                }
                Pairing::Table(table)
            }
            (None, Some(origin)) => finder.missing(origin, &new),
            (None, None) => Pairing::Unclear("its name does not tell its table".into()),
        };
        (topic, pairing)
    });
    let topics: Vec<_> = topics.collect();
    for (_, pairing) in &topics {
        if let Pairing::Parent(parent) = pairing {
            new.retain(|it| it.name != parent.name);
        }
    }
    Ok(Pairs { topics, new })
}

impl<'a> Topic<'a> {
    /// `None` for heartbeats and Debezium's other topics of no table.
    fn of(baseline: &'a ExportedBaseline, connectors: &'a [Connector]) -> Option<Self> {
        let (schema, topic) = (Schema::new(baseline.schema.clone()), &*baseline.topic);
        let root = root_name(&schema).unwrap_or_default();
        if root.starts_with("io.debezium.connector.") {
            return None;
        }
        let by_schema = (root.strip_suffix(".Envelope")).or_else(|| root.strip_suffix(".Value"));
        // A schema's name may have been made fit for Avro, and the topic's then tells more.
        let by_schema = by_schema.filter(|it| loose(it) != loose(topic));
        let names = || by_schema.into_iter().chain([topic]);
        let by_connector = names().find_map(|name| {
            let mut found = connectors.iter().filter_map(|connector| {
                let prefix = connector.topic_prefix()?.to_owned();
                let table = connector.table_of_topic(name)?;
                Some((connector, Origin { prefix, table }))
            });
            let capturing = found
                .clone()
                .find(|(it, origin)| it.captures(&origin.table));
            capturing.or_else(|| found.next())
        });
        let (connector, origin) = match by_connector {
            Some((connector, origin)) => (Some(connector), Some(origin)),
            None => (
                connectors.iter().find(|it| it.writes(topic)),
                names().find_map(Origin::parse),
            ),
        };
        Some(Self {
            baseline,
            schema,
            connector,
            origin,
        })
    }

    /// By its name, or by the one that it had before a transform routed it.
    fn is_chosen(&self, choices: &Choices) -> bool {
        let unrouted = self
            .origin
            .iter()
            .map(|it| format!("{}.{}", it.prefix, it.table));
        let mut names = unrouted.chain([self.baseline.topic.clone()]);
        names.any(|name| is_chosen(&choices.topics, &name))
    }

    /// Whether Debezium surely wrote it. Of plain JSON only events get a baseline, and those of
    /// other sources have a record type.
    fn has_rows(&self) -> bool {
        let is_plain = self.schema.format() == Format::PlainJson;
        is_plain && self.baseline.record_type.is_empty() || cdc::is_envelope(&self.schema)
    }
}

fn root_name(schema: &Schema) -> Option<&str> {
    let model = schema.model().ok()?;
    model.node(model.root).traits().name.as_deref()
}

impl Origin {
    fn parse(name: &str) -> Option<Self> {
        let mut parts = name.rsplitn(3, '.').map(str::to_owned);
        let (table, schema, prefix) = (parts.next()?, parts.next()?, parts.next()?);
        let table = TableName { schema, table };
        Some(Self { prefix, table })
    }
}

/// A name without what Debezium may replace in it.
fn loose(name: &str) -> String {
    let units = name.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_alphanumeric() => char::from(byte),
        _ => '_',
    });
    units.collect()
}

struct Finder<'a> {
    tables: &'a [Table],
    by_loose_name: HashMap<String, Vec<&'a Table>>,
    /// The one database of a MySQL server that is checked. Production may call it otherwise.
    database: Option<&'a str>,
}

impl<'a> Finder<'a> {
    fn new(tables: &'a [Table]) -> Self {
        let mut by_loose_name = HashMap::<_, Vec<_>>::new();
        for table in tables {
            let name = loose(&table.name.table);
            by_loose_name.entry(name).or_default().push(table);
        }
        let first = tables.first().filter(|it| it.engine == Engine::Mysql);
        let database = first.map(|it| &*it.name.schema);
        Self {
            tables,
            by_loose_name,
            database: database.filter(|name| tables.iter().all(|it| it.name.schema == *name)),
        }
    }

    fn is_in_schema(&self, table: &Table, schema: &str) -> bool {
        self.database.is_some() || loose(&table.name.schema) == loose(schema)
    }

    fn candidates(&self, name: &TableName) -> Vec<&'a Table> {
        let alike = self.by_loose_name.get(&loose(&name.table)).into_iter();
        let alike = alike.flatten().copied();
        alike
            .filter(|it| self.is_in_schema(it, &name.schema))
            .collect()
    }

    fn table(&self, origin: &Origin) -> Option<&'a Table> {
        match &self.candidates(&origin.table)[..] {
            [only] => Some(only),
            several => several
                .iter()
                .copied()
                .find(|it| it.name.table == origin.table.table),
        }
    }

    /// The table that `--table` names, and its name in production if that has a schema.
    fn named(&self, text: &str) -> anyhow::Result<(&'a Table, Option<TableName>)> {
        let bare: Vec<_> = self
            .tables
            .iter()
            .filter(|it| it.name.table == text)
            .collect();
        let qualified = text.split_once('.').map(|(schema, table)| TableName {
            schema: schema.into(),
            table: table.into(),
        });
        let in_schema = qualified.as_ref().map(|it| self.candidates(it));
        match (&bare[..], in_schema.as_deref()) {
            ([only], _) => Ok((only, None)),
            ([], Some([only])) => Ok((only, qualified)),
            ([], _) => bail!("the database has no such table"),
            _ => bail!("several schemas have such a table, so write it as SCHEMA.TABLE"),
        }
    }

    /// The start of the names of its topics.
    fn source(&self, origin: &Origin) -> String {
        match self.database {
            Some(_) => format!("{}.{}", origin.prefix, origin.table.schema),
            None => origin.prefix.clone(),
        }
    }

    /// The source that has some of these tables. Those of a given connector outrank others, and
    /// then those with the database's own name do.
    fn only_source<'t>(
        &self,
        topics: impl Iterator<Item = &'t Topic<'t>>,
    ) -> anyhow::Result<Option<String>> {
        let ranked = topics.filter_map(|topic| {
            let origin = topic
                .origin
                .as_ref()
                .filter(|it| self.table(it).is_some())?;
            let is_namesake = self.database == Some(&origin.table.schema);
            Some((
                (topic.connector.is_some(), is_namesake),
                self.source(origin),
            ))
        });
        let ranked: BTreeSet<_> = ranked.collect();
        let best = ranked.last().map(|(rank, _)| rank);
        let best = ranked.iter().filter(|(rank, _)| Some(rank) == best);
        let best: Vec<_> = best.map(|(_, source)| source.clone()).collect();
        ensure!(
            best.len() < 2,
            "the database's tables have baselines under several names: {}. Say which of them it \
             stands for with --topic, such as --topic '{}.*'",
            printable(&best.join(", "), 1000),
            printable(&best[0], 250)
        );
        Ok(best.into_iter().next())
    }

    /// What became of a table that the database does not have under its name.
    fn missing(&self, origin: &Origin, new: &[&'a Table]) -> Pairing<'a> {
        let name = loose(&origin.table.table);
        let parents = self.tables.iter().filter(|it| {
            (it.engine == Engine::Postgres && it.is_partitioned)
                && name.starts_with(&format!("{}_", loose(&it.name.table)))
        });
        if let Some(parent) = parents.max_by_key(|it| it.name.table.len()) {
            return Pairing::Parent(parent);
        }
        match new.iter().find(|it| loose(&it.name.table) == name) {
            Some(namesake) => {
                let namesake = printable(&namesake.name.to_string(), 300);
                Pairing::Unclear(format!("it may be the topic of {namesake}"))
            }
            None => Pairing::Gone,
        }
    }
}
