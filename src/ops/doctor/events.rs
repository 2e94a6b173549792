//! Judges whether a connector's events say all that happened in its tables, and nothing else.

use super::Severity::Warning;
use super::review::Review;
use super::{Part, Report};
use crate::cdc::{Engine, Modes};
use crate::database::binlog::MysqlCatalog;
use crate::ops::connectors::Connector;

const REPLACE: &str = "replace.null.with.default";
const FLATTEN: &str = "ExtractNewRecordState";
/// Kafka's transforms that copy a value's top fields, which are columns once it is flattened.
const COPYING: [&str; 6] = [
    "Cast$Value",
    "InsertField$Value",
    "MaskField$Value",
    "ReplaceField$Value",
    "SetSchemaMetadata$Value",
    "TimestampConverter$Value",
];

pub fn judge(review: &mut Review) {
    let class = review.lookup("connector.class").unwrap_or_default();
    let is_of = |source| class.contains(source);
    // Debezium's other connectors have no event for a truncate.
    if review.connector.engine().is_some() || is_of("Oracle") || is_of("Informix") {
        truncates(review);
    }
    // A document has no defaults.
    if !is_of("MongoDb") {
        converter(review);
        transforms(review);
    }
}

/// A `BOOL` that DDL adds is a boolean until the connector's next snapshot makes it a number.
pub fn judge_booleans(connector: &Connector, catalog: &MysqlCatalog, report: &mut Report) {
    const CONVERTER: &str = "TinyIntOneToBooleanConverter";
    let is_converted = |modes: Modes| modes.converters.iter().any(|it| it.ends_with(CONVERTER));
    if Modes::of(Engine::Mysql, &connector.settings).is_ok_and(is_converted) {
        return;
    }
    let tables = catalog.tables_with_booleans.iter();
    for table in tables.filter(|it| catalog.tables.contains(it) && connector.captures(it)) {
        report.on(Part::Mysql, &table.to_string()).add(
            Warning,
            "boolean-columns",
            format!("{} writes a BOOL column as a boolean after the DDL that adds it, and as a number from its next snapshot on. headgate holds the table then.", connector.name),
            format!("Set converters=boolean and boolean.type=io.debezium.connector.binlog.converters.{CONVERTER}. Columns that are numbers now then change once."),
        );
    }
}

fn truncates(review: &mut Review) {
    if review.word("skipped.operations", "t").is_some() && review.connector.skips_truncates() {
        review.notes.add(
            Warning,
            "skipped-truncates",
            "It skips truncates, so after a TRUNCATE its topic and every copy keep the rows.",
            "Set skipped.operations=none, once consumers can take an event that has no key and no row.",
        );
    }
}

fn null_as_default(review: &mut Review, who: &str, fix: String) {
    let problem = format!("{who} writes a column's default in place of NULL.");
    review.notes.add(Warning, "null-as-default", problem, fix);
}

fn converter(review: &mut Review) {
    const KEY: &str = "value.converter";
    let Some(place) = review.place_of(KEY) else {
        let what = "whether NULL is kept by value.converter, which the worker sets";
        return review.notes.unchecked(what);
    };
    let Some(class) = review.known(KEY, place.get(KEY).unwrap_or_default()) else {
        return;
    };
    // Connect also takes a class by its short name, with or without its ending.
    let name = class.strip_suffix("Converter").unwrap_or(class);
    let (setting, sound) = match name {
        "org.apache.kafka.connect.json.Json" | "Json" => (REPLACE, "false"),
        _ if name.starts_with("io.confluent.connect.")
            || ["Avro", "JsonSchema", "Protobuf"].contains(&name) =>
        {
            ("ignore.default.for.nullables", "true")
        }
        _ => {
            let what = "whether NULL is kept by value.converter, which is neither Connect's JsonConverter nor Confluent's";
            return review.notes.unchecked(what);
        }
    };
    let key = format!("{KEY}.{setting}");
    let value = review.known(&key, place.get(&key).unwrap_or_default());
    if value.is_some_and(|it| !it.eq_ignore_ascii_case(sound)) {
        let fix = match review.connector.settings.get(KEY) {
            Some(_) => format!("Set {key}={sound}."),
            None => {
                format!("Set {key}={sound} in the worker, or both that and {KEY} in the connector.")
            }
        };
        null_as_default(review, "Its converter", fix);
    }
}

fn transforms(review: &mut Review) {
    let (connector, mut is_flat) = (review.connector, false);
    // This reports a list that is a placeholder as not checked.
    review.word("transforms", "");
    for name in connector.settings.list("transforms") {
        let get = |key: &str| connector.transform_setting(name, key);
        let class = get("type").and_then(|it| it.rsplit('.').next());
        let class = class.unwrap_or_default();
        // Flattening copies the row in that way only to add `__deleted`.
        let rewrites = ["delete.tombstone.handling.mode", "delete.handling.mode"]
            .into_iter()
            .filter_map(get)
            .any(|it| it.to_ascii_lowercase().starts_with("rewrite"));
        let copies = class == FLATTEN && rewrites || is_flat && COPYING.contains(&class);
        is_flat |= class == FLATTEN;
        let key = format!("transforms.{name}.{REPLACE}");
        if copies && review.word(&key, "true").is_some_and(|it| it != "false") {
            let who = format!("Its transform `{name}`");
            null_as_default(review, &who, format!("Set {key}=false."));
        }
    }
}
